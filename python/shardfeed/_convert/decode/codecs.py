"""Recognises what a record's bytes hold, and decodes them into named values."""

import gzip
import io
import json
import pickletools
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfeed._convert.options import Request
from shardfeed._errors import InvalidError, MissingExtraError
from shardfeed._images.decoder import is_image
from shardfeed._storage.encoding import as_array

from . import pickles
from .npy import load_npy
from .protobuf import message

GZIP = b"\x1f\x8b\x08"
NPY = b"\x93NUMPY"
# A Caffe Datum begins with its channels, height and width, or else with an encoded JPEG or PNG.
_DATUM_START = re.compile(
    rb"\x08[\x80-\xff]?[\0-\x7f]\x10[\x80-\xff]*[\0-\x7f]\x18"
    rb'|"[\x80-\xff]*[\0-\x7f](\xff\xd8|\x89PNG)'
)
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0b\x0e-\x1f\x7f]")
# A value that is no longer than this only happens to begin as an image does.
IMAGE_HEADER = 24
# Tar members say what they hold.
BY_ENDING = {
    **dict.fromkeys(["txt", "text", "transcript"], "text"),
    **dict.fromkeys(["cls", "cls2", "class", "count", "index", "inx", "id"], "integer"),
    **dict.fromkeys(["json", "jsn"], "json"),
    **dict.fromkeys(["mp", "msg", "msgpack"], "msgpack"),
    **dict.fromkeys(["jpg", "jpeg", "png", "tga", "pcx", "sgi"], "image"),
    **dict.fromkeys(["pyd", "pkl", "pickle"], "pickle"),
    "npz": "npz",
}
# The most that one compressed value may unpack to, and how much of it is held before that is known.
MAX_UNPACKED = 1 << 30
ON_TRUST = 64 << 20


def _check_unpacked(size: int) -> None:
    if size > MAX_UNPACKED:
        raise InvalidError("it unpacks to more than the limit of 1 GiB. If that is meant, read it with sf.build")


def _gunzip(value: bytes) -> bytes:
    with gzip.open(io.BytesIO(value)) as file:
        head = file.read(ON_TRUST)
        if len(head) < ON_TRUST:
            return head
        _check_unpacked(int.from_bytes(value[-4:], "little"))  # the stated size, which wraps at 4 GiB and can lie
        size = len(head)
        while piece := file.read(1 << 20):
            size += len(piece)
            _check_unpacked(size)
    return gzip.decompress(value)


def _npz(value: bytes, trusted: bool) -> dict[str, Any]:
    with zipfile.ZipFile(io.BytesIO(value)) as archive:
        _check_unpacked(sum(member.file_size for member in archive.infolist()))
        return {name.removesuffix(".npy"): load_npy(archive.open(name), trusted) for name in archive.namelist()}


def _msgpack(value: bytes) -> Any:
    import msgpack

    def array(pairs: dict[Any, Any]) -> Any:  # as msgpack-numpy writes them
        if b"nd" in pairs and b"data" in pairs and isinstance(pairs.get(b"type"), str | bytes):
            return np.frombuffer(pairs[b"data"], np.dtype(pairs[b"type"])).reshape(pairs.get(b"shape", ()))
        return pairs

    return msgpack.unpackb(value, strict_map_key=False, object_hook=array)


def _datum(value: bytes) -> dict[str, Any]:
    datum = message("Datum").FromString(value)
    if datum.encoded or (not datum.channels and is_image(datum.data)):
        return {"image": datum.data, "label": datum.label}
    values = np.frombuffer(datum.data, np.uint8) if datum.data else np.array(datum.floats, np.float32)
    return {"data": values.reshape(datum.channels, datum.height, datum.width), "label": datum.label}


def _is_pickle(value: bytes) -> bool:
    if value[-1:] != b"." or value[:1] not in b"\x80(c]}":
        return False
    *_, (_, _, end) = pickletools.genops(value)
    return end == len(value) - 1


def _is_json(value: bytes) -> bool:
    return isinstance(json.loads(value.decode("utf-8-sig")), dict | list)


def _is_msgpack(value: bytes) -> bool:
    found = _msgpack(value)
    return isinstance(found, dict | list | np.ndarray) and len(found) > 0


def _is_datum(value: bytes) -> bool:
    try:
        _datum(value)
    except MissingExtraError:
        raise
    except Exception:
        return False
    return True


def _is_text(value: bytes) -> bool:
    try:
        return not _CONTROL_CHARACTER.search(value.decode())
    except UnicodeDecodeError:
        return False


