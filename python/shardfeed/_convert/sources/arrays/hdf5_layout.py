"""For `--link`: where the values of an HDF5 array lie in its file, or why they cannot be read from there."""

import math
from array import array
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from shardfeed import _native
from shardfeed._convert.sources.table import Chunks, FileOffset
from shardfeed._util.text import format_bytes

# A record of a block table, and the flag in it of each filter that the loader undoes. See docs/format.md.
ENTRY = np.dtype([("offset", "<u8"), ("bytes", "<u4"), ("filters", "<u4")])
FLAGS = {h5py.h5z.FILTER_SHUFFLE: 1, h5py.h5z.FILTER_DEFLATE: 2}


def _are_runs(chunk: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Whether the chunks, one after another, are the array in C order. Only the last may reach past its end."""
    axis = max((number for number in range(len(shape)) if chunk[number] != shape[number]), default=0)
    return math.prod(chunk[:axis]) == 1 and (math.prod(shape[:axis]) == 1 or shape[axis] % chunk[axis] == 0)


def _table(dataset: Any, flags: list[int]) -> Any:
    """None unless every chunk has been written. `flags` are those of the filters, in their order."""
    found = array("Q")
    dataset.id.chunk_iter(
        lambda each: found.extend((each.byte_offset, each.size, each.filter_mask, *each.chunk_offset))
    )
    offsets, sizes, skipped, *corner = np.frombuffer(found, np.uint64).astype(np.int64).reshape(-1, 3 + dataset.ndim).T
    grid = [-(-length // step) for length, step in zip(dataset.shape, dataset.chunks, strict=True)]
    if len(offsets) != math.prod(grid):
        return None
    table = np.zeros(len(offsets), ENTRY)
    places = np.ravel_multi_index([starts // step for starts, step in zip(corner, dataset.chunks, strict=True)], grid)
    table["offset"][places], table["bytes"][places] = offsets, sizes
    table["filters"][places] = sum((flag * (~skipped >> bit & 1) for bit, flag in enumerate(flags)), 0 * skipped)
    return table


def _base(dataset: Any, first: Any) -> int | None:
    """What the chunks' offsets count from. Some versions of HDF5 leave out the user block."""
    stored = dataset.id.read_direct_chunk((0,) * dataset.ndim)[1]
    with open(dataset.file.filename, "rb") as file:
        for base in (0, dataset.file.userblock_size):
            file.seek(base + int(first["offset"]))
            if file.read(len(stored)) == stored:
                return base
    return None


def _is_last_plain(dataset: Any, last: Any, size: int) -> bool:
    """A writer may ask that a chunk which is only partly used is not filtered, and its record does not say so."""
    if not dataset.nbytes % size or last["bytes"] != size:
        return False
    corner = tuple((length - 1) // step * step for length, step in zip(dataset.shape, dataset.chunks, strict=True))
    values = dataset[tuple(slice(start, None) for start in corner)].tobytes()
    return bool(dataset.id.read_direct_chunk(corner)[1].startswith(values))


def _chunks(dataset: Any) -> Chunks | str:
    properties = dataset.id.get_create_plist()
    filters = list(map(properties.get_filter, range(properties.get_nfilters())))
    flags = [FLAGS.get(number, 0) for number, *_ in filters]
    if flags not in ([], [1], [2], [1, 2]):
        names = " and ".join(
            name.decode(errors="replace").split(";")[0][:40] or str(number) for number, *_, name in filters
        )
        return f"it is stored with {names}, and only gzip after a shuffle can be read in place"
    if not _are_runs(dataset.chunks, dataset.shape):
        return f"its chunks of {dataset.chunks} cut its samples into tiles, where chunks of {(1, *dataset.shape[1:])} would not"
    if dataset.maxshape.count(None) == 1 and dataset.maxshape[0] is not None:
        return "it can grow along another axis than its first, and HDF5 gives wrong places for such chunks"
    element, size = dataset.dtype.itemsize, math.prod(dataset.chunks) * dataset.dtype.itemsize
    if size > _native.MAX_CHUNK:
        return f"its chunks have more than {format_bytes(_native.MAX_CHUNK)} each"
    if 1 in flags and (dataset.dtype.shape or filters[0][2] != (element,)):
        return "it is shuffled in other units than its numbers"
    if (table := _table(dataset, flags)) is None:
        return "some of its chunks have never been written"
    if (base := _base(dataset, table[0])) is None:
        return "its chunks are not where HDF5 says that they are"
    table["offset"] += base
    if _is_last_plain(dataset, table[-1], size):
        table["filters"][-1] = 0
    return Chunks(table.tobytes(), size, element, is_filtered=bool(flags))


def file_offset(dataset: Any) -> FileOffset | str:
    path = Path(dataset.file.filename)
    if dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype, logical=True):
        return "its values have to be converted"
    if dataset.chunks and dataset.size:
        try:
            chunks = _chunks(dataset)
        except (AttributeError, OSError, RuntimeError, ValueError) as error:  # its values may still be copied
            return f"its chunks cannot be listed ({error})"
        return chunks if isinstance(chunks, str) else FileOffset(path, 0, chunks)
    offset = dataset.id.get_offset()
    if offset is None or dataset.id.get_storage_size() != dataset.nbytes:
        return "its values are not in one piece in the file"
    return FileOffset(path, offset)
