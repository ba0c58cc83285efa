"""Plans `Dataset.windows`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._fields import Field, check_names, check_sample_size
from shardfeed._util.arguments import choice, integer, per_axis, require_fields
from shardfeed._util.text import brief, quote
from shardfeed._view import Axis, Leaf, Node, Selection, View

BOUNDARIES = ("valid", "wrap", "reflect", "edge", "constant")


@dataclass(frozen=True)
class From:
    """In `Dataset.windows` and `Dataset.sequences`, takes a field under another name.

    Args:
        field: The name of the field to take.
        spec: What to take of it: a window's size, or offsets.

    Example:
        >>> sf.Dataset("data.sf").select("x").sequences({"next": sf.From("x", 1)})
        <Dataset of 499 samples; x: float32 (8,), next: float32 (8,)>
    """

    field: str
    spec: Any


def resolve_specs(view: View, specs: Mapping[str, Any], what: str) -> dict[str, From]:
    """Each field of the new view, with where it comes from. The spec of a field that is not named is None."""
    if not isinstance(specs, Mapping) or not specs:
        raise WrongTypeError(f"{what} takes a dict with an entry for at least one field, not {brief(specs)}.")
    named = {name: spec if isinstance(spec, From) else From(name, spec) for name, spec in specs.items()}
    require_fields([source.field for source in named.values()], view.fields, what)
    if any(source.spec is None for source in named.values()):
        raise WrongTypeError(f"{what}: None does not say what to take. Leave the field out to get it as it is.")
    check_names({name: view.fields[source.field] for name, source in named.items()})
    return {name: From(name, None) for name in view.fields} | named


def _spread(value: Any, count: int, what: str) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, tuple | list) else (value,) * count
    if len(values) != count:
        raise InvalidError(
            f"{what} is {brief(value)}, but the windows have {count} axes. Give one value, or one per axis."
        )
    return values


def _grid_axes(name: str, field: Field, axes: tuple[int, ...]) -> list[int]:
    rank = len(field.shape)
    if not all(-rank <= axis < rank for axis in axes) or len({axis % rank for axis in axes}) < len(axes):
        raise InvalidError(
            f"field {quote(name)} has shape {field.shape}, so it has no {len(axes)} different axes {axes} to take "
            "windows over. Pass other axes=, or leave the field out to get it whole."
        )
    if any(field.shape[axis] is None for axis in axes):
        raise InvalidError(f"field {quote(name)} has shape {field.shape}: windows need axes that do not vary.")
    return [axis % rank for axis in axes]


def windows(view: View, specs: Mapping[str, Any], stride: Any, boundary: Any, axes: Sequence[int] | int | None) -> View:
    sources = resolve_specs(view, specs, "windows")
    sizes = {
        name: per_axis(source.spec, f"the window of {quote(name)}", 1)
        for name, source in sources.items()
        if source.spec is not None
    }
    given = None if axes is None else per_axis(axes, "an axis")
    ranks = {len(size) for size in sizes.values() if size} | ({len(given)} if given else set())
    if len(ranks) != 1:
        raise InvalidError(
            f"the windows {sizes} and axes={axes} do not tell one number of axes. "
            "Give each field one size per axis, or () for the value at the centre."
        )
    rank = ranks.pop()
    over = {name: _grid_axes(name, view.fields[sources[name].field], given or tuple(range(-rank, 0))) for name in sizes}
    grids = {name: tuple(view.fields[sources[name].field].shape[axis] or 0 for axis in over[name]) for name in sizes}
    if len(set(grids.values())) > 1:
        raise InvalidError(
            f"the fields' grids differ: {grids}. Windows share their centres, so name only fields on one grid, "
            "or pass axes= (channels last needs axes=(0, 1))."
        )
    grid = next(iter(grids.values()))
    boundaries, centres = _spread(boundary, rank, "boundary"), []
    for axis, step in enumerate(_spread(stride, rank, "stride")):
        choice(boundaries[axis], "boundary", BOUNDARIES)
        widest = max(size[axis] if size else 1 for size in sizes.values()) if boundaries[axis] == "valid" else 1
        if widest > grid[axis]:
            raise InvalidError(
                f"a window of {widest} does not fit on an axis of {grid[axis]} (the windows are {sizes}, the grid is "
                f'{grid}). Use a smaller one, or boundary="wrap", "reflect", "edge" or "constant".'
            )
        centres.append(range(widest // 2, grid[axis] - (widest - 1) // 2, integer(step, "stride", 1)))
    count = math.prod(map(len, centres))

    def cut(name: str, selection: Selection) -> Selection:
        cuts = [_within(axis, count) for axis in selection.axes]
        shown = [number for number, axis in enumerate(cuts) if axis.shown]
        for number, position in enumerate(over.get(name, ())):
            size, axis, along = sizes[name][number] if sizes[name] else 1, cuts[shown[position]], centres[number]
            move = {
                "size": size,
                "boundary": boundaries[number].replace("valid", "constant"),
                "first": along.start,
                "stride": along.step,
                "count": len(along),
                "radix": math.prod(map(len, centres[number + 1 :])),
            }
            cuts[shown[position]] = Axis(axis.source, size, (*axis.moves, {"window": move}), bool(sizes[name]))
        return replace(selection, axes=tuple(cuts))

    leaves = tuple(
        replace(
            leaf,
            selections={n: cut(n, leaf.selections[source.field]) for n, source in sources.items()},
            centres=tuple(centres),
        )
        for leaf in view.leaves
    )
    return derived(view, Node("windows", (view.node,), (count,)), leaves, sources)


def _within(axis: Axis, count: int) -> Axis:
    """Earlier windows' centres become higher digits of the centre number."""
    moves = [
        {"window": m["window"] | {"radix": m["window"]["radix"] * count}} if "window" in m else m for m in axis.moves
    ]
    return replace(axis, moves=tuple(moves))


def derived(view: View, node: Node, leaves: tuple[Leaf, ...], sources: Mapping[str, From]) -> View:
    """The view whose fields are those of `sources`, in the shapes that the leaves' selections give them."""
    fields = {
        name: Field(
            view.fields[source.field].dtype, [axis.size for axis in leaves[0].selections[name].axes if axis.shown]
        )
        for name, source in sources.items()
    }
    check_names(fields)
    for name, field in fields.items():
        check_sample_size(name, field)
    len(node)  # refuses more samples than can be counted
    return View(node, leaves, fields)
