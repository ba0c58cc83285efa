"""`compress=`: which fields are compressed, and with what."""

from collections.abc import Iterator, Mapping
from typing import Any

from shardfeed._errors import InvalidError, UnknownFieldError, WrongTypeError
from shardfeed._fields import Field, is_hidden, is_ragged, unit_bytes
from shardfeed._util.text import brief, listing, quote

# A codec for all fields that are worth it, or one for each of some.
Compress = str | Mapping[str, str] | None

CODECS = ("zstd", "lz4")
# Beside a field that is so many times larger, one of at most so many bytes is a label. Unpacking a block for it would
# take as long as the rest of the sample, and save nothing.
LABEL_SHARE, LABEL_BYTES = 16, 16


def parse_compress(given: Any) -> Compress:
    if given is None or given is False:
        return None
    codecs = list(given.values()) if isinstance(given, Mapping) else [given]
    if not all(isinstance(each, str) for each in (*codecs, *(given if isinstance(given, Mapping) else ()))):
        raise WrongTypeError(f'compress takes "zstd", "lz4" or a dict such as {{"x": "zstd"}}, not {brief(given)}.')
    if unknown := [codec for codec in codecs if codec not in CODECS]:
        raise InvalidError(
            f"there is no compression {quote(unknown[0])}. Use zstd, which is smaller, or lz4, which is faster."
        )
    return dict(given) or None if isinstance(given, Mapping) else str(given)


def _worth_it(fields: Mapping[str, Field]) -> Iterator[str]:
    own = {name: field for name, field in fields.items() if not is_hidden(name)}
    largest = max((float("inf") if is_ragged(field) else unit_bytes(field) for field in own.values()), default=0)
    for name, field in own.items():
        is_label = not is_ragged(field) and unit_bytes(field) <= min(LABEL_BYTES, largest / LABEL_SHARE)
        if not (is_label or field.encoding):
            yield name


def codecs_for(compress: Compress, fields: Mapping[str, Field]) -> dict[str, str]:
    """By the name of each field that is compressed."""
    if not isinstance(compress, Mapping):
        return dict.fromkeys(_worth_it(fields), compress) if compress else {}
    for name in compress:
        if name not in fields or is_hidden(name):
            known = [each for each in fields if not is_hidden(each)]
            raise UnknownFieldError(f"there is no field {quote(name)} to compress. The fields are {listing(known)}.")
        if fields[name].encoding:
            raise InvalidError(
                f"{quote(name)} holds JPEG or PNG files, which are compressed already. Leave it out of compress."
            )
    return dict(compress)
