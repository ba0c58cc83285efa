"""An exact shuffle of records that take four times the free memory: the default beside random reads alone.

Slow storage is a FUSE file system, which needs libfuse3-dev and pkg-config.
"""

import contextlib
import gc
import logging
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import data
import disk
import measure
import shardfeed as sf
from measure import GB, GIB, Rate
from shardfeed import _native

# The seconds at the end of a run that count as its sustained rate.
SUSTAINED = 8


@contextlib.contextmanager
def slow(folder: Path) -> Iterator[Path]:
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "fuse3"], text=True).split()
    with tempfile.TemporaryDirectory() as scratch:
        program, shown = Path(scratch, "slow_storage"), Path(scratch, "mounted")
        subprocess.run(["cc", "-O2", Path(__file__).with_name("slow_storage.c"), "-o", program, *flags], check=True)
        shown.mkdir()
        with subprocess.Popen([program, folder, shown]) as server:
            try:
                while not os.path.ismount(shown):
                    assert server.poll() is None, "the file system could not be mounted"
                    time.sleep(0.05)
                yield shown
            finally:
                server.terminate()


def without_sweep() -> contextlib.AbstractContextManager[object]:
    start = _native.Pipeline
    return mock.patch.object(_native, "Pipeline", lambda *given: given[5].forbid_sweep() or start(*given))


def run(path: Path, io: str, seconds: float) -> tuple[Rate, float, float, float]:
    """The sustained rate, the rate over the whole run, the seconds to the first batch, and the most own memory."""
    gc.collect()
    measure.evict(*(path / file.path.name for file in sf.Dataset(path)._view.stores[0].native.files()))
    start = time.perf_counter()
    with sf.Loader(sf.Dataset(path), 256, shuffle=True, io=io, to="numpy", output="x") as loader:
        batches = measure.forever(loader)
        next(batches)
        first = time.perf_counter() - start
        sustained = measure.rate(batches, SUSTAINED, warm_up=seconds - SUSTAINED)
        return sustained, loader.report().bytes_per_second, first, measure.own_memory()


def compare(title: str, path: Path, rounds: int, seconds: float) -> None:
    def random_reads(io: str) -> tuple[Rate, float, float, float]:
        with without_sweep():
            return run(path, io, 2 + SUSTAINED)

    contenders = {
        "the default": lambda: run(path, "auto", seconds),
        "the default without a sweep": lambda: random_reads("auto"),
        'io="direct"': lambda: random_reads("direct"),
    }
    runs = [[contender() for contender in contenders.values()] for _ in range(rounds)]
    measure.header(
        title, "GB/s, sustained", "the default is", "from the start", "first batch", "CPU s/GB", "own memory"
    )
    ours = measure.median([each[0][0] for each in runs])
    for name, found in zip(contenders, zip(*runs, strict=True), strict=True):
        rates, *others = zip(*found, strict=True)
        whole, first, memory = map(statistics.median, others)
        measure.row(
            name,
            measure.spread(list(rates)),
            f"{ours / measure.median(list(rates)):.1f}x",
            f"{whole / GB:.3g}",
            f"{1e3 * first:.0f} ms",
            f"{statistics.median(each.cpu_per_gb for each in rates):.2f}",
            f"{memory / GIB:.1f} GiB",
        )


def main() -> None:
    given = measure.arguments(__doc__, ["disk", "slow"], gib=16.0, rounds=3, seconds=30.0)
    logging.disable()  # the advice against small random reads
    path = disk.written(given.data, "records", data.RECORD, given.gib * GIB)
    measure.evict(given.data)
    with disk.only_free(given.gib * GIB / 4):
        if "disk" in given.names:
            compare("from the disk", path, given.rounds, given.seconds)
        if "slow" in given.names:
            with slow(given.data) as shown:
                compare("from slow storage", shown / path.name, given.rounds, 1.5 * given.seconds)


if __name__ == "__main__":
    main()
