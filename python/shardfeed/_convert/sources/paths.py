"""From the sources that a user names to their files, in natural order."""

import glob
import itertools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import InvalidError, NotFoundError, from_os
from shardfeed._remote.url import Location, Url
from shardfeed._util.sorting import natural_key, without_numbers

from .libraries import data_files
from .memory.source import InMemory
from .registry import is_store

Pattern = str | Dataset | InMemory


@dataclass
class Side:
    """Sources to be concatenated. `name` is the NAME of NAME=PATH."""

    name: str | None
    patterns: list[Pattern]

    def __str__(self) -> str:
        return " ".join("a dataset" if isinstance(pattern, Dataset) else str(pattern) for pattern in self.patterns)


def misordered(side: Side) -> tuple[str, str] | None:
    """Two names that are out of natural order, if the names seem sorted as text, as a shell or `sorted` leaves them."""
    names = [pattern for pattern in side.patterns if isinstance(pattern, str)]
    collations: list[Callable[[str], str]] = [str, lambda name: re.sub(r"[\W_]", "", name).lower()]
    if not any(names == sorted(names, key=collation) for collation in collations):
        return None
    in_one_series = (pair for pair in itertools.pairwise(names) if len({without_numbers(name) for name in pair}) == 1)
    return next((pair for pair in in_one_series if natural_key(pair[0]) > natural_key(pair[1])), None)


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


Sources = list[Found | Dataset | InMemory]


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
        if not isinstance(pattern, str):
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


def find_sources(sides: list[Side], output: Location | None) -> list[tuple[Side, Sources]]:
    return [(side, _sources_of(side, output if isinstance(output, Path) else None)) for side in sides]


def _overwritten(source: Found | Dataset | InMemory, output: Location) -> Location | None:
    """The output may lie in a folder of sources, where `walk` passes over it, but not in a store."""
    if isinstance(source, InMemory):
        return None
    if isinstance(output, Url):
        places = [store.path for store in source._view.stores] if isinstance(source, Dataset) else []
        return next((each for each in places if isinstance(each, Url) and each.identity == output.identity), None)
    if isinstance(source, Dataset):
        paths = [store.path for store in source._view.stores if isinstance(store.path, Path)]
    elif source.folder:
        return source.folder if Path(os.path.realpath(source.folder)) == output else None
    else:
        paths = source.files
    return next((path for path in paths if path.is_dir() and output.is_relative_to(os.path.realpath(path))), None)


def check_apart(sides: list[tuple[Side, Sources]], output: Location) -> None:
    for _, sources in sides:
        for source in sources:
            if path := _overwritten(source, output):
                raise InvalidError(
                    f"the output would be written into the source {path}. "
                    "Choose another path, and remove the source afterwards."
                )
