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
from ..table import Bad, Chunk


def _is_list(kind: Any) -> bool:
    import pyarrow.types as types

    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _leaves(key: str, array: Any) -> Iterator[tuple[str, Any]]:
    """A struct gives a column per member."""
    import pyarrow as pa

    if isinstance(array, pa.ExtensionArray):
        shape, array = (
            getattr(array.type, "shape", None) if not getattr(array.type, "permutation", None) else None,
            array.storage,
        )
        if shape and pa.types.is_fixed_size_list(array.type) and not array.null_count:
            array = array.flatten()
            for size in reversed(shape):
                array = pa.FixedSizeListArray.from_arrays(array, size)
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
        super().__init__(str(path), request)
        pa = optional("pyarrow", "arrow", f"{path} is {'Parquet' if kind == 'parquet' else 'Arrow'}, which")
        self._path, self._kind = path.absolute(), kind
        if kind == "parquet":
            import pyarrow.parquet

            with pyarrow.parquet.ParquetFile(self._path) as file:
                schema, sizes = (
                    file.schema_arrow,
                    [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)],
                )
        else:
            with pa.memory_map(str(self._path)) as source:
                schema = (pa.ipc.open_file if kind == "file" else pa.ipc.open_stream)(source).schema
            sizes = [len(batch) for batch in self._batches(0, None)]
        # Where each row group or record batch starts.
        self._starts, self._parents = [0, *itertools.accumulate(sizes)], dict[str, str]()
        self.rows = self._starts[-1]
        for column in schema:
            for key, empty in _leaves(column.name, pa.nulls(0, column.type)):
                self._parents[key] = column.name
                self._declare(key, empty.type)
        probes = self._measure()
        self.describe_asked(probes)
        self._record_bytes = max(self._record_bytes, path.stat().st_size // max(1, self.rows))
        self.cost = max(self.cost, 4 * self._record_bytes)

    def _declare(self, key: str, kind: Any) -> None:
        whole, shape = kind, []
        while _is_list(kind):
            shape.append(getattr(kind, "list_size", None) or None)
            kind = kind.value_type
        if (dtype := _dtype(kind)) is None or (shape and dtype.kind in "US"):
            self.left_out[key] = f"its type, {whole}, is not numbers or one string; read it with sf.build"
        elif self._request.chosen([key]) == []:
            self.left_out[key] = ""
        else:
            self.fields[key] = Field(dtype, shape)
            if dtype.kind == "i" and not str(kind).startswith("int"):
                self.metadata.setdefault("units", {})[key] = str(kind)
                self.notes.append(f"{quote(key)} is {kind}, and is stored as its count of ticks")

    def _measure(self) -> dict[str, dict[int, bytes]]:
        """Fixes the axes on which all lists are equally long, which takes a pass. Returns some of each bytes column."""
        lengths = {key: [set[int]() for _ in field.shape] for key, field in self.fields.items() if None in field.shape}
        probes = {key: dict[int, bytes]() for key, field in self.fields.items() if field.dtype.kind == "S"}
        self.elastic = frozenset(lengths)
        for chunk in self._columns(0, self.rows, list(lengths)) if lengths else ():
            for key, array in chunk.items():
                for seen in lengths[key]:
                    seen.update(array.value_lengths().fill_null(0).unique().to_pylist()[:2])
                    array = array.flatten()
        for key, axes in lengths.items():
            self.fields[key] = Field(
                self.fields[key].dtype, [min(seen) or None if len(seen) == 1 else None for seen in axes]
            )
        for chunk in itertools.islice(self._columns(0, min(PROBES, self.rows), list(probes)) if probes else (), 1):
            probes = {
                key: {row: value for row, value in enumerate(array.to_pylist()) if value is not None}
                for key, array in chunk.items()
            }
        return probes

    def _batches(self, first: int, columns: list[str] | None) -> Iterator[Any]:
        """From the start of a row group or record batch on."""
        import pyarrow as pa

        if self._kind == "parquet":
            import pyarrow.parquet

            with pyarrow.parquet.ParquetFile(
                self._path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            ) as file:
                for group in range(first, file.num_row_groups):
                    about = file.metadata.row_group(group)
                    rows = max(
                        1,
                        min(
                            65536,
                            (8 << 20)
                            * about.num_rows
                            // max(1, about.total_byte_size, about.num_rows * self.row_bytes()),
                        ),
                    )
                    yield from file.iter_batches(rows, [group], columns, use_threads=False)
            return
        with pa.memory_map(str(self._path)) as source:
            if self._kind == "file":
                reader = pa.ipc.open_file(source)
                yield from map(reader.get_batch, range(first, reader.num_record_batches))
            else:
                yield from itertools.islice(pa.ipc.open_stream(source), first, None)

    def _columns(self, start: int, stop: int, keys: Sequence[str]) -> Iterator[Chunk]:
        first, parents = bisect.bisect_right(self._starts, start) - 1, list({self._parents[key] for key in keys})
        at = self._starts[first]
        for batch in self._batches(first, parents):
            for low, high in self.chunk_rows(max(start, at), min(stop, at + len(batch))):
                leaves = dict(
                    leaf for name in parents for leaf in _leaves(name, batch.column(name).slice(low - at, high - low))
                )
                yield {key: leaves[key] for key in keys}
            if (at := at + len(batch)) >= stop:
                return

    def cut_after(self, row: int) -> int:
        return self.rows if self._kind == "stream" and row else self._starts[bisect.bisect_left(self._starts, row)]

    def records(self, start: int, stop: int, columns: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        for chunk in self._columns(start, stop, columns):
            yield {key: self._values(key, array) for key, array in chunk.items()}

    def _values(self, key: str, array: Any) -> Any:
        request = self._request
        if key in self._codecs or self.fields[key].dtype.kind in "US":
            empty = key not in self._codecs and request.lookup(request.options.cast, key) is not None
            null: Any = (
                ""
                if empty
                else Bad(
                    f"{quote(key)} is null. Pass --cast {key}={self.fields.get(key, Field('bytes')).dtype.name} to store it as empty"
                )
            )
            return [null if value is None else value for value in array.to_pylist()]
        shape, levels = self.fields[key].shape, [array]
        for _ in shape:
            levels.append(levels[-1].flatten())
        rows = _numbers(levels[-1])
        if None not in shape and not any(level.null_count for level in levels[:-1]):
            return rows.reshape(len(array), *shape)
        null = (
            []
            if request.has(request.options.ragged, key)
            else Bad(f"{quote(key)} is null. Pass --ragged {key} to store it as empty")
        )
        for level in reversed(levels[:-1]):
            ends = np.cumsum(level.value_lengths().fill_null(0).to_numpy()).tolist()
            rows = [_stacked(key, rows[low:high]) for low, high in itertools.pairwise([0, *ends])]
            for row in np.flatnonzero(level.is_null().to_numpy(zero_copy_only=False)):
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
