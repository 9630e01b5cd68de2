"""Anti-aliased warps: where a map shrinks the image, a point is a weighted sum of samples.

Along each axis of the result, the samples lie one voxel apart on the line to the neighbouring
points, under a triangle that ends at those neighbours. If they are within a voxel, only the point
itself has weight. So the result is continuous in the map, and a magnifying one is left as it is.
"""

import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.arguments import as_float, per_axis
from interpol._core.grids import apply_matrix, identity_grid, project
from interpol._core.types import narrowed, real_dtype, real_parts, widest
from interpol.primitives._points_request import Request
from interpol.primitives.points import pull, sample
from interpol.primitives.prefilter import spline_coeff_nd


def _grid_and_steps(coords: Tensor, shape: list[int], source: int) -> tuple[Tensor, Tensor]:
    """(P, D) points of one map, and (P, A, D): their change along each axis of the result."""
    ndim = len(shape)
    if source == codes.DISPLACEMENT:
        grid = coords + identity_grid(shape, coords.dtype, coords.device)
        columns = [
            torch.gradient(grid, dim=d)[0] if shape[d] > 1 else torch.zeros_like(grid)
            for d in range(ndim)
        ]
        return grid.flatten(0, -2), torch.stack(columns, -2).flatten(0, -3)
    points, linear = apply_matrix(coords, shape).flatten(0, -2), coords[:, :-1].t()
    if source == codes.MATRIX:
        return points, linear.expand(points.shape[0], -1, -1)
    grid, divisor = project(points), points[:, -1:, None]
    ahead = divisor > codes.HORIZON
    steps = linear[:, :-1] - torch.where(ahead, grid[:, None], 0.0) * linear[:, -1:]
    return grid, steps / torch.where(ahead, divisor, 1.0)


def _footprints(
    image: Tensor, grid: Tensor, steps: Tensor, lengths: Tensor, r: Request, dtype: torch.dtype
) -> Tensor:
    """(C, P), for points whose `steps` have `lengths` of at least 1."""
    points, weight = grid.unsqueeze(1), grid.new_ones([grid.shape[0], 1])
    for d in range(steps.shape[1]):
        length = lengths[:, d : d + 1]
        reach = int(length.detach().max().ceil()) - 1
        voxels = torch.arange(-reach, reach + 1, dtype=grid.dtype, device=grid.device)
        triangle = (1 - voxels.abs() / length).clamp(min=0)
        triangle = triangle / triangle.sum(1, keepdim=True)
        # A sample with no weight stays on the point, so that it cannot bring a NaN.
        offsets = (
            torch.where(triangle > 0, voxels / length, 0.0).unsqueeze(-1) * steps[:, d : d + 1]
        )
        points = (points.unsqueeze(2) + offsets.unsqueeze(1)).flatten(1, 2)
        weight = (weight.unsqueeze(2) * triangle.unsqueeze(1)).flatten(1)
    return sample(
        image,
        points,
        r.interpolation,
        r.bound,
        extrapolate=True,
        fill=r.fill,
        weight=weight,
        sum=True,
        dtype=dtype,
    )


def _mended(image: Tensor, plain: Tensor, coords: Tensor, r: Request) -> Tensor:
    """One image's plain result (C, *shape), with the points replaced where its map shrinks."""
    grid, steps = _grid_and_steps(coords, list(plain.shape[1:]), r.source)
    # No footprint need be longer than the image.
    longest = float(max(list(image.shape[1:])))
    lengths = steps.square().sum(-1).clamp(min=1).sqrt().nan_to_num(1.0, 1.0)
    steps, lengths = steps * (longest / lengths).clamp(max=1)[..., None], lengths.clamp(max=longest)
    lengths = torch.where(lengths > 1.0001, lengths, 1.0)  # A turn is 1, give or take rounding.
    # The window has its say at the point itself.
    ones = grid.new_ones([1]).expand([1] + list(image.shape[1:]))
    counts = sample(ones, grid.detach(), 0, "replicate", r.extrapolate)[0] == 1
    counts = counts & (grid.abs() < codes.FAR / 2).all(1)
    # Points go together if their footprints are alike to within a factor of 2.
    sizes = lengths.detach().log2().ceil().long()
    digits = 32 ** torch.arange(sizes.shape[1], device=sizes.device)
    kinds = (sizes * digits).sum(1) * counts
    found: list[int] = torch.unique(kinds).tolist()
    real = real_dtype([real_parts(plain)[0].dtype])
    places: list[Tensor] = []
    values: list[Tensor] = []
    for kind in found:
        if kind > 0:
            alike = (kinds == kind).nonzero()[:, 0]
            samples = int((2 * lengths[alike].detach().amax(0).ceil() - 1).prod())
            for part in alike.split(max((1 << 20) // samples, 1)):  # This bounds the memory.
                places.append(part)
                values.append(_footprints(image, grid[part], steps[part], lengths[part], r, real))
    if len(places) == 0:
        return plain
    out = plain.flatten(1).index_copy(1, torch.cat(places), torch.cat(values, 1).to(plain.dtype))
    return out.view_as(plain)


def antialiased(input: Tensor, coords: Tensor, r: Request) -> Tensor:
    """`pull`, for a displacement or a matrix."""
    plain, labels, part = pull(input, coords, r), r.labels, real_parts(input)[0]
    if plain.numel() == 0 or (not part.is_floating_point() if labels is None else labels):
        return plain
    if not torch.jit.is_scripting() and torch.jit.is_tracing():
        raise RuntimeError(f"{r.name}: a trace would keep this map's footprints; script it instead")
    by_field = r.source == codes.DISPLACEMENT
    ndim = coords.shape[-1] - int(not by_field)
    if r.source == codes.MATRIX and not bool(coords[..., :-1].square().sum(-2).max() > 1):
        return plain
    real = real_dtype([real_parts(plain)[0].dtype])
    real = widest(input) if not part.is_floating_point() and part.element_size() > 1 else real
    if r.prefilter and max(per_axis("interpolation", r.interpolation, ndim)) > 1:
        fill = as_float(r.fill)
        input = spline_coeff_nd(input, r.interpolation, r.bound, ndim, fill=fill, dtype=real)
    whole = plain if plain.dim() > ndim else plain.unsqueeze(0)
    batch, tail = list(whole.shape[: -ndim - 1]), ndim + 1 if by_field else 2
    images = input.expand(list(whole.shape[:-ndim]) + list(input.shape[-ndim:]))
    maps = coords.to(real_dtype([real, coords.dtype])).expand(batch + list(coords.shape[-tail:]))
    wide = whole if part.is_floating_point() else whole.to(real)
    # An axis of 1 before the others lets a batch with no axes be flattened too.
    each = [t.unsqueeze(0).flatten(0, len(batch)) for t in [images, wide, maps]]
    outs = [_mended(each[0][k], each[1][k], each[2][k], r) for k in range(each[0].shape[0])]
    out = torch.stack(outs).view_as(plain)
    if part.is_floating_point():
        return out
    return torch.empty_like(plain).copy_(narrowed(out, plain.dtype))
