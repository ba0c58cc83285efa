"""What every format provides: a `Table` describes its fields, says where it can be cut, and reads rows in chunks."""

import copy
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from shardfeed._convert.decode.sound import SoundDecoder
from shardfeed._convert.faults import check_length, reading
from shardfeed._convert.remedies import Advice
from shardfeed._fields import Array, Field, unit_bytes
from shardfeed._storage.array_shards import EncodedArray, Summary
from shardfeed._storage.meaning import Meaning
from shardfeed._storage.origins import BY_KEY, BY_ROW, Origin

from .widening import Images

# By key: an array with a row per sample, or a list of samples' values. Never empty.
Chunk = dict[str, Any]
# Chunks of about this size stay in the cache while they are cast, summed and written.
CHUNK_BYTES = 2 << 20
# Each column of a chunk costs as much as copying many kilobytes, so chunks of a wide table grow, up to a limit.
COLUMN_BYTES = 32 << 10
WIDEST_CHUNK = 64 << 20
# Unpacking compressed data is about so many times the work of copying it.
UNPACKING_COST = 4


class Essential(str):
    """A reason to leave out an array that may be the data itself, so that going on without it must be asked for."""


class Empty(str):
    """The reason to leave out an array that has no values."""


class Null(str):
    """The reason to leave out a key of records, unless a later record has a value for it."""


class Single(str):
    """The reason to leave out a value that has no axis to count samples along."""


@dataclass(frozen=True)
class Chunks:
    """Those of an HDF5 array that is read where it lies."""

    # A block table, as in docs/format.md, whose offsets count from the start of the file.
    table: bytes
    # The bytes in each once it is unpacked, and in each of its numbers.
    size: int
    element: int
    is_filtered: bool


@dataclass(frozen=True)
class FileOffset:
    """An array that lies flat in a file from `offset` on, or else in `chunks`."""

    path: Path
    offset: int
    chunks: Chunks | None = None


class PackedKeys:
    """Byte strings in a NumPy array, which is several times smaller than a list. NumPy strips trailing zero bytes,
    so each gets one more byte.
    """

    @staticmethod
    def pack(keys: Iterable[bytes]) -> Array:
        return np.array([key + b"\1" for key in keys], "S")

    @staticmethod
    def unpack(packed: Array) -> list[bytes]:
        return [key[:-1] for key in packed.tolist()]


class _Window:
    """Stands in for a long sequence of which only the entries from `start` were sent."""

    def __init__(self, start: int, entries: Any) -> None:
        self._start, self._entries = start, entries

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return self._entries[at.start - self._start : at.stop - self._start]
        return self._entries[at - self._start]


