"""Plans `Dataset.sequences`."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from shardfeed._batch.rows import labels
from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._fields import Array, is_ragged
from shardfeed._util.arguments import integer
from shardfeed._util.text import brief, quote
from shardfeed._util.warn import warn
from shardfeed._view import Axis, Selection, View

from .gaps import time_breaks
from .windows import derived, resolve_specs

SCAN = 1 << 20
# Offsets taken from an iterator, which may never end.
MOST_DRAWN = 1 << 18
Offsets = int | range | list[int]


def sequences(
    view: View, specs: Mapping[str, Any], stride: int, within: str | None, time: str | None, step: Any
) -> View:
    if time is None and step is not None:
        raise InvalidError(
            "step= is the difference between two rows' times, so it needs time=, the name of their field."
        )
    sources = resolve_specs(view, specs, "sequences")
    if any(leaf.centres or leaf.sequenced or leaf.packing for leaf in view.leaves):
        raise InvalidError(
            "sequences need consecutive stored rows, and this view's samples are windows, sequences or packed. "
            "Take the sequences once, and first: ds.sequences(...).windows(...)."
        )
    offsets = {name: _offsets(name, source.spec) for name, source in sources.items()}
    for name, source in sources.items():
        if source.field != time and not isinstance(offsets[name], int) and is_ragged(view.fields[source.field]):
            raise InvalidError(
                f"the rows of field {quote(source.field)} vary in size, so they cannot be stacked. "
                "Take single rows of it, each under its own name with sf.From."
            )
    ends = [0, *(end for rows in offsets.values() for end in _ends(rows))]
    low, high = min(ends), max(ends)
    stride = integer(stride, "stride", 1)
    bounds = np.concatenate([[0], _breaks(view, within, time, step), [len(view)]]).astype(np.int64)
    counts = np.maximum(0, -((min(high - low, len(view)) - np.diff(bounds)) // stride))
    if not counts.any():
        raise InvalidError(
            f"a sequence needs {high - low + 1} consecutive rows (offsets {low} to {high}), and the longest stretch "
            f"has {np.diff(bounds).max()}. Use nearer offsets{'' if time is None else ', or check step='}."
        )
    node = view.node.runs((bounds[:-1] - low)[counts > 0], counts[counts > 0], stride, spreads=True)
    leaves = tuple(
        replace(
            leaf,
            selections={n: _stack(leaf.selections[source.field], offsets[n]) for n, source in sources.items()},
            sequenced=True,
        )
        for leaf in view.leaves
    )
    return derived(view, node, leaves, sources)


def _offsets(name: str, spec: Any) -> Offsets:
    what = f"an offset of {quote(name)}"
    if not isinstance(spec, Iterable) or getattr(spec, "ndim", 1) == 0:
        return integer(0 if spec is None else spec, what)
    if isinstance(spec, str | bytes | Mapping):
        raise WrongTypeError(f"the offsets of {quote(name)} must be an integer, a range or a list, not {brief(spec)}.")
    rows: range | list[int]
    if isinstance(spec, range):
        rows = spec
    else:
        rows = [integer(offset, what) for offset in (spec if isinstance(spec, Sized) else islice(spec, MOST_DRAWN + 1))]
        if len(rows) > MOST_DRAWN and not isinstance(spec, Sized):
            raise InvalidError(f"the offsets of {quote(name)} go on past {MOST_DRAWN:,}. Give a range or a list.")
    if not rows:
        raise InvalidError(f"field {quote(name)} has no offsets. Give at least one, or leave it out with select.")
    return rows


def _ends(offsets: Offsets) -> tuple[int, int]:
    """The least and the greatest, without a walk through a range."""
    some = (
        [offsets] if isinstance(offsets, int) else [offsets[0], offsets[-1]] if isinstance(offsets, range) else offsets
    )
    return min(some), max(some)


def _runs(offsets: range | list[int], first: int) -> list[list[int]]:
    """Each is a start, counted from `first`, a length and a step."""
    if isinstance(offsets, range):
        return [[offsets[0] - first, len(offsets), offsets.step if len(offsets) > 1 else 1]]
    runs = list[list[int]]()
    for offset in (offset - first for offset in offsets):
        if runs and runs[-1][1] == 1:
            runs[-1][1:] = 2, offset - runs[-1][0]
        elif runs and offset == runs[-1][0] + runs[-1][1] * runs[-1][2]:
            runs[-1][1] += 1
        else:
            runs.append([offset, 1, 1])
    return runs


def _stack(selection: Selection, offsets: Offsets) -> Selection:
    if isinstance(offsets, int):
        return replace(selection, first_row=offsets)
    first, last = _ends(offsets)
    runs, rows = _runs(offsets, first), last - first + 1
    moves = () if runs == [[0, rows, 1]] else ({"take": runs},)
    return Selection(selection.column, (Axis(0, len(offsets), moves), *selection.axes[1:]), first, rows)


def _breaks(view: View, within: str | None, time: str | None, step: Any) -> Array:
    """The indices that no sequence may reach from the one before."""
    changes = np.empty(0, np.int64)
    if within is not None:
        values = labels(view, within, "within")
        changes = np.flatnonzero(values[1:] != values[:-1]) + 1
        if time is not None and len(changes) > 2 * len(view.leaves) * len(np.unique(values[changes])):
            warn(
                f"the rows of each {quote(within)} lie in many separate stretches, and no sequence crosses from one to "
                f"the next. Sort the table by {quote(within)} and then by {quote(time)} before converting it."
            )
    restarts, holes = [changes], [np.empty(0, np.int64)]
    for seams, jumps in _jumps(view):
        restarts.append(seams)
        if time is not None:
            holes.append(jumps)
        elif len(gaps := np.setdiff1d(jumps, changes)):
            before, after = view.locations(np.array([gaps[0] - 1, gaps[0]])).rows
            raise InvalidError(
                f"sequences need consecutive rows, but in this view stored row {after} follows row {before}. "
                "Use split(..., shuffle=False) or a slice, or split by= the field that you pass as within=. "
                "If that is a gap in time, pass time=."
            )
    if time is None:
        return np.unique(np.concatenate(restarts))
    return time_breaks(view, time, step, within, np.concatenate(restarts), np.concatenate(holes))


def _jumps(view: View) -> Iterator[tuple[Array, Array]]:
    """Some at a time: the indices where a part of a `concat` starts, and the others that are not the next stored row."""
    if (seams := view.node.seams()) is not None:
        yield np.array(seams, np.int64), np.empty(0, np.int64)
        return
    for start in range(0, len(view) - 1, SCAN):
        leaves, rows, _ = view.locations(np.arange(start, min(start + SCAN + 1, len(view))))
        seam = np.diff(leaves) != 0
        yield np.flatnonzero(seam) + start + 1, np.flatnonzero((np.diff(rows) != 1) & ~seam) + start + 1
