"""Turns an image file into the array that is stored."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, TypeVar

import numpy as np

from shardfeed._fields import Array, Field

from . import pillow, tiff
from .header import FIRST_TURNED, Header

# A file with such a name is an image even if it is damaged. Others are told by their content.
ENDINGS = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif", ".jp2"}
# Signatures that bare numbers are unlikely to begin with.
_MAGIC = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|RIFF....WEBP|II[*+]\0|MM\0[*+]|BM....\0\0\0\0|P[1-6]\s+[#\d]|Pf\s+\d"
    rb"|....ftyp(avi[fs])|\0\0\0\x0cjP  |\xff\x4f\xff\x51|qoif|8BPS\0\1|DDS \x7c\0|SIMPLE  =",
    re.DOTALL,
)
# For each orientation: whether the rows, and the columns, are reversed once a turned image is transposed.
_FLIPS = {2: (False, True), 3: (True, True), 4: (True, False), 6: (False, True), 7: (True, True), 8: (True, False)}
_ALPHA = "had an alpha band, which RGB drops"


def is_image(head: bytes) -> bool:
    return bool(_MAGIC.match(head))


def is_image_file(file: IO[bytes]) -> bool:
    """Also of a format whose signature is too weak to go by."""
    try:
        return pillow.open_image(file) is not None
    except (ValueError, NotImplementedError, OSError) as error:
        if getattr(error, "errno", None):
            raise
        return False


def read_header(file: IO[bytes], *, mask: bool = False) -> Header:
    if file.read(4) in tiff.MAGIC:
        return tiff.header_of(file, mask)
    image = pillow.open_image(file)
    if image is None:
        raise ValueError("it is not an image")
    return pillow.header_of(image, file)


class Picture:
    """An image on its way into a dataset, with what its file said."""

    # The axes of height and width.
    axes: tuple[int, int] = (0, 1)
    # Height and width when upright, before any resizing.
    upright: tuple[int, int] = (0, 0)
    # Whether its orientation swapped the two, and whether it has its stored values.
    turned = False
    stored = False
    resized = False
    # What it lost, worded to follow "3 images".
    losses: tuple[str, ...] = ()


class DecodedImage(Picture, np.ndarray[Any, Any]):
    pass


AnyPicture = TypeVar("AnyPicture", bound=Picture)


def are_measurements(is_photo: Iterable[bool]) -> bool:
    """Whether a field keeps its images' stored values. It does if most of them are not photos."""
    votes = Counter(is_photo)
    return votes[False] > votes[True]


def with_open_size(field: Field, axes: tuple[int, int]) -> Field:
    return Field(field.dtype, [None if axis in axes else size for axis, size in enumerate(field.shape)])


@dataclass(frozen=True)
class Decoder:
    resize: tuple[int, int] | None = None
    # A mask is resized by nearest neighbour.
    mask: bool = False
    # Whether images keep their stored values, as masks always do. Otherwise they become RGB.
    stored: bool = False
    # An image with a longer side than this is scaled down to it.
    max_side: int | None = None

    @property
    def keeps_values(self) -> bool:
        return self.mask or self.stored

    def axes(self, header: Header) -> tuple[int, int]:
        return header.axes if self.keeps_values else (0, 1)

    def size(self, header: Header) -> tuple[int, int]:
        """The height and width that decoding would give."""
        if self.max_side and (longest := max(header.size)) > self.max_side:
            height, width = (max(1, round(side * self.max_side / longest)) for side in header.size)
            return height, width
        return self.resize or header.size

    def field(self, header: Header) -> Field:
        """What decoding would give."""
        size = self.size(header)
        if not self.keeps_values:
            return Field(np.uint8, (*size, 3))
        sizes = dict(enumerate(header.shape)) | dict(zip(header.axes, size, strict=True))
        return Field(header.dtype, sizes.values())

    def losses(self, header: Header, *, decoded: bool = False) -> list[str]:
        """Once an image is `decoded`, it shows whether its alpha band held anything."""
        if self.keeps_values:
            return header.losses
        if header.photo is None:
            lost = "had other bits, bands or pages than the photos beside them, and became RGB, scaled by their type's range"
            return [*header.losses, lost]
        transparent = header.photo.has_transparency_data and not (decoded and _is_opaque(header.photo))
        return [*header.losses, _ALPHA] if transparent else header.losses

    def values(self, header: Header) -> Array:
        axes, size = self.axes(header), self.size(header)
        fit = partial(_fit, size=size) if self.resize else partial(_shrink, size=size) if size != header.size else None
        if fit and not self.keeps_values and header.photo is not None and header.orientation == 1:
            return fit(_photo_in_rgb(header.photo))  # without a copy of the full size to NumPy and back
        values = _upright(header.values() if self.keeps_values else _rgb(header), axes, header.orientation)
        return _resized(values, axes, fit, nearest=self.mask or values.dtype == bool) if fit else values

    def describe(self, picture: AnyPicture, header: Header) -> AnyPicture:
        picture.axes, picture.upright = self.axes(header), header.size
        picture.losses = tuple(self.losses(header, decoded=True))
        picture.turned, picture.stored = header.orientation >= FIRST_TURNED, self.keeps_values
        picture.resized = self.resize is not None
        return picture

    def __call__(self, file: IO[bytes]) -> Picture:
        header = read_header(file, mask=self.mask)
        return self.describe(self.values(header).view(DecodedImage), header)


