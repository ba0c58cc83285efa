"""Formats that hold named arrays. Each only lists its arrays; what a sample is, is decided here."""

import math
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import InvalidError
from .._fields import Array, Field, is_bfloat16
from .._output import Origin
from .._store import BY_FILE
from .._text import listing, quote
from .options import Request
from .paths import natural
from .table import CHUNK_BYTES, Chunk, Keyed, Spot, Table, steps

# Compressed chunks that span more than this together are unpacked to a temporary file, not to memory.
MAX_SLAB = 256 << 20
# A slice per axis, or none for the whole array.
Slices = tuple[Any, ...]


@dataclass
class Stored:
    """An array in an open file. Strings have the type str or bytes, and any other object stands for a vector."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Slices], Any]
    chunks: tuple[int, ...] | None = None
    spot: Spot | str = "it is not stored flat"
    # If each element is a vector of its own length: the type of its items.
    items: np.dtype[Any] | None = None
    # If the values are ticks of time: what they count.
    unit: str = ""


@dataclass
class Contents:
    # Or for an array that cannot be stored, the reason.
    arrays: dict[str, Stored | str]
    attributes: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Whether the file is unpacked whole, so that one worker should read all of it.
    whole: bool = False


# Opens a file. Given keys, it need only list those and the arrays that they are members of.
Opener = Callable[[Path, Request, Sequence[str] | None], AbstractContextManager[Contents]]


def in_memory(array: Array) -> Stored:
    return Stored(array.shape, array.dtype, array.__getitem__)


def _members(key: str, array: Stored | str) -> Iterator[tuple[str, Stored | str]]:
    """A compound gives an array per member, or one of complex numbers; times give their ticks."""
    if isinstance(array, str):
        yield key, array
        return
    dtype, read = array.dtype, array.read
    changed = replace(array, spot="its values have to be converted")
    if dtype.names in (("r", "i"), ("real", "imag")) and all(dtype[name].kind == "f" for name in dtype.names):
        joined = np.result_type(dtype[0], dtype[1], np.complex64)
        yield key, replace(changed, dtype=joined, read=lambda at: _complex(read(at), joined))
    elif dtype.names:
        for name in dtype.names:
            yield from _members(f"{key}/{name}", _member(changed, name))
    elif dtype.kind in "Mm":
        yield key, replace(changed, dtype=np.dtype(np.int64), read=lambda at: _ticks(read(at)), unit=dtype.name)
    elif 0 in array.shape:
        yield key, f"it is empty, with shape {array.shape}"
    elif dtype.kind in "USTb" or array.items is not None or is_bfloat16(dtype):
        yield key, array
    elif dtype.kind in "iufc" and dtype.itemsize <= (16 if dtype.kind == "c" else 8):
        yield key, array if dtype.isnative else replace(array, spot="it is big-endian")
    else:
        yield key, f"its type, {dtype}, is not numbers or text"


def _ticks(times: Array) -> Any:
    return np.ma.masked_array(times.astype(np.int64), np.isnat(times))


def _complex(pairs: Array, dtype: np.dtype[Any]) -> Array:
    result = np.empty(pairs.shape, dtype)
    result.real, result.imag = (pairs[name] for name in pairs.dtype.names)
    return result


def _member(array: Stored, name: str) -> Stored:
    dtype, read, rank = array.dtype[name].base, array.read, len(array.shape)
    vlen = dtype.metadata and dtype.metadata.get("vlen")  # as h5py marks it
    return replace(
        array,
        shape=array.shape + array.dtype[name].shape,
        dtype=np.dtype(str) if vlen is str or vlen is bytes or dtype.kind == "S" else dtype,
        items=vlen if isinstance(vlen, np.dtype) else None,
        chunks=array.chunks and array.chunks + array.dtype[name].shape,
        read=lambda at: np.asarray(read(at[:rank]))[name][(slice(None),) * rank + at[rank:] + (...,)],
    )


def _flat(contents: Contents) -> dict[str, Stored | str]:
    return dict(pair for key, array in contents.arrays.items() for pair in _members(key, array))


def _field(array: Stored, shape: tuple[int, ...]) -> Field | str:
    if array.dtype.kind in "UST" or array.items is not None:
        if math.prod(shape) != 1:
            return f"a sample would hold {shape} strings or vectors, and a field holds one"
        return Field(array.dtype) if array.items is None else Field(array.items.base, (None, *array.items.shape))
    return Field(array.dtype, shape)


def _rows(values: Any, field: Field) -> Any:
    return (
        values.reshape(-1).tolist()
        if field.dtype.kind in "US"
        else list(values.reshape(-1))
        if None in field.shape
        else values
    )


class _FileTable(Table):
    def __init__(self, path: Path, opener: Opener, request: Request) -> None:
        super().__init__(str(path))
        self._path, self._opener, self._request = path.absolute(), opener, request
        self._spots: dict[str, Spot | str] = {}
        with opener(self._path, request, None) as contents:
            self.notes, self.metadata = (
                contents.notes,
                {"attributes": contents.attributes} if contents.attributes else {},
            )
            self._describe(_flat(contents), contents)

    def _describe(self, arrays: dict[str, Stored | str], contents: Contents) -> None:
        raise NotImplementedError

    def _admit(
        self, arrays: dict[str, Stored | str], shape_of: Callable[[Stored], tuple[int, ...] | str]
    ) -> dict[str, Stored]:
        """Sets the fields to the chosen arrays that can be stored, and returns those."""
        chosen, kept = self._request.chosen(arrays), {}
        for key, array in arrays.items():
            shape = array if isinstance(array, str) else shape_of(array)
            found = shape if isinstance(shape, str) or isinstance(array, str) else _field(array, shape)
            if isinstance(found, Field) and isinstance(array, Stored) and (chosen is None or key in chosen):
                self.fields[key], kept[key] = found, array
                if array.unit:
                    self.metadata.setdefault("units", {})[key] = array.unit
                if self._request.options.link:
                    self._spots[key] = array.spot
            else:
                self.left_out[key] = found if isinstance(found, str) else ""
        return kept

    def spot(self, key: str) -> Spot | str:
        return self._spots[key]


class _AlongAxis(_FileTable):
    def _describe(self, arrays: dict[str, Stored | str], contents: Contents) -> None:
        def sample_shape(array: Stored) -> tuple[int, ...] | str:
            if not array.shape:
                return "it is a single value"
            if len(array.shape) > 1 and not -len(array.shape) <= self._request.options.sample_axis < len(array.shape):
                return f"its shape is {array.shape}, with no axis {self._request.options.sample_axis}"
            return tuple(size for axis, size in enumerate(array.shape) if axis != self._axis(array))

        kept, by_count = self._admit(arrays, sample_shape), dict[int, dict[str, Stored]]()
        for key, array in kept.items():
            by_count.setdefault(array.shape[self._axis(array)], {})[key] = array
        self.rows = self._sample_count(by_count) if by_count else 0
        # A table without rows beside nothing but vectors: those are its class names or coordinates.
        hollow = any(
            isinstance(each, Stored) and each.shape[:1] == (0,) and all(each.shape[1:] or [0])
            for each in contents.arrays.values()
        )
        if hollow and not self._request.options.fields and not any(field.shape for field in self.fields.values()):
            self.rows, self.fields, self._step = 0, {}, 1
            return
        for key, array in kept.items():
            if key not in by_count[self.rows]:
                del self.fields[key]
                self.left_out[key] = f"its shape is {array.shape}, and there are {self.rows:,} samples"
            elif self._axis(array):
                self._spots[key] = "its samples are not along its first axis"
        for key in self.left_out:
            if (
                isinstance(small := arrays[key], Stored)
                and math.prod(small.shape) <= 4096
                and small.dtype.kind in "USTbiuf"
            ):
                self.metadata.setdefault("arrays", {})[key] = np.asarray(small.read(())).tolist()
        chunked = [array for key, array in kept.items() if key in self.fields and array.chunks]
        largest = max(chunked, key=lambda array: math.prod(array.shape), default=None)
        self._step = (
            self.rows if contents.whole else largest.chunks[self._axis(largest)] if largest and largest.chunks else 1
        )
        self.cost = 4 * self.row_bytes() * bool(chunked)

    def _axis(self, array: Stored) -> int:
        """A vector of labels has only one axis to count samples along."""
        return self._request.options.sample_axis % len(array.shape)

    def _sample_count(self, by_count: dict[int, dict[str, Stored]]) -> int:
        size = {count: sum(math.prod(array.shape) for array in group.values()) for count, group in by_count.items()}
        best, *others = sorted(by_count, key=size.__getitem__, reverse=True)
        shapes = {count: {self.fields[key].shape for key in group} - {()} for count, group in by_count.items()}

        def rivals(count: int) -> bool:
            """Class names, coordinates and tables are smaller or flatter than the data, and shaped unlike it."""
            if not shapes[best]:
                return len(by_count[count]) >= len(by_count[best]) and (
                    4 * size[count] >= size[best] or len(by_count[count]) > 1 or bool(shapes[count])
                )
            if not shapes[count]:
                return 4 * size[count] >= size[best] and len(by_count[count]) >= len(by_count[best])
            fewer = len(by_count[count]) < len(by_count[best])
            return bool(shapes[count] & shapes[best] and not fewer) or (2 if fewer else 4) * size[count] >= size[best]

        if self._request.chosen(self.fields) is None:
            others = list(filter(rivals, others))
        if others:
            found = "; ".join(f"{count:,} for {listing(by_count[count], 4)}" for count in [best, *others[:5]])
            raise InvalidError(
                f"{self.name}: its arrays disagree on the number of samples ({found}). "
                "Choose arrays with --field, or pass --per-file if the file is one sample."
            )
        return best

    def cut_after(self, row: int) -> int:
        return -(-row // self._step) * self._step

    def read(self, start: int, stop: int, keys: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        with self._opener(self._path, self._request, keys) as contents:
            arrays = _flat(contents)
            readers = {
                key: _Slabs(array, self._axis(array), stop, scratch)
                for key in keys
                if isinstance(array := arrays[key], Stored)
            }
            while start < stop:
                _, end = next(steps(start, stop, sum(map(_Slabs.row_bytes, readers.values()))))
                end = min(end, *(reader.load(start) for reader in readers.values()))
                yield {key: _rows(reader.rows(start, end), self.fields[key]) for key, reader in readers.items()}
                start = end


class _Slabs:
    """Reads an array a whole number of its chunks at a time, so that each is unpacked once."""

    def __init__(self, array: Stored, axis: int, stop: int, scratch: Path) -> None:
        self._array, self._axis, self._stop, self._scratch = array, axis, stop, scratch
        self._span, self._values = range(0), np.empty(0)

    def row_bytes(self) -> int:
        return max(
            1, math.prod(self._array.shape) // self._array.shape[self._axis] * (self._array.dtype.itemsize or 256)
        )

    def load(self, row: int) -> int:
        """Returns where the rows now held end."""
        if row not in self._span:
            array, axis = self._array, self._axis
            step = array.chunks[axis] if array.chunks else 1
            wanted = max(1, (32 * CHUNK_BYTES if axis else CHUNK_BYTES) // self.row_bytes())
            self._span, self._values = range(row, min(self._stop, -(-(row + wanted) // step) * step)), np.empty(0)
            at = [slice(None)] * len(array.shape)
            at[axis] = slice(self._span.start, self._span.stop)
            spools = array.chunks and len(self._span) > 1 and len(self._span) * self.row_bytes() > MAX_SLAB
            values = self._spool(at) if spools and array.dtype.kind in "biufc" else array.read(tuple(at))
            self._values = np.moveaxis(np.asanyarray(values), axis, 0)
        return self._span.stop

    def _spool(self, at: list[slice]) -> Array:
        array, shape = self._array, list(self._array.shape)
        assert array.chunks
        shape[self._axis] = len(self._span)
        tile = [size if axis == self._axis else array.chunks[axis] for axis, size in enumerate(shape)]
        for axis in reversed(range(len(shape))):
            tile[axis] = min(
                shape[axis], tile[axis] * max(1, MAX_SLAB // 4 // (math.prod(tile) * array.dtype.itemsize))
            )
        with tempfile.TemporaryFile(dir=self._scratch) as file:
            spool = np.memmap(file, array.dtype, "w+", shape=tuple(shape))
        for corner in np.ndindex(*(-(-size // side) for size, side in zip(shape, tile, strict=True))):
            to = [slice(n * side, (n + 1) * side) for n, side in zip(corner, tile, strict=True)]
            values = array.read(tuple(at[axis] if axis == self._axis else part for axis, part in enumerate(to)))
            if np.ma.is_masked(values) and array.dtype.kind != "f":
                return np.asanyarray(array.read(tuple(at)))  # a file cannot hold the mask
            spool[tuple(to)] = np.ma.filled(values, np.nan) if np.ma.is_masked(values) else values
        return spool

    def rows(self, start: int, stop: int) -> Array:
        return np.asanyarray(self._values[start - self._span.start : stop - self._span.start])


def _whole(array: Stored | str, field: Field) -> Any:
    assert isinstance(array, Stored)
    return _rows(np.asanyarray(array.read(()))[None], field)


class _PerFile(_FileTable):
    def _describe(self, arrays: dict[str, Stored | str], contents: Contents) -> None:
        self._admit(arrays, lambda array: array.shape)
        self.rows = 1

    def read(self, start: int, stop: int, keys: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        with self._opener(self._path, self._request, keys) as contents:
            arrays = _flat(contents)
            yield {key: _whole(arrays[key], self.fields[key]) for key in keys}

    def join_keys(self) -> Array:
        return Keyed.pack([os.fsencode(self._path.stem)])

    def keep(self, rows: Array) -> None:
        self.rows = len(rows)

    def origins(self, start: int, stop: int) -> list[Origin]:
        return [(BY_FILE, self.name, 0, 1)]

    def where(self, row: int) -> str:
        return self.name


class _Group(_PerFile):
    """One group of a file, as a sample. An array in a group's place is a sample with the one field "data"."""

    def __init__(
        self, path: Path, opener: Opener, request: Request, group: str, arrays: dict[str, Stored | str]
    ) -> None:
        Table.__init__(self, f"{path}:{group}")
        self._path, self._opener, self._request, self._spots = path.absolute(), opener, request, {}
        self._keys = {key[len(group) + 1 :] or "data": key for key in arrays}
        self._describe({name: arrays[key] for name, key in self._keys.items()}, Contents({}))

    def read(self, start: int, stop: int, keys: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        with self._opener(self._path, self._request, [self._keys[key] for key in keys]) as contents:
            arrays = _flat(contents)
            yield {key: _whole(arrays[self._keys[key]], self.fields[key]) for key in keys}

    def join_keys(self) -> Array:
        return Keyed.pack([os.fsencode(self.name.rsplit(":", 1)[1])])


def _groups(path: Path, opener: Opener, request: Request) -> list[Table]:
    with opener(path.absolute(), request, None) as contents:
        arrays = _flat(contents)
        # Samples are often all inside one group.
        depth = 1
        while len({tuple(key.split("/")[:depth]) for key in arrays}) == 1 and _are_numbered(arrays, depth):
            depth += 1
        nested, groups = any(key.count("/") >= depth for key in arrays), dict[str, dict[str, Stored | str]]()
        beside = [key for key in arrays if nested and key.count("/") < depth]
        for key in arrays.keys() - beside:
            groups.setdefault("/".join(key.split("/")[:depth]), {})[key] = arrays[key]
        order = {key: number for number, key in enumerate(arrays)}
        tables: list[Table] = [
            _Group(path, opener, request, group, dict(sorted(groups[group].items(), key=lambda pair: order[pair[0]])))
            for group in sorted(groups, key=natural)
        ]
        if not tables:
            raise InvalidError(f"{path} has no groups, so --per-group finds no samples. Leave it out.")
        tables[0].notes = contents.notes + [f"left out {quote(key)}: it is in no group" for key in beside]
        tables[0].metadata = {"attributes": contents.attributes} if contents.attributes else {}
        return tables


def _are_numbered(arrays: dict[str, Any], depth: int) -> bool:
    names = {"".join(key.split("/")[depth : depth + 1]) for key in arrays}
    return len(names) > 1 and all(any(char.isdigit() for char in name) for name in names)


def tables(path: Path, opener: Opener, request: Request) -> list[Table]:
    if request.options.per_group:
        return _groups(path, opener, request)
    return [(_PerFile if request.options.per_file else _AlongAxis)(path, opener, request)]
