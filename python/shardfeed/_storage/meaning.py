"""What a field's numbers stand for, and how a dataset's metadata keeps that."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardfeed._fields import Field

from .store import Store

# A step of a dataset's history has this key if its conversion stored the meanings by the fields' own names.
BY_FIELD = "meanings"
RATE, RATES = "sample_rate", "sample_rate_by_field"
# The entries of the metadata that hold them.
KEYS = ("units", "calendars", "axes", "sample_axes", "classes", "classes_by_field", "stacked", "masks", RATE, RATES)
_MASK_NAME = re.compile(r"(^|[^a-z])(mask|seg|label|annot|trimap|gt($|[^a-z]))", re.IGNORECASE)


class NamedAxis(NamedTuple):
    """An axis of a sample, as NetCDF and xarray name it, with what is known of its coordinates."""

    name: str
    # "ascending", "descending", or "" if they are neither or there are none.
    direction: str = ""
    # Checksums of the coordinates when sorted, and as they stand. 0 if there are none.
    values: int = 0
    order: int = 0


@dataclass(frozen=True)
class Meaning:
    """A part that is empty is not known."""

    unit: str = ""
    # Of a unit such as "days since 2000-01-01".
    calendar: str = ""
    classes: tuple[str, ...] = ()
    axes: tuple[NamedAxis, ...] = ()
    # The keys that --stack made one field of. Its unit then lists theirs.
    layers: tuple[str, ...] = ()
    # Beside `axes`, the name of the axis that counted the samples.
    along: str = ""
    # Whether it is an image of labels, which must never be blended.
    is_mask: bool = False
    # Of sound, in Hz.
    rate: int = 0
    # A user's own "sample_rate", if this seems to be the field that it is about.
    presumed_rate: int = 0

    def __or__(self, other: "Meaning") -> "Meaning":
        """With what only `other` knows."""
        timed = self if self.unit else other
        classes, axes, layers = self.classes or other.classes, self.axes or other.axes, self.layers or other.layers
        along, is_mask = self.along or other.along, self.is_mask or other.is_mask
        rates = self.rate or other.rate, self.presumed_rate or other.presumed_rate
        return Meaning(timed.unit, timed.calendar, classes, axes, layers, along, is_mask, *rates)


UNKNOWN = Meaning()
# By field. One that is not listed is `UNKNOWN`.
Meanings = Mapping[str, Meaning]


def is_named_as_mask(name: str) -> bool:
    return bool(_MASK_NAME.search(name))


def merged(all_meanings: Iterable[Meanings]) -> dict[str, Meaning]:
    """For each field, what the first that knows it says."""
    result: dict[str, Meaning] = {}
    for meanings in all_meanings:
        for name, meaning in meanings.items():
            result[name] = result[name] | meaning if name in result else meaning
    return result


def to_metadata(meanings: Meanings) -> dict[str, Any]:
    classes = {name: list(each.classes) for name, each in meanings.items() if each.classes}
    rates = {name: each.rate for name, each in meanings.items() if each.rate}
    entries = {
        "units": {name: each.unit for name, each in meanings.items() if each.unit},
        "calendars": {name: each.calendar for name, each in meanings.items() if each.calendar},
        "axes": {name: [list(axis) for axis in each.axes] for name, each in meanings.items() if each.axes},
        "sample_axes": {name: each.along for name, each in meanings.items() if each.along},
        "classes": classes.get("label") or next(iter(classes.values()), None),
        "classes_by_field": None if list(classes) == ["label"] else classes,
        "stacked": {name: list(each.layers) for name, each in meanings.items() if each.layers},
        "masks": [name for name, each in meanings.items() if each.is_mask],
        RATE: max(rates.values()) if len(set(rates.values())) == 1 else None,
        RATES: rates,
    }
    return {key: value for key, value in entries.items() if value}


def restated(metadata: Mapping[str, Any], before: Meanings, after: Meanings) -> dict[str, Any]:
    """Metadata that stated the meanings `before`, made to state those `after`. A user's own entries stay as they are."""
    old, new = to_metadata(before), to_metadata(after)
    result = {
        key: value
        for key, value in metadata.items()
        if old.get(key) == new.get(key) or key not in old or key == "classes"
    }
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(result.get(key), dict):
            result[key] = result[key] | value
        elif key not in result or old.get(key) != value:
            result[key] = value
    if RATE in metadata and metadata[RATE] not in _entry(metadata, RATES, dict).values():
        result[RATE] = metadata[RATE]
    elif RATE not in new and RATES in old:
        result.pop(RATE, None)
    return result


def _entry(table: Any, key: str, kind: type) -> Any:
    """Metadata is the user's too, so an entry may be of any type."""
    value = table.get(key) if isinstance(table, dict) else None
    return value if isinstance(value, kind) else kind()