def _kind(value: bytes) -> str:
    """Bare numbers can look like anything for a few bytes, so a value must parse to its end."""
    if is_image(value) and len(value) > IMAGE_HEADER:
        return "image"
    if value.startswith(NPY):
        return "npy"
    for kind, parses in [("pickle", _is_pickle), ("json", _is_json), ("msgpack", _is_msgpack)]:
        with suppress(Exception):
            if parses(value):
                return kind
    if _DATUM_START.match(value):
        return "datum" if _is_datum(value) else "bytes"
    return "text" if _is_text(value) else "bytes"


def _count_kinds(values: Sequence[bytes], zipped: bool, skip_bad: bool) -> Counter[str]:
    kinds: Counter[str] = Counter()
    for value in values:
        try:
            unpacked = _gunzip(value) if zipped else value
        except (OSError, EOFError, zlib.error):
            continue
        except InvalidError:
            if not skip_bad:
                break  # decoding it reports where it is
            continue
        kinds[_kind(unpacked)] += 1
    return kinds


def _verdict(kinds: Counter[str], probes: int) -> str:
    """The kind of most of the probes, or bytes, which loses nothing."""
    if not kinds:
        return "bytes"
    kind, votes = kinds.most_common(1)[0]
    if "text" in kinds and set(kinds) <= {"text", "json"}:
        return kind  # damaged JSON looks like text, and some text like JSON, so the commoner needs no majority
    if 2 * votes <= probes or (kind == "text" and "bytes" in kinds):
        return "bytes"
    return kind


class ImageFile(bytes):
    """A value that is an encoded image. How it is decoded depends on the others in its field."""


@dataclass(frozen=True)
class Codec:
    request: Request
    kind: str
    zipped: bool = False

    @staticmethod
    def sniff(request: Request, key: str, values: Sequence[bytes], ending: str = "") -> "Codec":
        """One codec serves a whole column. A damaged value among the probes does not change the verdict."""
        if request.lookup(request.options.cast, key) == np.dtype(bytes):
            return Codec(request, "bytes")
        zipped = 2 * sum(value.startswith(GZIP) for value in values) > len(values)
        if ending in BY_ENDING:
            return Codec(request, BY_ENDING[ending], zipped)
        kinds = _count_kinds(values, zipped, request.options.skip_bad)
        return Codec(request, _verdict(kinds, len(values)), zipped)

    def decode(self, value: bytes) -> Iterator[tuple[str, Any]]:
        """The values in it, each with its path: "" for a lone one."""
        value = _gunzip(value) if self.zipped else bytes(value)
        if self.kind == "bytes":
            return iter([("", value)])
        return flatten(self.request, self._parse(value))

    def _parse(self, value: bytes) -> Any:
        options = self.request.options
        match self.kind:
            case "image":
                return ImageFile(value)
            case "npy":
                return load_npy(io.BytesIO(value), options.allow_pickle)
            case "npz":
                return _npz(value, options.allow_pickle)
            case "pickle":
                return pickles.load(value, options.allow_pickle)
            case "json":
                return json.loads(value.decode("utf-8-sig"))
            case "msgpack":
                return _msgpack(value)
            case "datum":
                return _datum(value)
            case "integer":
                return int(value.decode("utf-8-sig"))
        return value.decode()


def _is_numbers(items: Sequence[Any]) -> bool:
    return all(
        _is_numbers(item) if isinstance(item, list) else isinstance(item, int | float | np.number | None)
        for item in items
    )


def _has_members(value: Any) -> bool:
    """A tuple or a list of mixed types has, unless it is only numbers."""
    if isinstance(value, tuple):
        return not _is_numbers(value)
    return isinstance(value, list) and len(set(map(type, value))) > 1 and not _is_numbers(value)


def _leaf(request: Request, path: str, value: Any) -> Any:
    if path and isinstance(value, bytes):
        codec = Codec.sniff(request, path, [value])
        if codec.kind in ("image", "npy"):
            return codec._parse(value)
    return as_array(value) if type(value).__module__.startswith(("torch", "PIL")) else value


def flatten(request: Request, value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Dicts, and tuples such as (image, label), give a value per member. Bytes inside may be images or arrays."""
    if isinstance(value, np.ndarray) and value.dtype == object and not value.ndim:
        value = value.item()
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {name: value[name] for name in value.dtype.names}
    if _has_members(value):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for name, member in value.items():
            name = name.decode(errors="backslashreplace") if isinstance(name, bytes) else str(name)
            yield from flatten(request, member, f"{path}/{name}" if path else name)
    else:
        yield path, _leaf(request, path, value)
