"""A loader's sampling settings, and the state that saves them with a point to resume from."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardfeed import _native
from shardfeed._errors import InvalidError
from shardfeed._fields import Array
from shardfeed._util.arguments import choice, integer, is_longer, parse_bytes, seed_of
from shardfeed._util.cached import cached_property
from shardfeed._util.text import brief, count_of
from shardfeed._view import View

from .cursor import START, ResumePoint

SMALLEST_BLOCK, LARGEST_BLOCK = 256 << 10, 4 << 20


class Sampling:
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
        self.batch = integer(batch, "batch_size", 1, 2**35)
        self.shuffle = shuffle if shuffle == "block" else bool(shuffle)
        self._epoch_size = len(view) if epoch_size is None else integer(epoch_size, "epoch_size", 1)
        if self._epoch_size and not len(view):
            raise InvalidError(f"epoch_size is {epoch_size}, but the dataset has no samples.")
        # Samples in a block and in a window. They follow from the arguments and the fields, never from the machine.
        self._blocks: tuple[int, int] | None = None
        window_bytes = parse_bytes(window, "shuffle_window")
        if shuffle == "block":
            sample = sum(map(view.sample_bytes, view.fields))
            block = min(max(window_bytes // 1024, SMALLEST_BLOCK), LARGEST_BLOCK)
            self._blocks = max(1, block // sample), max(1, window_bytes // sample)
        if isinstance(weights, range) and is_longer(weights, len(view) + len(view.leaves)):
            raise InvalidError(f"weights is {weights!r}. Give one for each of the {len(view):,} samples.")
        self._weights = None if weights is None else self._check_weights(weights)
        self.order(0, 1)

    def _check_weights(self, weights: Any) -> tuple[Array, list[int]]:
        if self.shuffle is not True:
            raise InvalidError(f"weights draw samples at random, so they need shuffle=True, not {self.shuffle!r}.")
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
    def _shuffle(self) -> _native.Shuffle:
        if self._weights:
            return _native.Shuffle.weighted(*self._weights)
        if self._blocks:
            return _native.Shuffle.blocks(*self._blocks)
        return _native.Shuffle.samples() if self.shuffle else _native.Shuffle.none()

    def order(self, rank: int, ranks: int) -> _native.Order:
        return _native.Order(
            samples=len(self._view),
            epoch_size=self._epoch_size,
            seed=self._seed,
            shuffle=self._shuffle,
            batch=self.batch,
            tail=self._tail,
            rank=rank,
            ranks=ranks,
        )

    @property
    def pads(self) -> bool:
        """Whether the last batch is filled with repeats."""
        return self._tail == "pad"

    def batches_left(self, point: ResumePoint, rank: int, ranks: int) -> int:
        return -(-self.order(rank, ranks).turns(point.native_past()) // self.batch)

    def after(self, point: ResumePoint, batches: int, rank: int, ranks: int) -> ResumePoint:
        """The point so many batches on, through the ends of epochs."""
        if batches >= (left := self.batches_left(point, rank, ranks)):
            epochs, batches = divmod(batches - left, max(1, self.batches_left(START, rank, ranks)))
            point = ResumePoint(point.epoch + 1 + epochs)
        return point.after(ranks, batches * self.batch)

    def arguments(self) -> dict[str, Any]:
        """For a `repr`. Those that were left at their defaults are None."""
        return {
            "batch_size": self.batch,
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

    def save(self, point: ResumePoint) -> dict[str, Any]:
        past = point.past
        if past and not self._blocks:  # only a block shuffle needs to know who took what
            past = ((1, min(self._epoch_size, sum(ranks * turns for ranks, turns in past))),)
        return {
            **self._settings,
            "layout": self._layout,
            "epoch": point.epoch,
            "taken": [list(each) for each in past],
        }

    def load(self, state: Mapping[str, Any]) -> ResumePoint:
        try:
            differences = [
                f"{name} is {state[name]!r} in the state, but {value!r} here"
                for name, value in self._settings.items()
                if state[name] != value
            ]
            past = tuple((integer(ranks, "ranks", 1), integer(turns, "samples", 0)) for ranks, turns in state["taken"])
            point = ResumePoint(integer(state["epoch"], "epoch", 0), past)
        except (KeyError, TypeError, ValueError) as error:
            raise InvalidError(
                f"this is not a state that Loader.state_dict made ({type(error).__name__}: {error})."
            ) from None
        if not differences and "layout" in state and state["layout"] != self._layout:
            differences = ["the same bytes have other types or shapes here, or are cut into other rows"]
        if differences:
            raise InvalidError(
                f"this state is from other data or other sampling: {'; '.join(differences)}. "
                "Make the loader as it was made then, or start an epoch afresh with set_epoch."
            )
        return point
