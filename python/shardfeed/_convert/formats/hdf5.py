"""HDF5, and the conventions on top of it of MATLAB 7.3, Julia and PyTables."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..._errors import InvalidError
from ..._text import quote
from ..arrays import Contents, Slices, Stored, in_memory
from ..options import Request
from ..paths import natural
from ..table import Spot, explain

MAX_ATTRIBUTE, MAX_ATTRIBUTES = 4096, 1000


@contextlib.contextmanager
def open_file(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[Contents]:
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError:
        file = h5py.File(path, "r")  # this process may have it open already, with locking
    with file:
        contents = Contents({})
        if keys is None:
            _visit(file, "", contents, request, {file.id})
            _note_reversed_axes(path, file, contents)
        else:
            for key in keys:
                while not isinstance(_get(file, key), h5py.Dataset):  # a compound's member
                    key = key.rsplit("/", 1)[0] if "/" in key else file[key].name
                contents.arrays[key] = _array(file[key], False)
        yield contents


def _get(group: Any, key: str) -> Any:
    try:
        return group[key]
    except (KeyError, OSError, RuntimeError, ValueError, TypeError):
        return None


def _visit(group: Any, prefix: str, contents: Contents, request: Request, above: set[Any]) -> None:
    _keep_attributes(group, prefix.rstrip("/"), contents)
    for name in sorted(group, key=natural):
        if not isinstance(name, str) or name in ("#refs#", "#subsystem#", "_types") or name.startswith("_i_"):
            continue
        item, key = _get(group, name), prefix + name
        if item is None:
            link = group.get(name, getlink=True)
            target = ":".join(getattr(link, part) for part in ("filename", "path") if hasattr(link, part))
            contents.arrays[key] = f"it is a broken link to {target}" if target else "it cannot be opened"
        elif isinstance(item, h5py.Group) and item.id not in above:
            if "MATLAB_sparse" in item.attrs:
                contents.arrays[key] = "it is a sparse matrix"
            else:
                _visit(item, key + "/", contents, request, above | {item.id})
        elif isinstance(item, h5py.Dataset):
            try:
                contents.arrays[key] = _array(item, request.options.link)
            except (TypeError, ValueError, OSError) as error:
                contents.arrays[key] = f"h5py cannot read it ({explain(error)})"
            _keep_attributes(item, key, contents)


def _keep_attributes(item: Any, key: str, contents: Contents) -> None:
    for name in item.attrs if len(contents.attributes) < MAX_ATTRIBUTES else ():
        with contextlib.suppress(OSError, TypeError, ValueError):
            value = np.asarray(item.attrs[name])
            text = value.dtype == object and all(isinstance(each, str | bytes) for each in value.flat)
            if (
                (text or value.dtype.kind in "USbiuf")
                and value.size <= MAX_ATTRIBUTE
                and len(str(value.tolist())) < 1 << 16
            ):
                contents.attributes[f"{key}/{name}" if key else name] = value.tolist()


def _note_reversed_axes(path: Path, file: Any, contents: Contents) -> None:
    with path.open("rb") as raw:
        header = raw.read(128) if file.userblock_size else b""
    writer = "MATLAB" if header.startswith(b"MATLAB") else "Julia" if b"Julia" in header else None
    for key, array in contents.arrays.items():
        if writer and isinstance(array, Stored) and len(array.shape) > 1:
            contents.notes.append(f"{quote(key)} is stored as {array.shape}; {writer} saw it as {array.shape[::-1]}")


@functools.cache
def _load_filters() -> None:
    with contextlib.suppress(ImportError):
        import hdf5plugin  # noqa: F401


def _missing_filter(dataset: Any) -> str | None:
    properties = dataset.id.get_create_plist()
    for number, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(number):
            _load_filters()
        if not h5py.h5z.filter_avail(number):
            return (
                f"it needs the HDF5 filter {number} ({name.decode(errors='replace')[:40]}), which is not installed. "
                "For Blosc, bitshuffle, LZ4 and zstd: pip install 'shardfeed[filters]'; otherwise repack it with gzip"
            )
    return None


def _check_sources(dataset: Any) -> None:
    """HDF5 reads a missing source of a virtual dataset as fill values."""
    for source in dataset.virtual_sources():
        beside = Path(dataset.file.filename).parent / source.file_name
        if (
            source.file_name != "."
            and "%" not in source.file_name
            and not (beside.exists() or Path(source.file_name).exists())
        ):
            raise InvalidError(
                f"{dataset.file.filename}: {quote(dataset.name)} is a view of {source.file_name}, which is missing. Put it back."
            )


def _array(dataset: Any, link: bool) -> Stored | str:
    matlab = bytes(np.bytes_(dataset.attrs.get("MATLAB_class", b"")))
    if dataset.shape is None or (matlab and dataset.attrs.get("MATLAB_empty")):
        return "it is empty"
    chunks, dtype = dataset.chunks, dataset.dtype
    if chunks and (missing := _missing_filter(dataset)):
        return missing
    if dataset.is_virtual:
        _check_sources(dataset)
    if h5py.check_ref_dtype(dtype):
        return "it holds references, as a MATLAB cell does; read those with sf.build"
    if matlab == b"char" and dataset.ndim == 2:
        return in_memory(
            np.array([row.astype("<u2").tobytes().decode("utf-16-le", "replace") for row in dataset[()].T])
        )

    def read(at: Slices) -> Any:
        values = dataset[at[: dataset.ndim]]
        return values[(slice(None),) * dataset.ndim + at[dataset.ndim :]] if dtype.shape else values

    array = Stored(dataset.shape + dtype.shape, dtype.base, read, chunks and chunks + dtype.shape)
    if string := h5py.check_string_dtype(dtype):
        # Many writers call UTF-8 "ASCII", so text is told from binary data by a look at it.
        head = np.asarray(dataset[:64] if dataset.ndim else dataset[()]).reshape(-1).tolist()
        text = string.encoding == "utf-8" or all(value.decode(errors="replace").encode() == value for value in head)
        array.dtype = np.dtype(str if text else bytes)
    elif (items := h5py.check_vlen_dtype(dtype)) is not None:
        if np.dtype(items).base.kind not in "biufc":
            return "it holds vectors of something other than numbers"
        array.items = np.dtype(items)
    elif matlab == b"logical" or (dataset.id.get_type().get_class() == h5py.h5t.BITFIELD and "CLASS" in dataset.attrs):
        array.dtype, array.read = np.dtype(bool), lambda at: np.asarray(read(at)) != 0
    elif link:
        array.spot = _spot(dataset)
    return array


def _spot(dataset: Any) -> Spot | str:
    if dataset.chunks:
        return "it is compressed" if dataset.id.get_create_plist().get_nfilters() else "it is stored in chunks"
    if dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype, logical=True):
        return "its values have to be converted"
    offset = dataset.id.get_offset()
    if offset is None or dataset.id.get_storage_size() != dataset.nbytes:
        return "its values are not in one piece in the file"
    return Spot(Path(dataset.file.filename), offset)


def is_netcdf(path: Path) -> bool:
    with contextlib.suppress(OSError), h5py.File(path, "r", locking=False) as file:
        if "_NCProperties" in file.attrs or "_nc3_strict" in file.attrs:
            return True
        # Older files lack those, but their dimensions are marked.
        if any(name in file.attrs for name in ("Conventions", "history", "title")) or path.suffix.lower().startswith(
            ".nc"
        ):
            items = (_get(file, name) for name, _ in zip(file, range(200), strict=False))
            return any(item is not None and {"_Netcdf4Dimid", "DIMENSION_LIST"} & set(item.attrs) for item in items)
    return False
