"""A dataset folder while one writer has it."""

import hashlib
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from . import _native
from ._errors import Error, ExistsError, InvalidError, from_os
from ._fields import ORIGIN, Field, describe, to_json
from ._shards import Shards
from ._store import HIDDEN, JOURNAL, LOCK, MANIFEST, PathLike, Store
from ._text import listing, quote
from ._values import encode

# A kind of origin, a source's name, the row there of the first sample, and the number of samples.
Origin = tuple[int, str, int, int]


@dataclass
class Rows:
    """Samples that are on disk and not yet committed."""

    fields: dict[str, Field]
    count: int = 0
    # Each with the names of the fields that its writer had.
    pieces: list[tuple[bytes, list[str]]] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)


def as_json(value: Any) -> Any:
    """Metadata in plain JSON types. JSON has no NaN or infinity, so those become text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {as_json(str(key)): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, str | bytes):
        return (value.encode(errors="backslashreplace") if isinstance(value, str) else value).decode(
            errors="backslashreplace"
        )
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, int | float | None):
        return value
    raise InvalidError(
        f"metadata is stored as JSON, which cannot hold {repr(value)[:60]}. Turn it into text or numbers."
    )


class Output:
    """Locks and claims the folder. `waiting` is called before waiting for another writer; without it that is an error."""

    def __init__(
        self, path: PathLike, *, append: bool, overwrite: bool, waiting: Callable[[], None] | None = None
    ) -> None:
        import filelock

        if append and overwrite:
            raise InvalidError("append and overwrite cannot both be asked for. Pass one of them.")
        self.name, self.path, self._append = os.fspath(path), Path(os.path.realpath(path)), append
        self._process, self._created = os.getpid(), not self.path.exists()
        self._check_folder(overwrite)
        self._lock = filelock.FileLock(self.path / LOCK, thread_local=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire(blocking=False)
            except filelock.Timeout:
                if waiting is None:
                    raise ExistsError(
                        f"another writer is at work in {self.name}. Wait for it, or use another path."
                    ) from None
                waiting()
                self._lock.acquire()
        except Error:
            raise
        except (NotImplementedError, OSError) as error:
            # Without locks, the claim keeps writers apart.
            if isinstance(error, OSError) and not os.access(self.path, os.W_OK | os.X_OK):
                raise from_os(error, f"write in {self.name}") from None
        self._claim: _native.Claim | None = None
        self.old: Store | None = None
        try:
            self._claim = _native.Claim(self.path)
            if (self.path / MANIFEST).exists():
                with suppress(*([Error] if overwrite else [])):
                    self.old = Store(self.path)
        except BaseException:
            self.release()
            raise

    def _check_folder(self, overwrite: bool) -> None:
        try:
            names = [] if self._created else os.listdir(self.path)
        except NotADirectoryError:
            raise ExistsError(f"{self.name} is a file, and a dataset is a folder. Choose another path.") from None
        except OSError as error:
            raise from_os(error, f"write in {self.name}") from None
        if any(name in (JOURNAL, LOCK) or _native.is_own_name(name) for name in names):
            return
        if MANIFEST in names or (names and not overwrite):
            raise ExistsError(
                f"{self.name} is not a dataset, and holds {listing(sorted(names), 3)}. Choose a new or empty folder."
            )

    @property
    def base(self) -> Store | None:
        """The dataset that is being added to."""
        return self.old if self._append else None

    def check_appendable(self, fields: Mapping[str, Field]) -> None:
        for name in {**self.base.fields, **fields} if self.base else ():
            assert self.base
            if self.base.fields.get(name) != fields.get(name):
                has = [describe(each[name]) if name in each else "missing" for each in (self.base.fields, fields)]
                raise InvalidError(
                    f"cannot append: field {quote(name)} is {has[0]} in {self.name}, but {has[1]} in the new samples. "
                    "Make them alike (--field, --cast, --ragged), or write another dataset."
                )

    def commit(
        self, rows: Rows, metadata: Mapping[str, Any], note: Mapping[str, Any], *, resumable: bool = False
    ) -> Store:
        """`note` goes into the manifest's history, with a digest that tells these rows from others.

        With `resumable`, the journal stays, so that the same rows can be committed again.
        """
        base = self.base
        fields = {**base.columns, **rows.fields} if base else rows.fields
        numbers = {name: number for number, name in enumerate(fields)}
        pieces: list[tuple[bytes, list[int] | None]] = []
        if base:
            pieces.append((base.native.index(), None))
            pieces += self._fill(set(fields) - set(base.columns), range(base.rows), numbers)
        pieces += [(piece, [numbers[name] for name in names]) for piece, names in rows.pieces]
        if base:
            pieces += self._fill(set(fields) - set(rows.fields), range(base.rows, base.rows + rows.count), numbers)
        origins = [(kind, os.fsencode(name), start, count) for kind, name, start, count in rows.origins if count]
        pieces.append((_native.origins(origins), None))
        entry = {
            **note,
            "rows": rows.count,
            "id": hashlib.sha256(b"".join(piece for piece, _ in rows.pieces)).hexdigest()[:16],
        }
        if base:
            store = self._commit(
                base.rows + rows.count, fields, {**base.metadata, **metadata}, [*base.history, entry], pieces
            )
        else:
            store = self._commit(rows.count, fields, metadata, [entry], pieces)
        if not resumable:
            (self.path / JOURNAL).unlink(missing_ok=True)
        return store

    def relink(self) -> Store:
        assert self.old
        old = self.old
        return self._commit(old.rows, old.columns, old.metadata, old.history, [(old.native.relinked_index(), None)])

    def _commit(
        self, rows: int, fields: Mapping[str, Field], metadata: Mapping[str, Any], history: list[Any], pieces: Any
    ) -> Store:
        assert self._claim
        contents = {"rows": rows, "fields": to_json(fields), "metadata": as_json(metadata), "history": as_json(history)}
        self._claim.commit(json.dumps(contents), pieces)
        return Store(self.path)

    def _fill(self, names: set[str], rows: range, numbers: Mapping[str, int]) -> list[tuple[bytes, list[int] | None]]:
        """Writes neutral values of the library's own fields, for the side of an append that lacks them."""
        pieces: list[tuple[bytes, list[int] | None]] = []
        for name in sorted(names):
            shards = Shards(self.path, {name: HIDDEN[name]}, 256 << 20)
            for start in rows[:: 1 << 20]:
                some = np.arange(start, min(start + (1 << 20), rows.stop), dtype=np.uint64)
                shards.write(
                    [encode(HIDDEN[name], some if name == ORIGIN else [""] * len(some), rounding=False)], len(some)
                )
            pieces += [(piece, [numbers[name]]) for piece in shards.finish()]
        return pieces

    def sweep(self, keep: Iterable[str] = ()) -> None:
        """Removes the shards that neither the dataset nor `keep` has. If the dataset does not open, all of them stay."""
        with suppress(Error):
            named = Store(self.path).file_names() if os.path.lexists(self.path / MANIFEST) else set()
            if self._claim:
                self._claim.sweep(named | set(keep))

    def release(self) -> None:
        if self._process != os.getpid():
            return
        if self._claim:
            self._claim.release()
        with suppress(OSError):
            (self.path / LOCK).unlink(missing_ok=True)
        self._lock.release()
        with suppress(OSError):
            if self._created:
                self.path.rmdir()
