"""The order in which people expect numbered names."""

import os
import re
from pathlib import Path

_DIGITS = re.compile(rb"[0-9]+")


def _with_length(number: re.Match[bytes]) -> bytes:
    digits = number[0].lstrip(b"0")
    return b"0%03d%s" % (len(digits), digits)


def natural_key(name: str | bytes | Path) -> bytes:
    """A sort key under which sim_2 comes before sim_10."""
    raw = os.fsencode(name).replace(b"/", b"\1")
    return _DIGITS.sub(_with_length, raw) + b"\0" + raw


def without_numbers(name: str) -> bytes:
    return _DIGITS.sub(b"", os.fsencode(name))
