"""One epoch of a loader."""

import os
import threading
from time import perf_counter
from typing import Any, Protocol, Self

from .cursor import Cursor, Progress
from .engine import Engine
from .output import arrange
from .sampling import Steps
from .streams import Placement, Running


class Owner(Protocol):
    """What an iterator needs of its loader, which it keeps alive."""

    _engine: Engine


class EpochIterator:
    """It starts at the first `next`, because trainers make iterators that they never use.

    Given a cursor of its own, it leaves the loader's alone.
    """

    _own_cursor: Cursor | None = None
    _placement: Placement | None = None
    _steps: Steps | None = None

    def __init__(self, loader: Owner, cursor: Cursor | None = None) -> None:
        self._loader, self._own_cursor = loader, cursor
        self._progress: Progress | None = None
        # When the latest batch was handed out.
        self._clock = 0.0
        self._enter_process()

    def _enter_process(self) -> None:
        """After a fork, neither the threads that make batches nor one that held the lock are in this process."""
        self._lock, self._process = threading.Lock(), os.getpid()
        self._batches: Running | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_batches": None, "_steps": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._enter_process()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._process != os.getpid():
            self._enter_process()
        with self._lock:
            return self._next(self._loader._engine)

    def _begin(self, engine: Engine, cursor: Cursor) -> Progress:
        engine.check_open()
        rank, ranks, _ = self._placement = engine.placement()
        start = engine.sampling.settled(cursor.upcoming, rank, ranks)
        self._steps = engine.sampling.steps(start, rank, ranks)
        cursor.begin(start, is_empty=not self._steps.next_size())
        self._progress = Progress(start, ranks, sampling=engine.sampling)
        return self._progress

    def _next(self, engine: Engine) -> Any:
        asked, cursor = perf_counter(), self._own_cursor or engine.cursor
        if (progress := self._progress) is None:
            progress, self._clock = self._begin(engine, cursor), asked

        # Whatever interrupts this drops the batches in flight, and the next call starts anew from `progress`.
        batches, self._batches, placement = self._batches, None, self._placement or engine.placement()
        try:
            if (steps := self._steps) is None or steps.is_broken:
                sampling, batches = progress.sampling or engine.sampling, None
                steps = self._steps = sampling.steps(progress.point(), placement.rank, placement.ranks)
            if not (samples := steps.next_size()):
                cursor.end(progress)
                raise StopIteration
            if batches is None or engine.closed:
                batches = engine.start(placement, steps, progress.point())
            batch = batches.take()
        except BaseException:
            if batches:
                batches.close()
            raise

        cursor.advance(progress, steps.pop(progress))
        if steps.are_left():
            self._batches = batches
        else:
            engine.keep(batches, placement, steps, progress.point())

        now = perf_counter()
        engine.meter.record(batch, samples, now - asked, now - self._clock, engine.budget)
        self._clock, output = now, engine.settings.output
        return batch if output is None else arrange(output, batch)
