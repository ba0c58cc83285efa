"""What a format of named arrays tells about an open file, and the arrays in it that can be fields."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed._convert.options import Request
from shardfeed._convert.sources.table import Empty, Essential, FileOffset
from shardfeed._fields import Array, is_bfloat16
from shardfeed._storage.meaning import UNKNOWN, Meaning, NamedAxis

# A slice per axis, or none for the whole array.
Slices = tuple[Any, ...]
# An array or attribute is kept in the metadata if it has at most so many values, and its text is shorter than this.
SMALL_VALUES = 4096
SMALL_TEXT = 1 << 16
# Longer coordinates are not compared.
MOST_COORDINATES = 1 << 20
_SPARSE = "it is a sparse matrix; make its rows dense with sf.build"
# The arrays that SciPy, AnnData and 10x Genomics keep a sparse matrix in.
_SPARSE_PARTS = [
    {"data", "indices", "indptr"},
    *({"data", "format", "shape", place} for place in ("row", "coords", "offsets")),
]


@dataclass
class SourceArray:
    """An array in an open file. Strings have the type str or bytes, and any other object stands for a vector."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Slices], Any]
    chunks: tuple[int, ...] | None = None
    file_offset: FileOffset | str = "it is not stored flat"
    # If each element is a vector of its own length: the type of its items.
    items: np.dtype[Any] | None = None
    meaning: Meaning = UNKNOWN
    # The names of its axes, if the format has any.
    dims: tuple[str, ...] = ()
    # Whether a row's values lie apart even along the first axis.
    scattered: bool = False


# By key: an array, or the reason why it cannot be stored.
Arrays = dict[str, SourceArray | str]


@dataclass
class ArrayFile:
    arrays: Arrays
    attributes: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Whether the file is unpacked whole, so that one worker should read all of it.
    whole: bool = False
    # Whether its library maps it.
    mapped: bool = False
    # Whether it has no vectors, only rows and columns, as in MATLAB.
    matrices: bool = False
    # As in `Table`.
    interpreted: bool = False
    used: set[str | tuple[str, str]] = field(default_factory=set)
    # How many values each of MATLAB's sparse matrices would have if it were dense.
    _sparse: dict[str, int] = field(default_factory=dict)
    _axes: dict[str, NamedAxis] = field(default_factory=dict)

    def add_sparse(self, key: str, size: int) -> None:
        self.arrays[key], self._sparse[key] = _SPARSE, size

    def plain_arrays(self) -> Arrays:
        """With compounds and times turned into numbers and text."""
        arrays = dict(pair for key, array in self.arrays.items() for pair in _members(key, array))
        largest = max((math.prod(each.shape) for each in arrays.values() if isinstance(each, SourceArray)), default=0)
        return arrays | {key: Essential(_SPARSE) for key, size in self._sparse.items() if size >= largest}

    def named_axis(self, key: str, name: str) -> NamedAxis:
        """An axis of the array `key`, whose coordinates are the array of that name in its group."""
        holder = key[: key.rfind("/") + 1] + name
        if holder not in self._axes:
            array = self.arrays.get(holder, self.arrays.get(name))
            self._axes[holder] = NamedAxis(name)
            if isinstance(array, SourceArray) and array.dims == (name,) and 1 < array.shape[0] <= MOST_COORDINATES:
                self._axes[holder] = _described(name, array)
        return self._axes[holder]

    def metadata(self) -> dict[str, Any]:
        return {"attributes": self.attributes} if self.attributes else {}


# Opens a file. Given keys, it need only list those and the arrays that they are members of.
Opener = Callable[[Path, Request, Sequence[str] | None], AbstractContextManager[ArrayFile]]


