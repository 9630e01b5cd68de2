"""The handling of inputs and results that the checks share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


class Noise:
    """Normal noise that repeats from run to run, and leaves torch's generator alone."""

    def __init__(self) -> None:
        self._generator = torch.Generator().manual_seed(0x1F2E3D)

    def like(self, x: Tensor) -> Tensor:
        noise = torch.randn(x.shape, dtype=x.dtype, device="cpu", generator=self._generator)
        return noise.to(x.device)


def as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, (list, tuple)) else (value,)


def varying(values: Sequence[Any]) -> list[int]:
    return [i for i, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad]


def differentiable(result: Any) -> list[Tensor]:
    outs = as_tuple(result)
    return [outs[i] for i in varying(outs)]


def replaced(inputs: Sequence[Any], new: dict[int, Tensor]) -> tuple[Any, ...]:
    """The inputs, with new leaves in some places."""
    return tuple(new[i].detach().requires_grad_() if i in new else x for i, x in enumerate(inputs))
