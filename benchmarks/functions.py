"""The user's own functions and order: `map=`, `map_batch=`, `batch_sampler=` and mixing."""

import functools
import itertools
import os
import random
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import data
import disk
import measure
import numpy as np
import shardfeed as sf
import torch
import torchvision
from measure import CORES, Rate, forever, rate
from photo_loaders import BATCH, MEAN, SIZE, STD
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms import v2
from workloads import WORKLOADS, random_batches

WORKER_COUNTS = sorted({0, 1, CORES, 2 * CORES})
AUGMENT = v2.Compose(
    [v2.RandAugment(), v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN.tolist(), STD.tolist())]
)


def jitter(x: np.ndarray) -> np.ndarray:
    """The small NumPy function: it centres a record, and scales it at random."""
    return (x - x[0]) * np.float32(np.random.uniform(0.9, 1.1))


def count_up(sample: dict[str, Any]) -> dict[str, Any]:
    """The pure-Python function."""
    return {"y": sum(number * number % 7 for number in range(5000 + int(sample["y"]) % 2))}


class Samples(torch.utils.data.Dataset):
    def __init__(self, sample: Callable[[int], Any]) -> None:
        self.sample = sample

    def __getitem__(self, index: int) -> Any:
        x, y = self.sample(index)
        return jitter(x), y


def ours(dataset: sf.Dataset, batch: int | None, seconds: float, **options: Any) -> Rate:
    """The warm-up is long enough for every worker to have started, and to have filled its page tables."""
    with sf.Loader(dataset, batch, **{"shuffle": True} | options) as loader:
        return rate(itertools.islice(forever(loader), 2 * CORES, None), seconds, warm_up=1)


def compare(title: str, runs: dict[str, Callable[[], Rate]], sample_bytes: int, rounds: int) -> None:
    """Each row gives how many times as fast the first is."""
    results = measure.interleave(runs, rounds)
    first = measure.median(next(iter(results.values())))
    measure.header(f"{title}, samples a second", "median", "lowest", "highest", "the first is")
    for name, rates in results.items():
        values = [each.bytes_per_second / sample_bytes for each in rates]
        cells = (f"{function(values):,.0f}" for function in (statistics.median, min, max))
        measure.row(name, *cells, f"{first / measure.median(rates):.2f}x")


def photos(given: Any) -> None:
    folder = data.photos(given.data, int(3000 * given.scale))
    path = data.once(given.data / f"{folder.name}.sf", lambda path: sf.convert(folder, path, quiet=True))
    measure.warm([folder, path])
    seconds, crop = 3 * given.seconds, [v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip()]

    def shardfeed(to_image: Callable[[np.ndarray], Any]) -> Rate:
        options = {"transforms": {"image": [sf.RandomResizedCrop(SIZE), sf.RandomFlip(1)]}, "drop_last": True}
        return ours(
            sf.Dataset(path), BATCH, seconds, map=lambda s: s | {"image": AUGMENT(to_image(s["image"]))}, **options
        )

    def usual(workers: int, decoder: dict[str, Any]) -> Rate:
        dataset = torchvision.datasets.ImageFolder(folder, v2.Compose([*crop, AUGMENT]), **decoder)
        sampler = [*range(len(dataset))] * 20  # one long epoch, so that its workers start only once
        random.shuffle(sampler)
        return rate(iter(DataLoader(dataset, BATCH, sampler=sampler, num_workers=workers)), seconds, warm_up=1)

    runs = {
        "shardfeed: Pillow": functools.partial(shardfeed, Image.fromarray),
        "shardfeed: tensors": functools.partial(shardfeed, lambda image: torch.from_numpy(image).permute(2, 0, 1)),
    }
    for workers, decoder in itertools.product(WORKER_COUNTS, ({}, {"loader": torchvision.io.decode_image})):
        runs[f"DataLoader: {workers} {decoder}"] = functools.partial(usual, workers, decoder)
    compare("photos with RandAugment", runs, 3 * SIZE * SIZE * 4 + 8, given.rounds)


def records(given: Any) -> None:
    workload = WORKLOADS["records"](given.data, given.scale)
    measure.warm(workload.files)
    dataset, (x, y) = workload.dataset, workload.arrays.values()

    def usual(sample: Callable[[int], Any], workers: int) -> Rate:
        sampler = (picks.tolist() for picks in random_batches(len(dataset), workload.batch))
        loader = DataLoader(Samples(sample), batch_sampler=sampler, num_workers=workers)
        return rate(iter(loader), given.seconds, warm_up=1)

    def mapped(sample: dict[str, Any]) -> dict[str, Any]:
        return {"x": jitter(sample["x"]), "y": sample["y"]}

    runs = {"shardfeed": functools.partial(ours, dataset, workload.batch, given.seconds, map=mapped)}
    for workers in WORKER_COUNTS:
        runs[f"DataLoader over LMDB: {workers}"] = functools.partial(usual, workload.usual, workers)
        runs[f"DataLoader over a memmap: {workers}"] = functools.partial(usual, lambda at: (x[at], y[at]), workers)
    compare("records with a NumPy function", runs, x[0].nbytes + 8, given.rounds)


