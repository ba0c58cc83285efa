"""Statistics of a field."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfeed import _native
from shardfeed._batch.budget import IoOptions, machine_now, make_budget
from shardfeed._batch.buffers import BYTE, pooled_arrays
from shardfeed._batch.reader import BatchReader
from shardfeed._batch.rows import unpadded
from shardfeed._batch.schedule import Order, Schedule, Shuffle
from shardfeed._batch.stream import Stream
from shardfeed._errors import InvalidError
from shardfeed._fields import Array, describe, is_string
from shardfeed._native import Moments
from shardfeed._util.arguments import integer, require_fields
from shardfeed._util.progress import progress
from shardfeed._util.text import quote
from shardfeed._view import View


@dataclass(frozen=True)
class Stats:
    """Of the finite values: `count` of them, beside `nonfinite` others. `std` divides by `count`.

    Each is a number, or with `channel_axis` an array that broadcasts against one sample.
    """

    min: Any
    max: Any
    mean: Any
    std: Any
    count: Any
    nonfinite: Any


def stats(view: View, name: str, channel_axis: int | None) -> Stats:
    require_fields([name], view.fields, "stats")
    field, rank = view.fields[name], len(view.fields[name].shape)
    if is_string(field) or field.dtype.kind == "c":
        raise InvalidError(f"field {quote(name)} is {describe(field)}, and statistics need real numbers.")
    shape: tuple[int, ...] = ()
    if channel_axis is not None:
        channel_axis = integer(channel_axis, "channel_axis")
        if not -rank <= channel_axis < rank or field.shape[channel_axis] is None:
            raise InvalidError(
                f"field {quote(name)} has shape {field.shape}, with no fixed axis {channel_axis}. Count the axes of one sample."
            )
        channel_axis %= rank
        shape = tuple(size or 0 if axis == channel_axis else 1 for axis, size in enumerate(field.shape))
    found = _recorded(view, name) if channel_axis is None else None
    moments, elements = found or _scan(view.select(name), name, channel_axis, math.prod(shape))
    count = np.array([each.count for each in moments], np.int64)
    mean, m2, low, high = np.where(
        count > 0, np.array([[each.mean, each.m2, each.min, each.max] for each in moments]).T, np.nan
    )
    values: list[Array] = [low, high, mean, np.sqrt(m2 / np.maximum(count, 1)), count, elements - count]
    return Stats(*(value.reshape(shape) if shape else value.item() for value in values))


def _recorded(view: View, name: str) -> tuple[list[Moments], int] | None:
    """What the writer recorded, if the view is a whole dataset."""
    store, column = view.leaves[0].store, view.leaves[0].selections[name].column
    if view.node.kind != "rows" or len(view) != store.rows or (moments := store.native.moments(column)) is None:
        return None
    return [moments], store.native.logical_bytes(column) // view.fields[name].dtype.itemsize


def _scan(view: View, name: str, axis: int | None, channels: int) -> tuple[list[Moments], int]:
    """Each channel's moments, and the number of values in a channel."""
    reader, field = BatchReader(view), view.fields[name]
    moments, elements = _native.ChannelMoments(channels, field.dtype.name), 0
    if not len(view):
        return moments.result(), 0
    # One long sample pads all others in its batch.
    size = max(1, min(16 if None in field.shape else len(view), (2 << 20) // view.decoded_bytes(name)))
    order = Order(len(view), len(view), seed=0, shuffle=Shuffle("none"), batch=size, tail="even", rank=0, ranks=1)
    budget = make_budget(reader, order, IoOptions(), machine_now(reader, None))
    stream = Stream(reader, Schedule(order, 0), budget, pooled_arrays(budget.supply.spare), _native.Counters())
    try:
        with progress(f"statistics of {quote(name)}", len(view), delay=2) as advance:
            for start in range(0, len(view), size):
                rows = unpadded(reader, stream.take(), name)
                for values in [row[None] for row in rows] if isinstance(rows, list) else [rows]:
                    if values.size:
                        inner = 1 if axis is None else math.prod(values.shape[axis + 2 :])
                        moments.add(np.ascontiguousarray(values).reshape(-1).view(BYTE), inner)
                        elements += values.size // channels
                advance(min(size, len(view) - start))
    finally:
        stream.close()
    return moments.result(), elements
