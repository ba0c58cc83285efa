"""Recognises HDF5, without importing h5py. `hdf5_reader` reads it."""

from pathlib import Path

from shardfeed._convert.options import Request
from shardfeed._convert.sources.format import Format, Probe
from shardfeed._convert.sources.table import Table
from shardfeed._images.decoder import ENDINGS as IMAGE_ENDINGS

from . import netcdf
from .tables import as_arrays

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# The signature is at the start, or after a user block of one of these sizes.
_OFFSETS = [0, *(512 << n for n in range(12))]


def _has_signature(path: Path) -> bool:
    with path.open("rb", buffering=0) as file:
        for offset in _OFFSETS:
            file.seek(offset)
            if (found := file.read(len(_SIGNATURE))) in (_SIGNATURE, b""):
                return bool(found)
    return False


def _is_hdf5(probe: Probe) -> bool:
    """A member of an archive may be HDF5, at just such an offset."""
    return not (probe.is_plain_tar or probe.is_zip) and _has_signature(probe.path)


def _open(probe: Probe, request: Request) -> list[Table]:
    from .hdf5_reader import is_netcdf, open_file

    return as_arrays(netcdf.open_file if is_netcdf(probe.path) else open_file)(probe, request)


def _referred_files(source: Path) -> list[Path]:
    if source.suffix.lower() in IMAGE_ENDINGS or not source.is_file() or not _has_signature(source):
        return []
    from .hdf5_links import referred_files

    return referred_files(source)


FORMAT = Format("HDF5", _open, _is_hdf5, endings=(".h5", ".hdf5", ".hdf", ".jld2"), referred_files=_referred_files)
