"""Parquet, and Arrow's file and stream formats."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._fields import Field
from ..._text import optional, quote
from ..options import Request
from ..records import PROBES, RecordTable
from ..table import UNPACKING_COST, Bad, Chunk

# Parquet is unpacked in batches of about so many bytes, and at most so many rows.
BATCH_BYTES = 8 << 20
BATCH_ROWS = 65536


def _is_list(kind: Any) -> bool:
    import pyarrow.types as types

    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _storage(array: Any) -> Any:
    """An extension array as a plain one. A tensor's flat values become nested lists of its shape."""
    import pyarrow as pa

    shape = getattr(array.type, "shape", None)
    permuted = getattr(array.type, "permutation", None)
    plain = array.storage
    if shape and not permuted and pa.types.is_fixed_size_list(plain.type) and not plain.null_count:
        plain = plain.flatten()
        for size in reversed(shape):
            plain = pa.FixedSizeListArray.from_arrays(plain, size)
    return plain


def _leaves(key: str, array: Any) -> Iterator[tuple[str, Any]]:
    """A struct gives a column per member."""
    import pyarrow as pa

    if isinstance(array, pa.ExtensionArray):
        array = _storage(array)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_struct(array.type):
        for member, values in zip(array.type, array.flatten(), strict=True):
            yield from _leaves(f"{key}/{member.name}", values)
    else:
        yield key, array


def _dtype(kind: Any) -> np.dtype[Any] | None:
    import pyarrow.types as types

    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return np.dtype(str)
    if (
        types.is_binary(kind)
        or types.is_large_binary(kind)
        or types.is_fixed_size_binary(kind)
        or types.is_binary_view(kind)
    ):
        return np.dtype(bytes)
    if types.is_temporal(kind) and not types.is_interval(kind):
        return np.dtype(f"int{kind.bit_width}")
    numeric = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
    return np.dtype(kind.to_pandas_dtype()) if numeric else None


def _numbers(array: Any) -> Any:
    """Nulls are masked."""
    import pyarrow as pa

    if pa.types.is_temporal(array.type):
        array = array.view(pa.int64() if array.type.bit_width == 64 else pa.int32())
    if not array.null_count:
        return array.to_numpy(zero_copy_only=False)
    missing = array.is_null().to_numpy(zero_copy_only=False)
    values = np.ma.masked_all(len(array), _dtype(array.type))
    values[~missing] = array.drop_null().to_numpy(zero_copy_only=False)
    return values


