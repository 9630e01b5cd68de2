"""Compares the two images of a level: the loss to fit, and the agreement to judge by."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from interpol._warping import affine_pull
from interpol.api import spline_coeff_nd
from interpol.io._image import Array
from interpol.registration._losses import Bound, MeanSquaredError, MutualInformation
from interpol.registration._pyramid import Pair
from interpol.registration._windows import Windows

LossFunction = Callable[[Tensor, Tensor, Tensor | None], Tensor]
# Takes an image of the moving level to the fixed one, given the order and the bound.
Pull = Callable[[Tensor, int, str], Tensor]

# What brings each loss to about the curvature of local correlation.
LOSSES = {"lcc": 1.0, "mse": 10.0, "mi": 0.1}
# The lowest order whose slope is continuous. A linear pull also blurs more between voxels than on
# them, which draws a noisy image towards half-voxel shifts.
ORDER = 2


def coefficients(pair: Pair) -> Tensor:
    return spline_coeff_nd(pair.moving.values, ORDER, "replicate", pair.moving.geometry.ndim)


def linear_pull(pair: Pair, matrix: Array) -> Pull:
    rows, shape = pair.fixed.values.new_tensor(pair.voxel_matrix(matrix)), pair.fixed.geometry.shape
    return lambda image, order, bound: affine_pull(image, rows, list(shape), order, bound, True)


def overlap(pair: Pair, pull: Pull) -> Tensor:
    """The weight of each fixed voxel. It is held during a fit, so that the loss stays smooth."""
    moving = pair.moving
    inside = torch.ones_like(moving.values[0]) if moving.mask is None else moving.mask
    weight = pull(inside, 1, "zero")
    return weight if pair.fixed.mask is None else weight * pair.fixed.mask


def _operands(pair: Pair, weight: Tensor) -> tuple[Tensor, Tensor | None]:
    fixed = pair.fixed.values[None]
    return fixed, None if float(weight.min()) > 0.999 else weight.expand_as(fixed)


def _windows(pair: Pair, weight: Tensor, radius: int = 2) -> Windows:
    # A window is about as wide in millimetres along a thick axis as along the others.
    fine = np.minimum(pair.size / pair.fixed.geometry.spacing, 1)
    widths = [2 * max(round(radius * f), 1) + 1 for f in fine]
    # Flat windows of the fixed image count for little. The same floor under the warped one
    # would reward dragging edges into them.
    return Windows(*_operands(pair, weight), widths, [w // 2 for w in widths], (1e-6, 1e-4))


def bound_loss(loss: str | LossFunction, pair: Pair, weight: Tensor, radius: int = 2) -> Bound:
    """The loss as a function of the warped image. `radius` is that of local correlation."""
    if float(weight.sum()) < 1:
        raise ValueError("no overlap: no unmasked voxel of the fixed image lies in the moving one")
    fixed, mask = _operands(pair, weight)
    if not isinstance(loss, str):
        return lambda warped: loss(warped[None], fixed, mask)
    bound: Bound
    if loss == "lcc":
        bound = _windows(pair, weight, radius).quick_loss
    elif loss == "mi":
        bins = round(min(max(pair.voxels ** (1 / 3), 12), 48))
        bound = MutualInformation(bins, (-0.05, 1.05))._against(fixed, mask)
    else:
        bound = MeanSquaredError()._against(fixed, mask)
    return lambda warped: bound(warped[None])


def gain(loss: str | LossFunction) -> float:
    return LOSSES[loss] if isinstance(loss, str) else 1.0


class Gauge:
    """Measures the agreement: the mean squared correlation in the fixed image's textured windows.

    It runs from 0 to 1, and suits any contrast. Only the overlap under `pull` counts.
    """

    def __init__(self, pair: Pair, pull: Pull) -> None:
        self.pair, self.weight = pair, overlap(pair, pull)
        self.windows = windows = _windows(pair, self.weight)
        #: The share of the overlap that has texture.
        self.textured = max(float((windows.shares * windows.texture).sum()), 1e-6)

    def warped(self, pull: Pull) -> Tensor:
        return pull(self.pair.moving.values, 1, "replicate")[None]

    def __call__(self, warped: Tensor) -> float:
        return float((self.windows.squared(warped) * self.windows.shares).sum()) / self.textured
