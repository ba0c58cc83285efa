"""A digest of `sf.build`'s items that goes by what they hold, so that it is the same in every process.

Neither `repr` nor `pickle` would do. The first holds addresses and leaves out the middle of an array. The second
depends on the order of a set and on which equal values are one object, and fails on an open file.
"""

import contextlib
import hashlib
import logging
import mmap
import os
import random
import re
import sys
import types
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from shardfeed._view import View

# What lies deeper than this inside an item is not looked at.
DEEPEST = 100
# A mapped array of more bytes than this goes by its file's size and time.
LARGEST_MAPPED = 64 << 20
_PLAIN = {str, int, float, complex, bool, type(None), range}
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,}")
_NAMED = (type, types.ModuleType, logging.Logger)


def _name(value: Any) -> str:
    """Without the module, which is "__main__" in one run and the script's name in another."""
    return str(getattr(value, "__qualname__", None) or getattr(value, "__name__", None) or value.name)


def _is_instance(value: Any, module: str, name: str) -> bool:
    """Without importing the module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_random(value: Any) -> bool:
    kinds = (random.Random, np.random.Generator, np.random.RandomState)
    return isinstance(value, kinds) or _is_instance(value, "torch", "Generator")


def _of_bytes(array: np.ndarray[Any, Any]) -> bytes:
    summary, rows = hashlib.sha256(), np.atleast_1d(array)
    step = max(1, (16 << 20) * len(rows) // max(1, rows.nbytes))
    for start in range(0, len(rows) if rows.nbytes else 0, step):
        summary.update(np.ascontiguousarray(rows[start : start + step]).reshape(-1).view(np.uint8).data)
    return summary.digest()


def _place_in_file(array: Any) -> list[Any] | None:
    """Of a large array that shows a file as it is."""
    if array.nbytes <= LARGEST_MAPPED or not getattr(array, "filename", None) or array.mode == "c":
        return None
    whole = array
    while not isinstance(whole.base, mmap.mmap | None):
        whole = whole.base
    status = os.stat(array.filename)
    start = whole.offset + array.ctypes.data - whole.ctypes.data
    return [os.path.basename(array.filename), status.st_size, status.st_mtime_ns, start, array.strides]


def _of_array(array: Any) -> list[Any]:
    """The padding between members, and in a long double, may hold anything."""
    if isinstance(array, np.ma.MaskedArray):
        return [np.ma.getmaskarray(array), array.filled()]
    if array.dtype.names:
        return [(name, array[name]) for name in array.dtype.names]
    if array.dtype.hasobject or array.dtype.char in "gG":
        return [array.shape, (array if array.dtype.hasobject else array.astype(str)).ravel().tolist()]
    return [str(array.dtype), array.shape, _place_in_file(array) or _of_bytes(np.asarray(array))]


def _of_tensor(tensor: Any) -> list[Any]:
    values = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg().contiguous()
    return [str(tensor.dtype), tuple(tensor.shape), values.reshape(-1).view(sys.modules["torch"].uint8).numpy()]


def _of_function(function: Any) -> list[Any]:
    """All lambdas have one name, and all functions from one factory too."""
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    code = function.__code__ if function.__name__ == "<lambda>" else None
    return [_name(function), code, function.__defaults__, function.__kwdefaults__, closure]


def _of_object(value: Any) -> list[Any]:
    reduced = value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [reduced]
    # The fourth and the fifth part are iterators over the members of a list or a dict.
    return [list(part) if number in (3, 4) and part is not None else part for number, part in enumerate(reduced)]


def _of_handle(value: Any) -> list[Any]:
    """Of something that cannot be pickled."""
    if _is_instance(value, "h5py", "HLObject") and value:
        return [os.path.basename(value.file.filename), value.name]
    return [getattr(value, "__dict__", None) or _ADDRESS.sub("", repr(value))]


class ItemDigest:
    """`is_dataset` is for a map-style dataset, whose random generators make no other samples than chance does."""

    def __init__(self, items: Any, *, is_dataset: bool) -> None:
        self._is_dataset = is_dataset
        # By id, with the value, so that the id is not used again.
        self._known: dict[int, tuple[Any, bytes]] = {}
        self.text = self._of(items, 0).hex()[:32]
        self._known.clear()

    def _of(self, value: Any, depth: int) -> bytes:
        if type(value) is bytes:
            return hashlib.sha256(b"bytes " + value).digest()
        if type(value) in _PLAIN:
            # Python refuses to write a very long integer in decimal.
            text = f"int {value:x}" if type(value) is int else f"{type(value).__name__} {value!r}"
            return hashlib.sha256(text.encode(errors="backslashreplace")).digest()
        if id(value) in self._known:
            return self._known[id(value)][1]
        kind = _name(type(value)).encode(errors="backslashreplace")
        if depth > DEEPEST or (self._is_dataset and _is_random(value)):
            return hashlib.sha256(kind).digest()
        self._known[id(value)] = value, hashlib.sha256(kind).digest()  # for a value that holds itself
        if isinstance(value, Set) or type(value) is dict:
            members = value.items() if isinstance(value, Mapping) else value
            parts = sorted([self._of(member, depth + 1) for member in members])
        else:
            parts = [self._of(part, depth + 1) for part in self._parts(value)]
        digest = hashlib.sha256(kind + b" " + b"".join(parts)).digest()
        self._known[id(value)] = value, digest
        return digest

    def _parts(self, value: Any) -> Iterable[Any]:
        if type(value) in (list, tuple):
            with contextlib.suppress(ValueError):  # for a very long integer
                if set(map(type, value)) <= _PLAIN:
                    return [b"flat", repr(value)]
            return [b"nested", *value]
        if isinstance(value, os.PathLike) and not isinstance(value, Iterable):
            return [os.fspath(value)]
        if isinstance(value, View):
            return [value.digest(), value.layout_digest()]
        if isinstance(value, _NAMED):
            return [_name(value)]
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, memoryview):
            return [value.format, value.shape, value.tobytes()]
        if isinstance(value, types.MappingProxyType):
            return [dict(value)]
        try:
            if isinstance(value, np.ndarray | np.generic):
                return _of_array(np.asanyarray(value))
            if _is_instance(value, "torch", "Tensor"):
                return _of_tensor(value)
            return _of_function(value) if isinstance(value, types.FunctionType) else _of_object(value)
        except MemoryError:
            raise
        except Exception:  # the user's own classes may raise anything
            return _of_handle(value)
