"""Writes encoded rows into shards of a bounded size, which counts the bytes before any compression."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from shardfeed import _native
from shardfeed._fields import Field, is_ragged, to_native, unit_bytes
from shardfeed._remote.url import Location, Url
from shardfeed._util.paths import PathLike

from .compression import Compress, codecs_for
from .encoding import Encoded


def check_storable(folder: PathLike | Url, fields: Mapping[str, Field]) -> None:
    """Refuses fields that are past the format's limits. Nothing is written."""
    _native.ShardWriter(folder if isinstance(folder, Url) else Path(folder), to_native(fields), {})


class ShardWriter:
    def __init__(
        self, folder: Location, fields: Mapping[str, Field], shard_size: int, compress: Compress = None
    ) -> None:
        self._folder, self._schema, self._limit = folder, to_native(fields), shard_size
        codecs = codecs_for(compress, fields)
        self._codecs = {number: codecs[name] for number, name in enumerate(fields) if name in codecs}
        # A ragged row also takes an offset.
        self._fixed = sum(8 if is_ragged(field) else unit_bytes(field) for field in fields.values())
        self._writer: _native.ShardWriter | None = _native.ShardWriter(folder, self._schema, self._codecs)
        self._are_images = [bool(field.encoding) for field in fields.values()]
        self._size = 0
        self._pieces: list[bytes] = []
        self.rows = 0

    def write(self, columns: Sequence[Encoded], rows: int) -> None:
        """Takes `rows` rows of each field, in the fields' order."""
        ragged = [column.offsets for column in columns if column.offsets is not None]
        ends = (
            sum(ragged, np.arange(rows + 1) * self._fixed)
            if ragged
            else range(0, (rows + 1) * self._fixed, self._fixed)
        )
        start = 0
        while start < rows:
            room = int(ends[start]) + self._limit - self._size
            stop = min(rows, int(np.searchsorted(ends, room, "right")) - 1 if ragged else room // self._fixed)
            if stop <= start and self._size:
                self._close()
                continue
            stop = max(stop, start + 1)  # a sample larger than a shard gets one to itself
            self._writer = self._writer or _native.ShardWriter(self._folder, self._schema, self._codecs)
            for number, column in enumerate(columns):
                values, lengths = column.rows(start, stop)
                if self._are_images[number] and column.offsets is not None:
                    self._writer.write_images(number, values, np.diff(column.offsets[start : stop + 1]), lengths)
                else:
                    self._writer.write(number, values, lengths)
            self._size += int(ends[stop] - ends[start])
            start = stop
        self.rows += rows

    def _close(self) -> None:
        if self._writer:
            self._pieces.append(self._writer.finish())
        self._writer, self._size = None, 0

    def finish(self) -> list[bytes]:
        """Makes the shards durable, and returns the pieces that describe them."""
        self._close()
        return self._pieces
