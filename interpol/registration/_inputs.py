"""Turns what the caller gave into images of grey channels, in orthonormal frames."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from interpol.io._image import Array, Geometry, Image, as_tensor, lifted
from interpol.io._resampling import resample
from interpol.io._transform import Transform

_LUMA = (0.2125, 0.7154, 0.0721)
# An axis no longer than this may as well hold colours, channels or frames.
_SHORT = 4
_STATE = (
    "io.Image(array) is a volume. For other axes, put them first and name them, as in "
    'io.Image(array, axes=("colour",)): "colour", "channel", or "time" for register_series'
)


class Scan(NamedTuple):
    values: Tensor  # (C, *shape), float32
    mask: Tensor | None  # (*shape), 0 to 1
    geometry: Geometry


def _with_axes(data: Any, name: str) -> tuple[Image, str | None]:
    """An image whose axes are all named, and what had to be assumed for that."""
    if isinstance(data, Image):
        image, axes = data.in_colour(), data.in_colour().axes
        if None not in axes:
            return image, None
        colour = axes == (None,) and image.channels in (3, 4)
        named = tuple(axis or ("colour" if colour else "channel") for axis in axes)
        assumed = "colours" if colour else "channels"
        guess = f"its first axis holds {assumed}" if image.channels > 1 else None
        return Image(image.data, image.geometry, named), guess
    tensor = as_tensor(data)
    shape = tuple(tensor.shape)
    colour = len(shape) == 3 and shape[-1] in (3, 4) and min(shape[:-1]) > _SHORT
    if colour or (len(shape) == 4 and shape[-1] in (1, 3, 4)):
        axis, guess = ("colour", "its last axis holds colours") if shape[-1] > 1 else (None, None)
        return Image(tensor.movedim(-1, 0), Geometry(shape[:-1]), (axis or "channel",)), guess
    if len(shape) not in (2, 3) or 0 in shape:
        raise ValueError(f"{name} must be a 2-d or 3-d image, got shape {shape}. {_STATE}")
    thin = len(shape) == 3 and 1 not in shape and min(shape[0], shape[-1]) <= _SHORT
    return Image(tensor), "it is one volume" if thin else None


def as_images(data: Any, name: str, notices: list[str] | None = None) -> list[Image]:
    """One image, or a list of `Image` that are its channels. A guess adds to `notices`."""
    listed = isinstance(data, list | tuple) and any(isinstance(part, Image) for part in data)
    images = []
    for part in data if listed else [data]:
        image, guess = _with_axes(part, name)
        if guess and notices is not None:
            shape = tuple(np.shape(part.data if isinstance(part, Image) else part))
            notices.append(f"{name} has the shape {shape}: assuming that {guess}. {_STATE}")
        images.append(image)
    return images


def grey(image: Image, name: str) -> tuple[Tensor, Tensor | None]:
    """The channels ``(C, *shape)``, with colour made grey, and which pixels are not transparent."""
    if image.data.is_complex():
        raise ValueError(f"{name} must be real, got {image.data.dtype}")
    if "time" in image.axes and len(image.data) > 1:
        raise ValueError(
            f"{name} is a series of {len(image.data)} frames: choose one, or align the frames "
            "with register_series or `interpol motion`"
        )
    data = image.data.detach().to(torch.float64 if image.data.element_size() > 4 else torch.float32)
    if "colour" not in image.axes:
        return data.reshape(-1, *image.shape), None
    data = data.movedim(image.axes.index("colour"), 0)
    data = data.reshape(len(data), -1, *image.shape)
    shades = [w * c for w, c in zip(_LUMA, data, strict=False)] if len(data) > 2 else [data[0]]
    return torch.stack(shades).sum(0), (data[-1] > 0).all(0) if image.has_alpha else None


def _given_mask(mask: Any, image: Image, name: str) -> Tensor:
    if isinstance(mask, Image):
        values, visible = grey(mask, name)
        inside = (values > 0).any(0) if visible is None else (values > 0).any(0) & visible
        found = resample(Image(inside, mask.geometry), image.geometry, None, 0, labels=True)
        return found.data.to(image.data.device)
    tensor = as_tensor(mask)
    if tuple(tensor.shape) not in (image.shape, (*image.shape, 1)):
        raise ValueError(f"{name} must have the shape {image.shape}, got {tuple(tensor.shape)}")
    return tensor.reshape(image.shape).to(image.data.device, torch.float32) > 0


def _masked(values: Tensor, known: Tensor, geometry: Geometry) -> Scan:
    return Scan(values, None if bool(known.all()) else known.float(), geometry)


def resampled(scan: Scan, geometry: Geometry, transform: Transform | None = None) -> Scan:
    """On other voxels. Those that it does not cover are masked."""
    values = scan.values if scan.mask is None else scan.values.where(scan.mask > 0, math.nan)
    values = resample(Image(values, scan.geometry), geometry, transform, 3, fill=math.nan).data
    return _masked(values, values.isfinite().all(0), geometry)


def scan(images: list[Image], mask: Any, name: str, notices: list[str]) -> Scan:
    """All channels, on the first image's voxels."""
    geometry, channels, masks = images[0].geometry, [], []
    for image in images:
        values, visible = grey(image, f"the {name} image")
        known = values.isfinite().all(0)
        if missing := int((~known).sum()):
            notices.append(f"masking {missing} NaN or infinite voxels of the {name} image")
        part = _masked(values, known if visible is None else known & visible, image.geometry)
        part = part if image.geometry == geometry else resampled(part, geometry)
        channels.append(part.values)
        masks.append(part.mask)
    known = torch.ones(geometry.shape, dtype=torch.bool, device=values.device)
    for inside in *masks, None if mask is None else _given_mask(mask, images[0], f"{name}_mask"):
        known = known if inside is None else known & (inside > 0)
    whole = _masked(torch.cat(channels), known, geometry)
    counted = _counted(whole)
    if not counted.numel():
        raise ValueError(f"the {name} image has no voxel left: all are masked or NaN")
    if torch.equal(counted.amin(1), counted.amax(1)):
        raise ValueError(f"the {name} image is constant, so there is nothing to align")
    return whole


