"""The memory through which a worker hands over batches: a file without a name, which the worker maps.

It is not in /dev/shm, so the size of that does not matter, and it is gone with the last process that has it open.
"""

import math
import mmap
import os
import tempfile
import weakref
from collections import defaultdict
from typing import IO, Any, NamedTuple

import numpy as np

from shardfeed._batch.buffers import BYTE, plain_array
from shardfeed._fields import Array

# Smaller arrays travel inside the message that describes their batch.
SMALLEST_SHARED = 64 << 10


def new_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("shardfeed"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


def read_into(file: IO[bytes], offset: int, buffer: memoryview) -> None:
    """The trainer never maps the file, so neither a fork nor a worker's end can change a batch that it holds."""
    while buffer:
        if not (count := os.preadv(file.fileno(), [buffer], offset)):
            raise EOFError
        buffer, offset = buffer[count:], offset + count


class _Block(NamedTuple):
    offset: int
    memory: mmap.mmap
    address: int


class SharedBuffers:
    """The worker's side. A block is used again once nothing refers to its array."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._size = descriptor, 0
        self._blocks: list[_Block] = []
        self._free: defaultdict[int, list[_Block]] = defaultdict(list)

    def _new_block(self, size: int) -> _Block:
        offset, self._size = self._size, self._size + size
        os.ftruncate(self._descriptor, self._size)
        memory = mmap.mmap(self._descriptor, size, offset=offset)
        self._blocks.append(_Block(offset, memory, np.frombuffer(memory, BYTE).ctypes.data))
        return self._blocks[-1]

    def _take(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Array, int]:
        """Sizes are powers of two, so that ragged batches share blocks. Pages that are never written cost nothing."""
        size = 1 << (max(math.prod(shape) * dtype.itemsize, SMALLEST_SHARED) - 1).bit_length()
        free = self._free[size]
        block = free.pop() if free else self._new_block(size)
        array = np.ndarray(shape, dtype, block.memory)
        weakref.finalize(array, free.append, block)
        return array, block.offset

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Array, Array]:
        if math.prod(shape) * dtype.itemsize < SMALLEST_SHARED:
            return plain_array(shape, dtype)
        array, _ = self._take(shape, dtype)
        return array, array.reshape(-1).view(BYTE)

    def share(self, array: Array) -> tuple[Array, int]:
        """The array or a copy of it, which must be kept until it has been read; and its offset in the file."""
        if array.flags.c_contiguous:
            address = array.__array_interface__["data"][0]
            for block in self._blocks:
                if 0 <= address - block.address < len(block.memory):
                    return array, block.offset + address - block.address
        copy, offset = self._take(array.shape, array.dtype)
        copy[...] = array
        return copy, offset
