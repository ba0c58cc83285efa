"""TFRecord files of Example or SequenceExample messages, plain or compressed with gzip or zlib."""

import gzip
import io
import itertools
import struct
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from shardfeed import _native
from shardfeed._convert.decode.codecs import GZIP
from shardfeed._convert.decode.protobuf import message
from shardfeed._convert.faults import BadValue, UnreadableError, raise_if_not_damage
from shardfeed._convert.options import Request
from shardfeed._convert.sources.format import Format, as_records
from shardfeed._convert.sources.table import Chunk, round_up
from shardfeed._convert.sources.widening import widen
from shardfeed._errors import InvalidError
from shardfeed._fields import Field
from shardfeed._util.text import quote

from .table import PROBES, RecordTable

# A part can start at every so many records of a plain file.
MARK = 256
# A record is a header, which is its size in 8 bytes and their checksum, then its data and that data's checksum.
CHECKSUM = 4
HEADER = 8 + CHECKSUM
# Protobuf cannot hold a message of this size.
TOO_LARGE = 1 << 31
# The work of parsing the smallest record, as bytes to copy.
PARSING_COST = 20_000


def _checksum(data: bytes) -> bytes:
    crc = _native.crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def is_tfrecord(head: bytes) -> bool:
    return len(head) >= HEADER and head[8:HEADER] == _checksum(head[:8])


def _packing_of(head: bytes) -> str | None:
    """Of a file that begins so: "plain", "gzip" or "zlib", or None if it is no TFRecord."""
    if is_tfrecord(head):
        return "plain"
    try:
        unpacked = zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(head, HEADER)
    except zlib.error:
        return None
    return ("gzip" if head.startswith(GZIP) else "zlib") if is_tfrecord(unpacked) else None


