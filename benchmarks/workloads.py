"""The cached workloads. Each gives shardfeed's loader, and other ways to make the same batches."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import data
import h5py
import lmdb
import measure
import numpy as np
import shardfeed as sf
import torch

# From a batch's indices to the batch.
Take = Callable[[np.ndarray], Any]


@dataclass
class Workload:
    dataset: sf.Dataset
    batch: int
    # All that is read, apart from the datasets.
    sources: list[Any]
    # The memory that the limit gathers from.
    memory: np.ndarray
    # Run on a thread per core, except those named "torch", which use all cores themselves.
    hand_tuned: dict[str, Take]
    # One sample, for a DataLoader.
    usual: Callable[[int], Any] | None = None
    # For workloads that are plain rows.
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    transforms: dict[str, Any] = field(default_factory=dict)
    # Bare loops that take the place of the plain gather as the limit. Each returns bytes a second.
    limits: list[Callable[[], float]] = field(default_factory=list)
    # Other datasets and loader arguments to compare with the main one.
    variants: dict[str, tuple[sf.Dataset, dict[str, Any]]] = field(default_factory=dict)

    @property
    def files(self) -> list[Path]:
        datasets = [self.dataset, *(dataset for dataset, _ in self.variants.values())]
        paths = [Path(getattr(source, "filename", source)) for source in self.sources]
        return list({*paths, *(dataset._view.stores[0].path for dataset in datasets)})


def random_batches(count: int, batch: int) -> Iterator[np.ndarray]:
    """Shuffled ahead, so that hand-tuned code is not charged for its order."""
    order = np.random.default_rng().permutation(count)[: max(batch, min(count, 8_000_000) // batch * batch)]
    while True:
        yield from order.reshape(-1, batch)


def plain(name: str, arrays: dict[str, np.memmap], batch: int, usual: Callable[[int], Any]) -> Workload:
    views = [np.asarray(array) for array in arrays.values()]
    tensors = [torch.from_numpy(array) for array in views]
    hand_tuned: dict[str, Take] = {
        "take": lambda picks: [torch.from_numpy(array.take(picks, axis=0)) for array in views],
        "index": lambda picks: [torch.from_numpy(array[picks]) for array in views],
        "torch": lambda picks: [torch.index_select(tensor, 0, torch.from_numpy(picks)) for tensor in tensors],
    }
    dataset = data.converted(name, arrays)
    return Workload(
        dataset, batch, [*arrays.values()], views[0], hand_tuned, usual, dict(zip(arrays, views, strict=True))
    )


def records(folder: Path, scale: float) -> Workload:
    count = int(300_000 * scale)
    paths = data.record_databases(folder, count)
    opened = functools.cache(
        lambda name: lmdb.open(str(paths[name]), readonly=True, lock=False, readahead=False).begin()
    )

    def usual(index: int) -> Any:
        x, y = (opened(name).get(b"%08d" % index) for name in "xy")
        return np.frombuffer(x).reshape(data.RECORD).astype("f4"), np.frombuffer(y, "i8")[0]

    arrays = {
        "x": data.flat(folder, "records", count, data.RECORD),
        "y": data.flat(folder, "labels", count, (), "int64"),
    }
    workload = plain("records", arrays, 256, usual)
    workload.sources += paths.values()
    workload.variants["verify=True"] = workload.dataset, {"verify": True}
    return workload


def clips(folder: Path, scale: float) -> Workload:
    count = max(16, int(256 * scale))
    source = data.hdf5(folder, "clips", count, data.CLIP)
    opened = functools.cache(lambda: h5py.File(source)["x"])
    workload = plain("clips", {"x": data.flat(folder, "clips", count, data.CLIP)}, 8, lambda index: opened()[index])
    workload.variants["verify=True"] = workload.dataset, {"verify": True}
    workload.sources.append(source)
    workload.variants["linked"] = sf.convert(source, folder / f"linked-{count}.sf", link=True, quiet=True), {}
    return workload


def rows(folder: Path, scale: float) -> Workload:
    array = data.flat(folder, "rows", int(17_000_000 * scale), (16,))
    workload = plain("rows", {"x": array}, 4096, lambda index: np.array(array[index]))
    workload.variants["5,000 shards"] = (
        data.converted("rows-5000", {"x": array}, shard_size=-(-len(array) // 5000) * 64),
        {},
    )
    return workload


def windows(folder: Path, scale: float) -> Workload:
    arrays = {name: data.flat(folder, f"grids-{name}", max(2, int(100 * scale)), data.GRID) for name in "AB"}
    padded, targets = np.pad(arrays["A"], [(0, 0), (80, 80), (80, 80)], "wrap"), np.array(arrays["B"])
    cut = np.lib.stride_tricks.sliding_window_view(padded, (161, 161), (1, 2))

    def strided(picks: np.ndarray) -> Any:
        at = np.unravel_index(picks, targets.shape)
        return torch.from_numpy(cut[at]), torch.from_numpy(targets[at])

    def usual(index: int) -> Any:
        grid, y, x = np.unravel_index(index, targets.shape)
        return arrays["A"][grid].take(range(y - 80, y + 81), 0, mode="wrap").take(
            range(x - 80, x + 81), 1, mode="wrap"
        ), targets[grid, y, x]

    view = data.converted("windows", arrays).windows({"A": (161, 161), "B": ()}, boundary="wrap")
    limits = [
        functools.partial(measure.window_limit, grids, 161, 256, data.GRID[0], lead)
        for grids in (np.concatenate([each, each[:1]]) for each in (arrays["A"], padded))
        for lead in (0, 2, 8)
    ]
    return Workload(view, 256, [*arrays.values()], np.asarray(arrays["A"]), {"strided": strided}, usual, limits=limits)


def fields(folder: Path, scale: float) -> Workload:
    count = max(32, int(1600 * scale))
    arrays = {
        "field": data.flat(folder, "field", count, data.FIELD),
        "epsilon": data.flat(folder, "epsilon", count, data.FIELD[1:]),
    }
    files, dataset = data.hdf5_per_sample(folder, "fields", arrays), data.converted("fields", arrays)
    stats, (values, epsilon) = dataset.stats("field"), map(np.asarray, arrays.values())
    factor = np.float32(2 / (stats.max - stats.min))
    shift = np.float32(-1 - stats.min * factor)

    def in_place(picks: np.ndarray) -> Any:
        scaled = values.take(picks, axis=0)
        scaled *= factor
        scaled += shift
        return torch.from_numpy(scaled), torch.from_numpy(epsilon.take(picks, axis=0))

    def with_torch(picks: np.ndarray) -> Any:
        taken = [torch.from_numpy(array).index_select(0, torch.from_numpy(picks)) for array in (values, epsilon)]
        return taken[0].mul_(factor).add_(shift), taken[1]

    def usual(index: int) -> Any:
        with h5py.File(files / f"{index}.h5") as file:
            return 2 * (file["field"][()] - stats.min) / (stats.max - stats.min) - 1, file["epsilon"][()]

    scale_field = {"field": sf.MinMax(stats.min, stats.max, to=(-1, 1))}
    return Workload(
        dataset,
        16,
        [*arrays.values(), files],
        values,
        {"take": in_place, "torch": with_torch},
        usual,
        transforms=scale_field,
    )


def images(folder: Path, scale: float) -> Workload:
    array = data.flat(folder, "images", max(128, int(6000 * scale)), (256, 256, 3), "uint8")
    stored, mean, std = torch.from_numpy(np.asarray(array)), [124.0, 116.0, 104.0], [58.0, 57.0, 57.5]
    offset, factor = torch.tensor(mean)[:, None, None], 1 / torch.tensor(std)[:, None, None]

    def batched(picks: np.ndarray) -> Any:
        corners = np.random.randint(0, 33, (len(picks), 2)).tolist()
        crops = torch.stack(
            [stored[pick, y : y + 224, x : x + 224] for pick, (y, x) in zip(picks.tolist(), corners, strict=True)]
        )
        flipped = torch.rand(len(picks)) < 0.5
        crops[flipped] = crops[flipped].flip(2)
        return (
            crops.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format).sub_(offset).mul_(factor)
        )

    chain = [sf.RandomCrop(224, (0, 1)), sf.RandomFlip(1), sf.Standardize(mean, std), sf.Permute(2, 0, 1)]
    tuned = {"torch": batched, "threads": batched}
    return Workload(
        data.converted("images", {"x": array}),
        64,
        [array],
        np.asarray(array),
        tuned,
        lambda index: batched(np.array([index]))[0],
        transforms={"x": chain},
    )


def tokens(folder: Path, scale: float) -> Workload:
    array = data.flat(folder, "tokens", int(500_000_000 * scale), (), "uint16")
    stream = np.asarray(array)
    cut = np.lib.stride_tricks.sliding_window_view(stream, 1025)[::1024]
    hand_tuned: dict[str, Take] = {
        "strided": lambda picks: torch.from_numpy(cut[picks].astype("i8")),
        "stack": lambda picks: torch.from_numpy(
            np.stack([stream[at : at + 1025] for at in (picks * 1024).tolist()], dtype="i8")
        ),
    }
    view = data.converted("tokens", {"x": array}).sequences({"x": range(1025)}, stride=1024)
    return Workload(
        view,
        256,
        [array],
        stream,
        hand_tuned,
        lambda index: cut[index].astype("i8"),
        transforms={"x": sf.Cast("int64")},
    )


WORKLOADS = {make.__name__: make for make in (records, clips, rows, windows, fields, images, tokens)}
