"""Where the Points primitive is not smooth in its coordinates."""

import math

import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.arguments import Flag, PerAxis, check_shape, check_tensor, margin_of, per_axis
from interpol._core.grids import apply_matrix, project
from interpol._core.options import Options
from interpol.api import add_identity_grid


def to_lattice(x: Tensor, offset: float = 0.0) -> Tensor:
    """The distance to the nearest whole number plus offset."""
    return (x - offset - (x - offset).round()).abs()


def _to_knot(x: Tensor, n: int, order: int, bound: int, derivatives: int) -> Tensor:
    degree, jumps = (3, 2) if order == codes.KEYS else (order, order)
    if derivatives < jumps:
        return torch.full_like(x, math.inf)
    distance = to_lattice(x, 0.0 if degree % 2 else 0.5)
    if bound > codes.REPLICATE:
        return distance
    # Beyond its last knot the spline is constant.
    reach = (degree + 1) / 2 - (bound == codes.REPLICATE)
    beyond = torch.maximum(-reach - x, x - (n - 1 + reach))
    return torch.where(beyond > 0, beyond, distance)


def _unclamped_fold(x: Tensor, n: int, fold: int) -> Tensor:
    if fold == codes.CLAMP or n == 1:
        return x
    if fold == codes.WRAP:
        return x % (n - 1)
    low, span = (-0.5, n) if fold == codes.REFLECT else (0, n - 1)
    return low + span - ((x - low) % (2 * span) - span).abs()


def _axis_distance(x: Tensor, n: int, d: int, o: Options, derivatives: int) -> Tensor:
    if o.fold == codes.NO_FOLD:
        distance = _to_knot(x, n, o.order[d], o.bound[d], derivatives)
    else:
        folded = _unclamped_fold(x, n, o.fold)
        distance = _inside(
            folded, 0, n - 1, _to_knot(folded, n, o.order[d], codes.DFT, derivatives)
        )
    return distance if o.margin < 0 else _inside(x, -o.margin, n - 1 + o.margin, distance)


def _inside(x: Tensor, low: float, high: float, distance: Tensor) -> Tensor:
    """Adds the ends of an interval as kinks, and drops the kinks outside it."""
    depth = torch.minimum(x - low, high - x)
    return torch.minimum(depth, distance).abs()


def voxels(coords: Tensor, shape: list[int], o: Options) -> Tensor:
    """The primitive's coordinates as (..., D) float64 voxels, in the order of the axes."""
    x = coords.double()
    if o.source != codes.GRID:
        x = apply_matrix(x, o.lattice) if o.source >= codes.MATRIX else add_identity_grid(x)
    if o.source == codes.PROJECTIVE:
        x = project(x)
    if o.units == codes.VOXELS:
        return x
    size = x.new_tensor(shape)
    if o.units == codes.FRACTIONS:
        return x.flip(-1) * size - 0.5
    return (x.flip(-1) * (size - 1 if o.units == codes.CENTRES else size) + size - 1) / 2


def distances(x: Tensor, shape: list[int], o: Options, derivatives: int) -> Tensor:
    axes = (_axis_distance(x[..., d], n, d, o, derivatives) for d, n in enumerate(shape))
    return torch.stack(list(axes), -1)


def check_derivatives(name: str, derivatives: int, least: int) -> None:
    if not isinstance(derivatives, int) or derivatives < least:
        raise ValueError(f"{name}: derivatives must be an int >= {least}, got {derivatives!r}")


def kink_distance(
    grid: Tensor,
    shape: list[int],
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    extrapolate: Flag = False,
    *,
    derivatives: int = 1,
) -> Tensor:
    """How far each coordinate lies from the nearest kink along its axis, in voxels.

    A kink is where `grid_pull`, or one of its first ``derivatives`` derivatives, can jump. To
    check the gradient of `grid_grad`, count two.

    Args:
        grid: ``(..., D)``, in voxels.
        shape: the spatial shape of the image that is pulled from or pushed into.
        interpolation, bound, extrapolate: as for `grid_pull`.

    Returns:
        float64, in the shape of ``grid``; infinite where the axis has no kink.

    >>> kink_distance(torch.tensor([[1.0], [1.25], [3.0]]), [3]).flatten()
    tensor([0.0000, 0.2500, 0.9500], dtype=torch.float64)
    """
    check_tensor("kink_distance", "grid", grid)
    check_derivatives("kink_distance", derivatives, 0)
    ndim = grid.shape[-1] if grid.dim() else 0
    shape = check_shape("kink_distance", shape, ndim, 1)
    per_axes = per_axis("interpolation", interpolation, ndim), per_axis("bound", bound, ndim)
    o = Options(torch.float64, *per_axes, lattice=[], margin=margin_of(extrapolate))
    return distances(grid.detach().double(), shape, o, derivatives)
