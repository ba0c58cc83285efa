"""Converting CSV, JSON Lines and Hugging Face datasets, and adding a field. Imports are not timed."""

import os
import shutil
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import converting
import data
import datasets
import duckdb
import measure
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import shardfeed as sf

TEXT = "the of and to in is that for it as with was on be by at this have from or"
WORDS = np.array(TEXT.split())


def sales(rng: np.random.Generator, start: int, rows: int) -> pa.Table:
    floats = {f"f{n}": rng.normal(size=rows).round(5) for n in range(12)}
    integers = {f"i{n}": rng.integers(0, 10_000, rows) for n in range(4)}
    cities = np.array(["Paris", "Oslo", "New York"])[rng.integers(0, 3, rows)]
    days = pa.array(rng.integers(0, 20_000, rows, "i4")).cast(pa.date32())
    return pa.table({"id": np.arange(start, start + rows), **floats, **integers, "city": cities, "day": days})


def reviews(rng: np.random.Generator, start: int, rows: int) -> pa.Table:
    texts = [" ".join(rng.choice(WORDS, rng.integers(20, 400))).replace(" or ", ',\n"or" ') for _ in range(1000)]
    return pa.table({"text": pa.array(texts).take(rng.integers(0, 1000, rows)), "label": rng.integers(0, 5, rows)})


def floats(columns: int) -> Callable[[np.random.Generator, int, int], pa.Table]:
    return lambda rng, start, rows: pa.table({f"f{n}": rng.normal(size=rows).round(5) for n in range(columns)})


def csv_file(folder: Path, name: str, make: Callable[[np.random.Generator, int, int], pa.Table], rows: int) -> Path:
    def write(path: Path) -> None:
        rng = np.random.default_rng(0)
        with pyarrow.csv.CSVWriter(str(path), make(rng, 0, 1).schema) as writer:
            for start in range(0, rows, 100_000):
                writer.write(make(rng, start, min(100_000, rows - start)))

    return data.once(folder / f"{name}-{rows}.csv", write)


def medians(output: Path, rounds: int, *contenders: Callable[[], object]) -> list[float]:
    """Seconds. They take turns, after a round that warms the cache."""

    def seconds(work: Callable[[], object]) -> float:
        shutil.rmtree(output, ignore_errors=True)
        os.sync()
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    runs = [list(map(seconds, contenders)) for _ in range(rounds + 1)]
    return list(map(statistics.median, zip(*runs[1:], strict=True)))


def text_files(folder: Path, output: Path, scale: float, rounds: int) -> None:
    measure.header("file", "convert", "own memory", "`read_csv`", "ratio", "`open_csv`", "ratio", "DuckDB", "ratio")
    options = {"parse_options": pyarrow.csv.ParseOptions(newlines_in_values=True)}
    for name, make, rows in [("numbers", sales, 6_800_000), ("reviews", reviews, 1_250_000)]:
        path = csv_file(folder, name, make, int(rows * scale))
        ours, *others = medians(
            output,
            rounds,
            lambda path=path: sf.convert(path, output, quiet=True),
            lambda path=path: pyarrow.csv.read_csv(path, **options),
            lambda path=path: deque(pyarrow.csv.open_csv(path, **options), 0),
            lambda path=path: deque(duckdb.read_csv(path).to_arrow_reader(100_000), 0),
        )
        memory = converting.convert(output, path)[1]
        cells = [cell for each in others for cell in (f"{each:.1f} s", f"{ours / each:.2f}")]
        measure.row(
            f"{name}, {path.stat().st_size / measure.GB:.1f} GB", f"{ours:.1f} s", f"{memory >> 20} MiB", *cells
        )


def compare(title: str, output: Path, rounds: int, first: Callable[[], object], second: Callable[[], object]) -> None:
    one, two = medians(output, rounds, first, second)
    measure.row(title, f"{one:.2f} s", f"{two:.2f} s", f"{two / one:.2f}")


