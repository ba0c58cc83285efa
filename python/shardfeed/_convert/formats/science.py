"""NetCDF, Zarr and MATLAB files before 7.3, each read by its own library."""

import contextlib
import mmap
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._text import optional
from ..options import Request
from ..paths import natural
from ..stored import SMALL_TEXT, SMALL_VALUES, Contents, Slices, Stored
from ..table import UnreadableError
from .numpy import from_objects, object_array


def _small(attributes: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {
        prefix + name: value
        for name, value in attributes.items()
        if len(str(value)) < SMALL_TEXT and np.size(np.array(value, object)) <= SMALL_VALUES
    }


@contextlib.contextmanager
def open_netcdf(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[Contents]:
    netcdf = optional("netCDF4", "netcdf", f"{path} is NetCDF, which")
    with netcdf.Dataset(path) as file:
        contents = Contents({})
        groups = [file]
        for group in groups:
            prefix = (group.path + "/").lstrip("/")
            groups += group.groups.values()
            contents.attributes |= _small(vars(group), prefix)
            for name, variable in group.variables.items():
                contents.arrays[prefix + name] = _variable(variable)
                contents.attributes |= _small(vars(variable), f"{prefix}{name}/")
        if keys is None and file.data_model.startswith("NETCDF3"):
            _check_length(netcdf, path)
        yield contents


def _check_length(netcdf: Any, path: Path) -> None:
    """The library reads what is missing from a NetCDF-3 file as zeros, but from memory it refuses to."""
    with path.open("rb") as raw:
        mapped = mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        with netcdf.Dataset("memory", memory=mapped) as file:
            file.set_auto_maskandscale(False)
            for variable in file.variables.values():
                if variable.size:
                    variable[(-1,) * variable.ndim or ...]
    except RuntimeError:
        raise UnreadableError(f"{path} is cut short: it ends before its last value. Copy it again.") from None
    except PermissionError:  # it also refuses some whole files that are barely longer than their header
        pass


def _variable(variable: Any) -> Stored | str:
    """Values are unpacked, and masked where they are missing."""
    if 0 in variable.shape:
        return "it is empty"
    characters = variable.dtype == "S1" and variable.ndim > 0
    variable.set_auto_chartostring(False)

    def read(at: Slices) -> Any:
        with warnings.catch_warnings(action="ignore"):
            values = variable[at or ...]
        if characters:
            return np.ascontiguousarray(np.ma.filled(values, b"")).view(f"S{variable.shape[-1]}")[..., 0]
        return np.ma.masked_all((), variable.dtype) if values is np.ma.masked else np.asanyarray(values)

    if characters:
        return Stored(variable.shape[:-1], np.dtype(str), read)
    if variable.dtype is str:
        return Stored(variable.shape, np.dtype(str), read)
    dtype = read((slice(0, 1),) * variable.ndim).dtype  # unpacking may change it
    chunking = variable.chunking()
    return Stored(
        variable.shape,
        dtype,
        read,
        chunks=tuple(chunking) if isinstance(chunking, list) else None,
        spot="it is unpacked as NetCDF",
        items=np.dtype(variable.dtype) if dtype.kind == "O" else None,
    )


@contextlib.contextmanager
def open_zarr(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[Contents]:
    zarr = optional("zarr", "zarr", f"{path} is Zarr, which")
    root = zarr.open(path, mode="r")
    with warnings.catch_warnings(action="ignore"):
        members = [("data", root)] if isinstance(root, zarr.Array) else list(root.members(max_depth=None))
    contents = Contents({}, _small(dict(root.attrs), ""))
    for key, item in sorted(members, key=lambda member: natural(member[0])):
        if isinstance(item, zarr.Array):
            dtype = np.dtype(bytes) if item.dtype == object else item.dtype
            contents.arrays[key] = Stored(item.shape, dtype, item.__getitem__, item.chunks, "it is stored in chunks")
            if item is not root:
                contents.attributes |= _small(dict(item.attrs), key + "/")
    yield contents


@contextlib.contextmanager
def open_matlab(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[Contents]:
    matlab = optional("scipy.io", "matlab", f"{path} is an older MATLAB file, which")
    contents = Contents({}, whole=True)
    logical = {name for name, _, kind in matlab.whosmat(path, appendmat=False) if kind == "logical"}
    pending = [(key, value) for key, value in matlab.loadmat(path, appendmat=False).items() if not key.startswith("__")]
    for key, value in pending:
        if not isinstance(value, np.ndarray):
            contents.arrays[key] = "it is a sparse matrix"
        elif value.dtype.names and value.size == 1:
            pending += [(f"{key}/{name}", value.flat[0][name]) for name in value.dtype.names]
        elif value.dtype.hasobject and value.dtype.names:
            contents.arrays[key] = "it is an array of structs; read those with sf.build"
        elif value.dtype == object:
            contents.arrays |= from_objects(key, _cells(value), request)
        else:
            contents.arrays |= from_objects(key, value.astype(bool) if key in logical else value, request)
    yield contents


def _cells(array: Any) -> Any:
    """A MATLAB cell array, with a row or column as a vector, and its strings unwrapped."""

    def unwrapped(cell: Any) -> Any:
        is_string = isinstance(cell, np.ndarray) and cell.dtype.kind == "U" and cell.size < 2
        return "".join(cell.flat) if is_string else cell

    cells = object_array([unwrapped(cell) for cell in array.flat])
    return cells if array.size in array.shape else cells.reshape(array.shape)
