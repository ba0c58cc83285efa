"""Has DuckDB's sniffer find how a CSV file is laid out, and refuses a guess of its that would lose rows."""

import csv
import functools
import os
import re
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from shardfeed._convert.faults import UnreadableError
from shardfeed._errors import InvalidError, from_os
from shardfeed._util.extras import import_extra
from shardfeed._util.text import brief, count_of, listing, quote

from .blocks import LONGEST_ROW, Block, TextFile
from .cells import missing_words

# The sniffer sees so many bytes, or so many lines if those are more.
HEAD_BYTES = 64 << 10
HEAD_LINES = 8
# It is slow on wide tables, so it sees only so many columns.
SNIFFED_COLUMNS = 128
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]*\d,\d+([eE][-+]?\d+)?")
_ENDING = re.compile(r"\.[A-Za-z]\w{2,3}$")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# A spreadsheet fills up the line of a title with separators.
_PADDED_TITLE = re.compile(r"([^,;\t|]*)([,;\t|])\2+")
# The last may be cut off.
_QUOTED = re.compile(r'(?<![^,;\t|\n ])"((?:[^"]|"")*+)(?:"(?![^,;\t|\n])|\Z)')
# The sniffer refuses lines of 2 MB.
_LONG_TEXT = re.compile(r"(?<![^,;\t|\n])[^,;\t|\n]{200,}")
_FIRST_CELLS = re.compile(rf"[^,;\t|]*+([,;\t|])(?:.*?\1){{{SNIFFED_COLUMNS}}}+")


@dataclass
class Dialect:
    separator: str
    names: list[str]
    has_header: bool
    # Where the first row of data starts in the file.
    start: int
    # The columns that the header gives no name.
    unnamed: list[str]
    # The first row of data, as it is written.
    first_line: str
    # Whether a space follows each separator.
    is_spaced: bool = False
    decimal_mark: str = "."
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class _Line(NamedTuple):
    text: str
    offset: int


class _Guess(NamedTuple):
    separator: str
    titles: int
    has_header: bool
    columns: int


def _head(file: TextFile) -> list[_Line]:
    """Without blank lines."""
    lines = []
    for block in file.blocks(size=HEAD_BYTES):
        offset = block.offset
        for line in block.data.splitlines(keepends=True):
            if line.strip(b" \r\n"):
                lines.append(_Line(file.text(Block(line, offset)).rstrip("\r\n"), offset))
            offset += len(line)
        if len(lines) >= HEAD_LINES:
            break
    return lines


@functools.cache
def _database(process: int) -> Any:
    """One for each process. It starts no threads, and fetches no extensions."""
    duckdb = import_extra("duckdb", "tables", "Reading CSV")
    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def _sniff(lines: list[str], **options: Any) -> _Guess:
    """DuckDB gets a copy, since it takes a path for a glob or a URL, and refuses mixed line ends."""
    options |= {"quote": "", "escape": "", "comment": "", "nullstr": missing_words()}
    with tempfile.NamedTemporaryFile(suffix=".csv") as copy, _database(os.getpid()).cursor() as cursor:
        try:
            Path(copy.name).write_bytes("".join(f"{line}\n" for line in lines).encode())
        except OSError as error:
            raise from_os(error, f"write {copy.name}") from None
        arguments = ", ".join(f"{name} = ?" for name in options)
        query = f"SELECT Delimiter, SkipRows, HasHeader, len(Columns) FROM sniff_csv(?, {arguments})"
        return _Guess(*cursor.execute(query, [copy.name, *options.values()]).fetchone())


def _rows(lines: list[str], separator: str) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    return csv.reader((f"{line}\n" for line in lines), delimiter=separator)


def _simplified(lines: list[str]) -> list[str]:
    """A line for each row, without quotes and what they enclose, which mislead the sniffer."""
    text = _QUOTED.sub(lambda cell: re.sub(r"[,;\t|\n]", ".", cell[1]), "\n".join(lines))
    text = _LONG_TEXT.sub("text", text)
    lines = [narrowed[0][:-1] if (narrowed := _FIRST_CELLS.match(line)) else line for line in text.split("\n")]
    for number, line in enumerate(lines[:HEAD_LINES]):
        if not (padded := _PADDED_TITLE.fullmatch(line)) or _NUMBER.fullmatch(padded[1]):
            break
        lines[number] = padded[1] or "-"
    return lines


def _guess(lines: list[str]) -> _Guess:
    """Faced with a ragged line, the sniffer finds one column, or takes all that is above that line for a title."""
    guess = _sniff(lines)
    if not guess.has_header and guess.separator == "," and all(";" in line for line in lines):
        guess = _sniff(lines, delim=";")  # those commas are decimal ones
    titles = lines[: guess.titles]
    is_short = all(2 * len(line.split(guess.separator)) <= guess.columns for line in titles)
    if guess.columns > 1 and ((guess.has_header and is_short) or all(line.startswith("#") for line in titles)):
        return guess
    return _sniff(lines, ignore_errors=True, skip=0, delim=_sniff(lines[:1]).separator)


