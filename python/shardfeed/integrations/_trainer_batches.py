"""What Hugging Face's Trainer iterates in place of its DataLoaders."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from accelerate.data_loader import DataLoaderStateMixin
from accelerate.state import GradientState

from shardfeed._loader.cursor import ResumePoint
from shardfeed._loader.loader import Loader

Arrange = Callable[[Mapping[str, Any]], dict[str, Any]]


class TrainingBatches:
    """One stream through all the loader's epochs, from which each epoch of the Trainer takes as many as it expects.

    The two kinds of epoch coincide until a run is resumed with other batches. The Trainer then counts its steps so far
    as if they had been of the new size, while the stream goes on from the sample that it had reached.
    """

    def __init__(self, loader: Loader, arrange: Arrange) -> None:
        self.loader, self.dataset, self._arrange = loader, loader.dataset, arrange
        self._stream = itertools.chain.from_iterable(itertools.repeat(loader))
        # Whether the loader stands where it should, and the batches that the Trainer counts as behind it in this epoch.
        self._is_placed, self.skipped = False, 0

    def __len__(self) -> int:
        return len(self.loader)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.loader.load_state_dict(state)
        self._is_placed = True

    def set_epoch(self, epoch: int) -> None:
        """Without a saved state, the Trainer's count is all that there is to go by."""
        if not self._is_placed:
            engine = self.loader._engine
            engine.cursor.move_to(engine.after(ResumePoint(epoch), self.skipped))
            self._is_placed = True

    def __iter__(self) -> Iterator[dict[str, Any]]:
        count = len(self) - self.skipped if self.loader._sampling.is_sized else None
        self.skipped = 0
        return map(self._arrange, itertools.islice(self._stream, count))


class EvaluationBatches(DataLoaderStateMixin):  # type: ignore[misc]
    """One pass. Accelerate learns from it which batch is the last, and cuts the repeats off what it gathers then."""

    _drop_last = False

    def __init__(self, loader: Loader, arrange: Arrange, ranks: int) -> None:
        self.loader, self.dataset, self._arrange = loader, loader.dataset, arrange
        self.gradient_state, self.total_batch_size = GradientState(), loader.batch_size * ranks
        # Of the latest batch.
        self.size = 0

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.begin()
        try:
            last = len(self.loader) - 1
            for step, batch in enumerate(self.loader):
                self.end_of_dataloader, self.size = step == last, len(next(iter(batch.values())))
                yield self._arrange(batch)
        finally:
            self.end()
