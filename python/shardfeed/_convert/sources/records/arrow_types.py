"""Arrow's types and arrays as fields and NumPy values."""

import contextlib
import functools
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed._convert.faults import BadValue
from shardfeed._fields import Field
from shardfeed._util.text import quote


def is_list(kind: Any) -> bool:
    import pyarrow.types as types

    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _storage(array: Any) -> Any:
    """An extension array as a plain one. A tensor's flat values become nested lists of its shape."""
    import pyarrow as pa

    plain = array.storage
    if not isinstance(array.type, pa.FixedShapeTensorType) or not array.type.shape:
        return plain
    size = plain.type.list_size
    values = plain.values.slice(plain.offset * size, len(plain) * size)
    order = np.arange(size).reshape(array.type.shape).transpose(array.type.permutation or range(len(array.type.shape)))
    if (order.ravel() != np.arange(size)).any():
        values = values.take((np.arange(len(plain))[:, None] * size + order.ravel()).ravel())
    for length in reversed(order.shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, length)
    return pa.FixedSizeListArray.from_arrays(values, order.shape[0], mask=plain.is_null() if plain.null_count else None)


def leaves(key: str, array: Any) -> Iterator[tuple[str, Any]]:
    """A struct gives a column per member."""
    import pyarrow as pa

    if isinstance(array, pa.ExtensionArray):
        array = _storage(array)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_struct(array.type):
        for member, values in zip(array.type, array.flatten(), strict=True):
            yield from leaves(f"{key}/{member.name}", values)
    else:
        yield key, array


@functools.lru_cache(256)
def dtype_of(kind: Any) -> np.dtype[Any] | None:
    import pyarrow.types as types

    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return np.dtype(str)
    if (
        types.is_binary(kind)
        or types.is_large_binary(kind)
        or types.is_fixed_size_binary(kind)
        or types.is_binary_view(kind)
    ):
        return np.dtype(bytes)
    if types.is_temporal(kind) and not types.is_interval(kind):
        return np.dtype(f"int{kind.bit_width}")
    if types.is_boolean(kind):
        return np.dtype(bool)
    prefix = "u" if types.is_unsigned_integer(kind) else "i" if types.is_integer(kind) else "f"
    return np.dtype(f"{prefix}{kind.bit_width // 8}") if types.is_integer(kind) or types.is_floating(kind) else None


def item_type(kind: Any) -> Any:
    """What lies inside all the lists."""
    while is_list(kind):
        kind = kind.value_type
    return kind


def field_of_type(kind: Any) -> Field | None:
    """None unless it is numbers or one string."""
    shape = []
    while is_list(kind):
        shape.append(getattr(kind, "list_size", None) or None)
        kind = kind.value_type
    dtype = dtype_of(kind)
    return None if dtype is None or (shape and dtype.kind in "US") else Field(dtype, shape)


def numbers(array: Any) -> Any:
    """Nulls are masked."""
    import pyarrow as pa

    if pa.types.is_temporal(array.type):
        array = array.view(pa.int64() if array.type.bit_width == 64 else pa.int32())
    if not array.null_count:
        return array.to_numpy(zero_copy_only=False)
    missing = array.is_null().to_numpy(zero_copy_only=False)
    values = np.ma.masked_all(len(array), dtype_of(array.type))
    values[~missing] = array.drop_null().to_numpy(zero_copy_only=False)
    return values


def nested(key: str, items: Any, lists: Any, null: Any) -> list[Any]:
    """Gathers the items of Arrow's `lists` into an array for each."""
    ends = np.cumsum(lists.value_lengths().fill_null(0).to_numpy()).tolist()
    rows = [_stacked(key, items[low:high]) for low, high in itertools.pairwise([0, *ends])]
    for row in np.flatnonzero(lists.is_null().to_numpy(zero_copy_only=False)):
        rows[row] = null
    return rows


def _stacked(key: str, rows: Any) -> Any:
    if not isinstance(rows, list) or not rows:
        return rows
    if bad := [row for row in rows if isinstance(row, BadValue)]:
        return bad[0]
    if len({np.shape(row) for row in rows}) > 1:
        return BadValue(
            f"{quote(key)} holds lists of different lengths, which are not an array. Leave it out with --field", None
        )
    return np.ma.stack(rows)


def _class_labels(key: str, feature: Any) -> Iterator[tuple[str, tuple[str, ...]]]:
    if isinstance(feature, list) and feature:
        yield from _class_labels(key, feature[0])
    elif isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
        yield key, tuple(map(str, feature.get("names") or ()))
    elif isinstance(feature, dict) and "_type" in feature:
        yield from _class_labels(key, feature.get("feature"))
    elif isinstance(feature, dict):
        for name, member in feature.items():
            yield from _class_labels(f"{key}/{name}" if key else name, member)


def class_names(schema: Any, beside: Path | None) -> dict[str, tuple[str, ...]]:
    """By key. Hugging Face keeps them in the schema, and in a saved dataset's description, which it trusts more."""
    texts = [(schema.metadata or {}).get(b"huggingface"), beside.read_bytes() if beside and beside.is_file() else None]
    names: dict[str, tuple[str, ...]] = {}
    for text in filter(None, texts):
        with contextlib.suppress(ValueError, AttributeError):  # another program's file of that name
            about = json.loads(text)
            names.update(_class_labels("", about.get("info", about).get("features")))
    return names
