"""Tells whether two texts name one unit, and how times that are counted in one way are counted in another."""

import functools
import re
from collections import Counter
from datetime import timedelta
from fractions import Fraction
from typing import Any, NamedTuple

from shardfeed._util.extras import import_extra

# Between the units of the layers of a stacked field.
LAYERS = " | "
# Each unit's usual symbol, and its other spellings in lower case.
_SPELLINGS = {
    "K": "k kelvin kelvins degk deg_k degree_k degrees_k degree_kelvin degrees_kelvin",
    "degC": "degc deg_c degree_c degrees_c celsius degree_celsius degrees_celsius °c",
    "degrees_north": "degrees_north degree_north degree_n degrees_n degreen degreesn",
    "degrees_east": "degrees_east degree_east degree_e degrees_e degreee degreese",
    "degree": "deg degree degrees °",
    "%": "percent",
    "Pa": "pa",
    "hPa": "hpa mb mbar millibar millibars",
    "psu": "psu",
    "day": "d day days",
    "h": "h hr hrs hour hours",
    "min": "min mins minute minutes",
    "s": "sec secs",
    "ms": "msec millisec",
    "us": "usec microsec",
    "1": "dimensionless unitless none fraction",
}
_SYMBOLS = {spelling: symbol for symbol, spellings in _SPELLINGS.items() for spelling in spellings.split()}
# Those that are spelled out, with or without a prefix and in the plural.
_NAMES = {"meter": "m", "metre": "m", "gram": "g", "second": "s", "pascal": "Pa", "watt": "W", "volt": "V"}
_NAMES |= {"ampere": "A", "joule": "J", "newton": "N", "hertz": "Hz", "mole": "mol", "tesla": "T", "radian": "rad"}
_PREFIXES = {"": "", "nano": "n", "micro": "u", "milli": "m", "centi": "c", "hecto": "h", "kilo": "k", "mega": "M"}
_SYMBOLS |= {
    prefix + name + plural: short + symbol
    for prefix, short in _PREFIXES.items()
    for name, symbol in _NAMES.items()
    for plural in ("", "s")
}
_SECONDS = {"day": 86400, "h": 3600, "min": 60, "s": 1, "ms": "1e-3", "us": "1e-6", "ns": "1e-9"}
_TICK_SECONDS = _SECONDS | {"week": 604800, "weeks": 604800, "ps": "1e-12", "fs": "1e-15", "as": "1e-18"}
_MONTHS = {"month": 1, "year": 12}
_NUMPY_TICKS = {"Y": "year", "M": "month", "W": "week", "m": "min"}
_DIVISOR = re.compile(r"/\s*\(([^()/]+)\)")
_FACTOR = re.compile(r"(/?)\s*([^\s/*.^\d+-]+)(?:\*\*|\^)?([+-]?\d+)?[\s.*]*")
# NumPy's and Arrow's names for times that are stored as a count of ticks.
_TICKS = re.compile(r"(datetime64|timestamp|date32|date64|timedelta64|duration|time32|time64)\[(\w+)[^|]*\]")
_SINCE = re.compile(r"\s*(\w+)\s+since\s+([^|]+?)\s*", re.IGNORECASE)
_UNIX = "1970-01-01"
_FRACTION = re.compile(r"\.\d+")
_HOUR_ALONE = re.compile(r"^-?\d+-\d+-\d+[ T]\d\d?(?![\d:])")
# Calendars whose dates are real days. The others are those of climate models.
_REAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian", "julian")


class Recount(NamedTuple):
    """Turns a time `t` into `t * scale + offset`."""

    scale: Fraction
    offset: Fraction


UNCHANGED = Recount(Fraction(1), Fraction(0))


class Duration(NamedTuple):
    """In seconds; or in months, which have no one length."""

    length: Fraction
    in_months: bool = False


def is_time(unit: str) -> bool:
    return bool(_TICKS.fullmatch(unit) or _SINCE.fullmatch(unit))


def _symbol(word: str) -> str:
    return _SYMBOLS.get(word.lower(), re.sub("^[\u00b5\u03bc]", "u", word))


def tick_of(unit: str) -> Duration | None:
    """How long 1 is in a unit such as "hours since 2000-01-01", "datetime64[ns]" or "s"."""
    count, word = 1, unit.strip()
    if ticks := _TICKS.fullmatch(unit):
        word = ticks[2].lstrip("0123456789")
        count, word = int(ticks[2].removesuffix(word) or 1), _NUMPY_TICKS.get(word, word)
    elif since := _SINCE.fullmatch(unit):
        word = since[1]
    if months := _MONTHS.get(word.lower().removesuffix("s")):
        return Duration(Fraction(count * months), in_months=True)
    seconds = _TICK_SECONDS.get(_symbol(word))
    return Duration(count * Fraction(str(seconds))) if seconds else None


