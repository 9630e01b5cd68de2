"""Position-sensitive RoI pooling, in 2-d and 3-d."""

from torch import Tensor, nn
from torch.jit.annotations import BroadcastingList2

from interpol._engine.ragged import ragged
from interpol.ops import _bins
from interpol.ops._utils import Boxes, as_bins, as_rois, check_groups, describe

__all__ = ["PSRoIPool", "ps_roi_pool"]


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

    >>> import torch
    >>> ramp = torch.arange(16.0).reshape(1, 1, 4, 4)
    >>> ps_roi_pool(ramp, torch.tensor([[0.0, 0.0, 0.0, 2.0, 2.0]]), 1)
    tensor([[[[2.5000]]]])
    """
    box = _bins.corners(as_rois("ps_roi_pool", input, boxes).detach(), spatial_scale)
    sizes = list(input.shape[2:])
    bins = as_bins("ps_roi_pool", output_size, len(sizes))
    check_groups("ps_roi_pool", input, bins)
    index = _bins.covered(box, sizes, bins, False)
    weight = 1 / (index >= 0).sum(3, keepdim=True).clamp(min=1).to(box.low.dtype)
    return _bins.averaged(input, box.image, index, weight.expand_as(index), bins, True)


class PSRoIPool(nn.Module):
    """`ps_roi_pool` as a module, called as ``(input, rois)``."""

    def __init__(self, output_size: BroadcastingList2[int], spatial_scale: float) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return ps_roi_pool(input, rois, self.output_size, float(self.spatial_scale))

    def extra_repr(self) -> str:
        return describe(self, "output_size", "spatial_scale")
