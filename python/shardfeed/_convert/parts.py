"""Cuts a plan into parts, and writes one part. A part depends on nothing but itself, so any worker can do it."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import InvalidError
from .._fields import KEY, Field, describe, is_float, is_string, unit_bytes
from .._output import Origin
from .._shards import Shards
from .._store import BY_KEY, HIDDEN
from .._text import quote
from .._values import BadValueError, Encoded, encode
from .plan import Plan
from .schema import Column
from .table import Bad, Chunk, Table, reading

# A plan is cut into at least so many parts, for balance, unless they would be smaller than this.
PARTS, SMALLEST, LARGEST = 32, 16 << 20, 256 << 20
# A table, and some of its rows.
Span = tuple[Table, int, int]


@dataclass
class Written:
    """The result of a part."""

    rows: int = 0
    pieces: list[bytes] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)
    # Each skipped sample's planned row, and why.
    skipped: list[tuple[int, str]] = field(default_factory=list)
    # By field, how many missing values became NaN.
    missing: dict[str, int] = field(default_factory=dict)
    # For a part that finds its fields only as it runs, their JSON.
    fields: list[dict[str, Any]] | None = None


@dataclass
class Part:
    start: int
    rows: int
    sides: list[list[Span]]
    columns: dict[str, Column]
    keyed: bool
    skip_bad: bool
    # The sample that the fields were first seen in.
    model: list[str]

    @property
    def fields(self) -> dict[str, Field]:
        return {name: column.field for name, column in self.columns.items()} | (
            {KEY: HIDDEN[KEY]} if self.keyed else {}
        )

    def write(self, folder: Path, shard_size: int) -> Written:
        written, shards = Written(), Shards(folder, self.fields, shard_size)
        for columns, rows in self.encoded(folder, written):
            shards.write(columns, len(rows))
        written.pieces = shards.finish()
        return written

    def encoded(self, scratch: Path, written: Written) -> Iterator[tuple[list[Encoded], Any]]:
        """Chunks ready to store, each with its samples' planned rows. Notes the rest in `written`."""
        missing: Counter[str] = Counter()
        at = 0
        with closing(self._joined(scratch)) as chunks:
            for sides in chunks:
                count = len(next(iter(next(filter(None, sides)).values())))
                kept = self._drop_bad(sides, at, count, written)
                at += count
                if len(kept):
                    columns = [self._encode(name, sides, kept, missing) for name in self.columns]
                    yield (
                        columns + ([encode(HIDDEN[KEY], sides[0][KEY], rounding=False)] if self.keyed else []),
                        self.start + kept,
                    )
        if at != self.rows:
            raise InvalidError(
                f"{self.sides[0][0][0].name} gave {at:,} samples where {self.rows:,} were planned. Did it change meanwhile?"
            )
        written.rows, written.missing = at - len(written.skipped), dict(missing)
        origins = [origin for table, start, stop in self.sides[0] for origin in table.origins(start, stop)]
        written.origins = _without(origins, [row - self.start for row, _ in written.skipped])

    def _side(self, number: int, scratch: Path) -> Iterator[Chunk]:
        keys = list(
            dict.fromkeys(key for column in self.columns.values() if column.side == number for key in column.keys)
        )
        for table, start, stop in self.sides[number]:
            keyed = self.keyed and number == 0
            own = keyed and any(origin[0] == BY_KEY for origin in table.origins(start, stop))
            wanted = keys or list(table.fields)[:1]
            with reading(table.name):
                for chunk in table.read(start, stop, wanted + [KEY] * own, scratch):
                    yield chunk | ({KEY: [""] * len(chunk[wanted[0]])} if keyed and not own else {})

    def _joined(self, scratch: Path) -> Any:
        """Cuts the sides' chunks to the same rows."""
        used = sorted({0} | {column.side for column in self.columns.values()})
        with ExitStack() as stack:
            readers: Any = {number: stack.enter_context(closing(self._side(number, scratch))) for number in used}  # type: ignore[type-var]
            held: list[Chunk] = [{} for _ in self.sides]
            while True:
                for number, reader in readers.items():
                    held[number] = held[number] or next(reader, {})
                if not (count := min(len(next(iter(held[number].values()), ())) for number in used)):
                    return
                yield [{key: rows[:count] for key, rows in chunk.items()} for chunk in held]
                held = [{key: rows[count:] for key, rows in chunk.items() if len(rows) > count} for chunk in held]

    def _where(self, side: int, row: int) -> str:
        for table, start, stop in self.sides[side]:
            if row < stop - start:
                return table.where(start + row)
            row -= stop - start
        raise AssertionError("the row is not in this part")

    def _drop_bad(self, sides: list[Chunk], at: int, count: int, written: Written) -> Any:
        """Returns the rows that stay, counted from the part's start."""
        faults: dict[int, str] = {}
        for side, chunk in enumerate(sides):
            for rows in chunk.values():
                if isinstance(rows, list) and Bad in set(map(type, rows)):
                    faults |= {
                        row: f"{self._where(side, at + row)}: {bad.fault}"
                        for row, bad in enumerate(rows)
                        if isinstance(bad, Bad)
                    }
        if not faults:
            return np.arange(at, at + count)
        if not self.skip_bad:
            raise InvalidError(f"{faults[min(faults)]}. To leave out such samples, pass --skip-bad.")
        written.skipped += [(self.start + at + row, faults[row]) for row in sorted(faults)]
        kept = [row for row in range(count) if row not in faults]
        for chunk in sides:
            chunk |= {
                key: [rows[row] for row in kept] if isinstance(rows, list) else rows[kept]
                for key, rows in chunk.items()
            }
        return at + np.array(kept, np.int64)

    def _encode(self, name: str, sides: list[Chunk], kept: Any, missing: Counter[str]) -> Encoded:
        column = self.columns[name]
        each = Field(column.field.dtype, column.field.shape[1:]) if column.stacked else column.field
        try:
            found = [_prepared(sides[column.side][key], each, name, missing) for key in column.keys]
            if not column.stacked:
                return encode(each, found[0], rounding=column.cast)
            if None in each.shape:
                return encode(column.field, [list(values) for values in zip(*found, strict=True)], rounding=column.cast)
            return Encoded(np.concatenate([encode(each, rows, rounding=column.cast).values for rows in found], axis=1))
        except BadValueError as error:
            remedy = {
                "shape": f", but {self.model[column.side]} has {each.shape}. Pass --ragged {name} to keep both (or for images, --resize HxW)",
                "type": f". Pass --cast {name}=DTYPE with a type that holds it, such as {'bytes' if is_string(each) else 'float64'}",
            }.get(error.kind, f", and the field is {describe(each)}. Leave it out with --field, or use sf.build")
            raise InvalidError(
                f"{self._where(column.side, int(kept[error.row]))}: {quote(name)} {error}{remedy}."
            ) from None


