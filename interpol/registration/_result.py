"""What `register` returns."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from interpol import io
from interpol.api import identity_grid
from interpol.io._files import PathLike
from interpol.io._image import as_tensor, lifted
from interpol.registration._inputs import as_images


class Level(NamedTuple):
    """The course of one model's fit at one resolution."""

    model: str
    shape: tuple[int, ...]
    losses: list[float]


class Quality(NamedTuple):
    """How well a registration went, as far as the two images tell.

    An agreement is the mean squared correlation in small textured windows, from 0 to 1.

    Attributes:
        before, linear, final: the agreement as the images lay, after the linear stages, and at
            the end.
        overlap: the share of the smaller image that lies within the other.
        jacobian: the least and greatest change of volume. It is 0 or less at a fold.
        doubtful, reason: whether the result should not be trusted unseen, and why.
    """

    before: float
    linear: float
    final: float
    overlap: float
    jacobian: tuple[float, float]
    doubtful: bool
    reason: str

    def __str__(self) -> str:
        return (
            f"Agreement {self.before:.2f} before, {self.linear:.2f} after the linear stages, "
            f"{self.final:.2f} at the end. Overlap {self.overlap:.0%}. "
            f"Jacobian {self.jacobian[0]:.2f} to {self.jacobian[1]:.2f}.\n"
            + (f"Doubtful: {self.reason}." if self.doubtful else "No sign of failure.")
        )


def _geometry(image: Any, name: str) -> io.Geometry:
    return image if isinstance(image, io.Geometry) else as_images(image, name)[0].geometry


def is_plain(*images: Any) -> bool:
    """Whether all are bare arrays, whose points are indices."""
    parts = (part for i in images for part in (i if isinstance(i, list | tuple) else [i]))
    return not any(isinstance(part, io.Image | io.Geometry) for part in parts)


class Registration:
    """A transform between two images.

    Args:
        transform: maps physical points of ``fixed`` to those of ``moving``.
        fixed, moving: the images, as `register` takes them, or their geometries. If both are
            plain arrays, points are in voxels.
        history: the losses of each level.
    """

    #: The verdict of `register`. None for a transform that came from elsewhere.
    quality: Quality | None = None

    def __init__(
        self, transform: io.Transform, fixed: Any, moving: Any, history: Sequence[Level] = ()
    ) -> None:
        self.transform, self.history = transform, list(history)
        self.fixed, self.moving = _geometry(fixed, "fixed"), _geometry(moving, "moving")
        self._spaces = lifted(self.fixed, transform.ndim), lifted(self.moving, transform.ndim)
        transform._check(*self._spaces)
        self._plain = is_plain(fixed, moving)
        if not self._plain:
            self.transform = transform.between(*self._spaces)
        data = None if isinstance(fixed, io.Geometry) else as_images(fixed, "fixed")[0].data
        self._device = torch.device("cpu") if data is None else data.device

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
        if last and data.shape[1:] == shape:
            message = "assuming that the last axis holds channels. An io.Image has them first"
            warnings.warn(f"warp: the shape is {tuple(data.shape)}: {message}", stacklevel=2)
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

    def landmark_errors(self, fixed_points: Any, moving_points: Any) -> Any:
        """The distance from each fixed landmark, once mapped, to its moving one."""
        mapped, target = as_tensor(self.to_moving(fixed_points)), as_tensor(moving_points)
        if mapped.shape != target.shape:
            shapes = f"{tuple(mapped.shape)} and {tuple(target.shape)}"
            raise ValueError(f"the landmarks must come in pairs, got shapes {shapes}")
        errors = (mapped - target.to(mapped)).norm(dim=-1)
        return errors if isinstance(fixed_points, Tensor) else errors.numpy()

    def dice(self, fixed_labels: Any, moving_labels: Any) -> dict[int, float]:
        """The Dice overlap after a nearest warp, for each label but 0 that both maps hold."""
        target, source = (
            labels if isinstance(labels, io.Image) else io.Image(labels, geometry)
            for labels, geometry in ((fixed_labels, self.fixed), (moving_labels, self.moving))
        )
        warped = io.resample(source, target.geometry, self.transform, 0, labels=True)
        a, b, own = (i.data.double().round().long().cpu().numpy() for i in (target, warped, source))
        if a.shape != b.shape or target.channels > 1:
            raise ValueError("dice: a label map must have one channel")
        sizes, common = (
            dict(zip(*np.unique(labels, return_counts=True), strict=True))
            for labels in (np.stack([a, b]), a[a == b])
        )
        shared = np.setdiff1d(np.intersect1d(a, own), [0])
        return {int(label): float(2 * common.get(label, 0) / sizes[label]) for label in shared}

    def inverse(self) -> "Registration":
        """The registration with the images' roles swapped."""
        result = Registration(self.transform.inverse(self._spaces[1]), self.moving, self.fixed)
        result._plain, result._device = self._plain, self._device
        if self.quality is not None:
            low, high = self.quality.jacobian
            jacobian = 1 / high, 1 / low if low > 0 else np.inf
            result.quality = self.quality._replace(jacobian=jacobian)
        return result

    def save(self, path: PathLike) -> None:
        """Writes the transform for ITK, as `interpol.io.write_transform` does."""
        io.write_transform(self.transform, path, self._spaces[0])

    @classmethod
    def load(cls, path: PathLike, fixed: Any, moving: Any) -> "Registration":
        """Reads a transform. ITK's files do not describe the two images, so give them again."""
        geometries = _geometry(fixed, "fixed"), _geometry(moving, "moving")
        transform = io.read_transform(path, fixed=geometries[0], moving=geometries[1])
        return cls(transform, fixed, moving)

    def __repr__(self) -> str:
        return (
            f"Registration({self.transform}, fixed={self.fixed.shape}, moving={self.moving.shape})"
        )
