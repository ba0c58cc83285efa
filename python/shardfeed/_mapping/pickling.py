"""Pickles the user's functions for workers, which never run the user's script."""

import functools
import io
import linecache
import marshal
import pickle
import pkgutil
import sys
from contextlib import ExitStack
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from shardfeed._errors import InvalidError
from shardfeed._remote.secrets import for_worker

from .work import Functions

# The generators that are seeded for each call. `from random import choice` refers to one, which must not be copied.
_SEEDED = {"random": "_inst", "numpy.random.mtrand": "_rand", "torch": "default_generator"}
_CACHED = type(functools.cache(abs))


def _is_script(module: ModuleType) -> bool:
    """Whether a worker could not import it, or would start the training by doing so."""
    if not str(getattr(module, "__file__", "")).endswith(".py"):
        return False
    if getattr(module.__spec__, "_initializing", False) or module.__name__ == "__mp_main__":
        return True
    package = module.__name__.partition(".")[0]
    return not any(finder.find_spec(package, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))


def _code(marshalled: bytes, cell: Any) -> CodeType:
    """With its file's name, or the text of its notebook cell, so that a traceback shows the user's lines."""
    code: CodeType = marshal.loads(marshalled)
    if cell:
        linecache.cache[code.co_filename] = cell
    return code


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle sends the code of `__main__` and of lambdas. This has it do so for other scripts too."""

    def __init__(self, file: io.BytesIO, undo: ExitStack) -> None:
        super().__init__(file)
        self._undo, self._seen = undo, cloudpickle.list_registry_pickle_by_value() | {"__main__"}
        self._by_value = set(self._seen)
        self._seeded = {
            id(generator): f"{module}:{name}"
            for module, name in _SEEDED.items()
            if (generator := getattr(sys.modules.get(module), name, None)) is not None
        }

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._seeded:
            return pkgutil.resolve_name, (self._seeded[id(value)],)
        if isinstance(value, CodeType):
            entry: Any = linecache.cache.get(value.co_filename, ())
            is_cell = len(entry) == 4 and entry[1] is None  # it has no time of change, as a file would
            return _code, (marshal.dumps(value, 2), entry if is_cell else None)  # later versions vary with refcounts
        if isinstance(value, (FunctionType, type, _CACHED)) and value.__module__ not in self._seen:
            self._seen.add(value.__module__)
            if (module := sys.modules.get(value.__module__)) and _is_script(module):
                cloudpickle.register_pickle_by_value(module)
                self._undo.callback(cloudpickle.unregister_pickle_by_value, module)
                self._by_value.add(value.__module__)
        if isinstance(value, _CACHED) and (value.__module__ in self._by_value or "<locals>" in value.__qualname__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def pickled(functions: Functions) -> bytes:
    """With torch's default type, if that is not the usual one, since it decides what they compute."""
    torch = sys.modules.get("torch")
    dtype = torch.get_default_dtype() if torch and torch.get_default_dtype() != torch.float32 else None
    with io.BytesIO() as file, ExitStack() as undo, for_worker():
        try:
            _Pickler(file, undo).dump((functions, dtype))
        except Exception as error:
            raise InvalidError(
                f"cannot send {' and '.join(functions.named())} to worker processes ({type(error).__name__}: {error}). "
                "Open files, locks and connections inside the function, or pass workers=0."
            ) from error
        return file.getvalue()


def unpickled(data: bytes) -> Functions:
    try:
        functions, dtype = pickle.loads(data)
    except Exception as error:
        raise InvalidError(
            f"a worker process cannot load the loader's functions ({type(error).__name__}: {error}). Keep them free of "
            "models and of tensors on a GPU, put their modules where Python can import them, or pass workers=0."
        ) from error
    if torch := sys.modules.get("torch"):
        torch.set_default_dtype(dtype or torch.float32)
    return Functions(*functions)
