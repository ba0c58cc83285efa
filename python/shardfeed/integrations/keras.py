"""Keras 3, on any backend."""

import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import keras
import numpy as np

from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import InvalidError, RangeError
from shardfeed._loader.cursor import Cursor, ResumePoint
from shardfeed._loader.iterator import EpochIterator
from shardfeed._loader.loader import Loader
from shardfeed._loader.output import arrange
from shardfeed._util.arguments import integer

from ._batches import numpy_loader
from ._keras_calls import Call, current_call, current_iterator, is_finding_shapes

__all__ = ["KerasDataset"]


def _whole(point: ResumePoint) -> ResumePoint:
    """The start of the first epoch that has not been begun."""
    return point.next_epoch() if point.past else point


class _Reader:
    """The batches from a point on, through all later epochs."""

    def __init__(self, loader: Loader, start: ResumePoint) -> None:
        self.start, self.taken = start, 0
        self._loader, self.cursor = loader, Cursor(start)
        self._batches: Iterator[Any] = EpochIterator(loader, self.cursor)

    def take(self) -> Any:
        if (batch := next(self._batches, None)) is None:
            self._batches = EpochIterator(self._loader, self.cursor)
            batch = next(self._batches)
        self.taken += 1
        return batch


@dataclass
class _Run:
    """Serves one `fit`, `evaluate` or `predict`."""

    adapter: "weakref.ref[Any]"
    start: ResumePoint
    # Under `steps_per_epoch` one reader serves Keras's iterators in turn. Otherwise each has its own, from `start`:
    # on TensorFlow they may read ahead, also those that Keras throws away.
    goes_on: bool
    # Steps that Keras has made with its current iterator.
    steps: int = 0
    readers: dict[FrameType | None, _Reader] = field(default_factory=dict)

    def take(self, loader: Loader, iterator: FrameType, batches: int) -> Any:
        key = None if self.goes_on else iterator
        if key not in self.readers:
            self.readers[key] = _Reader(loader, self.start)
        reader = self.readers[key]
        batch = reader.take()
        if key and reader.taken == batches:
            del self.readers[key]
        return batch

    def reweigh(self, loader: Loader, point: ResumePoint) -> ResumePoint:
        """Gives a mix its new weights from where the reader is, which on TensorFlow is a batch past `point`."""
        if not (point.mix and loader._sampling.has_changed_since(point) and (reader := self.readers.get(None))):
            return point
        self.readers[None] = _Reader(loader, ahead := loader._engine.settled(reader.cursor.point()))
        assert ahead.mix
        return point._replace(mix=ahead.mix._replace(epoch=point.mix.epoch, step=point.mix.step))


