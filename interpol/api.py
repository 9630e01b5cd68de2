"""The engine's public functions. docs/conventions.md defines the options that they share."""

import torch
from torch import Tensor

from interpol._backends import codes
from interpol._backends.filters import FilterOptions
from interpol._engine import sampling
from interpol._engine.arguments import (
    Flag,
    Number,
    PerAxis,
    as_float,
    check_tensor,
    default_float,
    per_axis,
)
from interpol._engine.grids import add_identity_grid, add_identity_grid_, affine_grid, identity_grid
from interpol._engine.prefilter import prefilter as _prefilter
from interpol._engine.ragged import ragged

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
) -> Tensor:
    """Samples an image at the coordinates of a grid.

    Args:
        input: ``(..., [C], *in)``. Integers and booleans are labels: each point takes the
            label whose taps weigh most.
        grid: ``(..., *out, D)``, in voxels. Component k indexes the k-th spatial axis.
        interpolation: the order of the B-spline, 0 to 7 or its name; one, or one for each axis.
        bound: what a tap beyond the edge reads; one, or one for each axis.
        extrapolate: whether points outside the image count. If not, they give ``fill``.
        prefilter: whether to compute spline coefficients first, so that orders of 2 and more
            interpolate the samples and do not smooth them. In a loop, call `spline_coeff_nd`
            once instead. Labels ignore it.
        fill: the value of a point that does not count, and of a tap beyond a ``zero`` bound.

    Returns:
        ``(..., [C], *out)``.

    >>> grid_pull(torch.tensor([10.0, 30.0]), torch.tensor([[0.25]]))
    tensor([15.])
    """
    options = (
        "grid_pull",
        interpolation,
        bound,
        extrapolate,
        prefilter,
        as_float(fill),
        0,
        codes.GRID,
    )
    return sampling.pull_field(input, grid, options)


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
    options = (
        "grid_grad",
        interpolation,
        bound,
        extrapolate,
        prefilter,
        as_float(fill),
        1,
        codes.GRID,
    )
    return sampling.pull_field(input, grid, options)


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
    options = (
        "grid_hess",
        interpolation,
        bound,
        extrapolate,
        prefilter,
        as_float(fill),
        2,
        codes.GRID,
    )
    return sampling.pull_field(input, grid, options)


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
    options = "grid_push", shape, interpolation, bound, extrapolate, prefilter, codes.GRID
    return sampling.push_field(input, grid, options)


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
    ndim = sampling.grid_dims("grid_count", grid, "grid", grid)
    dtype = grid.dtype if grid.is_floating_point() else default_float()
    ones = torch.ones([1] * ndim, dtype=dtype, device=grid.device)
    options = "grid_count", shape, interpolation, bound, extrapolate, False, codes.GRID
    return sampling.push_field(ones, grid, options)


pull, push, count = grid_pull, grid_push, grid_count


def _coefficients(
    name: str, input: Tensor, interpolation: PerAxis, bound: PerAxis, dims: list[int], inplace: bool
) -> Tensor:
    order = per_axis("interpolation", interpolation, len(dims))
    part = sampling.real_part(input)
    if inplace and not part.is_floating_point():
        raise TypeError(f"{name}: inplace=True needs a floating-point input, got integers")
    dtype = part.dtype if part.is_floating_point() else default_float()
    o = FilterOptions(dtype, order, per_axis("bound", bound, len(dims)), dims, False)
    out = _prefilter(part, o)
    if input.is_complex():
        out = torch.complex(out, _prefilter(torch.imag(input), o))
    return input.copy_(out) if inplace else out


def spline_coeff(
    input: Tensor,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "dct2",
    dim: int = -1,
    inplace: bool = False,
) -> Tensor:
    """The coefficients, along one axis, of the spline that passes through the samples.

    >>> 14 * spline_coeff(torch.tensor([1.0, 2.0, 3.0, 4.0]), "cubic")
    tensor([11.0000, 29.0000, 41.0000, 59.0000])
    """
    if not torch.jit.is_scripting() and isinstance(dim, (list, tuple)):
        dim = dim[0]
    check_tensor("spline_coeff", "input", input)
    rank = input.dim()
    if not -rank <= dim < rank:
        raise ValueError(
            f"spline_coeff: dim must be {-rank} to {rank - 1} for this input, got {dim}"
        )
    return _coefficients("spline_coeff", input, interpolation, bound, [dim % rank - rank], inplace)


def spline_coeff_nd(
    input: Tensor,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "dct2",
    dim: int | None = None,
    inplace: bool = False,
) -> Tensor:
    """`spline_coeff` along each of the last ``dim`` axes, or along **all** axes if it is None.

    Pulling the result with the same order and bound returns the samples at whole coordinates.
    """
    check_tensor("spline_coeff_nd", "input", input)
    rank = input.dim()
    ndim = rank if dim is None else dim
    if not 0 <= ndim <= rank:
        raise ValueError(f"spline_coeff_nd: dim counts axes, so must be 0 to {rank}, got {ndim}")
    dims = list(range(-ndim, 0))
    return _coefficients("spline_coeff_nd", input, interpolation, bound, dims, inplace)
