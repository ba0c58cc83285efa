"""Reads the `output=` argument, and puts a batch into the form that it asks for."""

from collections.abc import Iterator, Mapping
from typing import Any

from shardfeed._errors import WrongTypeError
from shardfeed._util.text import brief

DEEPEST_OUTPUT = 32


def output_names(output: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(output, str):
        yield output
    elif isinstance(output, tuple | list | dict) and depth < DEEPEST_OUTPUT:
        for part in output.values() if isinstance(output, dict) else output:
            yield from output_names(part, depth + 1)
    else:
        raise WrongTypeError(f"output takes a field's name, or tuples and dicts of names, not {brief(output)}.")


def arrange(output: Any, batch: Mapping[str, Any]) -> Any:
    """Puts a batch's entries where `output` has their names."""
    if isinstance(output, str):
        return batch[output]
    if isinstance(output, dict):
        return {key: arrange(part, batch) for key, part in output.items()}
    return tuple([arrange(part, batch) for part in output])
