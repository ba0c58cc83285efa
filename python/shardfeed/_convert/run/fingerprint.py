"""Tells whether a conversion is one that was done before, from the options and the sources' sizes and times."""

import contextlib
from pathlib import Path
from typing import Any

from shardfeed import _native
from shardfeed._convert.options import Options
from shardfeed._convert.sources.paths import Side, Sources
from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import Error
from shardfeed._remote.url import Location, Url, have_sizes
from shardfeed._storage.history import added_already, folded_with_references, has_sources, has_work
from shardfeed._storage.manifest import as_json
from shardfeed._storage.store import MANIFEST, Store
from shardfeed._util.cached import cached_property
from shardfeed._util.digests import digest_of
from shardfeed._util.paths import PathLike, size_of
from shardfeed._util.text import listing
from shardfeed._view import View

from .stamps import Reference, Stamps

# The manifest lists this many files at most. Beyond that, a digest stands for them.
LISTED = 2000
# It lists this many files that the sources refer to. Beyond that, a repeated conversion opens the sources to find them.
LISTED_REFERENCES = 20_000
# A step from 0.1.0 lists none of them, and only so many sources are opened for the sake of a warning.
FEW_SOURCES = 100


def _patterns(sides: list[Side]) -> list[Any]:
    """With only the innermost folder, so that sources and dataset can be moved."""
    names = [
        [side.name, ["/".join(Path(p).parts[-2:]) for p in side.patterns[:LISTED] if isinstance(p, str)]]
        for side in sides
    ]
    return list(as_json(names))


def _digest_of_files(files: list[tuple[Path, list[int]]]) -> str:
    return digest_of([summed for _, summed in files])[:16]


def _time(path: Location) -> int:
    with contextlib.suppress(OSError):
        return path.stat().st_mtime_ns if isinstance(path, Path) else 0
    return 0


