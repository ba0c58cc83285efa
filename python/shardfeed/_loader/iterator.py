"""One epoch of a loader."""

import os
import threading
from time import perf_counter
from typing import Any, Protocol, Self

from shardfeed._batch.stream import Batches

from .cursor import Cursor, Progress, ResumePoint
from .engine import Engine
from .output import arrange
from .streams import Placement


class Owner(Protocol):
    """What an iterator needs of its loader, which it keeps alive."""

    _engine: Engine


class EpochIterator:
    """It starts at the first `next`, because trainers make iterators that they never use.

    Given a `start`, it goes from there and leaves the loader's cursor alone.
    """

    _own_cursor: Cursor | None = None
    _placement: Placement | None = None

    def __init__(self, loader: Owner, start: ResumePoint | None = None) -> None:
        self._loader, self._own_cursor = loader, start and Cursor(start)
        self._progress: Progress | None = None
        # The samples that are still to come, and when the latest batch was handed out.
        self._left, self._clock = 0, 0.0
        self._enter_process()

    def _enter_process(self) -> None:
        """After a fork, neither the threads that make batches nor one that held the lock are in this process."""
        self._lock, self._process = threading.Lock(), os.getpid()
        self._batches: Batches | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_batches": None}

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
        self._placement = engine.placement()
        self._left = engine.streams(self._placement).order.turns(cursor.upcoming.native_past())
        self._progress = cursor.begin(self._placement.ranks, is_empty=not self._left)
        return self._progress

    def _next(self, engine: Engine) -> Any:
        asked, cursor = perf_counter(), self._own_cursor or engine.cursor
        if (progress := self._progress) is None:
            progress, self._clock = self._begin(engine, cursor), asked
        if not self._left:
            cursor.end(progress)
            raise StopIteration

        # Whatever interrupts this drops the batches in flight, and the next call starts anew from `progress`.
        batches, self._batches, placement = self._batches, None, self._placement or engine.placement()
        try:
            if batches is None or engine.closed:
                batches = engine.streams(placement).start(progress.point())
            batch = batches.take()
        except BaseException:
            if batches:
                batches.close()
            raise

        if (samples := engine.sampling.batch) > self._left:
            samples = self._left
        cursor.advance(progress, samples)
        self._left -= samples
        if self._left:
            self._batches = batches
        else:
            engine.keep(batches, placement, progress.start.next_epoch())

        now = perf_counter()
        engine.meter.record(batch, samples, now - asked, now - self._clock, engine.budget)
        self._clock, output = now, engine.settings.output
        return batch if output is None else arrange(output, batch)
