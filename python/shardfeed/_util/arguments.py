"""Checks of arguments that the loader, the views and the transforms share."""

import reprlib
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._fields import Field, describe

from .text import format_bytes, integer, quote

# As in docs/format.md.
MOST_AXES, LARGEST_SAMPLE = 32, 1 << 40


def brief(value: Any) -> str:
    """A value for a message, however large it is."""
    return reprlib.repr(value)


def flag(value: Any, what: str) -> bool:
    """Text is refused, since "False" would count as true."""
    number = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(number, int | None) and not (isinstance(number, float) and number in (0, 1)):
        raise WrongTypeError(f"{what} must be True or False, not {brief(value)}.")
    return bool(number)


def is_longer(values: Sized, most: int) -> bool:
    """Also for a range whose length does not fit a machine word."""
    return bool(values[most:]) if isinstance(values, range) else len(values) > most


def per_axis(value: Any, what: str, least: int | None = None, most: int = 2**40, count: int = 1) -> tuple[int, ...]:
    """Integers, one per axis. A single one stands for `count` of them."""
    if isinstance(value, str | bytes) or (not isinstance(value, Sequence) and getattr(value, "ndim", 0) == 0):
        return (integer(value, what, least, most),) * count
    if is_longer(value, MOST_AXES):
        raise InvalidError(f"{what} is {brief(value)}, but a sample has at most {MOST_AXES} axes. Give one per axis.")
    return tuple(integer(n, what, least, most) for n in value)


def check_sample_size(name: str, field: Field) -> None:
    size = float(np.prod([n or 1 for n in field.shape], dtype=float)) * field.dtype.itemsize
    if size > LARGEST_SAMPLE:
        raise InvalidError(
            f"one sample of field {quote(name)} would be {describe(field)}, which is over the limit of "
            f"{format_bytes(LARGEST_SAMPLE)}. Use smaller sizes."
        )
