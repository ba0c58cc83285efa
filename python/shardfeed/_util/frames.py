"""DataFrames and Arrow tables, told without importing their libraries."""

import sys
from collections import Counter
from typing import Any

import numpy as np

from shardfeed._errors import InvalidError

from .text import listing


def is_instance(value: Any, module: str, *names: str) -> bool:
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for name in names)


def is_frame(value: Any) -> bool:
    return (
        is_instance(value, "pandas", "DataFrame")
        or is_instance(value, "polars", "DataFrame")
        or is_instance(value, "pyarrow", "Table", "RecordBatch")
    )


def _plain(series: Any) -> Any:
    """A period as the time at which it starts, and the intervals of `pandas.cut` as text."""
    if str(series.dtype).startswith("period"):
        return series.dt.to_timestamp()
    is_cut = str(series.dtype) == "category" and str(series.cat.categories.dtype).startswith("interval")
    return series.cat.rename_categories(str) if is_cut else series


def columns_of(frame: Any) -> dict[str, Any]:
    """An index of pandas comes first, unless it is integers without a name, which only number the rows."""
    if is_instance(frame, "pandas", "DataFrame"):
        levels = enumerate(map(frame.index.get_level_values, range(frame.index.nlevels)))
        default = "index" if frame.index.nlevels == 1 else "level_{}"
        pairs = [
            (default.format(number) if level.name is None else level.name, level.to_series())
            for number, level in levels
            if (level.name is not None or level.dtype.kind not in "iu")
            and not (level.name in frame.columns and np.array_equal(level, frame[level.name]))
        ]
        pairs = [(name, _plain(column)) for name, column in [*pairs, *frame.items()]]
    elif is_instance(frame, "polars", "DataFrame"):
        pairs = list(frame.to_dict().items())
    else:
        pairs = list(zip(frame.schema.names, frame.columns, strict=True))
    names = ["/".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name, _ in pairs]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InvalidError(f"the table has more than one column {listing(repeated)}. Rename them.")
    return {name: column for name, (_, column) in zip(names, pairs, strict=True)}


def values_of(column: Any) -> np.ndarray[Any, Any]:
    """Each of these libraries makes floats of integers that have a missing value. Large ones must not be rounded."""
    values = np.asarray(column)
    kind = str(getattr(column, "type", None) or getattr(column, "dtype", "")).lower()
    if values.dtype.kind == "f" and "int" in kind and (np.abs(values) >= 2**53).any():
        raise InvalidError("a column has missing values among integers that are too large for a float. Fill them in.")
    return values
