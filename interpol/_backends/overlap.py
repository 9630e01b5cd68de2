"""The form in which every back end takes the boxes of non-maximum suppression."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interpol._backends.structs import TYPES, Overlap
from interpol._core.options import OverlapOptions, check_boxes
from interpol._core.types import real_dtype


def described(boxes: Tensor) -> Tensor:
    """The rows that cuda/common/overlap.h describes, in the type of the arithmetic."""
    boxes, ndim = boxes.to(real_dtype([boxes.dtype])), boxes.shape[1] // 2
    if boxes.shape[1] != 5:
        sides = (boxes[:, ndim:] - boxes[:, :ndim]).unbind(1)
        volume = sides[0] * sides[1] if ndim == 2 else sides[0] * sides[1] * sides[2]
        return torch.cat([boxes, volume[:, None]], 1)
    x, y, w, h, degrees = boxes.unbind(1)
    # Whole quarter turns are taken out first, so that their sines are exact.
    turns = (degrees / 90).round()
    angle, quarter = torch.deg2rad(degrees - 90 * turns), turns % 4
    along, across = (quarter - 2).abs() - 1, 1 - (quarter - 1).abs()
    cos = along * angle.cos() - across * angle.sin()
    sin = across * angle.cos() + along * angle.sin()
    w, h = w.clamp(min=0) / 2, h.clamp(min=0) / 2
    dx, dy = w * cos.abs() + h * sin.abs(), w * sin.abs() + h * cos.abs()
    area = torch.where(boxes.isfinite().all(1), 4 * w * h, torch.nan)
    return torch.stack([x - dx, y - dy, x + dx, y + dy, area, x, y, w, h, cos, sin], 1)


def rounded_down(threshold: float, real: torch.dtype) -> float:
    """The value of that type that an IoU exceeds exactly when it exceeds the threshold."""
    if real == torch.float64:
        return threshold
    near = np.float32(min(max(threshold, -2.0), 2.0))
    return float(near if float(near) <= threshold else np.nextafter(near, np.float32(-2)))


def by_score(
    keeps: Callable[[Tensor, Tensor | None, int, float], Tensor],
    boxes: Tensor,
    scores: Tensor,
    classes: Tensor | None,
    o: OverlapOptions,
) -> Tensor:
    """The op's result. `keeps(rows, classes, ndim, threshold)` sees at least one box, in order."""
    check_boxes(boxes, scores, classes)
    order = scores.sort(stable=True, descending=True).indices
    if not len(order):
        return order
    if classes is not None:
        classes = classes.index_select(0, order)
        if classes.is_floating_point():  # Equal ids get equal ranks.
            classes = torch.searchsorted(classes.sort().values, classes)
        classes = classes.long()
    rows = described(boxes.index_select(0, order)).contiguous()
    keep = keeps(rows, classes, boxes.shape[1] // 2, rounded_down(o.threshold, rows.dtype))
    return torch.where(keep, order, -1)


def suppress(run: Callable[[Overlap, Tensor, Tensor | None, Tensor], None], *args: Any) -> Tensor:
    def keeps(rows: Tensor, classes: Tensor | None, ndim: int, threshold: float) -> Tensor:
        count, rotated = len(rows), rows.shape[1] > 2 * ndim + 1
        keep = rows.new_ones(count, dtype=torch.bool)
        run(Overlap(count, ndim, rotated, TYPES[rows.dtype], threshold), rows, classes, keep)
        return keep

    return by_score(keeps, *args)
