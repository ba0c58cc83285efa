"""Runs tasks here, in local processes, or on a cluster."""

import itertools
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import ExitStack
from typing import Any, Self, TypeVar

from .. import _machine
from .._errors import DiskError, Error, WrongTypeError
from .._text import integer, optional

Result = TypeVar("Result")


class WorkerDiedError(Error, RuntimeError):
    pass


def _follow(parent: int) -> None:
    """Leaves Ctrl-C to the parent, and ends if the parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


class Workers:
    """Local workers come from loky, which neither forks a threaded process nor runs the user's script again."""

    def __init__(self, count: int | None, executor: Any) -> None:
        self._count = _machine.cores() if count is None else integer(count, "workers", 1, 4096)
        self._asked, self._given = count is not None, executor
        if not (executor is None or isinstance(executor, str) or hasattr(executor, "submit")):
            raise WrongTypeError(
                f"executor= takes a Dask client, a scheduler's address or a concurrent.futures executor, not {executor!r}."
            )
        self._pool: Any = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Local workers have stopped writing when this returns."""
        self._pool = None
        self._stack.close()

    def _start(self) -> Any:
        if (given := self._given) is None:
            from loky import ProcessPoolExecutor

            threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
            pool = ProcessPoolExecutor(self._count, initializer=_follow, initargs=(os.getpid(),), env=threads)
            self._stack.callback(pool.shutdown, kill_workers=True)
            return pool
        if isinstance(given, str):
            try:
                given = self._stack.enter_context(
                    optional("distributed", "dask", "--scheduler").Client(given, set_as_default=False)
                )
            except (OSError, ValueError) as error:
                raise DiskError(
                    f"cannot reach the Dask scheduler at {self._given}: {error}. Check the address."
                ) from None
        return given.get_executor(pure=False) if hasattr(given, "get_executor") else given

    def run(
        self, function: Callable[[Any], Result], tasks: Iterable[Any], *, heavy: bool
    ) -> Iterator[tuple[int, Result]]:
        """Yields each task's number and result as it ends. Work that is not `heavy` is not worth starting processes."""
        numbered = enumerate(tasks)
        if self._given is None and (self._count == 1 or not (heavy or self._pool)):
            yield from ((number, function(task)) for number, task in numbered)
            return
        self._pool = self._pool or self._start()
        running: dict[futures.Future[Result], int] = {}
        try:
            while True:
                for number, task in itertools.islice(
                    numbered, (2 * self._count if self._given is None else 1024) - len(running)
                ):
                    running[self._pool.submit(function, task)] = number
                if not running:
                    return
                for future in sorted(
                    futures.wait(running, return_when=futures.FIRST_COMPLETED).done, key=running.__getitem__
                ):
                    yield running.pop(future), future.result()
        except Exception as error:
            if isinstance(error, futures.BrokenExecutor) or type(error).__name__ == "KilledWorker":
                raise WorkerDiedError(
                    "a worker died, perhaps for lack of memory. Run it again to resume, with fewer --workers."
                ) from error
            raise
        finally:
            for future in running:
                future.cancel()