class Fingerprint:
    def __init__(self, sources: list[tuple[Side, Sources]], options: Options, append: bool) -> None:
        self._datasets = [source for _, found in sources for source in found if isinstance(source, Dataset)]
        self._stamps = Stamps.of(sources)
        files = self._stamps.files
        # All of the entry that is known without opening a source.
        self._outline: dict[str, Any] = {
            "options": as_json(options.summary()),
            "append": bool(append),
            "sources": _patterns([side for side, _ in sources]),
            "digest": digest_of(files),
            "contents": digest_of(self._stamps.contents)[:16],
            "files": files if len(files) <= LISTED else len(files),
            "newest": max((each[2] for each in files), default=0),
        }

    @cached_property
    def _references(self) -> list[Reference]:
        return self._stamps.find_references()

    @cached_property
    def _referred(self) -> list[tuple[Path, list[int]]]:
        return self._stamps.referred(self._references)

    @cached_property
    def entry(self) -> dict[str, Any]:
        """The conversion's step in the history. Ask for it before reading, so that a change meanwhile is seen."""
        if not self._references:
            return self._outline | {"referred": None}
        referred: dict[str, Any] = {"digest": _digest_of_files(self._referred)}
        if len(self._references) <= LISTED_REFERENCES and as_json(self._references) == self._references:
            referred["paths"] = self._references
        return self._outline | {"referred": referred}

    def matches(self, entry: Any) -> bool:
        return self._is_certain(entry) or self._is_earlier(entry) or self._has_lost_references(entry)

    def _has(self, entry: Any, *rest: Any) -> bool:
        same = isinstance(entry, dict) and entry.get("options") == self._outline["options"]
        return same and has_work(entry, [self._outline["digest"], *rest])

    def _is_earlier(self, entry: Any) -> bool:
        """Whether it matches as far as 0.1.0 noted its sources."""
        return self._has(entry, None, None)

    def _is_same_outline(self, entry: Any) -> bool:
        keys = ("options", "digest", "contents")
        return isinstance(entry, dict) and all(entry.get(key) == self._outline[key] for key in keys)

    def _is_certain(self, entry: Any) -> bool:
        """Unchanged sources refer to what they did before, so they are opened only if the entry does not say what."""
        contents = self._outline["contents"]
        if self._has(entry, contents, None):
            return True
        if self._is_same_outline(entry):
            with contextlib.suppress(LookupError, TypeError, ValueError):
                if self._has(entry, contents, _digest_of_files(self._stamps.referred(entry["referred"]["paths"]))):
                    return True
        elif not (isinstance(entry, dict) and folded_with_references(entry, self._outline["digest"])):
            return False
        return self._has(entry, contents, _digest_of_files(self._referred))

    def _has_lost_references(self, entry: Any) -> bool:
        """As the sources themselves may be deleted once they are converted, so may all that they refer to."""
        return self._is_same_outline(entry) and not self._referred

    def doubt(self, store: Store, *, thorough: bool) -> str:
        """Why a dataset with a step that matches may not be up to date all the same, if there is a reason."""
        if any(map(self._is_certain, store.history)):
            return ""
        if any(map(self._has_lost_references, store.history)):
            return "the files that its sources take their values from are gone"
        # What an earlier release did not note has only the dataset's own time to be compared with.
        paths = [source.path / MANIFEST for dataset in self._datasets for source in dataset._view.stores]
        if thorough or len(self._stamps.sources) <= FEW_SOURCES:
            paths += [path for path, _ in self._referred]
        if newer := [path for path in paths if not store.is_remote and _time(path) > _time(store.path / MANIFEST)]:
            return f"an earlier release made it, and {listing(newer, 3)} changed afterwards"
        made = View.of(store)
        for view in (dataset._view for dataset in self._datasets if not self._outline["options"]):
            if view.digest() == made.digest() and view.layout_digest() != made.layout_digest():
                return "an earlier release made it from the same bytes in other types, shapes or rows"
        return ""

    def repeated(self, history: list[Any]) -> list[str]:
        """The files that an earlier step has added already."""
        return [stamp[0] for stamp in added_already(history, self._stamps.files)]

    def difference(self, entry: Any) -> str:
        if not isinstance(entry, dict) or not isinstance(entry.get("options"), dict):
            return "it was not made by convert"
        then, now = entry["options"], self._outline["options"]
        if flags := [flag for flag in {**then, **now} if then.get(flag) != now.get(flag)]:
            return "; ".join(
                f"{flag} was {then.get(flag, 'not given')}, and is now {now.get(flag, 'not given')}" for flag in flags
            )
        if entry.get("digest") == self._outline["digest"]:
            return self._hidden_difference(entry)
        changes = [f"{kind}: {listing(names, 3)}" for kind, names in self._changes(entry).items() if names]
        if not changes:
            changes = [f"there are now {len(self._stamps.files):,} files, or their order or times have changed"]
        return f"its sources differ ({'; '.join(changes)})"

    def _hidden_difference(self, entry: dict[str, Any]) -> str:
        """For an entry with the same options and stamps."""
        if self.matches(entry):
            return "--shard-size has changed"
        if not self._is_same_outline(entry):
            return "its sources differ (in a store's chunks, or in a dataset's types, shapes, rows or metadata)"
        newest_first = sorted((path for path, _ in self._referred), key=_time, reverse=True)
        return f"its sources differ (in the files that they take their values from: {listing(newest_first, 3)})"

    def _changes(self, entry: dict[str, Any]) -> dict[str, list[str]]:
        """The names of files, by what has happened to them since `entry`."""
        if not isinstance(entry.get("files"), list):
            return {
                "changed or new": [name for name, _, time, *_ in self._stamps.files if time > entry.get("newest", 0)]
            }
        old = {str(stamp[0]): stamp for stamp in entry["files"]}
        new = {str(stamp[0]): stamp for stamp in self._stamps.files}
        return {
            "changed": [name for name in new if name in old and old[name] != new[name]],
            "new": [name for name in new if name not in old],
            "gone": [name for name in old if name not in new],
        }


def had_sources(history: list[Any], sides: list[Side], options: Options) -> bool:
    """Whether a dataset was made from sources of these names, with these options."""
    sources, summary = _patterns(sides), as_json(options.summary())
    steps = (step for step in history if isinstance(step, dict) and step.get("options") == summary)
    return any(has_sources(step, sources) for step in steps)


def existing(path: PathLike | Url) -> Store | None:
    with contextlib.suppress(Error):
        return Store(path)
    return None


def is_complete(store: Store) -> bool:
    linked = all(size_of(file.path) == file.size for file in store.native.files() if file.is_linked)
    return linked and have_sizes(store.path, _native.shards_of(store.native.index()))
