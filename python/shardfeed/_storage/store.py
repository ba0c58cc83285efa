"""One dataset folder, as it was when opened."""

import json
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from shardfeed import _native
from shardfeed._errors import CorruptError, Error, InvalidError, NotFoundError
from shardfeed._fields import IMAGE, KEY, ORIGIN, Field, Shape, is_hidden, is_ragged
from shardfeed._remote.cache import parse_cache
from shardfeed._remote.options import StorageOptions
from shardfeed._remote.url import Location, Url, locate, resolve
from shardfeed._util.cached import cached_property
from shardfeed._util.digests import digest_of
from shardfeed._util.paths import PathLike, size_of

from .static_arrays import StaticArrays

MANIFEST, JOURNAL, LOCK, MARKER = "manifest.json", ".unfinished", ".lock", ".writer"
HIDDEN = {KEY: Field("str"), ORIGIN: Field("uint64")}


@lru_cache(maxsize=256)
def _field(dtype: str, shape: Shape, is_image: bool) -> Field:
    """The thousands of columns of a table are of a few kinds."""
    return Field(dtype, shape, encoding=IMAGE if is_image else None)


class Store:
    def __init__(self, path: PathLike | Url) -> None:
        self.path = resolve(path)
        self.native = _open_remote(self.path) if isinstance(self.path, Url) else _open_local(self.path, path)
        try:
            manifest = json.loads(self.native.manifest())
        except (RecursionError, ValueError) as error:
            raise CorruptError(f"{self.path / MANIFEST}: its metadata cannot be read ({error}).") from None
        self.id: str = manifest["index"]["id"]
        self.rows: int = manifest["rows"]
        self.metadata: dict[str, Any] = manifest["metadata"]
        self.history: list[Any] = manifest["history"]
        # In stored order, the library's own included.
        images = self.native.image_fields()
        self.columns = {
            field["name"]: _field(field["dtype"], tuple(field["shape"]), number in images)
            for number, field in enumerate(manifest["fields"])
        }
        if any(self.columns.get(name, field) != field for name, field in HIDDEN.items()):
            raise CorruptError(f"{self.path / MANIFEST}: one of the library's own fields has the wrong type.")
        # By column, checksums of the values and, where known, of the lengths of ragged rows. They cover all rows,
        # except in a store that was pickled before an append: that goes on describing its views' rows.
        self._covered = self.rows
        self.digests: list[int] = manifest["digests"]
        self.lengths: list[int | None] = manifest["lengths"]
        if len(self.lengths) != len(self.digests):
            self.lengths = [None] * len(self.digests)

    @property
    def is_remote(self) -> bool:
        return isinstance(self.path, Url)

    @cached_property
    def fields(self) -> dict[str, Field]:
        return {name: field for name, field in self.columns.items() if not is_hidden(name)}

    @cached_property
    def arrays(self) -> StaticArrays:
        return StaticArrays(self.native, self.metadata, self.history)

    @cached_property
    def _by_number(self) -> list[Field]:
        return list(self.columns.values())

    def file_names(self) -> set[str]:
        """The index and the shards."""
        return {f"{self.id}.index", *_native.shards_of(self.native.index())}

    def linked_files(self) -> list[Path]:
        return [file.path for file in self.native.files() if file.is_linked]

    def _lengths(self, column: int) -> int | None:
        """Only a manifest from an earlier release lacks the checksum, and then the row tables are read."""
        if self.lengths[column] is None and is_ragged(self._by_number[column]):
            self.lengths[column] = self.native.sum_lengths(column, self._covered)
        return self.lengths[column]

    def layout(self, column: int) -> list[Any]:
        """All that makes samples of a column's bytes: its type, its shape, its rows' lengths and its linked arrays."""
        field, digests = self._by_number[column], self.native.digests(column, self._covered)
        return [field.dtype.name, field.shape, self._lengths(column), digests and digests.links]

    def _summaries(self, columns: int, rows: int) -> tuple[str, str] | None:
        """Of the first columns and rows: a digest of all but their row tables, and one of those tables."""
        found = [digests for column in range(columns) if (digests := self.native.digests(column, rows))]
        if columns > len(self.columns) or len(found) < columns:
            return None
        values, links, tables = ([getattr(each, part) for each in found] for part in ("values", "links", "tables"))
        types = [(name, field.dtype.name, field.shape) for name, field in self.columns.items()][:columns]
        # Linked values have no checksums, so only the dataset that was made then is known to have them.
        return digest_of([types, values, links, any(links) and _first_id(self.history)])[:16], digest_of(tables)[:16]

    def __reduce__(self) -> tuple[Any, ...]:
        for column, name in zip(range(len(self.digests)), self.columns, strict=False):
            with suppress(Error):  # damage is for the reader of that field to report
                if not is_hidden(name):
                    self._lengths(column)
        summaries = self._summaries(len(self.digests), self._covered)
        return _reopen_same, (self.path, self._covered, self.digests, self.lengths, summaries)

    def _cover(self, rows: int, digests: list[int]) -> None:
        """Makes the digests those of the first rows. A column that an append has added is in no view of them."""
        self._covered, self.digests, self.lengths = rows, digests, [None] * len(digests)


