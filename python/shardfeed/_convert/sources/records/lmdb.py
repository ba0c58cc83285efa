"""LMDB: a value per key, keys such as image-001 and label-001 in pairs, or named databases with matching keys."""

import contextlib
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from shardfeed._convert.decode import pickles
from shardfeed._convert.faults import BusyError, UnreadableError, explain, raise_if_not_damage
from shardfeed._convert.options import Request
from shardfeed._convert.sources.format import Format, as_records
from shardfeed._convert.sources.table import CHUNK_BYTES, Chunk, PackedKeys, rows_per_chunk
from shardfeed._errors import InvalidError
from shardfeed._fields import KEY, Array
from shardfeed._util import machine
from shardfeed._util.text import listing, quote

from .lmdb_keys import in_natural_order, without_extras
from .lmdb_pages import keys_in_pages
from .table import OBJECT_BYTES, RecordTable, key_text, spread

COUNTS = (b"__len__", b"length", b"num-samples", b"num_samples")
NOT_SAMPLES = (*COUNTS, b"__keys__")
_MAGIC = b"\xde\xc0\xef\xbe"
_PAIRED = re.compile(rb"([A-Za-z][A-Za-z_]*)([-_])([0-9]+)")
_USUAL = {b"image", b"img", b"label", b"data", b"mask", b"target", b"x", b"y"}
# Mapped pages count as this process's memory until the database is closed, so it is opened anew this often.
REOPEN_BYTES = 128 << 20
REOPEN_KEYS = 1 << 14
# With more keys than this, they are samples and not the names of databases. With more prefixes, those are not fields.
MOST_DATABASES = 32
MOST_PREFIXES = 8
# Reading one page alone takes about as long as reading so many in a row.
PAGE_COST = 10
# The values of a chunk are scattered if they lie in more than so many different MiB of the file.
MOST_PLACES = 10


