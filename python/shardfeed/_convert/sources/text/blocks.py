"""Cuts a text file, plain or gzipped, into blocks of whole rows, which can be parsed apart."""

import codecs
import gzip
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

from shardfeed._errors import InvalidError
from shardfeed._util.text import format_bytes

BLOCK_BYTES = 4 << 20
LONGEST_ROW = 128_000_000
# Given some bytes, where they start in the file and whether it ends with them: how many of them are whole rows.
RowsEnd = Callable[[bytearray, int, bool], int]


class Block(NamedTuple):
    data: bytearray
    # Where it starts in the file, once that is unpacked.
    offset: int


class Parsed(NamedTuple):
    """What a reader has made of a block."""

    rows: int
    # Arrow's arrays, by name.
    columns: dict[str, Any]
    # The columns that are not text here, and would lose something if they were only cast to text.
    converted: set[str]
    # Each line that cannot be read: where it starts in the file, and what is wrong with it.
    faults: list[tuple[int, str]]
    empty_rows: int = 0


def lines_end(data: bytearray, offset: int = 0, is_last: bool = False) -> int:
    if is_last:
        return len(data)
    return data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1


def _line_ends(data: bytearray) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


@dataclass(frozen=True)
class TextFile:
    path: Path
    # As messages call it.
    name: str

    def open(self) -> gzip.GzipFile | BufferedReader:
        with self.path.open("rb") as file:
            is_packed = file.read(2) == b"\x1f\x8b"
        return gzip.open(self.path) if is_packed else self.path.open("rb")

    def blocks(self, start: int = 0, size: int = BLOCK_BYTES, rows_end: RowsEnd = lines_end) -> Iterator[Block]:
        with self.open() as file:
            if not start and file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
                start = len(codecs.BOM_UTF8)
            file.seek(start)
            held = bytearray()
            while True:
                # Read into place and cut short there, so that only the unfinished row is copied.
                data = bytearray(len(held) + max(size, len(held)))
                data[: len(held)] = held
                more = file.readinto(memoryview(data)[len(held) :])
                del data[len(held) + more :]
                end = rows_end(data, start, not more)
                held = data[end:]
                del data[end:]
                if end:
                    yield Block(data, start)
                    start += end
                if not more:
                    return
                if len(held) > LONGEST_ROW:
                    fault = f"a row may have {format_bytes(LONGEST_ROW)}, and this has more"
                    raise self.error(start, f"{fault}. Look for a quote that is not closed")

    def text(self, block: Block) -> str:
        try:
            return block.data.decode()
        except UnicodeDecodeError as error:
            raise self.error(block.offset + error.start, "it is not UTF-8. Save the file as UTF-8") from None

    def places(self, offsets: list[int]) -> list[str]:
        """For ascending offsets. Lines are counted only once a message needs them."""
        places: list[str] = []
        line = 1
        for data, start in self.blocks(rows_end=lambda data, _, is_last: lines_end(data, 0, is_last) or len(data)):
            done = 0
            while len(places) < len(offsets) and (at := offsets[len(places)] - start) < len(data):
                line, done = line + _line_ends(data[done:at]), at
                places.append(f"{self.name}, line {line:,}")
            if len(places) == len(offsets):
                break
            line += _line_ends(data[done:])
        return places

    def error(self, offset: int, fault: str) -> InvalidError:
        return InvalidError(f"{self.places([offset])[0]}: {fault}.")
