"""Deformable position-sensitive RoI pooling as a module."""

from torch import Tensor, nn

from interpol._core.arguments import PerAxis
from interpol.ops._utils import describe
from interpol.ops.deformable.pool import deform_ps_roi_pool


class DeformPSRoIPool(nn.Module):
    """`deform_ps_roi_pool`, called as ``(data, rois, trans=None)``. It has no parameters."""

    def __init__(
        self,
        spatial_scale: float,
        output_dim: int,
        group_size: int,
        pooled_size: int,
        part_size: int = 0,
        sample_per_part: int = 1,
        trans_std: float | None = None,
        interpolation: PerAxis = "linear",
    ) -> None:
        super().__init__()
        self.spatial_scale, self.output_dim = spatial_scale, output_dim
        self.group_size, self.pooled_size, self.part_size = group_size, pooled_size, part_size
        self.sample_per_part, self.trans_std = sample_per_part, trans_std
        self.interpolation = interpolation

    def forward(self, data: Tensor, rois: Tensor, trans: Tensor | None = None) -> Tensor:
        return deform_ps_roi_pool(
            data,
            rois,
            trans,
            self.spatial_scale,
            self.output_dim,
            self.group_size,
            self.pooled_size,
            self.part_size,
            self.sample_per_part,
            self.trans_std,
            self.interpolation,
        )

    def extra_repr(self) -> str:
        names = "spatial_scale", "output_dim", "group_size", "pooled_size", "part_size"
        return describe(self, *names, "sample_per_part", "trans_std", interpolation="linear")
