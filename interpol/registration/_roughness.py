"""The penalty on a rough deformation, and the preconditioner that goes with it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

# The curvature of local correlation.
_CURVATURE = 0.05


class Penalty(NamedTuple):
    """The mean squared Laplacian and slope of control points ``(D, *n)``, in a level's voxels."""

    steps: list[float]  # Between control points, along each axis.
    bending: float
    membrane: float

    def __call__(self, control: Tensor) -> Tensor:
        return _Roughness.apply(control, self)

    def preconditioner(self, like: Tensor) -> Callable[[Tensor], Tensor]:
        """The inverse Hessian for an image with even texture, which cosines make diagonal."""
        bases, mass, laplacian = [], like.new_ones(()), like.new_zeros(())
        for n, step in zip(like.shape[1:], self.steps, strict=True):
            index = torch.arange(n, dtype=like.dtype, device=like.device)
            angle = index * (math.pi / n)
            bases.append(torch.nn.functional.normalize(torch.cos(angle[:, None] * (index + 0.5))))
            mass = mass[..., None] * torch.sinc(index / (2 * n)) ** 7
            laplacian = laplacian[..., None] + (2 - 2 * angle.cos()) / step**2
        gain = 1 / (_CURVATURE * mass + self.membrane * laplacian + self.bending * laplacian**2)

        def along_axes(field: Tensor, matrices: list[Tensor]) -> Tensor:
            for d, matrix in enumerate(matrices[:-1], 1):
                field = (matrix @ field.flatten(d + 1)).view(like.shape)
            return field @ matrices[-1].T

        transposes = [basis.T.contiguous() for basis in bases]
        return lambda gradient: along_axes(along_axes(gradient, bases).mul_(gain), transposes)


def _spread(total: Tensor, differences: Tensor, dim: int, scale: float) -> None:
    """Adds the adjoint of `diff`."""
    total.narrow(dim, 1, differences.shape[dim]).add_(differences, alpha=scale)
    total.narrow(dim, 0, differences.shape[dim]).sub_(differences, alpha=scale)


class _Roughness(torch.autograd.Function):
    """The gradient is written out, since autograd's takes five times as long."""

    @staticmethod
    def forward(ctx: Any, control: Tensor, penalty: Penalty) -> Tensor:
        axes = [(d, control.diff(dim=d), h**-2) for d, h in enumerate(penalty.steps, 1)]
        laplacian, gradient = torch.zeros_like(control), torch.zeros_like(control)
        for d, slope, scale in axes:
            laplacian.narrow(d, 1, slope.shape[d] - 1).add_(slope.diff(dim=d), alpha=scale)
        for d, slope, scale in axes:
            slope *= penalty.membrane
            _spread(slope, laplacian.narrow(d, 1, slope.shape[d] - 1), d, penalty.bending)
            _spread(gradient, slope, d, scale)
        ctx.save_for_backward(gradient)
        return (control * gradient).sum() / control[0].numel()  # The energy is quadratic.

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        (gradient,) = ctx.saved_tensors
        return gradient * (2 * cotangent / gradient[0].numel()), None
