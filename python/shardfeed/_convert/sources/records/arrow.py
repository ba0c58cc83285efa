"""Parquet, and Arrow's file and stream formats."""

import bisect
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from shardfeed._convert import remedies
from shardfeed._convert.faults import BadValue
from shardfeed._convert.options import Request
from shardfeed._convert.remedies import Advice
from shardfeed._convert.sources.format import Format, Probe, as_records
from shardfeed._convert.sources.table import UNPACKING_COST, Chunk, may_name_samples, rows_per_chunk
from shardfeed._fields import Field
from shardfeed._storage.meaning import Meaning
from shardfeed._util.extras import import_extra
from shardfeed._util.text import quote

from .arrow_types import class_names, dtype_of, is_list, leaves, nested, numbers
from .table import PROBES, RecordTable

# Parquet is unpacked in batches of about so many bytes, and at most so many rows.
BATCH_BYTES = 8 << 20
BATCH_ROWS = 65536
# Each column is read through a buffer. They share so many bytes.
BUFFERS = 64 << 20
SMALLEST_BUFFER = 32 << 10
# A stream has no signature, only the size of a header, which is less than this.
_LARGEST_HEADER = 1 << 24


class ArrowTable(RecordTable):
    has_split_folders = True

    def __init__(self, path: Path, request: Request, kind: str) -> None:
        """`kind` is "parquet", "file" or "stream"."""
        super().__init__(str(path), request)
        title = "Parquet" if kind == "parquet" else "Arrow"
        pa = import_extra("pyarrow", "arrow", f"{path} is {title}, which")
        self.path = path.absolute()
        self.kind = kind
        self.interpreted = True
        schema, sizes, with_nulls = self._parquet_layout() if kind == "parquet" else self._arrow_layout()
        # Where each row group or record batch starts.
        self._starts = [0, *itertools.accumulate(sizes)]
        self.rows = self._starts[-1]
        # For each key, Arrow's type, and the column that holds it or else its value in every row.
        self.types: dict[str, Any] = {}
        self._parents: dict[str, str] = {}
        self._constants: dict[str, Any] = {}
        for column in schema:
            for key, empty in leaves(column.name, pa.nulls(0, column.type)):
                self._parents[key] = column.name
                self._declare(key, empty.type)
        for key, names in class_names(schema, path.with_name("dataset_info.json")).items():
            if key in self.fields:
                self.meanings[key] = Meaning(classes=names)
        self._advise_on_nulls(with_nulls)
        self._measure()
        self.describe_asked(self._probes())
        self._record_bytes = max(self._record_bytes, path.stat().st_size // max(1, self.rows))
        self.cost = max(self.cost, UNPACKING_COST * self._record_bytes)

    def _parquet_layout(self) -> tuple[Any, list[int], set[str]]:
        """The schema, the rows of each row group, and the columns of integers that are known to have nulls."""
        import pyarrow.parquet

        with pyarrow.parquet.ParquetFile(self.path) as file:
            groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
            with_nulls = set()
            for number, column in enumerate(map(file.schema.column, range(file.metadata.num_columns))):
                if column.physical_type in ("INT32", "INT64", "BOOLEAN") and not column.max_repetition_level:
                    statistics = (group.column(number).statistics for group in groups)
                    if any(each is not None and each.null_count for each in statistics):
                        with_nulls.add(column.path.replace(".", "/"))
            return file.schema_arrow, [group.num_rows for group in groups], with_nulls

    def _arrow_layout(self) -> tuple[Any, list[int], set[str]]:
        import pyarrow as pa

        self.note_mapped(self.path)
        with pa.memory_map(str(self.path)) as source:
            schema = (pa.ipc.open_file(source) if self.kind == "file" else pa.ipc.open_stream(source)).schema
        sizes, with_nulls = [], set()
        for batch in self._arrow_batches(0):
            sizes.append(len(batch))
            with_nulls |= {name for name, column in zip(schema.names, batch.columns, strict=True) if column.null_count}
        return schema, sizes, with_nulls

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
        whole = self.types[key] = kind
        shape = []
        while is_list(kind):
            shape.append(getattr(kind, "list_size", None) or None)
            kind = kind.value_type
        dtype = dtype_of(kind)
        if dtype is None or (shape and dtype.kind in "US"):
            self.left_out[key] = f"its type, {whole}, is not numbers or one string; read it with sf.build"
        elif self._request.rejects(key):
            self.left_out[key] = ""
            if may_name_samples(field := Field(dtype, shape)):
                self.spare[key] = field
        else:
            self.fields[key] = Field(dtype, shape)
            if dtype.kind == "i" and not str(kind).startswith("int"):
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

    def _parquet_batches(self, first: int, columns: list[str]) -> Iterator[Any]:
        """From the start of a row group on."""
        import pyarrow.parquet

        with pyarrow.parquet.ParquetFile(
            self.path,
            buffer_size=max(SMALLEST_BUFFER, min(1 << 20, BUFFERS // max(1, len(columns)))),
            pre_buffer=False,
            page_checksum_verification=True,
        ) as file:
            for group in range(first, file.num_row_groups):
                about = file.metadata.row_group(group)
                size = max(1, about.total_byte_size, about.num_rows * self.row_bytes())
                wide = rows_per_chunk(max(self._record_bytes, size // max(1, about.num_rows)), len(columns))
                rows = min(BATCH_ROWS, max(wide, BATCH_BYTES * about.num_rows // size))
                yield from file.iter_batches(rows, [group], columns, use_threads=False)

    def _arrow_batches(self, first: int) -> Iterator[Any]:
        import pyarrow as pa

        with pa.memory_map(str(self.path)) as source:
            if self.kind == "file":
                reader = pa.ipc.open_file(source)
                yield from map(reader.get_batch, range(first, reader.num_record_batches))
            else:
                yield from itertools.islice(pa.ipc.open_stream(source), first, None)

    def _columns(self, start: int, stop: int, keys: Sequence[str]) -> Iterator[Chunk]:
        """Chunks of Arrow's arrays."""
        import pyarrow as pa

        first = bisect.bisect_right(self._starts, start) - 1
        constants = {key: self._constants[key] for key in keys if key in self._constants}
        parents = list({self._parents[key] for key in keys if key not in constants})
        batches = self._parquet_batches(first, parents) if self.kind == "parquet" else self._arrow_batches(first)
        at = self._starts[first]
        for batch in batches:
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
        return self.rows if self.kind == "stream" and row else self._starts[bisect.bisect_left(self._starts, row)]

    def records(self, start: int, stop: int, columns: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        for chunk in self._columns(start, stop, columns):
            yield {key: self._values(key, array) for key, array in chunk.items()}

    def _values(self, key: str, array: Any) -> Any:
        if key in self._codecs:
            return [BadValue(f"{quote(key)} is null") if value is None else value for value in array.to_pylist()]
        field = self.fields.get(key) or self.spare[key]
        if field.dtype.kind in "US":
            return array.to_pylist()
        shape = field.shape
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

    @classmethod
    def complete(cls, tables: Mapping[Self, Path | None]) -> None:
        """Adds the columns in their folders' names, and the types of null columns.

        Only the names below what all the folders have in common count.
        """
        import pyarrow.dataset

        paths = [str(table.path) for table in tables]
        base = os.path.commonpath([(folder or table.path.parent).absolute() for table, folder in tables.items()])
        if any("=" in os.path.dirname(path)[len(base) :] for path in paths):
            found = pyarrow.dataset.dataset(
                paths,
                format="parquet" if next(iter(tables)).kind == "parquet" else "ipc",
                partitioning="hive",
                partition_base_dir=base,
            )
            for table, fragment in zip(tables, found.get_fragments(), strict=True):
                values = pyarrow.dataset.get_partition_keys(fragment.partition_expression)
                for column in found.partitioning.schema:
                    if column.name not in table.types:
                        table.add_constant(column.name, pyarrow.scalar(values.get(column.name), column.type))
        typed = {key: kind for table in tables for key, kind in table.types.items() if kind != pyarrow.null()}
        for table in tables:
            for key in [key for key, kind in table.types.items() if kind == pyarrow.null() and key in typed]:
                table.add_constant(key, pyarrow.scalar(None, typed[key]))


def _is_stream(probe: Probe) -> bool:
    size = int.from_bytes(probe.head[4:8], "little")
    return probe.head.startswith(b"\xff\xff\xff\xff") and 0 < size < _LARGEST_HEADER and size % 8 == 0


def _format(name: str, kind: str, is_file: Callable[[Probe], bool], *endings: str) -> Format:
    return Format(
        name, as_records(name, lambda probe, request: ArrowTable(probe.path, request, kind)), is_file, endings=endings
    )


PARQUET = _format("Parquet", "parquet", lambda probe: probe.head.startswith(b"PAR1"), ".parquet")
FILE = _format("Arrow", "file", lambda probe: probe.head.startswith(b"ARROW1"), ".arrow", ".feather")
STREAM = _format("Arrow", "stream", _is_stream)
