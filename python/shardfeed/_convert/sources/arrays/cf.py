"""The attributes by which NetCDF files, and others after them, say what an array means."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shardfeed._storage.meaning import Meaning
from shardfeed._storage.units import is_time

from .contents import ArrayFile, Slices, SourceArray

PACKING = ("scale_factor", "add_offset")
MARKS_MISSING = ("_FillValue", "missing_value")
# How xarray writes a time that is missing.
_NOT_A_TIME = np.iinfo(np.int64).min


def _text(value: Any) -> str:
    """HDF5 may give an attribute as bytes, or in an array of one."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    return value.strip() if isinstance(value, str) else ""


def _classes(attributes: Mapping[str, Any]) -> tuple[str, ...]:
    names = _text(attributes.get("flag_meanings")).split()
    values = np.ravel(attributes.get("flag_values", [])).tolist()
    return classes_in_order(dict(zip(names, values, strict=True))) if len(names) == len(values) else ()


def classes_in_order(numbers: Mapping[str, Any]) -> tuple[str, ...]:
    """Nothing, unless they are numbered from 0 on."""
    is_dense = set(numbers.values()) == set(range(len(numbers)))
    return tuple(sorted(numbers, key=numbers.__getitem__)) if is_dense else ()


def meaning_of(attributes: Mapping[str, Any]) -> Meaning:
    unit = _text(attributes.get("units"))
    return Meaning(unit, _text(attributes.get("calendar")) if is_time(unit) else "", _classes(attributes))


def _without_missing_times(read: Callable[[Slices], Any]) -> Callable[[Slices], Any]:
    return lambda at: np.ma.masked_equal(read(at), _NOT_A_TIME, copy=False)


def interpret(contents: ArrayFile, prefix: str, attributes: Mapping[str, Mapping[str, Any]]) -> None:
    """Gives the arrays of one group their units. `attributes` is by their names within it."""
    meanings = {name: meaning_of(own) for name, own in attributes.items()}
    for name, own in attributes.items():
        if (bounds := _text(own.get("bounds"))) in meanings:
            meanings[bounds] |= meanings[name]
    for name, meaning in meanings.items():
        if isinstance(array := contents.arrays.get(prefix + name), SourceArray):
            array.meaning = meaning
            if array.dtype == np.int64 and is_time(meaning.unit):
                array.read = _without_missing_times(array.read)


def unapplied(key: str, attributes: Mapping[str, Any]) -> list[str]:
    """A note for an array that seems packed, in a file whose own library would not unpack it."""
    found = [name for name in PACKING if name in attributes]
    return (
        [f"{key} keeps its stored values: its attribute {found[0]} is applied only in NetCDF and xarray's Zarr"]
        if found
        else []
    )
