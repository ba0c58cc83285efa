"""Turns the values that users and sources give into stored bytes, refusing any that would change on the way."""

import io
import math
import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shardfeed._errors import InvalidError, MissingExtraError
from shardfeed._fields import Array, Field, as_dtype, is_bfloat16, is_float, is_string
from shardfeed._images.encoder import EncodedImage, Encoder
from shardfeed._util.text import brief
from shardfeed._util.warn import warn

NO_LENGTHS = np.empty(0, np.uint64)


class BadValueError(InvalidError):
    """What is wrong with one of some samples, worded to follow a field's name."""

    def __init__(self, row: int, fault: str, kind: str = "value") -> None:
        super().__init__(fault)
        self.row, self.kind = row, kind


class Encoded(NamedTuple):
    """Rows of one field: their bytes, where each starts (if they vary), and the lengths of their varying axes."""

    values: Array
    offsets: Array | None = None
    lengths: Array = NO_LENGTHS

    def rows(self, start: int, stop: int) -> tuple[Array, Array]:
        if self.offsets is None:
            return self.values[start:stop], NO_LENGTHS
        return self.values[self.offsets[start] : self.offsets[stop]], self.lengths[start:stop]


def as_array(value: Any) -> Array:
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        value = value.detach().cpu().resolve_conj().resolve_neg()
        return np.asarray(
            value.view(torch.int16).numpy().view(as_dtype("bfloat16"))
            if value.dtype == torch.bfloat16
            else value.numpy()
        )
    if isinstance(value, list | tuple) and any(isinstance(item, np.ma.MaskedArray) for item in value):
        value = [as_array(item) for item in value]
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        if not is_float(value.dtype):
            raise BadValueError(0, f"has missing values, which {value.dtype.name} cannot hold", "type")
        return np.asarray(value.filled(np.nan))
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        raise BadValueError(0, "is not a regular array: its rows differ in length") from None
    if array.dtype.kind not in "biufc" and not is_bfloat16(array.dtype):
        raise BadValueError(0, f"holds {brief(value)}, which is not an array of numbers")
    return array


def field_of(value: Any) -> Field:
    """The field that one sample's value suggests. An empty axis can only be a ragged one."""
    if isinstance(value, str | bytes | bytearray | memoryview):
        return Field("str" if isinstance(value, str) else "bytes")
    if isinstance(value, EncodedImage):
        return value.field
    array = as_array(value)
    return Field(as_dtype(array.dtype), [size or None for size in array.shape])


def convert(array: Array, dtype: np.dtype[Any], *, rounding: bool) -> Array:
    """Gives rows the type, in C order. Floats are rounded only with `rounding`; nothing may overflow."""
    if array.dtype == dtype:
        # Bytes other than 0 and 1 can hide in a bool array.
        return np.not_equal(array.view(np.uint8), 0, order="C") if dtype.kind == "b" else np.asarray(array, order="C")
    if is_bfloat16(array.dtype):
        array = array.astype(np.float32)
    if array.dtype.kind == "c" and dtype.kind != "c":
        _refuse(array, array.imag != 0, dtype)
        array = array.real
    inexact = is_float(dtype) or dtype.kind == "c"
    if rounding and inexact and not is_bfloat16(dtype):
        try:
            with np.errstate(over="raise", invalid="ignore", under="ignore"):
                return array.astype(dtype, order="C")
        except FloatingPointError:
            pass
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
        if rounding and inexact:
            _refuse(array, np.isfinite(array) & ~np.isfinite(result), dtype)
        elif not np.can_cast(array.dtype, dtype) or (array.dtype.kind in "iu" and inexact):
            back = (result.real if array.dtype.kind != "c" else result).astype(array.dtype)
            changed = (back != array) | (result != array)
            _refuse(array, changed & (array == array) if inexact else changed, dtype)
    return result


def element(value: Any, dtype: np.dtype[Any]) -> bytes:
    """One number as this type, to pad with."""
    if isinstance(value, range) or (array := as_array(value)).ndim:
        raise BadValueError(0, "is not one number")
    return convert(array, dtype, rounding=True).tobytes()


def _refuse(array: Array, bad: Array, dtype: np.dtype[Any]) -> None:
    if bad.any():
        place = np.unravel_index(np.argmax(bad), bad.shape)
        raise BadValueError(
            int(place[0]) if place else 0, f"holds {array[place]}, which does not fit {dtype.name}", "type"
        )


