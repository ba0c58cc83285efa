"""One store's arrays that are not per sample."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shardfeed import _native
from shardfeed._fields import Array, is_bfloat16

from .array_shards import EncodedArray, Summary, stored_arrays

# A step of a dataset's history has this key if its conversion wrote array shards wherever there were arrays.
IN_SHARDS = "arrays"
# As metadata has the floats that JSON lacks.
_NOT_FINITE = ("nan", "inf", "-inf")


class StaticArrays:
    def __init__(self, native: _native.Store, metadata: dict[str, Any], history: list[Any]) -> None:
        self._native = native
        self.in_shards = stored_arrays(native)
        earlier = {name: each for name, each in _of_earlier_release(metadata, history) if name not in self.in_shards}
        self.summaries: dict[str, Summary] = {name: each.summary for name, each in (earlier | self.in_shards).items()}
        self._held = {name: each.values() for name, each in earlier.items()}

    def read(self, name: str) -> Array:
        """Without holding on to it."""
        return self._held[name] if name in self._held else self.in_shards[name].read(self._native, name)

    def held(self, name: str) -> Array:
        """Read once, and shared by all who ask."""
        self._held[name] = self.read(name)
        return self._held[name].view()


def _of_earlier_release(metadata: dict[str, Any], history: list[Any]) -> Iterator[tuple[str, EncodedArray]]:
    """It kept the small arrays as JSON, without their types."""
    first = next((step for step in history if isinstance(step, dict) and "options" in step), None)
    if first is None or IN_SHARDS in first or not isinstance(metadata.get("arrays"), dict):
        return
    for name, value in metadata["arrays"].items():
        try:
            items = np.array(value, object)
            kinds = {float if item in _NOT_FINITE else type(item) for item in items.reshape(-1)}
            if str in kinds and all(isinstance(item, str) for item in items.reshape(-1)):
                yield name, EncodedArray.of(items, "str")
            elif kinds in ({bool}, {int}, {float}, {int, float}):
                dtype = "float64" if float in kinds else "bool" if bool in kinds else "int64"
                dtype = "uint64" if dtype == "int64" and items.max() >= 2**63 else dtype
                yield name, EncodedArray.of(items.astype(dtype), dtype)
        except (ValueError, OverflowError):  # the metadata is the user's too
            continue


def are_equal(first: Array, second: Array) -> bool:
    """In shape and values, whatever their types."""
    first, second = (each.astype(np.float32) if is_bfloat16(each.dtype) else each for each in (first, second))
    if first.dtype.kind in "biufc" and second.dtype.kind in "biufc":
        return np.array_equal(first, second, equal_nan=True)
    return bool(first.tolist() == second.tolist())
