"""`Loader`: its arguments and methods. A subclass may have taken any other name, so new state belongs in the engine."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

from shardfeed._dataset.dataset import Dataset, warn_if_overridden
from shardfeed._errors import WrongTypeError
from shardfeed._transforms.chains import Transforms
from shardfeed._util.arguments import integer
from shardfeed._util.keywords import explain_keywords
from shardfeed._util.text import brief, literal
from shardfeed._util.warn import warn

from . import lightning
from .checks import check_rows
from .cursor import START, Cursor
from .engine import Engine
from .iterator import EpochIterator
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
        batch_size: The samples in a batch, on each rank.
        shuffle: True for a uniform shuffle. "block" is far faster for small samples that do not fit in memory.
        seed: With the epoch, it decides the order and the random transforms. torch's own seed plays no part.
        shuffle_window: The bytes that "block" mixes at a time, as a number or as text such as "1GiB".
        drop_last: Leave out the last batch unless it is full on every rank.
        pad_last: Fill the last batch with repeats. Every batch then has a bool "_valid", which is false for those.
        epoch_size: The samples in an epoch, over all ranks. Short epochs still cover all samples in turn.
        weights: Draw with replacement, by a weight for each sample or for each part of a `concat`. Needs shuffle=True.
        transforms: By field, a transform such as `sf.RandomCrop` or a list of them. The fields of a tuple key share
            their random draws.
        output: A field's name, or nested tuples and dicts of names, to get in place of the dict. Others are not read.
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
        io: "auto", or one way to read: "mmap", "pread" or "direct".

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
        batch_size: int,
        *,
        shuffle: bool | Literal["block"] = False,
        seed: int = 0,
        shuffle_window: int | str = "1GiB",
        drop_last: bool = False,
        pad_last: bool = False,
        epoch_size: int | None = None,
        weights: Any = None,
        transforms: Transforms | None = None,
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
        io: Literal["auto", "mmap", "pread", "direct"] = "auto",
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise WrongTypeError(
                f"a Loader takes an sf.Dataset, not {type(dataset).__name__}. Use sf.Dataset(path) or sf.convert."
            )
        warn_if_overridden(dataset, "a Loader")
        tail, settings = parse_tail(drop_last, pad_last), parse_settings(locals())
        self._dataset, view = dataset, dataset._view
        self._sampling = Sampling(view, batch_size, shuffle, seed, shuffle_window, tail, epoch_size, weights)
        self._engine = Engine(view, self._sampling, settings, Cursor())
        check_rows(view, self._engine.reader.shared_draws)

    if not TYPE_CHECKING:  # a type checker would take any name for an attribute

        def __setattr__(self, name: str, value: Any) -> None:
            # A subclass may keep the arguments for its own use, in its `__init__` or in properties.
            if name in _ARGUMENTS and getattr(type(self), name, None) is getattr(Loader, name, None):
                if name not in ("dataset", "batch_size") and _is_initialising(self):
                    return super().__setattr__(name, value)
                warn(
                    f"assigning to loader.{name} has no effect: a loader's arguments are fixed when it is made. "
                    f"Make a new one with {name}=, and give it set_epoch or load_state_dict to go on from here."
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
    def batch_size(self) -> int:
        """Samples in a batch, on each rank."""
        return self._sampling.batch

    @property
    def sampler(self) -> "_Sampler":
        """For trainers that call `loader.sampler.set_epoch`."""
        return _Sampler(self)

    @property
    def batch_sampler(self) -> None:
        """None. Lightning reads this from any evaluation loader that has a `sampler`."""
        return None

    def __len__(self) -> int:
        """Batches in a whole epoch. It is the same on every rank."""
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
        self._engine.cursor.set_epoch(integer(epoch, "epoch", 0))

    def state_dict(self) -> dict[str, Any]:
        """Returns the point after the last batch handed out, as a small dict for JSON. It is the same on every rank.

        Example:
            >>> loader = sf.Loader(sf.Dataset("data.sf"), 100, shuffle=True)
            >>> batch = next(iter(loader))
            >>> text = json.dumps(loader.state_dict())
        """
        return self._sampling.save(self._engine.cursor.point())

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
        if lightning.is_loading():  # it never asks past an epoch's last batch, and a hook may want to look at one
            point = self._engine.after(point, 0)
        self._engine.cursor.load(point)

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
        """Stops the threads and frees the buffers, as the end of a `with` does. Batches already handed out stay valid.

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


def _is_initialising(loader: Loader) -> bool:
    """Whether the caller of `__setattr__` is a subclass's `__init__`."""
    frame = inspect.currentframe()
    caller = frame and frame.f_back and frame.f_back.f_back
    return bool(caller and caller.f_code.co_name == "__init__" and caller.f_locals.get("self") is loader)


class _Sampler:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        loader, loop = self._loader, lightning.resuming_loop()
        loader.set_epoch(epoch)
        if loop:
            loader._engine.cursor.move_to(
                lightning.resumed_point(loop, loader._engine, epoch, loader._engine.cursor.loaded)
            )
