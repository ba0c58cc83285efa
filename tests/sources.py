"""Values and small source files for the tests of formats."""

import tarfile
from io import BytesIO
from pathlib import Path

import numpy as np
import png
import pyarrow.parquet
import shardfeed as sf
import tifffile
from PIL import Image, ImageOps
from shardfeed._batch.rows import stored_images

RNG = np.random.default_rng(0)
X, Y = RNG.random((12, 3, 4), "f4"), np.arange(12)
PICTURE = RNG.integers(0, 256, (6, 8, 3), "u1")


def convert(source, **options):
    return sf.convert(source, "out.sf", overwrite=True, **options)


def encoded(array, kind="PNG", **options):
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(file := BytesIO(), kind, **options)
    return file.getvalue()


def write(files):
    for name, data in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)


def tar(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, data in members.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, BytesIO(data))
    return path


def saved(array):
    np.save(file := BytesIO(), array)
    return file.getvalue()


def parquet(path, columns, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns), path, **options)
    return path


def tiff(array, **options):
    tifffile.imwrite(file := BytesIO(), array, **options)
    return file.getvalue()


def turned(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    return exif


def palette(indices):
    image = Image.fromarray(indices)
    image.putpalette(range(255))
    return image


def photo(height, width, seed=0):
    """Smooth colours with sharp edges and some grain, so that a wrong filter or a shift by a pixel shows."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (5, 6, 3), "u1")).resize((width, height), Image.Resampling.BICUBIC)
    tiles = rng.integers(-50, 50, (height // 7 + 1, width // 7 + 1, 3)).repeat(7, 0).repeat(7, 1)[:height, :width]
    return (np.asarray(coarse) + tiles + rng.integers(-6, 7, (height, width, 1))).clip(0, 255).astype("u1")


def upright_rgb(data):
    """What Pillow makes of a file."""
    return np.asarray(ImageOps.exif_transpose(Image.open(BytesIO(data))).convert("RGBA").convert("RGB"))


def stored_files(dataset, name="image"):
    return [image.data for image in stored_images(dataset._view, name, np.arange(len(dataset)))]


def by_pypng(rows, **options):
    writer = png.Writer(rows.shape[1], len(rows), **options)
    writer.write(file := BytesIO(), rows.reshape(len(rows), -1).tolist())
    return file.getvalue()
