"""RoI align for rotated boxes, by the rules of MMCV's roi_align_rotated."""

from typing import NamedTuple

import torch
from torch import Tensor

from interpol._core.arguments import Number, PerAxis, per_axis
from interpol._dispatch.capture import is_captured
from interpol._dispatch.ragged import ragged
from interpol.ops._utils import (
    BroadcastingList2,
    as_bins,
    check_maps,
    checked_rois,
    scale_of,
    sizes,
    split_rois,
)
from interpol.primitives.points import sample


class _Side(NamedTuple):
    """The samples along one side of each box. Sample a of a bin lies at first + a * step."""

    direction: Tensor  # (K, 2), as (y, x)
    first: Tensor  # (K, bins), from the centre
    step: Tensor  # (K, 1)
    read: Tensor  # (K, 1): samples of a bin that are read
    divisor: Tensor  # (K, 1): and with those that must miss the map


def _side(
    length: Tensor, direction: Tensor, centre: Tensor, bins: int, ratio: int, spatial: list[int]
) -> _Side:
    size = length / bins
    starts = torch.arange(bins, device=size.device) * size - length / 2
    if ratio > 0:
        count = torch.full_like(size, ratio).detach()
        return _Side(direction, starts + 0.5 * size / ratio, size / ratio, count, count)
    # A box that is NaN, or that overflowed when scaled, gets one sample to show it.
    whole = torch.where(size.isfinite(), size.detach().ceil().clamp(min=0), 1)
    divisor = whole.clamp(min=1)
    step = size / divisor

    # Only a run of a bin's samples can fall within the map's shadow on this side.
    along, middle = direction.detach(), centre.detach()
    radius = (along[:, :1].abs() * (spatial[0] + 1) + along[:, 1:].abs() * (spatial[1] + 1)) / 2
    low = along[:, :1] * ((spatial[0] - 1) / 2 - middle[:, :1]) - radius
    low = low + along[:, 1:] * ((spatial[1] - 1) / 2 - middle[:, 1:])
    spacing = step.detach().clamp(min=0.5)  # which it is anyway, given two samples
    most = (2 * radius / spacing).floor() + 3
    count = torch.where(most < whole, most, whole)
    skipped = ((low - starts.detach()) / spacing - 0.5).floor().clamp(min=0)
    skipped = torch.minimum(skipped, whole - count)
    return _Side(direction, starts + (skipped + 0.5) * step, step, count, divisor)


def _rows(side: _Side, rows: Tensor) -> _Side:
    return _Side(
        side.direction[rows], side.first[rows], side.step[rows], side.read[rows], side.divisor[rows]
    )


def _pool(
    input: Tensor, image: Tensor, centre: Tensor, v: _Side, u: _Side, samples: int, order: list[int]
) -> Tensor:
    """Each bin is padded to `samples` with points off the map."""
    number, width = torch.arange(samples, device=input.device), u.read.clamp(min=1)
    row = ((number + 0.5) / width).floor()
    down = v.first[:, :, None] + (row * v.step)[:, None]
    across = u.first[:, :, None] + ((number - row * width) * u.step)[:, None]
    # Points are (K, 2, Ph, Pw, samples) in memory, so that the long axis is innermost.
    down = down[:, None] * v.direction[:, :, None, None] + centre[:, :, None, None]
    down = torch.where((number < v.read * u.read)[:, None, None], down, -float("inf"))
    across = across[:, None] * u.direction[:, :, None, None]
    coords = (down[:, :, :, None] + across[:, :, None]).movedim(1, -1)
    sums = sample(
        input,
        coords,
        order,
        "replicate",
        sum=True,
        index=image,
        point_axes=2,
        margin=1.0,
        fold="clamp",
        dtype=coords.dtype,
    )
    return sums * (1 / v.divisor / u.divisor)[:, :, None, None]


