"""Resamples an image onto a geometry."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interpol._core.arguments import fill_of, per_axis
from interpol._core.types import is_level, narrowed, real_dtype
from interpol.io._image import Array, Geometry, Image, lifted
from interpol.io._placing import placed
from interpol.io._transform import Transform, voxel_options
from interpol.io._values import Pull, around_missing, vote_labels
from interpol.primitives._points_request import stays_interleaved
from interpol.primitives.points import sample
from interpol.primitives.tables import apply_tables

# Beyond this many voxels, a float32 coordinate is off by more than 1e-4 after a few operations.
_LONG_AXIS = 512


def blur(data: Tensor, sigmas: list[float]) -> Tensor:
    """A Gaussian filter on the last axes, with the edge repeated."""
    indices, weights = [], []
    for n, sigma in zip(data.shape[-len(sigmas) :], sigmas, strict=True):
        reach = min(math.ceil(3 * sigma), n)
        offsets = torch.arange(-reach, reach + 1, device=data.device)
        weight = (
            -0.5 * (offsets.to(real_dtype([data.dtype])) / max(sigma, 1e-3)).square()
        ).softmax(0)
        indices.append((torch.arange(n, device=data.device)[:, None] + offsets).clamp(0, n - 1))
        weights.append(weight.expand(n, -1))
    return apply_tables(data, indices, weights)


def sigmas_of(matrix: Array) -> list[float]:
    """The blur along each axis of the source that keeps a homogeneous voxel map from aliasing."""
    steps = np.linalg.norm(matrix[:-1, :-1], axis=1)
    return [0.5 * math.sqrt(step * step - 1) if step > 1.01 else 0.0 for step in steps]


def _vote_colours(pull: Pull, data: Tensor, fill: float) -> Tensor:
    """Numbers the distinct colours of (T, C, *shape), so that each votes as a whole."""
    planes = data.transpose(0, 1).flatten(1).numpy(force=True)
    planes = np.column_stack([planes, np.full(len(planes), fill, planes.dtype)])
    index = np.zeros(planes.shape[1], np.int64)
    for plane in planes:
        values, ranks = np.unique(plane, return_inverse=True)
        index = index * len(values) + ranks
        if index.max() > 2**31:
            index = np.unique(index, return_inverse=True)[1]
    _, first, index = np.unique(index, return_index=True, return_inverse=True)
    labels = torch.from_numpy(index[:-1]).view(data[:, 0].shape).to(data.device)
    voted = pull(labels, float(index[-1])).numpy(force=True)
    return torch.from_numpy(planes[:, first][:, voted]).transpose(0, 1).to(data.device)


def _blend_with_alpha(pull: Pull, data: Tensor, fill: float) -> Tensor:
    """Weighs the colours of (T, C, *shape) by their opacity, so that hidden ones do not show."""
    alpha = pull(data[:, -1], fill)[:, None]
    weighted = pull((data[:, :-1] * data[:, -1:]).flatten(0, 1), fill * fill)
    visible = alpha > 1e-4 * data[:, -1].nan_to_num().max()
    colours = weighted.unflatten(0, (len(data), -1)) / alpha.where(visible, 1)
    return torch.cat([colours.where(visible, 0), alpha], 1)


def _resample(
    image: Image,
    geometry: Geometry,
    transform: Transform | None,
    order: int,
    labels: bool,
    fill: float,
    antialias: bool,
) -> Tensor:
    own = placed(image.geometry, geometry, transform)
    ndim = max(own.ndim, geometry.ndim) if transform is None else transform.ndim
    transform = transform or Transform(np.eye(ndim + 1))
    source, target = lifted(own, ndim), lifted(geometry, ndim)
    matrix = transform.voxel_matrix(target, source)
    data, dtype = image.data.reshape(-1, *source.shape), image.data.dtype
    narrow = data.element_size() <= (4 if dtype.is_floating_point else 2)
    real = torch.float32 if narrow else torch.float64
    o: dict[str, Any] = voxel_options(order) | {"prefilter": True, "point_axes": ndim}
    # A level of 8 bits is coarse enough to hide that error on a longer axis.
    limit = _LONG_AXIS * (8 if data.element_size() == 1 else 1)
    exact = torch.float64 if max(source.shape + target.shape) > limit else real
    if transform.fields:
        coords = transform.grid(target, source, exact, data.device)
    else:
        fine = is_level(dtype) and data.element_size() == 2 and order > 0 and not labels
        coords = torch.tensor(
            matrix[:-1], dtype=torch.float64 if fine else exact, device=data.device
        )
        o["shape"] = list(target.shape)
    sigmas = sigmas_of(matrix) if antialias and not labels else []

    def pull(values: Tensor, fill: float) -> Tensor:
        own: dict[str, Any] = {"dtype": values.dtype, "labels": labels}
        own["channels_last"] = stays_interleaved(values, ndim, labels)
        return sample(
            blur(values, sigmas) if any(sigmas) else values, coords, fill=fill, **own, **o
        )

    def blend(values: Tensor, fill: float) -> Tensor:
        return around_missing(pull, values, fill) if dtype.is_floating_point else pull(values, fill)

    by_time = data.unflatten(0, (-1, image.components))
    if labels and "colour" in image.axes:
        return _vote_colours(pull, by_time, fill)
    if labels:
        return vote_labels(pull, data, fill)
    if order == 0 and not any(sigmas):
        return pull(data, fill)
    if image.has_alpha:
        return narrowed(_blend_with_alpha(blend, by_time.to(real), fill), dtype)
    return pull(data, fill) if is_level(dtype) else narrowed(blend(data.to(real), fill), dtype)


def resample(
    image: Image,
    geometry: Geometry,
    transform: Transform | Sequence[Transform] | None = None,
    interpolation: int | str = "linear",
    labels: bool = False,
    fill: float = 0,
    antialias: bool = False,
) -> Image:
    """The image on another geometry, seen through a transform. It keeps its type and its axes.

    Args:
        transform: maps points of ``geometry`` to points of ``image``. None is the identity. A
            list has one for each time point.
        interpolation: the order of the interpolating spline, 0 to 7 or its name.
        labels: whether values are labels, which vote and are never blended. Otherwise integers
            are intensities, and are rounded and clamped, and a palette image gives its colours.
        fill: the value outside the image.
        antialias: whether to smooth first along the axes that are sampled more coarsely.
    """
    if not isinstance(image, Image) or not isinstance(geometry, Geometry):
        kinds = f"{type(image).__name__} and {type(geometry).__name__}"
        raise TypeError(f"resample: expected an Image and a Geometry, got {kinds}")
    order = per_axis("interpolation", interpolation, 1)[0]
    image = as_resampled(image, order, labels, antialias)
    fill_of(fill, image.data.dtype)
    if image.palette is not None and not 0 <= fill < len(image.palette):
        raise ValueError(f"fill must be an index into the {len(image.palette)} colours, got {fill}")
    options = order, labels, fill, antialias
    transforms = transform if isinstance(transform, Sequence) else [transform]
    if len(transforms) == 1:
        out = _resample(image, geometry, transforms[0], *options)
    else:
        times = len(image.data) if "time" in image.axes else 0
        if not times or len(transforms) != times:
            raise ValueError(
                f"there are {len(transforms)} transforms, one for each volume of a series, "
                f"and the image has {times or 'no'} time points"
            )
        volumes = (image.with_data(volume) for volume in image.data.split(1))
        out = torch.cat(
            [_resample(v, geometry, t, *options) for v, t in zip(volumes, transforms, strict=True)]
        )
    leading = image.data.shape[: len(image.axes)]
    return image.with_data(out.reshape(*leading, *geometry.shape), geometry)


def as_resampled(image: Image, order: int, labels: bool, antialias: bool = False) -> Image:
    """The image with the type and axes that its result has: indices cannot be blended."""
    return image if labels or (order == 0 and not antialias) else image.in_colour()
