"""Finds one set of fields for all the tables of a source, or says which two disagree."""

import itertools
from dataclasses import dataclass

import numpy as np

from .._errors import InvalidError
from .._fields import Field, describe, is_string
from .._text import quote, require_fields
from .inference import common_shape
from .naming import Opened, choose
from .options import Options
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


def _field_in(table: Table, key: str, tables: list[Table]) -> Field:
    if key in table.fields:
        return table.fields[key]
    why = f" ({table.left_out[key]})" if table.left_out.get(key) else ""
    holder = next(other for other in tables if key in other.fields)
    raise InvalidError(
        f"{table.name} gives no {quote(key)}{why}, but {holder.name} does. Choose the fields that all have with --field."
    )


def _common(name: str, keys: tuple[str, ...], tables: list[Table], options: Options) -> Field:
    """One field for each of these keys in each of these tables."""
    first = merged = _field_in(tables[0], keys[0], tables)
    for table, key in itertools.product(tables, keys):
        field = _field_in(table, key, tables)
        if field == merged:
            continue
        here = f"{table.name}: {quote(key)}"
        other = tables[0].name if key == keys[0] else quote(keys[0])
        if len(field.shape) != len(first.shape) or is_string(field) != is_string(first):
            raise InvalidError(
                f"{here} is {describe(field)}, but {other} has {describe(first)}. "
                "Leave one out, or if they are different fields, name them: x=PATH y=PATH."
            )
        if field.dtype != first.dtype and name not in options.cast:
            raise InvalidError(
                f"{here} has type {field.dtype.name}, but {other} has {first.dtype.name}. "
                f"Pass --cast {name}={np.result_type(field.dtype, first.dtype).name} to keep both."
            )
        shape = common_shape(merged, field)
        may_vary = name in options.ragged or key in table.elastic or None in field.shape
        if tuple(shape) != merged.shape and not may_vary:
            raise InvalidError(
                f"{here} has shape {field.shape}, but {other} has {first.shape}. Pass --ragged {name} to keep both."
            )
        merged = Field(first.dtype, shape)
    return merged


def _column(name: str, side: int, keys: tuple[str, ...], tables: list[Table], options: Options) -> Column:
    """Applies --ragged, --cast and --stack to what the tables give."""
    found = _common(name, keys, tables, options)
    shape = list(found.shape)
    if name in options.ragged:
        if not shape and not is_string(found):
            raise InvalidError(f"--ragged {name}: that field is one number per sample, so it has no shape to vary.")
        if shape and None not in shape:
            shape[0] = None
    if shape == [1] and keys[0] in tables[0].boxed:
        shape = []
    dtype = options.cast.get(name, found.dtype)
    if dtype.kind in "US" and not is_string(found):
        raise InvalidError(f"--cast {name}={dtype.name}: that field holds numbers. Cast it to a type of numbers.")
    if name in options.stack:
        if is_string(found):
            raise InvalidError(
                f"--stack {name}: {quote(keys[0])} holds strings, which cannot be stacked. Narrow the pattern."
            )
        shape.insert(0, len(keys))
    return Column(side, keys, Field(dtype, shape), stacked=name in options.stack, cast=name in options.cast)


def columns(sides: list[Opened], options: Options) -> dict[str, Column]:
    chosen = choose(sides, options)
    require_fields(options.cast, chosen, "--cast")
    require_fields(options.ragged, chosen, "--ragged")
    # These two act as a source is read, so they may also name it, or one of its keys.
    known = {key for _, keys in chosen.values() for key in keys} | {request.side or "" for request, _ in sides}
    require_fields([name for name in options.raw if name not in known], chosen, "--raw")
    require_fields([name for name in options.mask if name not in known], chosen, "--mask")
    return {name: _column(name, side, keys, sides[side][1], options) for name, (side, keys) in chosen.items()}
