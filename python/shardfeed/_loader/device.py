"""Tensors, pinned memory and the copy to a device.

Every call here is made on the consumer's thread, and with the loader's device as the current one. Otherwise pinning,
and leaving a stream's `with`, would open a context on GPU 0.
"""

import atexit
import weakref
from collections import deque
from typing import Any, NamedTuple

import numpy as np
import torch

from shardfeed._batch.buffers import Allocate, Batch, pooled_arrays
from shardfeed._batch.nested import map_leaves
from shardfeed._batch.stream import Batches, Source
from shardfeed._errors import Error, InvalidError
from shardfeed._fields import is_bfloat16
from shardfeed._util.text import brief
from shardfeed._util.warn import warn

# Batches whose copy is under way while the trainer works on another.
AHEAD = 2
# Steps that the host may queue before the device has done them. Each holds its batch on the device.
QUEUED_STEPS = 3


class Target(NamedTuple):
    """Where batches go."""

    device: torch.device | None
    pinned: bool
    # Whether they are copied to the device on a side stream.
    streamed: bool


def _built_for() -> str | None:
    """The type of accelerator with streams and pinned memory that torch supports. Apple's has neither.

    Asking whether one is available would start the driver, which then fails in a forked process.
    """
    found = torch.accelerator.current_accelerator()
    return found.type if found is not None and found.type != "mps" else None


