"""Cuts a plan into parts. They depend on the sources and the shard size, and never on the number of workers."""

import bisect
import itertools
from dataclasses import dataclass

from shardfeed._convert.sources.table import Table
from shardfeed._fields import KEY, Field, unit_bytes
from shardfeed._storage.store import HIDDEN

from .plan import Plan
from .schema import PlannedField

# A plan is cut into at least so many parts, for balance, unless they would be smaller than `SMALLEST`.
PARTS = 32
SMALLEST = 16 << 20
# Rows that are shuffled together are held in memory, so they have no more bytes than this.
LARGEST = 256 << 20
# An interruption loses the work of the unfinished parts, so each is at most that of copying so many bytes.
MOST_WORK = 4 << 30
# Each column costs time in each part, so the parts of a wide table are at least this much work for each.
COLUMN_WORK = 512 << 10
# The work of opening a file, as bytes to copy.
OPENING_COST = 200_000
# The second pass of a shuffle has at least so many parts, unless they would be smaller than `SMALLEST`.
MIXED_PARTS = 8
# A table, and some of its rows.
Span = tuple[Table, int, int]


@dataclass
class Part:
    """Some consecutive rows of a plan, with all that a worker needs to read them."""

    start: int
    rows: int
    sides: list[list[Span]]
    columns: dict[str, PlannedField]
    # Whether each sample's key in its source is stored with it.
    keyed: bool
    skip_bad: bool
    # For each side, the sample that its fields were first seen in.
    model: list[str]

    @property
    def fields(self) -> dict[str, Field]:
        fields = {name: column.field for name, column in self.columns.items()}
        if self.keyed:
            fields[KEY] = HIDDEN[KEY]
        return fields


def cost(plan: Plan) -> int:
    """The work of the whole plan, as bytes to copy."""
    return sum(table.rows * table.row_cost() + OPENING_COST for tables in plan.sides for table in tables)


def suits_threads(plan: Plan) -> bool:
    """Processes would have to be sent what is in memory, and gain only where Python works on each sample."""
    tables = [table for side in plan.sides for table in side]
    decodes = any(column.encoder for column in plan.columns.values()) or any(t.images or t.sounds for t in tables)
    return not decodes and all(table.suits_threads for table in tables)


def _least_bytes(plan: Plan) -> int:
    """What a part needs to be worth its time."""
    linked = set(plan.linked)
    keys = sum(len(column.keys) for name, column in plan.columns.items() if name not in linked)
    return max(SMALLEST, keys * COLUMN_WORK)


def sorted_run_bytes(plan: Plan) -> int:
    """How much a shuffle's first pass sorts at a time."""
    return min(LARGEST, max(plan.size() // PARTS, 2 * _least_bytes(plan)))


def mixed_bounds(plan: Plan, size: int) -> list[int]:
    """Where the parts of a shuffle's second pass start, and where the last ends. All rows together have `size` bytes."""
    rows, part_bytes = plan.rows, min(LARGEST, max(size // MIXED_PARTS, _least_bytes(plan)))
    step = max(1, rows * part_bytes // max(1, size))
    return [*range(0, rows, step), rows]


def rows_per_part(plan: Plan, shard_size: int) -> int:
    total = cost(plan)
    linked = set(plan.linked)
    sizes = [unit_bytes(column.field) for name, column in plan.columns.items() if name not in linked]
    work = min(max(total // PARTS, _least_bytes(plan)), MOST_WORK)
    # The last shard of a part may be short, so a part holds many small ones.
    whole_shards = max(1, SMALLEST // shard_size) * shard_size
    most_bytes = whole_shards if plan.options.shuffle is None else LARGEST
    return max(1, min(plan.rows * work // total, most_bytes // max(1, sum(sizes))))


class Parts:
    def __init__(self, plan: Plan, rows: int) -> None:
        """Each has about so many `rows`."""
        self._plan = plan
        linked = set(plan.linked)
        self._columns = {name: column for name, column in plan.columns.items() if name not in linked}
        # For each side, the row at which each of its tables starts.
        self._starts = [[0, *itertools.accumulate(table.rows for table in tables)] for tables in plan.sides]
        self._keyed = not plan.adds and any(table.has_keys(0, table.rows) for table in plan.sides[0])
        # Where each part starts, and where the last ends.
        self.bounds = self._cut(rows) if self._columns else [0]

    def _cut(self, size: int) -> list[int]:
        """Each cut moves on to where it suits the side that is most work to read."""
        sides = self._plan.sides
        lead = max(range(len(sides)), key=lambda side: sides[side][0].row_cost())
        starts = self._starts[lead]
        bounds = [0]
        while bounds[-1] < self._plan.rows:
            row = min(self._plan.rows, bounds[-1] + size)
            number = bisect.bisect_left(starts, row) - 1
            table = sides[lead][number]
            bounds.append(starts[number] + min(table.rows, table.cut_after(row - starts[number])))
        return bounds

    def _spans(self, side: int, start: int, stop: int) -> list[Span]:
        starts = self._starts[side]
        spans = []
        for number in range(bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, stop)):
            table = self._plan.sides[side][number]
            low = max(start - starts[number], 0)
            high = min(stop - starts[number], table.rows)
            spans.append((table.part(low, high), low, high))
        return spans

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, number: int) -> Part:
        plan = self._plan
        start, stop = self.bounds[number], self.bounds[number + 1]
        return Part(
            start=start,
            rows=stop - start,
            sides=[self._spans(side, start, stop) for side in range(len(plan.sides))],
            columns=self._columns,
            keyed=self._keyed,
            # Dropping a sample from the copied fields alone would shift them against the linked ones.
            skip_bad=plan.options.skip_bad and not plan.linked,
            model=[tables[0].where(0) for tables in plan.sides],
        )
