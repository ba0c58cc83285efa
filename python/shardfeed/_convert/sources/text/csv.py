"""Reads the blocks of a CSV or TSV file."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from shardfeed import _native
from shardfeed._convert.sources.table import COLUMN_BYTES
from shardfeed._errors import InvalidError
from shardfeed._util.text import brief, count_of, quote

from .blocks import BLOCK_BYTES, Block, Parsed, TextFile, lines_end
from .cells import all_typed, matches
from .dialect import find_dialect
from .staging import Reader, StartAgain

WIDEST_BLOCK = 32 << 20


class CsvReader(Reader):
    def __init__(self, file: TextFile) -> None:
        super().__init__(file)
        self.dialect = find_dialect(file)
        self.decimal_mark = self.dialect.decimal_mark
        self.notes += self.dialect.notes
        self._warnings = self.dialect.warnings.copy()
        self._has_quotes = True
        # The columns of a TSV file in which a quoted cell seems to hold whole rows.
        self._swallowing: set[str] = set()

    def blocks(self) -> Iterator[Block]:
        size = min(max(BLOCK_BYTES, len(self.dialect.names) * COLUMN_BYTES), WIDEST_BLOCK)
        if self.dialect.start >= 0:
            yield from self.file.blocks(self.dialect.start, size, self._rows_end if self._has_quotes else lines_end)

    def _rows_end(self, data: bytearray, offset: int, is_last: bool) -> int:
        end, has_stray_quote = _native.whole_csv_rows(data, ord(self.dialect.separator), is_last)
        if not has_stray_quote:
            return end
        if self.dialect.separator != "\t":
            raise self.file.error(
                offset + end,
                'a quoted cell is not closed, or goes on after its closing quote. Write a quote within a cell as "", '
                "or read the file with pandas and convert the DataFrame",
            )
        # Many programs write TSV without any quoting.
        self._has_quotes = False
        self._swallowing.clear()
        place = self.file.places([offset + end])[0]
        self._warnings.append(f"{place} has a quote that encloses no cell, so all quotes in that file are text")
        raise StartAgain

    def _cells(self, block: Block, ragged: list[Any]) -> Any:
        """A table of text, in which an empty cell is null. Rows with another number of cells go to `ragged`."""
        import pyarrow as pa
        import pyarrow.csv

        def pass_over(row: Any) -> str:
            if row.text.strip():
                ragged.append(row)
            return "skip"

        names = self.dialect.names
        if not block.data.isascii():
            self.file.text(block)
        return pyarrow.csv.read_csv(
            pa.py_buffer(block.data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block.data) + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.separator,
                quote_char=self._has_quotes and '"',
                ignore_empty_lines=len(names) > 1,
                invalid_row_handler=pass_over,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=len(names) > 1,  # or "" could not be told from a blank line
            ),
        )

    def _faults(self, block: Block, ragged: list[Any]) -> Iterator[tuple[int, str]]:
        at = 0
        for row in ragged:
            found = re.compile(rb"(?<![^\r\n])%s(?![^\r\n])" % re.escape(row.text.encode())).search(block.data, at)
            at = found.end() if found else at
            above = "the header" if self.dialect.has_header else "the first row"
            fault = (
                f"{brief(row.text)} has {count_of(row.actual_columns, 'cell')}, and {above} has {row.expected_columns}"
            )
            yield block.offset + (found.start() if found else at), fault

    def parse(self, block: Block, likely: Mapping[str, Any]) -> Parsed:
        import pyarrow.compute as pc

        ragged: list[Any] = []
        table = self._cells(block, ragged)
        rows = len(table)
        if not self.keeps_empty_rows and rows and all(column.null_count for column in table.columns):
            table = table.filter(functools.reduce(pc.or_, map(pc.is_valid, table.columns)))
        cells = {}
        for number, (name, column) in enumerate(zip(self.dialect.names, table.columns, strict=True)):
            cells[name] = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            if self.dialect.is_spaced and number:
                cells[name] = pc.replace_substring_regex(cells[name], "^ ", "", max_replacements=1)
        columns = all_typed(cells, likely, self.decimal_mark)
        converted = {name for name, own in cells.items() if columns[name] is not own and own.null_count < len(own)}
        if self._has_quotes and self.dialect.separator == "\t" and b'"' in block.data:
            self._swallowing |= {
                name for name, own in cells.items() if columns[name] is own and matches(own, r"\n.*\t")
            }
        return Parsed(len(table), columns, converted, list(self._faults(block, ragged)), rows - len(table))

    def warnings(self) -> list[str]:
        return self._warnings + [
            f"{self.file.name}: a quoted cell of {quote(name)} runs over several lines and holds tabs. If those lines "
            "are rows, read the file with pandas (quoting=3), and convert the DataFrame"
            for name in sorted(self._swallowing)
        ]

    def kept(self, types: Mapping[str, Any]) -> list[str]:
        """A separator at the end of each line is no column."""
        import pyarrow as pa

        dialect = self.dialect
        names = dialect.names.copy()
        while names[1:] and names[-1] in dialect.unnamed and types.get(names[-1], pa.null()) == pa.null():
            names.pop()
        # The first is often an index.
        if dialect.has_header and (unnamed := set(dialect.unnamed).intersection(names[1:])):
            if any(types.get(name, pa.null()) != pa.null() for name in unnamed):
                raise InvalidError(
                    f"{self.file.name}: the header leaves {count_of(len(unnamed), 'column')} without a name. "
                    "Name each, in one line, and remove any title or line of groups above that."
                )
            return [name for name in names if name not in unnamed]
        return names
