"""Shuffled batches from other loaders, each at its best setting and in a process of its own.

The data is cached, except for "beyond": records that take four times the free memory.

Every peer's batches are checked against the source before it is timed.
"""

import contextlib
import os
import shutil
import statistics
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import data
import disk
import measure
import numpy as np
import shardfeed as sf
import torch

WORKLOADS = {
    "records": (300_000, data.RECORD, 256),
    "clips": (256, data.CLIP, 8),
    "rows": (1_000_000, (16,), 4096),
    "beyond": (1_500_000, data.RECORD, 256),
}
# It needs a file for each sample.
TOO_MANY_FILES = {("DALI", "rows"), ("DALI", "beyond")}
# The memory of a process that has imported torch and a loader, which is left free besides.
IMPORTS = 350e6


class Rows:
    def __init__(self, rows: np.memmap) -> None:
        self.path, self.shape, self._rows = rows.filename, rows.shape, None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rows": None}

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        if self._rows is None:
            self._rows = np.asarray(np.memmap(self.path, "f4", "r", shape=self.shape))
        return self._rows[index], index


class Shardfeed:
    settings = (0,)

    def write(self, rows: Rows, path: Path) -> None:
        np.arange(len(rows)).tofile(numbers := path.with_name("numbers.bin"))
        sf.convert(
            {"x": rows.path, "y": numbers}, path, raw={"x": ("float32", rows.shape[1:]), "y": "int64"}, quiet=True
        )

    def load(self, rows: Rows, path: Path, batch: int, setting: int) -> Iterable[Any]:
        return measure.forever(sf.Loader(sf.Dataset(path), batch, shuffle=True, output=("x", "y")))


class Ffcv:
    settings = (1, 2)

    def write(self, rows: Rows, path: Path) -> None:
        from ffcv.fields import IntField, NDArrayField
        from ffcv.writer import DatasetWriter

        fields = {"x": NDArrayField(np.dtype("f4"), rows.shape[1:]), "y": IntField()}
        DatasetWriter(str(path), fields, num_workers=measure.CORES).from_indexed_dataset(rows)

    def load(self, rows: Rows, path: Path, batch: int, setting: int) -> Iterable[Any]:
        from ffcv.loader import Loader, OrderOption

        return measure.forever(Loader(str(path), batch, num_workers=setting, order=OrderOption.RANDOM, os_cache=True))


class Dali:
    settings = (1, 2)

    def write(self, rows: Rows, path: Path) -> None:
        path.mkdir()
        for index in range(len(rows)):
            np.save(path / f"{index}.npy", rows[index][0])

    def load(self, rows: Rows, path: Path, batch: int, setting: int) -> Iterable[Any]:
        from nvidia.dali import fn, pipeline_def

        files = [f"{index}.npy" for index in range(len(rows))]
        graph = pipeline_def(lambda: fn.readers.numpy(file_root=str(path), files=files, shuffle_after_epoch=True))
        pipeline = graph(batch_size=batch, num_threads=setting, device_id=None)
        while True:
            (x,) = pipeline.run()
            yield np.asarray(x.as_tensor()), [int(Path(x[0].source_info()).stem)]


class Grain:
    settings = (0, 2, 16)

    def write(self, rows: Rows, path: Path) -> None:
        path.symlink_to(rows.path)

    def load(self, rows: Rows, path: Path, batch: int, setting: int) -> Iterable[Any]:
        import grain

        batches = grain.MapDataset.source(rows).shuffle(seed=0).repeat().batch(batch)
        return batches.to_iter_dataset(grain.ReadOptions(num_threads=setting, prefetch_buffer_size=2 * setting))


class LitData:
    settings = (0, 2)

    def write(self, rows: Rows, path: Path) -> None:
        from litdata.streaming import Cache

        path.mkdir()
        cache = Cache(str(path), chunk_bytes="64MB")
        for index in range(len(rows)):
            cache[index] = rows[index]
        cache.done()
        cache.merge()

    def load(self, rows: Rows, path: Path, batch: int, setting: int) -> Iterable[Any]:
        import litdata

        return measure.forever(
            litdata.StreamingDataLoader(
                litdata.StreamingDataset(str(path), shuffle=True), batch_size=batch, num_workers=setting
            )
        )


