"""Draws docs/speed.svg from the first table of docs/performance.md."""

import itertools
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
SERIES = {"shardfeed": "#1565c0", "hand-tuned": "#90a4ae", "DataLoader": "#ef9a9a"}

lines = itertools.dropwhile(
    lambda line: not line.startswith("| GB/s"), (DOCS / "performance.md").read_text().splitlines()
)
titles, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in itertools.takewhile(bool, lines))
matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "shardfeed", "font.size": 9})
figure = Figure((8, 3), layout="constrained")
axes = figure.subplots()
for number, (name, colour) in enumerate(SERIES.items()):
    rates = [float(row[titles.index(name)].split()[0]) for row in rows]
    axes.bar_label(
        axes.bar(np.arange(len(rows)) + 0.29 * (number - 1), rates, 0.28, label=name, color=colour), fmt="%.2g"
    )
axes.set_xticks(range(len(rows)), [row[0] for row in rows])
axes.set_ylabel("GB/s of shuffled batches, 2 cores")
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False, ncols=3, loc="upper left")
figure.savefig(DOCS / "speed.svg", metadata={"Date": None})
