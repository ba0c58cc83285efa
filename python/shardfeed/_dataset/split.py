"""Plans `Dataset.split`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real

import numpy as np

from shardfeed import _native
from shardfeed._batch.rows import labels
from shardfeed._errors import InvalidError
from shardfeed._fields import Array
from shardfeed._util.arguments import is_longer
from shardfeed._util.text import brief, quote
from shardfeed._view import Node, View

MOST_PARTS = 1 << 20


def split(view: View, sizes: Sequence[float], seed: int, shuffle: bool, by: str | None) -> list[View]:
    shares = _shares(sizes, len(view))
    if (shuffle or by is not None) and any(leaf.centres or leaf.sequenced for leaf in view.leaves):
        raise InvalidError(
            "neighbouring windows and sequences overlap, so a random split of them would leak training data into "
            "the other parts. Split first, then take windows or sequences of each part."
        )
    if by is not None:
        nodes = _by_group(view, shares, seed if shuffle else None, by)
    elif shuffle:
        nodes = _at_random(view.node, shares, seed)
    else:
        ends = [round(len(view) * math.fsum(shares[:part])) for part in range(len(shares))] + [len(view)]
        nodes = [view.node.take(range(ends[part], ends[part + 1])) for part in range(len(shares))]
    return [replace(view, node=node) for node in nodes]


def permuted(values: Array, count: int, seed: int) -> Array:
    """Where a seeded permutation of `count` things takes these. Unlike NumPy's, it is the same in every release."""
    return np.frombuffer(_native.permute(np.ascontiguousarray(values, np.uint64), count, seed), np.int64)


def _shares(sizes: Sequence[float], total: int) -> list[float]:
    listed = isinstance(sizes, Sequence) or (isinstance(sizes, np.ndarray) and sizes.ndim == 1)
    values = list(sizes) if listed and not is_longer(sizes, MOST_PARTS) else []
    if values and all(isinstance(size, Real) and 0 <= size < 2**63 for size in values):
        counts = all(isinstance(size, Integral) for size in values) and sum(values) == total > 0
        if counts or math.isclose(sum(values), 1, abs_tol=1e-6):
            return [float(size) / math.fsum(values) for size in values]
    raise InvalidError(
        f"cannot split into {brief(sizes)}. Give fractions that add up to 1, such as [0.9, 0.1], "
        f"or counts that add up to {total}."
    )


def _at_random(rows: Node, shares: list[float], seed: int, level: int = 0) -> list[Node]:
    """Halves the list of parts again and again. `level` numbers those forks as a heap does."""
    if len(shares) == 1:
        return [rows]
    half = len(shares) // 2
    share = math.fsum(shares[:half]) / (math.fsum(shares) or 1)
    first, second = (Node("pick", (rows,), (share, seed, level, others)) for others in (False, True))
    return _at_random(first, shares[:half], seed, 2 * level + 1) + _at_random(
        second, shares[half:], seed, 2 * level + 2
    )


def _by_group(view: View, shares: list[float], seed: int | None, by: str) -> list[Node]:
    _, first, groups, counts = np.unique(
        labels(view, by, "by"), return_index=True, return_inverse=True, return_counts=True
    )
    wanted = [share > 0 for share in shares]
    if len(counts) < sum(wanted):
        raise InvalidError(
            f"field {quote(by)} has {len(counts)} different values, too few for {sum(wanted)} parts. Split by another."
        )
    order = np.argsort(first) if seed is None else permuted(np.arange(len(counts)), len(counts), seed)
    # A group goes to the part that holds its middle, but no part that has a share is left empty.
    middles = np.cumsum(counts[order]) - counts[order] / 2
    part_of, start = np.empty(len(counts), np.int64), 0
    for part in range(len(shares)):
        end = int(np.searchsorted(middles, len(view) * math.fsum(shares[: part + 1]))) if wanted[part] else start
        end = min(max(end, start + wanted[part]), len(counts) - sum(wanted[part + 1 :]))
        part_of[order[start:end]], start = part, end
    return [view.node.take(np.flatnonzero(part_of[groups] == part)) for part in range(len(shares))]
