"""The running streams of batches for one rank, one process and one device."""

import os
import weakref
from typing import TYPE_CHECKING, NamedTuple

from shardfeed import _native
from shardfeed._batch.buffers import pooled_arrays
from shardfeed._batch.reader import BatchReader
from shardfeed._batch.stream import Batches, Stream

from .cursor import ResumePoint

if TYPE_CHECKING:
    from .device import Target


class Placement(NamedTuple):
    """What a loader finds out anew for each epoch. A look at one batch may come before a trainer sets these up."""

    rank: int
    ranks: int
    # None for NumPy arrays.
    target: "Target | None"


class Streams:
    def __init__(
        self,
        placement: Placement,
        reader: BatchReader,
        order: _native.Order,
        budget: _native.Budget,
        counters: _native.Counters,
    ) -> None:
        self._process, self._placement, self.order = os.getpid(), placement, order
        self._reader, self._budget, self._counters = reader, budget, counters
        self._tensors = None
        if placement.target:
            from .device import TensorMaker

            self._tensors = TensorMaker(placement.target, budget.supply)
        self._allocate = self._tensors.allocate if self._tensors else pooled_arrays(budget.supply.spare)
        self._open: weakref.WeakSet[Batches] = weakref.WeakSet()
        self._kept: list[tuple[ResumePoint, Batches]] = []

    def are_for(self, placement: Placement) -> bool:
        return self._process == os.getpid() and self._placement == placement

    def start(self, point: ResumePoint) -> Batches:
        """The batches from this point on."""
        while self._kept:
            reached, batches = self._kept.pop()
            if reached == point:
                return batches
            batches.close()
        stream = Stream(
            self._reader, self.order, point.epoch, point.native_past(), self._budget, self._allocate, self._counters
        )
        batches = self._tensors.wrap(stream) if self._tensors else stream
        self._open.add(batches)
        return batches

    def keep(self, batches: Batches, reached: ResumePoint) -> None:
        """Leaves the batches of a finished epoch running, on the guess that the next epoch comes next."""
        self._kept.append((reached, batches))

    def close(self) -> None:
        for batches in list(self._open):
            batches.close()
        self._kept.clear()
        self._tensors, self._allocate = None, pooled_arrays(0)
