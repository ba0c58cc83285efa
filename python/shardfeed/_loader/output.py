"""Reads the `output=` argument, and puts a batch into the form that it asks for."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from shardfeed._batch.reader import mask_key
from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._util.arguments import require_fields
from shardfeed._util.text import brief

DEEPEST_OUTPUT = 32


def _names(output: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(output, str):
        yield output
    elif isinstance(output, tuple | list | dict) and depth < DEEPEST_OUTPUT:
        for part in output.values() if isinstance(output, dict) else output:
            yield from _names(part, depth + 1)
    else:
        raise WrongTypeError(f"output takes a field's name, or tuples and dicts of names, not {brief(output)}.")


def names_in(output: Any) -> list[str]:
    if not (names := list(_names(output))):
        raise InvalidError(f"output={output!r} names no field. Name some, or leave it out to get all.")
    return names


def fields_needed(wanted: Collection[str], fields: Collection[str], entries: Collection[str]) -> list[str]:
    """Those of `fields` that are wanted, or whose lengths or masks are. Any of a batch's `entries` may be."""
    require_fields(wanted, entries, "output")
    made = set(wanted) - set(fields)
    return [name for name in fields if name in wanted or f"{name}_lengths" in made or mask_key(name) in made]


def arrange(output: Any, batch: Mapping[str, Any]) -> Any:
    """Puts a batch's entries where `output` has their names."""
    if isinstance(output, str):
        return batch[output]
    if isinstance(output, dict):
        return {key: arrange(part, batch) for key, part in output.items()}
    return tuple([arrange(part, batch) for part in output])
