"""Takes a field from one lattice to another."""

import torch
from torch import Tensor

from interpol._core import anchors
from interpol._core.arguments import Anchor, Factor, PerAxis, Shape, check_shape, per_axis
from interpol.fields._maps import as_channels, field_shape
from interpol.primitives.boxes import sample_boxes
from interpol.resize import resize as resize_image


def from_bspline(control: Tensor, shape: list[int], interpolation: PerAxis = "cubic") -> Tensor:
    """The dense field ``(..., *shape, D)`` of a B-spline with coefficients ``(..., *n, D)``.

    The coefficients are displacements in voxels of the result. Along an axis, ``n - order``
    equal cells span the first voxel to the last, so a cubic grid has one point beyond each end.

    >>> from_bspline(torch.arange(4.0)[:, None], [3]).flatten()
    tensor([1.0000, 1.5000, 2.0000])
    """
    sizes = field_shape("from_bspline", "control", control)
    ndim = len(sizes)
    shape = check_shape("from_bspline", shape, ndim, 1)
    orders = per_axis("interpolation", interpolation, ndim)
    if any(n <= order for n, order in zip(sizes, orders, strict=True)):
        raise ValueError(
            f"from_bspline: control needs more points than the order, {orders}, got {sizes}"
        )
    start = anchors.numbers([(order - 1) / 2 for order in orders], torch.float64, control)
    span = anchors.numbers(
        [n - order for n, order in zip(sizes, orders, strict=True)], torch.float64, control
    )
    maps = as_channels(control.reshape(-1, *sizes, ndim))
    dense = sample_boxes(
        maps, start, span, shape, orders, "replicate", anchor="centres", per=0, channels_last=True
    )
    return dense.movedim(1, -1).reshape(*control.shape[: -ndim - 1], *shape, ndim)


def resize(
    displacement: Tensor,
    factor: Factor = None,
    shape: Shape = None,
    anchor: Anchor = "c",
    interpolation: PerAxis = 1,
    antialias: bool = False,
) -> Tensor:
    """Resizes a field as `interpol.resize` does an image, and converts it to the new voxels.

    >>> resize(torch.ones(3, 1), shape=[5]).flatten()
    tensor([2., 2., 2., 2., 2.])
    """
    ndim = len(field_shape("resize", "displacement", displacement))
    listed = [anchor] if isinstance(anchor, str) else list(anchor)
    listed = (listed + listed[-1:] * ndim)[:ndim]
    channels = as_channels(displacement)
    axes = anchors.lattices("resize", channels, factor, shape, listed, True)
    if len(axes) != ndim:
        raise ValueError(f"resize: the field has {ndim} spatial axes, got {len(axes)} sizes")
    resized = resize_image(channels, factor, shape, listed, interpolation, antialias=antialias)
    components = zip(resized.unbind(-ndim - 1), axes, strict=True)
    return torch.stack([part / anchors.stretch_of(axis) for part, axis in components], -1)
