"""The arrays that the user's functions return, and their way into the loader's own buffers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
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


class BadResultError(Exception):
    """What is wrong with a result, as the words that follow "returned". `row` is its place in the batch, if known."""

    def __init__(self, fault: str, row: int | None = None) -> None:
        self.fault, self.row = fault, row


@functools.cache
def _number_type(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    try:
        return None if dtype.kind in "UST" else as_dtype(dtype)
    except InvalidError:
        return None


def as_numbers(value: Any) -> Array | None:
    """An array of a type that a batch can have, from a tensor or from whatever NumPy takes."""
    try:
        array = to_array(value) if is_tensor(value) else np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        return None
    dtype = _number_type(array.dtype)
    return None if dtype is None or isinstance(value, np.ma.MaskedArray) else array.astype(dtype, copy=False)


@dataclass
class Slot:
    """Stands for an array in a batch that is being handed over. `data` says where its bytes are."""

    # In the order of the axes in memory.
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    # What puts those axes back in the array's own order, if that is another.
    axes: list[int] | None
    data: Any


def _slot(array: Array, put: Callable[[Array], Any]) -> Slot:
    """An array that only has its axes in another order, such as channels last, stays so."""
    axes = None
    if not array.flags.c_contiguous:
        order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
        if (turned := array.transpose(order)).flags.c_contiguous:
            array, axes = turned, [order.index(axis) for axis in range(array.ndim)]
    return Slot(array.shape, array.dtype, axes, put(array))


def with_slots(batch: Batch, put: Callable[[Array], Any]) -> Batch:
    """Replaces each array by a `Slot`, whose `data` is what `put` makes of it."""

    def replace(value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return value
        if isinstance(value, np.ndarray) and value.dtype.kind in "UST":
            return value.tolist()
        if (array := as_numbers(value)) is None:
            raise BadResultError(
                f"{brief(value)} under {quote(name)}. A batch holds arrays and tensors of numbers, numbers, strings, "
                "and dicts, lists and tuples of those"
            )
        return _slot(array, put)

    replaced = {}
    for name, value in batch.items():
        replaced[name] = map_leaves(value, replace)
    return replaced


def with_buffers(batch: Batch, allocate: Allocate) -> tuple[Batch, list[tuple[Any, memoryview]]]:
    """Replaces each `Slot` by an empty buffer. Also returns each one's `data`, with the bytes to fill from there."""
    copies = []

    def replace(slot: Any) -> Any:
        if not isinstance(slot, Slot):
            return slot
        value, buffer = allocate(slot.shape, slot.dtype)
        copies.append((slot.data, memoryview(buffer)))
        if slot.axes:
            return value.permute(slot.axes) if is_tensor(value) else value.transpose(slot.axes)
        return value

    return map_leaves(batch, replace), copies


def bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(BYTE)
