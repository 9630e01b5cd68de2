"""Turns what the caller gave into grey images in orthonormal frames."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from interpol.io._image import Array, Geometry, Image, as_tensor, lifted
from interpol.io._resampling import resample

_LUMA = (0.2125, 0.7154, 0.0721)


class Scan(NamedTuple):
    values: Tensor  # (*shape), float32
    mask: Tensor | None  # (*shape), 0 to 1
    geometry: Geometry


def as_image(data: Any, name: str) -> Image:
    """A plain array has channels only in a short last axis, as pictures do."""
    if isinstance(data, Image):
        return data
    tensor = as_tensor(data)
    shape = tuple(tensor.shape)
    colour = len(shape) == 3 and shape[-1] in (3, 4) and min(shape[:-1]) > 4
    if colour or (len(shape) == 4 and shape[-1] in (1, 3, 4)):
        return Image(tensor.movedim(-1, 0), Geometry(shape[:-1]))
    if len(shape) not in (2, 3) or 0 in shape:
        raise ValueError(f"{name} must be a 2-d or 3-d image, got shape {shape}")
    return Image(tensor)


def grey(image: Image, name: str) -> Tensor:
    """Transparent pixels are left to the mask."""
    if image.channels not in (1, 3, 4) or image.data.is_complex():
        raise ValueError(
            f"{name} must be grey, RGB or RGBA, got {image.channels} channels of {image.data.dtype}"
        )
    wide = torch.float64 if image.data.element_size() > 4 else torch.float32
    data = image.data.detach().reshape(-1, *image.shape).to(wide)
    return (
        data[0]
        if len(data) == 1
        else torch.stack([w * c for w, c in zip(_LUMA, data, strict=False)]).sum(0)
    )


def _given_mask(mask: Any, image: Image, name: str) -> Tensor:
    if isinstance(mask, Image):
        inside = Image(grey(mask, name) > 0, mask.geometry)
        return resample(inside, image.geometry, None, 0, labels=True).data.to(image.data.device)
    tensor = as_tensor(mask)
    if tuple(tensor.shape) not in (image.shape, (*image.shape, 1)):
        raise ValueError(f"{name} must have the shape {image.shape}, got {tuple(tensor.shape)}")
    return tensor.reshape(image.shape).to(image.data.device, torch.float32) > 0


def scan(image: Image, mask: Any, name: str) -> Scan:
    values = grey(image, f"the {name} image")
    known = values.isfinite()
    if missing := int((~known).sum()):
        message = f"masking {missing} NaN or infinite voxels of the {name} image"
        warnings.warn(message, stacklevel=3)
    if image.channels == 4:
        known &= image.data[3].float() > 0
    if mask is not None:
        known &= _given_mask(mask, image, f"{name}_mask")
    counted = values if bool(known.all()) else values[known]
    if not counted.numel():
        raise ValueError(f"the {name} image has no voxel left: all are masked or NaN")
    if counted.min() == counted.max():
        raise ValueError(f"the {name} image is constant, so there is nothing to align")
    return Scan(values, None if counted is values else known.float(), image.geometry)


def intensity_range(*scans: Scan) -> tuple[float, float]:
    """Of most voxels, so that a few hot ones do not set the scale."""
    parts = [s.values.flatten() if s.mask is None else s.values[s.mask > 0] for s in scans]
    values = torch.cat([part[:: len(part) // 200_000 | 1].double() for part in parts])
    low, high = np.quantile(values.cpu().numpy(), [0.002, 0.998])
    if low == high:
        low, high = min(float(p.min()) for p in parts), max(float(p.max()) for p in parts)
    return float(low), float(high)


def normalised(scan: Scan, low: float, high: float) -> Scan:
    values = ((scan.values - low) / (high - low)).clamp_(-0.5, 1.5).float().contiguous()
    return scan._replace(values=values if scan.mask is None else values.where(scan.mask > 0, 0))


def _turn(a: Array, b: Array) -> Array:
    """The least rotation that takes one unit vector to another, less than a half turn away."""
    k = np.outer(b, a) - np.outer(a, b)
    return np.eye(3) + k + k @ k / (1 + a @ b)


def _normal(geometry: Geometry) -> Array:
    normal = np.cross(*geometry.direction[:, np.array(geometry.shape) > 1].T)
    return normal / np.linalg.norm(normal)


def _in_plane(scan: Scan, geometry: Geometry, axes: Array) -> tuple[Scan, Array]:
    frame = np.eye(4)
    frame[:3] = np.column_stack(
        [axes, geometry.origin - axes[:, :2] @ axes[:, :2].T @ geometry.origin]
    )
    long = np.array([*geometry.shape, 2]) > 1
    shape = [n for n in geometry.shape if n > 1]
    flat = Geometry.from_matrix(shape, np.linalg.solve(frame, geometry.matrix)[:2, long])
    mask = None if scan.mask is None else scan.mask.reshape(shape)
    return Scan(scan.values.reshape(shape), mask, flat), frame


class Frames(NamedTuple):
    """From the space that the registration works in to each image's physical space.

    Single slices are aligned in their planes, whose normal is the last axis of each frame.
    """

    fixed: Array
    moving: Array
    ndim: int

    def _kept(self) -> Any:
        return np.ix_(*[[*range(self.ndim), -1]] * 2)

    def inward(self, matrix: Array) -> Array:
        return np.linalg.solve(self.moving, matrix @ self.fixed)[self._kept()]

    def outward(self, matrix: Array) -> Array:
        full = np.eye(len(self.fixed))
        full[self._kept()] = matrix
        return self.moving @ full @ np.linalg.inv(self.fixed)


def in_frames(fixed: Scan, moving: Scan) -> tuple[Scan, Scan, Frames]:
    ranks = [sum(n > 1 for n in s.geometry.shape) for s in (fixed, moving)]
    ndim = max(fixed.geometry.ndim, moving.geometry.ndim)
    if ranks[0] != ranks[1] or ranks[0] < 2 or ndim > 3:
        raise ValueError(
            "the images must both be 2-d or both be 3-d, "
            f"got shapes {fixed.geometry.shape} and {moving.geometry.shape}"
        )
    if ranks[0] == ndim:
        return fixed, moving, Frames(np.eye(ndim + 1), np.eye(ndim + 1), ndim)
    planes = lifted(fixed.geometry, 3), lifted(moving.geometry, 3)
    normal, other = map(_normal, planes)
    axes = np.linalg.svd(normal[:, None])[0][:, ::-1]
    turn = _turn(normal, other * math.copysign(1, normal @ other))
    fixed, fixed_frame = _in_plane(fixed, planes[0], axes)
    moving, moving_frame = _in_plane(moving, planes[1], turn @ axes)
    return fixed, moving, Frames(fixed_frame, moving_frame, 2)