def _pool_adaptively(
    input: Tensor, image: Tensor, centre: Tensor, v: _Side, u: _Side, order: list[int]
) -> Tensor:
    samples = (v.read * u.read).flatten().long().clamp(min=1)
    if input.is_meta or image.shape[0] == 0:
        return _pool(input, image, centre, v, u, 1, order)
    if not torch.jit.is_scripting() and is_captured():
        most = samples.max() if torch.jit.is_tracing() else torch.sym_max(samples.max().item(), 1)
        return _pool(input, image, centre, v, u, most, order)  # type: ignore[arg-type]
    if input.is_cpu and bool(((image < 0) | (image >= input.shape[0])).any()):
        return _pool(input, image, centre, v, u, 1, order)  # raises, with the row's own number

    # Boxes of like size go together, so that one huge box does not pad all the others.
    samples, ranks = samples.sort(descending=True, stable=True)
    counts: list[int] = samples.tolist()
    budget, bins = 1 << 23, v.first.shape[1] * u.first.shape[1]
    parts: list[Tensor] = []
    first = 0
    for end in range(1, len(counts) + 1):
        most = counts[first]
        if end == len(counts) or 3 * counts[end] < most or (end - first) * most * bins > budget:
            rows, first = ranks[first:end], end
            own_v, own_u = _rows(v, rows), _rows(u, rows)
            parts.append(_pool(input, image[rows], centre[rows], own_v, own_u, most, order))
    return torch.cat(parts).index_select(0, ranks.argsort())


@ragged(input="batch", rois="boxes")
def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: BroadcastingList2[int],
    spatial_scale: Number = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
    interpolation: PerAxis = "linear",
    box_grad: bool = False,
) -> Tensor:
    """`roi_align` for boxes that are turned about their centres.

    Args:
        input: ``(N, C, H, W)``.
        rois: ``(K, 6)``: image, cx, cy, w, h, and an angle in **radians**.
        output_size: ``(Ph, Pw)``, or one number for both.
        spatial_scale: from the boxes' units to the map's pixels.
        sampling_ratio: samples along each side of a bin; if not positive, its length rounded up.
        aligned: whether pixel centres lie at half-integers in the boxes' scaled units.
        clockwise: whether a positive angle turns the box clockwise, on a screen with y down.
        interpolation: the order of the B-spline, with no prefilter.
        box_grad: whether the boxes get gradients.

    Returns:
        ``(K, C, Ph, Pw)`` in the input's dtype.

    >>> image = torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]])
    >>> roi_align_rotated(image, torch.tensor([[0, 1, 1, 2, 2, torch.pi / 2]]), 2).round()
    tensor([[[[3., 1.],
              [4., 2.]]]])
    """
    name = "roi_align_rotated"
    check_maps(name, "input", input, 2)
    rois = checked_rois(name, input, rois, 6)
    bins, spatial = as_bins(name, output_size, 2), list(input.shape[2:])  # type: ignore[arg-type]
    ratio = sizes(name, "sampling_ratio", [max(sampling_ratio, 0)], 1, 0)[0]
    order, scale = per_axis("interpolation", interpolation, 2), scale_of(spatial_scale)
    image, boxes = split_rois(rois if box_grad else rois.detach())

    centre = boxes[:, :2].flip(1) * scale - (0.5 if aligned else 0.0)
    size = boxes[:, 2:4] * scale if aligned else (boxes[:, 2:4] * scale).clamp(min=1)
    angle = -boxes[:, 4] if clockwise else boxes[:, 4]
    cos, sin = angle.cos(), angle.sin()
    v = _side(size[:, 1:], torch.stack([cos, sin], 1), centre, bins[0], ratio, spatial)
    u = _side(size[:, :1], torch.stack([-sin, cos], 1), centre, bins[1], ratio, spatial)
    if ratio > 0:
        return _pool(input, image, centre, v, u, ratio * ratio, order).to(input.dtype)
    return _pool_adaptively(input, image, centre, v, u, order).to(input.dtype)
