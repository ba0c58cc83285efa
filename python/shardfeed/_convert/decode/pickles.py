"""Loads pickles of plain containers and NumPy arrays without running anything else."""

import io
import math
import pickle
from typing import Any

import numpy as np

from shardfeed._errors import InvalidError
from shardfeed._fields import Array

_PLAIN = {
    "builtins": {"set", "frozenset", "complex", "bytearray", "bytes", "list", "dict", "tuple"},
    "collections": {"OrderedDict"},
    "_codecs": {"encode"},
}


def _refusal(what: str) -> InvalidError:
    """It has no `Remedy`, since `info` must not take it upon itself to trust a source."""
    return InvalidError(f"it is a pickle that would run {what}. If you trust its source, pass --allow-pickle")


def _sound(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A pickle sets a type's flags and offsets itself, and could hide that it holds pointers. This one is made anew."""
    description: Any = dtype.descr if dtype.names else dtype.str
    return np.lib.format.descr_to_dtype(description)


class _Array(np.ndarray[Any, Any]):
    """Stands for `numpy.ndarray`, which would also make objects of any bytes that it was called with."""

    def __new__(cls, *arguments: Any) -> "_Array":
        raise _refusal("numpy.ndarray on bytes of its own")

    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, fortran, values = state
        dtype = _sound(dtype)
        if dtype.hasobject and (not isinstance(values, list) or len(values) != math.prod(shape)):
            raise ValueError("its array of objects has another size than it says")
        super().__setstate__((version, shape, dtype, fortran, values))


def _reconstruct(*_: Any) -> Array:
    return np.empty(0, np.int8).view(_Array)


def _dtype(kind: Any, align: Any = False, _copy: Any = True) -> np.dtype[Any]:
    """Always a copy, because the pickle goes on to change it."""
    dtype: np.dtype[Any] = np.dtype(str(kind), bool(align), True)
    return dtype


def _scalar(dtype: np.dtype[Any], value: Any) -> Any:
    if not dtype.itemsize:
        return dtype.type()
    return np.frombuffer(value.encode("latin1") if isinstance(value, str) else value, _sound(dtype))[0]


def _frombuffer(values: Any, dtype: np.dtype[Any], shape: Any, order: Any, axes: Any = None) -> Array:
    flat = np.frombuffer(values, _sound(dtype))
    array = flat.reshape(shape, order=order) if axes is None else flat.reshape(shape).transpose(axes)
    return array.view(_Array)


_NUMPY = {
    "numpy.ndarray": _Array,
    "numpy.dtype": _dtype,
    "numpy._core.multiarray._reconstruct": _reconstruct,
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.numeric._frombuffer": _frombuffer,
}


class _Restricted(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core").replace("__builtin__", "builtins")
        if name in _PLAIN.get(module, ()):
            return super().find_class(module, name)
        if f"{module}.{name}" not in _NUMPY:
            raise _refusal(f"{module}.{name}")
        return _NUMPY[f"{module}.{name}"]


def load(data: bytes, trusted: bool) -> Any:
    unpickler = pickle.Unpickler if trusted else _Restricted
    try:
        return unpickler(io.BytesIO(data)).load()
    except UnicodeDecodeError:  # written by Python 2
        return unpickler(io.BytesIO(data), encoding="latin1").load()
