"""DataFrames, Arrow tables and Hugging Face datasets, which are all read as Arrow's record batches."""

import contextlib
import copy
import os
from collections.abc import Iterator
from typing import Any, Self

from shardfeed import _native
from shardfeed._convert.faults import explain
from shardfeed._convert.options import Request
from shardfeed._convert.sources.records.arrow_table import ArrowTable
from shardfeed._convert.sources.table import Essential, Table, steps
from shardfeed._util.cached import cached_property
from shardfeed._util.digests import digest_of
from shardfeed._util.extras import import_extra
from shardfeed._util.frames import columns_of, is_instance
from shardfeed._util.text import quote
from shardfeed._util.warn import warn

from .source import InMemory


class Rows:
    """An Arrow table, in the form that all of these take."""

    def __init__(self, table: Any, first: int = 0) -> None:
        """It holds the rows from `first` on."""
        self._table, self._first = table, first
        self.schema = table.schema

    def __len__(self) -> int:
        return len(self._table)

    @cached_property
    def size(self) -> int:
        return int(self._table.nbytes)

    def with_nulls(self) -> set[str]:
        return {name for name, column in zip(self.schema.names, self._table.columns, strict=True) if column.null_count}

    def slice(self, start: int, stop: int) -> Any:
        return self._table.slice(start - self._first, stop - start)

    def batches(self, start: int, stop: int, columns: list[str]) -> list[Any]:
        return list(self.slice(start, stop).select(columns).combine_chunks().to_batches())


class _HuggingFaceRows(Rows):
    """In the order that `shuffle`, `select` and `filter` have given them."""

    def __init__(self, dataset: Any) -> None:
        from datasets.features.features import require_storage_embed

        columns = [name for name in dataset.column_names if name in dataset.format["columns"]]
        columns = dataset.column_names if dataset.format["output_all_columns"] else columns
        self._dataset = dataset.with_format("arrow", columns=columns)
        super().__init__(dataset.data.table.select(columns))
        self._has_files = any(require_storage_embed(dataset.features[name]) for name in columns)

    def __len__(self) -> int:
        return len(self._dataset)

    @cached_property
    def size(self) -> int:
        """By the first rows, since files may be given only by their paths."""
        rows = min(len(self), 64)
        return int(self.slice(0, rows).nbytes) * len(self) // max(1, rows)

    def with_nulls(self) -> set[str]:
        return super().with_nulls() if len(self) == len(self._table) else set()

    def slice(self, start: int, stop: int) -> Any:
        """With the bytes of images and sounds that it holds as paths, as `save_to_disk` stores them."""
        from datasets.table import embed_table_storage

        table = self._dataset[start:stop]
        return embed_table_storage(table) if self._has_files and len(table) else table


def _serialized(table: Any) -> Any:
    """Only its own rows, where a pickle of a slice would have all."""
    import pyarrow as pa

    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def _received(data: Any, first: int) -> Rows:
    import pyarrow as pa

    return Rows(pa.ipc.open_stream(data).read_all(), first)


class _Part:
    """Stands for some `Rows`, and takes only those to another process."""

    def __init__(self, rows: Rows, start: int, stop: int) -> None:
        self._rows, self._span = rows, (start, stop)
        self.batches = rows.batches

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (_serialized(self._rows.slice(*self._span)), self._span[0])


def _from_decimals(name: str, column: Any) -> Any:
    """Databases give sums and money in this type."""
    with contextlib.suppress(ValueError):
        if not column.type.scale:
            return column.cast("int64")
    warn(f"the decimals of {quote(name)} are rounded to float64.")
    return column.cast("string").cast("float64")  # which gives the nearest float, as a direct cast does not


def _groups(rows: Rows) -> list[tuple[int, int]]:
    return list(steps(0, len(rows), rows.size // max(1, len(rows)), len(rows.schema)))


class _FrameTable(ArrowTable):
    suits_threads = True

    def __init__(self, name: str, request: Request, rows: Rows, unreadable: dict[str, str]) -> None:
        super().__init__(name, request)
        self._rows: Any = rows
        self._set_groups(stop - start for start, stop in _groups(rows))
        self._stop = self.rows
        self._set_fields(rows.schema, rows.with_nulls(), rows.size)
        if request.chosen([*self.fields, *self.left_out]) is None:
            self.warnings += [f"left out {quote(key)}: {why}" for key, why in self.left_out.items()]
            self.left_out = dict.fromkeys(self.left_out, "") if self.fields else self.left_out
        self.left_out |= {key: Essential(why) for key, why in unreadable.items()}

    def _batches(self, first: int, columns: list[str]) -> Iterator[Any]:
        for number in range(first, len(self._starts) - 1):
            yield from self._rows.batches(self._starts[number], min(self._starts[number + 1], self._stop), columns)

    def part(self, start: int, stop: int) -> Self:
        part = copy.copy(self)
        part._rows, part._stop = _Part(self._rows, self._starts[self._group_of(start)], stop), stop
        return part


class Frame(InMemory):
    def __init__(self, name: str, rows: Rows, unreadable: dict[str, str] | None = None) -> None:
        """`unreadable` has the reason for each column that Arrow cannot hold."""
        super().__init__(name)
        self._rows, self._unreadable = rows, unreadable or {}

    @staticmethod
    def of(frame: Any) -> "Frame":
        pa = import_extra("pyarrow", "tables", "Converting a DataFrame")
        columns, unreadable = {}, {}
        for name, column in columns_of(frame).items():
            try:
                if is_instance(column, "pandas", "Series"):
                    column = pa.array(column)
                column = column.to_arrow() if is_instance(column, "polars", "Series") else column
                columns[name] = _from_decimals(name, column) if pa.types.is_decimal(column.type) else column
            except (pa.ArrowException, OverflowError, ValueError) as error:
                unreadable[name] = f"{explain(error)}. Give it one type, or pass it as a list beside the table"
        is_arrow = is_instance(frame, "pyarrow", "Table", "RecordBatch")
        table = pa.table(columns, metadata=frame.schema.metadata if is_arrow else None)
        return Frame("table" if is_arrow else "DataFrame", Rows(table), unreadable)

    def __len__(self) -> int:
        return len(self._rows)

    def _digest(self) -> str:
        tables = (self._rows.slice(start, stop).combine_chunks() for start, stop in _groups(self._rows))
        return digest_of([_native.crc32c(_serialized(table)) for table in tables])[:16]

    def open(self, request: Request) -> Table:
        return _FrameTable(str(self), request, self._rows, self._unreadable)


class HuggingFace(Frame):
    def __init__(self, dataset: Any) -> None:
        if dataset.format["type"] == "custom":
            warn("convert reads a Hugging Face dataset's stored columns, and never runs its transform. Use its map.")
        super().__init__("Dataset", _HuggingFaceRows(dataset))
        self._dataset = dataset

    def _digest(self) -> str:
        """One that lies in files may be far too large to read for this."""
        if not (files := [each["filename"] for each in self._dataset.cache_files]):
            return super()._digest()
        stamps = [[status.st_size, status.st_mtime_ns] for status in map(os.stat, files)]
        return digest_of([self._dataset._fingerprint, self._rows.schema.names, stamps])[:16]
