"""The images at each resolution."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from interpol.io._image import Array, Geometry, as_matrix
from interpol.registration._inputs import Scan
from interpol.registration._landmarks import Guide
from interpol.resize import resize

# A pyramid ends before the geometric mean of its sides falls under this.
_SMALLEST_SIDE = 11
# A level with fewer voxels cannot tell a true match from a false one.
FEW_VOXELS = 2000


class Pair(NamedTuple):
    """What there is to align at one level."""

    fixed: Scan
    moving: Scan
    size: float  # Of a voxel, along the axes that are not coarser already.
    guide: Guide | None

    @property
    def voxels(self) -> int:
        return math.prod(self.fixed.geometry.shape)

    def voxel_matrix(self, matrix: Array) -> Array:
        """A physical matrix, from voxels of fixed to voxels of moving."""
        return np.linalg.solve(self.moving.geometry.matrix, matrix @ self.fixed.geometry.matrix)


def _shrunk(image: Tensor, shape: list[int]) -> Tensor:
    return resize(image, None, shape, "c", 2, False, "dct1", antialias=True)


def _filled(values: Tensor, mask: Tensor) -> Tensor:
    """Goes on smoothly where the mask is 0, so that its edge does not look like a feature."""
    shape = list(mask.shape)
    half = [max((n + 1) // 2, min(n, 2)) for n in shape]
    if half == shape or bool(mask.all()):
        mean = (values * mask).sum(list(range(1, values.dim())), keepdim=True) / mask.sum()
        return values.where(mask > 0, mean)
    weight = _shrunk(mask, half)
    coarse = _filled(_shrunk(values * mask, half) / weight.clamp(min=1e-20), weight)
    return values.where(mask > 0, resize(coarse, shape=shape))


def _shape_at(geometry: Geometry, size: float) -> list[int]:
    pairs = zip(geometry.shape, geometry.spacing, strict=True)
    return [
        n if size < 1.2 * h else max(round((n - 1) * h / size) + 1, min(n, 4)) for n, h in pairs
    ]


def voxels_at(geometry: Geometry, size: float) -> int:
    return math.prod(_shape_at(geometry, size))


class Pyramid:
    """One image, at the resolutions that have been asked for."""

    def __init__(self, scan: Scan) -> None:
        if scan.mask is not None:
            scan = scan._replace(values=_filled(scan.values, scan.mask))
        self.full = scan
        self._levels = {scan.geometry.shape: scan}

    def at(self, size: float) -> Scan:
        """With voxels no finer than `size`. The corner voxels stay in place."""
        (values, mask, old), shape = self.full, _shape_at(self.full.geometry, size)
        if tuple(shape) not in self._levels:
            step = np.subtract(old.shape, 1) / np.subtract(shape, 1)
            geometry = Geometry.from_matrix(shape, old.matrix @ as_matrix(np.diag([*step, 1])))
            mask = None if mask is None else _shrunk(mask, shape)
            self._levels[geometry.shape] = Scan(_shrunk(values, shape), mask, geometry)
        return self._levels[tuple(shape)]


class Pyramids(NamedTuple):
    fixed: Pyramid
    moving: Pyramid
    sizes: list[float]  # Of each level's voxels, from coarse to fine.
    guide: Guide | None = None

    def pair(self, size: float, matrix: Array) -> Pair:
        """Both images equally sharp, also where the matrix changes the scale."""
        scale = math.log2(abs(np.linalg.det(matrix))) / (len(matrix) - 1)
        moving = self.moving.at(size * 2 ** (round(2 * scale) / 2))
        return Pair(self.fixed.at(size), moving, size, self.guide)

    def voxels(self, size: float) -> int:
        return voxels_at(self.fixed.full.geometry, size)

    @property
    def coarse(self) -> list[float]:
        """The levels up to the first that can judge a start."""
        return self.sizes[: 1 + sum(self.voxels(size) < FEW_VOXELS for size in self.sizes)]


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
