"""Reads an array a whole number of its chunks at a time, so that each is unpacked once."""

import math
import tempfile
from pathlib import Path

import numpy as np

from .._fields import Array
from .stored import Stored
from .table import CHUNK_BYTES, round_up

# Compressed chunks that span more than this together are unpacked to a temporary file, not to memory.
MAX_SLAB = 256 << 20
# Samples along a later axis lie scattered, so each read takes this much to be worth its pass over the array.
SCATTERED_BYTES = 32 * CHUNK_BYTES
# A guess at the size of a string, which its type does not tell.
STRING_BYTES = 256


class Slabs:
    """The rows of `array` along `axis`, up to `stop`."""

    def __init__(self, array: Stored, axis: int, stop: int, scratch: Path) -> None:
        self._array = array
        self._axis = axis
        self._stop = stop
        self._scratch = scratch
        self.row_bytes = max(1, math.prod(array.shape) // array.shape[axis] * (array.dtype.itemsize or STRING_BYTES))
        # The rows that are held, and their values with the sample axis first.
        self._span = range(0)
        self._values: Array = np.empty(0)

    def load(self, row: int) -> int:
        """Makes sure that this row is held. Returns where the rows now held end."""
        if row not in self._span:
            chunk_rows = self._array.chunks[self._axis] if self._array.chunks else 1
            wanted = max(1, (SCATTERED_BYTES if self._axis else CHUNK_BYTES) // self.row_bytes)
            self._span = range(row, min(self._stop, round_up(row + wanted, chunk_rows)))
            self._values = np.empty(0)  # so that two slabs are never held at once
            self._values = np.moveaxis(self._spool() if self._needs_spool() else self._read(), self._axis, 0)
        return self._span.stop

    def rows(self, start: int, stop: int) -> Array:
        return np.asanyarray(self._values[start - self._span.start : stop - self._span.start])

    def _read(self, tile: tuple[slice, ...] = ()) -> Array:
        """The span's rows, or of those only what `tile` selects on the other axes."""
        at = list(tile) or [slice(None)] * len(self._array.shape)
        at[self._axis] = slice(self._span.start, self._span.stop)
        values: Array = np.asanyarray(self._array.read(tuple(at)))
        return values

    def _needs_spool(self) -> bool:
        if not self._array.chunks or self._array.dtype.kind not in "biufc":
            return False
        return len(self._span) > 1 and len(self._span) * self.row_bytes > MAX_SLAB

    def _tile_shape(self, shape: list[int]) -> list[int]:
        """All the span's rows by whole chunks, grown from the last axis on to a quarter of `MAX_SLAB`."""
        assert self._array.chunks
        tile = list(self._array.chunks)
        tile[self._axis] = shape[self._axis]
        for axis in reversed(range(len(shape))):
            room = MAX_SLAB // 4 // (math.prod(tile) * self._array.dtype.itemsize)
            tile[axis] = min(shape[axis], tile[axis] * max(1, room))
        return tile

    def _spool(self) -> Array:
        """Reads the span tile by tile into a mapped temporary file."""
        dtype = self._array.dtype
        shape = list(self._array.shape)
        shape[self._axis] = len(self._span)
        sides = self._tile_shape(shape)
        with tempfile.TemporaryFile(dir=self._scratch) as file:
            spool: Array = np.memmap(file, dtype, "w+", shape=tuple(shape))
        counts = [math.ceil(size / side) for size, side in zip(shape, sides, strict=True)]
        for corner in np.ndindex(*counts):
            tile = tuple(slice(n * side, (n + 1) * side) for n, side in zip(corner, sides, strict=True))
            values = self._read(tile)
            if np.ma.is_masked(values):
                if dtype.kind != "f":
                    return self._read()  # a file cannot hold the mask
                values = np.ma.filled(values, np.nan)
            spool[tile] = values
        return spool
