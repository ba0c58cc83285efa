"""Decides how a loader reads: its threads, its buffers, and which samples stay in memory. None of it changes a value."""

import weakref
from dataclasses import dataclass
from typing import Any

from . import _machine, _native
from ._errors import InvalidError
from ._feed import Feed
from ._text import format_bytes
from ._view import View

MIB = 1 << 20
PAGE = 4096
# Data that does not fit gets this share of the available memory. What is left is for a validation set, which may
# fill memory up to the second share.
STREAMING_SHARE, FITTING_SHARE = 0.85, 0.97
LEAST_STAGING, USUAL_STAGING = 8 * MIB, 128 * MIB
# Batches smaller than this are handed over so often that a context switch for each would show.
SMALL_BATCH = 4 * MIB


@dataclass(frozen=True)
class Wishes:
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


@dataclass(eq=False)
class Budget:
    # `Settings` of rust/core/src/pipeline/mod.rs, less the extras.
    settings: dict[str, Any]
    prefetch: int
    # Bytes of returned batch buffers to keep.
    spare: int
    # Bytes of the page cache that this counts on, by what they hold.
    resident: dict[Any, int]
    resident_share: float
    io: str


_live: "weakref.WeakSet[Budget]" = weakref.WeakSet()


@dataclass
class _Group:
    """Fields that read the same stored columns."""

    names: list[str]
    # Bytes of page cache to hold all of them.
    footprint: int
    # What each sample would cost if it shared no page with another. That is so for a part of a shuffled subset.
    unshared: int


def _is_scattered(view: View) -> bool:
    return any(
        node.kind in ("pick", "table") or (node.kind == "runs" and node.arguments[2] != 1 and not node.spreads)
        for node in view.node.walk()
    )


def _is_dense(view: View) -> bool:
    """Whether most of what lies around a sample will be read too."""
    most = all(2 * rows >= leaf.store.rows for rows, leaf in zip(view.node.reach(), view.leaves, strict=True))
    return not _is_scattered(view) or (most and all(node.kind != "table" for node in view.node.walk()))


def _groups(view: View) -> dict[Any, _Group]:
    """Smallest first."""
    reach, slack, groups = view.node.reach(), PAGE * _is_scattered(view), dict[Any, _Group]()
    unordered = any(node.kind == "table" for node in view.node.walk())
    for name in view.fields:
        key = (len(view), *((leaf.store.id, leaf.taps[name].column) for leaf in view.leaves))
        if key not in groups:
            touched, sizes = dict[Any, int](), {}
            for leaf, rows, column in zip(view.leaves, reach, key[1:], strict=True):
                size = sizes[column] = leaf.store.native.field_bytes(leaf.taps[name].column)
                touched[column] = touched.get(column, 0) + size * rows // max(1, leaf.store.rows) + slack * rows
            footprint = sum(min(touched[column], size) for column, size in sizes.items())
            groups[key] = _Group([], footprint, sum(touched.values()) if unordered else footprint)
        groups[key].names.append(name)
    return dict(sorted(groups.items(), key=lambda item: item[1].footprint))


def _routes(view: View, io: str, streams: bool) -> tuple[str, str, int]:
    """The route of resident samples, the route of the others, and the alignment of direct reads."""
    found = [store.native.abilities(io == "direct" or (io == "auto" and streams)) for store in view.stores]
    mappable, alignments = all(can_map for can_map, _, _ in found), [alignment or 0 for _, _, alignment in found]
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
    return *routes[io], max(512, *alignments)


def _too_little(what: str, needed: float, wishes: Wishes, limit: float, remedy: str) -> InvalidError:
    has = f"memory= allows {format_bytes(limit)}" if wishes.memory else f"only {format_bytes(limit)} are available"
    return InvalidError(f"{what} needs {format_bytes(needed)} of memory, but {has}. Allow more, or {remedy}.")


