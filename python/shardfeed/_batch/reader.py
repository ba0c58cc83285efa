"""A view with its transforms, compiled for Rust, and the batch that Rust's buffers make."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from shardfeed import _native
from shardfeed._errors import CorruptError
from shardfeed._fields import INDEX, VALID, Array, Field, is_ragged, is_string, unit_bytes
from shardfeed._native import Content
from shardfeed._transforms.chains import CompiledFields, Transforms
from shardfeed._util.text import quote
from shardfeed._view import View

from .buffers import BYTE, Allocate, Batch, plain_array

# Where a batch that is read for the user's functions has each sample's draw.
DRAW = "sf:draw"


class _Buffer(NamedTuple):
    key: str
    dtype: np.dtype[Any]
    # Strings, their lengths and the draws never reach the user as arrays, so they need no tensor and no pinning.
    is_private: bool


def lengths_key(name: str, field: Field) -> str:
    """Where a batch has a ragged field's lengths. Those of strings are there only until it is finished."""
    return f"sf:lengths of {name}" if is_string(field) else f"{name}_lengths"


def mask_key(name: str) -> str:
    return f"{name}_mask"


class BatchReader:
    """Rust decides which buffers a batch has, and their shapes. This gives them memory and names.

    `only` names the fields to read, if not all. `index`, `valid` and `draw` add `INDEX`, `VALID` and `DRAW`.
    A ragged field gets its mask if `wanted` has that name, and no field does.
    """

    def __init__(
        self,
        view: View,
        transforms: Transforms | None = None,
        pad_value: Any = 0,
        *,
        verify: bool = False,
        only: Sequence[str] = (),
        wanted: Collection[str] = (),
        index: bool = False,
        valid: bool = False,
        draw: bool = False,
    ) -> None:
        self.view = view.select(*only) if only else view
        compiled = CompiledFields(view, transforms, pad_value, only)
        self.fields, self.shared_draws = compiled.fields, compiled.shared
        self.channels_last = compiled.channels_last
        asked = set(wanted) - set(view.fields)
        masks = [number for number, name in enumerate(self.fields) if mask_key(name) in asked]
        self.native = _native.Gatherer(
            view.node.native, compiled.sources, masks=masks, index=index, valid=valid, draw=draw, verify=verify
        )
        # Of a sample, without its ragged fields.
        self.fixed_bytes = sum(unit_bytes(field) for field in self.fields.values() if not is_ragged(field))
        self.is_ragged = any(map(is_ragged, self.fields.values()))
        # What a finished batch holds, with the shape of one sample.
        self.entries: dict[str, Field] = {}
        self._buffers: list[_Buffer] = []
        self._strings = [name for name, field in self.fields.items() if is_string(field)]
        names = list(self.fields)
        for spec in self.native.buffers():
            self._name_buffer(spec, None if spec.field is None else names[spec.field])

    def _name_buffer(self, spec: _native.BufferSpec, name: str | None) -> None:
        if name is not None and spec.content == Content.VALUES:
            field = self.entries[name] = self.fields[name]
            self._buffers.append(_Buffer(name, BYTE if is_string(field) else field.dtype, is_string(field)))
            return
        if name is None:
            key = {Content.INDEX: INDEX, Content.VALID: VALID, Content.DRAW: DRAW}[spec.content]
            is_private = key == DRAW
        elif spec.content == Content.MASK:
            key, is_private = mask_key(name), False
        else:
            key, is_private = lengths_key(name, self.fields[name]), is_string(self.fields[name])
        self._buffers.append(_Buffer(key, np.dtype(spec.dtype), is_private))
        if not is_private:
            self.entries[key] = Field(spec.dtype, spec.sample_shape)

    def allocate(self, layout: _native.BatchLayout, allocate: Allocate) -> tuple[Batch, list[Any]]:
        """An empty batch, and its buffers for Rust to fill."""
        batch, buffers = {}, []
        for (key, dtype, is_private), shape in zip(self._buffers, layout.shapes, strict=True):
            batch[key], buffer = plain_array(shape, dtype) if is_private else allocate(shape, dtype)
            buffers.append(buffer)
        for name in self.channels_last:
            batch[name] = batch[name].swapaxes(-1, -2).swapaxes(-2, -3)
        return batch, buffers

    def finish(self, batch: Batch) -> Batch:
        """Cuts a filled batch's strings apart."""
        for name in self._strings:
            joined, lengths = batch[name].tobytes(), batch.pop(lengths_key(name, self.fields[name]))
            batch[name] = [joined[start:end] for start, end in pairwise([0, *np.cumsum(lengths).tolist()])]
            if self.fields[name].dtype.kind == "U":
                try:
                    batch[name] = [string.decode() for string in batch[name]]
                except UnicodeDecodeError:
                    raise CorruptError(
                        f"field {quote(name)} holds text that is not UTF-8. Run `shardfeed verify`."
                    ) from None
        return batch

    def shapes(self, indices: Array) -> dict[str, tuple[int, ...]]:
        """Of the buffers of a batch of these samples. It reads no values."""
        layout = self.native.layout(np.ascontiguousarray(indices, np.uint64))
        return {buffer.key: shape for buffer, shape in zip(self._buffers, layout.shapes, strict=True)}

    def lengths(self, indices: Array) -> dict[str, Array]:
        """By ragged field, a row for each sample with the lengths of its varying axes. It reads no values."""
        indices = np.ascontiguousarray(indices, np.uint64)
        return {
            name: np.frombuffer(self.native.lengths(number, indices), np.int64).reshape(len(indices), -1)
            for number, (name, field) in enumerate(self.fields.items())
            if is_ragged(field)
        }

    def read_unfinished(self, indices: Array) -> Batch:
        indices = np.ascontiguousarray(indices, np.uint64)
        batch, buffers = self.allocate(self.native.layout(indices), plain_array)
        self.native.read(indices, buffers)
        return batch

    def read(self, indices: Array) -> Batch:
        """A batch of NumPy arrays, read on the calling thread. The indices must be in range."""
        return self.finish(self.read_unfinished(indices))
