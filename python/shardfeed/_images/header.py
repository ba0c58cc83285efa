"""What an image file holds, as far as its header tells."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardfeed._fields import Array

# The EXIF and TIFF tag, and the first of its values that swap width and height.
ORIENTATION = 0x0112
FIRST_TURNED = 5


@dataclass
class Header:
    """The type and shape are those of the stored values, before the image is turned upright."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    # The bits of a value that are used.
    bits: int
    # Reads the stored values.
    values: Callable[[], Array]
    # Pillow's image, unless it is a measurement: one with other values or bands than those of an ordinary photo.
    photo: Any = None
    # The axes of height and width.
    axes: tuple[int, int] = (0, 1)
    orientation: int = 1
    has_palette: bool = False
    # What even `values` lacks, worded to follow "3 images".
    losses: list[str] = field(default_factory=list)

    @property
    def size(self) -> tuple[int, int]:
        """Height and width when upright."""
        height, width = (self.shape[axis] for axis in self.axes)
        return (width, height) if self.orientation >= FIRST_TURNED else (height, width)


def orientation_of(tag: Any) -> int:
    return int(tag) if tag in range(1, 9) else 1
