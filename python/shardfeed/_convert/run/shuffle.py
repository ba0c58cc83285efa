"""`--shuffle` in bounded memory, in two passes of large reads.

A keyed permutation gives each planned row its place in the result. The first pass writes runs of rows, each a shard
and sorted by place. So whatever a stretch of the result needs from a run lies together, and the second pass reads it.
"""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shardfeed import _native
from shardfeed._batch.reader import BatchReader
from shardfeed._batch.rows import bounded_batches, hidden_values, read_encoded, stored_images
from shardfeed._convert.plan.partition import Part
from shardfeed._convert.sources.table import rows_per_chunk
from shardfeed._dataset.split import permuted
from shardfeed._fields import ORIGIN, Array
from shardfeed._remote.url import REQUESTS_AT_ONCE, Location, Url
from shardfeed._storage.encoding import NO_LENGTHS, Encoded, encode
from shardfeed._storage.shard_writer import ShardWriter
from shardfeed._storage.store import HIDDEN, JOURNAL, LOCK, MANIFEST, MARKER, Store
from shardfeed._view import View

from .copy import CopyTask
from .destination import Destination
from .journal import PartResult

# Where the first pass writes, inside the output.
FOLDER = ".mixing"
# Large enough that a run is one shard.
SORTED_SHARD_SIZE = 1 << 30
# Ragged rows are moved one by one if they have more bytes than this on average, and otherwise by an index of bytes.
LONG_ROW = 256

_last_store: dict[str, Store] = {}


def remove(folder: Location) -> None:
    _last_store.clear()
    with contextlib.suppress(OSError), ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        names = list(folder.listing()) if isinstance(folder, Url) else os.listdir(folder)
        own = [
            name
            for name in names
            if _native.is_own_name(name) or name in (MANIFEST, JOURNAL, LOCK, MARKER) or name.startswith(f"{JOURNAL}-")
        ]
        list(pool.map(lambda name: (folder / name).unlink(), own))
        if isinstance(folder, Path):
            folder.rmdir()


def cut_runs(store: Store, places: list[int], planned: int, seed: int) -> Array:
    """For each of some `places` and each sorted run of the first pass's dataset, the first row that is not before it."""
    cuts, start = [np.empty((len(places), 0), np.int64)], 0
    for run in store.native.extents(list(store.columns).index(ORIGIN)):
        origins = hidden_values(store, ORIGIN, np.arange(start, start + run.rows))
        cuts.append(start + np.searchsorted(permuted(origins, planned, seed), places)[:, None])
        start += run.rows
    return np.hstack(cuts)


def _kept(store: Store) -> Store:
    """The first that this process was sent of a remote dataset, so that its tables are downloaded once."""
    if store.id not in _last_store:
        _last_store.clear()
    return _last_store.setdefault(store.id, store)


def _joined(chunks: list[Encoded]) -> Encoded:
    """Empties `chunks` as it goes, so that the values are never held twice."""
    offsets, lengths = None, NO_LENGTHS
    if chunks[0].offsets is not None:
        sizes = np.concatenate([np.diff(chunk.offsets) for chunk in chunks if chunk.offsets is not None])
        offsets, lengths = np.concatenate([[0], np.cumsum(sizes)]), np.concatenate([chunk.lengths for chunk in chunks])
    end = sum(len(chunk.values) for chunk in chunks)
    values = np.empty((end, *chunks[0].values.shape[1:]), np.uint8)
    while chunks:
        last = chunks.pop().values
        values[end - len(last) : end] = last
        end -= len(last)
    return Encoded(values, offsets, lengths)


def _taken(column: Encoded, rows: Array) -> Encoded:
    if column.offsets is None:
        return Encoded(column.values.take(rows, axis=0))
    starts, ends = column.offsets[rows], column.offsets[rows + 1]
    offsets = np.concatenate([[0], np.cumsum(ends - starts)])
    if offsets[-1] > LONG_ROW * len(rows):
        values = np.concatenate([column.values[a:b] for a, b in zip(starts.tolist(), ends.tolist(), strict=True)])
    else:
        values = column.values.take(np.repeat(starts - offsets[:-1], ends - starts) + np.arange(offsets[-1]))
    return Encoded(values, offsets, column.lengths.take(rows, axis=0))


