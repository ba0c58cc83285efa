"""Finds the gaps in a field of times, for `Dataset.sequences`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfeed._batch.rows import single_values, sources_of
from shardfeed._errors import InvalidError
from shardfeed._fields import Array, describe, is_bfloat16, is_float
from shardfeed._storage.meaning import UNKNOWN
from shardfeed._storage.units import is_time
from shardfeed._util.arguments import require_fields
from shardfeed._util.text import quote
from shardfeed._util.warn import warn
from shardfeed._view import View, view_meanings

from .time_steps import Clock, Step, commonest_step, given_step

SCAN = 1 << 20
# NumPy's NaT, as ticks.
NOT_A_TIME = np.iinfo(np.int64).min
# A difference of less than so many steps is not that of a missing row.
LEAST_GAP = 1.5
# So many gaps in a row are taken for rows with a step of their own.
OTHER_STEP = 8


@dataclass
class _Times:
    """Masks have an entry for each pair of neighbours."""

    view: View
    name: str
    values: Array
    # The pairs whose times can be compared.
    compared: Array

    def differences(self) -> Iterator[tuple[slice, Array]]:
        """Some pairs at a time. Integers are exact over their whole range, provided that they rise."""
        wide = np.float64 if self.values.dtype.kind == "f" else np.uint64
        for start in range(0, len(self.compared), SCAN):
            some = self.values[start : start + SCAN + 1].astype(wide)
            with np.errstate(invalid="ignore", over="ignore"):
                differences = np.diff(some)
            yield slice(start, start + SCAN), differences

    def place(self, pair: Any) -> str:
        before, after = sources_of(self.view, np.array([pair, pair + 1]))
        return f"{quote(self.name)} goes from {self.values[pair]!s} at {before} to {self.values[pair + 1]!s} at {after}"


def _read(view: View, name: str) -> tuple[Array, Array, Clock]:
    """The times, and which of them are there."""
    require_fields([name], view.fields, "time=")
    field = view.fields[name]
    if field.dtype.kind not in "iu" and not is_float(field.dtype):
        raise InvalidError(
            f"time= needs a field of integers or floats, and field {quote(name)} is {describe(field)}. "
            "Dates in a text file must be written as 2024-01-31 09:30:00."
        )
    values, end = np.empty(len(view), np.float32 if is_bfloat16(field.dtype) else field.dtype), 0
    for chunk in single_values(view, name, "time"):
        values[end : end + len(chunk)] = chunk.reshape(-1)
        end += len(chunk)
    unit = view_meanings(view).get(name, UNKNOWN).unit
    if field.dtype.kind in "iu":
        has_marks = field.dtype == np.int64 and is_time(unit)
        return values, values != NOT_A_TIME if has_marks else np.ones(len(values), bool), Clock(name, unit, None)
    known = np.isfinite(values)
    largest = max(values.max(initial=0, where=known), -values.min(initial=0, where=known))
    return values, known, Clock(name, unit, 2 * float(np.spacing(largest)))


def time_breaks(view: View, name: str, step: Any, within: str | None, restarts: Array, holes: Array) -> Array:
    """The indices that do not come one step after the one before.

    At the indices in `restarts`, time may begin anew. At those in `holes`, the view passes over stored rows.
    """
    values, known, clock = _read(view, name)
    spacing = None if step is None else given_step(step, clock)
    times = _Times(view, name, values, known[1:] & known[:-1])
    times.compared[restarts - 1] = False
    if (falls := times.compared & (values[1:] <= values[:-1])).any():
        raise _not_rising(times, int(falls.argmax()), within)
    adjacent = times.compared.copy()
    adjacent[holes - 1] = False
    counted = adjacent if adjacent.any() else times.compared
    spacing = spacing or commonest_step((sizes[counted[at]] for at, sizes in times.differences()), clock)
    if spacing is None:
        return np.arange(1, len(view))

    is_step, uneven = np.zeros_like(adjacent), None
    for at, sizes in times.differences():
        compared = times.compared[at]
        if (short := compared & (sizes < spacing.least)).any():
            raise _too_near(times, at.start + int(short.argmax()), spacing, clock)
        is_step[at] = compared & (sizes <= spacing.most)
        if uneven is None and (odd := compared & ~is_step[at] & (sizes < LEAST_GAP * spacing.least)).any():
            uneven = at.start + int(odd.argmax())
    if len(hidden := holes[is_step[holes - 1]]):
        raise InvalidError(
            f"{times.place(hidden[0] - 1)}, which is one step, but those rows are not stored one after the other, as "
            "those of a sequence must be. Store this view with sf.convert(view, path), or for every n-th row, "
            "take sequences of all rows with offsets such as range(0, 4 * n, n)."
        )
    gaps = np.flatnonzero(adjacent & ~is_step)
    if uneven is not None:
        warn(
            f"{times.place(uneven)}, a little more than the step of {spacing.text}. Each such difference counts as "
            f"a gap. {_if_uneven(times, spacing, clock)}"
        )
    elif step is None and (many := gaps[OTHER_STEP - 1 :] - gaps[: 1 - OTHER_STEP] == OTHER_STEP - 1).any():
        warn(
            f"{times.place(gaps[many.argmax()])}, and the next rows are also further apart than the commonest step of "
            f"{spacing.text}, so no sequence joins them. If that is right, pass step=. Otherwise, take sequences of "
            "those rows apart, with subset."
        )
    return np.flatnonzero(~is_step) + 1


def _not_rising(times: _Times, pair: int, within: str | None) -> InvalidError:
    fault = "repeats" if times.values[pair] == times.values[pair + 1] else "runs backwards"
    if within:
        return InvalidError(
            f"time {fault} within one {quote(within)}: {times.place(pair)}. Before converting, sort the rows by "
            f"{quote(within)} and then by {quote(times.name)}, and keep one row for each pair of those."
        )
    return InvalidError(
        f"time {fault}: {times.place(pair)}. If another run starts there, name the field that tells runs apart in "
        "within=, or join the runs with sf.concat. If it is all one run, store each time once and in order: "
        f"sf.convert(ds.subset(np.unique(ds.select({quote(times.name)})[:][{quote(times.name)}], "
        "return_index=True)[1]), path)."
    )


def _if_uneven(times: _Times, spacing: Step, clock: Clock) -> str:
    if clock.noise and clock.noise > spacing.least / 2:
        return f"These times are too large for {times.values.dtype} to hold them well: store them in a wider type."
    months = "step=np.timedelta64(1, 'M')" if clock.unit else "no step=, if the field counts days"
    return f"For calendar months, pass {months}. For other uneven times, such as local days across a change of the clocks, name a field that counts the steps."


def _too_near(times: _Times, pair: int, spacing: Step, clock: Clock) -> InvalidError:
    return InvalidError(
        f"{times.place(pair)}, which is less than the step of {spacing.text}. Pass the smallest difference as step=, "
        f"or leave such rows out with subset. {_if_uneven(times, spacing, clock)}"
    )
