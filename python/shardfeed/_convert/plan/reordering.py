"""Gives a side's rows in the order of another side."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from shardfeed._convert.sources.table import Chunk, Table, steps
from shardfeed._fields import Array

from .adjustments import adjusted
from .schema import PlannedField


def _gathered(pieces: list[Any], rows: Array) -> Any:
    if all(isinstance(piece, np.ndarray) for piece in pieces):
        return (np.ma.concatenate if any(map(np.ma.is_masked, pieces)) else np.concatenate)(pieces)[rows]
    values = [None if value is np.ma.masked else value for piece in pieces for value in piece]
    return [values[row] for row in rows.tolist()]


class Reordered(Table):
    """Some rows of some tables, which it holds in memory."""

    suits_threads = True

    def __init__(self, tables: list[Table], rows: Array, keys: list[str]) -> None:
        first = tables[0]
        super().__init__(first.name)
        self.rows, self.cost = len(rows), first.row_cost()
        self.fields, self.meanings, self.metadata = first.fields, first.meanings, first.metadata
        self.images, self.used, self.interpreted = first.images, first.used, first.interpreted
        pieces: dict[str, list[Any]] = {key: [] for key in keys}
        for table in tables if keys else ():
            for chunk in table.chunks(keys):
                for key, values in chunk.items():
                    how = table.adjustments.get(key)
                    values = adjusted(values, how) if how else values
                    pieces[key].append(values.copy() if isinstance(values, np.ndarray) else values)
        self._columns = {key: _gathered(pieces.pop(key), rows) for key in keys}
        # The row at which `_columns` and `_places` start.
        self._start = 0
        self._places = rows
        self._ends = np.cumsum([table.rows for table in tables]).tolist()
        self._names = [table.name for table in tables]

    def read(self, start: int, stop: int, keys: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        for low, high in steps(start - self._start, stop - self._start, self.cost, len(keys)):
            yield {key: self._columns[key][low:high] for key in keys}

    def part(self, start: int, stop: int) -> Self:
        part = copy.copy(self)
        part._columns = {key: values[start:stop] for key, values in self._columns.items()}
        part._start, part._places = start, self._places[start:stop]
        return part

    def where(self, row: int) -> str:
        place = int(self._places[row - self._start])
        number = int(np.searchsorted(self._ends, place, "right"))
        return f"{self._names[number]}, row {place - [0, *self._ends][number] + 1:,}"


def reorder(sides: list[list[Table]], orders: Mapping[int, Array], columns: Mapping[str, PlannedField]) -> None:
    """`orders` has, for some sides, the rows to take."""
    for side, rows in orders.items():
        tables = sides[side]
        if np.array_equal(rows, np.arange(sum(table.rows for table in tables))):
            continue
        keys = list(dict.fromkeys(key for column in columns.values() if column.side == side for key in column.keys))
        tables[:] = [Reordered(tables, rows, keys)]
