"""An array of voxels, and its place in physical space."""

import operator
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

Array = NDArray[np.floating[Any]]


def as_tensor(data: Any) -> Tensor:
    """Takes arrays that torch refuses too: big-endian, flipped or read-only."""
    if isinstance(data, Tensor):
        return data
    array = np.asarray(data)
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"expected an array of real numbers, got {type(data).__name__} of {array.dtype}"
        )
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))


def as_matrix(matrix: ArrayLike | Tensor) -> Array:
    """A read-only homogeneous matrix, from (D, D + 1) or (D + 1, D + 1)."""
    given = as_tensor(matrix).detach().cpu().double().numpy()
    if given.ndim != 2 or given.shape[1] < 2 or given.shape[1] - given.shape[0] not in (0, 1):
        raise ValueError(f"a matrix must be (D, D + 1) or (D + 1, D + 1), got shape {given.shape}")
    full = np.eye(given.shape[1])
    full[:-1] = given[: len(full) - 1]
    if not np.isfinite(given).all() or not np.allclose(full[: len(given)], given):
        raise ValueError(f"a matrix must be finite and affine, got {given.tolist()}")
    full.flags.writeable = False
    return full


def is_singular(matrix: Array) -> bool:
    return bool(np.linalg.matrix_rank(matrix[:-1, :-1]) < len(matrix) - 1)


def apply_matrix(matrix: Array, points: Tensor) -> Tensor:
    rows = torch.tensor(matrix[:-1], dtype=points.dtype, device=points.device)
    with torch.autocast(points.device.type, enabled=False):
        return torch.nn.functional.linear(points, rows[:, :-1], rows[:, -1])


def map_points(points: Any, ndim: int, function: Any) -> Any:
    """Runs a function of float64 (P, D) tensors on (..., D) points, and returns their kind."""
    given = as_tensor(points)
    if given.dim() == 0 or given.shape[-1] != ndim:
        raise ValueError(f"points must be (..., {ndim}), got shape {tuple(given.shape)}")
    mapped = function(given.double().reshape(-1, ndim)).reshape(given.shape)
    mapped = mapped.to(given.dtype) if given.is_floating_point() else mapped
    return mapped if isinstance(points, Tensor) else mapped.detach().numpy()


