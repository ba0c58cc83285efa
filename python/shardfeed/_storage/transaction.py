"""A dataset folder while one writer has it."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed import _native
from shardfeed._errors import Error, ExistsError, InvalidError, from_os
from shardfeed._fields import ORIGIN, Field, to_native
from shardfeed._remote.url import Url, locate, resolve, size_of
from shardfeed._util.arguments import flag
from shardfeed._util.digests import compact
from shardfeed._util.paths import PathLike
from shardfeed._util.text import listing

from . import manifest
from .agreement import check_appendable
from .encoding import encode
from .journal_file import remove_journal
from .lock import lock_of
from .manifest import as_json
from .meaning import from_metadata
from .origins import Origin, origins_piece
from .shard_writer import ShardWriter
from .store import HIDDEN, JOURNAL, LOCK, MANIFEST, MARKER, Store


@dataclass
class NewRows:
    """Samples that are on disk and not yet committed."""

    fields: dict[str, Field]
    count: int = 0
    # Each with the names of the fields that its writer had.
    pieces: list[tuple[bytes, list[str]]] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)

    @property
    def id(self) -> str:
        return hashlib.sha256(b"".join(piece for piece, _ in self.pieces)).hexdigest()[:16]


def check_arguments(path: PathLike | Url, *, append: bool, overwrite: bool) -> str:
    """Returns the path as text."""
    if isinstance(found := locate(path), Url) and found.is_read_only:
        raise InvalidError(f"{found} is on a web server, which can only be read. Write to a folder or a bucket.")
    if not (name := str(found) if isinstance(found, Url) else os.fspath(found)):
        raise InvalidError("the output's path is empty. Name a folder, such as train.sf.")
    append, overwrite = flag(append, "append"), flag(overwrite, "overwrite")
    if append and overwrite:
        raise InvalidError("append and overwrite cannot both be asked for. Pass one of them.")
    return name


class Transaction:
    """Locks and claims the folder. `waiting` is called before waiting for another writer; without it that is an error."""

    def __init__(
        self, path: PathLike | Url, *, append: bool, overwrite: bool, waiting: Callable[[], None] | None = None
    ) -> None:
        self.name = check_arguments(path, append=append, overwrite=overwrite)
        self.path, self._append = resolve(path), append
        self._process, self._created = os.getpid(), isinstance(self.path, Path) and not os.path.exists(self.path)
        self._check_folder(overwrite)
        self._lock = lock_of(self.path)
        self._claim: _native.Claim | None = None
        self.old: Store | None = None
        # Set once all rows are on disk, so that whatever fails afterwards is no fault of theirs.
        self.has_all_rows = False
        self._tried_commit = False
        try:
            self._queue(waiting)
            self._claim = _native.Claim(self.path)
            if size_of(self.path / MANIFEST) is not None:
                with suppress(*([Error] if overwrite else [])):
                    self.old = Store(self.path)
        except BaseException:
            self.release()
            raise

    def _queue(self, waiting: Callable[[], None] | None) -> None:
        try:
            if self._lock.acquire(wait=False):
                return
            if waiting:
                waiting()
                self._lock.acquire(wait=True)
                return
        except OSError as error:
            raise from_os(error, f"write in {self.name}") from None
        raise ExistsError(f"another writer is at work in {self.name}. Wait for it, or use another path.")

    def _names(self) -> Iterator[str]:
        if isinstance(self.path, Url):
            yield from self.path.listing()
            return
        with suppress(FileNotFoundError), os.scandir(self.path) as entries:
            yield from (entry.name for entry in entries)

    def _check_folder(self, overwrite: bool) -> None:
        names = []
        try:
            for name in self._names():
                if name in (LOCK, MARKER) or name.startswith(JOURNAL) or _native.is_own_name(name):
                    return
                names.append(name)
        except OSError as error:
            if os.path.isfile(str(self.path)):
                raise ExistsError(f"{self.name} is a file, and a dataset is a folder. Choose another path.") from None
            raise from_os(error, f"write in {self.name}") from None
        if MANIFEST in names or (names and not overwrite):
            raise ExistsError(
                f"{self.name} is not a dataset, and holds {listing(sorted(names), 3)}. Choose a new or empty folder."
            )

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child's copy, which must leave the folder to the parent."""
        return self._process != os.getpid()

    @property
    def base(self) -> Store | None:
        """The dataset that is being added to."""
        return self.old if self._append else None

    def check_appendable(self, fields: Mapping[str, Field], metadata: Mapping[str, Any]) -> None:
        check_appendable(self.base, self.name, fields, from_metadata(metadata, fields))

    def check_fits(self, fields: Mapping[str, Field], metadata: Mapping[str, Any]) -> None:
        """Refuses, before the work is done, metadata that would be too large to commit. It must be plain JSON."""
        if base := self.base:
            manifest.check_fits(self.name, {**base.columns, **fields}, {**base.metadata, **metadata}, base.history)
        else:
            manifest.check_fits(self.name, fields, metadata, [])

    def commit(
        self, rows: NewRows, metadata: Mapping[str, Any], note: Mapping[str, Any], *, resumable: bool = False
    ) -> Store:
        """`note` goes into the manifest's history, with a digest that tells these rows from others.

        With `resumable`, the journal stays, so that the same rows can be committed again.
        """
        self.commit_without_opening(rows, metadata, note, resumable=resumable)
        return Store(self.path)

    def commit_without_opening(
        self, rows: NewRows, metadata: Mapping[str, Any], note: Mapping[str, Any], *, resumable: bool = False
    ) -> None:
        self.has_all_rows = True
        base = self.base
        fields = {**base.columns, **rows.fields} if base else rows.fields
        numbers = {name: number for number, name in enumerate(fields)}
        pieces: list[_native.Piece] = []
        if base:
            pieces.append(_native.Piece(base.native.index()))
            pieces += self._fill(set(fields) - set(base.columns), range(base.rows), numbers)
        pieces += [_native.Piece(piece, [numbers[name] for name in names]) for piece, names in rows.pieces]
        if base:
            pieces += self._fill(set(fields) - set(rows.fields), range(base.rows, base.rows + rows.count), numbers)
        pieces.append(origins_piece(rows.origins))
        entry = {**as_json(note), "rows": rows.count, "id": rows.id}
        metadata = as_json(metadata)
        if base:
            self._commit(base.rows + rows.count, fields, base.metadata | metadata, [*base.history, entry], pieces)
        else:
            self._commit(rows.count, fields, metadata, [entry], pieces)
        if not resumable:
            self._end_journal()

    def commit_fields(self, rows: NewRows, metadata: Mapping[str, Any], note: Mapping[str, Any]) -> Store:
        """`rows` has new fields for all the samples of the base. They come last, so that no column changes its number."""
        assert self.base
        self.has_all_rows = True
        base = self.base
        fields = base.columns | rows.fields
        numbers = {name: number for number, name in enumerate(fields)}
        pieces = [_native.Piece(piece, [numbers[name] for name in names]) for piece, names in rows.pieces]
        history = [*base.history, {**as_json(note), "rows": 0, "id": rows.id}]
        self._commit(base.rows, fields, as_json(metadata), history, [_native.Piece(base.native.index()), *pieces])
        self._end_journal()
        return Store(self.path)

    def _end_journal(self) -> None:
        with suppress(OSError):  # the dataset is there, and a journal of finished work does no harm
            remove_journal(self.path)

    def relink(self) -> Store:
        assert self.base
        old = self.base
        self._commit(old.rows, old.columns, old.metadata, old.history, [_native.Piece(old.native.relinked_index())])
        return Store(self.path)

    def commit_copy(self, source: Store) -> None:
        """Its shards must have been copied here."""
        pieces = [_native.Piece(source.native.index())]
        self._commit(source.rows, source.columns, source.metadata, source.history, pieces)

    def _commit(
        self,
        rows: int,
        fields: Mapping[str, Field],
        metadata: Mapping[str, Any],
        history: list[Any],
        pieces: list[_native.Piece],
    ) -> None:
        assert self._claim
        base = self.base
        known = (
            [_native.KnownLengths(0 if each is None else base.rows, each or 0) for each in base.lengths] if base else []
        )
        self._tried_commit = True
        self._claim.commit(
            pieces,
            rows=rows,
            fields=to_native(fields),
            metadata=compact(metadata),
            history=manifest.history_json(history, fields, metadata),
            known_lengths=known,
        )

    def _fill(self, names: set[str], rows: range, numbers: Mapping[str, int]) -> list[_native.Piece]:
        """Writes neutral values of the library's own fields, for the side of an append that lacks them."""
        pieces: list[_native.Piece] = []
        for name in sorted(names):
            shards = ShardWriter(self.path, {name: HIDDEN[name]}, 256 << 20)
            for start in rows[:: 1 << 20]:
                some = np.arange(start, min(start + (1 << 20), rows.stop), dtype=np.uint64)
                shards.write(
                    [encode(HIDDEN[name], some if name == ORIGIN else [""] * len(some), rounding=False)], len(some)
                )
            pieces += [_native.Piece(piece, [numbers[name]]) for piece in shards.finish()]
        return pieces

    def sweep(self, keep: Iterable[str] = ()) -> None:
        """Removes the shards that neither the dataset nor `keep` has. If the dataset does not open, all of them stay."""
        # A remote commit that seemed to fail may yet arrive.
        if self.is_inherited or not self._claim or (self._tried_commit and isinstance(self.path, Url)):
            return
        with suppress(Error):
            store = None if self._tried_commit else self.old
            if store is None and size_of(self.path / MANIFEST) is not None:
                store = Store(self.path)
            self._claim.sweep((store.file_names() if store else set()) | set(keep))

    def release(self) -> None:
        if self.is_inherited:
            return
        try:
            if self._claim:
                self._claim.release()
        finally:
            self._lock.release()
        with suppress(OSError):
            if self._created and isinstance(self.path, Path):
                self.path.rmdir()
