"""Sources whose rows come as Arrow's record batches, wherever those lie."""

import bisect
import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from shardfeed._convert import remedies
from shardfeed._convert.faults import BadValue
from shardfeed._convert.options import Request
from shardfeed._convert.remedies import Advice
from shardfeed._convert.sources.strings import Strings
from shardfeed._convert.sources.table import Chunk, may_name_samples
from shardfeed._fields import Field
from shardfeed._storage.meaning import Meaning
from shardfeed._util.text import quote

from .arrow_types import class_names, dtype_of, field_of_type, item_type, leaves, nested, numbers
from .table import PROBES, RecordTable


class ArrowTable(RecordTable):
    def __init__(self, name: str, request: Request) -> None:
        super().__init__(name, request)
        self.interpreted = True
        # Where each group of rows starts, and where the last ends. Reading can begin only there.
        self._starts = [0]
        # For each key, Arrow's type, and the column that holds it or else its value in every row.
        self.types: dict[str, Any] = {}
        self._parents: dict[str, str] = {}
        self._constants: dict[str, Any] = {}

    @abstractmethod
    def _batches(self, first: int, columns: list[str]) -> Iterator[Any]:
        """From the start of the group `first` on. They have at least these columns."""

    def _set_groups(self, sizes: Iterable[int]) -> None:
        self._starts = [0, *itertools.accumulate(sizes)]
        self.rows = self._starts[-1]

    def _group_of(self, row: int) -> int:
        return bisect.bisect_right(self._starts, row) - 1

    def _set_fields(self, schema: Any, with_nulls: set[str], size: int, description: Path | None = None) -> None:
        """`size` is that of all rows, in bytes. `description` is where Hugging Face would have saved one."""
        import pyarrow as pa

        for column in schema:
            for key, empty in leaves(column.name, pa.nulls(0, column.type)):
                self._parents[key] = column.name
                self._declare(key, empty.type)
        for key, names in class_names(schema, description).items():
            if key in self.fields:
                self.meanings[key] = Meaning(classes=names)
        self._advise_on_nulls(with_nulls)
        self._measure()
        self.describe_asked(self._probes())
        self._record_bytes = max(self._record_bytes, size // max(1, self.rows))
        self.cost = max(self.cost, self._record_bytes)

    def _advise_on_nulls(self, keys: set[str]) -> None:
        for key, field in self.fields.items():
            if key in keys and not field.shape and field.dtype.kind in "biu" and not self._request.is_cast(key):
                name = self._request.shown_name(key, lone=len(self.types) == 1)
                self.advice.append(Advice(f"{quote(name)} has nulls", remedies.for_missing(name, field.dtype)))

    def add_constant(self, key: str, value: Any) -> None:
        """A column that has this Arrow scalar in every row."""
        self.left_out.pop(key, None)
        self._constants[key] = value
        self._declare(key, value.type)
        self._advise_on_nulls(set() if value.is_valid else {key})

    def _declare(self, key: str, kind: Any) -> None:
        self.types[key] = kind
        if (field := field_of_type(kind)) is None:
            self.left_out[key] = f"its type, {kind}, is not numbers or one string; read it with sf.build"
        elif self._request.rejects(key):
            self.left_out[key] = ""
            if may_name_samples(field):
                self.spare[key] = field
        else:
            self.fields[key] = field
            kind = item_type(kind)
            if field.dtype.kind == "i" and not str(kind).startswith("int"):
                self.meanings[key] = Meaning(str(kind))
                self.notes.append(f"{quote(key)} is {kind}, and is stored as its count of ticks")

    def _measure(self) -> None:
        """Fixes the axes on which all lists are equally long, which takes a pass."""
        lengths = {key: [set[int]() for _ in field.shape] for key, field in self.fields.items() if None in field.shape}
        self.elastic = frozenset(lengths)
        if not lengths:
            return
        for chunk in self._columns(0, self.rows, list(lengths)):
            for key, array in chunk.items():
                for seen in lengths[key]:
                    seen.update(array.value_lengths().fill_null(0).unique().to_pylist()[:2])  # two show that it varies
                    array = array.flatten()
        for key, axes in lengths.items():
            shape = [min(seen) if len(seen) == 1 and 0 not in seen else None for seen in axes]
            self.fields[key] = Field(self.fields[key].dtype, shape)

    def _probes(self) -> dict[str, dict[int, bytes]]:
        """The first values of each column of bytes."""
        probes = {key: dict[int, bytes]() for key, field in self.fields.items() if field.dtype.kind == "S"}
        if probes:
            chunk = next(self._columns(0, min(PROBES, self.rows), list(probes)), {})
            for key, array in chunk.items():
                probes[key] = {row: value for row, value in enumerate(array.to_pylist()) if value is not None}
        return probes

    def _columns(self, start: int, stop: int, keys: Sequence[str]) -> Iterator[Chunk]:
        """Chunks of Arrow's arrays."""
        import pyarrow as pa

        first = self._group_of(start)
        constants = {key: self._constants[key] for key in keys if key in self._constants}
        parents = list({self._parents[key] for key in keys if key not in constants})
        at = self._starts[first]
        for batch in self._batches(first, parents):
            for low, high in self.chunk_rows(max(start, at), min(stop, at + len(batch))):
                found: Chunk = {}
                for name in parents:
                    found.update(leaves(name, batch.column(name).slice(low - at, high - low)))
                found |= {key: pa.repeat(value, high - low) for key, value in constants.items()}
                yield {key: found[key] for key in keys}
            at += len(batch)
            if at >= stop:
                return

    def cut_after(self, row: int) -> int:
        return self._starts[bisect.bisect_left(self._starts, row)]

    def records(self, start: int, stop: int, columns: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        for chunk in self._columns(start, stop, columns):
            yield {key: self._values(key, array) for key, array in chunk.items()}

    def _values(self, key: str, array: Any) -> Any:
        if key in self._codecs:
            return [BadValue(f"{quote(key)} is null") if value is None else value for value in array.to_pylist()]
        if (dtype := dtype_of(array.type)) is not None and dtype.kind in "US":
            return Strings(array) if dtype.kind == "U" else array.to_pylist()
        shape = (self.fields.get(key) or self.spare[key]).shape
        # The lists at each depth, outermost first.
        levels = []
        values = array
        for _ in shape:
            levels.append(values)
            values = values.flatten()
        rows = numbers(values)
        if None not in shape and not any(level.null_count for level in levels):
            return rows.reshape(len(array), *shape)
        for level in reversed(levels):
            rows = nested(key, rows, level, self._null_list(key))
        return rows

    def _null_list(self, key: str) -> list[Any] | BadValue:
        if self._request.is_ragged(key):
            return []
        name = self._request.shown_name(key, lone=len(self.types) == 1)
        return BadValue(f"{quote(name)} is null", remedies.ragged(name, "to store it as empty, or --skip-bad"))
