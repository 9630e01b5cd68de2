"""Position-sensitive RoI align, in 2-d and 3-d."""

from torch import Tensor, nn
from torch.jit.annotations import BroadcastingList2

from interpol._engine.arguments import PerAxis, per_axis
from interpol._engine.ragged import ragged
from interpol.ops import _bins
from interpol.ops._utils import Boxes, as_bins, as_rois, check_groups, describe

__all__ = ["PSRoIAlign", "ps_roi_align"]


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

    >>> import torch
    >>> planes = torch.arange(4.0).reshape(1, 4, 1, 1).expand(1, 4, 3, 3)
    >>> ps_roi_align(planes, torch.tensor([[0.0, 0.0, 0.0, 3.0, 3.0]]), 2).flatten()
    tensor([0., 1., 2., 3.])
    """
    rois = as_rois("ps_roi_align", input, boxes)
    sizes = list(input.shape[2:])
    bins = as_bins("ps_roi_align", output_size, len(sizes))
    check_groups("ps_roi_align", input, bins)
    orders = per_axis("interpolation", interpolation, len(sizes))
    box = _bins.corners(rois if box_grad else rois.detach(), spatial_scale)
    index, weight = _bins.sampled(box, sizes, bins, sampling_ratio, True, orders)
    return _bins.averaged(input, box.image, index, weight, bins, True)


class PSRoIAlign(nn.Module):
    """`ps_roi_align` as a module, called as ``(input, rois)``."""

    def __init__(
        self,
        output_size: BroadcastingList2[int],
        spatial_scale: float,
        sampling_ratio: int,
        interpolation: PerAxis = "linear",
        box_grad: bool = False,
    ) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale
        self.sampling_ratio = sampling_ratio
        self.interpolation, self.box_grad = interpolation, box_grad

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return ps_roi_align(
            input,
            rois,
            self.output_size,
            float(self.spatial_scale),
            self.sampling_ratio,
            self.interpolation,
            self.box_grad,
        )

    def extra_repr(self) -> str:
        names = "output_size", "spatial_scale", "sampling_ratio"
        return describe(self, *names, interpolation="linear", box_grad=False)
