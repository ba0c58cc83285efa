"""safetensors files, and those of `torch.save`."""

import contextlib
import json
import pickle
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._errors import InvalidError
from ..._fields import as_dtype
from ..._text import optional
from ..._values import as_array
from ..arrays import Contents
from ..options import Request
from ..paths import natural
from .numpy import flat_array, from_objects

_TYPES = {"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64"} | {
    f"{letter}{bits}": f"{name}{bits}"
    for letter, name in [("U", "uint"), ("I", "int"), ("F", "float")]
    for bits in (8, 16, 32, 64)
    if (letter, bits) != ("F", 8)
}


@contextlib.contextmanager
def open_safetensors(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[Contents]:
    """The library checks the file. Its header then tells where the values lie, which also serves bfloat16 and --link."""
    with optional("safetensors", "safetensors", f"{path} is safetensors, which").safe_open(path, "numpy") as checked:
        contents = Contents({}, checked.metadata() or {})
        names = sorted(checked.keys(), key=natural)
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        for name in names:
            kind, shape, offset = header[name]["dtype"], tuple(header[name]["shape"]), header[name]["data_offsets"][0]
            known = kind in _TYPES
            contents.arrays[name] = (
                flat_array(path, file.tell() + offset, shape, as_dtype(_TYPES[kind]))
                if known
                else f"its type is {kind}"
            )
    yield contents


@contextlib.contextmanager
def open_torch(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[Contents]:
    torch, trusted = optional("torch", "torch", f"{path} is from torch.save, which"), request.options.allow_pickle
    try:
        saved = torch.load(path, map_location="cpu", weights_only=not trusted, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        if trusted:
            raise
        raise InvalidError(
            f"{path} holds more than tensors and plain containers. If you trust its source, pass --allow-pickle."
        ) from error
    contents, pending = Contents({}, whole=True), [("", saved)]
    for key, value in pending:
        value = getattr(value, "tensors", value)  # a TensorDataset
        if isinstance(value, list) and len(value) > 8 and not isinstance(value[0], Mapping | tuple):
            items = np.empty(len(value), object)
            for number, item in enumerate(value):
                items[number] = as_array(item) if torch.is_tensor(item) else item
            contents.arrays |= from_objects(key or "data", items, request)
        elif isinstance(value, list) and len(value) > 8:
            contents.arrays[key or "data"] = "it is a list of samples; pass that to sf.build"
        elif isinstance(value, Mapping) or (isinstance(value, tuple | list) and not all(map(np.isscalar, value))):
            members: Any = value.items() if isinstance(value, Mapping) else enumerate(value)
            pending += [(f"{key}/{name}".lstrip("/"), member) for name, member in members]
        else:
            try:
                contents.arrays |= from_objects(
                    key or "data", as_array(value) if torch.is_tensor(value) else np.asarray(value), request
                )
            except (TypeError, ValueError):
                contents.arrays[key or "data"] = "it is not a dense array of a type that NumPy has"
    yield contents
