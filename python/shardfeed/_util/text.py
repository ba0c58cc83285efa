"""Reading arguments, and wording values for people."""

import difflib
import importlib
import json
import operator
import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from shardfeed._errors import InvalidError, MissingExtraError, UnknownFieldError, WrongTypeError


def printable(text: object) -> str:
    """Escapes whatever a terminal would act on. Names in a dataset may come from anyone."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def quote(name: object) -> str:
    return printable(json.dumps(str(name), ensure_ascii=False))


def listing(names: Iterable[object], most: int = 8) -> str:
    quoted = [quote(name) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most:,} more" if len(quoted) > most else "")


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_bytes(count: float) -> str:
    power = min(max(len(str(int(count))) - 1, 0) // 3, 5)
    return f"{count / 1000**power:.1f} {' kMGTP'[power]}B" if power else f"{count:.0f} B"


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


def optional(module: str, extra: str, purpose: str) -> Any:
    """Imports a library that comes with an extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(f"{purpose} needs {module}. Install it: pip install 'shardfeed[{extra}]'") from error
