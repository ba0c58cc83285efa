"""Loading from MinIO on this machine, with 30 ms added to each request. The server and the delay share the cores."""

import http.client
import itertools
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import data
import measure
import numpy as np
import shardfeed as sf
from cloud_loaders import PEERS
from measure import GB, Rate
from photo_loaders import recipe

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from servers import KEYS, Minio, Proxy

DELAY = 0.03
# What AWS advises to ask for, and what a block shuffle of the records does.
RANGE, BLOCK = 8 << 20, 291 * 3600
SECONDS = 5
# By workload: its samples, its batch, and its shuffle.
WORKLOADS = {"clips": (384, 8, True), "records": (900_000, 256, "block"), "photos": (12_000, 64, True)}
# A first epoch is cut off so many seconds after its first batch.
PATIENCE = 8


def url_of(name: str, peer: str = "shardfeed") -> str:
    return f"s3://{Minio.BUCKET}/{peer}/{name}"


def loader(name: str, cache: dict[str, Any] | None = None, **options: Any) -> sf.Loader:
    _, batch, shuffle = WORKLOADS[name]
    options |= {"transforms": {"image": recipe(train=True)}, "output": "image"} if name == "photos" else {}
    return sf.Loader(sf.Dataset(url_of(name), **cache or {}), batch, **{"shuffle": shuffle} | options)


def plain_ranges(name: str, size: int, threads: int) -> Rate:
    """Unsigned requests for ranges of this `size` in random order, each into its thread's own buffer."""
    shards = sf.Dataset(url_of(name))._view.stores[0].native.files()
    ranges = [(each.shown.removeprefix("s3:/"), at) for each in shards for at in range(0, each.size - size, size)]
    ends: list[float] = []

    def work(_: int) -> None:
        connection, buffer = http.client.HTTPConnection(os.environ["AWS_ENDPOINT_URL"][7:]), bytearray(size)
        while time.perf_counter() < start + SECONDS:
            path, at = random.choice(ranges)
            connection.request("GET", path, headers={"Range": f"bytes={at}-{at + size - 1}"})
            assert connection.getresponse().readinto(buffer) == size
            ends.append(time.perf_counter())

    start = time.perf_counter() + 1
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(threads)))
    return Rate(size * sum(start <= end < start + SECONDS for end in ends) / SECONDS)


def sustained(name: str) -> Rate:
    """From the first batch of one epoch to that of a later one, so that as much has been read ahead at both ends."""
    with loader(name) as feeder:
        batches = measure.forever(feeder)
        size = measure.size_of(next(itertools.islice(batches, len(feeder), None)))
        start, cpu, count = time.perf_counter(), measure.cpu_seconds(), 0
        while time.perf_counter() < start + SECONDS:
            count += sum(1 for _ in itertools.islice(batches, len(feeder)))
        return Rate(count * size / (time.perf_counter() - start), (measure.cpu_seconds() - cpu) / (count * size / GB))


def first_epoch(task: str, name: str, workers: int, folder: str) -> tuple[float, float, float]:
    """The rate, and the seconds to the first batch. Only shardfeed's rate includes those."""
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as cache, ExitStack() as stack:
        start, cpu, size, first = time.perf_counter(), measure.cpu_seconds(), 0, 0.0
        if task in PEERS:
            batches = PEERS[task].load(url_of(name, task), cache, WORKLOADS[name][1], workers)
        else:
            shuffle = {"shuffle": True} if task == "shuffled" else {}
            batches = stack.enter_context(loader(name, {"cache": cache} if task == "cached" else None, **shuffle))
        for batch in batches:
            first, size = first or time.perf_counter() - start, size + measure.size_of(batch)
            if time.perf_counter() - start > first + PATIENCE:
                break
        seconds = time.perf_counter() - start - first * (task in PEERS)
        return size / seconds, (measure.cpu_seconds() - cpu) / size * GB, first


def child(task: str, name: str, setting: str = "0", more: str = "") -> Any:
    if task == "ranges":
        return plain_ranges(name, int(more), int(setting))
    if task == "rank":
        return sum(1 for _ in loader(name, {"cache": more}, rank=int(setting), world_size=4))
    return sustained(name) if task == "sustained" else first_epoch(task, name, int(setting), more)


def samples_of(name: str, source: Any) -> Iterator[dict[str, Any]]:
    if name == "photos":
        return ({"x": file.read_bytes(), "y": int(file.parent.name)} for file in sorted(source.glob("*/*.jpg")))
    return ({"x": row, "y": number} for number, row in enumerate(np.asarray(source["x"])))


