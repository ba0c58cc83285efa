"""What the structure of a JPEG tells, without decoding it."""

import re

# A marker with the length of its segment, or the end of the image.
_MARKER = re.compile(rb"\xff(?:([\xc0-\xcf\xda-\xfe])(..)|\xd9)", re.DOTALL)
_START_OF_SCAN = b"\xda"
_COEFFICIENTS = 64


def has_all_scans(data: bytes, channels: int) -> bool:
    """Of a progressive JPEG. One that was cut and given a new end decodes without complaint, to a blurred picture."""
    finished: set[tuple[int, int]] = set()
    at = 0
    while (marker := _MARKER.search(data, at)) and marker[1]:
        at = marker.start(2) + max(2, int.from_bytes(marker[2]))
        if marker[1] == _START_OF_SCAN and len(scan := data[marker.end() : at]) > 3:
            first, last, missing_bits = scan[-3], scan[-2], scan[-1] & 15
            if not missing_bits:
                finished |= {(channel, number) for channel in scan[1:-3:2] for number in range(first, last + 1)}
    return len(finished) >= channels * _COEFFICIENTS
