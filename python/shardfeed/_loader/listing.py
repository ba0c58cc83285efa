"""`batch_sampler=`: the user's own lists of indices, dealt out to the ranks."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from shardfeed._batch.schedule import IndexList
from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import Error, InvalidError, WrongTypeError
from shardfeed._mapping.generators import Generators
from shardfeed._util.arguments import integer
from shardfeed._util.digests import digest_of
from shardfeed._util.text import brief
from shardfeed._view import View

from .cursor import ResumePoint
from .listed import ListedSampling, ListedSteps
from .sampling import FindRank, Steps

# Counts as the length of a sampler that has none.
ENDLESS = 2**62


def _samplers(batch_sampler: Any) -> list[Any]:
    """A torch `BatchSampler` leaves `set_epoch` to the sampler inside it."""
    return [batch_sampler, getattr(batch_sampler, "sampler", None)]


class Listing(ListedSampling):
    _MADE_WITH = "batch_sampler="

    def __init__(self, view: View, batch_sampler: Any, seed: int, tail: str) -> None:
        if not isinstance(batch_sampler, Iterable) or isinstance(batch_sampler, str | bytes | Mapping | set):
            raise WrongTypeError(f"batch_sampler must give lists of indices, in order. It is {brief(batch_sampler)}.")
        super().__init__(view, False, seed, tail)
        self.batch_sampler, self._is_used = batch_sampler, False

    def with_weights(self, weights: Any) -> Any:
        raise InvalidError("a loader with a batch_sampler has no weights. Have the sampler weigh the samples.")

    def announce(self, epoch: int) -> None:
        if takers := [each for each in _samplers(self.batch_sampler) if hasattr(each, "set_epoch")]:
            takers[0].set_epoch(epoch)

    def lists(self, epoch: int, ranks: int) -> Iterator[Any]:
        if ranks > 1 and any(
            getattr(each, "num_replicas", 1) not in (1, None) for each in _samplers(self.batch_sampler)
        ):
            raise InvalidError(
                "the batch_sampler takes only this rank's share, and the loader would share that out again. Give it a "
                "sampler of all samples, or pass rank=0, world_size=1 to the loader."
            )
        if self._is_used and isinstance(self.batch_sampler, Iterator):
            raise InvalidError(
                "the batch_sampler is an iterator, which gives its batches only once, and an earlier pass has begun it. "
                "Pass a list, or an object with an __iter__."
            )
        self._is_used = True
        self.announce(epoch)
        lists: Iterator[Any] = iter(self.batch_sampler)
        return lists

    def steps(self, point: ResumePoint, rank: int, ranks: int) -> Steps:
        steps = ListedSteps(self, _Dealer(self, self._view, point, rank, ranks), self.order(rank, ranks))
        # The budget takes the first batch for a typical one.
        size = steps.next_size()
        steps.order = steps.order._replace(batch=size or 1, epoch_size=size * ranks)
        return steps

    @property
    def batch_size(self) -> None:
        return None

    @property
    def is_sized(self) -> bool:  # type: ignore[override]
        """A torch `BatchSampler` has a `__len__` even if its sampler has none."""
        try:
            return len(self.batch_sampler) >= 0
        except (TypeError, NotImplementedError):
            return False

    def _turns(self, point: ResumePoint, rank: int, ranks: int) -> int:
        left = max(0, (len(self.batch_sampler) if self.is_sized else ENDLESS) - point.taken())
        return left // ranks if self._tail == "drop" else -(-left // ranks)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"batch_sampler": _Brief(self.batch_sampler)}

    def save(self, point: ResumePoint, find_rank: FindRank) -> dict[str, Any]:
        taken = [[1, point.taken()]] if point.past else []
        return {
            **self._settings,
            "layout": self._layout,
            "epoch": point.epoch,
            "taken": taken,
            "checksum": point.checksum,
        }

    def _point_of(self, state: Mapping[str, Any]) -> ResumePoint:
        checksum = None if state["checksum"] is None else integer(state["checksum"], "checksum", 0)
        return super()._point_of(state)._replace(checksum=checksum)


class _Brief:
    def __init__(self, value: Any) -> None:
        self._value = value

    def __repr__(self) -> str:
        return brief(self._value)


class _Dealer:
    """Draws one epoch's lists, a round of one for each rank at a time. `generators` must have been entered for that."""

    def __init__(self, listing: Listing, view: View, point: ResumePoint, rank: int, ranks: int) -> None:
        self._dataset, self._order = Dataset._of(view), listing.order(rank, ranks)
        self.generators = Generators()
        self._key = int(digest_of([self._order.seed, point.epoch])[:15], 16)
        # Of the lists so far: their number, their samples and their checksum. The first ones serve as repeats.
        self._count = self._position = self.checksum = 0
        self._first: list[IndexList] = []
        with self.generators:
            self.generators.seed(self._key)
            self._lists = listing.lists(point.epoch, ranks)
            while self._count < point.taken() and self._draw():
                pass
        if point.checksum not in (None, self.checksum):
            raise InvalidError(
                f"the batch_sampler does not begin epoch {point.epoch} with the batches that it gave when the state was "
                "saved, so going on would repeat some samples and lose others. Have its order follow from what "
                "set_epoch tells it, or start another epoch with the loader's set_epoch."
            )

    def _draw(self) -> IndexList | None:
        self.generators.seed(self._key + 1 + self._count)
        try:
            given = next(self._lists)
        except StopIteration:
            return None
        where = f"batch {self._count} of the batch_sampler"
        try:
            indices = self._dataset._indices(given)
        except Error as error:
            raise type(error)(f"{where}: {error}") from None
        if not (indices.ndim and indices.size):
            remedy = "Leave out empty batches" if indices.ndim else "Wrap a sampler in a torch BatchSampler"
            raise InvalidError(f"{where} is {brief(given)}, and not a list of indices. {remedy}.")
        drawn = IndexList(indices, self._position, len(indices))
        self._count, self._position = self._count + 1, self._position + len(indices)
        self.checksum = zlib.crc32(indices.data, zlib.crc32(len(indices).to_bytes(8), self.checksum))
        if len(self._first) < self._order.ranks:
            self._first.append(drawn)
        return drawn

    def deal(self) -> IndexList | None:
        """This rank's list in the next round."""
        rank, ranks = self._order.rank, self._order.ranks
        lists: list[IndexList] = []
        while len(lists) < ranks and (drawn := self._draw()):
            lists.append(drawn)
        if not lists or (len(lists) < ranks and self._order.tail == "drop"):
            return None
        if rank < len(lists):
            return lists[rank]
        return self._first[(rank - len(lists)) % len(self._first)]._replace(own=0)
