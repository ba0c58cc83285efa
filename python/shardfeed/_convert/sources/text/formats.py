"""Text has no signature, so these formats go by a file's ending."""

from pathlib import Path

from shardfeed._convert.options import Request
from shardfeed._convert.sources.arrays.tables import as_arrays
from shardfeed._convert.sources.format import Format, Probe, as_records
from shardfeed._convert.sources.table import Table
from shardfeed._util.extras import import_extra

from .blocks import TextFile
from .csv import CsvReader
from .dialect import are_numbers
from .grids import ending_of, open_grid
from .jsonl import JsonReader
from .table import TextTable

_TABLES, _RECORDS, _GRIDS = (".csv", ".tsv"), (".jsonl", ".ndjson"), (".txt", ".dat")


def _file(probe: Probe) -> TextFile:
    import_extra("pyarrow", "tables", f"{probe.path} is a table, which")
    return TextFile(probe.path.absolute(), str(probe.path))


def _open_csv(probe: Probe, request: Request) -> list[Table]:
    options = request.options
    if not (options.per_file or options.per_group or options.sample_axis):
        reader = CsvReader(_file(probe))
        dialect = reader.dialect
        is_grid = not dialect.has_header and len(dialect.first_line.split()) > 1 and are_numbers(dialect.first_line)
        if len(dialect.names) > 1 or (ending_of(probe.path) in _TABLES and not is_grid):
            return [TextTable(reader, request)]
    return as_arrays(open_grid)(probe, request)


def _is_text(probe: Probe, endings: tuple[str, ...]) -> bool:
    """Bare numbers are often named .dat too."""
    ending = ending_of(probe.path)
    return ending in endings and (ending != ".dat" or probe.path.suffix == ".gz" or b"\0" not in probe.head)


CSV = Format("CSV", _open_csv, lambda probe: _is_text(probe, (*_TABLES, *_GRIDS)), slow_names=_TABLES)
JSON_LINES = Format(
    "JSON Lines",
    as_records("JSON Lines", lambda probe, request: TextTable(JsonReader(_file(probe)), request)),
    lambda probe: _is_text(probe, (*_RECORDS, ".json")),
    slow_names=(*_RECORDS, ".json"),
)


def text_data(files: list[Path], request: Request) -> list[Path]:
    """Those that are the data of a folder which holds no other: the files of the likeliest kind."""
    kinds = [_TABLES, _GRIDS] if request.options.per_file else [(*_TABLES, *_RECORDS), (".json",)]
    found = [[file for file in files if ending_of(file) in endings] for endings in kinds]
    return max(found, key=len) if request.options.per_file else found[0] or found[1]
