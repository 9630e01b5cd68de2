# ruff: noqa: E501
"""Deformable convolution has rules of its own. The others are geometry over Points."""

import torch
from torch import Tensor

from interpol import ops
from tests.dispatch import reference as ref
from tests.dispatch.operators import LINEAR, Operator, uniform

# These operators keep the features' dtype under autocast, so each wrapper widens them.


def deform_conv2d(
    input: Tensor, offset: Tensor, weight: Tensor, mask: Tensor, interpolation: int
) -> Tensor:
    input = input.to(offset.dtype)
    return ops.deform_conv2d(input, offset, weight, mask=mask, interpolation=interpolation)


def plain_deform_conv2d(input, offset, weight, mask, interpolation):
    """For a kernel of 2 x 1."""
    regular = ref.lattice([2, 1]).view(2, 1, 1, 2) + ref.lattice(mask.shape[2:])
    grid = regular + offset.unflatten(1, (2, 2)).movedim(2, -1)
    columns = ref.gather(input, grid, interpolation, "zero") * mask[:, None]
    return torch.einsum("ock,nckyx->noyx", weight[..., 0], columns)


def attention(value: Tensor, locations: Tensor, weights: Tensor, interpolation: int) -> Tensor:
    """The shapes are read in eager mode, and become a table in a graph."""
    shapes, value = torch.tensor([2, 3])[None], value.to(weights.dtype)
    return ops.multi_scale_deformable_attention(
        value, shapes, None, locations, weights, 64, interpolation
    )


def plain_attention(value, locations, weights, interpolation):
    image = value.permute(0, 2, 3, 1).flatten(0, 1).unflatten(2, (2, 3))
    grid = 2 * locations.transpose(1, 2).flatten(0, 1) - 1
    samples = ref.gather(image, grid, interpolation, "zero", units="edges").unflatten(0, (-1, 2))
    return torch.einsum("bhcqlp,bqhlp->bqhc", samples, weights).flatten(2)


def roi_align_rotated(input: Tensor, boxes: Tensor, interpolation: int) -> Tensor:
    rois, input = torch.cat([torch.ones_like(boxes[:, :1]), boxes], 1), input.to(boxes.dtype)
    return ops.roi_align_rotated(input, rois, 2, 1.0, 1, True, False, interpolation, True)


def plain_roi_align_rotated(input, boxes, interpolation):
    cx, cy, w, h, angle = boxes[:, :, None, None].unbind(1)
    v, u = (ref.lattice([2, 2]) / 2 - 0.25).unbind(-1)
    v, u, cos, sin = v * h, u * w, angle.cos(), angle.sin()
    grid = torch.stack([cy - u * sin + v * cos, cx + u * cos + v * sin], -1) - 0.5
    out = ref.gather(input[1:2], grid[None], interpolation, "replicate", margin=1, fold="clamp")
    return out[0].transpose(0, 1)


# fmt: off
OPERATORS = [
    Operator(deform_conv2d, plain_deform_conv2d, uniform("2", 2, "5", "6"), uniform("2", 4, "4", "6"), uniform(2, 2, 2, 1), uniform("2", 2, "4", "6"), interpolation=3, onnx=LINEAR),
    Operator(attention, plain_attention, uniform("2", 6, 2, 2), uniform("2", "3", 2, 1, 2, 2, low=-0.2, high=1.2), uniform("2", "3", 2, 1, 2), interpolation=2, similar=True),
    Operator(roi_align_rotated, plain_roi_align_rotated, uniform("2", 2, "6", "7"), uniform("3", 5, low=0.5, high=7), interpolation=2, similar=True),
]
# fmt: on
