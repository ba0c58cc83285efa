"""The step from one row's time to the next: as the user gives it, or as most rows have it."""

import math
import numbers
from collections.abc import Iterable
from datetime import timedelta
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._fields import Array
from shardfeed._storage.units import Duration, tick_of
from shardfeed._util.text import brief, quote

# Floats may be off by this share of a step, as if written with few digits, and however coarse their type by no more
# than the second.
LEAST_NOISE, MOST_NOISE = 0.01, 0.4
# The days of each month, in a common year and in a leap year. In some models every month has 30.
_CALENDARS = [[31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] for february in (28, 29)]
# Months, seasons and years are recognised unless this share of the differences near one are equal.
MOST_ALIKE = 0.9
DAY = 86400


class Step(NamedTuple):
    """The differences from `least` to `most` are one step."""

    least: float
    most: float
    text: str


class Clock(NamedTuple):
    """How a field counts time."""

    field: str
    unit: str
    # By how much rounding may have changed a difference. None for integers.
    noise: float | None

    def tolerance(self, size: Any) -> Any:
        return 0 if self.noise is None else np.clip(self.noise, LEAST_NOISE * size, MOST_NOISE * size)

    def step(self, least: Fraction, most: Fraction, text: str) -> Step:
        if self.noise is None:
            return Step(math.ceil(least), math.floor(most), text)
        tolerance = float(self.tolerance(float(least)))
        return Step(least - tolerance, most + tolerance, text)

    def months(self, count: int, seconds: Fraction) -> Step:
        """For a field whose unit has so many `seconds`."""
        years, rest = divmod(count, 12)
        short, long = ([sum((days * 2)[first : first + rest]) for first in range(12)] for days in _CALENDARS)
        least, most = min(365 * years + min(short), 30 * count), 366 * years + max(long)
        return self.step(least * DAY / seconds, most * DAY / seconds, "1 month" if count == 1 else f"{count} months")


def _duration(step: np.timedelta64 | timedelta) -> Duration | None:
    if hasattr(step, "to_timedelta64"):  # pandas' has nanoseconds
        step = step.to_timedelta64()
    if isinstance(step, timedelta):
        return Duration(Fraction(step // timedelta(microseconds=1), 10**6))
    tick = None if np.isnat(step) else tick_of(step.dtype.name)
    return tick and Duration(tick.length * int(step.astype(np.int64)), tick.in_months)


def given_step(step: Any, clock: Clock) -> Step:
    size = None
    if isinstance(step, np.timedelta64 | timedelta):
        duration, tick = _duration(step), tick_of(clock.unit)
        if duration and duration.length > 0:
            if tick and duration.in_months and not tick.in_months:
                return clock.months(int(duration.length), tick.length)
            if not tick or tick.in_months != duration.in_months:
                unit = f"is counted in {quote(clock.unit)}" if clock.unit else "has no known unit"
                raise InvalidError(
                    f"step is {step!r}, but field {quote(clock.field)} {unit}. Give step as a number in its own unit."
                )
            size = duration.length / tick.length
    elif isinstance(step, bool) or not isinstance(step, numbers.Real):
        raise WrongTypeError(f"step must be a number, or a duration such as np.timedelta64(6, 'h'), not {brief(step)}.")
    elif 0 < float(step) < math.inf:
        size = Fraction(int(step) if isinstance(step, numbers.Integral) else float(step))
    if size is None:
        raise InvalidError(f"step must be a length of time above 0, not {step!r}.")
    if clock.noise is None and size.denominator != 1:
        raise InvalidError(
            f"step is {step!r}, but field {quote(clock.field)} holds whole numbers"
            f"{f' of {quote(clock.unit)}' if clock.unit else ''}, so no two rows are that far apart."
        )
    return clock.step(size, size, str(size) if size.denominator == 1 else f"{float(size):.6g}")


def commonest_step(chunks: Iterable[Array], clock: Clock) -> Step | None:
    """Of some differences, which are all above 0. Among equally common ones it is the smallest."""
    found = [np.unique(chunk, return_counts=True) for chunk in chunks if len(chunk)]
    if not found:
        return None
    sizes, places = np.unique(np.concatenate([sizes for sizes, _ in found]), return_inverse=True)
    counts = np.bincount(places, np.concatenate([counts for _, counts in found]))
    before = np.concatenate([[0], np.cumsum(counts)])
    starts = np.searchsorted(sizes, sizes - clock.tolerance(sizes))
    stops = np.searchsorted(sizes, sizes + clock.tolerance(sizes), "right")
    best = np.argmax(before[stops] - before[starts])
    near = slice(starts[best], stops[best])
    size = int(sizes[best]) if clock.noise is None else float(np.average(sizes[near], weights=counts[near]))
    tick = tick_of(clock.unit) if clock.unit else Duration(Fraction(DAY))
    for step in [clock.months(count, tick.length) for count in (1, 3, 12)] if tick and not tick.in_months else []:
        alike = counts[(sizes >= step.least) & (sizes <= step.most)]
        if step.least <= size <= step.most and len(alike) and alike.max() < MOST_ALIKE * alike.sum():
            return step
    return clock.step(Fraction(size), Fraction(size), str(size) if clock.noise is None else f"{size:.6g}")
