"""The time of a step, and the ways in which shardfeed feeds one."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import shardfeed as sf
import torch
from setting import Setting

# Samples in an epoch that no measurement gets to the end of.
ENDLESS = 10**10
# Steps that the host may queue ahead of the device. Without a bound, copies that wait would fill the pinned memory.
QUEUED_STEPS = 4

Batch = Sequence[torch.Tensor]


def shuffled(setting: Setting, dataset: sf.Dataset, batch: int, *, own_copy: bool, **options: Any) -> sf.Loader:
    place = {"pin_memory": setting.on_gpu} if own_copy else {"device": setting.device.type}
    return sf.Loader(dataset, batch, shuffle=True, epoch_size=ENDLESS, **place, **options)


def _mean_step(setting: Setting, batches: Iterator[Batch], step: Callable[..., object], seconds: float) -> float:
    queued: deque[torch.cuda.Event] = deque()
    stream = torch.cuda.current_stream() if setting.on_gpu else None
    count, start = 0, time.perf_counter()
    while not count or time.perf_counter() - start < seconds:
        step(*[tensor.to(setting.device, non_blocking=True) for tensor in next(batches)])
        count += 1
        if setting.on_gpu:
            queued.append(stream.record_event())
            if len(queued) > QUEUED_STEPS:
                queued.popleft().synchronize()
    if setting.on_gpu:
        queued[-1].synchronize()
    return (time.perf_counter() - start) / count


def step_seconds(setting: Setting, batches: Iterable[Batch], step: Callable[..., object], seconds: float) -> float:
    """Tensors that are not on the device yet get a non-blocking copy. The first step and a warm-up are left out."""
    running, seconds = iter(batches), seconds * setting.scale
    _mean_step(setting, running, step, 0)
    _mean_step(setting, running, step, seconds / 4)
    return _mean_step(setting, running, step, seconds)
