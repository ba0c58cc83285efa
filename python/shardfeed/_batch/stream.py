"""Keeps a running Rust pipeline supplied with buffers."""

from collections import deque
from contextlib import suppress
from time import perf_counter
from typing import Protocol

from shardfeed import _native
from shardfeed._errors import Error

from .buffers import Allocate, Batch
from .reader import BatchReader
from .schedule import Schedule, native_past

# After a step of this many seconds the caches are cold, and the first allocation takes ten times as long as the next.
LONG_STEP = 0.001


class Batches(Protocol):
    def take(self) -> Batch: ...
    def close(self) -> None: ...


class Source(Batches, Protocol):
    """Batches that are made ahead."""

    def poll(self) -> Batch | None: ...


class Stream:
    """The batches of a schedule, on through all later epochs. After any exception it must be closed.

    If its budget is for samples that are used one by one, it hands over each batch in pieces.
    """

    def __init__(
        self,
        reader: BatchReader,
        schedule: Schedule,
        budget: _native.Budget,
        allocate: Allocate,
        counters: _native.Counters,
    ) -> None:
        order, epoch, past, self._lists, share = schedule
        self._pipeline = _native.Pipeline(
            reader.native, order.native(), epoch, native_past(past), share, budget, counters
        )
        self._sizes_vary = reader.is_ragged or self._lists is not None
        self._reader, self._allocate, self._supply = reader, allocate, budget.supply
        self._depth, self._burst = self._supply.prefetch, self._supply.burst
        self._handed_out = 0.0
        self._pending: deque[tuple[Batch, _native.BatchLayout]] = deque()
        # The bytes of each pending batch if they vary, and the layout of one that had no room yet.
        self._sizes: deque[int] = deque()
        self._waiting: _native.BatchLayout | None = None
        # From measuring a batch. It is raised when that batch's turn comes.
        self._failure: Error | None = None
        # That of the batch or piece that was handed out last.
        self.layout: _native.BatchLayout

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
                if layout is None or (self._sizes_vary and not self._has_room(layout, needed)):
                    return
                batch, buffers = self._reader.allocate(layout, self._allocate)
            except Error as error:
                self._failure = error
                return
            self._pipeline.submit(buffers)
            self._pending.append((batch, layout))

    def poll(self, block: bool = False) -> Batch | None:
        """The next batch, if it is ready."""
        while self._lists:
            self._pipeline.add(*self._lists.popleft())
        if not self._pending:
            self._top_up(self._depth, needed=block)
            if not self._pending:
                if self._failure:
                    raise self._failure
                return None
        if (waited := self._pipeline.wait(block)) is None:
            return None
        batch, self.layout = self._pending.popleft()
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
