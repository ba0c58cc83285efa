"""Writes the arrays that are kept whole, and compares those that were too large for the plan to."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

import numpy as np

from shardfeed._convert.plan.plan import Plan
from shardfeed._convert.plan.static import Copy, disagreement, read_arrays, too_large
from shardfeed._convert.sources.table import Table
from shardfeed._convert.workers import Workers
from shardfeed._remote.url import Location
from shardfeed._storage import array_shards
from shardfeed._storage.array_shards import LARGEST_ARRAY, EncodedArray, Summary
from shardfeed._util.progress import say
from shardfeed._util.text import listing, quote

# Comparing may read as many bytes as are copied, or so many if that is more.
LEAST_BUDGET = 2 << 30
# Less than this is read before a worker process has started.
HEAVY = 256 << 20


def _warn(text: str) -> None:
    say(f"warning: {text}")


def _summaries(job: tuple[Table, list[str]]) -> dict[str, Summary | str]:
    return {key: array if isinstance(array, str) else array.summary for key, array in read_arrays(*job)}


def compare_arrays(plan: Plan, workers: Workers) -> None:
    """Where a large array is repeated beside few samples, only some files are looked at, and a warning says so."""
    arrays = {name: each for name, each in plan.arrays.items() if not each.is_summed and len(each.copies) > 1}
    keys: dict[Table, list[str]] = defaultdict(list)
    for first, *others in (each.copies for each in arrays.values()):
        for copy in others:
            if copy.summary.checksum is None and copy.summary.shape == first.summary.shape:
                keys[copy.table].append(copy.key)
    jobs, size = list(keys.items()), sum(table.arrays[key].size for table, own in keys.items() for key in own)
    if size > (budget := max(LEAST_BUDGET, plan.size())):
        chosen = np.linspace(len(jobs) - 1, 0, max(1, len(jobs) * budget // size)).astype(int)
        jobs = [jobs[number] for number in sorted(chosen)]
        _warn(
            f"ds.arrays has the first file's {listing(arrays)}. To save time, only {len(jobs):,} of the "
            f"{len(keys):,} other files were checked to have the same."
        )
    found = {jobs[number][0]: own for number, own in workers.run(_summaries, jobs, heavy=size > HEAVY)}
    for name, each in arrays.items():
        first, *others = each.copies
        known: list[tuple[Copy, Summary]] = []
        faults = []
        for copy in others:
            summary = found.get(copy.table, {}).get(copy.key, copy.summary)
            if isinstance(summary, str):
                faults.append(f"the array {quote(name)} could not be compared: {summary}")
            elif summary.checksum is not None or summary.shape != first.summary.shape:
                known.append((copy, summary))
        for warning in disagreement(name, first, known) or faults[:1]:
            _warn(warning)


def _new_arrays(plan: Plan) -> Iterator[tuple[str, EncodedArray]]:
    names: dict[Table, dict[str, str]] = defaultdict(dict)
    for name, each in plan.arrays.items():
        if not each.is_stored:
            names[each.copies[0].table][each.copies[0].key] = name
    for table, own in names.items():
        for key, array in read_arrays(table, list(own)):
            if isinstance(array, str):
                _warn(f"left out {quote(own[key])}: {array}")
            elif array.summary.size > LARGEST_ARRAY:  # strings, or integers that had to become floats
                _warn(f"left out {quote(own[key])}: {too_large(array.summary.size)}")
            else:
                yield own[key], array


def write_arrays(plan: Plan, folder: Location) -> list[bytes]:
    """Returns the piece of their shard, if there are any."""
    arrays = _new_arrays(plan)
    first = next(arrays, None)
    return [array_shards.write(folder, chain([first], arrays))] if first else []
