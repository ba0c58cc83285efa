"""Starts a loader's worker processes, talks to them, and ends them."""

import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import weakref
from contextlib import suppress
from multiprocessing.connection import Connection
from time import monotonic

from shardfeed._batch.budget import Machine
from shardfeed._batch.schedule import Schedule
from shardfeed._errors import InvalidError, WorkerDiedError, from_os
from shardfeed._remote.secrets import for_worker
from shardfeed._util.machine import ONE_THREAD

from .messages import HEADER, Failed, Made, Task
from .shared import SharedFile
from .work import Work

# It finds shardfeed where the trainer did.
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from shardfeed._mapping.worker import main; main({}, {}, {})"
_IS_WORKER = "SHARDFEED_WORKER"
# A library that saw a GPU would take memory on it in every worker.
_ENVIRONMENT = ONE_THREAD | {_IS_WORKER: "1", "CUDA_VISIBLE_DEVICES": ""}
# The seconds between looks at whether all workers are alive.
PATROL = 0.25
# More headers than this might not fit in a socket.
MOST_AHEAD = 64


class Process:
    """One worker. It has a process group of its own, so Ctrl-C reaches only the trainer."""

    def __init__(self) -> None:
        self.memory = SharedFile()
        own, theirs = socket.socketpair()
        with own, theirs:
            descriptors = theirs.fileno(), self.memory.descriptor
            for end in (own, theirs):
                end.setblocking(True)  # whatever `socket.setdefaulttimeout` was told
            self._child = subprocess.Popen(
                [sys.executable, "-u", "-c", _PROGRAM.format(os.getpid(), *descriptors), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                env={"PYTHONHASHSEED": "0"} | os.environ.copy() | _ENVIRONMENT,  # so that all hash strings alike
                pass_fds=descriptors,
                process_group=0,
            )
            self._connection = Connection(own.detach())
        self._incoming = select.poll()
        self._incoming.register(self._connection, select.POLLIN)

    def send(self, message: bytes) -> None:
        with suppress(ConnectionError):  # reading tells why
            self._connection.send_bytes(message)

    def has_sent(self, seconds: float) -> bool:
        return bool(self._incoming.poll(1000 * seconds))

    def receive(self, task: int) -> Made | Failed | None:
        """The next message, unless it answers an earlier task."""
        header = b""
        with suppress(ConnectionError):
            header = os.read(self._connection.fileno(), HEADER.size)
        if not header:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(2)
            raise self.death()
        number, offset, length = HEADER.unpack(header)
        if number != task:
            return None
        answer = pickle.loads(self.memory.at(offset, length).data)
        return answer if isinstance(answer, Failed) else Made._make(answer)

    def is_alive(self) -> bool:
        return self._child.poll() is None

    def death(self) -> WorkerDiedError:
        code = self._child.returncode or 0
        if code == -signal.SIGKILL:
            cause = "was killed, perhaps for lack of memory. Use fewer workers, or a smaller batch_size"
        else:
            how = f"by a signal ({signal.strsignal(-code)})" if code < 0 else f"with the status {code}"
            cause = f"ended {how}. Look for what it printed, or pass workers=0 to run its functions here"
        return WorkerDiedError(f"the loader's worker process {self._child.pid} {cause}.")

    def kill(self) -> None:
        """With whatever it has started."""
        with suppress(ProcessLookupError, PermissionError):
            if self._child.returncode is None:
                os.killpg(self._child.pid, signal.SIGKILL)

    def free(self) -> None:
        self._child.wait()
        self.memory.close()
        self._connection.close()


def _end(processes: list[Process], parent: int) -> None:
    if os.getpid() == parent:
        for process in processes:
            process.kill()
        for process in processes:
            process.free()


class Workers:
    """They end at `close`, when this is dropped, and with the process that started them."""

    def __init__(self, work: Work, machine: Machine, count: int) -> None:
        if _IS_WORKER in os.environ:
            raise InvalidError(
                "a loader's worker cannot start workers of its own. Pass workers=0 to a loader that runs inside map=, "
                "or when the module of such a function is imported."
            )
        with for_worker():
            self._unsent: bytes | None = pickle.dumps(work)
        self._machine, self._patrolled = machine, monotonic()
        prefetch = work.io_options.prefetch
        self._ahead = prefetch and min(-(-prefetch // count), MOST_AHEAD)
        self.processes: list[Process] = []
        self.close = weakref.finalize(self, _end, self.processes, os.getpid())
        # The number of the current task, and its pickled functions.
        self.task, self.functions = 0, b""
        try:
            for _ in range(count):
                self.processes.append(Process())
        except OSError as error:
            self.close()
            raise from_os(error, f"start {count} worker processes; pass a smaller workers=") from None

    def start(self, schedule: Schedule, functions: bytes) -> None:
        changed = None if functions == self.functions else functions
        work, self._unsent, self.functions, self.task = self._unsent, None, functions, self.task + 1
        for number, process in enumerate(self.processes):
            own = schedule._replace(share=(number, len(self.processes)))
            process.send(
                pickle.dumps(Task(self.task, own, work, changed, self._machine, self._ahead, sys.path, sys.argv))
            )

    def patrol(self) -> None:
        """Raises if any has died. It is cheap to call often."""
        if (now := monotonic()) - self._patrolled >= PATROL:
            self._patrolled = now
            for process in self.processes:
                if not process.is_alive():
                    raise process.death()
