"""Data larger than memory. A child process holds the rest of the machine's memory meanwhile."""

import contextlib
import itertools
import math
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import data
import measure
import numpy as np
import shardfeed as sf
from measure import GB, GIB, Rate, limits
from shardfeed._util.machine import available_memory

HOG = """
import mmap, sys
open("/proc/self/oom_score_adj", "w").write("1000")
held = []
for line in sys.stdin:
    held.append(mmap.mmap(-1, int(line), mmap.MAP_PRIVATE))
    held[-1].madvise(mmap.MADV_HUGEPAGE), held[-1].madvise(23)  # MADV_POPULATE_WRITE
    print(flush=True)
"""


@contextlib.contextmanager
def only_free(size: float) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", HOG], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as hog:
        while (extra := available_memory() - int(size)) > size / 100:
            print(extra, file=hog.stdin, flush=True)
            hog.stdout.readline()
        yield
        assert hog.poll() is None, "the process that held the memory was killed"


def from_disk() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock * 512


def written(folder: Path, name: str, shape: tuple[int, ...], size: float, *, labels: bool = True) -> Path:
    """One large shard, so that the limits and numpy.memmap can read the very same blocks."""

    def make(path: Path) -> None:
        with sf.Writer(path, shard_size=1 << 50) as writer:
            for chunk in data.chunks(int(size) // (4 * math.prod(shape)), shape, "float32"):
                writer.add_batch({"x": chunk, "y": np.arange(len(chunk))} if labels else {"x": chunk})

    return data.once(folder / f"large-{name}-{size / GIB:.3g}.sf", make)


def largest_file(path: Path) -> Path:
    return max(path.glob("*.shard"), key=os.path.getsize)


def timed(batches: Iterable[Any], seconds: float = math.inf) -> Rate:
    """With the wait for the first batch. Stops at the end of the epoch at the latest."""
    size, cpu, start = 0, time.process_time(), time.perf_counter()
    for batch in batches:
        size += batch.nbytes
        if time.perf_counter() - start > seconds:
            break
    return Rate(size / (time.perf_counter() - start), (time.process_time() - cpu) / (size / GB))


def cold(path: Path, run: Callable[..., Rate], *arguments: Any, **options: Any) -> Callable[[], Rate]:
    return lambda: measure.evict(*path.parent.glob("large-*")) or run(path, *arguments, **options)


def table(results: dict[str, list[Rate]], notes: list[str]) -> None:
    for (name, runs), note in zip(results.items(), notes, strict=True):
        cpu = statistics.median(each.cpu_per_gb for each in runs)
        measure.row(name, measure.spread(runs), "" if math.isnan(cpu) else f"{cpu:.2f}", note)


def small_reads(path: Path, rounds: int, seconds: float) -> None:
    def limit(path: Path) -> Rate:
        file = largest_file(path)
        picks = np.random.permutation(file.stat().st_size // 4096)[: int(80_000 * seconds)]
        return Rate(limits().read_pages(bytes(file), picks.ctypes.data, len(picks)))

    def memmap(path: Path) -> Rate:
        rows = np.memmap(largest_file(path), "f4", "r", shape=(len(sf.Dataset(path)), *data.RECORD))
        return timed((rows[np.random.randint(0, len(rows), 256)] for _ in itertools.count()), seconds / 2)

    def ours(path: Path) -> Rate:
        with sf.Loader(sf.Dataset(path), 256, shuffle=True, io="direct", to="numpy") as loader:
            return timed((batch["x"] for batch in loader), seconds)

    contenders = {"random 4 KiB reads": limit, "records, numpy.memmap": memmap, 'records, io="direct"': ours}
    results = measure.interleave({name: cold(path, run) for name, run in contenders.items()}, rounds)
    pages, mapped, small = map(measure.median, results.values())
    share = small / 3600 / (pages / 4096)
    table(
        results,
        [
            f"{pages / 4096:,.0f} a second",
            "",
            f"{small / mapped:.0f} times numpy.memmap; {share:.0%} of the 4 KiB reads",
        ],
    )


def large_reads(name: str, path: Path, rounds: int, batch: int, split: bool = False, **options: Any) -> None:
    """The limit reads the same file in the same rounds, because a virtual disk may be faster on what it has just read."""
    second_epochs: list[Rate] = []

    def limit(path: Path, threads: int, buffers: int = 1) -> Rate:
        file = largest_file(path)
        picks = np.random.permutation(file.stat().st_size >> 20)
        return Rate(limits().read_blocks(bytes(file), picks.ctypes.data, len(picks), 1 << 20, threads, buffers))

    def ours(path: Path, part: bool) -> Rate:
        dataset = sf.Dataset(path)
        with sf.Loader(dataset.split([0.9, 0.1])[0] if part else dataset, batch, to="numpy", **options) as loader:
            first = timed(batch["x"] for batch in loader)
            if not part:
                second_epochs.append(timed(batch["x"] for batch in loader))
            return first

    contenders = {f"the disk's limit: {threads}": cold(path, limit, threads) for threads in (16, 32)}
    contenders["the same reads into 512 MiB of buffers"] = cold(path, limit, 16, 32)
    contenders |= {f"{name}, first epoch": cold(path, ours, False), f"{name}, second epoch": second_epochs.pop}
    if split:
        contenders["the training part of a 90/10 split, first epoch"] = cold(path, ours, True)
    results = measure.interleave(contenders, rounds)
    disk, *found = map(measure.median, results.values())
    table(results, ["", *(f"{each / disk:.0%} of the limit" for each in found)])


def residency(paths: dict[str, Path], free: float) -> None:
    """`free` is half of the data."""
    train, clips = sf.Dataset(paths["records"]), sf.Dataset(paths["clips"])
    val = clips.subset(range(len(clips) // 20))
    training = sf.Loader(train, 256, shuffle="block", shuffle_window=int(min(GIB, free / 8)), to="numpy")
    measure.header("epoch", "training set from disk", "validation set from disk")
    with training, sf.Loader(val, 8, to="numpy") as validating:
        for epoch in range(3):
            marks = [from_disk()]
            sizes = [sum(batch["x"].nbytes for batch in training)]
            time.sleep(2)  # lets the reads for the next epoch end
            marks.append(from_disk())
            sizes.append(sum(batch["x"].nbytes for batch in validating))
            measure.row(
                epoch + 1,
                *(f"{read / size:.0%}" for read, size in zip(np.diff([*marks, from_disk()]), sizes, strict=True)),
            )


def own_memory(path: Path) -> None:
    view, before = sf.Dataset(path).subset(range(150_000)), measure.own_memory()
    with sf.Loader(view, 256, shuffle="block", shuffle_window="64MiB", memory="256MiB", to="numpy") as loader:
        peaks = [max(measure.own_memory() for _ in itertools.islice(loader, 0, None, 16)) - before for _ in range(10)]
    print("\nown MiB in each of ten epochs with memory=256MiB:", *(peak >> 20 for peak in peaks))


def main() -> None:
    given = measure.arguments(__doc__, ["rates", "residency", "memory"], gib=16.0, rounds=3, seconds=8.0)
    size = given.gib * GIB
    paths = {
        name: written(given.data, name, shape, size) for name, shape in [("records", data.RECORD), ("clips", data.CLIP)]
    }
    # Other files in the page cache count as free memory, but may be evicted later than the data.
    measure.evict(given.data)
    if "residency" in given.names:
        with only_free(size / 2):
            residency(paths, size / 2)
    if "rates" in given.names:
        with only_free(size / 4):
            measure.header("from disk", "GB/s", "CPU s/GB", "")
            # Two windows take half of the free memory, as the default does with 4 GiB free.
            block = {"shuffle": "block", "shuffle_window": int(min(GIB, size / 16))}
            large_reads('records, shuffle="block"', paths["records"], given.rounds, 256, split=True, **block)
            small_reads(paths["records"], given.rounds, given.seconds)
            large_reads("clips, shuffle=True", paths["clips"], given.rounds, 8, shuffle=True)
    if "memory" in given.names:
        own_memory(paths["records"])


if __name__ == "__main__":
    main()
