"""Parquet, and Arrow's file and stream formats."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from shardfeed._convert.options import Request
from shardfeed._convert.sources.format import Format, Probe, as_records
from shardfeed._convert.sources.table import UNPACKING_COST, rows_per_chunk
from shardfeed._util.extras import import_extra

from .arrow_table import ArrowTable

# Parquet is unpacked in batches of about so many bytes, and at most so many rows.
BATCH_BYTES = 8 << 20
BATCH_ROWS = 65536
# Each column is read through a buffer. They share so many bytes.
BUFFERS = 64 << 20
SMALLEST_BUFFER = 32 << 10
# A stream has no signature, only the size of a header, which is less than this.
_LARGEST_HEADER = 1 << 24


class ArrowFile(ArrowTable):
    has_split_folders = True

    def __init__(self, path: Path, request: Request, kind: str) -> None:
        """`kind` is "parquet", "file" or "stream"."""
        super().__init__(str(path), request)
        title = "Parquet" if kind == "parquet" else "Arrow"
        import_extra("pyarrow", "arrow", f"{path} is {title}, which")
        self.path = path.absolute()
        self.kind = kind
        schema, sizes, with_nulls = self._parquet_layout() if kind == "parquet" else self._arrow_layout()
        self._set_groups(sizes)
        self._set_fields(schema, with_nulls, path.stat().st_size, path.with_name("dataset_info.json"))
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

    def _batches(self, first: int, columns: list[str]) -> Iterator[Any]:
        return self._parquet_batches(first, columns) if self.kind == "parquet" else self._arrow_batches(first)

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

    def cut_after(self, row: int) -> int:
        return self.rows if self.kind == "stream" and row else super().cut_after(row)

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
        name, as_records(name, lambda probe, request: ArrowFile(probe.path, request, kind)), is_file, endings=endings
    )


PARQUET = _format("Parquet", "parquet", lambda probe: probe.head.startswith(b"PAR1"), ".parquet")
FILE = _format("Arrow", "file", lambda probe: probe.head.startswith(b"ARROW1"), ".arrow", ".feather")
STREAM = _format("Arrow", "stream", _is_stream)