def python(given: Any) -> None:
    labels = WORKLOADS["records"](given.data, given.scale).dataset.select("y")
    run = functools.partial(ours, labels, 64, given.seconds, map=count_up)
    runs = {f"workers={workers}": functools.partial(run, workers=workers) for workers in (2, 1)}
    compare("a pure-Python function", runs, 8, given.rounds)


def copying(size: int, seconds: float) -> Rate:
    """On one thread, again and again between the same two buffers."""
    source, target = np.ones((2, size), "u1")
    return rate((np.copyto(target, source) or target for _ in itertools.count()), seconds)


def identity(given: Any) -> None:
    measure.header("µs a batch", "batch", "plain", "with map_batch", "one copy", "more copies")
    for name in ("rows", "records", "images", "clips"):
        workload = WORKLOADS[name](given.data, given.scale)
        measure.warm(workload.files)
        dataset, options = workload.dataset, {"transforms": workload.transforms, "drop_last": True}
        size = measure.size_of(next(iter(sf.Loader(dataset, workload.batch, **options))))
        run = functools.partial(ours, dataset, workload.batch, given.seconds, **options)
        runs = {"plain": run, "mapped": functools.partial(run, map_batch=lambda batch: batch)}
        results = measure.interleave(runs | {"copy": functools.partial(copying, size, given.seconds / 4)}, given.rounds)
        plain, mapped, copy = (1e6 * size / measure.median(rates) for rates in results.values())
        cells = (f"{each:,.0f}" for each in (plain, mapped, copy))
        measure.row(name, f"{size / 1e6:.2g} MB", *cells, f"{(mapped - plain) / copy:.1f}")


def order(given: Any) -> None:
    workload = WORKLOADS["records"](given.data, given.scale)
    measure.warm(workload.files)
    dataset, batch, seconds = workload.dataset, workload.batch, given.seconds
    parts = sf.concat(dataset.split([0.5, 0.3, 0.2], shuffle=False))
    lists = list(itertools.islice(random_batches(len(dataset), batch), 10_000))
    runs = {
        "shuffle=True": functools.partial(ours, dataset, batch, seconds),
        "replacement=False": functools.partial(ours, parts, batch, seconds, weights=[3, 2, 1], replacement=False),
        "batch_sampler": functools.partial(ours, dataset, None, seconds, batch_sampler=lists, shuffle=False),
    }
    compare("records in another order", runs, workload.arrays["x"][0].nbytes + 8, given.rounds)


def streamed(given: Any) -> None:
    """One cold epoch of each, on records four times the size of the free memory."""
    size = 8 * measure.GIB * given.scale
    dataset = sf.Dataset(path := disk.written(given.data, "records", data.RECORD, size))
    mix = {"weights": [5, 3, 2], "replacement": False}
    runs = {
        '"block"': (dataset, {}),
        '"block", with map_batch': (dataset, {"map_batch": lambda batch: batch, "to": "numpy"}),
        '"block", replacement=False': (sf.concat(dataset.split([0.5, 0.3, 0.2], shuffle=False)), mix),
    }
    measure.header("records from disk", "GB/s", "bytes read for each one delivered")
    with disk.only_free(size / 4):
        for name, (view, options) in runs.items():
            measure.evict(path)
            with sf.Loader(view, 256, shuffle="block", shuffle_window=int(size / 32), output="x", **options) as loader:
                speed = disk.timed(loader).bytes_per_second
            measure.row(name, f"{speed / measure.GB:.2f}", f"{loader.report().disk_bytes / size:.2f}")


def memory(given: Any) -> None:
    dataset = WORKLOADS["records"](given.data, given.scale).dataset.subset(range(int(50_000 * given.scale)))
    used = []
    with sf.Loader(dataset, 256, shuffle=True, map=lambda s: {"x": s["x"][: np.random.randint(1, 150)]}) as loader:
        for _ in range(20):
            sum(1 for _ in loader)
            time.sleep(0.1)
            used.append(sum(map(measure.own_memory, measure.family(os.getpid()))) / 2**20)
    measure.header("MiB in all processes, with ragged results", "after epoch 2", "after epoch 20")
    measure.row("map=", f"{used[1]:,.0f}", f"{used[-1]:,.0f}")


def main() -> None:
    parts = {each.__name__: each for each in (memory, photos, records, python, identity, order, streamed)}
    given = measure.arguments(__doc__, parts, scale=1.0, rounds=3, seconds=2.0)
    warnings.filterwarnings("ignore", "This DataLoader will create|The given NumPy array is not writable")
    for name in given.names:
        parts[name](given)


if __name__ == "__main__":
    main()