def open_store(
    path: PathLike, storage_options: StorageOptions, cache: PathLike | None, cache_size: int | str | None
) -> Store:
    """With a user's arguments. A local folder needs none of the others, so that one program can serve for both."""
    if not isinstance(url := locate(path, storage_options), Url):
        return Store(path)
    url.cache = parse_cache(cache, cache_size)
    store = Store(url)
    if url.cache:
        url.cache.warn_if_taken(url.identity, sum(file.size for file in store.native.files()))
    return store


def checksums_of_arrays(store: Store) -> list[Any]:
    """Of those in shards. Damage is for their reader to report."""
    with suppress(CorruptError):
        return [[name, *each.summary] for name, each in store.arrays.in_shards.items()]
    return []


def _first_id(history: list[Any]) -> Any:
    """It stays the same through appends, and differs after an overwrite."""
    return history[0].get("id") if history and isinstance(history[0], dict) else None


def _overwritten(path: Location) -> InvalidError:
    return InvalidError(f"{path} has been overwritten since this dataset was pickled. Open it again.")


def _reopen_same(
    path: Location, rows: int, digests: list[int], lengths: list[int | None], summaries: tuple[str, str] | None
) -> Store:
    """Accepts the pickled samples in other shards, and with more samples after them."""
    store = Store(path)
    found = store._summaries(len(digests), rows)
    if not found or not summaries or found[0] != summaries[0]:
        raise _overwritten(path)
    if store.rows != rows:
        store._cover(rows, digests)
    if found[1] != summaries[1] and any(known not in (None, store._lengths(n)) for n, known in enumerate(lengths)):
        raise _overwritten(path)
    for column, known in enumerate(lengths):
        if known is not None:
            store.lengths[column] = known
    return store


def _reopen(path: Path, rows: int, digests: list[int], history: list[Any]) -> Store:
    """Pickles from 0.1.0 name this. They know the values and the history, but not the types or the rows' lengths."""
    store = Store(path)
    if (store.rows, store.digests) == (rows, digests):
        return store
    appended = len(store.history) > len(history) > 0 and store.history[: len(history)] == history
    # The history may have been folded since, but its first step and the pickled rows' checksums are still there.
    first = [(found := store.native.digests(column, rows)) and found.values for column in range(len(digests))]
    if not appended and not (first == digests and _first_id(history) == _first_id(store.history)):
        raise _overwritten(path)
    store._cover(rows, digests)
    return store


def _open_remote(url: Url) -> _native.Store:
    try:
        return _native.Store(url)
    except NotFoundError as error:
        names = []
        with suppress(Error):
            names = [] if url.is_read_only else list(url.listing())
        if names:
            raise _why_no_manifest(url, names) from None
        raise NotFoundError(f"{url} is not a dataset: {error}. Check the URL.") from None


def _open_local(folder: Path, given: Any) -> _native.Store:
    if not os.path.islink(folder / MANIFEST) and size_of(folder / MANIFEST) is None:
        raise _why_absent(Path(given))
    return _native.Store(folder)


def _why_absent(path: Path) -> Exception:
    if not path.exists():
        return NotFoundError(f"{path} does not exist. Check the path, or make the dataset with `shardfeed convert`.")
    if not path.is_dir():
        return InvalidError(
            f"{path} is a file, and a dataset is a folder. Make one: shardfeed convert {path} -o OUT.sf"
        )
    try:
        names = os.listdir(path)
    except OSError:
        names = []
    return _why_no_manifest(path, names)


def _why_no_manifest(path: Location, names: list[str]) -> Exception:
    is_claimed = any(_native.is_own_name(name) and name.endswith(".tmp") for name in names)
    if is_claimed or not {JOURNAL, LOCK, MARKER}.isdisjoint(names):
        return NotFoundError(
            f"{path} is unfinished: its conversion is still running, or was stopped. "
            "To resume it, run the same command or program again."
        )
    if any(map(_native.is_own_name, names)):
        return CorruptError(
            f"{path} has shards but no {MANIFEST}. Restore it from a copy, or convert the source again."
        )
    return NotFoundError(f"{path} is not a dataset: it has no {MANIFEST}. Make one with `shardfeed convert`.")
