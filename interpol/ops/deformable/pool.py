"""Deformable position-sensitive RoI pooling, by the rules of MXNet's DeformablePSROIPooling."""

from typing import Union

import torch
from torch import Tensor

from interpol._core.arguments import Number, PerAxis, as_float
from interpol._core.types import real_dtype
from interpol._dispatch.ragged import ragged
from interpol.ops._utils import (
    check_floats,
    check_maps,
    checked_rois,
    half_away,
    scale_of,
    sizes,
    split_rois,
)
from interpol.primitives.points import sample


def _cells(bins: int, cells: int, like: Tensor) -> Tensor:
    """(bins, bins): the cell of a cells x cells grid in which each bin starts."""
    cell = torch.arange(bins, device=like.device) * cells // bins
    return cell[:, None] * cells + cell


def _shifts(trans: Tensor, count: int, output_dim: int, bins: int, parts: int) -> Tensor:
    """(classes, bins, bins, K, 2), x first."""
    classes = trans.shape[1] // 2 if trans.dim() == 4 else 0
    if (
        classes == 0
        or list(trans.shape) != [count, 2 * classes, parts, parts]
        or output_dim % classes != 0
    ):
        raise RuntimeError(
            f"deform_ps_roi_pool: trans must be ({count}, 2 * classes, {parts}, {parts}), with "
            f"classes dividing output_dim = {output_dim}; got shape {list(trans.shape)}"
        )
    by_part = trans.reshape(count, classes, 2, parts * parts).permute(1, 3, 0, 2)
    by_bin = by_part.index_select(1, _cells(bins, parts, trans).flatten())
    return by_bin.reshape(classes, bins, bins, count, 2)


@ragged(data="batch", rois="boxes", trans="per_box")
def deform_ps_roi_pool(
    data: Tensor,
    rois: Tensor,
    trans: Tensor | None,
    spatial_scale: Number,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: Union[int, float, None] = None,  # noqa: UP007
    interpolation: PerAxis = "linear",
) -> Tensor:
    """Averages each bin of each box from the bin's own channels, after moving the bin.

    Args:
        data: ``(N, output_dim * group_size ** 2, H, W)``.
        rois: ``(K, 5)``: image, x1, y1, x2, y2. Corners are rounded, so they get no gradient.
        trans: ``(K, classes * 2, part_size, part_size)``: (dx, dy) for each class, or None.
        spatial_scale: from the boxes' units to the map's pixels.
        pooled_size: bins along each axis. A ``part_size`` of 0 means the same.
        sample_per_part: samples along each axis of a bin.
        trans_std: from the units of ``trans`` to fractions of the box. It must come with
            ``trans``.
        interpolation: the order of the B-spline, with no prefilter.

    Returns:
        ``(K, output_dim, pooled_size, pooled_size)``: the mean of the samples on the map, or 0.

    >>> data, rois = torch.arange(16.0).view(1, 1, 4, 4), torch.tensor([[0.0, 1, 1, 2, 2]])
    >>> trans = torch.tensor([1.0, -0.5]).view(1, 2, 1, 1)
    >>> deform_ps_roi_pool(data, rois, trans, 1, 1, 1, 1, sample_per_part=2, trans_std=0.125)
    tensor([[[[4.7500]]]])
    """
    name = "deform_ps_roi_pool"
    check_maps(name, "data", data, 2)
    rois = checked_rois(name, data, rois, 5)
    bins = sizes(name, "pooled_size", [pooled_size], 1, 1)[0]
    groups = sizes(name, "group_size", [group_size], 1, 1)[0]
    parts = sizes(name, "part_size", [part_size], 1, 0)[0]
    samples = sizes(name, "sample_per_part", [sample_per_part], 1, 1)[0]
    count, spatial = rois.shape[0], list(data.shape[2:])
    if data.shape[1] != output_dim * groups * groups:
        raise RuntimeError(
            f"{name}: data must have output_dim * group_size ** 2 = "
            f"{output_dim * groups * groups} channels, got shape {list(data.shape)}"
        )
    real = rois.dtype
    if trans is None:
        shift = data.new_zeros([1, bins, bins, count, 2], dtype=real)
    elif trans_std is None:
        raise ValueError(f"{name}: offsets need a trans_std, such as 0.1; with 0 they move nothing")
    else:
        check_floats(name, data, "trans", trans)
        real = real_dtype([real, trans.dtype])
        shift = _shifts(trans, count, output_dim, bins, parts if parts > 0 else bins).to(real)
        shift = shift * as_float(trans_std, "trans_std")
    classes, scale = shift.shape[0], scale_of(spatial_scale)

    # Rows are (class, i, j, box): neighbours read the same channels, and an error names the box.
    image, corners = split_rois(rois.detach().to(real))
    corners = half_away(corners)
    start = corners[:, :2] * scale - 0.5
    size = ((corners[:, 2:] + 1 - corners[:, :2]) * scale).clamp(min=0.1)
    steps = torch.arange(bins * samples, device=data.device).to(real) / (bins * samples)
    y = start[:, 1:] + size[:, 1:] * (steps.view(bins, 1, 1, samples) + shift[..., 1:])
    x = start[:, :1] + size[:, :1] * (steps.view(1, bins, 1, samples) + shift[..., :1])
    kept = ((y >= -0.5) & (y <= spatial[0] - 0.5)).sum(-1)
    kept = kept * ((x >= -0.5) & (x <= spatial[1] - 0.5)).sum(-1)
    coords = torch.stack(torch.broadcast_tensors(y[..., None], x[..., None, :]), -1).flatten(4, 5)

    maps = data.reshape([data.shape[0], classes, output_dim // classes, groups * groups] + spatial)
    own_class = torch.arange(classes, device=data.device).view(classes, 1, 1, 1)
    index = [image, own_class, _cells(bins, groups, data)[..., None]]
    sums = sample(
        maps.transpose(2, 3),
        coords.unsqueeze(-3),
        interpolation,
        "replicate",
        sum=True,
        index=index,
        margin=0.5,
        fold="clamp",
        dtype=real,
    ).squeeze(-1)
    means = (sums / kept.clamp(min=1).unsqueeze(-1)).permute(3, 0, 4, 1, 2)
    return means.reshape(count, output_dim, bins, bins).contiguous().to(data.dtype)
