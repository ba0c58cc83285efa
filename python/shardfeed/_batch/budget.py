"""Decides how a loader reads: its threads, its buffers, and which samples stay in memory. None of it changes a value."""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardfeed import _native
from shardfeed._errors import InvalidError
from shardfeed._fields import is_ragged
from shardfeed._util import machine
from shardfeed._util.text import count_of, format_bytes
from shardfeed._view import View

from . import footprint
from .footprint import Group
from .reader import BatchReader

MIB = 1 << 20
# Data that does not fit gets this share of the available memory. What is left is for a validation set, which may
# fill memory up to the second share.
STREAMING_SHARE, FITTING_SHARE = 0.83, 0.97
LEAST_STAGING, USUAL_STAGING = 8 * MIB, 128 * MIB
MOST_SPARE = 256 * MIB
USUAL_AHEAD = 64 * MIB
# Of each sample of a batch, while it is planned.
INDEX_BYTES = 8
# Ranges this far apart are read together: in a random order, and in any other.
RANDOM_GAP, ORDERED_GAP = 4 << 10, 64 << 10
# Pinned batches that may be on their way to the device under `memory=`.
MOST_COPIES = 3
# Batches smaller than this are handed over so often that a context switch for each would show.
SMALL_BATCH = 4 * MIB
# Random reads smaller than this are bound by their number, and need a deeper queue.
SMALL_READ = 256 << 10
# Each thread starts 16 direct reads of samples this small at once: rust/core/src/fetch/groups.rs.
GROUPED_READ = 24 << 10
# The `io=` that each route belongs to.
IO_OF_ROUTE = {"map": "mmap", "cached": "pread", "uncached": "pread", "direct": "direct"}


@dataclass(frozen=True)
class IoOptions:
    """The loader's arguments that are about speed."""

    threads: int | None = None
    prefetch: int | None = None
    memory: int | None = None
    io: str = "auto"


@dataclass(frozen=True)
class Pattern:
    """How the samples will be asked for."""

    batch: int
    random: bool = False
    # Samples mixed at a time under a block shuffle.
    window: int = 0
    # Whether batches are pinned, and whether the loader then copies them to a device.
    pinned: bool = False
    copied: bool = False


@dataclass(eq=False)
class Budget:
    # `Settings` of rust/core/src/pipeline/mod.rs, less the extras.
    settings: dict[str, Any]
    prefetch: int
    # Further batches to start together with one, when the trainer is the slower side.
    burst: int
    # Bytes of returned batch buffers to keep.
    spare: int
    # Bytes of the page cache that this counts on, by what they hold.
    resident: dict[Any, int]
    resident_share: float
    io: str
    # Ragged batches are made ahead only while they take at most `ahead` bytes, but `least_ahead` of them in any case.
    ahead: int
    least_ahead: int
    pinned: bool
    # How many batches' copies to the device may be unfinished, if that is bounded.
    copies: int | None


def _allocated(buffers: Iterable[int], pinned: bool) -> int:
    """The memory that buffers of these sizes take. torch rounds up to a power of two, and the pool by an eighth."""
    if pinned:
        return sum(1 << (size - 1).bit_length() for size in buffers if size)
    return sum(buffers) * 9 // 8


# Not a WeakSet, which cannot be read while another thread adds to it.
_live: "set[weakref.ref[Budget]]" = set()


class _Routes(NamedTuple):
    """Names of `Route` in rust/core/src/fetch/mod.rs."""

    resident: str
    streamed: str
    # Of direct reads.
    alignment: int


def _choose_routes(view: View, io: str, streams: bool) -> _Routes:
    probe_direct = io == "direct" or (io == "auto" and streams)
    found = [store.native.abilities(probe_direct) for store in view.stores]
    mappable = all(can_map for can_map, _, _ in found)
    alignments = [alignment or 0 for _, _, alignment in found]
    if (io == "mmap" and not mappable) or (io == "direct" and not all(alignments)):
        raise InvalidError(f'the file system of {view.stores[0].path} refuses io="{io}". Use io="auto" or "pread".')
    few_files = sum(store.native.file_count() for store in view.stores) <= _native.MAX_MAPS
    maps = mappable and few_files and not any(remote for _, remote, _ in found)
    routes = {
        "auto": ("map" if maps else "cached", "direct" if all(alignments) else "uncached"),
        "mmap": ("map", "map"),
        "pread": ("cached", "uncached"),
        "direct": ("cached", "direct"),
    }
    return _Routes(*routes[io], max(512, *alignments))


