"""Makes each row of joined sources belong to the same sample, or says why it would not."""

import functools
import itertools
import os
import re
from pathlib import Path

import numpy as np

from shardfeed._convert.sources.table import PackedKeys, Table
from shardfeed._errors import InvalidError
from shardfeed._fields import Array
from shardfeed._util.sorting import natural_key
from shardfeed._util.text import quote

from .join_columns import check_against_keys, check_shared_ids, differing_time
from .names import narrow
from .opening import Remarks


def pair(sides: list[list[Table]], skip_bad: bool, remarks: Remarks) -> None:
    """Narrows and reorders the sides in place."""
    keys = _usable_keys(sides)
    keyed = [sides[side] for side in keys]
    by_row = [tables for side, tables in enumerate(sides) if side not in keys]
    if len(keyed) > 1:
        if len(keyed[0]) > 1 and any(len(np.unique(own)) < len(own) for own in keys.values()):
            for tables in keyed[1:]:  # keys that repeat from file to file tell only within a pair of files
                _check_files(keyed[0], tables, remarks)
        remarks.skipped += _pair_by_key(keyed, list(keys.values()), skip_bad)
    if by_row:
        _check_rows(sides, keyed, by_row, remarks)
    for tables in sides[1:]:
        _check_counts(sides[0], tables)


def _usable_keys(sides: list[list[Table]]) -> dict[int, Array]:
    """By side."""
    keys = {side: own for side, tables in enumerate(sides) if (own := _keys_of(tables)) is not None}

    def shares_any(side: int) -> bool:
        return any(np.isin(keys[side], own).any() for other, own in keys.items() if other != side)

    if len(keys) == 1:
        return keys
    return {side: own for side, own in keys.items() if not sides[side][0].keys_are_optional() or shares_any(side)}


def _check_rows(
    sides: list[list[Table]], keyed: list[list[Table]], by_row: list[list[Table]], remarks: Remarks
) -> None:
    if remarks.skipped:
        raise InvalidError(
            f"{remarks.skipped[0].rstrip('.')}. --skip-bad cannot leave it out of a join by row: remove it and its partners."
        )
    for tables in sides[1:]:
        _check_files(sides[0], tables, remarks)
    for tables in by_row[1:]:
        if key := check_shared_ids(by_row[0], tables) or differing_time(by_row[0][0], tables[0]):
            remarks.warnings.append(
                f"{by_row[0][0].name} and {tables[0].name} are joined by row, although their {quote(key)} differs"
            )
    if not keyed:
        return
    keys = PackedKeys.unpack(np.asarray(_keys_of(keyed[0])))
    for tables in by_row:
        confirmed = check_against_keys(tables, keyed[0], keys)
        if not confirmed and not keyed[0][0].keys_are_optional() and _is_natural_only(keys):
            remarks.warnings.append(
                f"{tables[0].name} is joined by row with {keyed[0][0].name}, which is taken in natural order: 2 before 10"
            )


def _is_natural_only(keys: list[bytes]) -> bool:
    """Whether sorting them as text, as the author of a table may have, would give another order."""
    return keys != sorted(keys) and keys == sorted(keys, key=lambda key: natural_key(os.fsdecode(key)))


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


def _cores(names: list[bytes]) -> list[bytes]:
    """Without what all of them begin and end with, so that cat_x and dog_x have the cores of y_cat and y_dog."""
    start = len(os.path.commonprefix(names))  # noqa: RUF071
    end = len(os.path.commonprefix([name[start:][::-1] for name in names]))  # noqa: RUF071
    return [name[start : len(name) - end] for name in names]


def _are_named_alike(first: list[bytes], second: list[bytes]) -> bool:
    numbers = [list(map(_numbers_in, names)) for names in (first, second)]
    if numbers[0] != numbers[1]:
        return False
    return len(set(map(tuple, numbers[0]))) == len(first) or _cores(first) == _cores(second)


def _are_numbered_alike(sides: list[list[Table]], keys: list[Array]) -> bool:
    """Files named x_1 and y_1 have no stem in common, but their numbers pair them."""
    if any(len(tables) != len(own) for tables, own in zip(sides, keys, strict=True)):
        return False
    names = [PackedKeys.unpack(own) for own in keys]
    if len(set(names[0])) < len(names[0]):
        names = list(map(_stems, sides))
    return all(_are_named_alike(names[0], own) for own in names[1:])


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
    narrow(tables, ~is_lone)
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


def _stems(tables: list[Table]) -> list[bytes]:
    """With their folders, where the files' own names repeat."""
    paths = [Path(table.name) for table in tables]
    if len({path.stem for path in paths}) == len({table.name.rpartition(":")[0] or table.name for table in tables}):
        return [os.fsencode(path.stem) for path in paths]
    root = os.path.commonpath([path.absolute().parent for path in paths])
    return [os.fsencode(path.absolute().parent.relative_to(root) / path.stem) for path in paths]


def _check_files(left: list[Table], right: list[Table], remarks: Remarks) -> None:
    """In a join by row, a file that one source lacks would shift all its later rows against the other's."""
    if len(left) == 1 or len(right) == 1:
        return
    stems = _stems(left), _stems(right)
    left_stems, right_stems = map(set, stems)
    if len(left) != len(right) and left_stems.isdisjoint(right_stems):
        return
    cores = _cores(stems[0]), _cores(stems[1])
    left_cores, right_cores = map(set, cores)

    def are_partners(at: int) -> bool:
        (first, second), (first_core, second_core) = ((pair[0][at], pair[1][at]) for pair in (stems, cores))
        if first == second:
            return True
        has_namesake = first in right_stems or second in left_stems
        if first_core != second_core and not _numbers_in(first):
            has_namesake |= first_core in right_cores or second_core in left_cores
        return _numbers_in(first) == _numbers_in(second) and not has_namesake

    for at, (first, second) in enumerate(itertools.zip_longest(left, right)):
        if first is None or second is None:
            fault = f"{_with_count(first or second)} has no partner"
        elif first.rows != second.rows or not are_partners(at):
            fault = f"{_with_count(first)} meets {_with_count(second)}"
        else:
            continue
        raise InvalidError(
            f"the joined sources' files do not pair up: {fault}. "
            "Give each file a partner of the same stem or number, and length."
        )
    if stems[0] != stems[1] and not _are_named_alike(*stems):
        remarks.warnings.append(
            f"the joined files are paired in their order alone: {left[0].name} with {right[0].name}"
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
