"""Transforms that move values: crops, flips and permutations."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from shardfeed import _native
from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._storage.encoding import BadValueError, element
from shardfeed._util.arguments import flag, per_axis
from shardfeed._util.text import brief

from .base import Transform, for_field
from .compiler import Compiler

Ints = int | Sequence[int]
Fill = float | Mapping[str, float]


def _axes(axes: Ints) -> tuple[int, ...]:
    return per_axis(axes, "an axis")


def two_axes(axes: Ints) -> tuple[int, ...]:
    if len(found := _axes(axes)) != 2:
        raise InvalidError(f"axes are two, those of the height and the width, not {brief(axes)}.")
    return found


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
    # Pickles from earlier releases lack these.
    pad_if_needed = keep_short = False
    fill: Fill = 0

    def __init__(self, size: Ints, axes: Ints, pad: Ints, pad_if_needed: bool, fill: Fill, keep_short: bool) -> None:
        self.axes = _axes(axes)
        self.size = per_axis(size, "size", 1, count=len(self.axes))
        self._pad = per_axis(pad, "pad", 0, count=len(self.axes))
        if not len(self.axes) == len(self.size) == len(self._pad):
            raise InvalidError(f"size={size} and pad={pad} do not fit axes={axes}. Give one number, or one per axis.")
        self.pad_if_needed, self.keep_short = flag(pad_if_needed, "pad_if_needed"), flag(keep_short, "keep_short")
        if self.pad_if_needed and self.keep_short:
            raise InvalidError("pad_if_needed and keep_short are two answers to one question. Pass one of them.")
        self.fill = dict(fill) if isinstance(fill, Mapping) else fill
        for each in fill.values() if isinstance(fill, Mapping) else [fill]:
            if not isinstance(each, numbers.Number | np.bool_):
                raise WrongTypeError(f"fill is one number, or a dict with one for each field, not {brief(fill)}.")

    def _arguments(self) -> dict[str, Any]:
        padding = {"pad": self._pad if any(self._pad) else 0, "pad_if_needed": self.pad_if_needed, "fill": self.fill}
        padding["keep_short"] = self.keep_short
        return {"size": self.size, "axes": self.axes} | {name: value for name, value in padding.items() if value}

    @property
    def _short(self) -> str:
        """What becomes of an axis that is too short, as `_native.Move` names it."""
        return "pad" if self.pad_if_needed else "keep" if self.keep_short else "refuse"

    def _kept(self, length: int | None, size: int, pad: int) -> int | None:
        """What is left of an axis's length."""
        return length and min(size, length + 2 * pad) if self.keep_short else size

    def _named_fields(self) -> Iterable[str]:
        return self.fill if isinstance(self.fill, dict) else ()

    def _cuts(self, compiler: Compiler) -> list[tuple[int, int, int]]:
        cuts = list(zip(compiler.axes(self.axes), self.size, self._pad, strict=True))
        too_short = (
            (length := compiler.shape[axis]) is not None and size > length + 2 * pad for axis, size, pad in cuts
        )
        if self._short == "refuse" and any(too_short):
            raise InvalidError(
                f"that crop does not fit a sample of shape {compiler.shape}. "
                "Check the axes, crop less, or pass pad_if_needed=True"
            )
        return cuts

    def _fill(self, compiler: Compiler) -> bytes | None:
        """The element that it pads with, if it may pad."""
        if not (self.pad_if_needed or any(self._pad)):
            return None
        try:
            return element(for_field(self.fill, compiler.name, 0), compiler.dtype)
        except BadValueError as error:
            raise InvalidError(f"fill {error}. Pass a dict with a value by field") from None


