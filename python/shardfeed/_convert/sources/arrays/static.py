"""Finds and reads the arrays of a file that are not per sample."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from shardfeed._fields import as_dtype, is_float
from shardfeed._storage.array_shards import EncodedArray, Summary
from shardfeed._util.arguments import MOST_AXES

from .contents import SourceArray

# Arrays up to this size, and up to the second together, are summed while their file is open anyway.
SUMMED_AT_ONCE = 256 << 10
SUMMED_TOGETHER = 4 << 20
# The least that a string takes.
STRING_BYTES = 8


def encoded(array: SourceArray, values: Any = None) -> EncodedArray:
    """Reads it, unless its `values` are given. Missing ones become NaN, for which integers become float64."""
    values = np.asanyarray(array.read(()) if values is None else values)
    dtype = as_dtype(array.dtype)
    if np.ma.is_masked(values) and dtype.kind not in "US":
        dtype = dtype if is_float(dtype) or dtype.kind == "c" else np.dtype(np.float64)
        values = np.ma.filled(values.astype(dtype), np.nan)
    return EncodedArray.of(np.asarray(values).reshape(array.shape), dtype.name)


def summaries(arrays: Mapping[str, SourceArray], read: Mapping[str, Any]) -> dict[str, Summary]:
    """Of those that can be kept whole. `read` has the values of some. Larger ones get no checksum."""
    found, room = {}, SUMMED_TOGETHER
    for key, array in arrays.items():
        if array.items is not None or len(array.shape) > MOST_AXES:
            continue
        dtype = as_dtype(array.dtype)
        size = math.prod(array.shape) * (dtype.itemsize or STRING_BYTES)
        found[key] = Summary(dtype.name, array.shape, size)
        if size <= min(SUMMED_AT_ONCE, room):
            room -= size
            with suppress(Exception):  # it is read again if it is needed, and that tells why it fails
                found[key] = encoded(array, read.get(key)).summary
    return found
