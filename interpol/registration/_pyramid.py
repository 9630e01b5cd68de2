"""The images at each resolution."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from interpol.io._image import Geometry, as_matrix
from interpol.registration._inputs import Scan
from interpol.resize import resize

# A pyramid ends before the geometric mean of its sides falls under this.
_SMALLEST_SIDE = 11


class Pair(NamedTuple):
    fixed: Scan
    moving: Scan
    size: float  # Of a voxel, along the axes that are not coarser already.


def _shrunk(image: Tensor, shape: list[int]) -> Tensor:
    return resize(image, None, shape, "c", 2, False, "dct1", antialias=True)


def _filled(values: Tensor, mask: Tensor) -> Tensor:
    """Goes on smoothly where the mask is 0, so that its edge does not look like a feature."""
    shape = list(values.shape)
    half = [max((n + 1) // 2, min(n, 2)) for n in shape]
    if half == shape or bool(mask.all()):
        return values.where(mask > 0, (values * mask).sum() / mask.sum())
    weight = _shrunk(mask, half)
    coarse = _filled(_shrunk(values * mask, half) / weight.clamp(min=1e-20), weight)
    return values.where(mask > 0, resize(coarse, shape=shape))


def filled(scan: Scan) -> Scan:
    return scan if scan.mask is None else scan._replace(values=_filled(scan.values, scan.mask))


def _shape_at(geometry: Geometry, size: float) -> list[int]:
    pairs = zip(geometry.shape, geometry.spacing, strict=True)
    return [
        n if size < 1.2 * h else max(round((n - 1) * h / size) + 1, min(n, 4)) for n, h in pairs
    ]


def voxels_at(geometry: Geometry, size: float) -> int:
    return math.prod(_shape_at(geometry, size))


def reduced(scan: Scan, size: float) -> Scan:
    """With voxels no finer than `size`. The corner voxels stay in place."""
    old, shape = scan.geometry, _shape_at(scan.geometry, size)
    if tuple(shape) == old.shape:
        return scan
    step = np.subtract(old.shape, 1) / np.subtract(shape, 1)
    geometry = Geometry.from_matrix(shape, old.matrix @ as_matrix(np.diag([*step, 1])))
    mask = None if scan.mask is None else _shrunk(scan.mask, shape)
    return Scan(_shrunk(scan.values, shape), mask, geometry)


def voxel_sizes(fixed: Scan, shrink: float, levels: int | None) -> list[float]:
    """From coarse to fine, by factors of 2."""
    geometry = fixed.geometry
    sizes = [float(geometry.spacing.min()) * shrink]
    # A small mask leaves less to align.
    share = 1.0 if fixed.mask is None else math.sqrt(float(torch.mean(fixed.mask)))
    while len(sizes) < (levels or math.inf):
        voxels = share * voxels_at(geometry, 2 * sizes[-1])
        if levels is None and voxels < max(_SMALLEST_SIDE**geometry.ndim, 300):
            break
        sizes.append(2 * sizes[-1])
    return sizes[::-1]
