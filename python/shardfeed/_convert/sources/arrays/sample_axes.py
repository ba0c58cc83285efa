"""Tells along which of its axes each array of a file counts the samples."""

import math
import re

from shardfeed._util.text import quote

from .contents import SourceArray

_LABEL_NAME = re.compile(r"(.*[/_])?(y|gnd)(_.*)?|.*(label|target|class).*", re.IGNORECASE)
_GRID_DIMS = ("lat", "lon", "latitude", "longitude", "x", "y")


def _largest(arrays: dict[str, SourceArray]) -> str:
    return max(arrays, key=lambda key: (math.prod(arrays[key].shape), len(arrays[key].shape)))


def _by_name(arrays: dict[str, SourceArray], axes: dict[str, int], lead: str) -> dict[str, int | str]:
    """Equal lengths are no proof that two axes are one, where they have names."""
    name = arrays[lead].dims[axes[lead]]
    within = {dim for array in arrays.values() if name in array.dims for dim in array.dims}
    found: dict[str, int | str] = {}
    for key, array in arrays.items():
        own = array.dims[axes[key]] if array.dims else name
        if own != name and name in array.dims:
            found[key] = array.dims.index(name)
        elif own != name and own in within:
            found[key] = f"it lies along {quote(own)}, and the samples along {quote(name)}"
    return found


def sample_axes(arrays: dict[str, SourceArray], asked: int, *, matrices: bool) -> dict[str, int | str]:
    """Or why it has no such axis. In a file of `matrices`, a vector is stored as a row or as a column."""
    reasons: dict[str, int | str] = {}
    axes = {}
    for key, array in arrays.items():
        rank = len(array.shape)
        if rank > 1 and not -rank <= asked < rank:
            reasons[key] = f"its shape is {array.shape}, with no axis {asked}"
        else:
            axes[key] = asked % rank  # a vector of labels has only one
    if not axes:
        return reasons
    arrays = {key: arrays[key] for key in axes}
    lead = _largest(arrays)
    if arrays[lead].dims:
        return reasons | axes | _by_name(arrays, axes, lead)
    rows = arrays[lead].shape[axes[lead]]
    if matrices or asked:
        axes |= {key: array.shape.index(rows) for key, array in arrays.items() if array.shape in ((1, rows), (rows, 1))}
    return reasons | axes


def _counts(arrays: dict[str, SourceArray], asked: int, matrices: bool) -> set[int]:
    axes = sample_axes(arrays, asked, matrices=matrices)
    return {arrays[key].shape[axis] for key, axis in axes.items() if isinstance(axis, int)}


def lie_along_the_last_axis(arrays: dict[str, SourceArray], *, matrices: bool) -> bool:
    """Whether the user probably means --sample-axis -1. Coordinates are as long as the last axis too, but no labels."""
    numbers = {
        key: array for key, array in arrays.items() if array.dtype.kind not in "UST" and math.prod(array.shape) > 1
    }
    if any(array.dims for array in numbers.values()):
        return False
    if len(_counts(numbers, 0, matrices)) < 2 or len(_counts(numbers, -1, matrices)) > 1:
        return False
    vectors = [key for key, array in numbers.items() if math.prod(array.shape) == max(array.shape)]
    return any(map(_LABEL_NAME.fullmatch, numbers)) or (matrices and not vectors)


def later_time_axis(arrays: dict[str, SourceArray]) -> int | None:
    """Where time lies in the largest array, if that begins with an axis of a grid."""
    dims = [dim.lower() for dim in arrays[_largest(arrays)].dims] if arrays else []
    return dims.index("time") if "time" in dims and dims[0] in _GRID_DIMS else None
