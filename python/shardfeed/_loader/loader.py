"""`Loader`: the interface to an engine, which makes batches, and a cursor, which says where the next epoch starts."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

from shardfeed._dataset.dataset import Dataset, warn_if_overridden
from shardfeed._errors import WrongTypeError
from shardfeed._transforms.chains import Transforms
from shardfeed._util.arguments import integer
from shardfeed._util.text import brief
from shardfeed._util.warn import warn

from . import lightning
from .checks import check_rows
from .cursor import START, Cursor
from .engine import Engine
from .iterator import EpochIterator
from .report import Report
from .sampling import Sampling
from .settings import parse_settings, parse_tail
from .upgrade import upgraded


class Loader:
    """Batches of a dataset, assembled ahead by Rust threads. Each pass over it is one epoch.

    A batch is the caller's for as long as any reference to it lives. docs/api.md describes the arguments.
    """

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
        tail, self._settings = parse_tail(drop_last, pad_last), parse_settings(locals())
        self._dataset, view = dataset, dataset._view
        self._sampling = Sampling(view, batch_size, shuffle, seed, shuffle_window, tail, epoch_size, weights)
        self._cursor, self._engine = Cursor(), Engine(view, self._sampling, self._settings)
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

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_engine"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgraded(state))
        self._cursor = copy.copy(self._cursor)  # a shallow copy of a loader goes its own way
        self._engine = Engine(self._dataset._view, self._sampling, self._settings)

    @property
    def dataset(self) -> Dataset:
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
        """Picks the next pass's epoch. A loaded state keeps its position if this is its epoch."""
        self._cursor.set_epoch(integer(epoch, "epoch", 0))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed out: small, JSON-able, and the same on every rank."""
        return self._sampling.save(self._cursor.point())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a saved place. The batch size and the number of ranks may have changed."""
        if not isinstance(state, Mapping):
            raise WrongTypeError(f"this is not a state that Loader.state_dict made: {brief(state)}. Pass that dict.")
        point = self._sampling.load(state)
        if lightning.is_loading():  # it never asks past an epoch's last batch, and a hook may want to look at one
            point = self._engine.after(point, 0)
        self._cursor.load(point)

    def report(self) -> Report:
        """How fast the passes so far were, and what limited them."""
        return self._engine.meter.report(self._engine.budget)

    def close(self) -> None:
        """Stops the threads and frees the buffers. Batches already handed out stay valid."""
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
            loader._cursor.move_to(lightning.resumed_point(loop, loader._engine, epoch, loader._cursor.loaded))
