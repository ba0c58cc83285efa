"""The record of a run's finished parts, from which a stopped run resumes."""

import base64
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardfeed import _native
from shardfeed._errors import from_os
from shardfeed._storage.origins import Origin
from shardfeed._storage.store import JOURNAL
from shardfeed._util.paths import size_of

# A journal from 0.1.0 names the same work without these.
LATER_KEYS = ("contents", "referred")


@dataclass
class PartResult:
    """The result of a part."""

    rows: int = 0
    pieces: list[bytes] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)
    # Each skipped sample's planned row, and why.
    skipped: list[tuple[int, str]] = field(default_factory=list)
    # By field, how many missing values became NaN or empty.
    missing: dict[str, int] = field(default_factory=dict)
    # How many images lost something, by what that is, worded to follow "3 images".
    losses: dict[str, int] = field(default_factory=dict)
    # For a part that finds its fields only as it runs, their JSON.
    fields: list[dict[str, Any]] | None = None


def _shards_of(written: PartResult) -> list[tuple[str, int]]:
    """Each one's name and size."""
    return [shard for piece in written.pieces for shard in _native.shards_of(piece).items()]


def _is_intact(written: PartResult, folder: Path) -> bool:
    return all(size_of(folder / name) == size for name, size in _shards_of(written))


def _line(entry: Any) -> bytes:
    text = json.dumps(entry).encode()
    return b"%08x %s\n" % (_native.crc32c(text), text)


def read_journal(folder: Path) -> bytes:
    """Nothing if there is none. One that cannot be read just now is an error, or its parts would be thrown away."""
    try:
        return (folder / JOURNAL).read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise from_os(error, f"read {folder / JOURNAL}") from None


def _is_same_work(then: Any, now: dict[str, Any]) -> bool:
    return then in (now, {key: value for key, value in now.items() if key not in LATER_KEYS})


def _entries(folder: Path) -> list[Any]:
    """Without lines that a crash has torn."""
    entries = []
    for line in read_journal(folder).splitlines():
        checksum, _, text = line.partition(b" ")
        if text and checksum == b"%08x" % _native.crc32c(text):
            entries.append(json.loads(text))
    return entries


class Journal:
    """A line that names the work, then a line per finished part. A part's shards are synced before its line is written."""

    def __init__(self, folder: Path, work: Any) -> None:
        self._path = folder / JOURNAL
        self.done: dict[int, PartResult] = {}
        # What an unfinished run was doing, if that was something else.
        self.other_work: Any = None
        work = json.loads(json.dumps(work))
        entries = _entries(folder)
        if not entries or not _is_same_work(entries[0], work):
            self.other_work = entries[0] if entries else None
            self._write(_line(work), "wb")
            return
        for entry in entries[1:]:
            number = entry.pop("part")
            written = PartResult(**entry)
            written.pieces = [base64.b64decode(piece) for piece in written.pieces]
            written.origins = [Origin(*origin) for origin in written.origins]
            if _is_intact(written, folder):
                self.done[number] = written
        self._write(b"\n", "ab")  # ends a torn line, so that it does not spoil the next

    def shards(self) -> set[str]:
        return {name for written in self.done.values() for name, _ in _shards_of(written)}

    def add(self, number: int, written: PartResult) -> None:
        self.done[number] = written
        pieces = [base64.b64encode(piece).decode() for piece in written.pieces]
        self._write(_line(vars(written) | {"part": number, "pieces": pieces}), "ab")

    def _write(self, line: bytes, mode: str) -> None:
        try:
            with self._path.open(mode) as file:
                file.write(line)
        except OSError as error:
            raise from_os(error, f"write {self._path}") from None
