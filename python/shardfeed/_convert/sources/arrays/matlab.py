"""MATLAB files before 7.3."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed._convert.options import Request
from shardfeed._convert.sources.format import Format, Probe
from shardfeed._util.extras import import_extra

from .contents import ArrayFile
from .numpy import from_objects, object_array
from .tables import as_arrays


def _with_imaginary_parts(real: Any, stored: Any) -> Any:
    """Takes the complex arrays from `stored`, wherever they lie in cells and structs."""
    if not isinstance(real, np.ndarray):
        return real
    if stored.dtype.kind == "c":
        return stored.astype(np.result_type(real.dtype, np.complex64))
    for name in real.dtype.names or ():
        _with_imaginary_parts(real[name], stored[name])
    if real.dtype == object:
        for index in np.ndindex(real.shape):
            real[index] = _with_imaginary_parts(real[index], stored[index])
    return real


def _load(path: Path) -> dict[str, Any]:
    """MATLAB stores whole doubles as small integers. SciPy can give them their class, but then drops imaginary parts."""
    scipy = import_extra("scipy.io", "matlab", f"{path} is an older MATLAB file, which")
    with warnings.catch_warnings(record=True, action="always") as caught:
        variables: dict[str, Any] = scipy.loadmat(path, appendmat=False, mat_dtype=True)
    if any(issubclass(each.category, np.exceptions.ComplexWarning) for each in caught):
        stored = scipy.loadmat(path, appendmat=False)
        variables = {key: _with_imaginary_parts(value, stored[key]) for key, value in variables.items()}
    return {key: value for key, value in variables.items() if not key.startswith("__")}


@contextlib.contextmanager
def open_file(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[ArrayFile]:
    contents = ArrayFile({}, whole=True, matrices=True, interpreted=True)
    pending = list(_load(path).items())
    for key, value in pending:
        if not isinstance(value, np.ndarray):
            contents.add_sparse(key, value.shape[0] * value.shape[1])
        elif value.dtype.names and value.size == 1:
            pending += [(f"{key}/{name}", value.flat[0][name]) for name in value.dtype.names]
        elif value.dtype.hasobject and value.dtype.names:
            contents.arrays[key] = "it is an array of structs; read those with sf.build"
        else:
            contents.arrays |= from_objects(key, _cells(value) if value.dtype == object else value, request)
    yield contents


def _cells(array: Any) -> Any:
    """A MATLAB cell array, with a row or column as a vector, and its strings unwrapped."""

    def unwrapped(cell: Any) -> Any:
        is_string = isinstance(cell, np.ndarray) and cell.dtype.kind == "U" and cell.size < 2
        return "".join(cell.flat) if is_string else cell

    cells = object_array([unwrapped(cell) for cell in array.flat])
    return cells if array.size in array.shape else cells.reshape(array.shape)


def _is_matlab(probe: Probe) -> bool:
    """Version 7.3 is HDF5, and is recognised as that first."""
    return probe.head.startswith(b"MATLAB") or probe.head[124:128] in (b"\0\1IM", b"\1\0MI")


FORMAT = Format("MATLAB", as_arrays(open_file), _is_matlab, endings=(".mat",))
