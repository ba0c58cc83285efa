"""The header of a .npy file, and its values if they are pickled."""

from typing import IO, Any

import numpy as np

from shardfeed._fields import Array

from . import pickles


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether it is in Fortran order, and the type. Leaves `file` at the values."""
    formats = np.lib.format
    reader = formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
    return reader(file, max_header_size=1 << 20)


def load_npy(file: IO[bytes], trusted: bool) -> Array:
    shape, fortran, dtype = read_header(file)
    if dtype.hasobject:
        return np.asarray(pickles.load(file.read(), trusted))
    return np.frombuffer(file.read(), dtype).reshape(shape, order="F" if fortran else "C")
