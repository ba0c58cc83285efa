"""Sorts what `sf.convert` is given into the sides of a join: paths, datasets and data in memory."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import InvalidError, NotFoundError, WrongTypeError
from shardfeed._remote.options import StorageOptions
from shardfeed._util.frames import is_frame, is_instance
from shardfeed._util.paths import url_in
from shardfeed._util.text import brief, listing, quote
from shardfeed._util.warn import warn

from .memory.arrays import Arrays
from .memory.frames import Frame, HuggingFace
from .paths import Pattern, Side

# So many strings show whether a list is one of paths.
PROBED_NAMES = 1000
# What people try, by its module and class, and what to do instead.
_INSTEAD = {
    ("datasets", "IterableDataset"): "Convert a Dataset that is not streamed, or write the samples with sf.Writer",
    ("duckdb", "DuckDBPyRelation"): "Call its to_arrow_table first",
    ("polars", "LazyFrame"): "Call its collect first",
    ("xarray", "Dataset"): "Write it with to_netcdf or to_zarr, which keeps its units and axes, and convert that",
    ("torch.utils.data", "Dataset"): "Pass it to sf.build",
}


def _refuse_known(value: Any) -> None:
    if is_instance(value, "datasets", "DatasetDict"):
        raise WrongTypeError(f"this holds the splits {listing(value)}, which must not be merged. Convert each alone.")
    for (module, name), remedy in _INSTEAD.items():
        if is_instance(value, module, name) and not _is_source(value):
            raise WrongTypeError(f"convert cannot read a {name} of {module}. {remedy}.")


def _is_source(value: Any) -> bool:
    return (
        isinstance(value, str | os.PathLike | Dataset) or is_frame(value) or is_instance(value, "datasets", "Dataset")
    )


def _pattern(value: Any) -> Pattern:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    return value if isinstance(value, Dataset) else Frame.of(value) if is_frame(value) else HuggingFace(value)


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") or (hasattr(value, "__array__") and hasattr(value, "__len__"))


def _are_paths(value: Any) -> bool:
    """Of an array. Programs have always been free to list their files in one."""
    if len(getattr(value, "shape", [0])) != 1 or is_instance(value, "torch", "Tensor"):
        return False
    first = next(iter(value), None)
    return isinstance(first, os.PathLike) or (isinstance(first, str) and (os.path.exists(first) or "*" in first))


def _items(value: Any) -> list[Any] | None:
    """The sources or values in a list. None for an array."""
    _refuse_known(value)
    if _is_source(value):
        return [value]
    if _is_array(value):
        return None
    if not isinstance(value, Iterable) or isinstance(value, Mapping | bytes) or not (items := list(value)):
        raise WrongTypeError(
            "a source is a path, a glob, a DataFrame, an array, a list of them or a dict of those, "
            f"not {brief(value)}. For samples that come one by one, use sf.Writer."
        )
    return items


def _warn_of_indexes(arrays: Mapping[str, Any], rows: int | None) -> None:
    """pandas would pair Series by their indexes."""
    indexes = {name: each.index for name, each in arrays.items() if is_instance(each, "pandas", "Series")}
    for name, index in indexes.items():
        if not np.array_equal(index, np.arange(rows) if rows else next(iter(indexes.values()))):
            warn(
                f"the Series {quote(name)} is paired by position, and its index is not used. If that is right, pass "
                "its to_numpy(); otherwise make a DataFrame."
            )


def _lone_side(sources: Any) -> Side:
    if is_instance(sources, "pandas", "Series") and not _are_paths(sources):
        sources = sources.to_frame("data" if sources.name is None else sources.name)
    items = _items(sources)
    if items is None and not _are_paths(sources):
        return Side(None, [Arrays({"data": sources})])
    items = list(sources) if items is None else items
    if not all(map(_is_source, items)):
        raise WrongTypeError(
            f"a source is a path, a glob, a DataFrame or a list of them, not {brief(sources)}. "
            'Give values a name, as in {"x": values}, or for a dict per sample use sf.Writer.'
        )
    return Side(None, list(map(_pattern, items)))


def _is_text(items: list[Any], counts: set[int]) -> bool:
    """Whether these are a string for each sample, and not files."""
    if len(items) not in counts or not all(isinstance(item, str) for item in items):
        return False
    first = items[:PROBED_NAMES]
    return not (
        any(map(os.path.isfile, first)) or all(map(os.path.exists, first)) or (first[1:] == [] and "*" in first[0])
    )


def _opened(pattern: Pattern, storage_options: StorageOptions) -> Pattern:
    if not (isinstance(pattern, str) and url_in(pattern)):
        return pattern
    try:
        return Dataset(pattern, storage_options=storage_options)
    except NotFoundError as error:
        raise InvalidError(
            f"{error} Only a shardfeed dataset is converted from a URL: download other sources first."
        ) from None


def sides_of(sources: Any, rows: int | None = None, storage_options: StorageOptions = None) -> list[Side]:
    """`rows` is the number of samples, if that is known. The arrays of a dict are one side together."""
    return [
        Side(side.name, [_opened(each, storage_options) for each in side.patterns]) for side in _sides(sources, rows)
    ]


def _sides(sources: Any, rows: int | None) -> list[Side]:
    _refuse_known(sources)
    if not isinstance(sources, Mapping):
        return [_lone_side(sources)]
    if not sources:
        raise InvalidError("no source was given.")
    if not all(isinstance(name, str) and name for name in sources):
        raise WrongTypeError(f"the sources of a join have text for names, not {list(sources)}.")
    lists = {name: _items(value) for name, value in sources.items()}
    arrays = {name: sources[name] for name, items in lists.items() if items is None and not _are_paths(sources[name])}
    arrays |= {name: items for name, items in lists.items() if items and not all(map(_is_source, items))}
    counts = {
        count for each in arrays.values() for count in (each.shape[:1] if hasattr(each, "shape") else [len(each)])
    }
    counts |= {rows} if rows else set()
    for name, items in lists.items():
        if counts and name not in arrays and not _is_source(sources[name]) and (not items or _is_text(items, counts)):
            arrays[name] = items or sources[name]
    sides = [
        Side(name, list(map(_pattern, items or sources[name]))) for name, items in lists.items() if name not in arrays
    ]
    if arrays:
        _warn_of_indexes(arrays, rows)
        ordered = {name: arrays[name] for name in sources if name in arrays}
        sides.insert(list(sources).index(next(iter(ordered))), Side(None, [Arrays(ordered)]))
    return sides
