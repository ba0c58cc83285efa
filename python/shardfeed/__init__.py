"""Feeds training data from disk to a GPU: convert it once, then iterate a `Loader`."""

import warnings as _warnings

from . import _native
from ._convert.build import build
from ._convert.command import convert
from ._dataset import Dataset, concat
from ._errors import CorruptError, Error
from ._fields import Field
from ._loader import Loader
from ._transforms import Cast, CenterCrop, MinMax, Permute, RandomCrop, RandomFlip, Standardize
from ._windows import From
from ._writer import Writer

__all__ = [
    "Cast",
    "CenterCrop",
    "CorruptError",
    "Dataset",
    "Error",
    "Field",
    "From",
    "Loader",
    "MinMax",
    "Permute",
    "RandomCrop",
    "RandomFlip",
    "Standardize",
    "Writer",
    "build",
    "concat",
    "convert",
]

if _native.DEBUG:
    _warnings.warn("shardfeed was built without --release, and is many times slower than it should be.", stacklevel=2)
