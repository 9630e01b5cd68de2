"""The four operators on upright boxes, in 2-d and 3-d, with arithmetic in torchvision's order."""

import math
import numbers

import torch
from torch import Tensor
from torch.jit.annotations import BroadcastingList2

from interpol._core.arguments import PerAxis
from interpol._dispatch.ragged import ragged
from interpol.ops._utils import Boxes, as_bins, as_rois, check_groups, half_away, scale_of
from interpol.primitives.boxes import sample_boxes


def _corners(rois: Tensor, spatial_scale: float) -> Tensor:
    """(K, 2 D): the second corner and then the first, in the order of the axes. Infinity is NaN."""
    corners = rois.narrow(1, 1, rois.shape[1] - 1).flip(1) * scale_of(spatial_scale)
    return corners.nan_to_num(math.nan, math.nan, math.nan)


def aligned_boxes(rois: Tensor, spatial_scale: float, aligned: bool) -> tuple[Tensor, Tensor]:
    """The start and the length of each box."""
    corners = _corners(rois, spatial_scale)
    end, start = (corners - 0.5 if aligned else corners).chunk(2, 1)
    return start, end - start if aligned else (end - start).clamp(min=1)


def mean_of_samples(
    maps: list[Tensor],
    start: Tensor,
    length: Tensor,
    bins: list[int],
    sampling_ratio: int,
    interpolation: PerAxis,
    index: Tensor,
    level: Tensor | None = None,
    grouped: bool = False,
) -> Tensor:
    """A sample within a pixel of the map is moved onto it, and the others count as 0."""
    if not torch.jit.is_scripting():  # noqa: SIM102
        if not isinstance(sampling_ratio, (int, numbers.Integral, torch.SymInt)):
            raise TypeError(f"sampling_ratio must be an integer, got {sampling_ratio}")
    return sample_boxes(
        maps,
        start,
        length,
        bins,
        interpolation,
        "replicate",
        filter="mean",
        samples=max(int(sampling_ratio), 0),
        per=0,
        index=index,
        level=level,
        margin=1.0,
        fold="clamp",
        grouped=grouped,
        dtype=maps[0].dtype,
    )


def _whole_pixels(
    rois: Tensor, spatial_scale: float, bins: list[int], inclusive: bool
) -> tuple[Tensor, Tensor]:
    """The start and the step of each box, rounded to whole pixels."""
    end, start = half_away(_corners(rois, spatial_scale)).chunk(2, 1)
    length = (end - start + int(inclusive)).clamp(min=1)
    if min(bins) == max(bins):
        return start - 0.5, length / bins[0]
    return start - 0.5, torch.stack([length[:, d] / n for d, n in enumerate(bins)], 1)


@ragged(input="batch", boxes="boxes")
def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    interpolation: PerAxis = "linear",
    box_grad: bool = False,
) -> Tensor:
    """Divides each box into bins, and averages a lattice of interpolated samples in each bin.

    A sample more than one pixel before the first pixel's centre or after the last's counts as 0.
    The others are clamped to the map. A box with a NaN or infinite coordinate gives NaN and sends
    no gradient. Time and memory are bounded by the map, however large a box is.

    Args:
        input: ``(N, C, H, W)`` or ``(N, C, D, H, W)``, of any floating type and strides.
        boxes: ``(K, 5)`` rows of ``(image index, x1, y1, x2, y2)``, or a list with one ``(L, 4)``
            tensor for each image. In 3-d a box is ``(x1, y1, z1, x2, y2, z2)``. x runs along the
            last axis. An index outside the batch raises IndexError; on a GPU it gives NaN.
        output_size: the number of bins: an int, or one for each axis in the input's order.
        spatial_scale: multiplies the boxes, to give pixels of the input.
        sampling_ratio: samples for each bin and axis. If 0 or less, the bin's length rounded up.
        aligned: whether pixel centres lie at half-integers. Otherwise they lie at integers, and a
            box is at least one pixel long.
        interpolation: the B-spline order, as for `grid_pull`. There is no prefilter, so orders
            above 1 smooth unless the input holds spline coefficients.
        box_grad: whether the boxes' coordinates get a gradient.

    Returns:
        ``(K, C, *output_size)``, contiguous and of the input's type, also under autocast.

    >>> ramp = torch.arange(16.0).reshape(1, 1, 4, 4)
    >>> roi_align(ramp, [torch.tensor([[0.0, 0.0, 4.0, 2.0]])], (1, 2), aligned=True)
    tensor([[[[2.5000, 4.5000]]]])
    """
    rois = as_rois("roi_align", input, boxes)
    bins, fixed = as_bins("roi_align", output_size, input.dim() - 2), rois.detach()
    start, length = aligned_boxes(rois if box_grad else fixed, spatial_scale, aligned)
    index = fixed.select(1, 0)
    return mean_of_samples([input], start, length, bins, sampling_ratio, interpolation, index)