def _canonical(unit: str) -> Any:
    """Equal for "m/s", "m s-1" and "metre second**-1", and for NumPy's and Arrow's names of one tick.

    A ratio such as "kg/kg" gives the set of what cancels in it.
    """
    if ticks := _TICKS.fullmatch(unit):
        return ticks[1].startswith(("date", "timestamp")), {"D": "day"}.get(ticks[2], ticks[2])
    unit = _symbol("_".join(unit.split())) if "_".join(unit.lower().split()) in _SYMBOLS else unit.strip()
    unit = _DIVISOR.sub(
        lambda group: "/" + "/".join(re.split(r"[\s.]+|(?<!\*)\*(?!\*)", group[1].strip())), unit.replace(" per ", "/")
    )
    if _FACTOR.sub("", unit):
        return set() if unit == "1" else unit
    powers: Counter[str] = Counter()
    for divides, word, power in _FACTOR.findall(unit):
        powers[_symbol(word)] += int(power or 1) * (-1 if divides else 1)
    return {symbol: power for symbol, power in powers.items() if power} or set(powers)


def _fraction(date: str) -> Fraction:
    """Of a second."""
    return Fraction(found[0]) if (found := _FRACTION.search(date)) else Fraction(0)


def _epoch(date: str, calendar: str) -> Any:
    """In whole seconds. cftime would drop nanoseconds, and an hour without minutes."""
    cftime = import_extra("cftime", "netcdf", "Comparing times that count from different dates")
    calendar = calendar.lower() or "standard"
    date = _HOUR_ALONE.sub(r"\g<0>:00", _FRACTION.sub("", date))
    epoch = cftime.num2date(0, f"days since {date}", calendar)
    if calendar in _REAL_CALENDARS:
        return cftime.datetime.fromordinal(epoch.toordinal(fractional=False), "proleptic_gregorian").replace(
            hour=epoch.hour, minute=epoch.minute, second=epoch.second
        )
    return epoch


def _since(unit: str) -> re.Match[str] | None:
    """NumPy's and Arrow's dates count from 1970."""
    if (ticks := _TICKS.fullmatch(unit)) and ticks[1].startswith(("date", "timestamp")):
        unit = f"{_NUMPY_TICKS.get(ticks[2], ticks[2])} since {_UNIX}"
    return _SINCE.fullmatch(unit)


@functools.lru_cache(1024)
def recount(unit: str, calendar: str, to_unit: str, to_calendar: str) -> Recount | None:
    """From one "days since 2000-01-01" to another. None if either is something else, or their calendars differ."""
    old, new = _since(unit), _since(to_unit)
    if not (old and new):
        return None
    try:
        is_same_origin = (old[2], calendar) == (new[2], to_calendar) and old[2] == _UNIX
        seconds = (
            0 if is_same_origin else (_epoch(old[2], calendar) - _epoch(new[2], to_calendar)) // timedelta(seconds=1)
        )
    except (TypeError, ValueError):
        return None
    apart = seconds + _fraction(old[2]) - _fraction(new[2])
    if not apart and _symbol(old[1]) == _symbol(new[1]):
        return UNCHANGED
    if not {_symbol(old[1]), _symbol(new[1])} <= _SECONDS.keys():
        return None  # months and years have no one length
    old_step, new_step = (Fraction(str(_SECONDS[_symbol(each[1])])) for each in (old, new))
    return Recount(old_step / new_step, apart / new_step)


def same_unit(unit: str, calendar: str, other: str, other_calendar: str) -> bool:
    if (unit, calendar) == (other, other_calendar):
        return True
    if LAYERS in unit and unit.count(LAYERS) == other.count(LAYERS):
        pairs = zip(unit.split(LAYERS), other.split(LAYERS), strict=True)
        return all(not (one and two) or same_unit(one, calendar, two, other_calendar) for one, two in pairs)
    if _SINCE.fullmatch(unit):
        return recount(unit, calendar, other, other_calendar) == UNCHANGED
    first, second = _canonical(unit), _canonical(other)
    if isinstance(first, set) and isinstance(second, set):
        return first <= second or second <= first
    return bool(first == second)
