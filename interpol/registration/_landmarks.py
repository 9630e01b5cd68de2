"""Pairs of landmarks that guide a registration: the start that they give, and their loss."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from interpol.io._image import Array, as_matrix


class Guide(NamedTuple):
    fixed: Array  # (P, D), physical
    moving: Array
    weight: float

    def loss(self, mapped: Tensor, size: float, voxels: int) -> Tensor:
        """For the fixed points, mapped to the moving space, on a level of these voxels.

        A landmark pulls about as hard as one window of the images, however far off it is. So
        landmarks lead at coarse levels, and a misplaced one is outvoted at fine ones.
        """
        squares = ((mapped - mapped.new_tensor(self.moving)) / size).square().sum(-1)
        return ((1 + squares).sqrt() - 1).sum() * (self.weight * 4 ** mapped.shape[-1] / voxels)

    def start(self, model: str, mirror: bool) -> Array:
        """The closest matrix of a linear model, or of a plainer one if the points are too few."""
        centres = self.fixed.mean(0), self.moving.mean(0)
        source, target = self.fixed - centres[0], self.moving - centres[1]
        ndim, extents = source.shape[1], np.linalg.svd(source, compute_uv=False)
        # Points that are nearly in a line or a plane say little about the directions across it.
        rank = int((extents > 0.05 * extents[0]).sum())
        linear: Array = np.eye(ndim)
        if model != "translation" and rank and target.any():
            # The small diagonal picks the least turn where several fit equally.
            product = target.T @ source
            u, s, vt = np.linalg.svd(product + 1e-6 * np.abs(product).max() * linear)
            if np.linalg.det(u @ vt) < 0 and not (mirror and rank == ndim):
                u[:, -1], s[-1] = -u[:, -1], -s[-1]
            linear = u @ vt * (1 if model == "rigid" else s.sum() / np.square(source).sum())
        if model == "affine" and rank == ndim:
            general = np.linalg.lstsq(source, target, rcond=None)[0].T
            linear = general if np.linalg.det(general) / np.linalg.det(linear) > 0.1 else linear
        return as_matrix(np.column_stack([linear, centres[1] - linear @ centres[0]]))
