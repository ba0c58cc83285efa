"""Decodes WAV and FLAC files with soundfile."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardfeed._convert import remedies
from shardfeed._convert.faults import BadValue, explain
from shardfeed._errors import InvalidError, MissingExtraError
from shardfeed._fields import Array, Field
from shardfeed._storage.agreement import RESAMPLE
from shardfeed._util.extras import import_extra
from shardfeed._util.text import count_of, quote

from .sound_headers import checked

# What the field is called, unless the user names it.
AUDIO = "audio"
# The bits of an integer that holds a value, by soundfile's subtype; 0 for floats. All others decode to 16 bits.
_BITS = {"PCM_24": 24, "PCM_32": 32, "FLOAT": 0, "DOUBLE": 0, "MPEG_LAYER_III": 0}
# The subtypes that may have more digits than float32.
_WIDE = ("PCM_32", "DOUBLE")
# The frames of a FLAC that was written to a pipe.
_UNKNOWN_LENGTH = 2**63 - 1
# No more values than this are allocated on a header's word.
_BLOCK = 1 << 22


class SoundHeader(NamedTuple):
    rate: int
    channels: int
    subtype: str


@contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    """From memory, since soundfile would take a failed read for the end of the file."""
    try:
        soundfile = import_extra("soundfile", "audio", "reading WAV and FLAC")
    except OSError as error:
        raise MissingExtraError(f"soundfile cannot load libsndfile: {explain(error)}. Install libsndfile.") from None
    try:
        with soundfile.SoundFile(io.BytesIO(checked(data))) as sound:
            # Or it seeks after each read, which fails at the end of a FLAC of unknown length.
            sound.seekable = lambda: False
            yield sound
    except soundfile.LibsndfileError as error:
        raise ValueError(error.error_string.removeprefix("Error : ")) from None


def _header(sound: Any) -> SoundHeader:
    return SoundHeader(sound.samplerate, sound.channels, sound.subtype)


def unreadable(error: Exception) -> BadValue:
    return BadValue(f"the sound file cannot be read: {explain(error)}")


def read_header(data: bytes) -> SoundHeader | BadValue:
    try:
        with _opened(data) as sound:
            return _header(sound)
    except ValueError as error:
        return unreadable(error)


def _values(sound: Any, dtype: str) -> Array:
    step = min(sound.frames + 1, _BLOCK // sound.channels)
    blocks = [sound.read(step, dtype)]
    while len(blocks[-1]) == step:
        blocks.append(sound.read(step, dtype))
    values = np.concatenate(blocks)
    if len(values) < sound.frames < _UNKNOWN_LENGTH:
        raise ValueError(f"it is cut short, with {len(values):,} of its {sound.frames:,} frames")
    return values


@dataclass(frozen=True)
class SoundDecoder:
    """For the files of one field, which must all be like the `model`. --skip-bad leaves out none that is sound."""

    # What a flag calls the field, and its --cast.
    name: str
    cast: np.dtype[Any] | None
    model: SoundHeader
    # Where the model is.
    where: str

    def __post_init__(self) -> None:
        if self.cast is not None and self.cast.kind in "biu" and self.cast.name not in ("int16", "int32"):
            raise InvalidError(
                f"--cast {self.name}={self.cast.name}: sound is read as int16, int32 or floats. Pass one of those."
            )

    @property
    def field(self) -> Field:
        dtype = self.cast if self.cast is not None and self.cast.kind == "i" else np.float32
        return Field(dtype, (None,) if self.model.channels == 1 else (None, self.model.channels))

    def misfit(self, header: SoundHeader) -> BadValue | None:
        """Why a file cannot be stored in this field."""
        name, model, dtype = quote(self.name), self.model, self.field.dtype
        bits, remedy = _BITS.get(header.subtype, 16), None
        if header.rate != model.rate:
            fault = f"{name} is sampled at {header.rate} Hz, but {self.where} at {model.rate} Hz. {RESAMPLE}"
        elif header.channels != model.channels:
            fault = (
                f"{name} has {count_of(header.channels, 'channel')}, but {self.where} has {model.channels}. "
                "Mix them down with sf.build, or convert them apart"
            )
        elif dtype.kind == "i" and not 0 < bits <= 8 * dtype.itemsize:
            fault = f"{name} has {f'{bits}-bit values' if bits else 'floats'}, which {dtype.name} cannot hold"
            remedy = remedies.cast(self.name, "int32" if bits == 32 else "float32", "in its place")
        else:
            return None
        return BadValue(fault, remedy, may_skip=False)

    def __call__(self, data: bytes) -> Array | BadValue:
        try:
            with _opened(data) as sound:
                header, dtype = _header(sound), self.field.dtype
                is_wide = header.subtype in _WIDE and dtype.kind == "f"
                values = _values(sound, "float64" if is_wide else dtype.name)
        except ValueError as error:
            return unreadable(error)
        if misfit := self.misfit(header):
            return misfit
        if is_wide and self.cast is None and not _fits_float32(values):
            remedy = remedies.cast(self.name, "float64", f"to keep them, or --cast {self.name}=float32 to round them")
            return BadValue(f"{quote(self.name)} has more digits than float32 holds", remedy, may_skip=False)
        return values


def _fits_float32(values: Array) -> bool:
    with np.errstate(all="ignore"):
        return np.array_equal(values.astype(np.float32), values, equal_nan=True)
