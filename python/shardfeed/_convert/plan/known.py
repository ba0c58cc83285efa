"""What other datasets tell about the columns of a text file, whose own cells might suggest another type."""

from contextlib import suppress

from shardfeed._convert.options import Options
from shardfeed._fields import Field
from shardfeed._storage.meaning import UNKNOWN, stored_meanings
from shardfeed._storage.store import Store
from shardfeed._storage.units import is_time

from .adjustments import class_name
from .join_dataset import id_field


def _are_numbers(classes: tuple[str, ...]) -> bool:
    """Whether a column of numbers would give these names. Then 1.0 in one file is the class 1 of another."""
    with suppress(ValueError):
        return all(class_name(float(name)) == name for name in classes if name)
    return False


def known_fields(options: Options, base: Store | None, *, adds: bool) -> dict[str, Field]:
    """By name. Of a dataset that gets more fields, only those that may pair its samples with new rows count."""
    fields, meanings = (dict(base.fields), stored_meanings(base)) if base else ({}, {})
    classes = {name: options.classes_for(name) or meanings.get(name, UNKNOWN).classes for name in options.categorical}
    if adds:
        own = id_field(fields, options.on)
        ids = {options.on: fields[own]} if own else {}
        classes |= {options.on: meanings[own].classes} if own in meanings else {}
        fields = {name: fields[name] for name, meaning in meanings.items() if is_time(meaning.unit)} | ids
    for name, names in classes.items():
        if names:
            fields[name] = Field("float64" if _are_numbers(names) else "str")
    return fields
