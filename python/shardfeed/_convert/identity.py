"""Tells whether a conversion is one that was done before, from the options and the sources' sizes and times."""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import Any

from .. import _native
from .._dataset import Dataset
from .._errors import Error, from_os
from .._output import as_json
from .._store import MANIFEST, PathLike, Store
from .._text import listing
from .options import Options
from .paths import Found, Side, Sources

# The manifest lists this many files at most. Beyond that, a digest stands for them.
LISTED = 2000
# So many bytes at each end of a file are summed.
END_BYTES = 4096


def _ends(path: Path) -> bytes:
    with path.open("rb", buffering=0) as file:
        head = file.read(END_BYTES)
        file.seek(max(0, file.seek(0, os.SEEK_END) - END_BYTES))
        return head + file.read(END_BYTES)


def _data_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if markers := [file for file in (path / "data.mdb", path / MANIFEST) if file.exists()]:
        return markers
    return [Path(folder, name) for folder, _, names in os.walk(path) for name in names]


def _stamp(name: str, path: Path) -> list[Any]:
    """A source's name, size, time and a checksum of its ends. A store's are those of the files that hold its data."""
    try:
        files = _data_files(path)
        statuses = [file.stat() for file in files]
        last = max(files, default=None)
        ends = _ends(last) if last and last.is_file() else b""
    except OSError as error:
        raise from_os(error, f"read {path}") from None
    size = sum(status.st_size for status in statuses)
    time = max((status.st_mtime_ns for status in statuses), default=0)
    return [as_json(name), size, time, _native.crc32c(ends)]


def _stamps(side: Side, source: Found | Dataset) -> list[list[Any]]:
    if isinstance(source, Dataset):
        return [[f"{side.name or ''}{source._view.digest()}", len(source), 0]]
    prefix = f"{side.name}=" if side.name else ""
    stamps = []
    for file in source.files:
        name = os.path.relpath(file, source.folder) if source.folder else file.name  # its folder may be its class
        stamps.append(_stamp(prefix + name, file))
    return stamps


def _patterns(sides: list[Side]) -> list[Any]:
    """With only the innermost folder, so that sources and dataset can be moved."""
    names = [
        [side.name, ["/".join(Path(p).parts[-2:]) for p in side.patterns[:LISTED] if isinstance(p, str)]]
        for side in sides
    ]
    return list(as_json(names))


class Identity:
    def __init__(self, sources: list[tuple[Side, Sources]], options: Options, append: bool) -> None:
        self._stamps = [stamp for side, found in sources for source in found for stamp in _stamps(side, source)]
        self.entry: dict[str, Any] = {
            "options": as_json(options.summary()),
            "append": append,
            "sources": _patterns([side for side, _ in sources]),
            "digest": hashlib.sha256(json.dumps(self._stamps).encode()).hexdigest()[:32],
            "files": self._stamps if len(self._stamps) <= LISTED else len(self._stamps),
            "newest": max((each[2] for each in self._stamps), default=0),
        }

    def matches(self, entry: Any) -> bool:
        return isinstance(entry, dict) and all(entry.get(key) == self.entry[key] for key in ("options", "digest"))

    def repeated(self, history: list[Any]) -> list[str]:
        """The files that an earlier step has added already."""
        listed = (entry.get("files") for entry in history if isinstance(entry, dict))
        earlier = {json.dumps(each) for files in listed if isinstance(files, list) for each in files}
        return [each[0] for each in self._stamps if json.dumps(each) in earlier]

    def difference(self, entry: Any) -> str:
        if not isinstance(entry, dict) or not isinstance(entry.get("options"), dict):
            return "it was not made by convert"
        then, now = entry["options"], self.entry["options"]
        if flags := [flag for flag in {**then, **now} if then.get(flag) != now.get(flag)]:
            return "; ".join(
                f"{flag} was {then.get(flag, 'not given')}, and is now {now.get(flag, 'not given')}" for flag in flags
            )
        if entry.get("digest") == self.entry["digest"]:
            return "--shard-size has changed"
        changes = [f"{kind}: {listing(names, 3)}" for kind, names in self._changes(entry).items() if names]
        if not changes:
            changes = [f"there are now {len(self._stamps):,} files, or their order or times have changed"]
        return f"its sources differ ({'; '.join(changes)})"

    def _changes(self, entry: dict[str, Any]) -> dict[str, list[str]]:
        """The names of files, by what has happened to them since `entry`."""
        if not isinstance(entry.get("files"), list):
            return {"changed or new": [name for name, _, time, *_ in self._stamps if time > entry.get("newest", 0)]}
        old = {str(stamp[0]): stamp for stamp in entry["files"]}
        new = {str(stamp[0]): stamp for stamp in self._stamps}
        return {
            "changed": [name for name in new if name in old and old[name] != new[name]],
            "new": [name for name in new if name not in old],
            "gone": [name for name in old if name not in new],
        }


def had_sources(history: list[Any], sides: list[Side], options: Options) -> bool:
    """Whether a dataset was made from sources of these names, with these options."""
    wanted = _patterns(sides), as_json(options.summary())
    return any(isinstance(entry, dict) and (entry.get("sources"), entry.get("options")) == wanted for entry in history)


def existing(path: PathLike) -> Store | None:
    with contextlib.suppress(Error):
        return Store(path)
    return None


def is_complete(store: Store) -> bool:
    return all(path.is_file() and path.stat().st_size == size for path, size, _ in store.native.files())
