"""Multi-scale deformable attention, with the arguments of MMCV's function."""

from typing import Union

import torch
from torch import Tensor

from interpol._core.anchors import number, numbers
from interpol._core.arguments import PerAxis, check_tensor, per_axis
from interpol._core.types import real_dtype
from interpol._dispatch.capture import is_readable
from interpol._dispatch.fx import leaf
from interpol.ops._utils import check_floats
from interpol.primitives.points import sample

# TorchScript does not read `|` between these.
Shapes = Union[Tensor, list[tuple[int, int]]]  # noqa: UP007


def _check_levels(name: str, argument: str, tensor: Tensor, shape: list[int]) -> None:
    if list(tensor.shape) != shape or tensor.is_floating_point():
        raise RuntimeError(
            f"{name}: {argument} must be integers of shape {shape}, for the levels of "
            f"sampling_locations; got {tensor.dtype} of shape {list(tensor.shape)}"
        )


def _as_tensor(name: str, shapes: Shapes, levels: int) -> Tensor:
    if isinstance(shapes, Tensor):
        return shapes
    listed: list[float] = []
    for shape in shapes:
        listed += [number(n) for n in list(shape)]
    if len(shapes) != levels or len(listed) != 2 * levels:
        raise RuntimeError(f"{name}: expected (H, W) for each of {levels} levels, got {listed}")
    return numbers(listed, torch.int64, torch.empty(0, device="cpu")).view(-1, 2)


def _pyramid(
    name: str, shapes: Shapes, starts: Tensor | None, levels: int, positions: int
) -> Tensor:
    """(L, 3): each level's height, width and start. Nothing here waits for a GPU."""
    sizes = _as_tensor(name, shapes, levels)
    _check_levels(name, "value_spatial_shapes", sizes, [levels, 2])
    if starts is None:
        areas = sizes[:, 0] * sizes[:, 1]
        if is_readable(areas) and int(areas.sum()) != positions:
            raise RuntimeError(f"{name}: the levels do not fill the {positions} positions of value")
        starts = torch.where(areas.sum() == positions, areas.cumsum(0) - areas, -1)
    check_tensor(name, "value_level_start_index", starts)
    _check_levels(name, "value_level_start_index", starts, [levels])
    # A copy to the CPU would have to be waited for, and one to a GPU need not be.
    device = starts.device if sizes.is_cpu else sizes.device
    return torch.cat([t.to(device, non_blocking=True) for t in [sizes, starts.unsqueeze(1)]], 1)


@leaf
def multi_scale_deformable_attention(
    value: Tensor,
    value_spatial_shapes: Shapes,
    value_level_start_index: Tensor | None,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int = 64,
    interpolation: PerAxis = "linear",
) -> Tensor:
    """Sums weighted samples of each head's values, over points on several levels.

    Args:
        value: ``(B, S, heads, d)``: the levels end to end, each row by row.
        value_spatial_shapes: ``(L, 2)`` integers or a list of pairs, as (H, W).
        value_level_start_index: ``(L,)``, or None for levels that fill ``value`` in order.
        sampling_locations: ``(B, Q, heads, L, P, 2)`` as (x, y); 0 and 1 are a level's edges.
        attention_weights: ``(B, Q, heads, L, P)``, applied as they are.
        im2col_step: has no effect, since no column buffer is made.
        interpolation: the order of the B-spline, with no prefilter.

    Returns:
        ``(B, Q, heads * d)`` in the dtype of ``value``.

    >>> value, middle = torch.tensor([10.0, 30.0]).view(1, 2, 1, 1), torch.full([1] * 5 + [2], 0.5)
    >>> multi_scale_deformable_attention(value, [(1, 2)], None, middle, torch.ones([1] * 5))
    tensor([[[20.]]])
    """
    name, starts = "multi_scale_deformable_attention", value_level_start_index
    locations, weights = sampling_locations, attention_weights
    check_floats(name, value, "value", value)
    check_floats(name, value, "sampling_locations", locations)
    check_floats(name, value, "attention_weights", weights)
    if (
        value.dim() != 4
        or weights.dim() != 5
        or list(locations.shape) != list(weights.shape) + [2]
        or [weights.shape[0], weights.shape[2]] != [value.shape[0], value.shape[2]]
        or weights.shape[3] == 0
    ):
        raise RuntimeError(
            f"{name}: expected value (B, S, heads, d), sampling_locations (B, Q, heads, L, P, 2) "
            f"and attention_weights (B, Q, heads, L, P), with L > 0; got shapes "
            f"{list(value.shape)}, {list(locations.shape)} and {list(weights.shape)}"
        )
    pyramid = _pyramid(name, value_spatial_shapes, starts, int(weights.shape[3]), value.shape[1])
    real = real_dtype([value.dtype, locations.dtype, weights.dtype])
    # Each head is an image with its channels last, and a query sums its points on all levels.
    out = sample(
        value.permute(0, 2, 3, 1),
        locations.to(real).transpose(1, 2).flatten(3, 4),
        per_axis("interpolation", interpolation, 2),
        extrapolate=True,
        weight=weights.transpose(1, 2).flatten(3, 4),
        sum=True,
        units="fractions",
        dtype=real,
        pyramid=pyramid,
    )
    return out.permute(0, 3, 1, 2).flatten(2).contiguous().to(value.dtype)
