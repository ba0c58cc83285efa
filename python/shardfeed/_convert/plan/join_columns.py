"""Where sources are joined by row, looks for a column that names each row's partner, and holds the join to it."""

import functools
import itertools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from shardfeed._convert.remedies import RemediableError, Remedy
from shardfeed._convert.sources.table import Table
from shardfeed._errors import InvalidError
from shardfeed._storage.units import is_time
from shardfeed._util.text import quote

from .adjustments import adjusted, towards
from .names import as_number, where

# So many rows show whether a column holds names.
PROBED_ROWS = 256
# Any text may name a file, but integers do only under such a name. Two tables must share one.
_ID_NAME = re.compile(r"(.*[/_ ])?(id|uid|idx|index|key|name|file|filename|path)|.*[a-z]I[dD]|I[dD]|__index_level_0__")
_LABEL_NAME = re.compile("label|class|categor|cluster|target", re.IGNORECASE)
_ENDING = re.compile(r"\.[A-Za-z]\w{1,4}$")
LONGEST_NAME = 1024


def _text(value: Any) -> str:
    text = value[:LONGEST_NAME].decode(errors="replace") if isinstance(value, bytes) else str(value)[:LONGEST_NAME]
    return text.replace("\\", "/")


def _is_id(key: str) -> bool:
    return bool(_ID_NAME.fullmatch(key)) and not _LABEL_NAME.search(key.rpartition("/")[2])


def _short(name: str, parts: int, bare: bool) -> str:
    """The last parts of a path, with or without its ending, and a number without its leading zeros."""
    short = "/".join(name.split("/")[-parts:])
    return as_number(_ENDING.sub("", short) if bare else short)


def _candidates(tables: list[Table]) -> list[str]:
    fields = tables[0].fields | tables[0].spare
    return [
        key
        for key, field in fields.items()
        if not field.shape
        and (field.dtype.kind in "US" or (field.dtype.kind in "iu" and _is_id(key)))
        and all(key in table.fields or key in table.spare for table in tables)
    ]


def _column(tables: list[Table], key: str) -> list[str]:
    return [_text(value) for table in tables for chunk in table.chunks([key]) for value in chunk[key]]


def _heads(tables: list[Table], keys: list[str]) -> dict[str, list[str]]:
    """Of those columns whose first values are mostly different."""
    heads: dict[str, list[str]] = {key: [] for key in keys}
    for chunk in tables[0].chunks(keys, PROBED_ROWS) if keys else ():
        for key in keys:
            heads[key] += map(_text, chunk[key])
    return {key: head for key, head in heads.items() if 2 * len(set(head)) > len(head)}


def _check(
    tables: list[Table], heads: dict[str, list[str]], others: list[Table], names: list[str], may_use_on: bool
) -> bool:
    """Whether one of the columns has the `names` of the `others`' rows, in their order. Another order is an error."""
    fault = column = None
    in_folders = all("/" in name for name in names)
    shortened = functools.cache(lambda parts, bare: [_short(name, parts, bare) for name in names])
    # Either side may have an ending that the other lacks, and a stem may have a dot in it.
    for (key, head), bare, bare_names in itertools.product(heads.items(), (True, False), (False, True)):
        parts = 2 if in_folders and all("/" in value for value in head) else 1
        wanted = shortened(parts, bare_names)
        if 2 * len({_short(value, parts, bare) for value in head}.intersection(wanted)) < len(set(head)):
            continue
        values = _column(tables, key)
        pairs = enumerate(zip(values, wanted, strict=False))
        row = next((row for row, (value, name) in pairs if _short(value, parts, bare) != name), None)
        if row is None:
            return True
        column = column or key
        fault = fault or (
            f"{quote(key)} in {tables[0].name} names the samples of {others[0].name}, but in another order: "
            f"{where(tables, row)} says {quote(values[row])}, and would be joined with {quote(names[row])}"
        )
    if fault:
        if may_use_on:
            raise RemediableError(fault, Remedy({"on": column}, "to pair them by that"))
        raise InvalidError(f"{fault}. Give it the same samples in the same order, or pair them with sf.build.")
    return False


def check_against_keys(tables: list[Table], keyed: list[Table], keys: Iterable[bytes]) -> bool:
    """Returns whether a column of `tables` confirms the join."""
    heads = _heads(tables, _candidates(tables))
    return bool(heads) and _check(tables, heads, keyed, list(map(_text, keys)), True)


def check_shared_ids(first: list[Table], second: list[Table], *, may_use_on: bool = False) -> str | None:
    """Returns an id that both have with other values, unless another confirms the join."""
    shared = sorted(filter(_is_id, set(_candidates(first)) & set(_candidates(second))))
    heads = _heads(second, shared)
    if any(_check(second, {key: head}, first, _column(first, key), may_use_on) for key, head in heads.items()):
        return None
    return next(iter(heads), None)


def differing_time(first: Table, second: Table) -> str | None:
    """A time that both have, and that differs in their first rows. That may be meant, as in a forecast."""
    for key, meaning in first.meanings.items():
        if (
            not is_time(meaning.unit)
            or key not in second.meanings
            or first.fields[key].shape
            or second.fields[key].shape
        ):
            continue
        _, adjustment = towards(second.meanings[key], meaning, ())
        rows = min(PROBED_ROWS, first.rows, second.rows)
        own, other = (
            np.ma.concatenate([chunk[key] for chunk in table.chunks([key], rows)]) for table in (first, second)
        )
        if not np.ma.allequal(own, adjusted(other, adjustment) if adjustment else other):
            return key
    return None
