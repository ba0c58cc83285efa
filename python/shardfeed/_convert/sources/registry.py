"""The formats that can be converted. It tells them apart by their content, and opens them."""

from pathlib import Path

from shardfeed._convert.decode.sound_headers import ENDINGS as SOUND_ENDINGS
from shardfeed._convert.decode.sound_headers import is_sound
from shardfeed._convert.faults import UnreadableError, reading
from shardfeed._convert.options import Request
from shardfeed._errors import InvalidError
from shardfeed._images.decoder import ENDINGS as IMAGE_ENDINGS
from shardfeed._images.decoder import is_image, is_image_file

from .arrays import hdf5, matlab, netcdf, numpy, tensors, zarr
from .format import Format, Probe
from .records import arrow, dataset, lmdb, megatron, tar, tfrecord
from .table import Table
from .text.formats import CSV, JSON_LINES

# The first that recognises a source reads it, so surer signs come first.
FORMATS = (
    megatron.FORMAT,
    hdf5.FORMAT,
    numpy.NPY,
    netcdf.FORMAT,
    arrow.PARQUET,
    arrow.FILE,
    lmdb.FORMAT,
    dataset.FORMAT,
    zarr.FORMAT,
    tensors.TORCH,
    matlab.FORMAT,
    tfrecord.FORMAT,
    numpy.NPZ,
    tar.FORMAT,
    tensors.SAFETENSORS,
    arrow.STREAM,
)
# They are tried last, and in a folder only if it holds no other data.
TEXT_FORMATS = (CSV, JSON_LINES)
# Sounds and images are not among them, since many such files together make one table.
_NAMES = sorted(
    {"FLAC", "WAV", *(each.name for each in (*FORMATS, *TEXT_FORMATS))}, key=lambda name: name.lower().lstrip(".")
)
KNOWN = ", ".join(_NAMES) + " and images"
# Sound that is not read.
OTHER_SOUNDS = {
    ".mp3",
    ".ogg",
    ".oga",
    ".opus",
    ".m4a",
    ".aac",
    ".wma",
    ".aif",
    ".aiff",
    ".au",
    ".caf",
    ".w64",
    ".webm",
}
DATA_ENDINGS = {ending for each in FORMATS for ending in each.endings}
SLOW_NAMES = [word for each in (*FORMATS, *TEXT_FORMATS) for word in each.slow_names]
# They decorate a folder, and are none of its samples.
_ICONS = ("folder.ico", "favicon.ico")
_TEXT = {".txt", ".md", ".json", ".csv", ".yaml", ".yml", ".py", ".pkl", ".log", ".hdr", ".xml"}


def detect(probe: Probe) -> Format | None:
    if probe.path.is_dir():
        return next((each for each in FORMATS if each.is_store(probe.path)), None)
    return next((each for each in FORMATS if each.is_file(probe)), None) if probe.path.is_file() else None


def is_store(folder: Path) -> bool:
    """Whether a folder is one source, and not a collection of files."""
    return any(each.is_store(folder) for each in FORMATS)


def referred_files(source: Path) -> list[Path]:
    """The other files that a source takes values from."""
    return [path for each in FORMATS for path in each.referred_files(source)]


def looks_like_image(path: Path) -> bool:
    ending, probe = path.suffix.lower(), Probe(path)
    if path.name.lower() in _ICONS:
        return False
    if ending in IMAGE_ENDINGS or ending in DATA_ENDINGS or not path.is_file():
        return ending in IMAGE_ENDINGS
    with reading(path):
        if (ending in _TEXT and b"\0" not in probe.head) or detect(probe):
            return False  # a caption may begin as a PPM does
        with path.open("rb") as file:
            return is_image(probe.head) or is_image_file(file)


def looks_like_sound(path: Path) -> bool:
    """A file is opened only if its ending does not tell."""
    ending = path.suffix.lower()
    if any(ending in known for known in (SOUND_ENDINGS, IMAGE_ENDINGS, DATA_ENDINGS, OTHER_SOUNDS, _TEXT)):
        return ending in SOUND_ENDINGS
    with reading(path):
        return path.is_file() and is_sound(Probe(path).head)


def _is_empty(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size


def is_empty_note(path: Path) -> bool:
    """Such as the transcript of a silent clip, which `open_source` would take for a shard that was not copied."""
    return bool(path.suffix) and DATA_ENDINGS.isdisjoint(map(str.lower, path.suffixes)) and _is_empty(path)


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


def _is_named_as_data(path: Path) -> bool:
    # Markers such as _SUCCESS are empty too, but a name with a number in it is a shard's.
    if _is_empty(path) and path.suffix != ".lock" and any(char.isdigit() for char in path.name):
        return True
    return not DATA_ENDINGS.isdisjoint(map(str.lower, path.suffixes))


def open_source(path: Path, request: Request, *, in_folder: bool) -> list[Table]:
    """No tables for a file in a folder that is not data."""
    probe = Probe(path)
    with reading(path):
        if found := detect(probe):
            return found.open(probe, request)
        is_description = in_folder and path.suffix.lower() in _TEXT
        if request.raw_name() and path.is_file() and not is_description:
            return numpy.RAW.open(probe, request)
        if in_folder and not _is_named_as_data(path):
            return []
        if path.is_file() and (found := next((each for each in TEXT_FORMATS if each.is_file(probe)), None)):
            return found.open(probe, request)
        raise _refusal(path)
