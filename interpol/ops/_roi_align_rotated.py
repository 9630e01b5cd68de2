"""Rotated RoI align as a module."""

from torch import Tensor, nn

from interpol._core.arguments import PerAxis
from interpol.ops._utils import BroadcastingList2, describe
from interpol.ops.regions.rotated import roi_align_rotated


class RoIAlignRotated(nn.Module):
    """`roi_align_rotated`, called as ``(input, rois)``."""

    def __init__(
        self,
        output_size: BroadcastingList2[int],
        spatial_scale: float,
        sampling_ratio: int = 0,
        aligned: bool = True,
        clockwise: bool = False,
        interpolation: PerAxis = "linear",
        box_grad: bool = False,
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale, self.sampling_ratio = spatial_scale, sampling_ratio
        self.aligned, self.clockwise, self.box_grad = aligned, clockwise, box_grad
        self.interpolation = interpolation

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return roi_align_rotated(
            input,
            rois,
            self.output_size,
            self.spatial_scale,
            self.sampling_ratio,
            self.aligned,
            self.clockwise,
            self.interpolation,
            self.box_grad,
        )

    def extra_repr(self) -> str:
        names = "output_size", "spatial_scale", "sampling_ratio", "aligned", "clockwise"
        return describe(self, *names, interpolation="linear", box_grad=False)
