"""`--shuffle` in bounded memory, in two passes of large reads.

A keyed permutation gives each planned row its place in the result. The first pass writes each part sorted by place.
So whatever a stretch of the result needs from a part is one run of rows, which the second pass reads.
"""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import _native
from .._feed import Feed
from .._fields import ORIGIN, Array, Field
from .._reading import hidden_values
from .._shards import Shards
from .._split import permuted
from .._store import HIDDEN, JOURNAL, LOCK, MANIFEST, Store
from .._values import Encoded, encode
from .._view import View
from .copying import Part
from .formats.dataset import read_rows
from .journal import Written
from .table import CHUNK_BYTES, rows_per_chunk

# Where the first pass writes, inside the output.
FOLDER = ".mixing"
# Large enough that a sorted part is one shard.
SORTED_SHARD_SIZE = 1 << 30


def remove(folder: Path) -> None:
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            if _native.is_own_name(path.name) or path.name in (MANIFEST, JOURNAL, LOCK):
                path.unlink()
        folder.rmdir()


def _joined(chunks: list[Encoded]) -> Encoded:
    values = np.concatenate([chunk.values for chunk in chunks])
    if chunks[0].offsets is None:
        return Encoded(values)
    sizes = np.concatenate([np.diff(chunk.offsets) for chunk in chunks if chunk.offsets is not None])
    return Encoded(values, np.concatenate([[0], np.cumsum(sizes)]), np.concatenate([chunk.lengths for chunk in chunks]))


def _taken(column: Encoded, rows: Array) -> Encoded:
    if column.offsets is None:
        return Encoded(column.values[rows])
    starts, ends = column.offsets[rows], column.offsets[rows + 1]
    values = np.concatenate(
        [column.values[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
    )
    return Encoded(values, np.concatenate([[0], np.cumsum(ends - starts)]), column.lengths[rows])


def _write_sorted(chunks: list[list[Encoded]], places: Array, shards: Shards) -> list[bytes]:
    """Empties `chunks` column by column, so that only one column is ever held twice."""
    columns = []
    while chunks and chunks[0]:
        columns.append(_joined([chunk.pop(0) for chunk in chunks]))
    order = np.argsort(places)
    size = sum(column.values.nbytes for column in columns)
    step = max(1, CHUNK_BYTES * len(order) // max(1, size))
    for at in range(0, len(order), step):
        rows = order[at : at + step]
        shards.write([_taken(column, rows) for column in columns], len(rows))
    return shards.finish()


@dataclass
class Sorting:
    """The first pass. It stores each sample's planned row as `ORIGIN`."""

    part: Part
    planned: int
    seed: int

    def write(self, folder: Path, shard_size: int) -> Written:
        written = Written()
        chunks = []
        rows = [np.empty(0, np.int64)]
        for columns, planned in self.part.encoded(folder, written):
            # A chunk may borrow from a source that is closed before the part ends.
            owned = [column._replace(values=np.array(column.values)) for column in columns]
            chunks.append([*owned, encode(HIDDEN[ORIGIN], planned, rounding=False)])
            rows.append(planned)
        shards = Shards(folder, self.part.fields | {ORIGIN: HIDDEN[ORIGIN]}, SORTED_SHARD_SIZE)
        written.pieces = _write_sorted(chunks, permuted(np.concatenate(rows), self.planned, self.seed), shards)
        return written


@dataclass
class Merging:
    """The second pass, for the places from `start` to `stop`."""

    store: Store
    # Where each sorted part starts in the store, and where the last ends.
    bounds: Array
    start: int
    stop: int
    planned: int
    seed: int
    # The planned rows that were skipped, and the number of the first origin.
    skipped: Array
    base: int

    def _places(self, rows: Array) -> Array:
        return permuted(hidden_values(self.store, ORIGIN, rows), self.planned, self.seed)

    def _first_from(self, place: int) -> Array:
        """In every part at once, the first row whose place is at least this."""
        low, high = self.bounds[:-1].copy(), self.bounds[1:].copy()
        while len(unsettled := np.flatnonzero(low < high)):
            middle = (low[unsettled] + high[unsettled]) // 2
            before = self._places(middle) < place
            low[unsettled[before]] = middle[before] + 1
            high[unsettled[~before]] = middle[~before]
        return low

    def write(self, folder: Path, shard_size: int) -> Written:
        fields: dict[str, Field] = self.store.columns
        view = View.of(self.store, fields)
        runs = zip(self._first_from(self.start), self._first_from(self.stop), strict=True)
        rows = np.concatenate([np.arange(first, end) for first, end in runs])
        feed = Feed(view, verify=True)
        step = rows_per_chunk(sum(map(view.sample_bytes, fields)))
        chunks = []
        for at in range(0, len(rows), step):
            chunk = read_rows(feed, rows[at : at + step])
            planned = chunk[ORIGIN].astype(np.int64)
            chunk[ORIGIN] = self.base + planned - np.searchsorted(self.skipped, planned)
            chunks.append([encode(field, chunk[name], rounding=False) for name, field in fields.items()])
        return Written(len(rows), _write_sorted(chunks, self._places(rows), Shards(folder, fields, shard_size)))
