"""Turns an image file into the JPEG or PNG that is stored: the file itself wherever Rust reads it as Pillow does."""

import functools
import io
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from shardfeed import _native
from shardfeed._errors import CorruptError, InvalidError
from shardfeed._fields import IMAGE, IMAGE_FIELDS, Array, Field, Shape, describe

from .decoder import Decoder, Picture, read_header
from .header import Header
from .jpeg import has_all_scans, is_usual_jpeg

DEFAULT_QUALITY = 90
# The longest side that libjpeg writes.
LONGEST_JPEG = 65500


class EncodedImage(Picture):
    """A JPEG or PNG that is known to decode to this type and shape."""

    def __init__(self, data: bytes, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        self.data, self.dtype, self.shape = data, dtype, shape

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
        decoded = _form(self.dtype, self.shape).decode(self.data)
        if decoded is None:
            raise CorruptError("a stored image cannot be decoded. Convert its source again.")
        return np.frombuffer(decoded.pixels, self.dtype).reshape(self.shape)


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
        axes, decoded = self.axes(header), self.field(header)
        if encoded_field(decoded, axes) is None:
            raise ValueError(f"it is {describe(decoded)}, and only {IMAGE_FIELDS} can stay encoded")
        is_scaled = self.size(header) != header.size
        is_lossy = not self.keeps_values and (is_scaled if self.max_side else self.quality is not None)
        is_usual = _is_usual(header)

        if header.photo and "progressive" in header.photo.info and not has_all_scans(data, header.photo.layers):
            raise ValueError("it is cut short: its last scans are missing")
        # Pillow paints some damage grey, so this is done even for a file that is not kept.
        shape = (*header.size, *(size or 0 for size in decoded.shape[2:]))
        own = _decode_natively(data, _form(decoded.dtype, shape), only_check=is_usual or is_scaled or is_lossy)
        may_keep = own is not None and own.orientation == header.orientation and not (is_scaled or is_lossy)
        if may_keep and is_usual:
            return self.describe(EncodedImage(data, decoded.dtype, shape), header)
        pixels = self.values(header)
        if may_keep and own and own.pixels == pixels.tobytes():
            return self.describe(EncodedImage(data, decoded.dtype, shape), header)
        if self.keeps_values or not (is_lossy or self.quality) or max(pixels.shape) > LONGEST_JPEG:
            return self.describe(EncodedImage.of(pixels), header)
        return self.describe(_as_jpeg(pixels, self.quality or DEFAULT_QUALITY), header)


def _decode_natively(data: bytes, form: _native.ImageForm, *, only_check: bool) -> _native.DecodedFile | None:
    try:
        return form.decode(data, only_check)
    except InvalidError as error:
        raise ValueError(f"its pixels are damaged ({error})") from None


def _is_usual(header: Header) -> bool:
    """Whether it is of a kind on which tests show that Rust and Pillow agree. Others are decoded by both."""
    image = header.photo
    if image is None:
        return False
    if image.format == "PNG":
        return not image.is_animated and [tile.args for tile in image.tile] in (["L"], ["P"], ["RGB"], ["RGBA"])
    return image.format in ("JPEG", "MPO") and is_usual_jpeg(image)


def _as_jpeg(pixels: Array, quality: int) -> EncodedImage:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return EncodedImage(file.getvalue(), pixels.dtype, pixels.shape)