class _Inflating(io.RawIOBase):
    """The standard library opens gzip files, but no bare zlib stream."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        self._inflater = zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            if self._inflater.eof:  # files may have been joined end to end
                if not (packed := self._inflater.unused_data or self._file.read(1 << 16)):
                    return 0
                self._inflater = zlib.decompressobj()
            else:
                packed = self._inflater.unconsumed_tail or self._file.read(1 << 16)
            if data := self._inflater.decompress(packed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not packed and not self._inflater.eof:
                raise EOFError("it ends before its compressed stream does")

    def close(self) -> None:
        self._file.close()
        super().close()


def _read_body(file: IO[bytes], head: bytes) -> bytes | None:
    """The data and checksum after this header, or None if the header is damaged or the file ends."""
    size = int.from_bytes(head[:8], "little")
    if not is_tfrecord(head) or size >= TOO_LARGE:
        return None
    body = file.read(size + CHECKSUM)
    return body if len(body) == size + CHECKSUM else None


def _value(feature: Any) -> Any:
    if feature.HasField("strings"):
        return list(feature.strings.value)
    if feature.HasField("floats"):
        return np.array(feature.floats.value, np.float32)
    return np.array(feature.integers.value, np.int64)


def _parse(data: bytes) -> dict[str, Any]:
    """Arrays, or lists of bytes; None for what is neither."""
    example = message("Example").FromString(data)
    values = {named.key: _value(named.value) for named in example.features.named}
    for named in example.sequences.named:
        steps = [_value(step) for step in named.value.step]
        regular = all(isinstance(step, np.ndarray) and step.shape == steps[0].shape for step in steps)
        key = f"{named.key}/steps" if named.key in values else named.key
        values[key] = np.array(steps) if regular else None
    return values


class TFRecordTable(RecordTable):
    """Nothing but the records tells their number or their shapes, so all are read once to describe them."""

    has_split_folders = True

    def __init__(self, path: Path, request: Request, packing: str) -> None:
        super().__init__(str(path), request)
        self._path = path.absolute()
        self._packing = packing
        # Where every `MARK`th record of a plain file starts.
        self._marks = [0]
        probes = self._survey()
        self.elastic = self.boxed = frozenset(self.fields)
        self.describe_asked({key: values for key, values in probes.items() if key in self.fields})
        record_bytes = path.stat().st_size // max(1, self.rows)
        self.cost = max(self.cost, PARSING_COST, record_bytes)
        self._record_bytes = max(self._record_bytes, record_bytes)

    def _scan(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """The sound records with their rows. Counts and marks all on the way."""
        with self._open() as file:
            for row, record in enumerate(self._each(file, 0)):
                self.rows += 1
                if self.rows % MARK == 0 and self._packing == "plain":
                    self._marks.append(file.tell())
                if not isinstance(record, BadValue):
                    yield row, record
                elif not self._request.options.skip_bad:
                    raise record.error(self.where(row))

    def _survey(self) -> dict[str, dict[int, bytes]]:
        """Sets the fields. Returns some values of each that holds bytes."""
        probes: dict[str, dict[int, bytes]] = {}
        present: Counter[str] = Counter()
        sound = 0
        for row, record in self._scan():
            sound += 1
            for key, value in record.items():
                if value is None or (isinstance(value, list) and len(value) > 1):
                    self.left_out[key] = "it holds several strings, or steps of different lengths"
                elif len(value):
                    present[key] += 1
                    self._widen(key, value, row)
                    if isinstance(value, list) and len(probes.setdefault(key, {})) < PROBES:
                        probes[key][row] = value[0]
        for key, count in present.items():
            field = self.fields[key]
            if key in self.left_out:
                del self.fields[key]
            elif field.shape and count < sound:  # where it is absent, it is empty
                self.fields[key] = Field(field.dtype, (None, *field.shape[1:]))
        return probes

    def _widen(self, key: str, value: Any, row: int) -> None:
        if isinstance(value, list):
            field = Field("bytes")
        else:
            field = Field(value.dtype, [size or None for size in value.shape])
        known = self.fields.setdefault(key, field)
        if known == field:
            return
        if isinstance(merged := widen(known, field, may_vary=True, is_cast=False), Field):
            self.fields[key] = merged
        else:
            self.left_out[key] = f"it changes its type at record {row}"

    def _open(self) -> Any:
        if self._packing == "zlib":
            return io.BufferedReader(_Inflating(self._path), 1 << 16)
        return gzip.open(self._path) if self._packing == "gzip" else self._path.open("rb")

    def _each(self, file: IO[bytes], row: int) -> Iterator[dict[str, Any] | BadValue]:
        """The records from the file's position on, which is at `row`."""
        while head := file.read(HEADER):
            body = _read_body(file, head)
            if body is None:
                raise UnreadableError(f"{self.name} is cut short or damaged at record {row}. Copy it again.")
            data = body[:-CHECKSUM]
            if body[-CHECKSUM:] == _checksum(data):
                yield self._example(data, row)
            else:
                yield BadValue("the record fails its checksum")
            row += 1

    def _example(self, data: bytes, row: int) -> dict[str, Any]:
        try:
            return _parse(data)
        except Exception as error:
            raise_if_not_damage(error, self.name)
            raise InvalidError(
                f"{self.where(row)} is not an Example message. Read such records with sf.build."
            ) from None

    def cut_after(self, row: int) -> int:
        return self.rows if self._packing != "plain" and row else round_up(row, MARK)

    def records(self, start: int, stop: int, columns: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        def pick(record: dict[str, Any] | BadValue, key: str) -> Any:
            if isinstance(record, BadValue):
                return record
            value = record.get(key, [])
            if key in self._codecs or (self.fields.get(key) or self.spare[key]).dtype.kind == "S":
                return value[0] if len(value) else BadValue(f"it has no {quote(key)}")
            return value if len(value) else []

        with self._open() as file:
            mark = min(start // MARK, len(self._marks) - 1)
            if mark:
                file.seek(self._marks[mark])
            records = itertools.islice(self._each(file, mark * MARK), start - mark * MARK, None)
            for first, end in self.chunk_rows(start, stop):
                batch = list(itertools.islice(records, end - first))
                yield {key: [pick(record, key) for record in batch] for key in columns}


FORMAT = Format(
    "TFRecord",
    as_records("TFRecord", lambda probe, request: TFRecordTable(probe.path, request, str(_packing_of(probe.head)))),
    is_file=lambda probe: _packing_of(probe.head) is not None,
    endings=(".tfrecord", ".tfrecords"),
    slow_names=("tfrec",),
)
