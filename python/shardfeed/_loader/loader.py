"""`Loader`: its arguments, and how passes follow one another."""

import inspect
import os
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal, Self

from shardfeed._batch import budget as _budget
from shardfeed._batch.buffers import Batch
from shardfeed._batch.reader import BatchReader
from shardfeed._batch.stream import Batches
from shardfeed._dataset.dataset import Dataset, warn_if_overridden
from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._fields import INDEX, VALID, Field, is_ragged, unit_bytes
from shardfeed._transforms.chains import Transforms
from shardfeed._transforms.shared_draws import check_rows
from shardfeed._util.arguments import choice, flag, integer, is_longer, parse_bytes, require_fields
from shardfeed._util.extras import import_extra
from shardfeed._util.text import brief
from shardfeed._util.warn import warn

from . import lightning
from .engine import Engine, Placement
from .output import arrange, output_names
from .ranks import current_rank, warn_if_one_of_many
from .report import Meter, Report
from .sampling import ResumePoint, Sampling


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
        drop_last, pad_last = flag(drop_last, "drop_last"), flag(pad_last, "pad_last")
        pin_memory = None if pin_memory is None else flag(pin_memory, "pin_memory")
        if drop_last and pad_last:
            raise InvalidError("drop_last and pad_last are two answers to one question. Pass one of them.")
        choice(to, "to", ("torch", "numpy"))
        choice(io, "io", ("auto", "mmap", "pread", "direct"))
        if to == "numpy" and (device is not None or pin_memory):
            raise InvalidError('device= and pin_memory= are for tensors. Leave them out, or use to="torch".')
        if (rank is None) != (world_size is None):
            raise InvalidError("pass both rank= and world_size=, or neither.")
        self._given_rank = None
        if world_size is not None:
            ranks = integer(world_size, "world_size", 1, 2**23)
            self._given_rank = integer(rank, "rank", 0, ranks - 1), ranks
        if to == "torch":
            import_extra("torch", "torch", 'A Loader without to="numpy"')
        if isinstance(weights, range) and is_longer(weights, len(dataset) + len(dataset._view.leaves)):
            raise InvalidError(f"weights is {weights!r}. Give one for each of the {len(dataset):,} samples.")

        tail = "drop" if drop_last else "pad" if pad_last else "even"
        self._dataset, self._to, self._device, self._pin_memory = dataset, to, device, pin_memory
        self._sampling = Sampling(dataset._view, batch_size, shuffle, seed, shuffle_window, tail, epoch_size, weights)
        self._recipe = (_copied(transforms), _copied(pad_value), flag(verify, "verify"))
        self._extras = {"index": flag(with_index, "with_index"), "valid": pad_last}
        self._output = output
        self._wishes = _budget.IoOptions(
            None if threads is None else integer(threads, "threads", 1, 1024),
            None if prefetch is None else integer(prefetch, "prefetch", 1, 65536),
            None if memory is None else parse_bytes(memory, "memory"),
            io,
        )
        # Where the next pass starts, and how far the latest has come, unless it has ended.
        self._upcoming, self._progress = ResumePoint(0), None
        self._prepare()
        check_rows(dataset._view, self._reader.shared)

    _progress: "_Progress | None"
    _loaded = ResumePoint(0)
    _warned_alone = False

    def _prepare(self) -> None:
        """Sets up all that is not pickled."""
        view = self._dataset._view
        self._reader = BatchReader(view, *self._recipe)
        if self._output is not None:
            if not (wanted := list(output_names(self._output))):
                raise InvalidError(f"output={self._output!r} names no field. Name some, or leave it out to get all.")
            require_fields(wanted, self._columns(), "output")
            # Fields that are left out are never read, and so do not count towards memory.
            if kept := [name for name in view.fields if name in wanted or f"{name}_lengths" in wanted]:
                self._reader = BatchReader(view, *self._recipe, only=kept)
        target = None
        if self._to == "torch":
            from .device import expected_target

            target = expected_target(self._device, self._pin_memory)
        self._budget = self._plan(Placement(*self._given_rank or (0, 1), target))
        self._meter = Meter(sum(map(view.sample_bytes, self._reader.fields)), self._sampling.shuffle is True)
        self._engine: Engine | None = None
        self._closed = False

    def _plan(self, setting: Placement, replaces: _budget.Budget | None = None) -> _budget.Budget:
        turns = self._sampling.order(setting.rank, setting.ranks).turns(())
        pattern = replace(self._sampling.pattern(setting.ranks), batch=min(self._sampling.batch, turns))
        if setting.target and setting.target.pinned:
            pattern = replace(pattern, pinned=True, copied=setting.target.streamed)
        return _budget.plan(self._reader, pattern, self._wishes, replaces)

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
        return {
            name: value for name, value in vars(self).items() if name not in ("_reader", "_budget", "_meter", "_engine")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._prepare()

    def _columns(self) -> dict[str, Field]:
        extras = {INDEX: (Field("int64"), self._extras["index"]), VALID: (Field("bool"), self._extras["valid"])}
        return dict(self._reader.columns()) | {name: field for name, (field, on) in extras.items() if on}

    def _rank(self) -> tuple[int, int]:
        if self._given_rank:
            return self._given_rank
        rank, ranks = current_rank()
        if ranks == 1 and not self._warned_alone:
            self._warned_alone = warn_if_one_of_many()
        return rank, ranks

    def _setting(self) -> Placement:
        if self._to == "numpy":
            return Placement(*self._rank(), None)
        from .device import current_target

        return Placement(*self._rank(), current_target(self._device, self._pin_memory))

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
        return self._sampling.batches_left(ResumePoint(0), *self._rank())

    def __iter__(self) -> Iterator[Any]:
        return _Pass(self)

    def set_epoch(self, epoch: int) -> None:
        """Picks the next pass's epoch. A loaded state keeps its position if this is its epoch."""
        if integer(epoch, "epoch", 0) != self._upcoming.epoch:
            self._upcoming = ResumePoint(int(epoch))
        self._progress = None

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed out: small, JSON-able, and the same on every rank."""
        return self._sampling.save(self._progress.point() if self._progress else self._upcoming)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a saved place. The batch size and the number of ranks may have changed."""
        if not isinstance(state, Mapping):
            raise WrongTypeError(f"this is not a state that Loader.state_dict made: {brief(state)}. Pass that dict.")
        point = self._sampling.load(state)
        if lightning.is_loading():  # it never asks past an epoch's last batch, and a hook may want to look at one
            point = self._sampling.after(point, 0, *self._rank())
        self._upcoming, self._loaded, self._progress = point, point, None

    def report(self) -> Report:
        """How fast the passes so far were, and what limited them."""
        return self._meter.report(self._budget)

    def close(self) -> None:
        """Stops the threads and frees the buffers. Batches already handed out stay valid."""
        self._closed = True
        if self._engine:
            self._engine.close()
        self._budget.resident.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(self, setting: Placement) -> Engine:
        if self._closed:
            raise InvalidError("the loader is closed. Make a new one.")
        if self._engine is None or self._engine.process != os.getpid() or self._engine.setting != setting:
            # Other loaders may have been made, and memory taken, since this one was.
            self._engine, self._budget = None, self._plan(setting, self._budget)
            order = self._sampling.order(setting.rank, setting.ranks)
            self._engine = Engine(setting, self._reader, order, self._budget, self._extras, self._meter.counters)
        return self._engine


_ARGUMENTS = frozenset(inspect.signature(Loader).parameters)


def _is_initialising(loader: Loader) -> bool:
    """Whether the caller of `__setattr__` is a subclass's `__init__`."""
    frame = inspect.currentframe()
    caller = frame and frame.f_back and frame.f_back.f_back
    return bool(caller and caller.f_code.co_name == "__init__" and caller.f_locals.get("self") is loader)


def _copied(argument: Any) -> Any:
    return dict(argument) if isinstance(argument, Mapping) else argument


class _Sampler:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        loader, loop = self._loader, lightning.resuming_loop()
        loader.set_epoch(epoch)
        if loop:
            loader._upcoming = lightning.resumed_point(loop, loader._sampling, loader._rank(), epoch, loader._loaded)


@dataclass
class _Progress:
    start: ResumePoint
    ranks: int
    turns: int = 0

    def point(self) -> ResumePoint:
        return self.start.after(self.ranks, self.turns)


class _Pass:
    """One epoch. It starts at the first `next`, because trainers make iterators that they never use.

    Given a `start`, it goes from there and leaves the loader's own place alone.
    """

    _setting: Placement

    def __init__(self, loader: Loader, start: ResumePoint | None = None) -> None:
        self._loader, self._start = loader, start
        self._lock, self._process = threading.Lock(), os.getpid()
        self._progress: _Progress | None = None
        self._batches: Batches | None = None
        self._left = 0
        self._clock = 0.0
        columns = loader._columns()
        self._ragged = [name for name, field in columns.items() if is_ragged(field)]
        self._fixed_bytes = sum(unit_bytes(field) for field in columns.values() if not is_ragged(field))

    def __iter__(self) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_process": 0, "_batches": None}

    def __next__(self) -> Any:
        if self._process != os.getpid():
            # Neither the threads that make batches nor one that held the lock are in this process.
            self._lock, self._process, self._batches = threading.Lock(), os.getpid(), None
        with self._lock:
            return self._next()

    def _begin(self) -> _Progress:
        loader = self._loader
        self._setting = loader._setting()
        order = loader._start(self._setting).order
        progress = self._progress = _Progress(self._start or loader._upcoming, self._setting.ranks)
        self._left = order.turns(progress.start.past)
        if not self._start:
            loader._progress = None
            if not self._left and progress.start.past:
                loader._upcoming = ResumePoint(progress.start.epoch + 1)
        return progress

    def _next(self) -> Any:
        asked, loader = perf_counter(), self._loader
        if (progress := self._progress) is None:
            progress, self._clock = self._begin(), asked
        if not self._left:
            if loader._progress is progress:
                loader._progress = None
            raise StopIteration

        # Whatever interrupts this drops the batches in flight, and the next call starts anew from `progress`.
        batches, self._batches = self._batches, None
        try:
            if batches is None or loader._closed:
                batches = loader._start(self._setting).batches(progress.point())
            batch = batches.take()
        except BaseException:
            if batches:
                batches.close()
            raise

        if (samples := loader._sampling.batch) > self._left:
            samples = self._left
        if loader._progress is not progress and not self._start:
            if not progress.turns:
                loader._upcoming = ResumePoint(progress.start.epoch + 1)
            loader._progress = progress
        progress.turns += samples
        self._left -= samples
        if self._left:
            self._batches = batches
        elif (engine := loader._engine) and engine.setting == self._setting:
            engine.guess.append((ResumePoint(progress.start.epoch + 1), batches))
        self._measure(batch, samples, asked)
        return batch if loader._output is None else arrange(loader._output, batch)

    def _measure(self, batch: Batch, samples: int, asked: float) -> None:
        meter, now = self._loader._meter, perf_counter()
        meter.samples += samples
        meter.bytes += samples * self._fixed_bytes
        for name in self._ragged:
            meter.bytes += sum(map(len, batch[name])) if isinstance(batch[name], list) else batch[name].nbytes
        meter.waited += now - asked
        meter.seconds += now - self._clock
        self._clock = now
        if now - asked > 0.001:
            meter.stalled(self._loader._budget)
