"""What the kinds of sampling share whose batches reach Rust as lists of indices: a batch sampler's, and buckets."""

from collections import deque
from contextlib import AbstractContextManager
from typing import Any, Protocol

from shardfeed import _native
from shardfeed._batch.schedule import IndexList, Order, Schedule, Shuffle
from shardfeed._util.cached import cached_property
from shardfeed._view import View

from .cursor import Progress, ResumePoint
from .sampling import Sampling, Steps

# Unless `prefetch=` says, a rank's batches are drawn ahead in bursts, to keep their number within these.
AHEAD = 48, 64


class ListedSampling(Sampling):
    """Each of its turns is a whole batch."""

    def __init__(self, view: View, shuffle: Any, seed: int, tail: str) -> None:
        super().__init__(view, 1, shuffle, seed, 1, tail, None, None)

    @cached_property
    def _shuffle(self) -> Shuffle:
        return Shuffle("listed")

    def _own_settings(self) -> dict[str, Any]:
        return {}

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return {
            "version": _native.ORDER_VERSION,
            "made_with": self._MADE_WITH,
            "samples": len(self._view),
            "data": self._view.digest(),
            "seed": self._seed,
            **self._own_settings(),
        }


class Dealer(Protocol):
    """Gives one rank's lists in one epoch, while `generators` is entered."""

    @property
    def generators(self) -> AbstractContextManager[Any]: ...
    @property
    def checksum(self) -> int | None: ...
    def deal(self) -> IndexList | None: ...


class ListedSteps(Steps):
    runs_on = False

    def __init__(self, sampling: Sampling, dealer: Dealer, order: Order) -> None:
        self.sampling, self.order, self._dealer, self._ahead = sampling, order, dealer, (2, 2)
        # Each list that is drawn and not handed out, with the checksum after its round; and those that the stream lacks.
        self._pending: deque[tuple[IndexList, int | None]] = deque()
        self._unsent: deque[IndexList] = deque()
        self._has_ended = False
        # From drawing a list. It is raised when that batch's turn comes.
        self._failure: Exception | None = None

    def _draw_ahead(self) -> None:
        if self._has_ended or self._failure or len(self._pending) >= self._ahead[0]:
            return
        try:
            with self._dealer.generators:
                while len(self._pending) < self._ahead[1] and not self._has_ended:
                    if dealt := self._dealer.deal():
                        self._pending.append((dealt, self._dealer.checksum))
                        self._unsent.append(dealt)
                    self._has_ended = not dealt
        except Exception as error:
            self._failure = error
        except BaseException:
            self.is_broken = True
            raise

    def next_size(self) -> int:
        self._draw_ahead()
        if self._failure and not self._pending:
            raise self._failure
        return len(self._pending[0][0].indices) if self._pending else 0

    def pop(self, progress: Progress) -> int:
        progress.checksum = self._pending.popleft()[1]
        return 1

    def are_left(self) -> bool:
        return bool(self._pending or self._failure)

    def schedule(self, point: ResumePoint, prefetch: int | None) -> Schedule:
        self._ahead = (prefetch + 1,) * 2 if prefetch else AHEAD
        self._unsent = deque(dealt for dealt, _ in self._pending)
        self._draw_ahead()
        return Schedule(self.order, point.epoch, lists=self._unsent)
