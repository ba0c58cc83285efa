"""Turns arrays into tensors and back, without copying. torch is imported only to make a tensor."""

import sys
from typing import Any

import numpy as np

from shardfeed._fields import Array, as_dtype, is_bfloat16


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def to_tensor(array: Array) -> Any:
    import torch

    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_array(tensor: Any) -> Array:
    torch = sys.modules["torch"]
    is_half = tensor.dtype == torch.bfloat16
    array: Array = (tensor.detach().view(torch.int16) if is_half else tensor).numpy(force=True)
    return array.view(as_dtype("bfloat16")) if is_half else array
