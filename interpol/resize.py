"""Resizing by spline interpolation."""

import torch
from torch import Tensor

from interpol._backends import codes
from interpol._backends.options import Options
from interpol._backends.taps import widest
from interpol._engine import anchors, points, sampling, separable
from interpol._engine.anchors import Anchor, Factor, Lattice, Shape
from interpol._engine.arguments import Flag, Number, PerAxis, as_float
from interpol._engine.ragged import ragged

__all__ = ["resize"]


def _resize_labels(image: Tensor, axes: list[Lattice], o: Options) -> Tensor:
    ndim, like = len(axes), image.new_empty([0], dtype=widest(image))
    batch, out = list(image.shape[: -len(axes)]), [axis.points for axis in axes]
    if max(o.order) == 0:
        # One tap an axis is separable, and exact coordinates put ties where an image has them.
        for d, axis in enumerate(axes):
            lines = image.unsqueeze(0).movedim(-ndim, -1)
            x = anchors.positions(axis, like)[0].unsqueeze(-1)
            one = Options(o.dtype, [0], [o.bound[d]], o.lattice, o.margin, o.fill)
            image = points.vote(lines, sampling.with_rank(x, lines.dim()), None, one).squeeze(0)
        return image
    # The first two points of each axis give its row of the matrix.
    ends = [anchors.positions(axis, like) for axis in axes]
    first = torch.stack([x[:1].sum() for x, _ in ends])
    step = torch.stack([x[1:2].sum() for x, _ in ends]) - first
    matrix = torch.cat([torch.diag(step), first.unsqueeze(-1)], 1)
    o = Options(o.dtype, o.order, o.bound, out, o.margin, o.fill, 0, codes.MATRIX)
    matrix = sampling.with_rank(matrix, len(batch) + 2)
    return points.vote(image.unsqueeze(0), matrix, None, o).squeeze(0)


def _with_orders(o: Options, order: list[int]) -> Options:
    return Options(o.dtype, order, o.bound, o.lattice, o.margin, o.fill)


def _resize_real(
    image: Tensor, axes: list[Lattice], o: Options, prefilter: bool, antialias: bool
) -> Tensor:
    before, after = anchors.filter_orders(axes, o, antialias)
    if prefilter and max(before) > 1:
        image = sampling.coefficients(image.unsqueeze(0), _with_orders(o, before)).squeeze(0)
    tables = [anchors.table(image, axis, d, o, antialias) for d, axis in enumerate(axes)]
    out = separable.pull_axes(image, tables, o)
    if prefilter and max(after) > 1:
        out = (
            sampling.coefficients(out.unsqueeze(0), _with_orders(o, after)).squeeze(0).to(out.dtype)
        )
    return out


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
    part = sampling.real_part(image)
    o = sampling.make_options(
        image,
        part,
        len(axes),
        interpolation,
        bound,
        extrapolate,
        as_float(fill),
        0,
        codes.GRID,
        None,
        False,
        True,
    )
    if not part.is_floating_point():
        return _resize_labels(image, axes, o)
    out = _resize_real(part, axes, o, prefilter, antialias)
    if image.is_complex():
        o = sampling.with_fill(o, 0.0, o.dtype)
        out = torch.complex(out, _resize_real(torch.imag(image), axes, o, prefilter, antialias))
    return out