class CenterCrop(_Crop):
    """Keeps the middle of some axes. An odd remainder goes to the end.

    Args:
        size: The length to keep; one number, or one for each of `axes`.
        axes: An axis of one sample, or several. Negative ones count from the end.
        pad_if_needed: A sample that is too short is padded on both sides, and not refused.
        fill: The value of that padding; one number, or a dict by field.
        keep_short: A sample that is too short stays as it is, so `size` is a maximum and a ragged axis stays ragged.

    Example:
        >>> transforms = {"grid": sf.CenterCrop(8, axes=(1, 2))}
        >>> batch = next(iter(sf.Loader(sf.Dataset("grids.sf"), 2, transforms=transforms)))
        >>> batch["grid"].shape
        torch.Size([2, 3, 8, 8])
    """

    def __init__(
        self, size: Ints, axes: Ints, *, pad_if_needed: bool = False, fill: Fill = 0, keep_short: bool = False
    ) -> None:
        super().__init__(size, axes, 0, pad_if_needed, fill, keep_short)

    def _apply(self, compiler: Compiler, key: int) -> None:
        for axis, size, _ in self._cuts(compiler):
            move, kept = {"size": size, "short": self._short}, self._kept(compiler.shape[axis], size, 0)
            compiler.move(axis, {"center_crop": move}, kept, fill=self._fill(compiler))


class RandomCrop(_Crop):
    """Keeps a stretch of some axes, from a random start.

    Args:
        size: The length to keep; one number, or one for each of `axes`.
        axes: An axis of one sample, or several. Negative ones count from the end.
        pad: The padding that is first added at both ends; one number, or one for each of `axes`.
        pad_if_needed: A sample that is still too short is put at a random place within padding, and not refused.
        fill: The value of padding; one number, or a dict by field.
        keep_short: A sample that is too short stays as it is, so `size` is a maximum and a ragged axis stays ragged.

    Example:
        >>> transforms = {"grid": sf.RandomCrop(12, axes=(1, 2), pad=2)}
        >>> batch = next(iter(sf.Loader(sf.Dataset("grids.sf"), 2, transforms=transforms)))
        >>> batch["grid"].shape
        torch.Size([2, 3, 12, 12])
    """

    _needs_equal_lengths = True

    def __init__(
        self,
        size: Ints,
        axes: Ints,
        *,
        pad: Ints = 0,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        keep_short: bool = False,
    ) -> None:
        super().__init__(size, axes, pad, pad_if_needed, fill, keep_short)

    def _drawn_axes(self) -> tuple[int, ...]:
        return self.axes

    def _apply(self, compiler: Compiler, key: int) -> None:
        for number, (axis, size, pad) in enumerate(self._cuts(compiler)):
            move = {"size": size, "pad": pad, "short": self._short, "key": key + number}
            kept = self._kept(compiler.shape[axis], size, pad)
            compiler.move(axis, {"random_crop": move}, kept, fill=self._fill(compiler))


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


class RandomRot90(Transform):
    """Turns a square by 0 to 3 quarter turns, each as likely as the others.

    Args:
        axes: The two axes of one sample that are turned. They must be equally long, so crop or resize first.

    Example:
        >>> transforms = {"grid": sf.RandomRot90(axes=(1, 2))}
        >>> batch = next(iter(sf.Loader(sf.Dataset("grids.sf"), 2, transforms=transforms)))
        >>> batch["grid"].shape
        torch.Size([2, 3, 16, 16])
    """

    def __init__(self, axes: Ints = (0, 1)) -> None:
        self.axes: tuple[int, ...] = two_axes(axes)

    def _drawn_axes(self) -> tuple[int, ...]:
        return self.axes

    def _apply(self, compiler: Compiler, key: int) -> None:
        axes, shape = compiler.axes(self.axes), compiler.shape
        if shape[axes[0]] is None or shape[axes[0]] != shape[axes[1]]:
            raise InvalidError(f"axes {self.axes} of a sample of shape {shape} are no square. Crop or resize it first")

        def turns(first: int, rank: int) -> _native.Stage:
            kept = [_native.AxisCut(source, []) for source in range(rank)]
            down, right = kept[first : first + 2]
            up, left = (_native.AxisCut(source, [_native.Move.flip(1, 0)]) for source in (first, first + 1))
            pairs = [down, right], [left, down], [up, left], [right, up]
            return _native.Stage.choice(
                [_native.Cut(kept[:first] + pair + kept[first + 2 :], b"\0") for pair in pairs], key
            )

        compiler.stage([*axes, *range(max(axes) + 1, len(shape))], turns)
