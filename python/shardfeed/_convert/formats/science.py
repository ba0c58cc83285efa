"""NetCDF, Zarr and MATLAB files before 7.3, each read by its own library."""

import contextlib
import mmap
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._text import optional
from ..arrays import Contents, Slices, Stored
from ..options import Request
from ..paths import natural
from ..table import UnreadableError
from .numpy import from_objects


def _small(attributes: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {
        prefix + name: value
        for name, value in attributes.items()
        if len(str(value)) < 1 << 16 and np.size(np.array(value, object)) <= 4096
    }


@contextlib.contextmanager
def open_netcdf(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[Contents]:
    netcdf = optional("netCDF4", "netcdf", f"{path} is NetCDF, which")
    with netcdf.Dataset(path) as file:
        contents, groups = Contents({}), [file]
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

    shape, chunks = variable.shape[: -1 if characters else None], variable.chunking()
    if characters or variable.dtype is str:
        return Stored(shape, np.dtype(str), read)
    dtype = read((slice(0, 1),) * variable.ndim).dtype
    items = np.dtype(variable.dtype) if dtype.kind == "O" else None
    return Stored(
        shape, dtype, read, tuple(chunks) if isinstance(chunks, list) else None, "it is unpacked as NetCDF", items
    )


@contextlib.contextmanager
def open_zarr(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[Contents]:
    zarr = optional("zarr", "zarr", f"{path} is Zarr, which")
    root, contents = zarr.open(path, mode="r"), Contents({})
    with warnings.catch_warnings(action="ignore"):
        members = [("data", root)] if isinstance(root, zarr.Array) else list(root.members(max_depth=None))
    contents.attributes = _small(dict(root.attrs), "")
    for key, item in sorted(members, key=lambda member: natural(member[0])):
        if isinstance(item, zarr.Array):
            dtype = np.dtype(bytes) if item.dtype == object else item.dtype
            contents.arrays[key] = Stored(item.shape, dtype, item.__getitem__, item.chunks, "it is stored in chunks")
            contents.attributes |= _small(dict(item.attrs), key + "/") if item is not root else {}
    yield contents


@contextlib.contextmanager
def open_matlab(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[Contents]:
    matlab, contents = (
        optional("scipy.io", "matlab", f"{path} is an older MATLAB file, which"),
        Contents({}, whole=True),
    )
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
            cells = np.empty(value.size, object)
            for number, cell in enumerate(value.flat):
                cells[number] = (
                    "".join(cell.flat)
                    if isinstance(cell, np.ndarray) and cell.dtype.kind == "U" and cell.size < 2
                    else cell
                )
            contents.arrays |= from_objects(
                key, cells if value.size in value.shape else cells.reshape(value.shape), request
            )
        else:
            contents.arrays |= from_objects(key, value.astype(bool) if key in logical else value, request)
    yield contents
