"""Tables for formats that hold named arrays. Each format only lists its arrays; what a sample is, is decided here."""

import math
import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed._convert.options import Request
from shardfeed._convert.remedies import Advice, Remedy
from shardfeed._convert.sources.format import Open
from shardfeed._convert.sources.splits import split_in
from shardfeed._convert.sources.table import (
    UNPACKING_COST,
    Chunk,
    FileOffset,
    PackedKeys,
    Single,
    Table,
    may_name_samples,
    round_up,
    rows_per_chunk,
)
from shardfeed._errors import InvalidError
from shardfeed._fields import Array, Field
from shardfeed._storage.array_shards import EncodedArray
from shardfeed._storage.meaning import UNKNOWN
from shardfeed._storage.origins import BY_FILE, Origin
from shardfeed._util.sorting import natural_key
from shardfeed._util.text import listing

from . import static
from .contents import SMALL_VALUES, ArrayFile, Arrays, Opener, SourceArray, without_sparse_parts
from .counting import Candidate, sample_count
from .groups import look_like_samples, sample_groups
from .sample_axes import later_time_axis, lie_along_the_last_axis, sample_axes
from .slabs import Slabs, row_bytes


@dataclass
class _File:
    path: Path
    opener: Opener
    request: Request

    @contextmanager
    def arrays(self, keys: Sequence[str]) -> Iterator[dict[str, SourceArray]]:
        with self.opener(self.path, self.request, keys) as contents:
            arrays = contents.plain_arrays()
            yield {key: array for key in keys if isinstance(array := arrays[key], SourceArray)}


def _field(array: SourceArray, shape: tuple[int, ...]) -> Field | str:
    """The field for samples of this shape, or why there is none."""
    if array.dtype.kind not in "UST" and array.items is None:
        return Field(array.dtype, shape)
    if math.prod(shape) != 1:
        return f"a sample would hold {shape} strings or vectors, and a field holds one"
    if array.items is None:
        return Field(array.dtype)
    return Field(array.items.base, (None, *array.items.shape))


def _rows(values: Any, field: Field) -> Any:
    """As a chunk holds them: strings and vectors in a list."""
    if field.dtype.kind in "US":
        return values.reshape(-1).tolist()
    if None in field.shape:
        return list(values.reshape(-1))
    return values


class _ArrayTable(Table):
    def __init__(self, name: str, file: _File) -> None:
        super().__init__(name)
        self._file = file
        self._file_offsets: dict[str, FileOffset | str] = {}

    @abstractmethod
    def _sample_axes(self, key: str, array: SourceArray) -> list[int] | str:
        """Those of the array's axes that a sample has, or why it gives no samples."""

    def _in_file(self, key: str) -> str:
        return key

    def take_over(self, contents: ArrayFile) -> None:
        """What holds for the whole file."""
        self.notes = contents.notes + self.notes
        self.warnings += contents.warnings
        self.metadata = contents.metadata() | self.metadata
        self.interpreted = contents.interpreted
        if contents.mapped:
            self.note_mapped(self._file.path)

    def _admit(self, arrays: Arrays, contents: ArrayFile) -> dict[str, SourceArray]:
        """Sets the fields to the chosen arrays that can be stored, and returns those."""
        chosen = self._file.request.chosen(arrays)
        kept = {}
        for key, array in arrays.items():
            if isinstance(array, str):
                self.left_out[key] = array
                continue
            axes = self._sample_axes(key, array)
            if isinstance(axes, str):
                self.left_out[key] = axes
            elif isinstance(field := _field(array, tuple(array.shape[axis] for axis in axes)), str):
                self.left_out[key] = field
            elif chosen is not None and key not in chosen:
                self.left_out[key] = ""
                if may_name_samples(field):
                    self.spare[key] = field
            else:
                kept[key] = array
                self.fields[key] = field
                named = [contents.named_axis(self._in_file(key), array.dims[axis]) for axis in axes if array.dims]
                along = next((dim for axis, dim in enumerate(array.dims) if named and axis not in axes), "")
                if (meaning := replace(array.meaning, axes=tuple(named), along=along)) != UNKNOWN:
                    self.meanings[key] = meaning
                if self._file.request.options.link:
                    self._file_offsets[key] = array.file_offset
        return kept

    def file_offset(self, key: str) -> FileOffset | str:
        return self._file_offsets[key]

    def read_arrays(self, keys: Sequence[str]) -> Iterator[EncodedArray]:
        with self._file.arrays(keys) as arrays:
            yield from (static.encoded(arrays[key]) for key in keys)


