"""Notices a function whose results do not follow from the seed, as when it draws from a generator of its own."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shardfeed._batch.nested import map_leaves

from .arrays import as_numbers
from .generators import Generators
from .work import Functions

# A function that changes only every other sample is then missed once in a few hundred loaders.
SAMPLES_TRIED = 8


def _digest(result: Any) -> str:
    def plain(value: Any) -> str:
        array = None if isinstance(value, str | bytes) else as_numbers(value)
        return repr(value) if array is None else f"{array.shape} {hash(np.ascontiguousarray(array).tobytes())}"

    return repr(map_leaves(dict(result) if isinstance(result, Mapping) else result, plain))


class RepeatCheck:
    """Its `functions` call the user's twice on the first few samples, and on the first batch."""

    def __init__(self, functions: Functions, generators: Generators) -> None:
        self._generators = generators
        self._differs: str | None = None
        names = {id(function): name for name, function in functions.named().items()}
        checked = (
            None if function is None else self._checked(function, names[id(function)], calls)
            for function, calls in zip(functions, (SAMPLES_TRIED, 1), strict=True)
        )
        self.functions = Functions(*checked)

    def _checked(self, function: Callable[[Any], Any], name: str, calls: int) -> Callable[[Any], Any]:
        def call(argument: Any) -> Any:
            nonlocal calls
            if (calls := calls - 1) < 0:
                return function(argument)
            first = _digest(function(copy.deepcopy(argument)))
            self._generators.seed(self._generators.draw)
            if first != _digest(result := function(argument)):
                self._differs = name
            return result

        call.__name__ = name.partition("=")[2]
        return call

    def warning(self) -> str | None:
        return self._differs and (
            f"{self._differs} gave two results for the same input and seed, so its batches will change with the number "
            "of workers and after a resume, and workers may repeat each other's draws. If it has a generator of its "
            "own, use sf.rng() in its place, or seed it from that in each call; for albumentations, "
            "pipeline.set_random_seed(int(sf.rng().integers(2**32)))."
        )
