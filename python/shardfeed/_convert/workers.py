"""Runs tasks here, in local processes, or on a cluster."""

import itertools
import os
import pickle
import signal
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import ExitStack
from functools import partial
from typing import Any, Self, TypeVar

from shardfeed import _native
from shardfeed._errors import DiskError, WorkerDiedError, WrongTypeError
from shardfeed._remote.secrets import for_worker, has_secrets
from shardfeed._util import machine
from shardfeed._util.arguments import integer
from shardfeed._util.extras import import_extra

Result = TypeVar("Result")
MOST_WORKERS = 4096
# Tasks submitted ahead: so many for each local worker, or so many in all for a cluster, whose size is not known.
AHEAD_PER_WORKER = 2
AHEAD_ON_CLUSTER = 1024


def _follow(parent: int) -> None:
    """Leaves Ctrl-C to the parent, and ends if the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _native.exit_with_parent(parent)


def _has_failed(future: futures.Future[Any]) -> bool:
    return future.cancelled() or future.exception() is not None


def _call(job: Callable[[], Result]) -> Result:
    return job()


def _call_pickled(job: bytes) -> Any:
    return pickle.loads(job)()


class _WithSecrets(partial[Any]):
    """A call whose pickle keeps the credentials that are in it."""

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        with for_worker():
            return partial, (_call_pickled, cloudpickle.dumps(partial(self.func, *self.args)))


class Workers:
    """Local workers come from loky, which neither forks a threaded process nor runs the user's script again."""

    def __init__(self, count: int | None, executor: Any) -> None:
        self._count = machine.cores() if count is None else integer(count, "workers", 1, MOST_WORKERS)
        self._given = executor
        is_executor = hasattr(executor, "submit") and not isinstance(executor, type)
        if not (executor is None or isinstance(executor, str) or is_executor):
            raise WrongTypeError(
                f"executor= takes a Dask client, a scheduler's address or a concurrent.futures executor, not {executor!r}."
            )
        self._process = os.getpid()
        self._pool: Any = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Local workers have stopped writing when this returns. A forked child leaves them to its parent."""
        if self._process == os.getpid():
            self._pool = None
            self._stack.close()

    def _start(self) -> Any:
        if self._given is None:
            return self._start_local()
        executor = self._connect(self._given) if isinstance(self._given, str) else self._given
        return executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor

    def _start_local(self) -> Any:
        from loky import ProcessPoolExecutor

        pool = ProcessPoolExecutor(self._count, initializer=_follow, initargs=(os.getpid(),), env=machine.ONE_THREAD)
        self._stack.callback(pool.shutdown, kill_workers=True)
        return pool

    def _connect(self, address: str) -> Any:
        try:
            client = import_extra("distributed", "dask", "--scheduler").Client(address, set_as_default=False)
            return self._stack.enter_context(client)
        except (OSError, ValueError) as error:
            raise DiskError(f"cannot reach the Dask scheduler at {address}: {error}. Check the address.") from None

    def run(
        self, function: Callable[[Any], Result], tasks: Iterable[Any], *, heavy: bool, on_threads: bool = False
    ) -> Iterator[tuple[int, Result]]:
        """Yields each task's number and result as it ends. Work that is not `heavy` is not worth starting processes."""
        numbered = enumerate(tasks)
        if self._given is None and (self._count == 1 or not (heavy or self._pool)):
            yield from ((number, function(task)) for number, task in numbered)
            return
        if on_threads and self._given is None:
            pool = futures.ThreadPoolExecutor(self._count)
            self._stack.callback(pool.shutdown, cancel_futures=True)
        else:
            pool = self._pool = self._pool or self._start()
        ahead = AHEAD_PER_WORKER * self._count if self._given is None else AHEAD_ON_CLUSTER
        running: dict[futures.Future[Result], int] = {}
        try:
            while True:
                for number, task in itertools.islice(numbered, ahead - len(running)):
                    job: Any = (_call, _WithSecrets(function, task)) if has_secrets() else (function, task)
                    running[pool.submit(*job)] = number
                if not running:
                    return
                done, _ = futures.wait(running, return_when=futures.FIRST_COMPLETED)
                # Those that succeeded come first, so that another's failure does not lose them.
                for future in sorted(done, key=lambda each: (_has_failed(each), running[each])):
                    yield running.pop(future), future.result()
        except Exception as error:
            if isinstance(error, futures.BrokenExecutor) or type(error).__name__ == "KilledWorker":
                raise WorkerDiedError(
                    "a worker died, perhaps for lack of memory. Run it again to resume, with fewer --workers."
                ) from error
            raise
        finally:
            # Local tasks end with their workers, in `close`. loky would stumble there over a cancelled future, and
            # leave the workers running.
            if self._given is not None:
                for future in running:
                    future.cancel()
