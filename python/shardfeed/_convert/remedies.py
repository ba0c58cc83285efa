"""What is wrong with a conversion and the flags that mend it, as data. Messages and `info`'s command are made from it."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from shardfeed._errors import InvalidError


def flag_of(argument: str) -> str:
    """The flag for an argument of `sf.convert`."""
    return "--" + {"fields": "field"}.get(argument, argument).replace("_", "-")


def flag_words(arguments: Mapping[str, Any]) -> list[str]:
    """Arguments of `sf.convert` as words on the command line."""
    words = []
    for argument, value in arguments.items():
        if isinstance(value, bool) or value is None:
            words += [flag_of(argument)] if value else []
            continue
        if argument == "resize":
            values = ["x".join(map(str, value))]
        elif isinstance(value, Mapping):
            values = [
                name if argument == "fields" and name == each and "=" not in name else f"{name}={each}"
                for name, each in value.items()
            ]
        elif isinstance(value, list | tuple):
            values = list(value)
        else:
            values = [] if (argument, value) == ("sample_axis", 0) else [str(value)]
        words += [word for each in values for word in (flag_of(argument), each)]
    return words


@dataclass(frozen=True)
class Remedy:
    # Arguments of `sf.convert`, to be added to those that were given.
    arguments: Mapping[str, Any] = field(default_factory=dict)
    # What they achieve, and what else the user could do, as the end of a sentence.
    purpose: str = ""
    # What to convert in the source's place, as on the command line.
    sources: tuple[str, ...] = ()

    def __str__(self) -> str:
        flags = shlex.join(flag_words(self.arguments))
        return " ".join(filter(None, ["Convert" if self.sources else "Pass", *self.sources, flags, self.purpose]))

    def applied_to(self, given: Mapping[str, Any]) -> dict[str, Any]:
        result = dict(given)
        for argument, value in self.arguments.items():
            if isinstance(value, Mapping):
                value = {**(given[argument] or {}), **value}
            elif isinstance(value, list):
                value = tuple(dict.fromkeys([*(given[argument] or ()), *value]))
            result[argument] = value
        return result


def ragged(name: str, purpose: str = "to keep both") -> Remedy:
    return Remedy({"ragged": [name]}, purpose)


def encoded(name: str, purpose: str = "to keep both, or --resize HxW") -> Remedy:
    return Remedy({"encoded": [name]}, purpose)


def cast(name: str, dtype: str, purpose: str = "to keep both") -> Remedy:
    return Remedy({"cast": {name: dtype}}, purpose)


def for_missing(name: str, dtype: np.dtype[Any]) -> Remedy:
    """For integers or bools, of which some are missing."""
    return cast(name, np.result_type(dtype, np.float32).name, "to store those as NaN")


SKIP_BAD = Remedy({"skip_bad": True}, "to leave out such samples")


class Advice(NamedTuple):
    """In a plan, it says that the user probably means something else."""

    cause: str
    remedy: Remedy

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}."


class RemediableError(InvalidError):
    """A conversion cannot go on without the remedy."""

    def __init__(self, cause: str, remedy: Remedy) -> None:
        super().__init__(cause, remedy)
        self.advice = Advice(cause, remedy)

    def __str__(self) -> str:
        return str(self.advice)


class MixedSizesError(RemediableError):
    """Photos or masks differ in size. While a plan is made, its remedy is taken without asking."""
