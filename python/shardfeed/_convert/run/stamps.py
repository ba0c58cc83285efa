"""What is noted of a conversion's sources, to tell later whether they have changed, without reading them through."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardfeed import _native
from shardfeed._convert.sources.memory.source import InMemory
from shardfeed._convert.sources.paths import Found, Side, Sources
from shardfeed._convert.sources.registry import referred_files
from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import from_os
from shardfeed._storage.manifest import as_json
from shardfeed._storage.store import MANIFEST, Store, checksums_of_arrays
from shardfeed._util.digests import digest_of

# So many bytes at each end of a file are summed.
END_BYTES = 4096

# A name, a size, a time and a checksum of the ends.
Stamp = list[Any]
# The number of a source, and a path from that source's folder.
Reference = list[Any]


def _ends(path: Path) -> bytes:
    with path.open("rb", buffering=0) as file:
        head = file.read(END_BYTES)
        file.seek(max(0, file.seek(0, os.SEEK_END) - END_BYTES))
        return head + file.read(END_BYTES)


def _summed(files: list[Path], statuses: list[os.stat_result]) -> list[int]:
    last = max(files, default=None)
    ends = _ends(last) if last and last.is_file() else b""
    time = max((status.st_mtime_ns for status in statuses), default=0)
    return [sum(status.st_size for status in statuses), time, _native.crc32c(ends)]


def _files_below(folder: Path, above: tuple[str, ...] = ()) -> Iterator[tuple[Path, bool]]:
    """Each with whether it lies behind a symbolic link to a folder."""
    if (real := os.path.realpath(folder)) in above:
        return
    for entry in list(os.scandir(folder)):
        if entry.is_dir():
            below = _files_below(Path(entry.path), (*above, real))
            yield from ((file, linked or entry.is_symlink()) for file, linked in below)
        else:
            yield Path(entry.path), False


def _folder_of(source: Path | Store) -> str:
    return os.path.realpath(str((source.path if isinstance(source, Store) else source).parent))


@dataclass
class Stamps:
    # One for each file, store or dataset. Histories hold them and their digest, so they must never change.
    files: list[Stamp] = field(default_factory=list)
    # What those leave out: each file of a store, and the layout and metadata of a dataset.
    contents: list[Any] = field(default_factory=list)
    # Everything that may keep some of its data in other files.
    sources: list[Path | Store] = field(default_factory=list)

    @classmethod
    def of(cls, sources: list[tuple[Side, Sources]]) -> "Stamps":
        stamps = cls()
        for side, found in sources:
            for source in found:
                if isinstance(source, Dataset):
                    stamps._add_dataset(side, source)
                elif isinstance(source, InMemory):
                    stamps.files.append([f"{side.name or ''}{source} {source.digest}", len(source), 0])
                else:
                    stamps._add_files(side, source)
        return stamps

    def _add_dataset(self, side: Side, dataset: Dataset) -> None:
        view = dataset._view
        self.files.append([f"{side.name or ''}{view.digest()}", len(view), 0])
        self.contents.append([view.layout_digest(), json.dumps(dataset.metadata, sort_keys=True)])
        self.contents += filter(None, map(checksums_of_arrays, view.stores))
        self.sources += view.stores

    def _add_files(self, side: Side, found: Found) -> None:
        prefix = f"{side.name}=" if side.name else ""
        for path in found.files:
            name = os.path.relpath(path, found.folder) if found.folder else path.name  # its folder may be its class
            try:
                summed = self._stamp_store(path) if path.is_dir() else _summed([path], [path.stat()])
            except OSError as error:
                raise from_os(error, f"read {path}") from None
            self.files.append([as_json(prefix + name), *summed])
            self.sources.append(path)

    def _stamp_store(self, folder: Path) -> list[int]:
        """By the files that hold its data."""
        if markers := [file for file in (folder / "data.mdb", folder / MANIFEST) if file.exists()]:
            return _summed(markers, [file.stat() for file in markers])
        below = list(_files_below(folder))
        statuses = {file: file.stat() for file, _ in below}
        # Sums would not show chunks that have changed places, or one that was replaced by an older one.
        start = len(str(folder))
        listed = sorted((str(file)[start:], status.st_size, status.st_mtime_ns) for file, status in statuses.items())
        self.contents.append(digest_of(listed))
        own = [file for file, linked in below if not linked]
        return _summed(own, [statuses[file] for file in own])

    def find_references(self) -> list[Reference]:
        """Opens every source that can have any. Some are of places where no file is, but where one would be read."""
        references = []
        for number, source in enumerate(self.sources):
            try:
                paths = source.linked_files() if isinstance(source, Store) else referred_files(source)
            except OSError as error:
                raise from_os(error, f"read {source.path if isinstance(source, Store) else source}") from None
            for path in paths:
                # A symbolic link to a file is kept as such, since it may be pointed elsewhere.
                place = os.path.join(os.path.realpath(path.parent), path.name)
                references.append([number, os.path.relpath(place, _folder_of(source))])
        return references

    def referred(self, references: list[Reference]) -> list[tuple[Path, list[int]]]:
        """Those that are there, each with its size, its time and a checksum of its ends."""
        found = []
        for number, name in references:
            path = Path(os.path.normpath(os.path.join(_folder_of(self.sources[number]), name)))
            try:
                found.append((path, _summed([path], [path.stat()])))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                raise from_os(error, f"read {path}") from None
        return found
