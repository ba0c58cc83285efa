"""The program of a worker process."""

import os
import pickle
import select
import sys
from collections import deque
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from shardfeed import _native
from shardfeed._batch.buffers import pooled_arrays
from shardfeed._batch.schedule import IndexList
from shardfeed._batch.stream import Stream
from shardfeed._fields import Array

from .generators import Generators
from .mapper import Mapper
from .messages import HEADER, Failed, Made, Task
from .pickling import unpickled
from .repeats import RepeatCheck
from .shared import SMALLEST_SHARED, SharedBuffers
from .work import Work

# Batches are made ahead up to the first number whatever their size, and up to the second within so many bytes.
AHEAD, AHEAD_BYTES = (2, 4), 16 << 20


class _Worker:
    def __init__(self, connection: Connection, buffers: SharedBuffers, generators: Generators) -> None:
        self._connection, self._buffers, self._generators = connection, buffers, generators
        self._stream: Stream | None = None
        self._budget: _native.Budget | None = None
        self._counters, self._counted = _native.Counters(), (0, 0, 0)
        self._check: RepeatCheck | None = None
        # The arrays of each message that the loader has yet to read.
        self._unread: deque[list[Array]] = deque()
        self._batch_bytes = 0
        # The listed batches that are still to be made.
        self._listed = 0

    def run(self) -> None:
        incoming = select.poll()
        incoming.register(self._connection, select.POLLIN)
        while True:
            message = self._connection.recv_bytes() if not self._has_work() or incoming.poll(0) else None
            try:
                if message is None:
                    self._make_batch()
                else:
                    self._obey(message)
            except Exception as error:
                self._stop()
                self._send(Failed.of(error), [])

    def _has_work(self) -> bool:
        if self._stream is None or (self._task.schedule.lists is not None and not self._listed):
            return False
        usual = AHEAD[1] if AHEAD[1] * self._batch_bytes <= AHEAD_BYTES else AHEAD[0]
        return len(self._unread) < (self._task.ahead or usual)

    def _obey(self, message: bytes) -> None:
        if not message:
            self._unread.popleft()
        elif isinstance(command := pickle.loads(message), IndexList):
            self._task.schedule.lists.append(command)  # type: ignore[union-attr]
            self._listed += 1
        else:
            self._start(command)

    def _stop(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream = None

    def _start(self, task: Task) -> None:
        self._stop()
        self._unread.clear()
        self._task, self._listed = task._replace(work=None, functions=None), 0
        sys.path[:], sys.argv[:] = task.path, task.argv
        number, workers = task.schedule.share
        if task.work:
            self._work: Work = pickle.loads(task.work)
            self._reader = self._work.reader()
        if task.functions:
            self._functions = unpickled(task.functions)
            self._check = None if number else RepeatCheck(self._functions, self._generators)
        functions = self._check.functions if self._check else self._functions
        self._mapper = Mapper(self._work, self._reader, functions, self._generators)
        self._budget = self._budget or self._work.budget(self._reader, task.schedule.order, task.machine, workers)
        # Without `map`, what `map_batch` leaves in place is handed over from where it was read to.
        allocate = pooled_arrays(None) if self._work.by_sample else self._buffers.allocate
        self._stream = Stream(self._reader, task.schedule, self._budget, allocate, self._counters)

    def _make_batch(self) -> None:
        held: list[Array] = []

        def put(array: Array) -> bytes | int:
            self._mapper.costs.bytes += array.nbytes
            if array.nbytes < SMALLEST_SHARED:
                return array.tobytes()
            shared, offset = self._buffers.share(array)
            held.append(shared)
            return offset

        assert self._stream
        batch, warning = self._mapper.make(self._stream, self._buffers.allocate, put), None
        if self._check:
            warning, self._check, self._mapper.functions = self._check.warning(), None, self._functions
        counters = self._counters
        before, self._counted = self._counted, (counters.disk_bytes, counters.swept_bytes, counters.late_reads)
        self._listed, self._batch_bytes = self._listed - 1, self._mapper.costs.bytes
        read = tuple(now - then for now, then in zip(self._counted, before, strict=True))
        self._send(tuple(Made(batch, self._mapper.costs.members(), read, warning)), held)

    def _send(self, message: Any, held: list[Array]) -> None:
        shared, offset = self._buffers.share_bytes(pickle.dumps(message))
        self._unread.append([shared, *held])
        os.write(self._connection.fileno(), HEADER.pack(self._task.number, offset, len(shared)))


def main(parent: int, socket: int, memory: int) -> None:
    _native.exit_with_parent(parent)
    with suppress(AttributeError, OSError):  # so that a worker which is woken does not push the trainer off its core
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    for descriptor in (socket, memory):
        os.set_inheritable(descriptor, False)
    with Generators() as generators:
        try:
            _Worker(Connection(socket), SharedBuffers(memory), generators).run()
        except (EOFError, ConnectionError):  # the loader's process has ended
            os._exit(0)
