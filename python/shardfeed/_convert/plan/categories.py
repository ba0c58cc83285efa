"""`--categorical`: finds the classes of a column, and has its tables give their numbers."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from shardfeed._convert.faults import BadValue
from shardfeed._convert.options import Options
from shardfeed._convert.remedies import RemediableError, Remedy
from shardfeed._convert.sources.table import Table
from shardfeed._errors import InvalidError
from shardfeed._fields import Field, describe
from shardfeed._storage.history import options_of
from shardfeed._storage.meaning import UNKNOWN, Meaning, Meanings
from shardfeed._storage.store import Store
from shardfeed._util.text import listing, quote

from .adjustments import Coding, class_name, python_values
from .opening import Remarks
from .select import Opened, places

# Their names must fit into the manifest.
MOST_CLASSES = 250_000


def _classes(name: str, key: str, tables: list[Table]) -> list[str]:
    """Numbers in their order, and text in that of `sorted`, as the names of folders are."""
    found: dict[str, Any] = {}
    for chunk in (chunk for table in tables for chunk in table.chunks([key])):
        found |= {class_name(each): each for each in set(python_values(chunk[key])) if not isinstance(each, BadValue)}
        if len(found) > MOST_CLASSES:
            raise InvalidError(
                f"--categorical {name}: it has more than {MOST_CLASSES:,} different values. Number them yourself."
            )
    missing = [""] if found.pop("", False) is not False else []
    are_numbers = all(isinstance(each, int | float) for each in found.values())
    return missing + sorted(found, key=found.__getitem__ if are_numbers else str)


def code_categories(sides: list[Opened], options: Options, base: Meanings, remarks: Remarks) -> Options:
    """`base` has the meanings in the dataset that is appended to, whose classes keep their numbers.

    Returns the options without a --cast of those columns to text, which has done its work.
    """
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
        if known and set(known).isdisjoint(own):
            remarks.warnings.append(f"{quote(name)} has only new classes: {listing(own, 4)} beside {listing(known, 4)}")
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
    casts = options.cast.items()
    return replace(options, cast={n: dtype for n, dtype in casts if dtype.kind != "U" or n not in options.categorical})


def check_coded(base: Store, meanings: Meanings, fields: Collection[str]) -> None:
    """Numbers that are appended as they stand would pass for codes."""
    coded = {name for options in options_of(base.history) for name in options.get("--categorical", ())}
    for name in fields:
        if not meanings.get(name, UNKNOWN).classes and not coded.isdisjoint([name, name.rpartition("/")[2]]):
            cause = f"cannot append: the dataset holds codes for {quote(name)}"
            raise RemediableError(cause, Remedy({"categorical": [name]}, "again, or add codes with sf.Writer"))
