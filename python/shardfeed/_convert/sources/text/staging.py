"""Parses a text table once, on several threads, into Arrow's arrays in a temporary file.

Only the last row settles the types and the number of rows, and a conversion needs both before it writes.
"""

import collections
import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardfeed._convert.remedies import RemediableError, Remedy
from shardfeed._errors import InvalidError, from_os
from shardfeed._fields import MOST_FIELDS

from .blocks import Block, Parsed, TextFile
from .cells import is_inexact, is_text, wider

MOST_THREADS = 8
# Blocks of so many bytes together are parsed at a time. Each takes several times its size meanwhile.
BYTES_AHEAD = 64 << 20
_SKIP_LINES = Remedy({"skip_bad": True}, "to leave out such lines. Or mend them, and remove any title above the table")


class StartAgain(Exception):
    """A reader has learned that it must read its file in another way."""


class Reader(ABC):
    decimal_mark = "."
    # Whether a column that other files have is merely missing from this one's rows.
    may_lack_columns = False

    def __init__(self, file: TextFile) -> None:
        self.file = file
        self.notes: list[str] = []
        # Whether a row of empty cells is one of missing values.
        self.keeps_empty_rows = False

    @abstractmethod
    def blocks(self) -> Iterator[Block]: ...

    @abstractmethod
    def parse(self, block: Block, likely: Mapping[str, Any]) -> Parsed:
        """`likely` has the types so far. Where that is text, the result is text too. Threads call it at once."""

    @abstractmethod
    def kept(self, types: Mapping[str, Any]) -> list[str]:
        """The columns, given the types that were found."""

    def warnings(self) -> list[str]:
        """Once all is read."""
        return []

    def doubt_on(self, key: str) -> str | None:
        """Why a column of text may not be what the user expects."""
        return None


@dataclass
class Staged:
    """Each block keeps the types that it had, and is cast when it is read."""

    path: Path
    types: dict[str, Any]
    # For each block, where it starts in the file, and its rows.
    offsets: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    # The columns that have a missing value, and those with integers that a float cannot hold.
    with_nulls: set[str] = field(default_factory=set)
    inexact: set[str] = field(default_factory=set)
    # As in `Parsed`, over all blocks.
    converted: set[str] = field(default_factory=set)
    faults: list[tuple[int, str]] = field(default_factory=list)
    empty_rows: int = 0
    # For each column, how many rows have it.
    _counts: collections.Counter[str] = field(default_factory=collections.Counter)

    def add(self, parsed: Parsed, sink: Any) -> None:
        import pyarrow as pa

        self.faults += parsed.faults
        self.empty_rows += parsed.empty_rows
        if not parsed.rows:
            return
        self.converted |= parsed.converted
        # A new dict, since other threads are reading the old one.
        self.types = self.types | {name: wider(self.types.get(name), own.type) for name, own in parsed.columns.items()}
        for name, values in parsed.columns.items():
            self._counts[name] += len(values) - values.null_count
            if pa.types.is_integer(values.type) and is_inexact(values):
                self.inexact.add(name)
        self.offsets.append(sink.tell())
        self.sizes.append(parsed.rows)
        batch = pa.record_batch(parsed.columns)
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)

    def finish(self, names: list[str]) -> None:
        import pyarrow as pa

        self.types = {name: self.types.get(name, pa.null()) for name in names}
        self.with_nulls = {name for name in names if self._counts[name] < sum(self.sizes)}

    def lost_as(self, types: Mapping[str, Any], with_nulls: set[str]) -> set[str]:
        """The columns that must be parsed again as text, if they are to have these types and missing values."""
        import pyarrow as pa

        floats = {name for name in self.inexact if name in with_nulls or not pa.types.is_integer(types[name])}
        return floats | {name for name in self.converted if is_text(types.get(name))}

    def batches(self, first: int, types: Mapping[str, Any]) -> Iterator[Any]:
        """From the block `first` on, with these columns."""
        import pyarrow as pa

        for offset, rows in itertools.islice(zip(self.offsets, self.sizes, strict=True), first, None):
            with pa.memory_map(str(self.path)) as source:  # each time, so that the pages do not add up
                source.seek(offset)
                batch = pa.ipc.open_stream(source).read_next_batch()
            own = dict(zip(batch.schema.names, batch.columns, strict=True))
            columns = {name: own[name] if name in own else pa.nulls(rows, kind) for name, kind in types.items()}
            yield pa.record_batch(
                {name: each if each.type == types[name] else each.cast(types[name]) for name, each in columns.items()}
            )


def _parsed(reader: Reader, staged: Staged) -> Iterator[Parsed]:
    """In order. The first block is parsed alone, so that the others start from its types."""
    import pyarrow as pa

    blocks = reader.blocks()
    yield from (reader.parse(block, staged.types) for block in itertools.islice(blocks, 1))
    threads = min(pa.cpu_count(), MOST_THREADS)
    running: collections.deque[Future[Parsed]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for block in blocks:
            running.append(pool.submit(reader.parse, block, staged.types))
            if len(running) >= min(2 * threads, BYTES_AHEAD // len(block.data)):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


@contextlib.contextmanager
def _writing(path: Path, reader: Reader) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise from_os(error, f"write {path}, a temporary copy of {reader.file.name}") from None


def _stage_once(reader: Reader, path: Path, text: Iterable[str], skip_bad: bool) -> Staged:
    import pyarrow as pa

    staged, seen = Staged(path, dict.fromkeys(text, pa.string())), dict[str, None]()
    with _writing(path, reader):
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)  # an earlier one may still be mapped
        sink = pa.OSFile(str(path), "wb")
    with sink:
        for parsed in _parsed(reader, staged):
            if parsed.faults and not skip_bad:
                offset, fault = parsed.faults[0]
                raise RemediableError(f"{reader.file.places([offset])[0]}: {fault}", _SKIP_LINES)
            seen |= dict.fromkeys(parsed.columns)
            if len(seen) > MOST_FIELDS:
                raise InvalidError(f"{reader.file.name} has more than {MOST_FIELDS:,} columns. Read it with sf.build.")
            with _writing(path, reader):
                staged.add(parsed, sink)
    if len(staged.faults) > sum(staged.sizes):
        offset, fault = staged.faults[0]
        raise InvalidError(
            f"{reader.file.places([offset])[0]}: {fault}, and most lines are like that. Remove any title above the table."
        )
    staged.finish(reader.kept({name: staged.types.get(name, pa.null()) for name in seen}))
    return staged


def stage(reader: Reader, path: Path, text: set[str], *, skip_bad: bool) -> Staged:
    """The columns in `text` stay text. The file is read again if another turns out to be text too."""
    import pyarrow as pa

    while True:
        try:
            staged = _stage_once(reader, path, text, skip_bad)
        except StartAgain:
            continue
        if not (lost := staged.lost_as(staged.types, staged.with_nulls)):
            pa.default_memory_pool().release_unused()  # hundreds of MB after a wide table
            return staged
        text = text | lost
