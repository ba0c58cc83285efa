"""Stacks and pads what `map` returns for the samples of a batch."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from shardfeed._batch.buffers import Allocate, Batch
from shardfeed._batch.reader import mask_key
from shardfeed._batch.rows import within
from shardfeed._fields import Array, Field
from shardfeed._storage.encoding import BadValueError, as_array, convert
from shardfeed._util.text import brief, listing, quote

from .arrays import BadResultError, as_numbers

_NUMBERS = (int, float, complex, np.number, np.bool_)


class Collation(NamedTuple):
    """What is known about a batch before `map` has run."""

    # The fields that `map` is given, and those of them whose channels lie last in memory.
    fields: Mapping[str, Field]
    channels_last: Collection[str]
    pad_value: Any
    # The names that must come out, if `output=` gives some.
    wanted: Collection[str]


def _describe(value: Any) -> str:
    return f"{value.dtype.name} of shape {value.shape}" if isinstance(value, np.ndarray) else brief(value)


class _Column:
    """The values under one name. Each array is copied at once, since it may be a small view of a large sample."""

    def __init__(self, name: str, size: int, channels_last: bool, allocate: Allocate) -> None:
        self.name, self._size, self._channels_last, self._allocate = name, size, channels_last, allocate
        # While all values are arrays of one shape and type, they go straight into the batch.
        self.stacked: Array | None = None
        self._form: tuple[tuple[int, ...], np.dtype[Any]] | None = None
        self.values: list[Any] = []

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        if self._channels_last and len(shape) >= 3:
            last: Array = self._allocate((self._size, *shape[:-3], *shape[-2:], shape[-3]), dtype)[0]
            return np.moveaxis(last, -1, -3)
        batch: Array = self._allocate((self._size, *shape), dtype)[0]
        return batch

    def add(self, row: int, value: Any) -> None:
        if self.stacked is None:
            if isinstance(value, _NUMBERS):
                return self.values.append(value)
        elif type(value) is np.ndarray and (value.shape, value.dtype) == self._form:
            self.stacked[row] = value
            return None
        value = self._checked(row, value)
        form = (value.shape, value.dtype) if isinstance(value, np.ndarray) else None
        if form and not row:
            self.stacked, self._form = self.empty(*form), form
        if self.stacked is not None:
            if form == self._form:
                self.stacked[row] = value
                return None
            self.values, self.stacked = list(self.stacked[:row]), None
        return self.values.append(value.copy() if form else value)

    def _checked(self, row: int, value: Any) -> Any:
        """A number, an array of numbers, a string or a list of strings."""
        if isinstance(value, np.ndarray | np.character) and value.dtype.kind in "UST":
            return value.tolist()
        if isinstance(value, str | bytes):
            return value
        if isinstance(value, list | tuple) and value and all(isinstance(each, str | bytes) for each in value):
            return list(value)
        if (array := as_numbers(value)) is None:
            raise BadResultError(
                f"{brief(value)} under {quote(self.name)}. Return arrays or tensors of numbers, numbers or strings", row
            )
        return array if array.ndim else array[()]

    def unlike(self, row: int, other: int, remedy: str) -> BadResultError:
        own, theirs = _describe(self.values[row]), _describe(self.values[other])
        return BadResultError(f"{own} under {quote(self.name)}, but {theirs} for another sample. {remedy}", row)


def _kind(value: Any) -> str:
    return "array" if isinstance(value, np.ndarray) else "text" if isinstance(value, str | bytes | list) else "number"


def _has_rounded(numbers: Array, values: list[Any]) -> bool:
    """NumPy takes floats for integers that no one integer type holds."""
    return numbers.dtype.kind == "f" and any(
        isinstance(values[row], int | np.integer) for row in np.flatnonzero(abs(numbers) >= np.float64(2**53))
    )


def _fits(field: Field, shapes: Array) -> bool:
    """Whether results have a field's axes, as far as its fixed sizes tell. Those of empty results do not count."""
    filled = shapes[shapes.all(axis=1)]
    return len(field.shape) == shapes.shape[1] and all(
        size is None or (filled[:, axis] == size).all() for axis, size in enumerate(field.shape)
    )


