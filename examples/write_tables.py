"""Writes the made-up tables of docs/tables.md.

    python write_tables.py FOLDER

FOLDER/sales.csv and FOLDER/later.csv have a sale in each row. FOLDER/scans has images, and FOLDER/train.csv their labels.
"""

import csv
import sys
from pathlib import Path

import numpy as np
from PIL import Image

DEMAND = {"Lima": 0.5, "Oslo": -1.0, "São Paulo": 1.0}

root, rng = Path(sys.argv[1]), np.random.default_rng(0)


def write(name: str, header: list[str], rows: list[list[object]]) -> None:
    with (root / name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def sale(number: int) -> list[object]:
    city, price, age, stock = rng.choice(list(DEMAND)), rng.uniform(5, 50), rng.integers(18, 80), rng.integers(0, 100)
    is_sold = DEMAND[city] + (27 - price) / 10 + rng.normal(0, 0.3) > 0
    return [f"{number:05}", city, round(price, 2), age if rng.random() > 0.05 else "", stock, int(is_sold)]


for name, numbers in [("sales.csv", range(2000)), ("later.csv", range(2000, 2400))]:
    write(name, ["id", "city", "price", "age", "stock", "sold"], list(map(sale, numbers)))

(root / "scans").mkdir(exist_ok=True)
for number in range(40):
    Image.fromarray(rng.integers(0, 128, (32, 32, 3), "u1") + 127 * (number % 2)).save(root / f"scans/s{number}.png")
write("train.csv", ["id", "finding"], [[f"s{n}", ["dark", "light"][n % 2]] for n in rng.permutation(40)])
