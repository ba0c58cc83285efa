"""All that a loader runs on. Only its settings and its cursor are pickled."""

from shardfeed._batch.budget import make_budget, release_claims
from shardfeed._batch.reader import BatchReader
from shardfeed._batch.stream import Batches
from shardfeed._errors import InvalidError
from shardfeed._native import Budget
from shardfeed._view import View

from .cursor import Cursor, ResumePoint
from .output import fields_needed
from .ranks import current_rank, warn_if_one_of_many
from .report import Meter
from .sampling import Sampling
from .settings import Settings
from .streams import Placement, Streams


def _make_reader(view: View, sampling: Sampling, settings: Settings) -> BatchReader:
    """Fields that `output=` leaves out are checked, but never read, and so do not count towards memory."""

    def reader(*only: str) -> BatchReader:
        index, valid = settings.with_index, sampling.pads
        return BatchReader(
            view, settings.transforms, settings.pad_value, verify=settings.verify, only=only, index=index, valid=valid
        )

    whole = reader()
    if settings.output is not None and (needed := fields_needed(settings.output, view.fields, whole.entries)):
        return reader(*needed)
    return whole


class Engine:
    """It does not refer to the loader, so both can be freed."""

    def __init__(self, view: View, sampling: Sampling, settings: Settings, cursor: Cursor) -> None:
        self.sampling, self.settings, self.cursor = sampling, settings, cursor
        self.reader = _make_reader(view, sampling, settings)
        target = None
        if settings.to == "torch":
            from .device import expected_target

            target = expected_target(settings.device, settings.pin_memory)
        self.budget = self._make_budget(Placement(*settings.rank or (0, 1), target))
        self.meter = Meter(self.reader, random=sampling.shuffle is True)
        self.closed = False
        self._streams: Streams | None = None
        self._warned_alone = False

    def _make_budget(self, placement: Placement, replaces: Budget | None = None) -> Budget:
        order, target = self.sampling.order(placement.rank, placement.ranks), placement.target
        pinned, copied = (target.pinned, target.pinned and target.streamed) if target else (False, False)
        return make_budget(
            self.reader, order, self.settings.io_options, pinned=pinned, copied=copied, replaces=replaces
        )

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

    def after(self, point: ResumePoint, batches: int) -> ResumePoint:
        return self.sampling.after(point, batches, *self.rank())

    def placement(self) -> Placement:
        if self.settings.to == "numpy":
            return Placement(*self.rank(), None)
        from .device import current_target

        return Placement(*self.rank(), current_target(self.settings.device, self.settings.pin_memory))

    def streams(self, placement: Placement) -> Streams:
        if self.closed:
            raise InvalidError("the loader is closed. Make a new one.")
        if self._streams is None or not self._streams.are_for(placement):
            # Other loaders may have been made, and memory taken, since this one was.
            self._streams, self.budget = None, self._make_budget(placement, self.budget)
            order = self.sampling.order(placement.rank, placement.ranks)
            self._streams = Streams(placement, self.reader, order, self.budget, self.meter.counters)
        return self._streams

    def keep(self, batches: Batches, placement: Placement, reached: ResumePoint) -> None:
        """Takes back the batches of a finished epoch."""
        if self._streams and self._streams.are_for(placement):
            self._streams.keep(batches, reached)

    def close(self) -> None:
        self.closed = True
        if self._streams:
            self._streams.close()
        release_claims(self.budget)