def _counted(scan: Scan) -> Tensor:
    return scan.values.flatten(1) if scan.mask is None else scan.values[:, scan.mask > 0]


def normalised(scan: Scan, *others: Scan) -> Scan:
    """Scales most voxels of each channel, here and in the others, to between 0 and 1."""
    channels = []
    for values, *parts in zip(scan.values, *map(_counted, (scan, *others)), strict=True):
        some = torch.cat([part[:: len(part) // 200_000 | 1].double() for part in parts])
        # A few hot voxels do not set the scale.
        low, high = map(float, np.quantile(some.cpu().numpy(), [0.002, 0.998]))
        if low == high:
            low, high = min(float(p.min()) for p in parts), max(float(p.max()) for p in parts)
        channels.append(((values - low) / (high - low or 1)).clamp_(-0.5, 1.5).float())
    values = torch.stack(channels)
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
    return Scan(scan.values.reshape(-1, *shape), mask, flat), frame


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

    def flattened(self, fixed: Array, moving: Array) -> tuple[Array, Array]:
        """Physical points of each image, in the working space."""
        a, b = (
            np.linalg.solve(frame[:-1, :-1], (points - frame[:-1, -1]).T)[: self.ndim].T
            for points, frame in ((fixed, self.fixed), (moving, self.moving))
        )
        return a, b

    def outward(self, matrix: Array) -> Array:
        full = np.eye(len(self.fixed))
        full[self._kept()] = matrix
        return self.moving @ full @ np.linalg.inv(self.fixed)


def in_frames(fixed: Scan, moving: Scan, ndim: int) -> tuple[Scan, Scan, Frames]:
    ranks = [sum(n > 1 for n in s.geometry.shape) for s in (fixed, moving)]
    if ranks[0] != ranks[1] or ranks[0] < 2 or ndim > 3:
        raise ValueError(
            "the images must both be 2-d or both be 3-d, "
            f"got shapes {fixed.geometry.shape} and {moving.geometry.shape}"
        )
    if len(fixed.values) != len(moving.values):
        raise ValueError(
            "the images must have as many channels, "
            f"got {len(fixed.values)} in the fixed one and {len(moving.values)} in the moving one"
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
