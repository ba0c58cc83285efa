"""LMDB: a value per key, keys such as image-001 and label-001 in pairs, or named databases with matching keys."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import lmdb
import numpy as np

from ..._errors import InvalidError
from ..._fields import KEY, Array
from ..._output import Origin
from ..._store import BY_KEY
from ..._text import quote
from .. import pickles
from ..options import Request
from ..paths import natural
from ..records import RecordTable, key_text, spread
from ..table import Chunk, Keyed, UnreadableError
from .numpy import raw_name

COUNTS = (b"__len__", b"length", b"num-samples", b"num_samples")
NOT_SAMPLES = (*COUNTS, b"__keys__")
_PAIRED = re.compile(rb"([A-Za-z][A-Za-z_]*)([-_])([0-9]+)")
_USUAL = {b"image", b"img", b"label", b"data", b"mask", b"target", b"x", b"y"}
# Mapped pages count as this process's memory until the database is closed, so it is opened anew this often.
REOPEN_BYTES, REOPEN_KEYS = 128 << 20, 1 << 14


class Database(RecordTable):
    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(str(path), request)
        self._path = path.absolute()
        # For each column: the named database, and what comes before a sample's id in its key.
        self._columns: dict[str, tuple[bytes | None, bytes]] = {}
        groups = self._group()
        if groups:
            self._ids: Any = _in_natural_order(self._pair(groups))
            self.rows = len(self._ids)
        with self._open() as (transaction, databases):
            self._check_counts(transaction)
            rows = spread(self.rows)
            ids = Keyed.unpack(self._ids[rows]) if rows else []
            probes = {
                column: {
                    row: bytes(transaction.get(prefix + id_, db=databases[name]))
                    for row, id_ in zip(rows, ids, strict=True)
                }
                for column, (name, prefix) in self._columns.items()
            }
        if self.rows:
            self.describe(probes, lone=len(probes) == 1)

    @contextlib.contextmanager
    def _open(self, names: Sequence[bytes | None] = ()) -> Iterator[tuple[Any, dict[bytes | None, Any]]]:
        """Without a lock, so that nothing is written beside the source."""
        try:
            environment = lmdb.open(str(self._path), subdir=self._path.is_dir(), readonly=True, lock=False, max_dbs=64)
        except lmdb.Error as error:
            if "already open" in str(error):
                raise InvalidError(
                    f"{self.name} is open in this process, and LMDB allows that once. Close it first."
                ) from None
            raise
        with environment:
            size = (self._path / "data.mdb" if self._path.is_dir() else self._path).stat().st_size
            # Reading past the end would kill the process. A file that was compacted may lack unused last pages.
            page, stat = environment.stat()["psize"], environment.stat()
            if (
                size < page * (1 + stat["branch_pages"] + stat["leaf_pages"] + stat["overflow_pages"])
                or size <= page * environment.info()["last_pgno"]
            ):
                raise UnreadableError(
                    f"{self.name} is cut short: it has {size:,} bytes, and refers to more. Copy it again."
                )
            names = names or [name for name, _ in self._columns.values()]
            databases = {name: name and environment.open_db(name, create=False) for name in names}
            with environment.begin(buffers=True) as transaction:
                if any(
                    (each or environment.open_db(txn=transaction)).flags(transaction)["dupsort"]
                    for each in databases.values()
                ):
                    raise InvalidError(f"{self.name} allows several values for one key. Read it with sf.build.")
                yield transaction, databases

    def _keys(self, name: bytes | None) -> Array:
        batches, last, count = list[Array](), None, REOPEN_KEYS
        while True:
            with self._open([name]) as (transaction, databases):
                cursor = transaction.cursor(databases[name])
                found = cursor.first() if last is None else cursor.set_key(last) and cursor.next()
                keys = list(map(bytes, itertools.islice(cursor.iternext(values=False), count))) if found else []
            if not keys:
                packed = np.concatenate(batches) if batches else Keyed.pack([])
                return packed[~np.isin(packed, Keyed.pack(NOT_SAMPLES))]
            batches.append(Keyed.pack(keys))
            last, count = keys[-1], count + count // 32

    def _group(self) -> dict[str, Array]:
        """Sets the columns, and returns each one's ids."""
        keys = self._keys(None)
        if not len(keys):
            return {}
        if len(keys) <= 32 and all(key and b"\0" not in key for key in Keyed.unpack(keys)):
            with contextlib.suppress(lmdb.Error):
                named = {name: self._keys(name) for name in Keyed.unpack(keys)}
                self._columns = {key_text(name): (name, b"") for name in named}
                return {key_text(name): ids for name, ids in named.items()}
        found = [_PAIRED.fullmatch(key) for key in Keyed.unpack(keys[spread(len(keys))])]
        prefixes = sorted({match[1] + match[2] for match in found if match})
        # cat_1 and dog_1 are two samples, but image_1 and label_1 are one.
        if all(found) and len(prefixes) <= 8 and any(prefix[:-1].lower() in _USUAL for prefix in prefixes):
            groups = {prefix: keys[np.strings.startswith(keys, prefix)] for prefix in prefixes}
            if sum(map(len, groups.values())) == len(keys):
                self._columns = {key_text(prefix[:-1]): (None, prefix) for prefix in prefixes}
                return {
                    key_text(prefix[:-1]): np.strings.replace(ids, prefix, b"", 1) for prefix, ids in groups.items()
                }
            stray = keys[~np.isin(keys, np.concatenate(list(groups.values())))]
            raise InvalidError(
                f"{self.name}: key {quote(key_text(stray[0][:-1]))} has no partner among {quote(key_text(prefixes[0]))} keys. Remove it, or use sf.build."
            )
        column = raw_name(self._request) or "data"
        self._columns = {column: (None, b"")}
        return {column: keys}

    def _pair(self, groups: dict[str, Array]) -> Array:
        (first, shared), *others = groups.items()
        for column, ids in others:
            if len(lone := np.setxor1d(shared, ids, assume_unique=True)):
                has, lacks = (column, first) if lone[0] in ids else (first, column)
                fault = f"{self.name}: key {quote(key_text(self._columns[has][1] + lone[0][:-1]))} has no partner in {quote(lacks)}"
                if not self._request.options.skip_bad:
                    raise InvalidError(f"{fault}. Add it, or pass --skip-bad to leave out such samples.")
                self.notes.append(f"skipped {len(lone):,} with no partner, such as {fault}")
                shared = np.intersect1d(shared, ids, assume_unique=True)
        return shared

    def _check_counts(self, transaction: Any) -> None:
        for key in COUNTS:
            if (value := transaction.get(key)) is not None:
                value, count = bytes(value), None
                with contextlib.suppress(Exception):
                    count = (
                        int(value)
                        if value.strip().isdigit()
                        else int(pickles.load(value, False))
                        if value[-1:] == b"."
                        else None
                    )
                if count is None and len(value) in (4, 8):
                    count = min(int.from_bytes(value, "little"), int.from_bytes(value, "big"))
                if count is not None and count != self.rows:
                    self.notes.append(
                        f"warning: {self.name}: {key.decode()} says {count:,}, but there are {self.rows:,} samples"
                    )

    def records(self, start: int, stop: int, columns: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        chunks, label = self.chunk_rows(start, stop), next(iter(self._columns.values()))[1]
        while batch := list(itertools.islice(chunks, max(1, REOPEN_BYTES // max(2 << 20, self._record_bytes)))):
            with self._open() as (transaction, databases):
                for first, end in batch:
                    ids, chunk = Keyed.unpack(self._ids[first:end]), {}
                    for column in columns:
                        name, prefix = self._columns.get(column, (None, label))
                        keys = [prefix + id_ for id_ in ids] if prefix else ids
                        chunk[column] = list(
                            map(key_text, keys) if column == KEY else map(transaction.cursor(databases[name]).get, keys)
                        )
                    yield chunk

    def part(self, start: int, stop: int) -> Self:
        return self._narrowed("_ids", start, stop)

    def join_keys(self) -> Array:
        return np.asarray(self._ids)

    def keep(self, rows: Array) -> None:
        self._ids, self.rows = self._ids[rows], len(rows)

    def origins(self, start: int, stop: int) -> list[Origin]:
        return [(BY_KEY, self.name, 0, stop - start)]

    def where(self, row: int) -> str:
        return f"{self.name}, key {quote(key_text(next(iter(self._columns.values()))[1] + self._ids[row][:-1]))}"


def _in_natural_order(ids: Array) -> Array:
    """Binary keys, and keys with their digits all in the same places, are in order as they are."""
    if not len(ids):
        return ids
    matrix = ids.view(np.uint8).reshape(len(ids), -1)
    digits = (matrix >= ord("0")) & (matrix <= ord("9"))
    if (digits == digits[0]).all() or any(re.search(rb"[\0-\x08]", key) for key in Keyed.unpack(ids[spread(len(ids))])):
        return ids
    return Keyed.pack(sorted(Keyed.unpack(ids), key=natural))
