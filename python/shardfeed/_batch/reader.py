"""A view with its transforms, compiled for Rust, and the buffers that a batch of it needs."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from shardfeed import _native
from shardfeed._errors import CorruptError, InvalidError
from shardfeed._fields import Field, check_sample_size, is_ragged, is_string, unit_bytes
from shardfeed._storage.encoding import BadValueError, as_array, convert
from shardfeed._transforms.base import Transform
from shardfeed._transforms.chains import Transforms, transform_chains
from shardfeed._transforms.compiler import Compiler
from shardfeed._transforms.geometry import RandomCrop
from shardfeed._transforms.shared_draws import RandomUse, check_shapes
from shardfeed._util.arguments import require_fields
from shardfeed._util.text import quote
from shardfeed._view import Selection, View

from .buffers import INT64, Allocate, Batch


class BatchReader:
    def __init__(
        self,
        view: View,
        transforms: Transforms | None = None,
        pad_value: Any = 0,
        verify: bool = False,
        only: Sequence[str] = (),
    ) -> None:
        self.view = view.select(*only) if only else view
        # What each field has become.
        self.fields: dict[str, Field] = {}
        # Each later use of a random transform's draws, with the first.
        self.shared: list[tuple[RandomUse, RandomUse]] = []
        if isinstance(pad_value, Mapping):
            require_fields(pad_value, view.fields, "pad_value")
        chains, uses, ingredients = transform_chains(view, transforms), dict[int, RandomUse](), []
        for name in self.view.fields:
            pad = pad_value.get(name, 0) if isinstance(pad_value, Mapping) else pad_value
            recipes, leaves = dict[str, _native.Recipe](), []
            for leaf in view.leaves:
                selection = leaf.selections[name]
                if (key := repr((selection.axes, selection.first_row, selection.rows))) not in recipes:
                    recipes[key] = self._compile(name, selection, chains[name], pad, uses)
                leaves.append((leaf.store.native, selection.column, recipes[key]))
            ingredients.append(leaves)
            if chains[name]:
                check_sample_size(name, self.fields[name])
        self.native = _native.Feed(view.node.native, ingredients, verify)
        self._specs: list[tuple[str, Any, np.dtype[Any], bool]] = [
            (name, field.shape, field.dtype, is_ragged(field)) for name, field in self.fields.items()
        ]
        # Of a sample, without its ragged fields.
        self.fixed_bytes = sum(unit_bytes(field) for field in self.fields.values() if not is_ragged(field))
        self._strings = [name for name, field in self.fields.items() if is_string(field)]

    def _compile(
        self, name: str, selection: Selection, chain: list[tuple[Transform, int]], pad: Any, uses: dict[int, RandomUse]
    ) -> _native.Recipe:
        """`uses` remembers what each random transform was first applied to."""
        stored = self.view.fields[name]
        compiler, doing = Compiler(selection, stored), "transforms"
        try:
            for transform, key in chain:
                doing = type(transform).__name__
                if is_string(stored):
                    raise InvalidError(f"it holds {stored.dtype.name}. Transforms apply to numbers")
                if axes := compiler.axes(transform._drawn_axes()):
                    varying = [compiler.stored_varying(axis) for axis in axes]
                    use = RandomUse(name, compiler.shape, axes, varying, isinstance(transform, RandomCrop))
                    if (first := uses.setdefault(key, use)).field != name and (first, use) not in self.shared:
                        check_shapes(first, use)
                        self.shared.append((first, use))
                transform._apply(compiler, key)
            field = self.fields[name] = Field(compiler.dtype, compiler.shape)
            return _native.Recipe(compiler.to_json(_padding(field, pad)))
        except BadValueError as error:
            raise InvalidError(
                f"pad_value for field {quote(name)} {error}. Pass a dict with a value by field."
            ) from None
        except InvalidError as error:
            raise InvalidError(f"cannot apply {doing} to field {quote(name)}: {error}.") from None

    def columns(self) -> Iterator[tuple[str, Field]]:
        """The entries of a batch, with the shape of one sample."""
        for name, field in self.fields.items():
            yield name, field
            if varying := field.shape.count(None):
                yield f"{name}_lengths", Field(INT64, (varying,) if varying > 1 else ())

    def buffer_bytes(self, samples: int) -> Iterator[int]:
        """Of each buffer of a batch. For ragged fields it is a guess that allows for padding."""
        for name, field in self.fields.items():
            if not is_ragged(field):
                yield samples * unit_bytes(field)
                continue
            stored = self.view.fields[name].dtype.itemsize or 1
            yield 2 * samples * self.view.sample_bytes(name) * (field.dtype.itemsize or 1) // stored
            yield samples * max(1, field.shape.count(None)) * INT64.itemsize

    def allocate(self, samples: int, sizes: list[list[int]], allocate: Allocate) -> tuple[Batch, list[Any]]:
        """An empty batch and its buffers. `sizes` is what Rust measured of the ragged fields."""
        batch, buffers = {}, []
        for name, shape, dtype, ragged in self._specs:
            if not ragged:
                batch[name], buffer = allocate((samples, *shape), dtype)
                buffers.append(buffer)
                continue
            longest, *sizes = sizes
            if dtype.kind in "US":
                batch[name] = (bytearray(longest[0]), np.empty(samples, INT64))
                buffers += batch[name]
                continue
            remaining = iter(longest)
            batch[name], values = allocate((samples, *(size or next(remaining) for size in shape)), dtype)
            batch[f"{name}_lengths"], lengths = allocate(
                (samples, len(longest)) if len(longest) > 1 else (samples,), INT64
            )
            buffers += values, lengths
        return batch, buffers

    def finish(self, batch: Batch) -> Batch:
        """Cuts a filled batch's strings apart."""
        for name in self._strings:
            values, lengths = batch[name]
            joined = bytes(values)
            batch[name] = [joined[start:end] for start, end in pairwise([0, *np.cumsum(lengths).tolist()])]
            if self.fields[name].dtype.kind == "U":
                try:
                    batch[name] = [string.decode() for string in batch[name]]
                except UnicodeDecodeError:
                    raise CorruptError(
                        f"field {quote(name)} holds text that is not UTF-8. Run `shardfeed verify`."
                    ) from None
        return batch


def _padding(field: Field, value: Any) -> bytes:
    if None not in field.shape:
        return bytes(field.dtype.itemsize or 1)
    if isinstance(value, range) or (array := as_array(value)).ndim:
        raise BadValueError(0, "is not one number")
    return convert(array, field.dtype, rounding=True).tobytes()
