"""`--link`: chooses the fields that stay in their sources, and refers to them."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from shardfeed import _native
from shardfeed._convert.sources.table import FileOffset, Table
from shardfeed._errors import InvalidError
from shardfeed._fields import is_ragged, unit_bytes
from shardfeed._util.text import quote

from .schema import PlannedField

# Fields that cannot be linked are copied if together they are at most a label's bytes, or one in so many of a sample's.
LABEL_BYTES = 8
SMALL_SHARE = 10
# A chunk is slow to shuffle if it has more bytes than this, and more samples.
LARGE_CHUNK, MANY_SAMPLES = 64 << 10, 4


def _obstacle(name: str, column: PlannedField, tables: list[Table]) -> str | None:
    key = column.keys[0]
    for table in tables:
        as_stored = table.fields[key] == column.field and not column.stacked and not is_ragged(column.field)
        file_offset = table.file_offset(key) if as_stored else "it is cast, stacked, ragged or text"
        if key in table.adjustments:
            file_offset = "its numbers have to be counted as those of the first file are"
        if not isinstance(file_offset, FileOffset):
            return f"{quote(name)} in {table.name} cannot be linked: {file_offset}"
    return None


def choose_links(sides: list[list[Table]], columns: dict[str, PlannedField]) -> tuple[list[str], list[str]]:
    """The fields to link, and notes for the plan."""
    linked, obstacles = [], {}
    for name, column in columns.items():
        if obstacle := _obstacle(name, column, sides[column.side]):
            obstacles[name] = obstacle
        else:
            linked.append(name)
    sizes = {name: unit_bytes(column.field) for name, column in columns.items()}
    copied = sum(sizes[name] for name in obstacles)
    if obstacles and (not linked or copied > max(LABEL_BYTES, sum(sizes.values()) / SMALL_SHARE)):
        largest = max(obstacles, key=sizes.__getitem__)
        raise InvalidError(
            f"{obstacles[largest]}. Leave out --link to copy it, with --compress zstd to keep it small, or leave it out with --field."
        )
    notes = [f"{obstacle}. It is small, and is copied." for obstacle in obstacles.values()]
    notes.append("Linked data has no checksums, and its files must stay as they are, where they are.")
    return linked, notes


def slow_links(sides: list[list[Table]], linked: Mapping[str, PlannedField]) -> Iterator[str]:
    """Warnings of the fields whose samples each cost a far larger chunk."""
    for name, column in linked.items():
        found = sides[column.side][0].file_offset(column.keys[0])
        if not (isinstance(found, FileOffset) and found.chunks and found.chunks.is_filtered):
            continue
        if found.chunks.size > max(LARGE_CHUNK, MANY_SAMPLES * unit_bytes(column.field)):
            yield (
                f"each chunk of {quote(name)} holds {found.chunks.size // unit_bytes(column.field):,} samples, and a "
                "shuffle unpacks a whole one for each sample. --compress zstd in place of --link would load far faster."
            )


def link_pieces(sides: list[list[Table]], linked: list[PlannedField], folder: Path) -> list[bytes]:
    """Pieces for a dataset in `folder`, whose fields are numbered as in `linked`."""
    pieces = []
    for side, tables in enumerate(sides):
        columns = {number: column for number, column in enumerate(linked) if column.side == side}
        for table in tables:
            for path, arrays in _arrays_by_file(table, columns).items():
                relative = os.path.relpath(os.path.realpath(path), folder)
                pieces.append(_native.link(path, os.fsencode(relative), table.rows, arrays))
    return pieces


def _arrays_by_file(table: Table, columns: dict[int, PlannedField]) -> dict[Path, list[_native.LinkedArray]]:
    by_file: dict[Path, list[_native.LinkedArray]] = {}
    for number, column in columns.items():
        file_offset = table.file_offset(column.keys[0])
        assert isinstance(file_offset, FileOffset)
        chunks = file_offset.chunks
        native = _native.Chunks(chunks.table, bytes=chunks.size, element=chunks.element) if chunks else None
        by_file.setdefault(file_offset.path, []).append(
            _native.LinkedArray(number, file_offset.offset, table.rows * unit_bytes(column.field), native)
        )
    return by_file
