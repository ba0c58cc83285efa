"""One part of `sf.build`: runs the user's function on some items, and writes the samples that it gives."""

import os
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardfeed._errors import Error, InvalidError
from shardfeed._fields import Field, check_names, describe, to_json
from shardfeed._storage.encoding import BadValueError, Encoded, encode, field_of
from shardfeed._storage.origins import BY_FILE, BY_ROW, Origin
from shardfeed._storage.shard_writer import ShardWriter
from shardfeed._util.text import listing, quote

from .journal import PartResult

# An item that is a name is its samples' origin, cut to so many characters.
LONGEST_NAME = 4096


class ItemError(Error, RuntimeError):
    """The user's function raised. What it raised is the cause, or from a worker its traceback is."""


@dataclass
class Items:
    """Some items, numbered from `start`. For a map-style dataset, they are its indices."""

    start: int
    items: Sequence[Any]
    dataset: Any
    function: Callable[[Any], Any] | None
    names: Sequence[str] | None
    declared: dict[str, Field]

    def write(self, folder: Path, shard_size: int) -> PartResult:
        written = PartResult()
        encoder = _Encoder(self.declared)
        shards = None
        for number, item in enumerate(self.items, self.start):
            where = _name(number, item)
            count = 0
            for sample in self._samples(item, where):
                columns = encoder.encode(self._as_dict(sample, where), where)
                if shards is None:
                    shards = ShardWriter(folder, encoder.fields, shard_size)
                shards.write(columns, 1)
                count += 1
            written.rows += count
            _add_origin(written.origins, number, item, count)
        if shards:
            written.pieces = shards.finish()
            written.fields = [each | {"from": encoder.model} for each in to_json(encoder.fields)]
        return written

    def _samples(self, item: Any, where: str) -> Iterator[Any]:
        try:
            value = item if self.dataset is None else self.dataset[item]
            yield from self._samples_in(self.function(value) if self.function else value)
        except Exception as error:
            failure = ItemError(f"{where} raised {type(error).__name__}: {error}")
            failure.add_note("".join(traceback.format_exception(error)[1:]).rstrip())
            raise failure from error

    def _samples_in(self, result: Any) -> Iterable[Any]:
        if result is None:
            return ()
        if isinstance(result, Iterator):
            return result
        if not isinstance(result, list):
            return [result]
        # With `names`, a list of plain values is the members of one sample.
        several = self.names is None or all(isinstance(each, tuple | Mapping) for each in result)
        return result if several else [result]

    def _as_dict(self, sample: Any, where: str) -> Mapping[str, Any]:
        if isinstance(sample, Mapping) and sample:
            return sample
        values = sample if isinstance(sample, tuple | list) else (sample,)
        if self.names is None or len(values) != len(self.names):
            raise InvalidError(
                f'{where} gave {repr(sample)[:60]}. Give a dict of values, or tuples with names= for their members, such as names=("x", "y").'
            )
        return dict(zip(self.names, values, strict=True))


class _Encoder:
    """Takes the fields that are not declared from the first sample, and holds later ones to them."""

    def __init__(self, declared: dict[str, Field]) -> None:
        self._declared = declared
        self.fields: dict[str, Field] = {}
        # The item that gave the first sample.
        self.model = ""

    def encode(self, sample: Mapping[str, Any], where: str) -> list[Encoded]:
        expected = self.fields or {**sample, **self._declared}
        if sample.keys() != expected.keys():
            raise InvalidError(f"{where} gave the fields {listing(sample)}, and should give {listing(expected)}.")
        columns = [self._encode_value(name, sample[name], where) for name in expected]
        if not self.model:
            check_names(self.fields)
            self.model = where
        return columns

    def _encode_value(self, name: str, value: Any, where: str) -> Encoded:
        try:
            if name not in self.fields:
                self.fields[name] = self._declared.get(name) or field_of(value)
            return encode(self.fields[name], [value], rounding=name in self._declared)
        except BadValueError as error:
            fault = str(error)
            if name in self.fields:
                fault += f", but {self.model or 'fields='} has {describe(self.fields[name])}"
            raise mismatch(where, name, fault) from None


def _add_origin(origins: list[Origin], number: int, item: Any, count: int) -> None:
    """Notes that the next `count` samples come from this item."""
    if isinstance(item, str | os.PathLike):
        origins.append(Origin(BY_FILE if count == 1 else BY_ROW, os.fsdecode(item)[:LONGEST_NAME], 0, count))
        return
    if count != 1:
        origins.append(Origin(BY_FILE, f"item:{number}", 0, count))
        return
    if origins:
        kind, name, first, rows = origins[-1]
        if (kind, name, first + rows) == (BY_ROW, "item", number):
            origins[-1] = Origin(kind, name, first, rows + 1)
            return
    origins.append(Origin(BY_ROW, "item", number, 1))


def _name(number: int, item: Any) -> str:
    if isinstance(item, int) and item == number:
        return f"item {number}"
    return f"item {number} ({repr(item)[:100]})"


def mismatch(where: str, name: str, fault: str) -> InvalidError:
    return InvalidError(
        f"{where}: {quote(name)} {fault}. To store another type, or a shape that varies, "
        f"pass fields={{{quote(name)}: sf.Field(dtype, shape)}}, with None for a varying axis."
    )