class _Planner:
    """Shares out memory, in this order: to batches, to staging, and to the resident part."""

    def __init__(self, reader: BatchReader, pattern: Pattern, io_options: IoOptions, replaces: Budget | None) -> None:
        self.view, self.pattern, self.io_options = reader.view, pattern, io_options
        self.ranks, self.available = machine.local_ranks(), machine.available_memory()
        self.sample = sum(map(self.view.sample_bytes, self.view.fields))
        self.batch = max(1, _allocated(reader.buffer_bytes(pattern.batch), pattern.pinned))
        self.ragged = any(map(is_ragged, reader.fields.values()))
        if (size := pattern.batch * (reader.fixed_bytes + INDEX_BYTES)) > machine.physical_memory():
            raise InvalidError(
                f"a batch of {count_of(pattern.batch, 'sample')} takes at least {format_bytes(size)}, which is more memory than "
                "this machine has. Use a smaller batch_size, or smaller samples."
            )
        self.groups = footprint.groups(self.view)
        self.total = sum(group.footprint for group in self.groups.values())
        # The page cache is shared by the ranks of a machine, and by this process's other loaders; buffers are not.
        others = dict[Any, int]()
        for reference in _live.copy():
            if (budget := reference()) and budget is not replaces:
                others |= budget.resident
        self.claimed = sum(size for key, size in others.items() if key not in self.groups)

    def budget(self) -> Budget:
        io_options, pattern = self.io_options, self.pattern
        helps = self.batch < SMALL_BATCH
        cores = machine.cores_per_rank()
        workers = io_options.threads or (min(8, max(1, cores - 1)) if helps else min(16, cores))
        prefetch, spare = self._batches(workers)
        buffers = prefetch * self.batch + spare

        is_small = self.total < (1 - STREAMING_SHARE) * self.available
        fits = self.total <= self._room(buffers, FITTING_SHARE if is_small else STREAMING_SHARE)
        routes = _choose_routes(self.view, io_options.io, streams=not fits)
        all_mapped = routes.resident == "map" and (fits or routes.streamed == "map")
        if all_mapped:
            staging, room = 0.0, float(self.total)
        else:
            staging, room = self._staging_and_room(buffers, routes)
        by_field, resident = self._make_resident(room, routes)

        ahead = int(staging) or USUAL_STAGING
        load_samples = max(1, min(1024 if pattern.random else 65536, min(4 * MIB, ahead // 8) // self.sample))
        small_reads = pattern.random and self.sample < SMALL_READ
        grouped = (
            routes.streamed == "direct"
            and (routes.resident == "map" or io_options.io == "direct")
            and self.sample <= GROUPED_READ
        )
        # Beside small reads, loading a resident part in whole pages would hold up the first batches for seconds.
        worth_loading = fits or not (io_options.io == "mmap" or small_reads)
        settings = {
            "workers": workers,
            "consumer_helps": helps,
            "whole_pages": routes.resident == "map" and footprint.is_dense(self.view) and worth_loading,
            "routes": [by_field[name] for name in self.view.fields],
            "readers": 64 if small_reads and not grouped else 16,
            "staging": int(staging),
            "load_samples": load_samples,
            "lookahead": pattern.window or max(load_samples, min(ahead // self.sample, 32 * load_samples)),
            "alignment": routes.alignment,
            "gap": RANDOM_GAP if pattern.random else ORDERED_GAP,
        }
        used = {IO_OF_ROUTE[route] for each in by_field.values() for route in each["routes"]}
        io = (
            "+".join(name for name in ("mmap", "pread", "direct") if name in used)
            if io_options.io == "auto"
            else io_options.io
        )
        if not io_options.memory:
            spare = max(spare, min(MOST_SPARE, 32 * self.batch))
        # These come out of the spare buffers, and only where memory is plentiful and the user has set no bound.
        plentiful = self.total + self.claimed + self.ranks * MOST_SPARE < self.available / 2
        burst = 0
        if plentiful and not (io_options.memory or io_options.prefetch):
            burst = min(3, max(0, MOST_SPARE // self.batch - 1))
        share = sum(resident.values()) / self.total if self.total else 1.0
        if io_options.memory:
            unused = io_options.memory - int(staging) - sum(resident.values()) - spare
            # torch keeps freed pinned blocks of every size, and the smaller sizes add up to as much as the largest.
            room_ahead, least_ahead = max(prefetch * self.batch, unused // (2 if pattern.pinned else 1)), 0
        else:
            room_ahead, least_ahead = (
                max((prefetch + burst) * self.batch, MOST_SPARE),
                prefetch if io_options.prefetch else 2,
            )
        copies = spare // self.batch if io_options.memory and pattern.copied else None
        return Budget(
            settings, prefetch, burst, spare, resident, share, io, room_ahead, least_ahead, pattern.pinned, copies
        )

    def _batches(self, workers: int) -> tuple[int, int]:
        """How many to make ahead, and the bytes of returned ones to allow for."""
        memory, batch = self.io_options.memory, self.batch
        prefetch = self.io_options.prefetch or min(2 * workers + 2, max(2, USUAL_AHEAD // batch))
        prefetch = min(prefetch, max(2, self.available // self.ranks // 2 // batch))
        if not memory:
            return prefetch, 2 * batch
        if 2 * batch > memory:
            raise self._too_little(
                "one batch in the making and one to spare", 2 * batch, memory, "use a smaller batch_size"
            )
        quarter = max(1, memory // 4 // batch)
        # A ragged batch may be far larger than the guess, so only the one that is handed out is being copied.
        spare = min(MOST_COPIES, quarter) if self.pattern.copied and not self.ragged else 1
        return min(prefetch, quarter), spare * batch

    def _room(self, own: float, share: float = STREAMING_SHARE) -> float:
        """For resident data, if each rank's buffers take `own` bytes."""
        shared = min(share * self.available, FITTING_SHARE * self.available - self.claimed) - self.ranks * own
        return min(shared, self.io_options.memory - own) if self.io_options.memory else shared

    def _least_staging(self) -> float:
        if not self.pattern.window:
            return max(LEAST_STAGING, 2.0 * self.sample)
        waste = 1.35 if footprint.is_scattered(self.view) else 1.1
        return min(self.pattern.window, len(self.view)) * self.sample * waste + LEAST_STAGING

    def _staging_and_room(self, buffers: int, routes: _Routes) -> tuple[float, float]:
        """Bytes for reads to land in, and for the resident part."""
        window, least = self.pattern.window, self._least_staging()
        limit = self.io_options.memory or STREAMING_SHARE * self.available / self.ranks
        if least + buffers > limit and window:
            raise self._too_little("the shuffle window", least + buffers, limit, "pass a smaller shuffle_window")
        if least + buffers > limit and self.io_options.memory:
            raise self._too_little("reading ahead", least + buffers, limit, 'use io="mmap"')
        wanted = 2 * least if window else min(max(USUAL_STAGING, 2 * least), limit / 4)
        staging = max(least, min(wanted, limit - buffers))
        if self.ragged and self.io_options.memory:
            buffers = max(buffers, min(self.io_options.memory // 4, MOST_SPARE))  # for batches with one long sample
        room = self._room(buffers + staging)
        if self.io_options.io == "direct":
            return staging, min(room, self.total / 100)  # labels should not cost a read each
        all_staging = self.ranks * staging
        if window and routes.resident == "map" and staging == wanted and 0 < room < self.total - all_staging:
            # Resident blocks need no staging, which leaves room for more of them.
            room /= 1 - all_staging / self.total
            room = min(room, self._room(buffers + staging * (1 - room / self.total)))
            staging *= 1 - room / self.total
        return staging, room

    def _make_resident(self, room: float, routes: _Routes) -> tuple[dict[str, Any], dict[Any, int]]:
        """Each field's `FieldRoutes`, and each group's resident bytes."""
        by_field, resident = dict[str, Any](), dict[Any, int]()
        for key, group in self.groups.items():
            if group.footprint <= room:
                count, resident[key] = len(self.view), group.footprint
                both = [routes.resident, routes.resident]
            else:
                count = self._part_that_fits(group, room)
                resident[key] = group.unshared * count // max(1, len(self.view))
                both = [routes.resident if count else routes.streamed, routes.streamed]
            room -= resident[key]
            by_field |= {name: {"resident": count, "routes": both} for name in group.names}
        return by_field, resident

    def _part_that_fits(self, group: Group, room: float) -> int:
        if self.io_options.io == "direct" or room <= 0:
            return 0
        return int(len(self.view) * room / group.unshared)

    def _too_little(self, what: str, needed: float, limit: float, remedy: str) -> InvalidError:
        size = format_bytes(limit)
        has = f"memory= allows {size}" if self.io_options.memory else f"only {size} are available"
        return InvalidError(f"{what} needs {format_bytes(needed)} of memory, but {has}. Allow more, or {remedy}.")


def plan(reader: BatchReader, pattern: Pattern, io_options: IoOptions, replaces: Budget | None = None) -> Budget:
    budget = _Planner(reader, pattern, io_options, replaces).budget()
    _live.add(weakref.ref(budget, _live.discard))
    return budget
