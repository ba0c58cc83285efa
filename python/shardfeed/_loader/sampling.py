"""A loader's sampling settings, and the state that saves them with a point to resume from."""

import copy
import hashlib
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from shardfeed import _native
from shardfeed._batch.schedule import Order, Schedule, Shuffle
from shardfeed._errors import InvalidError
from shardfeed._fields import Array
from shardfeed._util.arguments import choice, integer, is_longer, parse_bytes, seed_of
from shardfeed._util.cached import cached_property
from shardfeed._util.text import brief, count_of
from shardfeed._view import View

from .cursor import START, Progress, ResumePoint

SMALLEST_BLOCK, LARGEST_BLOCK = 256 << 10, 4 << 20
LARGEST_BATCH = 2**35
# Gives the rank and the number of ranks, to the one kind of sampling whose state needs them.
FindRank = Callable[[], tuple[int, int]]


def blocks_of(view: View, window_bytes: int) -> tuple[int, int]:
    """The samples in a block and in a window. They follow from the arguments and the fields, never from the machine."""
    sample = sum(map(view.sample_bytes, view.fields))
    block = min(max(window_bytes // 1024, SMALLEST_BLOCK), LARGEST_BLOCK)
    return max(1, block // sample), max(1, window_bytes // sample)


class Steps:
    """What is left of one pass, on one rank."""

    # Whether a stream of its batches goes on into the next epoch by itself.
    runs_on = True
    # Whether it was interrupted, and must be made anew.
    is_broken = False

    def __init__(self, sampling: "Sampling", point: ResumePoint, rank: int, ranks: int) -> None:
        self.sampling, self.order = sampling, sampling.order(rank, ranks)
        self._left, self._batch = self.order.turns(point.past), self.order.batch

    def next_size(self) -> int:
        """The samples in the next batch, or 0 if there is none."""
        return self._left if self._left < self._batch else self._batch

    def pop(self, progress: Progress) -> int:
        """Leaves the next batch behind, and returns the turns that it took."""
        self._left -= (turns := self._left if self._left < self._batch else self._batch)
        return turns

    def are_left(self) -> bool:
        return self._left > 0

    def schedule(self, point: ResumePoint, prefetch: int | None) -> Schedule:
        """For a stream that starts with the next batch, which is at this point."""
        return self.sampling.schedule(point, self.order)


class Sampling:
    """An order that is a function of the seed, the epoch and the position. It never changes."""

    # Only `Listing` has one.
    batch_sampler: Any = None
    # Whether the number of batches in an epoch is known.
    is_sized = True

    def __init__(
        self,
        view: View,
        batch: int,
        shuffle: Any,
        seed: int,
        window: int | str,
        tail: str,
        epoch_size: int | None,
        weights: Any,
    ) -> None:
        choice(bool(shuffle) if isinstance(shuffle, np.bool_) else shuffle, "shuffle", (False, True, "block"))
        self._view, self._tail, self._seed = view, tail, seed_of(seed)
        self.batch = integer(batch, "batch_size", 1, LARGEST_BATCH)
        self.shuffle = shuffle if shuffle == "block" else bool(shuffle)
        self._epoch_size = len(view) if epoch_size is None else integer(epoch_size, "epoch_size", 1)
        if self._epoch_size and not len(view):
            raise InvalidError(f"epoch_size is {epoch_size}, but the dataset has no samples.")
        window_bytes = parse_bytes(window, "shuffle_window")
        self._blocks = blocks_of(view, window_bytes) if shuffle == "block" else None
        self._take_weights(weights)

    def _take_weights(self, weights: Any) -> None:
        if isinstance(weights, range) and is_longer(weights, len(self._view) + len(self._view.leaves)):
            raise InvalidError(f"weights is {weights!r}. Give one for each of the {len(self._view):,} samples.")
        self._weights = self._check_weights(weights)
        self.order(0, 1).native()

    def with_weights(self, weights: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).pop("_settings", None)
        changed._take_weights(weights)
        return changed

    def _check_weights(self, weights: Any) -> tuple[Array, list[int]] | None:
        if weights is not None and self.shuffle is not True:
            raise InvalidError(
                f"weights draw samples at random, so they need shuffle=True, not {self.shuffle!r}. "
                "A weight for each part of a concat also works with replacement=False."
            )
        return None if weights is None else self._parse_weights(weights)

    def _parse_weights(self, weights: Any) -> tuple[Array, list[int]]:
        """The numbers; and if they are for parts, where each part starts and the last one ends."""
        node = self._view.node
        parts = [len(child) for child in node.children] if node.kind == "concat" else []
        try:
            values = np.array(np.asarray(weights), np.float64)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            raise InvalidError(f"weights must be numbers, not {brief(weights)}.") from None
        if parts and values.shape == (len(parts),):
            return values, np.cumsum([0, *parts]).tolist()
        if values.shape != (len(node),):
            or_parts = f", or one for each of the {len(parts)} parts" if parts else ""
            raise InvalidError(
                f"weights has shape {values.shape}. Give one for each of the {count_of(len(node), 'sample')}{or_parts}."
            )
        return values, []

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_shuffle"}

    @cached_property
    def _shuffle(self) -> Shuffle:
        if self._weights:
            return Shuffle("weighted", self._weights)
        if self._blocks:
            return Shuffle("blocks", self._blocks)
        return Shuffle("samples" if self.shuffle else "none")

    def order(self, rank: int, ranks: int) -> Order:
        return Order(len(self._view), self._epoch_size, self._seed, self._shuffle, self.batch, self._tail, rank, ranks)

    @property
    def batch_size(self) -> int | None:
        """As the loader was given it."""
        return self.batch

    @property
    def full_size(self) -> int | None:
        """The samples in each batch, if all have as many."""
        return None if self._tail == "even" else self.batch_size

    @property
    def pads(self) -> bool:
        """Whether the last batch is filled with repeats."""
        return self._tail == "pad"

    def settled(self, point: ResumePoint, rank: int, ranks: int) -> ResumePoint:
        """The point, in the form in which a pass starts from it."""
        return point

    def has_changed_since(self, point: ResumePoint) -> bool:
        """Whether a mix has other weights than it had at this point."""
        return False

    def steps(self, point: ResumePoint, rank: int, ranks: int) -> Steps:
        return Steps(self, point, rank, ranks)

    def schedule(self, point: ResumePoint, order: Order) -> Schedule:
        return Schedule(order, point.epoch, point.past)

    def announce(self, epoch: int) -> None:
        """Tells whoever else needs to know which epoch comes next."""

    def _turns(self, point: ResumePoint, rank: int, ranks: int) -> int:
        return self.order(rank, ranks).turns(point.past)

    def batches_left(self, point: ResumePoint, rank: int, ranks: int) -> int:
        return -(-self._turns(point, rank, ranks) // self.batch)

    def after(self, point: ResumePoint, batches: int, rank: int, ranks: int) -> ResumePoint:
        """The point so many batches on, through the ends of epochs."""
        point = self.settled(point, rank, ranks)
        if batches >= (left := self.batches_left(point, rank, ranks)):
            epochs, batches = divmod(batches - left, max(1, self.batches_left(START, rank, ranks)))
            ended = point.after(ranks, self._turns(point, rank, ranks)).next_epoch()
            point = self.settled(ended.start_of(ended.epoch + epochs), rank, ranks)
        return point.after(ranks, batches * self.batch)

    def arguments(self) -> dict[str, Any]:
        """For a `repr`. Those that were left at their defaults are None."""
        return {
            "batch_size": self.batch_size,
            "shuffle": self.shuffle or None,
            "seed": self._seed or None,
            "drop_last": self._tail == "drop" or None,
            "pad_last": self.pads or None,
            "epoch_size": None if self._epoch_size == len(self._view) else self._epoch_size,
            "weights": self._weights and self._weights[0],
        }

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """All that decides which sample comes at which position."""
        return {
            "version": _native.ORDER_VERSION,
            "samples": len(self._view),
            "data": self._view.digest(),
            "shuffle": self.shuffle,
            "seed": self._seed,
            "epoch_size": self._epoch_size,
            "shuffle_window": self._blocks and f"{self._blocks[1]} samples, in blocks of {self._blocks[0]}",
            "weights": self._weights and hashlib.sha256(self._weights[0].data).hexdigest()[:16],
        }

    @cached_property
    def _layout(self) -> str:
        """Not among the settings, because states and pickled loaders from 0.1.0 have those without it."""
        return self._view.layout_digest()

    # The argument that chooses this kind of sampling. States have it under "made_with", unless it is None.
    _MADE_WITH: str | None = None

    def save(self, point: ResumePoint, find_rank: FindRank) -> dict[str, Any]:
        past = point.past
        if past and not self._blocks:  # only a block shuffle needs to know who took what
            past = ((1, min(self._epoch_size, point.taken())),)
        return {
            **self._settings,
            "layout": self._layout,
            "epoch": point.epoch,
            "taken": [list(each) for each in past],
        }

    def load(self, state: Mapping[str, Any]) -> ResumePoint:
        if (made_with := state.get("made_with")) != self._MADE_WITH and "version" in state:
            theirs = f"with {made_with}" if made_with else f"without {self._MADE_WITH}"
            raise _other_sampling([f"its loader was made {theirs}"])
        try:
            differences = [
                f"{name} is {state[name]!r} in the state, but {value!r} here"
                for name, value in self._settings.items()
                if state[name] != value
            ]
            if not differences and "layout" in state and state["layout"] != self._layout:
                differences = ["the same bytes have other types or shapes here, or are cut into other rows"]
            point = self._point_of(state)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InvalidError(
                f"this is not a state that Loader.state_dict made ({type(error).__name__}: {error})."
            ) from None
        if differences:
            raise _other_sampling(differences)
        return point

    def _point_of(self, state: Mapping[str, Any]) -> ResumePoint:
        past = tuple((integer(ranks, "ranks", 1), integer(turns, "samples", 0)) for ranks, turns in state["taken"])
        return ResumePoint(integer(state["epoch"], "epoch", 0), past)


def _other_sampling(differences: list[str]) -> InvalidError:
    weights = ", with the weights that set_weights had given it" if differences[-1].startswith("weights") else ""
    fields = ", over ds.select(...) of the same fields if any were added" if differences[0].startswith("data") else ""
    return InvalidError(
        f"this state is from other data or other sampling: {'; '.join(differences)}. "
        f"Make the loader as it was made then{weights}{fields}, or start an epoch afresh with set_epoch."
    )
