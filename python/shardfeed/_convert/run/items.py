"""One part of `sf.build`: runs the user's function on some items, and writes the samples that it gives."""

import os
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardfeed._errors import Error, InvalidError
from shardfeed._fields import Field, check_names, describe, to_json
from shardfeed._storage.origins import BY_FILE, BY_ROW, Origin
from shardfeed._storage.samples import EncodedSamples, MisfitError, OtherNamesError, encode_samples, mismatch
from shardfeed._util.text import brief, listing

from .destination import Destination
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

    def write(self, destination: Destination) -> PartResult:
        written = PartResult()
        # The fields and the item of the first sample, which later ones are held to.
        fields: dict[str, Field] = {}
        shards, model = None, ""
        for number, item in enumerate(self.items, self.start):
            where = _name(number, item)
            count = 0
            for sample in self._samples(item, where):
                fields, columns = self._encode(self._as_dict(sample, where), fields, where, model)
                if shards is None:
                    check_names(fields)
                    shards, model = destination.shards(fields), where
                shards.write(columns, 1)
                count += 1
            written.rows += count
            _add_origin(written.origins, number, item, count)
        if shards:
            written.pieces = shards.finish()
            written.fields = [each | {"from": model} for each in to_json(fields)]
        return written

    def _encode(self, sample: Mapping[str, Any], known: dict[str, Field], where: str, model: str) -> EncodedSamples:
        try:
            return encode_samples({name: [value] for name, value in sample.items()}, known, self.declared)
        except OtherNamesError as error:
            raise InvalidError(
                f"{where} gave the fields {listing(sample)}, and should give {listing(error.expected)}."
            ) from None
        except MisfitError as error:
            expected = f", but {model or 'fields='} has {describe(error.field)}" if error.field else ""
            raise mismatch(where, error.name, error.fault + expected, error.field) from None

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
                f'{where} gave {brief(sample)}. Give a dict of values, or tuples with names= for their members, such as names=("x", "y").'
            )
        return dict(zip(self.names, values, strict=True))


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


def is_map_style(items: Any) -> bool:
    """Whether it is a dataset in torch's sense, which workers index for themselves."""
    indexable = hasattr(items, "__getitem__") and hasattr(items, "__len__")
    return indexable and not isinstance(items, Sequence | Mapping) and not hasattr(items, "shape")
