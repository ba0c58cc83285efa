"""Answers a keyword that a function lacks with what to use instead."""

import difflib
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import ParamSpec, TypeVar

from shardfeed._errors import WrongTypeError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def explain_keywords(
    instead: Mapping[str, str],
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """`instead` has advice for the keywords that people know from other libraries. The signature stays as it is."""

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        known, name = inspect.signature(function).parameters, function.__qualname__.removesuffix(".__init__")

        def advice(keyword: str) -> str:
            close = difflib.get_close_matches(keyword, known, 1)
            return instead.get(keyword) or (f"Did you mean {close[0]}=?" if close else f"See help(sf.{name}).")

        @functools.wraps(function)
        def checked(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
            if unknown := [keyword for keyword in keywords if keyword not in known]:
                raise WrongTypeError(" ".join(f"sf.{name} has no {keyword}=. {advice(keyword)}" for keyword in unknown))
            return function(*arguments, **keywords)

        return checked

    return decorate
