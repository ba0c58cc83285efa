"""Finds one field for the values that a key has in several records."""

from typing import Any

import numpy as np

from shardfeed._convert import remedies
from shardfeed._convert.decode.images.decoder import DecodedImage, with_open_size
from shardfeed._convert.options import Request
from shardfeed._convert.remedies import Remedy
from shardfeed._errors import InvalidError
from shardfeed._fields import Field, is_string
from shardfeed._storage.encoding import BadValueError, field_of


def common_shape(first: Field, second: Field) -> list[int | None]:
    """With None for each axis on which they differ."""
    return [size if size == other else None for size, other in zip(first.shape, second.shape, strict=True)]


def field_for(value: Any) -> Field | str:
    """Or why it cannot be stored."""
    try:
        if isinstance(value, list | tuple) and None in np.array(value, object):
            value = np.array(value, np.float64)
        return field_of(value)
    except BadValueError as error:
        return f"it {error}"
    except (InvalidError, TypeError, ValueError):
        return "it is not numbers or a string"


def _is_loose(value: Any) -> bool:
    """Python's lists and numbers have no fixed shape or type; arrays do."""
    return isinstance(value, list | tuple | int | float)


def _remedy(request: Request, key: str, name: str, known: Field, field: Field, value: Any) -> Remedy | str | None:
    """What the user has to do before one field can hold both, if anything."""
    if is_string(known) != is_string(field) or len(known.shape) != len(field.shape):
        return "Leave it out with --field, or use sf.build"
    if _is_loose(value):
        return None
    fits = all(size in (None, other) for size, other in zip(known.shape, field.shape, strict=True))
    if not fits and not request.is_ragged(key):
        return remedies.ragged(
            name, "to keep both, or --resize HxW" if isinstance(value, DecodedImage) else "to keep both"
        )
    if known.dtype != field.dtype and not request.is_cast(key):
        return remedies.cast(name, "bytes" if is_string(known) else np.result_type(known.dtype, field.dtype).name)
    return None


def widen(request: Request, key: str, name: str, known: Field, field: Field, value: Any) -> Field | Remedy | str:
    """A field for those that were `known` and for `value`, whose own is `field`. Or what the user has to do.

    `name` is what a flag should call the source's `key`.
    """
    if isinstance(value, DecodedImage) and request.is_ragged(key) and len(known.shape) == len(field.shape):
        known = with_open_size(known, value.axes)
    if known == field or request.rejects(key):
        return known
    if remedy := _remedy(request, key, name, known, field, value):
        skipped = request.options.skip_bad and isinstance(value, str | bytes)
        return known if skipped else remedy
    dtype = np.result_type(known.dtype, field.dtype) if _is_loose(value) else known.dtype
    return Field(dtype, common_shape(known, field))
