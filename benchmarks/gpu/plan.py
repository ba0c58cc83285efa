"""The tables, the jobs that fill them, and the seconds that each job may take."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from unittest import SkipTest

import idle
import soak
import torch
import transfer
from checks import CHECKS
from jobs import Job, Row, Stopped
from report import Table
from setting import CORES, Setting

NOT_A_GPU = " (a rehearsal on the CPU: NOT GPU FIGURES)"


def _machine(setting: Setting) -> Iterator[Row | Stopped]:
    if setting.on_gpu and not torch.cuda.is_available():
        yield Stopped(f"this command needs a CUDA device, and torch {torch.__version__} finds none")
        return
    card = torch.cuda.get_device_name(setting.device) if setting.on_gpu else "none"
    torch.ones(1, device=setting.device).sum().item()
    yield card, str(CORES), str(torch.__version__), sys.version.split()[0]


def _check(setting: Setting, check: Callable[[Path], None]) -> Iterator[Row]:
    if not setting.on_gpu:
        raise SkipTest("needs a CUDA device")
    check(setting.new_path())
    yield ("passed",)


def tables(setting: Setting) -> list[Table]:
    def job(name: str, seconds: float, work: Callable[..., Iterator[Row | Stopped]], *arguments: object) -> Job:
        return Job(name, seconds, partial(work, setting, *arguments))

    return [
        Table(
            "Machine",
            ("shardfeed", "card", "cores", "torch", "Python"),
            [job(version("shardfeed"), 45, _machine)],  # torch is imported in this time too
            needed=True,
        ),
        Table("Checks", ("check", "result"), [job(name, 10, _check, check) for name, check in CHECKS.items()]),
        Table(
            "Soak",
            ("copied by", "batches checked", "wrong", "delays of the copy stream", "delays of the compute stream"),
            [job('device="cuda"', 50, soak.run, False), job("own copy", 50, soak.run, True)],
        ),
        Table(
            "Transfer",
            ("workload", "batch, MB", "bare pinned copy, GB/s", 'device="cuda", GB/s', "own copy, GB/s"),
            [job(name, 18, transfer.run, name) for name in transfer.WORKLOADS],
        ),
        Table(
            "Idle share",
            ("training", "batches from", "step, ms", "samples/s", "idle"),
            [
                job("dense network on windows", 60, idle.on_windows),
                job("ResNet-50 on photos", 110, idle.on_photos),
            ],
        ),
    ]
