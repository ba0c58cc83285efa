"""Where a loader stands among its epochs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from shardfeed._batch.schedule import Past


class MixPoint(NamedTuple):
    """Under `replacement=False`, samples are the steps of one endless stream. This ties it to the epochs and the parts."""

    # This epoch starts at this step. Those after it follow from their size.
    epoch: int
    step: int
    # By part: its weight, and how many more samples it has given than these weights would have taken from step 0.
    weights: tuple[float, ...]
    leads: tuple[int, ...]
    # The epoch in which the weights last changed, or a state was loaded.
    since: int = 0
    # The digests and positions of parts that a loaded state had, and that this loader lacks.
    absent: tuple[tuple[str, int], ...] = ()
    # The most steps that an epoch takes, if its last batch is padded with repeats.
    most: int | None = None


class Batching(NamedTuple):
    """Under `bucket_by=`, what decides the steps. With the ranks, these are the arguments of `_native.Batching`."""

    batch: int
    room: int
    tail: str


class ResumePoint(NamedTuple):
    """An epoch, and what is behind us in it: for each number of ranks in turn, how many turns each rank took.

    A turn is a sample, or a whole batch of a batch sampler or of buckets.
    """

    epoch: int
    past: Past = ()
    mix: MixPoint | None = None
    # Of the batches that a batch sampler has given in this epoch, if it is known.
    checksum: int | None = None
    # Those of the first entries of `past`, up to the last that had another than this loader.
    batchings: tuple[Batching, ...] = ()

    def taken(self) -> int:
        """The turns of all ranks together."""
        return sum(ranks * turns for ranks, turns in self.past)

    def step(self) -> int:
        """In the stream of a mix, which must be tied to this epoch."""
        assert self.mix and self.mix.epoch == self.epoch
        return self.mix.step + min(self.taken(), self.mix.most or self.taken())

    def after(self, ranks: int, turns: int, checksum: int | None = None) -> "ResumePoint":
        if not turns:
            return self
        if len(self.past) > len(self.batchings) and self.past[-1][0] == ranks:
            return self._replace(past=(*self.past[:-1], (ranks, self.past[-1][1] + turns)), checksum=checksum)
        return self._replace(past=(*self.past, (ranks, turns)), checksum=checksum)

    def next_epoch(self) -> "ResumePoint":
        """A mix goes on from here, even if this epoch was left early."""
        if self.mix and self.past:
            return ResumePoint(self.epoch + 1, (), self.mix._replace(epoch=self.epoch + 1, step=self.step()))
        return ResumePoint(self.epoch + 1, (), self.mix)

    def start_of(self, epoch: int) -> "ResumePoint":
        return self.next_epoch() if epoch == self.epoch + 1 else ResumePoint(epoch, (), self.mix)


START = ResumePoint(0)


@dataclass
class Progress:
    """How far one iterator has come: each of `ranks` ranks has taken `turns` since `start`."""

    start: ResumePoint
    ranks: int
    turns: int = 0
    checksum: int | None = None
    # The `Sampling` that the pass began with. `set_weights` may have given the loader another since.
    sampling: Any = None

    def point(self) -> ResumePoint:
        return self.start.after(self.ranks, self.turns, self.checksum)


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

    def set_epoch(self, epoch: int, *, may_rewind: bool = True) -> None:
        """Where a mix cannot or may not go back, it only takes the new number."""
        point = self.point()
        if epoch == self.upcoming.epoch:
            self.move_to(self.upcoming)
        elif point.mix and epoch < (point.mix.since if may_rewind else self.upcoming.epoch):
            step = point.step() if point.past else point.mix.step
            self.move_to(ResumePoint(epoch, (), point.mix._replace(epoch=epoch, step=step, since=epoch)))
        else:
            self.move_to(point.start_of(epoch))

    def begin(self, start: ResumePoint, *, is_empty: bool) -> None:
        """For a new iterator. One that resumes at the very end of an epoch `is_empty`, and uses that epoch up."""
        self.move_to(start.next_epoch() if is_empty and start.past else start)

    def advance(self, progress: Progress, turns: int) -> None:
        """An epoch counts as begun with its first batch, so one that fails before that is tried again."""
        start = progress.start
        moves = not progress.turns or (start.mix and self.upcoming[:2] == (start.epoch + 1, ()))
        self.latest = progress
        progress.turns += turns
        if moves:
            self.upcoming = progress.point().next_epoch()

    def end(self, progress: Progress) -> None:
        if self.latest is progress:
            self.latest = None
