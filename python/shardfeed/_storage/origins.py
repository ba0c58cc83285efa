"""Where samples came from, as runs that share a source."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from shardfeed import _native

# The kinds of origin in docs/format.md.
UNKNOWN, BY_FILE, BY_ROW, BY_KEY = range(4)


class Origin(NamedTuple):
    """Consecutive samples from one source."""

    kind: int
    name: str
    # The row there of the first sample.
    start: int
    rows: int

    @staticmethod
    def stored(origin: _native.Origin) -> "Origin":
        return Origin(origin.kind, os.fsdecode(origin.name), origin.start, origin.rows)


def origins_piece(origins: Iterable[Origin]) -> _native.Piece:
    runs = [_native.Origin(kind, os.fsencode(name), start, rows) for kind, name, start, rows in origins if rows]
    return _native.Piece(_native.origins(runs))
