"""Finds the file or record that a name in a table means, however much of its path and ending the name has."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed._convert.sources.splits import split_in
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


def _tails(path: str) -> Iterator[str]:
    """Without its first folder, without the first two, and so on."""
    while path := path.partition("/")[2]:
        yield path


def as_number(path: str) -> str:
    """A table that has read 007 as a number calls it 7."""
    return path.lstrip("0") or "0" if path.isdigit() else path


def _split(path: str) -> str:
    """The same for "val" and "validation"."""
    return (split_in(path) or "")[:3].lower()


class Names:
    def __init__(self, keys: list[str], folder: str = "") -> None:
        """A key is a path from the `folder`, without its ending."""
        self.keys, self._folder = keys, folder
        self._whole: dict[str, list[int]] = defaultdict(list)
        for row, key in enumerate(keys):
            self._whole[key].append(row)
        # A name that was found although it has another folder.
        self.moved = ""

    @staticmethod
    def of(tables: list[Table]) -> "Names | None":
        """None unless their samples have keys."""
        found = [own for table in tables if (own := table.join_keys()) is not None]
        if len(found) < len(tables):
            return None
        keys = [text_of(key) for packed in found for key in PackedKeys.unpack(packed)]
        paths = [Path(table.name).absolute() for table in tables]
        if keys != [text_of(path.stem) for path in paths]:
            return Names(keys, tables[0].name)
        # Each table is one file, whose key has only its stem.
        root = os.path.commonpath([path.parent for path in paths])
        keys = [without_ending(text_of(path.relative_to(root)).removesuffix(".gz")) for path in paths]
        return Names(keys, os.path.relpath(root))

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def _shortened(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for row, key in enumerate(self.keys):
            for tail in _tails(key):
                found[tail].append(row)
        return found

    @cached_property
    def _numbered(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for row, key in enumerate(self.keys):
            if (stem := key.rpartition("/")[2]).startswith("0") and stem.isdigit():
                found[as_number(stem)].append(row)
        return found

    def _below_a_folder(self, name: str) -> list[int]:
        """The files may have been moved since the name was written, but test/1.png is not train/1.png."""
        for tail in filter(self._whole.__contains__, _tails(name)):
            folder = name.removesuffix(f"/{tail}")
            if len({_split(folder), _split(self._folder)} - {""}) > 1:
                break
            if folder.rpartition("/")[2] != os.path.basename(os.path.abspath(self._folder)):
                self.moved = self.moved or name
            return self._whole[tail]
        return []

    def find(self, name: str) -> list[int]:
        """The rows that it may mean, by the closest way of reading it."""
        spellings = dict.fromkeys([name, without_ending(name)])
        for each in spellings:
            if rows := self._whole.get(each):
                return rows
        for each in spellings:
            if rows := self._shortened.get(each) or self._below_a_folder(each):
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
