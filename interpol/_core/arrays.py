"""NumPy arrays as tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def to_tensor(value: Any, argument: str) -> Tensor:
    """A tensor as it is, and an array without a copy where torch can read it in place."""
    if isinstance(value, Tensor):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{argument} must hold numbers, got an array of {array.dtype}")
    # Torch has no other byte order, no long double, and no negative or unaligned stride.
    kind = {"g": "d", "G": "D"}.get(array.dtype.char, f"{array.dtype.kind}{array.itemsize}")
    readable = array.flags.aligned and all(
        s >= 0 and s % array.itemsize == 0 for s in array.strides
    )
    array = array.astype(kind, copy=not readable)
    if not array.flags.writeable:
        array = array.copy("K")
    return torch.from_numpy(array)


def torch_dtype(dtype: Any) -> torch.dtype:
    if isinstance(dtype, torch.dtype):
        return dtype
    if dtype is np.float64:  # A usual default, which torch.compile can follow without NumPy.
        return torch.float64
    return to_tensor(np.empty(0, dtype), "dtype").dtype