def growth(folder: Path, output: Path, scale: float, rounds: int) -> None:
    rows, few = int(680_000 * scale), int(10_000 * scale)
    for title, files in [
        ("CSV, 0.1 and 1 GB of rows", [csv_file(folder, "numbers", sales, n) for n in (rows, 10 * rows)]),
        ("CSV, 100 and 1,000 columns", [csv_file(folder, f"wide{n}", floats(n), 10 * few) for n in (100, 1000)]),
        ("CSV, 1,000 and 10,000 columns", [csv_file(folder, f"wide{n}", floats(n), few) for n in (1000, 10_000)]),
    ]:
        compare(title, output, rounds, *(lambda path=path: sf.convert(path, output, quiet=True) for path in files))


def json_lines(folder: Path, output: Path, scale: float, rounds: int) -> None:
    source = csv_file(folder, "reviews", reviews, int(1_250_000 * scale))
    path = data.once(
        source.with_suffix(".jsonl"), lambda path: duckdb.sql(f"COPY (FROM '{source}') TO '{path}' (FORMAT json)")
    )
    contenders = (lambda: pyarrow.json.read_json(path)), lambda: sf.convert(path, output, quiet=True)
    compare("JSON Lines of reviews: `read_json`, and convert", output, rounds, *contenders)


def hugging_face(folder: Path, output: Path, scale: float, rounds: int) -> None:
    def save(path: Path) -> None:
        rng, rows = np.random.default_rng(0), int(500_000 * scale)
        vectors = pa.FixedSizeListArray.from_arrays(rng.random(rows * 256, "f4"), 256)
        datasets.Dataset(reviews(rng, 0, rows).append_column("x", vectors)).save_to_disk(path)

    path = data.once(folder / f"hugging-face-{scale}", save)
    for title, source in [
        ("loaded", datasets.load_from_disk(path)),
        ("held in memory", datasets.load_from_disk(path, True)),
    ]:
        contenders = (
            (lambda: sf.convert(path, output, quiet=True)),
            lambda own=source: sf.convert(own, output, quiet=True),
        )
        compare(f"Hugging Face, 0.9 GB: its folder, and the `Dataset` {title}", output, rounds, *contenders)


def written_bytes() -> int:
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


def added_field(folder: Path, output: Path, scale: float, rounds: int) -> None:
    rows = int(1_000_000 * scale)

    def write(path: Path) -> None:
        with sf.Writer(path) as writer:
            for chunk in data.chunks(rows, (2500,), "f4"):
                writer.add_batch({"x": chunk})

    path, values = data.once(folder / f"ten-{rows}.sf", write), np.random.default_rng(0).random((rows, 64), "f4")
    names = (f"e{number}" for number in range(len(sf.Dataset(path).fields), sys.maxsize))

    def add() -> None:
        sf.add_fields(path, {next(names): values}, quiet=True)

    title = f"{values.nbytes >> 20} MiB as a dataset of their own, and added to one of {rows / 1e5:.0f} GB"
    compare(title, output, rounds, lambda: sf.convert({"e": values}, output, quiet=True), add)
    before = written_bytes()
    add()
    print(f"add_fields wrote {(written_bytes() - before) / values.nbytes:.4f} times the new values' bytes")


def main() -> None:
    cases = {"csv": text_files, "growth": growth, "jsonl": json_lines, "datasets": hugging_face, "add": added_field}
    given = measure.arguments(__doc__, cases, scale=1.0, rounds=5)
    datasets.disable_progress_bars()
    for name in given.names:
        if name == next((each for each in given.names if each != "csv"), None):
            measure.header("cases", "first", "second", "ratio")
        cases[name](given.data, given.data / "converted.sf", given.scale, given.rounds)
    shutil.rmtree(given.data / "converted.sf", ignore_errors=True)


if __name__ == "__main__":
    main()
