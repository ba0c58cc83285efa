"""Finds one set of fields for all the tables of a source, or says which two disagree."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from .._errors import InvalidError
from .._fields import Field, describe, is_string
from .._text import listing, quote, require_fields
from .options import Options, Request
from .paths import natural
from .table import Table


@dataclass(frozen=True)
class Column:
    """A field of the result: its source among those joined, and its key there, or the keys that are stacked."""

    side: int
    keys: tuple[str, ...]
    field: Field
    stacked: bool = False
    # Whether its type was asked for, which allows rounding.
    cast: bool = False

    @property
    def layer(self) -> Field:
        """What each of the keys gives."""
        return Field(self.field.dtype, self.field.shape[1:]) if self.stacked else self.field


def _offered(sides: list[tuple[Request, list[Table]]]) -> tuple[dict[str, tuple[int, str]], dict[str, str]]:
    """The side and key for each name that the sources offer, and the reason for each that they do not."""
    offered, reasons = {}, dict[str, str]()
    for number, (request, tables) in enumerate(sides):
        keys = list(dict.fromkeys(key for table in tables for key in table.fields))
        classes = "classes" in tables[0].metadata and request.side in keys
        for key in keys:
            name = (
                key if request.side is None or classes else request.side if len(keys) == 1 else f"{request.side}/{key}"
            )
            if name in offered:
                raise InvalidError(f"two sources both give a field {quote(name)}. Give one of them another NAME.")
            offered[name] = number, key
        reasons |= {f"{request.side}/{key}" if request.side else key: why for key, why in tables[0].left_out.items()}
    return offered, reasons


def _choose(sides: list[tuple[Request, list[Table]]], options: Options) -> dict[str, tuple[int, tuple[str, ...]]]:
    (offered, reasons), where = _offered(sides), sides[0][1][0].name
    aliases = {f"{sides[side][0].side}/{key}": (side, key) for side, key in offered.values() if sides[side][0].side}
    bare = [key for _, key in offered.values()]
    aliases |= {key: (side, key) for side, key in offered.values() if bare.count(key) == 1} | offered
    chosen: dict[str, tuple[int, tuple[str, ...]]] = {}
    for name, key in (options.fields or {name: name for name in offered}).items():
        name, key = (name, key) if key in aliases else (name.lstrip("/"), key.lstrip("/"))
        members = (
            {name: key}
            if key in aliases
            else {name + each[len(key) :]: each for each in offered if each.startswith(key + "/")}
        )
        if reasons.get(key):
            raise InvalidError(f"{where}: {quote(key)} cannot be converted: {reasons[key]}.")
        if not members and name not in options.stack:
            require_fields([key], [*offered, *(each for each, why in reasons.items() if not why)], f"{where}: --field")
        chosen |= {member: (aliases[each][0], (aliases[each][1],)) for member, each in members.items()}
    for name, pattern in options.stack.items():
        found = [offered[each] for each in sorted(offered, key=natural) if fnmatchcase(each, pattern)]
        if len({side for side, _ in found}) != 1:
            raise InvalidError(
                f"--stack {name}={pattern} must match fields of one source. There are {listing(offered)}."
            )
        if not options.fields:
            chosen = {each: (side, keys) for each, (side, keys) in chosen.items() if (side, keys[0]) not in found}
        if name in chosen and not options.fields:
            raise InvalidError(
                f"--stack {name}={pattern}: there is a field {quote(name)} already. Choose another name."
            )
        chosen[name] = found[0][0], tuple(key for _, key in found)
    return chosen


def _unify(name: str, keys: tuple[str, ...], tables: list[Table], options: Options) -> Field:
    cast, ragged = options.cast.get(name), name in options.ragged
    holder = next(table for table in tables if keys[0] in table.fields)
    first = merged = holder.fields[keys[0]]
    for table in tables:
        for key in keys:
            if (field := table.fields.get(key)) is None:
                why = f" ({table.left_out[key]})" if table.left_out.get(key) else ""
                has = next(other.name for other in tables if key in other.fields)
                raise InvalidError(
                    f"{table.name} gives no {quote(key)}{why}, but {has} does. Choose the fields that all have with --field."
                )
            if field == merged:
                continue
            other = holder.name if key == keys[0] else quote(keys[0])
            if len(field.shape) != len(first.shape) or (is_string(field) != is_string(first)):
                raise InvalidError(
                    f"{table.name}: {quote(key)} is {describe(field)}, but {other} has {describe(first)}. "
                    "Leave one out, or if they are different fields, name them: x=PATH y=PATH."
                )
            if field.dtype != first.dtype and cast is None:
                raise InvalidError(
                    f"{table.name}: {quote(key)} has type {field.dtype.name}, but {other} has {first.dtype.name}. "
                    f"Pass --cast {name}={np.result_type(field.dtype, first.dtype).name} to keep both."
                )
            shape = [size if size == new else None for size, new in zip(merged.shape, field.shape, strict=True)]
            if tuple(shape) != merged.shape and not (ragged or key in table.elastic or None in field.shape):
                raise InvalidError(
                    f"{table.name}: {quote(key)} has shape {field.shape}, but {other} has {first.shape}. Pass --ragged {name} to keep both."
                )
            merged = Field(first.dtype, shape)
    shape = list(merged.shape)
    if ragged and not shape and not is_string(merged):
        raise InvalidError(f"--ragged {name}: that field is one number per sample, so it has no shape to vary.")
    if ragged and shape and None not in shape:
        shape[0] = None
    if shape == [1] and keys[0] in holder.boxed:
        shape = []
    if cast is not None and cast.kind in "US" and not is_string(merged):
        raise InvalidError(f"--cast {name}={cast.name}: that field holds numbers. Cast it to a type of numbers.")
    if name in options.stack and is_string(merged):
        raise InvalidError(
            f"--stack {name}: {quote(keys[0])} holds strings, which cannot be stacked. Narrow the pattern."
        )
    return Field(merged.dtype if cast is None else cast, [len(keys), *shape] if name in options.stack else shape)


def columns(sides: list[tuple[Request, list[Table]]], options: Options) -> dict[str, Column]:
    chosen = _choose(sides, options)
    known = [
        *chosen,
        *(key for _, keys in chosen.values() for key in keys),
        *(request.side or "" for request, _ in sides),
    ]
    for flag, names in [("cast", options.cast), ("ragged", options.ragged)]:
        require_fields(names, chosen, f"--{flag}")
    for flag, names in [("raw", options.raw), ("mask", options.mask)]:
        require_fields([name for name in names if name not in known], chosen, f"--{flag}")
    return {
        name: Column(
            side, keys, _unify(name, keys, sides[side][1], options), name in options.stack, name in options.cast
        )
        for name, (side, keys) in chosen.items()
    }
