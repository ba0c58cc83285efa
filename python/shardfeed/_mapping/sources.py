"""Starts a loader's streams of mapped batches, here or in workers."""

import os

from shardfeed import _native
from shardfeed._batch.budget import Machine
from shardfeed._batch.buffers import Allocate, pooled_arrays
from shardfeed._batch.reader import BatchReader
from shardfeed._batch.schedule import Order, Schedule
from shardfeed._batch.stream import Source, Stream

from .generators import Generators
from .inline import InlineStream
from .mapper import Mapper
from .pickling import pickled
from .processes import Workers
from .stream import WorkerStream
from .work import Costs, Functions, Work

# Each worker is an interpreter of its own, often with torch in it.
MOST_BY_DEFAULT = 16


def count_workers(asked: int | None, cores: int, order: Order) -> int:
    """By default a core is left to the trainer, unless there are few. None is started that would get no batch."""
    if os.name != "posix":  # a child cannot be given its socket and its memory as descriptors
        return 0
    count = asked if asked is not None else cores if cores <= 4 else min(cores - 1, MOST_BY_DEFAULT)
    return count if order.shuffle.kind == "listed" else min(count, max(1, order.batches()))


class MappedSources:
    def __init__(
        self,
        work: Work,
        functions: Functions,
        reader: BatchReader,
        machine: Machine,
        workers: int,
        counters: _native.Counters,
        costs: Costs,
    ) -> None:
        self._work, self._functions, self._reader, self._machine = work, functions, reader, machine
        self._workers, self._counters, self._costs = workers, counters, costs

    def is_current(self, source: Source) -> bool:
        """Whether the functions, with all that they refer to, are still as this source has them."""
        return not isinstance(source, WorkerStream) or source.functions == pickled(self._functions)

    def take_workers(self, source: Source) -> Workers | None:
        return source.detach() if isinstance(source, WorkerStream) else None

    def start(self, schedule: Schedule, budget: _native.Budget, allocate: Allocate, idle: Workers | None) -> Source:
        if not self._workers:
            stream = Stream(self._reader, schedule, budget, pooled_arrays(None), self._counters)
            mapper = Mapper(self._work, self._reader, self._functions, generators := Generators())
            return InlineStream(stream, mapper, generators, allocate, self._costs)
        functions = pickled(self._functions)
        workers = idle or Workers(self._work, self._machine, self._workers)
        try:
            return WorkerStream(workers, functions, schedule, allocate, self._counters, self._costs)
        except BaseException:
            workers.close()
            raise
