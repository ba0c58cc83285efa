"""The type and shape of a field."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._errors import InvalidError
from ._util.arguments import choice, integer
from ._util.text import format_bytes, quote

Array = np.ndarray[Any, Any]
Shape = tuple[int | None, ...]

_NUMBERS = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64 complex128"
)
_NAMES = [*_NUMBERS.split(), "str", "bytes"]

# The library's own fields: each sample's key in its source, and its number before a shuffling conversion.
KEY, ORIGIN = "sf:key", "sf:origin"
INDEX, VALID = "_index", "_valid"
# The fields that packing adds.
POSITIONS, SEGMENTS = "position_ids", "segment_ids"
# As in docs/format.md.
LARGEST_SAMPLE = 1 << 40
MOST_FIELDS = 16_384
# The encoding of a field whose samples are stored as JPEG or PNG files, and what such a field can be.
IMAGE = "image"
IMAGE_FIELDS = "images of uint8, uint16 or bool, with up to 4 channels last"


def as_dtype(value: Any) -> np.dtype[Any]:
    """Takes a name, a NumPy type or a torch type."""
    if type(value).__module__ == "torch":
        value = str(value).removeprefix("torch.")
    if isinstance(value, str) and value == "bfloat16":
        import ml_dtypes  # here, because importing it can take a second

        value = ml_dtypes.bfloat16
    try:
        dtype = np.dtype(value)
        name = {"U": "str", "T": "str", "S": "bytes"}.get(dtype.kind) or dtype.name
    except (TypeError, ValueError, SyntaxError):
        name = ""
    if value is None or name not in _NAMES:
        raise InvalidError(f"{quote(value)} is not a type that shardfeed stores. Use one of {', '.join(_NAMES)}.")
    return np.dtype(name)


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


@dataclass(frozen=True, init=False, repr=False)
class Field:
    """The type of a field, and the shape of one sample.

    Args:
        dtype: A name, a NumPy type or a torch type: bool, an integer, a float (also "bfloat16"), a complex, "str"
            or "bytes".
        shape: The length of each axis, with None for one that varies from sample to sample. Strings have no shape.
        encoding: "image" stores each sample as a JPEG or PNG, and takes a file's bytes or an array for it. The shape
            is then (None, None) or (None, None, channels). An encoding changes no value, so fields that differ in
            nothing else are equal.

    Example:
        >>> sf.Field("float32", (None, 6))
        Field('float32', (None, 6))
    """

    dtype: np.dtype[Any]
    shape: Shape
    encoding: str | None = dataclasses.field(default=None, compare=False)

    def __init__(self, dtype: Any, shape: Iterable[int | None] | int = (), *, encoding: str | None = None) -> None:
        axes = shape if isinstance(shape, Iterable) else (shape,)
        object.__setattr__(self, "dtype", as_dtype(dtype))
        object.__setattr__(self, "shape", tuple(n if n is None else integer(n, "an axis's length", 1) for n in axes))
        if is_string(self) and self.shape:
            raise InvalidError(f"a {self.dtype.name} field holds one string per sample, so it cannot have a shape.")
        if encoding is not None:
            choice(encoding, "encoding", (IMAGE,))
            object.__setattr__(self, "encoding", encoding)
            if not can_hold_images(self):
                raise InvalidError(
                    f'encoding="image" is for {IMAGE_FIELDS}, whose height and width are None, as in '
                    f'sf.Field("uint8", (None, None, 3), encoding="image"). Leave it out for {self.dtype.name} {self.shape}.'
                )

    def __repr__(self) -> str:
        encoding = f", encoding={self.encoding!r}" if self.encoding else ""
        return f"Field({self.dtype.name!r}, {self.shape}{encoding})"


def can_hold_images(field: Field) -> bool:
    has_channels = field.shape[2:] in [(), (1,), (2,), (3,), (4,)]
    return field.dtype.name in ("bool", "uint8", "uint16") and field.shape[:2] == (None, None) and has_channels


def is_string(field: Field) -> bool:
    return field.dtype.kind in "US"


def is_ragged(field: Field) -> bool:
    """Whether samples differ in size, as strings do too."""
    return is_string(field) or None in field.shape


def unit_bytes(field: Field) -> int:
    """Bytes in a sample whose varying axes are all 1 long."""
    return (field.dtype.itemsize or 1) * math.prod(n for n in field.shape if n is not None)


def describe(field: Field) -> str:
    return field.dtype.name + (f" {field.shape}" if field.shape else "") + (" encoded" if field.encoding else "")


def to_json(fields: Mapping[str, Field]) -> list[dict[str, Any]]:
    return [
        {"name": name, "dtype": field.dtype.name, "shape": list(field.shape)}
        | ({"encoding": field.encoding} if field.encoding else {})
        for name, field in fields.items()
    ]


def from_json(entries: Iterable[Mapping[str, Any]]) -> dict[str, Field]:
    return {each["name"]: Field(each["dtype"], each["shape"], encoding=each.get("encoding")) for each in entries}


def to_native(fields: Mapping[str, Field]) -> list[_native.Field]:
    return [_native.Field(name, field.dtype.name, field.shape) for name, field in fields.items()]


def is_hidden(name: str) -> bool:
    return name.startswith("sf:")


def check_names(fields: Mapping[str, Field]) -> None:
    """Refuses names that a batch or the format needs for itself."""
    for name, field in fields.items():
        if not isinstance(name, str) or not name or name.encode(errors="replace").decode() != name:
            raise InvalidError(f"a field's name must be text and not empty, and {name!r} is not. Rename it.")
        if name in (INDEX, VALID) or is_hidden(name):
            raise InvalidError(f"the name {quote(name)} is the library's own. Rename the field.")
        if None in field.shape and f"{name}_lengths" in fields:
            raise InvalidError(
                f"batches give the lengths of the ragged field {quote(name)} as {quote(name + '_lengths')}, "
                "which is also a field's name. Rename one of them."
            )


def check_sample_size(name: str, field: Field) -> None:
    size = float(np.prod([n or 1 for n in field.shape], dtype=float)) * field.dtype.itemsize
    if size > LARGEST_SAMPLE:
        raise InvalidError(
            f"one sample of field {quote(name)} would be {describe(field)}, which is over the limit of "
            f"{format_bytes(LARGEST_SAMPLE)}. Use smaller sizes."
        )
