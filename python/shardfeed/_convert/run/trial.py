"""Reads samples from all over a plan without writing them, to meet its errors early and to measure ragged fields."""

import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from shardfeed._convert.plan.partition import Part, Parts, cost
from shardfeed._convert.plan.plan import Plan

from .copy import CopyTask
from .journal import PartResult

# No further part is begun after so many seconds.
SECONDS = 3
# The plan is cut into at most so many parts, each at least the work of copying so many bytes.
MOST_PARTS = 1024
SMALLEST = 4 << 20
# So many bytes are read of all parts together, but at least `SMALLEST` of each.
READ_BYTES = 512 << 20
# A part that cannot be cut may have to be unpacked whole for its first sample. It is not tried above this work.
MOST_WORK = 8 << 30
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def _bytes_per_row(part: Part, scratch: Path, enough: int) -> float:
    size = rows = 0
    with closing(CopyTask(part).encoded(scratch, PartResult())) as chunks:
        for columns, planned in chunks:
            rows += len(planned)
            size += sum(each.values.nbytes + (0 if each.offsets is None else 8 * len(planned)) for each in columns)
            if size >= enough:
                return size / rows
    return size / part.rows


def try_out(plan: Plan) -> int | None:
    """About how many bytes would be written, unless that takes too long to tell."""
    work = cost(plan)
    parts = Parts(plan, max(1, plan.rows // max(1, min(MOST_PARTS, work // SMALLEST))))
    deadline = time.monotonic() + SECONDS
    size, rows = 0.0, 0
    with tempfile.TemporaryDirectory() as scratch:
        # However few of them are read, they lie evenly over the plan.
        for number in np.argsort(np.arange(len(parts)) * _GOLDEN_RATIO % 1).tolist():
            part = parts[number]
            if work * part.rows // plan.rows > MOST_WORK and part.rows > 2 * plan.rows // MOST_PARTS:
                continue
            size += part.rows * _bytes_per_row(part, Path(scratch), max(SMALLEST, READ_BYTES // len(parts)))
            rows += part.rows
            if time.monotonic() > deadline:
                break
    return int(size * plan.rows / rows) if rows else None
