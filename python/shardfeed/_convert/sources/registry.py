"""Tells formats apart by their content, and opens them. A format's module is imported only when it is met."""

import importlib
import zipfile
from pathlib import Path
from typing import IO, Any

from shardfeed._convert.decode.codecs import NPY
from shardfeed._convert.decode.images.decoder import is_image, is_image_file
from shardfeed._convert.faults import UnreadableError, passing_over, reading
from shardfeed._convert.options import Request
from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import InvalidError
from shardfeed._storage.store import MANIFEST

from .arrays import tables as arrays
from .arrays.numpy import raw_name
from .records import megatron
from .records.dataset import DatasetTable
from .records.images import ENDINGS
from .records.tar import TarTable, is_plain_tar, is_tar
from .records.tfrecord import TFRecordTable, packing_of
from .table import Table

HEAD_BYTES = 4096
_HDF5 = b"\x89HDF\r\n\x1a\n"
# HDF5's signature is at the start, or after a user block of one of these sizes.
_HDF5_OFFSETS = [0, *(512 << n for n in range(12))]
_LMDB = b"\xde\xc0\xef\xbe"
_ZIP = b"PK"
# Two formats have no signature, only the size of a header, which is never more than this.
_SAFETENSORS_HEADER = 100 << 20
_ARROW_HEADER = 1 << 24
KNOWN = (
    "HDF5, NetCDF, MATLAB, LMDB, npy, npz, images, TFRecord, Parquet, Arrow, Zarr, tar, safetensors, .pt and Megatron"
)
# For formats that hold named arrays: the module, and its opener.
_ARRAYS = {
    "hdf5": ("arrays.hdf5", "open_file"),
    "npy": ("arrays.numpy", "open_npy"),
    "npz": ("arrays.numpy", "open_npz"),
    "raw": ("arrays.numpy", "open_raw"),
    "netcdf": ("arrays.netcdf", "open_file"),
    "zarr": ("arrays.zarr", "open_store"),
    "matlab": ("arrays.matlab", "open_file"),
    "safetensors": ("arrays.tensors", "open_safetensors"),
    "torch": ("arrays.tensors", "open_torch"),
}
_BY_START = {
    NPY: "npy",
    b"CDF\x01": "netcdf",
    b"CDF\x02": "netcdf",
    b"CDF\x05": "netcdf",
    megatron.MAGIC: "megatron index",
    b"PAR1": "parquet",
    b"ARROW1": "arrow file",
    b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19": "torch",
}
# A file with such a name is data even if its content is not recognised, so in a folder it is not passed over.
DATA_ENDINGS = {
    *(".h5", ".hdf5", ".hdf", ".nc", ".nc4", ".mat", ".jld2"),
    *(".npy", ".npz", ".safetensors", ".pt", ".pth"),
    *(".mdb", ".parquet", ".arrow", ".feather", ".tar", ".tgz", ".tfrecord", ".tfrecords"),
}
# They decorate a folder, and are none of its samples.
_ICONS = ("folder.ico", "favicon.ico")
_TEXT = {".txt", ".md", ".json", ".csv", ".yaml", ".yml", ".py", ".pkl", ".log", ".hdr", ".xml"}


def _store_kind(folder: Path) -> str:
    if (folder / "data.mdb").exists():
        return "lmdb"
    return "dataset" if (folder / MANIFEST).exists() else "zarr"


def has_hdf5_signature(file: IO[bytes]) -> bool:
    for offset in _HDF5_OFFSETS:
        file.seek(offset)
        if (found := file.read(len(_HDF5))) in (_HDF5, b""):
            return bool(found)
    return False


