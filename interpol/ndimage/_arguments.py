"""SciPy's arguments: geometry as tensors, and the `output`."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interpol._core.arrays import to_tensor, torch_dtype
from interpol._core.types import constants, integer_range, is_level, narrowed, uncast, widest
from interpol._dispatch.capture import is_captured

# The entries of a homogeneous matrix in 4-d.
_FEW = 25


def to_floats(value: Any, argument: str, like: Tensor) -> Tensor:
    """Geometry as a float64 tensor beside the image. Tensors in a list keep their gradients."""
    if isinstance(value, (list, tuple)) and any(
        isinstance(v, (Tensor, list, tuple)) for v in value[:8]
    ):
        return torch.stack([to_floats(v, argument, like) for v in value])
    if isinstance(value, (int, float, list, tuple)):
        tensor = torch.tensor(value, dtype=widest(like), device="cpu")
    else:
        tensor = to_tensor(value, argument)
    if tensor.is_complex():
        raise TypeError(f"{argument} must be real, got {tensor.dtype}")
    if not (like.is_cpu or isinstance(value, Tensor) or is_captured()) and tensor.numel() <= _FEW:
        return constants(tensor.flatten().tolist(), widest(like), like.device).view(tensor.shape)
    return tensor.to(like.device, widest(like))


class Output:
    """Where a result goes, and in what type. It is checked before any work is done."""

    def __init__(self, output: Any, input: Any, image: Tensor, shape: Sequence[int]) -> None:
        self._numpy = not isinstance(input, Tensor)
        self._array: Any = output if isinstance(output, (np.ndarray, Tensor)) else None
        if output is None:
            output = np.asarray(input).dtype if self._numpy else uncast(image)
        self._asked = output if self._array is None else self._array.dtype
        self.dtype = torch_dtype(self._asked)
        if self._array is not None and tuple(self._array.shape) != tuple(shape):
            raise RuntimeError(
                f"output must have shape {tuple(shape)}, got {tuple(self._array.shape)}"
            )
        if isinstance(self._array, np.ndarray) and not self._array.flags.writeable:
            raise ValueError("output is read-only")
        if image.is_complex() and not self.dtype.is_complex:
            if self._array is not None:
                raise RuntimeError(f"output must be complex, like the input, got {self._asked}")
            warnings.warn("output is made complex, like the input", stacklevel=5)
            self._asked = self.dtype = torch.promote_types(self.dtype, torch.complex64)

    def working_dtype(self, image: Tensor) -> torch.dtype:
        """float64, as in SciPy, unless both input and result are narrower floats."""
        narrow = (torch.float32, torch.float16, torch.bfloat16, torch.complex64)
        return torch.float32 if image.dtype in narrow and self.dtype in narrow else widest(image)

    def takes_levels(self, image: Tensor, cval: Any) -> bool:
        """Whether the kernels can read the image as it is, and round into the result's type."""
        low, high = integer_range(self.dtype)
        return (
            is_level(image.dtype) and is_level(self.dtype) and low <= cval <= high and cval % 1 == 0
        )

    def finish(self, values: Tensor) -> Any:
        if self.dtype.is_floating_point or self.dtype.is_complex or values.dtype == self.dtype:
            values = values.to(self.dtype)
        else:
            values = narrowed(values.to(widest(values)), self.dtype)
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
