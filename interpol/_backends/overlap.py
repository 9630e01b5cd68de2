"""The options of non-maximum suppression, and the form in which every back end takes its boxes."""

import ctypes
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from interpol._backends.options import real_dtype
from interpol._backends.plan import TYPES, fields


class OverlapOptions(NamedTuple):
    """The trailing arguments of the suppress op. Stored models hold them, so only append."""

    dtype: torch.dtype  # of the result: bool
    threshold: float


class Overlap(ctypes.Structure):
    """As in cuda/common/overlap.h."""

    _fields_ = fields(ctypes.c_int64, "count ndim rotated real") + fields(
        ctypes.c_double, "threshold"
    )


def check_shapes(boxes: Tensor, classes: Tensor | None) -> None:
    """A box is 4 or 6 corner coordinates, or (cx, cy, w, h, degrees)."""
    if boxes.dim() != 2 or boxes.shape[1] not in (4, 5, 6):
        raise ValueError(f"boxes must be (N, 4), (N, 5) or (N, 6), got shape {list(boxes.shape)}")
    if classes is not None and classes.shape != boxes.shape[:1]:
        raise ValueError(f"expected {len(boxes)} classes, got shape {list(classes.shape)}")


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
    if real == torch.float64 or not abs(threshold) < 2:
        return threshold if real == torch.float64 else min(max(threshold, -2.0), 2.0)
    near = np.float32(threshold)
    return float(near if float(near) <= threshold else np.nextafter(near, np.float32(-2)))


def suppress(
    run: Callable[[Overlap, Tensor, Tensor | None, Tensor], None],
    boxes: Tensor,
    classes: Tensor | None,
    o: OverlapOptions,
) -> Tensor:
    check_shapes(boxes, classes)
    count, width = boxes.shape
    keep = boxes.new_ones(count, dtype=torch.bool)
    if count:
        rows = described(boxes).contiguous()
        threshold = rounded_down(o.threshold, rows.dtype)
        plan = Overlap(count, width // 2, width == 5, TYPES[rows.dtype], threshold)
        run(plan, rows, None if classes is None else classes.long().contiguous(), keep)
    return keep
