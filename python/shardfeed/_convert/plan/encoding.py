"""Applies --encoded and --max-side to the fields whose source has not: its bytes, its arrays, or a dataset's images."""

import io
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from shardfeed._convert.faults import BadValue, explain, raise_if_not_damage
from shardfeed._convert.options import Request
from shardfeed._convert.sources.records.image_survey import ImageInfo, choose_decoder, decoded_form, image_info
from shardfeed._convert.sources.records.table import PROBES
from shardfeed._convert.sources.table import Table
from shardfeed._errors import InvalidError
from shardfeed._fields import IMAGE_FIELDS, Field, describe
from shardfeed._images.decoder import Decoder, read_header
from shardfeed._images.encoder import EncodedImage, Encoder, encoded_field
from shardfeed._util.text import quote

# Checking an image is about so many times the work of copying a small file.
IMAGE_COST = 4 << 20


def _file_of(value: Any) -> io.BytesIO:
    if isinstance(value, np.ndarray) and value.ndim > 1:
        value = EncodedImage.of(value)
    return io.BytesIO(value.data if isinstance(value, EncodedImage) else bytes(value))


def read_image(encoder: Decoder, key: str, value: Any) -> Any:
    """Of one sample's `value`: an image, or a `BadValue`."""
    if value is None or isinstance(value, BadValue):
        return value or BadValue(f"the image {quote(key)} is missing (null)")
    try:
        return encoder(_file_of(value))
    except Exception as error:
        raise_if_not_damage(error, "an image")
        return BadValue(f"the image {quote(key)} cannot be read: {explain(error)}")


def _first_values(table: Table, key: str) -> Iterator[Any]:
    with closing(table.chunks([key], PROBES)) as chunks:
        for chunk in chunks:
            yield from chunk[key]


def _for_files(name: str, table: Table, key: str, request: Request) -> tuple[Field, Decoder]:
    infos: dict[int, ImageInfo] = {}
    for row, value in enumerate(_first_values(table, key)):
        try:
            infos[row] = image_info(read_header(_file_of(value), mask=request.is_mask(key)), request.options.resize)
        except Exception as error:  # decoding it will say what is wrong
            raise_if_not_damage(error, table.where(row))
    if not infos:
        raise InvalidError(f"--encoded {name}: the first values of that field are no image files. Leave the flag out.")
    encoder = choose_decoder(table, request, key, infos, lone=False)
    return decoded_form(next(iter(infos.values())), encoder).field, encoder


def as_encoded(
    name: str, found: Field, tables: list[Table], key: str, request: Request
) -> tuple[Field, Decoder | None]:
    """The encoded field for values that are `found`, and what has to be done to each of them first, if anything."""
    options = request.options
    if found.dtype.kind == "S" or (found.dtype == np.uint8 and len(found.shape) == 1):
        field, encoder = _for_files(name, tables[0], key, request)
    elif len(found.shape) in (2, 3) and (encoded := encoded_field(found, (0, 1))):
        if key in tables[0].images or not (options.max_side or options.quality or options.resize):
            return encoded, None
        is_photo = found.dtype == np.uint8 and found.shape[2:] == (3,)
        is_mask = request.is_mask(key) or (key in tables[0].meanings and tables[0].meanings[key].is_mask)
        field, encoder = encoded, Encoder(options.resize, is_mask, not is_photo, options.max_side, options.quality)
        tables[0].used |= {"resize", "max_side"} | (set() if encoder.keeps_values else {"quality"})
    else:
        raise InvalidError(
            f"--encoded {name}: {quote(name)} is {describe(found)}. It takes image files, or {IMAGE_FIELDS}."
        )
    for table in tables:
        table.cost = max(table.row_cost(), IMAGE_COST)
    return field, encoder