def _is_opaque(image: Any) -> bool:
    return bool(image.convert("RGBA").getchannel("A").getextrema() == (255, 255))


def _photo_in_rgb(image: Any) -> Any:
    if "transparency" in image.info and image.mode != "RGB":
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def _rgb(header: Header) -> Array:
    if header.photo is not None:
        return np.asarray(_photo_in_rgb(header.photo))
    values = header.values()
    bands_last = header.axes[1] < values.ndim - 1
    values = np.moveaxis(values, header.axes, (0, 1))
    if values.ndim > 3 or (values.ndim == 3 and not bands_last and values.shape[2] > 4):
        values = values.reshape(*values.shape[:2], -1, values.shape[-1] if bands_last else 1)[:, :, 0]  # the first page
    bands = np.atleast_3d(values)
    return _eight_bits(bands[..., :3] if bands.shape[2] >= 3 else bands[..., [0, 0, 0]], header.bits)


def _eight_bits(values: Array, bits: int) -> Array:
    if values.dtype.kind == "f":
        if not (values.min() >= 0 and values.max() <= 1):
            raise ValueError("it holds floats outside 0 to 1, which have no 8-bit form like the photos beside it")
        return np.asarray(np.rint(values * 255), np.uint8)
    signed = values.dtype.kind == "i" and bits <= 8 * values.dtype.itemsize and (values.dtype, bits) != (np.int32, 16)
    shifted = values.astype(np.int64) + (signed << (bits - 1))
    return np.asarray(shifted >> (bits - 8) if bits >= 8 else shifted * 255 // (2**bits - 1), np.uint8)


def _upright(values: Array, axes: tuple[int, int], orientation: int) -> Array:
    if orientation >= FIRST_TURNED:
        values = values.swapaxes(*axes)
    flips = _FLIPS.get(orientation, (False, False))
    return np.flip(values, tuple(axis for axis, flipped in zip(axes, flips, strict=True) if flipped))


def _fit(image: Any, size: tuple[int, int], *, nearest: bool = False) -> Array:
    """Scaled to cover `size`, and cropped to its centre."""
    from PIL import Image, ImageOps

    image.load()  # a TIFF may be turned by that
    return np.asarray(
        ImageOps.fit(image, size[::-1], Image.Resampling.NEAREST if nearest else Image.Resampling.BILINEAR)
    )


def _shrink(image: Any, size: tuple[int, int], *, nearest: bool = False) -> Array:
    """Scaled to `size`, with a filter that keeps it sharp for the resizing that is still to come."""
    from PIL import Image

    return np.asarray(image.resize(size[::-1], Image.Resampling.NEAREST if nearest else Image.Resampling.BICUBIC))


def _resized(values: Array, axes: tuple[int, int], scale: Callable[..., Array], *, nearest: bool) -> Array:
    from PIL import Image

    def fit(plane: Array) -> Array:
        return scale(Image.fromarray(plane), nearest=nearest)

    values = np.moveaxis(values, axes, (0, 1))
    planes = values.reshape(*values.shape[:2], -1)
    if nearest:
        places = fit(np.arange(planes[..., 0].size, dtype=np.int32).reshape(planes.shape[:2]))
        result = planes.reshape(-1, planes.shape[2])[places]
    elif planes.dtype == np.uint8 and planes.shape[2] == 3:
        result = fit(planes)
    else:
        result = np.stack([fit(planes[..., band].astype(np.float32)) for band in range(planes.shape[2])], -1)
        if values.dtype.kind in "iu":
            limits = np.iinfo(values.dtype)
            result = np.rint(result.astype(np.float64)).clip(limits.min, limits.max)
    return np.moveaxis(
        result.astype(values.dtype, copy=False).reshape(*result.shape[:2], *values.shape[2:]), (0, 1), axes
    )
