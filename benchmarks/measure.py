"""What the benchmarks share: the limits, timing, memory, and tables."""

import argparse
import contextlib
import ctypes
import functools
import json
import mmap
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

CORES = len(os.sched_getaffinity(0))
GB, GIB = 1e9, 1 << 30


def arguments(description: str | None, names: Iterable[str] = (), **numbers: float) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", default=list(names), help=f"default: {' '.join(names)}")
    parser.add_argument("--data", type=Path, default=Path("bench-data"), help="where to keep generated data")
    for name, default in numbers.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help=f"default: {default}")
    parsed = parser.parse_args()
    parsed.data.mkdir(parents=True, exist_ok=True)
    return parsed


@functools.cache
def limits() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("limits.c"), f"{folder}/limits.so"
        subprocess.run(["cc", "-O2", "-march=native", "-shared", "-fPIC", "-pthread", source, "-o", built], check=True)
        library = ctypes.CDLL(built)
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    library.gather.argtypes = [pointer, pointer, size, size, size, size, ctypes.c_int]
    library.read_blocks.argtypes = [ctypes.c_char_p, pointer, size, size, size, size]
    library.windows.argtypes = [pointer, pointer, *[size] * 6]
    library.read_pages.argtypes = [ctypes.c_char_p, pointer, size]
    for function in (library.gather, library.windows, library.read_blocks, library.read_pages):
        function.restype = ctypes.c_double
    return library


def gather_limit(rows: np.ndarray, row_bytes: int, batch: int, around_cache: bool) -> float:
    """Bytes a second of a bare gather from the memory of `rows`, with the indices given."""
    count, rng = rows.nbytes // row_bytes, np.random.default_rng()
    picks = np.concatenate(
        [rng.permutation(count) for _ in range(max(1, round(min(3 * GB, 1e7 * row_bytes) / rows.nbytes)))]
    )
    return limits().gather(rows.ctypes.data, picks.ctypes.data, len(picks), row_bytes, batch, CORES, around_cache)


def window_limit(grids: np.ndarray, size: int, batch: int, corners: int, lead: int) -> float:
    """The same for windows that start within so many `corners` on each axis. The last grid is only room to read into."""
    rng, count = np.random.default_rng(), 3 * 10**9 // (4 * size * size)
    at = [rng.integers(0, limit, count) for limit in (len(grids) - 1, corners, corners)]
    picks = np.ravel_multi_index(at, grids.shape)
    return limits().windows(grids.ctypes.data, picks.ctypes.data, count, grids.shape[1], size, batch, CORES, lead)


class Rate(NamedTuple):
    bytes_per_second: float
    cpu_per_gb: float = float("nan")


def size_of(batch: Any) -> int:
    if hasattr(batch, "nbytes"):
        return batch.nbytes
    return sum(map(size_of, batch.values() if hasattr(batch, "values") else batch))


def forever(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from loader


def family(process: int) -> list[int]:
    """A process and all below it."""
    found = [process]
    for each in found:
        for task in Path(f"/proc/{each}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                found += map(int, task.read_text().split())
    return found


def cpu_seconds() -> float:
    """Of this process and its live workers."""
    ticks = 0
    for process in family(os.getpid())[1:]:
        with contextlib.suppress(OSError):
            ticks += sum(map(int, Path(f"/proc/{process}/stat").read_text().rsplit(")", 1)[1].split()[11:13]))
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


def rate(batches: Iterator[Any], seconds: float, warm_up: float = 0.2) -> Rate:
    """The warm-up also takes whatever was prefetched. Every batch counts as much as the first."""
    size, start = size_of(next(batches)), time.perf_counter()
    while time.perf_counter() - start < warm_up:
        next(batches)
    count, cpu, start = 0, cpu_seconds(), time.perf_counter()
    while (taken := time.perf_counter() - start) < seconds:
        next(batches)
        count += 1
    return Rate(count * size / taken, (cpu_seconds() - cpu) / (count * size / GB))


def interleave(contenders: dict[str, Callable[[], Rate]], rounds: int) -> dict[str, list[Rate]]:
    """Of variants named "contender: variant", only the one with the best median is kept."""
    runs: dict[str, list[Rate]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            runs[name].append(run())
    best: dict[str, list[Rate]] = {}
    for name, rates in runs.items():
        name = name.split(":")[0]
        best[name] = max(best.get(name, rates), rates, key=median)
    return best


def median(rates: list[Rate]) -> float:
    return statistics.median(each.bytes_per_second for each in rates)


def spread(rates: list[Rate]) -> str:
    """GB/s: the median, then the lowest and the highest."""
    values = [each.bytes_per_second / GB for each in rates]
    return f"{median(rates) / GB:.3g} ({min(values):.3g} to {max(values):.3g})"


def own_memory(process: int | str = "self") -> int:
    """Bytes that are not the page cache's."""
    with contextlib.suppress(OSError):
        lines = Path(f"/proc/{process}/status").read_text().splitlines()
        return sum(1024 * int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "RssShmem")))
    return 0


@contextlib.contextmanager
def peak_of(sample: Callable[[], int]) -> Iterator[list[int]]:
    """Keeps the largest value of `sample` in the list's one entry."""
    peak, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            peak[0] = max(peak[0], sample())

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()


def _files(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()]


def size_on_disk(path: Path) -> int:
    return sum(file.stat().st_size for file in _files([path]))


def run_command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "shardfeed", *map(str, arguments)], check=True)


def in_child(script: str, *arguments: object) -> Any:
    """What the function that `script` gives to `serve_child` returns for these arguments, in a process of its own."""
    command = [sys.executable, script, "--child", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    found = [line for line in done.stdout.splitlines() if line.startswith("result ")]
    assert found, f"{arguments} failed:\n{done.stderr[-2000:]}"
    return json.loads(found[0].removeprefix("result "))


def serve_child(function: Callable[..., Any]) -> None:
    """Ends the process if `in_child` started it."""
    if sys.argv[1:2] == ["--child"]:
        print("\nresult", json.dumps(function(*sys.argv[2:])), flush=True)
        for worker in family(os.getpid())[1:]:
            os.kill(worker, 9)
        os._exit(0)  # some loaders do not stop when they are dropped in mid-epoch


def evict(*paths: Path) -> None:
    """Drops files, or the files in folders, from the page cache."""
    for file in _files(paths):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def warm(paths: Iterable[Path]) -> None:
    """Brings files into the page cache afresh and alike: in huge pages, where the file system has them."""
    for file in _files(paths):
        evict(file)
        if file.stat().st_size:
            with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ) as mapped:
                mapped.madvise(mmap.MADV_HUGEPAGE)
                np.frombuffer(mapped, "u1")[::4096].sum()
