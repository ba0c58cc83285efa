"""Keras 3, on any backend."""

from collections.abc import Iterator
from typing import Any

import keras

from .._dataset import Dataset
from .._errors import RangeError
from ._batches import numpy_loader

__all__ = ["KerasDataset"]


class KerasDataset(keras.utils.PyDataset):  # type: ignore[misc]
    """Batches for `fit`, `evaluate` and `predict`. `output` is `(inputs, targets)`; the rest goes to `sf.Loader`.

    Keras shuffles the numbers of the batches that it asks for. The loader has its own order, so while an epoch runs,
    each request gets the next batch whatever its number. Outside an epoch, numbers are honoured.
    """

    def __init__(self, dataset: Dataset, batch_size: int, *, output: Any, **options: Any) -> None:
        super().__init__()
        self.loader = numpy_loader(dataset, batch_size, output, options)
        self._batches: Iterator[Any] = iter(())
        self._epoch = self._taken = 0
        self._running = False

    def __len__(self) -> int:
        return len(self.loader)

    def on_epoch_begin(self) -> None:
        self._running, self._taken = True, 0

    def on_epoch_end(self) -> None:
        self._epoch += self._running and self._taken > 0
        self._running, self._taken = False, 0

    def __getitem__(self, index: int) -> Any:
        if not 0 <= index < len(self):
            raise RangeError(f"batch {index} is out of range for {len(self)} batches.")
        wanted = self._taken % len(self) if self._running else index
        if not 0 < self._taken <= wanted:
            self.loader.set_epoch(self._epoch)
            self._batches, self._taken = iter(self.loader), 0
        while self._taken <= wanted:
            batch = next(self._batches)
            self._taken += 1
        return batch
