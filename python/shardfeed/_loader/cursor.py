"""Where a loader stands among its epochs."""

from dataclasses import dataclass
from typing import NamedTuple

from shardfeed import _native


class ResumePoint(NamedTuple):
    """An epoch, and what is behind us in it: for each number of ranks in turn, how many samples each rank took."""

    epoch: int
    past: tuple[tuple[int, int], ...] = ()

    def after(self, ranks: int, turns: int) -> "ResumePoint":
        if not turns:
            return self
        if self.past and self.past[-1][0] == ranks:
            return ResumePoint(self.epoch, (*self.past[:-1], (ranks, self.past[-1][1] + turns)))
        return ResumePoint(self.epoch, (*self.past, (ranks, turns)))

    def next_epoch(self) -> "ResumePoint":
        return ResumePoint(self.epoch + 1)

    def native_past(self) -> list[_native.RankProgress]:
        return [_native.RankProgress(ranks, turns) for ranks, turns in self.past]


START = ResumePoint(0)


@dataclass
class Progress:
    """How far one iterator has come: each of `ranks` ranks has taken `turns` samples since `start`."""

    start: ResumePoint
    ranks: int
    turns: int = 0

    def point(self) -> ResumePoint:
        return self.start.after(self.ranks, self.turns)


@dataclass
class Cursor:
    """Several iterators may be alive at once. A saved state follows the one that handed out the latest batch."""

    # Where the next iterator starts.
    upcoming: ResumePoint = START
    # Of the iterator that handed out the latest batch, unless it has ended.
    latest: Progress | None = None
    # What `load_state_dict` was last given.
    loaded: ResumePoint = START

    def point(self) -> ResumePoint:
        """Just after the latest batch."""
        return self.latest.point() if self.latest else self.upcoming

    def move_to(self, point: ResumePoint) -> None:
        self.upcoming, self.latest = point, None

    def load(self, point: ResumePoint) -> None:
        self.move_to(point)
        self.loaded = point

    def set_epoch(self, epoch: int) -> None:
        self.move_to(self.upcoming if epoch == self.upcoming.epoch else ResumePoint(epoch))

    def begin(self, ranks: int, *, is_empty: bool) -> Progress:
        """For a new iterator. One that resumes at the very end of an epoch `is_empty`, and uses that epoch up."""
        start = self.upcoming
        self.move_to(start.next_epoch() if is_empty and start.past else start)
        return Progress(start, ranks)

    def advance(self, progress: Progress, samples: int) -> None:
        """An epoch counts as begun with its first batch, so one that fails before that is tried again."""
        if self.latest is not progress:
            if not progress.turns:
                self.upcoming = progress.start.next_epoch()
            self.latest = progress
        progress.turns += samples

    def end(self, progress: Progress) -> None:
        if self.latest is progress:
            self.latest = None
