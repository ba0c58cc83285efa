"""The shards that hold arrays that are not per sample, as in docs/format.md."""

import json
import math
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shardfeed import _native
from shardfeed._errors import CorruptError
from shardfeed._fields import Array, as_dtype
from shardfeed._remote.url import Location
from shardfeed._util.arguments import MOST_AXES
from shardfeed._util.digests import compact
from shardfeed._util.text import quote

LARGEST_ARRAY = 256 << 20
LARGEST_DIRECTORY = 16 << 20
ALIGNMENT = 64
MAGIC = b"SFARRAY1"
# The directory's length and checksum, and the magic. The trailer of every shard follows.
FOOTER = struct.Struct("<II8s")
TRAILER = 24


class Summary(NamedTuple):
    """What is known of an array without its values. Equal ones have equal values, if they have a checksum."""

    dtype: str
    shape: tuple[int, ...]
    size: int
    checksum: int | None = None

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}" if self.shape else self.dtype


class EncodedArray(NamedTuple):
    summary: Summary
    data: bytes

    @staticmethod
    def of(values: Array, dtype: str) -> "EncodedArray":
        """Strings may be given as str or as bytes. Those that are not UTF-8 make it an array of bytes."""
        if dtype in ("str", "bytes"):
            items = values.reshape(-1).tolist()
            strings = [item if isinstance(item, bytes) else item.encode(errors="surrogatepass") for item in items]
            if not all(each.decode(errors="replace").encode() == each for each in strings):
                dtype = "bytes"
            data = np.array(list(map(len, strings)), "<u8").tobytes() + b"".join(strings)
        else:
            values = np.asarray(values, as_dtype(dtype))
            data = (values.view(np.uint8) != 0 if dtype == "bool" else values).tobytes()
        return EncodedArray(Summary(dtype, values.shape, len(data), _native.crc32c(data)), data)

    def values(self) -> Array:
        """Read-only."""
        dtype, shape, *_ = self.summary
        if dtype not in ("str", "bytes"):
            return np.frombuffer(self.data, as_dtype(dtype)).reshape(shape)
        count = math.prod(shape)
        lengths = np.frombuffer(self.data, "<u8", count).tolist()
        if 8 * count + sum(lengths) != len(self.data):
            raise ValueError("its lengths do not match its strings")
        ends = (8 * count + np.cumsum(lengths)).tolist()
        strings = [self.data[end - length : end] for end, length in zip(ends, lengths, strict=True)]
        # NumPy's own strings are padded to the longest, and lose zeros at their end.
        is_plain = 4 * count * max(lengths) <= LARGEST_ARRAY and not any(each.endswith(b"\0") for each in strings)
        array = np.array([each.decode() for each in strings] if dtype == "str" else strings, dtype if is_plain else "O")
        array.flags.writeable = False
        return array.reshape(shape)


class StoredArray(NamedTuple):
    summary: Summary
    # The shard's number in the index, its path, and that as messages show it.
    file: int
    path: Path
    shown: str
    offset: int

    def read(self, store: _native.Store, name: str) -> Array:
        data = store.read(self.file, self.offset, self.summary.size)
        if _native.crc32c(data) != self.summary.checksum:
            raise _damaged(self.shown, f"the array {quote(name)} fails its checksum")
        try:
            return EncodedArray(self.summary, data).values()
        except ValueError:
            raise _damaged(self.shown, f"the array {quote(name)} is impossible") from None


def _damaged(path: str, fault: str) -> CorruptError:
    return CorruptError(f"{path}: {fault}. Restore it from a copy, or remove the dataset and convert the source again.")


def write(folder: Location, arrays: Iterable[tuple[str, EncodedArray]]) -> bytes:
    """Holds one array at a time. Returns the piece that describes the shard."""

    def parts() -> Iterator[bytes]:
        entries, end = [], 0
        for name, ((dtype, shape, size, checksum), data) in arrays:
            offset = end + -end % ALIGNMENT
            yield from (bytes(offset - end), data)
            entries.append(
                {"name": name, "dtype": dtype, "shape": shape, "offset": offset, "bytes": size, "crc32c": checksum}
            )
            end = offset + size
        directory = compact(entries).encode()
        yield directory + FOOTER.pack(len(directory), _native.crc32c(directory), MAGIC)

    return _native.write_array_shard(folder, parts())


def _summary(entry: Any, end: int) -> Summary:
    """Of an entry whose values must lie before `end`."""
    name, dtype, shape = entry["name"], as_dtype(entry["dtype"]), tuple(entry["shape"])
    offset, size, checksum = entry["offset"], entry["bytes"], entry["crc32c"]
    if not (isinstance(name, str) and all(type(n) is int and n >= 0 for n in (offset, size, checksum, *shape))):
        raise TypeError
    count = math.prod(shape) if len(shape) <= MOST_AXES else 0
    has_size = size >= 8 * count if dtype.kind in "US" else size == count * dtype.itemsize
    if not (count and has_size and size <= LARGEST_ARRAY and offset + size <= end):
        raise ValueError
    return Summary(dtype.name, shape, size, checksum)


def _directory(store: _native.Store, number: int, file: _native.File) -> dict[str, StoredArray]:
    end = file.size - TRAILER - FOOTER.size
    length, checksum, magic = FOOTER.unpack(store.read(number, end, FOOTER.size) if end >= 0 else bytes(FOOTER.size))
    fits = magic == MAGIC and length <= min(end, LARGEST_DIRECTORY)
    if not fits or _native.crc32c(text := store.read(number, end - length, length)) != checksum:
        raise _damaged(file.shown, "its list of arrays fails its checksum")
    try:
        return {
            entry["name"]: StoredArray(_summary(entry, end - length), number, file.path, file.shown, entry["offset"])
            for entry in json.loads(text)
        }
    except (LookupError, TypeError, ValueError, RecursionError):
        raise _damaged(file.shown, "its list of arrays is impossible") from None


def stored_arrays(store: _native.Store) -> dict[str, StoredArray]:
    """Reads the directories, and no values."""
    found: dict[str, StoredArray] = {}
    for number, file in store.array_shards().items():
        for name, array in _directory(store, number, file).items():
            found.setdefault(name, array)
    return found
