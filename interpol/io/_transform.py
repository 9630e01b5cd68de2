"""A map of physical space, with ITK's meaning."""

import copy
import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from interpol._core import codes
from interpol.api import affine_grid
from interpol.fields._inverse import fit_affine, solve
from interpol.io._image import (
    Array,
    Geometry,
    Image,
    apply_matrix,
    as_matrix,
    is_singular,
    map_points,
)
from interpol.primitives.points import sample


class ControlGrid(Image):
    """The coefficients of a B-spline field."""

    order = 3

    def __init__(self, data: Any, geometry: Geometry, order: int = 3) -> None:
        super().__init__(data, geometry)
        if order not in (1, 2, 3):
            raise ValueError(f"a B-spline's order must be 1, 2 or 3, got {order}")
        self.order = order

    @property
    def margin(self) -> float:
        """As in ITK, the spline counts only this far inside the grid, where it has all its taps."""
        return (self.order - 1) / 2


def voxel_options(order: int) -> dict[str, Any]:
    """Options of `sample` that follow ITK: out to the last voxel's edge, with ties rounded up."""
    bound = codes.DCT1 if order > 1 else codes.REPLICATE
    return {"interpolation": order, "bound": bound, "margin": 0.5, "ties": "up"}


def _vectors_at(field: Image, voxels: Tensor) -> Tensor:
    """The (P, D) vectors of a field, which are 0 outside it."""
    order = field.order if isinstance(field, ControlGrid) else 1
    data = field.data.to(voxels.device)
    vectors = sample(data, voxels, dtype=voxels.dtype, **voxel_options(order)).T
    if isinstance(field, ControlGrid):
        first = field.margin - 1e-4
        inside = (voxels > first) & (voxels < voxels.new_tensor(field.shape) - 1 - first)
        vectors = torch.where(inside.all(-1, keepdim=True), vectors, 0)
    return vectors


def _linear_part(matrix: Array) -> Array:
    return as_matrix(np.column_stack([matrix[:-1, :-1], np.zeros(len(matrix) - 1)]))


def mapped_field(field: Image, matrix: Array, geometry: Geometry) -> Image:
    """A field of the same kind on `geometry`, whose vectors the matrix has turned and scaled."""
    result = copy.copy(field)
    vectors = apply_matrix(_linear_part(matrix), field.data.movedim(0, -1))
    result.data, result.geometry = vectors.movedim(-1, 0).contiguous(), geometry
    return result


def field_in_voxels(field: Image) -> Tensor:
    """A physical field (D, *shape) as (*shape, D), in its own voxels."""
    to_voxels = _linear_part(np.linalg.inv(field.geometry.matrix))
    return apply_matrix(to_voxels, field.data.movedim(0, -1))


def physical_field(displacement: Tensor, geometry: Geometry) -> Image:
    """The inverse of `field_in_voxels`."""
    vectors = apply_matrix(_linear_part(geometry.matrix), displacement)
    return Image(vectors.movedim(-1, 0).contiguous(), geometry, ("vector",))


def _undo_spline(control: ControlGrid, points: Tensor) -> tuple[Tensor, Tensor]:
    """Undoes a dense copy of the spline, and corrects for the small difference."""
    sizes = [4 * (n - control.order) + 1 for n in control.shape]
    inner = as_matrix(np.column_stack([np.eye(len(sizes)) / 4, [control.margin] * len(sizes)]))
    spline = Transform(None, control)
    field = spline.to_field(Geometry.from_matrix(sizes, control.geometry.matrix @ inner))
    x, found = _undo(field, points)
    for _ in range(2):
        x, found = _undo(field, points + Transform(None, field).to_moving(x) - spline.to_moving(x))
    return x, found


def _undo(field: Image, points: Tensor) -> tuple[Tensor, Tensor]:
    """The positions that a field takes to `points`, and whether each was found."""
    if isinstance(field, ControlGrid):
        return _undo_spline(field, points)
    ndim, geometry = field.geometry.ndim, field.geometry
    voxels = field_in_voxels(field).detach().to(points)
    # Beyond its edge the field goes on as its affine part does, so every point has a source.
    fitted = fit_affine(voxels).to(points)
    linear, shift = fitted[:, :ndim], fitted[:, ndim]
    rest = voxels - affine_grid(fitted - torch.eye(ndim, ndim + 1).to(points), list(geometry.shape))
    targets = geometry.to_voxels(points.detach()) - shift
    found, error = solve(rest, linear, targets, targets @ torch.linalg.pinv(linear).T)
    return geometry.to_physical(found), ~(error > 0.05)


