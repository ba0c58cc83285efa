"""Seeds the global generators of `random`, NumPy and torch for each call of the user's code."""

import ctypes
import hashlib
import importlib.util
import os
import random
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy.random import get_bit_generator, set_bit_generator  # type: ignore[attr-defined]
from numpy.random.bit_generator import ISpawnableSeedSequence

from shardfeed import _native
from shardfeed._fields import Array

# A Mersenne Twister has so many words, and a position among them.
WORDS = 624
# The object whose methods are the functions of `random`.
_PYTHON: Any = random.random.__self__  # type: ignore[attr-defined]

# The generators are the process's, so threads take turns with them.
_lock = threading.RLock()
_in_use: list["Generators"] = []


def _unlock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock)


def _memory_at(address: int, expected: Any) -> Array | None:
    """The words of a generator's state, if that is what lies at this address."""
    words = np.ctypeslib.as_array((ctypes.c_uint32 * (WORDS + 1)).from_address(address))
    return words if np.array_equal(words, expected) else None


def _seeder(number: int, words: Array, position: Array, store: Callable[[], Any] | None = None) -> Callable[[int], Any]:
    seed = _native.Twister(words, position, number).seed
    return (lambda draw: (seed(draw), store())) if store else seed


def _python_seeder() -> Callable[[int], Any]:
    """`random.seed` takes longer than a small function does, so the state is written in place where it is found."""
    *words, position = random.getstate()[1]
    address = id(_PYTHON) + object.__basicsize__
    if sys.implementation.name == "cpython" and (found := _memory_at(address, [position, *words])) is not None:
        return _seeder(0, found[1:], found[:1])
    own = np.empty(WORDS + 1, np.uint32)
    return _seeder(0, own[:-1], own[-1:], lambda: random.setstate((3, tuple(own.tolist()), None)))


def _numpy_seeder(bits: np.random.MT19937) -> Callable[[int], Any]:
    state: Any = bits.state
    if (found := _memory_at(bits.ctypes.state_address, [*state["state"]["key"], state["state"]["pos"]])) is not None:
        return _seeder(1, found[:-1], found[-1:])
    own = np.empty(WORDS + 1, np.uint32)
    state["state"] = {"key": own[:-1], "pos": 0}
    return _seeder(1, own[:-1], own[-1:], lambda: setattr(bits, "state", state))


class Generators:
    """Inside a `with`, the global generators are the user's function's. After it they are as they were."""

    def __init__(self) -> None:
        self._bits = np.random.MT19937(0)
        self._seed_python, self._seed_numpy = _python_seeder(), _numpy_seeder(self._bits)
        self._seed_torch: Callable[[int], Any] = int
        self._restore = ExitStack()
        self.draw = 0
        # What `rng` has given in this call.
        self.generator: np.random.Generator | None = None

    def __enter__(self) -> Self:
        with ExitStack() as restore:
            self._restore = restore
            restore.enter_context(_lock)
            restore.callback(random.setstate, random.getstate())
            # A normal number that NumPy has made ahead is the only state that lies outside the bit generator.
            if (state := np.random.get_state(legacy=False))["has_gauss"]:
                restore.callback(np.random.set_state, state)
            restore.callback(set_bit_generator, get_bit_generator())
            _in_use.append(self)
            restore.callback(_in_use.pop)
            if torch := sys.modules.get("torch"):
                self._take_torch(torch)
            else:
                sys.meta_path.insert(0, finder := _AfterImport("torch", self._take_torch))
                restore.callback(sys.meta_path.remove, finder)
            self._restore = restore.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._restore.close()

    def _take_torch(self, torch: ModuleType) -> None:
        generator = torch.default_generator
        self._restore.callback(generator.set_state, generator.get_state())
        self._seed_torch = generator.manual_seed
        self._seed_torch(self.draw)

    def seed(self, draw: int) -> None:
        self.draw, self.generator = draw, None
        self._seed_python(draw)
        _PYTHON.gauss_next = None
        self._seed_numpy(draw)
        set_bit_generator(self._bits)
        self._seed_torch(draw)


class _AfterImport:
    """Calls back when a module has been imported. So torch is seeded even in the call that imports it."""

    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self._wanted, self._callback = {name}, callback

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self._wanted:
            return None
        self._wanted.remove(name)  # for the other finders to answer
        spec = importlib.util.find_spec(name)
        self._wanted.add(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: execute(module) or self._callback(module)  # type: ignore[method-assign]
        return spec


class _DrawAsSeed(ISpawnableSeedSequence):
    """It makes a generator in a fifth of the time that a `SeedSequence` takes."""

    def __init__(self, entropy: bytes) -> None:
        self._entropy, self._spawned = entropy, 0

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        return np.frombuffer(hashlib.shake_128(self._entropy).digest(n_words * np.dtype(dtype).itemsize), dtype)

    def spawn(self, n_children: int) -> list[Any]:
        first, self._spawned = self._spawned, self._spawned + n_children
        return [_DrawAsSeed(self._entropy + number.to_bytes(8)) for number in range(first, self._spawned)]


def rng() -> np.random.Generator:
    """Returns the NumPy generator of the current call of a loader's `map` or `map_batch`.

    It follows from the loader's seed, the epoch and the position, so it draws the same on any number of workers and
    after a resume. Outside such a call, as when you try your function on one sample, it is a new, unseeded generator.

    Example:
        >>> def add_noise(sample):
        ...     return sample | {"x": sample["x"] + sf.rng().normal(0, 0.1, 8).astype("float32")}
        >>> batch = next(iter(sf.Loader(sf.Dataset("data.sf"), 100, map=add_noise, workers=0)))
    """
    if not _in_use:
        return np.random.default_rng()
    call = _in_use[-1]
    if call.generator is None:
        seed: Any = _DrawAsSeed(call.draw.to_bytes(8))
        call.generator = np.random.Generator(np.random.PCG64(seed))
    return call.generator
