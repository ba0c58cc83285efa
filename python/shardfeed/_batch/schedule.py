"""Says which batches a stream is to make. All of it pickles, for worker processes."""

from collections import deque
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from shardfeed import _native
from shardfeed._fields import Array
from shardfeed._util.cached import cached_property

# For each number of ranks that an epoch has had, how many turns each rank took.
Past = tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Shuffle:
    """The name of a method of `_native.Shuffle`, and its arguments. A mix's parts are the keywords of `_native.Part`."""

    kind: Literal["none", "samples", "blocks", "weighted", "mixed", "listed"]
    arguments: tuple[Any, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return Shuffle, (self.kind, self.arguments)

    @cached_property
    def native(self) -> _native.Shuffle:
        if self.kind == "mixed":
            parts, window = self.arguments
            return _native.Shuffle.mixed([_native.Part(**part) for part in parts], window)
        made: _native.Shuffle = getattr(_native.Shuffle, self.kind)(*self.arguments)
        return made


class Order(NamedTuple):
    """The arguments of `_native.Order`."""

    samples: int
    epoch_size: int
    seed: int
    shuffle: Shuffle
    batch: int
    tail: str
    rank: int
    ranks: int

    def native(self) -> _native.Order:
        arguments = self._asdict()
        arguments["shuffle"] = self.shuffle.native
        return _native.Order(**arguments)

    def turns(self, past: Past = ()) -> int:
        """The samples that the rank gets in what is left of an epoch."""
        return self.native().turns(native_past(past))

    def batches(self, past: Past = ()) -> int:
        return -(-self.turns(past) // self.batch)


class IndexList(NamedTuple):
    """One batch of a batch sampler, or of buckets."""

    indices: Array
    # Of its first sample in the epoch, over all ranks.
    position: int
    # How many of its samples come before the first repeat.
    own: int


class Schedule(NamedTuple):
    order: Order
    # Its number; under a mix, the step at which it starts.
    epoch: int
    past: Past = ()
    # If the order is listed, the stream takes its batches from here as they are added.
    lists: deque[IndexList] | None = None
    # Of each epoch's batches, the stream makes the first of these numbers, and from there every so many.
    share: tuple[int, int] = (0, 1)


def native_past(past: Past) -> list[_native.RankProgress]:
    return [_native.RankProgress(ranks, turns) for ranks, turns in past]
