"""Checks the arguments of public functions. `what` is the argument as a message calls it."""

import difflib
import math
import numbers
import operator
import re
from collections.abc import Collection, Iterable, Sequence, Sized
from typing import Any

import numpy as np

from shardfeed._errors import InvalidError, UnknownFieldError, WrongTypeError

from .text import brief, listing, quote

# As in docs/format.md.
MOST_AXES = 32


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


def parse_bytes(value: int | float | str, what: str) -> int:
    """Reads a size such as 4096, "64MB" or "1.5 GiB". A bare "M" or "G" is binary, as for most shell tools."""
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?|\.\d+)\s*(?:([kmgt])(i?)(b?)|b)?", str(value).strip().lower())
    if match:
        number, prefix, binary, byte = match.groups()
        base = 1000 if byte and not binary else 1024
        if 1 <= (size := float(number) * base ** (" kmgt".index(prefix or " "))) < 2**62:
            return int(size)
    raise InvalidError(f'{what} is {value!r}, which is not a size. Give bytes, or text such as "256MiB" or "2GB".')


def integer(value: Any, what: str, least: int | None = None, most: int = 2**62) -> int:
    try:
        number = (
            None
            if isinstance(value, bool) or not hasattr(value, "__index__") or np.ndim(value)
            else operator.index(value)
        )
    except TypeError:
        number = None
    if number is None:
        raise WrongTypeError(f"{what} must be an integer, not {value!r}.")
    if least is not None and number < least:
        raise InvalidError(f"{what} must be at least {least}, not {number}.")
    if abs(number) > most:
        raise InvalidError(f"{what} must be at most {most}, not {number}.")
    return number


def seed_of(value: Any) -> int:
    return integer(value, "seed", most=2**64 - 1) % 2**64


def choice(value: Any, what: str, allowed: Collection[Any]) -> None:
    if not isinstance(value, str | int | None) or value not in allowed:
        raise InvalidError(f"{what} is {value!r}. Use one of {', '.join(map(repr, allowed))}.")


def require_fields(names: Iterable[object], known: Collection[str], where: str) -> None:
    for name in names:
        if not isinstance(name, str) or name not in known:
            close = difflib.get_close_matches(str(name), known, 1)
            hint = f" Did you mean {quote(close[0])}?" if close else ""
            raise UnknownFieldError(f"{where}: there is no field {quote(name)}. There are {listing(known, 20)}.{hint}")


def interval(value: Any, what: str, least: float, most: float) -> tuple[float, float]:
    """Two finite numbers in order, within these bounds."""
    pair: Any = value if isinstance(value, tuple | list) else ()
    are_numbers = len(pair) == 2 and all(isinstance(each, numbers.Real) for each in pair)
    if not (are_numbers and least <= pair[0] <= pair[1] <= min(most, 1e30)):
        bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InvalidError(f"{what} takes numbers {bounds}, the smaller first, not {brief(value)}.")
    return float(pair[0]), float(pair[1])
