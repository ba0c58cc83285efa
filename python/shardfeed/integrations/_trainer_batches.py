"""What Hugging Face's Trainer iterates in place of its DataLoaders."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from accelerate.data_loader import DataLoaderStateMixin
from accelerate.state import GradientState

from shardfeed._loader.cursor import ResumePoint
from shardfeed._loader.loader import Loader
from shardfeed._util.warn import warn

Arrange = Callable[[Mapping[str, Any]], dict[str, Any]]


class TrainingBatches:
    """One stream through all the loader's epochs, from which each epoch of the Trainer takes as many as it expects.

    The two kinds of epoch coincide until a run is resumed with other batches. The Trainer then counts its steps so far
    as if they had been of the new size, while the stream goes on from the sample that it had reached.
    """

    def __init__(self, loader: Loader, arrange: Arrange) -> None:
        self.loader, self.dataset, self._arrange = loader, loader.dataset, arrange
        self._stream = itertools.chain.from_iterable(itertools.repeat(loader))
        self._has_state = self._has_begun = False
        # The batches that the Trainer counts as behind it in this epoch.
        self.skipped = 0

    def __len__(self) -> int:
        return len(self.loader)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.loader.load_state_dict(state)
        self._has_state = True

    def set_epoch(self, epoch: int) -> None:
        """Only the first call counts. Without a saved state, the Trainer's count is all that there is to go by."""
        if self._has_begun:
            return
        self._has_begun, engine = True, self.loader._engine
        counted = engine.after(ResumePoint(epoch), self.skipped)
        if not self._has_state:
            return engine.cursor.move_to(counted)
        saved = engine.after(engine.cursor.upcoming, 0)
        if saved.epoch != counted.epoch or engine.batches_left(saved) != engine.batches_left(counted):
            warn(
                "the checkpoint is from other batches, ranks or accumulation steps. The data goes on where it stood, but "
                "the Trainer counts the steps so far at the new size, so the run will end earlier or later in the data. "
                "To train on as much as planned, keep the samples in a step the same, or set max_steps."
            )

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
