"""Fits a source's values to their field: text is parsed into numbers, and missing values become NaN or empty."""

from typing import Any

import numpy as np

from shardfeed._convert.sources.strings import Strings
from shardfeed._fields import Field, is_float, is_string
from shardfeed._images.encoder import EncodedImage
from shardfeed._storage.encoding import BadValueError
from shardfeed._util.text import brief


def coerce(rows: Any, field: Field) -> tuple[Any, int]:
    """A chunk's column as `encode` takes it or gives it, and how many of its values were missing."""
    if isinstance(rows, Strings):
        if is_string(field):
            return rows.encoded(), rows.missing
        rows = list(rows)
    if is_string(field):
        missing = sum(value is None for value in rows) if type(None) in set(map(type, rows)) else 0
        return (["" if value is None else value for value in rows] if missing else rows), missing
    if field.encoding and isinstance(rows, list) and all(isinstance(value, EncodedImage) for value in rows):
        return rows, 0
    if not isinstance(rows, list):
        return _filled(rows, field)
    if all(type(value) is np.ndarray and value.ndim == len(field.shape) for value in rows):
        return rows, 0
    values = []
    missing = 0
    for row, value in enumerate(rows):
        try:
            array, count = _filled(_as_row(value, field), field)
        except BadValueError as error:
            raise BadValueError(row, str(error), error.kind) from None
        values.append(array[0])
        missing += count
    return values, missing


def _filled(rows: Any, field: Field) -> tuple[Any, int]:
    missing = 0
    if np.ma.is_masked(rows):
        if not is_float(field.dtype):
            row = int(np.argmax(rows.mask.reshape(len(rows), -1).any(axis=1)))
            raise BadValueError(row, f"is missing (null), which {field.dtype.name} cannot hold", "type")
        missing = int(rows.mask.sum())
        rows = rows.astype(np.result_type(rows.dtype, np.float32)).filled(np.nan)
    if not field.shape and rows.shape[1:] == (1,):
        rows = rows.reshape(len(rows))
    return rows, missing


def _as_row(value: Any, field: Field) -> Any:
    """One sample's value as an array with one row."""
    try:
        if isinstance(value, str | bytes):
            return np.array([float(value) if is_float(field.dtype) else int(value)])
        if value is None:
            return np.ma.masked_all((1, *(size or 1 for size in field.shape)))
        array = np.asanyarray(value)
        if array.dtype == object:
            array = np.ma.masked_array(array.astype(np.float64), np.equal(array, None))  # type: ignore[call-overload]
    except (TypeError, ValueError):
        raise BadValueError(0, f"holds {brief(value)}, which is not numbers of one shape") from None
    return array[None]
