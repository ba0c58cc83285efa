"""HDF5, and the conventions on top of it of MATLAB 7.3, Julia and PyTables."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from shardfeed._convert.faults import explain, passing_over, raise_if_not_damage
from shardfeed._convert.options import Request
from shardfeed._convert.sources.table import Empty, Essential
from shardfeed._errors import Error, InvalidError
from shardfeed._storage.meaning import Meaning
from shardfeed._util.sorting import natural_key
from shardfeed._util.text import quote

from . import cf
from .contents import SMALL_TEXT, SMALL_VALUES, ArrayFile, Slices, SourceArray, in_memory
from .hdf5_layout import file_offset
from .hdf5_links import check_sources, open_to_read

MAX_ATTRIBUTES = 1000
# So many strings are looked at to tell text from bytes, and so many arrays to tell NetCDF.
PROBED_STRINGS = 64
PROBED_ARRAYS = 200


@contextlib.contextmanager
def open_file(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[ArrayFile]:
    with open_to_read(path) as file:
        contents = ArrayFile({})
        if keys is None:
            _visit(file, "", contents, request, {file.id})
            _note_reversed_axes(path, file, contents)
        else:
            for key in keys:
                holder = _holder(file, key)
                contents.arrays[holder] = _array(file[holder], link=False, opaque=True)
        yield contents


def _get(group: Any, key: str) -> Any:
    try:
        return group[key]
    except (KeyError, OSError, RuntimeError, ValueError, TypeError) as error:
        raise_if_not_damage(error, group.file.filename)
        return None


def _holder(file: Any, key: str) -> str:
    """The dataset that a key names, or of whose compound it names a member."""
    while not isinstance(_get(file, key), h5py.Dataset):
        key = key.rsplit("/", 1)[0] if "/" in key else file[key].name
    return key


def _is_internal(name: str) -> bool:
    """The bookkeeping of MATLAB, Julia and PyTables."""
    return name in ("#refs#", "#subsystem#", "_types") or name.startswith("_i_")


def _visit(group: Any, prefix: str, contents: ArrayFile, request: Request, above: set[Any]) -> None:
    _keep_attributes(group, prefix.rstrip("/"), contents)
    for name in sorted(group, key=natural_key):
        if not isinstance(name, str) or _is_internal(name):
            continue
        key = prefix + name
        item = _get(group, name)
        if item is None:
            link = group.get(name, getlink=True)
            target = ":".join(getattr(link, part) for part in ("filename", "path") if hasattr(link, part))
            contents.arrays[key] = Essential(f"it is a broken link to {target}" if target else "it cannot be opened")
        elif isinstance(item, h5py.Group) and item.id not in above:
            if "MATLAB_sparse" in item.attrs:
                contents.add_sparse(key, int(item.attrs["MATLAB_sparse"]) * (len(item.get("jc", "")) - 1))
            else:
                _visit(item, key + "/", contents, request, above | {item.id})
        elif isinstance(item, h5py.Dataset):
            try:
                contents.arrays[key] = _array(item, link=request.options.link, opaque=bool(request.options.encoded))
            except Error as error:
                if not (isinstance(error, InvalidError) and request.options.fields):
                    raise
                contents.arrays[key] = Essential(str(error).rstrip("."))  # it may not be among those chosen
            except (TypeError, ValueError, OSError) as error:
                raise_if_not_damage(error, item.file.filename)
                reason = f"h5py cannot read it ({explain(error)})"
                contents.arrays[key] = Essential(reason) if isinstance(error, OSError) else reason
            contents.notes += cf.unapplied(quote(key), item.attrs)
            _keep_attributes(item, key, contents)


def _keep_attributes(item: Any, key: str, contents: ArrayFile) -> None:
    if len(contents.attributes) >= MAX_ATTRIBUTES:
        return
    for name in item.attrs:
        with passing_over(item.file.filename, OSError, TypeError, ValueError):
            value = np.asarray(item.attrs[name])
            if _is_plain(value) and value.size <= SMALL_VALUES and len(str(value.tolist())) < SMALL_TEXT:
                contents.attributes[f"{key}/{name}" if key else name] = value.tolist()


def _is_plain(value: Any) -> bool:
    if value.dtype == object:
        return all(isinstance(each, str | bytes) for each in value.flat)
    return value.dtype.kind in "USbiuf"


def _note_reversed_axes(path: Path, file: Any, contents: ArrayFile) -> None:
    if not file.userblock_size:
        return
    with path.open("rb") as raw:
        header = raw.read(128)
    if header.startswith(b"MATLAB"):
        writer = "MATLAB"
    elif b"Julia" in header:
        writer = "Julia"
    else:
        return
    contents.matrices = contents.interpreted = writer == "MATLAB"
    for key, array in contents.arrays.items():
        if isinstance(array, SourceArray) and len(array.shape) > 1:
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
            return Essential(
                f"it needs the HDF5 filter {number} ({name.decode(errors='replace')[:40]}), which is not installed. "
                "For Blosc, bitshuffle, LZ4 and zstd: pip install 'shardfeed[filters]'; otherwise repack it with gzip"
            )
    return None


def _array(dataset: Any, *, link: bool, opaque: bool) -> SourceArray | str:
    """With `opaque`, values of that type are read as bytes. It is how h5py has a file's contents stored."""
    matlab = bytes(np.bytes_(dataset.attrs.get("MATLAB_class", b"")))
    if dataset.shape is None or (matlab and dataset.attrs.get("MATLAB_empty")):
        return Empty("it is empty")
    chunks, dtype = dataset.chunks, dataset.dtype
    if chunks and (missing := _missing_filter(dataset)):
        return missing
    check_sources(dataset)
    if h5py.check_ref_dtype(dtype):
        return "it holds references, as a MATLAB cell does; read those with sf.build"
    if matlab == b"char" and dataset.ndim == 2:
        return in_memory(
            np.array([row.astype("<u2").tobytes().decode("utf-16-le", "replace") for row in dataset[()].T])
        )

    def read(at: Slices) -> Any:
        values = dataset[at[: dataset.ndim]]
        return values[(slice(None),) * dataset.ndim + at[dataset.ndim :]] if dtype.shape else values

    array = SourceArray(dataset.shape + dtype.shape, dtype.base, read, chunks and chunks + dtype.shape)
    if "units" in dataset.attrs:
        with passing_over(dataset.file.filename, OSError, TypeError):  # h5py cannot read every type of attribute
            array.meaning = cf.meaning_of(dataset.attrs)
    if numbers := h5py.check_enum_dtype(dtype):
        array.meaning |= Meaning(classes=cf.classes_in_order(numbers))
    if h5py.check_string_dtype(dtype):
        array.dtype = np.dtype(str if _is_text(dataset) else bytes)
    elif opaque and dtype.kind == "V" and not (dtype.names or dtype.shape):
        array.dtype = np.dtype(bytes)
        array.read = lambda at: np.asarray(read(at)).astype(object)
    elif (items := h5py.check_vlen_dtype(dtype)) is not None:
        if np.dtype(items).base.kind not in "biufc":
            return "it holds vectors of something other than numbers"
        array.items = np.dtype(items)
    elif matlab == b"logical" or _is_pytables_bool(dataset):
        array.dtype = np.dtype(bool)
        array.read = lambda at: np.asarray(read(at)) != 0
    elif link:
        array.file_offset = file_offset(dataset)
    return array


def _is_text(dataset: Any) -> bool:
    """Many writers call UTF-8 "ASCII", so text is told from binary data by a look at it."""
    head = np.asarray(dataset[:PROBED_STRINGS] if dataset.ndim else dataset[()]).reshape(-1).tolist()
    if h5py.check_string_dtype(dataset.dtype).encoding == "utf-8":
        return True
    return all(value.decode(errors="replace").encode() == value for value in head)


def _is_pytables_bool(dataset: Any) -> bool:
    return dataset.id.get_type().get_class() == h5py.h5t.BITFIELD and "CLASS" in dataset.attrs


def is_netcdf(path: Path) -> bool:
    with open_to_read(path) as file:
        if "_NCProperties" in file.attrs or "_nc3_strict" in file.attrs:
            return True
        # Older files lack those, but their dimensions are marked.
        has_usual_attribute = any(name in file.attrs for name in ("Conventions", "history", "title"))
        if has_usual_attribute or path.suffix.lower().startswith(".nc"):
            items = (_get(file, name) for name in itertools.islice(file, PROBED_ARRAYS))
            return any(item is not None and {"_Netcdf4Dimid", "DIMENSION_LIST"} & set(item.attrs) for item in items)
    return False
