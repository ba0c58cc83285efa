"""Lists the keys of an LMDB from its branch and leaf pages. A cursor would also read a page of each large value."""

import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed._convert.sources.table import PackedKeys
from shardfeed._fields import Array

# So many pages are asked of the disk at once.
BATCH = 256
# By the magic number and version that follow it: the size of a page's header, and where its offsets count from.
_LAYOUTS = {b"\xde\xc0\xef\xbe\1\0\0\0": (16, 0), b"\xde\xc0\xef\xbe\3\0\0\0": (24, 24)}
_BRANCH, _LEAF = 1, 2
# After a meta page's header: the main database's record, and the number of the transaction.
_META = struct.Struct("<72x48s8xQ")
_ROOT = struct.Struct("<40xQ")
# The first six bytes of a branch's node are the number of its child.
_NODE = struct.Struct("<IHH")


class _Tree:
    def __init__(self, file: int, page_size: int) -> None:
        self._file, self._page_size = file, page_size
        head = os.pread(file, 32, 0)
        self._header, self._base = _LAYOUTS.get(head[16:24]) or _LAYOUTS[head[24:32]]

    def main_record(self) -> bytes:
        metas = (os.pread(self._file, _META.size, page * self._page_size + self._header) for page in (0, 1))
        return bytes(max(map(_META.unpack, metas), key=lambda meta: meta[1])[0])

    def _pages(self, numbers: list[int], kind: int) -> Iterator[tuple[bytes, list[int]]]:
        """Each with where its nodes start."""
        for at in range(0, len(numbers), BATCH):
            offsets = [number * self._page_size for number in numbers[at : at + BATCH]]
            for offset in offsets:
                os.posix_fadvise(self._file, offset, self._page_size, os.POSIX_FADV_WILLNEED)
            for offset in offsets:
                page = os.pread(self._file, self._page_size, offset)
                flags, end = struct.unpack_from("<HH", page, self._header - 6)
                if flags != kind:
                    raise ValueError
                starts = struct.unpack_from(f"<{(end + self._base - self._header) // 2}H", page, self._header)
                yield page, [start + self._base for start in starts]

    def keys(self, record: bytes, stat: dict[str, int]) -> Iterator[Array]:
        numbers = list(_ROOT.unpack(record))
        for _ in range(stat["depth"] - 1):
            nodes = (_NODE.unpack_from(page, at) for page, starts in self._pages(numbers, _BRANCH) for at in starts)
            numbers = [low | high << 32 for low, high, _ in nodes]
            if len(numbers) > stat["leaf_pages"]:
                raise ValueError
        for page, starts in self._pages(numbers, _LEAF):
            yield PackedKeys.pack(page[at + 8 : at + 8 + page[at + 6] + 256 * page[at + 7]] for at in starts)


def keys_in_pages(path: Path, record: Any, stat: dict[str, int]) -> Array | None:
    """`record` is a named database's value in the main one. None: the file is damaged or of an unknown layout."""
    if sys.platform != "linux":
        return None
    try:
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            tree = _Tree(file.fileno(), stat["psize"])
            keys: Array = np.concatenate(list(tree.keys(record or tree.main_record(), stat)))
    except (LookupError, OSError, OverflowError, ValueError, struct.error):
        return None
    return keys if len(keys) == stat["entries"] else None
