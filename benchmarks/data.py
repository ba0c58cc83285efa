"""Generates the benchmarks' data: random values and photos, in the files that users would bring."""

import itertools
import math
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
import lmdb
import numpy as np
import shardfeed as sf
from PIL import Image

RECORD, CLIP, GRID, FIELD = (150, 6), (40, 512, 100), (300, 300), (3, 256, 256)


def once(path: Path, make: Callable[[Path], object]) -> Path:
    if not path.exists():
        partial = path.with_name("partial-" + path.name)
        shutil.rmtree(partial, ignore_errors=True)
        make(partial)
        partial.rename(path)
    return path


def chunks(count: int, shape: tuple[int, ...], dtype: str) -> Iterator[np.ndarray]:
    """Random rows, about 64 MB at a time. The same noise is used again, since making it takes longer than writing."""
    step = min(count, max(1, (64 << 20) // (math.prod(shape) * np.dtype(dtype).itemsize)))
    noise = np.random.default_rng(0).random((step, *shape), "f4")
    noise = noise.astype(dtype) if np.dtype(dtype).kind == "f" else (noise * np.iinfo(dtype).max).astype(dtype)
    for start in range(0, count, step):
        yield np.roll(noise, start // step)[: count - start]


def flat(folder: Path, name: str, count: int, shape: tuple[int, ...], dtype: str = "float32") -> np.memmap:
    """A headerless file, written in large pieces as shardfeed writes its own, so that both are cached alike."""

    def make(path: Path) -> None:
        with path.open("wb", buffering=0) as file:
            pending = b""
            for chunk in chunks(count, shape, dtype):
                pending += chunk.tobytes()
                whole = len(pending) >> 21 << 21
                file.write(memoryview(pending)[:whole])
                pending = pending[whole:]
            file.write(pending)

    return np.memmap(once(folder / f"{name}-{count}.bin", make), dtype, "c", shape=(count, *shape))


def converted(name: str, arrays: dict[str, np.memmap], **options: object) -> sf.Dataset:
    sources = {field: array.filename for field, array in arrays.items()}
    raw = {field: (array.dtype, array.shape[1:]) for field, array in arrays.items()}
    first = next(iter(arrays.values()))
    return sf.convert(
        sources, Path(first.filename).with_name(f"{name}-{len(first)}.sf"), raw=raw, quiet=True, **options
    )


def record_databases(folder: Path, count: int) -> dict[str, Path]:
    """Two LMDBs with matching keys, of bare float64 values and int64 labels."""

    def make(path: Path, shape: tuple[int, ...], dtype: str) -> None:
        with lmdb.open(str(path), map_size=1 << 40, sync=False) as database:
            keys = (b"%08d" % number for number in range(count))
            for chunk in chunks(count, shape, dtype):
                with database.begin(write=True) as transaction:
                    for values in chunk:
                        transaction.put(next(keys), values.tobytes(), append=True)

    return {
        "x": once(folder / f"values-{count}.lmdb", lambda path: make(path, RECORD, "float64")),
        "y": once(folder / f"labels-{count}.lmdb", lambda path: make(path, (), "int64")),
    }


def hdf5(
    folder: Path, name: str, count: int, shape: tuple[int, ...], dtype: str = "float32", **options: object
) -> Path:
    def make(path: Path) -> None:
        with h5py.File(path, "w") as file:
            array, start = file.create_dataset("x", (count, *shape), dtype, **options), 0
            for chunk in chunks(count, shape, dtype):
                array[start : (start := start + len(chunk))] = chunk

    return once(folder / f"{name}-{count}.h5", make)


def hdf5_per_sample(folder: Path, name: str, arrays: dict[str, np.ndarray]) -> Path:
    def make(path: Path) -> None:
        path.mkdir()
        for number, values in enumerate(zip(*arrays.values(), strict=True)):
            with h5py.File(path / f"{number}.h5", "w") as file:
                file.update(zip(arrays, values, strict=True))

    return once(folder / f"{name}-{len(next(iter(arrays.values())))}", make)


def _cuttings(sizes: list[tuple[int, int]]) -> Iterator[tuple[int, Image.Image]]:
    """Most of one of eight real photographs, with its number. Decoding takes as long as a picture has detail."""
    from skimage import data as pictures
    from sklearn.datasets import load_sample_images

    originals = [getattr(pictures, name)() for name in ("astronaut", "coffee", "chelsea", "rocket")]
    originals += list(pictures.stereo_motorcycle()[:2]) + load_sample_images().images
    rng = np.random.default_rng(0)
    for number, original in itertools.cycle(enumerate(map(Image.fromarray, originals))):
        size = rng.choice(sizes)
        extent = size * (original.size / size).min() * rng.uniform(0.8, 1)
        corner = (original.size - extent) * rng.random(2)
        yield number, original.resize(size.tolist(), Image.Resampling.LANCZOS, (*corner, *(corner + extent)))


def photos(folder: Path, count: int) -> Path:
    """A folder of classes, with JPEGs like ImageNet's: about 500x375 and 100 KB, and most with all their colour."""
    sizes = [(500, 375)] * 5 + [(500, 333), (375, 500)] * 2 + [(400, 300)]

    def make(path: Path) -> None:
        for number, (label, photo) in zip(range(count), _cuttings(sizes), strict=False):
            (path / str(label)).mkdir(parents=True, exist_ok=True)
            photo.save(path / f"{label}/{number}.jpg", quality=96, subsampling="4:4:4" if number // 8 % 4 else "4:2:0")

    return once(folder / f"photos-{count}", make)


def large_photos(folder: Path, count: int) -> Path:
    """As from a phone: 4000x3000 and about 3 MB. Each is a mosaic of smaller photos, with a sensor's grain."""

    def make(path: Path) -> None:
        tiles = np.stack([photo for _, photo in itertools.islice(_cuttings([(1000, 750)]), 64)])
        rng = np.random.default_rng(0)
        grain = rng.normal(0, 2, (3000, 4000, 1)).round().astype(np.int16)
        for number in range(count):
            mosaic = tiles[rng.choice(len(tiles), (4, 4))].swapaxes(1, 2).reshape(3000, 4000, 3)
            (path / str(number % 8)).mkdir(parents=True, exist_ok=True)
            photo = Image.fromarray((mosaic + grain).clip(0, 255).astype(np.uint8))
            photo.save(path / f"{number % 8}/{number}.jpg", quality=92)

    return once(folder / f"large-photos-{count}", make)
