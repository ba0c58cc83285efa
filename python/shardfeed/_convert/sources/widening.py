"""The one rule for finding a field that holds two others: across records, images and files."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from shardfeed._convert import remedies
from shardfeed._convert.remedies import MixedSizesError, RemediableError
from shardfeed._fields import Field, is_bfloat16, is_string

# "kind" is text against numbers, or another number of axes. No flag mends that.
Conflict = Literal["kind", "shape", "type"]
# Image files are "encodable" if they are photos or masks that may stay encoded without being asked to.
Images = Literal["encodable", "other"]


def common_dtype(dtypes: Iterable[np.dtype[Any]]) -> np.dtype[Any]:
    """A type that holds values of all these. NumPy cannot combine bfloat16 with every other."""
    unique = set(dtypes)
    if len(unique) == 1:
        return unique.pop()
    if any(dtype.kind in "US" for dtype in unique):
        return np.dtype(bytes)
    return np.result_type(*(np.float32 if is_bfloat16(dtype) else dtype for dtype in unique))


def widen(known: Field, new: Field, *, may_vary: bool, is_cast: bool) -> Field | Conflict:
    """`known`, with None for each axis on which `new` differs; or what stands in the way.

    `may_vary` allows more axes to be ragged. `is_cast` says that the values get one type anyway.
    """
    if is_string(known) != is_string(new) or len(known.shape) != len(new.shape):
        return "kind"
    shape = tuple(size if size == other else None for size, other in zip(known.shape, new.shape, strict=True))
    if shape != known.shape and not may_vary:
        return "shape"
    if known.dtype != new.dtype and not is_cast:
        return "type"
    return known if shape == known.shape else Field(known.dtype, shape)


def refusal(
    cause: str, conflict: Conflict, name: str, fields: Sequence[Field], *, images: Images | None = None
) -> RemediableError:
    """With the flag that lets the field `name` hold all of `fields`. `images` says what kind they are, if they are."""
    if conflict != "shape":
        return RemediableError(cause, remedies.cast(name, common_dtype(field.dtype for field in fields).name))
    if images == "encodable" and len({field.shape[2:] for field in fields}) == 1:
        return MixedSizesError(cause, remedies.encoded(name))
    return RemediableError(cause, remedies.ragged(name, "to keep both, or --resize HxW" if images else "to keep both"))
