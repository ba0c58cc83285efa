"""Keeps a running Rust pipeline supplied with buffers."""

import json
import math
from collections import deque
from contextlib import suppress
from time import perf_counter
from typing import Protocol

import numpy as np

from shardfeed import _native
from shardfeed._errors import Error
from shardfeed._fields import INDEX, VALID, is_ragged, is_string, unit_bytes

from .budget import Budget
from .buffers import INT64, Allocate, Batch
from .reader import BatchReader

Past = tuple[tuple[int, int], ...]
BOOL = np.dtype(bool)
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
        start: tuple[int, Past],
        budget: Budget,
        allocate: Allocate,
        counters: _native.Counters,
        *,
        index: bool = False,
        valid: bool = False,
    ) -> None:
        settings = json.dumps(budget.settings | {"extras": {"index": index, "valid": valid}})
        self._pipeline = _native.Pipeline(reader.native, order, *start, settings, counters)
        self._reader, self._allocate, self._depth, self._burst = reader, allocate, budget.prefetch, budget.burst
        self._budget, self._handed_out = budget, 0.0
        self._extras = [(name, dtype) for name, dtype, on in [(INDEX, INT64, index), (VALID, BOOL, valid)] if on]
        self._pending: deque[Batch] = deque()
        # Bytes per element of each ragged field's varying axes; 0 for strings, whose total Rust measures.
        self._units = [0 if is_string(f) else unit_bytes(f) for f in reader.fields.values() if is_ragged(f)]
        # The bytes of each pending batch if they are ragged, and the plan of one that had no room yet.
        self._sizes: deque[int] = deque()
        self._planned: tuple[int, list[list[int]]] | None = None
        # From planning a batch. It is raised when that batch's turn comes.
        self._failure: Error | None = None

    def _has_room(self, samples: int, sizes: list[list[int]], needed: bool) -> bool:
        """For a ragged batch, whose size is known only once it is planned: one long sample pads all the others."""
        budget, size = self._budget, samples * self._reader.fixed_bytes
        for number, unit in enumerate(self._units):
            size += math.prod(sizes[number]) * (samples * unit or 1)
        if budget.pinned:
            size *= 2  # at most, once torch has rounded each buffer up
        if sum(self._sizes) + size > budget.ahead and len(self._pending) >= max(budget.least_ahead, needed):
            self._planned = samples, sizes
            return False
        self._planned = None
        self._sizes.append(size)
        return True

    def _top_up(self, depth: int, needed: bool = False) -> None:
        while len(self._pending) < depth and not self._failure:
            try:
                samples, sizes = self._planned or self._pipeline.plan()
                if sizes and not self._has_room(samples, sizes, needed):
                    return
                batch, buffers = self._reader.allocate(samples, sizes, self._allocate)
            except Error as error:
                self._failure = error
                return
            for name, dtype in self._extras:
                batch[name], buffer = self._allocate((samples,), dtype)
                buffers.append(buffer)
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
