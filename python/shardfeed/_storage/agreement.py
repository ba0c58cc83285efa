"""The one check of whether two sets of fields can be one: for sources, the parts of `sf.build`, appends and `concat`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Literal, NamedTuple

import numpy as np

from shardfeed._errors import InvalidError
from shardfeed._fields import Field, describe, is_string
from shardfeed._util.text import listing, printable, quote
from shardfeed._util.warn import warn

from .meaning import UNKNOWN, Meaning, Meanings, NamedAxis, stored_meanings
from .store import Store
from .units import is_time, same_unit

# "kind" is text against numbers, or another number of axes.
Aspect = Literal["missing", "kind", "type", "shape", "unit", "time", "classes", "axes", "rate"]
RESAMPLE = "Resample them to one rate with sf.build, or keep them in separate datasets"


@dataclass(frozen=True)
class Schema:
    """The fields of a file, a dataset or some new samples, which messages call `name`."""

    name: str
    fields: Mapping[str, Field]
    meanings: Meanings = field(default_factory=dict)


class Difference(NamedTuple):
    field: str
    aspect: Aspect
    # How the first and the second have it, worded to follow the field's name.
    first: str
    second: str

    def between(self, first: str, second: str) -> str:
        return f"field {quote(self.field)} {self.first} in {first}, but {self.second.removeprefix('is ')} in {second}"


def _of_fields(first: Field | None, second: Field | None) -> Iterator[Aspect]:
    if first is None or second is None:
        yield "missing"
    elif len(first.shape) != len(second.shape) or is_string(first) != is_string(second):
        yield "kind"
    else:
        if first.dtype != second.dtype:
            yield "type"
        if first.shape != second.shape:
            yield "shape"


def _unit(meaning: Meaning) -> str:
    if not is_time(meaning.unit):
        return f"is in {quote(meaning.unit)}" if meaning.unit else "is a plain number"
    return f"counts time in {quote(meaning.unit)}" + (f" ({printable(meaning.calendar)})" if meaning.calendar else "")


def _classes(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, str]:
    """From the first class on which they differ."""
    start = next((number for number, pair in enumerate(zip(first, second, strict=False)) if len(set(pair)) > 1), 0)

    def worded(classes: tuple[str, ...]) -> str:
        if not classes:
            return "has no class names"
        return f"has the classes {listing(classes[start:], 4)}" + (f" from number {start} on" if start else "")

    return worded(first), worded(second)


def _axes(first: tuple[NamedAxis, ...], second: tuple[NamedAxis, ...]) -> tuple[str, str] | None:
    """Tiles of other places differ in their coordinates too, so only another order is a contradiction."""
    names = [[axis.name for axis in axes] for axes in (first, second)]
    if names[0] != names[1] and sorted(names[0]) == sorted(names[1]):
        return f"has the axes {listing(names[0])}", f"has the axes {listing(names[1])}"
    for one, other in zip(first, second, strict=True) if len(first) == len(second) else ():
        if {one.direction, other.direction} == {"ascending", "descending"}:
            return f"has {quote(one.name)} {one.direction}", f"has {quote(other.name)} reversed"
        if one.values == other.values and one.order != other.order:
            return f"has the coordinates {quote(one.name)} in one order", f"has {quote(other.name)} in another order"
    return None


def _of_meanings(first: Meaning, second: Meaning, strict: bool) -> Iterator[tuple[Aspect, str, str]]:
    timed = is_time(first.unit) or is_time(second.unit)
    compared = (first.unit and second.unit) or (strict and timed)
    if compared and not same_unit(first.unit, first.calendar, second.unit, second.calendar):
        yield "time" if timed else "unit", _unit(first), _unit(second)
    if first.classes != second.classes and (strict or (first.classes and second.classes)):
        yield "classes", *_classes(first.classes, second.classes)
    rates = first.rate or first.presumed_rate, second.rate or second.presumed_rate
    if all(rates) and rates[0] != rates[1]:
        yield "rate", f"is sampled at {rates[0]} Hz", f"is at {rates[1]} Hz"
    if axes := _axes(first.axes, second.axes):
        yield "axes", *axes
    if first.along != second.along and first.along in (axis.name for axis in second.axes):
        yield "axes", f"has its samples along {quote(first.along)}", "has that as an axis of each sample"
    # Columns may have been renamed all at once, but one that both have must be in one place.
    if first.layers != second.layers and not set(first.layers).isdisjoint(second.layers):
        one, other = next(pair for pair in zip_longest(first.layers, second.layers) if pair[0] != pair[1])
        yield "axes", f"stacks {quote(one)}", f"stacks {quote(other)} in its place"


def differences(first: Schema, second: Schema, *, strict: bool = False) -> Iterator[Difference]:
    """A meaning that only one of them knows is no difference, unless `strict` and it is a time or class names.

    Sample rates that are both only presumed get a warning instead: users' own metadata has always been free to differ.
    """
    for name in {**first.fields, **second.fields}:
        fields = first.fields.get(name), second.fields.get(name)
        if fields[0] != fields[1]:
            one, other = (f"is {describe(each)}" if each else "is missing" for each in fields)
            yield from (Difference(name, aspect, one, other) for aspect in _of_fields(*fields))
        meanings = first.meanings.get(name, UNKNOWN), second.meanings.get(name, UNKNOWN)
        if all(fields) and meanings[0] != meanings[1]:
            for difference in (Difference(name, *found) for found in _of_meanings(*meanings, strict)):
                if difference.aspect == "rate" and not any(meaning.rate for meaning in meanings):
                    warn(f'by their "sample_rate", {difference.between(first.name, second.name)}.')
                else:
                    yield difference


def check_appendable(
    base: Store | None, name: str, fields: Mapping[str, Field], meanings: Meanings, *, named_classes: bool = False
) -> None:
    """`name` is what the user calls `base`. New samples may add classes after the known ones.

    With `named_classes`, the new labels were numbered by their names alone, so `base` must have those too.
    """
    if base is None:
        return
    old, new = Schema(name, base.fields, stored_meanings(base)), Schema("the new samples", fields, meanings)
    for difference in differences(old, new, strict=named_classes):
        if difference.aspect == "classes":
            known = old.meanings.get(difference.field, UNKNOWN).classes
            if known and new.meanings.get(difference.field, UNKNOWN).classes[: len(known)] == known:
                continue
            remedy = f"Pass --classes-from {name}" if known else "Number them alike with sf.build"
        elif difference.aspect == "rate":
            remedy = "Resample them with sf.build"
        elif difference.aspect in ("unit", "time", "axes"):
            remedy = "Make them alike with sf.build"
        elif difference.aspect == "type" and np.can_cast(
            base.fields[difference.field].dtype, fields[difference.field].dtype
        ):
            wider = f"--cast {difference.field}={fields[difference.field].dtype.name}"
            remedy = (
                f"Make them alike with --cast if the new values fit, or first convert the dataset again with {wider}"
            )
        else:
            remedy = "Make them alike (--field, --cast, --ragged, --mask, --resize)"
        raise InvalidError(f"cannot append: {difference.between(name, new.name)}. {remedy}, or write another dataset.")