@ragged(input="batch", boxes="boxes")
def ps_roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    interpolation: PerAxis = "linear",
    box_grad: bool = False,
) -> Tensor:
    """`roi_align` with ``aligned=True``, in which each bin reads channels of its own.

    With ``B`` bins in all, bin ``b`` of output channel ``c`` reads input channel ``c * B + b``.
    Bins count in row-major order. With adaptive sampling, an empty box gives 0.

    Args:
        input: ``(N, C * B, H, W)`` or ``(N, C * B, D, H, W)``.
        boxes, output_size, spatial_scale, sampling_ratio, interpolation, box_grad: as for
            `roi_align`.

    Returns:
        ``(K, C, *output_size)``, of the input's type.

    >>> planes = torch.arange(4.0).reshape(1, 4, 1, 1).expand(1, 4, 3, 3)
    >>> ps_roi_align(planes, torch.tensor([[0.0, 0.0, 0.0, 3.0, 3.0]]), 2).flatten()
    tensor([0., 1., 2., 3.])
    """
    rois = as_rois("ps_roi_align", input, boxes)
    bins = as_bins("ps_roi_align", output_size, input.dim() - 2)
    check_groups("ps_roi_align", input, bins)
    start, length = aligned_boxes(rois if box_grad else rois.detach(), spatial_scale, True)
    return mean_of_samples(
        [input],
        start,
        length,
        bins,
        sampling_ratio,
        interpolation,
        rois[:, 0].detach(),
        grouped=True,
    )


@ragged(input="batch", boxes="boxes")
def roi_pool(
    input: Tensor, boxes: Boxes, output_size: BroadcastingList2[int], spatial_scale: float = 1.0
) -> Tensor:
    """Rounds each box to whole pixels, divides it into bins, and takes each bin's maximum.

    Both corners are inside the box. A bin off the map gives 0. NaN pixels are skipped, and a bin
    of only NaN or -inf gives the lowest float32, or the lowest value of a half type. The gradient
    goes to the first maximum in row-major order; the boxes get none.

    Args:
        input, boxes, output_size, spatial_scale: as for `roi_align`.

    Returns:
        ``(K, C, *output_size)``, of the input's type.

    >>> ramp = torch.arange(16.0).reshape(1, 1, 4, 4)
    >>> roi_pool(ramp, torch.tensor([[0.0, 0.0, 0.0, 3.0, 1.0]]), (1, 2))
    tensor([[[[5., 7.]]]])
    """
    rois = as_rois("roi_pool", input, boxes).detach()
    bins = as_bins("roi_pool", output_size, input.dim() - 2)
    start, step = _whole_pixels(rois, spatial_scale, bins, inclusive=True)
    return sample_boxes(
        input, start, step, bins, filter="pixels", index=rois[:, 0], reduce="max", dtype=input.dtype
    )


def roi_argmax(input: Tensor, rois: Tensor, bins: list[int], spatial_scale: float) -> Tensor:
    """The pixel at which each maximum of `roi_pool` lies, or -1."""
    start, step = _whole_pixels(rois, spatial_scale, bins, inclusive=True)
    return sample_boxes(
        input, start, step, bins, filter="pixels", index=rois[:, 0], reduce="argmax"
    )


@ragged(input="batch", boxes="boxes")
def ps_roi_pool(
    input: Tensor, boxes: Boxes, output_size: BroadcastingList2[int], spatial_scale: float = 1.0
) -> Tensor:
    """Rounds each box to whole pixels, and averages each bin over channels of its own.

    The channels are those of `ps_roi_align`. The second corner is outside the box. As in
    torchvision, the map's last row and column are never read; the gradient is the true one, so
    they get none. An empty bin gives 0, and the boxes get no gradient.

    Args:
        input: ``(N, C * B, H, W)`` or ``(N, C * B, D, H, W)``, for ``B`` bins in all.
        boxes, output_size, spatial_scale: as for `roi_align`.

    Returns:
        ``(K, C, *output_size)``, of the input's type.

    >>> ramp = torch.arange(16.0).reshape(1, 1, 4, 4)
    >>> ps_roi_pool(ramp, torch.tensor([[0.0, 0.0, 0.0, 2.0, 2.0]]), 1)
    tensor([[[[2.5000]]]])
    """
    rois = as_rois("ps_roi_pool", input, boxes).detach()
    bins = as_bins("ps_roi_pool", output_size, input.dim() - 2)
    check_groups("ps_roi_pool", input, bins)
    start, step = _whole_pixels(rois, spatial_scale, bins, inclusive=False)
    return sample_boxes(
        input,
        start,
        step,
        bins,
        bound="cut",
        filter="pixels",
        index=rois[:, 0],
        trim=1,
        grouped=True,
        dtype=input.dtype,
    )
