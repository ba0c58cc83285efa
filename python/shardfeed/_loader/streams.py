"""The running streams of batches for one rank, one process and one device."""

import os
import weakref
from typing import TYPE_CHECKING, NamedTuple

from shardfeed import _native
from shardfeed._batch.buffers import pooled_arrays
from shardfeed._batch.reader import BatchReader
from shardfeed._batch.stream import Batches, Source, Stream
from shardfeed._mapping.sources import MappedSources

from .cursor import ResumePoint
from .sampling import Sampling, Steps

if TYPE_CHECKING:
    from .device import Target


class Placement(NamedTuple):
    """What a loader finds out anew for each epoch. A look at one batch may come before a trainer sets these up."""

    rank: int
    ranks: int
    # None for NumPy arrays.
    target: "Target | None"


class Running:
    """The batches of a source, on the device that they are wanted on."""

    def __init__(self, source: Source, batches: Batches) -> None:
        self.source, self.take, self.close = source, batches.take, batches.close


class Streams:
    """`mapped` makes the sources if the loader has functions."""

    def __init__(
        self,
        placement: Placement,
        reader: BatchReader,
        budget: _native.Budget,
        counters: _native.Counters,
        mapped: MappedSources | None,
    ) -> None:
        self._process, self._placement = os.getpid(), placement
        self._reader, self._budget, self._counters, self._mapped = reader, budget, counters, mapped
        # The budget cannot know how large the results of functions are.
        spare = None if mapped else budget.supply.spare
        self._tensors = None
        if placement.target:
            from .device import TensorMaker

            self._tensors = TensorMaker(placement.target, spare, budget.supply.copies)
        self._allocate = self._tensors.allocate if self._tensors else pooled_arrays(spare)
        self._open: weakref.WeakSet[Running] = weakref.WeakSet()
        self._kept: list[tuple[Sampling, ResumePoint | None, Running]] = []

    def are_for(self, placement: Placement) -> bool:
        return self._process == os.getpid() and self._placement == placement

    def start(self, steps: Steps, point: ResumePoint, prefetch: int | None) -> Running:
        """The batches of these steps, the next of which is at this point."""
        unwanted = []
        while self._kept:
            sampling, reached, running = self._kept.pop()
            is_next = sampling is steps.sampling and reached == point
            if is_next and (self._mapped is None or self._mapped.is_current(running.source)):
                return running
            unwanted.append(running)
        idle = self._mapped and unwanted and self._mapped.take_workers(unwanted[0].source)
        for running in unwanted:
            running.close()
        schedule = steps.schedule(point, prefetch)
        if self._mapped:
            source = self._mapped.start(schedule, self._budget, self._allocate, idle or None)
        else:
            source = Stream(self._reader, schedule, self._budget, self._allocate, self._counters)
        running = Running(source, self._tensors.wrap(source) if self._tensors else source)
        self._open.add(running)
        return running

    def keep(self, running: Running, steps: Steps, end: ResumePoint) -> None:
        """Leaves the batches of a finished epoch running, on the guess that the next epoch comes next."""
        self._kept.append((steps.sampling, end.next_epoch() if steps.runs_on else None, running))

    def close(self) -> None:
        if self._process == os.getpid() or not self._mapped:
            for running in list(self._open):
                running.close()
        self._kept.clear()
        self._tensors, self._allocate = None, pooled_arrays(0)