class Streaming:
    settings = (0, 2)

    def write(self, rows: Rows, path: Path) -> None:
        from streaming import MDSWriter

        with MDSWriter(
            out=str(path), columns={"x": "ndarray:float32:" + ",".join(map(str, rows.shape[1:])), "y": "int"}
        ) as writer:
            for index in range(len(rows)):
                writer.write({"x": rows[index][0], "y": index})

    def load(self, rows: Rows, path: Path, batch: int, setting: int) -> Iterable[Any]:
        from streaming import StreamingDataset
        from streaming.base.util import clean_stale_shared_memory

        clean_stale_shared_memory()
        dataset = StreamingDataset(local=str(path), shuffle=True, batch_size=batch)
        loader = torch.utils.data.DataLoader(dataset, batch, num_workers=setting, persistent_workers=setting > 0)
        return ((each["x"], each["y"]) for each in measure.forever(loader))


PEERS = {
    "shardfeed": Shardfeed(),
    "FFCV": Ffcv(),
    "DALI": Dali(),
    "Grain": Grain(),
    "LitData": LitData(),
    "Streaming": Streaming(),
}


def child(task: str, peer: str, name: str, folder: str, scale: str, setting: str) -> Any:
    count, shape, batch = WORKLOADS[name]
    rows = Rows(data.flat(Path(folder), name, max(2 * batch, int(count * float(scale))), shape))
    path = Path(folder, "peers", f"{peer}-{name}").absolute()
    is_cached = name != "beyond" or task == "write"
    measure.warm([Path(rows.path) if task == "write" else path]) if is_cached else measure.evict(Path(folder))
    if task == "write":
        __import__({"FFCV": "ffcv", "LitData": "litdata", "Streaming": "streaming"}.get(peer, "os"))
        os.sync()
        start = time.perf_counter()
        PEERS[peer].write(rows, path)
        os.sync()
        return time.perf_counter() - start
    with measure.peak_of(lambda: sum(map(measure.own_memory, measure.family(os.getpid())))) as peak:
        batches = iter(PEERS[peer].load(rows, path, batch, int(setting)))
        for _ in range(3):
            x, y = next(batches)
            assert len(x) == batch and all(
                np.array_equal(x[at], rows[int(n)][0]) for at, n in enumerate(np.asarray(y).ravel())
            )
        seconds, warm_up = (1.5, 0.7) if is_cached else (4, 5)
        result = measure.rate((x for x, _ in batches), seconds, warm_up)
    return [*result, peak[0]]


def main() -> None:
    given = measure.arguments(__doc__, WORKLOADS, scale=1.0, rounds=3, peers=" ".join(PEERS))
    for name in given.names:
        shutil.rmtree(given.data / "peers", ignore_errors=True)
        (given.data / "peers").mkdir()
        writing = {
            peer: measure.in_child(__file__, "write", peer, name, given.data, given.scale, 0)
            for peer in given.peers.split()
            if (peer, name) not in TOO_MANY_FILES
        }
        runs: dict[tuple[str, int], list[Any]] = {
            (peer, setting): [] for peer in writing for setting in PEERS[peer].settings
        }
        free = WORKLOADS[name][0] * given.scale * 3600 / 4 + IMPORTS
        with disk.only_free(free) if name == "beyond" else contextlib.nullcontext():
            for (peer, setting), results in [*runs.items()] * given.rounds:
                results.append(measure.in_child(__file__, "load", peer, name, given.data, given.scale, setting))
        measure.header(name, "GB/s", "CPU s/GB", "own memory, with torch", "writing")
        for peer, seconds in writing.items():
            best = max(
                (results for (each, _), results in runs.items() if each == peer),
                key=lambda results: statistics.median(r[0] for r in results) if results else 0,
            )
            if best:
                _, cpu, memory = map(statistics.median, zip(*best, strict=True))
                measure.row(
                    peer,
                    measure.spread([measure.Rate(each[0]) for each in best]),
                    f"{cpu:.2f}",
                    f"{memory / 1e6:.0f} MB",
                    f"{seconds:.1f} s",
                )
            else:
                measure.row(peer, "", "", "", f"{seconds:.1f} s")
    shutil.rmtree(given.data / "peers")


if __name__ == "__main__":
    measure.serve_child(child)
    main()
