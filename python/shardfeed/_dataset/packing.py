"""Plans `Dataset.pack`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardfeed._batch.reader import BatchReader
from shardfeed._batch.rows import length_chunks, sources_of
from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._fields import POSITIONS, SEGMENTS, Field, check_sample_size, describe, is_string
from shardfeed._storage.encoding import BadValueError, element
from shardfeed._util.arguments import flag, integer, require_fields, seed_of
from shardfeed._util.text import brief, printable, quote
from shardfeed._view import Axis, Documents, Leaf, Node, Packed, Packing, Selection, View

# The longest row that `_native.Packing` takes.
LONGEST = 2**32 - 1


def pack(view: View, fields: Any, length: int, whole: bool, eos: Any, seed: int | None, pad_value: Any) -> View:
    names = _names(view, fields)
    length = integer(length, "length", 1, LONGEST)
    packed = {name: Field(view.fields[name].dtype, (length, *view.fields[name].shape[1:])) for name in names}
    for name, field in packed.items():
        check_sample_size(name, field)
    pads = _elements(packed, pad_value, "pad_value", 0)
    ends = dict.fromkeys(names, b"") if eos is None else _elements(packed, eos, "eos", None)
    seed, whole = None if seed is None else seed_of(seed), flag(whole, "whole")
    _check_lengths(view.select(*names))

    documents = [
        Documents(leaf.store, (own := leaf.selections[names[0]]).column, own.first_row) for leaf in view.leaves
    ]
    packing = Packing(view.node, tuple(documents), length, whole, eos is not None, seed)

    def as_rows(selection: Selection, filling: Packed) -> Selection:
        inner = selection.axes[2:] if filling.holds == "values" else ()
        return replace(selection, axes=(selection.axes[0], Axis(1, length), *inner), packed=filling)

    def packed_leaf(leaf: Leaf) -> Leaf:
        first = leaf.selections[names[0]]
        values = {
            name: as_rows(leaf.selections[name], Packed(packing, "values", ends[name], pads[name])) for name in names
        }
        numbers = {POSITIONS: Packed(packing, "positions"), SEGMENTS: Packed(packing, "segments")}
        return Leaf(leaf.store, values | {name: as_rows(first, filling) for name, filling in numbers.items()})

    node = Node("pack", (view.node,), (packing,))
    len(node)
    numbered = dict.fromkeys((POSITIONS, SEGMENTS), Field("int64", (length,)))
    return View(node, tuple(map(packed_leaf, view.leaves)), packed | numbered)


def _names(view: View, fields: Any) -> list[str]:
    if not (isinstance(fields, Sequence) and fields):
        raise WrongTypeError(f"pack takes a field's name or a list of them, not {brief(fields)}.")
    names = [fields] if isinstance(fields, str) else fields
    require_fields(names, view.fields, "pack")
    if any(leaf.packing or leaf.centres or leaf.sequenced for leaf in view.leaves):
        raise InvalidError(
            "pack takes stored documents, and this view's samples are packed rows, windows or sequences. "
            "Pack the dataset that they come from."
        )
    for name in names:
        field = view.fields[name]
        if name in (POSITIONS, SEGMENTS):
            raise InvalidError(f"pack makes {quote(name)} itself. Leave that field out.")
        if is_string(field):
            remedy = "Tokenize it first, with sf.build"
        elif not field.shape:
            remedy = f"For one stream of tokens, use sequences({{{quote(name)}: range(length)}}, stride=length)"
        elif None in field.shape[1:]:
            remedy = "Only the first axis may vary: store it so, with sf.build"
        else:
            continue
        raise InvalidError(f"field {quote(name)} is {describe(field)}, which cannot be packed. {remedy}.")
    return list(dict.fromkeys(names))


def _elements(fields: Mapping[str, Field], given: Any, what: str, default: Any) -> dict[str, bytes]:
    """Of an argument that is a number, or a dict by field."""
    if isinstance(given, Mapping):
        require_fields(given, fields, f"{what}, among the packed fields")
    found = {}
    for name, field in fields.items():
        if (value := given.get(name, default) if isinstance(given, Mapping) else given) is None:
            raise InvalidError(f"{what} has no value for field {quote(name)}. Give one for each packed field.")
        try:
            found[name] = element(value, field.dtype)
        except BadValueError as error:
            raise InvalidError(
                f"{what} for field {quote(name)} {error}. Pass a dict with a value by field, or store a wider type."
            ) from None
    return found


def _check_lengths(view: View) -> None:
    if len(view.fields) == 1:
        return
    first, *others = view.fields
    for indices, found in length_chunks(BatchReader(view)):
        lengths = {
            name: found.get(name, np.full((len(indices), 1), view.fields[name].shape[0] or 0)) for name in view.fields
        }
        for name in others:
            for at in np.flatnonzero(lengths[name] != lengths[first])[:1]:
                raise InvalidError(
                    f"cannot pack the fields {quote(first)} and {quote(name)} together: in sample {indices[at]}, from "
                    f"{printable(sources_of(view, indices[[at]])[0])}, they are {lengths[first][at, 0]:,} and "
                    f"{lengths[name][at, 0]:,} long. Pack only fields that have a value for each token, or leave such "
                    f"samples out with ds.subset(ds.lengths({quote(first)}) == ds.lengths({quote(name)}))."
                )
