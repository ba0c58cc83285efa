"""Zarr. Arrays with named dimensions are xarray's, so xarray says what their values mean."""

import contextlib
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed._convert.faults import passing_over
from shardfeed._convert.options import Request
from shardfeed._convert.sources.format import Format
from shardfeed._convert.sources.table import Essential
from shardfeed._errors import InvalidError
from shardfeed._util.extras import import_extra
from shardfeed._util.sorting import natural_key
from shardfeed._util.text import quote

from . import cf
from .contents import ArrayFile, Slices, SourceArray, small_attributes
from .tables import as_arrays

# As xarray writes the missing value of floats in Zarr 3.
_ENCODED_NAN = "AAAAAAAA+H8="


def _dims(array: Any) -> tuple[str, ...]:
    names = array.attrs.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", None) or ()
    return tuple(names) if len(names) == array.ndim and all(isinstance(name, str) for name in names) else ()


def _is_xarrays(array: Any) -> bool:
    return bool(_dims(array)) or "_ARRAY_DIMENSIONS" in array.attrs


def _is_packed(array: Any) -> bool:
    return any(name in array.attrs for name in (*cf.PACKING, "_Unsigned"))


def _needs_decoding(array: Any) -> bool:
    marks = [array.attrs.get(name) for name in cf.MARKS_MISSING]
    if array.metadata.zarr_format == 2:
        marks.append(array.fill_value)
    has_mark = any(mark is not None and str(mark) not in ("nan", _ENCODED_NAN) for mark in marks)
    return _is_xarrays(array) and array.dtype.kind in "iuf" and (has_mark or _is_packed(array))


def _open_group(folder: Path) -> Any:
    """None if xarray refuses it, as it does one with an array whose dimensions have no names."""
    xarray = import_extra("xarray", "zarr", f"{folder} is xarray's Zarr, which")
    with warnings.catch_warnings(action="ignore"), passing_over(folder, Exception):
        return xarray.open_dataset(
            folder, engine="zarr", consolidated=False, cache=False, decode_times=False, decode_timedelta=False
        )
    return None


def _decode(stored: SourceArray, array: Any, variable: Any) -> None:
    """Missing values are masked. Integers that are not packed stay integers, as they do from NetCDF."""
    if array.dtype.kind == "f" or any(name in array.attrs for name in cf.PACKING):

        def read(at: Slices) -> Any:
            values = variable[at].to_numpy()
            return np.ma.masked_array(values, np.isnan(values)) if values.dtype.kind == "f" else values

        stored.dtype = variable.dtype
    else:
        marks = [mark for name in cf.MARKS_MISSING for mark in np.ravel(variable.encoding.get(name, []))]
        signs = {"true": "u", "false": "i"}.get(str(array.attrs.get("_Unsigned")).lower(), array.dtype.kind)
        dtype = stored.dtype = np.dtype(f"{signs}{array.dtype.itemsize}")

        def read(at: Slices) -> Any:
            values = np.asarray(array[at])
            return np.ma.masked_array(values.astype(dtype), np.isin(values, marks))

    stored.read = read


def _add_group(contents: ArrayFile, folder: Path, prefix: str, arrays: dict[str, Any], names: dict[str, str]) -> None:
    """`arrays` and their `names` in `folder` are by their keys after `prefix`."""
    decoded = _open_group(folder) if any(map(_needs_decoding, arrays.values())) else None
    for key, array in arrays.items():
        dtype = np.dtype(bytes) if array.dtype == object else array.dtype
        stored = SourceArray(
            array.shape, dtype, array.__getitem__, array.chunks, "it is stored in chunks", dims=_dims(array)
        )
        contents.arrays[prefix + key] = stored
        name = quote(prefix + key)
        if not _needs_decoding(array):
            contents.notes += cf.unapplied(name, array.attrs)
        elif decoded is not None:
            _decode(stored, array, decoded.variables[names.get(key, key)])
            if array.metadata.zarr_format == 2 and array.fill_value == 0:
                contents.warnings.append(
                    f"every 0 of {name} is missing, as in xarray, since its fill_value is 0. To keep them, set it to null."
                )
        elif _is_packed(array):
            contents.arrays[prefix + key] = Essential("it is packed, and xarray cannot open its group to unpack it")
        else:
            contents.warnings.append(f"xarray cannot open {folder}, so {name} keeps the values that mark missing ones")
    cf.interpret(contents, prefix, {key: array.attrs for key, array in arrays.items()})


def _add_lone_array(contents: ArrayFile, path: Path, array: Any) -> None:
    """It may be one variable of a group."""
    if any((path.parent / name).is_file() for name in (".zgroup", "zarr.json")) or not _needs_decoding(array):
        _add_group(contents, path.parent, "", {"data": array}, {"data": path.name})
    elif _is_packed(array):
        raise InvalidError(f"{path} is packed by xarray, which reads it only in its group. Convert that, with --field.")
    else:
        contents.arrays["data"] = SourceArray(array.shape, array.dtype, array.__getitem__, array.chunks)


@contextlib.contextmanager
def open_store(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[ArrayFile]:
    zarr = import_extra("zarr", "zarr", f"{path} is Zarr, which")
    root = zarr.open(path, mode="r")
    contents = ArrayFile({}, small_attributes(dict(root.attrs), ""), interpreted=True)
    if isinstance(root, zarr.Array):
        _add_lone_array(contents, path, root)
    else:
        with warnings.catch_warnings(action="ignore"):
            members = sorted(root.members(max_depth=None), key=lambda member: natural_key(member[0]))
        arrays = {key: item for key, item in members if isinstance(item, zarr.Array)}
        groups: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, array in arrays.items():
            contents.attributes |= small_attributes(dict(array.attrs), key + "/")
            group, slash, name = key.rpartition("/")
            groups[group + slash][name] = array
        for prefix, own in groups.items():
            _add_group(contents, path / prefix, prefix, own, {})
        contents.arrays = {key: contents.arrays[key] for key in arrays}
    yield contents


def _is_store(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


FORMAT = Format("Zarr", as_arrays(open_store), is_store=_is_store)
