"""The engine as dense matrices, from its definition. It shares no code with the product."""

import itertools
import math
from fractions import Fraction
from functools import cache

import torch

BOUNDS = ("zero", "replicate", "dct1", "dct2", "dst1", "dst2", "dft")
MARGINS = {0: 0.05, 1: math.inf, 2: 0.55}


def extended(i, n, bound):
    """The sample that index i reads, and its sign."""
    if bound == "zero":
        return (i, 1) if 0 <= i < n else (0, 0)
    if bound == "replicate":
        return min(max(i, 0), n - 1), 1
    forward, backward = [(j, 1) for j in range(n)], [(j, 1) for j in reversed(range(n))]
    negated = [(j, -1) for j, _ in backward]
    period = {
        "dct1": forward + backward[1:-1],
        "dct2": forward + backward,
        "dst1": forward + [(0, 0)] + negated + [(0, 0)],
        "dst2": forward + negated,
        "dft": forward,
    }[bound]
    return period[i % len(period)]


def basis(t, order, nu):
    """A derivative of the B-spline, from the right, in exact arithmetic."""
    if nu > order:
        return 0.0
    top, bottom = t.as_integer_ratio()
    knots = (2 * top + (order + 1 - 2 * j) * bottom for j in range(order + 2))
    terms = (
        (-1) ** j * math.comb(order + 1, j) * u ** (order - nu)
        for j, u in enumerate(knots)
        if u >= 0
    )
    return sum(terms) / ((2 * bottom) ** (order - nu) * math.factorial(order - nu))


@cache
def axis_row(x, n, order, bound, nu):
    row = [0.0] * n
    first = round(x) if order == 0 else math.floor(Fraction(x) - Fraction(order - 1, 2))
    for i in range(first, first + order + 1):
        sample, sign = extended(i, n, bound)
        row[sample] += sign * (basis(Fraction(x) - i, order, nu) if order else nu == 0)
    return row


def axis_matrix(xs, n, order, bound, nu=0):
    return torch.tensor([axis_row(x, n, order, bound, nu) for x in xs], dtype=torch.float64).view(
        -1, n
    )


def _each(option, ndim):
    return list(option) if isinstance(option, (list, tuple)) else [option] * ndim


def matrix(grid, shape, order, bound, extrapolate=1, prefilter=False, alpha=None):
    """(points, samples): one derivative of pull, for a grid with no batch."""
    ndim = len(shape)
    points = grid.detach().double().reshape(-1, ndim)
    rows, margin = torch.ones(len(points), 1, dtype=torch.float64), MARGINS[int(extrapolate)]
    axes = zip(
        points.T, shape, _each(order, ndim), _each(bound, ndim), alpha or [0] * ndim, strict=True
    )
    for x, n, p, b, nu in axes:
        weights = (
            axis_matrix(x.tolist(), n, p, b, nu) * ((-margin < x) & (x < n - 1 + margin))[:, None]
        )
        if prefilter:
            weights = weights @ axis_matrix(range(n), n, p, b).inverse()
        rows = (rows[:, :, None] * weights[:, None]).flatten(1)
    return rows


def pull(image, grid, order, bound, extrapolate=1, prefilter=False, nu=0):
    """image is (..., *shape) and grid (*points, D). Gives (..., *points) and nu axes of size D."""
    ndim = grid.shape[-1]
    parts = []
    for axes in itertools.product(range(ndim), repeat=nu):
        alpha = [axes.count(d) for d in range(ndim)]
        rows = matrix(grid, image.shape[-ndim:], order, bound, extrapolate, prefilter, alpha)
        parts.append(image.double().flatten(-ndim) @ rows.T)
    return torch.stack(parts, -1).reshape(*image.shape[:-ndim], *grid.shape[:-1], *[ndim] * nu)


def push(values, grid, shape, order, bound, extrapolate=1, prefilter=False):
    rows = matrix(grid, shape, order, bound, extrapolate, prefilter)
    return (values.double().flatten(1 - grid.dim()) @ rows).unflatten(-1, shape)


def random_grid(points, shape, reach=3.0, dtype=torch.float64):
    """Uniform coordinates up to `reach` voxels outside an image."""
    size = torch.tensor(shape, dtype=torch.float64)
    return (
        torch.rand(*points, len(shape), dtype=torch.float64) * (size - 1 + 2 * reach) - reach
    ).to(dtype)
