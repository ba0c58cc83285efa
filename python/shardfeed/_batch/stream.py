"""Keeps a running Rust pipeline supplied with buffers."""

from collections import deque
from contextlib import suppress
from time import perf_counter
from typing import Protocol

from shardfeed import _native
from shardfeed._errors import Error

from .buffers import Allocate, Batch
from .reader import BatchReader

# After a step of this many seconds the caches are cold, and the first allocation takes ten times as long as the next.
LONG_STEP = 0.001


class Batches(Protocol):
    def take(self) -> Batch: ...
    def close(self) -> None: ...


class Stream:
    """The batches from a point in an epoch on, through all later epochs. After any exception it must be closed."""

    def __init__(
        self,
        reader: BatchReader,
        order: _native.Order,
        epoch: int,
        past: list[_native.RankProgress],
        budget: _native.Budget,
        allocate: Allocate,
        counters: _native.Counters,
    ) -> None:
        self._pipeline = _native.Pipeline(reader.native, order, epoch, past, budget, counters)
        self._reader, self._allocate, self._supply = reader, allocate, budget.supply
        self._depth, self._burst = self._supply.prefetch, self._supply.burst
        self._handed_out = 0.0
        self._pending: deque[Batch] = deque()
        # The bytes of each pending batch if they are ragged, and the layout of one that had no room yet.
        self._sizes: deque[int] = deque()
        self._waiting: _native.BatchLayout | None = None
        # From measuring a batch. It is raised when that batch's turn comes.
        self._failure: Error | None = None

    def _has_room(self, layout: _native.BatchLayout, needed: bool) -> bool:
        """For a ragged batch, whose size is known only once it is measured: one long sample pads all the others."""
        is_too_much = sum(self._sizes) + layout.nbytes > self._supply.ahead
        if is_too_much and len(self._pending) >= max(self._supply.least_ahead, needed):
            self._waiting = layout
            return False
        self._waiting = None
        self._sizes.append(layout.nbytes)
        return True

    def _top_up(self, depth: int, needed: bool = False) -> None:
        while len(self._pending) < depth and not self._failure:
            try:
                layout = self._waiting or self._pipeline.next_layout()
                if self._reader.is_ragged and not self._has_room(layout, needed):
                    return
                batch, buffers = self._reader.allocate(layout, self._allocate)
            except Error as error:
                self._failure = error
                return
            self._pipeline.submit(buffers)
            self._pending.append(batch)

    def poll(self, block: bool = False) -> Batch | None:
        """The next batch, if it is ready."""
        if not self._pending:
            self._top_up(self._depth, needed=block)
            if not self._pending:
                if self._failure:
                    raise self._failure
                return None
        if (waited := self._pipeline.wait(block)) is None:
            return None
        batch = self._pending.popleft()
        if self._sizes:
            self._sizes.popleft()
        if len(self._pending) < self._depth:
            trainer_is_slower = not waited and perf_counter() - self._handed_out > LONG_STEP
            self._top_up(self._depth + self._burst * trainer_is_slower)
        self._handed_out = perf_counter()
        return self._reader.finish(batch)

    def take(self) -> Batch:
        batch = self.poll(True)
        assert batch is not None
        return batch

    def close(self) -> None:
        with suppress(RuntimeError):  # another thread is waiting for a batch, and its pass will close this
            self._pipeline.close()
            self._pending.clear()
