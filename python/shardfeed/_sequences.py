"""Plans `Dataset.sequences`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ._errors import InvalidError
from ._fields import Array, is_ragged
from ._reading import labels
from ._text import integer, quote
from ._view import Axis, Node, Tap, View
from ._windows import derived, resolve_specs

SCAN = 1 << 20


def sequences(view: View, specs: Mapping[str, Any], stride: int, within: str | None) -> View:
    sources = resolve_specs(view, specs, "sequences")
    if any(leaf.centres or leaf.sequenced for leaf in view.leaves):
        raise InvalidError(
            "sequences need consecutive stored rows, and this view's samples are windows or sequences. "
            "Take the sequences once, and first: ds.sequences(...).windows(...)."
        )
    offsets = {name: _offsets(name, source.spec) for name, source in sources.items()}
    for name, source in sources.items():
        if not isinstance(offsets[name], int) and is_ragged(view.fields[source.field]):
            raise InvalidError(
                f"the rows of field {quote(source.field)} vary in size, so they cannot be stacked. "
                "Take single rows of it, each under its own name with sf.From."
            )
    low = min(0, *(int(np.min(rows)) for rows in offsets.values()))
    high = max(0, *(int(np.max(rows)) for rows in offsets.values()))
    stride = integer(stride, "stride", 1)
    bounds = np.concatenate([[0], _breaks(view, within), [len(view)]]).astype(np.int64)
    counts = np.maximum(0, -((high - low - np.diff(bounds)) // stride))
    if not counts.any():
        raise InvalidError(
            f"a sequence needs {high - low + 1} consecutive rows (offsets {low} to {high}), and the longest stretch "
            f"has {np.diff(bounds).max()}. Use nearer offsets."
        )
    node = view.node.runs((bounds[:-1] - low)[counts > 0], counts[counts > 0], stride, spreads=True)
    leaves = tuple(
        replace(
            leaf, taps={n: _stack(leaf.taps[source.field], offsets[n]) for n, source in sources.items()}, sequenced=True
        )
        for leaf in view.leaves
    )
    return derived(view, node, leaves, sources)


def _offsets(name: str, spec: Any) -> int | list[int]:
    what = f"an offset of {quote(name)}"
    if not isinstance(spec, Iterable):
        return integer(0 if spec is None else spec, what)
    if not (rows := [integer(offset, what) for offset in spec]):
        raise InvalidError(f"field {quote(name)} has no offsets. Give at least one, or leave it out with select.")
    return rows


def _stack(tap: Tap, offsets: int | list[int]) -> Tap:
    if isinstance(offsets, int):
        return replace(tap, first_row=offsets)
    first, runs = min(offsets), list[list[int]]()
    for offset in (offset - first for offset in offsets):
        if runs and runs[-1][1] == 1:
            runs[-1][1:] = 2, offset - runs[-1][0]
        elif runs and offset == runs[-1][0] + runs[-1][1] * runs[-1][2]:
            runs[-1][1] += 1
        else:
            runs.append([offset, 1, 1])
    rows = max(offsets) - first + 1
    moves = () if runs == [[0, rows, 1]] else ({"take": runs},)
    return Tap(tap.column, (Axis(0, len(offsets), moves), *tap.axes[1:]), first, rows)


def _breaks(view: View, within: str | None) -> Array:
    """The indices that no sequence may reach from the one before."""
    changes = np.empty(0, np.int64)
    if within is not None:
        values = labels(view, within, "within")
        changes = np.flatnonzero(values[1:] != values[:-1]) + 1
    if (seams := _seams(view.node)) is not None:
        return np.union1d(changes, np.array(seams, np.int64))
    found = [changes]
    for start in range(0, len(view) - 1, SCAN):
        leaves, rows, _ = view.places(np.arange(start, min(start + SCAN + 1, len(view))))
        seam = np.diff(leaves) != 0
        found.append(np.flatnonzero(seam) + start + 1)
        if len(gaps := np.setdiff1d(np.flatnonzero((np.diff(rows) != 1) & ~seam) + start + 1, changes)):
            at = gaps[0] - start
            raise InvalidError(
                f"sequences need consecutive rows, but in this view stored row {rows[at]} follows row {rows[at - 1]}. "
                "Use split(..., shuffle=False) or a slice, or split by= the field that you pass as within=."
            )
    return np.unique(np.concatenate(found))


def _seams(node: Node) -> list[int] | None:
    """Where concatenated parts meet, or None if only a look at every row can tell whether they are consecutive."""
    below = [_seams(child) for child in node.children]
    known = [seams for seams in below if seams is not None]
    if len(known) < len(below):
        return None
    if node.kind in ("rows", "concat"):
        starts = np.cumsum([0, *map(len, node.children)]).tolist()
        return [start + seam for start, seams in zip(starts, known, strict=False) for seam in [0, *seams]]
    if node.kind == "runs" and len(node.arguments[0]) == 1 and node.arguments[2] == 1:
        start = int(node.arguments[0][0])
        return [seam - start for seam in known[0] if start < seam < start + len(node)]
    return None
