"""The engine in plain torch operators, so that torch can transform it too.

It multiplies dense matrices, shares no code with the product, and is meant for tiny inputs.
"""

import itertools
import math

import torch

from tests import oracle

REACH = 8  # how far beyond an image the taps go
KEYS = "keys"


def _spline(t, order, nu):
    if nu > order:
        return 0 * t
    u = t[..., None] + (order + 1) / 2 - torch.arange(order + 2)
    signs = t.new_tensor([(-1) ** j * math.comb(order + 1, j) for j in range(order + 2)])
    powers = (u > 0) * (u ** (order - nu) if nu < order else 1 + 0 * u)
    return (t.abs() < (order + 1) / 2) * (signs * powers).sum(-1) / math.factorial(order - nu)


def _keys(t, nu, a=-0.75):
    u = t.abs()
    near, far = (
        sum((c * math.perm(k, nu) * u ** (k - nu) for k, c in enumerate(terms) if k >= nu), 0 * u)
        for terms in ([1, 0, -a - 3, a + 2], [-4 * a, 8 * a, -5 * a, a])
    )
    return torch.where(u < 1, near, far * (u < 2)) * t.detach().sign() ** nu


def axis_matrix(x, n, order, bound, nu=0):
    """(*x.shape, n): each sample's weight in the nu-th derivative at x."""
    taps = range(-REACH, n + REACH)
    reads = [oracle.extended(i, n, bound) for i in taps]
    extension = x.new_tensor([[sign * (j == k) for k in range(n)] for j, sign in reads])
    t = x[..., None] - x.new_tensor(taps)
    return (_keys(t, nu) if order == KEYS else _spline(t, order, nu)) @ extension


def _folded(x, n, fold):
    """The coordinate after torch's or SciPy's padding rule, and its slope."""
    slope = torch.ones_like(x)
    if fold == "wrap":
        return x % (n - 1), slope
    if fold in ("mirror", "reflect"):
        low, span = (0, n - 1) if fold == "mirror" else (-0.5, n)
        m = (x - low) % (2 * span)
        x, slope = low + span - (m - span).abs(), torch.where(m > span, -slope, slope)
    return (x, slope) if fold is None else (x.clamp(0, n - 1), slope * ((x > 0) & (x < n - 1)))


def _derivative(grid, shape, alpha, order, bound, margin, units, fold):
    """(*points, samples), and the fill's share at each point."""
    ndim, is_value = len(shape), float(not any(alpha))
    rows, covered, inside = torch.ones_like(grid[..., :1]), 1, True
    for d, (n, p, b) in enumerate(zip(shape, order, bound, strict=True)):
        k = ndim - 1 - d if units else d
        x, scale = grid[..., k], {None: 1, "centres": (n - 1) / 2, "edges": n / 2}[units]
        x = x * scale + (n - 1) / 2 if units else x
        inside = inside & (x > -margin) & (x < n - 1 + margin)
        x, slope = _folded(x, n, fold)
        weights = axis_matrix(x, n, p, b, alpha[k]) * ((scale * slope) ** alpha[k])[..., None]
        covered = covered * (weights.sum(-1) if b == "zero" else float(alpha[k] == 0))
        rows = (rows[..., :, None] * weights[..., None, :]).flatten(-2)
    return rows * inside[..., None], is_value - covered * inside.to(grid.dtype)


def matrix(grid, shape, order, bound, margin=math.inf, nu=0, units=None, fold=None):
    """(*points, D ** nu, samples), and the fill's share (*points, D ** nu)."""
    ndim, parts = len(shape), []
    order, bound = (v if isinstance(v, list) else [v] * ndim for v in (order, bound))
    for components in itertools.product(range(ndim), repeat=nu):
        alpha = [components.count(k) for k in range(ndim)]
        parts.append(_derivative(grid, shape, alpha, order, bound, margin, units, fold))
    return torch.stack([rows for rows, _ in parts], -2), torch.stack([s for _, s in parts], -1)


def gather(image, grid, order, bound, fill=0, nu=0, **options):
    """(B, C, *shape) and (B, *points, D) to (B, C, *points) and nu axes of size D."""
    rows, share = matrix(grid.flatten(1, -2), image.shape[2:], order, bound, nu=nu, **options)
    out = torch.einsum("bpas,bcs->bcpa", rows, image.flatten(2)) + fill * share[:, None]
    return out.reshape(*out.shape[:2], *grid.shape[1:-1], *[grid.shape[-1]] * nu)


def scatter(values, grid, shape, order, bound, **options):
    rows, _ = matrix(grid.flatten(1, -2), shape, order, bound, **options)
    return (values.flatten(2) @ rows.flatten(1, 2)).unflatten(-1, shape)


def lattice(shape):
    return torch.stack(torch.meshgrid(*map(torch.arange, shape), indexing="ij"), -1).double()


def affine_grid(mat, shape):
    """(B, D, len(shape) + 1) to (B, *shape, D)."""
    index = torch.nn.functional.pad(lattice(shape), [0, 1], value=1).to(mat.dtype)
    return torch.einsum("bdq,...q->b...d", mat, index)


def spline_coeff_nd(input, interpolation, bound, dim, transpose=False):
    for d in range(-dim, 0):
        n = input.shape[d]
        inverse = oracle.axis_matrix(range(n), n, interpolation, bound).inverse().to(input.dtype)
        input = (input.movedim(d, -1) @ (inverse if transpose else inverse.T)).movedim(-1, d)
    return input


def grid_pull(input, grid, interpolation, bound, extrapolate=0, prefilter=False, fill=0, nu=0):
    if prefilter:
        shift = fill if bound == "zero" else 0
        input = spline_coeff_nd(input - shift, interpolation, bound, grid.shape[-1]) + shift
    return gather(input, grid, interpolation, bound, fill, nu, margin=oracle.MARGINS[extrapolate])


def grid_grad(input, grid, **options):
    return grid_pull(input, grid, nu=1, **options)


def grid_hess(input, grid, **options):
    return grid_pull(input, grid, nu=2, **options)


def grid_push(input, grid, interpolation, bound, shape=None, extrapolate=0, prefilter=False):
    shape = shape or input.shape[2:]
    out = scatter(input, grid, shape, interpolation, bound, margin=oracle.MARGINS[extrapolate])
    return spline_coeff_nd(out, interpolation, bound, len(shape), True) if prefilter else out


def grid_count(grid, **options):
    return grid_push(torch.ones_like(grid[:, None, ..., 0]), grid, **options)
