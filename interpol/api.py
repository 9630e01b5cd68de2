"""The engine's public functions. docs/conventions.md defines the options that they share."""

import torch
from torch import Tensor

from interpol._core.arguments import Flag, Number, PerAxis
from interpol._core.grids import affine_grid, exceeds_float32, identity_grid, indices_along
from interpol._core.types import default_float, is_half
from interpol._dispatch.ragged import ragged
from interpol.primitives import points
from interpol.primitives._points_request import Request, grid_dims
from interpol.primitives.prefilter import spline_coeff, spline_coeff_nd

__all__ = [
    "add_identity_grid",
    "add_identity_grid_",
    "affine_grid",
    "count",
    "grid_count",
    "grid_grad",
    "grid_hess",
    "grid_pull",
    "grid_push",
    "identity_grid",
    "pull",
    "push",
    "spline_coeff",
    "spline_coeff_nd",
]


@ragged(input="image", grid="field")
def grid_pull(
    input: Tensor,
    grid: Tensor,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    extrapolate: Flag = False,
    prefilter: bool = False,
    fill: Number = 0,
    labels: bool | None = None,
) -> Tensor:
    """Samples an image at the coordinates of a grid.

    Args:
        input: ``(..., [C], *in)``.
        grid: ``(..., *out, D)``, in voxels. Component k indexes the k-th spatial axis.
        interpolation: the order of the B-spline, 0 to 7 or its name; one, or one for each axis.
        bound: what a tap beyond the edge reads; one, or one for each axis.
        extrapolate: whether points outside the image count. If not, they give ``fill``.
        prefilter: whether to compute spline coefficients first, so that orders of 2 and more
            interpolate the samples and do not smooth them. In a loop, call `spline_coeff_nd`
            once instead. Labels ignore it.
        fill: the value of a point that does not count, and of a tap beyond a ``zero`` bound.
        labels: whether each point takes the value whose taps weigh most. By default, integers and
            booleans are labels. With False they are intensities: the result is rounded and clamped
            to their type, and interleaved channels stay so.

    Returns:
        ``(..., [C], *out)``.

    >>> grid_pull(torch.tensor([10.0, 30.0]), torch.tensor([[0.25]]))
    tensor([15.])
    """
    request = Request(
        "grid_pull", interpolation, bound, extrapolate, prefilter, fill, labels=labels
    )
    return points.pull(input, grid, request)


@ragged(input="image", grid="field")
def grid_grad(
    input: Tensor,
    grid: Tensor,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    extrapolate: Flag = False,
    prefilter: bool = False,
    fill: Number = 0,
) -> Tensor:
    """The spatial gradient of `grid_pull`, per voxel: ``(..., [C], *out, D)``.

    >>> grid_grad(torch.tensor([10.0, 30.0]), torch.tensor([[0.25]]))
    tensor([[20.]])
    """
    request = Request("grid_grad", interpolation, bound, extrapolate, prefilter, fill, nu=1)
    return points.pull(input, grid, request)


@ragged(input="image", grid="field")
def grid_hess(
    input: Tensor,
    grid: Tensor,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    extrapolate: Flag = False,
    prefilter: bool = False,
    fill: Number = 0,
) -> Tensor:
    """The spatial Hessian of `grid_pull`, per squared voxel: ``(..., [C], *out, D, D)``.

    >>> grid_hess(torch.arange(6.0) ** 2, torch.tensor([[2.5]]), "cubic")
    tensor([[[2.]]])
    """
    request = Request("grid_hess", interpolation, bound, extrapolate, prefilter, fill, nu=2)
    return points.pull(input, grid, request)


@ragged(input="image", grid="field", shape="sizes")
def grid_push(
    input: Tensor,
    grid: Tensor,
    shape: list[int] | None = None,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    extrapolate: Flag = False,
    prefilter: bool = False,
) -> Tensor:
    """Adds values into an image at the coordinates of a grid: the exact adjoint of `grid_pull`.

    Args:
        input: ``(..., [C], *in)``.
        grid: ``(..., *in, D)``, in voxels of the result. Its spatial axes and the input's
            broadcast.
        shape: the spatial shape of the result; ``in`` by default.
        interpolation, bound, extrapolate, prefilter: as for the pull that this is the adjoint of.

    Returns:
        ``(..., [C], *shape)``.

    >>> grid_push(torch.tensor([8.0]), torch.tensor([[0.25]]), [2])
    tensor([6., 2.])
    """
    request = Request(
        "grid_push", interpolation, bound, extrapolate, prefilter, fill=0, shape=shape
    )
    return points.push(input, grid, request)


@ragged(grid="field", shape="sizes")
def grid_count(
    grid: Tensor,
    shape: list[int] | None = None,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    extrapolate: Flag = False,
) -> Tensor:
    """The `grid_push` of ones: ``(..., [1], *shape)``.

    >>> grid_count(torch.tensor([[0.25], [1.0]]))
    tensor([0.7500, 1.2500])
    """
    ndim = grid_dims("grid_count", grid, "grid", grid)
    dtype = grid.dtype if grid.is_floating_point() else default_float()
    ones = torch.ones([1] * ndim, dtype=dtype, device=grid.device)
    request = Request(
        "grid_count", interpolation, bound, extrapolate, prefilter=False, fill=0, shape=shape
    )
    return points.push(ones, grid, request)


pull, push, count = grid_pull, grid_push, grid_count


def _check_displacement(name: str, disp: Tensor) -> None:
    if disp.dim() == 0 or disp.dim() <= disp.shape[-1]:
        raise ValueError(
            f"{name}: disp must be (..., *spatial, D) with D spatial axes, "
            f"got shape {list(disp.shape)}"
        )


def add_identity_grid_(disp: Tensor) -> Tensor:
    """Turns a displacement ``(..., *spatial, D)``, in voxels, into a grid, in place."""
    _check_displacement("add_identity_grid_", disp)
    ndim = disp.shape[-1]
    for d in range(ndim):
        disp.select(-1, d).add_(indices_along(disp, disp.shape[d - ndim - 1], ndim - 1 - d))
    return disp


@ragged(disp="field")
def add_identity_grid(disp: Tensor) -> Tensor:
    """Turns a displacement ``(..., *spatial, D)``, in voxels, into a grid.

    The sum needs digits, so half precision gives float32, and an axis beyond 2²⁴ gives float64.
    """
    _check_displacement("add_identity_grid", disp)
    shape = list(disp.shape[-disp.shape[-1] - 1 : -1])
    dtype = torch.float32 if is_half(disp.dtype) else disp.dtype
    if disp.is_floating_point() and exceeds_float32(shape):
        dtype = torch.float64
    return disp + identity_grid(shape, dtype, disp.device)
