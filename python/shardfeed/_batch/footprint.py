"""How much of the page cache a view's fields would take."""

import mmap
from dataclasses import dataclass
from typing import Any

from shardfeed import _native
from shardfeed._view import View

PAGE = mmap.PAGESIZE


@dataclass
class Group:
    """Fields that read the same stored columns."""

    # Their numbers in the view.
    fields: list[int]
    # Bytes of page cache to hold all of them.
    footprint: int
    # The same if no sample shared a page with another. That is so for a part of a shuffled subset.
    unshared: int


def _is_unordered(view: View) -> bool:
    is_permuted = any(leaf.packing and leaf.packing.seed is not None for leaf in view.leaves)
    return is_permuted or any(node.kind == "table" for node in view.node.walk())


def _is_scattered(view: View) -> bool:
    """Whether neighbouring samples may lie apart."""
    for node in view.node.walk():
        strided = node.kind == "runs" and node.arguments[2] != 1 and not node.spreads
        if strided or node.kind == "pick" or (node.kind == "pack" and node.arguments[0].whole):
            return True
    return _is_unordered(view)


def _is_dense(view: View) -> bool:
    """Whether most of what lies around a sample will be read too."""
    most = all(2 * rows >= leaf.store.rows for rows, leaf in zip(view.node.reach(), view.leaves, strict=True))
    return not _is_scattered(view) or (most and not _is_unordered(view))


def groups(view: View) -> dict[Any, Group]:
    """Smallest first. Views of the same samples have the same keys."""
    found: dict[Any, Group] = {}
    reach = view.node.reach()
    slack = PAGE if _is_scattered(view) else 0
    unordered = _is_unordered(view)
    for number, name in enumerate(view.fields):
        columns = [(leaf.store.id, leaf.selections[name].column) for leaf in view.leaves]
        key = (len(view), *columns)
        if key not in found:
            sizes: dict[Any, int] = {}
            touched = dict.fromkeys(columns, 0)
            for leaf, rows, column in zip(view.leaves, reach, columns, strict=True):
                sizes[column] = leaf.store.native.stored_bytes(leaf.selections[name].column)
                touched[column] += sizes[column] * rows // max(1, leaf.store.rows) + slack * rows
            footprint = sum(min(touched[column], size) for column, size in sizes.items())
            found[key] = Group([], footprint, sum(touched.values()) if unordered else footprint)
        found[key].fields.append(number)
    return dict(sorted(found.items(), key=lambda item: item[1].footprint))


def to_native(view: View, groups: dict[Any, Group]) -> _native.Footprint:
    return _native.Footprint(
        [_native.FieldGroup(group.fields, group.footprint, group.unshared) for group in groups.values()],
        list(map(view.sample_bytes, view.fields)),
        is_scattered=_is_scattered(view),
        is_dense=_is_dense(view),
    )
