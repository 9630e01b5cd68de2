"""What the replaced kernels share. Each takes the original's arguments, and may decline."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from interpol._dispatch.internals import binding, recording_again
from interpol._dispatch.primitive import values_unneeded

Kernel = Callable[..., Any]


class DeclinedError(Exception):
    """The call goes to the original, for the reason that the message gives."""


def need(condition: object, reason: str) -> None:
    if not condition:
        raise DeclinedError(reason)


def need_size(work: float, least: float) -> None:
    """The limits come from `python -m benchmarks accelerated_kernels`."""
    need(work >= least, "too small to gain")


def plain_floats(*tensors: Tensor) -> list[Tensor]:
    """The operands, detached. In half precision the peers round at other places than we do."""
    dtypes = {t.dtype for t in tensors}
    need(dtypes in ({torch.float32}, {torch.float64}), "not all float32, or all float64")
    need(not binding.needs_dispatcher(tensors), "under a transform or a mode")
    return [t.detach() for t in tensors]


def need_finite(tensor: Tensor, what: str) -> None:
    need(tensor.sum().isfinite(), f"{what} are not all finite")


def need_finite_image(image: Tensor, results: int, most: int) -> None:
    """The peers let NaN through a zero weight, and we do not.

    The check reads the whole image, which repays itself up to `most` values for each result.
    """
    need(image.numel() <= most * results, "too few samples of a large image to gain")
    need_finite(image, "the image's values")


def need_cotangent(cotangent: Tensor, operand: Tensor) -> None:
    plain_floats(cotangent, operand)
    need_finite(cotangent, "the gradient's values")


def gradients(
    f: Callable[..., Tensor], operands: Sequence[Tensor], wanted: Sequence[bool], cotangent: Tensor
) -> list[Any]:
    """None where not wanted. f must be linear in its one primitive's result."""
    with recording_again():
        leaves = [t.detach().requires_grad_(w) for t, w in zip(operands, wanted, strict=True)]
        with values_unneeded():
            out = f(*leaves)
        chosen = [t for t in leaves if t.requires_grad]
        found = iter(torch.autograd.grad(out, chosen, cotangent.detach()))
    return [next(found).detach() if want else None for want in wanted]
