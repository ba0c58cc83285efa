"""Decides from some headers how a field's sound files are decoded."""

from collections.abc import Iterable

from shardfeed._convert.decode.sound import SoundDecoder, SoundHeader
from shardfeed._convert.faults import BadValue
from shardfeed._convert.options import Request
from shardfeed._convert.sources.table import Table
from shardfeed._errors import InvalidError
from shardfeed._storage.meaning import Meaning


def survey_sounds(
    table: Table, request: Request, key: str, headers: Iterable[tuple[int, SoundHeader | BadValue]], *, lone: bool
) -> None:
    """Gives the table a decoder and a meaning for `key`. `headers` has rows, and the first sets the rate for all."""
    name, cast = request.shown_name(key, lone=lone), request.lookup(request.options.cast, key)
    decoder = None
    fault = ""
    for row, header in headers:
        if isinstance(header, BadValue):
            if not request.options.skip_bad:
                raise header.error(table.where(row))
            fault = fault or f"{table.where(row)}: {header.fault}"
            continue
        decoder = decoder or SoundDecoder(name, cast, header, table.where(row))
        if misfit := decoder.misfit(header):
            raise misfit.error(table.where(row))
    if decoder is None:
        raise InvalidError(f"no sound file in {table.name} can be read. {fault}. For such files, use sf.build.")
    table.sounds[key] = decoder
    table.meanings[key] = Meaning(rate=decoder.model.rate)
    table.interpreted = True
