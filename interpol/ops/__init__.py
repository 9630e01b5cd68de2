"""Detection operators, with the signatures and import paths of torchvision.ops."""

from interpol.ops._deform_pool import DeformPSRoIPool, deform_ps_roi_pool
from interpol.ops._group_norm import GroupNorm, group_norm
from interpol.ops._losses import (
    complete_box_iou_loss,
    distance_box_iou_loss,
    generalized_box_iou_loss,
)
from interpol.ops._nms import nms_rotated
from interpol.ops._roi_align_rotated import RoIAlignRotated, roi_align_rotated
from interpol.ops.boxes import (
    batched_nms,
    box_area,
    box_convert,
    box_iou,
    clip_boxes_to_image,
    complete_box_iou,
    distance_box_iou,
    generalized_box_iou,
    masks_to_boxes,
    nms,
    remove_small_boxes,
)
from interpol.ops.deform_conv import DeformConv2d, DeformConv3d, deform_conv2d, deform_conv3d
from interpol.ops.deformable.attention import multi_scale_deformable_attention
from interpol.ops.misc import FrozenBatchNorm2d, new_empty_tensor
from interpol.ops.poolers import MultiScaleRoIAlign
from interpol.ops.ps_roi_align import PSRoIAlign, ps_roi_align
from interpol.ops.ps_roi_pool import PSRoIPool, ps_roi_pool
from interpol.ops.roi_align import RoIAlign, roi_align
from interpol.ops.roi_pool import RoIPool, roi_pool

__all__ = [
    "DeformConv2d",
    "DeformConv3d",
    "DeformPSRoIPool",
    "FrozenBatchNorm2d",
    "GroupNorm",
    "MultiScaleRoIAlign",
    "PSRoIAlign",
    "PSRoIPool",
    "RoIAlign",
    "RoIAlignRotated",
    "RoIPool",
    "batched_nms",
    "box_area",
    "box_convert",
    "box_iou",
    "clip_boxes_to_image",
    "complete_box_iou",
    "complete_box_iou_loss",
    "deform_conv2d",
    "deform_conv3d",
    "deform_ps_roi_pool",
    "distance_box_iou",
    "distance_box_iou_loss",
    "generalized_box_iou",
    "generalized_box_iou_loss",
    "group_norm",
    "masks_to_boxes",
    "multi_scale_deformable_attention",
    "new_empty_tensor",
    "nms",
    "nms_rotated",
    "ps_roi_align",
    "ps_roi_pool",
    "remove_small_boxes",
    "roi_align",
    "roi_align_rotated",
    "roi_pool",
]
