"""Restriction: the adjoint of resizing."""

import torch
from torch import Tensor

from interpol._backends.filters import FilterOptions
from interpol._backends.options import Options
from interpol._engine import anchors, sampling, separable
from interpol._engine.anchors import Anchor, Factor, Shape
from interpol._engine.arguments import Flag, PerAxis
from interpol._engine.prefilter import prefilter as _prefilter
from interpol._engine.ragged import ragged

__all__ = ["restrict"]


def _transposed_filter(image: Tensor, order: list[int], o: Options) -> Tensor:
    if max(order) < 2:
        return image
    options = FilterOptions(o.dtype, order, o.bound, list(range(-len(order), 0)), True)
    if image.is_complex():
        return torch.complex(
            _prefilter(torch.real(image), options), _prefilter(torch.imag(image), options)
        )
    return _prefilter(image, options)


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
    part = sampling.real_part(image)
    o = sampling.make_options(image, part, len(axes), interpolation, bound, extrapolate)
    dims, sizes = list(range(-len(axes), 0)), [axis.size for axis in axes]
    if 0 in sizes:
        return image.new_zeros(
            list(image.shape[: dims[0]]) + sizes,
            dtype=image.dtype if image.is_complex() else o.dtype,
        )
    tables = [
        anchors.table(image, a, d, o, antialias, not reduce_sum).table for d, a in enumerate(axes)
    ]
    after, before = anchors.filter_orders(axes, o, antialias)
    if prefilter:
        image = _transposed_filter(image, before, o)
    out = separable.apply_axes(image, tables, dims, sizes, o.dtype)
    return _transposed_filter(out, after, o) if prefilter else out
