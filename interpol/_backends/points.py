"""Turns the shapes, strides and options of a Points call into the structs of cuda/common/plan.h."""

import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from interpol._backends.structs import (
    MAX_DIMS,
    TYPES,
    Axis,
    Layout,
    Plan,
    TooManyAxesError,
    Walk,
    window,
)
from interpol._core import codes
from interpol._core.options import Options, Shapes, arithmetic_dtype, has_long_sums, shapes_of
from interpol._core.types import dense_strides


class Call:
    """A planned call. It holds no tensor, so calls of the same layout share it."""

    def __init__(
        self, o: Options, shapes: Shapes, real: torch.dtype, plan: Plan | None, span: int
    ) -> None:
        self.options = o
        self.shapes = shapes
        self.real = real
        self.plan = plan  # None if there is nothing to sample
        self.address = 0 if plan is None else ctypes.addressof(plan)
        self.span = span  # bounds every offset and count


class _Meta(NamedTuple):
    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype


def walk(sizes: Sequence[int], strides: Sequence[int], merge: bool = True) -> Walk:
    dims: list[tuple[int, int]] = []
    for size, stride in zip(sizes, strides, strict=True):
        if merge and size == 1:
            continue
        if merge and dims and dims[-1][1] == size * stride:
            size *= dims.pop()[0]
        dims.append((size, stride))
    if len(dims) > MAX_DIMS:
        raise TooManyAxesError
    return Walk(max(len(dims), 1), *zip(*(dims or [(1, 0)]), strict=True))


def _rows(meta: _Meta, batch: list[int]) -> Walk:
    return walk(batch, [0 if meta.shape[i] == 1 else meta.strides[i] for i in range(len(batch))])


def _axes(image: _Meta, o: Options, real: torch.dtype, by_stride: bool) -> list[Axis]:
    ndim = len(o.order)
    axes = []
    for d in range(ndim):
        # A pyramid is planned for axes of 1, and the kernel adjusts them to each level.
        n, stride = (
            (1, image.strides[-1])
            if o.pyramid
            else (image.shape[d - ndim], image.strides[d - ndim])
        )
        # The scale and shift, by the code of the units.
        units = (1, 0), ((n - 1) / 2, 0), (n / 2, -0.5), (n, -n - 0.5)
        component = d if o.units == codes.VOXELS else ndim - 1 - d
        ends = window(n, o.margin, o.closed, real)
        axes.append(Axis(n, stride, *units[o.units], *ends, o.order[d], o.bound[d], component))
    if by_stride:
        axes.sort(key=lambda axis: -axis.stride if axis.size > 1 else -math.inf)
    return axes


def _fill_layouts(
    plan: Plan, o: Options, s: Shapes, coords: _Meta, weight: _Meta | None, values: _Meta
) -> None:
    rank, kept = len(s.batch), len(s.points) - o.reduce
    if o.source >= codes.MATRIX:
        points, component = Walk(1, (plan.points,), (coords.strides[-1],)), coords.strides[-2]
    else:
        points, component = walk(s.points, coords.strides[rank:-1]), coords.strides[-1]
    plan.coords = Layout(_rows(coords, s.batch), points, 0, component, TYPES[coords.dtype])
    if o.source != codes.GRID:
        plan.lattice = walk(s.points, dense_strides(s.points), merge=False)
    if weight is not None:
        points = walk(s.points, weight.strides[rank:])
        plan.weight = Layout(_rows(weight, s.batch), points, 0, 0, TYPES[weight.dtype])
    points = walk(s.points, [*values.strides[rank + 1 : rank + 1 + kept], *[0] * o.reduce])
    component = values.strides[-1] if o.nu else 0
    channel = values.strides[rank]
    plan.values = Layout(_rows(values, s.batch), points, channel, component, TYPES[values.dtype])


@functools.lru_cache(maxsize=1024)
def _plan(o: Options, index: Sequence[int] | None, *operands: Any) -> Call:
    image, coords, weight, values = (m and _Meta(*m) for m in operands)
    given = [m for m in (image, coords, weight, values) if m]
    s = shapes_of(
        o,
        list(image.shape),
        list(coords.shape),
        weight and list(weight.shape),
        None if index is None else list(index),
        values and list(values.shape),
    )
    real = arithmetic_dtype(o, s, [m.dtype for m in given])
    rows, points, ndim = math.prod(s.batch), math.prod(s.points), len(o.order)
    if rows * points * s.channels == 0:
        return Call(o, s, real, None, 0)
    if ndim > MAX_DIMS:
        raise TooManyAxesError

    scatters = image.strides is None
    if scatters:
        image = _Meta(image.shape, dense_strides(image.shape), real)
    if values is None:
        strides = dense_strides(s.values, o.channels_last, len(s.batch))
        values = _Meta(s.values, strides, real if o.reduce else o.dtype)
    if o.source >= codes.MATRIX:  # The kernels read a dense matrix of the arithmetic's type.
        coords = _Meta(coords.shape, dense_strides(coords.shape), real)
    plan = Plan(rows, s.channels, points, s.points[-1] if o.reduce else 1, math.prod(s.images))
    plan.label_fill, plan.fill = 0 if o.dtype.is_floating_point else int(o.fill), o.fill
    plan.ndim, plan.nu, plan.source, plan.fold = ndim, o.nu, o.source, o.fold
    plan.round_up, plan.normalised, plan.reduce = o.round_up, o.units != codes.VOXELS, o.reduce
    plan.real = TYPES[real]
    plan.long_sums = scatters and real == torch.float32 and has_long_sums(o, s)
    plan.axis = tuple(_axes(image, o, real, by_stride=not scatters))
    image_rows = _rows(image, s.batch) if index is None or o.pyramid else walk([], [])
    plan.image = Layout(
        image_rows, walk([], []), image.strides[len(s.images)], 0, TYPES[image.dtype]
    )
    _fill_layouts(plan, o, s, coords, weight, values)

    spans = [rows * points * max(ndim, s.channels), 4 * max(s.spatial)]
    for m in filter(None, (image, coords, weight, values)):
        spans.append(1 + sum((n - 1) * step for n, step in zip(m.shape, m.strides, strict=True)))
    return Call(o, s, real, plan, max(spans))


def plan_call(
    o: Options,
    image: Tensor | Sequence[int],
    coords: Tensor,
    weight: Tensor | None,
    index: Tensor | None,
    values: Tensor | None = None,
) -> Call:
    """Checks and plans a call. A scatter gives its image as a shape, and a gather no values."""
    hashable: Any = tuple.__new__(Options, (o[0], tuple(o[1]), tuple(o[2]), tuple(o[3])) + o[4:])
    return _plan(
        hashable,
        None if index is None else index.shape,
        (image.shape, image.stride(), image.dtype)
        if isinstance(image, Tensor)
        else (tuple(image), None, o.dtype),
        (coords.shape, coords.stride(), coords.dtype),
        None if weight is None else (weight.shape, weight.stride(), weight.dtype),
        None if values is None else (values.shape, values.stride(), values.dtype),
    )
