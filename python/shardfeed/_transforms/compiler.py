"""Compiles a selection and its transforms into as few passes over a sample as give the same values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardfeed import _native
from shardfeed._errors import InvalidError
from shardfeed._fields import Array, Field, Shape, is_string
from shardfeed._view import Axis, Move, Selection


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

    def scales(self) -> list[_Scale]:
        return [step for step in self.steps if isinstance(step, _Scale)]

    def stages(self) -> list[_native.Stage]:
        stages = [_native.Stage.cast(step) if isinstance(step, str) else self._scaling(step) for step in self.steps]
        if all(axis.source == place and not axis.moves for place, axis in enumerate(self.axes)):
            return stages
        cut = [_native.AxisCut(axis.source, list(map(_native_move, axis.moves))) for axis in self.axes]
        return [_native.Stage.cut(cut), *stages]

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

    def __init__(self, selection: Selection, field: Field) -> None:
        self._selection, self._stored = selection, field
        self._passes = [_Pass(list(selection.axes), [])]
        self.dtype = field.dtype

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

    def stored_varying(self, axis: int) -> int | None:
        """If an axis of the sample varies: its number among the varying axes that the field had at first."""
        place = self._places()[axis]
        if self._passes[-1].axes[place].size is None:
            for each in reversed(self._passes):
                place = each.axes[place].source
            return [axis.source for axis in self._selection.axes if axis.size is None].index(place)
        return None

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
        whole = [moved.get(place, place) for place in range(len(last.axes))]
        last.axes = [last.axes[place] for place in whole]
        for scale in last.scales():
            scale.parameters = scale.parameters.transpose(0, *(1 + place for place in whole))

    def move(self, axis: int, move: Move, size: int | None, *, pads: bool = False) -> None:
        """Cuts along an axis. That joins the last pass unless doing it before that pass's scaling would show."""
        last, place = self._passes[-1], self._places()[axis]
        if any(pads or scale.parameters.shape[1 + place] > 1 for scale in last.scales()):
            last = _Pass([Axis(source, old.size, shown=old.shown) for source, old in enumerate(last.axes)], [])
            self._passes.append(last)
        last.axes[place] = replace(last.axes[place], size=size, moves=(*last.axes[place].moves, move))

    def finish(self, pad: bytes) -> _native.Transform:
        """`pad` is the element that fills out a ragged sample."""
        axes = self._passes[-1].axes
        varying = [place for place, axis in enumerate(axes) if axis.size is None]
        return _native.Transform(
            self._stored.dtype.name,
            [stage for each in self._passes for stage in each.stages()],
            varying=[1] if is_string(self._stored) else varying,
            hidden=[place for place, axis in enumerate(axes) if not axis.shown],
            pad=pad,
        )
