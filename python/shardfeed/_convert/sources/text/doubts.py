"""Tells the user why a column that looks like numbers or dates has stayed text."""

from typing import Any

from shardfeed._util.text import brief

from .cells import missing_words
from .staging import Staged

# So many cells show what a column is meant to be.
PROBED_CELLS = 1000
# Digits with any marks, as in $1,200.50, 1e5 and 31/01/2024; or a date such as 31 Jan 2024.
_LIKE_A_NUMBER = r"^[^\pL\pN]*\pN[^\pL]*([eET][^\pL]+)*(Z|[AP]M)?$|^(\d\d?[ -]\pL{3,9}|\pL{3,9} \d\d?,)[ -]\d{2,4}$"
_NUMBER = r"^\s*[-+]?([0-9]+{0}?[0-9]*|{0}[0-9]+)([eE][-+]?[0-9]+)?\s*$"
_DATE = r"^\s*[0-9]{4}-[0-9]{2}-[0-9]{2}\b"


def _matching(cells: Any, pattern: str) -> Any:
    import pyarrow.compute as pc

    return pc.match_substring_regex(cells, pattern)


def _are_missing(cells: Any) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    return pc.or_(pc.is_null(cells), pc.is_in(cells, pa.array(missing_words())))


def first_cells(staged: Staged, names: list[str]) -> dict[str, Any]:
    """Of those columns of text that look like numbers, without missing values."""
    import pyarrow as pa
    import pyarrow.compute as pc

    found: dict[str, Any] = {}
    types = dict.fromkeys(names, pa.string())
    for batch in staged.batches(0, types) if names else ():
        for name in list(types.keys() - found.keys()):
            if len(cells := batch.column(name).filter(pc.invert(_are_missing(batch.column(name))))):
                found[name] = cells[:PROBED_CELLS]
        if len(found) == len(names):
            break
    return {
        name: found[name]
        for name in names
        if name in found and 2 * pc.sum(_matching(found[name], _LIKE_A_NUMBER)).as_py() >= len(found[name])
    }


def odd_cell(staged: Staged, name: str, head: Any, decimal_mark: str) -> str | None:
    """The first that keeps a column from being numbers or dates. None if all are numbers, as ids may be."""
    import pyarrow as pa
    import pyarrow.compute as pc

    are_dates = 2 * pc.sum(_matching(head, _DATE)).as_py() > len(head)
    pattern = _DATE if are_dates else _NUMBER.format(f"[{decimal_mark}]")
    row = 1
    for batch in staged.batches(0, {name: pa.string()}):
        cells = batch.column(0)
        at = pc.index(pc.or_kleene(_are_missing(cells), _matching(cells, pattern)), False).as_py()
        if at >= 0:
            cell = f"row {row + at:,} has {brief(cells[at].as_py())}"
            return f"{cell}, which is neither a plain number nor a date in the form 2024-01-31"
        row += len(cells)
    return "one of its dates is impossible, or only some have a time zone" if are_dates else None
