"""Turns shapes, strides and options into the structs of cuda/common/plan.h."""

import ctypes
import functools
import math
from collections.abc import Sequence
from ctypes import c_double, c_int, c_int64
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from interpol._backends import codes
from interpol._backends.options import Options, Shapes, real_dtype, shapes_of

MAX_DIMS = 8

TYPES = {
    torch.float16: 0,
    torch.bfloat16: 1,
    torch.float32: 2,
    torch.float64: 3,
    torch.bool: 4,
    torch.uint8: 4,
    torch.int8: 5,
    torch.uint16: 6,
    torch.int16: 7,
    torch.uint32: 8,
    torch.int32: 9,
    torch.int64: 10,
    torch.uint64: 10,
}


def fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Walk(ctypes.Structure):
    _fields_ = fields(c_int64, "ndim") + fields(c_int64 * MAX_DIMS, "size stride")


class Layout(ctypes.Structure):
    _fields_ = fields(Walk, "rows points") + fields(c_int64, "channel component type")


class Axis(ctypes.Structure):
    _fields_ = (
        fields(c_int64, "size stride")
        + fields(c_double, "scale shift low high")
        + fields(c_int, "order bound")
        + fields(c_int64, "component")
    )


class Plan(ctypes.Structure):
    _fields_ = (
        fields(c_int64, "rows channels points samples images label_fill")
        + fields(c_double, "fill")
        + fields(c_int, "ndim nu source fold round_up normalised reduce real")
        + fields(Layout, "image coords weight values")
        + fields(Walk, "lattice")
        + fields(Axis * MAX_DIMS, "axis")
    )


class TooManyAxesError(Exception):
    """The call does not fit the structs, and is left to TorchScript."""


class Call:
    """A planned call. It holds no tensor, so calls of the same layout share it."""

    def __init__(self, shapes: Shapes, real: torch.dtype, plan: Plan | None, span: int) -> None:
        self.shapes = shapes
        self.real = real
        self.plan = plan  # None if there is nothing to sample
        self.address = 0 if plan is None else ctypes.addressof(plan)
        self.span = span  # bounds every offset and count


class _Meta(NamedTuple):
    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype


def contiguous_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[i + 1 :]) for i in range(len(shape))]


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


def _window(n: int, o: Options, real: torch.dtype) -> tuple[float, float]:
    """The first and last coordinate of type `real` that count."""
    if o.margin < 0:
        return -math.inf, math.inf
    kind = np.float32 if real == torch.float32 else np.float64
    low, high = kind(-o.margin), kind(n - 1 + o.margin)
    if not o.closed:
        # On a long axis float32 loses the margin, and the last voxel must still count.
        low, high = np.nextafter(low, kind(1)), max(np.nextafter(high, kind(-1)), kind(n - 1))
    return float(low), float(high)


def _axes(image: _Meta, o: Options, real: torch.dtype, by_stride: bool) -> list[Axis]:
    ndim = len(o.order)
    axes = []
    for d, (n, stride) in enumerate(zip(image.shape[-ndim:], image.strides[-ndim:], strict=True)):
        units = {codes.VOXELS: (1, 0), codes.CENTRES: ((n - 1) / 2, 0), codes.EDGES: (n / 2, -0.5)}
        component = d if o.units == codes.VOXELS else ndim - 1 - d
        window = _window(n, o, real)
        axes.append(Axis(n, stride, *units[o.units], *window, o.order[d], o.bound[d], component))
    if by_stride:
        axes.sort(key=lambda axis: -axis.stride if axis.size > 1 else -math.inf)
    return axes


def _fill_layouts(
    plan: Plan, o: Options, s: Shapes, coords: _Meta, weight: _Meta | None, values: _Meta
) -> None:
    rank, kept = len(s.batch), len(s.points) - o.reduce
    if o.source == codes.MATRIX:
        points, component = Walk(1, (plan.points,), (coords.strides[-1],)), coords.strides[-2]
    else:
        points, component = walk(s.points, coords.strides[rank:-1]), coords.strides[-1]
    plan.coords = Layout(_rows(coords, s.batch), points, 0, component, TYPES[coords.dtype])
    if o.source != codes.GRID:
        plan.lattice = walk(s.points, contiguous_strides(s.points), merge=False)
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
    labels = not o.dtype.is_floating_point
    real = real_dtype([o.dtype, *(m.dtype for m in given)])
    rows, points, ndim = math.prod(s.batch), math.prod(s.points), len(o.order)
    if rows * points * s.channels == 0:
        return Call(s, real, None, 0)
    if ndim > MAX_DIMS:
        raise TooManyAxesError

    scatters = image.strides is None
    if scatters:
        image = _Meta(image.shape, contiguous_strides(image.shape), real)
    if values is None:
        values = _Meta(s.values, contiguous_strides(s.values), real if o.reduce else o.dtype)
    plan = Plan(rows, s.channels, points, s.points[-1] if o.reduce else 1, math.prod(s.images))
    plan.label_fill, plan.fill = (int(o.fill), 0.0) if labels else (0, o.fill)
    plan.ndim, plan.nu, plan.source, plan.fold = ndim, o.nu, o.source, o.fold
    plan.round_up, plan.normalised, plan.reduce = o.round_up, o.units != codes.VOXELS, o.reduce
    plan.real = TYPES[real]
    plan.axis = tuple(_axes(image, o, real, by_stride=not scatters))
    image_rows = _rows(image, s.batch) if index is None else walk([], [])
    plan.image = Layout(image_rows, walk([], []), image.strides[-ndim - 1], 0, TYPES[image.dtype])
    _fill_layouts(plan, o, s, coords, weight, values)

    spans = [rows * points * max(ndim, s.channels), 4 * max(s.spatial)]
    for m in filter(None, (image, coords, weight, values)):
        spans.append(1 + sum((n - 1) * step for n, step in zip(m.shape, m.strides, strict=True)))
    return Call(s, real, plan, max(spans))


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
