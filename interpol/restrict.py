"""Restriction: the adjoint of resizing."""

import torch
from torch import Tensor

from interpol._core import anchors, codes
from interpol._core.arguments import Anchor, Factor, Flag, PerAxis, Shape
from interpol._core.types import default_float, real_dtype, real_parts, uncast
from interpol._dispatch.ragged import ragged
from interpol._lattices import on_lattices, plan_of, without_edges
from interpol.primitives.prefilter import spline_coeff_nd

__all__ = ["restrict"]


@ragged(image="batch", factor="sizes", shape="sizes")
def restrict(
    image: Tensor,
    factor: Factor = None,
    shape: Shape = None,
    anchor: Anchor = "c",
    interpolation: PerAxis = 1,
    reduce_sum: bool = False,
    bound: PerAxis = "nearest",
    extrapolate: Flag = True,
    prefilter: bool = False,
    antialias: bool = False,
) -> Tensor:
    """Pushes the last D axes of an image onto a coarser grid, with the arguments of `resize`.

    An axis of n samples gets ``floor(n / factor)``. With ``reduce_sum`` this is the exact
    adjoint of resizing back. Without, it is divided by the ratio of the grids' spacings, which
    makes it an average. ``antialias`` fills the gaps of a push onto a finer grid.

    >>> restrict(torch.ones(8), 2, anchor="edges")
    tensor([1., 1., 1., 1.])
    """
    axes = anchors.lattices("restrict", image, factor, shape, anchor, False)
    plan = plan_of(axes, interpolation, bound, extrapolate, prefilter, antialias)
    part = real_parts(image)[0]
    ndim, dtype = len(axes), uncast(part) if part.is_floating_point() else default_float()
    real = real_dtype([dtype])
    if max(plan.on_points) > 1:  # The steps of `resize`, transposed and in reverse.
        inner, edges = without_edges(plan)
        if all([axis.size > 0 for axis in axes]) and (
            plan.margin is not None or codes.ZERO in plan.bound
        ):
            image = image * on_lattices(
                part.new_ones([axis.size for axis in axes], dtype=real), edges
            )
        image = spline_coeff_nd(
            image, plan.on_points, inner.filter_bound, ndim, transpose=True, dtype=real
        )
        plan = inner
    out = on_lattices(image, plan, dtype=real, adjoint=True)
    if not reduce_sum:
        spacings = [anchors.spacing_of(axis) for axis in axes]
        samples, points = [
            anchors.numbers([s[0] for s in spacings], torch.float64, part),
            anchors.numbers([s[1] for s in spacings], torch.float64, part),
        ]
        out = out * (samples / points).prod()
    if max(plan.on_samples) > 1:
        out = spline_coeff_nd(out, plan.on_samples, plan.bound, ndim, transpose=True)
    return out if out.is_complex() else out.to(dtype)
