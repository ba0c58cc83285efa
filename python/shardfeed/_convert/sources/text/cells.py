"""Has pyarrow find the type of a column of text cells, and keeps as text what a number would not give back."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

# float64 holds every integer below this.
EXACT = 2**53
# Short columns are parsed so many cells at a time, since each call costs as much as a thousand cells do.
CELLS_TOGETHER = 1 << 14
_BOOLS = {
    "true_values": ["true", "True", "TRUE"],
    "false_values": ["false", "False", "FALSE"],
}
# With a leading zero, as in 007 and 0x1F; or a telephone number.
_ID = r"^(0[0-9xX]|\+[0-9]{7,}$)"


@functools.cache
def missing_words() -> list[str]:
    """Such as NA and null. They stand for a missing value only among numbers."""
    import pyarrow.csv

    return list(pyarrow.csv.ConvertOptions().null_values)


def is_text(kind: Any) -> bool:
    import pyarrow as pa

    return bool(kind == pa.string())


def wider(known: Any, new: Any) -> Any:
    """The type that holds the values of both. Text holds any."""
    import pyarrow as pa

    if known is None or known == new:
        return new
    dates = [kind for kind in (known, new) if kind != pa.date32()]
    if len(dates) == 1 and pa.types.is_timestamp(dates[0]) and not dates[0].tz:
        return dates[0]
    try:
        return pa.unify_schemas([pa.schema({"": kind}) for kind in (known, new)], promote_options="permissive")[0].type
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.string()


def is_inexact(values: Any) -> bool:
    """Whether a column of numbers has one that is too large to be told from its neighbours as a float."""
    import pyarrow.compute as pc

    ends = pc.min_max(values).as_py()
    return ends["min"] is not None and max(-ends["min"], ends["max"]) >= EXACT


def matches(cells: Any, pattern: str) -> bool:
    import pyarrow.compute as pc

    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _are_ids(cells: Any, values: Any) -> bool:
    """A pattern costs more than parsing a cell does, so it is tried only where the first bytes or a length ask for it."""
    _, offsets, data = cells.buffers()
    ends, text = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset), np.frombuffer(data, np.uint8)
    sizes = np.diff(ends)
    starts = ends[:-1][(text.take(ends[:-1], mode="clip") <= ord("0")) & (sizes > 1)]
    first, second = text.take(starts), text.take(starts + 1)
    if ((first == ord("+")) | ((first == ord("0")) & (second != ord(".")))).any() and matches(cells, _ID):
        return True
    is_rounded = str(values.type) == "double" and sizes.max() >= len(str(EXACT)) and is_inexact(values)
    return bool(is_rounded and matches(cells, r"^[-+]?[0-9]{16,}$"))


def inferred(cells: Any) -> Any:
    """pyarrow infers only while it reads CSV, so the cells go through a file of one column in memory."""
    import pyarrow as pa
    import pyarrow.csv

    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table({"cells": cells}), sink)
    written = sink.getvalue()
    values = pyarrow.csv.read_csv(
        written,
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(written) + 1),
        pyarrow.csv.ParseOptions(ignore_empty_lines=False, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(**_BOOLS),
    )[0].combine_chunks()
    if pa.types.is_timestamp(values.type) and values.type.unit == "ns":
        with contextlib.suppress(pa.ArrowInvalid):  # a float can hold microseconds, should a cell be empty
            return values.cast(pa.timestamp("us", values.type.tz))
    return values


def _typed(cells: Any, likely: Any, decimal_mark: str = ".") -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    if cells.null_count == len(cells):
        return pa.nulls(len(cells))
    if is_text(likely):
        return cells
    plain, values = cells, None
    if decimal_mark != "." and matches(cells, rf"^[-+0-9 .{decimal_mark}eE]*[.{decimal_mark}][0-9eE+ -]*$"):
        if matches(cells, r"\."):
            return cells
        plain = pc.replace_substring(cells, decimal_mark, ".")
    if likely not in (None, pa.bool_()):  # a cast would take 0 and 1 for bools
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            values = plain.cast(likely)
    if values is None:
        plain = pc.ascii_trim_whitespace(plain)
        values = inferred(plain)
    is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    return cells if is_text(values.type) or (is_number and _are_ids(plain, values)) else values


def all_typed(columns: Mapping[str, Any], likely: Mapping[str, Any], decimal_mark: str) -> dict[str, Any]:
    """Columns of one length. Each gets its `likely` type if that holds it, and is the same array if it is text."""
    import pyarrow as pa

    rows = len(next(iter(columns.values())))
    size, found = CELLS_TOGETHER // max(1, rows), dict[str, Any]()
    for kind in (pa.int64(), pa.float64()) if rows and size > 1 else ():
        names = [name for name in columns if likely.get(name) == kind]
        for some in (names[at : at + size] for at in range(0, len(names), size)):
            values = _typed(pa.concat_arrays([columns[name] for name in some]), kind, decimal_mark)
            if values.type == kind:
                found |= {name: values.slice(number * rows, rows) for number, name in enumerate(some)}
    return {
        name: found[name] if name in found else _typed(cells, likely.get(name), decimal_mark)
        for name, cells in columns.items()
    }
