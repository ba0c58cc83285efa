"""What a loader refuses when it is made, because it would go wrong only at some later sample."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from shardfeed._batch.reader import BatchReader
from shardfeed._batch.rows import length_chunks
from shardfeed._errors import InvalidError
from shardfeed._fields import Array
from shardfeed._transforms.shared_draws import RandomUse
from shardfeed._util.text import quote
from shardfeed._view import View


def _lengths(use: RandomUse, indices: Array, ragged: Mapping[str, Array]) -> Array:
    """A row for each sample, with its lengths on the axes that are drawn on."""
    shapes = np.tile([size or 0 for size in use.shape], (len(indices), 1))
    if None in use.shape:
        shapes[:, [size is None for size in use.shape]] = ragged[use.field]
    return shapes[:, use.axes]


def check_rows(view: View, pairs: Sequence[tuple[RandomUse, RandomUse]]) -> None:
    """Refuses a sample whose fields differ in length on a ragged axis that they are cropped on together."""
    node = view.node
    while node.kind == "windows":  # all windows of a row have its lengths
        node = node.children[0]
    for uses in pairs:
        first, second = uses
        if not (first.transform._needs_equal_lengths and None in first.lengths + second.lengths):
            continue
        readers = [BatchReader(replace(view, node=node), {use.field: use.before}, only=[use.field]) for use in uses]
        for (indices, own), (_, others) in zip(*map(length_chunks, readers), strict=True):
            one, other = _lengths(first, indices, own), _lengths(second, indices, others)
            for at, axis in np.argwhere(one != other)[:1].tolist():
                raise InvalidError(
                    f"cannot apply one {type(first.transform).__name__} to the fields {quote(first.field)} and "
                    f"{quote(second.field)}: in sample {int(indices[at]) * len(view) // len(node)} they are {one[at, axis]} "
                    f"and {other[at, axis]} long on a cropped axis, so the crops would not match. "
                    "Crop them apart, Resize both to one size first, or leave such samples out with subset."
                )
