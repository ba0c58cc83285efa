"""What the structure of a JPEG tells, without decoding it."""

import re
from typing import Any

# Decoders treat the colours of an image with a shorter side than this in different ways.
SMALL_SIDE = 16
# Each channel's number and sampling factors, in grey, 4:4:4, 4:2:2 and 4:2:0.
_USUAL_SAMPLING = [[(1, 1, 1)], *([(1, *luma), (2, 1, 1), (3, 1, 1)] for luma in [(1, 1), (2, 1), (2, 2)])]
# A marker with the length of its segment, or the end of the image.
_MARKER = re.compile(rb"\xff(?:([\xc0-\xcf\xda-\xfe])(..)|\xd9)", re.DOTALL)
_START_OF_SCAN = b"\xda"
_COEFFICIENTS = 64


def is_usual_jpeg(image: Any) -> bool:
    """Of Pillow's image: whether it is as cameras and most programs write them."""
    return (
        bool(image.quantization)
        and [layer[:3] for layer in image.layer] in _USUAL_SAMPLING
        and image.info.get("adobe_transform", 1) == 1
        and "progressive" not in image.info
        and min(image.size) >= SMALL_SIDE
    )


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
