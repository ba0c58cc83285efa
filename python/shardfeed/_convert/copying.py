"""Copies one part from its sources to shards. A part depends on nothing but itself, so any worker can do it."""

import bisect
import itertools
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import InvalidError
from .._fields import KEY, Array, Field, describe, is_string
from .._output import Origin
from .._shards import Shards
from .._store import HIDDEN
from .._text import quote
from .._values import BadValueError, Encoded, encode
from .coercion import coerce
from .journal import Written
from .schema import Column
from .table import Bad, Chunk, Table, chunk_length, reading

# A table, and some of its rows.
Span = tuple[Table, int, int]


@dataclass
class Part:
    start: int
    rows: int
    sides: list[list[Span]]
    columns: dict[str, Column]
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

    def write(self, folder: Path, shard_size: int) -> Written:
        written = Written()
        shards = Shards(folder, self.fields, shard_size)
        for columns, rows in self.encoded(folder, written):
            shards.write(columns, len(rows))
        written.pieces = shards.finish()
        return written

    def encoded(self, scratch: Path, written: Written) -> Iterator[tuple[list[Encoded], Array]]:
        """Chunks ready to store, each with its samples' planned rows. Notes the rest in `written`."""
        at = 0
        with closing(self._joined(scratch)) as joined:
            for chunks in joined:
                kept = np.arange(at, at + chunk_length(chunks[0]))
                faults = self._faults(chunks, at)
                at += len(kept)
                if faults:
                    kept = self._skip(faults, chunks, kept, written)
                if not len(kept):
                    continue
                columns = [self._encode(name, chunks, kept, written) for name in self.columns]
                if self.keyed:
                    columns.append(encode(HIDDEN[KEY], chunks[0][KEY], rounding=False))
                yield columns, self.start + kept
        if at != self.rows:
            table, _, _ = self.sides[0][0]
            raise InvalidError(
                f"{table.name} gave {at:,} samples where {self.rows:,} were planned. Did it change meanwhile?"
            )
        written.rows = at - len(written.skipped)
        origins = [origin for table, start, stop in self.sides[0] for origin in table.origins(start, stop)]
        written.origins = _without(origins, [row - self.start for row, _ in written.skipped])

    def _read_side(self, side: int, scratch: Path) -> Generator[Chunk, None, None]:
        keys = list(
            dict.fromkeys(key for column in self.columns.values() if column.side == side for key in column.keys)
        )
        keyed = self.keyed and side == 0
        for table, start, stop in self.sides[side]:
            wanted = keys or list(table.fields)[:1]  # the first side is always read, since it gives the origins
            if keyed and table.has_keys(start, stop):
                wanted = [*wanted, KEY]
            with reading(table.name):
                for chunk in table.read(start, stop, wanted, scratch):
                    if keyed and KEY not in wanted:
                        chunk = chunk | {KEY: [""] * chunk_length(chunk)}
                    yield chunk

    def _joined(self, scratch: Path) -> Generator[list[Chunk], None, None]:
        """A chunk for each side, all cut to the same rows. That of a side which gives no field is empty."""
        used = sorted({0} | {column.side for column in self.columns.values()})
        with ExitStack() as stack:
            readers = {side: stack.enter_context(closing(self._read_side(side, scratch))) for side in used}
            held: list[Chunk] = [{} for _ in self.sides]
            while True:
                for side, reader in readers.items():
                    held[side] = held[side] or next(reader, {})
                count = min(chunk_length(held[side]) for side in used)
                if not count:
                    return
                yield [{key: rows[:count] for key, rows in chunk.items()} for chunk in held]
                held = [{key: rows[count:] for key, rows in chunk.items() if len(rows) > count} for chunk in held]

    def _where(self, side: int, row: int) -> str:
        for table, start, stop in self.sides[side]:
            if row < stop - start:
                return table.where(start + row)
            row -= stop - start
        raise AssertionError("the row is not in this part")

    def _faults(self, chunks: list[Chunk], at: int) -> dict[int, str]:
        """By row within the chunks, which start at the part's row `at`."""
        faults = {}
        for side, chunk in enumerate(chunks):
            for values in chunk.values():
                if not isinstance(values, list) or Bad not in set(map(type, values)):
                    continue
                for row, value in enumerate(values):
                    if isinstance(value, Bad):
                        faults[row] = f"{self._where(side, at + row)}: {value.fault}"
        return faults

    def _skip(self, faults: dict[int, str], chunks: list[Chunk], rows: Array, written: Written) -> Array:
        """Takes the faulty samples out of the chunks. Returns those of `rows` that stay."""
        if not self.skip_bad:
            raise InvalidError(f"{faults[min(faults)]}. To leave out such samples, pass --skip-bad.")
        written.skipped += [(self.start + int(rows[row]), faults[row]) for row in sorted(faults)]
        good = [row for row in range(len(rows)) if row not in faults]
        for chunk in chunks:
            for key, values in chunk.items():
                chunk[key] = [values[row] for row in good] if isinstance(values, list) else values[good]
        return rows[good]

    def _encode(self, name: str, chunks: list[Chunk], rows: Array, written: Written) -> Encoded:
        column = self.columns[name]
        try:
            layers = []
            for key in column.keys:
                values, missing = coerce(chunks[column.side][key], column.layer)
                layers.append(values)
                if missing:
                    written.missing[name] = written.missing.get(name, 0) + missing
            return _encode_layers(column, layers)
        except BadValueError as error:
            where = self._where(column.side, int(rows[error.row]))
            raise InvalidError(f"{where}: {quote(name)} {error}{self._remedy(name, error.kind)}.") from None

    def _remedy(self, name: str, kind: str) -> str:
        column = self.columns[name]
        if kind == "shape":
            return (
                f", but {self.model[column.side]} has {column.layer.shape}. "
                f"Pass --ragged {name} to keep both (or for images, --resize HxW)"
            )
        if kind == "type":
            example = "bytes" if is_string(column.layer) else "float64"
            return f". Pass --cast {name}=DTYPE with a type that holds it, such as {example}"
        return f", and the field is {describe(column.layer)}. Leave it out with --field, or use sf.build"


def _encode_layers(column: Column, layers: list[Any]) -> Encoded:
    """`layers` has the values of each of the column's keys."""
    if not column.stacked:
        return encode(column.field, layers[0], rounding=column.cast)
    if None in column.layer.shape:
        return encode(column.field, [list(sample) for sample in zip(*layers, strict=True)], rounding=column.cast)
    encoded = [encode(column.layer, values, rounding=column.cast).values for values in layers]
    return Encoded(np.concatenate(encoded, axis=1))


def _without(origins: list[Origin], dropped: list[int]) -> list[Origin]:
    """`dropped` ascends, and counts from the first origin's start."""
    kept = []
    at = 0
    for kind, name, first, count in origins:
        inside = dropped[bisect.bisect_left(dropped, at) : bisect.bisect_left(dropped, at + count)]
        for low, high in itertools.pairwise([at - 1, *inside, at + count]):
            if high > low + 1:
                kept.append((kind, name, first + low + 1 - at, high - low - 1))
        at += count
    return kept
