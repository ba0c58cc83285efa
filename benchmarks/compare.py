"""This build beside another, in turn: `compare.py FOLDER`, after `pip install --no-deps --target FOLDER` of the other.

Rates move by a third from one minute to the next, so only the ratio within each pair of runs counts.
"""

import contextlib
import functools
import logging
import multiprocessing
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import Any

import data
import measure
import shardfeed as sf
from measure import GB, GIB
from workloads import WORKLOADS

# By name: the data, its samples' shape, the batch size and the shuffle.
FROM_DISK = {
    "disk-block": ("records", data.RECORD, 256, "block"),
    "disk-random": ("records", data.RECORD, 256, True),
    "disk-clips": ("clips", data.CLIP, 8, True),
}


@functools.lru_cache(1)
def workload(name: str, folder: Path) -> Any:
    warnings.simplefilter("ignore")
    return WORKLOADS[name](folder, 1.0)


def cached(name: str, folder: Path) -> list[float]:
    chosen = workload(name, folder)
    with sf.Loader(chosen.dataset, chosen.batch, shuffle=True, transforms=chosen.transforms) as loader:
        return [measure.rate(measure.forever(loader), 0.4).bytes_per_second]


def from_disk(path: Path, batch: int, shuffle: Any, window: int) -> list[float]:
    """A first and a second epoch, each cut off after 8 seconds."""
    measure.evict(path.parent)
    logging.disable()  # the advice against small random reads
    rates = []
    with sf.Loader(sf.Dataset(path), batch, shuffle=shuffle, shuffle_window=window, to="numpy", output="x") as loader:
        while len(rates) < 2:
            size, start = 0, perf_counter()
            for x in loader:
                size += x.nbytes
                if perf_counter() - start > 8:
                    return [*rates, size / (perf_counter() - start)]
            rates.append(size / (perf_counter() - start))
    return rates


def package() -> Path:
    return Path(sf.__file__).parent


@contextlib.contextmanager
def build(first_in_path: list[str]) -> Iterator[Executor]:
    """A process that has imported shardfeed from there."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        sys.path[:0] = first_in_path
        imported = process.submit(package).result()
        del sys.path[: len(first_in_path)]
        assert (imported != package()) == bool(first_in_path), f"{first_in_path} holds no other shardfeed"
        yield process


def compare(name: str, run: Callable[[], list[float]], other: Path, rounds: int, pairs: int) -> None:
    """Each round has new processes, since one may be lucky in where its memory lies. A first run warms them up."""
    found = []
    for _ in range(rounds):
        with build([]) as this, build([str(other)]) as that:
            for pair in range(pairs + 1):
                rates = {each: each.submit(run).result() for each in ((this, that) if pair % 2 else (that, this))}
                found += [list(zip(rates[this], rates[that], strict=False))] if pair else []
    for epoch, both in enumerate(zip(*found, strict=False)):
        low, middle, high = statistics.quantiles([ours / theirs for ours, theirs in both])
        medians = (f"{statistics.median(rates) / GB:.3g}" for rates in zip(*both, strict=True))
        measure.row(name + ", second epoch" * epoch, *medians, f"{middle:.3f} ({low:.2f} to {high:.2f})")


def main() -> None:
    import disk  # here, because it leans on this build's insides, and both builds import this file

    other = Path(sys.argv.pop(1)).resolve()
    given = measure.arguments(__doc__, [*WORKLOADS, *FROM_DISK], rounds=3, pairs=8, gib=8.0)
    measure.header("GB/s", "this build", "the other", "ratio: median (quartiles)")
    for name in given.names:
        if name in WORKLOADS:
            measure.warm(workload(name, given.data).files)
            compare(name, functools.partial(cached, name, given.data), other, given.rounds, given.pairs)
            continue
        kind, shape, batch, shuffle = FROM_DISK[name]
        size = given.gib * GIB
        run = functools.partial(from_disk, disk.written(given.data, kind, shape, size), batch, shuffle, int(size / 16))
        with disk.only_free(size / 4):
            compare(name, run, other, given.rounds, given.pairs // 2)


if __name__ == "__main__":
    main()
