"""Loads pickles of plain containers and NumPy arrays without running anything else."""

import io
import pickle
from typing import Any

from .._errors import InvalidError

_NUMPY = {"multiarray": {"_reconstruct", "scalar"}, "numeric": {"_frombuffer"}}
_ALLOWED = {
    "builtins": {"set", "frozenset", "complex", "bytearray", "bytes", "list", "dict", "tuple"},
    "collections": {"OrderedDict"},
    "_codecs": {"encode"},
    "numpy": {"ndarray", "dtype"},
    **{f"numpy._core.{module}": names for module, names in _NUMPY.items()},
}


class _Restricted(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core").replace("__builtin__", "builtins")
        if name not in _ALLOWED.get(module, ()):
            raise InvalidError(
                f"it is a pickle that would run {module}.{name}. If you trust its source, pass --allow-pickle"
            )
        return super().find_class(module, name)


def load(data: bytes, trusted: bool) -> Any:
    unpickler = pickle.Unpickler if trusted else _Restricted
    try:
        return unpickler(io.BytesIO(data)).load()
    except UnicodeDecodeError:  # written by Python 2
        return unpickler(io.BytesIO(data), encoding="latin1").load()
