"""What every format provides: a `Table` describes its fields, says where it can be cut, and reads rows in chunks."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from .._errors import Error, InvalidError, from_os
from .._fields import Array, Field, unit_bytes
from .._output import Origin
from .._store import BY_KEY, BY_ROW

# By key: an array with a row per sample, or a list of samples' values. Never empty.
Chunk = dict[str, Any]
# Chunks of about this size stay in the cache while they are cast, summed and written.
CHUNK_BYTES = 2 << 20
# Unpacking compressed data is about so many times the work of copying it.
UNPACKING_COST = 4
# An array left out for a reason that begins so may be the data itself, so going on without it must be asked for.
UNREADABLE = ("it is a broken link", "it cannot be opened", "it needs the HDF5 filter")


class UnreadableError(InvalidError):
    """A source is damaged, cut short or empty, so --skip-bad may leave out all of it."""


@dataclass(frozen=True)
class Bad:
    """In a chunk's list, stands for a value that could not be read. `fault` follows the sample's name."""

    fault: str


@dataclass(frozen=True)
class Spot:
    """An array that lies flat in a file."""

    path: Path
    offset: int


class Keyed:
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

    def __init__(self, name: str) -> None:
        self.name = name
        self.rows = 0
        self.fields: dict[str, Field] = {}
        # Keys that cannot be stored or were not chosen, with the reason.
        self.left_out: dict[str, str] = {}
        # Keys whose shape the format leaves open, so that a difference makes them ragged and is no error.
        self.elastic: frozenset[str] = frozenset()
        # Keys whose values the format always wraps in a list, so that a list of one stands for a number.
        self.boxed: frozenset[str] = frozenset()
        self.notes: list[str] = []
        self.metadata: dict[str, Any] = {}
        # The work of reading a row, as bytes to copy. 0: as much as it holds.
        self.cost = 0

    @abstractmethod
    def read(self, start: int, stop: int, keys: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        """`scratch` is a folder for temporary files."""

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

    def keep(self, rows: Array) -> None:
        """Narrows a table that has join keys to these rows."""
        raise NotImplementedError

    def origins(self, start: int, stop: int) -> list[Origin]:
        """If any is `BY_KEY`, chunks must offer the field `KEY`."""
        return [(BY_ROW, self.name, start, stop - start)]

    def has_keys(self, start: int, stop: int) -> bool:
        return any(kind == BY_KEY for kind, *_ in self.origins(start, stop))

    def where(self, row: int) -> str:
        return f"{self.name}:{row}"

    def spot(self, key: str) -> Spot | str:
        """Where a field can be linked, or why it cannot."""
        return "only flat arrays in HDF5, .npy and headerless files can be"

    def row_bytes(self) -> int:
        return sum(map(unit_bytes, self.fields.values()))

    def row_cost(self) -> int:
        return self.cost or self.row_bytes()


def chunk_length(chunk: Chunk) -> int:
    return len(next(iter(chunk.values()), ()))


def round_up(number: int, step: int) -> int:
    return -(-number // step) * step


def rows_per_chunk(row_bytes: int) -> int:
    return max(1, CHUNK_BYTES // max(1, row_bytes))


def steps(start: int, stop: int, row_bytes: int) -> Iterator[tuple[int, int]]:
    """Cuts rows into chunks."""
    size = rows_per_chunk(row_bytes)
    return ((at, min(at + size, stop)) for at in range(start, stop, size))


def explain(error: BaseException) -> str:
    return str(error).strip().split("\n")[0][:300].rstrip(".") or type(error).__name__


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turns whatever a format's library raises into an error that names the source."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        if isinstance(error, FileNotFoundError | PermissionError):
            raise from_os(error, f"read {name}") from None
        raise UnreadableError(
            f"cannot read {name}: {explain(error)}. It may be damaged or cut short: copy it again."
        ) from error
