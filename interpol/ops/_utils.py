"""Checks and converts the arguments that the operators share."""

import math
import operator
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, Union

import torch
from torch import Tensor, nn

from interpol._core.arguments import (
    Number,
    as_float,
    as_sizes,
    check_shape,
    check_tensor,
    check_tensors,
)
from interpol._core.types import real_dtype

# TorchScript does not read `|` between these. Eager calls also take a tuple.
Boxes = Union[Tensor, list[Tensor]]  # noqa: UP007

if TYPE_CHECKING:
    _T = TypeVar("_T")
    BroadcastingList2: TypeAlias = _T | tuple[_T, ...] | list[_T]
    Pair: TypeAlias = BroadcastingList2[int]
    Triple: TypeAlias = Pair
else:
    # TorchScript knows this by name. It takes an int, a tuple or any list, and arrives as a list.
    BroadcastingList2 = torch.jit.annotations.BroadcastingList2
    # But it mishandles a default value.
    Pair, Triple = tuple[int, int], tuple[int, int, int]


def sizes(
    name: str, argument: str, value: BroadcastingList2[int], ndim: int, least: int
) -> list[int]:
    """One integer for each axis. Raises RuntimeError, as torchvision does."""
    if torch.jit.is_scripting():
        found: list[int] = value  # type: ignore[assignment]
    else:
        found = as_sizes(name, argument, value, ndim)
    if len(found) != ndim or any([n < least for n in found]):
        raise RuntimeError(
            f"{name}: {argument} must be one or {ndim} integers of {least} or more, got {found}"
        )
    return found


def check_floats(name: str, input: Tensor, argument: str, other: Tensor) -> None:
    check_tensors(name, input, argument, other)
    if not other.is_floating_point():
        raise TypeError(f"{name}: {argument} must be floating point, got {other.dtype}")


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
    joined = torch.cat(boxes)  # Four kernels in all, however many images there are.
    numbers = torch.arange(len(boxes), dtype=joined.dtype, device=joined.device)
    images = torch.cat([numbers[i].expand(b.shape[0], 1) for i, b in enumerate(boxes)])
    return torch.cat([images, joined], 1)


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


def check_maps(name: str, argument: str, maps: Tensor, ndim: int) -> None:
    """Raises RuntimeError for another rank, as torchvision does."""
    check_floats(name, maps, argument, maps)
    if maps.dim() != ndim + 2:
        raise RuntimeError(
            f"{name}: {argument} must be (N, C) and {ndim} spatial axes, "
            f"got shape {list(maps.shape)}"
        )
    if any([n == 0 for n in maps.shape[2:]]):
        raise ValueError(
            f"{name}: {argument} has an empty spatial axis, in shape {list(maps.shape)}"
        )


def as_rois(name: str, input: Tensor, boxes: Boxes) -> Tensor:
    """Upright boxes in 2-d or 3-d as one tensor of float32 or float64."""
    check_tensor(name, "input", input)
    if input.dim() not in [4, 5]:
        raise ValueError(
            f"{name}: input must be (N, C, H, W) or (N, C, D, H, W), got shape {list(input.shape)}"
        )
    ndim = input.dim() - 2
    check_maps(name, "input", input, ndim)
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
    return checked_rois(name, input, rois, 2 * ndim + 1)


def checked_rois(name: str, input: Tensor, rois: Tensor, columns: int) -> Tensor:
    """Rows that start with the index of their image, in the type of the geometry."""
    check_tensors(name, input, "boxes", rois)
    if rois.dim() != 2 or rois.shape[1] != columns:
        raise AssertionError(f"{name}: rois must be (K, {columns}), got shape {list(rois.shape)}")
    real = real_dtype([input.dtype, rois.dtype])
    return rois if rois.dtype == real else rois.to(real)


def scale_of(spatial_scale: Number) -> float:
    scale = as_float(spatial_scale, "spatial_scale")
    if not -math.inf < scale < math.inf:
        raise ValueError(f"spatial_scale must be finite, got {scale}")
    return scale


def split_rois(rois: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's image, and its box: all NaN unless it is all finite."""
    image, boxes = rois[:, :1].detach(), rois[:, 1:]
    finite = boxes.isfinite().all(1, keepdim=True) & ~image.isnan()
    # A cast of a huge number could give any image.
    image = torch.where(finite, image, 0).clamp(-1e18, 1e18).long()
    return image[:, 0], torch.where(finite, boxes, float("nan"))


def half_away(x: Tensor) -> Tensor:
    """Rounds half away from zero, as C does."""
    whole = x.trunc()
    return whole + (2 * (x - whole)).trunc()


def as_bins(name: str, output_size: list[int], ndim: int) -> list[int]:
    """One positive size for each axis."""
    name = f"{name}, output_size"
    if torch.jit.is_scripting():
        # TorchScript turns an int into a pair.
        if ndim == 3 and len(output_size) == 2 and output_size[0] == output_size[1]:
            output_size = [output_size[0]] * 3
    else:
        # The bins are constants of a compiled program, even if they came as symbols.
        output_size = [operator.index(n) for n in as_sizes(name, "shape", output_size, ndim)]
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
