"""Transforms of an image's channels."""

import math
import numbers
from typing import Any

import numpy as np

from shardfeed import _native
from shardfeed._errors import InvalidError
from shardfeed._fields import Shape, as_dtype, is_float
from shardfeed._util.arguments import flag, interval

from .base import Transform
from .compiler import Compiler
from .scaling import Standardize, finite

Amount = float | tuple[float, float]
# The value of white, in the types that have one.
_WHITE = {"bool": 1, "uint8": 255, "uint16": 65535}


def _range(amount: Amount, what: str, neutral: float, least: float, most: float) -> tuple[float, float]:
    if isinstance(amount, numbers.Real):
        _, spread = interval((0, amount), what, 0, most)
        return max(least, neutral - spread), neutral + spread
    return interval(amount, what, least, most)


def _has_channels_first(shape: Shape) -> bool:
    return len(shape) > 2 and shape[-3] in (1, 3) and (shape[-1] or math.inf) > 4


def _check_not_mask(compiler: Compiler) -> None:
    if compiler.is_mask:
        raise InvalidError("it is a mask, whose values are labels. Give the image an entry of its own for this")


class ColorJitter(Transform):
    """Changes an image's colours at random, in a random order, as torchvision's `ColorJitter` does to a tensor.

    It takes RGB or grey images, with their channels last or first: uint8, uint16, or float32 from 0 to 1.

    Args:
        brightness: A factor is drawn from 1 - `brightness` to 1 + `brightness`, or from a pair (least, greatest).
        contrast: The same for the contrast.
        saturation: The same for the saturation.
        hue: The hue is turned by up to this share of the circle either way, or by one from a pair. At most 0.5.

    Example:
        >>> transforms = {"image": [sf.Resize((8, 8)), sf.ColorJitter(0.4, 0.4, 0.4)]}
        >>> batch = next(iter(sf.Loader(sf.Dataset("photos.sf"), 2, transforms=transforms)))
        >>> batch["image"].shape
        torch.Size([2, 8, 8, 3])
    """

    def __init__(self, brightness: Amount = 0, contrast: Amount = 0, saturation: Amount = 0, hue: Amount = 0) -> None:
        self.brightness = _range(brightness, "brightness", 1, 0, math.inf)
        self.contrast = _range(contrast, "contrast", 1, 0, math.inf)
        self.saturation = _range(saturation, "saturation", 1, 0, math.inf)
        self.hue = _range(hue, "hue", 0, -0.5, 0.5)

    def _apply(self, compiler: Compiler, key: int) -> None:
        shape = compiler.shape
        _check_not_mask(compiler)
        if compiler.is_scaled:
            raise InvalidError("its values have been scaled, and would be clamped to 0 to 1. Put this before ToTensor")
        if compiler.is_cast_to_float:
            raise InvalidError("its integers have been cast to floats, and would be clamped to 0 to 1. Cast after this")
        if compiler.dtype.name not in ("uint8", "uint16", "float32"):
            types = "float32" if is_float(compiler.dtype) else "uint8 or uint16"
            raise InvalidError(f"it is {compiler.dtype.name}. Cast it to {types} first")
        if len(shape) == 2:
            axes = (-2, -1)
        elif _has_channels_first(shape) or (len(shape) > 2 and shape[-1] in (1, 3)):
            axes = (-3, -2, -1) if _has_channels_first(shape) else (-1, -3, -2)  # type: ignore[assignment]
        else:
            raise InvalidError(f"a sample has shape {shape}. It takes images of 1 or 3 channels")
        factors = [None if each == (1, 1) else each for each in (self.brightness, self.contrast, self.saturation)]
        stage = _native.Stage.jitter([*factors, None if self.hue == (0, 0) else self.hue], key)

        def make(first: int, rank: int) -> _native.Stage:
            if rank < 3:  # a grey image's channel is the axis that counts its stored rows
                raise InvalidError("it is a sequence of rows, not an image. Leave this out")
            return stage

        compiler.stage(compiler.axes(axes), make)


class ToTensor(Transform):
    """Does torchvision's `ToTensor` and then its `Normalize`: (H, W, C) becomes (C, H, W), and (H, W) becomes (1, H, W).

    uint8 and uint16 are scaled to 0 to 1 by their type's range. Floats are taken as they are.

    Args:
        mean: Subtracted from each channel, on the scale 0 to 1: one number, or one for each channel.
        std: What each channel is then divided by, likewise.
        dtype: The type of float to give.
        channels_last: The shape is the same, but the channels lie last in memory, as under `torch.channels_last`.

    Example:
        >>> transforms = {"image": [sf.Resize((8, 8)), sf.ToTensor([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]}
        >>> batch = next(iter(sf.Loader(sf.Dataset("photos.sf"), 2, transforms=transforms)))
        >>> batch["image"].shape, batch["image"].dtype
        (torch.Size([2, 3, 8, 8]), torch.float32)
    """

    def __init__(
        self, mean: Any = None, std: Any = None, *, dtype: Any = "float32", channels_last: bool = False
    ) -> None:
        self.mean = None if mean is None else finite(mean, "mean").reshape(-1)
        self.std = None if std is None else finite(std, "std").reshape(-1)
        self.dtype = as_dtype(dtype)
        self.channels_last = flag(channels_last, "channels_last")
        if self.std is not None and (self.std <= 0).any():
            raise InvalidError(f"std must be above 0, and is {std!r}.")
        if not is_float(self.dtype):
            raise InvalidError(
                f"ToTensor gives floats, not {self.dtype.name}. To only reorder axes, use Permute(2, 0, 1)."
            )

    def _apply(self, compiler: Compiler, key: int) -> None:
        _check_not_mask(compiler)
        self._put_channels_first(compiler)
        white, channels = _WHITE.get(compiler.dtype.name, 1), compiler.shape[-3]
        if not (compiler.dtype.name in _WHITE or is_float(compiler.dtype)):
            raise InvalidError(
                f"{compiler.dtype.name} has no usual range. Use Permute and Standardize, or Cast it first"
            )
        mean, std = np.zeros(1) if self.mean is None else self.mean, np.ones(1) if self.std is None else self.std
        if not {len(mean), len(std)} <= {1, channels}:
            raise InvalidError(f"it has {channels} channels. Give mean and std one number, or one for each channel")
        if white > 1 and max(mean.max(), std.max()) > 1:
            raise InvalidError(f"mean and std are on the scale 0 to 1. Divide them by {white}")
        if white > 1 or self.mean is not None or self.std is not None:
            compiler.cast(
                np.result_type(np.float32, "f8" if "float64" in (compiler.dtype.name, self.dtype.name) else "f4")
            )
            Standardize(white * mean.reshape(-1, 1, 1), white * std.reshape(-1, 1, 1))._apply(compiler, key)
        compiler.cast(self.dtype)
        compiler.channels_last = self.channels_last

    def _put_channels_first(self, compiler: Compiler) -> None:
        shape, rank = compiler.shape, len(compiler.shape)
        if rank == 2:
            return compiler.add_axis()
        if rank < 2 or shape[-1] is None or _has_channels_first(shape):
            raise InvalidError(
                f"a sample has shape {shape}, not (height, width, channels). If its channels are first, use Standardize"
            )
        return compiler.permute([*range(rank - 3), rank - 1, rank - 3, rank - 2])
