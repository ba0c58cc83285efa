"""The arrays that the user's functions return, and their way into the loader's own buffers."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from shardfeed._batch.buffers import BYTE, Allocate, Batch
from shardfeed._batch.nested import map_leaves
from shardfeed._batch.tensors import is_tensor, to_array
from shardfeed._errors import InvalidError
from shardfeed._fields import Array, as_dtype
from shardfeed._util.text import brief, quote

# What a batch holds as it is.
_PLAIN = (str, bytes, int, float, complex, np.number, np.bool_, type(None))
# An array's shape in the order of its memory, its type, what puts the axes back in order, and where its bytes are.
Described = tuple[tuple[int, ...], Any, list[int] | None, Any]
# A batch with `...` for each array, and those in order. It has no classes, which would take far longer to pickle.
Packed = tuple[Batch, list[Described]]


class BadResultError(Exception):
    """What is wrong with a result, as the words that follow "returned". `row` is its place in the batch, if known."""

    def __init__(self, fault: str, row: int | None = None) -> None:
        self.fault, self.row = fault, row


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str | None:
    """If it is a type of number that a batch can have."""
    try:
        return None if dtype.kind in "UST" else as_dtype(dtype).name
    except InvalidError:
        return None


_dtype_of = functools.cache(as_dtype)


def as_numbers(value: Any) -> Array | None:
    """An array of a type that a batch can have, from a tensor or from whatever NumPy takes."""
    if type(value) is not np.ndarray:
        if hasattr(value, "_mask"):  # which would be lost
            return None
        try:
            value = to_array(value) if is_tensor(value) else np.asarray(value)
        except (TypeError, ValueError, RuntimeError):
            return None
    if (name := _name_of(value.dtype)) is None:
        return None
    array: Array = value if value.dtype.isnative else value.astype(name)
    return array


def _describe(array: Array, put: Callable[[Array], Any]) -> Described:
    """An array that only has its axes in another order, such as channels last, stays so."""
    axes = None
    if not array.flags.c_contiguous:
        order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
        if (turned := array.transpose(order)).flags.c_contiguous:
            array, axes = turned, [order.index(axis) for axis in range(array.ndim)]
    return array.shape, _name_of(array.dtype), axes, put(array)


def pack(batch: Batch, put: Callable[[Array], Any]) -> Packed:
    """`put` stores an array's bytes, and says where they are."""
    arrays = []

    def replace(value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return value
        if (array := as_numbers(value)) is not None:
            arrays.append(_describe(array, put))
            return ...
        if isinstance(value, np.ndarray) and value.dtype.kind in "UST":
            return value.tolist()
        raise BadResultError(
            f"{brief(value)} under {quote(name)}. A batch holds arrays and tensors of numbers, numbers, strings, "
            "and dicts, lists and tuples of those"
        )

    rest = {}
    for name, value in batch.items():
        rest[name] = map_leaves(value, replace)
    return rest, arrays


def unpack(packed: Packed, allocate: Allocate) -> tuple[Batch, list[tuple[Any, memoryview]]]:
    """The batch with empty buffers. Also returns where each one's bytes are, with the memory to fill from there."""
    arrays, copies = iter(packed[1]), []

    def replace(value: Any) -> Any:
        if value is not ...:
            return value
        shape, dtype, axes, data = next(arrays)
        value, buffer = allocate(shape, _dtype_of(dtype))
        copies.append((data, memoryview(buffer)))
        if axes:
            return value.permute(axes) if is_tensor(value) else value.transpose(axes)
        return value

    return map_leaves(packed[0], replace), copies


def bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(BYTE)
