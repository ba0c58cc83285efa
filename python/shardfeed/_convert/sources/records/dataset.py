"""A shardfeed dataset or view, as a source."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed._batch.reader import BatchReader
from shardfeed._batch.rows import bounded_batches, hidden_values, sources_of, stored_images, unpadded
from shardfeed._convert.options import Request
from shardfeed._convert.sources.format import Format, Probe, as_records
from shardfeed._convert.sources.table import Chunk, Table, steps
from shardfeed._dataset.arrays import Arrays
from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import CorruptError
from shardfeed._fields import KEY, ORIGIN, Array
from shardfeed._storage.array_shards import EncodedArray
from shardfeed._storage.origins import BY_KEY, Origin
from shardfeed._storage.store import MANIFEST, Store
from shardfeed._util.text import listing
from shardfeed._view import View, view_meanings


class DatasetTable(Table):
    def __init__(self, view: View, metadata: dict[str, object]) -> None:
        super().__init__(str(view.stores[0].path))
        self._view = view
        self.rows = len(view)
        self.fields = dict(view.fields)
        self.metadata = metadata
        self._find_arrays()
        self.meanings = view_meanings(view)
        self.cost = sum(map(view.sample_bytes, view.fields))
        # Otherwise each sample's origin has to be spelled out.
        self._in_order = view.node.kind == "rows" and ORIGIN not in view.stores[0].columns
        self._runs = (
            list(map(Origin.stored, view.stores[0].native.origins()))
            if self._in_order
            else [Origin(BY_KEY, "", 0, self.rows)]
        )
        self._ends = np.cumsum([run.rows for run in self._runs])

    def _find_arrays(self) -> None:
        try:
            arrays = Arrays(self._view.stores)
            self.arrays = arrays.summaries
            if names := arrays.unshared():
                self.warnings.append(f"left out the arrays {listing(names)}: the parts of the concat disagree on them")
        except CorruptError as error:
            self.warnings.append(f"left out the arrays that are not per sample: {error}")

    def read_arrays(self, keys: Sequence[str]) -> Iterator[EncodedArray]:
        return (EncodedArray.of(self._view.stores[0].arrays.read(key), self.arrays[key].dtype) for key in keys)

    def read(self, start: int, stop: int, keys: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        # Damage must not get a fresh checksum.
        linked = any(store.linked_files() for store in self._view.stores)
        images = [key for key in keys if key != KEY and self._view.fields[key].encoding]
        reader = BatchReader(self._view.select(*(key for key in keys if key not in (KEY, *images))), verify=not linked)
        for first, end in steps(start, stop, self.cost, len(keys)):
            for rows in bounded_batches(reader, np.arange(first, end)):
                batch = reader.read(rows)
                chunk = {name: unpadded(reader, batch, name) for name in reader.fields}
                chunk |= {name: stored_images(self._view, name, rows) for name in images}
                if KEY in keys:
                    chunk[KEY] = self._keys(rows)
                yield chunk

    def _keys(self, rows: Array) -> Any:
        if self._in_order:
            return hidden_values(self._view.stores[0], KEY, rows)
        return sources_of(self._view, rows)

    def origins(self, start: int, stop: int) -> list[Origin]:
        found = []
        first_run = int(np.searchsorted(self._ends, start, "right"))
        last_run = int(np.searchsorted(self._ends, stop))
        for run in range(first_run, last_run + 1):
            kind, name, first, rows = self._runs[run]
            run_start = int(self._ends[run]) - rows
            low = max(start - run_start, 0)
            high = min(stop - run_start, rows)
            found.append(Origin(kind, name, first + low, high - low))
        return found


def _open(probe: Probe, request: Request) -> Table:
    dataset = Dataset(probe.path)
    return DatasetTable(dataset._view, dataset.metadata)


def _referred_files(source: Path) -> list[Path]:
    if (source / MANIFEST).is_file():
        with contextlib.suppress(ValueError):  # it is damaged, which is for its reader to say
            return Store(source).linked_files()
    return []


FORMAT = Format(
    "shardfeed",
    as_records("a dataset", _open),
    is_store=lambda folder: (folder / MANIFEST).is_file() and any(folder.glob("*.index")),
    referred_files=_referred_files,
)
