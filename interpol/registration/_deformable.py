"""Fits a deformation at one resolution."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from interpol import fields
from interpol._warping import affine_pull
from interpol.api import affine_grid, grid_pull, spline_coeff_nd
from interpol.io._image import Array, Geometry, apply_matrix, as_matrix
from interpol.primitives.points import sample
from interpol.registration import _compare
from interpol.registration._models import BSpline, Diffeomorphic
from interpol.registration._optimiser import Stage, minimise
from interpol.registration._pyramid import Pair
from interpol.registration._roughness import Penalty
from interpol.resize import resize

DEFORMABLE: dict[str, Callable[..., BSpline]] = {
    "bspline": BSpline,
    "diffeomorphic": functools.partial(Diffeomorphic, steps=4),
}

# The weights of the penalties beside local correlation, for lengths in a level's voxels.
_BENDING, _MEMBRANE = 0.5, 0.005
# A fit ends when its steps are shorter than this, in voxels, or after this many.
_TOLERANCE, _STEPS = 0.008, 40


class Deformation(NamedTuple):
    """The field that comes before the matrix."""

    model: BSpline
    geometry: Geometry  # Of the level that it is fitted at.
    weight: Tensor

    @classmethod
    def zero(cls, model: str, pair: Pair, spacing: float) -> "Deformation":
        geometry = pair.fixed.geometry
        steps = np.maximum(spacing * pair.size / geometry.spacing, 1).tolist()
        module = DEFORMABLE[model](geometry.shape, steps).to(pair.fixed.values)
        return cls(module, geometry, module.weight.detach())

    @property
    def lattice(self) -> Array:
        """From the index of a control point to its voxel."""
        spacing = np.array(self.model.spacing)
        return as_matrix(np.column_stack([np.diag(spacing), -spacing]))

    def like(self, other: "Deformation") -> "Deformation":
        """The same field, on the other's control grid and in its voxels."""
        ratio, shape = self.geometry.spacing / other.geometry.spacing, other.weight.shape[:-1]
        matrix = np.linalg.solve(np.diag([*ratio, 1]) @ self.lattice, other.lattice)
        options = self.weight.new_tensor(matrix), list(shape), 3, "replicate", True
        samples = affine_pull(self.weight.movedim(-1, 0), *options)
        control = spline_coeff_nd(samples, 3, "replicate", len(shape)).movedim(0, -1)
        return other._replace(weight=control.contiguous() * control.new_tensor(ratio))

    def places(self) -> Tensor:
        return affine_grid(self.weight.new_tensor(self.lattice), list(self.weight.shape[:-1]))

    def control(self) -> Tensor:
        return self.model._control(self.weight)

    def dense(self, geometry: Geometry) -> Tensor:
        """The displacement on any lattice with the same corners, in its voxels."""
        ratio = self.weight.new_tensor(self.geometry.spacing / geometry.spacing)
        return fields.from_bspline(self.control() * ratio, list(geometry.shape))

    def on_lattice(self, image: Tensor) -> Tensor:
        """An image that spans the fixed one, at the control points."""
        inner = resize(image, shape=[n - 2 for n in self.weight.shape[:-1]], antialias=True)
        return torch.nn.functional.pad(inner[None], [1, 1] * inner.dim(), "replicate")[0]

    def towards(self, weight: Tensor, share: Tensor) -> "Deformation":
        return self._replace(weight=self.weight.lerp(weight, share[..., None]))

    def misfit(self, pair: Pair, matrix: Array, control: Tensor | None = None) -> Tensor:
        """The landmarks' loss. `control` saves the work of `self.control()`."""
        assert pair.guide is not None
        control = self.control() if control is None else control
        voxels = control.new_tensor(self.geometry.to_voxels(pair.guide.fixed))
        points = apply_matrix(np.linalg.inv(self.lattice), voxels)
        voxels = voxels + sample(control.movedim(-1, 0), points, 3, "replicate", True).T
        mapped = apply_matrix(matrix @ self.geometry.matrix, voxels)
        return pair.guide.loss(mapped, pair.size, pair.voxels)


def pull(deformation: Deformation | None, pair: Pair, matrix: Array) -> _compare.Pull:
    """On any level, not only the one that the deformation was fitted at."""
    if deformation is None:
        return _compare.linear_pull(pair, matrix)
    to_moving = np.linalg.solve(pair.moving.geometry.matrix, matrix @ deformation.geometry.matrix)
    control = apply_matrix(to_moving, deformation.places() + deformation.control())
    grid = fields.from_bspline(control, list(pair.fixed.geometry.shape))
    return lambda image, order, bound: grid_pull(image, grid, order, bound, True)


def fit_deformable(
    pair: Pair, matrix: Array, start: Deformation, stage: Stage, stiffness: float
) -> tuple[Deformation, list[float]]:
    """Improves a deformation of this level."""
    values, module = _compare.coefficients(pair), start.model
    # Lengths are in this level's voxels, so coarse levels are the stiffer in millimetres.
    voxel = start.geometry.spacing / pair.size
    steps, units = (voxel * module.spacing).tolist(), values.new_tensor(voxel)
    to_moving, places = pair.voxel_matrix(matrix), start.places()
    overlap = _compare.overlap(pair, pull(start, pair, matrix))
    # A free field can fake a match in a window of 5 by 5 pixels, so a picture gets 7 by 7.
    compare = _compare.bound_loss(stage.loss, pair, overlap, radius=3 if len(steps) == 2 else 2)
    penalty = Penalty(steps, stiffness * _BENDING, stiffness * _MEMBRANE)

    def objective(x: Tensor) -> Tensor:
        control = module._control(x.movedim(0, -1) / units)
        # A spline reproduces an affine map, so that is applied to the few control points.
        grid = fields.from_bspline(apply_matrix(to_moving, places + control), module.shape)
        warped = grid_pull(values, grid, _compare.ORDER, "replicate", True)
        prior = penalty(x) + start.misfit(pair, matrix, control) if pair.guide else penalty(x)
        return compare(warped) + prior / _compare.gain(stage.loss)

    x = (start.weight * units).movedim(-1, 0).contiguous()
    options = stage.steps(pair, _STEPS), _TOLERANCE, 2.0, stage.report, penalty.preconditioner(x)
    x, losses = minimise(objective, x, *options)
    return start._replace(weight=x.movedim(0, -1) / units), losses
