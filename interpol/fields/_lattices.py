"""Takes a field from one lattice to another."""

import torch
from torch import Tensor

from interpol._backends import codes
from interpol._backends.options import Options, real_dtype
from interpol._engine import anchors, separable
from interpol._engine.arguments import PerAxis, check_shape, per_axis
from interpol.fields._maps import as_channels, field_shape
from interpol.resize import resize as resize_image


def _control_table(
    device: torch.device, rows: int, controls: int, order: int, dtype: torch.dtype
) -> separable.Table:
    x = torch.arange(rows, dtype=torch.float64, device=device)
    x = x * ((controls - order) / max(rows - 1, 1)) + (order - 1) / 2
    options = Options(dtype, [order], [codes.REPLICATE], [])
    return separable.spline_table(x, controls, 0, options).table


def from_bspline(control: Tensor, shape: list[int], interpolation: PerAxis = "cubic") -> Tensor:
    """The dense field ``(..., *shape, D)`` of a B-spline with coefficients ``(..., *n, D)``.

    The coefficients are displacements in voxels of the result. Along an axis, ``n - order``
    equal cells span the first voxel to the last, so a cubic grid has one point beyond each end.

    >>> from_bspline(torch.arange(4.0)[:, None], [3]).flatten()
    tensor([1.0000, 1.5000, 2.0000])
    """
    sizes = field_shape("from_bspline", "control", control)
    ndim, real = len(sizes), real_dtype([control.dtype])
    shape = check_shape("from_bspline", shape, ndim, 1)
    orders = per_axis("interpolation", interpolation, ndim)
    if any(n <= order for n, order in zip(sizes, orders, strict=True)):
        raise ValueError(
            f"from_bspline: control needs more points than the order, {orders}, got {sizes}"
        )
    tables = [
        separable.remembered(_control_table, control.device, rows, n, order, real)
        for rows, n, order in zip(shape, sizes, orders, strict=True)
    ]
    return separable.apply_axes(control, tables, list(range(-ndim - 1, -1)), [], control.dtype)


def resize(
    displacement: Tensor,
    factor: anchors.Factor = None,
    shape: anchors.Shape = None,
    anchor: anchors.Anchor = "c",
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
    scale = resized.new_tensor([voxel_ratio(axis) for axis in axes])
    return resized.movedim(-ndim - 1, -1).contiguous() * scale


def voxel_ratio(axis: anchors.Lattice) -> float:
    """New voxels to an old one."""
    if axis.anchor == "c" and min(axis.points, axis.size) > 1:
        return (axis.points - 1) / (axis.size - 1)
    return axis.factor if axis.anchor in "fl" and axis.factor else axis.points / axis.size
