"""The rules for voxel values that resampling in memory and tile by tile share."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from interpol._core.arguments import fill_of

# Takes (C, *source) and a fill to (C, *target), of the same type. Integers vote.
Pull = Callable[[Tensor, float], Tensor]


def as_labels(data: Tensor) -> Tensor:
    """Floats as int64. Labels that were saved as scaled 16-bit integers are slightly off."""
    whole = data.round()
    tolerance = min(1e-3 + float(whole.abs().max()) / 2**16, 0.1)
    if not float((whole - data).abs_().max()) <= tolerance:
        raise ValueError("labels must be whole numbers, and this image holds others")
    return whole.long()


def vote_labels(pull: Pull, data: Tensor, fill: float) -> Tensor:
    """`pull(data, fill)`, also for labels that are stored as floats."""
    if not data.is_floating_point():
        return pull(data, fill)
    # Missing voxels are one more label.
    missing = -(2**53)
    whole = as_labels(data.nan_to_num(0, math.inf, -math.inf)).masked_fill_(data.isnan(), missing)
    fill = missing if math.isnan(fill) else fill
    fill_of(fill, whole.dtype)
    out = pull(whole, fill)
    return out.to(data.dtype).masked_fill_(out == missing, math.nan)


def around_missing(pull: Pull, data: Tensor, fill: float) -> Tensor:
    """`pull(data, fill)`, with voxels that are not finite left out instead of spreading.

    The result is NaN where missing voxels have half of the weight or more.
    """
    if bool((known := data.isfinite()).all()):
        return pull(data, fill)
    # Far from any missing voxel this weight is exactly 1.
    weight = 1 - pull((~known).to(data.dtype), 0.0)
    # Midway to a missing voxel it is 0.5 give or take rounding, which must not decide.
    return torch.where(weight > 0.501, pull(data.where(known, 0), fill) / weight, math.nan)
