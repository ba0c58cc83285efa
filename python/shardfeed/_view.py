"""What a `Dataset` is inside: index arithmetic (`Node`) over stored datasets (`Leaf`). All of it pickles small."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from . import _native
from ._fields import Array, Field, is_ragged, unit_bytes
from ._storage.meaning import Meaning, merged, stored_meanings
from ._storage.store import Store
from ._util.cached import cached_property

# The name of a method of `_native.Move`, and its arguments. Saved states hash these, so they must never change.
Move = dict[str, Any]
# The most samples that `_native.IndexMap` takes.
MOST_SAMPLES = 2**62


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A node of `_native.IndexMap`: the name of the method that makes it, its children and its arguments.

    A view that was built in a loop is as deep as the loop was long, so nothing may recurse over nodes.
    """

    kind: Literal["rows", "runs", "table", "pick", "windows", "concat", "pack"]
    children: tuple["Node", ...]
    arguments: tuple[Any, ...]
    # Whether a sample also reads the rows around its own.
    spreads: bool = False

    def __post_init__(self) -> None:
        for child in self.children:
            len(child)  # from here on, this node's length and map need no look further down than its parts

    @cached_property
    def native(self) -> _native.IndexMap:
        if self.kind == "rows":
            return _native.IndexMap(*self.arguments)
        if self.kind == "pack":
            packing: Packing = self.arguments[0]
            return packing.native.map()
        if self.kind == "concat":
            return _native.IndexMap.concat([part.native for part in self._parts()])
        made: _native.IndexMap = getattr(self.children[0].native, self.kind)(*self.arguments)
        return made

    def _parts(self) -> Iterator["Node"]:
        """Of nested concatenations, which Rust gets as one, so that it finds a sample's part in one step."""
        pending = [self]
        while pending:
            node = pending.pop()
            if node.kind != "concat":
                yield node
                continue
            # If every turn of a loop kept its own list of parts, memory would grow with the square of their number.
            vars(node).pop("native", None)
            pending += reversed(node.children)

    @cached_property
    def _length(self) -> int:
        if self.kind == "concat" and (total := sum(map(len, self.children))) <= MOST_SAMPLES:
            return total
        return len(self.native)

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> tuple[Any, ...]:
        numbers: dict[Node, int] = {}
        entries: list[tuple[Any, ...]] = []
        for node in reversed(list(self.walk())):  # children before their parents
            if node not in numbers:
                numbers[node] = len(entries)
                entries.append((node.kind, [numbers[child] for child in node.children], node.arguments, node.spreads))
        return _from_entries, (entries,)

    def runs(self, starts: Any, counts: Any, step: int, *, spreads: bool = False) -> "Node":
        return Node("runs", (self,), (np.array(starts, np.uint64), np.array(counts, np.uint64), step), spreads)

    def take(self, indices: Array | range) -> "Node":
        """The indices must be in range. Evenly spaced ones need no table."""
        if isinstance(indices, range):
            return self.runs([indices.start if indices else 0], [len(indices)], indices.step if len(indices) > 1 else 1)
        steps = np.diff(indices.astype(np.int64))
        if len(indices) > 1 and (steps == steps[0]).all():
            return self.runs(indices[:1], [len(indices)], int(steps[0]))
        return Node("table", (self,), (np.array(indices, np.uint64),))

    def walk(self) -> Iterator["Node"]:
        """Each node before its children, and those in order."""
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += reversed(node.children)

    def reach(self) -> list[int]:
        """For each leaf, at most how many of its stored rows are read; under a packing, about how many."""
        found, pending = [], [(self, MOST_SAMPLES)]
        while pending:
            node, most = pending.pop()
            if not (node.spreads or node.kind == "windows"):
                most = min(most, len(node))
            if node.kind == "pack":
                most = -(-most * len(node.children[0]) // max(1, len(node)))
            if not node.children:
                found.append(most)
            pending += [(child, most) for child in reversed(node.children)]
        return found

    def seams(self) -> list[int] | None:
        """Where concatenated parts meet, or None if only a look at every row can tell whether they are consecutive."""
        found = set()
        # Each node with the index here of its first sample, and the stretch that the slices above it leave.
        pending = [(self, 0, 0, len(self))]
        while pending:
            node, first, low, high = pending.pop()
            if node.kind == "runs" and len(node.arguments[0]) == 1 and node.arguments[2] == 1:
                start = int(node.arguments[0][0])
                pending.append((node.children[0], first - start, max(low, first), min(high, first + len(node))))
            elif node.kind == "concat":
                for child in node.children:
                    if low < first < high:
                        found.add(first)
                    pending.append((child, first, low, high))
                    first += len(child)
            elif node.kind != "rows":
                return None
        return sorted(found)


def _from_entries(entries: list[tuple[Any, list[int], tuple[Any, ...], bool]]) -> Node:
    """Pickles name this. Each entry gives its children as the numbers of earlier entries."""
    nodes: list[Node] = []
    for kind, children, arguments, spreads in entries:
        nodes.append(Node(kind, tuple(nodes[number] for number in children), arguments, spreads))
    return nodes[-1]


class Documents(NamedTuple):
    """The arguments of `_native.DocumentSource`."""

    store: Store
    column: int
    first_row: int


@dataclass(frozen=True, eq=False)
class Packing:
    """The arguments of `_native.Packing`. Each process that reads the rows works them out for itself."""

    node: Node
    # By leaf.
    documents: tuple[Documents, ...]
    length: int
    whole: bool
    eos: bool
    seed: int | None

    @cached_property
    def native(self) -> _native.Packing:
        sources = [_native.DocumentSource(store.native, column, first) for store, column, first in self.documents]
        return _native.Packing(
            self.node.native, sources, length=self.length, whole=self.whole, eos=self.eos, seed=self.seed
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "native"}

    def __str__(self) -> str:
        """A view's digest has this, so it must never change."""
        return json.dumps([self.length, self.whole, self.eos, self.seed])


class Packed(NamedTuple):
    """One field of packed rows. Values have an element to end each document with, if any, and one to pad with."""

    packing: Packing
    holds: Literal["values", "positions", "segments"]
    eos: bytes = b""
    pad: bytes = b""

    def native(self) -> _native.Packed:
        packing = self.packing.native
        if self.holds == "values":
            return packing.values(self.eos, self.pad)
        return packing.positions() if self.holds == "positions" else packing.segments()


@dataclass(frozen=True)
class Axis:
    """An axis of a sample on its way from the store. One that is not `shown` is 1 long."""

    source: int
    size: int | None
    moves: tuple[Move, ...] = ()
    shown: bool = True


@dataclass(frozen=True)
class Selection:
    """A field of a leaf: `rows` rows of a column, from `first_row` rows after the sample's, cut by `axes`.

    Axis 0 counts those rows. If it is `packed`, the axes cut a packed row in their place.
    """

    column: int
    axes: tuple[Axis, ...]
    first_row: int = 0
    rows: int = 1
    packed: Packed | None = None

    @property
    def reads(self) -> bool:
        """Whether it has the column's values, and does not just number the places of packed rows."""
        return self.packed is None or self.packed.holds == "values"


@dataclass(frozen=True)
class Leaf:
    store: Store
    selections: Mapping[str, Selection]
    # If samples are windows: the coordinates of the centres along each axis.
    centres: tuple[range, ...] = ()
    sequenced: bool = False

    @property
    def packing(self) -> Packing | None:
        packed = next(iter(self.selections.values())).packed
        return packed and packed.packing

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles from 0.1.0 call the selections "taps"."""
        vars(self).update({"selections" if name == "taps" else name: value for name, value in state.items()})


class Locations(NamedTuple):
    """For each of some samples: its leaf, its stored row, and which of the row's windows it is."""

    leaves: Array
    rows: Array
    centres: Array

    @staticmethod
    def of(found: _native.Locations) -> "Locations":
        return Locations(*(np.frombuffer(each, np.int64) for each in (found.leaves, found.rows, found.centres)))


@dataclass(frozen=True, eq=False)
class View:
    node: Node
    leaves: tuple[Leaf, ...]
    fields: dict[str, Field] = field(default_factory=dict)

    @staticmethod
    def of(store: Store, fields: dict[str, Field] | None = None) -> "View":
        """All rows of a store, with its visible fields unless others are given."""
        fields = dict(store.fields) if fields is None else fields
        selections = {
            name: Selection(
                column, (Axis(0, 1, shown=False), *(Axis(n, size) for n, size in enumerate(stored.shape, 1)))
            )
            for column, (name, stored) in enumerate(store.columns.items())
            if name in fields
        }
        return View(Node("rows", (), (store.rows,)), (Leaf(store, selections),), fields)

    def __len__(self) -> int:
        return len(self.node)

    def select(self, *names: str) -> "View":
        return replace(self, fields={name: self.fields[name] for name in names})

    def parts(self) -> list["View"]:
        """Of a concatenation."""
        leaves = iter(self.leaves)
        return [
            View(child, tuple(next(leaves) for node in child.walk() if not node.children), self.fields)
            for child in self.node.children
        ]

    def locations(self, indices: Array) -> Locations:
        """A packed row lies where its first document does."""
        found = Locations.of(self.node.native.locations(np.ascontiguousarray(indices, np.uint64)))
        if not any(leaf.packing for leaf in self.leaves):
            return found
        leaves, rows = found.leaves.copy(), found.rows.copy()
        for leaf in np.unique(found.leaves):
            if packing := self.leaves[leaf].packing:
                here = found.leaves == leaf
                first = Locations.of(packing.native.first_documents(rows[here]))
                leaves[here], rows[here] = leaf + first.leaves, first.rows
        return Locations(leaves, rows, found.centres)

    @property
    def stores(self) -> list[Store]:
        return list({id(leaf.store): leaf.store for leaf in self.leaves}.values())

    def sample_bytes(self, name: str) -> int:
        """Logical bytes that are read for one sample of a field, or 1 if none are; the mean, for a ragged one."""
        if not any(leaf.selections[name].reads for leaf in self.leaves):
            return 1
        if not is_ragged(self.fields[name]):
            return unit_bytes(self.fields[name])
        total = sum(leaf.store.native.logical_bytes(leaf.selections[name].column) for leaf in self.leaves)
        return max(1, total // max(1, sum(leaf.store.rows for leaf in self.leaves)))

    def decoded_bytes(self, name: str) -> int:
        """The same as `sample_bytes`, unless the field is made from image files or from nothing."""
        sizes = (leaf.store.native.typical_image(leaf.selections[name].column) for leaf in self.leaves)
        pixels = max((height * width for height, width in filter(None, sizes)), default=0)
        return max(self.sample_bytes(name), max(1, pixels) * unit_bytes(self.fields[name]))

    def digest(self) -> str:
        """Differs if the order or the stored bytes do, and not with the place or the shard size of the stores.

        Saved states and histories hold it, so it must never change. `layout_digest` has what it leaves out.
        """
        summary = hashlib.sha256()
        for node in self.node.walk():
            summary.update(f"{node.kind} {len(node.children)}".encode())
            for argument in node.arguments:
                summary.update(argument.data if isinstance(argument, np.ndarray) else f" {argument}".encode())
        for leaf in self.leaves:
            for name in sorted(self.fields):
                selection = leaf.selections[name]
                axes = [[axis.size, axis.moves] for axis in selection.axes]
                summary.update(
                    json.dumps([name, leaf.store.digests[selection.column], selection.first_row, axes]).encode()
                )
        return summary.hexdigest()[:16]

    def layout_digest(self) -> str:
        """Differs if the same bytes make other samples: of other types or shapes, or cut into other rows."""
        summary, names = hashlib.sha256(), sorted(self.fields)
        for leaf in self.leaves:
            for selection in map(leaf.selections.__getitem__, names):
                shown = [axis.shown for axis in selection.axes]
                summary.update(json.dumps([leaf.store.layout(selection.column), selection.rows, shown]).encode())
        return summary.hexdigest()[:16]


def view_meanings(view: View) -> dict[str, Meaning]:
    """A view may show a stored field under another name."""
    found = []
    by_store = {id(store): stored_meanings(store) for store in view.stores}
    for leaf in {id(leaf): leaf for leaf in view.leaves if by_store[id(leaf.store)]}.values():
        stored, columns = by_store[id(leaf.store)], list(leaf.store.columns)
        names = {name: columns[leaf.selections[name].column] for name in view.fields if leaf.selections[name].reads}
        found.append({name: stored[column] for name, column in names.items() if column in stored})
    return merged(found)
