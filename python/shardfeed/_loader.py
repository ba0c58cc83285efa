"""`Loader`: its arguments, and how passes follow one another."""

import copy
import os
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Literal, Self

from . import _budget, _ranks
from ._dataset import Dataset
from ._errors import InvalidError, WrongTypeError
from ._feed import Batch, Feed, Transforms
from ._fields import INDEX, VALID, Field, is_ragged, unit_bytes
from ._report import Meter, Report
from ._sampling import Place, Sampling
from ._stream import Batches, Stream, pooled_arrays
from ._text import choice, integer, optional, parse_bytes, require_fields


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
            optional("torch", "torch", 'A Loader without to="numpy"')
            if device is not None:
                from ._deliver import check_device

                check_device(device)

        tail = "drop" if drop_last else "pad" if pad_last else "even"
        self._dataset, self._to, self._device, self._pin_memory = dataset, to, device, pin_memory
        self._sampling = Sampling(dataset._view, batch_size, shuffle, seed, shuffle_window, tail, epoch_size, weights)
        self._recipe = (copy.copy(transforms), pad_value, bool(verify))
        self._extras = {"index": bool(with_index), "valid": bool(pad_last)}
        self._output = output
        self._wishes = _budget.Wishes(
            None if threads is None else integer(threads, "threads", 1, 1024),
            None if prefetch is None else integer(prefetch, "prefetch", 1, 65536),
            None if memory is None else parse_bytes(memory, "memory"),
            io,
        )
        # Where the next pass starts, and how far the latest has come, unless it has ended.
        self._upcoming, self._progress = Place(0), None
        self._prepare()

    _progress: "_Progress | None"

    def _prepare(self) -> None:
        """Sets up all that is not pickled."""
        view = self._dataset._view
        self._feed = Feed(view, *self._recipe)
        if self._output is not None:
            wanted = list(_names(self._output))
            require_fields(wanted, self._columns(), "output")
            # Fields that are left out are never read, and so do not count towards memory.
            if kept := [name for name in view.fields if name in wanted or f"{name}_lengths" in wanted]:
                self._feed = Feed(view, *self._recipe, only=kept)
        self._budget = _budget.plan(
            self._feed, self._sampling.pattern(self._given_rank[1] if self._given_rank else 1), self._wishes
        )
        self._meter = Meter(sum(map(view.sample_bytes, self._feed.fields)), self._sampling.shuffle is True)
        self._engine: _Engine | None = None
        self._closed = False

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_feed", "_budget", "_meter", "_engine")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._prepare()

    def _columns(self) -> dict[str, Field]:
        extras = {INDEX: (Field("int64"), self._extras["index"]), VALID: (Field("bool"), self._extras["valid"])}
        return dict(self._feed.columns()) | {name: field for name, (field, on) in extras.items() if on}

    def _rank(self) -> tuple[int, int]:
        # A process that was forked to be a rank must not keep its parent's.
        if self._engine and self._engine.process == os.getpid():
            return self._engine.rank
        return self._given_rank or _ranks.detect()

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

    def __len__(self) -> int:
        """Batches in a whole epoch. It is the same on every rank."""
        return -(-self._sampling.order(*self._rank()).turns(()) // self.batch_size)

    def __iter__(self) -> Iterator[Any]:
        return _Pass(self)

    def set_epoch(self, epoch: int) -> None:
        """Picks the next pass's epoch. A loaded state keeps its position if this is its epoch."""
        if integer(epoch, "epoch", 0) != self._upcoming.epoch:
            self._upcoming = Place(int(epoch))
        self._progress = None

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed out: small, JSON-able, and the same on every rank."""
        return self._sampling.save(self._progress.place() if self._progress else self._upcoming)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a saved place. The batch size and the number of ranks may have changed."""
        self._upcoming, self._progress = self._sampling.load(state), None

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

    def _start(self) -> "_Engine":
        if self._closed:
            raise InvalidError("the loader is closed. Make a new one.")
        if self._engine is None or self._engine.process != os.getpid():
            rank = self._rank()
            # Other loaders may have been made, and memory taken, since this one was.
            self._budget = _budget.plan(self._feed, self._sampling.pattern(rank[1]), self._wishes, self._budget)
            self._engine = _Engine(self, rank)
        return self._engine


class _Sampler:
    def __init__(self, loader: Loader) -> None:
        self.set_epoch = loader.set_epoch


def _names(output: Any) -> Iterator[Any]:
    if isinstance(output, tuple | list | dict):
        for part in output.values() if isinstance(output, dict) else output:
            yield from _names(part)
    else:
        yield output


def arrange(output: Any, batch: Mapping[str, Any]) -> Any:
    """Puts a batch's entries where `output` has their names."""
    if isinstance(output, str):
        return batch[output]
    if isinstance(output, dict):
        return {key: arrange(part, batch) for key, part in output.items()}
    return tuple([arrange(part, batch) for part in output])


class _Engine:
    """What a loader sets up at first use, in each process. It does not refer to the loader, so both can be freed."""

    def __init__(self, loader: Loader, rank: tuple[int, int]) -> None:
        self.process, self.rank, self.order = os.getpid(), rank, loader._sampling.order(*rank)
        self._feed, self._budget, self._extras, self._counters = (
            loader._feed,
            loader._budget,
            loader._extras,
            loader._meter.counters,
        )
        self._delivery = None
        if loader._to == "torch":
            from ._deliver import Delivery

            self._delivery = Delivery(loader._device, loader._pin_memory, self._budget.spare)
        self._allocate = self._delivery.allocate if self._delivery else pooled_arrays(self._budget.spare)
        self._open: weakref.WeakSet[Batches] = weakref.WeakSet()
        # A finished pass leaves its batches running, on the guess that the next epoch comes next.
        self.guess: list[tuple[Place, Batches]] = []

    def batches(self, place: Place) -> Batches:
        while self.guess:
            guessed, batches = self.guess.pop()
            if guessed == place:
                return batches
            batches.close()
        stream = Stream(self._feed, self.order, place, self._budget, self._allocate, self._counters, **self._extras)
        batches = self._delivery.wrap(stream) if self._delivery else stream
        self._open.add(batches)
        return batches

    def close(self) -> None:
        for batches in list(self._open):
            batches.close()
        self.guess.clear()
        self._delivery, self._allocate = None, pooled_arrays(0)


@dataclass
class _Progress:
    start: Place
    ranks: int
    turns: int = 0

    def place(self) -> Place:
        return self.start.after(self.ranks, self.turns)


class _Pass:
    """One epoch. It starts at the first `next`, because trainers make iterators that they never use."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._progress: _Progress | None = None
        self._batches: Batches | None = None
        self._left = self._process = 0
        self._clock = 0.0
        columns = loader._columns()
        self._ragged = [name for name, field in columns.items() if is_ragged(field)]
        self._fixed_bytes = sum(unit_bytes(field) for field in columns.values() if not is_ragged(field))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        asked, loader = perf_counter(), self._loader
        if (progress := self._progress) is None:
            engine = loader._start()
            progress = self._progress = _Progress(loader._upcoming, engine.rank[1])
            loader._progress = None
            self._left, self._clock = engine.order.turns(progress.start.past), asked
            if not self._left and progress.start.past:
                loader._upcoming = Place(progress.start.epoch + 1)
        if not self._left:
            if loader._progress is progress:
                loader._progress = None
            raise StopIteration

        # Whatever interrupts this drops the batches in flight, and the next call starts anew from `progress`.
        batches, self._batches = self._batches, None
        try:
            if batches is None or loader._closed or self._process != os.getpid():
                batches, self._process = loader._start().batches(progress.place()), os.getpid()
            batch = batches.take()
        except BaseException:
            if batches:
                batches.close()
            raise

        samples = min(self._left, loader._sampling.batch)
        if not progress.turns:
            loader._upcoming = Place(progress.start.epoch + 1)
        progress.turns += samples
        loader._progress = progress
        self._left -= samples
        if self._left:
            self._batches = batches
        else:
            loader._start().guess.append((Place(progress.start.epoch + 1), batches))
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