def upload(name: str, given: Any, minio: Minio) -> float:
    """Returns shardfeed's seconds."""
    count = int(WORKLOADS[name][0] * given.scale)
    if name == "photos":
        source = data.photos(given.data, count)
    else:
        source = {"x": data.flat(given.data, name, count, data.CLIP if name == "clips" else data.RECORD)}
        source |= {"y": np.arange(count)} if name == "records" else {}
    start = time.perf_counter()
    sf.convert(source, url_of(name), quiet=True)
    seconds, client = time.perf_counter() - start, minio.client()
    for peer in given.peers.split() if name != "clips" else ():
        with tempfile.TemporaryDirectory(dir=given.data) as folder:
            PEERS[peer].write(samples_of(name, source), Path(folder))
            for file in Path(folder).iterdir():
                client.put_object(Bucket=Minio.BUCKET, Key=f"{peer}/{name}/{file.name}", Body=file.read_bytes())
    return seconds


def compare(title: str, runs: dict[str, tuple[Any, ...]], rounds: int) -> None:
    firsts: dict[str, list[float]] = {}

    def run(name: str) -> Rate:
        try:
            speed, cpu, *first = measure.in_child(__file__, *runs[name])
        except AssertionError:
            if runs[name][0] not in PEERS:
                raise
            print(f"{name} failed, and is run again")  # Streaming sometimes reads a shard that is not whole
            speed, cpu, *first = measure.in_child(__file__, *runs[name])
        firsts.setdefault(name.split(":")[0], []).extend(first)
        return Rate(speed, cpu)

    rates = measure.interleave({name: lambda name=name: run(name) for name in runs}, rounds)
    measure.header(title, "GB/s", "shardfeed is", "own CPU s/GB", "first batch")
    for name, found in rates.items():
        ratio = measure.median(rates["shardfeed"]) / measure.median(found)
        cpu = f"{statistics.median(each.cpu_per_gb for each in found):.2f}" if "shardfeed" in name else ""
        first = f"{statistics.median(firsts[name]):.2f} s" if firsts[name] else ""
        measure.row(name, measure.spread(found), "" if "shardfeed" in name else f"{ratio:.2f}x", cpu, first)


def speeds(name: str, given: Any) -> None:
    if name != "photos" and given.sustained:
        sizes = {"8 MiB": RANGE} | ({"a block": BLOCK} if name == "records" else {})
        runs = {
            f"ranges of {title}: {threads}": ("ranges", name, threads, size)
            for title, size in sizes.items()
            for threads in (16, 32, 64)
        }
        compare(f"{name}, sustained", {"shardfeed": ("sustained", name)} | runs, given.rounds)
    tasks = {"shardfeed": "streamed", "shardfeed, filling a cache": "cached"}
    tasks |= {"shardfeed, shuffle=True": "shuffled"} if name == "records" else {}
    runs = {title: (task, name, 0, given.data) for title, task in tasks.items()}
    for peer in given.peers.split() if name != "clips" else ():
        runs |= {f"{peer}: {workers}": (peer, name, workers, given.data) for workers in (2, 4)}
    compare(f"{name}, first epoch", runs, given.rounds)


def downloads(name: str, given: Any, size: int, proxy: Proxy) -> None:
    """As shares of the dataset. The end of each epoch reads as far ahead into the next as its start was."""
    shares = []
    for room in (2 * size, size // 2):
        with tempfile.TemporaryDirectory(dir=given.data) as folder:
            with loader(name, {"cache": folder, "cache_size": room}) as feeder:
                for _ in range(2):
                    sum(1 for _ in feeder)
                    time.sleep(2)
                    downloaded = proxy.downloaded()
            shares.append(downloaded / size)
    with tempfile.TemporaryDirectory(dir=given.data) as folder, ThreadPoolExecutor(4) as pool:
        proxy.downloaded()
        list(pool.map(lambda rank: measure.in_child(__file__, "rank", name, rank, folder), range(4)))
        shares.append(proxy.downloaded() / size)
    sf.Dataset(url_of(name))
    measure.header("requests to open", "second epoch, whole cache", "half a cache", "four ranks, first epoch")
    measure.row(len(proxy.requests), *(f"{share:.1%}" for share in shares))


def main() -> None:
    given = measure.arguments(__doc__, WORKLOADS, scale=1.0, rounds=3, sustained=1, peers=" ".join(PEERS))
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    for name in given.names:
        with Minio(given.data / "minio") as minio, Proxy(minio.port, DELAY) as proxy:
            os.environ.update(
                KEYS,
                AWS_ENDPOINT_URL=proxy.endpoint,
                AWS_EC2_METADATA_DISABLED="true",
                NO_PROXY="127.0.0.1",
            )
            os.environ.update(
                AWS_CONFIG_FILE=os.devnull, AWS_DEFAULT_REGION="us-east-1", LITDATA_DISABLE_VERSION_CHECK="1"
            )
            minio.make_public("")
            seconds = upload(name, given, minio)
            size = sum(each.size for each in sf.Dataset(url_of(name))._view.stores[0].native.files())
            print(f"\n{name}: {size / GB:.1f} GB, converted into the bucket in {seconds:.1f} s")
            os.sync()
            speeds(name, given)
            downloads(name, given, size, proxy)
        shutil.rmtree(given.data / "minio")


if __name__ == "__main__":
    measure.serve_child(child)
    main()
