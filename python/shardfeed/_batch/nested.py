"""Walks a batch, which after `map_batch` may hold its arrays in dicts, lists and tuples."""

from collections.abc import Callable
from typing import Any


def map_leaves(value: Any, function: Callable[[Any], Any]) -> Any:
    """A copy in which `function` has replaced all but the containers. Lists of strings stay as they are."""
    if isinstance(value, dict):
        return {key: map_leaves(each, function) for key, each in value.items()}
    if isinstance(value, tuple):
        return tuple([map_leaves(each, function) for each in value])
    if isinstance(value, list):
        return value if set(map(type, value)) <= {str, bytes} else [map_leaves(each, function) for each in value]
    return function(value)
