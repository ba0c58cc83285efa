"""Finds where a CSV file's rows end, and holds its quotes to the rules. pyarrow would drop a stray one in silence."""

import csv
from dataclasses import dataclass

import numpy as np

from .blocks import LONGEST_ROW, TextFile, lines_end

QUOTE = ord('"')


class StrayQuoteError(Exception):
    """In the row that starts at this place in the file."""

    def __init__(self, offset: int) -> None:
        self.offset = offset

    def explained(self, file: TextFile) -> Exception:
        fault = 'a quoted cell is not closed, or goes on after its closing quote. Write a quote within a cell as ""'
        return file.error(self.offset, f"{fault}, or read the file with pandas and convert the DataFrame")


def allow_long_cells() -> None:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_ROW))


@dataclass(frozen=True)
class QuotedRows:
    """A `RowsEnd`."""

    separator: str

    def __call__(self, data: bytes, offset: int, is_last: bool) -> int:
        end = lines_end(data, offset, is_last)
        if b'"' not in data or not end:
            return end
        values = np.frombuffer(data, np.uint8, end)
        quotes = np.flatnonzero(values == QUOTE)
        if not self._are_regular(values, quotes) or (is_last and len(quotes) % 2):
            return self._by_parsing(data[:end], offset, is_last)
        while (before := int(np.searchsorted(quotes, end))) % 2:
            end = lines_end(data[: quotes[before - 1] + 1])
        return end

    def _are_regular(self, values: np.ndarray, quotes: np.ndarray) -> bool:
        """Whether they open and close cells in turn. A doubled one then closes a cell and opens it again."""
        is_border = np.zeros(256, bool)
        is_border[list(f'{self.separator}"\r\n'.encode())] = True
        neighbours = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])
        return bool(is_border[values.take(neighbours, mode="clip")].all())

    def _by_parsing(self, data: bytes, offset: int, is_last: bool) -> int:
        """Many times slower. A quote in the middle of a bare cell, as in 5" disk, is only text."""
        allow_long_cells()
        lines = data.splitlines(keepends=True)
        reader = csv.reader((line.decode("latin-1") for line in lines), delimiter=self.separator, strict=True)
        done = 0
        try:
            for _ in reader:
                done = reader.line_num
        except csv.Error:
            if is_last or reader.line_num < len(lines):
                raise StrayQuoteError(offset + sum(map(len, lines[:done]))) from None
        return sum(map(len, lines[:done]))
