"""Holds rows of an array in a temporary file, where its chunks span more of them than should be in memory."""

import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed._errors import from_os
from shardfeed._fields import Array

# A slice for each axis but the first.
Tile = tuple[slice, ...]


def tiles(shape: tuple[int, ...], chunks: tuple[int, ...], most_values: int) -> list[Tile]:
    """Cuts a sample's `shape` into whole chunks, which are joined from the last axis on up to `most_values`."""
    sides = list(chunks)
    for axis in reversed(range(len(shape))):
        sides[axis] = min(shape[axis], sides[axis] * max(1, most_values // math.prod(sides)))
    counts = [math.ceil(size / side) for size, side in zip(shape, sides, strict=True)]
    return [
        tuple(slice(n * side, (n + 1) * side) for n, side in zip(corner, sides, strict=True))
        for corner in np.ndindex(*counts)
    ]


class Spool:
    """Each tile's rows lie together. The file is not mapped, since a full disk would then end the process."""

    def __init__(self, scratch: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        """`shape` is that of one row."""
        self._scratch, self._shape, self._dtype = scratch, shape, dtype
        self._file: Any = None
        # Each tile, and where its values start, and its mask if it has one.
        self._stored: list[tuple[Tile, int, int | None]] = []

    def fill(self, parts: list[Tile], read: Callable[[Tile], Array]) -> None:
        for tile in parts:
            values = read(tile)
            start = self._append(np.ascontiguousarray(np.ma.getdata(values), self._dtype))
            mask = self._append(np.ascontiguousarray(np.ma.getmask(values))) if np.ma.is_masked(values) else None
            self._stored.append((tile, start, mask))

    def _append(self, values: Array) -> int:
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
            start: int = self._file.tell()
            self._file.write(values.reshape(-1).view(np.uint8))
            self._file.flush()
        except OSError as error:
            raise from_os(error, f"write a temporary file in {self._scratch}") from None
        return start

    def _read_into(self, target: Array, start: int, first_row: int) -> None:
        values = np.empty(target.shape, target.dtype)
        self._file.seek(start + first_row * values[:1].nbytes)
        if self._file.readinto(values.reshape(-1).view(np.uint8)) != values.nbytes:
            raise EOFError("a temporary file is cut short")
        target[...] = values

    def __getitem__(self, rows: slice) -> Array:
        values = np.empty((rows.stop - rows.start, *self._shape), self._dtype)
        missing = np.zeros(values.shape, bool) if any(mask is not None for *_, mask in self._stored) else None
        for tile, start, mask in self._stored:
            self._read_into(values[:, *tile], start, rows.start)
            if missing is not None and mask is not None:
                self._read_into(missing[:, *tile], mask, rows.start)
        return values if missing is None else np.ma.masked_array(values, missing)

    def close(self) -> None:
        if self._file:
            self._file.raw.close()  # without another try at what a full disk has refused
