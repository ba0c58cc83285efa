"""A text file as arrays: a grid of numbers, or under --per-file the columns of a table."""

import contextlib
import io
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from shardfeed._convert.faults import explain
from shardfeed._convert.options import Request
from shardfeed._convert.sources.arrays.contents import ArrayFile, in_memory
from shardfeed._errors import InvalidError
from shardfeed._fields import Array
from shardfeed._util.extras import import_extra

from .blocks import TextFile
from .cells import is_text
from .csv import CsvReader
from .dialect import HEAD_BYTES
from .doubts import first_cells, odd_cell
from .staging import Staged, stage

# In other files, and in these if they have none, any white space separates.
_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def ending_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _as_grid(file: TextFile, grid: Array) -> ArrayFile:
    contents = ArrayFile({"data": in_memory(grid[:, 0] if grid.shape[1] == 1 else grid)}, whole=True)
    if grid.shape[1] > 2 and grid[:1].tolist() == [list(range(grid.shape[1]))]:
        contents.warnings.append(f"{file.name}: its first row, 0, 1, 2, is read as data. If it is a header, remove it")
    return contents


def _columns(staged: Staged) -> dict[str, Array]:
    """Numbers are floats, as in a grid, so that no file differs from the others by chance."""
    import pyarrow as pa

    floats = {name for name, kind in staged.types.items() if kind in (pa.int64(), pa.null())} - staged.inexact
    table = pa.Table.from_batches(staged.batches(0, staged.types | dict.fromkeys(floats, pa.float64())))
    columns = {name: table[name].to_numpy() for name in staged.types}
    return {name: each.astype(str) if each.dtype == object else each for name, each in columns.items()}


def _as_table(file: TextFile, request: Request, not_a_grid: ValueError) -> ArrayFile:
    import_extra("pyarrow", "tables", f"{file.name} is no plain grid of numbers ({explain(not_a_grid)}), so it")
    reader = CsvReader(file)
    dialect, reader.keeps_empty_rows = reader.dialect, True
    if dialect.start < 0 or (len(dialect.names) == 1 and ending_of(file.path) not in _SEPARATORS):
        raise InvalidError(
            f"{file.name} is neither a grid of numbers ({explain(not_a_grid).partition(';')[0]}) nor a table. "
            "Mend it, name the right files with a glob, or read it with sf.build."
        )
    with tempfile.TemporaryDirectory() as scratch:
        staged = stage(reader, Path(scratch, "staged"), set(), skip_bad=False)
        texts = [name for name, kind in staged.types.items() if is_text(kind) and not request.rejects(name)]
        for name, head in first_cells(staged, texts).items():
            if odd := odd_cell(staged, name, head, dialect.decimal_mark):
                raise InvalidError(f"{file.name}: in {name}, {odd}. Mend it, or read the file with sf.build.")
        columns = _columns(staged)
    if not dialect.has_header and all(each.dtype.kind == "f" for each in columns.values()):
        return _as_grid(file, np.stack(list(columns.values()), axis=1))
    return ArrayFile({name: in_memory(each) for name, each in columns.items()}, warnings=reader.warnings(), whole=True)


@contextlib.contextmanager
def open_grid(path: Path, request: Request, keys: Sequence[str] | None) -> Iterator[ArrayFile]:
    file = TextFile(path, str(path))
    try:
        with io.TextIOWrapper(file.open(), "utf-8-sig") as text, warnings.catch_warnings(action="ignore"):
            separator = _SEPARATORS.get(ending_of(path))
            separator = separator if separator and separator in text.read(HEAD_BYTES) else None
            text.seek(0)
            contents = _as_grid(file, np.loadtxt(text, delimiter=separator, ndmin=2))
    except ValueError as error:
        contents = _as_table(file, request, error)
    contents.interpreted = True
    yield contents
