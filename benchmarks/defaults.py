"""`io="auto"` beside every other setting, under `shuffle=True`: by view, share of memory, page cache and other load."""

import contextlib
import gc
import logging
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import data
import disk
import measure
import shardfeed as sf
from measure import GB, GIB

SETTINGS = ("auto", "mmap", "pread", "direct", "sweep")
# By name: what is stored, the view of it, and the batch size.
VIEWS = {
    "rows": (("rows", (16,)), lambda dataset: dataset, 4096),
    "tokens": (("tokens", ()), lambda dataset: dataset.sequences({"x": range(513)}, stride=512), 256),
    "records": (("records", data.RECORD), lambda dataset: dataset, 256),
    "split": (("records", data.RECORD), lambda dataset: dataset.split([0.9, 0.1])[0], 256),
    "frames": (("frames", (160, 160)), lambda dataset: dataset, 64),
}
# The free memory as a share of the data, whether that starts in the page cache, and what else keeps the machine busy.
STATES = {
    "fits": (None, False, None),
    "fits-warm": (None, True, None),
    "fits-cores": (None, False, "cores"),
    "fits-disk": (None, False, "disk"),
    "most": (0.8, False, None),
    "quarter": (0.25, False, None),
    "quarter-warm": (0.25, True, None),
    "quarter-cores": (0.25, False, "cores"),
    "quarter-disk": (0.25, False, "disk"),
}
READER = """
import mmap, os, random, sys
file, room = os.open(sys.argv[1], os.O_DIRECT), mmap.mmap(-1, 4 << 20)
while True:
    os.preadv(file, [room], random.randrange(os.fstat(file).st_size >> 22) << 22)
"""


@contextlib.contextmanager
def busy(what: str | None, path: Path) -> Iterator[None]:
    """A spinning process for each core, or four that read 4 MiB at a time around the page cache."""
    scripts = {None: [], "cores": ["while True: pass"] * measure.CORES, "disk": [READER] * 4}[what]
    others = [subprocess.Popen([sys.executable, "-c", script, disk.largest_file(path)]) for script in scripts]
    try:
        yield
    finally:
        for other in others:
            other.kill()
            other.wait()


def rates(view: sf.Dataset, batch: int, io: str, settle: float) -> list[float]:
    """Bytes a second in the first 3 seconds from making the loader, and in 1.5 more after it has had time to settle."""
    found, size, start = [], 0, time.perf_counter()
    periods = [3.0, settle, 1.5]
    with sf.Loader(view, batch, shuffle=True, io=io, to="numpy") as loader:
        for each in measure.forever(loader):
            size += each["x"].nbytes
            if (now := time.perf_counter()) - start > periods[len(found)]:
                found.append(size / (now - start))
                size, start = 0, now
                if len(found) == len(periods):
                    break
    return found[::2]


def compare(name: str, path: Path, state: str, rounds: int, settle: float) -> None:
    (_, make_view, batch), (share, is_warm, load) = VIEWS[name], STATES[state]
    runs: dict[str, list[list[float]]] = {io: [] for io in SETTINGS}
    with busy(load, path):
        for io in SETTINGS * rounds:
            gc.collect()  # what is still mapped cannot be evicted
            measure.evict(*(other for other in path.parent.glob("large-*") if other != path))
            # A virtual machine is faster on memory and blocks that were just used, so each setting starts after a pass.
            measure.warm([path])
            measure.evict(*[path] * (not is_warm))
            runs[io].append(rates(make_view(sf.Dataset(path)), batch, io, 0 if is_warm and not share else settle))
    cells = []
    for period in (0, 1):
        medians = {io: statistics.median(each[period] for each in found) for io, found in runs.items()}
        ours = medians.pop("auto")
        best = max(medians, key=medians.__getitem__)
        cells += [f"{ours / GB:.3g}", f"{ours / medians[best]:.0%} of {best}"]
    measure.row(name, state, *cells)


def main() -> None:
    given = measure.arguments(__doc__, VIEWS, states=" ".join(STATES), gib=4.0, rounds=1, settle=3.0)
    logging.disable()  # the advice against small random reads
    size = given.gib * GIB
    paths = {name: disk.written(given.data, *VIEWS[name][0], size, labels=name != "tokens") for name in given.names}
    measure.header("view", "state", "GB/s at first", "", "GB/s after", "")
    states = given.states.split()
    for share in dict.fromkeys(STATES[state][0] for state in states):
        with disk.only_free(share * size) if share else contextlib.nullcontext():
            for state in (state for state in states if STATES[state][0] == share):
                for name, path in paths.items():
                    compare(name, path, state, given.rounds, given.settle)


if __name__ == "__main__":
    main()
