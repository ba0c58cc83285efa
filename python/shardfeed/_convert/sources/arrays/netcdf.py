"""NetCDF. netCDF4 unpacks the values, since unlike xarray it also masks those that were never written."""

import contextlib
import mmap
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed._convert.faults import UnreadableError
from shardfeed._convert.options import Request
from shardfeed._convert.sources.format import Format, Probe
from shardfeed._convert.sources.table import Empty
from shardfeed._util.extras import import_extra

from . import cf
from .contents import ArrayFile, Slices, SourceArray, small_attributes
from .tables import as_arrays

_MARKS = {*cf.MARKS_MISSING, "valid_min", "valid_max", "valid_range"}


@contextlib.contextmanager
def open_file(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[ArrayFile]:
    netcdf = import_extra("netCDF4", "netcdf", f"{path} is NetCDF, which")
    with netcdf.Dataset(path) as file:
        contents = ArrayFile({}, interpreted=True)
        groups = [file]
        for group in groups:
            prefix = (group.path + "/").lstrip("/")
            groups += group.groups.values()
            contents.attributes |= small_attributes(vars(group), prefix)
            attributes = {name: vars(variable) for name, variable in group.variables.items()}
            for name, variable in group.variables.items():
                contents.arrays[prefix + name] = _variable(variable)
                contents.attributes |= small_attributes(attributes[name], f"{prefix}{name}/")
            cf.interpret(contents, prefix, attributes)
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


def _variable(variable: Any) -> SourceArray | str:
    """Values are unpacked, and masked where they are missing."""
    if 0 in variable.shape:
        return Empty("it is empty")
    characters = variable.dtype == "S1" and variable.ndim > 0
    variable.set_auto_chartostring(False)
    if variable.dtype in ("u1", "i1") and _MARKS.isdisjoint(variable.ncattrs()):
        variable.set_auto_mask(False)  # bytes have no value to spare, so by convention the default fill is none

    def read(at: Slices) -> Any:
        with warnings.catch_warnings(action="ignore"):
            values = variable[at or ...]
        if characters:
            return np.ascontiguousarray(np.ma.filled(values, b"")).view(f"S{variable.shape[-1]}")[..., 0]
        return np.ma.masked_all((), variable.dtype) if values is np.ma.masked else np.asanyarray(values)

    if characters:
        return SourceArray(variable.shape[:-1], np.dtype(str), read, dims=variable.dimensions[:-1])
    if variable.dtype is str:
        return SourceArray(variable.shape, np.dtype(str), read, dims=variable.dimensions)
    dtype = read((slice(0, 1),) * variable.ndim).dtype  # unpacking may change it
    chunking = variable.chunking()
    return SourceArray(
        variable.shape,
        dtype,
        read,
        chunks=tuple(chunking) if isinstance(chunking, list) else None,
        file_offset="it is unpacked as NetCDF",
        items=np.dtype(variable.dtype) if dtype.kind == "O" else None,
        dims=variable.dimensions,
    )


def _is_classic(probe: Probe) -> bool:
    """NetCDF-4 is HDF5, and is recognised as that first."""
    return probe.head.startswith((b"CDF\x01", b"CDF\x02", b"CDF\x05"))


FORMAT = Format("NetCDF", as_arrays(open_file), _is_classic, endings=(".nc", ".nc4"))
