"""The parts of a manifest that a writer decides, as JSON that fits the format's limit."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardfeed import _native
from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._fields import Field, to_json
from shardfeed._util.digests import compact
from shardfeed._util.text import brief, format_bytes

from .history import shortened, smallest_history

# At most so many bytes go to the keys that Rust adds, and to the layout and the digests of each field and each axis.
HEADER_BYTES = 512
FIELD_BYTES = 96
AXIS_BYTES = 12
# A check that comes before the work leaves so much for the step that the work will add to the history.
STEP_BYTES = 2048


def as_json(value: Any) -> Any:
    """Metadata in plain JSON types. JSON has no NaN or infinity, so those become text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {as_json(str(key)): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, str | bytes):
        return (value.encode(errors="backslashreplace") if isinstance(value, str) else value).decode(
            errors="backslashreplace"
        )
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, int | float | None):
        return value
    raise InvalidError(f"metadata is stored as JSON, which cannot hold {brief(value)}. Turn it into text or numbers.")


def check_metadata(metadata: Any) -> dict[str, Any]:
    """A user's `metadata=`, in plain JSON types."""
    try:
        if isinstance(metadata, str | bytes):
            raise TypeError
        given = {} if metadata is None or metadata is False else dict(metadata)
    except (TypeError, ValueError):
        raise WrongTypeError(f'metadata must be a dict such as {{"note": "a"}}, not {brief(metadata)}.') from None
    try:
        plain: dict[str, Any] = as_json(given)
        compact(plain)
    except InvalidError:
        raise
    except RecursionError:
        raise InvalidError("metadata holds itself, or is nested too deeply for JSON. Make it flatter.") from None
    except ValueError:
        raise InvalidError("metadata holds an integer that is too long for JSON. Turn it into text.") from None
    return plain


def _room_for_history(fields: Mapping[str, Field], metadata: Mapping[str, Any]) -> int:
    layout = sum(FIELD_BYTES + AXIS_BYTES * len(field.shape) for field in fields.values())
    return _native.MAX_MANIFEST - HEADER_BYTES - layout - len(compact([to_json(fields), metadata]))


def check_fits(name: str, fields: Mapping[str, Field], metadata: Mapping[str, Any], history: list[Any]) -> None:
    """For use before any work. `name` is what the user calls the dataset, and `history` is what it has so far."""
    room = _room_for_history(fields, metadata) - STEP_BYTES
    if len(compact(history)) > room and (excess := len(compact(smallest_history(history))) - room) > 0:
        raise InvalidError(
            f"the metadata of {name} is too large by {format_bytes(excess)}: with the fields and the history, it may "
            "take 16 MiB as JSON. Store large values as a field, or in a file of their own."
        )


def history_json(history: list[Any], fields: Mapping[str, Field], metadata: Mapping[str, Any]) -> str:
    """Shortened to fit beside the fields and the metadata. All must be in plain JSON types."""
    return compact(shortened(history, _room_for_history(fields, metadata)))
