"""An array of voxels, and its place in physical space."""

import copy
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from interpol._core.arrays import to_tensor

Array = NDArray[np.floating[Any]]

AXES = ("time", "channel", "colour", "vector")
_DETAILS = ("time_step", "palette", "lookup", "profile")


def as_tensor(data: Any) -> Tensor:
    """Takes arrays that torch refuses too: big-endian, flipped or read-only."""
    if isinstance(data, Tensor):
        return data
    array = np.asarray(data)
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"expected an array of real numbers, got {type(data).__name__} of {array.dtype}"
        )
    return to_tensor(np.require(array, requirements="C"), "data")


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

    #: NIfTI's code for the space: 1 scanner, 2 aligned, 3 Talairach, 4 MNI, 5 another template.
    space: int | None = None
    #: The unit that the file stated, or "pixel" if it gave no size. Lengths here are millimetres.
    file_unit: str | None = None
    #: The spacing that a print resolution implies, for a picture that is in pixels.
    print_spacing: tuple[float, ...] | None = None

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
        if steps.shape not in ((), (ndim,)) or not ((steps > 0) & (steps < np.inf)).all():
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

    def tagged(self, space: int | None = None, file_unit: str | None = None) -> "Geometry":
        """A copy with this ``space`` and ``file_unit``."""
        result = copy.copy(self)
        result.space, result.file_unit = space, file_unit
        return result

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
        result = Geometry(shape, self.spacing * step, self.to_physical(first), self.direction)
        return result.tagged(self.space, self.file_unit)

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
    """A tensor ``(*leading, *shape)``, its `Geometry`, and what its leading axes mean.

    Args:
        geometry: by default, unit voxels along every axis after those that ``axes`` names.
        axes: for each leading axis, "time", "channel", "colour", "vector" or None if unknown.
            Time comes first, and there is at most one other. "colour" is grey and alpha, RGB or
            RGBA, by its length. Without ``axes``, the data may have one leading axis.
        time_step: the seconds between time points.
        palette: ``(N, 3 or 4)`` uint8 colours. The data are indices into it.
        lookup: a table like ``palette`` that only says how to show intensities.
        profile: an ICC colour profile.

    >>> Image(torch.zeros(5, 4, 6), axes=("time",), time_step=2.5).shape
    (4, 6)
    """

    time_step: float | None = None
    palette: NDArray[np.uint8] | None = None
    lookup: NDArray[np.uint8] | None = None
    profile: bytes | None = None
    _axes: tuple[str | None, ...] | None = None

    def __init__(
        self,
        data: Any,
        geometry: Geometry | None = None,
        axes: Sequence[str | None] | None = None,
        *,
        time_step: float | None = None,
        palette: ArrayLike | None = None,
        lookup: ArrayLike | None = None,
        profile: bytes | None = None,
    ) -> None:
        self.data = as_tensor(data)
        self._axes = None if axes is None else (axes,) if isinstance(axes, str) else tuple(axes)
        named = len(self._axes or ())
        self.geometry = Geometry(self.data.shape[named:]) if geometry is None else geometry
        if self.shape not in [self.data.shape[n:] for n in ((0, 1) if axes is None else (named,))]:
            wanted = ", or that after a channel axis" if axes is None else f" after {self._axes}"
            raise ValueError(
                f"Image: data must be {self.shape}{wanted}, got shape {tuple(self.data.shape)}"
            )
        others = self.axes[self.axes[:1] == ("time",) :]
        if len(others) > 1 or not set(others) <= {*AXES[1:], None}:
            raise ValueError(
                f"Image: axes must be 'time', one of {AXES[1:]}, or both in that order, got {axes}"
            )
        if others == ("colour",) and self.components not in (2, 3, 4):
            raise ValueError(f"Image: a colour axis has length 2, 3 or 4, got {self.components}")
        if time_step is not None and not 0 < time_step < math.inf:
            raise ValueError(f"Image: time_step must be positive seconds, got {time_step}")
        self.time_step, self.profile = None if time_step is None else float(time_step), profile
        self.palette, self.lookup = _colour_table(palette), _colour_table(lookup)

    @property
    def shape(self) -> tuple[int, ...]:
        """The spatial shape."""
        return self.geometry.shape

    @property
    def axes(self) -> tuple[str | None, ...]:
        """What each leading axis means."""
        return self._axes or (None,) * (self.data.dim() - self.geometry.ndim)

    @property
    def channels(self) -> int:
        """The number of values at each voxel, over all leading axes."""
        return math.prod(self.data.shape[: -self.geometry.ndim])

    @property
    def components(self) -> int:
        """The number of values at each voxel of one time point."""
        return math.prod(self.data.shape["time" in self.axes : -self.geometry.ndim])

    @property
    def has_alpha(self) -> bool:
        """Whether the last component is the opacity."""
        return "colour" in self.axes and self.components in (2, 4)

    def with_data(self, data: Any, geometry: Geometry | None = None) -> "Image":
        """Other values with the same leading axes, and the same meaning."""
        details = {name: getattr(self, name) for name in _DETAILS}
        return Image(data, geometry or self.geometry, self.axes, **details)

    def in_colour(self) -> "Image":
        """The colours that the indices of a palette image stand for. Another image is unchanged."""
        if self.palette is None:
            return self
        table = torch.tensor(covering(self.palette, self.data), device=self.data.device)
        colours = table[self.data.int()]
        data, axes = colours.movedim(-1, len(self.axes)), (*self.axes, "colour")
        return Image(data, self.geometry, axes, time_step=self.time_step, profile=self.profile)

    def __repr__(self) -> str:
        axes = f"axes={self.axes}, " if any(self.axes) else ""
        return f"Image({self.data.dtype}, {axes}channels={self.channels}, {self.geometry})"


def _colour_table(table: ArrayLike | None) -> NDArray[np.uint8] | None:
    if table is None:
        return None
    given = np.asarray(table)
    if given.shape[1:] not in ((3,), (4,)) or (given != given.astype(np.uint8)).any():
        raise ValueError(
            f"Image: a table of colours must be (N, 3 or 4) whole numbers from 0 to 255, "
            f"got shape {given.shape} of {given.dtype}"
        )
    return given.astype(np.uint8)


def covering(table: NDArray[np.uint8], indices: Tensor) -> NDArray[np.uint8]:
    """The table, with black for any indices beyond its end, as viewers show them."""
    lacking = max(int(indices.int().max()) + 1 - len(table), 0)
    black = np.array([0, 0, 0, 255], np.uint8)[: table.shape[1]]
    return np.concatenate([table, np.tile(black, (lacking, 1))])


def lifted(geometry: Geometry, ndim: int) -> Geometry:
    """A picture as the single slice at z = 0, or a single axial slice as a picture, for `ndim`."""
    if ndim == 2 and geometry.shape[:-2] == (1,) and np.allclose(geometry.direction[2, 1:], 0):
        picture = Geometry.from_matrix(geometry.shape[1:], geometry.matrix[:2, 1:])
        return picture.tagged(geometry.space, geometry.file_unit)
    if (geometry.ndim, ndim) != (2, 3):
        return geometry
    matrix = np.zeros((3, 4))
    matrix[:2, 1:], matrix[2, 0] = geometry.matrix[:2], 1
    result = Geometry.from_matrix((1, *geometry.shape), matrix)
    return result.tagged(geometry.space, geometry.file_unit)


def is_sheared(geometry: Geometry) -> bool:
    axes = geometry.direction
    return not np.allclose(axes.T @ axes, np.eye(geometry.ndim), atol=1e-4)
