"""A CSV or JSON Lines file with a sample in each row."""

import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from shardfeed._convert import remedies
from shardfeed._convert.options import Request
from shardfeed._convert.sources.records.arrow_table import ArrowTable
from shardfeed._convert.sources.records.arrow_types import item_type
from shardfeed._fields import Field, is_string
from shardfeed._util.text import count_of, quote

from .cells import is_text, wider
from .doubts import first_cells, odd_cell
from .staging import Reader, stage

# Further columns are held in memory until their shard is full, which threads would add up in one process.
MOST_COLUMNS_ON_THREADS = 32


def _settled(kind: Any) -> Any:
    """A column or a list that has no value at all is one of floats."""
    import pyarrow as pa

    if pa.types.is_list(kind):
        return pa.list_(_settled(kind.value_type))
    return pa.float64() if kind == pa.null() else kind


def _is_misread_name(key: str, kind: Any, request: Request) -> bool:
    """A class may be called 2024-01-31, and a file also 1.10 or true."""
    import pyarrow as pa

    if request.has([request.options.on], key) and not request.has(request.known, key):
        return not (is_text(kind) or pa.types.is_integer(kind))
    return request.has(request.options.categorical, key) and pa.types.is_temporal(kind)


class TextTable(ArrowTable):
    """It has fields only after `complete`, since all the files of a source decide the types together."""

    def __init__(self, reader: Reader, request: Request) -> None:
        super().__init__(reader.file.name, request)
        self._reader = reader
        self._text = request.keys_cast_to_text()
        self._stage(request.scratch / uuid.uuid4().hex)
        if names := {key for key, kind in self._staged.types.items() if _is_misread_name(key, kind, request)}:
            self._text |= names
            self._stage(self._staged.path)
        self._types: dict[str, Any] = {}

    def _stage(self, path: Path) -> None:
        self._staged = stage(self._reader, path, self._text, skip_bad=self._request.options.skip_bad)
        self._set_groups(self._staged.sizes)

    def _batches(self, first: int, columns: list[str]) -> Iterator[Any]:
        return self._staged.batches(first, {name: self._types[name] for name in columns})

    def where(self, row: int) -> str:
        return f"{self.name}, row {row + 1:,}"

    @classmethod
    def complete(cls, tables: Mapping[Self, Path | None]) -> None:
        while True:
            types: dict[str, Any] = {}
            for table in tables:
                types |= {name: wider(types.get(name), kind) for name, kind in table._staged.types.items()}
            with_nulls = {name for table in tables for name in table._missing_among(types)}
            lost = {table: names for table in tables if (names := table._staged.lost_as(types, with_nulls))}
            if not lost:
                break
            for table, names in lost.items():
                table._text |= names
                table._stage(table._staged.path)
        for table in tables:
            table._describe({name: _settled(types[name]) for name in table._columns_among(types)}, with_nulls)

    def _columns_among(self, types: Mapping[str, Any]) -> list[str]:
        """A file of records lacks a key just as one record may."""
        return self._reader.kept(types) if self._reader.may_lack_columns else list(self._staged.types)

    def _missing_among(self, types: Mapping[str, Any]) -> set[str]:
        lacking = set(self._columns_among(types)) - self._staged.types.keys() if self.rows else set()
        return self._staged.with_nulls | lacking

    def _describe(self, types: dict[str, Any], with_nulls: set[str]) -> None:
        import pyarrow as pa

        self._types = types
        self.suits_threads = len(types) <= MOST_COLUMNS_ON_THREADS
        self._set_fields(pa.schema(types), set(), self._staged.path.stat().st_size)
        for key, field in self.fields.items():
            # A float cannot count nanoseconds.
            if key in with_nulls and not field.shape and getattr(item_type(types[key]), "unit", "") != "ns":
                field = Field("float64") if field.dtype.kind in "biu" else field
            known = self._request.lookup(self._request.known, key)
            if known and not is_string(known) and field.dtype.kind in "iu" and np.can_cast(field.dtype, known.dtype):
                field = Field(known.dtype, field.shape)
            self.fields[key] = field
        self._report()

    def _report(self) -> None:
        reader, staged = self._reader, self._staged
        self.notes += reader.notes
        self.warnings += reader.warnings()
        if staged.faults:
            offsets, faults = zip(*staged.faults, strict=True)
            self.skipped += map("{}: {}".format, reader.file.places(list(offsets)), faults)
        if self.rows == 1 and self.name.lower().endswith(".json"):
            self.warnings.append(
                f'{self.name} is one object, and so one sample. For rows, pandas needs orient="records", lines=True'
            )
        if staged.empty_rows:
            self.warnings.append(f"{self.name}: passed over {count_of(staged.empty_rows, 'row')} without any value")
        request = self._request
        texts = [key for key in self.fields if is_text(self._types[key]) and not request.says_what_it_is(key)]
        heads = first_cells(staged, texts)
        for key in texts:
            name = request.shown_name(key, lone=len(self._types) == 1)
            if why := reader.doubt_on(key) or (key in heads and odd_cell(staged, key, heads[key], reader.decimal_mark)):
                remedy = remedies.cast(
                    name, "str", "if that is right. Otherwise mend the file, or parse it with pandas"
                )
                self.warnings.append(f"{self.name}: {quote(key)} is stored as text, since {why}. {remedy}")
            elif key in heads:
                remedy = remedies.cast(name, "float64", "for numbers")
                self.notes.append(f"{quote(key)} stays text, as ids such as 007 must. {remedy}.")