def plan(feed: Feed, pattern: Pattern, wishes: Wishes, replaces: Budget | None = None) -> Budget:
    view, ranks, available = feed.view, _machine.local_ranks(), _machine.available_memory()
    batch = max(1, feed.sample_bytes() * min(pattern.batch, len(view)))
    batch += batch // 8  # the pool rounds up
    sample = sum(map(view.sample_bytes, view.fields))

    cores, helps = max(1, _machine.cores() // ranks), batch < SMALL_BATCH
    workers = wishes.threads or (min(8, max(1, cores - 1)) if helps else min(16, cores))
    prefetch, spare = wishes.prefetch or min(2 * workers + 2, max(2, 64 * MIB // batch)), 2 * batch
    if wishes.memory:
        if 2 * batch > wishes.memory:
            raise _too_little(
                "one batch in the making and one to spare", 2 * batch, wishes, wishes.memory, "use a smaller batch_size"
            )
        prefetch, spare = max(1, min(prefetch, wishes.memory // 4 // batch)), batch
    buffers = prefetch * batch + spare

    # The page cache is shared by the ranks of a machine, and by this process's other loaders; buffers are not.
    groups = _groups(view)
    others = {key: size for budget in _live if budget is not replaces for key, size in budget.resident.items()}
    claimed = sum(size for key, size in others.items() if key not in groups)
    total = sum(group.footprint for group in groups.values())

    def room(share: float, own: float) -> float:
        """For resident data, if each rank's buffers take `own` bytes."""
        shared = min(share * available, FITTING_SHARE * available - claimed) - ranks * own
        return min(shared, wishes.memory - own) if wishes.memory else shared

    fits = total <= room(FITTING_SHARE if total < (1 - STREAMING_SHARE) * available else STREAMING_SHARE, buffers)
    keep, stream, alignment = _routes(view, wishes.io, not fits)
    staging = least = 0.0
    if pattern.window:
        least = min(pattern.window, len(view)) * sample * (1.35 if _is_scattered(view) else 1.1) + LEAST_STAGING
    if keep != "map" or (not fits and stream != "map"):
        least = least or max(LEAST_STAGING, 2.0 * sample)
        limit = wishes.memory or STREAMING_SHARE * available / ranks
        if least + buffers > limit and (wishes.memory or pattern.window):
            what, remedy = (
                ("the shuffle window", "pass a smaller shuffle_window")
                if pattern.window
                else ("reading ahead", 'use io="mmap"')
            )
            raise _too_little(what, least + buffers, wishes, limit, remedy)
        staging = max(least, min(2 * least if pattern.window else max(USUAL_STAGING, 2 * least), limit - buffers))
        if not pattern.window:
            staging = max(least, min(staging, limit / 4))

    left = float(total) if wishes.io == "mmap" or (fits and not staging) else room(STREAMING_SHARE, buffers + staging)
    if wishes.io == "direct":
        left = min(left, total / 100)  # labels should not cost a read each
    elif pattern.window and keep == "map" and staging == 2 * least and 0 < left < total - ranks * staging:
        # Resident blocks need no staging, which leaves room for more of them.
        left /= 1 - ranks * staging / total
        left = min(left, room(STREAMING_SHARE, buffers + staging * (1 - left / total)))
        staging *= 1 - left / total

    routes, resident = dict[str, Any](), {}
    for key, group in groups.items():
        whole = group.footprint <= left
        count = len(view) if whole else 0 if wishes.io == "direct" else int(len(view) * max(0.0, left) / group.unshared)
        resident[key] = group.footprint if whole else group.unshared * count // max(1, len(view))
        left -= resident[key]
        for name in group.names:
            routes[name] = {
                "resident": count,
                "routes": [keep if count or whole else stream, keep if whole else stream],
            }

    ahead = int(staging) or USUAL_STAGING
    load_samples = max(1, min(1024 if pattern.random else 65536, min(4 * MIB, ahead // 8) // sample))
    # Beside these, loading a resident part in whole pages would hold up the first batches for seconds.
    small_reads = pattern.random and sample < 256 << 10
    settings = {
        "workers": workers,
        "consumer_helps": helps,
        "whole_pages": keep == "map" and _is_dense(view) and (fits or not (wishes.io == "mmap" or small_reads)),
        "routes": [routes[name] for name in view.fields],
        "readers": 64 if small_reads else 16,
        "staging": int(staging),
        "load_samples": load_samples,
        "lookahead": pattern.window or max(load_samples, min(ahead // sample, 32 * load_samples)),
        "alignment": alignment,
        "gap": PAGE if pattern.random else 16 * PAGE,
    }
    names = {"map": "mmap", "cached": "pread", "uncached": "pread", "direct": "direct"}
    used = {names[route] for each in routes.values() for route in each["routes"]}
    io = wishes.io if wishes.io != "auto" else "+".join(name for name in ("mmap", "pread", "direct") if name in used)
    spare = spare if wishes.memory else max(spare, min(256 * MIB, 32 * batch))
    budget = Budget(settings, prefetch, spare, resident, sum(resident.values()) / total if total else 1.0, io)
    _live.add(budget)
    return budget
