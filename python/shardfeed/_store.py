"""One dataset folder, as it was when opened."""

import json
import os
from pathlib import Path
from typing import Any

from . import _native
from ._errors import CorruptError, InvalidError, NotFoundError
from ._fields import KEY, ORIGIN, Field, is_hidden

PathLike = str | os.PathLike[str]

MANIFEST, JOURNAL, LOCK = "manifest.json", ".unfinished", ".lock"
# The kinds of origin in docs/format.md.
UNKNOWN, BY_FILE, BY_ROW, BY_KEY = range(4)
HIDDEN = {KEY: Field("str"), ORIGIN: Field("uint64")}


class Store:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(os.path.realpath(path))
        if not os.path.lexists(self.path / MANIFEST):
            raise _why_absent(Path(path))
        self.native = _native.Store(self.path)
        try:
            manifest = json.loads(self.native.manifest())
        except (RecursionError, ValueError) as error:
            raise CorruptError(f"{self.path / MANIFEST}: its metadata cannot be read ({error}).") from None
        self.id: str = manifest["index"]["id"]
        self.rows: int = manifest["rows"]
        self.digests: list[int] = manifest["digests"]
        self.metadata: dict[str, Any] = manifest["metadata"]
        self.history: list[Any] = manifest["history"]
        # In stored order, the library's own included.
        self.columns = {field["name"]: Field(field["dtype"], field["shape"]) for field in manifest["fields"]}
        if any(self.columns.get(name, field) != field for name, field in HIDDEN.items()):
            raise CorruptError(f"{self.path / MANIFEST}: one of the library's own fields has the wrong type.")

    @property
    def fields(self) -> dict[str, Field]:
        return {name: field for name, field in self.columns.items() if not is_hidden(name)}

    def file_names(self) -> set[str]:
        """The index and the shards."""
        return {f"{self.id}.index", *(path.name for path, _, linked in self.native.files() if not linked)}

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.path, self.rows, self.digests, self.history)


def _reopen(path: Path, rows: int, digests: list[int], history: list[Any]) -> Store:
    store = Store(path)
    # An append leaves the rows that the pickled views refer to as they were.
    appended = len(store.history) > len(history) > 0 and store.history[: len(history)] == history
    if appended:
        store.digests = digests + store.digests[len(digests) :]
    elif (store.rows, store.digests) != (rows, digests):
        raise InvalidError(f"{path} has been overwritten since this dataset was pickled. Open it again.")
    return store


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
    if JOURNAL in names or LOCK in names or any(_native.is_own_name(name) and name.endswith(".tmp") for name in names):
        return NotFoundError(
            f"{path} is unfinished: its conversion is still running, or was stopped. "
            "To resume it, run the same command or program again."
        )
    if any(map(_native.is_own_name, names)):
        return CorruptError(
            f"{path} has shards but no {MANIFEST}. Restore it from a copy, or convert the source again."
        )
    return NotFoundError(f"{path} is not a dataset: it has no {MANIFEST}. Make one with `shardfeed convert`.")
