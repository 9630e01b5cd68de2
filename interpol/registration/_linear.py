"""Fits a linear model at one resolution."""

import math

import numpy as np
import torch
from torch import Tensor

from interpol._warping import affine_pull
from interpol.io._image import Array, Geometry, as_matrix
from interpol.registration import _compare
from interpol.registration._models import Affine, Rigid, Similarity, Translation
from interpol.registration._optimiser import Stage, minimise
from interpol.registration._pyramid import Pair, Pyramids
from interpol.registration._result import Level

# From the plainest to the most general.
LINEAR = {"translation": Translation, "rigid": Rigid, "similarity": Similarity, "affine": Affine}

# A fit ends when its steps are shorter than this, in voxels, or after this many.
_TOLERANCE, _STEPS = 0.0027, 60


def score(images: Pyramids, matrix: Array) -> tuple[float, float]:
    """A matrix's agreement over much of the fixed image's texture, and its least agreement alone.

    They are taken on the first two levels that are large enough to judge by.
    """
    total, least = 0.0, 1.0
    for size in images.sizes[len(images.coarse) - 1 :][:2]:
        pair = images.pair(size, matrix)
        gauge = _compare.Gauge(pair, pull := _compare.linear_pull(pair, matrix))
        agreement = gauge(gauge.warped(pull))
        total += agreement * gauge.textured * math.sqrt(float(gauge.weight.mean()))
        least = min(least, agreement)
    return total, least


def fit_linear(images: Pyramids, size: float, matrix: Array, stage: Stage) -> tuple[Array, Level]:
    """Improves a physical matrix. A very small level is not allowed to spoil it for larger ones."""
    pair = images.pair(size, matrix)
    fitted, losses = _fit(pair, matrix, stage, _TOLERANCE * (1 if size == images.sizes[-1] else 2))
    judged = size > images.coarse[-1] and stage.blind
    if judged and score(images, fitted)[0] < 0.9 * score(images, matrix)[0]:
        fitted = matrix
    return fitted, Level(stage.model, pair.fixed.geometry.shape, losses)


def _generators(model: str, geometry: Geometry) -> Tensor:
    """The derivative of a model's matrix in each parameter, in the geometry's voxels."""
    # The module works in an orthogonal frame, which the voxels of a sheared image are not.
    scale = np.linalg.qr(geometry.matrix[:-1, :-1])[1]
    shear, centre = scale / np.diag(scale)[:, None], np.subtract(geometry.shape, 1) / 2
    frame = torch.tensor(as_matrix(np.column_stack([shear, centre - shear @ centre])))
    module = LINEAR[model](geometry.shape, np.abs(np.diag(scale)).tolist()).double()
    steps = torch.eye(len(module.weight), dtype=torch.float64) / 1000
    ahead, behind = module.matrix(torch.stack([steps, -steps]))
    slopes = torch.nn.functional.pad((ahead - behind) * 500, (0, 0, 0, 1))
    return frame.inverse() @ slopes @ frame


def _inverse_hessian(generators: Tensor, values: Tensor) -> Tensor:
    """For an even texture with the image's contrast along each axis, to some scale."""
    shape = torch.tensor(values.shape[1:], dtype=torch.float64)
    centre = torch.cat([(shape - 1) / 2, shape.new_ones(1)])
    moments = centre[:, None] * centre + torch.cat([shape**2 / 12, shape.new_zeros(1)]).diag()
    slopes = torch.stack([values.diff(dim=d).square().mean() for d in range(1, values.dim())])
    slopes = slopes.to(shape) + 0.01 * float(slopes.max()) + 1e-12
    moves = generators[:-1]
    return torch.einsum("d,dik,ij,djl->kl", slopes, moves, moments, moves).inverse()


def _fit(pair: Pair, matrix: Array, stage: Stage, tolerance: float) -> tuple[Array, list[float]]:
    fixed, moving, values = pair.fixed.geometry, pair.moving.geometry, _compare.coefficients(pair)
    generators = _generators(stage.model, fixed).movedim(0, -1).contiguous()
    start = torch.tensor(pair.voxel_matrix(matrix)[:-1])
    overlap = _compare.overlap(pair, _compare.linear_pull(pair, matrix))
    compare = _compare.bound_loss(stage.loss, pair, overlap)

    def objective(weight: Tensor) -> Tensor:
        rows = start @ torch.linalg.matrix_exp(generators @ weight)
        options = list(fixed.shape), _compare.ORDER, "replicate", True
        loss = compare(affine_pull(values, rows.to(values), *options))
        if pair.guide is None:
            return loss
        points = torch.tensor(fixed.to_voxels(pair.guide.fixed))
        mapped = moving.to_physical(points @ rows[:, :-1].T + rows[:, -1])
        return loss + pair.guide.loss(mapped, pair.size, pair.voxels) / _compare.gain(stage.loss)

    solve = _inverse_hessian(generators, pair.fixed.values).matmul
    options = stage.steps(pair, _STEPS), tolerance, 1.0, stage.report, solve
    weight, losses = minimise(objective, generators.new_zeros(generators.shape[-1]), *options)
    change = as_matrix(torch.linalg.matrix_exp(generators @ weight))
    return matrix @ fixed.matrix @ change @ np.linalg.inv(fixed.matrix), losses