def small_attributes(attributes: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {
        prefix + name: value
        for name, value in attributes.items()
        if len(str(value)) < SMALL_TEXT and np.size(np.array(value, object)) <= SMALL_VALUES
    }


def _described(name: str, coordinates: SourceArray) -> NamedAxis:
    values = np.asarray(coordinates.read(()))
    direction = ""
    if values.dtype.kind in "iuf":
        if (values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all():
            direction = "ascending" if values[0] < values[1] else "descending"
        values = values.astype(np.float32) + 0  # so that another precision, or -0, is no difference
    else:
        values = np.array([str(value) for value in values.tolist()])
    return NamedAxis(name, direction, zlib.crc32(np.sort(values).tobytes()), zlib.crc32(values.tobytes()))


def without_sparse_parts(arrays: Arrays, request: Request) -> Arrays:
    """The parts of a sparse matrix have no row per sample. Those that --field names one by one are left as they are."""
    groups: dict[str, set[str]] = {}
    for key in arrays:
        group, slash, name = key.rpartition("/")
        groups.setdefault(group + slash, set()).add(name)
    keys = [
        group + name for group, names in groups.items() for parts in _SPARSE_PARTS if parts <= names for name in parts
    ]
    return arrays | {key: Essential(_SPARSE) for key in keys if request.options.wanted.isdisjoint(request.names(key))}


def in_memory(array: Array) -> SourceArray:
    return SourceArray(array.shape, array.dtype, array.__getitem__)


def _members(key: str, array: SourceArray | str) -> Iterator[tuple[str, SourceArray | str]]:
    """A compound gives an array per member, or one of complex numbers; times give their ticks."""
    if isinstance(array, str):
        yield key, array
        return
    dtype, read = array.dtype, array.read
    changed = replace(array, file_offset="its values have to be converted")
    if dtype.names in (("r", "i"), ("real", "imag")) and all(dtype[name].kind == "f" for name in dtype.names):
        joined = np.result_type(dtype[0], dtype[1], np.complex64)
        yield key, replace(changed, dtype=joined, read=lambda at: _complex(read(at), joined))
    elif dtype.names:
        for name in dtype.names:
            yield from _members(f"{key}/{name}", _member(changed, name))
    elif dtype.kind in "Mm":
        meaning = Meaning(dtype.name)
        yield key, replace(changed, dtype=np.dtype(np.int64), read=lambda at: _ticks(read(at)), meaning=meaning)
    elif 0 in array.shape:
        yield key, Empty(f"it is empty, with shape {array.shape}")
    elif dtype.kind in "USTb" or array.items is not None or is_bfloat16(dtype):
        yield key, array
    elif _is_ordinary_number(dtype):
        yield key, array if dtype.isnative else replace(array, file_offset="it is big-endian")
    else:
        yield key, f"its type, {dtype}, is not numbers or text"


def _is_ordinary_number(dtype: np.dtype[Any]) -> bool:
    """Not a long double, whose layout differs between machines."""
    if dtype.kind == "c":
        return dtype.itemsize <= 16
    return dtype.kind in "iuf" and dtype.itemsize <= 8


def _ticks(times: Array) -> Any:
    return np.ma.masked_array(times.astype(np.int64), np.isnat(times))


def _complex(pairs: Array, dtype: np.dtype[Any]) -> Array:
    result = np.empty(pairs.shape, dtype)
    result.real, result.imag = (pairs[name] for name in pairs.dtype.names)
    return result


def _member(array: SourceArray, name: str) -> SourceArray:
    member = array.dtype[name]
    rank = len(array.shape)
    vlen = member.base.metadata and member.base.metadata.get("vlen")  # as h5py marks it
    is_text = vlen is str or vlen is bytes or member.base.kind == "S"

    def read(at: Slices) -> Any:
        """The file can be sliced only along the compound's axes. The member's own are sliced afterwards."""
        values = np.asarray(array.read(at[:rank]))[name]
        return values[(slice(None),) * rank + at[rank:] + (...,)]

    return replace(
        array,
        shape=array.shape + member.shape,
        dtype=np.dtype(str) if is_text else member.base,
        items=vlen if isinstance(vlen, np.dtype) else None,
        chunks=array.chunks and array.chunks + member.shape,
        read=read,
        meaning=UNKNOWN,
        dims=array.dims and array.dims + tuple(f"{name}_{axis}" for axis in range(member.ndim)),
    )