def _likelier_reading(name: str, arrays: Arrays, request: Request, contents: ArrayFile) -> Advice | None:
    """Where the file's first axes probably do not count its samples."""
    if request.options.fields or request.options.stack or request.options.sample_axis:
        return None
    if look_like_samples(arrays):
        return Advice(f"{name} has numbered groups that are alike", Remedy({"per_group": True}, "if each is a sample"))
    with_axes = {key: array for key, array in arrays.items() if isinstance(array, SourceArray) and array.shape}
    if lie_along_the_last_axis(with_axes, matrices=contents.matrices):
        remedy = Remedy({"sample_axis": -1}, "if that counts the samples")
        return Advice(f"the arrays of {name} agree only in their last axis", remedy)
    if axis := later_time_axis(with_axes):
        remedy = Remedy({"sample_axis": axis}, "for a sample per time step")
        return Advice(f"{name} would give a sample for each line of its grid", remedy)
    return None


class _AlongAxis(_ArrayTable):
    """A file whose arrays have a sample at each index of one axis."""

    def __init__(self, name: str, file: _File, contents: ArrayFile) -> None:
        super().__init__(name, file)
        self.take_over(contents)
        # A part starts at a multiple of so many rows.
        self._step = 1
        arrays = without_sparse_parts(contents.plain_arrays(), file.request)
        self._axes = self._find_axes(arrays, contents)
        kept = self._admit(arrays, contents)
        likelier = _likelier_reading(name, arrays, file.request, contents)
        self.advice += [likelier] if likelier else []
        self.rows = self._count(kept, likelier)
        if self._is_hollow(contents):
            self.rows = 0
            self.fields = {}
            return
        for key, array in kept.items():
            if array.shape[self._axis(key)] != self.rows:
                del self.fields[key]
                self.left_out[key] = f"its shape is {array.shape}, and there are {self.rows:,} samples"
            elif self._axis(key):
                self._file_offsets[key] = "its samples are not along its first axis"
            if len(array.shape) > 1:
                self.used.add("sample_axis")
        for key in list(self.spare):
            if isinstance(spare := arrays[key], SourceArray) and spare.shape[self._axis(key)] != self.rows:
                del self.spare[key]
        dims = {kept[key].dims[self._axis(key)] for key in self.fields if kept[key].dims}
        if len(dims) > 1 and not file.request.options.fields:
            self.warnings.append(
                f"the fields of {name} lie along {listing(sorted(dims))}, and are paired because those are equally long"
            )
        self.arrays = static.summaries(self._not_per_sample(arrays, dims), self._keep_small(arrays))
        self._note_chunks({key: kept[key] for key in self.fields})
        if contents.whole:
            self._step = self.rows

    def _find_axes(self, arrays: Arrays, contents: ArrayFile) -> dict[str, int | str]:
        """Arrays that were not chosen have no say about those that were."""
        request = self._file.request
        every = {key: array for key, array in arrays.items() if isinstance(array, SourceArray) and array.shape}
        wanted = request.chosen(every)
        chosen = {} if wanted is None else {key: array for key, array in every.items() if key in wanted}
        asked, matrices = request.options.sample_axis, contents.matrices
        return sample_axes(every, asked, matrices=matrices) | sample_axes(chosen, asked, matrices=matrices)

    def _axis(self, key: str) -> int:
        return int(self._axes[key])

    def _sample_axes(self, key: str, array: SourceArray) -> list[int] | str:
        along = self._axes.get(key, Single("it is a single value"))
        return along if isinstance(along, str) else [axis for axis in range(len(array.shape)) if axis != along]

    def _count(self, arrays: dict[str, SourceArray], likelier: Advice | None) -> int:
        candidates: dict[int, Candidate] = {}
        for key, array in arrays.items():
            rows = array.shape[self._axis(key)]
            candidates.setdefault(rows, Candidate(rows)).add(key, array, self.fields[key])
        return sample_count(self.name, list(candidates.values()), self._file.request, likelier)

    def _is_hollow(self, contents: ArrayFile) -> bool:
        """Whether a table without rows is beside nothing but vectors, which are then its class names or coordinates."""
        if self._file.request.options.fields or any(field.shape for field in self.fields.values()):
            return False
        shapes = [array.shape for array in contents.arrays.values() if isinstance(array, SourceArray)]
        return any(len(shape) > 1 and shape[0] == 0 and 0 not in shape[1:] for shape in shapes)

    def _not_per_sample(self, arrays: Arrays, dims: set[str]) -> dict[str, SourceArray]:
        """`dims` are those that the fields lie along. Beside "x_train", "x_test" is taken to hold samples too."""
        splits = set(filter(None, map(split_in, self.fields)))

        def is_static(key: str, array: SourceArray) -> bool:
            if splits and array.shape and split_in(key) not in (None, *splits):
                return False
            if dims and array.dims:
                return dims.isdisjoint(array.dims)
            return not isinstance(axis := self._axes.get(key), int) or array.shape[axis] != self.rows

        found = ((key, arrays[key]) for key in arrays if key in self.left_out)
        return {key: array for key, array in found if isinstance(array, SourceArray) and is_static(key, array)}

    def _keep_small(self, arrays: Arrays) -> dict[str, Any]:
        """Returns their values as they were read."""
        read = {}
        for key in self.left_out:
            array = arrays[key]
            if (
                isinstance(array, SourceArray)
                and math.prod(array.shape) <= SMALL_VALUES
                and array.dtype.kind in "USTbiuf"
            ):
                values = read[key] = np.asanyarray(array.read(()))
                if np.ma.is_masked(values):
                    values = np.ma.filled(values.astype(np.float64), np.nan)
                self.metadata.setdefault("arrays", {})[key] = np.array(values)
        return read

    def _note_chunks(self, arrays: dict[str, SourceArray]) -> None:
        """Parts are cut between the chunks of the largest array that has any."""
        chunked = {key: array.chunks for key, array in arrays.items() if array.chunks}
        if chunked:
            largest = max(chunked, key=lambda key: math.prod(arrays[key].shape))
            self._step = chunked[largest][self._axis(largest)]
            self.cost = UNPACKING_COST * self.row_bytes()

    def cut_after(self, row: int) -> int:
        return round_up(row, self._step)

    def read(self, start: int, stop: int, keys: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        fields = self.fields | self.spare
        with self._file.arrays(keys) as arrays, ExitStack() as stack:
            step = rows_per_chunk(sum(row_bytes(array, self._axis(key)) for key, array in arrays.items()), len(keys))
            slabs = {
                key: stack.enter_context(closing(Slabs(array, self._axis(key), stop, step, scratch)))
                for key, array in arrays.items()
            }
            while start < stop:
                end = min(start + step, stop, *(each.load(start) for each in slabs.values()))
                yield {key: _rows(each.rows(start, end), fields[key]) for key, each in slabs.items()}
                start = end


class _OneSample(_ArrayTable):
    """A whole file, or one group of it."""

    def __init__(self, name: str, file: _File, join_key: str) -> None:
        super().__init__(name, file)
        self.rows = 1
        self._join_key = join_key
        # Each field's key in the file, where that is not its name.
        self._keys: dict[str, str] = {}

    @classmethod
    def of_file(cls, name: str, file: _File, contents: ArrayFile) -> Table:
        table = cls(name, file, file.path.stem)
        table.take_over(contents)
        table._admit(contents.plain_arrays(), contents)
        return table

    @classmethod
    def of_group(cls, name: str, file: _File, group: str, arrays: Arrays, contents: ArrayFile) -> "_OneSample":
        """An array in a group's place is a sample with the one field "data"."""
        table = cls(f"{name}:{group}", file, group)
        table._keys = {key[len(group) + 1 :] or "data": key for key in arrays}
        table._admit({field: arrays[key] for field, key in table._keys.items()}, contents)
        return table

    def _in_file(self, key: str) -> str:
        return self._keys.get(key, key)

    def _sample_axes(self, key: str, array: SourceArray) -> list[int] | str:
        return list(range(len(array.shape)))

    def read(self, start: int, stop: int, keys: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        fields = self.fields | self.spare
        with self._file.arrays([self._in_file(key) for key in keys]) as arrays:
            yield {key: _rows(np.asanyarray(arrays[self._in_file(key)].read(()))[None], fields[key]) for key in keys}

    def join_keys(self) -> Array:
        return PackedKeys.pack([os.fsencode(self._join_key)])

    def keep(self, rows: Array) -> None:
        self.rows = len(rows)

    def origins(self, start: int, stop: int) -> list[Origin]:
        return [Origin(BY_FILE, self.name, 0, 1)]

    def where(self, row: int) -> str:
        return self.name


def _per_group(name: str, file: _File, contents: ArrayFile) -> list[Table]:
    arrays = contents.plain_arrays()
    groups = sample_groups(arrays)
    if not groups:
        raise InvalidError(f"{name} has no groups, so --per-group finds no samples. Leave it out.")
    tables = [
        _OneSample.of_group(name, file, group, groups[group], contents) for group in sorted(groups, key=natural_key)
    ]
    tables[0].take_over(contents)
    grouped = {key for own in groups.values() for key in own}
    outside = {key: array for key, array in arrays.items() if key not in grouped}
    tables[0].arrays = static.summaries({key: a for key, a in outside.items() if isinstance(a, SourceArray)}, {})
    if lost := [key for key in outside if key not in tables[0].arrays]:
        tables[0].notes.append(f"left out {listing(lost, 20)}: in no sample's group")
    return list(tables)


def _tables(path: Path, opener: Opener, request: Request) -> list[Table]:
    file = _File(path.absolute(), opener, request)
    with opener(file.path, request, None) as contents:
        if request.options.per_group:
            found = _per_group(str(path), file, contents)
        elif request.options.per_file:
            found = [_OneSample.of_file(str(path), file, contents)]
        else:
            found = [_AlongAxis(str(path), file, contents)]
    found[0].used |= {"per_file", "per_group"} | contents.used
    return found


def as_arrays(opener: Opener) -> Open:
    """Opens a source of named arrays. Workers call `opener` again, so it must be a module's own function."""
    return lambda probe, request: _tables(probe.path, opener, request)
