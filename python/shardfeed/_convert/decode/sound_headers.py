"""Recognises WAV and FLAC, and checks the length that a header states, which libsndfile does not."""

import re
from typing import Literal

ENDINGS = {".wav", ".wave", ".rf64", ".flac"}
# NIST SPHERE is what the .WAV files of TIMIT and its like hold.
_START = re.compile(rb"(RIFF|RIFX|RF64)....WAVE|fLaC|NIST_1A\n", re.DOTALL)
_CHUNK_NAME = re.compile(rb"[A-Za-z][A-Za-z0-9 ]{3}")


def _without_tag(data: bytes) -> bytes:
    """libsndfile steps over an ID3 tag too, but then leaves out as many bytes at the end of a WAV."""
    if not data.startswith(b"ID3"):
        return data
    return data[10 + sum(byte << 7 * place for place, byte in enumerate(reversed(data[6:10]))) :]


def is_sound(data: bytes) -> bool:
    return bool(_START.match(_without_tag(data)))


def _is_placeholder(size: int) -> bool:
    """A program that writes to a pipe cannot go back to the header, and states about 2 or 4 GiB there."""
    return 0x7FFF0000 <= size <= 0x80000000 or 0xFFFF0000 <= size <= 0xFFFFFFFF


def _check_length(held: int, stated: int) -> None:
    if held < stated:
        raise ValueError(f"it is cut short, with {held:,} of its {stated:,} bytes of sound")


def _checked_wav(data: bytes) -> bytes:
    order: Literal["big", "little"] = "big" if data.startswith(b"RIFX") else "little"

    def size_at(at: int, width: int = 4) -> int:
        return int.from_bytes(data[at : at + width], order)

    at = 12
    while at < len(data) and not data.startswith(b"data", at):
        at += 8 + size_at(at + 4) + size_at(at + 4) % 2
    if at >= len(data):
        return data  # libsndfile says what is wrong, or forgives it
    start, held = at + 8, len(data) - at - 8
    if held < 0:
        raise ValueError("it is cut short in its header")
    place, width = (28, 8) if data.startswith(b"ds64", 12) else (at + 4, 4)
    if held >> 8 * width:
        raise ValueError("it is longer than the 4 GiB that its header can state. Write it as RF64")
    stated = size_at(place, width)
    has_next_chunk = _CHUNK_NAME.match(data, start) and size_at(start + 4) <= held - 8
    if (width == 4 and _is_placeholder(stated)) or not (stated or has_next_chunk):
        return data[:place] + held.to_bytes(width, order) + data[place + width :]
    _check_length(held, stated)
    return data


def _check_sphere(data: bytes) -> None:
    start = int(data[8:16])
    numbers = dict(re.findall(rb"(\w+) -i (\d+)", data[:start]))
    if b"shorten" not in data[:start]:
        count, channels, width = (
            int(numbers.get(name, 1)) for name in (b"sample_count", b"channel_count", b"sample_n_bytes")
        )
        _check_length(len(data) - start, count * channels * width)


def checked(data: bytes) -> bytes:
    """A file as libsndfile reads it in full. Raises a `ValueError` if it is cut short, or of another format."""
    if not data:
        raise ValueError("it is empty")
    data = _without_tag(data)
    if not (found := _START.match(data)):
        raise ValueError("it is neither WAV nor FLAC")
    if data.startswith(b"NIST"):
        _check_sphere(data)
    return _checked_wav(data) if found[1] else data
