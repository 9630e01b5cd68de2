"""Resizing by spline interpolation."""

import torch
from torch import Tensor

from interpol._core import anchors, codes
from interpol._core.anchors import Lattice
from interpol._core.arguments import Anchor, Factor, Flag, Number, PerAxis, Shape, as_float
from interpol._core.types import real_dtype, real_parts, uncast, widest
from interpol._dispatch.ragged import ragged
from interpol._lattices import on_lattices, plan_of, without_edges
from interpol.primitives.points import sample
from interpol.primitives.prefilter import spline_coeff_nd

__all__ = ["resize"]


def _resize_labels(
    image: Tensor,
    axes: list[Lattice],
    order: list[int],
    bound: list[int],
    extrapolate: Flag,
    fill: Number,
) -> Tensor:
    ndim, real = len(axes), widest(image)
    if max(order) == 0:
        # One tap an axis is separable, and exact coordinates put ties where an image has them.
        for d, axis in enumerate(axes):
            x = anchors.positions_at(
                axis, torch.arange(axis.points, dtype=real, device=image.device)
            )
            lines = image.unsqueeze(0).movedim(-ndim, -1)
            image = sample(lines, x.unsqueeze(-1), 0, bound[d], extrapolate, fill=fill).squeeze(0)
        return image
    # The first two points of each axis give its row of the matrix.
    j = torch.arange(2, dtype=real, device=image.device)
    first, second = torch.stack([anchors.positions_at(axis, j) for axis in axes]).unbind(1)
    matrix = torch.cat([torch.diag(second - first), first.unsqueeze(-1)], 1)
    shape = [axis.points for axis in axes]
    return sample(
        image.unsqueeze(0), matrix, order, bound, extrapolate, fill=fill, shape=shape
    ).squeeze(0)


@ragged(image="batch", factor="sizes", shape="sizes")
def resize(
    image: Tensor,
    factor: Factor = None,
    shape: Shape = None,
    anchor: Anchor = "c",
    interpolation: PerAxis = 1,
    prefilter: bool = True,
    bound: PerAxis = "nearest",
    extrapolate: Flag = True,
    fill: Number = 0,
    antialias: bool = False,
) -> Tensor:
    """Resizes the last D axes of an image.

    D is the length of the longest list among ``factor``, ``shape`` and ``anchor``. If none is a
    list, the image is taken as ``(N, C, *spatial)``. Integers are labels, as in `grid_pull`.

    Args:
        factor: an axis of n samples gets ``floor(n * factor)``.
        shape: the new sizes. They override those from ``factor``.
        anchor: what stays in place: the ``centres`` of the end voxels, their outer ``edges``,
            or the centre of the ``first`` or ``last``. Only the first letter counts.
        interpolation, prefilter, bound, extrapolate, fill: as in `grid_pull`.
        antialias: whether to widen the spline along the axes that shrink. Labels ignore it.

    >>> resize(torch.tensor([0.0, 10.0]), shape=[5])
    tensor([ 0.0000,  2.5000,  5.0000,  7.5000, 10.0000])
    """
    axes = anchors.lattices("resize", image, factor, shape, anchor, True)
    plan = plan_of(axes, interpolation, bound, extrapolate, prefilter, antialias)
    part = real_parts(image)[0]
    if not part.is_floating_point():
        return _resize_labels(image, axes, plan.order, plan.bound, extrapolate, fill)
    ndim, real, value = len(axes), real_dtype([part.dtype]), as_float(fill)
    if max(plan.on_samples) > 1:
        image = spline_coeff_nd(image, plan.on_samples, plan.bound, ndim, fill=value, dtype=real)
    if max(plan.on_points) < 2:
        return on_lattices(image, plan, fill=value, dtype=uncast(part))
    # The fill stays out of the points' prefilter, which would make it ring, or spread a NaN.
    inner, edges = without_edges(plan)
    out = spline_coeff_nd(
        on_lattices(image, inner, dtype=real), plan.on_points, inner.filter_bound, ndim
    )
    if plan.margin is not None or codes.ZERO in plan.bound:
        zeros = part.new_zeros([1], dtype=real).expand([axis.size for axis in axes])
        out = out * on_lattices(zeros + 1, edges) + on_lattices(zeros, plan, fill=value)
    return out if out.is_complex() else out.to(uncast(part))
