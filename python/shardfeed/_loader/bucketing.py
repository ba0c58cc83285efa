"""`bucket_by=`: batches of samples of like length. Rust sorts the samples, and says which come in each step."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardfeed import _native
from shardfeed._batch.reader import BatchReader
from shardfeed._batch.rows import length_chunks, sources_of
from shardfeed._batch.schedule import IndexList, Order
from shardfeed._errors import InvalidError
from shardfeed._fields import describe, is_string
from shardfeed._transforms.chains import Transforms
from shardfeed._util.arguments import choice, integer, require_fields
from shardfeed._util.cached import cached_property
from shardfeed._util.text import printable, quote
from shardfeed._view import View

from .cursor import Batching, ResumePoint
from .listed import ListedSampling, ListedSteps
from .sampling import LARGEST_BATCH, FindRank, Steps

NO_LIMIT = 2**62


def bucketing_of(view: View, tail: str, given: Mapping[str, Any], *, replaces: bool) -> "Bucketing":
    """`given` has the arguments of `sf.Loader`."""
    if given["weights"] is not None or not replaces:
        clash = "weights= or replacement=False", "Repeat samples in the dataset, as in sf.concat([large, small, small])"
    elif given["epoch_size"] is not None:
        clash = "epoch_size=", "Stop after a number of steps, and go on from state_dict()"
    elif isinstance(given["shuffle"], str) and given["shuffle"] == "block":
        clash = 'shuffle="block"', 'Use shuffle=True, or ds.pack(whole=True), which works with "block"'
    else:
        names = "bucket_by", "transforms", "batch_size", "max_elements", "shuffle", "seed"
        return Bucketing(view, *map(given.get, names), tail=tail)  # type: ignore[arg-type]
    raise InvalidError(
        f"bucket_by gives each sample once in an epoch, beside others from anywhere, so it cannot go with {clash[0]}. "
        f"{clash[1]}."
    )


class Bucketing(ListedSampling):
    """Lengths are those after the `transforms`."""

    _MADE_WITH = "bucket_by="

    def __init__(
        self,
        view: View,
        name: str,
        transforms: Transforms | None,
        batch_size: int | None,
        max_elements: int | None,
        shuffle: Any,
        seed: int,
        *,
        tail: str,
    ) -> None:
        require_fields([name], view.fields, "bucket_by")
        self._view, self._name = view, name
        self._transforms = dict(transforms) if isinstance(transforms, Mapping) else transforms
        self._batch_size = None if batch_size is None else integer(batch_size, "batch_size", 1, LARGEST_BATCH)
        self._max_elements = None if max_elements is None else integer(max_elements, "max_elements", 1)
        field = self._reader().fields[name]
        if not is_string(field) and field.shape.count(None) != 1:
            remedy = "Leave bucket_by out, or give the crop keep_short=True"
            if None in field.shape:
                remedy = "Crop or resize the other axes, or group the samples with a batch_sampler"
            raise InvalidError(
                f"bucket_by needs a field that varies on one axis, and after any transforms {quote(name)} is "
                f"{describe(field)}. {remedy}."
            )
        # The elements for each unit of length.
        self._width = math.prod(size or 1 for size in field.shape)
        room = self._max_elements // self._width if self._max_elements else NO_LIMIT
        self._batching = Batching(self._batch_size or LARGEST_BATCH, max(1, room), tail)
        super().__init__(view, shuffle, seed, tail)
        if self._buckets.longest > room:
            raise self._too_long(
                room, 0 if is_string(field) else field.shape.index(None), can_crop=not is_string(field)
            )

    def _reader(self) -> BatchReader:
        return BatchReader(self._view, self._transforms, only=[self._name])

    def _too_long(self, room: int, axis: int, *, can_crop: bool) -> InvalidError:
        name = self._name
        indices, lengths = next(each for each in length_chunks(self._reader()) if each[1][name].max() > room)
        at = int(np.argmax(lengths[name] > room))
        is_one_of_many = sum(None in field.shape for field in self._view.fields.values()) > 1
        aligned = " (under a tuple key, if other fields must stay aligned)" * is_one_of_many
        crop = f"cut such samples with transforms={{{quote(name)}: sf.RandomCrop({room}, {axis}, keep_short=True)}}{aligned}, "
        return InvalidError(
            f"sample {indices[at]}, from {printable(sources_of(self._view, indices[[at]])[0])}, has "
            f"{lengths[name][at, 0] * self._width:,} elements in {quote(name)}, which is more than "
            f"max_elements={self._max_elements:_}. Raise that to {self._buckets.longest * self._width:_}, "
            f"{crop * can_crop}or leave them out with ds.subset(ds.lengths({quote(name)}) <= {room})."
        )

    @cached_property
    def _buckets(self) -> _native.Buckets:
        return _native.Buckets(self._reader().native)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_buckets"}

    def with_weights(self, weights: Any) -> Any:
        raise InvalidError("a loader with bucket_by has no weights. Make a new one on a subset that repeats samples.")

    @property
    def batch_size(self) -> int | None:
        return self._batch_size

    @property
    def full_size(self) -> int | None:
        return None if self._max_elements else super().full_size

    def order(self, rank: int, ranks: int) -> Order:
        """Its batches are listed, so it only tells the budget how large one of samples of the mean length is."""
        typical = self._batching.room * len(self._view) // max(1, self._buckets.total)
        return super().order(rank, ranks)._replace(batch=max(1, min(self._batching.batch, typical)))

    def _batchings(self, point: ResumePoint) -> list[Batching]:
        """One for each entry of its `past`."""
        return [*point.batchings, *[self._batching] * (len(point.past) - len(point.batchings))]

    def _epoch(self, point: ResumePoint, ranks: int) -> tuple[_native.BucketEpoch, int]:
        """The steps that this point is among, and the number of the next. Each change of the batches cuts them anew."""
        batchings = self._batchings(point)
        stages = [((count, batching), steps) for (count, steps), batching in zip(point.past, batchings, strict=True)]
        if not stages or stages[-1][0] != (ranks, self._batching):
            stages.append(((ranks, self._batching), 0))
        first, *later = (_native.Batching(ranks=count, **batching._asdict()) for (count, batching), _ in stages)
        epoch = self._buckets.epoch(self._seed if self.shuffle else None, point.epoch, first)
        for (_, steps), cut in zip(stages, later, strict=False):
            epoch = epoch.after(steps, cut)
        return epoch, stages[-1][1]

    def steps(self, point: ResumePoint, rank: int, ranks: int) -> Steps:
        return ListedSteps(self, _Dealer(*self._epoch(point, ranks), rank), self.order(rank, ranks))

    def _turns(self, point: ResumePoint, rank: int, ranks: int) -> int:
        epoch, step = self._epoch(point, ranks)
        return max(0, epoch.steps - step)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"bucket_by": self._name, "max_elements": self._max_elements}

    def _own_settings(self) -> dict[str, Any]:
        return {"shuffle": self.shuffle, "bucket_by": self._name, "total_length": self._buckets.total}

    def save(self, point: ResumePoint, find_rank: FindRank) -> dict[str, Any]:
        return {
            **self._settings,
            "layout": self._layout,
            "epoch": point.epoch,
            "taken": [list(each) for each in point.past],
            # As text, since some readers of JSON round large integers.
            "batchings": [" ".join(map(str, each)) for each in self._batchings(point)],
        }

    def _point_of(self, state: Mapping[str, Any]) -> ResumePoint:
        point, batchings = super()._point_of(state), []
        for (batch, room, tail), _ in zip((each.split() for each in state["batchings"]), point.past, strict=True):
            choice(tail, "tail", ("even", "drop", "pad"))
            batchings.append(
                Batching(integer(int(batch), "batch", 1, LARGEST_BATCH), integer(int(room), "room", 1), tail)
            )
        while batchings[-1:] == [self._batching]:
            batchings.pop()
        return point._replace(batchings=tuple(batchings))


class _Dealer:
    generators = contextlib.nullcontext()
    checksum = None

    def __init__(self, epoch: _native.BucketEpoch, step: int, rank: int) -> None:
        self._batches = (epoch.batch(number, rank) for number in range(step, epoch.steps))

    def deal(self) -> IndexList | None:
        batch = next(self._batches, None)
        return batch and IndexList(np.frombuffer(batch.indices, np.uint64), batch.position, batch.own)