class Collator:
    """Makes one batch of `size` samples."""

    def __init__(self, collation: Collation, size: int, allocate: Allocate) -> None:
        self._collation, self._size, self._allocate = collation, size, allocate
        self._columns: dict[str, _Column] = {}

    def add(self, row: int, result: Any) -> None:
        columns = self._columns
        if not (row and type(result) is dict and result.keys() == columns.keys()):
            self._check_names(row, result)
        for name, value in result.items():
            columns[name].add(row, value)

    def _check_names(self, row: int, result: Any) -> None:
        if not (isinstance(result, Mapping) and result and all(isinstance(name, str) for name in result)):
            raise BadResultError(
                f"{brief(result)}. Return a dict by name. For tuples use output=, and to leave samples out, subset", row
            )
        if not row:
            last = self._collation.channels_last
            self._columns.update({name: _Column(name, self._size, name in last, self._allocate) for name in result})
        elif set(result) != set(self._columns):
            raise BadResultError(
                f"{listing(result)}, but {listing(self._columns)} for another sample. Return the same names for all",
                row,
            )

    def finish(self) -> Batch:
        batch: Batch = {}
        for name, column in self._columns.items():
            if column.stacked is not None:
                batch[name] = column.stacked
                shape = column.stacked.shape[1:]
                self._add_lengths(batch, name, np.broadcast_to(shape, (self._size, len(shape))), [])
            else:
                self._join(batch, column)
        return batch

    def _join(self, batch: Batch, column: _Column) -> None:
        values = column.values
        # An empty list says nothing about the type or the axes of what it lacks.
        filled = [row for row, value in enumerate(values) if type(value) is not np.ndarray or value.size]
        model = filled[0] if filled else max(range(self._size), key=lambda row: values[row].ndim)
        kind = _kind(values[model])
        if kind != "number" or len(set(map(type, values))) > 1:
            for row in range(self._size) if kind == "number" else filled:
                if _kind(values[row]) != kind:
                    raise column.unlike(row, model, "Return the same kind of value for all")
        if kind == "array":
            self._pad(batch, column, model)
        elif kind == "text":
            batch[column.name] = [[] if isinstance(value, np.ndarray) else value for value in values]
        elif (numbers := as_numbers(values)) is not None and not _has_rounded(numbers, values):
            batch[column.name] = numbers
        else:
            raise BadResultError(f"numbers under {quote(column.name)} that no one type holds. Give them all one type")

    def _pad(self, batch: Batch, column: _Column, model: int) -> None:
        values, like = column.values, column.values[model]
        field = self._collation.fields.get(column.name)
        is_list = not (field and None in field.shape[1:])
        for row, value in enumerate(values):
            if not value.size and (value.ndim != like.ndim or (is_list and not len(value) and like.size)):
                values[row] = np.empty((0, *like.shape[1:]), like.dtype)
            elif value.size and (value.ndim, value.dtype) != (like.ndim, like.dtype):
                raise column.unlike(row, model, "Return one type and one number of axes")
        shapes = np.array([value.shape for value in values])
        padded = batch[column.name] = column.empty(tuple(shapes.max(axis=0).tolist()), like.dtype)
        if differing := np.flatnonzero((shapes != shapes[0]).any(axis=0)).tolist():
            padded[...] = self._padding(column.name, like.dtype)
        for target, value in zip(padded, values, strict=True):
            target[tuple(map(slice, value.shape))] = value
        self._add_lengths(batch, column.name, shapes, differing)

    def _padding(self, name: str, dtype: np.dtype[Any]) -> Array:
        given = self._collation.pad_value
        try:
            return convert(as_array(given.get(name, 0) if isinstance(given, Mapping) else given), dtype, rounding=True)
        except BadValueError as error:
            raise BadResultError(
                f"{dtype.name} under {quote(name)}, and its pad_value {error}. Pass a dict with a value by name"
            ) from None

    def _add_lengths(self, batch: Batch, name: str, shapes: Array, differing: list[int]) -> None:
        """Also adds the mask, if that is wanted. A field that was ragged stays so, whether or not these samples differ."""
        lengths, mask = f"{name}_lengths", mask_key(name)
        asked = [key for key in (lengths, mask) if key in self._collation.wanted and key not in self._columns]
        field, found = self._collation.fields.get(name), set(differing)
        field = field if field and None in field.shape else None
        if field and _fits(field, shapes):
            found |= {axis for axis, size in enumerate(field.shape) if size is None}
        elif field and not shapes.any():
            found = {0}
        if not found and asked:
            if shapes.shape[1] > 1:
                raise BadResultError(
                    f"one shape under {quote(name)} for a whole batch, so it is unclear which axis {quote(asked[0])} is "
                    f"for. Return {quote(asked[0])} yourself"
                )
            found = {0}
        if (axes := sorted(found)) and lengths not in self._columns:
            batch[lengths] = shapes[:, axes if len(axes) > 1 else axes[0]].astype(np.int64, order="C")
        if mask in asked:
            batch[mask] = within(shapes[:, axes].T, shapes[:, axes].max(axis=0).tolist(), range(len(axes)))
