"""Makes each row of some new sources belong to the sample of a dataset that it is added to."""

import os
from collections.abc import Collection
from pathlib import Path

import numpy as np

from shardfeed._batch.rows import sources_of
from shardfeed._convert.options import Options
from shardfeed._convert.remedies import RemediableError, Remedy
from shardfeed._convert.sources.records.dataset import DatasetTable
from shardfeed._convert.sources.table import PackedKeys, Table
from shardfeed._errors import InvalidError
from shardfeed._fields import ORIGIN, Array
from shardfeed._storage.meaning import UNKNOWN
from shardfeed._storage.origins import BY_FILE, BY_KEY
from shardfeed._storage.store import Store
from shardfeed._storage.units import is_time
from shardfeed._util.cached import cached_property
from shardfeed._util.text import count_of, quote
from shardfeed._view import View

from .join_columns import check_against_keys, check_shared_ids
from .join_on import LONE, column_of, lacking, partners
from .names import Names, as_number, text_of, where, without_ending
from .opening import Remarks
from .select import Opened


def id_field(fields: Collection[str], on: str) -> str | None:
    """The field that --on means, which a join may have called NAME/on."""
    return on if on in fields else next((name for name in fields if name.rpartition("/")[2] == on), None)


class _Samples(DatasetTable):
    def __init__(self, store: Store, on: str) -> None:
        super().__init__(View.of(store), {})
        self.name = os.path.relpath(store.path) if isinstance(store.path, Path) else str(store.path)
        self.is_shuffled = ORIGIN in store.columns
        self.id = id_field(self.fields, on)
        self._are_files = all(origin.kind in (BY_FILE, BY_KEY) for origin in store.native.origins())

    @cached_property
    def names(self) -> list[str] | None:
        """Each sample's id, or else the file or key that it came from."""
        if self.id:
            return column_of([self], self.id)
        if not self._are_files:
            return None
        return [text_of(source.rpartition(":")[2]) for source in sources_of(self._view, np.arange(self.rows))]

    def join_keys(self) -> Array | None:
        return None if self.names is None else PackedKeys.pack(os.fsencode(without_ending(name)) for name in self.names)

    def where(self, row: int) -> str:
        return f"sample {row} of {self.name}" + (f" ({quote(self.names[row])})" if self.names else "")


def _require_all(rows: Array, samples: _Samples, tables: list[Table], remarks: Remarks) -> None:
    """`rows` has a row of the tables for each sample."""
    if len(lone := np.flatnonzero(rows == LONE)):
        raise InvalidError(
            f"{lacking(lone.tolist(), 'sample', samples.where, tables[0].name)}. Every sample needs a value: add those, "
            "or name the field that pairs them in on=."
        )
    if spare := np.setdiff1d(np.arange(sum(table.rows for table in tables)), rows).tolist():
        lone_rows = lacking(spare, "row", lambda row: where(tables, row), samples.name)
        remarks.warnings.append(f"{lone_rows}. Such rows are left out")


def _order_files(samples: _Samples, names: list[str], tables: list[Table], files: Names, remarks: Remarks) -> None:
    found = partners(names, samples.where, files, lambda row: where(tables, row))
    rows = np.full(samples.rows, LONE)
    rows[found[found != LONE]] = np.flatnonzero(found != LONE)
    _require_all(rows, samples, tables, remarks)
    if len(tables) == 1:
        tables[0].keep(rows)
    elif len(tables) == len(files):
        tables[:] = [tables[row] for row in rows]
    elif not np.array_equal(rows, np.arange(len(files))):
        raise InvalidError(
            f"{tables[0].name} and the files beside it have their samples in another order than {samples.name}. "
            "Convert all the sources together."
        )


