"""Compiles a selection and its transforms into as few passes over a sample as give the same values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardfeed import _native
from shardfeed._errors import InvalidError
from shardfeed._fields import Array, Field, Shape, is_float, is_string
from shardfeed._view import Axis, Move, Selection

_ZERO = b"\0"


@dataclass
class _Scale:
    # What to subtract, multiply by and add, stacked; then one axis per axis of the pass.
    parameters: Array
    nan: float | None


@dataclass
class _Pass:
    """A cut, then steps on each element: a cast (the type's name) or a scaling."""

    axes: list[Axis]
    steps: list[str | _Scale]
    # The element that the cut pads with, as its bytes, or as one if they are all 0.
    fill: bytes = _ZERO
    # A stage of another kind that comes after it.
    then: _native.Stage | None = None

    def following(self) -> "_Pass":
        """A pass that takes this one's output as it is."""
        return _Pass([Axis(source, old.size, shown=old.shown) for source, old in enumerate(self.axes)], [])

    def reorder(self, places: list[int]) -> None:
        self.axes = [self.axes[place] for place in places]
        for scale in self.scales():
            scale.parameters = scale.parameters.transpose(0, *(1 + place for place in places))

    def scales(self) -> list[_Scale]:
        return [step for step in self.steps if isinstance(step, _Scale)]

    def stages(self) -> list[_native.Stage]:
        stages = [_native.Stage.cast(step) if isinstance(step, str) else self._scaling(step) for step in self.steps]
        stages += [self.then] if self.then else []
        if all(axis.source == place and not axis.moves for place, axis in enumerate(self.axes)):
            return stages
        cut = [_native.AxisCut(axis.source, list(map(_native_move, axis.moves))) for axis in self.axes]
        return [_native.Stage.cut(_native.Cut(cut, self.fill)), *stages]

    def _scaling(self, scale: _Scale) -> _native.Stage:
        used = [axis for axis, size in enumerate(scale.parameters.shape[1:]) if size > 1] or [0]
        first, end = used[0], used[-1] + 1
        sizes = [axis.size or 0 for axis in self.axes[first:end]] if scale.parameters[0].size > 1 else [1]
        if 0 in sizes:
            raise InvalidError("its parameters differ on both sides of a ragged axis. Permute those axes together")
        tables = np.broadcast_to(scale.parameters.reshape(3, *scale.parameters.shape[1 + first : 1 + end]), (3, *sizes))
        subtract, multiply, add = tables.reshape(3, -1).tolist()
        return _native.Stage.scale(end, subtract, multiply, add, scale.nan)


def _native_move(move: Move) -> _native.Move:
    ((kind, arguments),) = move.items()
    if kind == "take":
        return _native.Move.take([_native.Run(*run) for run in arguments])
    made: _native.Move = getattr(_native.Move, kind)(**arguments)
    return made


class Compiler:
    """A sample so far. Transforms add to it, and raise `InvalidError` with a cause and a remedy if they cannot."""

    def __init__(self, name: str, selection: Selection, field: Field, *, is_mask: bool) -> None:
        self.name, self.is_mask, self._stored = name, is_mask, field
        self._passes = [_Pass(list(selection.axes), [])]
        self.dtype = field.dtype
        # Whether the third axis from the end is to lie last in memory.
        self.channels_last = False

    @property
    def is_scaled(self) -> bool:
        return any(each.scales() for each in self._passes)

    @property
    def is_cast_to_float(self) -> bool:
        return self._stored.dtype.kind in "iu" and is_float(self.dtype)

    @property
    def shape(self) -> Shape:
        return tuple(axis.size for axis in self._passes[-1].axes if axis.shown)

    def axes(self, axes: tuple[int, ...]) -> list[int]:
        """Checks axes of the sample, and counts them from the front."""
        rank = len(self.shape)
        if not all(-rank <= axis < rank for axis in axes) or len({axis % rank for axis in axes}) < len(axes):
            raise InvalidError(
                f"{axes} are not different axes of a sample of shape {self.shape}. Leave out the batch axis"
            )
        return [axis % rank for axis in axes]

    def _places(self) -> list[int]:
        return [place for place, axis in enumerate(self._passes[-1].axes) if axis.shown]

    def cast(self, dtype: np.dtype[Any]) -> None:
        if dtype != self.dtype:
            self._passes[-1].steps.append(dtype.name)
            self.dtype = dtype

    def scale(self, subtract: Array, multiply: Array, add: Array, nan: float | None) -> None:
        parameters, shape = np.stack(np.broadcast_arrays(subtract, multiply, add)), self.shape
        given = parameters.shape[1:]
        if len(given) > len(shape) or any(
            n not in (1, size) for n, size in zip(given[::-1], shape[::-1], strict=False)
        ):
            raise InvalidError(
                f"parameters of shape {given} do not broadcast against a sample of shape {shape}. Give them axes of "
                "length 1 where they are constant, as stats(channel_axis=...) does"
            )
        sizes = [1] * len(self._passes[-1].axes)
        for place, size in zip(self._places()[::-1], given[::-1], strict=False):
            sizes[place] = size
        self._passes[-1].steps.append(_Scale(parameters.reshape(3, *sizes), nan))

    def permute(self, order: list[int]) -> None:
        last, places = self._passes[-1], self._places()
        moved = {place: places[source] for place, source in zip(places, order, strict=True)}
        last.reorder([moved.get(place, place) for place in range(len(last.axes))])

    def add_axis(self) -> None:
        """Puts an axis of length 1 in front."""
        last = self._passes[-1]
        if all(axis.shown for axis in last.axes):
            raise InvalidError("it is a sequence of rows, not an image. Leave this out")
        last.reorder(sorted(range(len(last.axes)), key=lambda place: last.axes[place].shown))
        last.axes[0] = replace(last.axes[0], shown=True)

    def move(self, axis: int, move: Move, size: int | None, *, fill: bytes | None = None) -> None:
        """Cuts along an axis, and may pad with the element `fill`.

        That joins the last pass unless doing it before that pass's steps would show, or the pass pads otherwise.
        """
        last, place = self._passes[-1], self._places()[axis]
        fill = fill and (fill if any(fill) else _ZERO)
        is_scaled = any(fill or scale.parameters.shape[1 + place] > 1 for scale in last.scales())
        is_cast = fill not in (None, _ZERO) and last.steps
        if is_scaled or is_cast or (fill not in (None, last.fill) and any(each.moves for each in last.axes)):
            last = last.following()
            self._passes.append(last)
        last.fill = fill or last.fill
        last.axes[place] = replace(last.axes[place], size=size, moves=(*last.axes[place].moves, move))

    def stage(self, axes: list[int], make: Callable[[int, int], _native.Stage], sizes: Shape = ()) -> None:
        """Runs a stage that is a pass by itself, on the sample with these `axes` moved to its end, and moves them back.

        `make` gets the place of the first of them, and the number of all. The first few then have these `sizes`.
        """
        last, places = self._passes[-1], [self._places()[axis] for axis in axes]
        order = [place for place in range(len(last.axes)) if place not in places] + places
        last.reorder(order)
        first = len(order) - len(places)
        last.then = make(first, len(order))
        following = last.following()
        for place, size in enumerate(sizes, first):
            following.axes[place] = replace(following.axes[place], size=size)
        following.reorder([order.index(place) for place in range(len(order))])
        self._passes.append(following)

    def finish(self, pad: bytes) -> _native.Transform:
        """`pad` is the element that fills out a ragged sample."""
        if self.channels_last:
            rank = len(self.shape)
            if self.shape[-3] is None:
                raise InvalidError("channels_last needs the channels to stay the third axis from the end. Leave it out")
            self.permute([*range(rank - 3), rank - 2, rank - 1, rank - 3])
        axes = self._passes[-1].axes
        varying = [place for place, axis in enumerate(axes) if axis.size is None]
        return _native.Transform(
            self._stored.dtype.name,
            [stage for each in self._passes for stage in each.stages()],
            varying=[1] if is_string(self._stored) else varying,
            hidden=[place for place, axis in enumerate(axes) if not axis.shown],
            pad=pad,
        )
