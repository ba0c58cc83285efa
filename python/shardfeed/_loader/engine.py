"""All that a loader runs on. Only its settings and its cursor are pickled."""

from typing import TYPE_CHECKING, Any

from shardfeed._batch.budget import machine_now, make_budget, release_claims
from shardfeed._batch.reader import BatchReader
from shardfeed._batch.schedule import Order
from shardfeed._errors import InvalidError
from shardfeed._mapping.sources import MappedSources, count_workers
from shardfeed._mapping.work import Work
from shardfeed._native import Budget
from shardfeed._view import View

from .cursor import Cursor, ResumePoint
from .output import fields_needed
from .ranks import current_rank, warn_if_one_of_many
from .report import Meter
from .sampling import Sampling, Steps
from .settings import Settings
from .streams import Placement, Running, Streams

if TYPE_CHECKING:
    from .device import Target


def _make_work(view: View, sampling: Sampling, settings: Settings) -> Work | None:
    return settings.functions and Work(
        view=view,
        transforms=settings.transforms,
        pad_value=settings.pad_value,
        verify=settings.verify,
        with_index=settings.with_index,
        pads=sampling.pads,
        by_sample=settings.functions.map is not None,
        tensors=settings.to == "torch",
        wanted=settings.wanted,
        io_options=settings.io_options,
    )


def _make_reader(view: View, sampling: Sampling, settings: Settings) -> BatchReader:
    """Fields that `output=` leaves out are checked, but never read, and so do not count towards memory."""

    def reader(*only: str) -> BatchReader:
        return BatchReader(
            view,
            settings.transforms,
            settings.pad_value,
            verify=settings.verify,
            only=only,
            wanted=settings.wanted,
            index=settings.with_index,
            valid=sampling.pads,
        )

    whole = reader()
    if settings.output is not None and (needed := fields_needed(settings.wanted, view.fields, whole.entries)):
        return reader(*needed)
    return whole


class Engine:
    """It does not refer to the loader, so both can be freed."""

    def __init__(self, view: View, sampling: Sampling, settings: Settings, cursor: Cursor) -> None:
        self.sampling, self.settings, self.cursor = sampling, settings, cursor
        self._work = _make_work(view, sampling, settings)
        self.reader = self._work.reader() if self._work else _make_reader(view, sampling, settings)
        target = None
        if settings.to == "torch":
            from .device import expected_target

            target = expected_target(settings.device, settings.pin_memory)
        self.meter = Meter(self.reader, settings.functions, random=sampling.shuffle is True)
        self.budget, _ = self._plan(sampling.order(*settings.rank or (0, 1)), target, None)
        self.closed = False
        self._streams: Streams | None = None
        self._warned_alone = False

    def _plan(
        self, order: Order, target: "Target | None", replaces: Budget | None
    ) -> tuple[Budget, MappedSources | None]:
        reader, settings, meter, machine = self.reader, self.settings, self.meter, machine_now(self.reader, replaces)
        if not (self._work and settings.functions):
            pinned, copied = (target.pinned, target.pinned and target.streamed) if target else (False, False)
            return make_budget(reader, order, settings.io_options, machine, pinned=pinned, copied=copied), None
        workers = count_workers(settings.workers, machine.cores, order)
        meter.has_spare_cores = workers < machine.cores
        sources = MappedSources(self._work, settings.functions, reader, machine, workers, meter.counters, meter.costs)
        return self._work.budget(reader, order, machine, workers), sources

    def rank(self) -> tuple[int, int]:
        """This process's rank and the number of ranks, as they are now."""
        if self.settings.rank:
            return self.settings.rank
        rank, ranks = current_rank()
        if ranks == 1 and not self._warned_alone:
            self._warned_alone = warn_if_one_of_many()
        return rank, ranks

    def batches_left(self, point: ResumePoint) -> int:
        return self.sampling.batches_left(point, *self.rank())

    def settled(self, point: ResumePoint) -> ResumePoint:
        return self.sampling.settled(point, *self.rank())

    def after(self, point: ResumePoint, batches: int) -> ResumePoint:
        return self.sampling.after(point, batches, *self.rank())

    def placement(self) -> Placement:
        if self.settings.to == "numpy":
            return Placement(*self.rank(), None)
        from .device import current_target

        return Placement(*self.rank(), current_target(self.settings.device, self.settings.pin_memory))

    def set_epoch(self, epoch: int) -> None:
        self.cursor.set_epoch(epoch, may_rewind=not self.sampling.has_changed_since(self.cursor.point()))
        self.sampling.announce(epoch)

    def save(self) -> dict[str, Any]:
        """The state after the latest batch, with the weights of the pass that it was from."""
        sampling: Sampling = (self.cursor.latest and self.cursor.latest.sampling) or self.sampling
        return sampling.save(self.cursor.point(), self.rank)

    def check_open(self) -> None:
        if self.closed:
            raise InvalidError("the loader is closed. Make a new one.")

    def start(self, placement: Placement, steps: Steps, point: ResumePoint) -> Running:
        self.check_open()
        if self._streams is None or not self._streams.are_for(placement):
            # Other loaders may have been made, and memory taken, since this one was.
            self._streams = None
            self.budget, mapped = self._plan(steps.order, placement.target, self.budget)
            self._streams = Streams(placement, self.reader, self.budget, self.meter.counters, mapped)
        return self._streams.start(steps, point, self.settings.io_options.prefetch)

    def keep(self, running: Running, placement: Placement, steps: Steps, end: ResumePoint) -> None:
        """Takes back the batches of a finished epoch."""
        if self._streams and self._streams.are_for(placement):
            self._streams.keep(running, steps, end)

    def close(self) -> None:
        self.closed = True
        if self._streams:
            self._streams.close()
        release_claims(self.budget)
