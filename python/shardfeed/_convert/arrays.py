"""Tables for formats that hold named arrays. Each format only lists its arrays; what a sample is, is decided here."""

import math
import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import InvalidError
from .._fields import Array, Field
from .._output import Origin
from .._store import BY_FILE
from .._text import quote
from .counting import Candidate, sample_count
from .options import Request
from .paths import natural
from .slabs import Slabs
from .stored import SMALL_VALUES, Arrays, Contents, Opener, Stored
from .table import UNPACKING_COST, Chunk, Keyed, Spot, Table, round_up, rows_per_chunk


@dataclass
class _File:
    path: Path
    opener: Opener
    request: Request

    @contextmanager
    def arrays(self, keys: Sequence[str]) -> Iterator[dict[str, Stored]]:
        with self.opener(self.path, self.request, keys) as contents:
            arrays = contents.plain_arrays()
            yield {key: array for key in keys if isinstance(array := arrays[key], Stored)}


def _field(array: Stored, shape: tuple[int, ...]) -> Field | str:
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
        self._spots: dict[str, Spot | str] = {}

    @abstractmethod
    def _sample_field(self, array: Stored) -> Field | str:
        """Or why the array gives no samples."""

    def _admit(self, arrays: Arrays) -> dict[str, Stored]:
        """Sets the fields to the chosen arrays that can be stored, and returns those."""
        chosen = self._file.request.chosen(arrays)
        kept = {}
        for key, array in arrays.items():
            if isinstance(array, str):
                self.left_out[key] = array
                continue
            field = self._sample_field(array)
            if isinstance(field, str):
                self.left_out[key] = field
            elif chosen is not None and key not in chosen:
                self.left_out[key] = ""
            else:
                kept[key] = array
                self._add(key, array, field)
        return kept

    def _add(self, key: str, array: Stored, field: Field) -> None:
        self.fields[key] = field
        if array.unit:
            self.metadata.setdefault("units", {})[key] = array.unit
        if self._file.request.options.link:
            self._spots[key] = array.spot

    def spot(self, key: str) -> Spot | str:
        return self._spots[key]


