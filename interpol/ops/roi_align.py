"""RoI align, in 2-d and 3-d."""

from torch import Tensor, nn
from torch.jit.annotations import BroadcastingList2

from interpol._engine.arguments import PerAxis, per_axis
from interpol._engine.ragged import ragged
from interpol.ops import _bins
from interpol.ops._utils import Boxes, as_bins, as_rois, describe

__all__ = ["RoIAlign", "roi_align"]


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

    >>> import torch
    >>> ramp = torch.arange(16.0).reshape(1, 1, 4, 4)
    >>> roi_align(ramp, [torch.tensor([[0.0, 0.0, 4.0, 2.0]])], (1, 2), aligned=True)
    tensor([[[[2.5000, 4.5000]]]])
    """
    rois = as_rois("roi_align", input, boxes)
    sizes = list(input.shape[2:])
    bins = as_bins("roi_align", output_size, len(sizes))
    orders = per_axis("interpolation", interpolation, len(sizes))
    box = _bins.corners(rois if box_grad else rois.detach(), spatial_scale)
    index, weight = _bins.sampled(box, sizes, bins, sampling_ratio, aligned, orders)
    return _bins.averaged(input, box.image, index, weight, bins, False)


class RoIAlign(nn.Module):
    """`roi_align` as a module, called as ``(input, rois)``."""

    def __init__(
        self,
        output_size: BroadcastingList2[int],
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = False,
        interpolation: PerAxis = "linear",
        box_grad: bool = False,
    ) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale
        self.sampling_ratio, self.aligned = sampling_ratio, aligned
        self.interpolation, self.box_grad = interpolation, box_grad

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return roi_align(
            input,
            rois,
            self.output_size,
            float(self.spatial_scale),
            self.sampling_ratio,
            self.aligned,
            self.interpolation,
            self.box_grad,
        )

    def extra_repr(self) -> str:
        names = "output_size", "spatial_scale", "sampling_ratio", "aligned"
        return describe(self, *names, interpolation="linear", box_grad=False)
