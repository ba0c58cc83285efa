"""Transforms that resample images."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shardfeed import _native
from shardfeed._errors import InvalidError
from shardfeed._fields import Shape, is_float
from shardfeed._storage.meaning import is_named_as_mask
from shardfeed._util.arguments import choice, integer, interval, per_axis
from shardfeed._util.text import brief, quote
from shardfeed._util.warn import warn

from .base import Transform, for_field
from .compiler import Compiler
from .geometry import Ints, two_axes

INTERPOLATIONS = ("bilinear", "bicubic", "nearest")
Interpolation = str | Mapping[str, str] | None
LONGEST_SIDE = 1 << 24
# What Rust filters: these types, with so many channels together. More are filtered one by one.
_FILTERED = ("uint8", "uint16", "float32")
_MOST_CHANNELS = 4


def _sides(size: Ints, what: str) -> tuple[int, int]:
    sides = per_axis(size, what, 1, count=2)
    if len(sides) != 2:
        raise InvalidError(f"{what} is one number, or (height, width), not {brief(size)}.")
    return integer(sides[0], what, 1, LONGEST_SIDE), integer(sides[1], what, 1, LONGEST_SIDE)


class _Resampling(Transform):
    def __init__(self, axes: Ints, interpolation: Interpolation) -> None:
        self.axes = two_axes(axes)
        self.interpolation = dict(interpolation) if isinstance(interpolation, Mapping) else interpolation
        for each in interpolation.values() if isinstance(interpolation, Mapping) else [interpolation]:
            if each is not None:
                choice(each, "interpolation", INTERPOLATIONS)

    def _arguments(self) -> dict[str, Any]:
        return {name: value for name, value in super()._arguments().items() if value is not None}

    def _named_fields(self) -> Iterable[str]:
        return self.interpolation if isinstance(self.interpolation, dict) else ()

    def _interpolation_for(self, compiler: Compiler) -> str:
        given = for_field(self.interpolation, compiler.name, None)
        if (compiler.is_mask or compiler.dtype == bool) and not (given and isinstance(self.interpolation, dict)):
            return "nearest"
        if given:
            return str(given)
        if compiler.dtype.name in ("uint8", "uint16") and is_named_as_mask(compiler.name):
            warn(
                f"{type(self).__name__} blends the values of {quote(compiler.name)}, since it was not converted with "
                f'--mask. If they are labels, pass interpolation={{{quote(compiler.name)}: "nearest"}}; if not, "bilinear".'
            )
        return "bilinear"

    def _resample(self, compiler: Compiler, region: _native.Region, size: Shape) -> None:
        axes, interpolation, dtype = compiler.axes(self.axes), self._interpolation_for(compiler), compiler.dtype
        _check_not_channels(compiler.shape, axes)
        if interpolation != "nearest" and dtype.name not in _FILTERED:
            if not (is_float(dtype) and dtype.itemsize == 2):
                raise InvalidError(
                    f"{interpolation} interpolation takes uint8, uint16 and floats of up to 32 bits, not {dtype.name}. "
                    f'Put Cast("float32") first, or for labels pass interpolation={{{quote(compiler.name)}: "nearest"}}'
                )
            compiler.cast(np.dtype(np.float32))
        after = list(range(max(axes) + 1, len(compiler.shape)))
        channels = math.prod(compiler.shape[axis] or math.inf for axis in after)
        together = after if interpolation == "nearest" or channels <= _MOST_CHANNELS else []
        compiler.stage([*axes, *together], lambda first, _: _native.Stage.resample(first, region, interpolation), size)
        compiler.cast(dtype)


def _check_not_channels(shape: Shape, axes: list[int]) -> None:
    """The default axes would silently stretch the channels of a sample that has those first."""
    if len(shape) == 3 and axes == [0, 1] and (shape[0] or math.inf) <= _MOST_CHANNELS < (shape[2] or math.inf):
        raise InvalidError(
            f"a sample has shape {shape}, so axis 0 looks like its channels. Pass axes=(1, 2), or put this before ToTensor"
        )


class Resize(_Resampling):
    """Resizes images as torchvision's `Resize` does, with antialiasing.

    Args:
        size: The length of the shorter side, or (height, width).
        crop: If given, only the middle of the result is kept, as by torchvision's `CenterCrop`: one number, or
            (height, width).
        axes: The axes of one sample that are its height and width.
        interpolation: "bilinear", "bicubic", "nearest", or a dict of those by field. The default is "bilinear".
            Bools and fields that were converted with `--mask` take "nearest", unless a dict names them.

    Example:
        >>> transforms = {"image": sf.Resize(32, crop=28)}
        >>> batch = next(iter(sf.Loader(sf.Dataset("photos.sf"), 2, transforms=transforms)))
        >>> batch["image"].shape
        torch.Size([2, 28, 28, 3])
    """

    def __init__(
        self, size: Ints, crop: Ints | None = None, *, axes: Ints = (0, 1), interpolation: Interpolation = None
    ) -> None:
        given = per_axis(size, "size", 1)
        sides = _sides(given[0] if len(given) == 1 else given, "size")
        self.size: int | tuple[int, int] = sides[0] if len(given) == 1 else sides
        self.crop = None if crop is None else _sides(crop, "crop")
        if self.crop and (self.crop[0] > sides[0] or self.crop[1] > sides[1]):
            raise InvalidError(
                f"crop={crop} does not fit in size={size}. Crop less, or use CenterCrop with pad_if_needed=True."
            )
        super().__init__(axes, interpolation)

    def _apply(self, compiler: Compiler, key: int) -> None:
        if isinstance(self.size, tuple):
            return self._resample(compiler, _native.Region.exact(self.size, self.crop), self.crop or self.size)
        height, width = (compiler.shape[axis] for axis in compiler.axes(self.axes))
        size: Shape = (None, None)
        if height and width:
            size = tuple(self.size * side // min(height, width) for side in (height, width))
        return self._resample(compiler, _native.Region.shorter(self.size, self.crop), self.crop or size)


class RandomResizedCrop(_Resampling):
    """Cuts out a random box and resizes it. Boxes are distributed as those of torchvision's `RandomResizedCrop`.

    Args:
        size: Of the result: one number, or (height, width).
        scale: The least and the greatest share of the image's area that a box has.
        ratio: The least and the greatest ratio of a box's width to its height.
        axes: The axes of one sample that are its height and width.
        interpolation: As for `Resize`.

    Example:
        >>> transforms = {"image": sf.RandomResizedCrop(24)}
        >>> batch = next(iter(sf.Loader(sf.Dataset("photos.sf"), 2, transforms=transforms)))
        >>> batch["image"].shape
        torch.Size([2, 24, 24, 3])
    """

    _needs_equal_lengths = True

    def __init__(
        self,
        size: Ints,
        scale: tuple[float, float] = (0.08, 1),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        *,
        axes: Ints = (0, 1),
        interpolation: Interpolation = None,
    ) -> None:
        self.size = _sides(size, "size")
        self.scale = interval(scale, "scale", 0, math.inf)
        self.ratio = interval(ratio, "ratio", 0, math.inf)
        if not (self.scale[1] and self.ratio[0]):
            raise InvalidError(f"scale={scale} and ratio={ratio} leave no box. Use numbers above 0.")
        super().__init__(axes, interpolation)

    def _drawn_axes(self) -> tuple[int, ...]:
        return self.axes

    def _apply(self, compiler: Compiler, key: int) -> None:
        self._resample(compiler, _native.Region.random(self.size, self.scale, self.ratio, key), self.size)