class _AlongAxis(_ArrayTable):
    """A file whose arrays have a sample at each index of one axis."""

    def __init__(self, name: str, file: _File, contents: Contents) -> None:
        super().__init__(name, file)
        self.notes = contents.notes
        self.metadata = contents.metadata()
        # A part starts at a multiple of so many rows.
        self._step = 1
        arrays = contents.plain_arrays()
        kept = self._admit(arrays)
        self.rows = self._count(kept)
        if self._is_hollow(contents):
            self.rows = 0
            self.fields = {}
            return
        for key, array in kept.items():
            if array.shape[self._axis(array)] != self.rows:
                del self.fields[key]
                self.left_out[key] = f"its shape is {array.shape}, and there are {self.rows:,} samples"
            elif self._axis(array):
                self._spots[key] = "its samples are not along its first axis"
        self._keep_small(arrays)
        self._note_chunks([kept[key] for key in self.fields])
        if contents.whole:
            self._step = self.rows

    def _axis(self, array: Stored) -> int:
        """A vector of labels has only one axis to count samples along."""
        return self._file.request.options.sample_axis % len(array.shape)

    def _sample_field(self, array: Stored) -> Field | str:
        rank = len(array.shape)
        asked = self._file.request.options.sample_axis
        if not rank:
            return "it is a single value"
        if rank > 1 and not -rank <= asked < rank:
            return f"its shape is {array.shape}, with no axis {asked}"
        axis = self._axis(array)
        return _field(array, array.shape[:axis] + array.shape[axis + 1 :])

    def _count(self, arrays: dict[str, Stored]) -> int:
        candidates: dict[int, Candidate] = {}
        for key, array in arrays.items():
            rows = array.shape[self._axis(array)]
            candidates.setdefault(rows, Candidate(rows)).add(key, array, self.fields[key])
        all_wanted = self._file.request.chosen(self.fields) is not None
        return sample_count(self.name, list(candidates.values()), all_wanted=all_wanted)

    def _is_hollow(self, contents: Contents) -> bool:
        """Whether a table without rows is beside nothing but vectors, which are then its class names or coordinates."""
        if self._file.request.options.fields or any(field.shape for field in self.fields.values()):
            return False
        shapes = [array.shape for array in contents.arrays.values() if isinstance(array, Stored)]
        return any(len(shape) > 1 and shape[0] == 0 and 0 not in shape[1:] for shape in shapes)

    def _keep_small(self, arrays: Arrays) -> None:
        for key in self.left_out:
            array = arrays[key]
            if isinstance(array, Stored) and math.prod(array.shape) <= SMALL_VALUES and array.dtype.kind in "USTbiuf":
                self.metadata.setdefault("arrays", {})[key] = np.asarray(array.read(())).tolist()

    def _note_chunks(self, arrays: list[Stored]) -> None:
        """Parts are cut between the chunks of the largest array that has any."""
        chunked = [array for array in arrays if array.chunks]
        if chunked:
            largest = max(chunked, key=lambda array: math.prod(array.shape))
            assert largest.chunks
            self._step = largest.chunks[self._axis(largest)]
            self.cost = UNPACKING_COST * self.row_bytes()

    def cut_after(self, row: int) -> int:
        return round_up(row, self._step)

    def read(self, start: int, stop: int, keys: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        with self._file.arrays(keys) as arrays:
            slabs = {key: Slabs(array, self._axis(array), stop, scratch) for key, array in arrays.items()}
            step = rows_per_chunk(sum(each.row_bytes for each in slabs.values()))
            while start < stop:
                end = min(start + step, stop, *(each.load(start) for each in slabs.values()))
                yield {key: _rows(each.rows(start, end), self.fields[key]) for key, each in slabs.items()}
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
    def of_file(cls, name: str, file: _File, contents: Contents) -> Table:
        table = cls(name, file, file.path.stem)
        table.notes = contents.notes
        table.metadata = contents.metadata()
        table._admit(contents.plain_arrays())
        return table

    @classmethod
    def of_group(cls, name: str, file: _File, group: str, arrays: Arrays) -> Table:
        """An array in a group's place is a sample with the one field "data"."""
        table = cls(f"{name}:{group}", file, group)
        table._keys = {key[len(group) + 1 :] or "data": key for key in arrays}
        table._admit({field: arrays[key] for field, key in table._keys.items()})
        return table

    def _sample_field(self, array: Stored) -> Field | str:
        return _field(array, array.shape)

    def read(self, start: int, stop: int, keys: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        in_file = {key: self._keys.get(key, key) for key in keys}
        with self._file.arrays(list(in_file.values())) as arrays:
            yield {key: _rows(np.asanyarray(arrays[in_file[key]].read(()))[None], self.fields[key]) for key in keys}

    def join_keys(self) -> Array:
        return Keyed.pack([os.fsencode(self._join_key)])

    def keep(self, rows: Array) -> None:
        self.rows = len(rows)

    def origins(self, start: int, stop: int) -> list[Origin]:
        return [(BY_FILE, self.name, 0, 1)]

    def where(self, row: int) -> str:
        return self.name


def _sample_depth(arrays: Arrays) -> int:
    """How many parts of a key name its sample. Numbered samples are often all inside one group."""
    paths = [key.split("/") for key in arrays]
    depth = 1
    while len({tuple(path[:depth]) for path in paths}) == 1:
        below = {path[depth] if depth < len(path) else "" for path in paths}
        if len(below) == 1 or not all(any(char.isdigit() for char in name) for name in below):
            break
        depth += 1
    return depth


def _per_group(name: str, file: _File, contents: Contents) -> list[Table]:
    arrays = contents.plain_arrays()
    depth = _sample_depth(arrays)
    has_groups = any(key.count("/") >= depth for key in arrays)
    groups: dict[str, Arrays] = {}
    notes = list(contents.notes)
    for key, array in arrays.items():
        if has_groups and key.count("/") < depth:
            notes.append(f"left out {quote(key)}: it is in no group")
        else:
            groups.setdefault("/".join(key.split("/")[:depth]), {})[key] = array
    if not groups:
        raise InvalidError(f"{name} has no groups, so --per-group finds no samples. Leave it out.")
    tables = [_OneSample.of_group(name, file, group, groups[group]) for group in sorted(groups, key=natural)]
    tables[0].notes = notes
    tables[0].metadata = contents.metadata()
    return tables


def tables(path: Path, opener: Opener, request: Request) -> list[Table]:
    file = _File(path.absolute(), opener, request)
    with opener(file.path, request, None) as contents:
        if request.options.per_group:
            return _per_group(str(path), file, contents)
        if request.options.per_file:
            return [_OneSample.of_file(str(path), file, contents)]
        return [_AlongAxis(str(path), file, contents)]
