"""What a loader runs on, from its first batch: streams of batches for one rank, one process and one device."""

import os
import weakref
from typing import TYPE_CHECKING, NamedTuple

from shardfeed import _native
from shardfeed._batch.budget import Budget
from shardfeed._batch.buffers import pooled_arrays
from shardfeed._batch.reader import BatchReader
from shardfeed._batch.stream import Batches, Stream

from .sampling import ResumePoint

if TYPE_CHECKING:
    from .device import Target


class Placement(NamedTuple):
    """What a loader finds out anew for each pass. A look at one batch may come before a trainer sets these up."""

    rank: int
    ranks: int
    # None for NumPy arrays.
    target: "Target | None"


class Engine:
    """It does not refer to the loader, so both can be freed."""

    def __init__(
        self,
        setting: Placement,
        reader: BatchReader,
        order: _native.Order,
        budget: Budget,
        extras: dict[str, bool],
        counters: _native.Counters,
    ) -> None:
        self.process, self.setting, self.order = os.getpid(), setting, order
        self._reader, self._budget, self._extras, self._counters = reader, budget, extras, counters
        self._delivery = None
        if setting.target:
            from .device import Delivery

            self._delivery = Delivery(setting.target, budget)
        self._allocate = self._delivery.allocate if self._delivery else pooled_arrays(budget.spare)
        self._open: weakref.WeakSet[Batches] = weakref.WeakSet()
        # A finished pass leaves its batches running, on the guess that the next epoch comes next.
        self.guess: list[tuple[ResumePoint, Batches]] = []

    def batches(self, point: ResumePoint) -> Batches:
        while self.guess:
            guessed, batches = self.guess.pop()
            if guessed == point:
                return batches
            batches.close()
        stream = Stream(self._reader, self.order, point, self._budget, self._allocate, self._counters, **self._extras)
        batches = self._delivery.wrap(stream) if self._delivery else stream
        self._open.add(batches)
        return batches

    def close(self) -> None:
        for batches in list(self._open):
            batches.close()
        self.guess.clear()
        self._delivery, self._allocate = None, pooled_arrays(0)
