"""Tells a plain eager call from one that a graph or a transform records."""

import sys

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
        # make_fx, as in torch.func.linearize, records plain tensors. Importing it is slow.
        fx = sys.modules.get("torch.fx.experimental.proxy_tensor")
        if fx is not None and fx.get_proxy_mode() is not None:
            return False
        return torch.func.debug_unwrap(tensor) is tensor  # vmap and its like hide them


def has_derivative(tensor: Tensor) -> bool:
    """Whether autograd follows this tensor, in either mode."""
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
