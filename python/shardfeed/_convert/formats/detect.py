"""Tells formats apart by their content, and opens them. A format's module is imported only when it is met."""

import contextlib
import importlib
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

from ..._dataset import Dataset
from ..._errors import InvalidError
from .. import arrays
from ..options import Request
from ..pictures import is_image
from ..table import Table, UnreadableError, reading
from .dataset import Samples
from .images import ENDINGS
from .numpy import raw_name
from .tfrecord import Records, is_tfrecord

HDF5, GZIP = b"\x89HDF\r\n\x1a\n", b"\x1f\x8b\x08"
KNOWN = "HDF5, NetCDF, MATLAB, LMDB, npy, npz, images, TFRecord, Parquet, Arrow, Zarr, tar, safetensors and .pt"
# For formats that hold named arrays: the module, and its opener.
_ARRAYS = {
    "hdf5": ("hdf5", "open_file"),
    "npy": ("numpy", "open_npy"),
    "npz": ("numpy", "open_npz"),
    "raw": ("numpy", "open_raw"),
    "netcdf": ("science", "open_netcdf"),
    "zarr": ("science", "open_zarr"),
    "matlab": ("science", "open_matlab"),
    "safetensors": ("tensors", "open_safetensors"),
    "torch": ("tensors", "open_torch"),
}
_BY_START = {
    b"\x93NUMPY": "npy",
    b"CDF\x01": "netcdf",
    b"CDF\x02": "netcdf",
    b"CDF\x05": "netcdf",
    b"PAR1": "parquet",
    b"ARROW1": "arrow file",
    b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19": "torch",
}
# A file with such a name is data even if its content is not recognised, so in a folder it is not passed over.
DATA_ENDINGS = {
    *[
        ".h5",
        ".hdf5",
        ".hdf",
        ".nc",
        ".nc4",
        ".mat",
        ".jld2",
        ".npy",
        ".npz",
        ".mdb",
        ".parquet",
        ".arrow",
        ".feather",
        ".tar",
        ".tgz",
        ".tfrecord",
        ".tfrecords",
    ],
    *[".safetensors", ".pt", ".pth"],
}
_TEXT = {".txt", ".md", ".json", ".csv", ".yaml", ".yml", ".py", ".pkl", ".log"}


def detect(path: Path) -> str | None:
    if path.is_dir():
        return "lmdb" if (path / "data.mdb").exists() else "dataset" if (path / "manifest.json").exists() else "zarr"
    if not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(4096)
        for offset in [0, *(512 << n for n in range(12))]:  # a user block may come first
            file.seek(offset)
            if file.read(8) == HDF5 and head[257:262] != b"ustar" and not head.startswith(b"PK"):
                return "hdf5"
    if kind := next((kind for start, kind in _BY_START.items() if head.startswith(start)), None):
        return kind
    if head[16:20] == b"\xde\xc0\xef\xbe" or head[24:28] == b"\xde\xc0\xef\xbe":
        return "lmdb"
    if head.startswith(b"MATLAB") or head[124:128] in (b"\0\1IM", b"\1\0MI"):
        return "matlab"
    if is_tfrecord(head):
        return "tfrecord"
    if head.startswith(b"PK") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        return (
            "torch"
            if any(name.endswith("data.pkl") for name in names)
            else "npz"
            if not names or any(name.endswith(".npy") for name in names)
            else None
        )
    with contextlib.suppress(zlib.error):
        if head.startswith(GZIP) and is_tfrecord(zlib.decompressobj(31).decompress(head, 12)):
            return "tfrecord gzip"
    with contextlib.suppress(EOFError, zlib.error):
        if head[257:262] == b"ustar" or (head.startswith((GZIP, b"BZh", b"\xfd7zXZ")) and tarfile.is_tarfile(path)):
            return "tar"
    if head[8:9] == b"{" and struct.unpack("<Q", head[:8])[0] < 100 << 20:
        return "safetensors"
    if (
        head.startswith(b"\xff\xff\xff\xff")
        and 0 < (size := int.from_bytes(head[4:8], "little")) < 1 << 24
        and size % 8 == 0
    ):
        return "arrow stream"
    return "image" if is_image(head) else None


def looks_like_image(path: Path) -> bool:
    if path.suffix or not path.is_file():
        return path.suffix.lower() in ENDINGS
    with reading(path):
        return detect(path) == "image"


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


def open_source(path: Path, request: Request, *, in_folder: bool) -> list[Table]:
    """No tables for a file in a folder that is not data."""
    with reading(path):
        kind = detect(path)
        if (
            kind in (None, "image")
            and raw_name(request)
            and path.is_file()
            and not (in_folder and path.suffix.lower() in _TEXT)
        ):
            kind = "raw"
        if kind == "hdf5" and _function("hdf5", "is_netcdf")(path):
            kind = "netcdf"
        if kind in _ARRAYS:
            return arrays.tables(path, _function(*_ARRAYS[kind]), request)
        if kind in (None, "image"):
            # Markers such as _SUCCESS are empty too, but a name with a number in it is a shard's.
            emptied = path.is_file() and not path.stat().st_size and any(char.isdigit() for char in path.name)
            if in_folder and not emptied and DATA_ENDINGS.isdisjoint(map(str.lower, path.suffixes)):
                return []
            raise _refusal(path)
        assert kind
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
        return Samples(dataset._view, dataset.metadata)
    if kind == "lmdb":
        from .lmdb import Database

        return Database(path, request)
    if kind == "tar":
        from .tar import Archive

        return Archive(path, request)
    if kind.startswith("tfrecord"):
        return Records(path, request, kind.endswith("gzip"))
    from .arrow import Columns

    return Columns(path, request, kind.split()[-1])
