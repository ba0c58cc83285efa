"""Feeds training data from disk to a GPU: convert it once, then iterate a `Loader`.

    >>> import shardfeed as sf
    >>> dataset = sf.convert("data.h5", "data.sf", quiet=True)
    >>> for batch in sf.Loader(dataset, 256, shuffle=True):
    ...     print(tuple(batch["x"].shape))
    (256, 8)
    (244, 8)

`convert`, `build` and `Writer` make datasets, and `add_fields` adds to one. `Dataset` opens one and gives views of it.
`Loader` makes batches, with transforms such as `RandomCrop`. Each has its own `help()`.

The examples there use three datasets: "data.sf" has 500 samples with 8 floats `x` and a label `y`, "grids.sf" has 6
samples with a float `grid` of shape (3, 16, 16), and "photos.sf" has samples with an `image` of varying size.
"""

import warnings as _warnings

from . import _legacy, _native
from ._convert.add import add_fields
from ._convert.build import build
from ._convert.convert import convert
from ._dataset.dataset import Dataset, concat
from ._dataset.windows import From
from ._errors import CorruptError, Error
from ._fields import Field
from ._loader.loader import Loader
from ._mapping.generators import rng
from ._storage.writer import Writer
from ._transforms.colour import ColorJitter, ToTensor
from ._transforms.geometry import CenterCrop, Permute, RandomCrop, RandomFlip, RandomRot90
from ._transforms.resizing import RandomResizedCrop, Resize
from ._transforms.scaling import Cast, MinMax, Standardize

__all__ = [
    "Cast",
    "CenterCrop",
    "ColorJitter",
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
    "RandomResizedCrop",
    "RandomRot90",
    "Resize",
    "Standardize",
    "ToTensor",
    "Writer",
    "add_fields",
    "build",
    "concat",
    "convert",
    "rng",
]

_legacy.register_old_names()

if _native.DEBUG:
    _warnings.warn("shardfeed was built without --release, and is many times slower than it should be.", stacklevel=2)
