"""Every format that Pillow reads. Where it would scale or cut the stored values, they are fetched past it."""

import functools
import os
import re
import warnings
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from shardfeed._fields import Array

from .header import ORIENTATION, Header, orientation_of

# Pillow knows these but has no decoder, or would run another program on them.
_NOT_IMAGES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
# A PNG may have its orientation after its pixels, where opening does not look. It is sought in so many last bytes.
_PNG_TAIL = 1 << 16
_LATE_ORIENTATION = re.compile(rb"eXIf|XML:com.adobe.xmp|Raw profile type")
# JPEG 2000 states the bits of its first band, and AVIF whether it has more than 8, within so many first bytes.
_HEAD = 1 << 16
_JPEG2000_BITS = re.compile(rb"\xff\x4f\xff\x51.{38}(.)", re.DOTALL)
_AVIF_FLAGS = re.compile(rb"av1C..(.)", re.DOTALL)
_DEEP = "had more than 8 bits, of which Pillow reads only 8 in that format"


@functools.cache
def _formats() -> list[str]:
    """The commonest first, because each is tried in turn."""
    from PIL import Image

    Image.init()
    return sorted(set(Image.ID) - _NOT_IMAGES, key=lambda name: (name not in ("JPEG", "PNG"), Image.ID.index(name)))


def open_image(file: IO[bytes]) -> Any:
    """None if it is not an image. Nothing but `file` has to be closed."""
    from PIL import Image, UnidentifiedImageError

    file.seek(0)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            return Image.open(file, formats=_formats())
        except UnidentifiedImageError:
            return None


def _orientation(image: Any, file: IO[bytes]) -> int:
    """From EXIF or XMP. A PNG's own `getexif` decodes all of it first."""
    from PIL import Image

    if image.format == "TIFF":
        return 1  # Pillow turns it upright itself, and gives that size
    if image.format == "PNG":
        file.seek(max(0, file.seek(0, os.SEEK_END) - _PNG_TAIL))
        if _LATE_ORIENTATION.search(file.read()):
            image.load()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return orientation_of(Image.Image.getexif(image).get(ORIENTATION))


def _unpacked_as(file: IO[bytes], rawmode: str) -> Array:
    image = open_image(file)
    image.tile = [tile._replace(args=rawmode) for tile in image.tile]
    return np.asarray(image)


def _deep_png(file: IO[bytes], bands: str) -> Array:
    """Pillow keeps the first byte of each value. Told that they are little-endian, it keeps the second."""
    if bands == "LA":
        return _unpacked_as(file, "RGBA").view(">u2").astype(np.uint16)
    values: Array = _unpacked_as(file, f"{bands};16B").astype(np.uint16) << 8 | _unpacked_as(file, f"{bands};16L")
    return values


def _measurement(header: Header, bits: int, values: Callable[[], Array], dtype: Any = None) -> None:
    header.dtype = np.dtype(dtype or (np.uint16 if bits > 8 else np.uint8))
    header.bits, header.photo = bits, None
    header.values = lambda: values().astype(header.dtype, copy=False)


def _mend_png(header: Header, image: Any, file: IO[bytes], rawmode: str) -> None:
    bands, _, depth = rawmode.partition(";")
    if bands == "L" and depth:
        _measurement(header, int(depth), lambda: np.asarray(image) // (255 // (2 ** int(depth) - 1)))
    elif bands in ("LA", "RGB", "RGBA") and depth:
        header.shape = (*header.shape[:2], len(bands))
        _measurement(header, 16, lambda: _deep_png(file, bands))


def _mend_ppm(header: Header, image: Any, file: IO[bytes]) -> None:
    """Pillow scales values by the largest that the header allows."""
    codec, _, offset, arguments = image.tile[0]
    largest = arguments[-1] if codec.startswith("ppm") and isinstance(arguments, tuple) else None
    if largest in (None, 255):
        return

    def values() -> Array:
        file.seek(offset)
        if codec == "ppm_plain":
            flat = np.array(re.sub(rb"#.*", b"", file.read()).split(), np.uint16)
        else:
            flat = np.frombuffer(file.read(), np.uint8)
            flat = flat[: len(flat) // 2 * 2].view(">u2") if largest > 255 else flat
        return flat[: np.prod(header.shape)].reshape(header.shape)

    _measurement(header, largest.bit_length(), values, header.dtype if image.mode == "I" else None)


def _mend_jpeg2000(header: Header, image: Any, head: bytes) -> None:
    """Pillow shifts values to fill 8 or 16 bits, and moves signed ones up by half their range."""
    depth = found[1][0] if (found := _JPEG2000_BITS.search(head)) else 7
    signed, bits, width = depth >> 7, (depth & 127) + 1, 8 * header.dtype.itemsize
    if bits > width:
        header.losses.append(_DEEP)
    elif len(header.shape) == 2 and not header.has_palette and (signed or 1 < bits < width):
        offset = signed << (bits - 1)
        dtype = f"{'i' if signed else 'u'}{header.dtype.itemsize}"
        _measurement(header, bits, lambda: (np.asarray(image) >> (width - bits)).astype(np.int32) - offset, dtype)


def _mend(header: Header, image: Any, file: IO[bytes]) -> None:
    if image.format == "PNG":
        _mend_png(header, image, file, image.tile[0][3])
    elif image.format == "PPM":
        _mend_ppm(header, image, file)
    elif image.format in ("JPEG2000", "AVIF", "SGI"):
        file.seek(0)
        head = file.read(_HEAD)
        if image.format == "JPEG2000":
            _mend_jpeg2000(header, image, head)
        elif head[3] == 2 if image.format == "SGI" else any(flags[0] & 0x40 for flags in _AVIF_FLAGS.findall(head)):
            header.losses.append(_DEEP)


def header_of(image: Any, file: IO[bytes]) -> Header:
    from PIL import ImageMode

    mode = ImageMode.getmode(image.mode)
    dtype = np.dtype(mode.typestr).newbyteorder("=")
    header = Header(
        dtype,
        (image.height, image.width, len(mode.bands))[: 3 if len(mode.bands) > 1 else 2],
        16 if (image.format, image.mode) == ("PPM", "I") else 8 * dtype.itemsize,
        lambda: np.asarray(image, dtype),
        photo=image if dtype.itemsize == 1 else None,
        has_palette=image.mode == "P",
    )
    _mend(header, image, file)
    if image.format not in ("TIFF", "PSD") and getattr(image, "is_animated", False):
        header.losses.append("had several frames, of which only the first is kept")
    header.orientation = _orientation(image, file)
    return header
