"""Losses of the form 1 - overlap, between corner boxes that broadcast."""

from torch import Tensor

from interpol._dispatch.fx import leaf
from interpol.ops import _overlap


def _reduced(name: str, measure: Tensor, reduction: str) -> Tensor:
    loss = 1 - measure
    if reduction == "none":
        return loss
    if reduction != "mean" and reduction != "sum":
        raise ValueError(f"{name}: reduction must be none, mean or sum; got {reduction}")
    return loss.mean() if reduction == "mean" and loss.numel() > 0 else loss.sum()


@leaf
def generalized_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 - `generalized_box_iou`, pair by pair. The mean of no pairs is 0."""
    name = "generalized_box_iou_loss"
    a, b = _overlap.float_pair(name, boxes1, boxes2, "xyxy", 1)
    return _reduced(name, _overlap.generalized(a, b, eps), reduction)


@leaf
def distance_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 - `distance_box_iou`, pair by pair. The mean of no pairs is 0."""
    name = "distance_box_iou_loss"
    a, b = _overlap.float_pair(name, boxes1, boxes2, "xyxy", 1)
    return _reduced(name, _overlap.distance(a, b, eps, eps)[0], reduction)


@leaf
def complete_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 - `complete_box_iou`, pair by pair. The mean of no pairs is 0."""
    name = "complete_box_iou_loss"
    a, b = _overlap.float_pair(name, boxes1, boxes2, "xyxy", 1)
    return _reduced(name, _overlap.complete(name, a, b, eps, eps), reduction)
