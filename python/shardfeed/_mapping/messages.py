"""What a loader and its workers tell each other.

The loader pickles its messages into a socket, and an empty one says that it has read the worker's oldest. A worker puts
its messages into shared memory, and sends only a `HEADER`. So a worker never waits for the loader to read.
"""

import pickle
import struct
import traceback
from typing import Any, NamedTuple

import cloudpickle

from shardfeed._batch.budget import Machine
from shardfeed._batch.schedule import Schedule
from shardfeed._errors import Error

from .arrays import Packed

# The number of the task that a message answers, and the message's offset and length.
HEADER = struct.Struct("qqq")


class Task(NamedTuple):
    """Has a worker drop what it was doing, and make the batches of a schedule."""

    number: int
    schedule: Schedule
    # Pickled, or None if they are those of the task before.
    work: bytes | None
    functions: bytes | None
    machine: Machine
    # The batches to make ahead, if the user says.
    ahead: int | None
    # Those of the trainer's `sys`, for the modules that the functions come from.
    path: list[str]
    argv: list[str]


class Made(NamedTuple):
    """It travels as a plain tuple."""

    # The bytes of each array are there themselves, or at an offset in shared memory.
    batch: Packed
    # The members of its `Costs`.
    costs: tuple[Any, ...]
    # What to add to the `Counters`.
    read: tuple[int, ...]
    warning: str | None


class _WorkerTracebackError(Exception):
    """Shows where a worker raised."""


class Failed(NamedTuple):
    pickled: bytes
    summary: str
    traceback: str

    @staticmethod
    def of(error: Exception) -> "Failed":
        try:
            pickled = cloudpickle.dumps(error)
        except Exception:
            pickled = b""
        summary, whole = traceback.format_exception_only(error), traceback.format_exception(error)
        return Failed(pickled, "".join(summary).rstrip(), "".join(whole).rstrip())

    def error(self) -> Exception:
        """The exception itself if it comes through pickling unchanged, and else one of ours with its words."""
        try:
            error: Exception = pickle.loads(self.pickled)
            is_same = "".join(traceback.format_exception_only(error)).rstrip() == self.summary
        except Exception:
            is_same = False
        if not is_same:
            error = Error(self.summary)
        error.__cause__ = _WorkerTracebackError(f"in a worker process:\n{self.traceback}")
        return error
