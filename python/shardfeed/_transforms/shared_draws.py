"""Checks that fields which share a random crop or flip stay aligned under it."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from shardfeed._errors import InvalidError
from shardfeed._fields import Shape
from shardfeed._util.text import quote
from shardfeed._util.warn import warn

from .base import Transform

MOST_PAIRINGS = 1000
# Axes of one field, and the axes of another that stand for the same directions.
Pairing = tuple[tuple[int, ...], tuple[int, ...]]


class RandomUse(NamedTuple):
    """A random transform as one field meets it."""

    field: str
    shape: Shape
    axes: list[int]
    transform: Transform
    # Those that the field has been through.
    before: list[Transform]

    @property
    def lengths(self) -> list[int | None]:
        """Those of `axes`."""
        return [self.shape[axis] for axis in self.axes]


def check_shapes(first: RandomUse, second: RandomUse) -> None:
    """Raises `InvalidError`, worded to follow the name of the second field."""
    own, other = second.lengths, first.lengths
    if second.transform._needs_equal_lengths and any(m and n and m != n for m, n in zip(own, other, strict=True)):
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
