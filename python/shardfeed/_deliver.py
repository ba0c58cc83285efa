"""Tensors, pinned memory and the copy to a device. Only this module imports torch for the loader.

Every call here is made on the consumer's thread: another thread would open a context on GPU 0.
"""

import atexit
import warnings
import weakref
from collections import deque
from typing import Any

import numpy as np
import torch

from ._errors import Error, InvalidError
from ._feed import Allocate, Batch
from ._fields import is_bfloat16
from ._stream import Batches, Stream, pooled_arrays

# Batches whose copy is under way while the trainer works on another.
AHEAD = 2


def _accelerator() -> str | None:
    """The type of the accelerator, if there is one with streams and pinned memory. Apple's has neither."""
    found = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    return found.type if found is not None and found.type != "mps" else None


def check_device(device: Any) -> None:
    try:
        kind = torch.device(device).type
    except (RuntimeError, TypeError) as error:
        raise InvalidError(f"device={device!r} is not a torch device: {error}") from None
    # Asking whether it is available would start the driver, which then fails in forked ranks.
    built_for = torch.accelerator.current_accelerator()
    if kind not in ("cpu", "meta") and (built_for is None or built_for.type != kind):
        raise InvalidError(
            f'device={device!r}, but this torch has no {kind} support. Leave out device=, or pass "cpu".'
        )


class Delivery:
    """One loader's way of making tensors."""

    def __init__(self, device: Any, pin_memory: bool | None, spare: int) -> None:
        self._device = None if device is None else torch.device(device)
        kind, accelerator = self._device.type if self._device else None, _accelerator()
        if kind not in (None, "cpu", "meta", "mps", accelerator):
            raise InvalidError(f'device={device!r}, but torch finds no such device here. Leave it out, or pass "cpu".')
        if pin_memory and not accelerator:
            warnings.warn("pin_memory=True does nothing here: there is no accelerator that can pin.", stacklevel=2)
        self._side = None
        if self._device and kind == accelerator:
            index = torch.accelerator.current_device_index() if self._device.index is None else self._device.index
            self._device = torch.device(self._device.type, index)
            self._side = torch.Stream(self._device)
        pins = accelerator and (kind != "cpu" if pin_memory is None else pin_memory)
        self.allocate: Allocate = _pinned if pins else _pooled(spare)

    def wrap(self, stream: Stream) -> Batches:
        if self.allocate is _pinned:
            _writing_pinned.add(stream)
        if self._device is None or self._device.type == "cpu":
            return stream
        return _Copying(stream, self._device) if self._side is None else _Overlapping(stream, self._device, self._side)


def _pinned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[torch.Tensor, Any]:
    """A fresh tensor every time: torch holds such a block until each asynchronous copy from it is done, whoever
    started it. It would not do so for a buffer that we kept and filled again.
    """
    tensor = torch.empty(shape, dtype=getattr(torch, dtype.name), device="cpu", pin_memory=True)
    return tensor, tensor.view(-1).view(torch.uint8).numpy() if tensor.numel() else bytearray()


def _pooled(spare: int) -> Allocate:
    arrays, from_numpy = pooled_arrays(spare), torch.from_numpy

    def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[torch.Tensor, Any]:
        array, block = arrays(shape, dtype)
        return from_numpy(array.view(np.int16)).view(torch.bfloat16) if is_bfloat16(dtype) else from_numpy(array), block

    return allocate


def _moved(batch: Batch, device: torch.device, non_blocking: bool) -> Batch:
    return {
        name: value if isinstance(value, list) else value.to(device, non_blocking=non_blocking)
        for name, value in batch.items()
    }


class _Copying:
    """For a device without streams."""

    def __init__(self, stream: Stream, device: torch.device) -> None:
        self._stream, self._device = stream, device

    def take(self) -> Batch:
        return _moved(self._stream.take(), self._device, non_blocking=False)

    def close(self) -> None:
        self._stream.close()


class _Overlapping:
    """Copies batches on a side stream while the trainer computes."""

    def __init__(self, stream: Stream, device: torch.device, side: torch.Stream) -> None:
        self._stream, self._device, self._side = stream, device, side
        self._copies: deque[tuple[Batch, Any]] = deque()
        self._failure: Error | None = None

    def _start(self, batch: Batch) -> None:
        with self._side:
            self._copies.append((_moved(batch, self._device, non_blocking=True), self._side.record_event()))

    def take(self) -> Batch:
        if not self._copies:
            if self._failure:
                raise self._failure
            self._start(self._stream.take())
        try:
            while len(self._copies) <= AHEAD and not self._failure and (ready := self._stream.poll()) is not None:
                self._start(ready)
        except Error as error:
            self._failure = error  # the batches before it are good
        batch, copied = self._copies.popleft()
        current = torch.accelerator.current_stream(self._device)
        current.wait_event(copied)
        for value in batch.values():
            if not isinstance(value, list):
                # The memory belongs to the side stream, which must not reuse it while the trainer's work is queued.
                value.record_stream(current)
        return batch

    def close(self) -> None:
        self._stream.close()
        self._copies.clear()


_writing_pinned: "weakref.WeakSet[Stream]" = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Rust must have stopped writing before torch frees its pinned memory."""
    for stream in list(_writing_pinned):
        stream.close()
