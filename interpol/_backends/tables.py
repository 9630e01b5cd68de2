"""Plans a Tables call for the compiled kernels, and holds what they share with the twin."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from interpol._backends.structs import MAX_DIMS, TYPES, TableAxis, Tables, TooManyAxesError, window
from interpol._core import codes
from interpol._core.boxes import lattice_of
from interpol._core.recent import Recent
from interpol._core.tables import (
    TableOperands,
    TableOptions,
    first_of,
    is_separable,
    result_shape,
    source_shapes,
)
from interpol._core.types import dense_strides, laid_out, narrowed, real_dtype

# A float32 sum of more terms than this, in order, can lose its fifth digit.
LONG_SUM = 256
_INDICES = torch.int64, torch.float32, torch.float64


def check_values(x: TableOperands, o: TableOptions) -> None:
    """Raises for an index that is out of range. It reads the tensors, so it is for the CPU."""
    size = source_shapes(x, o)[0]
    levels = len(x.sources) or math.inf
    for name, index, count in ("image index", x.image_index, size[0]), ("level", x.level, levels):
        for row in [] if index is None else ((index <= -1) | (index >= count)).nonzero()[:1, 0]:
            valid = f"must be 0 to {count - 1}" if count else "finds an empty batch"
            raise IndexError(f"the {name} in row {int(row)} {valid}, got {index[row]:g}")  # type: ignore[index]
    for taps, n in zip(x.taps, size[2:], strict=False):
        for wrong in taps[(taps < -1) | (taps >= n)][:1]:
            raise IndexError(
                f"a table's index must be 0 to {n - 1}, or -1 for no tap, got {int(wrong)}"
            )


def sum_dtype(x: TableOperands, o: TableOptions, every_sum: bool = False) -> torch.dtype:
    """The type of the arithmetic: float64 also for an adjoint that adds many terms to a sample.

    The kernels keep their other long sums accurate by themselves. The twin asks for `every_sum`.
    """
    floats = [*x.sources, *x.weights] + ([] if x.values is None else [x.values])
    counts = [t.shape[2] for t in x.taps] if every_sum else []
    if o.result == codes.SOURCE and x.values is not None and isinstance(x.values.numel(), int):
        counts += [m // max(n, 1) for m, n in zip(o.shape, o.size[2:], strict=True)]
        counts.append(0 if is_separable(x, o) else x.values.numel() // max(math.prod(o.size), 1))
    is_long = max(counts, default=0) > LONG_SUM and not (every_sum and floats[0].is_mps)
    return torch.float64 if is_long else real_dtype([o.dtype, *(t.dtype for t in floats)])


def axis_by_axis(
    along: Callable[[Tensor, int, torch.dtype], Tensor],
    operand: Tensor,
    shape: list[int],
    o: TableOptions,
    real: torch.dtype,
) -> Tensor:
    """Takes each axis to its size in `shape`, by along((N, outer, length, inner), axis, dtype)."""
    axes = list(range(len(o.shape)))[::-1]
    if not o.fixed_point and all(isinstance(n, int) for n in (*shape, *operand.shape)):
        axes.sort(key=lambda d: shape[2 + d] / operand.shape[2 + d])  # Shrinking first saves work.
    for d in axes:
        size = list(operand.shape)
        lines = operand.reshape(
            size[0], math.prod(size[1 : 2 + d]), size[2 + d], math.prod(size[3 + d :])
        )
        size[2 + d] = shape[2 + d]
        operand = along(lines, d, o.dtype if o.fixed_point or d == axes[-1] else real).reshape(size)
    return operand


class _Route(NamedTuple):
    """What a call's operands are converted to, and its structs. None keeps a layout as it is."""

    plans: list[Tables]  # one for each level; none if there is nothing to compute
    real: torch.dtype
    operand: torch.dtype  # of the sources and the values
    source_last: list[bool | None]
    values_last: bool
    shape: list[int]  # of what the kernels write
    strides: list[int]
    dtype: torch.dtype
    reshapes: list[int] | None  # the result's shape, if what they write is not yet the result


