"""The time and memory of `shardfeed convert`, start-up included."""

import contextlib
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import data
import disk
import measure
import numpy as np
import shardfeed as sf
from PIL import Image


def convert(output: Path, *arguments: object) -> tuple[float, int]:
    """Seconds, and the most own memory that any one process had."""
    shutil.rmtree(output, ignore_errors=True)
    os.sync()
    start = time.perf_counter()
    command = subprocess.Popen([sys.executable, "-m", "shardfeed", "convert", "-q", "-o", output, *map(str, arguments)])
    with measure.peak_of(lambda: max(map(measure.own_memory, measure.family(command.pid)))) as peak:
        assert command.wait() == 0
        return time.perf_counter() - start, peak[0]


def from_disk() -> int:
    """Bytes read by the commands that have ended, and by their workers."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock * 512


def plain_copy(sources: list[Path], output: Path, size: int) -> float:
    """Reads the sources once, then writes and syncs `size` bytes."""
    os.sync()
    start, buffer = time.perf_counter(), memoryview(bytearray(4 << 20))
    for source in sources:
        with source.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    with output.open("wb", buffering=0) as file:
        for at in range(0, size, len(buffer)):
            file.write(buffer[: size - at])
        os.fsync(file.fileno())
    taken = time.perf_counter() - start
    output.unlink()
    return taken


def records(folder: Path, count: int, rounds: int, states: list[str]) -> None:
    """In the state "beyond memory", a quarter of the sources' size is free."""
    sources, output = data.record_databases(folder, count), folder / "converted.sf"
    flags = [
        *(f"{name}={path}" for name, path in sources.items()),
        "--raw=x=float64:150x6",
        "--raw=y=int64",
        "--cast=x=float32",
    ]
    files = [path / "data.mdb" for path in sources.values()]
    size = sum(file.stat().st_size for file in files)
    for state in states:
        runs = []
        for _ in range(rounds):
            prepare = (lambda: measure.warm(files)) if state == "cached" else lambda: measure.evict(*files)
            with disk.only_free(size / 4) if state == "beyond memory" else contextlib.nullcontext():
                prepare()
                copy = plain_copy(files, folder / "copy.bin", count * 3608)
                prepare()
                before = from_disk()
                runs.append((*convert(output, *flags), copy, from_disk() - before))
        taken, memory, copy, read = map(statistics.median, zip(*runs, strict=True))
        measure.row(
            f"{count:,} records, {state}",
            f"{taken:.1f} s",
            f"{memory >> 20} MiB",
            f"{taken / copy:.2f} times a plain copy ({copy:.1f} s), {read / size:.0%} of the sources read from disk",
        )
    assert (
        sum(len(y) for y in sf.Loader(sf.Dataset(output), 256, shuffle=True, verify=True, to="numpy", output="y"))
        == count
    )


def photographs(folder: Path, count: int) -> Path:
    def make(path: Path) -> None:
        rng = np.random.default_rng(0)
        for number in range(count):
            (file := path / str(number % 10) / f"{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
            if number < 50:
                Image.fromarray(rng.integers(0, 256, (60, 80, 3), "u1")).resize((500, 375)).save(file, quality=90)
            else:
                os.link(path / str(number % 10) / f"{number % 50}.jpg", file)

    return data.once(folder / f"photographs-{count}", make)


def main() -> None:
    given = measure.arguments(__doc__, ["records", "gzip", "jpeg", "link"], scale=1.0, rounds=3)
    folder, output = given.data, given.data / "converted.sf"
    measure.header("source", "time", "own memory per process", "")
    if "records" in given.names:
        records(folder, int(300_000 * given.scale), given.rounds, ["cached", "cold"])
        records(folder, int(1_000_000 * given.scale), 1, ["beyond memory"])
    for name in (name for name in ("gzip", "jpeg") if name in given.names):
        if name == "gzip":
            count = int(5000 * given.scale)
            arguments = [
                data.hdf5(
                    folder, "gzip", count, (256, 256), chunks=(8, 256, 256), compression="gzip", compression_opts=1
                )
            ]
        else:
            count = int(3000 * given.scale)
            arguments = [photographs(folder, count), "--resize=256x256"]
        runs = [
            (convert(output, *arguments, "--workers=1")[0], *convert(output, *arguments, "--workers=2"))
            for _ in range(given.rounds)
        ]
        one, two, memory = map(statistics.median, zip(*runs, strict=True))
        measure.row(
            f"{count:,} samples of {name}",
            f"{two:.1f} s",
            f"{memory >> 20} MiB",
            f"{one / two:.2f} times as fast as on one worker",
        )
    if "link" in given.names:
        taken, memory = convert(output, data.hdf5(folder, "clips", int(256 * given.scale), data.CLIP), "--link")
        measure.row("clips, --link", f"{taken:.2f} s", f"{memory >> 20} MiB", "")
    shutil.rmtree(output)


if __name__ == "__main__":
    main()