def expected_target(device: Any, pin_memory: bool | None) -> Target:
    """Checks `device`, and tells where batches will go as far as is known without starting the driver."""
    if device is None:
        return Target(None, bool(pin_memory and _built_for()), False)
    try:
        parsed = torch.device(device)
    except (RuntimeError, TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InvalidError(f"device={brief(device)} is not a torch device: {cause}") from None
    supported = torch.accelerator.current_accelerator()
    if parsed.type not in ("cpu", "meta") and (supported is None or supported.type != parsed.type):
        raise InvalidError(
            f'device={device!r}, but this torch has no {parsed.type} support. Leave out device=, or pass "cpu".'
        )
    streamed = parsed.type == _built_for()
    return Target(parsed, streamed if pin_memory is None else bool(pin_memory and _built_for()), streamed)


def current_target(device: Any, pin_memory: bool | None) -> Target:
    """Starts the driver only if the arguments ask for the accelerator."""
    target, kind = expected_target(device, pin_memory), _built_for()
    if device is None and pin_memory is None:
        in_use = getattr(getattr(torch, kind or "", None), "is_initialized", bool)
        return target._replace(pinned=in_use())
    if (pin_memory or target.streamed) and not (kind and torch.accelerator.is_available()):
        if target.streamed:
            raise InvalidError(f'device={device!r}, but torch finds no such device here. Leave it out, or pass "cpu".')
        warn("pin_memory=True does nothing here: there is no accelerator that can pin.")
        return target._replace(pinned=False)
    if target.streamed and target.device and target.device.index is None:
        return target._replace(device=torch.device(target.device.type, torch.accelerator.current_device_index()))
    return target


class _Device:
    """An accelerator, and the work that a loader has seen queued on it. This outlasts a pass."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._guard = device, getattr(torch, device.type).device
        try:
            with self.made_current():
                self.side = torch.Stream(device)
        except RuntimeError as error:
            raise InvalidError(f'cannot use device="{device}". Pass another, or leave it out. {error}') from error
        # An event for each of the trainer's latest steps, and, under `memory=`, for each copy that may be unfinished.
        self.steps: deque[Any] = deque()
        self.copies: deque[Any] = deque()

    def made_current(self) -> Any:
        return self._guard(self.device.index)


class TensorMaker:
    """One loader's way of making tensors."""

    def __init__(self, target: Target, spare: int | None, most_copies: int | None) -> None:
        self._target, self._most_copies = target, most_copies
        self._device = _Device(target.device) if target.device and target.streamed else None
        self.allocate: Allocate = _pinned if target.pinned else _pooled(spare)

    def wrap(self, stream: Source) -> Batches:
        if self._target.pinned:
            _writing_pinned.add(stream)
        batches: Batches = stream
        if self._device:
            batches = _Overlapping(stream, self._device, self._most_copies)
        elif self._target.device and self._target.device.type != "cpu":
            batches = _Copying(stream, self._target.device)
        return _Trainable(batches)


def _pinned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[torch.Tensor, Any]:
    """A fresh tensor every time: torch holds such a block until each asynchronous copy from it is done, whoever
    started it. It would not do so for a buffer that we kept and filled again.
    """
    tensor = torch.empty(shape, dtype=getattr(torch, dtype.name), device="cpu", pin_memory=True)
    return tensor, tensor.view(-1).view(torch.uint8).numpy() if tensor.numel() else bytearray()


def _pooled(spare: int | None) -> Allocate:
    arrays, from_numpy = pooled_arrays(spare), torch.from_numpy

    def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[torch.Tensor, Any]:
        array, block = arrays(shape, dtype)
        return from_numpy(array.view(np.int16)).view(torch.bfloat16) if is_bfloat16(dtype) else from_numpy(array), block

    return allocate


def _moved(batch: Batch, device: torch.device, non_blocking: bool) -> Batch:
    moved: Batch = map_leaves(
        batch, lambda value: value.to(device, non_blocking=non_blocking) if isinstance(value, torch.Tensor) else value
    )
    return moved


class _Trainable:
    """Keeps inference mode out of the tensors. One made ahead in that mode may be handed out for training."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches

    def take(self) -> Batch:
        if not torch.is_inference_mode_enabled():
            return self._batches.take()
        with torch.inference_mode(False):
            return self._batches.take()

    def close(self) -> None:
        self._batches.close()


class _Copying:
    """For a device without streams."""

    def __init__(self, stream: Source, device: torch.device) -> None:
        self._stream, self._device = stream, device

    def take(self) -> Batch:
        return _moved(self._stream.take(), self._device, non_blocking=False)

    def close(self) -> None:
        self._stream.close()


class _Overlapping:
    """Copies batches on a side stream while the trainer computes."""

    def __init__(self, stream: Source, device: _Device, most_copies: int | None) -> None:
        self._stream, self._device, self._most_copies = stream, device, most_copies
        self._started: deque[tuple[Batch, Any]] = deque()
        self._failure: Error | None = None

    def _may_copy(self, *, wait: bool) -> bool:
        """torch holds a pinned batch until its copy is done, so those count towards `memory=`."""
        copies = self._device.copies
        if self._most_copies and len(copies) >= self._most_copies:
            if wait:
                copies[0].synchronize()
            elif not copies[0].query():
                return False
            copies.popleft()
        return True

    def _start(self, batch: Batch | None) -> bool:
        if batch is None:
            return False
        with self._device.side:
            moved = _moved(batch, self._device.device, non_blocking=True)
            copied = self._device.side.record_event()
        self._started.append((moved, copied))
        if self._most_copies:
            self._device.copies.append(copied)
        return True

    def _next_started(self) -> tuple[Batch, Any]:
        if not self._started:
            if self._failure:
                raise self._failure
            self._may_copy(wait=True)
            self._start(self._stream.take())
        try:
            while len(self._started) <= AHEAD and not self._failure and self._may_copy(wait=False):
                if not self._start(self._stream.poll()):
                    break
        except Error as error:
            self._failure = error  # the batches before it are good
        return self._started.popleft()

    def take(self) -> Batch:
        with self._device.made_current():
            current, steps = torch.accelerator.current_stream(self._device.device), self._device.steps
            # A loop that never reads a result would otherwise run ahead until the device's memory is full.
            steps.append(current.record_event())
            if len(steps) > QUEUED_STEPS:
                steps.popleft().synchronize()
            batch, copied = self._next_started()
            current.wait_event(copied)
            # The memory belongs to the side stream, which must not reuse it while the trainer's work is queued.
            map_leaves(batch, lambda value: value.record_stream(current) if hasattr(value, "record_stream") else None)
        return batch

    def close(self) -> None:
        self._stream.close()
        self._started.clear()


_writing_pinned: "weakref.WeakSet[Source]" = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Rust must have stopped writing before torch frees its pinned memory."""
    for stream in list(_writing_pinned):
        stream.close()