class LmdbTable(RecordTable):
    is_known_by_key = True

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(str(path), request)
        self._path = path.absolute()
        self._file = self._path / "data.mdb" if path.is_dir() else self._path
        self.note_mapped(self._file)
        # For each column: the named database, and what comes before a sample's id in its key.
        self._columns: dict[str, tuple[bytes | None, bytes]] = {}
        with self._environment(readahead=False) as environment:
            # The file itself may be far longer, with a hole at its end.
            self._size: int = environment.stat()["psize"] * (environment.info()["last_pgno"] + 1)
        self._fits_in_memory = self._size <= machine.available_memory()
        groups = self._group()
        if groups:
            self._ids: Any = in_natural_order(self._pair(groups))
            self.rows = len(self._ids)
        with self._open() as (transaction, databases):
            self._check_counts(transaction)
            probes = self._probes(transaction, databases)
        if self.rows:
            self.describe(probes, lone=len(probes) == 1)

    def _probes(self, transaction: Any, databases: dict[bytes | None, Any]) -> dict[str, dict[int, bytes]]:
        rows = spread(self.rows)
        ids = PackedKeys.unpack(self._ids[rows]) if rows else []
        probes = {}
        for column, (name, prefix) in self._columns.items():
            values = [bytes(transaction.get(prefix + id_, db=databases[name])) for id_ in ids]
            probes[column] = dict(zip(rows, values, strict=True))
        return probes

    @contextlib.contextmanager
    def _environment(self, *, readahead: bool) -> Iterator[Any]:
        """Without a lock, so that nothing is written beside the source."""
        import lmdb

        try:
            environment = lmdb.open(
                str(self._path), subdir=self._path.is_dir(), readonly=True, lock=False, max_dbs=64, readahead=readahead
            )
        except lmdb.Error as error:
            # Only py-lmdb's own refusal has neither a class nor a code. Before 3.0, no error has a code.
            if type(error) is lmdb.Error and not getattr(error, "code", 0):
                raise BusyError(
                    f"cannot open {self.name}: {explain(error)}. LMDB lets a process open it only once: close it first."
                ) from None
            raise
        with environment:
            self._check_length(environment)
            yield environment

    @contextlib.contextmanager
    def _open(
        self, names: Sequence[bytes | None] = (), *, readahead: bool = True
    ) -> Iterator[tuple[Any, dict[bytes | None, Any]]]:
        with self._environment(readahead=readahead) as environment:
            names = names or [name for name, _ in self._columns.values()]
            databases = {name: name and environment.open_db(name, create=False) for name in names}
            with environment.begin(buffers=True) as transaction:
                for database in databases.values():
                    if (database or environment.open_db(txn=transaction)).flags(transaction)["dupsort"]:
                        raise InvalidError(f"{self.name} allows several values for one key. Read it with sf.build.")
                yield transaction, databases

    def _check_length(self, environment: Any) -> None:
        """Reading past the end would kill the process. A file that was compacted may lack unused last pages."""
        size = self._file.stat().st_size
        stat = environment.stat()
        used_pages = 1 + stat["branch_pages"] + stat["leaf_pages"] + stat["overflow_pages"]
        if size < stat["psize"] * used_pages or size <= stat["psize"] * environment.info()["last_pgno"]:
            raise UnreadableError(
                f"{self.name} is cut short: it has {size:,} bytes, and refers to more. Copy it again."
            )

    def _keys_suit_readahead(self, name: bytes | None) -> bool:
        """Not if listing them needs few of the file's pages, or jumps about in a file that the cache cannot hold."""
        import lmdb

        with self._open([name], readahead=False) as (transaction, databases):
            stat = transaction.stat(databases[name])
            pages = stat["branch_pages"] + stat["leaf_pages"]
            # From 2.1 on, py-lmdb checks the first page of each large value that a cursor passes.
            if tuple(map(int, lmdb.__version__.split(".")[:2])) >= (2, 1):
                pages += min(stat["entries"], stat["overflow_pages"])
            if PAGE_COST * pages * stat["psize"] < self._size:
                return False
            each = stat["psize"] * (stat["leaf_pages"] + stat["overflow_pages"]) // max(1, stat["entries"])
            values = transaction.cursor(databases[name]).iternext(keys=False)
            chunk = itertools.islice(values, rows_per_chunk(max(each, OBJECT_BYTES)))
            return self._fits_in_memory or not _are_scattered(chunk)

    def _keys_after(self, name: bytes | None, last: bytes | None, count: int, *, readahead: bool) -> list[bytes]:
        with self._open([name], readahead=readahead) as (transaction, databases):
            cursor = transaction.cursor(databases[name])
            found = cursor.first() if last is None else cursor.set_key(last) and cursor.next()
            if not found:
                return []
            return list(map(bytes, itertools.islice(cursor.iternext(values=False), count)))

    def _keys(self, name: bytes | None) -> Array:
        """Those of a named database, or of the main one."""
        packed = self._keys_among_values(name)
        if packed is None:
            packed = self._keys_by_cursor(name)
        return packed[~np.isin(packed, PackedKeys.pack(NOT_SAMPLES))]

    def _keys_among_values(self, name: bytes | None) -> Array | None:
        """None unless most of the file is values in pages of their own."""
        with self._open([name], readahead=False) as (transaction, databases):
            stat = transaction.stat(databases[name])
            if not stat["overflow_pages"] or PAGE_COST * stat["leaf_pages"] * stat["psize"] > self._size:
                return None
            return keys_in_pages(self._file, name and (transaction.get(name) or transaction.get(name + b"\0")), stat)

    def _keys_by_cursor(self, name: bytes | None) -> Array:
        batches = [PackedKeys.pack([])]
        last = None
        count = REOPEN_KEYS
        readahead = self._keys_suit_readahead(name)
        while keys := self._keys_after(name, last, count, readahead=readahead):
            batches.append(PackedKeys.pack(keys))
            last = keys[-1]
            count += count // 32  # so that a huge database is not opened too often
        return np.concatenate(batches)

    def _group(self) -> dict[str, Array]:
        """Sets the columns, and returns each one's ids."""
        keys = self._keys(None)
        if not len(keys):
            return {}
        if by_database := self._group_by_database(keys):
            return by_database
        keys = self._samples(keys)
        return self._group_by_prefix(keys) or self._one_group(keys)

    def _samples(self, keys: Array) -> Array:
        keys, extras = without_extras(keys)
        if extras:
            names = listing(map(key_text, extras))
            self.warnings.append(f"{self.name}: left out the keys {names}, which are unlike the numbered ones")
        return keys

    def _group_by_database(self, keys: Array) -> dict[str, Array] | None:
        """If there are named databases, the main one's keys are their names."""
        import lmdb

        if len(keys) > MOST_DATABASES:
            return None
        names = [key.removesuffix(b"\0") for key in PackedKeys.unpack(keys)]  # as LMDB 1.0 ends them
        if not all(name and b"\0" not in name for name in names):
            return None
        try:
            groups = {key_text(name): self._keys(name) for name in names}
        except lmdb.Error as error:
            raise_if_not_damage(error, self.name)
            return None
        self._columns = {key_text(name): (name, b"") for name in names}
        return {column: self._samples(own) for column, own in groups.items()}

    def _group_by_prefix(self, keys: Array) -> dict[str, Array] | None:
        found = [_PAIRED.fullmatch(key) for key in PackedKeys.unpack(keys[spread(len(keys))])]
        prefixes = sorted({match[1] + match[2] for match in found if match})
        # cat_1 and dog_1 are two samples, but image_1 and label_1 are one.
        name_fields = any(prefix[:-1].lower() in _USUAL for prefix in prefixes)
        if not all(found) or len(prefixes) > MOST_PREFIXES or not name_fields:
            return None
        groups = {prefix: keys[np.strings.startswith(keys, prefix)] for prefix in prefixes}
        if sum(map(len, groups.values())) != len(keys):
            stray = keys[~np.isin(keys, np.concatenate(list(groups.values())))]
            raise InvalidError(
                f"{self.name}: key {_quoted(b'', stray[0])} has no partner among {quote(key_text(prefixes[0]))} keys. "
                "Remove it, or use sf.build."
            )
        self._columns = {key_text(prefix[:-1]): (None, prefix) for prefix in prefixes}
        return {key_text(prefix[:-1]): np.strings.replace(ids, prefix, b"", 1) for prefix, ids in groups.items()}

    def _one_group(self, keys: Array) -> dict[str, Array]:
        column = self._request.raw_name() or "data"
        self._columns = {column: (None, b"")}
        return {column: keys}

    def _pair(self, groups: dict[str, Array]) -> Array:
        """The ids that every column has."""
        shared: Array = functools.reduce(lambda a, b: np.intersect1d(a, b, assume_unique=True), groups.values())
        seen = set()
        for column, ids in groups.items():
            for lone in np.setdiff1d(ids, shared, assume_unique=True) if len(ids) > len(shared) else ():
                if lone in seen:
                    continue
                seen.add(lone)
                lacks = next(
                    other for other in groups if other != column and (len(groups) == 2 or lone not in groups[other])
                )
                fault = f"{self.name}: key {_quoted(self._columns[column][1], lone)} has no partner in {quote(lacks)}"
                if not self._request.options.skip_bad:
                    raise InvalidError(f"{fault}. Add it, or pass --skip-bad to leave out such samples.")
                self.skipped.append(fault)
        return shared

    def _check_counts(self, transaction: Any) -> None:
        for key in COUNTS:
            value = transaction.get(key)
            count = None if value is None else _parse_count(bytes(value))
            if count is not None and count != self.rows:
                self.warnings.append(f"{self.name}: {key.decode()} says {count:,}, but there are {self.rows:,} samples")

    def _shown_prefix(self) -> bytes:
        """A sample is known by its key in the first column."""
        _, prefix = next(iter(self._columns.values()))
        return prefix

    def records(self, start: int, stop: int, columns: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        chunks = self.chunk_rows(start, stop)
        per_opening = max(1, REOPEN_BYTES // max(CHUNK_BYTES, self._record_bytes))
        readahead = self._rows_suit_readahead(start, stop, columns)
        while batch := list(itertools.islice(chunks, per_opening)):
            with self._open(readahead=readahead) as (transaction, databases):
                for first, end in batch:
                    ids = PackedKeys.unpack(self._ids[first:end])
                    yield {column: self._values(column, ids, transaction, databases) for column in columns}

    def _rows_suit_readahead(self, start: int, stop: int, columns: Sequence[str]) -> bool:
        """Judged by the first chunk."""
        if self._fits_in_memory:
            return True
        first, end = next(self.chunk_rows(start, stop), (start, stop))
        ids = PackedKeys.unpack(self._ids[first:end])
        with self._open(readahead=False) as (transaction, databases):
            stored = (self._values(column, ids, transaction, databases) for column in columns if column != KEY)
            return not _are_scattered(itertools.chain.from_iterable(stored))

    def _values(self, column: str, ids: list[bytes], transaction: Any, databases: dict[bytes | None, Any]) -> list[Any]:
        if column == KEY:
            return list(map(key_text, _prefixed(self._shown_prefix(), ids)))
        name, prefix = self._columns[column]
        return list(map(transaction.cursor(databases[name]).get, _prefixed(prefix, ids)))

    def part(self, start: int, stop: int) -> Self:
        return self._narrowed("_ids", start, stop)

    def join_keys(self) -> Array:
        return np.asarray(self._ids)

    def keep(self, rows: Array) -> None:
        self._ids = self._ids[rows]
        self.rows = len(rows)

    def where(self, row: int) -> str:
        return f"{self.name}, key {_quoted(self._shown_prefix(), self._ids[row])}"


def _are_scattered(values: Iterable[memoryview]) -> bool:
    """What is read ahead of such values leaves a full cache before its turn comes."""
    return len({np.frombuffer(value, "u1").ctypes.data >> 20 for value in values if value}) > MOST_PLACES


def _prefixed(prefix: bytes, ids: list[bytes]) -> list[bytes]:
    return [prefix + id_ for id_ in ids] if prefix else ids


def _quoted(prefix: bytes, packed_id: bytes) -> str:
    return quote(key_text(prefix + packed_id[:-1]))


def _parse_count(value: bytes) -> int | None:
    """Writers store it as text, as a pickle, or as an integer of either byte order."""
    with contextlib.suppress(Exception):
        if value.strip().isdigit():
            return int(value)
        if value.endswith(b"."):
            return int(pickles.load(value, trusted=False))
    if len(value) in (4, 8):
        return min(int.from_bytes(value, "little"), int.from_bytes(value, "big"))
    return None


FORMAT = Format(
    "LMDB",
    as_records("LMDB", lambda probe, request: LmdbTable(probe.path, request)),
    is_file=lambda probe: _MAGIC in (probe.head[16:20], probe.head[24:28]),
    is_store=lambda folder: (folder / "data.mdb").is_file(),
    endings=(".mdb",),
)
