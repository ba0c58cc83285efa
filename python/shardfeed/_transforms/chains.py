"""Compiles each field of a view with the chain of transforms that `transforms=` gives it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardfeed import _native
from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._fields import Field, check_sample_size, is_string
from shardfeed._storage.encoding import BadValueError, element
from shardfeed._util.arguments import require_fields
from shardfeed._util.text import brief, quote
from shardfeed._view import Selection, View, view_meanings

from .base import Transform
from .compiler import Compiler
from .shared_draws import RandomUse, check_shapes

Transforms = Mapping[Any, Transform | Sequence[Transform]]
# Transforms in order, each with the key of its random draws.
Chain = list[tuple[Transform, int]]


def _chains(view: View, transforms: Transforms | None) -> dict[str, Chain]:
    """By field. The fields of one entry share their keys, which hash the entry's names and the place in its list."""
    if transforms is None or (isinstance(transforms, list | tuple) and not transforms):
        transforms = {}
    if not isinstance(transforms, Mapping):
        raise WrongTypeError('transforms must be a dict by field, such as {"x": sf.Cast("float32")}.')
    chains: dict[str, Chain] = {name: [] for name in view.fields}
    for names, chain in transforms.items():
        group = names if isinstance(names, tuple) else (names,)
        require_fields(group, view.fields, "transforms")
        for number, transform in enumerate(
            chain if isinstance(chain, Sequence) and not isinstance(chain, str) else [chain]
        ):
            if not isinstance(transform, Transform):
                raise WrongTypeError(
                    f"{brief(transform)} is not one of shardfeed's transforms. Call it in a function of your own, "
                    "and pass that as map=."
                )
            require_fields(transform._named_fields(), view.fields, type(transform).__name__)
            key = int.from_bytes(hashlib.sha256(json.dumps([names, number]).encode()).digest()[:7], "little")
            for name in dict.fromkeys(group):
                chains[name].append((transform, key))
    return chains


def _padding(field: Field, value: Any) -> bytes:
    return element(value, field.dtype) if None in field.shape else bytes(field.dtype.itemsize or 1)


class CompiledFields:
    """The fields of `view` that are named in `only`, or all. The arguments are checked against all of them."""

    def __init__(self, view: View, transforms: Transforms | None, pad_value: Any, only: Sequence[str]) -> None:
        # What each field has become.
        self.fields: dict[str, Field] = {}
        # By field, then by leaf.
        self.sources: list[list[_native.FieldSource]] = []
        # Each later use of a random transform's draws, with the first.
        self.shared: list[tuple[RandomUse, RandomUse]] = []
        # The fields whose third axis from the end lies last in memory.
        self.channels_last: set[str] = set()
        self._first_uses: dict[int, RandomUse] = {}
        if isinstance(pad_value, Mapping):
            require_fields(pad_value, view.fields, "pad_value")
        chains = _chains(view, transforms)
        meanings = view_meanings(view) if any(chains.values()) else {}
        self._masks = {name for name, meaning in meanings.items() if meaning.is_mask}
        for name in only or view.fields:
            self._add(view, name, chains[name], pad_value.get(name, 0) if isinstance(pad_value, Mapping) else pad_value)

    def _add(self, view: View, name: str, chain: Chain, pad: Any) -> None:
        """Leaves that are cut alike share one transform, so that Rust can run their samples together."""
        compiled: dict[str, _native.Transform] = {}
        sources = []
        for leaf in view.leaves:
            selection = leaf.selections[name]
            if (axes := repr(selection.axes)) not in compiled:
                compiled[axes] = self._compile(name, view.fields[name], selection, chain, pad)
            if (packed := selection.packed) and np.any(pad):
                raise InvalidError(f"field {quote(name)} is packed, and so padded already. Pass pad_value= to ds.pack.")
            place = selection.column, selection.first_row, selection.rows
            sources.append(_native.FieldSource(leaf.store.native, *place, packed and packed.native(), compiled[axes]))
        self.sources.append(sources)
        if chain:
            check_sample_size(name, self.fields[name])

    def _compile(self, name: str, stored: Field, selection: Selection, chain: Chain, pad: Any) -> _native.Transform:
        compiler, doing = Compiler(name, selection, stored, is_mask=name in self._masks), "transforms"
        try:
            for number, (transform, key) in enumerate(chain):
                doing = type(transform).__name__
                if is_string(stored):
                    raise InvalidError(f"it holds {stored.dtype.name}. Transforms apply to numbers")
                self._note_draws(compiler, transform, key, [earlier for earlier, _ in chain[:number]])
                transform._apply(compiler, key)
            field = self.fields[name] = Field(compiler.dtype, compiler.shape)
            if compiler.channels_last:
                self.channels_last.add(name)
            return compiler.finish(_padding(field, pad))
        except BadValueError as error:
            raise InvalidError(
                f"pad_value for field {quote(name)} {error}. Pass a dict with a value by field."
            ) from None
        except InvalidError as error:
            raise InvalidError(f"cannot apply {doing} to field {quote(name)}: {error}.") from None

    def _note_draws(self, compiler: Compiler, transform: Transform, key: int, before: list[Transform]) -> None:
        if axes := compiler.axes(transform._drawn_axes()):
            name = compiler.name
            use = RandomUse(name, compiler.shape, axes, transform, before)
            if (first := self._first_uses.setdefault(key, use)).field != name and (first, use) not in self.shared:
                check_shapes(first, use)
                self.shared.append((first, use))
