"""The memory through which a worker hands over batches: a file without a name, which both map.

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

from shardfeed._batch.buffers import BYTE
from shardfeed._fields import Array

# Smaller arrays travel inside the message that describes their batch.
SMALLEST_SHARED = 64 << 10


class SharedFile:
    """The trainer's side. Batches are copied out, so neither a fork nor a worker's end can change one that it holds."""

    def __init__(self) -> None:
        self._file: IO[bytes]
        if hasattr(os, "memfd_create"):
            self._file = open(os.memfd_create("shardfeed"), "r+b", buffering=0)  # noqa: SIM115
        else:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.descriptor = self._file.fileno()
        self._bytes = np.empty(0, BYTE)

    def at(self, offset: int, length: int) -> Array:
        """They stay readable for as long as they are referred to."""
        if offset + length > len(self._bytes):  # it has grown
            self._bytes = np.frombuffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ), BYTE)
        return self._bytes[offset : offset + length]

    def close(self) -> None:
        self._bytes = np.empty(0, BYTE)
        self._file.close()


class _Block(NamedTuple):
    offset: int
    memory: mmap.mmap
    address: int


class SharedBuffers:
    """The worker's side. A block is used again once nothing refers to its array."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._size = descriptor, 0
        self._free: defaultdict[int, list[_Block]] = defaultdict(list)
        # By offset, the blocks that have been lent, each with its latest array.
        self._lent: dict[int, tuple[_Block, weakref.ref[Array]]] = {}

    def _new_block(self, size: int) -> _Block:
        offset, self._size = self._size, self._size + size
        os.ftruncate(self._descriptor, self._size)
        memory = mmap.mmap(self._descriptor, size, offset=offset)
        return _Block(offset, memory, np.frombuffer(memory, BYTE).ctypes.data)

    def _take(self, shape: tuple[int, ...], dtype: np.dtype[Any], size: int) -> tuple[Array, _Block]:
        """Blocks are powers of two, so that ragged batches share them. Pages that are never written cost nothing."""
        free = self._free[size := 1 << (max(size, SMALLEST_SHARED) - 1).bit_length()]
        block = free.pop() if free else self._new_block(size)
        array = np.ndarray(shape, dtype, block.memory)
        self._lent[block.offset] = block, weakref.ref(array, lambda _: free.append(block))
        return array, block

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Array, Array]:
        size = math.prod(shape) * dtype.itemsize
        array = self._take(shape, dtype, size)[0] if size >= SMALLEST_SHARED else np.empty(shape, dtype)
        return array, array.reshape(-1).view(BYTE)

    def share(self, array: Array) -> tuple[Array, int]:
        """The array or a copy of it, which must be kept until it has been read; and its offset in the file."""
        if array.flags.c_contiguous:
            address = array.ctypes.data
            for block, _ in self._lent.values():
                if 0 <= address - block.address < len(block.memory):
                    return array, block.offset + address - block.address
        copy, block = self._take(array.shape, array.dtype, array.nbytes)
        copy[...] = array
        return copy, block.offset

    def share_bytes(self, data: bytes) -> tuple[Array, int]:
        copy, block = self._take((len(data),), BYTE, len(data))
        block.memory[: len(data)] = data
        return copy, block.offset
