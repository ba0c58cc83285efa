"""Words values for people."""

import json
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

MOST_SHOWN = 8
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 60


def literal(value: Any) -> str:
    """A value for a `repr`, on one line. An array of more than `MOST_SHOWN` numbers gives only its shape."""
    if isinstance(value, np.ndarray):
        return repr(value.tolist()) if value.size <= MOST_SHOWN else f"<array of shape {value.shape}>"
    return repr(value.name if isinstance(value, np.dtype) else value)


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


def brief(value: Any) -> str:
    """A value for a message, however large it is."""
    return _BRIEF.repr(value)
