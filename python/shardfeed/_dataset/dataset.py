"""`Dataset` and its views."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from types import MappingProxyType
from typing import Any, NamedTuple, overload

import numpy as np

from shardfeed._batch.reader import BatchReader
from shardfeed._batch.rows import all_lengths, sources_of, unpadded
from shardfeed._errors import InvalidError, OutOfMemoryError, RangeError, WrongTypeError
from shardfeed._fields import Array, Field, describe
from shardfeed._remote.options import StorageOptions
from shardfeed._storage.agreement import RESAMPLE, Schema, differences
from shardfeed._storage.meaning import Meaning, merged
from shardfeed._storage.store import open_store
from shardfeed._util import machine
from shardfeed._util.arguments import flag, require_fields, seed_of
from shardfeed._util.cached import cached_property
from shardfeed._util.keywords import explain_keywords
from shardfeed._util.paths import PathLike
from shardfeed._util.text import brief, count_of, format_bytes, listing, printable
from shardfeed._util.warn import warn
from shardfeed._view import Node, View, view_meanings

from .arrays import Arrays
from .packing import pack
from .sequences import sequences
from .split import split
from .stats import Stats, stats
from .windows import windows

Indices = slice | Sequence[int] | Array
# Held for each index while it is checked.
INDEX_BYTES = 32
SURELY_FITS = 256 << 20


class Location(NamedTuple):
    """Where samples lie: each one's stored row, and the coordinates of its window's centre (none without windows)."""

    row: Any
    centre: Any


class Dataset:
    """The samples in a dataset folder, as they were when it was opened.

    An integer index gives one sample, as a dict of NumPy arrays. A slice, a list of indices or a mask gives a batch.
    `select`, `subset`, `split`, `windows`, `sequences` and `pack` give *views*: datasets that copy nothing.

    Args:
        path: A folder that `sf.convert`, `sf.build` or `sf.Writer` made, or its s3://, gs://, az:// or https:// URL.
        cache: For a URL, a local folder that keeps what is downloaded. Datasets and processes may share it.
        cache_size: The most that this folder holds, such as "200GB"; by default 80% of its disk's room.
        storage_options: For a URL, settings and credentials that come before those of the environment.

    Example:
        >>> dataset = sf.Dataset("data.sf")
        >>> dataset
        <Dataset of 500 samples; x: float32 (8,), y: int64>
        >>> dataset[3]["x"].shape, dataset[[7, 3]]["x"].shape
        ((8,), (2, 8))
    """

    @explain_keywords(
        dict.fromkeys(("transform", "target_transform", "transforms"), "Pass transforms= or map= to sf.Loader.")
    )
    def __init__(
        self,
        path: PathLike,
        *,
        cache: PathLike | None = None,
        cache_size: int | str | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        self._view = View.of(open_store(path, storage_options, cache, cache_size))

    @classmethod
    def _of(cls, view: View) -> "Dataset":
        dataset = cls.__new__(cls)
        dataset._view = view
        return dataset

    @cached_property
    def _reader(self) -> BatchReader:
        return BatchReader(self._view)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_reader" and type(value) is not Arrays}

    def __len__(self) -> int:
        return len(self._view)

    def __repr__(self) -> str:
        fields = ", ".join(f"{printable(name)}: {describe(field)}" for name, field in self.fields.items())
        return f"<Dataset of {count_of(len(self), 'sample')}; {fields}>"

    @property
    def fields(self) -> Mapping[str, Field]:
        """The `sf.Field` of each field, by its name."""
        return MappingProxyType(self._view.fields)

    @property
    def metadata(self) -> dict[str, Any]:
        """Class names, attributes and whatever the writer added. A concatenation has what its parts agree on."""
        first, *others = (store.metadata for store in self._view.stores)
        return copy.deepcopy({key: value for key, value in first.items() if all(o.get(key) == value for o in others)})

    @cached_property
    def arrays(self) -> Mapping[str, Array]:
        """The source's arrays that are not per sample, such as coordinates or a land mask, by name and read-only.

        Each is read when it is first asked for. A concatenation has those that its parts agree on.

        Example:
            >>> np.savez("runs.npz", u=np.ones((100, 4)), depth=np.float32([0, 5, 20, 50]))
            >>> sf.convert("runs.npz", "runs.sf", quiet=True).arrays["depth"]
            array([ 0.,  5., 20., 50.], dtype=float32)
        """
        return Arrays(self._view.stores)

    def _range(self, part: slice) -> range:
        try:
            return range(len(self))[part]
        except (TypeError, ValueError):
            raise WrongTypeError(
                f"cannot take {brief(part)} of the samples. A slice needs integers, and a step that is not 0."
            ) from None

    def _check_room(self, samples: int, each: int) -> None:
        if samples * each > SURELY_FITS and samples * each > machine.physical_memory():
            raise OutOfMemoryError(
                f"taking {count_of(samples, 'sample')} at once needs {format_bytes(samples * each)}, which is more "
                "memory than this machine has. Take fewer, or use subset or a Loader."
            )

    def _indices(self, indices: Any) -> Array:
        """Checks indices and counts them from the front. A single one gives an array without axes."""
        count = len(self)
        if isinstance(indices, slice):
            indices = self._range(indices)
        if isinstance(indices, range):
            if not indices:
                return np.arange(0)
            first, last = indices[0], indices[-1]
            for end in (first, last):
                if not -count <= end < count:
                    raise RangeError(f"index {end} is out of range for {count_of(count, 'sample')}.")
            self._check_room(len(indices), INDEX_BYTES)
            step = indices.step if first != last else 1
            array = np.arange(len(indices)) * step + first if step != 1 else np.arange(first, last + 1)
            return array if min(first, last) >= 0 else array % count
        try:
            array = np.asarray(indices)
        except (TypeError, ValueError, RuntimeError):
            array = np.array(None)
        if array.dtype == bool and array.shape == (count,):
            return np.flatnonzero(array)
        if isinstance(indices, int) and array.dtype == object:
            raise RangeError(f"index {indices} is out of range for {count_of(count, 'sample')}.")
        if array.ndim > 1 or isinstance(indices, str | bytes) or (array.size and array.dtype.kind not in "iu"):
            hint = f" For one field, use ds.select({indices!r})." if isinstance(indices, str) else ""
            raise WrongTypeError(
                f"samples are chosen by an integer, a slice, a list of integers or a mask of {count} bools, "
                f"not by {brief(indices)}.{hint}"
            )
        if array.size and (outside := (array >= count) | (array < -count)).any():
            raise RangeError(f"index {array[outside].flat[0]} is out of range for {count_of(count, 'sample')}.")
        array = array.astype(np.int64)
        return np.where(array < 0, array + count, array)

    def _batch_at(self, indices: Array) -> dict[str, Any]:
        self._check_room(indices.size, self._reader.fixed_bytes)
        return self._reader.read(indices.reshape(-1))

    def __getitem__(self, index: int | Indices) -> dict[str, Any]:
        """One sample, or several as a batch, in a dict of NumPy arrays that are the caller's own."""
        indices = self._indices(index)
        batch = self._batch_at(indices)
        return batch if indices.ndim else {name: batch[name][0] for name in self._view.fields}

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """The samples one by one, read in one call. A torch `DataLoader` uses this."""
        if type(self).__getitem__ is not Dataset.__getitem__:
            return [self[index] for index in indices]
        batch = self._batch_at(self._indices(indices))
        columns = [unpadded(self._reader, batch, name) for name in self._view.fields]
        return [dict(zip(self._view.fields, values, strict=True)) for values in zip(*columns, strict=True)]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(len(self)))

    @overload
    def source_of(self, indices: int) -> str: ...
    @overload
    def source_of(self, indices: Indices) -> list[str]: ...
    def source_of(self, indices: int | Indices) -> str | list[str]:
        """Returns where the samples at `indices` came from: each a file, a key, or `file:row`. One index gives one text.

        For a packed row, it is where its first document came from.

        Example:
            >>> sf.Dataset("data.sf").subset([7, 3]).source_of([0, 1])
            ['data.h5:7', 'data.h5:3']
        """
        checked = self._indices(indices)
        sources = sources_of(self._view, checked.reshape(-1))
        return sources if checked.ndim else sources[0]

    def locate(self, indices: int | Indices) -> Location:
        """Returns the stored `row` and the window's `centre` of the samples at `indices`, as to put predictions back.

        Rows run on through the datasets of a concatenation. Without windows, a centre has no coordinates.

        Example:
            >>> patches = sf.Dataset("grids.sf").windows({"grid": (3, 3)}, boundary="wrap")
            >>> patches.locate(256 + 18)
            Location(row=1, centre=array([1, 2]))
        """
        checked, view = self._indices(indices), self._view
        leaves, rows, numbers = view.locations(checked.reshape(-1))
        sizes = {leaf.store.id: leaf.store.rows for leaf in view.leaves}
        firsts = dict(zip(sizes, np.cumsum([0, *sizes.values()]), strict=False))
        rows = rows + np.array([firsts[leaf.store.id] for leaf in view.leaves])[leaves]
        centres = np.full((len(rows), max(len(leaf.centres) for leaf in view.leaves)), -1)
        for leaf in np.unique(leaves):
            grid, here = view.leaves[leaf].centres, leaves == leaf
            for axis, along in enumerate(grid):
                digit = numbers[here] // math.prod(map(len, grid[axis + 1 :])) % len(along)
                centres[here, axis] = along.start + along.step * digit
        return Location(rows, centres) if checked.ndim else Location(int(rows[0]), centres[0])

    def lengths(self, field: str) -> Array:
        """Returns each sample's length in a ragged `field`, without reading values. That of a string is its bytes.

        If several axes vary, each sample has a row with the lengths of those.

        Example:
            >>> documents = sf.Dataset("text.sf")
            >>> lengths = documents.lengths("tokens")
            >>> lengths[:4], len(documents.subset(lengths <= 10))
            (array([1, 2, 3, 4]), 10)
        """
        return all_lengths(self._view, field)

    def stats(self, field: str, channel_axis: int | None = None) -> Stats:
        """Returns the `min`, `max`, `mean` and `std` of a field's finite values, their `count`, and the `nonfinite` rest.

        Args:
            field: The name of a field of real numbers.
            channel_axis: An axis of one sample. Each result is then an array that broadcasts against a sample.

        Example:
            >>> grids = sf.Dataset("grids.sf")
            >>> grids.stats("grid").count, grids.stats("grid", channel_axis=0).mean.shape
            (4608, (3, 1, 1))
        """
        return stats(self._view, field, channel_axis)

    def select(self, *fields: str) -> "Dataset":
        """Returns a view of these `fields` alone. The others are never read.

        Example:
            >>> sf.Dataset("data.sf").select("y")
            <Dataset of 500 samples; y: int64>
        """
        if not fields:
            raise InvalidError(f"select needs at least one of the fields {listing(self.fields)}.")
        require_fields(fields, self.fields, "select")
        return self._of(self._view.select(*fields))

    def subset(self, indices: Indices) -> "Dataset":
        """Returns a view of the samples at `indices`, in that order: a slice, a range, a list or a mask.

        Example:
            >>> len(sf.Dataset("data.sf").subset(range(0, 500, 10)))
            50
        """
        if isinstance(indices, slice):
            indices = self._range(indices)
        if isinstance(indices, range) and all(0 <= end < len(self) for end in (*indices[:1], *indices[-1:])):
            return self._of(replace(self._view, node=self._view.node.take(indices)))
        return self._of(replace(self._view, node=self._view.node.take(self._indices(indices).reshape(-1))))

    def split(
        self, sizes: Sequence[float], seed: int = 0, shuffle: bool = True, by: str | None = None
    ) -> list["Dataset"]:
        """Returns a view for each part. Together they have every sample once, and each is in storage order.

        Args:
            sizes: Fractions that add up to 1, or counts that add up to the number of samples.
            seed: Decides which samples go where.
            shuffle: False gives contiguous parts, as time series need.
            by: The name of a field. Samples with equal values of it stay together.

        Example:
            >>> train, val = sf.Dataset("data.sf").split([0.9, 0.1])
            >>> len(train), len(val)
            (450, 50)
        """
        parts = split(self._view, sizes, seed_of(seed), flag(shuffle, "shuffle"), by)
        return [self._of(part) for part in parts]

    def windows(
        self,
        sizes: Mapping[str, Any],
        stride: int | Sequence[int] = 1,
        boundary: str | Sequence[str] = "valid",
        axes: int | Sequence[int] | None = None,
    ) -> "Dataset":
        """Returns a view with one sample for each centre in each grid. Nothing is cut out until it is read.

        A window of size `s` at centre `c` covers `c - s//2` to `c - s//2 + s - 1`.

        Args:
            sizes: By field, a size for each axis, or `()` for the value at the centre. `sf.From` takes another
                field under this name. Fields that are not named come whole.
            stride: The distance between centres; one number, or one for each axis.
            boundary: "valid" keeps only the centres at which every window fits. "wrap", "reflect", "edge" and
                "constant" keep all, and continue the grid as `numpy.pad` does. It may be one for each axis.
            axes: The axes of a sample that the windows lie on; by default the last ones.

        Example:
            >>> sf.Dataset("grids.sf").windows({"grid": (5, 5), "target": sf.From("grid", ())})
            <Dataset of 864 samples; grid: float32 (3, 5, 5), target: float32 (3,)>
        """
        return self._of(windows(self._view, sizes, stride, boundary, axes))

    def sequences(
        self,
        offsets: Mapping[str, Any],
        stride: int = 1,
        within: str | None = None,
        *,
        time: str | None = None,
        step: float | np.timedelta64 | timedelta | None = None,
    ) -> "Dataset":
        """Returns a view with one sample for each row at which all offsets fit. None crosses a seam of `concat`.

        Args:
            offsets: By field, a range or a list of offsets whose rows are stacked, or an integer for one row.
                `sf.From` takes another field under this name. Fields that are not named come from offset 0.
            stride: The distance between the rows that samples start from.
            within: The name of a field. No sequence crosses a change in its value.
            time: The name of a field of times. No sequence crosses a gap in it, or a time that is missing. Times must
                rise, except where `within` changes and at a seam.
            step: The time from one row to the next; by default the commonest difference, which may be a calendar
                month. A number in the field's unit, or a `timedelta` of NumPy, pandas or Python if that unit is known.

        Example:
            >>> sf.Dataset("data.sf").sequences({"x": range(4), "next": sf.From("x", 4)})
            <Dataset of 496 samples; x: float32 (4, 8), y: int64, next: float32 (8,)>
            >>> hours = sf.build("hours.sf", [{"time": hour} for hour in (0, 6, 12, 24, 30)], quiet=True)
            >>> hours.sequences({"time": [0, 1]}, time="time")[:]["time"].tolist()
            [[0, 6], [6, 12], [24, 30]]
        """
        return self._of(sequences(self._view, offsets, stride, within, time, step))

    def pack(
        self,
        fields: str | Sequence[str],
        length: int,
        *,
        whole: bool = False,
        eos: float | Mapping[str, float] | None = None,
        seed: int | None = None,
        pad_value: float | Mapping[str, float] = 0,
    ) -> "Dataset":
        """Returns a view whose samples are rows of one length, which hold all the documents of this one between them.

        A row also has int64 "position_ids", which count from 0 in each piece of a document, and "segment_ids", which
        number the pieces from 1. Both are 0 in padding.

        Args:
            fields: The name of a ragged field, or several that are equally long in each sample. Others are left out.
            length: The length of a row.
            whole: False lays the documents end to end, cuts wherever a row is full, and pads the last row. True fits
                whole documents into rows and pads each, and splits only a document that is longer than a row.
            eos: A value to put after each document; one number, or a dict by field.
            seed: Permutes the documents first.
            pad_value: What rows are padded with; one number, or a dict by field.

        Example:
            >>> row = sf.Dataset("text.sf").pack("tokens", 8, eos=99)[0]
            >>> row["tokens"].tolist(), row["segment_ids"].tolist()
            ([1, 99, 2, 2, 99, 3, 3, 3], [1, 1, 2, 2, 2, 3, 3, 3])
        """
        return self._of(pack(self._view, fields, length, whole, eos, seed, pad_value))


