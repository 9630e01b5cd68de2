"""Inverts a field by Newton's method, point by point."""

import itertools
import math

import torch
from torch import Tensor

from interpol.api import grid_grad, identity_grid
from interpol.fields._maps import as_channels, field_shape, transform_points

_ITERATIONS, _CHUNK = 60, 1 << 18


def fit_affine(displacement: Tensor) -> Tensor:
    """The (D, D + 1) float64 matrix that is closest to one field's map, by least squares."""
    shape, ndim = displacement.shape[:-1], displacement.shape[-1]
    matrix = torch.eye(ndim, ndim + 1, dtype=torch.float64, device=displacement.device)
    # On a lattice the centred coordinates are orthogonal, so each slope is fitted alone.
    for d, n in enumerate(shape):
        profile = displacement.movedim(d, 0).reshape(n, -1, ndim).nan_to_num().mean(1).double()
        x = torch.arange(n, dtype=torch.float64, device=matrix.device) - (n - 1) / 2
        slope = x @ profile / x.square().sum().clamp(min=0.5)
        matrix[:, d] += slope
        matrix[:, ndim] += profile.mean(0) / ndim - slope * (n - 1) / 2
    return matrix


def _newton_step(field: Tensor, linear: Tensor, x: Tensor, residual: Tensor) -> Tensor:
    ndim = x.shape[-1]
    grid = x.reshape(-1, *[1] * (ndim - 1), ndim)
    slopes = grid_grad(as_channels(field), grid, 1, "replicate", True).reshape(ndim, -1, ndim)
    jacobian = linear + slopes.movedim(0, 1)
    singular = ~(torch.linalg.det(jacobian.detach()).abs() > 1e-9)
    return torch.linalg.solve(torch.where(singular[:, None, None], linear, jacobian), residual)


def _residual(field: Tensor, linear: Tensor, x: Tensor, targets: Tensor) -> Tensor:
    return transform_points(field, x) - x + (x[:, None] * linear).sum(-1) - targets


def solve(field: Tensor, linear: Tensor, targets: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
    """The points x, (P, D), where ``linear @ x + field[x]`` is closest to targets, and how far."""
    tolerance = 4 * torch.finfo(start.dtype).eps * max(field.shape)
    points = start.clone()
    residuals = _residual(field, linear, points, targets)
    for active in torch.arange(len(points), device=points.device).split(_CHUNK):
        length = points.new_ones(len(active), 1)
        for _ in range(_ITERATIONS):
            going = (residuals[active].norm(dim=-1) > tolerance) & (length[:, 0] > 1e-3)
            active, length = active[going], length[going]
            if not len(active):
                break
            x, residual = points[active], residuals[active]
            trial = x - length * _newton_step(field, linear, x, residual)
            after = _residual(field, linear, trial, targets[active])
            better = after.norm(dim=-1, keepdim=True) < residual.norm(dim=-1, keepdim=True)
            points[active] = torch.where(better, trial, x)
            residuals[active] = torch.where(better, after, residual)
            length = torch.where(better, (2 * length).clamp(max=1), length / 3)
    return points, residuals.norm(dim=-1)


def _invert_one(field: Tensor, targets: Tensor) -> Tensor:
    ndim, known = field.shape[-1], field.detach()
    identity = torch.eye(ndim, dtype=field.dtype, device=field.device)
    fitted = fit_affine(known)
    start = (targets - fitted[:, ndim]) @ torch.linalg.pinv(fitted[:, :ndim]).T
    x, error = solve(known, identity, targets, start.to(field.dtype))
    if field.requires_grad or torch.autograd.forward_ad.unpack_dual(field).tangent is not None:
        # Steps of length zero, for their derivatives: two make those exact to third order.
        for _ in range(2):
            residual = _residual(field, identity, x, targets)
            x = x - _newton_step(field, identity, x, residual - residual.detach())
    return torch.where(error.isnan()[:, None], math.nan, x - targets)


def invert(displacement: Tensor, shape: list[int] | None = None) -> Tensor:
    """The field ``v`` for which ``compose(displacement, v)`` is zero.

    ``shape`` is the result's spatial shape, and the field's own by default. Where the field
    folds there is no inverse, and the result is a point that maps nearby.

    >>> invert(torch.tensor([[0.0], [1.0], [2.0]])).flatten()
    tensor([ 0.0000, -0.5000, -1.0000])
    """
    own = field_shape("invert", "displacement", displacement)
    shape, ndim = own if shape is None else list(shape), len(own)
    if len(shape) != ndim:
        raise ValueError(f"invert: shape must have {ndim} sizes, got {shape}")
    field = displacement.float() if displacement.element_size() < 4 else displacement
    targets, batch = identity_grid(shape, field.dtype, field.device), field.shape[: -ndim - 1]
    items = itertools.product(*map(range, batch))
    inverses = [_invert_one(field[item], targets.reshape(-1, ndim)) for item in items]
    stacked = torch.stack(inverses) if inverses else field.new_empty(0)
    return stacked.reshape(*batch, *shape, ndim).to(displacement.dtype)
