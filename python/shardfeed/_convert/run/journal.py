"""The record of a run's finished parts, from which a stopped run resumes."""

import base64
import json
from dataclasses import dataclass, field
from typing import Any

from shardfeed import _native
from shardfeed._remote.url import Location, Url, have_sizes
from shardfeed._storage.journal_file import JournalFile, read_journal
from shardfeed._storage.origins import Origin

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


def _line(entry: Any) -> bytes:
    text = json.dumps(entry).encode()
    return b"%08x %s\n" % (_native.crc32c(text), text)


def _is_same_work(then: Any, now: dict[str, Any]) -> bool:
    return then in (now, {key: value for key, value in now.items() if key not in LATER_KEYS})


def _entries(folder: Location) -> list[Any]:
    """Without lines that a crash has torn."""
    entries = []
    for line in read_journal(folder).splitlines():
        checksum, _, text = line.partition(b" ")
        if text and checksum == b"%08x" % _native.crc32c(text):
            entries.append(json.loads(text))
    return entries


class Journal:
    """A line that names the work, then a line per finished part. A part's shards are synced before its line is written."""

    def __init__(self, folder: Location, work: Any) -> None:
        self.done: dict[int, PartResult] = {}
        # What an unfinished run was doing, if that was something else.
        self.other_work: Any = None
        work = json.loads(json.dumps(work))
        entries = _entries(folder)
        if not entries or not _is_same_work(entries[0], work):
            self.other_work = entries[0] if entries else None
            self._file = JournalFile(folder, _line(work), is_new=True)
            return
        listing = folder.listing() if isinstance(folder, Url) else None
        for entry in entries[1:]:
            number = entry.pop("part")
            written = PartResult(**entry)
            written.pieces = [base64.b64decode(piece) for piece in written.pieces]
            written.origins = [Origin(*origin) for origin in written.origins]
            if have_sizes(folder, dict(_shards_of(written)), listing):
                self.done[number] = written
        self._file = JournalFile(folder, _line(entries[0]), is_new=False)

    def shards(self) -> set[str]:
        return {name for written in self.done.values() for name, _ in _shards_of(written)}

    def add(self, number: int, written: PartResult) -> None:
        self.done[number] = written
        pieces = [base64.b64encode(piece).decode() for piece in written.pieces]
        self._file.add(_line(vars(written) | {"part": number, "pieces": pieces}))
