"""Multi-scale deformable attention, with the arguments of MMCV's function.

Where the levels' shapes are known, each level is a channels-last view of `value`, and one call of
`sample`. Where reading them would stall a GPU or break a graph, they stay tensors, and become a
table of taps into the whole of `value`.
"""

from typing import Any, Union

import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.arguments import PerAxis, check_tensor, per_axis
from interpol._core.options import Options
from interpol._core.taps import axis_taps
from interpol._core.types import real_dtype
from interpol._dispatch.capture import is_readable
from interpol.ops._utils import check_floats
from interpol.primitives.points import sample
from interpol.primitives.tables import apply_tables

# TorchScript does not read `|` between these.
Shapes = Union[Tensor, list[tuple[int, int]]]  # noqa: UP007


def _check_levels(name: str, argument: str, tensor: Tensor, shape: list[int]) -> None:
    if list(tensor.shape) != shape or tensor.is_floating_point():
        raise RuntimeError(
            f"{name}: {argument} must be integers of shape {shape}, for the levels of "
            f"sampling_locations; got {tensor.dtype} of shape {list(tensor.shape)}"
        )


def _listed(name: str, shapes: Any, levels: int) -> list[list[int]]:
    if len(shapes) != levels or any(len(shape) != 2 for shape in shapes):
        raise RuntimeError(f"{name}: expected (H, W) for each of {levels} levels, got {shapes}")
    return [list(shape) for shape in shapes]


def _known_shapes(name: str, shapes: Shapes, levels: int) -> list[list[int]]:
    """Empty if they cannot be read."""
    known: list[list[int]] = []
    if isinstance(shapes, Tensor):
        _check_levels(name, "value_spatial_shapes", shapes, [levels, 2])
        if is_readable(shapes):
            known = torch.jit.annotate(list[list[int]], shapes.long().tolist())
    elif not torch.jit.is_scripting():
        known = _listed(name, shapes, levels)
    elif len(shapes) != levels:
        raise RuntimeError(f"{name}: expected (H, W) for each of {levels} levels, got {shapes}")
    else:
        known = [[height, width] for height, width in shapes]
    return known


def _by_levels(
    name: str,
    value: Tensor,
    shapes: list[list[int]],
    starts: list[int],
    locations: Tensor,
    weights: Tensor,
    order: list[int],
) -> Tensor:
    """(B, Q, heads, d). With no `starts`, the levels fill `value`."""
    areas = [shape[0] * shape[1] for shape in shapes]
    ends, packed = [0], True
    for level, area in enumerate(areas):
        start = starts[level] if len(starts) > 0 else ends[-1]
        packed = packed and start == ends[-1]
        ends.append(start + area)
        if any([n < 1 for n in shapes[level]]) or start < 0 or ends[-1] > value.shape[1]:
            raise RuntimeError(
                f"{name}: level {level}, of shape {shapes[level]} from position {start}, "
                f"is empty or does not fit the {value.shape[1]} positions of value"
            )
    packed = packed and ends[-1] == value.shape[1]
    if packed:  # The backward of a split is one pass, and of slices one for each.
        maps = list(value.split_with_sizes(areas, 1))
    elif len(starts) > 0:
        maps = [value.narrow(1, starts[level], area) for level, area in enumerate(areas)]
    else:
        raise RuntimeError(f"{name}: levels of {shapes} do not fill a value of {list(value.shape)}")

    grids = (2 * locations - 1).transpose(1, 2).unbind(3)
    shares = weights.transpose(1, 2).unbind(3)
    out: Tensor | None = None
    for level, shape in enumerate(shapes):
        image = maps[level].reshape([value.shape[0]] + shape + list(value.shape[2:]))
        image = image.permute(0, 3, 4, 1, 2)
        sums = sample(
            image,
            grids[level],
            order,
            extrapolate=True,
            weight=shares[level],
            sum=True,
            units="edges",
            dtype=locations.dtype,
        )
        out = sums if out is None else out + sums
    assert out is not None
    return out.permute(0, 3, 1, 2)


