"""Detection operators, with the signatures of torchvision.ops."""

from interpol.ops import boxes, deform_conv, misc
from interpol.ops._attention import multi_scale_deformable_attention
from interpol.ops._deform_pool import DeformPSRoIPool, deform_ps_roi_pool
from interpol.ops._losses import (
    complete_box_iou_loss,
    distance_box_iou_loss,
    generalized_box_iou_loss,
)
from interpol.ops._roi_align_rotated import RoIAlignRotated, roi_align_rotated
from interpol.ops.boxes import *  # noqa: F403
from interpol.ops.deform_conv import *  # noqa: F403
from interpol.ops.misc import *  # noqa: F403

__all__ = [
    "DeformPSRoIPool",
    "RoIAlignRotated",
    "complete_box_iou_loss",
    "deform_ps_roi_pool",
    "distance_box_iou_loss",
    "generalized_box_iou_loss",
    "multi_scale_deformable_attention",
    "roi_align_rotated",
]
__all__ += boxes.__all__
__all__ += deform_conv.__all__
__all__ += misc.__all__