def encode(field: Field, rows: Sequence[Any] | Array, *, rounding: bool) -> Encoded:
    """`rows` is an array with a row per sample, or a list of samples' values."""
    if is_string(field):
        try:
            strings = list(map(str.encode, rows))
        except (TypeError, UnicodeError):
            strings = [_string(field, value, row) for row, value in enumerate(rows)]
        lengths = np.fromiter(map(len, strings), np.uint64, len(strings))
        return Encoded(np.frombuffer(b"".join(strings), np.uint8), _starts(lengths), lengths)
    if field.encoding:
        images = [_image(field, value, row) for row, value in enumerate(rows)]
        files, sizes = b"".join(image.data for image in images), np.array([len(image.data) for image in images])
        lengths = np.array([image.shape[:2] for image in images], np.uint64)
        return Encoded(np.frombuffer(files, np.uint8), _starts(sizes), lengths)
    whole = getattr(rows, "dtype", object) != object  # noqa: E721
    if whole and None not in field.shape:
        array = as_array(rows)
        _check_shape(field, array.shape[1:], 0)
        array = convert(array, field.dtype, rounding=rounding)
        return Encoded(array.reshape(len(array), -1).view(np.uint8))
    arrays = []
    for row, value in enumerate(rows):
        try:
            array = as_array(value)
            if array.shape == (0,) and field.shape[:1] == (None,):  # an empty list cannot show its other axes
                array = array.reshape([size or 0 for size in field.shape])
            _check_shape(field, array.shape, row)
            arrays.append(convert(array, field.dtype, rounding=rounding))
        except BadValueError as error:
            raise BadValueError(row, str(error), error.kind) from None
    values = np.concatenate([array.reshape(-1) for array in arrays]).view(np.uint8)
    if None not in field.shape:
        return Encoded(values.reshape(len(arrays), -1))
    varying = [axis for axis, size in enumerate(field.shape) if size is None]
    lengths = np.array([[array.shape[axis] for axis in varying] for array in arrays], np.uint64)
    return Encoded(values, _starts(np.array([array.nbytes for array in arrays])), lengths)


def _image(field: Field, value: Any, row: int) -> EncodedImage:
    try:
        if isinstance(value, bytes | bytearray | memoryview):
            value = _image_file(field, bytes(value))
        if isinstance(value, EncodedImage):
            has_channels = math.prod(value.shape[2:]) == math.prod(size or 0 for size in field.shape[2:])
            if value.dtype == field.dtype and has_channels:
                return value
        elif isinstance(value, os.PathLike):
            raise BadValueError(row, "is a path, where its file's bytes are needed", "image")
        array = as_array(value)
        _check_shape(field, array.shape, row)
        return EncodedImage.of(convert(array, field.dtype, rounding=False))
    except BadValueError as error:
        raise BadValueError(row, str(error), error.kind) from None
    except InvalidError as error:
        raise BadValueError(row, f"cannot be encoded: {error}") from None


def _image_file(field: Field, data: bytes) -> EncodedImage:
    """A field of RGB takes the colours of any image, and another field the values that its file stores."""
    try:
        image = Encoder(stored=field != Field(np.uint8, (None, None, 3)))(io.BytesIO(data))
    except (MemoryError, MissingExtraError):
        raise
    except Exception as error:
        raise BadValueError(0, f"cannot be read as an image: {error}", "image") from None
    for loss in image.losses:
        warn(f"some images {loss}.")
    return image


def _starts(sizes: Array) -> Array:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def _check_shape(field: Field, shape: tuple[int, ...], row: int) -> None:
    if shape != field.shape and (
        len(shape) != len(field.shape) or any(size not in (None, n) for size, n in zip(field.shape, shape, strict=True))
    ):
        raise BadValueError(row, f"has shape {shape}", "shape")


def _string(field: Field, value: Any, row: int) -> bytes:
    try:
        if isinstance(value, str):
            return value.encode()
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(value) if field.dtype.kind == "S" else bytes(value).decode().encode()
    except UnicodeError:
        raise BadValueError(row, f"holds {brief(value)}, which is not valid UTF-8", "type") from None
    raise BadValueError(row, f"holds {brief(value)}, which is not {field.dtype.name}", "type")
