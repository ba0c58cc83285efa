"""`--on`: pairs each row of a table with the file or record that one of its columns names."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from shardfeed._convert.options import Options
from shardfeed._convert.remedies import RemediableError, Remedy
from shardfeed._convert.sources.table import Table
from shardfeed._errors import InvalidError
from shardfeed._fields import Array, describe
from shardfeed._storage.meaning import UNKNOWN, Meaning
from shardfeed._storage.units import is_time, same_unit
from shardfeed._util.arguments import require_fields
from shardfeed._util.text import count_of, listing, quote

from .adjustments import adjusted, towards
from .join import pair
from .names import Names, narrow, text_of, where
from .opening import Remarks
from .select import Opened

# A sample without a partner has this in its place.
LONE = -1


def _texts(table: Table, key: str, model: Meaning) -> Iterator[str]:
    require_fields([key], table.fields | table.spare, f"{table.name}: --on")
    if (field := (table.fields | table.spare)[key]).shape:
        raise InvalidError(f"--on needs one name in each row, and {quote(key)} is {describe(field)}.")
    own, adjustment = towards(table.meanings.get(key, UNKNOWN), model, ())
    if is_time(own.unit) and is_time(model.unit) and not same_unit(own.unit, own.calendar, model.unit, model.calendar):
        raise InvalidError(
            f"{quote(key)} counts {quote(own.unit)} in {table.name}, which cannot be compared with {quote(model.unit)}. "
            "Pass the values as an array, in the dataset's order."
        )
    classes = {str(number): name for number, name in enumerate(own.classes)}
    for chunk in table.chunks([key]):
        for text in map(text_of, adjusted(chunk[key], adjustment) if adjustment else chunk[key]):
            yield classes.get(text, text)


def column_of(tables: list[Table], key: str, model: Meaning = UNKNOWN) -> list[str]:
    """Classes are given by their names, and times are counted as the `model`'s are."""
    return [text for table in tables for text in _texts(table, key, model)]


def partners(names: list[str], place: Callable[[int], str], files: Names, keyed: Callable[[int], str]) -> Array:
    """For each file, the row of `names` that means it. `place` and `keyed` say where a name and a file are."""
    found = [LONE] * len(files)
    for row, name in enumerate(names):
        meant = files.find(name) if name else []
        if len(meant) > 1:
            raise InvalidError(
                f"{place(row)} names {quote(name)}, which may be {keyed(meant[0])} or {keyed(meant[1])}. "
                "Put their folders into the names, or choose the files with a glob."
            )
        if meant and found[meant[0]] != LONE:
            raise InvalidError(
                f"{place(found[meant[0]])} and {place(row)} both name {keyed(meant[0])} ({quote(name)}). "
                "Keep one row for each, or pair them with sf.build."
            )
        if meant:
            found[meant[0]] = row
    return np.array(found, np.int64)


def lacking(rows: Iterable[int], noun: str, place: Callable[[int], str], other: str) -> str:
    first, *more = rows
    return f"{place(first)} has no partner in {other}" + (
        f", nor have {count_of(len(more), f'more {noun}')}" if more else ""
    )


def _table_side(sides: list[Opened], on: str) -> int:
    tables = [number for number, (_, own) in enumerate(sides) if own[0].join_keys() is None]
    if len(tables) != 1 or len(sides) < 2:
        names = listing(own[0].name for _, own in sides)
        raise InvalidError(
            f"--on joins one table to files or records, as in image=photos/ table=labels.csv --on {on}, "
            f"and the sources are {names}. Merge several tables first; for files of arrays, pass --per-file."
        )
    return tables[0]


def join_on(sides: list[Opened], options: Options, remarks: Remarks) -> dict[int, Array]:
    """Narrows the files to those that have a row, and puts them first. Returns the table's rows in their order, by side."""
    number = _table_side(sides, options.on)
    if not number:
        sides.insert(number := 1, sides.pop(0))
    request, tables = sides[number]
    keyed = [own for at, (_, own) in enumerate(sides) if at != number]
    if len(keyed) > 1:
        pair(keyed, options.skip_bad, remarks)
    files, key = keyed[0], options.on
    names = column_of(tables, key if key in tables[0].fields else key.removeprefix(f"{request.side}/"))
    known = Names.of(files) or Names([])
    rows = partners(names, lambda row: where(tables, row), known, lambda row: where(files, row))
    if known.moved:
        remarks.warnings.append(
            f"names such as {quote(known.moved)} are paired with files in another folder, {files[0].name}"
        )

    def lone_row(row: int) -> str:
        return f"{where(tables, row)} ({quote(names[row])})"

    lone = [
        (np.setdiff1d(np.arange(len(names)), rows).tolist(), "row", lone_row, files[0].name),
        (np.flatnonzero(rows == LONE).tolist(), "file", lambda row: where(files, row), tables[0].name),
    ]
    if faults := [lacking(*each) for each in lone if each[0]]:
        if (rows == LONE).all():
            raise InvalidError(f"{'. '.join(faults)}. Pass --on with the column that holds the files' names or stems.")
        if not options.skip_bad:
            raise RemediableError(
                ". ".join(faults), Remedy({"skip_bad": True}, "to leave those out, or mend the names")
            )
        remarks.skipped += [f"{place(row)} has no partner in {other}" for some, _, place, other in lone for row in some]
        for own in keyed:
            narrow(own, rows != LONE)
    return {number: rows[rows != LONE]}
