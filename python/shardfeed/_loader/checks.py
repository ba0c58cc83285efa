"""What a loader refuses when it is made, because it would go wrong only at some later sample."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardfeed._batch.reader import BatchReader
from shardfeed._errors import InvalidError
from shardfeed._transforms.shared_draws import RandomUse
from shardfeed._util.text import quote
from shardfeed._view import View

CHUNK = 1 << 16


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
    reader = BatchReader(replace(view.select(*names), node=node))
    for start in range(0, len(node), CHUNK):
        lengths = reader.lengths(np.arange(start, min(start + CHUNK, len(node))))
        for first, i, second, j in compared:
            if len(unequal := np.flatnonzero(lengths[first][:, i] != lengths[second][:, j])):
                at = int(unequal[0])
                raise InvalidError(
                    f"cannot apply one RandomCrop to the fields {quote(first)} and {quote(second)}: in sample "
                    f"{(start + at) * len(view) // len(node)} they are {lengths[first][at, i]} and "
                    f"{lengths[second][at, j]} long on a cropped axis, so the crops would not match. "
                    "Crop them apart, or leave such samples out with subset."
                )
