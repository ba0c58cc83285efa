"""What the keys of an LMDB tell: which of them are samples, and in what order."""

import os
import re
from collections import Counter

import numpy as np

from shardfeed._convert.sources.table import PackedKeys
from shardfeed._fields import Array
from shardfeed._util.sorting import natural_key

from .table import spread

# So many keys at most are taken for indices and descriptions, beside samples that are numbered in so many ways.
MOST_EXTRAS = 32
MOST_PATTERNS = 8
# A word without a file's ending, such as id_to_idx.
_WORD = re.compile(rb"[A-Za-z_][\w -]*[A-Za-z_]")
_NUMBER = re.compile(rb"[0-9]+")
_CONTROL_BYTE = re.compile(rb"[\0-\x08]")


def _probes(packed: Array) -> list[bytes]:
    return PackedKeys.unpack(packed[spread(len(packed))])


def _bytes_of(packed: Array) -> Array:
    return packed.view(np.uint8).reshape(len(packed), -1)


def _are_digits(matrix: Array) -> Array:
    return (matrix >= ord("0")) & (matrix <= ord("9"))


def _are_numbered(keys: Array, extras: int) -> bool:
    """A few names of which some have a number in them are not."""
    probes = _probes(keys)
    if all(key.isdigit() for key in probes):
        return True
    if len(set(map(len, probes))) == 1 and any(map(_CONTROL_BYTE.search, probes)):
        return True
    patterns = Counter(_NUMBER.sub(b"#", key) for key in probes)
    repeated = all(b"#" in pattern and count > 1 for pattern, count in patterns.items())
    return len(keys) > extras and len(patterns) <= MOST_PATTERNS and (repeated or len(keys) > len(probes))


def _are_mostly_numbers(probes: list[bytes]) -> bool:
    return 2 * sum(map(bytes.isdigit, probes)) > len(probes)


def _unlike_the_usual(keys: Array) -> Array:
    """Cheaply, on all keys: by their length if they are binary, and otherwise by where they have digits."""
    probes = _probes(keys)
    lengths = np.strings.str_len(keys) - 1
    if 2 * sum(bool(_CONTROL_BYTE.search(key)) for key in probes) > len(probes):
        return np.asarray(lengths != Counter(map(len, probes)).most_common(1)[0][0])
    matrix = _bytes_of(keys)
    if _are_mostly_numbers(probes):
        return ~_are_digits(matrix[:, 0])
    if any(key[-1:].isdigit() for key in probes):
        return ~_are_digits(matrix[np.arange(len(keys)), lengths - 1])
    return np.asarray(~_are_digits(matrix).any(axis=1))


def without_extras(keys: Array) -> tuple[Array, list[bytes]]:
    """The samples' keys, and the few names among numbered keys, which name an index or a description.

    One that begins as the numbered ones do, such as img_final, is a sample.
    """
    odd = np.flatnonzero(_unlike_the_usual(keys)) if len(keys) else np.empty(0, int)
    if not 0 < len(odd) <= min(MOST_EXTRAS, len(keys) - 1):
        return keys, []
    any_name = _are_mostly_numbers(_probes(keys))  # otherwise "cover.png" may be a sample, beside "1.png"
    named = zip(odd, PackedKeys.unpack(keys[odd]), strict=True)
    stem = _NUMBER.split(os.path.commonprefix(_probes(np.delete(keys, odd))) or b"")[0]  # noqa: RUF071
    extras = {
        row: key for row, key in named if (any_name or _WORD.fullmatch(key)) and not (stem and key.startswith(stem))
    }
    rest = np.delete(keys, list(extras))
    return (rest, list(extras.values())) if extras and _are_numbered(rest, len(extras)) else (keys, [])


def in_natural_order(ids: Array) -> Array:
    """Binary keys, and keys with their digits all in the same places, are in order as they are."""
    if not len(ids):
        return ids
    digits = _are_digits(_bytes_of(ids))
    if (digits == digits[0]).all() or any(map(_CONTROL_BYTE.search, _probes(ids))):
        return ids
    return PackedKeys.pack(sorted(PackedKeys.unpack(ids), key=natural_key))
