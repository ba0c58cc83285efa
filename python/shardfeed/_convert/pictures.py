"""Decodes one image."""

import re
import warnings
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from .._fields import Array, Field

_MAGIC = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|P[1-6]\s+[#\d]", re.DOTALL
)
_FORMATS = ["JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP", "PPM"]
# The EXIF tag, and the first of its values that swap width and height.
_ORIENTATION = 0x0112
_FIRST_TURNED = 5


def is_image(head: bytes) -> bool:
    return bool(_MAGIC.match(head))


class Picture(np.ndarray[Any, Any]):
    """Marks an array as a decoded image, whose size `--resize` can mend."""


@dataclass(frozen=True)
class Decoder:
    resize: tuple[int, int] | None
    # A mask keeps its stored values.
    mask: bool

    def __call__(self, file: IO[bytes]) -> Array:
        from PIL import Image, ImageOps

        with _open(file) as opened:
            if opened.format == "TIFF" and opened.n_frames > 1:
                raise ValueError(f"it has {opened.n_frames} pages, which only sf.build can keep")
            ImageOps.exif_transpose(opened, in_place=True)
            image = opened if self.mask else _as_rgb(opened)
            if self.resize:
                method = Image.Resampling.NEAREST if self.mask else Image.Resampling.BILINEAR
                image = ImageOps.fit(image, self.resize[::-1], method)
            return np.asarray(image).view(Picture)

    def field(self, file: IO[bytes]) -> Field:
        """What decoding would give, from the header alone."""
        from PIL import ImageMode

        with _open(file) as image:
            shape = self.resize or _upright_shape(image)
            mode = ImageMode.getmode(image.mode if self.mask else "RGB")
            return Field(mode.typestr, (*shape, len(mode.bands)) if len(mode.bands) > 1 else shape)


def _upright_shape(image: Any) -> tuple[int, int]:
    width, height = image.size
    # Pillow gives a TIFF's size upright already.
    if image.format != "TIFF" and "exif" in image.info and image.getexif().get(_ORIENTATION, 1) >= _FIRST_TURNED:
        return width, height
    return height, width


def _as_rgb(image: Any) -> Any:
    from PIL import Image

    if image.mode == "RGB":
        return image
    if image.mode == "F":
        raise ValueError("it holds floats, which have no 8-bit form; pass --mask to keep them")
    if image.mode.startswith("I"):  # converting would clip 16 bits, not scale them
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if "transparency" in image.info:
        image = image.convert("RGBA")
    return image.convert("RGB")


def _open(file: IO[bytes]) -> Any:
    from PIL import Image, UnidentifiedImageError

    with warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            return Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError:
            raise ValueError("it is not an image") from None