class Table(ABC):
    """The samples of one file, database or folder. It is pickled to workers, and holds nothing open."""

    # Whether the format's libraries take a folder named "train" or "test" for a split.
    has_split_folders: ClassVar[bool] = False
    # Whether a sample's origin is its key, and not its row.
    is_known_by_key: ClassVar[bool] = False
    # Whether reading it is only copying from memory or a mapped file, which threads do as well as processes.
    suits_threads = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.rows = 0
        self.fields: dict[str, Field] = {}
        # Keys that cannot be stored or were not chosen, with the reason.
        self.left_out: dict[str, str] = {}
        # Keys that are not per sample, and can be kept whole.
        self.arrays: dict[str, Summary] = {}
        # Keys whose shape the format leaves open, so that a difference makes them ragged and is no error.
        self.elastic: frozenset[str] = frozenset()
        # Keys whose values the format always wraps in a list, so that a list of one stands for a number.
        self.boxed: frozenset[str] = frozenset()
        # Keys that are read from image files.
        self.images: dict[str, Images] = {}
        # Keys that are read from sound files.
        self.sounds: dict[str, SoundDecoder] = {}
        self.meanings: dict[str, Meaning] = {}
        # What is done to a key's numbers, so that they mean what those of other tables do.
        self.adjustments: dict[str, Callable[[Array], Array]] = {}
        # Keys of one string or integer that were not chosen but can be read, to see whether a join is right.
        self.spare: dict[str, Field] = {}
        # For the plan. It shows the notes of the first table alone, and the warnings and advice of all.
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.advice: list[Advice] = []
        # Why each sample that --skip-bad has left out so far is missing.
        self.skipped: list[str] = []
        # The options that decide how this is read, as names of `sf.convert`'s arguments, or ("raw", NAME).
        self.used: set[str | tuple[str, str]] = set()
        # Whether its values or fields follow from a format's conventions, and not from the stored bytes alone.
        self.interpreted = False
        self.metadata: dict[str, Any] = {}
        # The work of reading a row, as bytes to copy. 0: as much as it holds.
        self.cost = 0
        self._mapped: tuple[Path, int] | None = None

    @abstractmethod
    def read(self, start: int, stop: int, keys: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        """`scratch` is a folder for temporary files."""

    def chunks(self, keys: Sequence[str], most: int | None = None) -> Generator[Chunk, None, None]:
        """All rows or the first ones, for the plan."""
        stop = self.rows if most is None else min(most, self.rows)
        with reading(self.name), tempfile.TemporaryDirectory() as scratch:
            yield from self.read(0, stop, keys, Path(scratch))

    def read_arrays(self, keys: Sequence[str]) -> Iterator[EncodedArray]:
        """Those of `arrays`, in this order."""
        raise NotImplementedError

    @classmethod  # noqa: B027
    def complete(cls, tables: Mapping[Self, Path | None]) -> None:
        """Adds what only a source's files together tell. Each table has the folder that the user named for it."""

    def note_mapped(self, path: Path) -> None:
        """Says that the format's library maps this file, so that reading past its end would end the process."""
        self._mapped = path, path.stat().st_size

    def check_whole(self) -> None:
        """Called before each chunk is read."""
        if self._mapped:
            check_length(*self._mapped)

    def cut_after(self, row: int) -> int:
        """The first row from `row` on at which a part can start without anything being decoded twice."""
        return row

    def part(self, start: int, stop: int) -> Self:
        """All that a worker needs to read these rows."""
        return self

    def _narrowed(self, name: str, start: int, stop: int) -> Self:
        """A copy in which the attribute `name`, which has an entry per row, has only those of these rows."""
        part = copy.copy(self)
        setattr(part, name, _Window(start, getattr(self, name)[start:stop]))
        return part

    def join_keys(self) -> Array | None:
        """What pairs each sample with one of another source, as bytes, if that is not its row."""
        return None

    def keys_are_optional(self) -> bool:
        """Whether it is paired by row after all, if its join keys have nothing in common with the other source's."""
        return False

    def keep(self, rows: Array) -> None:
        """Narrows a table that has join keys to these rows."""
        raise NotImplementedError

    def origins(self, start: int, stop: int) -> list[Origin]:
        """If any is `BY_KEY`, chunks must offer the field `KEY`."""
        if self.is_known_by_key:
            return [Origin(BY_KEY, self.name, 0, stop - start)]
        return [Origin(BY_ROW, self.name, start, stop - start)]

    def has_keys(self, start: int, stop: int) -> bool:
        return any(kind == BY_KEY for kind, *_ in self.origins(start, stop))

    def where(self, row: int) -> str:
        return f"{self.name}:{row}"

    def file_offset(self, key: str) -> FileOffset | str:
        """Where a field can be linked, or why it cannot."""
        return "only arrays in HDF5, .npy and headerless files can be"

    def row_bytes(self) -> int:
        return sum(map(unit_bytes, self.fields.values()))

    def row_cost(self) -> int:
        return self.cost or self.row_bytes()


def may_name_samples(field: Field) -> bool:
    return not field.shape and field.dtype.kind in "USiu"


def chunk_length(chunk: Chunk) -> int:
    return len(next(iter(chunk.values()), ()))


def round_up(number: int, step: int) -> int:
    return -(-number // step) * step


def rows_per_chunk(row_bytes: int, columns: int = 1) -> int:
    return max(1, min(max(CHUNK_BYTES, columns * COLUMN_BYTES), WIDEST_CHUNK) // max(1, row_bytes))


def steps(start: int, stop: int, row_bytes: int, columns: int = 1) -> Iterator[tuple[int, int]]:
    """Cuts rows into chunks."""
    size = rows_per_chunk(row_bytes, columns)
    return ((at, min(at + size, stop)) for at in range(start, stop, size))
