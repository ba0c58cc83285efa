"""Finds the file or record that a name in a table means, however much of its path and ending the name has."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed._convert.sources.table import PackedKeys, Table
from shardfeed._fields import Array
from shardfeed._util.cached import cached_property

_ENDING = re.compile(r"\.\w*[A-Za-z]\w*$")


def text_of(value: Any) -> str:
    """Empty for a missing value. macOS stores accents in another form than people type them."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = os.fsdecode(value) if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text.strip().replace("\\", "/").removeprefix("./"))


def without_ending(name: str) -> str:
    return _ENDING.sub("", name)


def keys_of(tables: list[Table]) -> list[str] | None:
    """For each sample, if they have any."""
    found = [own for table in tables if (own := table.join_keys()) is not None]
    if len(found) < len(tables):
        return None
    keys = [text_of(key) for packed in found for key in PackedKeys.unpack(packed)]
    paths = [Path(table.name).absolute() for table in tables]
    if keys != [text_of(path.stem) for path in paths]:
        return keys
    # Each table is one file, whose key has only its stem.
    root = os.path.commonpath([path.parent for path in paths])
    return [without_ending(text_of(path.relative_to(root)).removesuffix(".gz")) for path in paths]


def _tails(path: str) -> Iterator[str]:
    """Without its first folder, without the first two, and so on."""
    while path := path.partition("/")[2]:
        yield path


def _as_number(path: str) -> str:
    """A table that has read 007 as a number calls it 7."""
    return path.lstrip("0") or "0" if path.isdigit() else path


class Names:
    def __init__(self, keys: list[str]) -> None:
        """A key is a path without its ending."""
        self._keys = keys
        self._whole: dict[str, list[int]] = defaultdict(list)
        for row, key in enumerate(keys):
            self._whole[key].append(row)

    @cached_property
    def _shortened(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for row, key in enumerate(self._keys):
            for tail in _tails(key):
                found[tail].append(row)
        return found

    @cached_property
    def _numbered(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for row, key in enumerate(self._keys):
            if (stem := key.rpartition("/")[2]).startswith("0") and stem.isdigit():
                found[_as_number(stem)].append(row)
        return found

    def find(self, name: str) -> list[int]:
        """The rows that it may mean, by the closest way of reading it."""
        spellings = dict.fromkeys([name, without_ending(name)])
        for each in spellings:
            if rows := self._whole.get(each):
                return rows
        for each in spellings:
            if rows := self._shortened.get(each) or next(filter(None, map(self._whole.get, _tails(each))), None):
                return rows
        return self._numbered.get(name, []) if name.isdigit() else []


def where(tables: list[Table], row: int) -> str:
    """`row` runs on through the tables."""
    for table in tables:
        if row < table.rows:
            return table.where(row)
        row -= table.rows
    raise AssertionError("the row is in none of the tables")


def narrow(tables: list[Table], is_kept: Array) -> None:
    """`is_kept` has an entry for each row of all the tables, which have join keys."""
    ends = np.cumsum([table.rows for table in tables])
    for table, own in zip(tables, np.split(is_kept, ends[:-1]), strict=True):
        table.keep(np.flatnonzero(own))
    tables[:] = [table for table in tables if table.rows]
