"""Decides from some headers how a field's images are decoded, and tells the plan what that loses."""

from collections import Counter
from typing import NamedTuple

from shardfeed._convert import remedies
from shardfeed._convert.options import Request
from shardfeed._convert.remedies import Advice, RemediableError, Remedy
from shardfeed._convert.sources.table import Table
from shardfeed._errors import InvalidError
from shardfeed._fields import IMAGE_FIELDS, Field, describe
from shardfeed._images.decoder import Decoder, are_measurements
from shardfeed._images.encoder import Encoder, encoded_field
from shardfeed._images.header import Header
from shardfeed._storage.meaning import is_named_as_mask
from shardfeed._util.text import count_of, quote


class DecodedForm(NamedTuple):
    """What one way of decoding makes of an image."""

    field: Field
    axes: tuple[int, int]
    losses: tuple[str, ...]


class ImageInfo(NamedTuple):
    """All that a plan needs of a header. It holds no file, and equal ones are shared."""

    is_photo: bool
    has_palette: bool
    is_oriented: bool
    as_rgb: DecodedForm
    as_stored: DecodedForm


def image_info(header: Header, resize: tuple[int, int] | None) -> ImageInfo:
    as_rgb, as_stored = (
        DecodedForm(decoder.field(header), decoder.axes(header), tuple(decoder.losses(header)))
        for decoder in (Decoder(resize), Decoder(resize, stored=True))
    )
    return ImageInfo(header.photo is not None, header.has_palette, header.orientation != 1, as_rgb, as_stored)


def decoded_form(info: ImageInfo, decoder: Decoder) -> DecodedForm:
    form = info.as_stored if decoder.keeps_values else info.as_rgb
    if isinstance(decoder, Encoder):
        return form._replace(field=encoded_field(form.field, form.axes) or form.field)
    return form


def make_decoder(table: Table, request: Request, key: str, infos: dict[int, ImageInfo], *, lone: bool) -> Decoder:
    """`infos` is by row. An image that is `lone` has no other field beside it in its source."""
    options, is_stored = request.options, are_measurements(info.is_photo for info in infos.values())
    name = request.shown_name(key, lone=lone)
    decoder = Decoder(options.resize, request.is_mask(key), is_stored, options.max_side)
    forms = {decoded_form(info, decoder): row for row, info in infos.items()}
    misfit = next((form for form in forms if not encoded_field(form.field, form.axes)), None)
    is_encodable = not misfit and (decoder.mask or not decoder.stored) and not request.is_cast(key)
    table.images[key] = "encodable" if is_encodable else "other"
    if not request.encodes_images(key):
        if options.max_side and not request.is_ragged(key):
            raise RemediableError(f"--cast stores {quote(name)} decoded", remedies.ragged(name, "for --max-side"))
        return decoder
    if misfit:
        cause = f"{table.where(forms[misfit])}: {quote(name)} is {describe(misfit.field)}, and only {IMAGE_FIELDS} can stay encoded"
        if request.is_encoded(key):
            raise InvalidError(f"{cause}. Pass --ragged {name} in place of --encoded.")
        raise RemediableError(cause, remedies.ragged(name, "to store it decoded"))
    return Encoder(options.resize, decoder.mask, decoder.stored, options.max_side, options.quality)


def choose_decoder(table: Table, request: Request, key: str, infos: dict[int, ImageInfo], *, lone: bool) -> Decoder:
    """The same as `make_decoder`, with remarks for the plan."""
    options, name = request.options, request.shown_name(key, lone=lone)
    decoder = make_decoder(table, request, key, infos, lone=lone)
    table.used |= {"resize", "max_side"}
    if isinstance(decoder, Encoder) and not decoder.keeps_values:
        table.used.add("quality")
    table.interpreted = True
    if decoder.stored and not decoder.mask:
        table.notes.append(f"{quote(name)} holds measurements, not photos, so it keeps its stored values and bands")

    counts: Counter[str] = Counter()
    examples: dict[str, int] = {}
    for row, info in infos.items():
        for loss in decoded_form(info, decoder).losses:
            counts[loss] += 1
            examples.setdefault(loss, row)
    bound = "" if len(infos) == table.rows else "at least "
    for loss, count in counts.items():
        table.notes.append(
            f"{bound}{count_of(count, 'image')} of {quote(name)} {loss}: see {table.where(examples[loss])}"
        )

    if not decoder.mask and options.mask and any(info.is_oriented for info in infos.values()):
        table.notes.append(
            f"some images of {quote(name)} are turned upright by their EXIF orientation. "
            "Masks without one must have been drawn on the upright images."
        )
    has_partner = not (lone and request.first)
    all_palettes = bool(infos) and all(info.has_palette for info in infos.values())
    is_grey = all(len(info.as_stored.field.shape) == 2 for info in infos.values())
    if not decoder.mask and ((all_palettes and has_partner) or (is_grey and infos and is_named_as_mask(name))):
        remedy = Remedy({"mask": [name]}, "to keep their stored values")
        table.advice.append(Advice(f"the images of {quote(name)} look like masks", remedy))
    return decoder
