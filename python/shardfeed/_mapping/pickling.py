"""Pickles the user's functions for workers, which never run the user's script."""

import io
import linecache
import marshal
import sys
from contextlib import ExitStack
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from shardfeed._errors import InvalidError

from .work import Functions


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


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle sends the code of `__main__` and of lambdas. This has it do so for other scripts too."""

    def __init__(self, file: io.BytesIO, undo: ExitStack) -> None:
        super().__init__(file)
        self._undo, self._seen = undo, cloudpickle.list_registry_pickle_by_value() | {"__main__"}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            entry: Any = linecache.cache.get(value.co_filename, ())
            is_cell = len(entry) == 4 and entry[1] is None  # it has no time of change, as a file would
            return _code, (marshal.dumps(value, 2), entry if is_cell else None)  # later versions vary with refcounts
        if isinstance(value, FunctionType | type) and value.__module__ not in self._seen:
            self._seen.add(value.__module__)
            if (module := sys.modules.get(value.__module__)) and _is_script(module):
                cloudpickle.register_pickle_by_value(module)
                self._undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return super().reducer_override(value)


def pickled(functions: Functions) -> bytes:
    with io.BytesIO() as file, ExitStack() as undo:
        try:
            _Pickler(file, undo).dump(functions)
        except Exception as error:
            raise InvalidError(
                f"cannot send {' and '.join(functions.named())} to worker processes ({type(error).__name__}: {error}). "
                "Open files, locks and connections inside the function, or pass workers=0."
            ) from error
        return file.getvalue()