class Columns(RecordTable):
    def __init__(self, path: Path, request: Request, kind: str) -> None:
        """`kind` is "parquet", "file" or "stream"."""
        super().__init__(str(path), request)
        title = "Parquet" if kind == "parquet" else "Arrow"
        pa = optional("pyarrow", "arrow", f"{path} is {title}, which")
        self._path = path.absolute()
        self._kind = kind
        schema, sizes = self._layout()
        # Where each row group or record batch starts.
        self._starts = [0, *itertools.accumulate(sizes)]
        self.rows = self._starts[-1]
        # The column that holds each key.
        self._parents: dict[str, str] = {}
        for column in schema:
            for key, empty in _leaves(column.name, pa.nulls(0, column.type)):
                self._parents[key] = column.name
                self._declare(key, empty.type)
        self._measure()
        self.describe_asked(self._probes())
        self._record_bytes = max(self._record_bytes, path.stat().st_size // max(1, self.rows))
        self.cost = max(self.cost, UNPACKING_COST * self._record_bytes)

    def _layout(self) -> tuple[Any, list[int]]:
        """The schema, and the rows of each row group or record batch."""
        import pyarrow as pa

        if self._kind == "parquet":
            import pyarrow.parquet

            with pyarrow.parquet.ParquetFile(self._path) as file:
                return file.schema_arrow, [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
        with pa.memory_map(str(self._path)) as source:
            reader = pa.ipc.open_file(source) if self._kind == "file" else pa.ipc.open_stream(source)
            schema = reader.schema
        return schema, [len(batch) for batch in self._arrow_batches(0)]

    def _declare(self, key: str, kind: Any) -> None:
        whole = kind
        shape = []
        while _is_list(kind):
            shape.append(getattr(kind, "list_size", None) or None)
            kind = kind.value_type
        dtype = _dtype(kind)
        if dtype is None or (shape and dtype.kind in "US"):
            self.left_out[key] = f"its type, {whole}, is not numbers or one string; read it with sf.build"
        elif self._request.rejects(key):
            self.left_out[key] = ""
        else:
            self.fields[key] = Field(dtype, shape)
            if dtype.kind == "i" and not str(kind).startswith("int"):
                self.metadata.setdefault("units", {})[key] = str(kind)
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
            self._path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        ) as file:
            for group in range(first, file.num_row_groups):
                about = file.metadata.row_group(group)
                size = max(1, about.total_byte_size, about.num_rows * self.row_bytes())
                rows = max(1, min(BATCH_ROWS, BATCH_BYTES * about.num_rows // size))
                yield from file.iter_batches(rows, [group], columns, use_threads=False)

    def _arrow_batches(self, first: int) -> Iterator[Any]:
        import pyarrow as pa

        with pa.memory_map(str(self._path)) as source:
            if self._kind == "file":
                reader = pa.ipc.open_file(source)
                yield from map(reader.get_batch, range(first, reader.num_record_batches))
            else:
                yield from itertools.islice(pa.ipc.open_stream(source), first, None)

    def _columns(self, start: int, stop: int, keys: Sequence[str]) -> Iterator[Chunk]:
        """Chunks of Arrow's arrays."""
        first = bisect.bisect_right(self._starts, start) - 1
        parents = list({self._parents[key] for key in keys})
        batches = self._parquet_batches(first, parents) if self._kind == "parquet" else self._arrow_batches(first)
        at = self._starts[first]
        for batch in batches:
            for low, high in self.chunk_rows(max(start, at), min(stop, at + len(batch))):
                leaves: Chunk = {}
                for name in parents:
                    leaves.update(_leaves(name, batch.column(name).slice(low - at, high - low)))
                yield {key: leaves[key] for key in keys}
            at += len(batch)
            if at >= stop:
                return

    def cut_after(self, row: int) -> int:
        return self.rows if self._kind == "stream" and row else self._starts[bisect.bisect_left(self._starts, row)]

    def records(self, start: int, stop: int, columns: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        for chunk in self._columns(start, stop, columns):
            yield {key: self._values(key, array) for key, array in chunk.items()}

    def _values(self, key: str, array: Any) -> Any:
        if key in self._codecs or self.fields[key].dtype.kind in "US":
            null = self._null_string(key)
            return [null if value is None else value for value in array.to_pylist()]
        shape = self.fields[key].shape
        # The lists at each depth, outermost first.
        levels = []
        values = array
        for _ in shape:
            levels.append(values)
            values = values.flatten()
        rows = _numbers(values)
        if None not in shape and not any(level.null_count for level in levels):
            return rows.reshape(len(array), *shape)
        for level in reversed(levels):
            rows = _nested(key, rows, level, self._null_list(key))
        return rows

    def _null_string(self, key: str) -> str | Bad:
        if key not in self._codecs and self._request.is_cast(key):
            return ""
        dtype = self.fields.get(key, Field("bytes")).dtype
        return Bad(f"{quote(key)} is null. Pass --cast {key}={dtype.name} to store it as empty")

    def _null_list(self, key: str) -> list[Any] | Bad:
        if self._request.is_ragged(key):
            return []
        return Bad(f"{quote(key)} is null. Pass --ragged {key} to store it as empty")


def _nested(key: str, items: Any, lists: Any, null: Any) -> list[Any]:
    """Gathers the items of Arrow's `lists` into an array for each."""
    ends = np.cumsum(lists.value_lengths().fill_null(0).to_numpy()).tolist()
    rows = [_stacked(key, items[low:high]) for low, high in itertools.pairwise([0, *ends])]
    for row in np.flatnonzero(lists.is_null().to_numpy(zero_copy_only=False)):
        rows[row] = null
    return rows


def _stacked(key: str, rows: Any) -> Any:
    if not isinstance(rows, list) or not rows:
        return rows
    if bad := [row for row in rows if isinstance(row, Bad)]:
        return bad[0]
    if len({np.shape(row) for row in rows}) > 1:
        return Bad(f"{quote(key)} holds lists of different lengths, which are not an array. Leave it out with --field")
    return np.ma.stack(rows)
