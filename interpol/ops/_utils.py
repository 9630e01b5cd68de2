"""Checks and converts the arguments that the region operators share."""

import operator
from typing import Any, Union

import torch
from torch import Tensor, nn

from interpol._engine.arguments import check_shape, check_tensor, check_tensors

# TorchScript does not read `|` between these. Eager calls also take a tuple.
Boxes = Union[Tensor, list[Tensor]]  # noqa: UP007


def convert_boxes_to_roi_format(boxes: list[Tensor]) -> Tensor:
    """Joins one ``(L, 4)`` or ``(L, 6)`` tensor for each image into rows of (image index, box).

    Half precision and integers become float32 where they could not hold the indices.

    >>> convert_boxes_to_roi_format([torch.ones(1, 4), torch.zeros(1, 4)])
    tensor([[0., 1., 1., 1., 1.],
            [1., 0., 0., 0., 0.]])
    """
    if len(boxes) == 0:
        return torch.zeros([0, 5])
    if len(boxes) > 128:
        boxes = [b.float() if b.element_size() < 4 else b for b in boxes]
    return torch.cat([torch.constant_pad_nd(b, [1, 0], i) for i, b in enumerate(boxes)])


def check_roi_boxes_shape(boxes: Boxes, ndim: int = 2) -> None:
    """Raises AssertionError unless boxes is ``(K, 1 + 2 ndim)`` or a list of ``(L, 2 ndim)``."""
    if isinstance(boxes, Tensor):
        if boxes.dim() != 2 or boxes.shape[1] != 2 * ndim + 1:
            raise AssertionError(
                f"boxes in {ndim}-d must be (K, {2 * ndim + 1}), an image index and two corners, "
                f"got shape {list(boxes.shape)}"
            )
    else:
        if not torch.jit.is_scripting():  # noqa: SIM102
            if not isinstance(boxes, (list, tuple)) or not all(map(torch.is_tensor, boxes)):
                raise AssertionError(
                    f"boxes must be a tensor or a list of tensors, got {type(boxes).__name__}"
                )
        for item in boxes:
            if item.dim() != 2 or item.shape[1] != 2 * ndim:
                raise AssertionError(
                    f"each item of a list of boxes in {ndim}-d must be (L, {2 * ndim}), "
                    f"got shape {list(item.shape)}"
                )


def check_features(name: str, input: Tensor) -> int:
    """The number of spatial axes."""
    check_tensor(name, "input", input)
    if input.dim() not in [4, 5] or any([n == 0 for n in input.shape[2:]]):
        raise ValueError(
            f"{name}: input must be (N, C, H, W) or (N, C, D, H, W) with no empty spatial axis, "
            f"got shape {list(input.shape)}"
        )
    if not input.is_floating_point():
        raise TypeError(f"{name}: input must be floating point, got {input.dtype}")
    return input.dim() - 2


def as_rois(name: str, input: Tensor, boxes: Boxes) -> Tensor:
    """The boxes as one tensor, in the type of the geometry: float32 or float64."""
    ndim = check_features(name, input)
    check_roi_boxes_shape(boxes, ndim)
    if isinstance(boxes, Tensor):
        rois = boxes
    elif len(boxes) == 0:
        rois = input.new_zeros([0, 2 * ndim + 1])
    else:
        for i, item in enumerate(boxes):
            check_tensors(name, input, "boxes", item)
            if i >= input.shape[0] and item.shape[0] > 0:
                raise IndexError(
                    f"{name}: item {i} of the list has boxes, "
                    f"but the images are 0 to {input.shape[0] - 1}"
                )
        rois = convert_boxes_to_roi_format(boxes)
    check_tensors(name, input, "boxes", rois)
    wide = input.dtype == torch.float64 or rois.dtype == torch.float64
    return rois.to(torch.float64 if wide else torch.float32)


def as_bins(name: str, output_size: list[int], ndim: int) -> list[int]:
    """One positive size for each axis."""
    name = f"{name}, output_size"
    if torch.jit.is_scripting():
        # TorchScript turns an int into a pair.
        if ndim == 3 and len(output_size) == 2 and output_size[0] == output_size[1]:
            output_size = [output_size[0]] * 3
    else:
        given = [output_size] * ndim if isinstance(output_size, int) else output_size
        # The bins are constants of a compiled program, even if they came as symbols.
        output_size = [operator.index(n) for n in check_shape(name, given, ndim, 1)]
    return check_shape(name, output_size, ndim, 1)


def check_groups(name: str, input: Tensor, bins: list[int]) -> None:
    count = 1
    for n in bins:
        count *= n
    if input.shape[1] % count != 0:
        raise RuntimeError(
            f"{name}: the input's channels must be a multiple of the {count} bins of {bins}, "
            f"got {input.shape[1]}"
        )


def describe(module: nn.Module, *names: str, **unless: Any) -> str:
    """A module's arguments for its repr. Those in `unless` show only if they have another value."""
    shown = [*names, *(name for name, usual in unless.items() if getattr(module, name) != usual)]
    return ", ".join(f"{name}={getattr(module, name)}" for name in shown)
