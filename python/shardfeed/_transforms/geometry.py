"""Transforms that move values: crops, flips and permutations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardfeed._errors import InvalidError
from shardfeed._util.arguments import per_axis
from shardfeed._util.text import brief

from .base import Transform
from .compiler import Compiler

Ints = int | Sequence[int]


def _axes(axes: Ints) -> tuple[int, ...]:
    return per_axis(axes, "an axis")


class Permute(Transform):
    """Reorders a sample's axes. `Permute(2, 0, 1)` puts an image's channels first.

    Args:
        axes: Each axis of one sample, in the order wanted. The batch's axis is not counted.

    Example:
        >>> transforms = {"grid": sf.Permute(1, 2, 0)}
        >>> batch = next(iter(sf.Loader(sf.Dataset("grids.sf"), 2, transforms=transforms)))
        >>> batch["grid"].shape
        torch.Size([2, 16, 16, 3])
    """

    def __init__(self, *axes: Ints) -> None:
        self.axes = tuple(axis for each in axes for axis in _axes(each))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self.axes))})"

    def _apply(self, compiler: Compiler, key: int) -> None:
        if len(self.axes) != len(compiler.shape):
            raise InvalidError(f"a sample has shape {compiler.shape}. Name each of its {len(compiler.shape)} axes once")
        compiler.permute(compiler.axes(self.axes))


class _Crop(Transform):
    def __init__(self, size: Ints, axes: Ints, pad: Ints) -> None:
        self.axes = _axes(axes)
        self.size = per_axis(size, "size", 1, count=len(self.axes))
        self._pad = per_axis(pad, "pad", 0, count=len(self.axes))
        if not len(self.axes) == len(self.size) == len(self._pad):
            raise InvalidError(f"size={size} and pad={pad} do not fit axes={axes}. Give one number, or one per axis.")

    def _arguments(self) -> dict[str, Any]:
        return {"size": self.size, "axes": self.axes} | ({"pad": self._pad} if any(self._pad) else {})

    def _cuts(self, compiler: Compiler) -> list[tuple[int, int, int]]:
        cuts = list(zip(compiler.axes(self.axes), self.size, self._pad, strict=True))
        if any((length := compiler.shape[axis]) is not None and size > length + 2 * pad for axis, size, pad in cuts):
            raise InvalidError(
                f"that crop does not fit a sample of shape {compiler.shape}. Check the axes, or crop less"
            )
        return cuts


class CenterCrop(_Crop):
    """Keeps the middle of some axes. An odd remainder goes to the end.

    Args:
        size: The length to keep; one number, or one for each of `axes`.
        axes: An axis of one sample, or several. Negative ones count from the end.

    Example:
        >>> transforms = {"grid": sf.CenterCrop(8, axes=(1, 2))}
        >>> batch = next(iter(sf.Loader(sf.Dataset("grids.sf"), 2, transforms=transforms)))
        >>> batch["grid"].shape
        torch.Size([2, 3, 8, 8])
    """

    def __init__(self, size: Ints, axes: Ints) -> None:
        super().__init__(size, axes, 0)

    def _apply(self, compiler: Compiler, key: int) -> None:
        for axis, size, _ in self._cuts(compiler):
            compiler.move(axis, {"center_crop": {"size": size}}, size)


class RandomCrop(_Crop):
    """Keeps a stretch of some axes, from a random start.

    Args:
        size: The length to keep; one number, or one for each of `axes`.
        axes: An axis of one sample, or several. Negative ones count from the end.
        pad: The zeros that are first added at both ends; one number, or one for each of `axes`.

    Example:
        >>> transforms = {"grid": sf.RandomCrop(12, axes=(1, 2), pad=2)}
        >>> batch = next(iter(sf.Loader(sf.Dataset("grids.sf"), 2, transforms=transforms)))
        >>> batch["grid"].shape
        torch.Size([2, 3, 12, 12])
    """

    def __init__(self, size: Ints, axes: Ints, *, pad: Ints = 0) -> None:
        super().__init__(size, axes, pad)

    def _drawn_axes(self) -> tuple[int, ...]:
        return self.axes

    def _apply(self, compiler: Compiler, key: int) -> None:
        for number, (axis, size, pad) in enumerate(self._cuts(compiler)):
            compiler.move(axis, {"random_crop": {"size": size, "pad": pad, "key": key + number}}, size, pads=pad > 0)


class RandomFlip(Transform):
    """Reverses some axes at random, each independently.

    Args:
        axes: An axis of one sample, or several. Negative ones count from the end.
        p: The probability of reversing each.

    Example:
        >>> transforms = {"grid": sf.RandomFlip(-1)}
        >>> batch = next(iter(sf.Loader(sf.Dataset("grids.sf"), 2, transforms=transforms)))
        >>> batch["grid"].shape
        torch.Size([2, 3, 16, 16])
    """

    def __init__(self, axes: Ints, p: float = 0.5) -> None:
        if not isinstance(p, int | float | np.integer | np.floating) or not 0 <= p <= 1:
            raise InvalidError(f"p is a probability, from 0 to 1, not {brief(p)}.")
        self.axes: tuple[int, ...] = _axes(axes)
        self.p: float = float(p)

    def _drawn_axes(self) -> tuple[int, ...]:
        return self.axes

    def _apply(self, compiler: Compiler, key: int) -> None:
        for number, axis in enumerate(compiler.axes(self.axes)):
            compiler.move(axis, {"flip": {"chance": self.p, "key": key + number}}, compiler.shape[axis])