class KerasDataset(keras.utils.PyDataset):  # type: ignore[misc]
    """Batches for Keras's `fit`, `evaluate` and `predict`.

    Keras shuffles the numbers of the batches that it asks for. The loader has its own order, so each of Keras's
    requests gets the next batch whatever its number. When you index it yourself, numbers are honoured.

    `steps_per_epoch` goes on where the epoch before stopped, and so does another `fit`. `initial_epoch` starts where
    a run from epoch 0 would be by then. Between epochs, the attribute `loader` stands at the start of the next.

    Args:
        dataset: An `sf.Dataset`.
        batch_size: The samples in a batch, as for `sf.Loader`.
        output: The names of `(inputs, targets)`. Each is a field's name, or a tuple or dict of them.
        options: Other arguments of `sf.Loader`.

    Example:
        >>> batches = KerasDataset(sf.Dataset("data.sf"), 100, output=("x", "y"), shuffle=True)
        >>> len(batches), batches[0][0].shape
        (5, (100, 8))
    """

    def __init__(self, dataset: Dataset, batch_size: int | None = None, *, output: Any, **options: Any) -> None:
        super().__init__()
        self.loader = numpy_loader(dataset, batch_size, output, options)
        self._prepare()

    def _prepare(self) -> None:
        """Sets up all that is not pickled."""
        self._lock = threading.Lock()
        # The latest for training, and the latest for anything else.
        self._runs: dict[bool, _Run] = {}
        # Where the loader stood when the current epoch began, and where it will stand afterwards.
        self._move: tuple[ResumePoint, ResumePoint] | None = None
        # Where training left the loader.
        self._left_at: ResumePoint | None = None
        # For requests from others than Keras, who may also begin and end epochs.
        self._reader: _Reader | None = None
        self._running = False

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_lock", "_runs", "_reader")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._prepare()
        if (epoch := self.__dict__.pop("_epoch", None)) is not None:  # the first release counted epochs here
            self.loader.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self.loader)

    def on_epoch_begin(self) -> None:
        with self._lock:
            self._settle()  # Keras does not end an epoch that a callback stopped
            if (call := current_call()) is None:
                self._running, self._reader = True, None
                return
            self._check_sharing()
            if call.purpose == "fit":
                self._begin_training(call)
            else:
                self._begin_other(call)

    def on_epoch_end(self) -> None:
        with self._lock:
            if self._running and self._reader:
                self.loader.set_epoch(self._reader.start.epoch + 1)
            self._running, self._reader = False, None
            self._settle()

    def _settle(self) -> None:
        """Moves the loader past the epoch that has ended, unless the user has moved it meanwhile."""
        if self._move and self.loader._engine.cursor.upcoming == self._move[0]:
            self.loader._engine.cursor.move_to(self._move[1])
        self._move = None

    def _check_sharing(self) -> None:
        """Keras shares out batches by their numbers, which would give each process the same ones."""
        spread = keras.distribution.distribution()
        if getattr(spread, "auto_shard_dataset", False) and getattr(spread, "num_data_shards", 1) > 1:
            raise InvalidError(
                "Keras cannot share out a KerasDataset among processes. Pass auto_shard_dataset=False to the "
                "distribution, and rank= and world_size= to the KerasDataset."
            )
        if self.workers > 1 or self.use_multiprocessing:
            raise InvalidError("a KerasDataset reads ahead by itself. Leave workers and use_multiprocessing alone.")

    def _begin_training(self, call: Call) -> None:
        loader, batches, run = self.loader, len(self), self._runs.get(True)
        steps = call.fit.steps if call.fit else None
        if run is None or run.adapter() is not call.adapter:
            run = None
            self._runs.clear()
            # A mix that has a position goes on from there.
            if call.fit and call.fit.initial_epoch and batches and not loader._engine.cursor.upcoming.mix:
                # Keras cuts an epoch short where its iterator ends.
                epoch, within = divmod(call.fit.initial_epoch, -(-batches // (steps or batches)))
                start = loader._engine.cursor.upcoming.start_of(epoch)
                loader._engine.cursor.move_to(loader._engine.after(start, within * (steps or 0)))
        point = loader._engine.cursor.upcoming if steps else _whole(loader._engine.cursor.upcoming)
        if run and steps and point == self._left_at:
            point = run.reweigh(loader, point)
        else:
            run = self._runs[True] = _Run(weakref.ref(call.adapter), point, bool(steps), run.steps if run else 0)
        taken = min(steps or batches, batches - run.steps)
        run.steps = (run.steps + taken) % max(1, batches)
        self._left_at = loader._engine.after(point, taken)
        self._move = loader._engine.cursor.upcoming, self._left_at

    def _begin_other(self, call: Call) -> None:
        point, fit = _whole(self.loader._engine.cursor.upcoming), call.fit
        if fit and fit.initial_epoch and fit.data is not self:
            point = point.start_of(fit.epoch)
        self._runs[False] = _Run(weakref.ref(call.adapter), point, goes_on=False)
        if call.purpose != "build" and not (fit and fit.steps and fit.data is self):
            self._move = self.loader._engine.cursor.upcoming, point.next_epoch()

    def __getitem__(self, index: int) -> Any:
        batches = len(self)
        if not 0 <= (index := integer(index, "the number of a batch")) < batches:
            raise RangeError(f"batch {index} is out of range for {batches} batches.")
        engine = self.loader._engine
        if index and engine.reader.is_ragged and not engine.settings.functions and is_finding_shapes():
            return self._unlike_the_first()
        return self._take(index, batches)

    def _unlike_the_first(self) -> Any:
        """The first batch, longer on each axis that varies. The second may well be as long, above all in a bucket."""
        engine = self.loader._engine

        def longer(values: Any, field: Any) -> Any:
            return (
                np.pad(values, [(0, 0), *((0, int(size is None)) for size in field.shape)]) if field.shape else values
            )

        entries = engine.reader.entries
        fields = entries if engine.settings.output is None else arrange(engine.settings.output, entries)
        return keras.tree.map_structure_up_to(fields, longer, self._take(0, len(self)), fields)

    def _take(self, index: int, batches: int) -> Any:
        iterator = current_iterator()
        with self._lock:
            if iterator:
                adapter = iterator.f_locals["self"]
                for run in self._runs.values():
                    if run.adapter() is adapter:
                        return run.take(self.loader, iterator, batches)
            start = _whole(self.loader._engine.cursor.upcoming)
            if self._running:
                index = self._reader.taken % batches if self._reader else 0
            point = self.loader._engine.after(start, index)
            if not self._reader or self.loader._engine.after(self._reader.start, self._reader.taken) != point:
                self._reader = _Reader(self.loader, point)
            return self._reader.take()
