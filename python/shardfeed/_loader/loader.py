"""`Loader`: its arguments and methods. A subclass may have taken any other name, so new state belongs in the engine."""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

from shardfeed._dataset.dataset import Dataset, warn_if_overridden
from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._mapping.pickling import pickled
from shardfeed._transforms.chains import Transforms
from shardfeed._util.arguments import flag, integer
from shardfeed._util.keywords import explain_keywords
from shardfeed._util.text import brief, literal
from shardfeed._util.warn import warn
from shardfeed._view import View

from . import lightning
from .bucketing import bucketing_of
from .checks import check_rows
from .cursor import START, Cursor
from .engine import Engine
from .iterator import EpochIterator
from .listing import Listing
from .mixing import Mixing
from .report import Report
from .sampling import Sampling
from .settings import INSTEAD, parse_settings, parse_tail
from .upgrade import upgraded


class Loader:
    """Batches of a dataset, assembled ahead by Rust threads. Each pass over it is one epoch.

    A batch is a dict with a tensor for each field, and is yours for as long as you keep it. A ragged field is padded,
    and has its lengths beside it as "<name>_lengths". Strings come as lists.

    Args:
        dataset: An `sf.Dataset`, or a view of one.
        batch_size: The samples in a batch, on each rank. With `max_elements` it is their most, and may be left out.
        shuffle: True for a uniform shuffle. "block" is far faster for small samples that do not fit in memory.
        seed: With the epoch, it decides the order and the random transforms. torch's own seed plays no part.
        shuffle_window: The bytes that "block" mixes at a time, as a number or as text such as "1GiB".
        drop_last: Leave out the last batch unless it is full on every rank.
        pad_last: Fill the last batch with repeats. Every batch then has a bool "_valid", which is false for those.
        epoch_size: The samples in an epoch, over all ranks. Short epochs still cover all samples in turn.
        weights: Draw at random, by a weight for each sample or for each part of a `concat`. Needs shuffle=True.
        replacement: False interleaves the parts by their weights, under any shuffle, and no part repeats a sample
            before it has given all. Its state loads into a loader with other weights or parts.
        batch_sampler: An iterable of lists of indices, in place of `batch_size` and `shuffle`. It must be the same on
            every rank, and its batches are dealt out to them.
        bucket_by: The name of a ragged field. Each batch then has samples of like length in it, after the transforms.
        max_elements: With `bucket_by`, a batch has as many samples as fit in so many elements of that field, padded.
        transforms: By field, a transform such as `sf.RandomCrop` or a list of them. The fields of a tuple key share
            their random draws.
        map: A function from a sample, as a dict of NumPy arrays after the transforms, to a dict of arrays, tensors,
            numbers or strings. `random`, `numpy.random`, torch and `sf.rng()` are seeded for each call.
        map_batch: A function from a whole batch, as a dict, to the dict that takes its place.
        workers: The processes that run those two; by default about one for each core. 0 runs them on your thread.
        output: A field's name, or nested tuples and dicts of names, to get in place of the dict. It may name
            "<name>_mask", which is true where that ragged field is not padding.
        pad_value: What ragged fields are padded with: a number, or a dict by field.
        to: "torch" for tensors, or "numpy" for arrays.
        device: Where batches should arrive, such as "cuda". They are copied while you compute.
        pin_memory: Whether to pin batches. By default they are pinned if CUDA is in use.
        rank: This process's rank. By default it comes from torch.distributed, or from RANK and WORLD_SIZE.
        world_size: The number of ranks. Pass it together with `rank`.
        with_index: Add "_index", each sample's index in `dataset`.
        verify: Check all that is read against its checksums.
        threads: The threads that assemble batches. Like the arguments below, it changes only the speed.
        prefetch: The batches to make ahead.
        memory: The most that the loader may use, its share of the page cache included, such as "8GiB".
        io: "auto", or one way to read: "mmap", "pread", "direct" or "sweep".

    Example:
        >>> loader = sf.Loader(sf.Dataset("data.sf"), 100, shuffle=True, output=("x", "y"))
        >>> for epoch in range(2):
        ...     print([len(x) for x, y in loader])
        [100, 100, 100, 100, 100]
        [100, 100, 100, 100, 100]
    """

    @explain_keywords(INSTEAD)
    def __init__(
        self,
        dataset: Dataset,
        batch_size: int | None = None,
        *,
        shuffle: bool | Literal["block"] = False,
        seed: int = 0,
        shuffle_window: int | str = "1GiB",
        drop_last: bool = False,
        pad_last: bool = False,
        epoch_size: int | None = None,
        weights: Any = None,
        replacement: bool = True,
        batch_sampler: Iterable[Any] | None = None,
        bucket_by: str | None = None,
        max_elements: int | None = None,
        transforms: Transforms | None = None,
        map: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
        map_batch: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
        workers: int | None = None,
        output: Any = None,
        pad_value: Any = 0,
        to: Literal["torch", "numpy"] = "torch",
        device: Any = None,
        pin_memory: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        with_index: bool = False,
        verify: bool = False,
        threads: int | None = None,
        prefetch: int | None = None,
        memory: int | str | None = None,
        io: Literal["auto", "mmap", "pread", "direct", "sweep"] = "auto",
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise WrongTypeError(
                f"a Loader takes an sf.Dataset, not {type(dataset).__name__}. Use sf.Dataset(path) or sf.convert."
            )
        warn_if_overridden(dataset, "a Loader")
        given = dict(locals())
        tail, settings = parse_tail(drop_last, pad_last), parse_settings(given)
        self._dataset, view = dataset, dataset._view
        self._sampling = _choose_sampling(view, tail, given)
        self._engine = Engine(view, self._sampling, settings, Cursor())
        check_rows(view, self._engine.reader.shared_draws)
        if settings.functions and workers != 0:
            pickled(settings.functions)

    if not TYPE_CHECKING:  # a type checker would take any name for an attribute

        def __setattr__(self, name: str, value: Any) -> None:
            # A subclass may keep the arguments for its own use, in its `__init__` or in properties.
            if name in _ARGUMENTS and getattr(type(self), name, None) is getattr(Loader, name, None):
                if name not in ("dataset", "batch_size") and _is_initialising(self):
                    return super().__setattr__(name, value)
                remedy = f"Make a new one with {name}=, and give it set_epoch or load_state_dict to go on from here."
                warn(
                    f"assigning to loader.{name} has no effect: a loader's arguments are fixed when it is made. "
                    + ("Call set_weights." if name == "weights" else remedy)
                )
                if hasattr(Loader, name):
                    return None
            return super().__setattr__(name, value)

    def __repr__(self) -> str:
        arguments = self._sampling.arguments() | self._engine.settings.arguments()
        shown = [f"{name}={literal(value)}" for name, value in arguments.items() if value is not None]
        return f"{type(self).__name__}({self._dataset!r}, {', '.join(shown)})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_engine": {"settings": self._engine.settings, "cursor": self._engine.cursor}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgraded(state)
        vars(self).update(state)
        # The cursor is copied so that a shallow copy of a loader goes its own way.
        settings, cursor = state["_engine"]["settings"], copy.copy(state["_engine"]["cursor"])
        self._engine = Engine(self._dataset._view, self._sampling, settings, cursor)

    @property
    def dataset(self) -> Dataset:
        """The dataset that the loader was made with."""
        return self._dataset

    @property
    def batch_size(self) -> Any:
        """Samples in a batch, on each rank. It is None if the loader was made without one."""
        return self._sampling.batch_size

    @property
    def sampler(self) -> "_Sampler":
        """For trainers that call `loader.sampler.set_epoch`."""
        return _Sampler(self)

    @property
    def batch_sampler(self) -> Any:
        """The one that the loader was made with, or None."""
        return self._sampling.batch_sampler

    def __len__(self) -> int:
        """Batches in a whole epoch. It is the same on every rank."""
        if not self._sampling.is_sized:
            raise WrongTypeError("the loader has no length, because its batch_sampler has none.")
        return self._engine.batches_left(START)

    def __iter__(self) -> Iterator[Any]:
        return EpochIterator(self)

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the next pass's epoch. Without this call, each pass takes the one after the last.

        A loaded state keeps its position if this is its epoch.

        Example:
            >>> loader = sf.Loader(sf.Dataset("data.sf"), 100, shuffle=True)
            >>> loader.set_epoch(7)
            >>> loader.state_dict()["epoch"]
            7
        """
        self._engine.set_epoch(integer(epoch, "epoch", 0))

    def set_weights(self, weights: Any) -> None:
        """Gives the loader other `weights`, from the next pass on. Call it on every rank.

        Under `replacement=False`, each part goes on where it stood, also after a pass that was left early.

        Example:
            >>> parts = sf.Dataset("data.sf").split([400, 100], shuffle=False)
            >>> loader = sf.Loader(sf.concat(parts), 100, shuffle=True, weights=[1, 1], replacement=False, with_index=True)
            >>> loader.set_weights([9, 1])
            >>> int((next(iter(loader))["_index"] < 400).sum())
            90
        """
        self._sampling = self._engine.sampling = self._sampling.with_weights(weights)

    def state_dict(self) -> dict[str, Any]:
        """Returns the point after the last batch handed out, as a small dict for JSON. It is the same on every rank.

        Example:
            >>> loader = sf.Loader(sf.Dataset("data.sf"), 100, shuffle=True)
            >>> batch = next(iter(loader))
            >>> text = json.dumps(loader.state_dict())
        """
        return self._engine.save()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a `state` that `state_dict` gave, without replaying anything.

        The batch size and the number of ranks may have changed. A state from other data or other sampling is refused.

        Example:
            >>> dataset = sf.Dataset("data.sf")
            >>> first, second = sf.Loader(dataset, 100, shuffle=True), sf.Loader(dataset, 250, shuffle=True)
            >>> batch = next(iter(first))
            >>> second.load_state_dict(first.state_dict())
            >>> [len(batch["y"]) for batch in second]
            [250, 150]
        """
        if not isinstance(state, Mapping):
            raise WrongTypeError(f"this is not a state that Loader.state_dict made: {brief(state)}. Pass that dict.")
        point = self._sampling.load(state)
        self._sampling.announce(point.epoch)
        self._engine.cursor.load(lightning.loaded_point(self._engine, point))

    def report(self) -> Report:
        """Returns how fast the passes so far were, and what limited them. Print it, or read its attributes.

        Example:
            >>> loader = sf.Loader(sf.Dataset("data.sf"), 100)
            >>> batches = list(loader)
            >>> loader.report().samples
            500
        """
        return self._engine.meter.report(self._engine.budget)

    def close(self) -> None:
        """Ends the threads and workers, as the end of a `with` does. Batches already handed out stay valid.

        Example:
            >>> loader = sf.Loader(sf.Dataset("data.sf"), 100)
            >>> batch = next(iter(loader))
            >>> loader.close()
        """
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


_ARGUMENTS = frozenset(inspect.signature(Loader).parameters)


def _choose_sampling(view: View, tail: str, given: Mapping[str, Any]) -> Sampling:
    """`given` has the arguments of `Loader`."""
    replaces = flag(given["replacement"], "replacement")
    if given["batch_sampler"] is not None:
        others = ("batch_size", "epoch_size", "weights", "bucket_by", "max_elements")
        set_too = [name for name in others if given[name] is not None]
        if set_too := set_too + ["shuffle"] * bool(given["shuffle"]) + ["replacement"] * (not replaces):
            raise InvalidError(f"batch_sampler= decides each batch, so leave out {' and '.join(set_too)}.")
        return Listing(view, given["batch_sampler"], given["seed"], tail)
    if given["max_elements"] is not None and given["bucket_by"] is None:
        raise InvalidError("max_elements counts the elements of one ragged field. Name it with bucket_by=.")
    if given["batch_size"] is None and given["max_elements"] is None:
        raise WrongTypeError("a Loader needs a batch_size, as in sf.Loader(dataset, 64), or a batch_sampler=.")
    if given["bucket_by"] is not None:
        return bucketing_of(view, tail, given, replaces=replaces)
    batch, shuffle, seed, window = (given[name] for name in ("batch_size", "shuffle", "seed", "shuffle_window"))
    return (Sampling if replaces else Mixing)(
        view, batch, shuffle, seed, window, tail, given["epoch_size"], given["weights"]
    )


def _is_initialising(loader: Loader) -> bool:
    """Whether the caller of `__setattr__` is a subclass's `__init__`."""
    frame = inspect.currentframe()
    caller = frame and frame.f_back and frame.f_back.f_back
    return bool(caller and caller.f_code.co_name == "__init__" and caller.f_locals.get("self") is loader)


class _Sampler:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        lightning.set_epoch(self._loader, epoch)
