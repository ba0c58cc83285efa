"""Megatron's tokens: a .bin file of them, and beside it an .idx file that says where each document lies."""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from shardfeed._convert.faults import UnreadableError, check_length
from shardfeed._convert.options import Request
from shardfeed._convert.sources.arrays.flat import flat_array
from shardfeed._convert.sources.arrays.numpy import RAW
from shardfeed._convert.sources.format import Format, Probe, as_records
from shardfeed._convert.sources.table import CHUNK_BYTES, Chunk, Table
from shardfeed._errors import InvalidError
from shardfeed._fields import Array, Field
from shardfeed._util.text import quote

MAGIC = b"MMIDIDX\0\0"
# The magic, the version, the type's code, and the numbers of sequences and of bounds between documents.
_HEADER = struct.Struct("<9sQBQQ")
# The codes of floats differ between Megatron's forks.
_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
KEY = "tokens"
# So many documents are looked up in the index at a time.
LOOKED_UP = 1 << 16


def _index_of(path: Path) -> Path | None:
    """The index beside a file of tokens."""
    index = path.with_suffix(".idx")
    if path.suffix != ".bin" or not index.is_file():
        return None
    with index.open("rb") as file:
        return index if file.read(len(MAGIC)) == MAGIC else None


class _Index:
    """After the header come each sequence's length, then its offset in bytes, then each document's first sequence."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            _, version, code, self.sequences, bounds = _HEADER.unpack(file.read(_HEADER.size))
        if version != 1 or code not in _TYPES:
            raise InvalidError(f"{path} has version {version} and type {code}, not tokens. Read it with sf.build.")
        self.dtype = np.dtype(_TYPES[code])
        self.documents: int = max(0, bounds - 1)
        self._bounds_at = _HEADER.size + 12 * self.sequences
        check_length(path, self._bounds_at + 8 * bounds)

    def _read(self, offset: int, dtype: str, start: int, stop: int) -> Array:
        return np.asarray(flat_array(self.path, offset, (stop,), np.dtype(dtype)).read((slice(start, stop),)))

    def first_sequences(self, start: int, stop: int) -> Array:
        return self._read(self._bounds_at, "<i8", start, stop)

    def token_bounds(self, start: int, stop: int) -> Array:
        """Where each of these documents starts among the tokens, and where the last ends."""
        firsts = self.first_sequences(start, stop + 1)
        low, high = int(firsts[0]), int(firsts[-1])
        if not 0 <= low <= high <= self.sequences or (np.diff(firsts) < 0).any():
            raise UnreadableError(f"{self.path} is damaged: its documents are out of order. Copy it again.")
        lengths = self._read(_HEADER.size, "<i4", low, high)
        offsets = self._read(_HEADER.size + 4 * self.sequences, "<i8", low, high)
        ends = np.cumsum([offsets[0] // self.dtype.itemsize if high > low else 0, *lengths.tolist()])
        if (lengths < 0).any() or ends[0] < 0 or (offsets != ends[:-1] * self.dtype.itemsize).any():
            raise UnreadableError(f"{self.path} is damaged: its sequences do not follow one another. Copy it again.")
        return np.take(ends, firsts - low)


def _check_raw(index: Path, raw: Field) -> None:
    """--raw reads the tokens without their documents, but it must not read them as another type."""
    if (dtype := _Index(index).dtype) != raw.dtype:
        raise InvalidError(f"{index} says that the tokens are {dtype.name}, not {raw.dtype.name}. Leave out --raw.")


class MegatronTable(Table):
    def __init__(self, path: Path, index: Path) -> None:
        super().__init__(str(path))
        self._path, self._index = path.absolute(), _Index(index.absolute())
        self.rows = self._index.documents
        if not self.rows:
            return
        if (
            self._index.first_sequences(0, 1)[0]
            or self._index.first_sequences(self.rows, self.rows + 1)[0] != self._index.sequences
        ):
            raise InvalidError(
                f"{index} has sequences in no document. Pass --raw {KEY}={self._index.dtype.name} for the bare tokens."
            )
        check_length(path, int(self._index.token_bounds(self.rows - 1, self.rows)[-1]) * self._index.dtype.itemsize)
        self.fields[KEY] = Field(self._index.dtype, (None,))
        self.notes.append(f"{quote(KEY)} has a row for each document of {index}")
        self.cost = max(1, path.stat().st_size // self.rows)

    def read(self, start: int, stop: int, keys: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        dtype = self._index.dtype
        for first in range(start, stop, LOOKED_UP):
            bounds = self._index.token_bounds(first, min(stop, first + LOOKED_UP))
            tokens = flat_array(self._path, 0, (int(bounds[-1]),), dtype)
            at = 0
            while at < len(bounds) - 1:
                end = max(at + 1, int(np.searchsorted(bounds, bounds[at] + CHUNK_BYTES // dtype.itemsize, "right")) - 1)
                values = tokens.read((slice(int(bounds[at]), int(bounds[end])),))
                yield {KEY: np.split(values, bounds[at + 1 : end] - bounds[at])}
                at = end


_open_documents = as_records("Megatron", lambda probe, _: MegatronTable(probe.path, probe.path.with_suffix(".idx")))


def _open(probe: Probe, request: Request) -> list[Table]:
    """An index has no samples of its own: it is read with its tokens."""
    if not (index := _index_of(probe.path)):
        if not (tokens := probe.path.with_suffix(".bin")).is_file():
            raise InvalidError(f"{probe.path} is Megatron's index of {tokens}, which is missing. Put it back.")
        if not request.several:
            raise InvalidError(f"{probe.path} is Megatron's index, and holds no tokens. Convert {tokens}.")
        return []
    if name := request.raw_name():
        _check_raw(index, request.lookup(request.options.raw, name))
        return RAW.open(probe, request)
    return _open_documents(probe, request)


FORMAT = Format("Megatron", _open, lambda probe: bool(_index_of(probe.path)) or probe.head.startswith(MAGIC))
