"""Formats that hold one record per sample, whose fields show only once some records are decoded."""

import io
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed._convert import remedies
from shardfeed._convert.decode import sound
from shardfeed._convert.decode.codecs import Codec, ImageFile
from shardfeed._convert.decode.sound_headers import is_sound
from shardfeed._convert.faults import BadValue, explain, raise_if_not_damage
from shardfeed._convert.options import Request
from shardfeed._convert.remedies import SKIP_BAD, Advice
from shardfeed._convert.sources.table import Chunk, Null, Table, chunk_length, may_name_samples, steps
from shardfeed._convert.sources.widening import common_dtype, refusal, widen
from shardfeed._errors import Error, InvalidError
from shardfeed._fields import Field, describe, is_string, unit_bytes
from shardfeed._images.decoder import DecodedImage, Decoder, is_image, read_header, with_open_size
from shardfeed._storage.encoding import BadValueError, field_of
from shardfeed._util.text import quote

from .image_survey import ImageInfo, choose_decoder, image_info
from .sound_survey import survey_sounds

# So many records are looked at to find the fields.
PROBES = 64
# Decoding a record is about so many times the work of copying it, and a smaller one than this is no less work.
DECODING_COST = 20
SMALL_RECORD = 1000
# A sound file grows by about so many times its size when it is decoded.
SOUND_GROWTH = 3
# The memory that the smallest record takes as Python objects.
OBJECT_BYTES = 256
NULL = Null("it is null")
# A record's decoded values, by their path in it.
Members = dict[str, Any]


