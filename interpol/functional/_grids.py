"""grid_sample and affine_grid, in torch's units: [-1, 1], with the components reversed."""

from typing import Union

import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.arguments import check_shape, check_tensor, per_axis
from interpol._core.grids import apply_matrix
from interpol._core.types import real_dtype, size_tensor
from interpol._dispatch.fx import leaf
from interpol._dispatch.ragged import ragged
from interpol.primitives._points_request import grid_dims
from interpol.primitives.points import sample

Mode = Union[str, int]  # noqa: UP007


def _order_of(mode: Mode) -> int:
    if not isinstance(mode, str):
        return per_axis("interpolation", mode, 1)[0]
    if mode == "nearest":
        return 0
    if mode in ["linear", "bilinear", "trilinear"]:
        return 1
    if mode in ["bicubic", "tricubic"]:
        return codes.KEYS
    raise ValueError(
        f"grid_sample: mode must be 'bilinear', 'nearest', 'bicubic' or an order, got '{mode}'"
    )


def _padding(padding_mode: str, order: int, corners: bool) -> tuple[str, str]:
    """The bound and the fold. Up to order 1, torch pads the coordinate and not the taps."""
    if padding_mode == "zeros" or padding_mode == "circular":
        return padding_mode, "none"
    if padding_mode == "border":
        bound, fold = "replicate", "clamp"
    elif padding_mode == "reflection":
        bound, fold = ("dct1", "mirror") if corners else ("dct2", "reflect")
    else:
        raise ValueError(
            "grid_sample: padding_mode must be 'zeros', 'border', 'reflection' or 'circular', "
            f"got '{padding_mode}'"
        )
    return ("zero", fold) if order <= 1 else (bound, "none")


@ragged(input="batch", grid="batch")
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: Mode = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """`torch.nn.functional.grid_sample`, for any number of spatial axes.

    ``"bicubic"`` is torch's Keys kernel, in any dimension. Beyond torch, ``mode`` may be an
    integer from 0 to 7, for the spline of that order through the samples, and ``padding_mode``
    may be ``"circular"``. Integers are intensities, rounded and clamped.
    """
    ndim, order = grid_dims("grid_sample", input, "grid", grid), _order_of(mode)
    if input.dim() != ndim + 2 or grid.dim() != ndim + 2:
        raise ValueError(
            "grid_sample: input must be (N, C, *in) and grid (N, *out, D), with D spatial axes "
            f"each, got shapes {list(input.shape)} and {list(grid.shape)}"
        )
    corners = False if align_corners is None else bool(align_corners)
    bound, fold = _padding(padding_mode, order, corners)
    widens = grid.dtype == torch.float64 and input.dtype == torch.float32
    units = "centres" if corners else "edges"
    return sample(
        input,
        grid,
        order,
        bound,
        extrapolate=True,
        prefilter=True,
        point_axes=ndim,
        units=units,
        fold=fold,
        dtype=torch.float64 if widens else None,
        labels=False,
    )


@leaf
def affine_grid(theta: Tensor, size: list[int], align_corners: bool | None = None) -> Tensor:
    """`torch.nn.functional.affine_grid`, for any number of spatial axes.

    ``theta`` is ``(N, D, D + 1)`` and ``size`` is ``(N, C, *spatial)``. To sample with the grid
    and not keep it, `interpol.affine_pull` is faster.
    """
    check_tensor("affine_grid", "theta", theta)
    ndim = len(size) - 2
    size = check_shape("affine_grid", size, len(size), 0)
    if not theta.is_floating_point():
        raise ValueError("affine_grid: theta must have a floating-point type")
    if ndim < 1 or list(theta.shape) != [size[0], ndim, ndim + 1]:
        raise ValueError(
            "affine_grid: for a size (N, C, *spatial) with D spatial axes, theta must be "
            f"(N, D, D + 1), got size {size} and shape {list(theta.shape)}"
        )
    real = real_dtype([theta.dtype])
    n = torch.stack([size_tensor(length, real, theta.device) for length in size[2:]])
    corners = False if align_corners is None else align_corners
    step = 2 / ((n - 1).clamp(min=1) if corners else n)
    linear = theta[..., :ndim].to(real).flip(-1) * step
    shift = theta[..., ndim].to(real) - (linear * ((n - 1) / 2)).sum(-1)
    return apply_matrix(torch.cat([linear, shift.unsqueeze(-1)], -1), size[2:]).to(theta.dtype)
