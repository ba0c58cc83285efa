"""Makes each row of joined sources belong to the same sample, or says why it would not."""

import functools
import itertools
import os
import re
from pathlib import Path

import numpy as np

from .._errors import InvalidError
from .._fields import Array
from .table import Table


def pair(sides: list[list[Table]], skip_bad: bool, skipped: list[str]) -> None:
    """Narrows and reorders the sides in place. Adds what it leaves out to `skipped`."""
    keyed, keys = [], []
    for tables in sides:
        own = _keys_of(tables)
        if own is not None:
            keyed.append(tables)
            keys.append(own)
    if len(keyed) > 1:
        skipped += _pair_by_key(keyed, keys, skip_bad)
    if len(keyed) < len(sides):
        if skipped:
            raise InvalidError(
                f"{skipped[0]} --skip-bad cannot leave it out of a join by row: remove it and its partners."
            )
        for tables in sides[1:]:
            _check_files(sides[0], tables)
    for tables in sides[1:]:
        _check_counts(sides[0], tables)


def _keys_of(tables: list[Table]) -> Array | None:
    found = [keys for table in tables if (keys := table.join_keys()) is not None]
    return np.concatenate(found) if len(found) == len(tables) else None


def _numbers_in(name: bytes) -> list[int]:
    return [int(digits) for digits in re.findall(rb"[0-9]+", name)]


def _pair_by_key(sides: list[list[Table]], keys: list[Array], skip_bad: bool) -> list[str]:
    """Returns a fault for each sample that is left out."""
    if all(np.array_equal(keys[0], own) for own in keys[1:]):
        return []
    shared = functools.reduce(np.intersect1d, keys)
    if not len(shared) and _are_numbered_alike(sides, keys):
        return []
    faults = []
    for tables, own in zip(sides, keys, strict=True):
        others = " and ".join(other[0].name for other in sides if other is not tables)
        faults += _drop_lone(tables, ~np.isin(own, shared), others, allowed=skip_bad and len(shared) > 0)
    _align(sides)
    return faults


def _are_numbered_alike(sides: list[list[Table]], keys: list[Array]) -> bool:
    """Files named x_1 and y_1 have no stem in common, but their numbers pair them."""
    if any(len(tables) != len(own) for tables, own in zip(sides, keys, strict=True)):
        return False
    numbers = [[_numbers_in(key) for key in own.tolist()] for own in keys]
    return all(own == numbers[0] for own in numbers[1:])


def _drop_lone(tables: list[Table], is_lone: Array, others: str, *, allowed: bool) -> list[str]:
    """`is_lone` has an entry for each row of all the tables. Returns a fault for each that is set."""
    faults = []
    ends = np.cumsum([table.rows for table in tables])
    for table, lone in zip(tables, np.split(is_lone, ends[:-1]), strict=True):
        for row in np.flatnonzero(lone).tolist():
            fault = f"{table.where(row)} has no partner in {others}"
            if not allowed:
                raise InvalidError(f"{fault}. Make the keys match, or pass --skip-bad to leave out such samples.")
            faults.append(fault)
        table.keep(np.flatnonzero(~lone))
    tables[:] = [table for table in tables if table.rows]
    return faults


def _align(sides: list[list[Table]]) -> None:
    """Keys come in natural order, but file endings can sort the same stems differently."""
    wanted = np.asarray(_keys_of(sides[0]))
    for tables in sides[1:]:
        own = np.asarray(_keys_of(tables))
        if np.array_equal(own, wanted):
            continue
        if len(tables) > 1 or len(np.unique(own)) != len(own) or len(own) != len(wanted):
            raise InvalidError(
                f"{tables[0].name} and {sides[0][0].name} cannot be paired: a key repeats, or they are split differently. "
                "Join them one by one."
            )
        order = np.argsort(own)
        tables[0].keep(order[np.searchsorted(own, wanted, sorter=order)])


def _stem(table: Table) -> bytes:
    return os.fsencode(Path(table.name).stem)


def _check_files(left: list[Table], right: list[Table]) -> None:
    """In a join by row, a file that one source lacks would shift all its later rows against the other's."""
    left_stems = set(map(_stem, left))
    right_stems = set(map(_stem, right))
    split_alike = len(left) == len(right) or not left_stems.isdisjoint(right_stems)
    if len(left) == 1 or len(right) == 1 or not split_alike:
        return

    def are_partners(first: bytes, second: bytes) -> bool:
        if first == second:
            return True
        has_namesake = first in right_stems or second in left_stems
        return _numbers_in(first) == _numbers_in(second) and not has_namesake

    for first, second in itertools.zip_longest(left, right):
        if first is None or second is None:
            fault = f"{_with_count(first or second)} has no partner"
        elif first.rows != second.rows or not are_partners(_stem(first), _stem(second)):
            fault = f"{_with_count(first)} meets {_with_count(second)}"
        else:
            continue
        raise InvalidError(
            f"the joined sources' files do not pair up: {fault}. "
            "Give each file a partner of the same stem or number, and length."
        )


def _with_count(table: Table) -> str:
    return f"{table.name} ({table.rows:,} samples)"


def _check_counts(left: list[Table], right: list[Table]) -> None:
    expected = sum(table.rows for table in left)
    found = sum(table.rows for table in right)
    if found == expected:
        return
    if len(left) == len(right):
        first, second = next(pair for pair in zip(left, right, strict=True) if pair[0].rows != pair[1].rows)
        fault = f"{second.name} has {second.rows:,} samples, but {first.name} has {first.rows:,}"
    else:
        fault = f"{right[0].name} gives {found:,} samples, but {left[0].name} gives {expected:,}"
    raise InvalidError(f"{fault}. Sources that are joined need as many.")
