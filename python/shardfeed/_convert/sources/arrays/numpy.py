""".npy and .npz files, and headerless binary ones."""

import contextlib
import functools
import io
import math
import struct
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from shardfeed._convert.decode import codecs
from shardfeed._convert.decode.codecs import ImageFile, flatten
from shardfeed._convert.decode.npy import load_npy, read_header
from shardfeed._convert.options import Request
from shardfeed._convert.sources.format import Format, Probe
from shardfeed._errors import InvalidError
from shardfeed._fields import Array, describe, unit_bytes
from shardfeed._images.decoder import Decoder
from shardfeed._images.decoder import read_header as image_header

from .contents import ArrayFile, Arrays, Slices, SourceArray, in_memory
from .flat import flat_array
from .tables import as_arrays


def _decoded(path: str, value: Any, request: Request) -> Array:
    if not isinstance(value, ImageFile):
        return np.asarray(value)
    decoder = Decoder(request.options.resize, request.is_mask(path), image_header(io.BytesIO(value)).photo is None)
    return np.asarray(decoder(io.BytesIO(value)))


def from_objects(key: str, array: Any, request: Request) -> Arrays:
    """An array of Python objects: strings, arrays of one rank, or a single dict."""
    if array.dtype != object:
        return {key: in_memory(array)}
    if not array.ndim and isinstance(array.item(), dict):
        found = [
            from_objects(path, _decoded(path, value, request), request)
            for path, value in flatten(request, array.item())
        ]
        return {name: stored for each in found for name, stored in each.items()}
    for kind in (str, bytes):
        if all(isinstance(item, kind) for item in array.flat):
            return {key: SourceArray(array.shape, np.dtype(kind), array.__getitem__)}
    with contextlib.suppress(ValueError):
        regular = np.array(array.tolist())
        if regular.dtype.kind in "biufc":
            return {key: in_memory(regular)}
    with contextlib.suppress(ValueError, TypeError):
        items = [np.asarray(item) for item in array.flat if len(item)]
        dtype = np.result_type(*{item.dtype for item in items})
        if len({item.shape[1:] for item in items}) == 1 and dtype.kind in "biufc":
            item_type = np.dtype((dtype, items[0].shape[1:]))
            return {key: SourceArray(array.shape, array.dtype, array.__getitem__, items=item_type)}
    return {key: "it holds Python objects that are neither strings nor arrays alike; read those with sf.build"}


def object_array(items: Sequence[Any]) -> Array:
    """A vector of these, where `np.array` would join those of one shape."""
    array = np.empty(len(items), object)
    for number, item in enumerate(items):
        array[number] = item
    return array


def _pickled(path: Path, key: str, file: IO[bytes], request: Request) -> Arrays:
    file.seek(0)
    try:
        return from_objects(key, load_npy(file, request.options.allow_pickle), request)
    except InvalidError as error:
        raise InvalidError(f"{path}: {error}.") from None


@contextlib.contextmanager
def open_npy(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[ArrayFile]:
    with path.open("rb") as file:
        shape, fortran, dtype = read_header(file)
        if dtype.hasobject:
            yield ArrayFile(_pickled(path, "data", file, request), whole=True, used={"allow_pickle"})
        else:
            yield ArrayFile({"data": flat_array(path, file.tell(), shape, dtype, fortran)})


def _inflated(
    file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any], fortran: bool
) -> Callable[[Slices], Array]:
    """Reading rows in order never goes back in the stream. The zip file checks its checksum at the end."""
    start = file.tell()
    row = math.prod(shape[1:]) * dtype.itemsize

    @functools.cache
    def whole() -> Array:
        file.seek(start)
        return np.frombuffer(file.read(), dtype).reshape(shape, order="F" if fortran else "C")

    def read(at: Slices) -> Array:
        if fortran or not at or any(part != slice(None) for part in at[1:]):
            return whole()[(*at, ...)]
        first, stop, _ = at[0].indices(shape[0])
        file.seek(start + first * row)
        return np.frombuffer(file.read((stop - first) * row), dtype).reshape(stop - first, *shape[1:])

    return read


def _member_offset(raw: IO[bytes], member: zipfile.ZipInfo) -> int:
    """Where its bytes start. The header before them ends in the sizes of two fields that follow it."""
    header = struct.Struct("<26xHH")
    raw.seek(member.header_offset)
    name_size, extra_size = header.unpack(raw.read(header.size))
    return int(member.header_offset + header.size + name_size + extra_size)


@contextlib.contextmanager
def open_npz(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[ArrayFile]:
    with zipfile.ZipFile(path) as archive, path.open("rb") as raw, contextlib.ExitStack() as stack:
        contents = ArrayFile({}, whole=True)
        for member in archive.infolist():
            key = member.filename.removesuffix(".npy")
            if key == member.filename:
                contents.arrays[key] = "it is not an array"
                continue
            file = stack.enter_context(archive.open(member))
            shape, fortran, dtype = read_header(file)
            if dtype.hasobject:
                contents.used.add("allow_pickle")
                if shape and request.rejects(key):  # a lone object may be a dict with a member that is wanted
                    contents.arrays[key] = ""
                else:
                    contents.arrays |= _pickled(path, key, file, request)
                continue
            array = SourceArray(shape, dtype, _inflated(file, shape, dtype, fortran), file_offset="it is compressed")
            contents.arrays[key] = array
            if member.compress_type == zipfile.ZIP_STORED:
                flat = flat_array(path, _member_offset(raw, member) + file.tell(), shape, dtype, fortran)
                array.file_offset = flat.file_offset
                if fortran or request.options.sample_axis:
                    array.read, array.scattered = flat.read, flat.scattered
        yield contents


@contextlib.contextmanager
def open_raw(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[ArrayFile]:
    key = request.raw_name() or ""
    raw = request.lookup(request.options.raw, key)
    per_file = request.options.per_file
    size = path.stat().st_size
    rows, rest = divmod(size, unit_bytes(raw))
    if rest or (per_file and rows != 1):
        expected = "one sample" if per_file else "a whole number of samples"
        raise InvalidError(
            f"{path} has {size:,} bytes, which is not {expected} of {describe(raw)}, {unit_bytes(raw):,} bytes each. "
            f"Correct --raw {request.side or key}=DTYPE:SHAPE."
        )
    shape = raw.shape if per_file else (rows, *raw.shape)
    yield ArrayFile({key: flat_array(path, 0, shape, raw.dtype)}, used=request.flagged("raw", key))


def _is_npz(probe: Probe) -> bool:
    names = probe.zip_names
    return names is not None and (not names or any(name.endswith(".npy") for name in names))


NPY = Format("npy", as_arrays(open_npy), lambda probe: probe.head.startswith(codecs.NPY), endings=(".npy",))
NPZ = Format("npz", as_arrays(open_npz), _is_npz, endings=(".npz",))
# Nothing tells bare numbers from anything else, so only --raw makes a file this.
RAW = Format("bare numbers", as_arrays(open_raw))
