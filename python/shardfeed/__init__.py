"""Feeds training data from disk to a GPU: convert it once, then iterate a `Loader`."""

import warnings as _warnings

from . import _legacy, _native
from ._convert.build import build
from ._convert.convert import convert
from ._dataset.dataset import Dataset, concat
from ._dataset.windows import From
from ._errors import CorruptError, Error
from ._fields import Field
from ._loader.loader import Loader
from ._storage.writer import Writer
from ._transforms.geometry import CenterCrop, Permute, RandomCrop, RandomFlip
from ._transforms.scaling import Cast, MinMax, Standardize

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

_legacy.register_old_names()

if _native.DEBUG:
    _warnings.warn("shardfeed was built without --release, and is many times slower than it should be.", stacklevel=2)
