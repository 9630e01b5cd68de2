"""Judges a finished registration."""

import math

import numpy as np
from torch import Tensor

from interpol.io._image import Array
from interpol.registration._compare import Gauge, linear_pull
from interpol.registration._deformable import Deformation, pull
from interpol.registration._pyramid import Pyramids
from interpol.registration._result import Quality

# Unrelated pictures beat chance by less than this, and this over the root of the windows' count.
_LUCK, _NOISE = 0.05, 3.2
# They beat it by less than this after a deformable fit.
_FITTED_LUCK = 1.0
_LEAST_OVERLAP, _MOST_STRETCH = 0.25, 3.0


def _beats_chance(gauge: Gauge, warped: Tensor, luck: float) -> bool:
    """Whether the images agree better than they do when one window out of place."""
    widths = list(gauge.windows.widths)
    chance = gauge(warped.roll(widths, list(range(2, warped.dim()))))
    count = gauge.textured * float(gauge.weight.sum()) / math.prod(widths)
    gain = math.log((1.001 - min(chance, 1)) / (1.001 - min(gauge(warped), 1)))
    return gain > luck + _NOISE / math.sqrt(count + 1e-6)


def _related(images: Pyramids, matrix: Array) -> bool:
    """A matrix has too few parameters to fake a match. One level that shows it is enough."""
    for size in images.sizes:
        pair = images.pair(size, matrix)
        gauge = Gauge(pair, linear := linear_pull(pair, matrix))
        if _beats_chance(gauge, gauge.warped(linear), _LUCK):
            return True
    return False


def assess(
    images: Pyramids,
    matrix: Array,
    deformation: Deformation | None,
    jacobian: Tensor,
    mirror: Array | None,
) -> Quality:
    """`mirror` is a matrix that was not allowed, and would have fitted clearly better."""
    identity, agreements = np.eye(len(matrix)), []
    steps = [(identity, None), (matrix, None), (matrix, deformation)]
    for step, field in steps[: 2 if deformation is None else 3]:
        pair = images.pair(images.sizes[-1], step)
        gauge = Gauge(pair, warp := pull(field, pair, step))
        agreements.append(gauge(warped := gauge.warped(warp)))

    volumes = [
        float(scan.values[0].numel() if scan.mask is None else scan.mask.sum())
        * abs(np.linalg.det(scan.geometry.matrix))
        for scan in (pair.fixed, pair.moving)
    ]
    shared = float(gauge.weight.sum()) * abs(np.linalg.det(pair.fixed.geometry.matrix))
    overlap = min(float(shared / min(volumes[0], volumes[1] / abs(np.linalg.det(matrix)))), 1.0)
    stretch, folds = np.linalg.cond(matrix[:-1, :-1]), int((jacobian <= 0).sum())
    related = _beats_chance(gauge, warped, _FITTED_LUCK) or _related(images, matrix)
    mirrored = mirror is not None and _related(images, mirror)
    doubts = {
        "a mirror image would fit clearly better, which mirror=True or --mirror allows": mirrored,
        "the images agree little better than by chance": not related,
        f"only {overlap:.0%} of the smaller image overlaps the other": overlap < _LEAST_OVERLAP,
        f"one axis is stretched {stretch:.1f} times as much as another": stretch > _MOST_STRETCH,
        f"the field folds at {folds} voxels; more smoothness helps": folds > 0,
    }
    reason = "; ".join(doubt for doubt, holds in doubts.items() if holds)
    extremes = float(jacobian.min()), float(jacobian.max())
    before, linear, final = (agreements[i] for i in (0, 1, -1))
    return Quality(before, linear, final, overlap, extremes, bool(reason), reason)
