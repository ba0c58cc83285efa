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
# A pool without a limit keeps room for so many of its largest buffer.
LARGEST_KEPT = 6


def plain_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Array, Array]:
    array = np.empty(shape, dtype)
    return array, array.reshape(-1).view(BYTE)


def pooled_arrays(limit: int | None) -> Allocate:
    """NumPy arrays whose memory is used again once nothing refers to them. It keeps up to `limit` unused bytes."""
    pool = _native.Pool(limit or 0)

    def take_any(size: int) -> Any:
        pool.allow(LARGEST_KEPT * size)
        return pool.take(size)

    take = take_any if limit is None else pool.take

    def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Array, Any]:
        block: Any = take(math.prod(shape) * dtype.itemsize)
        return np.ndarray(shape, dtype, block), block

    return allocate
