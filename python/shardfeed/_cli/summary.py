"""Describes a stored dataset, as text or as JSON."""

import json
import os
from typing import Any

from shardfeed._errors import CorruptError
from shardfeed._fields import describe, is_hidden, to_json
from shardfeed._storage.static_arrays import StaticArrays
from shardfeed._storage.store import Store
from shardfeed._util.progress import say
from shardfeed._util.text import count_of, format_bytes

# The text lists so many arrays, linked files and so many entries of the metadata, with so many characters of each entry.
SHOWN_LINES = 50
SHOWN_CHARACTERS = 200


def _arrays(store: Store) -> StaticArrays | None:
    try:
        return store.arrays
    except CorruptError as error:
        say(f"warning: {error}")
        return None


def _arrays_json(store: Store) -> list[dict[str, Any]]:
    """Those of an earlier release are in the metadata, and have no file."""
    if not (arrays := _arrays(store)):
        return []
    places = {
        name: {"file": each.path.name, "offset": each.offset, "bytes": each.summary.size}
        for name, each in arrays.in_shards.items()
    }
    return [
        {"name": name, "dtype": each.dtype, "shape": each.shape} | places.get(name, {})
        for name, each in arrays.summaries.items()
    ]


def dataset_json(store: Store) -> dict[str, Any]:
    files = store.native.files()
    names = [os.path.relpath(file.path, str(store.path)) for file in files]
    fields = to_json(store.columns)
    for number, field in enumerate(fields):
        field |= {
            "stored_bytes": store.native.stored_bytes(number),
            "logical_bytes": store.native.logical_bytes(number),
        }
        field["extents"] = [
            {
                "file": names[each.file],
                "offset": each.offset,
                "bytes": each.stored_bytes,
                "rows": each.rows,
                "encoding": each.encoding,
            }
            for each in store.native.extents(number)
        ]
    return {
        "samples": store.rows,
        "bytes": sum(file.size for file in files if not file.is_linked),
        "fields": [field for field in fields if not is_hidden(field["name"])],
        "arrays": _arrays_json(store),
        "shards": [name for name, file in zip(names, files, strict=True) if not file.is_linked],
        "linked": [name for name, file in zip(names, files, strict=True) if file.is_linked],
        "metadata": store.metadata,
    }


def headline(store: Store) -> str:
    sizes = [file.size for file in store.native.files() if not file.is_linked]
    return f"{count_of(store.rows, 'sample')}, {format_bytes(sum(sizes))} in {count_of(len(sizes), 'shard')}"


def _statistics(store: Store, number: int) -> str:
    moments = store.native.moments(number)
    if not moments or not moments.count:
        return ""
    std = abs(moments.m2 / moments.count) ** 0.5
    return f"  from {moments.min:.6g} to {moments.max:.6g}, mean {moments.mean:.6g}, std {std:.6g}"


def _size(store: Store, number: int) -> str:
    stored, logical = store.native.stored_bytes(number), store.native.logical_bytes(number)
    if codecs := sorted({extent.codec for extent in store.native.extents(number) if extent.codec}):
        return f"{format_bytes(stored)} with {' and '.join(codecs)}, {format_bytes(logical)} unpacked"
    return format_bytes(stored)


def _field_lines(store: Store) -> list[str]:
    width = max(map(len, store.fields), default=0)
    lines = []
    for number, (name, field) in enumerate(store.columns.items()):
        if not is_hidden(name):
            lines.append(f"  {name:<{width}}  {describe(field)}  {_size(store, number)}{_statistics(store, number)}")
    return lines


def _array_lines(store: Store) -> list[str]:
    if not (arrays := _arrays(store)) or not arrays.summaries:
        return []
    shown = list(arrays.summaries.items())[:SHOWN_LINES]
    width = max(len(name) for name, _ in shown)
    lines = [f"not per sample, in ds.arrays: {count_of(len(arrays.summaries), 'array')}"]
    lines += [f"  {name:<{width}}  {each}  {format_bytes(each.size)}" for name, each in shown]
    return lines + ["  --json lists all of them"] * (len(arrays.summaries) > SHOWN_LINES)


def _linked_lines(store: Store) -> list[str]:
    paths = store.linked_files()
    if not paths:
        return []
    lines = [f"linked, without checksums: {count_of(len(paths), 'file')}"]
    lines += [f"  {os.path.normpath(path)}" for path in paths[:SHOWN_LINES]]
    if len(paths) > SHOWN_LINES:
        lines.append("  --json lists all of them")
    return lines


def _metadata_lines(store: Store) -> list[str]:
    lines = []
    for key, value in list(store.metadata.items())[:SHOWN_LINES]:
        text = json.dumps(value, ensure_ascii=False)
        if len(text) > SHOWN_CHARACTERS:
            text = f"{text[:SHOWN_CHARACTERS]} ..."
        lines.append(f"{key}: {text}")
    return lines


def dataset_lines(store: Store) -> list[str]:
    return [headline(store), *_field_lines(store), *_array_lines(store), *_linked_lines(store), *_metadata_lines(store)]
