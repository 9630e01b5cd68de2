"""What `register` returns."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from interpol import io
from interpol.api import identity_grid
from interpol.io._files import PathLike
from interpol.io._image import lifted
from interpol.registration._inputs import as_image


class Level(NamedTuple):
    """The course of one model's fit at one resolution."""

    model: str
    shape: tuple[int, ...]
    losses: list[float]


def _geometry(image: Any, name: str) -> io.Geometry:
    return image if isinstance(image, io.Geometry) else as_image(image, name).geometry


class Registration:
    """A transform between two images.

    Args:
        transform: maps physical points of ``fixed`` to those of ``moving``.
        fixed, moving: the images, as `register` takes them, or their geometries. If both are
            plain arrays, points are in voxels.
        history: the losses of each level.
    """

    def __init__(
        self, transform: io.Transform, fixed: Any, moving: Any, history: Sequence[Level] = ()
    ) -> None:
        self.transform, self.history = transform, list(history)
        self.fixed, self.moving = _geometry(fixed, "fixed"), _geometry(moving, "moving")
        self._spaces = lifted(self.fixed, transform.ndim), lifted(self.moving, transform.ndim)
        transform._check(*self._spaces)
        self._plain = not any(isinstance(i, io.Image | io.Geometry) for i in (fixed, moving))
        data = fixed.data if isinstance(fixed, io.Image) else fixed
        self._device = data.device if isinstance(data, Tensor) else torch.device("cpu")

    @functools.cached_property
    def displacement(self) -> Tensor:
        """``(*fixed.shape, D)`` voxels: ``fixed[x]`` matches ``moving[x + displacement[x]]``."""
        grid = self.transform.grid(*self._spaces, device=self._device)
        grid -= identity_grid(list(grid.shape[:-1]), grid.dtype, grid.device)
        return grid.reshape(*self.fixed.shape, -1)[..., -self.fixed.ndim :]

    def warp(
        self, image: Any, interpolation: int | str = "linear", labels: bool = False, fill: float = 0
    ) -> Any:
        """An image of the moving space, on the fixed image's voxels.

        An `interpol.io.Image` may have any geometry. An array or tensor has the moving image's
        shape, with channels first or last. The result is of the same kind and type. The options
        are those of `interpol.io.resample`.
        """
        options = self.fixed, self.transform, interpolation, labels, fill
        if isinstance(image, io.Image):
            return io.resample(image, *options)
        data, shape = io.Image(image).data, self.moving.shape
        last = data.shape[:-1] == shape
        if not last and shape not in (data.shape, data.shape[1:]):
            raise ValueError(
                f"warp: an array must have the moving image's shape, {shape}, with or without "
                f"channels, got {tuple(data.shape)}"
            )
        out = io.resample(
            io.Image(data.movedim(-1, 0) if last else data, self.moving), *options
        ).data
        out = out.movedim(0, -1) if last else out
        return out if isinstance(image, Tensor) else out.numpy()

    def _carry(self, points: Any, function: Any, source: io.Geometry, target: io.Geometry) -> Any:
        if not self._plain:
            return function(points)
        return target.to_voxels(function(source.to_physical(points)))

    def to_fixed(self, points: Any) -> Any:
        """Takes landmarks ``(..., D)`` of the moving image along with `warp`.

        They are physical, x first, unless both images were plain arrays: then they are indices.
        """
        return self._carry(points, self.transform.to_fixed, *self._spaces[::-1])

    def to_moving(self, points: Any) -> Any:
        """The inverse of `to_fixed`."""
        return self._carry(points, self.transform.to_moving, *self._spaces)

    def inverse(self) -> "Registration":
        """The registration with the images' roles swapped."""
        result = Registration(self.transform.inverse(self._spaces[1]), self.moving, self.fixed)
        result._plain, result._device = self._plain, self._device
        return result

    def save(self, path: PathLike) -> None:
        """Writes the transform for ITK, as `interpol.io.write_transform` does."""
        io.write_transform(self.transform, path, self._spaces[0])

    @classmethod
    def load(cls, path: PathLike, fixed: Any, moving: Any) -> "Registration":
        """Reads a transform. ITK's files do not describe the two images, so give them again."""
        return cls(io.read_transform(path), fixed, moving)

    def __repr__(self) -> str:
        return (
            f"Registration({self.transform}, fixed={self.fixed.shape}, moving={self.moving.shape})"
        )
