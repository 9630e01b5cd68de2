"""NumPy arrays as tensors."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor


def to_tensor(value: Any, argument: str, only_read: bool = False) -> Tensor:
    """A tensor as it is, and an array without a copy where torch can read it in place.

    Torch has no read-only tensors. So such an array is copied, unless the caller promises with
    `only_read` that it neither writes to the tensor nor hands it on.
    """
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
    # C has two names for some integer types, and torch knows only the one that `kind` gives.
    array = array.astype(kind, copy=not readable).view(kind)
    if not array.flags.writeable and only_read:
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    elif not array.flags.writeable:
        array = array.copy("K")
    return torch.from_numpy(array)


def torch_dtype(dtype: Any) -> torch.dtype:
    if isinstance(dtype, torch.dtype):
        return dtype
    if dtype is np.float64:  # A usual default, which torch.compile can follow without NumPy.
        return torch.float64
    return to_tensor(np.empty(0, dtype), "dtype").dtype
