"""Gives Rust the facts from which it decides how a loader reads. None of that changes a value."""

import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardfeed import _native
from shardfeed._errors import InvalidError
from shardfeed._native import Budget, Need
from shardfeed._util import machine
from shardfeed._util.text import count_of, format_bytes

from . import footprint
from .reader import BatchReader
from .schedule import Order

# Of each sample of a batch, while it is measured.
INDEX_BYTES = 8
# What a message calls each need, and its remedy.
_NEEDS = {
    Need.BATCHES: ("one batch in the making and one to spare", "use a smaller batch_size"),
    Need.DECODING: (
        "decoding the largest image or compressed sample beside two batches",
        "convert with a smaller --max-side or without --compress",
    ),
    Need.SHUFFLE_WINDOW: ("the shuffle window", "pass a smaller shuffle_window"),
    Need.READ_AHEAD: ("reading ahead", 'use io="mmap"'),
}


@dataclass(frozen=True)
class IoOptions:
    """The loader's arguments that are about speed."""

    threads: int | None = None
    prefetch: int | None = None
    memory: int | None = None
    io: str = "auto"


class Machine(NamedTuple):
    """The arguments of `_native.Machine`. Worker processes get their loader's, so that all choose alike."""

    cores: int
    ranks: int
    available: float
    claimed: float


# The bytes of page cache that each live budget counts on, by what they hold. The cache is shared by a process's
# loaders. This is no WeakKeyDictionary, which cannot be read while another thread adds to it.
_claims: "dict[weakref.ref[Budget], dict[Any, float]]" = {}


def _claimed_by_others(own: dict[Any, footprint.Group], replaces: Budget | None) -> float:
    others: dict[Any, float] = {}
    for reference, claims in _claims.copy().items():
        # What a sweep holds is not counted as available in the first place.
        if (budget := reference()) and budget is not replaces and not budget.is_sweeping:
            others |= claims
    return sum(size for key, size in others.items() if key not in own)


def machine_now(reader: BatchReader, replaces: Budget | None) -> Machine:
    """For a budget that `replaces` another, whose memory then counts as free."""
    claimed = _claimed_by_others(footprint.groups(reader.view), replaces) if _claims else 0.0
    return Machine(machine.cores_per_rank(), machine.local_ranks(), machine.available_memory(), claimed)


def release_claims(budget: Budget) -> None:
    _claims.pop(weakref.ref(budget), None)


def _check_batch_fits(reader: BatchReader, samples: int) -> None:
    if (size := samples * (reader.fixed_bytes + INDEX_BYTES)) > machine.physical_memory():
        raise InvalidError(
            f"a batch of {count_of(samples, 'sample')} takes at least {format_bytes(size)}, which is more memory than "
            "this machine has. Use a smaller batch_size, or smaller samples."
        )


def _too_little(shortage: _native.Shortage, options: IoOptions, processes: int) -> InvalidError:
    (what, remedy), size = _NEEDS[shortage.need], format_bytes(shortage.limit)
    has = f"memory= allows {size}" if options.memory else f"only {size} are available"
    if processes > 1:
        has, remedy = f"{has} for each of {processes} workers", f"use fewer workers, or {remedy}"
    return InvalidError(f"{what} needs {format_bytes(shortage.needed)} of memory, but {has}. Allow more, or {remedy}.")


def make_budget(
    reader: BatchReader,
    order: Order,
    options: IoOptions,
    facts: Machine,
    *,
    pinned: bool = False,
    copied: bool = False,
    processes: int = 0,
    by_sample: bool = False,
) -> Budget:
    """`pinned` and `copied` say whether batches are pinned, and whether the loader then copies them to a device.

    With `processes`, it is the budget of each of so many workers. `by_sample` says that `map=` takes the samples.
    """
    native, groups = order.native(), footprint.groups(reader.view)
    _check_batch_fits(reader, 1 if by_sample else native.largest_batch)
    budget = _native.choose_budget(
        reader.native,
        native,
        _native.IoOptions(options.threads, options.prefetch, options.memory, options.io, processes, by_sample),
        _native.Machine(**facts._asdict()),
        machine.memory_gauge(),
        footprint.to_native(reader.view, groups),
        pinned=pinned,
        copied=copied,
    )
    if isinstance(budget, _native.Shortage):
        raise _too_little(budget, options, processes)
    claims = _claims  # a module's names may be gone when a budget is freed at exit
    claims[weakref.ref(budget, lambda dead: claims.pop(dead, None))] = dict(zip(groups, budget.resident, strict=True))
    return budget
