"""Resizing by spline interpolation."""

import torch
from torch import Tensor

from interpol._core import anchors, codes
from interpol._core.anchors import Lattice
from interpol._core.arguments import Anchor, Factor, Flag, Number, PerAxis, Shape, fill_of
from interpol._core.types import (
    is_float,
    is_level,
    laid_out,
    narrowed,
    real_dtype,
    real_parts,
    uncast,
    widest,
)
from interpol._dispatch.ragged import ragged
from interpol._lattices import Plan, on_lattices, plan_of, without_edges
from interpol.primitives._points_request import stays_interleaved
from interpol.primitives.points import sample
from interpol.primitives.prefilter import spline_coeff_nd
from interpol.primitives.tables import as_maps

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
            image = sample(
                lines, x.unsqueeze(-1), 0, bound[d], extrapolate, fill=fill, labels=True
            ).squeeze(0)
        return image
    # The first two points of each axis give its row of the matrix.
    j = torch.arange(2, dtype=real, device=image.device)
    first, second = torch.stack([anchors.positions_at(axis, j) for axis in axes]).unbind(1)
    matrix = torch.cat([torch.diag(second - first), first.unsqueeze(-1)], 1)
    shape = [axis.points for axis in axes]
    return sample(
        image.unsqueeze(0), matrix, order, bound, extrapolate, fill=fill, shape=shape, labels=True
    ).squeeze(0)


def _resize_numbers(
    image: Tensor, plan: Plan, fill: float, dtype: torch.dtype, channels_last: bool
) -> Tensor:
    written = dtype if is_float(dtype) or is_level(dtype) else widest(image)
    ndim, real = len(plan.axes), real_dtype([written])
    if max(plan.on_samples) > 1:
        image = spline_coeff_nd(image, plan.on_samples, plan.bound, ndim, fill=fill, dtype=real)
    if max(plan.on_points) < 2:
        out = on_lattices(image, plan, fill=fill, dtype=written, channels_last=channels_last)
        return out if written == dtype else narrowed(out, dtype)
    # The fill stays out of the points' prefilter, which would make it ring, or spread a NaN.
    inner, edges = without_edges(plan)
    out = spline_coeff_nd(
        on_lattices(image, inner, dtype=real), plan.on_points, inner.filter_bound, ndim
    )
    if plan.margin is not None or codes.ZERO in plan.bound:
        zeros = image.new_zeros([1], dtype=real).expand([axis.size for axis in plan.axes])
        out = out * on_lattices(zeros + 1, edges) + on_lattices(zeros, plan, fill=fill)
    if out.is_complex():
        return out
    return laid_out(narrowed(out, dtype), True) if channels_last else narrowed(out, dtype)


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
    labels: bool | None = None,
) -> Tensor:
    """Resizes the last D axes of an image.

    D is the length of the longest list among ``factor``, ``shape`` and ``anchor``. If none is a
    list, the image is taken as ``(N, C, *spatial)``.

    Args:
        factor: an axis of n samples gets ``floor(n * factor)``.
        shape: the new sizes. They override those from ``factor``.
        anchor: what stays in place: the ``centres`` of the end voxels, their outer ``edges``,
            or the centre of the ``first`` or ``last``. Only the first letter counts.
        interpolation, prefilter, bound, extrapolate, fill, labels: as in `grid_pull`.
        antialias: whether to widen the spline along the axes that shrink. Labels ignore it.

    >>> resize(torch.tensor([0.0, 10.0]), shape=[5])
    tensor([ 0.0000,  2.5000,  5.0000,  7.5000, 10.0000])
    """
    axes = anchors.lattices("resize", image, factor, shape, anchor, True)
    plan = plan_of(axes, interpolation, bound, extrapolate, prefilter, antialias)
    whole = not real_parts(image)[0].is_floating_point()
    if whole if labels is None else labels:
        return _resize_labels(image, axes, plan.order, plan.bound, extrapolate, fill)
    dtype = uncast(real_parts(image)[0])
    value = fill_of(fill, dtype)
    if not stays_interleaved(image, len(axes), labels):
        return _resize_numbers(image, plan, value, dtype, channels_last=False)
    maps = as_maps("resize", image, len(axes), exact=False)
    out = _resize_numbers(maps, plan, value, dtype, channels_last=True)
    return out.reshape(list(image.shape[: -len(axes)]) + list(out.shape[2:]))
