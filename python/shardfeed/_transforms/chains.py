"""Reads the `transforms=` argument."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from shardfeed._errors import WrongTypeError
from shardfeed._util.arguments import require_fields
from shardfeed._util.text import brief
from shardfeed._view import View

from .base import Transform

Transforms = Mapping[Any, Transform | Sequence[Transform]]


def transform_chains(view: View, transforms: Transforms | None) -> dict[str, list[tuple[Transform, int]]]:
    """Each field's transforms in order, each with the key of its draws, which the fields of one entry share."""
    if transforms is None or (isinstance(transforms, list | tuple) and not transforms):
        transforms = {}
    if not isinstance(transforms, Mapping):
        raise WrongTypeError('transforms must be a dict by field, such as {"x": sf.Cast("float32")}.')
    chains: dict[str, list[tuple[Transform, int]]] = {name: [] for name in view.fields}
    for names, chain in transforms.items():
        group = names if isinstance(names, tuple) else (names,)
        require_fields(group, view.fields, "transforms")
        for number, transform in enumerate(
            chain if isinstance(chain, Sequence) and not isinstance(chain, str) else [chain]
        ):
            if not isinstance(transform, Transform):
                raise WrongTypeError(
                    f"{brief(transform)} is not one of shardfeed's transforms. Run your own function once with sf.build, "
                    "or on each batch, or pass the dataset to a torch DataLoader."
                )
            key = int.from_bytes(hashlib.sha256(json.dumps([names, number]).encode()).digest()[:7], "little")
            for name in dict.fromkeys(group):
                chains[name].append((transform, key))
    return chains
