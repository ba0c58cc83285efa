"""Reads the blocks of a JSON Lines file."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from shardfeed._convert.sources.records.arrow_types import field_of_type, item_type, leaves
from shardfeed._errors import InvalidError
from shardfeed._util.text import brief, quote

from .blocks import Block, Parsed, TextFile
from .cells import inferred, is_text
from .staging import Reader


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("it has a key twice")
    return members


def _members(record: dict[str, Any], prefix: str, likely: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict) and not is_text(likely.get(prefix + key)):
            yield from _members(value, f"{prefix}{key}/", likely)
        else:
            yield prefix + key, value


def _array(values: list[Any]) -> Any:
    """None unless they are all strings, or all numbers in lists of one depth."""
    import pyarrow as pa

    kinds = set(map(type, values))
    if bool in kinds and kinds & {int, float}:
        return None
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        array = pa.array(values)
        return array if field_of_type(array.type) or item_type(array.type) == pa.null() else None
    return None


def _with_dates(strings: Any) -> Any:
    """JSON has no type for them."""
    import pyarrow as pa

    def are_dates(values: Any) -> bool:
        return bool(pa.types.is_date(values.type) or pa.types.is_timestamp(values.type))

    return (
        values if are_dates(inferred(strings.drop_null()[:1])) and are_dates(values := inferred(strings)) else strings
    )


class JsonReader(Reader):
    """Python's parser finds the types and the faults. pyarrow's, which is faster, reads while those types hold.

    Left to itself, pyarrow's would round large integers, and refuse the NaN that Python writes.
    """

    may_lack_columns = True

    def __init__(self, file: TextFile) -> None:
        super().__init__(file)
        # The type of the latest records that Python parsed.
        self._record_type: Any = None
        # The keys of which some value was written out again as JSON.
        self._written: set[str] = set()

    def blocks(self) -> Iterator[Block]:
        with self.file.open() as file:
            if file.read(64).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"["):
                raise InvalidError(
                    f"{self.file.name} holds a JSON array, and JSON Lines has an object on each line. "
                    "Rewrite it, as `jq -c '.[]'` does, or read it with pandas and convert the DataFrame."
                )
        return self.file.blocks()

    def _by_pyarrow(self, block: Block, likely: Mapping[str, Any]) -> dict[str, Any] | None:
        import pyarrow as pa
        import pyarrow.json

        # Older versions of it take a line with only null for a record.
        if (kind := self._record_type) is None or block.data.startswith(b"null") or b"\nnull" in block.data:
            return None
        try:
            table = pyarrow.json.read_json(
                pa.py_buffer(block.data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(block.data) + 1),
                pyarrow.json.ParseOptions(explicit_schema=pa.schema(kind), unexpected_field_behavior="error"),
            )
            table.validate(full=True)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return None
        columns = dict(pair for name in table.schema.names for pair in leaves(name, table[name].combine_chunks()))
        return None if any(is_text(likely.get(key)) > is_text(own.type) for key, own in columns.items()) else columns

    def _records(self, block: Block, faults: list[tuple[int, str]]) -> Iterator[dict[str, Any]]:
        decode = json.JSONDecoder(object_pairs_hook=_without_repeats).decode
        offset = block.offset
        for line in block.data.splitlines(keepends=True):
            if text := self.file.text(Block(line, offset)).strip():
                try:
                    if not isinstance(record := decode(text), dict):
                        raise ValueError("it is another kind of value")
                    if "\\ud" in text.lower():
                        json.dumps(record, ensure_ascii=False).encode()  # refuses half a surrogate pair
                    yield record
                except (ValueError, RecursionError) as error:
                    why = (
                        f"{error.msg} at character {error.pos + 1}"
                        if isinstance(error, json.JSONDecodeError)
                        else error
                    )
                    faults.append((offset, f"{brief(text)} is not a JSON object on one line ({why})"))
            offset += len(line)

    def _by_python(self, records: list[dict[str, Any]], likely: Mapping[str, Any]) -> dict[str, Any]:
        import pyarrow as pa

        values: dict[str, list[Any]] = defaultdict(lambda: [None] * len(records))
        for row, record in enumerate(records):
            for key, value in _members(record, "", likely):
                if values[key][row] is not None:
                    raise InvalidError(f"{self.file.name} has {quote(key)} both as a key and within one. Rename one.")
                values[key][row] = value
        columns, written = {}, set()
        for key, own in values.items():
            columns[key] = array = _array(own)
            if array is None or (is_text(likely.get(key)) and array.type not in (pa.string(), pa.null())):
                written.add(key)
                texts = [v if isinstance(v, str | None) else json.dumps(v, ensure_ascii=False) for v in own]
                columns[key] = pa.array(texts, pa.string())
        self._written |= written
        if not written and columns:
            with contextlib.suppress(pa.ArrowException, OverflowError):
                self._record_type = pa.infer_type(records)
        return columns

    def parse(self, block: Block, likely: Mapping[str, Any]) -> Parsed:
        faults: list[tuple[int, str]] = []
        if columns := self._by_pyarrow(block, likely):
            rows = len(next(iter(columns.values())))
        else:
            records = list(self._records(block, faults))
            rows, columns = len(records), self._by_python(records, likely)
        for key, array in columns.items():
            if is_text(array.type) and not is_text(likely.get(key)):
                columns[key] = _with_dates(array)
        converted = {key for key, array in columns.items() if not is_text(array.type) and array.null_count < rows}
        return Parsed(rows, columns, converted, faults)

    def kept(self, types: Mapping[str, Any]) -> list[str]:
        """An object that is null in some records is no column."""
        import pyarrow as pa

        objects = {key[:at] for key in types for at, char in enumerate(key) if char == "/"}
        return [key for key, kind in types.items() if not (key in objects and kind == pa.null())]

    def doubt_on(self, key: str) -> str | None:
        if key in self._written:
            return "its values are not all strings, or all numbers of one type in lists of one depth. Those that are no strings stay JSON"
        return None
