"""The data that the jobs load."""

from pathlib import Path

import numpy as np
import shardfeed as sf
from PIL import Image

GRID, WINDOW = 300, 161
WIDTH, HEIGHT = 500, 375


def written(path: Path, **columns: np.ndarray) -> sf.Dataset:
    with sf.Writer(path) as writer:
        writer.add_batch(columns)
    return sf.Dataset(path)


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape, "f4")


def _textures(count: int, side: int, slope: float) -> np.ndarray:
    """Periodic, with a deviation of 1 and amplitudes that fall as frequency ** -slope. A photo's slope is about 1."""
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))
    frequency[0, 0] = np.inf
    values = np.fft.irfft2(np.fft.rfft2(noise(count, side, side)) / frequency**slope)
    return (values / values.std()).astype("f4")


def grids(count: int) -> dict[str, np.ndarray]:
    values = _textures(count, GRID, 1.5)
    return {"A": values, "B": np.roll(values, 2, 1) - np.roll(values, -4, 2)}


def windows(path: Path, arrays: dict[str, np.ndarray]) -> sf.Dataset:
    return written(path, **arrays).windows({"A": (WINDOW, WINDOW), "B": ()}, boundary="wrap")


def photos(folder: Path, count: int) -> list[tuple[Path, int]]:
    """Writes JPEGs of about 100 KB into a folder for each class. Returns each one's path and label."""
    side, planes = 1024, _textures(4, 1024, 1)
    pixels = 128 + 45 * planes[0] + 15 * planes[1:]
    scene = Image.fromarray(pixels.clip(0, 255).astype("u1").transpose(1, 2, 0))
    corners = np.random.default_rng(0).integers(0, (side - WIDTH, side - HEIGHT), (count, 2)).tolist()
    files = []
    for number, (left, top) in enumerate(corners):
        label = number % 10
        path = folder / f"class{label}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        scene.crop((left, top, left + WIDTH, top + HEIGHT)).save(path, quality=88)
        files.append((path, label))
    return files
