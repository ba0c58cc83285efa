"""Runs a job in a process of its own, so that a crash, a hang or a broken CUDA context costs only that job."""

import contextlib
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from typing import NamedTuple
from unittest import SkipTest

Row = tuple[str, ...]


class Job(NamedTuple):
    name: str
    seconds: float
    work: Callable[[], Iterable["Row | Stopped"]]


class Stopped(NamedTuple):
    """Why a job did not get to its end."""

    reason: str
    failed: bool = True


def _serve(job: Job, sender: Connection) -> None:
    os.setpgrp()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        for row in job.work():
            sender.send(row)
    except SkipTest as skip:
        sender.send(Stopped(str(skip), failed=False))
    except Exception as error:
        traceback.print_exc()
        cause = str(error).strip().partition("\n")[0] or traceback.extract_tb(error.__traceback__)[-1].line
        sender.send(Stopped(f"{type(error).__name__}: {cause}"))


def run(job: Job, deadline: float) -> Iterator[Row | Stopped]:
    """The job's rows as they come. It is forked, so the caller must not have used CUDA or torch's threads."""

    def left() -> float:
        return max(0, deadline - time.monotonic())

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_serve, args=(job, sender))
    process.start()
    sender.close()
    try:
        with contextlib.suppress(EOFError):
            while left() and receiver.poll(left()):
                yield receiver.recv()
        process.join(left())
        if process.exitcode is None:
            yield Stopped("out of time")
        elif process.exitcode:
            yield Stopped(f"its process ended with status {process.exitcode}")
    finally:
        process.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join(2)
        receiver.close()
