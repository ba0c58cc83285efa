"""Checks that --max-side and --quality leave a sample's images, masks and labels fitting one another."""

from collections.abc import Iterator

from shardfeed._convert.options import Options
from shardfeed._convert.sources.table import Table
from shardfeed._errors import InvalidError
from shardfeed._fields import IMAGE_FIELDS
from shardfeed._util.text import listing, quote

from .schema import PlannedField


def check_scaling(options: Options, sides: list[list[Table]], columns: dict[str, PlannedField]) -> Iterator[str]:
    """Refuses what would go wrong, and yields a warning for what may."""
    tables = {name: sides[column.side][0] for name, column in columns.items()}
    images = {name: each for name, each in columns.items() if each.encoder or each.keys[0] in tables[name].images}
    blended = {name: column.field for name, column in images.items() if not column.meaning.is_mask}
    photos = [name for name, field in blended.items() if field.dtype.name == "uint8" and field.shape[2:] == (3,)]
    # A lone field of RGB is the photos. Any other may hold labels.
    doubtful = [name for name in (blended if options.max_side else photos) if [name] != photos]
    if doubtful and (options.max_side or options.quality):
        flag = "--max-side" if options.max_side else "--quality"
        yield f"{flag} blends the values of {listing(doubtful)}. Name any that holds labels in --mask."
    if not (options.max_side and images):
        return
    arrays = [name for name, column in columns.items() if name not in images and len(column.field.shape) > 1]
    for name in arrays:
        if columns[name].meaning.is_mask or tables[name].fields[columns[name].keys[0]].encoding:
            raise InvalidError(
                f"--max-side would scale {listing(images)} but not {quote(name)}, which is stored as arrays. Pass "
                f"--encoded {name} without --ragged or --cast (for {IMAGE_FIELDS}), or leave out --max-side."
            )
    if arrays:
        yield f"--max-side scales {listing(images)} only. Maps or coordinates in {listing(arrays)} keep their scale."