def _axis_taps(location: Tensor, size: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """Each tap's pixel, negative beyond the map, and its weight: both (*location.shape, taps)."""
    x = location * size - 0.5
    o = Options(location.dtype, order=[order], bound=[codes.ZERO], lattice=[order][:0])
    found = axis_taps(x.flatten(), size.expand_as(x).flatten(), 0, o, 0, x.dtype)
    pixel = torch.where(found.present & (found.verdict == 0), found.sample, -1)
    # At order 0 the gradient is zero, and not missing.
    weight = found.weights[0] if order > 0 else 1 + 0 * x.flatten().nan_to_num(0.0, 0.0, 0.0)[None]
    shape = list(x.shape) + [order + 1]
    # Not t(), which TorchScript would fuse with the weights' stack, and so lose their tangent.
    return pixel.movedim(0, 1).reshape(shape), weight.movedim(0, 1).reshape(shape)


def _by_table(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    order: list[int],
) -> Tensor:
    """(B, Q, heads, d)."""
    batch, positions, heads = value.shape[0], value.shape[1], value.shape[2]
    y, down = _axis_taps(locations[..., 1], shapes[:, :1], order[0])
    x, across = _axis_taps(locations[..., 0], shapes[:, 1:], order[1])
    head = torch.arange(heads, device=value.device).view(heads, 1, 1, 1)
    row = (starts[:, None, None] + y * shapes[:, 1:, None]) * heads + head
    present = (y >= 0).unsqueeze(-1) & (x >= 0).unsqueeze(-2)
    index = torch.where(present, row.unsqueeze(-1) + (x * heads).unsqueeze(-2), -1)
    fits = (shapes > 0).all(1) & (starts >= 0) & (starts + shapes[:, 0] * shapes[:, 1] <= positions)
    weight = (down * weights.unsqueeze(-1)).unsqueeze(-1) * across.unsqueeze(-2)
    # Beyond the table's range: an error on the CPU, and NaN on a GPU.
    index = torch.where(fits.all(), index, positions * heads).flatten(3).flatten(1, 2)
    out = apply_tables(
        value.flatten(1, 2).transpose(1, 2), [index], [weight.flatten(3).flatten(1, 2)]
    )
    out = out.transpose(1, 2).reshape(batch, locations.shape[1], heads, value.shape[3])
    lost = locations.isnan().flatten(3).any(3, keepdim=True)
    return out + torch.where(lost, float("nan"), 0.0)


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
    levels = int(weights.shape[3])
    real = real_dtype([value.dtype, locations.dtype, weights.dtype])
    order = per_axis("interpolation", interpolation, 2)
    locations, known = locations.to(real), _known_shapes(name, value_spatial_shapes, levels)
    known_starts: list[int] = []
    if starts is not None:
        check_tensor(name, "value_level_start_index", starts)
        _check_levels(name, "value_level_start_index", starts, [levels])
        if is_readable(starts):
            known_starts = torch.jit.annotate(list[int], starts.long().tolist())

    if len(known) > 0 and (starts is None or len(known_starts) > 0):
        out = _by_levels(name, value, known, known_starts, locations, weights, order)
    else:
        if isinstance(value_spatial_shapes, Tensor):
            shapes = value_spatial_shapes.long()
        else:
            shapes = torch.tensor(known, device="cpu")
        # A copy to the CPU must be waited for, and one to a GPU need not be.
        shapes = shapes.to(value.device, non_blocking=not value.is_cpu)
        areas = shapes[:, 0] * shapes[:, 1]
        if starts is None:
            starts = torch.where(areas.sum() == value.shape[1], areas.cumsum(0) - areas, -1)
        starts = starts.long().to(value.device, non_blocking=not value.is_cpu)
        out = _by_table(value, shapes, starts, locations, weights, order)
    return out.flatten(2).contiguous().to(value.dtype)
