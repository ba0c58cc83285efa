"""Memory for batches."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shardfeed import _native
from shardfeed._fields import Array

Batch = dict[str, Any]
# From a shape and a type: what the user will get, and its bytes for Rust to fill.
Allocate = Callable[[tuple[int, ...], np.dtype[Any]], tuple[Any, Any]]
BYTE = np.dtype(np.uint8)


def plain_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Array, Array]:
    array = np.empty(shape, dtype)
    return array, array.reshape(-1).view(BYTE)


def pooled_arrays(limit: int) -> Allocate:
    """NumPy arrays whose memory is used again once nothing refers to them."""
    take = _native.Pool(limit).take

    def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Array, Any]:
        block: Any = take(math.prod(shape) * dtype.itemsize)
        return np.ndarray(shape, dtype, block), block

    return allocate
