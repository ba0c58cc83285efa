"""Changes a source's numbers so that they mean what the field's others do: times are recounted, classes numbered."""

import math
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardfeed._convert.faults import BadValue
from shardfeed._errors import InvalidError
from shardfeed._fields import Array
from shardfeed._storage.meaning import Meaning
from shardfeed._storage.units import UNCHANGED, Recount, recount

Adjustment = Callable[[Array], Array]


@dataclass(frozen=True)
class _Recounting:
    how: Recount

    def __call__(self, times: Array) -> Array:
        """Integers stay integers where they come out whole, and are exact however large."""
        scale, offset = self.how
        if times.dtype.kind not in "iu":
            return np.asarray(times.astype(np.float64) * scale.numerator / scale.denominator + float(offset))
        divisor = math.lcm(scale.denominator, offset.denominator)
        multiples = times.reshape(-1).astype(object) * int(scale * divisor) + int(offset * divisor)
        rests = multiples % divisor
        if not rests.any() and np.abs(multiples).max(initial=0) // divisor < 2**63:
            return np.asarray((multiples // divisor).astype(np.int64).reshape(times.shape))
        result = (multiples / divisor).astype(np.float64)
        # A time whose fraction was rounded away would pass for an integer, so it takes the float on its other side.
        hidden = (rests != 0) & (result % 1 == 0)
        result[hidden] = np.nextafter(result, np.where(2 * rests < divisor, np.inf, -np.inf))[hidden]
        if (lost := hidden & (result % 1 == 0)).any():
            raise InvalidError(
                f"the time {times.reshape(-1)[lost][0]} is finer than its field's unit, and too large for a float to "
                "keep that. Put the source with the finest unit first, or round its times."
            )
        return np.asarray(result.reshape(times.shape))


@dataclass(frozen=True)
class _Renumbering:
    numbers: tuple[int, ...]

    def __call__(self, labels: Array) -> Array:
        """A label that is no class's, such as -1, stays."""
        known = (labels >= 0) & (labels < len(self.numbers))
        return np.where(known, np.take(self.numbers, np.where(known, labels, 0).astype(np.int64)), labels)


def class_name(value: Any) -> str:
    """A missing value is the class "". Whole numbers are named alike, be they integers or floats, and so are accents."""
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def python_values(rows: Any) -> list[Any]:
    if isinstance(rows, np.ndarray):
        return list(rows.reshape(-1).tolist())
    return [value.tolist() if isinstance(value, np.ndarray | np.generic) else value for value in rows]


@dataclass(frozen=True)
class Coding:
    """Turns the values of a --categorical column into the numbers of their classes."""

    numbers: dict[str, int]

    def __call__(self, rows: Any) -> Any:
        values = python_values(rows)
        codes = {each: each if isinstance(each, BadValue) else self.numbers[class_name(each)] for each in set(values)}
        coded = list(map(codes.__getitem__, values))
        return coded if BadValue in map(type, codes) else np.array(coded, np.int64)


def towards(own: Meaning, model: Meaning, classes: tuple[str, ...]) -> tuple[Meaning, Adjustment | None]:
    """What the numbers mean once they are counted as `model`'s times are, or numbered as these `classes`, and how."""
    if own.classes and own.classes != classes and set(own.classes) <= set(classes):
        numbers = {name: number for number, name in enumerate(classes)}
        return replace(own, classes=classes), _Renumbering(tuple(numbers[name] for name in own.classes))
    differs = (own.unit, own.calendar) != (model.unit, model.calendar)
    if differs and (how := recount(own.unit, own.calendar, model.unit, model.calendar)):
        return replace(own, unit=model.unit, calendar=model.calendar), None if how == UNCHANGED else _Recounting(how)
    return own, None


def adjusted(rows: Any, adjustment: Adjustment) -> Any:
    """Of a chunk's column. Missing values stay missing."""
    if isinstance(adjustment, Coding):
        return adjustment(rows)
    if isinstance(rows, list):
        return [
            row if row is None or isinstance(row, BadValue) else adjusted(np.asanyarray(row), adjustment)
            for row in rows
        ]
    if np.ma.is_masked(rows):
        return np.ma.masked_array(adjustment(rows.filled(0)), rows.mask)
    return adjustment(np.asarray(rows))
