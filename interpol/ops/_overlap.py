"""Measures of overlap between corner boxes (..., 2 * D), pair by pair as they broadcast."""

import math

import torch
from torch import Tensor

from interpol._core.arguments import check_tensor, check_tensors
from interpol._core.types import real_dtype
from interpol.ops._rotated_boxes import is_rotated


def check_boxes(name: str, boxes: Tensor, fmt: str = "xyxy", rank: int = 1) -> None:
    check_tensor(name, "boxes", boxes)
    if fmt == "xyxy" or fmt == "xywh" or fmt == "cxcywh":
        widths = [4, 6]
    elif is_rotated(fmt):
        widths = [8 if fmt == "xyxyxyxy" else 5]
    else:
        raise ValueError(
            f"{name}: a format must be xyxy, xywh, cxcywh, xywhr, cxcywhr or xyxyxyxy; got {fmt}"
        )
    if boxes.dim() < rank or int(boxes.shape[-1]) not in widths:
        raise ValueError(
            f"{name}: {fmt} boxes need {rank} or more axes, the last of a size among {widths}; "
            f"got shape {list(boxes.shape)}"
        )


def float_pair(
    name: str, boxes1: Tensor, boxes2: Tensor, fmt: str, rank: int
) -> tuple[Tensor, Tensor]:
    """Both in one type, which is float32 at least."""
    check_boxes(name, boxes1, fmt, rank)
    check_boxes(name, boxes2, fmt, rank)
    check_tensors(name, boxes1, "boxes2", boxes2)
    if boxes1.shape[-1] != boxes2.shape[-1]:
        raise ValueError(
            f"{name}: both sets must be 2-d or both 3-d, "
            f"got shapes {list(boxes1.shape)} and {list(boxes2.shape)}"
        )
    real = real_dtype([boxes1.dtype, boxes2.dtype])
    return boxes1.to(real), boxes2.to(real)


def halves(boxes: Tensor) -> tuple[Tensor, Tensor]:
    ndim = int(boxes.shape[-1]) // 2
    return boxes[..., :ndim], boxes[..., ndim:]


def product(factors: list[Tensor]) -> Tensor:
    out = factors[0]
    for factor in factors[1:]:
        out = out * factor
    return out


def ratio(part: Tensor, whole: Tensor) -> Tensor:
    """0 where there is no whole, and with a finite gradient there."""
    return part / torch.where(whole == 0, float("inf"), whole)


def _axes(boxes: Tensor) -> list[tuple[Tensor, Tensor]]:
    # An axis at a time: operators on a last axis of 2 or 3 do not vectorise.
    columns = boxes.movedim(-1, 0).contiguous().unbind(0)
    ndim = len(columns) // 2
    return [(columns[d], columns[d + ndim]) for d in range(ndim)]


def _sides(boxes: Tensor) -> list[Tensor]:
    return [high - low for low, high in _axes(boxes)]


def _spans(a: Tensor, b: Tensor, enclosing: bool) -> list[Tensor]:
    """The sides of the intersection, or of the smallest box that holds both."""
    spans: list[Tensor] = []
    others = _axes(b)
    for d, (low, high) in enumerate(_axes(a)):
        if enclosing:
            span = torch.maximum(high, others[d][1]) - torch.minimum(low, others[d][0])
        else:
            span = torch.minimum(high, others[d][1]) - torch.maximum(low, others[d][0])
        spans.append(span.relu())
    return spans


def iou(a: Tensor, b: Tensor, slack: float = 0.0) -> tuple[Tensor, Tensor]:
    """The IoU and the union. `slack` is added to areas that divide."""
    shared = product(_spans(a, b, False))
    union = product(_sides(a)) + product(_sides(b)) - shared
    return ratio(shared, union + slack if slack != 0 else union), union


def generalized(a: Tensor, b: Tensor, slack: float) -> Tensor:
    (overlap, union), hull = iou(a, b, slack), product(_spans(a, b, True))
    return overlap - ratio(hull - union, hull + slack)


def distance(a: Tensor, b: Tensor, eps: float, slack: float) -> tuple[Tensor, Tensor]:
    """The distance IoU and the IoU."""
    overlap, others, hull = iou(a, b, slack)[0], _axes(b), _spans(a, b, True)
    gap, diagonal = torch.zeros_like(overlap), torch.full_like(overlap, eps)
    for d, (low, high) in enumerate(_axes(a)):
        gap = gap + ((low + high) / 2 - (others[d][0] + others[d][1]) / 2).square()
        diagonal = diagonal + hull[d].square()
    return overlap - ratio(gap, diagonal), overlap


def _aspect(boxes: Tensor) -> Tensor:
    """atan(w / h), and 0 for a point."""
    w, h = boxes[..., 2] - boxes[..., 0], boxes[..., 3] - boxes[..., 1]
    upright = h.abs() >= w.abs()
    angle = ratio(torch.where(upright, w, h), torch.where(upright, h, w)).atan()
    right = torch.full_like(angle, math.pi / 2)
    return torch.where(upright, angle, torch.where((w < 0) ^ (h < 0), -right, right) - angle)


def complete(name: str, a: Tensor, b: Tensor, eps: float, slack: float) -> Tensor:
    if a.shape[-1] != 4:
        raise ValueError(f"{name}: boxes must be 2-d to have an aspect ratio; use the distance IoU")
    measure, overlap = distance(a, b, eps, slack)
    v = 4 / math.pi**2 * (_aspect(a) - _aspect(b)).square()
    return measure - ratio(v, 1 - overlap + v + eps).detach() * v
