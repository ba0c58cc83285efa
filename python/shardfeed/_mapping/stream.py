"""Takes the batches that workers make, in order, into the loader's own buffers."""

import itertools
import pickle
import threading
from collections import deque
from collections.abc import Iterator
from time import perf_counter

from shardfeed import _native
from shardfeed._batch.buffers import Allocate, Batch
from shardfeed._batch.schedule import Schedule
from shardfeed._errors import InvalidError
from shardfeed._fields import Array
from shardfeed._util.warn import warn

from .arrays import unpack
from .messages import Failed, Made
from .processes import PATROL, Process, Workers
from .work import Costs

# A batch of so many bytes that is ready early is copied by a thread, while the trainer works on the one before.
LARGE_BATCH = 2 << 20


def _turns(schedule: Schedule, processes: list[Process]) -> Iterator[Process]:
    """The worker of each batch. In each epoch the first one begins."""
    if schedule.lists is not None:
        yield from itertools.cycle(processes)
    first, later = schedule.order.batches(schedule.past), schedule.order.batches()
    for batches in itertools.chain([first], itertools.repeat(later)):
        yield from itertools.islice(itertools.cycle(processes), batches)


def _copy(copies: list[tuple[memoryview, Array]]) -> None:
    for target, source in copies:
        _native.copy(target, source)


class _Arrival:
    """A batch on its way out of a worker's memory."""

    def __init__(self, process: Process, made: Made, allocate: Allocate, *, is_early: bool) -> None:
        self.process, self.made, self.costs = process, made, Costs(*made.costs)
        self.is_large = self.costs.bytes >= LARGE_BATCH
        self.batch, slots = unpack(made.batch, allocate)
        copies = []
        for data, buffer in slots:
            if isinstance(data, int):
                copies.append((buffer, process.memory.at(data, len(buffer))))
            else:
                buffer[:] = data
        self.thread = None
        if is_early and self.is_large:
            self.thread = threading.Thread(target=_copy, args=[copies], name="sf-copy")
            self.thread.start()
        else:
            _copy(copies)

    def wait(self) -> None:
        if self.thread:
            self.thread.join()


class WorkerStream:
    """The batches of a schedule, on through all later epochs. After any exception it must be closed."""

    def __init__(
        self,
        workers: Workers,
        functions: bytes,
        schedule: Schedule,
        allocate: Allocate,
        counters: _native.Counters,
        costs: Costs,
    ) -> None:
        self._workers: Workers | None = workers
        self.functions = functions
        self._allocate, self._counters, self._costs = allocate, counters, costs
        self._lists, self._list_turns = schedule.lists, itertools.cycle(workers.processes)
        self._turns = _turns(schedule, workers.processes)
        self._process = next(self._turns)
        self._arrival: _Arrival | None = None
        # It is raised when its batch's turn comes.
        self._failure: Exception | None = None
        # Until their first batch: when new workers were started.
        self._started = None if workers.task else perf_counter()
        workers.start(schedule._replace(lists=None if schedule.lists is None else deque()), functions)

    def _receive(self, workers: Workers, block: bool) -> None:
        """Begins to copy the next batch, if it is ready or if `block` is set."""
        while not (self._arrival or self._failure):
            if not self._process.has_sent(PATROL if block else 0):
                if not block:
                    return
                workers.patrol()
            elif isinstance(answer := self._process.receive(workers.task), Failed):
                self._failure = answer.error()
            elif answer:
                self._arrival = _Arrival(self._process, answer, self._allocate, is_early=not block)
                self._process = next(self._turns)

    def _look_ahead(self, workers: Workers) -> None:
        try:
            self._receive(workers, block=False)
        except Exception as error:
            self._failure = error

    def _hand_out(self, workers: Workers, block: bool) -> Batch | None:
        while self._lists:
            next(self._list_turns).send(pickle.dumps(self._lists.popleft()))
        if block:
            workers.patrol()
            self._receive(workers, block=True)
            if self._failure and not self._arrival:
                raise self._failure
        else:
            self._look_ahead(workers)
        if not (arrival := self._arrival) or (not block and arrival.thread and arrival.thread.is_alive()):
            return None
        arrival.wait()
        self._arrival = None
        arrival.process.send(b"")
        self._count(arrival.made, arrival.costs)
        if arrival.is_large:
            self._look_ahead(workers)
        return arrival.batch

    def poll(self, block: bool = False) -> Batch | None:
        """The next batch, if it is ready."""
        try:
            if self._workers:
                return self._hand_out(self._workers, block)
        except Exception:
            if self._workers:  # or else another thread has closed it meanwhile
                raise
        raise InvalidError("the loader is closed. Make a new one.")

    def _count(self, made: Made, costs: Costs) -> None:
        self._costs.add(costs)
        self._counters.add(*made.read)
        if self._started:
            self._costs.starting += max(0, perf_counter() - self._started - costs.reading - costs.functions)
            self._started = None
        if made.warning:
            warn(made.warning)

    def take(self) -> Batch:
        batch = self.poll(True)
        assert batch is not None
        return batch

    def detach(self) -> Workers | None:
        """Ends the stream, and leaves its workers running for another."""
        if self._arrival:
            self._arrival.wait()
        workers, self._workers, self._arrival = self._workers, None, None
        return workers

    def close(self) -> None:
        if workers := self.detach():
            workers.close()
