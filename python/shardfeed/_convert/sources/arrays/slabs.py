"""Reads an array a whole number of its chunks at a time, so that each is unpacked once."""

import math
from pathlib import Path

import numpy as np

from shardfeed._convert.sources.table import CHUNK_BYTES, round_up
from shardfeed._fields import Array

from .contents import SourceArray
from .spool import Spool, Tile, tiles

# Chunks that span more than this together are unpacked to a temporary file, not to memory.
MAX_SLAB = 64 << 20
# Samples along a later axis lie scattered, so each read takes this much to be worth its pass over the array.
SCATTERED_BYTES = 16 * CHUNK_BYTES
# A guess at the size of a string, which its type does not tell.
STRING_BYTES = 256
# Each tile of a temporary file is read in runs of so many bytes, as far as `MAX_SLAB` allows.
RUN_BYTES = 256 << 10


def row_bytes(array: SourceArray, axis: int) -> int:
    return max(1, math.prod(array.shape) // array.shape[axis] * (array.dtype.itemsize or STRING_BYTES))


class Slabs:
    """The rows of `array` along `axis`, up to `stop`, read at least `step` at a time."""

    def __init__(self, array: SourceArray, axis: int, stop: int, step: int, scratch: Path) -> None:
        self._array = array
        self._axis = axis
        self._stop = stop
        self._scratch = scratch
        self._row_bytes = row_bytes(array, axis)
        self._step = max(step, SCATTERED_BYTES // self._row_bytes) if axis or array.scattered else step
        # The rows that have been unpacked, and the file that holds them if memory does not.
        self._span = range(0)
        self._spool: Spool | None = None
        self._spooled_step = 1
        # The rows in memory, and their values with the sample axis first.
        self._held = range(0)
        self._values: Array = np.empty(0)

    def load(self, row: int) -> int:
        """Makes sure that this row is held. Returns where the rows now held end."""
        if row in self._held:
            return self._held.stop
        self._values = np.empty(0)  # so that two slabs are never held at once
        if row not in self._span:
            self._unpack(row)
        if self._spool:
            self._held = range(row, min(self._span.stop, row + self._spooled_step))
            self._values = self._spool[row - self._span.start : self._held.stop - self._span.start]
        else:
            self._held, self._values = self._span, self._read()
        return self._held.stop

    def rows(self, start: int, stop: int) -> Array:
        return np.asanyarray(self._values[start - self._held.start : stop - self._held.start])

    def close(self) -> None:
        if self._spool:
            self._spool.close()
        self._spool = None

    def _read(self, tile: Tile = ()) -> Array:
        """The span's rows, or of those only what `tile` selects on the other axes."""
        at = list(tile) or [slice(None)] * (len(self._array.shape) - 1)
        at.insert(self._axis, slice(self._span.start, self._span.stop))
        values: Array = np.asanyarray(self._array.read(tuple(at)))
        return np.moveaxis(values, self._axis, 0)

    def _unpack(self, row: int) -> None:
        array, axis = self._array, self._axis
        self.close()
        self._span = range(row, min(self._stop, round_up(row + self._step, array.chunks[axis] if array.chunks else 1)))
        rows = len(self._span)
        if not array.chunks or array.dtype.kind not in "biufc" or rows == 1 or rows * self._row_bytes <= MAX_SLAB:
            return
        shape, chunks = (sizes[:axis] + sizes[axis + 1 :] for sizes in (array.shape, array.chunks))
        parts = tiles(shape, chunks, MAX_SLAB // 4 // (rows * array.dtype.itemsize))
        self._spooled_step = max(self._step, min(MAX_SLAB // 2, len(parts) * RUN_BYTES) // self._row_bytes)
        self._spool = Spool(self._scratch, shape, array.dtype)
        self._spool.fill(parts, self._read)
