"""Copies one part from its sources to shards. A part depends on nothing but itself, so any worker can do it."""

import bisect
import itertools
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed._convert import remedies
from shardfeed._convert.faults import BadValue, reading
from shardfeed._convert.plan.adjustments import adjusted
from shardfeed._convert.plan.encoding import read_image
from shardfeed._convert.plan.partition import Part
from shardfeed._convert.plan.schema import PlannedField
from shardfeed._convert.remedies import RemediableError
from shardfeed._convert.sources.table import Chunk, chunk_length
from shardfeed._convert.sources.widening import common_dtype, refusal
from shardfeed._errors import InvalidError
from shardfeed._fields import KEY, Array, Field, describe, is_string
from shardfeed._images.decoder import Picture
from shardfeed._images.pairs import CROPPED_APART, cropped_apart, turned_apart
from shardfeed._storage.encoding import BadValueError, Encoded, encode, field_of
from shardfeed._storage.origins import Origin
from shardfeed._storage.store import HIDDEN
from shardfeed._util.text import quote

from .coercion import coerce
from .destination import Destination
from .journal import PartResult


@dataclass
class CopyTask:
    part: Part

    def write(self, destination: Destination) -> PartResult:
        written = PartResult()
        shards = destination.shards(self.part.fields)
        with destination.scratch() as scratch:
            for columns, rows in self.encoded(scratch, written):
                shards.write(columns, len(rows))
        written.pieces = shards.finish()
        return written

    def encoded(self, scratch: Path, written: PartResult) -> Generator[tuple[list[Encoded], Array], None, None]:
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
                self._count_losses(chunks, written)
                columns = [self._encode(name, chunks, kept, written) for name in self.part.columns]
                if self.part.keyed:
                    columns.append(encode(HIDDEN[KEY], chunks[0][KEY], rounding=False))
                yield columns, self.part.start + kept
        if at != self.part.rows:
            table, _, _ = self.part.sides[0][0]
            raise InvalidError(
                f"{table.name} gave {at:,} samples where {self.part.rows:,} were planned. Did it change meanwhile?"
            )
        written.rows = at - len(written.skipped)
        origins = [origin for table, start, stop in self.part.sides[0] for origin in table.origins(start, stop)]
        written.origins = _without(origins, [row - self.part.start for row, _ in written.skipped])

    def _read_side(self, side: int, scratch: Path) -> Generator[Chunk, None, None]:
        columns = [column for column in self.part.columns.values() if column.side == side]
        keys = list(dict.fromkeys(key for column in columns for key in column.keys))
        encoders = {column.keys[0]: column.encoder for column in columns if column.encoder}
        keyed = self.part.keyed and side == 0
        for table, start, stop in self.part.sides[side]:
            wanted = keys or list(table.fields)[:1]  # the first side is always read, since it gives the origins
            if keyed and table.has_keys(start, stop):
                wanted = [*wanted, KEY]
            with reading(table.name):
                table.check_whole()
                for chunk in table.read(start, stop, wanted, scratch):
                    chunk |= {key: adjusted(chunk[key], how) for key, how in table.adjustments.items() if key in chunk}
                    chunk |= {
                        key: [read_image(how, key, value) for value in chunk[key]] for key, how in encoders.items()
                    }
                    if keyed and KEY not in wanted:
                        chunk = chunk | {KEY: [""] * chunk_length(chunk)}
                    yield chunk
                    table.check_whole()

    def _joined(self, scratch: Path) -> Generator[list[Chunk], None, None]:
        """A chunk for each side, all cut to the same rows. That of a side which gives no field is empty."""
        used = sorted({0} | {column.side for column in self.part.columns.values()})
        with ExitStack() as stack:
            readers = {side: stack.enter_context(closing(self._read_side(side, scratch))) for side in used}
            held: list[Chunk] = [{} for _ in self.part.sides]
            while True:
                for side, reader in readers.items():
                    held[side] = held[side] or next(reader, {})
                count = min(chunk_length(held[side]) for side in used)
                if not count:
                    return
                yield [{key: rows[:count] for key, rows in chunk.items()} for chunk in held]
                held = [{key: rows[count:] for key, rows in chunk.items() if len(rows) > count} for chunk in held]

    def _where(self, side: int, row: int) -> str:
        for table, start, stop in self.part.sides[side]:
            if row < stop - start:
                return table.where(start + row)
            row -= stop - start
        raise AssertionError("the row is not in this part")

    def _faults(self, chunks: list[Chunk], at: int) -> dict[int, tuple[str, BadValue]]:
        """By row within the chunks, which start at the part's row `at`: where each is, and what is wrong."""
        faults = {}
        for row, pictures in enumerate(_pictures_by_row(chunks)):
            if fault := turned_apart(pictures):
                faults[row] = self._where(0, at + row), BadValue(fault, None)
        for side, chunk in enumerate(chunks):
            for values in chunk.values():
                if not isinstance(values, list) or BadValue not in set(map(type, values)):
                    continue
                for row, value in enumerate(values):
                    if isinstance(value, BadValue):
                        faults[row] = self._where(side, at + row), value
        return faults

    def _count_losses(self, chunks: list[Chunk], written: PartResult) -> None:
        losses = [CROPPED_APART for pictures in _pictures_by_row(chunks) if cropped_apart(pictures)]
        for name, column in self.part.columns.items():
            values = chunks[column.side][column.keys[0]]
            if isinstance(values[0], Picture):
                losses += [f"of {quote(name)} {loss}" for picture in values for loss in getattr(picture, "losses", ())]
        for loss in losses:
            written.losses[loss] = written.losses.get(loss, 0) + 1

    def _skip(
        self, faults: dict[int, tuple[str, BadValue]], chunks: list[Chunk], rows: Array, written: PartResult
    ) -> Array:
        """Takes the faulty samples out of the chunks. Returns those of `rows` that stay."""
        if refused := [row for row, (_, bad) in faults.items() if not (self.part.skip_bad and bad.may_skip)]:
            where, bad = faults[min(refused)]
            raise bad.error(where)
        written.skipped += [
            (self.part.start + int(rows[row]), f"{where}: {bad.fault}") for row, (where, bad) in sorted(faults.items())
        ]
        good = [row for row in range(len(rows)) if row not in faults]
        for chunk in chunks:
            for key, values in chunk.items():
                chunk[key] = [values[row] for row in good] if isinstance(values, list) else values[good]
        return rows[good]

    def _encode(self, name: str, chunks: list[Chunk], rows: Array, written: PartResult) -> Encoded:
        column = self.part.columns[name]
        try:
            layers = []
            for key in column.keys:
                values, missing = coerce(chunks[column.side][key], column.layer)
                layers.append(values)
                if missing:
                    written.missing[name] = written.missing.get(name, 0) + missing
            return _encode_layers(column, layers)
        except BadValueError as error:
            cause = f"{self._where(column.side, int(rows[error.row]))}: {quote(name)} {error}"
            raise self._refusal(name, cause, error.kind, chunks[column.side][key][error.row]) from None

    def _refusal(self, name: str, cause: str, kind: str, value: Any) -> InvalidError:
        column = self.part.columns[name]
        field = column.layer
        if kind == "shape" and not field.encoding and np.ndim(value) == len(field.shape):
            cause += f", but {self.part.model[column.side]} has {field.shape}"
            images = self.part.sides[column.side][0][0].images.get(column.keys[0])
            return refusal(cause, "shape", name, [field, field_of(value)], images=images)
        if kind == "type" and not field.encoding and (dtype := _holding(field, value)):
            return RemediableError(cause, remedies.cast(name, dtype, "or another type that holds it"))
        return InvalidError(f"{cause}, and the field is {describe(field)}. Leave it out with --field, or use sf.build.")


