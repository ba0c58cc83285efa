"""Reads an array that lies flat in a file. It is not mapped, since a file that is cut short would end the process."""

import math
from pathlib import Path
from typing import IO, Any

import numpy as np

from shardfeed._convert.faults import UnreadableError, check_length
from shardfeed._convert.sources.table import CHUNK_BYTES, FileOffset
from shardfeed._fields import Array

from .contents import Slices, SourceArray

# Runs that lie closer together than this are read with what is between them, which is faster than a call for each.
SMALL_GAP = 16 << 10


def _read_into(file: IO[bytes], offset: int, target: Array) -> None:
    file.seek(offset)
    if target.size and file.readinto(target.reshape(-1).view(np.uint8)) != target.nbytes:  # type: ignore[attr-defined]
        raise UnreadableError(f"{file.name} was cut short while it was being read. Copy it again.")


def _read(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any], at: Slices) -> Array:
    """Of an array in C order. Only the first axis that is sliced narrows what is read."""
    axis = next((number for number, part in enumerate(at) if part != slice(None)), None)
    with path.open("rb") as file:
        if axis is None:
            whole = np.empty(shape, dtype)
            _read_into(file, offset, whole)
            return whole
        start, stop, _ = at[axis].indices(shape[axis])
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        stride = shape[axis] * inner * dtype.itemsize
        runs = np.empty((outer, stop - start, inner), dtype)
        if outer == 1 or stride - runs[0].nbytes > SMALL_GAP:
            for number, run in enumerate(runs):
                _read_into(file, offset + number * stride + start * inner * dtype.itemsize, run)
        else:
            step = max(1, CHUNK_BYTES // stride)
            for first in range(0, outer, step):
                block = np.empty((min(step, outer - first), shape[axis], inner), dtype)
                _read_into(file, offset + first * stride, block)
                runs[first : first + step] = block[:, start:stop]
    values = runs.reshape(*shape[:axis], stop - start, *shape[axis + 1 :])
    return values[(slice(None),) * (axis + 1) + at[axis + 1 :]]


def flat_array(
    path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any], fortran: bool = False
) -> SourceArray:
    check_length(path, offset + math.prod(shape) * dtype.itemsize)
    if not fortran:
        return SourceArray(
            shape, dtype, lambda at: _read(path, offset, shape, dtype, at), file_offset=FileOffset(path, offset)
        )

    def read(at: Slices) -> Array:
        every = at + (slice(None),) * (len(shape) - len(at))
        return _read(path, offset, shape[::-1], dtype, every[::-1]).T

    return SourceArray(shape, dtype, read, file_offset="it is in Fortran order", scattered=len(shape) > 1)
