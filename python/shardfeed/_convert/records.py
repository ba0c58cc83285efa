"""Formats that hold one record per sample, whose fields show only once some records are decoded."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import Error, InvalidError, MissingExtraError
from .._fields import Field, describe, is_string, unit_bytes
from .._text import quote
from .._values import BadValueError, field_of
from .codecs import Codec
from .options import Request
from .pictures import Picture, is_image
from .table import Bad, Chunk, Table, explain, steps

PROBES = 64


def spread(rows: int) -> list[int]:
    """The rows to look at."""
    return sorted({*np.linspace(0, rows - 1, min(rows, PROBES)).astype(int).tolist()})


def key_text(key: bytes) -> str:
    return key.decode(errors="backslashreplace")


class RecordTable(Table):
    """A subclass gives each record's *columns* as bytes. Each column decodes to one field or to several."""

    def __init__(self, name: str, request: Request) -> None:
        super().__init__(name)
        self._request = request
        self._codecs: dict[str, Codec | Field] = {}
        # Each field's column, and its path within that column's value.
        self._paths: dict[str, tuple[str, str]] = {}
        self._record_bytes = 1

    @abstractmethod
    def records(self, start: int, stop: int, columns: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        """Also gives `KEY` if asked for it, and any column that needs no decoding as it is."""

    def describe(self, probes: Mapping[str, Mapping[int, bytes]], *, lone: bool, endings: bool = False) -> None:
        """Adds the fields of these columns, given their values at some rows. A `lone` column's name is left out."""
        options = self._request.options
        for column, values in probes.items():
            self._record_bytes += sum(map(len, values.values())) // max(1, len(values))
            if raw := self._request.lookup(options.raw, column):
                self._codecs[column] = self.fields[column] = raw
                self._paths[column] = column, ""
                for row, value in values.items():
                    if isinstance(bad := self._raw(column, raw, [value])[0], Bad) and not options.skip_bad:
                        raise InvalidError(f"{self.where(row)}: {bad.fault}.")
                continue
            ending = column.rsplit(".", 1)[-1] if endings else ""
            codec = self._codecs[column] = Codec.sniff(self._request, column, list(values.values()), ending)
            self._infer(column, codec, values.items(), lone)
            scans = any(self._request.has(options.ragged, key) and self._paths[key][0] == column for key in self.fields)
            if scans and codec.kind != "image" and len(values) < self.rows:  # to see which axes vary
                every = (value for chunk in self.records(0, self.rows, [column], Path()) for value in chunk[column])
                self._infer(column, codec, enumerate(every), lone)
            if codec.kind == "bytes" and self._request.lookup(options.cast, column) is None:
                sizes, name = sorted(set(map(len, values.values()))), self._request.side or column
                each = f"{sizes[0]:,} each" if len(sizes) == 1 else "of several sizes"
                self.notes.append(
                    f"{quote(name)} stays bare bytes ({each}). For numbers, pass --raw {name}=DTYPE:SHAPE."
                )
            elif codec.kind not in ("bytes", "text"):
                self.cost = 20 * max(self._record_bytes, 1000)
        if (chosen := self._request.chosen([*self.fields, *self.left_out])) is not None:
            self.left_out |= {key: "" for key in self.fields if key not in chosen}
            self.fields = {key: field for key, field in self.fields.items() if key in chosen}
        self.cost = max(self.cost, self._record_bytes, self.row_bytes())

    def describe_asked(self, probes: Mapping[str, Mapping[int, bytes]]) -> None:
        """For formats with types of their own, whose bytes stay bytes unless a flag asks for what is in them."""
        options, asked = self._request.options, {}
        for key, values in probes.items():
            images = any(map(is_image, values.values()))
            if self._request.has([*options.raw, *options.ragged, *options.mask], key) or (images and options.resize):
                asked[key] = values
                del self.fields[key]
            elif images:
                self.notes.append(
                    f"{quote(key)} holds encoded images. To decode them, pass --resize HxW or --ragged {key}."
                )
        self.describe(asked, lone=False)

    def _infer(self, column: str, codec: Codec, values: Iterable[tuple[int, bytes]], lone: bool) -> None:
        seen: dict[str, tuple[int, Field]] = {}
        failure, decoded = None, False
        for row, value in values:
            members = self._decode(column, codec, value)
            if isinstance(members, Bad):
                failure = failure or InvalidError(f"{self.where(row)}: {members.fault}.")
                if not self._request.options.skip_bad:
                    raise failure
                continue
            decoded = True
            for path, member in members.items():
                key = path if path and lone else f"{column}/{path}" if path else column
                self._paths[key] = column, path
                if member is None:
                    self.left_out.setdefault(key, "it is null")
                elif isinstance(field := _field_of(member), str):
                    self.left_out[key] = field
                else:
                    first, known = seen.get(key, (row, field))
                    seen[key] = first, self._merge(key, member, (first, known), (row, field))
        if failure and not decoded:
            raise failure
        for key, (_, field) in seen.items():
            if self.left_out.get(key, "it is null") == "it is null":
                self.left_out.pop(key, None)
                self.fields[key] = field

    def _merge(self, key: str, value: Any, old: tuple[int, Field], new: tuple[int, Field]) -> Field:
        """One field for both. Python's lists and numbers have no fixed shape or type; arrays do."""
        (first, known), (row, field), request = old, new, self._request
        ragged, loose = request.has(request.options.ragged, key), isinstance(value, list | tuple | int | float)
        if isinstance(value, list | tuple):
            self.elastic |= {key}
            if not value or known.shape == (None,) != field.shape:  # an empty list shows neither type nor depth
                known = known if not value or (first != row and known.dtype != np.float64) else field
                return Field(known.dtype, (None, *known.shape[1:]))
        if isinstance(value, Picture) and ragged:
            return Field(known.dtype, (None, None, *known.shape[2:]))
        if request.chosen([key]) == [] or known == field:
            return known
        name, flag = request.names(key)[0] if request.side is None else request.side, ""
        fits = all(size in (None, other) for size, other in zip(known.shape, field.shape, strict=False))
        if is_string(known) != is_string(field) or len(known.shape) != len(field.shape):
            flag = "Leave it out with --field, or use sf.build"
        elif not (fits or ragged or loose):
            flag = f"Pass {'--resize HxW, or ' if isinstance(value, Picture) else ''}--ragged {name} to keep both"
        elif known.dtype != field.dtype and not loose and request.lookup(request.options.cast, key) is None:
            flag = f"Pass --cast {name}=DTYPE to give them one type"
        if flag and request.options.skip_bad and isinstance(value, str | bytes):
            return known
        if flag:
            raise InvalidError(
                f"{self.where(row)}: {quote(name)} is {describe(field)}, but in {self.where(first)} it is {describe(known)}. {flag}."
            )
        shape = [size if size == other else None for size, other in zip(known.shape, field.shape, strict=True)]
        return Field(np.result_type(known.dtype, field.dtype) if loose else known.dtype, shape)

    @staticmethod
    def _decode(column: str, codec: Codec, value: Any) -> dict[str, Any] | Bad:
        try:
            return value if isinstance(value, Bad) else dict(codec.decode(column, value))
        except MissingExtraError:
            raise
        except Exception as error:
            return Bad(
                explain(error)
                if isinstance(error, Error)
                else f"{quote(column)} cannot be read as {codec.kind}: {explain(error)}"
            )

    def _raw(self, column: str, raw: Field, values: list[Any]) -> Any:
        size, name = unit_bytes(raw), self._request.side or column
        if Bad not in set(map(type, values)) and set(map(len, values)) == {size}:
            return np.frombuffer(b"".join(values), raw.dtype).reshape(-1, *raw.shape)
        return [
            value
            if isinstance(value, Bad)
            else np.frombuffer(bytes(value), raw.dtype).reshape(raw.shape)
            if len(value) == size
            else Bad(
                f"{quote(name)} has {len(value)} bytes, but {describe(raw)} takes {size}. Correct --raw {name}=DTYPE:SHAPE"
            )
            for value in values
        ]

    def chunk_rows(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        return steps(start, stop, max(self._record_bytes, self.row_bytes(), 256))

    def read(self, start: int, stop: int, keys: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        paths = {key: self._paths.get(key, (key, "")) for key in keys}
        for chunk in self.records(start, stop, list(dict.fromkeys(column for column, _ in paths.values())), scratch):
            decoded = {}
            for column, codec in self._codecs.items():
                if column in chunk and isinstance(codec, Field):
                    chunk[column] = self._raw(column, codec, chunk[column])
                elif column in chunk and isinstance(codec, Codec):
                    decoded[column] = [self._decode(column, codec, value) for value in chunk[column]]
                    self._refuse_new(column, decoded[column], start)
            result = {
                key: chunk[column]
                if column not in decoded
                else [
                    each if isinstance(each, Bad) else each[path] if path in each else Bad(f"it has no {quote(key)}")
                    for each in decoded[column]
                ]
                for key, (column, path) in paths.items()
            }
            start += len(next(iter(result.values())))
            yield result

    def _refuse_new(self, column: str, records: list[dict[str, Any] | Bad], start: int) -> None:
        """A member that none of the probes had would otherwise be lost without a word."""
        known = {path for source, path in self._paths.values() if source == column}
        nulls = [
            self._paths[key][1]
            for key, why in self.left_out.items()
            if why == "it is null" and self._paths[key][0] == column
        ]
        for row, record in enumerate(records, start):
            if isinstance(record, Bad) or self._request.options.fields:
                continue
            if new := (record.keys() - known) | {path for path in nulls if record.get(path) is not None}:
                raise InvalidError(
                    f"{self.where(row)} has {quote(min(new))}, which other records lack. Choose fields with --field."
                )


def _field_of(value: Any) -> Field | str:
    try:
        if isinstance(value, list | tuple) and None in np.array(value, object):
            value = np.array(value, np.float64)
        return field_of(value)
    except (BadValueError, InvalidError, TypeError, ValueError) as error:
        return f"it {error}" if isinstance(error, BadValueError) else "it is not numbers or a string"
