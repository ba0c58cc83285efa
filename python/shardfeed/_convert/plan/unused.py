"""Finds the flags that would change nothing, which the user should hear of."""

from collections.abc import Iterator

from shardfeed._convert.options import Options
from shardfeed._convert.remedies import flag_of
from shardfeed._convert.sources.table import Table
from shardfeed._util.text import quote

from .schema import PlannedField

# Why each of these has no effect, if no source uses it.
_REASONS = {
    "resize": "no images are decoded",
    "max_side": "no images are decoded",
    "quality": "no photos are stored encoded",
    "per_file": "no source is a file of arrays",
    "per_group": "no source is a file of arrays",
    "sample_axis": "no source has arrays with a choice of axes",
    "allow_pickle": "no source holds pickles",
}
_REASONS_BY_NAME = {
    "mask": "it is not an image, or is bytes that --encoded does not name",
    "raw": "it is not read from bare bytes",
}


def unused_flags(
    options: Options, sides: list[list[Table]], columns: dict[str, PlannedField], linked: list[str]
) -> Iterator[str]:
    used = {entry for tables in sides for table in tables for entry in table.used}
    for argument, reason in _REASONS.items():
        if getattr(options, argument) and argument not in used:
            yield f"{flag_of(argument)} has no effect: {reason}"
    for argument, reason in _REASONS_BY_NAME.items():
        for name in getattr(options, argument):
            if (argument, name) not in used:
                yield f"{flag_of(argument)} has no effect on {quote(name)}: {reason}"
    for name in options.ragged:
        if name in columns and columns[name].field.dtype.kind in "US":
            yield f"--ragged has no effect on {quote(name)}: strings may always differ in length"
    if options.classes and not any(column.meaning.classes for column in columns.values()):
        yield "--classes-from has no effect: no field has class names"
    for name in options.classes_by_field.keys() & columns.keys():
        if not columns[name].meaning.classes and options.categorical:
            yield f"{quote(name)} holds codes in the dataset of --classes-from, but not here. Pass --categorical {name}"
    if options.skip_bad and linked:
        yield "--skip-bad has no effect on single samples under --link, only on whole files"