def _holding(field: Field, value: Any) -> str | None:
    """The name of a type for the field that would also hold this value."""
    if is_string(field):
        return "bytes" if isinstance(value, bytes) else None
    array = np.asanyarray(value)
    missing = np.ma.is_masked(array) or array.dtype.kind not in "biufc"
    return common_dtype([field.dtype, np.dtype(np.float32) if missing else array.dtype]).name


def _pictures_by_row(chunks: list[Chunk]) -> list[list[Picture]]:
    """Nothing, unless a sample has several."""
    columns = [
        rows
        for chunk in chunks
        for rows in chunk.values()
        if isinstance(rows, list) and any(issubclass(kind, Picture) for kind in set(map(type, rows)))
    ]
    if len(columns) < 2:
        return []
    return [[value for value in row if isinstance(value, Picture)] for row in zip(*columns, strict=True)]


def _encode_layers(column: PlannedField, layers: list[Any]) -> Encoded:
    """`layers` has the values of each of the column's keys."""
    if isinstance(layers[0], Encoded):
        return layers[0]
    if not column.stacked:
        return encode(column.field, layers[0], rounding=column.cast)
    if None in column.layer.shape:
        return encode(column.field, [list(sample) for sample in zip(*layers, strict=True)], rounding=column.cast)
    encoded = [encode(column.layer, values, rounding=column.cast).values for values in layers]
    # As one item each, since joining many narrow columns byte by byte is slow.
    items = np.stack([layer.view(f"V{layer.shape[1]}")[:, 0] for layer in encoded])
    return Encoded(np.ascontiguousarray(items.T).view(np.uint8))


def _without(origins: list[Origin], dropped: list[int]) -> list[Origin]:
    """`dropped` ascends, and counts from the first origin's start."""
    kept = []
    at = 0
    for kind, name, first, count in origins:
        inside = dropped[bisect.bisect_left(dropped, at) : bisect.bisect_left(dropped, at + count)]
        for low, high in itertools.pairwise([at - 1, *inside, at + count]):
            if high > low + 1:
                kept.append(Origin(kind, name, first + low + 1 - at, high - low - 1))
        at += count
    return kept
