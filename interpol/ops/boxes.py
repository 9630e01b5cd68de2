"""Functions of boxes, at torchvision's import path.

A box is (x1, y1, x2, y2), or in 3-d (x1, y1, z1, x2, y2, z2), where x runs along the last axis.
"""

import torch
from torch import Tensor

from interpol._core.arguments import Number, as_float, check_tensor
from interpol._core.types import real_dtype
from interpol._dispatch.fx import leaf
from interpol.ops import _overlap, _rotated_boxes
from interpol.ops._nms import batched_nms, nms
from interpol.ops._overlap import check_boxes, halves
from interpol.ops._rotated_boxes import is_rotated

__all__ = [
    "batched_nms",
    "box_area",
    "box_convert",
    "box_iou",
    "clip_boxes_to_image",
    "complete_box_iou",
    "distance_box_iou",
    "generalized_box_iou",
    "masks_to_boxes",
    "nms",
    "remove_small_boxes",
]


def _widened(boxes: Tensor) -> Tensor:
    """In a type that holds sums and products of coordinates."""
    if boxes.is_floating_point():
        return boxes.to(real_dtype([boxes.dtype]))
    return boxes if boxes.dtype == torch.int64 else boxes.to(torch.int32)


def _corners(boxes: Tensor, fmt: str) -> Tensor:
    first, size = halves(boxes)
    if fmt == "cxcywh":
        return torch.cat([first - size / 2, first + size / 2], -1)
    return torch.cat([first, first + size], -1) if fmt == "xywh" else boxes


