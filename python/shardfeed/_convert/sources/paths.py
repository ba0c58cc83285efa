"""From the sources that a user names to their files, in natural order."""

import glob
import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import InvalidError, NotFoundError, WrongTypeError, from_os
from shardfeed._util.sorting import natural_key, without_numbers
from shardfeed._util.text import brief

from .libraries import data_files
from .registry import is_store


@dataclass
class Side:
    """Sources to be concatenated. `name` is the NAME of NAME=PATH."""

    name: str | None
    patterns: list[str | Dataset]

    def __str__(self) -> str:
        return " ".join(pattern if isinstance(pattern, str) else "a dataset" for pattern in self.patterns)


def misordered(side: Side) -> tuple[str, str] | None:
    """Two names that are out of natural order, if the names seem sorted as text, as a shell or `sorted` leaves them."""
    names = [pattern for pattern in side.patterns if isinstance(pattern, str)]
    collations: list[Callable[[str], str]] = [str, lambda name: re.sub(r"[\W_]", "", name).lower()]
    if not any(names == sorted(names, key=collation) for collation in collations):
        return None
    in_one_series = (pair for pair in itertools.pairwise(names) if len({without_numbers(name) for name in pair}) == 1)
    return next((pair for pair in in_one_series if natural_key(pair[0]) > natural_key(pair[1])), None)


def _patterns_of(value: Any) -> list[str | Dataset]:
    single = isinstance(value, str | os.PathLike | Dataset) or not hasattr(value, "__iter__")
    items = [value] if single else list(value)
    if not items or not all(isinstance(item, str | os.PathLike | Dataset) for item in items):
        raise WrongTypeError(
            f"a source is a path, a glob, a list of them or a dict of those, not {brief(value)}. "
            "For data in memory, use sf.Writer."
        )
    return [item if isinstance(item, Dataset) else os.fspath(item) for item in items]


def sides_of(sources: Any) -> list[Side]:
    if not isinstance(sources, Mapping):
        return [Side(None, _patterns_of(sources))]
    if not sources:
        raise InvalidError("no source was given.")
    if not all(isinstance(name, str) and name for name in sources):
        raise WrongTypeError(f"the sources of a join have text for names, not {list(sources)}.")
    return [Side(name, _patterns_of(value)) for name, value in sources.items()]


def matches(pattern: str) -> list[Path]:
    """A name that exists is never taken for a glob, whatever its characters."""
    if pattern.startswith("~") and not os.path.lexists(pattern):
        pattern = os.path.expanduser(pattern)
    if os.path.exists(pattern):
        return [Path(pattern)]
    folder = Path(pattern).parent
    while not folder.is_dir() and folder != folder.parent:
        folder = folder.parent
    escaped = os.path.join(glob.escape(str(folder)), os.path.relpath(pattern, folder))
    if found := sorted(map(Path, glob.glob(escaped, recursive=True)), key=natural_key):
        return found
    if re.search(r"[*?[]", pattern):
        raise NotFoundError(f"no file matches {pattern}. Check the pattern and the current folder.")
    raise NotFoundError(f"{pattern} does not exist. Check the path and the current folder.")


def walk(folder: Path, output: Path | None, above: tuple[str, ...] = ()) -> Iterator[Path]:
    """The files and stores below a folder, without hidden ones and without the output."""
    real = os.path.realpath(folder)
    if real in above or real == str(output):
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: natural_key(entry.name))
    except OSError as error:
        raise from_os(error, f"list {folder}") from None
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        path = folder / entry.name
        if not entry.is_dir():
            yield path
        elif not is_store(path):
            yield from walk(path, output, (*above, real))
        elif os.path.realpath(path) != str(output):
            yield path


@dataclass
class Found:
    """What one pattern names. `folder` is set if that is a folder, whose other files may be passed over."""

    files: list[Path]
    folder: Path | None = None
    # Files that the library which wrote them would not read.
    leftovers: list[Path] = field(default_factory=list)


Sources = list[Found | Dataset]


def _find(pattern: str, output: Path | None) -> Iterator[Found]:
    """One for each file, store or folder that the pattern names."""
    paths = matches(pattern)
    is_glob = paths != [Path(pattern)]
    folders = {path for path in paths if path.is_dir()}
    for path in paths:
        if folders and not folders.isdisjoint(path.parents):
            continue  # a recursive glob matches both a folder and what is in it
        if path.name == "data.mdb":
            path = path.parent
        if path.is_dir() and not is_store(path):
            yield Found(list(walk(path, output)), path)
            continue
        is_output = is_glob and path.is_dir() and path.resolve() == output
        if path.name != "lock.mdb" and not is_output:
            yield Found([path])


def _sources_of(side: Side, output: Path | None) -> Sources:
    """Files that follow one another are taken together, since a shell may have expanded a glob to them."""
    sources: Sources = []
    for pattern in side.patterns:
        if isinstance(pattern, Dataset):
            sources.append(pattern)
            continue
        for found in _find(pattern, output):
            last = sources[-1] if sources else None
            if isinstance(last, Found) and not last.folder and not found.folder:
                last.files += found.files
            else:
                sources.append(found)
    for source in sources:
        if isinstance(source, Found):
            data = data_files(source.files, source.folder)
            if len(data) < len(source.files):
                source.leftovers = sorted(set(source.files) - set(data))
            source.files = data
    return sources


def find_sources(sides: list[Side], output: Path | None) -> list[tuple[Side, Sources]]:
    return [(side, _sources_of(side, output)) for side in sides]


def _overwritten(source: Found | Dataset, output: Path) -> Path | None:
    """The output may lie in a folder of sources, where `walk` passes over it, but not in a store."""
    if isinstance(source, Dataset):
        paths = [store.path for store in source._view.stores]
    elif source.folder:
        return source.folder if Path(os.path.realpath(source.folder)) == output else None
    else:
        paths = source.files
    return next((path for path in paths if path.is_dir() and output.is_relative_to(os.path.realpath(path))), None)


def check_apart(sides: list[tuple[Side, Sources]], output: Path) -> None:
    for _, sources in sides:
        for source in sources:
            if path := _overwritten(source, output):
                raise InvalidError(
                    f"the output would be written into the source {path}. "
                    "Choose another path, and remove the source afterwards."
                )
