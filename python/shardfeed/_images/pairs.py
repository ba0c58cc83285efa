"""Checks that the images of one sample, such as a photo and its mask, still lie on one another once decoded."""

import itertools
from collections.abc import Sequence

from .decoder import Picture

# Sizes that differ by rounding alone have aspect ratios within this factor.
SAME_ASPECT = 1.05
CROPPED_APART = "had another aspect ratio than their mask, so --resize cropped the two differently"


def _aspect(picture: Picture) -> float:
    height, width = picture.upright
    return width / height


def _are_alike(first: float, second: float) -> bool:
    return 1 / SAME_ASPECT < first / second < SAME_ASPECT


def _misfits(pictures: Sequence[Picture]) -> list[tuple[Picture, Picture]]:
    """Two photos may have nothing to do with each other's pixels, but a mask or a measurement does."""
    pairs = itertools.combinations(pictures, 2)
    return [(a, b) for a, b in pairs if (a.stored or b.stored) and not _are_alike(_aspect(a), _aspect(b))]


def turned_apart(pictures: Sequence[Picture]) -> str | None:
    """The fault, if one was turned upright and its partner, which was drawn on the stored pixels, was not."""
    for first, second in _misfits(pictures):
        if first.turned != second.turned and _are_alike(_aspect(first), 1 / _aspect(second)):
            turned, other = (first, second) if first.turned else (second, first)
            return (
                f"one of its images is turned upright, to {turned.upright}, by its EXIF orientation, but its partner "
                f"has none and stays {other.upright}. Give both the same orientation, or remove the tag"
            )
    return None


def cropped_apart(pictures: Sequence[Picture]) -> bool:
    return any(first.resized for first, _ in _misfits(pictures))
