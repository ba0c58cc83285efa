"""Arrays, tensors and lists, with a sample at each index of the first axis."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from shardfeed import _native
from shardfeed._convert.options import Request
from shardfeed._convert.sources.arrays.contents import ArrayFile, SourceArray
from shardfeed._convert.sources.table import Chunk, Table, steps
from shardfeed._convert.sources.widening import common_dtype
from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._fields import Array, Field, is_string
from shardfeed._storage.encoding import BadValueError, as_array, field_of
from shardfeed._storage.meaning import UNKNOWN
from shardfeed._util.digests import digest_of
from shardfeed._util.frames import is_instance, values_of
from shardfeed._util.text import brief, count_of, quote

from .source import InMemory


def _rows(values: Any, start: int, stop: int) -> Any:
    """Of an array of any library."""
    some = values[start:stop]
    return as_array(some) if is_instance(some, "torch", "Tensor") else np.asanyarray(some)


def _field_of_items(name: str, items: list[Any]) -> Field:
    """For strings, or arrays of one rank."""
    fields: dict[Field, int] = {}
    for row, item in enumerate(items):
        try:
            if item is not None:
                fields.setdefault(field_of(item), row)
        except BadValueError as error:
            raise InvalidError(f"{quote(name)}: sample {row} {error}. Make it numbers or one string.") from None
    # An empty list shows neither type nor depth.
    filled = {field: row for field, row in fields.items() if field.shape != (None,)} or fields or {Field(float): 0}
    first, *others = filled
    for other in others:
        if is_string(other) != is_string(first) or len(other.shape) != len(first.shape):
            raise InvalidError(
                f"{quote(name)}: sample {filled[other]} is {brief(items[filled[other]])}, "
                f"which is of another kind than sample {filled[first]}. Make them alike."
            )
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(f.shape for f in filled), strict=True)]
    if shape and len(filled) < len(fields):
        shape[0] = None
    return Field(common_dtype(field.dtype for field in filled), shape)


def _as_items(values: Any) -> list[Any]:
    """pandas marks a missing string or array as NaN."""
    items = list(values)
    if any(isinstance(item, str | bytes | list | np.ndarray) for item in items):
        return [None if isinstance(item, float) and math.isnan(item) else item for item in items]
    return items


def _sliceable(name: str, values: Any) -> Any:
    """An array that is read only when it is sliced, or a list of samples."""
    if is_instance(values, "scipy.sparse", "sparray", "spmatrix") or getattr(values, "is_sparse", False):
        raise WrongTypeError(f"{quote(name)} is a sparse matrix. Make its rows dense with sf.build.")
    if is_instance(values, "pandas", "Series", "Index") and getattr(values.dtype, "tz", None):
        values = np.asarray(values.values)  # in UTC
    elif is_instance(values, "pandas", "Series", "Index") and str(values.dtype).startswith(("str", "bool")):
        values = values.to_numpy(na_value=None) if values.hasnans else values.to_numpy()
    elif any(type(values).__module__.startswith(each) for each in ("pandas", "polars", "pyarrow")):
        values = values_of(values)
    if hasattr(values, "shape"):
        if not len(values.shape):
            raise InvalidError(f"{quote(name)} is a single value, and a field needs one for each sample.")
        if not len(values) or _rows(values, 0, 1).dtype != object:
            return values
        values = np.asarray(values).tolist()
    items = _as_items(values)
    if items and set(map(type, items)) <= {int, float, bool}:
        return _numbers(name, items)
    return items


def _numbers(name: str, items: list[Any]) -> Array:
    numbers = np.array(items)
    is_rounded = numbers.dtype.kind == "f" and any(type(item) is int and float(item) != item for item in items)
    if is_rounded or numbers.dtype == object:
        raise InvalidError(f"{quote(name)} has integers that no one type holds. Make it an array, or make them text.")
    return numbers


class _ArraysTable(Table):
    suits_threads = True

    def __init__(self, name: str, columns: Mapping[str, Any]) -> None:
        super().__init__(name)
        self.rows = len(next(iter(columns.values())))
        self._columns = dict(columns)
        # The row at which `_columns` start, and the column that each key is or is a member of.
        self._start = 0
        self._span = 0, self.rows
        self._parents: dict[str, str] = {}
        for parent, values in columns.items() if self.rows else ():
            if isinstance(values, list):
                self._parents[parent], self.fields[parent] = parent, _field_of_items(parent, values)
                self.cost += sum(getattr(item, "nbytes", 0) or np.size(item) for item in values[:64]) // 64
                continue
            for key, array in self._members(parent, 0, 1).items():
                self._parents[key], self.fields[key] = parent, Field(array.dtype, array.shape[1:])
                if array.meaning != UNKNOWN:
                    self.meanings[key] = array.meaning
        self.cost += self.row_bytes()

    def _members(self, parent: str, start: int, stop: int) -> dict[str, SourceArray]:
        """As a file's array would be: a compound's members apart, and times as their ticks."""
        values = _rows(self._columns[parent], start - self._start, stop - self._start)
        members = {}
        array = SourceArray(values.shape, values.dtype, values.__getitem__)
        for key, member in ArrayFile({parent: array}).plain_arrays().items():
            if isinstance(member, str) or (member.dtype.kind in "UST" and len(member.shape) > 1):
                why = member if isinstance(member, str) else "a sample would hold several strings"
                raise InvalidError(f"{quote(key)} cannot be converted: {why}. Leave it out.")
            members[key] = member
        return members

    def read(self, start: int, stop: int, keys: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        for low, high in steps(start, stop, self.cost, len(keys)):
            chunk: Chunk = {}
            for parent in {self._parents[key] for key in keys}:
                if isinstance(values := self._columns[parent], list):
                    chunk[parent] = values[low - self._start : high - self._start]
                    continue
                for key, member in self._members(parent, low, high).items():
                    rows = member.read((slice(None),))
                    chunk[key] = rows.tolist() if member.dtype.kind in "UST" else rows
            yield {key: chunk[key] for key in keys}

    def part(self, start: int, stop: int) -> Self:
        part = object.__new__(type(self))
        vars(part).update(vars(self), _span=(start, stop))
        return part

    def __getstate__(self) -> dict[str, Any]:
        """A worker is sent only its own rows."""
        start, stop = self._span
        columns = {
            name: values[start:stop] if isinstance(values, list) else _rows(values, start, stop)
            for name, values in self._columns.items()
        }
        return vars(self) | {"_columns": columns, "_start": start}


class Arrays(InMemory):
    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__("arrays")
        self._columns = {name: _sliceable(name, values) for name, values in given.items()}
        first, *others = self._columns
        for name in others:
            if len(self._columns[name]) != len(self):
                raise InvalidError(
                    f"{quote(name)} has {count_of(len(self._columns[name]), 'sample')}, but {quote(first)} has "
                    f"{len(self):,}. Give each array one entry for each sample, along its first axis."
                )

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def _digest(self) -> str:
        table = _ArraysTable(str(self), self._columns)
        sums: list[Any] = [repr(table.fields), repr(table.meanings)]
        for chunk in table.read(0, table.rows, list(table.fields), Path()):
            for key, values in chunk.items():
                sums += map(_native.crc32c, _bytes_of(table.fields[key], values))
        return digest_of(sums)[:16]

    def open(self, request: Request) -> Table:
        options = request.options
        if request.first and options.sample_axis:
            raise InvalidError(
                "arrays in memory have a sample at each index of their first axis. "
                "Move the axis there, and leave out sample_axis=."
            )
        return _ArraysTable(str(self), self._columns)


def _bytes_of(field: Field, values: Any) -> Iterator[Any]:
    if is_string(field):
        yield repr(values).encode()
    elif isinstance(values, list):
        arrays = [np.empty(0) if item is None else as_array(item) for item in values]
        yield repr([array.shape for array in arrays]).encode() + b"".join(array.tobytes() for array in arrays)
    else:
        yield np.ascontiguousarray(np.ma.getdata(values)).reshape(-1).view(np.uint8)
        yield np.ma.getmask(values).tobytes()
