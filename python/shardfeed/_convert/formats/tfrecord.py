"""TFRecord files of Example or SequenceExample messages, plain or gzipped."""

import gzip
import itertools
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from ... import _native
from ..._errors import InvalidError
from ..._fields import Field
from ..._text import quote
from ..messages import message
from ..options import Request
from ..records import PROBES, RecordTable
from ..table import Bad, Chunk, UnreadableError

# A part can start at every so many records of a plain file.
MARK = 256


def _checksum(data: bytes) -> bytes:
    crc = _native.crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def is_tfrecord(head: bytes) -> bool:
    return len(head) >= 12 and head[8:12] == _checksum(head[:8])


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
        values[named.key + "/steps" * (named.key in values)] = np.array(steps) if regular else None
    return values


class Records(RecordTable):
    """Nothing but the records tells their number or their shapes, so all are read once to describe them."""

    def __init__(self, path: Path, request: Request, zipped: bool) -> None:
        super().__init__(str(path), request)
        self._path, self._zipped, self._marks = path.absolute(), zipped, [0]
        strings: dict[str, dict[int, bytes]] = {}
        present: Counter[str] = Counter()
        good = 0
        with self._open() as file:
            for row, record in enumerate(self._each(file, 0)):
                self.rows += 1
                if self.rows % MARK == 0:
                    self._marks.append(file.tell())
                if isinstance(record, Bad):
                    if not request.options.skip_bad:
                        raise InvalidError(
                            f"{self.where(row)}: {record.fault}. Copy the file again, or pass --skip-bad to leave out such samples."
                        )
                    continue
                good += 1
                for key, value in record.items():
                    if value is None or (isinstance(value, list) and len(value) > 1):
                        self.left_out[key] = "it holds several strings, or steps of different lengths"
                    elif len(value):
                        present[key] += 1
                        self._see(key, value, row, strings)
        for key in present:
            known = self.fields.pop(key)
            if key not in self.left_out:
                self.fields[key] = (
                    Field(known.dtype, (None, *known.shape[1:])) if known.shape and present[key] < good else known
                )
        self.elastic = self.boxed = frozenset(self.fields)
        self.describe_asked({key: values for key, values in strings.items() if key in self.fields})
        self.cost = max(self.cost, 20_000, path.stat().st_size // max(1, self.rows))
        self._record_bytes = max(self._record_bytes, path.stat().st_size // max(1, self.rows))

    def _see(self, key: str, value: Any, row: int, strings: dict[str, dict[int, bytes]]) -> None:
        field = (
            Field("bytes") if isinstance(value, list) else Field(value.dtype, [size or None for size in value.shape])
        )
        if isinstance(value, list) and len(strings.setdefault(key, {})) < PROBES:
            strings[key][row] = value[0]
        if (known := self.fields.setdefault(key, field)) != field:
            if known.dtype != field.dtype or len(known.shape) != len(field.shape):
                self.left_out[key] = f"it changes its type at record {row}"
            else:
                self.fields[key] = Field(
                    field.dtype, [n if n == m else None for n, m in zip(known.shape, field.shape, strict=True)]
                )

    def _open(self) -> Any:
        return gzip.open(self._path) if self._zipped else self._path.open("rb")

    def _each(self, file: IO[bytes], row: int) -> Iterator[dict[str, Any] | Bad]:
        while head := file.read(12):
            size = struct.unpack("<Q", head[:8])[0] if is_tfrecord(head) else 1 << 31
            body = file.read(size + 4) if size < 1 << 31 else b""
            if len(body) != size + 4:
                raise UnreadableError(f"{self.name} is cut short or damaged at record {row}. Copy it again.")
            if body[size:] != _checksum(data := body[:size]):
                yield Bad("the record fails its checksum")
            else:
                message("Example")
                try:
                    record = _parse(data)
                except Exception:
                    raise InvalidError(
                        f"{self.where(row)} is not an Example message. Read such records with sf.build."
                    ) from None
                yield record
            row += 1

    def cut_after(self, row: int) -> int:
        return self.rows if self._zipped and row else -(-row // MARK) * MARK

    def records(self, start: int, stop: int, columns: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        def pick(record: dict[str, Any] | Bad, key: str) -> Any:
            if isinstance(record, Bad):
                return record
            value = record.get(key, [])
            if key in self._codecs or self.fields[key].dtype.kind == "S":
                return value[0] if len(value) else Bad(f"it has no {quote(key)}")
            return value if len(value) else []

        with self._open() as file:
            file.seek(self._marks[start // MARK])
            records = itertools.islice(self._each(file, start // MARK * MARK), start % MARK, None)
            for first, end in self.chunk_rows(start, stop):
                batch = list(itertools.islice(records, end - first))
                yield {key: [pick(record, key) for record in batch] for key in columns}