def are_numbers(text: str) -> bool:
    """One, or several with white space between them."""
    return bool(text) and all(map(_NUMBER.fullmatch, text.split()))


def _is_header(cells: list[str], below: list[str], guess: _Guess) -> bool:
    """pandas numbers columns that have no names. Such a line is no data if it is beside an index, or above no integer."""
    if len(cells) > 2 and cells == ["", *map(str, range(len(cells) - 1))]:
        return True
    if below and cells == list(map(str, range(len(cells)))) and not any(cell.strip(" -").isdigit() for cell in below):
        return True
    return guess.has_header and not all(are_numbers(cell) or cell in missing_words() for cell in cells)


def _like_its_column(names: list[str], rows: list[list[str]]) -> str | None:
    """A name that is also a value, or has the values' file ending. Where all is text, nothing else tells a header."""
    endings = [found[0] if (found := _ENDING.search(name)) else "\0" for name in names]
    for row in rows:
        for name, ending, cell in zip(names, endings, row, strict=False):
            if cell.endswith(ending) or (name == cell and name and not _NUMBER.fullmatch(name)):
                return name
    return None


def _check_names(file: TextFile, dialect: Dialect, header: _Line) -> None:
    if repeated := [name for name, count in Counter(dialect.names).items() if count > 1]:
        fault = f"the header has {listing(repeated)} more than once"
        raise file.error(header.offset, f"{fault}. Give each column a name of its own, in one line of names")


def _find_decimal_mark(file: TextFile, dialect: Dialect, rows: list[list[str]]) -> None:
    """A comma counts as one only beside semicolons, since elsewhere 3,12 is as often a list."""
    has_commas = any(_DECIMAL_COMMA.fullmatch(cell.strip()) for row in rows for cell in row)
    if has_commas and dialect.separator == ";":
        dialect.decimal_mark = ","
        dialect.notes.append(f"{file.name} has decimal commas")
    marked = [cell for row in rows for cell in row if dialect.decimal_mark in cell and _NUMBER.fullmatch(cell)]
    if (has_commas or dialect.separator == ";") and marked and all(map(_GROUPED.fullmatch, marked)):
        dialect.warnings.append(
            f"{file.name}: {marked[0]} is read as a number with 3 decimals. If that mark separates thousands, remove it"
        )


def find_dialect(file: TextFile) -> Dialect:
    if not (head := _head(file)):
        raise UnreadableError(f"{file.name} is empty, so it has no samples. Remove it, or copy it again.")
    lines = [line.text for line in head]
    if any("\0" in line for line in lines[:1]):
        raise InvalidError(f"{file.name} is not UTF-8 text. Save it as UTF-8.")
    guess = _guess(_simplified(lines))
    if guess.columns == 1:  # so that a line with more cells is refused
        is_tabbed = ".tsv" in file.path.name.lower() or 2 * sum("\t" in line for line in lines) > len(lines)
        guess = guess._replace(separator="\t" if is_tabbed else ",")
    reader = _rows(lines[guess.titles :], guess.separator)
    first: list[str] = next(reader)
    cells = [cell.strip() for cell in first]
    below = guess.titles + reader.line_num
    has_header = _is_header(cells, next(reader, []), guess)
    top = below if has_header else guess.titles
    given = cells if has_header else [""] * len(cells)
    names = [name or f"column{number}" for number, name in enumerate(given)]
    unnamed = [name for name, own in zip(names, given, strict=True) if not own]
    dialect = Dialect(
        guess.separator,
        names,
        has_header,
        head[top].offset if top < len(head) else -1,
        unnamed,
        "".join(lines[top : top + 1]),
    )
    dialect.is_spaced = len(first) > 1 and all(cell.startswith(" ") for cell in first[1:])
    _check_names(file, dialect, head[guess.titles])
    if guess.titles:
        dialect.warnings.append(
            f"{file.name}: passed over {count_of(guess.titles, 'line')} above the table, from {brief(lines[0])}"
        )
    if not has_header:
        dialect.warnings.append(
            f"{file.name} seems to have no header, so {brief(lines[top])} is data, and the columns are called "
            f"{quote(names[0])} and so on. If that line names them, use words for names, or read the file with pandas"
        )
    rows = list(_rows(lines[top:], guess.separator))
    if has_header and (name := _like_its_column(cells, rows)):
        dialect.warnings.append(
            f"{file.name}: {brief(lines[guess.titles])} is taken for the header, but {quote(name)} is like the values in "
            "its column. If it is data, put a header above it; if the header is repeated, remove that line"
        )
    if guess.separator != ",":
        _find_decimal_mark(file, dialect, rows)
    return dialect
