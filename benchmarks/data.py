"""Generates the benchmarks' data: random values, in the files that users would bring."""

import math
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
import lmdb
import numpy as np
import shardfeed as sf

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
