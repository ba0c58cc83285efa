"""`--categorical`: finds the classes of a column, and has its tables give their numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfeed._convert.faults import BadValue
from shardfeed._convert.options import Options
from shardfeed._convert.sources.table import Table
from shardfeed._errors import InvalidError
from shardfeed._fields import Field, describe
from shardfeed._storage.meaning import UNKNOWN, Meaning, Meanings
from shardfeed._util.text import listing, quote

from .select import Opened, places

# Their names must fit into the manifest.
MOST_CLASSES = 250_000


def _name(value: Any) -> str:
    """A missing value is the class "". Whole numbers are named alike, be they integers or floats."""
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _values(rows: Any) -> list[Any]:
    if isinstance(rows, np.ndarray):
        return list(rows.reshape(-1).tolist())
    return [value.tolist() if isinstance(value, np.ndarray | np.generic) else value for value in rows]


@dataclass(frozen=True)
class Coding:
    """An adjustment."""

    numbers: dict[str, int]

    def __call__(self, rows: Any) -> Any:
        values = _values(rows)
        codes = {each: each if isinstance(each, BadValue) else self.numbers[_name(each)] for each in set(values)}
        coded = list(map(codes.__getitem__, values))
        return coded if BadValue in map(type, codes) else np.array(coded, np.int64)


def _classes(name: str, key: str, tables: list[Table]) -> list[str]:
    """Numbers in their order, and text in that of `sorted`, as the names of folders are."""
    found: dict[str, Any] = {}
    for chunk in (chunk for table in tables for chunk in table.chunks([key])):
        found |= {_name(each): each for each in set(_values(chunk[key])) if not isinstance(each, BadValue)}
        if len(found) > MOST_CLASSES:
            raise InvalidError(
                f"--categorical {name}: it has more than {MOST_CLASSES:,} different values. Number them yourself."
            )
    missing = [""] if found.pop("", False) is not False else []
    are_numbers = all(isinstance(each, int | float) for each in found.values())
    return missing + sorted(found, key=found.__getitem__ if are_numbers else str)


def code_categories(sides: list[Opened], options: Options, base: Meanings) -> None:
    """`base` has the meanings in the dataset that is appended to, whose classes keep their numbers."""
    for name, (side, key) in places(sides, options.categorical, "--categorical").items() if options.categorical else ():
        request, tables = sides[side][0], [table for table in sides[side][1] if key in table.fields]
        if (field := tables[0].fields[key]).shape or field.dtype.kind == "c":
            raise InvalidError(f"--categorical needs one value per sample, and {quote(name)} is {describe(field)}.")
        if all(table.meanings.get(key, UNKNOWN).classes for table in tables):
            continue
        own, spellings = _classes(name, key, tables), [name, *request.names(key)]
        given = next(filter(None, map(options.classes_for, spellings)), ())
        if given and (unknown := sorted(set(own) - set(given))):
            raise InvalidError(
                f"{quote(name)} has the classes {listing(unknown)}, which the dataset of --classes-from lacks. "
                "Remove them, or convert all rows together and split the dataset."
            )
        known = given or next((base[each].classes for each in spellings if each in base), ())
        classes = tuple(dict.fromkeys([*known, *own]))
        coding = Coding({each: number for number, each in enumerate(classes)})
        for table in tables:
            table.fields[key], table.meanings[key], table.adjustments[key] = (
                Field("int64"),
                Meaning(classes=classes),
                coding,
            )
            table.advice = [
                each for each in table.advice if not request.has(each.remedy.arguments.get("cast", ()), key)
            ]
