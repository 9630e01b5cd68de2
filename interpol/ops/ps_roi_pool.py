"""Position-sensitive RoI pooling at torchvision's import path."""

from torch import Tensor, nn
from torch.jit.annotations import BroadcastingList2

from interpol.ops._utils import Boxes, describe
from interpol.ops.regions.upright import ps_roi_pool

__all__ = ["PSRoIPool", "ps_roi_pool"]


class PSRoIPool(nn.Module):
    """`ps_roi_pool` as a module, called as ``(input, rois)``."""

    def __init__(self, output_size: BroadcastingList2[int], spatial_scale: float) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return ps_roi_pool(input, rois, self.output_size, float(self.spatial_scale))

    def extra_repr(self) -> str:
        return describe(self, "output_size", "spatial_scale")