class Transform:
    """Maps physical points of a fixed image to those of a moving image.

    That is the direction in which resampling reads, and ITK's. A point ``x`` goes to
    ``matrix @ (x + field(x))``. With several fields, each moves it in turn.

    Args:
        matrix: ``(D, D + 1)`` or ``(D + 1, D + 1)``. None is the identity.
        fields: images with D channels, which hold displacements in physical units, x first.
            A field is linear between its voxels, and 0 outside them.
    """

    #: The geometries of the two images that the transform was found on, where they are known.
    fixed: Geometry | None = None
    moving: Geometry | None = None

    def __init__(self, matrix: ArrayLike | Tensor | None, *fields: Image) -> None:
        if matrix is None and not fields:
            raise ValueError("Transform: give a matrix, a field or both")
        self.matrix = as_matrix(np.eye(fields[0].geometry.ndim + 1) if matrix is None else matrix)
        self.fields = fields
        for field in fields:
            fits = field.geometry.ndim == field.channels == self.ndim
            if not fits or not field.data.is_floating_point():
                raise ValueError(
                    f"Transform: a field must be {self.ndim}-d, with {self.ndim} channels of "
                    f"floats, got shape {field.shape} with {field.channels} of {field.data.dtype}"
                )

    @property
    def ndim(self) -> int:
        return len(self.matrix) - 1

    def between(self, fixed: Geometry | None, moving: Geometry | None) -> "Transform":
        """The same map, with ``fixed`` and ``moving`` set."""
        result = copy.copy(self)
        result.fixed, result.moving = fixed, moving
        return result

    def _check(self, *others: "Geometry | Transform") -> None:
        for other in others:
            if other.ndim != self.ndim:
                what = "another transform" if isinstance(other, Transform) else "an image"
                raise ValueError(f"a {self.ndim}-d transform does not fit {what} in {other.ndim}-d")

    def _inverse_matrix(self) -> Array:
        if is_singular(self.matrix):
            raise ValueError(f"the transform's matrix has no inverse: {self.matrix.tolist()}")
        return np.linalg.inv(self.matrix)

    def _deform(self, points: Tensor, frame: Array) -> Tensor:
        """Applies the fields to (P, D) points, whose coordinates `frame` makes physical."""
        for field in self.fields:
            voxels = apply_matrix(np.linalg.solve(field.geometry.matrix, frame), points)
            vectors = _vectors_at(field, voxels)
            points = points + apply_matrix(_linear_part(np.linalg.inv(frame)), vectors)
        return points

    def _backward(self, points: Tensor) -> Tensor:
        points = apply_matrix(self._inverse_matrix(), points)
        for field in reversed(self.fields):
            points, found = _undo(field, points)
            if lost := int((~found).sum()):
                message = f"the transform folds, so its inverse is approximate at {lost} points"
                warnings.warn(message, stacklevel=4)
        return points

    def to_moving(self, points: Any) -> Any:
        """Maps physical points ``(..., D)``, as ITK's ``TransformPoint`` does."""
        frame = np.eye(self.ndim + 1)
        return map_points(
            points, self.ndim, lambda x: apply_matrix(self.matrix, self._deform(x, frame))
        )

    def to_fixed(self, points: Any) -> Any:
        """The inverse of `to_moving`: takes points along with a warped image."""
        return map_points(points, self.ndim, self._backward)

    def voxel_matrix(self, fixed: Geometry, moving: Geometry) -> Array:
        """`matrix`, from voxels of fixed to voxels of moving. It leaves out the fields."""
        self._check(fixed, moving)
        return np.linalg.solve(moving.matrix, self.matrix @ fixed.matrix)

    def grid(
        self,
        fixed: Geometry,
        moving: Geometry,
        dtype: torch.dtype = torch.float32,
        device: torch.device | None = None,
    ) -> Tensor:
        """For each voxel of fixed, the voxel of moving that it reads: ``(*fixed.shape, D)``."""
        matrix = self.voxel_matrix(fixed, moving)
        start = np.eye(self.ndim + 1) if self.fields else matrix
        grid = affine_grid(torch.tensor(start, dtype=dtype, device=device), list(fixed.shape))
        if self.fields:
            for part in grid.view(-1, self.ndim).split(1 << 20):
                part.copy_(apply_matrix(matrix, self._deform(part, fixed.matrix)).detach())
        return grid

    def to_field(self, geometry: Geometry) -> Image:
        """The whole transform as one displacement field, sampled on a geometry."""
        identity = Transform(np.eye(self.ndim + 1)).grid(geometry, geometry)
        return physical_field(self.grid(geometry, geometry).sub_(identity), geometry)

    def then(self, other: "Transform") -> "Transform":
        """The transform that maps a point by this one, and then by the other."""
        self._check(other)
        fields = list(self.fields)
        for field in other.fields:
            # A field after a matrix is another field before it, with no resampling.
            back = self._inverse_matrix()
            geometry = Geometry.from_matrix(field.shape, back @ field.geometry.matrix)
            fields.append(mapped_field(field, back, geometry))
        return Transform(other.matrix @ self.matrix, *fields).between(self.fixed, other.moving)

    def inverse(self, geometry: Geometry | None = None) -> "Transform":
        """The map from moving to fixed. With fields, it needs the moving image's geometry."""
        back = self._inverse_matrix()
        if not self.fields:
            return Transform(back).between(self.moving, self.fixed)
        if geometry is None:
            raise ValueError("inverse: a transform with a field needs a geometry to sample it on")
        self._check(geometry)
        points = affine_grid(torch.tensor(geometry.matrix), list(geometry.shape))
        vectors = apply_matrix(self.matrix, self.to_fixed(points)) - points
        field = Image(vectors.movedim(-1, 0).float().contiguous(), geometry, ("vector",))
        return Transform(back, field).between(self.moving, self.fixed)

    def __repr__(self) -> str:
        return f"Transform({self.matrix[:-1].round(6).tolist()}, {len(self.fields)} fields)"
