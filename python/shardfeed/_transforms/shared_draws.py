"""Checks that fields which share a random crop or flip stay aligned under it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from shardfeed import _native
from shardfeed._errors import InvalidError
from shardfeed._fields import Array, Field, Shape
from shardfeed._util.text import quote
from shardfeed._util.warn import warn
from shardfeed._view import Axis, Leaf, View

from .compiler import Compiler

CHUNK = 1 << 16
MOST_PAIRINGS = 1000
# Axes of one field, and the axes of another that stand for the same directions.
Pairing = tuple[tuple[int, ...], tuple[int, ...]]


class RandomUse(NamedTuple):
    """A random transform as one field meets it."""

    field: str
    shape: Shape
    axes: list[int]
    # For each of `axes`, its number among the field's varying axes as they are stored, if it still varies.
    varying: list[int | None]
    crops: bool


def check_shapes(first: RandomUse, second: RandomUse) -> None:
    """Raises `InvalidError`, worded to follow the name of the second field."""
    own, other = ([use.shape[axis] for axis in use.axes] for use in (second, first))
    if second.crops and own != other:
        raise InvalidError(f"it is {own} long on those axes and {quote(first.field)} is {other}. Crop them apart")
    a, b = sorted((first, second), key=lambda use: len(use.shape))
    pairings = list(_pairings(len(a.shape), len(b.shape)))
    lengths = {(x, y): [(a.shape[i], b.shape[j]) for i, j in zip(x, y, strict=True)] for x, y in pairings}
    equal = [each for each in pairings if all(m == n for m, n in lengths[each])]
    if len(a.shape) == len(b.shape):
        # Only channels first beside channels last can go wrong here.
        alike = any(x == y and _are_scaled(lengths[x, y], rounded=True) for x, y in pairings)
        likely, named = [] if alike else equal, []
    else:
        moved = set(zip(a.axes, b.axes, strict=True))
        named = [(x, y) for x, y in pairings if moved <= set(zip(x, y, strict=True))]
        likely = equal or [each for each in pairings if len(a.shape) > 1 and _are_scaled(lengths[each], rounded=True)]
    if not likely or set(likely) & set(named):
        return
    shapes = (
        f"{quote(a.field)} has shape {a.shape} and {quote(b.field)} has {b.shape}, so axes {list(likely[0][0])} of the "
        f"one match axes {list(likely[0][1])} of the other, but the draws go to axes {a.axes} and {b.axes}"
    )
    remedy = "Count the axes from the end at which the shapes agree, or Permute one field first"
    if not any(_are_scaled(lengths[each], rounded=False) for each in named):
        raise InvalidError(f"{shapes}. {remedy}")
    warn(f"a shared random transform may misalign two fields: {shapes}. {remedy}, unless they differ in resolution.")


def _pairings(fewer: int, more: int) -> Iterator[Pairing]:
    """The ways in which samples with these numbers of axes may lie on one grid, with channels beside it."""
    if fewer < more and math.comb(more, fewer) <= MOST_PAIRINGS:
        yield from ((tuple(range(fewer)), axes) for axes in combinations(range(more), fewer))
    elif fewer == more > 2:
        grids = tuple(range(fewer - 1)), tuple(range(1, fewer))
        yield from ((x, y) for x in grids for y in grids)


def _are_scaled(lengths: list[tuple[int | None, int | None]], *, rounded: bool) -> bool:
    """Whether one factor takes the first of each pair to the second, as between two resolutions."""
    if any((m is None) != (n is None) for m, n in lengths):
        return False
    fixed = [(m, n) for m, n in lengths if m and n]
    if sum(m - n for m, n in fixed) > 0:
        fixed = [(n, m) for m, n in fixed]
    if not rounded:
        return len({n / m for m, n in fixed}) <= 1 and all(n % m == 0 for m, n in fixed)
    return max(((m - 1) / n for m, n in fixed), default=0) < min(((m + 1) / n for m, n in fixed), default=1)


def check_rows(view: View, pairs: Sequence[tuple[RandomUse, RandomUse]]) -> None:
    """Refuses a sample whose fields differ in length on a ragged axis that they are cropped on together."""
    compared = [
        (first.field, i, second.field, j)
        for first, second in pairs
        for i, j in zip(first.varying, second.varying, strict=True)
        if first.crops and i is not None and j is not None
    ]
    if not compared:
        return
    node = view.node
    while node.kind == "windows":  # all windows of a row have its lengths
        node = node.children[0]
    names = dict.fromkeys(name for first, _, second, _ in compared for name in (first, second))
    for start, lengths in _lengths(replace(view.select(*names), node=node)):
        for first, i, second, j in compared:
            if len(unequal := np.flatnonzero(lengths[first][:, i] != lengths[second][:, j])):
                at = int(unequal[0])
                raise InvalidError(
                    f"cannot apply one RandomCrop to the fields {quote(first)} and {quote(second)}: in sample "
                    f"{(start + at) * len(view) // len(node)} they are {lengths[first][at, i]} and "
                    f"{lengths[second][at, j]} long on a cropped axis, so the crops would not match. "
                    "Crop them apart, or leave such samples out with subset."
                )


def _lengths(view: View) -> Iterator[tuple[int, dict[str, Array]]]:
    """The varying axes' lengths, for a stretch of samples at a time. It takes no rows, and so reads no values."""
    no_rows = Axis(0, 0, ({"take": []},), shown=False)

    def source(leaf: Leaf, name: str, field: Field) -> tuple[_native.Store, int, _native.Recipe]:
        selection = leaf.selections[name]
        compiler = Compiler(replace(selection, axes=(no_rows, *selection.axes[1:])), field)
        return leaf.store.native, selection.column, _native.Recipe(compiler.to_json(bytes(field.dtype.itemsize)))

    sources = [[source(leaf, name, field) for leaf in view.leaves] for name, field in view.fields.items()]
    reader = _native.Feed(view.node.native, sources, False)
    for start in range(0, len(view), CHUNK):
        indices = np.arange(start, min(start + CHUNK, len(view)), dtype=np.uint64)
        found = {name: np.empty((len(indices), f.shape.count(None)), np.int64) for name, f in view.fields.items()}
        reader.read(indices, [buffer for lengths in found.values() for buffer in (bytearray(), lengths)])
        yield start, found
