"""From the sources that a user names to their files, in natural order."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import _native
from .._dataset import Dataset
from .._errors import InvalidError, NotFoundError, WrongTypeError, from_os
from .._store import MANIFEST

_DIGITS = re.compile(rb"[0-9]+")


def natural(name: str | bytes | Path) -> bytes:
    """A sort key under which sim_2 comes before sim_10."""
    raw = os.fsencode(name).replace(b"/", b"\1")
    return _DIGITS.sub(lambda match: b"0%03d%s" % (len(digits := match[0].lstrip(b"0")), digits), raw) + b"\0" + raw


@dataclass
class Side:
    """Sources to be concatenated. `name` is the NAME of NAME=PATH."""

    name: str | None
    patterns: list[str | Dataset]

    def __str__(self) -> str:
        return " ".join(pattern if isinstance(pattern, str) else "a dataset" for pattern in self.patterns)


def sides_of(sources: Any) -> list[Side]:
    sides = []
    for name, value in sources.items() if isinstance(sources, Mapping) else [(None, sources)]:
        items = (
            [value] if isinstance(value, str | os.PathLike | Dataset) or not hasattr(value, "__iter__") else list(value)
        )
        if not items or not all(isinstance(item, str | os.PathLike | Dataset) for item in items):
            raise WrongTypeError(
                f"a source is a path, a glob, a list of them or a dict of those, not {repr(value)[:60]}. "
                "For data in memory, use sf.Writer."
            )
        sides.append(Side(name, [item if isinstance(item, Dataset) else os.fspath(item) for item in items]))
    if not sides:
        raise InvalidError("no source was given.")
    return sides


def is_store(folder: Path) -> bool:
    """Whether a folder is one source, and not a collection of files."""
    if any((folder / name).is_file() for name in ("data.mdb", "zarr.json", ".zarray", ".zgroup")):
        return True
    return (folder / MANIFEST).is_file() and any(folder.glob("*.index"))


def matches(pattern: str) -> list[Path]:
    """A name that exists is never taken for a glob, whatever its characters."""
    pattern = os.path.expanduser(pattern) if pattern.startswith("~") and not os.path.lexists(pattern) else pattern
    if os.path.exists(pattern):
        return [Path(pattern)]
    folder = Path(pattern).parent
    while not folder.is_dir() and folder != folder.parent:
        folder = folder.parent
    escaped = os.path.join(glob.escape(str(folder)), os.path.relpath(pattern, folder))
    if found := sorted(map(Path, glob.glob(escaped, recursive=True)), key=natural):
        return found
    if re.search(r"[*?[]", pattern):
        raise NotFoundError(f"no file matches {pattern}. Check the pattern and the current folder.")
    raise NotFoundError(f"{pattern} does not exist. Check the path and the current folder.")


def walk(folder: Path, output: Path | None, above: tuple[str, ...] = ()) -> Iterator[Path]:
    """The files and stores below a folder, without hidden ones and without the output."""
    if (real := os.path.realpath(folder)) in above or real == str(output):
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: natural(entry.name))
    except OSError as error:
        raise from_os(error, f"list {folder}") from None
    for entry in entries:
        if not entry.name.startswith(".") and entry.name != "__MACOSX":
            path = folder / entry.name
            if entry.is_dir() and not is_store(path):
                yield from walk(path, output, (*above, real))
            elif not entry.is_dir() or os.path.realpath(path) != str(output):
                yield path


@dataclass
class Found:
    """What one pattern names. `folder` is set if that is a folder, whose other files may be passed over."""

    files: list[Path]
    folder: Path | None = None


def find(pattern: str, output: Path | None) -> list[Found]:
    found: list[Found] = []
    paths = matches(pattern)
    folders = {path for path in paths if path.is_dir()}
    # A recursive glob matches both a folder and what is in it.
    for path in (path for path in paths if not folders or folders.isdisjoint(path.parents)):
        if path.name == "data.mdb":
            path = path.parent
        if not path.is_dir() or is_store(path):
            if path.name == "lock.mdb" or (paths != [Path(pattern)] and path.is_dir() and path.resolve() == output):
                continue
            if not found or found[-1].folder:
                found.append(Found([]))
            found[-1].files.append(path)
        else:
            found.append(Found(list(walk(path, output)), path))
    return found


def _ends(path: Path) -> bytes:
    with path.open("rb", buffering=0) as file:
        head = file.read(4096)
        file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
        return head + file.read(4096)


def stamp(path: Path) -> list[Any]:
    """A source's name, size, time and a checksum of its ends. A store's are those of the files that hold its data."""
    try:
        if not path.is_dir():
            files = [path]
        elif markers := [file for file in (path / "data.mdb", path / MANIFEST) if file.exists()]:
            files = markers
        else:
            files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names]
        statuses = [file.stat() for file in files]
        ends = b"".join(_ends(file) for file in sorted(files)[-1:] if file.is_file())
    except OSError as error:
        raise from_os(error, f"read {path}") from None
    return [
        path.name,
        sum(each.st_size for each in statuses),
        max((each.st_mtime_ns for each in statuses), default=0),
        _native.crc32c(ends),
    ]
