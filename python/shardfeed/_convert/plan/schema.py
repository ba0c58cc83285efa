"""Finds one set of fields for all the tables of a source, or says which two disagree."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from shardfeed._convert.options import Options, Request
from shardfeed._convert.sources.table import Table
from shardfeed._convert.sources.widening import common_dtype, refusal, widen
from shardfeed._errors import InvalidError
from shardfeed._fields import Field, describe, is_float, is_string
from shardfeed._images.decoder import Decoder
from shardfeed._storage.agreement import RESAMPLE, Schema, differences
from shardfeed._storage.meaning import UNKNOWN, Meaning, Meanings
from shardfeed._storage.units import LAYERS, is_time
from shardfeed._util.arguments import require_fields
from shardfeed._util.cached import cached_property
from shardfeed._util.text import listing, quote

from .adjustments import towards
from .encoding import as_encoded
from .select import Choice, Opened, choose

_REMEDIES = {
    "classes": "Convert one, then append the others with --classes-from",
    "time": "Leave that out with --field, or use sf.build",
    "rate": RESAMPLE,
}


@dataclass(frozen=True)
class PlannedField:
    """A field of the result: its source among those joined, and its key there, or the keys that are stacked."""

    side: int
    keys: tuple[str, ...]
    field: Field
    stacked: bool = False
    # Whether its type was asked for, which allows rounding.
    cast: bool = False
    meaning: Meaning = UNKNOWN
    # What makes images of its values, if its source does not.
    encoder: Decoder | None = None

    @cached_property
    def layer(self) -> Field:
        """What each of the keys gives."""
        return Field(self.field.dtype, self.field.shape[1:]) if self.stacked else self.field


def _field_in(table: Table, key: str, tables: list[Table]) -> Field:
    if key in table.fields:
        return table.fields[key]
    why = f" ({table.left_out[key]})" if table.left_out.get(key) else ""
    holder = next(other for other in tables if key in other.fields)
    raise InvalidError(
        f"{table.name} gives no {quote(key)}{why}, but {holder.name} does. Choose the fields that all have with --field, "
        "or join files of different fields: x=PATH y=PATH."
    )


def _check_sounds(key: str, tables: list[Table]) -> None:
    """No flag makes sound files one with those of other channels, nor with integers on another scale."""
    model = next((table for table in tables if key in table.sounds), None)
    if model is None:
        return
    decoder = model.sounds[key]
    for table in tables:
        if (own := table.sounds.get(key)) and (misfit := decoder.misfit(own.model)):
            raise misfit.error(own.where)
        field, wanted = _field_in(table, key, tables), decoder.field
        is_scaled_alike = field.dtype == wanted.dtype or (is_float(field.dtype) and is_float(wanted.dtype))
        if not (is_scaled_alike and field.shape[1:] == wanted.shape[1:]):
            raise InvalidError(
                f"{table.name}: {quote(key)} is {describe(field)}, but {decoder.where} gives {describe(wanted)}. "
                "Have --cast give the files that type, or convert them apart."
            )


def _common(name: str, keys: tuple[str, ...], tables: list[Table], options: Options) -> Field:
    """One field for each of these keys in each of these tables. Stacked columns of a table may differ in type."""
    models = {key: _field_in(tables[0], key, tables) for key in keys}
    may_promote = len(keys) > 1 and not any(each.shape for each in models.values())
    dtype = common_dtype(np.dtype(float) if is_string(each) else each.dtype for each in models.values())
    first = merged = Field(dtype) if may_promote else models[keys[0]]
    for table, key in itertools.product(tables, keys):
        field = _field_in(table, key, tables)
        if may_promote and field == models[key]:
            continue
        if field == merged:
            continue
        may_vary = name in (*options.ragged, *options.encoded) or key in table.elastic or None in field.shape
        widened = widen(merged, field, may_vary=may_vary, is_cast=name in options.cast)
        if isinstance(widened, Field):
            merged = widened
            continue
        here, other = f"{table.name}: {quote(key)}", tables[0].name if key == keys[0] else quote(keys[0])
        if widened == "kind":
            raise InvalidError(
                f"{here} is {describe(field)}, but {other} has {describe(first)}. "
                + (
                    "Stack them apart."
                    if key != keys[0]
                    else "Leave one out, or if they are different fields, name them: x=PATH y=PATH."
                )
            )
        own, model = (field.shape, first.shape) if widened == "shape" else (field.dtype.name, first.dtype.name)
        every = [each.fields[key] for each in tables for key in keys if key in each.fields]
        cause = f"{here} has {widened} {own}, but {other} has {model}"
        raise refusal(cause, widened, name, every, images=table.images.get(key))
    return merged


def _meaning_of(key: str, tables: list[Table], classes: tuple[str, ...], base: Meaning) -> Meaning:
    """Has the tables count time as `base` does, or else as the first, and number their classes as `classes`."""
    first = tables[0].meanings.get(key, UNKNOWN)
    model = base if is_time(base.unit) else first
    fields = {key: tables[0].fields[key]}
    known = None
    for table in tables:
        own, adjustment = towards(table.meanings.get(key, UNKNOWN), model, classes)
        if adjustment:
            table.adjustments[key] = adjustment
        if known is None or own == known:
            known = own
            continue
        schemas = Schema(tables[0].name, fields, {key: known}), Schema(table.name, fields, {key: own})
        for difference in differences(*schemas, strict=True):
            remedy = _REMEDIES.get(difference.aspect, "Make the files alike, or leave that out with --field")
            raise InvalidError(f"{difference.between(tables[0].name, table.name)}. {remedy}.")
        known |= own
    return known or UNKNOWN


def _meaning(name: str, keys: tuple[str, ...], tables: list[Table], options: Options, base: Meanings) -> Meaning:
    if name not in options.stack:
        return _meaning_of(keys[0], tables, options.classes_for(name), base.get(name, UNKNOWN))
    layers = [_meaning_of(key, tables, options.classes_for(name), UNKNOWN) for key in keys]
    fields = {name: tables[0].fields[keys[0]]}
    for key, layer in zip(keys, layers, strict=True):
        axes = [Schema("", fields, {name: Meaning(axes=each.axes)}) for each in (layers[0], layer)]
        for difference in differences(*axes):
            raise InvalidError(f"--stack {name}: {difference.between(quote(keys[0]), quote(key))}. Stack them apart.")
    units = [layer.unit for layer in layers]
    return Meaning(LAYERS.join(units) if any(units) else "", axes=layers[0].axes, layers=keys, along=layers[0].along)


def _column(name: str, side: int, keys: tuple[str, ...], tables: list[Table], request: Request) -> PlannedField:
    """Applies --encoded, --ragged, --cast and --stack to what the tables give."""
    options = request.options
    _check_sounds(keys[0], tables)
    if (
        name in options.stack
        and name not in options.cast
        and (texts := [key for key in keys if is_string(_field_in(tables[0], key, tables))])
    ):
        raise InvalidError(
            f"--stack {name}: {quote(texts[0])} holds strings, which cannot be stacked. "
            f"Leave it out, or pass --categorical {texts[0]}; if it holds numbers, pass --cast {name}=float32."
        )
    found = _common(name, keys, tables, options)
    stays_encoded = found.encoding and name not in (*options.ragged, *options.cast, *options.stack)
    if stays_encoded or request.is_encoded(keys[0]):
        field, encoder = as_encoded(name, found, tables, keys[0], request)
        return PlannedField(side, keys, field, encoder=encoder)
    shape = list(found.shape)
    if name in options.ragged:
        if not shape and not is_string(found):
            raise InvalidError(f"--ragged {name}: that field is one number per sample, so it has no shape to vary.")
        if shape and None not in shape:
            shape[0] = None
    if shape == [1] and keys[0] in tables[0].boxed:
        shape = []
    dtype = options.cast.get(name, found.dtype)
    if dtype.kind in "US" and (name in options.stack or not is_string(found)):
        raise InvalidError(f"--cast {name}={dtype.name}: that field holds numbers. Cast it to a type of numbers.")
    if name in options.stack:
        shape.insert(0, len(keys))
    return PlannedField(side, keys, Field(dtype, shape), stacked=name in options.stack, cast=name in options.cast)


def _by_field_names(options: Options, sides: list[Opened], chosen: dict[str, Choice]) -> Options:
    """--cast and --ragged may also say NAME/key where that field is called just NAME, or a key that only one has."""
    counts = Counter(keys for _, keys in chosen.values())
    names = {
        keys[0]: name
        for name, (side, keys) in chosen.items()
        if name == f"{sides[side][0].side}/{keys[0]}" and counts[keys] == 1
    }
    names |= {f"{sides[side][0].side}/{keys[0]}": name for name, (side, keys) in chosen.items() if sides[side][0].side}
    names |= {name: name for name in chosen}
    cast = {names.get(name, name): dtype for name, dtype in options.cast.items()}
    return replace(options, cast=cast, ragged=tuple(names.get(name, name) for name in options.ragged))


def _check_classes(columns: dict[str, PlannedField], options: Options) -> None:
    """Class names that are not for a certain field must fit at least one."""
    named = {name: column.meaning.classes for name, column in columns.items() if column.meaning.classes}
    if not options.classes_by_field and options.classes in named.values():
        return
    for name, own in named.items():
        if (classes := options.classes_for(name)) and own != classes:
            raise InvalidError(
                f"{quote(name)} has the classes {listing(sorted(set(own) - set(classes)))}, "
                "which the dataset of --classes-from lacks. Remove them."
            )


def _require_images(names: list[str], chosen: dict[str, Choice], flag: str) -> None:
    for name in names:
        if name not in chosen and f"{name}/bytes" in chosen:  # as Hugging Face stores an image
            raise InvalidError(f"{flag} {name}: its files are in the field {name}/bytes. Pass {flag} {name}/bytes.")
    require_fields(names, chosen, flag)


def columns(sides: list[Opened], options: Options, base: Meanings) -> dict[str, PlannedField]:
    """`base` has the meanings in the dataset that is appended to."""
    chosen = choose(sides, options)
    options = _by_field_names(options, sides, chosen)
    require_fields(options.cast, chosen, "--cast")
    require_fields(options.ragged, chosen, "--ragged")
    # These act as a source is read, so they may also name it, or one of its keys.
    known = {key for _, keys in chosen.values() for key in keys} | {request.side or "" for request, _ in sides}
    known |= {f"{sides[side][0].side}/{keys[0]}" for side, keys in chosen.values()}
    require_fields([name for name in options.raw if name not in known], chosen, "--raw")
    for flag, names in [("--mask", options.mask), ("--encoded", options.encoded)]:
        _require_images([name for name in names if name not in known], chosen, flag)
    found = {}
    for name, (side, keys) in chosen.items():
        request, tables = replace(sides[side][0], options=options), sides[side][1]
        column = _column(name, side, keys, tables, request)
        is_mask = len(column.field.shape) > 1 and (name in options.mask or request.is_mask(keys[0]))
        if is_mask:
            tables[0].used |= request.flagged("mask", keys[0]) | {("mask", name)}
        found[name] = replace(column, meaning=_meaning(name, keys, tables, options, base) | Meaning(is_mask=is_mask))
    _check_classes(found, options)
    return found
