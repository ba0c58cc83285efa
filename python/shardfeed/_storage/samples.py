"""Encodes the samples that a user's code gives, for `sf.Writer` and `sf.build`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from shardfeed._errors import InvalidError
from shardfeed._fields import Field
from shardfeed._util.text import quote

from .encoding import BadValueError, Encoded, encode, field_of


class EncodedSamples(NamedTuple):
    fields: dict[str, Field]
    # In the order of the fields.
    columns: list[Encoded]


class OtherNamesError(Exception):
    """The samples do not have just the `expected` fields."""

    def __init__(self, expected: list[str]) -> None:
        self.expected = expected


class MisfitError(Exception):
    """A value does not fit its `field`, or suggests none. `fault` is worded to follow the field's name."""

    def __init__(self, name: str, field: Field | None, row: int, fault: str) -> None:
        self.name, self.field, self.row, self.fault = name, field, row, fault


def encode_samples(
    samples: Mapping[str, Any], known: Mapping[str, Field], declared: Mapping[str, Field]
) -> EncodedSamples:
    """`samples` has some rows for each field, and `known` the fields of the samples before them, if there were any.

    A field that is not `declared` takes the type and shape of its first value. Only declared ones may round a value.
    The caller words the errors, since only it knows where the samples came from.
    """
    expected = known or {**samples, **declared}
    if samples.keys() != expected.keys():
        raise OtherNamesError(list(expected))
    fields, columns = dict(known), []
    for name in expected:
        try:
            if name not in fields:
                fields[name] = declared.get(name) or field_of(next(iter(samples[name])))
            columns.append(encode(fields[name], samples[name], rounding=name in declared))
        except BadValueError as error:
            raise MisfitError(name, fields.get(name), error.row, str(error)) from None
    return EncodedSamples(fields, columns)


def mismatch(where: str, name: str, fault: str, field: Field | None = None) -> InvalidError:
    if field and field.encoding:
        return InvalidError(
            f"{where}: {quote(name)} {fault}. Give an image file's bytes, or an array that fits the field."
        )
    return InvalidError(
        f"{where}: {quote(name)} {fault}. To store another type, or a shape that varies, "
        f"pass fields={{{quote(name)}: sf.Field(dtype, shape)}}, with None for a varying axis."
    )