def _looked_up(samples: _Samples, field: str, tables: list[Table], column: str) -> Array:
    """For each sample, the row that has its id. Samples may share one."""
    own, ids = samples.names or [], column_of(tables, column, samples.meanings.get(field, UNKNOWN))
    if "i" in (samples.fields[field].dtype.kind, (tables[0].fields | tables[0].spare)[column].dtype.kind):
        own, ids = list(map(as_number, own)), list(map(as_number, ids))
    rows: dict[str, int] = {}
    for row, each in enumerate(ids):
        if each and rows.setdefault(each, row) != row:
            raise InvalidError(
                f"{where(tables, rows[each])} and {where(tables, row)} both have the {quote(column)} {quote(each)}. "
                "Keep one row for each."
            )
    return np.array([rows.get(each, LONE) for each in own], np.int64)


def _order_rows(samples: _Samples, tables: list[Table], column: str, remarks: Remarks) -> Array:
    if samples.names is None:
        raise InvalidError(f"{samples.name} has no field {quote(column)}, and its samples are no files. Leave out on=.")
    if samples.id:
        rows = _looked_up(samples, samples.id, tables, column)
        _leave_out(tables, column)
    else:
        files = Names(list(map(without_ending, samples.names)))
        rows = partners(column_of(tables, column), lambda row: where(tables, row), files, samples.where)
    _require_all(rows, samples, tables, remarks)
    return rows


def _leave_out(tables: list[Table], key: str) -> None:
    """For what the dataset has already."""
    for table in tables:
        table.fields.pop(key, None)


def _check_times(samples: _Samples, tables: list[Table]) -> bool:
    """Returns whether a time that both have confirms the join."""
    times = [
        key for key, meaning in samples.meanings.items() if is_time(meaning.unit) and not samples.fields[key].shape
    ]
    shared = [key for key in times if all(key in table.meanings and key in table.fields for table in tables)]
    for key in shared if len(tables[0].fields) > 1 else ():
        if column_of(tables, key, samples.meanings[key]) != column_of([samples], key):
            raise RemediableError(
                f"{tables[0].name} would be joined to {samples.name} by row, but their {quote(key)} differs",
                Remedy({"on": key}, "to pair them by that. If the difference is meant, pass the values as an array"),
            )
        _leave_out(tables, key)
    return bool(shared)


def _check_by_row(samples: _Samples, tables: list[Table], files: Names | None, remarks: Remarks) -> None:
    if (count := sum(table.rows for table in tables)) != samples.rows:
        raise InvalidError(
            f"{quote(next(iter(tables[0].fields)))} in {tables[0].name} has {count_of(count, 'sample')}, but "
            f"{samples.name} has {samples.rows:,}. Give one for each sample in the dataset's order, or name an id in on=."
        )
    if files is not None:
        is_confirmed = check_against_keys([samples], tables, map(os.fsencode, files.keys))
    else:
        check_shared_ids([samples], tables, may_use_on=True)
        own = samples.join_keys() if any(not field.shape for field in tables[0].fields.values()) else None
        is_confirmed = own is not None and check_against_keys(tables, [samples], PackedKeys.unpack(own))
        is_confirmed |= _check_times(samples, tables)
    if samples.is_shuffled and not is_confirmed:
        remarks.warnings.append(
            f"{samples.name} was shuffled when it was converted, and {tables[0].name} is taken to be in that order, "
            "not in the order of its sources"
        )


def join_to_dataset(store: Store, sides: list[Opened], options: Options, remarks: Remarks) -> dict[int, Array]:
    """Puts files into the dataset's order. Returns the rows of each table that --on pairs, by side."""
    samples, orders = _Samples(store, options.on), {}
    for number, (_, tables) in enumerate(sides):
        files = Names.of(tables)
        if files is not None and samples.names is not None:
            _order_files(samples, samples.names, tables, files, remarks)
        elif options.on and (options.on in tables[0].fields | tables[0].spare or len(sides) == 1):
            orders[number] = _order_rows(samples, tables, options.on, remarks)
        else:
            _check_by_row(samples, tables, files, remarks)
    return orders