@leaf
def box_convert(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """Converts among xyxy, xywh and cxcywh, or among xywhr, cxcywhr and xyxyxyxy.

    The first three also take 3-d boxes. Angles are in degrees, anticlockwise on a screen.

    >>> box_convert(torch.tensor([[1.0, 2.0, 5.0, 8.0]]), "xyxy", "cxcywh")
    tensor([[3., 5., 4., 6.]])
    """
    if not is_rotated(out_fmt) and out_fmt not in ["xyxy", "xywh", "cxcywh"]:
        check_boxes("box_convert", boxes, out_fmt)
    check_boxes("box_convert", boxes, in_fmt)
    if is_rotated(in_fmt) != is_rotated(out_fmt):
        raise NotImplementedError(
            f"box_convert: cannot convert {in_fmt} to {out_fmt}, since only one is rotated"
        )
    if in_fmt == out_fmt or is_rotated(in_fmt):
        return _rotated_boxes.convert(boxes, in_fmt, out_fmt)
    out = _corners(_widened(boxes), in_fmt)
    if out_fmt != "xyxy":
        low, high = halves(out)
        out = torch.cat([low if out_fmt == "xywh" else (low + high) / 2, high - low], -1)
    return out.to(boxes.dtype) if out.is_floating_point() == boxes.is_floating_point() else out


@leaf
def box_area(boxes: Tensor, fmt: str = "xyxy") -> Tensor:
    """The product of each box's sides, in a type of 32 bits or more. In 3-d, the volume."""
    check_boxes("box_area", boxes, fmt)
    boxes = _widened(boxes)
    if is_rotated(fmt):
        sides = _rotated_boxes.convert(boxes, fmt, "xywhr" if fmt == "xyxyxyxy" else fmt)[..., 2:4]
    else:
        first, second = halves(boxes)
        sides = second - first if fmt == "xyxy" else second
    return _overlap.product(list(sides.unbind(-1)))


def _all_pairs(name: str, boxes1: Tensor, boxes2: Tensor, fmt: str) -> tuple[Tensor, Tensor]:
    a, b = _overlap.float_pair(name, boxes1, boxes2, fmt, 2)
    return a.unsqueeze(-2), b.unsqueeze(-3)


def _centred(boxes: Tensor, fmt: str) -> Tensor:
    """As cxcywhr. A negative side is empty, as that of a corner box is."""
    boxes = _rotated_boxes.convert(boxes, fmt, "cxcywhr")
    return torch.cat([boxes[..., :2], boxes[..., 2:4].clamp(min=0), boxes[..., 4:]], -1)


@leaf
def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """Intersection over union of sets ``(..., N, K)`` and ``(..., M, K)``, as ``(..., N, M)``.

    It takes every format of `box_convert`, and is 0 for two empty boxes.

    >>> box_iou(torch.tensor([[0, 0, 2, 2]]), torch.tensor([[1, 0, 2, 2], [3, 3, 3, 3]]))
    tensor([[0.5000, 0.0000]])
    """
    a, b = _all_pairs("box_iou", boxes1, boxes2, fmt)
    if not is_rotated(fmt):
        return _overlap.iou(_corners(a, fmt), _corners(b, fmt))[0]
    a, b = _centred(a, fmt), _centred(b, fmt)
    shared = _rotated_boxes.shared_area(a, b)
    return _overlap.ratio(shared, a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - shared)


@leaf
def generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """`box_iou`, less the share of the enclosing box that neither box covers."""
    a, b = _all_pairs("generalized_box_iou", boxes1, boxes2, "xyxy")
    return _overlap.generalized(a, b, 0.0)


@leaf
def distance_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """`box_iou`, less the squared distance of the centres over the enclosing box's diagonal."""
    a, b = _all_pairs("distance_box_iou", boxes1, boxes2, "xyxy")
    return _overlap.distance(a, b, eps, 0.0)[0]


@leaf
def complete_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """`distance_box_iou`, less a penalty for unlike aspect ratios. For 2-d boxes only."""
    a, b = _all_pairs("complete_box_iou", boxes1, boxes2, "xyxy")
    return _overlap.complete("complete_box_iou", a, b, eps, 0.0)


@leaf
def clip_boxes_to_image(boxes: Tensor, size: list[int]) -> Tensor:
    """Clamps corner boxes to an image whose ``size`` is (H, W), or (D, H, W)."""
    check_boxes("clip_boxes_to_image", boxes)
    ndim = len(size)
    if 2 * ndim != boxes.shape[-1]:
        raise ValueError(
            f"clip_boxes_to_image: size needs one entry for each axis of boxes of shape "
            f"{list(boxes.shape)}, got {size}"
        )
    # A size may not fit the boxes' type, though no clipped coordinate grows.
    columns = _widened(boxes).clamp(min=0).unbind(-1)
    clipped = [columns[i].clamp(max=size[-1 - i % ndim]) for i in range(2 * ndim)]
    return torch.stack(clipped, -1).to(boxes.dtype)


@leaf
def remove_small_boxes(boxes: Tensor, min_size: Number) -> Tensor:
    """The indices of the corner boxes whose sides are all ``min_size`` or more."""
    check_boxes("remove_small_boxes", boxes)
    if boxes.dim() != 2:
        raise ValueError(
            f"remove_small_boxes: boxes must be (N, 4) or (N, 6), got shape {list(boxes.shape)}"
        )
    low, high = halves(_widened(boxes))
    return (high - low >= as_float(min_size, "min_size")).all(-1).nonzero()[:, 0]


@leaf
def masks_to_boxes(masks: Tensor) -> Tensor:
    """The first and last non-zero pixels of masks ``(N, H, W)`` or ``(N, D, H, W)``.

    The boxes are float32, and an empty mask gives zeros.

    >>> masks_to_boxes(torch.tensor([[[0, 0, 0], [0, 1, 1]]]))
    tensor([[1., 1., 2., 1.]])
    """
    check_tensor("masks_to_boxes", "masks", masks)
    ndim = masks.dim() - 1
    if ndim != 2 and ndim != 3:
        raise ValueError(
            f"masks_to_boxes: masks must be (N, H, W) or (N, D, H, W), got {list(masks.shape)}"
        )
    if any([n == 0 for n in masks.shape[1:]]):
        return masks.new_zeros([masks.shape[0], 2 * ndim], dtype=torch.float32)
    filled = (masks != 0).to(torch.uint8)
    lows: list[Tensor] = []
    highs: list[Tensor] = []
    for axis in range(ndim, 0, -1):
        hit = filled.amax([other + int(other >= axis) for other in range(1, ndim)])
        place = torch.arange(hit.shape[1], device=masks.device) * hit
        highs.append(place.amax(1))
        lows.append(torch.where(hit != 0, place, highs[-1][:, None]).amin(1))
    return torch.stack(lows + highs, 1).to(torch.float32)
