"""safetensors files, and those of `torch.save`."""

import contextlib
import json
import pickle
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed._convert.options import Request
from shardfeed._convert.sources.format import Format, Probe
from shardfeed._errors import InvalidError
from shardfeed._fields import as_dtype
from shardfeed._storage.encoding import as_array
from shardfeed._util.extras import import_extra
from shardfeed._util.sorting import natural_key

from .contents import ArrayFile, Arrays
from .flat import flat_array
from .numpy import from_objects, object_array
from .tables import as_arrays

_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
# A list of up to so many tensors is taken for fields, as in [x, y], and a longer one for samples.
MOST_FIELDS = 8
# safetensors has no signature, only the size of a header, which is never more than this.
_LARGEST_HEADER = 100 << 20
# How `torch.save` began its files before they were zip files.
_LEGACY_TORCH = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"


@contextlib.contextmanager
def open_safetensors(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[ArrayFile]:
    """The library checks the file. Its header then tells where the values lie, which also serves bfloat16 and --link."""
    with import_extra("safetensors", "safetensors", f"{path} is safetensors, which").safe_open(
        path, "numpy"
    ) as checked:
        contents = ArrayFile({}, checked.metadata() or {})
        names = sorted(checked.keys(), key=natural_key)
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        for name in names:
            entry = header[name]
            if entry["dtype"] in _TYPES:
                offset = file.tell() + entry["data_offsets"][0]
                contents.arrays[name] = flat_array(
                    path, offset, tuple(entry["shape"]), as_dtype(_TYPES[entry["dtype"]])
                )
            else:
                contents.arrays[name] = f"its type is {entry['dtype']}"
    yield contents


@contextlib.contextmanager
def open_torch(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[ArrayFile]:
    torch = import_extra("torch", "torch", f"{path} is from torch.save, which")
    trusted = request.options.allow_pickle
    try:
        saved = torch.load(path, map_location="cpu", weights_only=not trusted, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        if trusted:
            raise
        raise InvalidError(
            f"{path} holds more than tensors and plain containers. If you trust its source, pass --allow-pickle."
        ) from error
    contents = ArrayFile({}, whole=True, used={"allow_pickle"}, mapped=True)
    pending = [("", saved)]
    for key, value in pending:
        value = getattr(value, "tensors", value)  # a TensorDataset
        if _is_container(value):
            members: Any = value.items() if isinstance(value, Mapping) else enumerate(value)
            pending += [(f"{key}/{name}".lstrip("/"), member) for name, member in members]
        else:
            contents.arrays |= _arrays(torch, key or "data", value, request)
    yield contents


def _is_long_list(value: Any) -> bool:
    return isinstance(value, list) and len(value) > MOST_FIELDS


def _is_container(value: Any) -> bool:
    """Whether each member is an array of its own."""
    if isinstance(value, tuple | list):
        return not _is_long_list(value) and not all(map(np.isscalar, value))
    return isinstance(value, Mapping)


def _arrays(torch: Any, key: str, value: Any, request: Request) -> Arrays:
    if _is_long_list(value):
        if isinstance(value[0], Mapping | tuple):
            return {key: "it is a list of samples; pass that to sf.build"}
        items = [as_array(item) if torch.is_tensor(item) else item for item in value]
        return from_objects(key, object_array(items), request)
    try:
        return from_objects(key, as_array(value) if torch.is_tensor(value) else np.asarray(value), request)
    except (TypeError, ValueError):
        return {key: "it is not a dense array of a type that NumPy has"}


def _is_safetensors(probe: Probe) -> bool:
    return probe.head[8:9] == b"{" and int.from_bytes(probe.head[:8], "little") < _LARGEST_HEADER


def _is_torch(probe: Probe) -> bool:
    return probe.head.startswith(_LEGACY_TORCH) or any(name.endswith("data.pkl") for name in probe.zip_names or ())


SAFETENSORS = Format("safetensors", as_arrays(open_safetensors), _is_safetensors, endings=(".safetensors",))
TORCH = Format(".pt", as_arrays(open_torch), _is_torch, endings=(".pt", ".pth"))
