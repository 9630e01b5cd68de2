"""Position-sensitive RoI align at torchvision's import path."""

from torch import Tensor, nn
from torch.jit.annotations import BroadcastingList2

from interpol._core.arguments import PerAxis
from interpol.ops._utils import Boxes, describe
from interpol.ops.regions.upright import ps_roi_align

__all__ = ["PSRoIAlign", "ps_roi_align"]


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
