"""What a loader with `map` or `map_batch` has to do, and the record of its doing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from shardfeed import _native
from shardfeed._batch.budget import IoOptions, Machine, make_budget
from shardfeed._batch.reader import BatchReader
from shardfeed._batch.schedule import Order
from shardfeed._transforms.chains import Transforms
from shardfeed._view import View


class Functions(NamedTuple):
    map: Callable[[Any], Any] | None
    map_batch: Callable[[Any], Any] | None

    def named(self) -> dict[str, Callable[[Any], Any]]:
        """Those that were given, by what a message calls them, such as "map=augment"."""
        given = {argument: function for argument, function in self._asdict().items() if function is not None}
        return {
            f"{argument}={getattr(each, '__name__', type(each).__name__)}": each for argument, each in given.items()
        }


@dataclass(frozen=True)
class Work:
    """All but the functions, which are sent to workers apart and again whenever they change."""

    view: View
    transforms: Transforms | None
    pad_value: Any
    verify: bool
    with_index: bool
    pads: bool
    # Whether there is a `map`, and whether `map_batch` gets tensors.
    by_sample: bool
    tensors: bool
    # The names in `output=`, if it is given.
    wanted: tuple[str, ...]
    io_options: IoOptions

    def reader(self) -> BatchReader:
        pad_value, wanted = (0, ()) if self.by_sample else (self.pad_value, self.wanted)
        return BatchReader(
            self.view,
            self.transforms,
            pad_value,
            verify=self.verify,
            wanted=wanted,
            index=True,
            valid=self.pads,
            draw=True,
        )

    def budget(self, reader: BatchReader, order: Order, machine: Machine, processes: int) -> _native.Budget:
        """For workers, `prefetch=` counts the finished batches, and not those that are read ahead of the functions."""
        options = replace(self.io_options, prefetch=None) if processes else self.io_options
        return make_budget(reader, order, options, machine, processes=processes, by_sample=self.by_sample)

    def padded_names(self) -> list[str]:
        """Those that `map` must return, because `pad_value` has them."""
        return list(self.pad_value) if self.by_sample and isinstance(self.pad_value, Mapping) else []


@dataclass
class Costs:
    """Totals for a report. The seconds of reading and of the functions are summed over the workers."""

    samples: int = 0
    bytes: int = 0
    reading: float = 0.0
    functions: float = 0.0
    # The seconds that the trainer has waited for workers to start.
    starting: float = 0.0

    def members(self) -> tuple[Any, ...]:
        return tuple(vars(self).values())

    def add(self, batch: "Costs") -> None:
        self.samples += batch.samples
        self.bytes += batch.bytes
        self.reading += batch.reading
        self.functions += batch.functions
