"""Fits one model at one resolution."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from interpol import fields
from interpol._warping import affine_pull
from interpol.api import affine_grid, grid_pull, spline_coeff_nd
from interpol.io._image import Array, Geometry, apply_matrix, as_matrix
from interpol.registration._losses import (
    Bound,
    LocalCorrelation,
    Loss,
    MeanSquaredError,
    MutualInformation,
)
from interpol.registration._models import Affine, BSpline, Diffeomorphic, Rigid
from interpol.registration._optimiser import minimise
from interpol.registration._pyramid import Pair

LossFunction = Callable[[Tensor, Tensor, Tensor | None], Tensor]
Report = Callable[[float], None]

LINEAR = {"rigid": Rigid, "affine": Affine}
DEFORMABLE = {"bspline": BSpline, "diffeomorphic": Diffeomorphic}
LOSSES = ("lcc", "mse", "mi")

# The lowest order whose slope is continuous. A linear pull also blurs more between voxels than on
# them, which draws a noisy image towards half-voxel shifts.
_ORDER = 2
# The weights of the penalties beside local correlation, for lengths in a level's voxels.
_BENDING, _MEMBRANE = 0.5, 0.005
# What brings each loss to about the curvature of local correlation, and that curvature.
_GAINS, _CURVATURE = {"lcc": 1.0, "mse": 10.0, "mi": 0.1}, 0.05
# A fit ends when its steps are shorter than this, in voxels.
_TOLERANCE = 0.008


class Deformation(NamedTuple):
    model: BSpline
    geometry: Geometry  # Of the level that it was fitted at.


def _tensor(matrix: Array, like: Tensor) -> Tensor:
    return torch.tensor(matrix[:-1], dtype=like.dtype, device=like.device)


def _overlap(pair: Pair, pull: Callable[[Tensor], Tensor]) -> Tensor:
    """The weight of each fixed voxel. It is held during a fit, so that the loss stays smooth."""
    moving = pair.moving
    weight = pull(torch.ones_like(moving.values) if moving.mask is None else moving.mask)
    return weight if pair.fixed.mask is None else weight * pair.fixed.mask


def linear_overlap(pair: Pair, matrix: Array) -> Tensor:
    fixed, moving = pair.fixed.geometry, pair.moving.geometry
    rows = _tensor(np.linalg.solve(moving.matrix, matrix @ fixed.matrix), pair.fixed.values)
    return _overlap(
        pair, lambda image: affine_pull(image, rows, list(fixed.shape), 1, "zero", True)
    )


def _named_loss(name: str, pair: Pair) -> Loss:
    if name == "lcc":
        # A window is about as wide in millimetres along a thick axis as along the others.
        fine = np.minimum(pair.size / pair.fixed.geometry.spacing, 1)
        windows = [2 * max(round(2 * f), 1) + 1 for f in fine]
        # Flat windows of the fixed image count for little. The same floor under the warped one
        # would reward dragging edges into them.
        return LocalCorrelation(windows, [w // 2 for w in windows], (1e-6, 1e-4))
    if name == "mi":
        bins = round(min(max(pair.fixed.values.numel() ** (1 / 3), 12), 48))
        return MutualInformation(bins, (-0.05, 1.05))
    return MeanSquaredError()


def _bound_loss(loss: str | LossFunction, pair: Pair, weight: Tensor) -> Bound:
    if float(weight.sum()) < 1:
        raise ValueError("no overlap: no unmasked voxel of the fixed image lies in the moving one")
    fixed = pair.fixed.values[None, None]
    mask = None if float(weight.min()) > 0.999 else weight[None, None]
    if isinstance(loss, str):
        bound = _named_loss(loss, pair)._against(fixed, mask)
        return lambda warped: bound(warped[None, None])
    return lambda warped: loss(warped[None, None], fixed, mask)


def _coefficients(pair: Pair) -> Tensor:
    return spline_coeff_nd(pair.moving.values, _ORDER, "replicate")


def fit_linear(
    pair: Pair, matrix: Array, model: str, loss: str | LossFunction, iterations: int, report: Report
) -> tuple[Array, list[float]]:
    """Improves a physical matrix."""
    fixed, moving, values = pair.fixed.geometry, pair.moving.geometry, _coefficients(pair)
    # The module works in an orthogonal frame, which the voxels of a sheared image are not.
    turn, scale = np.linalg.qr(fixed.matrix[:-1, :-1])
    centre = np.subtract(fixed.shape, 1) / 2
    axes = turn * np.diag(scale)
    frame = as_matrix(np.column_stack([axes, fixed.to_physical(centre) - axes @ centre]))
    module = LINEAR[model](fixed.shape, np.abs(np.diag(scale)).tolist()).double()
    before = torch.tensor(np.linalg.solve(frame, fixed.matrix))
    after = torch.tensor(np.linalg.solve(moving.matrix, matrix @ frame))
    compare = _bound_loss(loss, pair, linear_overlap(pair, matrix))

    def objective(weight: Tensor) -> Tensor:
        rows = (after[:, :-1] @ module.matrix(weight) @ before)[:-1] + after[:-1, -1:] * before[-1]
        return compare(
            affine_pull(values, rows.to(values), list(fixed.shape), _ORDER, "replicate", True)
        )

    weight, losses = minimise(
        objective, module.weight.detach(), iterations, _TOLERANCE / 3, 1.0, report
    )
    return matrix @ frame @ as_matrix(module.matrix(weight)) @ np.linalg.inv(frame), losses


def _control_matrix(deformation: Deformation) -> Array:
    """From the index of a control point to its voxel."""
    spacing = np.array(deformation.model.spacing)
    return as_matrix(np.column_stack([np.diag(spacing), -spacing]))


def _refined(old: Deformation, new: Deformation) -> Tensor:
    """The old parameters, on the new control grid and in the new voxels."""
    ratio = old.geometry.spacing / new.geometry.spacing
    weight = old.model.weight.detach()
    matrix = np.linalg.solve(np.diag([*ratio, 1]) @ _control_matrix(old), _control_matrix(new))
    shape = list(new.model.weight.shape[:-1])
    samples = affine_pull(
        weight.movedim(-1, 0), _tensor(matrix, weight), shape, 3, "replicate", True
    )
    control = spline_coeff_nd(samples, 3, "replicate", len(shape))
    return control.movedim(0, -1).contiguous() * weight.new_tensor(ratio)


def _preconditioner(
    like: Tensor, steps: list[float], bending: float, membrane: float
) -> Callable[[Tensor], Tensor]:
    """The inverse Hessian for an image with even texture, which cosines make diagonal."""
    bases, mass, laplacian = [], like.new_ones(()), like.new_zeros(())
    for n, step in zip(like.shape[:-1], steps, strict=True):
        index = torch.arange(n, dtype=like.dtype, device=like.device)
        angle = index * (math.pi / n)
        bases.append(torch.nn.functional.normalize(torch.cos(angle[:, None] * (index + 0.5))))
        mass = mass[..., None] * torch.sinc(index / (2 * n)) ** 7
        laplacian = laplacian[..., None] + (2 - 2 * angle.cos()) / step**2
    gain = 1 / (_CURVATURE * mass + membrane * laplacian + bending * laplacian**2)

    def solve(gradient: Tensor) -> Tensor:
        # Each product moves an axis from one end to the other.
        for basis in bases:
            gradient = torch.tensordot(gradient, basis, ([0], [1]))
        gradient = gradient * gain
        for basis in reversed(bases):
            gradient = torch.tensordot(basis, gradient, ([0], [-1]))
        return gradient

    return solve


def fit_deformable(
    pair: Pair,
    matrix: Array,
    previous: Deformation | None,
    model: str,
    loss: str | LossFunction,
    spacing: float,
    smoothness: float,
    iterations: int,
    report: Report,
) -> tuple[Deformation, list[float]]:
    """Fits the field that comes before a physical matrix."""
    fixed, values = pair.fixed.geometry, _coefficients(pair)
    # Lengths are in this level's voxels, so coarse levels are the stiffer in millimetres.
    voxel = fixed.spacing / pair.size
    module = DEFORMABLE[model](fixed.shape, np.maximum(spacing / voxel, 1).tolist()).to(values)
    result = Deformation(module, fixed)
    start = module.weight.detach() if previous is None else _refined(previous, result)
    steps, units = (voxel * module.spacing).tolist(), values.new_tensor(voxel)
    to_moving = np.linalg.solve(pair.moving.geometry.matrix, matrix @ fixed.matrix)
    places = affine_grid(_tensor(_control_matrix(result), values), list(start.shape[:-1]))

    def grid(weight: Tensor) -> Tensor:
        # A spline reproduces an affine map, so that is applied to the few control points.
        control = apply_matrix(to_moving, places + module._control(weight))
        return fields.from_bspline(control, module.shape)

    overlap = _overlap(pair, lambda image: grid_pull(image, grid(start), 1, "zero", True))
    compare = _bound_loss(loss, pair, overlap)
    bending, membrane = smoothness * _BENDING, smoothness * _MEMBRANE
    gain = _GAINS[loss] if isinstance(loss, str) else 1.0

    def objective(x: Tensor) -> Tensor:
        cells = x / values.new_tensor(steps)
        roughness = bending * fields.bending_energy(cells, steps)
        roughness = roughness + membrane * fields.membrane_energy(cells, steps)
        warped = grid_pull(values, grid(x / units), _ORDER, "replicate", True)
        return compare(warped) + roughness / gain

    solve = _preconditioner(start, steps, bending, membrane)
    x, losses = minimise(objective, start * units, iterations, _TOLERANCE, 2.0, report, solve)
    module.weight.data = x / units
    return result, losses


def dense(deformation: Deformation, geometry: Geometry) -> Tensor:
    """The displacement on a finer lattice with the same corners, in its voxels."""
    model = deformation.model
    control = model._control(model.weight.detach())
    ratio = control.new_tensor(deformation.geometry.spacing / geometry.spacing)
    return fields.from_bspline(control * ratio, list(geometry.shape))


def agreement(pair: Pair, matrix: Array) -> float:
    """The mean local correlation, times the square root of the overlap. It suits any contrast."""
    fixed, moving, weight = pair.fixed, pair.moving, linear_overlap(pair, matrix)
    if float(weight.sum()) < 1:
        return 0.0
    rows = np.linalg.solve(moving.geometry.matrix, matrix @ fixed.geometry.matrix)
    warped = affine_pull(
        moving.values, _tensor(rows, weight), list(weight.shape), 1, "replicate", True
    )
    return (1 - float(_bound_loss("lcc", pair, weight)(warped))) * math.sqrt(float(weight.mean()))
