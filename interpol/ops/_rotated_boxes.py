"""Rotated boxes: their formats, and the area that two of them share.

With an angle r in degrees, the width runs along (cos r, -sin r) and the height along
(sin r, cos r). Formats convert through xywhr, whose (x, y) is the first corner.
"""

import math

import torch
from torch import Tensor

from interpol._core.types import real_dtype


def is_rotated(fmt: str) -> bool:
    return fmt == "xywhr" or fmt == "cxcywhr" or fmt == "xyxyxyxy"


def _sides(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The width and the height as vectors."""
    angle = boxes[..., 4:] * (math.pi / 180)
    cos, sin = angle.cos(), angle.sin()
    return boxes[..., 2:3] * torch.cat([cos, -sin], -1), boxes[..., 3:4] * torch.cat([sin, cos], -1)


def _from_corners(boxes: Tensor) -> Tensor:
    first, second = boxes[..., :2], boxes[..., 2:4]
    u, v = second - first, boxes[..., 4:6] - second
    width, height = torch.linalg.vector_norm(u, dim=-1), torch.linalg.vector_norm(v, dim=-1)
    angle = torch.atan2(first[..., 1] - second[..., 1], torch.where(width == 0, 1, u[..., 0]))
    return torch.cat([first, torch.stack([width, height, angle * (180 / math.pi)], -1)], -1)


def _step(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """A conversion to or from xywhr."""
    if in_fmt == out_fmt:
        return boxes
    out = boxes.to(real_dtype([boxes.dtype]))
    if in_fmt == "xyxyxyxy":
        out = _from_corners(out)
    else:
        first, (u, v) = out[..., :2], _sides(out)
        if out_fmt == "xyxyxyxy":
            out = torch.cat([first, first + u, first + u + v, first + v], -1)
        else:
            half = (u + v) * (0.5 if out_fmt == "cxcywhr" else -0.5)
            out = torch.cat([first + half, out[..., 2:]], -1)
    return (out if boxes.is_floating_point() else out.round()).to(boxes.dtype)


def convert(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    if in_fmt == out_fmt:
        return boxes.clone()
    return _step(_step(boxes, in_fmt, "xywhr"), "xywhr", out_fmt)


def _clamp(x: Tensor, limit: Tensor) -> Tensor:
    return torch.where(x > limit, limit, torch.where(x < -limit, -limit, x))


def _over(x: Tensor, length: Tensor) -> Tensor:
    """x / length, where that is a fraction, and something finite elsewhere."""
    return (x / torch.where(length.abs() < 1e-12, 1, length)).clamp(-1, 1)


def _swept(x: Tensor, y: Tensor, dx: Tensor, dy: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The integral of y dx along an edge, once it is clamped into [-a, a] x [-b, b]."""
    x0, x1 = _clamp(x, a), _clamp(x + dx, a)
    y0, y1 = y + dy * _over(x0 - x, dx), y + dy - dy * _over(x + dx - x1, dx)
    c0, c1 = _clamp(y0, b), _clamp(y1, b)
    # The clamped edge is level, then straight, then level again.
    lead = _over(c0 - y0, y1 - y0) - _over(y1 - c1, y1 - y0)
    return (x1 - x0) * (c0 + c1 + lead * (c0 - c1)) / 2


def shared_area(first: Tensor, second: Tensor) -> Tensor:
    """The overlap of cxcywhr boxes with sides of 0 or more, pair by pair.

    The first box's outline is clamped into the second, in the second's frame, and Green's theorem
    gives its area. That is continuous in the boxes, so edges that touch are no special case.
    """
    turn = (first[..., 4] - second[..., 4]) * (math.pi / 180)
    cos, sin, frame = turn.cos(), turn.sin(), second[..., 4] * (math.pi / 180)
    dx, dy = first[..., 0] - second[..., 0], first[..., 1] - second[..., 1]
    cx, cy = dx * frame.cos() - dy * frame.sin(), dx * frame.sin() + dy * frame.cos()
    w, h, a, b = first[..., 2], first[..., 3], second[..., 2] / 2, second[..., 3] / 2
    ux, uy, vx, vy = w * cos, -w * sin, h * sin, h * cos

    x, y = cx - (ux + vx) / 2, cy - (uy + vy) / 2
    area = torch.zeros_like(x)
    for ex, ey in [(vx, vy), (ux, uy), (-vx, -vy), (-ux, -uy)]:
        area = area + _swept(x, y, ex, ey, a, b)
        x, y = x + ex, y + ey

    # Boxes that an axis separates share exactly nothing, and not the rounding error of the sum.
    c, s = cos.abs(), sin.abs()
    apart = (cx.abs() >= a + (w * c + h * s) / 2) | (cy.abs() >= b + (w * s + h * c) / 2)
    apart = apart | ((cx * cos - cy * sin).abs() >= w / 2 + a * c + b * s)
    apart = apart | ((cx * sin + cy * cos).abs() >= h / 2 + a * s + b * c)
    area, most = torch.where(apart, 0, area.clamp(min=0)), torch.minimum(w * h, 4 * a * b)
    return torch.where(area > most, most, area)
