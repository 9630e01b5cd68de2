"""Tells a plain eager call from one that a graph or a transform records."""

import torch
from torch import Tensor


def is_captured() -> bool:
    """Whether a graph is being recorded, which cannot branch on a tensor's values."""
    if torch.jit.is_scripting():
        return False
    else:
        return torch.compiler.is_compiling() or torch.jit.is_tracing()


def is_readable(tensor: Tensor) -> bool:
    """Whether Python may look at the values: it stalls no GPU, and breaks no graph."""
    if torch.jit.is_scripting():
        return tensor.is_cpu
    else:
        if is_captured() or not tensor.is_cpu or type(tensor) is not Tensor:
            return False
        return torch.func.debug_unwrap(tensor) is tensor  # vmap and its like hide them