def _bytes_held(columns: list[Encoded]) -> int:
    return sum(each.values.nbytes + 2 * each.lengths.nbytes for each in columns)


def _write_sorted(chunks: list[list[Encoded]], places: Array, shards: ShardWriter) -> list[bytes]:
    """Empties `chunks`."""
    by_column = [list(column) for column in zip(*chunks, strict=True)]
    chunks.clear()
    columns = list(map(_joined, by_column))
    order = np.argsort(places)
    step = rows_per_chunk(_bytes_held(columns) // max(1, len(order)), len(columns))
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
    # A part that cannot be cut, or whose rows are ragged, may be far larger than this. It is sorted in several runs.
    run_bytes: int

    def write(self, destination: Destination) -> PartResult:
        with destination.scratch() as scratch:
            return self._write(destination.folder, scratch)

    def _write(self, folder: Location, scratch: Path) -> PartResult:
        written = PartResult()
        chunks: list[list[Encoded]] = []
        held = 0
        for columns, planned in CopyTask(self.part).encoded(scratch, written):
            # A chunk may borrow from a source that is closed before the run ends.
            chunks.append([column._replace(values=np.array(column.values)) for column in columns])
            chunks[-1].append(encode(HIDDEN[ORIGIN], planned, rounding=False))
            held += _bytes_held(chunks[-1])
            if held >= self.run_bytes:
                written.pieces += self._write_run(chunks, folder)
                held = 0
        if chunks:
            written.pieces += self._write_run(chunks, folder)
        return written

    def _write_run(self, chunks: list[list[Encoded]], folder: Location) -> list[bytes]:
        rows = np.concatenate([chunk[-1].values for chunk in chunks]).view(np.uint64).reshape(-1)
        shards = ShardWriter(folder, self.part.fields | {ORIGIN: HIDDEN[ORIGIN]}, SORTED_SHARD_SIZE)
        return _write_sorted(chunks, permuted(rows, self.planned, self.seed), shards)


@dataclass
class Merging:
    """The second pass, for one stretch of the result."""

    store: Store
    # In each sorted run of the store, the rows at which that stretch starts and ends.
    starts: Array
    ends: Array
    planned: int
    seed: int
    # The planned rows that were skipped, and the number of the first origin.
    skipped: Array
    base: int

    def write(self, destination: Destination) -> PartResult:
        chunks, planned = self._read()
        places = permuted(planned, self.planned, self.seed)
        return PartResult(len(planned), _write_sorted(chunks, places, destination.shards(self.store.columns)))

    def _read(self) -> tuple[list[list[Encoded]], Array]:
        """This stretch's samples in the order in which they lie, and their planned rows."""
        # A local one is its own, since mapped pages count as memory until a store is dropped.
        store = _kept(self.store) if self.store.is_remote else Store(self.store.path)
        runs = zip(self.starts, self.ends, strict=True)
        rows = np.concatenate([np.arange(first, end) for first, end in runs])
        view = View.of(store, store.columns)
        images = [name for name, field in view.fields.items() if field.encoding]
        reader = BatchReader(view.select(*(name for name in view.fields if name not in images)), verify=True)
        step = rows_per_chunk(sum(map(view.sample_bytes, view.fields)), len(view.fields))
        chunks, planned = [], [np.empty(0, np.int64)]
        for at in range(0, len(rows), step):
            for some in bounded_batches(reader, rows[at : at + step]):
                chunk = read_encoded(reader, some)
                chunk |= {
                    name: encode(view.fields[name], stored_images(view, name, some), rounding=False) for name in images
                }
                planned.append(chunk[ORIGIN].values.view(np.int64).reshape(-1))
                numbers = self.base + planned[-1] - np.searchsorted(self.skipped, planned[-1])
                chunk[ORIGIN] = encode(HIDDEN[ORIGIN], numbers, rounding=False)
                chunks.append([chunk[name] for name in view.fields])
        return chunks, np.concatenate(planned)
