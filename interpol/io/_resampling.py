"""Resamples an image onto a geometry."""

import math

import numpy as np
import torch
from torch import Tensor

from interpol._backends import codes
from interpol._backends.options import Options
from interpol._custom import apply_tables
from interpol._engine import sampling
from interpol._engine.arguments import per_axis
from interpol.io._image import Geometry, Image, lifted
from interpol.io._transform import Transform, voxel_options


def blur(data: Tensor, sigmas: list[float]) -> Tensor:
    """A Gaussian filter on the last axes, with the edge repeated."""
    indices, weights = [], []
    for n, sigma in zip(data.shape[-len(sigmas) :], sigmas, strict=True):
        reach = min(math.ceil(3 * sigma), n)
        offsets = torch.arange(-reach, reach + 1, device=data.device)
        weight = (-0.5 * (offsets.to(data.dtype) / max(sigma, 1e-3)).square()).softmax(0)
        indices.append((torch.arange(n, device=data.device)[:, None] + offsets).clamp(0, n - 1))
        weights.append(weight.expand(n, -1))
    return apply_tables(data, indices, weights)


def _to_type(values: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype.is_floating_point:
        return values.to(dtype)
    if dtype == torch.bool:
        return values >= 0.5
    info = torch.iinfo(dtype)
    # The largest 64-bit integers round up as floats, and would wrap.
    top = info.max if info.bits < 64 else math.nextafter(info.max, 0)
    return values.round().clamp_(float(info.min), float(top)).to(dtype)


def check_fill(fill: float, dtype: torch.dtype) -> None:
    if not dtype.is_floating_point:
        info = None if dtype == torch.bool else torch.iinfo(dtype)
        low, high = (info.min, info.max) if info else (0, 1)
        if not low <= fill <= high or fill != int(fill):
            raise ValueError(f"fill must be a whole number from {low} to {high}, got {fill}")


def _pull(data: Tensor, coords: Tensor, o: Options) -> Tensor:
    return sampling.pull("resample", data, coords, None, None, o, True)


def _pull_labels(data: Tensor, coords: Tensor, o: Options) -> Tensor:
    if not data.is_floating_point():
        return _pull(data, coords, o._replace(dtype=data.dtype))
    whole = data.long()
    if not bool((whole == data).all()):
        raise ValueError("labels must be whole numbers, and this image holds others")
    check_fill(o.fill, whole.dtype)
    return _pull(whole, coords, o._replace(dtype=whole.dtype)).to(data.dtype)


def _pull_values(data: Tensor, coords: Tensor, o: Options, sigmas: list[float]) -> Tensor:
    def pull(values: Tensor, fill: float) -> Tensor:
        return _pull(blur(values, sigmas) if any(sigmas) else values, coords, o._replace(fill=fill))

    if (max(o.order) == 0 and not any(sigmas)) or bool((known := data.isfinite()).all()):
        return pull(data, o.fill)
    # Missing voxels stay local: neither the prefilter nor a tap of weight 0 spreads them.
    weight = pull(known.to(data.dtype), 1.0)
    return torch.where(weight > 0.5, pull(data.where(known, 0), o.fill) / weight, math.nan)


def resample(
    image: Image,
    geometry: Geometry,
    transform: Transform | None = None,
    interpolation: int | str = "linear",
    labels: bool = False,
    fill: float = 0,
    antialias: bool = False,
) -> Image:
    """The image on another geometry, seen through a transform. It keeps its type.

    Args:
        transform: maps points of ``geometry`` to points of ``image``. None is the identity.
        interpolation: the order of the interpolating spline, 0 to 7 or its name.
        labels: whether values are labels, which vote and are never blended. Otherwise integers
            are intensities, and are rounded and clamped.
        fill: the value outside the image.
        antialias: whether to smooth first along the axes that are sampled more coarsely.
    """
    if not isinstance(image, Image) or not isinstance(geometry, Geometry):
        kinds = f"{type(image).__name__} and {type(geometry).__name__}"
        raise TypeError(f"resample: expected an Image and a Geometry, got {kinds}")
    ndim = max(image.geometry.ndim, geometry.ndim) if transform is None else transform.ndim
    transform = transform or Transform(np.eye(ndim + 1))
    source, target = lifted(image.geometry, ndim), lifted(geometry, ndim)
    matrix = transform.voxel_matrix(target, source)
    data, dtype = image.data.reshape(-1, *source.shape), image.data.dtype
    check_fill(fill, dtype)
    narrow = data.element_size() <= (4 if dtype.is_floating_point else 2)
    real = torch.float32 if narrow else torch.float64
    o = voxel_options(real, per_axis("interpolation", interpolation, 1)[0], ndim, float(fill))
    if transform.fields:
        coords = transform.grid(target, source, real, data.device)
    else:
        coords = torch.tensor(matrix[:-1], dtype=real, device=data.device)
        o = o._replace(source=codes.MATRIX, lattice=list(target.shape))
    if labels:
        out = _pull_labels(data, coords, o)
    else:
        steps = np.linalg.norm(matrix[:-1, :-1], axis=1)
        sigmas = [0.5 * math.sqrt(s * s - 1) if antialias and s > 1.01 else 0.0 for s in steps]
        out = _to_type(_pull_values(data.to(real), coords, o, sigmas), dtype)
    return Image(out.reshape(*image.data.shape[: -image.geometry.ndim], *geometry.shape), geometry)
