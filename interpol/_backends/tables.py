"""The options and shapes of the Tables primitive, and how the compiled kernels are given it."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from interpol._backends.options import broadcast, real_dtype
from interpol._backends.plan import TYPES, fields

STORAGE = (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.uint8)


class TableOptions(NamedTuple):
    """The trailing arguments of the Tables ops. Stored models hold them, so only append."""

    dtype: torch.dtype  # of the result
    dim: int  # negative, so that it survives a new batch axis
    size: list[int]  # empty, or for the adjoint the length of the axis that the table indexes


class Table(ctypes.Structure):
    """As in cuda/common/table.h."""

    _fields_ = (
        fields(ctypes.c_int64, "items outer size inner rows entries")
        + fields(ctypes.c_int, "source_type target_type")
        + fields(ctypes.c_int64, "real")
    )


class TableShapes(NamedTuple):
    batch: list[int]  # the leading axes that tables have too, broadcast
    source: list[int]  # with the broadcast batch
    target: list[int]
    table: list[int]


def table_shapes(o: TableOptions, source: Sequence[int], *tables: Sequence[int]) -> TableShapes:
    """Checks the shapes: source (*batch, ..., n, ...), and index and weight (*batch, m, taps)."""
    source, rank, tail = list(source), len(tables[0]) - 2, list(tables[0][-2:])
    if rank < 0 or any(len(t) != rank + 2 or list(t[-2:]) != tail for t in tables):
        raise ValueError(f"index and weight must both be (..., m, taps), got shapes {tables}")
    if not rank - len(source) <= o.dim < 0:
        raise ValueError(f"axis {o.dim} of shape {source} does not follow {rank} batch axes")
    if o.size and (source[o.dim] != tail[0] or o.size[0] < 0):
        raise ValueError(f"a table of {tail[0]} rows has no adjoint from {source} to size {o.size}")
    batch = source[:rank]
    for table in tables:
        batch = broadcast(batch, list(table[:rank]))
    target = batch + source[rank:]
    target[o.dim] = o.size[0] if o.size else tail[0]
    return TableShapes(batch, batch + source[rank:], target, batch + tail)


def dot_shapes(o: TableOptions, source: Tensor, target: Tensor, index: Tensor) -> TableShapes:
    rank = max(index.dim() - 2, 0)
    s = table_shapes(o, source.shape, index.shape, [*target.shape[:rank], *index.shape[-2:]])
    if list(target.shape[rank:]) != s.target[rank:]:
        raise ValueError(f"expected a cotangent of shape {s.target}, got {list(target.shape)}")
    return s


_Run = Callable[[str, Table, Tensor, Tensor, Tensor, Tensor, Tensor | None], None]


def _dense(tensor: Tensor, shape: list[int], dtype: torch.dtype) -> Tensor:
    if tensor.dtype == dtype and tensor.is_contiguous() and list(tensor.shape) == shape:
        return tensor
    return tensor.new_empty(shape, dtype=dtype).copy_(tensor)


def _plan(s: TableShapes, o: TableOptions, items: int, source: Tensor, target: Tensor) -> Table:
    outer, inner = math.prod(s.source[: o.dim]) // items, math.prod(s.source[o.dim :][1:])
    sizes = items, outer, s.source[o.dim], inner, s.target[o.dim], s.table[-2] * s.table[-1]
    real = real_dtype([source.dtype, target.dtype])
    return Table(*sizes, TYPES[source.dtype], TYPES[target.dtype], TYPES[real])


def _transposed(index: Tensor, weight: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The entries sorted by the sample that they name, and where each sample's entries start."""
    samples, order = index.flatten(-2).sort(stable=True)
    limits = torch.arange(size + 1, device=index.device).repeat(*index.shape[:-2], 1)
    start = torch.searchsorted(samples, limits)
    return order // index.shape[-1], weight.flatten(-2).gather(-1, order), start


def apply(run: _Run, source: Tensor, index: Tensor, weight: Tensor, o: TableOptions) -> Tensor:
    s = table_shapes(o, source.shape, index.shape, weight.shape)
    if 0 in s.target or 0 in s.source or 0 in s.table:
        return source.new_zeros(s.target, dtype=o.dtype)
    real = real_dtype([source.dtype, weight.dtype, o.dtype])
    # The kernels convert only around float32, and between two narrow types only if they are one.
    stored, result = (real, real) if real == torch.float64 else (source.dtype, o.dtype)
    result = result if stored in (real, result) else real
    shared = index.numel() == weight.numel() == s.table[-2] * s.table[-1]
    shape = list(index.shape) if shared else s.table
    index, weight, start = _dense(index, shape, torch.int64), _dense(weight, shape, real), None
    if o.size:
        index, weight, start = _transposed(index, weight, o.size[0])
    source, target = _dense(source, s.source, stored), source.new_empty(s.target, dtype=result)
    plan = _plan(s, o, 1 if shared else math.prod(s.batch), source, target)
    run("table_apply", plan, source, target, index, weight, start)
    return target if result == o.dtype else narrowed(target, o.dtype)


def narrowed(values: Tensor, dtype: torch.dtype) -> Tensor:
    """As the kernels store: uint8 is rounded half up, and clamped."""
    if dtype == torch.uint8:
        values = (values + 0.5).nan_to_num(0.0).clamp(0, 255).floor()
    return values.to(dtype)


def dot(run: _Run, source: Tensor, target: Tensor, index: Tensor, o: TableOptions) -> Tensor:
    s = dot_shapes(o, source, target, index)
    if 0 in s.target or 0 in s.source or 0 in s.table:
        return source.new_zeros(s.table, dtype=o.dtype)
    real = real_dtype([source.dtype, target.dtype, o.dtype])
    source, target = _dense(source, s.source, real), _dense(target, s.target, real)
    plan, out = _plan(s, o, math.prod(s.batch), source, target), source.new_empty(s.table)
    run("table_dot", plan, source, target, _dense(index, s.table, torch.int64), out, None)
    return out.to(o.dtype)
