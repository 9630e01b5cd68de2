"""Arguments that the operators over Points share."""

from typing import TYPE_CHECKING, TypeAlias, TypeVar

import torch
from torch import Tensor

from interpol._backends import codes
from interpol._backends.options import Options
from interpol._engine.arguments import PerAxis, as_sizes, check_tensors, per_axis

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
        raise TypeError(f"{name}: {argument} must hold floats, got {other.dtype}")


def check_maps(name: str, argument: str, maps: Tensor, ndim: int) -> None:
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


def zero_padded(
    dtype: torch.dtype, interpolation: PerAxis, ndim: int, reduce: bool, units: int
) -> Options:
    """Reads zeros beyond the map."""
    order, bound = per_axis("interpolation", interpolation, ndim), [codes.ZERO] * ndim
    lattice: list[int] = []
    return Options(dtype, order, bound, lattice, codes.NO_WINDOW, 0.0, 0, codes.GRID, reduce, units)


def snapped(dtype: torch.dtype, interpolation: PerAxis, margin: float) -> Options:
    """Sums 2-d samples. One within `margin` of the map is moved onto it, and the others are 0."""
    o = zero_padded(dtype, interpolation, 2, True, codes.VOXELS)
    bound = [codes.REPLICATE] * 2
    return Options(dtype, o.order, bound, o.lattice, margin, *o[5:10], codes.CLAMP, False, True)


def check_rois(name: str, input: Tensor, rois: Tensor, columns: int) -> None:
    check_tensors(name, input, "rois", rois)
    if rois.dim() != 2 or rois.shape[1] != columns:
        raise AssertionError(f"{name}: rois must be (K, {columns}), got shape {list(rois.shape)}")


def split_rois(rois: Tensor, real: torch.dtype) -> tuple[Tensor, Tensor]:
    """Each row's image, and its box: all NaN unless it is all finite."""
    rois = rois.to(real)
    image, boxes = rois[:, :1].detach(), rois[:, 1:]
    finite = boxes.isfinite().all(1, keepdim=True) & ~image.isnan()
    # A cast of a huge number could give any image.
    image = torch.where(finite, image, 0).clamp(-1e18, 1e18).long()
    return image[:, 0], torch.where(finite, boxes, float("nan"))
