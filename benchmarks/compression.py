"""Smooth float32 fields in the page cache: their size when compressed, and shuffled batches beside the bare codec."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

import blosc2
import data
import h5py
import imagecodecs
import measure
import numpy as np
import shardfeed as sf
import torch
from measure import Rate

BATCH = 16


def smooth_fields(count: int) -> np.ndarray:
    """Random fields whose amplitude falls with the square of the frequency, at full precision."""
    rng, side = np.random.default_rng(0), data.FIELD[-1]
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)) + 2 / side
    fields = np.empty((count, *data.FIELD), "f4")
    for field in fields:
        field[:] = np.fft.irfft2(np.fft.rfft2(rng.normal(size=data.FIELD)) / frequency**2) / 100
    return fields


def gzipped(path: Path, fields: np.ndarray) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=fields, chunks=(1, *data.FIELD), compression="gzip", shuffle=True)


class Hdf5(torch.utils.data.Dataset):
    def __init__(self, path: Path, count: int) -> None:
        self.path, self.count, self.array = path, count, None

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> np.ndarray:
        if self.array is None:
            self.array = h5py.File(self.path)["x"]
        return self.array[index]


def bare(unpack: Callable[[int, np.ndarray], object], count: int, seconds: float) -> Rate:
    """Each core unpacks samples into a batch of its own, again and again."""
    done, end = [0] * measure.CORES, time.perf_counter() + seconds

    def work(core: int) -> None:
        batch = np.zeros((BATCH, *data.FIELD), "f4")
        for index in measure.forever(np.random.default_rng(core).permutation(count).tolist()):
            unpack(index, batch[done[core] % BATCH])
            done[core] += 1
            if time.perf_counter() > end:
                return

    threads = [threading.Thread(target=work, args=[core]) for core in range(measure.CORES)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    return Rate(sum(done) * 4 * np.prod(data.FIELD) / seconds)


def with_blosc(fields: np.ndarray, codec: blosc2.Codec, level: int) -> list[bytes]:
    return [blosc2.compress(field, 4, level, blosc2.Filter.SHUFFLE, codec) for field in fields]


def main() -> None:
    given = measure.arguments(__doc__, samples=800, seconds=1.5, rounds=5)
    fields, count, seconds = smooth_fields(given.samples), given.samples, given.seconds
    source = data.once(given.data / f"smooth-{count}.h5", lambda path: gzipped(path, fields))
    ways = {"raw": {}, "zstd": {"compress": "zstd"}, "lz4": {"compress": "lz4"}, "linked gzip": {"link": True}}
    paths, writing = {name: given.data / f"smooth-{name}.sf" for name in ways}, {}
    for name, flags in ways.items():
        start = time.perf_counter()
        sf.convert(source if "link" in flags else {"x": fields}, paths[name], overwrite=True, quiet=True, **flags)
        writing[name] = time.perf_counter() - start
    measure.warm([source, *paths.values()])

    blosc2.set_nthreads(1), blosc2.set_releasegil(True)
    blosc = {level: with_blosc(fields, blosc2.Codec.ZSTD, level) for level in (1, 5)}
    planes = [
        [imagecodecs.zstd_encode(plane.tobytes()) for plane in each.view("u1").reshape(-1, 4).T] for each in fields
    ]

    def zstd_alone(index: int, out: np.ndarray) -> None:
        for plane, room in zip(planes[index], out.view("u1").reshape(4, -1), strict=True):
            imagecodecs.zstd_decode(plane, out=room)

    def ours(path: Path) -> Rate:
        with sf.Loader(sf.Dataset(path), BATCH, shuffle=True, with_index=True) as loader:
            batch = next(iter(loader))
            assert np.array_equal(batch["x"], fields[batch["_index"]])
            return measure.rate(measure.forever(loader), seconds)

    def usual(workers: int) -> Rate:
        loader = torch.utils.data.DataLoader(
            Hdf5(source, count), BATCH, shuffle=True, num_workers=workers, persistent_workers=workers > 0
        )
        return measure.rate(measure.forever(loader), seconds, warm_up=0.7)

    contenders = {name: lambda path=path: ours(path) for name, path in paths.items()}
    contenders |= {f"DataLoader: {workers}": lambda workers=workers: usual(workers) for workers in (0, measure.CORES)}
    for level, packed in blosc.items():
        unpack = lambda index, out, packed=packed: blosc2.decompress(packed[index], out)  # noqa: E731
        contenders[f"Blosc: {level}"] = lambda unpack=unpack: bare(unpack, count, seconds)
    contenders["zstd alone"] = lambda: bare(zstd_alone, count, seconds)
    rates = measure.interleave(contenders, given.rounds)

    sizes = {name: measure.size_on_disk(path) for name, path in paths.items()}
    sizes |= dict.fromkeys(["linked gzip", "DataLoader"], source.stat().st_size)
    sizes |= {"Blosc": min(sum(map(len, packed)) for packed in blosc.values())}
    codec = max(measure.median(rates[name]) for name in ("Blosc", "zstd alone"))
    measure.header("", "GB/s", "of the bare codec", "times DataLoader", "of the raw size", "times Blosc's", "writing")
    for name, found in rates.items():
        speed, size = measure.median(found), sizes.get(name)
        measure.row(
            name,
            measure.spread(found),
            f"{speed / codec:.0%}",
            f"{speed / measure.median(rates['DataLoader']):.1f}",
            *([f"{size / fields.nbytes:.1%}", f"{size / sizes['Blosc']:.3f}"] if size else ["", ""]),
            f"{writing[name]:.1f} s" if name in writing else "",
        )


if __name__ == "__main__":
    main()