def warn_if_overridden(dataset: Dataset, reader: str) -> None:
    """For whatever reads the stored samples without calling the dataset's methods."""
    kind = type(dataset)
    methods = ("__getitem__", "__getitems__", "__iter__", "__len__")
    if overridden := [name for name in methods if getattr(kind, name) is not getattr(Dataset, name)]:
        warn(
            f"{reader} reads the stored samples, and never runs the {' or '.join(overridden)} of {kind.__name__}. "
            "Use subset, pass your code as map= or run it once with sf.build, or give the dataset to a torch DataLoader."
        )


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """Returns a view of the samples of these `datasets`, one after another.

    Their fields must be the same, and mean the same: in units, class names, sample rates and the order of axes.

    Example:
        >>> dataset = sf.Dataset("data.sf")
        >>> len(sf.concat([dataset, dataset.subset(range(10))]))
        510
    """
    parts = list(datasets) if isinstance(datasets, Iterable) and not isinstance(datasets, Dataset) else []
    if not parts or not all(isinstance(part, Dataset) for part in parts):
        raise WrongTypeError("concat takes a list of one or more sf.Dataset.")
    first = parts[0].fields
    known: dict[str, Meaning] = {}
    for number, part in enumerate(parts):
        warn_if_overridden(part, "concat")
        own = Schema(f"part {number}", part.fields, view_meanings(part._view))
        earlier = Schema("part 0" if number == 1 else "the parts before it", first, known)
        for difference in differences(earlier, own):
            remedy = "Select the fields that they share, or convert them alike"
            if difference.aspect == "classes":
                remedy = "Convert it with --classes-from"
            elif difference.aspect == "time":
                remedy = "Convert their sources together, or leave the field out with select"
            elif difference.aspect == "rate":
                remedy = RESAMPLE
            raise InvalidError(f"{difference.between(earlier.name, own.name)}. {remedy}.")
        known = merged([known, own.meanings])
    node = Node("concat", tuple(part._view.node for part in parts), ())
    return Dataset._of(View(node, tuple(leaf for part in parts for leaf in part._view.leaves), dict(first)))
