"""Turns an image file into the JPEG or PNG that is stored: the file itself wherever Rust reads it as Pillow does."""

import functools
import io
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from shardfeed import _native
from shardfeed._errors import InvalidError
from shardfeed._fields import IMAGE, IMAGE_FIELDS, Array, Field, Shape, describe

from .decoder import Decoder, Picture, read_header
from .header import Header
from .jpeg import has_all_scans

DEFAULT_QUALITY = 90
# The longest side that libjpeg writes.
LONGEST_JPEG = 65500


class EncodedImage(Picture):
    """A JPEG or PNG that is known to decode to this type and shape."""

    def __init__(self, data: bytes, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        self.data, self.dtype, self.shape = data, dtype, shape
        self.upright = shape[0], shape[1]

    @staticmethod
    def of(pixels: Array) -> "EncodedImage":
        """Loses nothing."""
        return EncodedImage(
            _form(pixels.dtype, pixels.shape).encode_png(np.ascontiguousarray(pixels)), pixels.dtype, pixels.shape
        )

    @property
    def field(self) -> Field:
        return _image_field(self.dtype, self.shape[2:])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.frombuffer(_form(self.dtype, self.shape).decode(self.data), self.dtype).reshape(self.shape)


def _form(dtype: np.dtype[Any], shape: tuple[int, ...]) -> _native.ImageForm:
    height, width, *channels = shape
    if not 0 < height * width <= _native.MAX_PIXELS:
        raise InvalidError(f"it is {height} by {width}, and an encoded image has 1 to {_native.MAX_PIXELS:,} pixels")
    return _native.ImageForm(dtype.name, height, width, channels[0] if channels else 1)


@functools.cache
def _image_field(dtype: np.dtype[Any], channels: Shape) -> Field:
    """It is asked for with each image, and making one takes a tenth as long as checking a photo."""
    return Field(dtype, (None, None, *channels), encoding=IMAGE)


def encoded_field(decoded: Field, axes: tuple[int, int]) -> Field | None:
    """The field for images that decode to this, with their height and width on these `axes`, if a PNG can hold them."""
    try:
        return _image_field(decoded.dtype, decoded.shape[2:]) if axes == (0, 1) else None
    except InvalidError:
        return None


@dataclass(frozen=True)
class Encoder(Decoder):
    """A photo that is scaled to `max_side`, or has a `quality` asked for, becomes a JPEG. Nothing else loses a value."""

    quality: int | None = None

    def __call__(self, file: IO[bytes]) -> EncodedImage:
        data = file.read()
        header = read_header(io.BytesIO(data), mask=self.mask)
        decoded = self.field(header)
        if encoded_field(decoded, self.axes(header)) is None:
            raise ValueError(f"it is {describe(decoded)}, and only {IMAGE_FIELDS} can stay encoded")
        as_it_is = EncodedImage(data, decoded.dtype, (*header.size, *(size or 0 for size in decoded.shape[2:])))
        # Pillow paints some damage grey, so this is done even for a file that is not kept.
        own = _check(as_it_is, header)
        is_changed = self.size(header) != header.size or (self._is_lossy(header) and not self.max_side)
        if own is None or own.orientation != header.orientation or is_changed:
            return self.describe(self._encode(self.values(header), header), header)
        if own.pixels is None or _is_usual_png(header.photo):
            return self.describe(as_it_is, header)
        pixels = self.values(header)
        return self.describe(as_it_is if own.pixels == pixels.tobytes() else self._encode(pixels, header), header)

    def _is_lossy(self, header: Header) -> bool:
        """Whether it becomes a JPEG if it is written again."""
        return not self.keeps_values and (self.quality is not None or self.size(header) != header.size)

    def _encode(self, pixels: Array, header: Header) -> EncodedImage:
        if self._is_lossy(header) and max(pixels.shape) <= LONGEST_JPEG:
            return _as_jpeg(pixels, self.quality or DEFAULT_QUALITY)
        return EncodedImage.of(pixels)


def _check(image: EncodedImage, header: Header) -> _native.CheckedFile | None:
    """Raises `ValueError` if it is damaged. None if Rust does not read such a file."""
    if header.photo and "progressive" in header.photo.info and not has_all_scans(image.data, header.photo.layers):
        raise ValueError("it is cut short: its last scans are missing")
    form = _form(image.dtype, image.shape)
    try:
        return form.check(image.data)
    except InvalidError as error:
        raise ValueError(f"its pixels are damaged ({error})") from None


def _is_usual_png(image: Any) -> bool:
    """Whether it is of a kind on which tests show that Rust and Pillow agree. Others are decoded by both."""
    if image is None or image.format != "PNG" or image.is_animated:
        return False
    return [tile.args for tile in image.tile] in (["L"], ["P"], ["RGB"], ["RGBA"])


def _as_jpeg(pixels: Array, quality: int) -> EncodedImage:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return EncodedImage(file.getvalue(), pixels.dtype, pixels.shape)
