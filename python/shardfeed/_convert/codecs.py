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

from .._errors import InvalidError, MissingExtraError
from .._values import as_array
from . import pickles
from .messages import message
from .npy import load_npy
from .options import Request
from .pictures import Decoder, is_image

GZIP, NPY = b"\x1f\x8b\x08", b"\x93NUMPY"
# Tar members say what they hold.
BY_ENDING = {
    **dict.fromkeys(["txt", "text", "transcript"], "text"),
    **dict.fromkeys(["cls", "cls2", "class", "count", "index", "inx", "id"], "integer"),
    **dict.fromkeys(["json", "jsn"], "json"),
    **dict.fromkeys(["mp", "msg", "msgpack"], "msgpack"),
    **dict.fromkeys(["jpg", "jpeg", "png"], "image"),
    **dict.fromkeys(["pyd", "pkl", "pickle"], "pickle"),
    "npz": "npz",
}
# The most that one compressed value may unpack to, and how much of it is held before that is known.
MAX_UNPACKED, ON_TRUST = 1 << 30, 64 << 20


def _check_unpacked(size: int) -> None:
    if size > MAX_UNPACKED:
        raise InvalidError("it unpacks to more than the limit of 1 GiB. If that is meant, read it with sf.build")


def _gunzip(value: bytes) -> bytes:
    with gzip.open(io.BytesIO(value)) as file:
        if len(head := file.read(ON_TRUST)) < ON_TRUST:
            return head
        _check_unpacked(int.from_bytes(value[-4:], "little"))  # the stated size, which wraps at 4 GiB and can lie
        size = len(head)
        while piece := file.read(1 << 20):
            _check_unpacked(size := size + len(piece))
    return gzip.decompress(value)


def _npz(value: bytes, trusted: bool) -> dict[str, Any]:
    with zipfile.ZipFile(io.BytesIO(value)) as archive:
        _check_unpacked(sum(member.file_size for member in archive.infolist()))
        return {name.removesuffix(".npy"): load_npy(archive.open(name), trusted) for name in archive.namelist()}


def _unpack(value: bytes) -> Any:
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


def _kind(value: bytes) -> str:
    """Bare numbers can look like anything for a few bytes, so a value must parse to its end."""
    if is_image(value) and len(value) > 24:
        return "image"
    if value.startswith(NPY):
        return "npy"
    with suppress(Exception):
        if value[-1:] == b"." and value[:1] in b"\x80(c]}":
            *_, (_, _, end) = pickletools.genops(value)
            if end == len(value) - 1:
                return "pickle"
    with suppress(Exception):
        if isinstance(json.loads(value.decode("utf-8-sig")), dict | list):
            return "json"
    with suppress(Exception):
        if isinstance(found := _unpack(value), dict | list | np.ndarray) and len(found):
            return "msgpack"
    if re.match(
        rb'(\x08[\x80-\xff]?[\0-\x7f]\x10[\x80-\xff]*[\0-\x7f]\x18)|"[\x80-\xff]*[\0-\x7f](\xff\xd8|\x89PNG)', value
    ):
        try:
            return "datum" if _datum(value) else "bytes"
        except MissingExtraError:
            raise
        except Exception:
            return "bytes"
    with suppress(UnicodeDecodeError):
        if not re.search(r"[\0-\x08\x0b\x0e-\x1f\x7f]", value.decode()):
            return "text"
    return "bytes"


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
        kinds: Counter[str] = Counter()
        for value in values:
            try:
                unpacked = _gunzip(value) if zipped else value
            except (OSError, EOFError, zlib.error):
                continue
            except InvalidError:
                if not request.options.skip_bad:
                    break  # decoding it reports where it is
                continue
            kinds[_kind(unpacked)] += 1
        kind, votes = kinds.most_common(1)[0] if kinds else ("bytes", 0)
        if kind != "bytes" and kinds["text"] and set(kinds) <= {"text", "json"}:
            kind, votes = "text" if kind == "text" else kind, len(values)
        plain = 2 * votes <= len(values) or (kind == "text" and kinds["bytes"])
        return Codec(request, "bytes" if plain else kind, zipped)

    def decode(self, key: str, value: bytes) -> Iterator[tuple[str, Any]]:
        """The values in it, each with its path: "" for a lone one."""
        value = _gunzip(value) if self.zipped else bytes(value)
        return flatten(self.request, key, self._parse(key, value)) if self.kind != "bytes" else iter([("", value)])

    def _parse(self, key: str, value: bytes) -> Any:
        options = self.request.options
        match self.kind:
            case "image":
                return Decoder(options.resize, self.request.has(options.mask, key))(io.BytesIO(value))
            case "npy":
                return load_npy(io.BytesIO(value), options.allow_pickle)
            case "npz":
                return _npz(value, options.allow_pickle)
            case "pickle":
                return pickles.load(value, options.allow_pickle)
            case "json":
                return json.loads(value.decode("utf-8-sig"))
            case "msgpack":
                return _unpack(value)
            case "datum":
                return _datum(value)
            case "integer":
                return int(value.decode("utf-8-sig"))
        return value.decode()


def _is_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(
            item is None or isinstance(item, int | float | np.number) or (isinstance(item, list) and _is_numbers(item))
            for item in value
        )
    return False


def flatten(request: Request, key: str, value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Dicts, and tuples such as (image, label), give a value per member. Encoded images inside are decoded."""
    if isinstance(value, np.ndarray) and value.dtype == object and not value.ndim:
        value = value.item()
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {name: value[name] for name in value.dtype.names}
    mixed = isinstance(value, list | tuple) and len(set(map(type, value))) > 1
    if isinstance(value, tuple | list) and (mixed or isinstance(value, tuple)) and not _is_numbers(value):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for name, member in value.items():
            name = name.decode(errors="backslashreplace") if isinstance(name, bytes) else str(name)
            yield from flatten(request, key, member, f"{path}/{name}" if path else name)
    elif path and isinstance(value, bytes) and (codec := Codec.sniff(request, path, [value])).kind in ("image", "npy"):
        yield path, codec._parse(path, value)
    else:
        yield path, as_array(value) if type(value).__module__.startswith(("torch", "PIL")) else value