_routes = Recent()


def _described(operand: Any) -> Any:
    """What planning reads of a tensor or of a list of them, as a key."""
    if isinstance(operand, (list, tuple)):
        return tuple([(t.shape, t.stride(), t.dtype) for t in operand])
    return None if operand is None else (operand.shape, operand.stride(), operand.dtype)


def _is_last(t: Tensor) -> bool | None:
    """Whether the channels lie last, or else first. None if neither has dense lines."""
    shape, strides = t.shape, t.stride()
    if shape[1] > 1 and strides[1] == 1 and strides[-1] == shape[1]:
        return True
    return False if strides[-1] == 1 or shape[-1] == 1 else None


def _route(x: TableOperands, o: TableOptions) -> _Route:
    shape, sizes, real = result_shape(x, o), source_shapes(x, o), sum_dtype(x, o)
    separable, operand = is_separable(x, o), first_of(x)
    rows, ndim = sizes[0][0] if x.image_index is None else x.image_index.shape[0], len(o.shape)
    values = [rows, sizes[0][1] // (math.prod(o.shape) if o.grouped else 1), *o.shape]
    if ndim > (MAX_DIMS if separable else 3) or (
        not separable and max(math.prod(s[2:]) for s in sizes) >> 31
    ):
        raise TooManyAxesError
    # The kernels convert only around float32, and between two narrow types only if they are one.
    narrow = real == torch.float32 and o.result != codes.WEIGHTS
    stored = operand.dtype if narrow else real
    written = o.dtype if stored in (real, o.dtype) and narrow else real
    if o.result == codes.PLACES or (not separable and o.result == codes.SOURCE):
        written = o.dtype if o.result == codes.PLACES else real
    # Whole images keep one layout through their passes: the result's, unless the operand is larger.
    last = _is_last(operand) if operand.numel() > math.prod(shape) else o.channels_last
    last = separable and o.result != codes.WEIGHTS and bool(last) and shape[1] > 1
    tables = max(t.shape[0] if len(t.shape) > 1 else 1 for t in (*x.taps, *x.weights, *x.boxes))
    out = shape if o.result != codes.WEIGHTS else [tables if separable else rows, *shape[1:]]
    copied = [m.dtype != stored or (separable and _is_last(m) != last) for m in x.sources]
    reshapes = out != shape or written != o.dtype or last != o.channels_last
    steps = dense_strides(values, last)
    route = _Route(
        plans=[],
        real=real,
        operand=stored,
        source_last=[last if copy else None for copy in copied],
        values_last=last,
        shape=out,
        strides=steps if out == values else dense_strides(out, last),
        dtype=written,
        reshapes=shape if reshapes else None,
    )
    nothing_to_read = any(min(size[2:]) <= o.trim for size in sizes)
    if nothing_to_read or 0 in (*out, *values, *(t.shape[2] for t in x.taps)):
        return route
    index = x.image_index
    for level, size in enumerate(sizes):
        own = x.sources and not copied[level]
        strides = x.sources[level].stride() if own else dense_strides(size, last)
        plan = _plan(x, o, size, strides, values, steps)
        plan.tables, plan.channels_last, plan.real = tables, last, TYPES[real]
        plan.level, plan.levels = (level, len(sizes)) if x.sources else (o.which, 1 << 62)
        plan.index_stride, plan.index_type = 1, TYPES[torch.int64]
        if index is not None and index.dtype in _INDICES:
            plan.index_stride, plan.index_type = index.stride(0), TYPES[index.dtype]
        types = (written, stored) if o.result == codes.SOURCE else (stored, written)
        plan.source_type, plan.values_type = (TYPES[dtype] for dtype in types)
        route.plans.append(plan)
    return route


def _box_strides(t: Tensor) -> tuple[int, int]:
    strides = t.stride()
    return strides[0] if len(strides) > 1 and t.shape[0] > 1 else 0, strides[-1]


def _plan(
    x: TableOperands,
    o: TableOptions,
    size: list[int],
    strides: Any,
    values: list[int],
    steps: list[int],
) -> Tables:
    ndim, bins = len(o.shape), math.prod(o.shape)
    plan = Tables(rows=values[0], images=size[0], channels=values[1], ndim=ndim, bins=bins)
    plan.pixels = math.prod(size[2:])
    plan.image_stride = strides[0]
    plan.values_channel_stride = steps[1]
    plan.channel_stride, plan.bin_stride = (
        (strides[1] * bins, strides[1]) if o.grouped else (strides[1], 0)
    )
    plan.result = o.result
    plan.weights_axis = o.which
    plan.filter = o.filter
    plan.samples = o.samples
    plan.fold = o.fold
    plan.round_up = o.round_up
    plan.fixed_point = o.fixed_point
    plan.lost = o.lost
    if x.boxes:
        start, step = x.boxes
        plan.start_stride, plan.step_stride = _box_strides(start), _box_strides(step)
        plan.geometry_type = TYPES[x.boxes[0].dtype]
    for d, (n, m) in enumerate(zip(size[2:], o.shape, strict=True)):
        axis: TableAxis = plan.axis[d]
        axis.size = n
        axis.stride = strides[2 + d]
        axis.outputs = m
        axis.values_stride = steps[2 + d]
        if x.taps:
            axis.taps = x.taps[d].shape[2]
            continue
        axis.readable, axis.order, axis.bound = n - o.trim, o.order[d], o.bound[d]
        axis.phase, axis.per = lattice_of(o.anchor[d], m, o.per[d])  # type: ignore[arg-type]
        axis.low, axis.high = window(n - o.trim, o.margin, True, x.boxes[0].dtype)
    return plan


def _launch(run: Callable[..., None], route: _Route, o: TableOptions, *operands: Any) -> Tensor:
    sources, values, index, level, taps, weights, boxes = operands
    like = sources[0] if sources else values
    out = torch.empty_strided(route.shape, route.strides, dtype=route.dtype, device=like.device)
    if not route.plans:
        if like.is_cpu:
            check_values(TableOperands(*operands), o)
        out.zero_()
    if route.source_last.count(None) < len(sources):
        pairs = zip(sources, route.source_last, strict=True)
        sources = [t if last is None else laid_out(t.to(route.operand), last) for t, last in pairs]
    if values is not None:
        values = laid_out(values.to(route.operand), route.values_last)
    if index is not None and index.dtype not in _INDICES:
        index = index.long().contiguous()
    if taps and route.plans:
        rows = route.plans[0].tables
        taps = [t.expand(rows, -1, -1).long().contiguous() for t in taps]
        weights = [t.expand(rows, -1, -1).to(route.real).contiguous() for t in weights]
    level = level if level is None else level.long().contiguous()
    x = TableOperands(sources, values, index, level, taps, weights, boxes)
    for plan in route.plans:
        run(plan, x, out, o)
    if route.reshapes is None:
        return out
    out = narrowed(out.sum_to_size(route.reshapes), o.dtype)
    strides = dense_strides(route.reshapes, o.channels_last)
    return out.new_empty_strided(out.shape, strides).copy_(out)


def plan(run: Callable[..., None], x: TableOperands, o: TableOptions) -> Callable[..., Tensor]:
    """A launch, which calls run(struct, operands, result, options) for each level."""
    return functools.partial(_launch, run, _route(x, o), o)


def compute(run: Callable[..., None], x: TableOperands, o: TableOptions) -> Tensor:
    """Plans and launches, for a caller that keeps no launch of its own."""
    lists: Any = o[2:8]
    key = (*o[:2], *map(tuple, lists), *o[8:], *map(_described, x))
    if (route := _routes.get(key)) is None:
        route = _routes.keep(key, _route(x, o))
    return _launch(run, route, o, *x)