def _axes(stored: list[Any]) -> tuple[NamedAxis, ...]:
    is_ours = all(isinstance(axis, list) and list(map(type, axis)) == [str, str, int, int] for axis in stored)
    return tuple(NamedAxis(*axis) for axis in stored) if is_ours else ()


def _rate(table: Any, key: str) -> int:
    """0 unless it is a whole number of Hz."""
    value = _entry(table, key, int) or _entry(table, key, float)
    return int(value) if value > 1 and value % 1 == 0 else 0


def _presumed_rates(metadata: Mapping[str, Any], fields: Mapping[str, Field]) -> dict[str, Meaning]:
    """A "sample_rate" that names no field is taken for that of "audio", or of the only field that could be sound."""
    names = [
        name
        for name, field in fields.items()
        if field.shape[:1] == (None,) and (name == "audio" or field.dtype.kind == "f" or field.dtype == "int16")
    ]
    names = ["audio"] if "audio" in names else names
    if len(names) != 1 or RATES in metadata:
        return {}
    return _known({names[0]: Meaning(presumed_rate=_rate(metadata, RATE))})


def _stated(metadata: Mapping[str, Any], name: str, *, is_label: bool) -> Meaning:
    classes = _entry(metadata.get("classes_by_field"), name, list)
    if is_label and not classes:
        classes = _entry(metadata, "classes", list)
    return Meaning(
        _entry(metadata.get("units"), name, str),
        _entry(metadata.get("calendars"), name, str),
        tuple(map(str, classes)),
        _axes(_entry(metadata.get("axes"), name, list)),
        tuple(map(str, _entry(metadata.get("stacked"), name, list))),
        _entry(metadata.get("sample_axes"), name, str),
        name in _entry(metadata, "masks", list),
        _rate(metadata.get(RATES), name),
    )


def _known(meanings: Meanings) -> dict[str, Meaning]:
    return {name: meaning for name, meaning in meanings.items() if meaning != UNKNOWN}


def from_metadata(metadata: Mapping[str, Any], fields: Mapping[str, Field]) -> dict[str, Meaning]:
    """As a user gives it. "classes" are those of "label", or without one of every field that could be a label."""
    if not any(key in metadata for key in KEYS):
        return {}
    labels = {"label"}
    if "label" not in fields and "classes_by_field" not in metadata:
        labels = {name for name, field in fields.items() if field.dtype.kind in "iu" and not field.shape}
    # Who resamples a dataset is likely to copy its metadata, and to change "sample_rate" alone.
    rates = _entry(metadata, RATES, dict)
    if _rate(metadata, RATE) and len({_rate(rates, name) for name in rates}) == 1:
        metadata = {**metadata, RATES: dict.fromkeys(rates, metadata[RATE])}
    stated = {name: _stated(metadata, name, is_label=name in labels) for name in fields}
    return merged([_known(stated), _presumed_rates(metadata, fields)])


def _by_source_key(store: Store, step: dict[str, Any]) -> dict[str, Meaning]:
    """Of a conversion without `BY_FIELD`, whose metadata goes by the names that the source had."""
    renamed = _entry(step["options"], "--field", dict)
    attributes = store.metadata.get("attributes")
    meanings = {}
    for name in store.fields:
        spelling = str(renamed.get(name, name))
        meaning = Meaning(layers=_stated(store.metadata, name, is_label=False).layers)
        for key in (spelling, spelling.partition("/")[2]):  # the second is without a joined source's NAME
            meaning |= _stated(store.metadata, key, is_label=key == "label")
            meaning |= Meaning(_entry(attributes, f"{key}/units", str), _entry(attributes, f"{key}/calendar", str))
        meanings[name] = meaning
    return _known(meanings)


def _flagged_as_masks(store: Store, step: dict[str, Any]) -> dict[str, Meaning]:
    """Of a conversion by a release that did not list its masks. --mask may give a field's name, or its source's key."""
    flagged = [str(each) for each in _entry(step["options"], "--mask", list)]
    if not flagged or "masks" in store.metadata:
        return {}
    renamed = _entry(step["options"], "--field", dict)
    spellings = {*flagged, *(part for each in flagged for part in each.split("/", 1))}
    named = (name for name in store.fields if name in spellings or renamed.get(name) in flagged)
    return {name: Meaning(is_mask=True) for name in named}


def stored_meanings(store: Store) -> dict[str, Meaning]:
    conversions = [step for step in store.history if isinstance(step, dict) and "options" in step]
    if not conversions:
        return from_metadata(store.metadata, store.fields)
    masks = _flagged_as_masks(store, conversions[0])
    rates = _presumed_rates(store.metadata, store.fields)
    if not any(BY_FIELD in step for step in conversions):
        return merged([_by_source_key(store, conversions[0]), masks, rates])
    label = "" if "classes_by_field" in store.metadata else "label"
    stated = {name: _stated(store.metadata, name, is_label=name == label) for name in store.fields}
    return merged([_known(stated), masks, rates])
