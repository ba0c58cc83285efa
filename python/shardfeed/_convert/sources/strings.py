"""A chunk's column of text that stays in Arrow's buffers, since a Python object for each value is most of the work."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shardfeed._storage.encoding import Encoded


class Strings:
    """It can be used as a list of `str` and None, and be indexed as an array."""

    def __init__(self, array: Any) -> None:
        array.validate(full=True)
        self._array = array

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[str | None]:
        yield from self._array.to_pylist()

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, int):
            return self._array[at].as_py()
        if isinstance(at, list):
            values = list(self)
            return [values[row] for row in at]
        return self if at.indices(len(self)) == (0, len(self), 1) else Strings(self._array[at])

    @property
    def missing(self) -> int:
        return int(self._array.null_count)

    def encoded(self) -> Encoded:
        """Nulls are empty."""
        array = self._array.cast("large_string")
        if array.null_count:
            array = array.fill_null("")
        _, offsets, data = array.buffers()
        ends = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
        values = np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]]
        return Encoded(values, ends - ends[0], np.diff(ends).view(np.uint64))