class Geometry:
    """Where the voxels of an array lie.

    Args:
        shape: the array's spatial shape.
        spacing: the distance between voxels along each **array** axis. 1 by default.
        origin: the physical position of the first voxel's centre. 0 by default.
        direction: column k is the physical unit vector of array axis k. By default the last
            axis is x, the one before it y, and so on, as in ``SimpleITK.GetImageFromArray``.

    >>> Geometry((4, 6), spacing=(2, 0.5), origin=(10, 20)).to_physical([1, 2])
    array([11., 22.])
    """

    def __init__(
        self,
        shape: Any,
        spacing: ArrayLike | None = None,
        origin: ArrayLike | None = None,
        direction: ArrayLike | None = None,
    ) -> None:
        self.shape = tuple(operator.index(n) for n in shape)
        ndim = len(self.shape)
        if not ndim or min(self.shape) < 1:
            raise ValueError(f"Geometry: shape must be positive sizes, got {self.shape}")
        steps = np.asarray(1 if spacing is None else spacing, float)
        first = np.zeros(ndim) if origin is None else np.asarray(origin, float)
        axes = np.eye(ndim)[::-1] if direction is None else np.asarray(direction, float)
        if steps.shape not in ((), (ndim,)) or not (steps > 0).all():
            raise ValueError(f"Geometry: spacing must be 1 or {ndim} positive sizes, got {steps}")
        if first.shape != (ndim,) or axes.shape != (ndim, ndim):
            raise ValueError(
                f"Geometry: origin must be ({ndim},) and direction ({ndim}, {ndim}), "
                f"got shapes {first.shape} and {axes.shape}"
            )
        #: Maps (*index, 1) to (*position, 1).
        self.matrix = as_matrix(np.column_stack([axes * steps, first]))
        if is_singular(self.matrix):
            raise ValueError(f"Geometry: the axes must be independent, got {axes.tolist()}")

    @classmethod
    def from_matrix(cls, shape: Any, matrix: ArrayLike | Tensor) -> "Geometry":
        """From the matrix that maps ``(*index, 1)`` to physical space."""
        full = as_matrix(matrix)
        return cls(shape, None, full[:-1, -1], full[:-1, :-1])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def spacing(self) -> Array:
        return np.linalg.norm(self.matrix[:-1, :-1], axis=0)

    @property
    def origin(self) -> Array:
        return self.matrix[:-1, -1]

    @property
    def direction(self) -> Array:
        return self.matrix[:-1, :-1] / self.spacing

    def to_physical(self, points: Any) -> Any:
        """Positions of voxel coordinates ``(..., D)``."""
        return map_points(points, self.ndim, lambda x: apply_matrix(self.matrix, x))

    def to_voxels(self, points: Any) -> Any:
        """Voxel coordinates of positions ``(..., D)``."""
        return map_points(points, self.ndim, lambda x: apply_matrix(np.linalg.inv(self.matrix), x))

    def resized(self, shape: Any = None, spacing: ArrayLike | None = None) -> "Geometry":
        """The same field of view, with another shape or another spacing."""
        if (shape is None) == (spacing is None):
            raise ValueError("resized: give either a shape or a spacing")
        if shape is None:
            step = Geometry(self.shape, spacing).spacing / self.spacing
            shape = np.maximum(np.round(self.shape / step), 1).astype(int)
        elif Geometry(shape).ndim != self.ndim:
            raise ValueError(f"resized: shape must have {self.ndim} sizes, got {tuple(shape)}")
        else:
            step = np.divide(self.shape, shape)
        first = (np.subtract(self.shape, 1) - step * np.subtract(shape, 1)) / 2
        return Geometry(shape, self.spacing * step, self.to_physical(first), self.direction)

    def __eq__(self, other: object) -> bool:
        """Equal up to the rounding of a file's header."""
        if not isinstance(other, Geometry):
            return NotImplemented
        if self.shape != other.shape:
            return False
        change = np.linalg.solve(self.matrix, other.matrix) - np.eye(self.ndim + 1)
        return bool((np.abs(change) @ [*self.shape, 1]).max() < 1e-3)

    def __repr__(self) -> str:
        parts = self.spacing, self.origin, self.direction
        spacing, origin, direction = ((part.round(6) + 0).tolist() for part in parts)
        return f"Geometry({self.shape}, {spacing=}, {origin=}, {direction=})"


class Image:
    """A tensor ``(*shape)``, or ``(C, *shape)`` with channels, and its `Geometry`."""

    def __init__(self, data: Any, geometry: Geometry | None = None) -> None:
        self.data = as_tensor(data)
        self.geometry = Geometry(self.data.shape) if geometry is None else geometry
        shape = self.geometry.shape
        if shape not in (tuple(self.data.shape), tuple(self.data.shape[1:])):
            raise ValueError(
                f"Image: data must be {shape}, or that after a channel axis, "
                f"got shape {tuple(self.data.shape)}"
            )

    @property
    def shape(self) -> tuple[int, ...]:
        """The spatial shape."""
        return self.geometry.shape

    @property
    def channels(self) -> int:
        return int(self.data.shape[0]) if self.data.dim() > self.geometry.ndim else 1

    def __repr__(self) -> str:
        return f"Image({self.data.dtype}, channels={self.channels}, {self.geometry})"


def lifted(geometry: Geometry, ndim: int) -> Geometry:
    """Where three dimensions are wanted, a picture is the single slice at z = 0."""
    if (geometry.ndim, ndim) != (2, 3):
        return geometry
    matrix = np.zeros((3, 4))
    matrix[:2, 1:], matrix[2, 0] = geometry.matrix[:2], 1
    return Geometry.from_matrix((1, *geometry.shape), matrix)


def is_sheared(geometry: Geometry) -> bool:
    axes = geometry.direction
    return not np.allclose(axes.T @ axes, np.eye(geometry.ndim), atol=1e-4)
