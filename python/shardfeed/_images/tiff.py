"""TIFF files. Pillow reads the ordinary photos among them, and tifffile all others."""

import importlib.util
import math
import re
from typing import IO, Any

import numpy as np

from shardfeed._errors import MissingExtraError
from shardfeed._fields import Array
from shardfeed._util.extras import import_extra

from . import pillow
from .header import ORIENTATION, Header, orientation_of

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Tags.
_BITS, _PHOTOMETRIC, _DESCRIPTION, _BANDS, _SAMPLE_FORMAT, _METAMORPH = 258, 262, 270, 277, 339, 33629
_UNSIGNED, _SIGNED, _FLOAT, _WHITE_IS_ZERO, _BLACK_IS_ZERO = 1, 2, 3, 0, 1
# How ImageJ and tifffile describe a stack that has the header of only its first page.
_STACK = re.compile(r'\nimages=(?!1\b)|"truncated": true')
# An image may have so many pixels, as in Pillow, and so many values in all its bands and pages.
MOST_PIXELS = 178_956_970
MOST_VALUES = 4 * MOST_PIXELS


class PagesError(ValueError):
    """Colour pages with nothing to say that they are a stack may be a document, or unrelated photos."""


def _tag(image: Any, tag: int, default: int) -> set[int]:
    return set(np.ravel(image.tag_v2.get(tag, default)).tolist())


def _is_one_page(image: Any) -> bool:
    tags = image.tag_v2
    return image.n_frames == 1 and _METAMORPH not in tags and not _STACK.search(str(tags.get(_DESCRIPTION)))


def _is_photo(image: Any, mask: bool) -> bool:
    """Tools mark a fourth band as alpha whatever it holds, so it counts as that only where it is all opaque."""
    bits = _tag(image, _BITS, 1)
    ordinary = bits in ({1}, {8}) or (image.mode == "P" and max(bits) < 8)
    if not ordinary or _tag(image, _SAMPLE_FORMAT, _UNSIGNED) != {_UNSIGNED} or not _is_one_page(image):
        return False
    if mask and _tag(image, _PHOTOMETRIC, _WHITE_IS_ZERO) == {_WHITE_IS_ZERO}:
        return False  # Pillow would invert its values
    if _tag(image, _BANDS, 1) != {len(image.getbands())} or image.mode == "RGBX":
        return False
    return "A" not in image.getbands() or mask or image.getchannel("A").getextrema() == (255, 255)


def _pillow_is_exact(image: Any) -> bool:
    kind = (*_tag(image, _BITS, 1), *_tag(image, _SAMPLE_FORMAT, _UNSIGNED))
    plain = _is_one_page(image) and _tag(image, _BANDS, 1) == {1} and _tag(image, _PHOTOMETRIC, 0) == {_BLACK_IS_ZERO}
    return plain and kind in ((16, _UNSIGNED), (32, _FLOAT), (32, _SIGNED)) and image.tag_v2.prefix == b"II"


def _series(tiff: Any, mask: bool) -> tuple[list[Any], list[str]]:
    """The series of pages that are the image, and what is left out."""
    every = tiff.series
    series = [each for each in every if not (each.keyframe.is_reduced or each.keyframe.is_mask)] or every[:1]
    losses = []
    if any(each.keyframe.is_mask for each in every):
        losses.append("had a transparency mask, which is dropped")
    if any(len(each.levels) > 1 or each.keyframe.is_reduced for each in every):
        losses.append("had overviews or thumbnails, of which only the full size is kept")
    first = series[0]
    if any((each.shape, each.dtype) != (first.shape, first.dtype) for each in series):
        raise ValueError(f"it has {len(tiff.pages)} pages of different sizes or types, which only sf.build can keep")
    if first.kind in ("generic", "uniform") and first.axes == "IYXS" and first.dtype == np.uint8 and not mask:
        raise PagesError(f"it has {len(tiff.pages)} pages in colour")
    return series, losses


def _by_tifffile(file: IO[bytes], mask: bool) -> Header:
    file.seek(0)
    tiff = import_extra("tifffile", "tiff", "A TIFF that is not an ordinary photo").TiffFile(file)
    if not tiff.series:
        raise ValueError("it has no pages")
    series, losses = _series(tiff, mask)
    first, page = series[0], series[0].keyframe
    stacked = (len(series),) if len(series) > 1 else ()
    # A shape that tifffile was given may have its axes of length 1 anywhere, so the page's own tell where it lies.
    axes = first.axes if {"Y", "X"} <= set(first.axes) else page.axes.rjust(len(first.shape), "Q")
    if (pixels := page.imagelength * page.imagewidth) > MOST_PIXELS:
        raise ValueError(f"it has {pixels:,} pixels, which is more than the limit of {MOST_PIXELS:,}")
    if (values := math.prod(stacked + first.shape)) > MOST_VALUES:
        raise ValueError(f"it has {values:,} values, which is more than the limit of {MOST_VALUES:,}")
    if len(first.shape) < 2:
        raise ValueError(f"it has the shape {first.shape}, which is not an image's")

    def read() -> Array:
        try:
            return np.stack([each.asarray() for each in series]) if stacked else np.asarray(first.asarray())
        except ValueError as error:
            if importlib.util.find_spec("imagecodecs") is None and (page.compression != 1 or page.bitspersample % 8):
                raise MissingExtraError(
                    "A packed TIFF needs imagecodecs. Install it: pip install 'shardfeed[tiff]'"
                ) from error
            raise

    return Header(
        first.dtype.newbyteorder("="),
        stacked + first.shape,
        int(np.max(page.bitspersample)),
        read,
        axes=(len(stacked) + axes.index("Y"), len(stacked) + axes.index("X")),
        orientation=orientation_of(page.tags.valueof(ORIENTATION)),
        has_palette=page.colormap is not None,
        losses=losses,
    )


def header_of(file: IO[bytes], mask: bool) -> Header:
    try:
        image = pillow.open_image(file)
    except ValueError:  # as some versions raise for a big-endian BigTIFF
        image = None
    if image is not None:
        without_extra = importlib.util.find_spec("tifffile") is None
        if _is_photo(image, mask) or (without_extra and _pillow_is_exact(image)):
            return pillow.header_of(image, file)
    header = _by_tifffile(file, mask)
    if image is not None and header.shape == (image.height, image.width, 3) and _tag(image, _BITS, 1) == {8}:
        header.photo = image if header.dtype == np.uint8 and header.orientation == 1 else None  # it has overviews
    return header