def _zip_kind(path: Path) -> str | None:
    with passing_over(path, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if any(name.endswith("data.pkl") for name in names):
            return "torch"
        if not names or any(name.endswith(".npy") for name in names):
            return "npz"
    return None


def _is_safetensors(head: bytes) -> bool:
    return head[8:9] == b"{" and int.from_bytes(head[:8], "little") < _SAFETENSORS_HEADER


def _is_arrow_stream(head: bytes) -> bool:
    size = int.from_bytes(head[4:8], "little")
    return head.startswith(b"\xff\xff\xff\xff") and 0 < size < _ARROW_HEADER and size % 8 == 0


def detect(path: Path) -> str | None:
    """The surer signs are tried first."""
    if path.is_dir():
        return _store_kind(path)
    if not path.is_file():
        return None
    if megatron.index_of(path):
        return "megatron"
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        # A member of an archive may be HDF5, at just such an offset.
        if not (is_plain_tar(head) or head.startswith(_ZIP)) and has_hdf5_signature(file):
            return "hdf5"
    for start, name in _BY_START.items():
        if head.startswith(start):
            return name
    if _LMDB in (head[16:20], head[24:28]):
        return "lmdb"
    if head.startswith(b"MATLAB") or head[124:128] in (b"\0\1IM", b"\1\0MI"):
        return "matlab"
    if packing := packing_of(head):
        return f"tfrecord {packing}"
    if head.startswith(_ZIP) and (kind := _zip_kind(path)):
        return kind
    if is_tar(path, head):
        return "tar"
    if _is_safetensors(head):
        return "safetensors"
    if _is_arrow_stream(head):
        return "arrow stream"
    return "image" if is_image(head) else None


def looks_like_image(path: Path) -> bool:
    ending = path.suffix.lower()
    if path.name.lower() in _ICONS:
        return False
    if ending in ENDINGS or ending in DATA_ENDINGS or not path.is_file():
        return ending in ENDINGS
    with reading(path), path.open("rb") as file:
        if ending in _TEXT and b"\0" not in file.read(HEAD_BYTES):
            return False  # a caption may begin as a PPM does
        kind = detect(path)
        return kind == "image" if kind else is_image_file(file)


def _is_empty(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size


def _refusal(path: Path) -> InvalidError:
    if _is_empty(path):
        return UnreadableError(f"{path} is empty, so it has no samples. Remove it, or copy it again.")
    unknown = (
        f"not in a format that shardfeed knows: {KNOWN}. "
        "For bare numbers pass --raw NAME=DTYPE:SHAPE; for anything else, read it yourself with sf.build."
    )
    if path.suffix.lower() in DATA_ENDINGS:
        return UnreadableError(f"{path} is damaged or cut short, or is {unknown}")
    if path.suffix:
        return InvalidError(f"{path} ({path.suffix[1:]}) is {unknown}")
    return InvalidError(f"{path} is {unknown}")


def _kind_to_read(path: Path, request: Request, in_folder: bool) -> str | None:
    """Images are never opened one by one, so here they count as unknown."""
    kind = detect(path)
    if kind == "hdf5" and _function("arrays.hdf5", "is_netcdf")(path):
        return "netcdf"
    if kind == "megatron" and (name := raw_name(request)):
        megatron.check_raw(path.with_suffix(".idx"), request.lookup(request.options.raw, name))
        return "raw"
    if kind not in (None, "image"):
        return kind
    is_description = in_folder and path.suffix.lower() in _TEXT
    if raw_name(request) and path.is_file() and not is_description:
        return "raw"
    return None


def _is_named_as_data(path: Path) -> bool:
    # Markers such as _SUCCESS are empty too, but a name with a number in it is a shard's.
    if _is_empty(path) and path.suffix != ".lock" and any(char.isdigit() for char in path.name):
        return True
    return not DATA_ENDINGS.isdisjoint(map(str.lower, path.suffixes))


def open_source(path: Path, request: Request, *, in_folder: bool) -> list[Table]:
    """No tables for a file in a folder that is not data."""
    with reading(path):
        kind = _kind_to_read(path, request, in_folder)
        if kind is None:
            if in_folder and not _is_named_as_data(path):
                return []
            raise _refusal(path)
        if kind == "megatron index":
            if not path.with_suffix(".bin").is_file():
                raise InvalidError(
                    f"{path} is Megatron's index of {path.with_suffix('.bin')}, which is missing. Put it back."
                )
            return []
        if kind in _ARRAYS:
            return arrays.tables(path, _function(*_ARRAYS[kind]), request)
        if request.options.per_file or request.options.per_group or request.options.sample_axis:
            raise InvalidError(
                f"{path} is {kind}, which has a record per sample. Leave out --per-file, --per-group and --sample-axis."
            )
        return [_open_records(path, kind, request)]


def _function(module: str, name: str) -> Any:
    return getattr(importlib.import_module("." + module, __package__), name)


def _open_records(path: Path, kind: str, request: Request) -> Table:
    if kind == "dataset":
        dataset = Dataset(path)
        return DatasetTable(dataset._view, dataset.metadata)
    if kind == "megatron":
        return megatron.MegatronTable(path, path.with_suffix(".idx"))
    if kind == "lmdb":
        from .records.lmdb import LmdbTable

        return LmdbTable(path, request)
    if kind == "tar":
        return TarTable(path, request)
    if kind.startswith("tfrecord"):
        return TFRecordTable(path, request, kind.split()[-1])
    from .records.arrow import ArrowTable

    return ArrowTable(path, request, kind.split()[-1])
