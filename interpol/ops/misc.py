"""Small layers that detectors use, at torchvision's import path."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

__all__ = ["FrozenBatchNorm2d", "new_empty_tensor"]


def new_empty_tensor(x: Tensor, shape: list[int]) -> Tensor:
    """An uninitialised tensor of that shape, with the dtype and device of x."""
    return x.new_empty(shape)


class FrozenBatchNorm2d(nn.Module):
    """``BatchNorm2d`` with fixed statistics, weight and bias, which are all buffers.

    ``n`` is a deprecated name of ``num_features``.
    """

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self, num_features: int | None = None, eps: float = 1e-5, n: int | None = None
    ) -> None:
        super().__init__()
        if n is not None:
            message = "FrozenBatchNorm2d: `n` is deprecated; use `num_features`"
            warnings.warn(message, DeprecationWarning, stacklevel=2)
            num_features = n
        if num_features is None:
            raise TypeError("FrozenBatchNorm2d: num_features is required")
        self.eps = eps
        for name, value in (
            ("weight", 1.0),
            ("bias", 0.0),
            ("running_mean", 0.0),
            ("running_var", 1.0),
        ):
            self.register_buffer(name, torch.full([num_features], value))

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        state_dict.pop(prefix + "num_batches_tracked", None)  # torch passes a copy
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def forward(self, x: Tensor) -> Tensor:
        scale = self.weight * (self.running_var + self.eps).rsqrt()
        shift = self.bias - self.running_mean * scale
        return x * scale.view(1, -1, 1, 1) + shift.view(1, -1, 1, 1)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, eps={self.eps}"
