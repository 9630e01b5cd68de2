"""Arrays of any kind in and out of tensors, and SciPy's `output` argument."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interpol._backends.options import is_half
from interpol._backends.taps import widest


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


def to_floats(value: Any, argument: str, like: Tensor) -> Tensor:
    """Geometry as a float64 tensor beside the image. Tensors in a list keep their gradients."""
    if isinstance(value, (list, tuple)) and any(
        isinstance(v, (Tensor, list, tuple)) for v in value[:8]
    ):
        return torch.stack([to_floats(v, argument, like) for v in value])
    if isinstance(value, (int, float, list, tuple)):
        return torch.tensor(value, dtype=widest(like), device=like.device)
    tensor = to_tensor(value, argument)
    if tensor.is_complex():
        raise TypeError(f"{argument} must be real, got {tensor.dtype}")
    return tensor.to(like.device, widest(like))


def _torch_dtype(dtype: Any) -> torch.dtype:
    if isinstance(dtype, torch.dtype):
        return dtype
    if dtype is np.float64:  # The default, which torch.compile can follow without NumPy.
        return torch.float64
    return to_tensor(np.empty(0, dtype), "output").dtype


def _uncast(image: Tensor) -> torch.dtype:
    """The image's type. Autocast widens half precision, as it does for every operator here."""
    widens = image.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(image.device.type)
    return torch.float32 if widens and is_half(image.dtype) else image.dtype


def rounded(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Half away from zero, and clamped to the type's range."""
    if dtype == torch.bool:
        return values >= 0.5
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    # The largest 64-bit integers have no float64, and the one above them would wrap.
    top = math.nextafter(high, 0) if float(high) > high else high
    values = values.detach()
    away = torch.copysign(values.new_tensor(0.5), values) if low else 0.5
    return (values + away).nan_to_num_(0.0).clamp_(float(low), float(top)).to(dtype)


class Output:
    """Where a result goes, and in what type. It is checked before any work is done."""

    def __init__(self, output: Any, input: Any, image: Tensor, shape: Sequence[int]) -> None:
        self._numpy = not isinstance(input, Tensor)
        self._array: Any = output if isinstance(output, (np.ndarray, Tensor)) else None
        if output is None:
            output = np.asarray(input).dtype if self._numpy else _uncast(image)
        self._asked = output if self._array is None else self._array.dtype
        self.dtype = _torch_dtype(self._asked)
        if self._array is not None and tuple(self._array.shape) != tuple(shape):
            raise RuntimeError(
                f"output must have shape {tuple(shape)}, got {tuple(self._array.shape)}"
            )
        if isinstance(self._array, np.ndarray) and not self._array.flags.writeable:
            raise ValueError("output is read-only")
        if image.is_complex() and not self.dtype.is_complex:
            if self._array is not None:
                raise RuntimeError(f"output must be complex, like the input, got {self._asked}")
            warnings.warn("output is made complex, like the input", stacklevel=4)
            self._asked = self.dtype = torch.promote_types(self.dtype, torch.complex64)

    def working_dtype(self, image: Tensor) -> torch.dtype:
        """float64, as in SciPy, unless both input and result are narrower floats."""
        narrow = (torch.float32, torch.float16, torch.bfloat16, torch.complex64)
        return torch.float32 if image.dtype in narrow and self.dtype in narrow else widest(image)

    def finish(self, values: Tensor) -> Any:
        exact = self.dtype.is_floating_point or self.dtype.is_complex
        values = values.to(self.dtype) if exact else rounded(values, self.dtype)
        if isinstance(self._array, Tensor):
            return self._array.copy_(values)
        if self._array is not None:
            self._array[...] = values.numpy(force=True)
            return self._array
        if not self._numpy:
            return values
        array = values.numpy(force=True)
        if isinstance(self._asked, torch.dtype):
            return array
        return array.astype(np.dtype(self._asked).newbyteorder("="), copy=False)