def spread(rows: int, most: int = PROBES) -> list[int]:
    """The rows to look at."""
    return sorted({*np.linspace(0, rows - 1, min(rows, most)).astype(int).tolist()})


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
        # For the images at a column and path.
        self._decoders: dict[tuple[str, str], Decoder] = {}
        # The keys of `sounds`, by column and path.
        self._sound_keys: dict[tuple[str, str], str] = {}
        self._record_bytes = 1

    @abstractmethod
    def records(self, start: int, stop: int, columns: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        """Also gives `KEY` if asked for it, and any column that needs no decoding as it is."""

    def describe(self, probes: Mapping[str, Mapping[int, bytes]], *, lone: bool, endings: bool = False) -> None:
        """Adds the fields of these columns, given their values at some rows. A `lone` column's name is left out.
        With `endings`, a column's name is a file ending, which may tell what it holds.
        """
        for column, values in probes.items():
            self._record_bytes += sum(map(len, values.values())) // max(1, len(values))
            if raw := self._request.lookup(self._request.options.raw, column):
                self._describe_raw(column, raw, values)
            else:
                ending = column.rsplit(".", 1)[-1] if endings else ""
                self._describe_encoded(column, ending, values, lone)
        chosen = self._request.chosen([*self.fields, *self.left_out])
        if chosen is not None:
            unchosen = {key: field for key, field in self.fields.items() if key not in chosen}
            self.left_out |= dict.fromkeys(unchosen, "")
            self.spare |= {key: field for key, field in unchosen.items() if may_name_samples(field)}
            self.fields = {key: field for key, field in self.fields.items() if key in chosen}
        self.cost = max(self.cost, self._record_bytes, self.row_bytes())

    def _describe_raw(self, column: str, raw: Field, values: Mapping[int, bytes]) -> None:
        self._codecs[column] = self.fields[column] = raw
        self._paths[column] = column, ""
        self.used |= self._request.flagged("raw", column) | {("raw", column)}
        for row, value in values.items():
            read = self._raw_value(column, raw, value)
            if isinstance(read, BadValue) and not self._request.options.skip_bad:
                raise read.error(self.where(row))

    def _describe_encoded(self, column: str, ending: str, values: Mapping[int, bytes], lone: bool) -> None:
        codec = Codec.sniff(self._request, column, list(values.values()), ending)
        self._codecs[column] = codec
        if codec.kind in ("pickle", "npy", "npz", "msgpack"):
            self.used.add("allow_pickle")
        self._choose_decoders(column, codec, values, lone)
        has_sounds = self._find_sounds(column, codec, values, lone)
        self._infer(column, codec, values.items(), lone)
        own = [key for key, field in self.fields.items() if not field.encoding and self._request.is_ragged(key)]
        ragged = any(self._paths[key][0] == column and key not in self.sounds for key in own)
        if ragged and codec.kind != "image" and len(values) < self.rows:
            # Only all the records show which axes vary.
            every = (value for chunk in self.records(0, self.rows, [column], Path()) for value in chunk[column])
            self._infer(column, codec, enumerate(every), lone)
        if codec.kind == "bytes" and not (has_sounds or self._request.is_cast(column)):
            self._note_bare_bytes(column, values.values())
        elif codec.kind not in ("bytes", "text") or column in self.sounds:
            self.cost = DECODING_COST * max(self._record_bytes, SMALL_RECORD)

    def _choose_decoders(self, column: str, codec: Codec, values: Mapping[int, bytes], lone: bool) -> None:
        if codec.kind in ("bytes", "text", "integer", "json"):
            return
        request = self._request
        # By path, then by row.
        infos: dict[str, dict[int, ImageInfo]] = {}
        for row, value in values.items():
            try:
                for path, member in codec.decode(value):
                    if isinstance(member, ImageFile):
                        mask = request.is_mask(_key_of(column, path, lone))
                        found = infos.setdefault(path, {})
                        found[row] = image_info(read_header(io.BytesIO(member), mask=mask), request.options.resize)
            except Exception as error:  # decoding it will say what is wrong
                raise_if_not_damage(error, self.where(row))
        for path, found in infos.items():
            key = _key_of(column, path, lone)
            self._decoders[column, path] = choose_decoder(self, request, key, found, lone=lone and not path)

    def _find_sounds(self, column: str, codec: Codec, values: Mapping[int, bytes], lone: bool) -> bool:
        """Whether the column has sound files. They stay bytes unless --ragged names them."""
        request = self._request
        # By path, then by row.
        files: dict[str, dict[int, bytes]] = {}
        for row, value in values.items() if codec.kind in ("bytes", "pickle", "msgpack") else ():
            try:
                for path, member in codec.decode(value):
                    if isinstance(member, bytes) and is_sound(member):
                        files.setdefault(path, {})[row] = member
            except Exception as error:  # decoding it will say what is wrong
                raise_if_not_damage(error, self.where(row))
        for path, found in files.items():
            key, is_alone = _key_of(column, path, lone), lone and not path
            if request.has(request.options.ragged, key) and self._may_decode(key):
                headers = ((row, sound.read_header(data)) for row, data in found.items())
                survey_sounds(self, request, key, headers, lone=is_alone)
                self._sound_keys[column, path] = key
                self._record_bytes += SOUND_GROWTH * sum(map(len, found.values())) // len(found)
            else:
                self._advise_on_sounds(key, lone=is_alone)
        return bool(files)

    def _may_decode(self, key: str) -> bool:
        cast = self._request.lookup(self._request.options.cast, key)
        return (cast is None or cast.kind != "S") and not self._request.rejects(key)

    def _sound_name(self, key: str, *, lone: bool) -> str:
        """What --ragged should call the sound files of `key`."""
        return self._request.shown_name(key, lone=lone)

    def _advise_on_sounds(self, key: str, *, lone: bool) -> None:
        if self._may_decode(key):
            remedy = remedies.ragged(self._sound_name(key, lone=lone), "to decode them")
            self.advice.append(Advice(f"{quote(self._request.shown_name(key, lone=lone))} holds sound files", remedy))

    def _note_bare_bytes(self, column: str, values: Iterable[bytes]) -> None:
        name = self._request.side or column
        sizes = set(map(len, values))
        each = f"{min(sizes):,} each" if len(sizes) == 1 else "of several sizes"
        self.notes.append(f"{quote(name)} stays bare bytes ({each}). For numbers, pass --raw {name}=DTYPE:SHAPE.")

    def describe_asked(self, probes: Mapping[str, Mapping[int, bytes]]) -> None:
        """For formats with types of their own, whose bytes stay bytes unless a flag asks for what is in them."""
        options = self._request.options
        asked = {}
        for key, values in probes.items():
            images = any(map(is_image, values.values()))
            is_named = self._request.has([*options.raw, *options.ragged, *options.mask, *options.encoded], key)
            if is_named or (images and (options.resize or options.max_side or options.quality)):
                asked[key] = values
                del self.fields[key]
            elif images:
                name = self._request.shown_name(key, lone=False)
                remedy = remedies.encoded(name, "to load them as images")
                if not self._request.is_cast(key):
                    self.advice.append(Advice(f"{quote(name)} holds image files", remedy))
            elif any(map(is_sound, values.values())):
                self._advise_on_sounds(key, lone=False)
        self.describe(asked, lone=False)

    def _decodable(
        self, column: str, codec: Codec, values: Iterable[tuple[int, bytes]]
    ) -> Iterator[tuple[int, Members]]:
        """With --skip-bad, a fault is an error here only if no value can be decoded."""
        failure = None
        any_decoded = False
        for row, value in values:
            members = self._decode(column, codec, value)
            if isinstance(members, BadValue):
                if not (self._request.options.skip_bad and members.may_skip):
                    raise members.error(self.where(row))
                failure = failure or members.error(self.where(row))
            else:
                any_decoded = True
                yield row, members
        if failure and not any_decoded:
            raise failure

    def _infer(self, column: str, codec: Codec, values: Iterable[tuple[int, bytes]], lone: bool) -> None:
        # Each key's first row, and its field so far.
        seen: dict[str, tuple[int, Field]] = {}
        # An empty list shows neither type nor depth, only that the length varies.
        with_empty_lists: set[str] = set()
        for row, members in self._decodable(column, codec, values):
            for path, member in members.items():
                key = _key_of(column, path, lone)
                self._paths[key] = column, path
                if member is None:
                    self.left_out.setdefault(key, NULL)
                    continue
                if isinstance(member, list | tuple):
                    self.elastic |= {key}
                    if not member:
                        with_empty_lists.add(key)
                        continue
                field = self.sounds[key].field if key in self.sounds else field_for(member)
                if isinstance(field, str):
                    self.left_out[key] = field
                    continue
                first, known = seen.get(key, (row, field))
                seen[key] = first, self._merge(key, member, (first, known), (row, field), lone=lone and not path)
        fields = {key: field for key, (_, field) in seen.items()}
        for key in sorted(with_empty_lists):
            field = fields.get(key, Field("float64"))
            if not is_string(field):
                fields[key] = Field(field.dtype, (None, *field.shape[1:]))
        for key, field in fields.items():
            if isinstance(self.left_out.get(key, NULL), Null):
                self.left_out.pop(key, None)
                self.fields[key] = field

    def _merge(self, key: str, value: Any, old: tuple[int, Field], new: tuple[int, Field], *, lone: bool) -> Field:
        """`old` and `new` are each a row and a field: that of the records so far, and that of `value`."""
        (first, known), (row, field), request = old, new, self._request
        resizable, is_loose, widened = isinstance(value, DecodedImage), _is_loose(value), known
        if resizable and request.is_ragged(key) and len(known.shape) == len(field.shape):
            widened = with_open_size(known, value.axes)
        if widened == field or request.rejects(key):
            return widened
        merged = widen(
            widened,
            field,
            may_vary=is_loose or (request.is_ragged(key) and not known.encoding),
            is_cast=is_loose or request.is_cast(key),
        )
        if isinstance(merged, Field):
            return Field(common_dtype([known.dtype, field.dtype]), merged.shape) if is_loose else merged
        if request.options.skip_bad and isinstance(value, str | bytes):
            return widened
        name = request.shown_name(key, lone=lone)
        cause = (
            f"{self.where(row)}: {quote(name)} is {describe(field)}, but in {self.where(first)} it is {describe(known)}"
        )
        if merged == "kind" or (merged == "shape" and known.encoding):
            raise InvalidError(f"{cause}. Leave it out with --field, or use sf.build.")
        raise refusal(cause, merged, name, [known, field], images=self.images.get(key))

    def _decode(self, column: str, codec: Codec, value: Any) -> Members | BadValue:
        if isinstance(value, BadValue):
            return value
        try:
            members = dict(codec.decode(value))
            for path, member in members.items():
                if key := self._sound_keys.get((column, path)):
                    if isinstance(decoded := self.sounds[key](member), BadValue):
                        return decoded
                    members[path] = decoded
                elif isinstance(member, ImageFile):
                    members[path] = self._decoders.get((column, path), Decoder())(io.BytesIO(member))
        except Exception as error:
            raise_if_not_damage(error, self.name)
            if isinstance(error, Error):
                return BadValue(explain(error), None)  # it has said what to do
            return BadValue(f"{quote(column)} cannot be read as {codec.kind}: {explain(error)}", SKIP_BAD)
        return members

    def _raw(self, column: str, raw: Field, values: list[Any]) -> Any:
        """One array, or a list if any value is bad."""
        if BadValue not in set(map(type, values)) and set(map(len, values)) == {unit_bytes(raw)}:
            return np.frombuffer(b"".join(values), raw.dtype).reshape(-1, *raw.shape)
        return [self._raw_value(column, raw, value) for value in values]

    def _raw_value(self, column: str, raw: Field, value: Any) -> Any:
        if isinstance(value, BadValue):
            return value
        if len(value) == unit_bytes(raw):
            return np.frombuffer(bytes(value), raw.dtype).reshape(raw.shape)
        name = self._request.side or column
        return BadValue(
            f"{quote(name)} has {len(value)} bytes, but {describe(raw)} takes {unit_bytes(raw)}. "
            f"Correct --raw {name}=DTYPE:SHAPE, or pass --skip-bad to leave out such samples",
            None,
        )

    def chunk_rows(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        return steps(start, stop, max(self._record_bytes, self.row_bytes(), OBJECT_BYTES), len(self.fields))

    def read(self, start: int, stop: int, keys: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        paths = {key: self._paths.get(key, (key, "")) for key in keys}
        columns = list(dict.fromkeys(column for column, _ in paths.values()))
        for records in self.records(start, stop, columns, scratch):
            for column, codec in self._codecs.items():
                if column in records:
                    records[column] = self._decode_column(column, codec, records[column], start)
            chunk = {}
            for key, (column, path) in paths.items():
                if isinstance(self._codecs.get(column), Codec):
                    chunk[key] = [_member(record, path, key) for record in records[column]]
                else:
                    chunk[key] = records[column]
            start += chunk_length(chunk)
            yield chunk

    def _decode_column(self, column: str, codec: Codec | Field, values: list[Any], start: int) -> Any:
        if isinstance(codec, Field):
            return self._raw(column, codec, values)
        records = [self._decode(column, codec, value) for value in values]
        if not self._request.options.fields:
            self._refuse_new(column, records, start)
        return records

    def _refuse_new(self, column: str, records: list[Members | BadValue], start: int) -> None:
        """A member that none of the probes had would otherwise be lost without a word."""
        keys = {key: path for key, (source, path) in self._paths.items() if source == column}
        known = set(keys.values())
        nulls = [path for key, path in keys.items() if isinstance(self.left_out.get(key), Null)]
        for row, record in enumerate(records, start):
            if isinstance(record, BadValue):
                continue
            new = (record.keys() - known) | {path for path in nulls if record.get(path) is not None}
            if new:
                raise InvalidError(
                    f"{self.where(row)} has {quote(min(new))}, which other records lack. Choose fields with --field."
                )


def _key_of(column: str, path: str, lone: bool) -> str:
    if not path:
        return column
    return path if lone else f"{column}/{path}"


def _member(record: Members | BadValue, path: str, key: str) -> Any:
    if isinstance(record, BadValue):
        return record
    return record[path] if path in record else BadValue(f"it has no {quote(key)}")


def field_for(value: Any) -> Field | str:
    """Or why it cannot be stored."""
    try:
        if isinstance(value, list | tuple) and None in np.array(value, object):
            value = np.array(value, np.float64)
        return field_of(value)
    except BadValueError as error:
        return f"it {error}"
    except (InvalidError, TypeError, ValueError):
        return "it is not numbers or a string"


def _is_loose(value: Any) -> bool:
    """Python's lists and numbers have no fixed shape or type; arrays do."""
    return isinstance(value, list | tuple | int | float)
