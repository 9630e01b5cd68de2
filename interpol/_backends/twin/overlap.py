"""Non-maximum suppression in TorchScript: the plain form of cuda/common/overlap.h."""

import torch
from torch import Tensor


def _clamped(x: Tensor, limit: Tensor) -> Tensor:
    return torch.minimum(torch.maximum(x, -limit), limit)


def _clamped_mean(start: Tensor, end: Tensor, limit: Tensor) -> Tensor:
    low, high = torch.minimum(start, end), torch.maximum(start, end)
    left, right = _clamped(low, limit), _clamped(high, limit)
    below = (torch.minimum(high, -limit) - low).clamp(min=0)
    above = (high - torch.maximum(low, limit)).clamp(min=0)
    length = right - left + below + above
    integral = (right - left) * (left + right) / 2 + limit * (above - below)
    return torch.where(length > 0, integral / length, left)


def _shared_area(a: Tensor, b: Tensor) -> Tensor:
    ax, ay, w, h, a_cos, a_sin = a.unbind(-1)
    bx, by, p, q, b_cos, b_sin = b.unbind(-1)
    x, y = (bx - ax) * a_cos - (by - ay) * a_sin, (bx - ax) * a_sin + (by - ay) * a_cos
    c, s = a_cos * b_cos + a_sin * b_sin, a_sin * b_cos - a_cos * b_sin
    meet = (x.abs() < w + p * c.abs() + q * s.abs()) & (y.abs() < h + p * s.abs() + q * c.abs())
    meet = meet & ((x * c + y * s).abs() < p + w * c.abs() + h * s.abs())
    meet = meet & ((y * c - x * s).abs() < q + w * s.abs() + h * c.abs())
    u, v = torch.stack([-p, p, p, -p]), torch.stack([-q, -q, q, q])
    x1, y1 = x + u * c - v * s, y + u * s + v * c
    x0, y0 = x1.roll(1, 0), y1.roll(1, 0)
    start, end = _clamped(y0, h), _clamped(y1, h)
    ends = [x0 + (at - y0) / (y1 - y0) * (x1 - x0) for at in [start, end]]
    terms = torch.where(start == end, 0.0, (end - start) * _clamped_mean(ends[0], ends[1], w))
    return torch.where(meet, terms.sum(0).clamp(min=0), 0.0)


def _suppresses(a: Tensor, b: Tensor, ndim: int, threshold: float) -> Tensor:
    """(len(a), len(b))."""
    shared = torch.ones_like(a[:, :1])
    for d in range(ndim):
        high = torch.minimum(a[:, ndim + d, None], b[:, ndim + d])
        shared = shared * (high - torch.maximum(a[:, d, None], b[:, d])).clamp(min=0)
    if a.shape[1] > 2 * ndim + 1:
        i, j = (shared > 0).nonzero().unbind(1)
        area = _shared_area(a[i, 5:], b[j, 5:])
        shared[i, j] = torch.minimum(area, torch.minimum(a[i, 4], b[j, 4]))
    return shared / (a[:, 2 * ndim, None] + b[:, 2 * ndim] - shared) > threshold


def keeps(boxes: Tensor, classes: Tensor | None, ndim: int, threshold: float) -> Tensor:
    """Settles the best boxes that are left, and drops the later ones that those suppress."""
    left = torch.arange(boxes.shape[0], device=boxes.device)
    keep = torch.zeros_like(left, dtype=torch.bool)
    while left.numel() > 0:
        count = min(max((1 << 21) // left.numel(), 16), 256)
        hits = _suppresses(boxes[left[:count]], boxes[left], ndim, threshold).triu(1)
        if classes is not None:
            hits = hits & (classes[left[:count], None] == classes[left])
        # Each pass makes at least one more box right.
        kept = torch.ones_like(hits[:, 0])
        before = ~kept
        while not torch.equal(kept, before):
            before, kept = kept, ~(hits[:, :count] & kept[:, None]).any(0)
        keep[left[:count]] = kept
        left = left[count:][~hits[kept, count:].any(0)]
    return keep