def _prepared(rows: Any, field: Field, name: str, missing: Counter[str]) -> Any:
    """Makes missing values NaN where the field can hold that, and reads text that is to be a number."""
    if is_string(field):
        return rows
    if isinstance(rows, list):
        if all(type(value) is np.ndarray and (value.ndim == len(field.shape)) for value in rows):
            return rows
        prepared = []
        for row, value in enumerate(rows):
            try:
                prepared.append(_prepared(_numbers(value, field), field, name, missing)[0])
            except BadValueError as error:
                raise BadValueError(row, str(error), error.kind) from None
        return prepared
    if np.ma.is_masked(rows):
        if not is_float(field.dtype):
            row = int(np.argmax(rows.mask.reshape(len(rows), -1).any(axis=1)))
            raise BadValueError(row, f"is missing (null), which {field.dtype.name} cannot hold", "type")
        missing[name] += int(rows.mask.sum())
        rows = rows.astype(np.result_type(rows.dtype, np.float32)).filled(np.nan)
    return rows.reshape(len(rows)) if not field.shape and rows.shape[1:] == (1,) else rows


def _numbers(value: Any, field: Field) -> Any:
    """One sample's value as an array with one row."""
    try:
        if isinstance(value, str | bytes):
            return np.array([float(value) if is_float(field.dtype) else int(value)])
        if value is None:
            return np.ma.masked_all((1, *(size or 1 for size in field.shape)))
        array = np.asanyarray(value)
        if array.dtype == object:
            array = np.ma.masked_array(array.astype(np.float64), np.equal(array, None))  # type: ignore[call-overload]
    except (TypeError, ValueError):
        raise BadValueError(0, f"holds {repr(value)[:60]}, which is not numbers of one shape") from None
    return array[None]


def _without(origins: list[Origin], dropped: list[int]) -> list[Origin]:
    """`dropped` ascends, and counts from the first origin's start."""
    kept, at = [], 0
    for kind, name, first, count in origins:
        inside = dropped[bisect.bisect_left(dropped, at) : bisect.bisect_left(dropped, at + count)]
        for low, high in itertools.pairwise([at - 1, *inside, at + count]):
            if high > low + 1:
                kept.append((kind, name, first + low + 1 - at, high - low - 1))
        at += count
    return kept


def cost(plan: Plan) -> int:
    """The work of the whole plan, as bytes to copy. Opening a file counts too."""
    return sum(table.rows * (table.cost or table.row_bytes()) + 200_000 for tables in plan.sides for table in tables)


class Parts:
    """The parts of a plan. They depend on the sources and the shard size, and never on the number of workers."""

    def __init__(self, plan: Plan, shard_size: int) -> None:
        self._plan = plan
        self._columns = {name: column for name, column in plan.columns.items() if name not in plan.linked}
        self._starts = [[0, *itertools.accumulate(table.rows for table in tables)] for tables in plan.sides]
        self._keyed = any(origin[0] == BY_KEY for table in plan.sides[0] for origin in table.origins(0, table.rows))
        row_bytes = sum(unit_bytes(column.field) for column in self._columns.values())
        work = min(max(cost(plan) // PARTS, SMALLEST), 16 * LARGEST)
        # The last shard of a part may be short, so a part holds many small ones.
        most = LARGEST if plan.options.shuffle is not None else max(1, SMALLEST // shard_size) * shard_size
        size = max(1, min(plan.rows * work // cost(plan), most // max(1, row_bytes)))
        self.bounds = [0]
        lead = max(range(len(plan.sides)), key=lambda side: plan.sides[side][0].cost or plan.sides[side][0].row_bytes())
        while self._columns and self.bounds[-1] < plan.rows:
            row = min(plan.rows, self.bounds[-1] + size)
            number = bisect.bisect_left(self._starts[lead], row) - 1
            table, first = plan.sides[lead][number], self._starts[lead][number]
            self.bounds.append(first + min(table.rows, table.cut_after(row - first)))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, number: int) -> Part:
        start, stop, sides = self.bounds[number], self.bounds[number + 1], []
        for tables, starts in zip(self._plan.sides, self._starts, strict=True):
            spans = []
            for at in range(bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, stop)):
                low, high = max(start, starts[at]) - starts[at], min(stop, starts[at + 1]) - starts[at]
                spans.append((tables[at].part(low, high), low, high))
            sides.append(spans)
        model = [tables[0].where(0) for tables in self._plan.sides]
        # Dropping a sample from the copied fields alone would shift them against the linked ones.
        skip_bad = self._plan.options.skip_bad and not self._plan.linked
        return Part(start, stop - start, sides, self._columns, self._keyed, skip_bad, model)
