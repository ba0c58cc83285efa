"""Finds the conversion that a user probably means, by following the remedies of its errors and the plan's advice."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from shardfeed._errors import InvalidError

from .plan.plan import Plan
from .remedies import Advice, RemediableError
from .run.trial import try_out

# The plan is made at most so many times.
MOST_ATTEMPTS = 100


@dataclass(frozen=True)
class Suggestion:
    # As on the command line.
    sources: Sequence[str]
    # Of `sf.convert`.
    arguments: Mapping[str, Any]
    # What has been followed to get here.
    followed: Sequence[Advice] = field(default=(), compare=False)

    def following(self, all_advice: Sequence[Advice]) -> "Suggestion":
        result = self
        for advice in all_advice:
            sources = (advice.remedy.sources if len(self.sources) == 1 else ()) or result.sources
            changed = Suggestion(sources, advice.remedy.applied_to(result.arguments), [*result.followed, advice])
            result = result if changed == result else changed
        return result


def suggest(given: Suggestion, make_plan: Callable[[Suggestion], Plan]) -> tuple[Suggestion, Plan]:
    """Advice is only a guess, so where it leads to an error that has no remedy, it is not followed after all."""
    before_advice: Suggestion | None = None
    takes_advice = True
    for attempt in range(MOST_ATTEMPTS, -1, -1):
        try:
            plan = make_plan(given)
            if takes_advice and attempt and (advised := given.following(plan.advice)) != given:
                before_advice, given = before_advice or given, advised
                continue
            return given, replace(plan, measured=try_out(plan))
        except InvalidError as error:
            mended = given.following([error.advice]) if isinstance(error, RemediableError) else given
            if attempt and mended != given:
                given = mended
            elif attempt and before_advice:
                given, before_advice, takes_advice = before_advice, None, False
            else:
                raise
    raise AssertionError("the last attempt returns or raises")
