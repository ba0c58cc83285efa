"""Reads samples on the calling thread, in the forms that views and conversions need."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from shardfeed._errors import InvalidError
from shardfeed._fields import KEY, ORIGIN, Array, describe, is_ragged, is_string, unit_bytes
from shardfeed._images.encoder import EncodedImage
from shardfeed._remote.url import REQUESTS_AT_ONCE
from shardfeed._storage.encoding import Encoded, encode
from shardfeed._storage.origins import BY_FILE, BY_KEY, BY_ROW, Origin
from shardfeed._storage.store import HIDDEN, Store
from shardfeed._util.arguments import require_fields
from shardfeed._util.text import quote
from shardfeed._view import View

from .buffers import Batch
from .reader import BatchReader, lengths_key

MOST_PADDED = 16 << 20
# Samples are measured so many at a time.
MEASURED = 1 << 16


def bounded_batches(reader: BatchReader, indices: Array) -> Iterator[Array]:
    """Cuts indices into batches that stay small when padded, even beside one very long row."""
    shapes = reader.shapes(indices)
    padded = sum(
        math.prod(shapes[name]) * field.dtype.itemsize for name, field in reader.fields.items() if None in field.shape
    )
    if len(indices) > 1 and padded > MOST_PADDED:
        for half in np.array_split(indices, 2):
            yield from bounded_batches(reader, half)
    else:
        yield indices


def length_chunks(reader: BatchReader) -> Iterator[tuple[Array, dict[str, Array]]]:
    """All samples, some at a time: their indices, and their `BatchReader.lengths`."""
    for start in range(0, len(reader.view), MEASURED):
        indices = np.arange(start, min(start + MEASURED, len(reader.view)))
        yield indices, reader.lengths(indices)


def all_lengths(view: View, name: str) -> Array:
    require_fields([name], view.fields, "lengths")
    if not is_ragged(field := view.fields[name]):
        raise InvalidError(f"field {quote(name)} is {describe(field)} in every sample, so it has no lengths.")
    lengths = np.empty((len(view), field.shape.count(None) or 1), np.int64)
    for indices, found in length_chunks(BatchReader(view.select(name))):
        lengths[indices[0] : indices[-1] + 1] = found[name]
    return lengths if lengths.shape[1] > 1 else lengths[:, 0]


def read_encoded(reader: BatchReader, indices: Array) -> dict[str, Encoded]:
    """As the samples are written, without a Python object for each."""
    batch = reader.read_unfinished(indices)
    columns = {}
    for name, field in reader.fields.items():
        if not is_ragged(field):
            columns[name] = encode(field, batch[name], rounding=False)
            continue
        if is_string(field):
            values, lengths = batch[name], batch[lengths_key(name, field)]
            sizes = lengths
        else:
            lengths = batch[f"{name}_lengths"].reshape(len(indices), -1)
            axes = [axis for axis, size in enumerate(field.shape) if size is None]
            filled = within(lengths.T, batch[name].shape[1 : axes[-1] + 2], axes)
            values = batch[name][filled].reshape(-1).view(np.uint8)
            sizes = unit_bytes(field) * lengths.prod(axis=1)
        columns[name] = Encoded(values, np.concatenate([[0], np.cumsum(sizes)]), lengths.astype(np.uint64))
    return columns


def stored_images(view: View, name: str, indices: Array) -> list[EncodedImage | Array]:
    """The samples of an encoded field, without decoding them. A row that is stored as an array, or is cut, is given as an array."""
    field = view.fields[name]
    leaves, rows, _ = view.locations(indices)

    def stored(index: int, number: int, row: int) -> EncodedImage | Array:
        leaf = view.leaves[number]
        selection = leaf.selections[name]
        is_whole = not any(axis.moves for axis in selection.axes)
        if is_whole and (file := leaf.store.native.image_file(selection.column, row + selection.first_row)):
            shape = (file.height, file.width, *(size or 0 for size in field.shape[2:]))
            return EncodedImage(file.data, field.dtype, shape)
        reader = BatchReader(view.select(name), verify=True)
        values: Array = unpadded(reader, reader.read(np.array([index])), name)[0]
        return values

    if not any(store.is_remote for store in view.stores):
        return list(map(stored, indices, leaves, rows.tolist()))
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(stored, indices, leaves, rows.tolist()))


def within(lengths: Array, shape: Sequence[int], axes: Iterable[int]) -> Array:
    """A mask with this `shape` for each sample, set up to its lengths. Those have a row for each of the `axes`."""
    mask = np.ones((lengths.shape[1], *shape), bool)
    for axis, length in zip(axes, lengths, strict=True):
        places = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - 1 - axis))
        mask &= places < length.reshape(-1, *[1] * len(shape))
    return mask


def unpadded(reader: BatchReader, batch: Batch, name: str) -> Any:
    """A batch's values of one field: a list of each sample's own if they are ragged."""
    shape = reader.fields[name].shape
    if None not in shape:
        return batch[name]
    rows = []
    for values, lengths in zip(
        batch[name], batch[f"{name}_lengths"].reshape(-1, shape.count(None)).tolist(), strict=True
    ):
        remaining = iter(lengths)
        rows.append(values[tuple(slice(size or next(remaining)) for size in shape)])
    return rows


def single_values(view: View, name: str, argument: str) -> Iterator[Any]:
    """All values of a field that has one per sample, some at a time."""
    require_fields([name], view.fields, f"{argument}=")
    field = view.fields[name]
    if None in field.shape or (not is_string(field) and unit_bytes(field) != field.dtype.itemsize):
        raise InvalidError(f"{argument}= needs one value per sample, and field {quote(name)} is {describe(field)}.")
    reader, step = BatchReader(view.select(name)), 1 << 20
    return (reader.read(np.arange(at, min(at + step, len(view))))[name] for at in range(0, max(1, len(view)), step))


def labels(view: View, name: str, argument: str) -> Array:
    """All values of a field that has one per sample, such that equal ones compare equal, NaN too."""
    chunks, field = single_values(view, name, argument), view.fields[name]
    if is_string(field):
        numbers: dict[Any, int] = {}
        return np.array([numbers.setdefault(value, len(numbers)) for chunk in chunks for value in chunk], np.int64)
    values = np.concatenate(list(chunks)).reshape(-1)
    return (
        values
        if field.dtype.kind in "biu"
        else np.unique(values.astype(np.result_type(values, "f4")), return_inverse=True)[1]
    )


def hidden_values(store: Store, name: str, rows: Array) -> Any:
    """Of one of the library's own fields, which the store need not have."""
    if name in store.columns:
        return BatchReader(View.of(store, {name: HIDDEN[name]})).read(rows)[name]
    return rows.astype(np.uint64) if name == ORIGIN else [""] * len(rows)


def sources_of(view: View, indices: Array) -> list[str]:
    leaves, all_rows, _ = view.locations(indices)
    sources = [""] * len(indices)
    for leaf in np.unique(leaves):
        store, samples = view.leaves[leaf].store, np.flatnonzero(leaves == leaf)
        rows = all_rows[samples]
        for sample, row, number, key in zip(
            samples, rows, hidden_values(store, ORIGIN, rows), hidden_values(store, KEY, rows), strict=True
        ):
            kind, name, start, _ = Origin.stored(store.native.origin(int(number)))
            sources[sample] = {BY_FILE: name, BY_ROW: f"{name}:{start}", BY_KEY: key}.get(kind, f"{store.path}:{row}")
    return sources
