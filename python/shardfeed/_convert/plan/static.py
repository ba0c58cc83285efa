"""Chooses the arrays that are kept whole, and finds those on which the sources disagree."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shardfeed._convert.faults import reading
from shardfeed._convert.options import Request
from shardfeed._convert.sources.records.dataset import DatasetTable
from shardfeed._convert.sources.table import Table
from shardfeed._errors import CorruptError, InvalidError, MissingExtraError
from shardfeed._storage.array_shards import LARGEST_ARRAY, LARGEST_DIRECTORY, EncodedArray, Summary
from shardfeed._storage.static_arrays import are_equal
from shardfeed._storage.store import Store
from shardfeed._util.text import format_bytes, listing, quote
from shardfeed._view import View

from .opening import Remarks

MOST_BYTES = 1 << 30
# An entry in a directory takes at most so many bytes, without its name and its shape.
ENTRY_BYTES = 128
# The samples are converted without an array that cannot be read.
UNREADABLE = (InvalidError, CorruptError, MissingExtraError)


class Copy(NamedTuple):
    """An array, as one table has it."""

    table: Table
    key: str

    @property
    def summary(self) -> Summary:
        return self.table.arrays[self.key]

    def read(self) -> EncodedArray:
        [(_, array)] = read_arrays(self.table, [self.key])
        if isinstance(array, str):
            raise InvalidError(array)
        return array


@dataclass
class PlannedArray:
    # The first is the one that is kept.
    copies: list[Copy] = field(default_factory=list)
    # Whether that is in the dataset that is appended to.
    is_stored: bool = False

    @property
    def is_summed(self) -> bool:
        return all(copy.summary.checksum is not None for copy in self.copies)


def read_arrays(table: Table, keys: Sequence[str]) -> Iterator[tuple[str, EncodedArray | str]]:
    """Each array, or why it cannot be read."""
    left = list(keys)
    while left:
        try:
            with reading(table.name):
                for array in table.read_arrays(tuple(left)):
                    yield left.pop(0), array
        except UNREADABLE as error:
            if left:
                yield left.pop(0), str(error).rstrip(".")


def disagreement(name: str, first: Copy, others: Sequence[tuple[Copy, Summary]]) -> list[str]:
    """A warning, if any is due. Only copies whose summaries differ are read."""
    kept, seen = None, {first.summary}
    for copy, summary in others:
        if summary in seen:
            continue
        seen.add(summary)
        try:
            kept = kept or first.read()
            if summary == kept.summary or (
                summary.shape == kept.summary.shape and are_equal(kept.values(), copy.read().values())
            ):
                continue
        except UNREADABLE as error:
            return [f"the array {quote(name)} could not be compared: {error}"]
        return [
            f"{copy.table.name} has another array {quote(name)} than {first.table.name}, whose values alone are kept "
            "in ds.arrays. To keep both, convert them apart, or make it a field with --per-file or sf.build."
        ]
    return []


def find_arrays(sides: list[tuple[Request, list[Table]]]) -> dict[str, PlannedArray]:
    found: dict[str, PlannedArray] = defaultdict(PlannedArray)
    for request, tables in sides:
        for table in tables:
            for key in table.arrays:
                found[f"{request.side}/{key}" if request.side else key].copies.append(Copy(table, key))
    return dict(found)


def _left_out(arrays: Mapping[str, PlannedArray], stored: Mapping[str, Summary]) -> dict[str, str]:
    """The reason for each. The smallest come first, so that coordinates are not left out for the sake of a mesh."""
    room, directory = MOST_BYTES - sum(each.size for each in stored.values()), LARGEST_DIRECTORY
    reasons = {}
    new = {name: each.copies[0].summary for name, each in arrays.items() if name not in stored}
    for name, (_, shape, size, _) in sorted(new.items(), key=lambda item: item[1].size):
        entry = ENTRY_BYTES + len(json.dumps([name, shape]))
        if size > LARGEST_ARRAY:
            reasons[name] = too_large(size)
        elif size > room or entry > directory:
            reasons[name] = "it is not per sample, and there is no room left among such arrays, which may take 1 GiB"
        else:
            room, directory = room - size, directory - entry
    return reasons


def too_large(size: int) -> str:
    return f"it is not per sample and takes {format_bytes(size)}, and such an array may take 256 MiB"


def choose_arrays(
    arrays: dict[str, PlannedArray], base: Store | None, warned: set[str], remarks: Remarks, *, appends: bool
) -> dict[str, PlannedArray]:
    """`base` is the dataset that is added to. The keys in `warned` are already known to differ between files."""
    stored: Mapping[str, Summary] = {}
    if base and arrays:
        table = DatasetTable(View.of(base), {})
        stored = table.arrays
        remarks.warnings += table.warnings
        for name in arrays.keys() & stored.keys():
            arrays[name] = PlannedArray([Copy(table, name), *arrays[name].copies], is_stored=True)
    reasons = _left_out(arrays, stored)
    remarks.notes += [f"left out {quote(name)}: {why}" for name, why in reasons.items()]
    kept = {name: each for name, each in arrays.items() if name not in reasons}
    if base and appends and (new := [name for name in kept if name not in stored]):
        remarks.warnings.append(f"{listing(new)} in ds.arrays will be new, and may not hold for the earlier samples")
    for name, each in kept.items():
        first, *others = each.copies
        why = (others[0] if each.is_stored else first).table.left_out.get(first.key)
        remarks.notes.append(f"kept {quote(name)} whole in ds.arrays, as {first.summary}" + (f": {why}" if why else ""))
        if each.is_summed and (each.is_stored or name not in warned):
            remarks.warnings += disagreement(name, first, [(copy, copy.summary) for copy in others])
    return kept
