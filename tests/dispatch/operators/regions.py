"""Boxes with gradients to their geometry reach every rule of Tables."""

import torch
from torch import Tensor

from interpol import sample_boxes
from interpol.ops.roi_align import roi_align
from tests.dispatch import reference as ref
from tests.dispatch.operators import IMAGE, LINEAR, Operator, uniform

BOXES = uniform("6", 4, low=-1.5, high=5.5)


def roi_align_of_two_lists(input: Tensor, boxes: Tensor, interpolation: int) -> Tensor:
    # Under autocast roi_align keeps the type of its input, where the engine widens it.
    input = input.to(torch.promote_types(input.dtype, boxes.dtype))
    return roi_align(input, [boxes, boxes.flip(1)], [2, 3], 1.0, 2, True, interpolation, True)


def _axis(low, high, n, bins, order):
    x = (
        low[:, None]
        - 0.5
        + (high - low)[:, None] * (torch.arange(2 * bins).double() + 0.5) / (2 * bins)
    )
    rows = ref.axis_matrix(x.clamp(0, n - 1), n, order, "replicate")
    return (rows * ((x >= -1) & (x <= n))[..., None]).unflatten(1, (bins, 2)).mean(2)


def reference(input, boxes, interpolation):
    outs = []
    for image, b in (input[0], boxes), (input[1], boxes.flip(1)):
        rows = _axis(b[:, 1], b[:, 3], image.shape[1], 2, interpolation)
        columns = _axis(b[:, 0], b[:, 2], image.shape[2], 3, interpolation)
        outs.append(torch.einsum("kiy,cyx,kjx->kcij", rows, image, columns))
    return torch.cat(outs)


def crops(input: Tensor, start: Tensor, step: Tensor, interpolation: int) -> Tensor:
    return sample_boxes(input, start, step, [3, 2], interpolation, "dct2", anchor="first")


def plain_crops(input, start, step, interpolation):
    grid = start[:, None, None] + step[:, None, None] * ref.lattice([3, 2])
    return ref.gather(input, grid, interpolation, "dct2")


CORNERS = uniform("2", 2, high=2)
OPERATORS = [
    Operator(
        roi_align_of_two_lists, reference, IMAGE, BOXES, interpolation=3, onnx={"interpolation": 1}
    ),
    Operator(
        crops, plain_crops, IMAGE, CORNERS, CORNERS, interpolation=2, onnx=LINEAR, similar=True
    ),
]
