"""Transforms that move values: crops, flips and permutations."""

from collections.abc import Sequence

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
    """Reorders a sample's axes: `Permute(2, 0, 1)` puts an image's channels first."""

    def __init__(self, *axes: Ints) -> None:
        self.axes = tuple(axis for each in axes for axis in _axes(each))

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

    def _cuts(self, compiler: Compiler) -> list[tuple[int, int, int]]:
        cuts = list(zip(compiler.axes(self.axes), self.size, self._pad, strict=True))
        if any((length := compiler.shape[axis]) is not None and size > length + 2 * pad for axis, size, pad in cuts):
            raise InvalidError(
                f"that crop does not fit a sample of shape {compiler.shape}. Check the axes, or crop less"
            )
        return cuts


class CenterCrop(_Crop):
    """Keeps the middle `size` of each of `axes`. An odd remainder goes to the end."""

    def __init__(self, size: Ints, axes: Ints) -> None:
        super().__init__(size, axes, 0)

    def _apply(self, compiler: Compiler, key: int) -> None:
        for axis, size, _ in self._cuts(compiler):
            compiler.move(axis, {"center_crop": {"size": size}}, size)


class RandomCrop(_Crop):
    """Keeps `size` of each of `axes` from a random start, after adding `pad` zeros at both ends."""

    def __init__(self, size: Ints, axes: Ints, *, pad: Ints = 0) -> None:
        super().__init__(size, axes, pad)

    def _drawn_axes(self) -> tuple[int, ...]:
        return self.axes

    def _apply(self, compiler: Compiler, key: int) -> None:
        for number, (axis, size, pad) in enumerate(self._cuts(compiler)):
            compiler.move(axis, {"random_crop": {"size": size, "pad": pad, "key": key + number}}, size, pads=pad > 0)


class RandomFlip(Transform):
    """Reverses each of `axes`, independently, with probability `p`."""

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
