"""Tables on adjacent axes as one pass of the native back end. See cuda/host/fused.cpp."""

import ctypes
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from interpol._backends.options import real_dtype
from interpol._backends.plan import MAX_DIMS, TYPES, Walk, fields, walk
from interpol._backends.tables import STORAGE

# How often a pass may read each line before a second pass would be the faster.
_REREADS = 4
# A longer sum would gather more rounding error.
_LONGEST_SUM = 64
# Many lines shorter than this are faster with one in each lane, as table_apply has them.
_SHORT_LINE, _MANY_ELEMENTS = 24, 1 << 15


class FusedAxis(ctypes.Structure):
    _fields_ = fields(ctypes.c_int64, "source target stride taps") + fields(
        ctypes.c_void_p, "index weight"
    )


class Fused(ctypes.Structure):
    """As in cuda/host/fused.h."""

    _fields_ = (
        fields(Walk, "outer")
        + fields(ctypes.c_int64, "images inner")
        + fields(FusedAxis * 3, "axis")
        + fields(ctypes.c_int64, "adjoint source_type target_type real")
    )


class Pass:
    """A planned pass. It serves every source of the same shape, strides and type."""

    def __init__(
        self, run: Callable[..., None], plan: Fused, shape: list[int], tables: list[Tensor]
    ) -> None:
        self._run, self._plan, self.shape = run, plan, shape
        self.tables = tables  # The plan points into them.

    def into(self, source: Tensor, target: Tensor) -> None:
        self._run(ctypes.addressof(self._plan), source.data_ptr(), target.data_ptr())


def _has_dense_lines(source: Tensor, dim: int) -> bool:
    step = 1
    for d in range(-1, dim - 1, -1):
        if source.shape[d] > 1 and source.stride(d) != step:
            return False
        step *= source.shape[d]
    return True


def _suits(axes: list[FusedAxis], outer: int, inner: int, adjoint: bool) -> bool:
    """Whether one pass is as accurate as a pass for each axis, and faster."""
    *leading, last = axes
    # The taps of these axes multiply, into one sum. With a vector of channels, those of all do.
    joined = axes if inner >= 8 else leading
    sources, targets = math.prod(a.source for a in joined), math.prod(a.target for a in joined)
    reads = math.prod(a.taps for a in joined) * (sources if adjoint else targets)
    if len(joined) > 1 and reads > _LONGEST_SUM * targets:
        return False
    if inner >= 8:
        few = outer * inner * reads < _MANY_ELEMENTS
        return not leading or few or reads <= 2 * _REREADS * max(sources, targets)
    if len(joined) > 1 and reads > _REREADS * max(sources, targets):
        return False
    width = max(last.source, last.target) * inner
    elements = max(outer * max(sources, targets) * width, _MANY_ELEMENTS)
    return width < 1 << 30 and (width >= _SHORT_LINE or outer * targets * _SHORT_LINE <= elements)


def plan_pass(
    run: Callable[..., None],
    source: Tensor,
    tables: Sequence[tuple[Tensor, Tensor]],
    dims: list[int],
    sizes: list[int],
    dtype: torch.dtype,
) -> Pass | None:
    """None unless the kernel takes these tables, and is faster than a pass for each.

    With `sizes` it is the adjoint. Tables that are not valid are left to table_apply's errors.
    """
    real, types = real_dtype([source.dtype, dtype]), {source.dtype, dtype}
    if not (
        len(dims) <= 3
        and source.dim() <= MAX_DIMS
        and dims == list(range(dims[0], dims[-1] + 1))
        and types <= set(STORAGE)
        and len(types - {real}) <= (real == torch.float32)
        and all(i.dim() == 2 and i.shape == w.shape and i.numel() for i, w in tables)
        and all(i.dtype == torch.int64 and w.dtype == real for i, w in tables)
        and source.numel()
        and _has_dense_lines(source, dims[-1])
    ):
        return None
    axes = [
        FusedAxis(
            source.shape[dim], sizes[d] if sizes else len(index), source.stride(dim), index.shape[1]
        )
        for d, (dim, (index, _)) in enumerate(zip(dims, tables, strict=True))
    ]
    before, after = source.shape[: dims[0]], source.shape[dims[-1] :][1:]
    outer, inner = math.prod(before), math.prod(after)
    if 0 in sizes or not _suits(axes, outer, inner, bool(sizes)):
        return None
    kept = []
    for axis, (index, weight) in zip(axes, tables, strict=True):
        rows, size = (axis.source, axis.target) if sizes else (axis.target, axis.source)
        least, most = index.aminmax()
        if int(least) < -1 or int(most) >= size or len(index) != rows:
            return None
        kept += [index.contiguous(), weight.contiguous()]
        axis.index, axis.weight = kept[-2].data_ptr(), kept[-1].data_ptr()
    padded = (*[FusedAxis(1, 1)] * (3 - len(dims)), *axes)
    kinds = TYPES[source.dtype], TYPES[dtype], TYPES[real]
    images = walk(before, source.stride()[: dims[0]])
    plan = Fused(images, outer, inner, padded, bool(sizes), *kinds)
    return Pass(run, plan, [*before, *(axis.target for axis in axes), *after], kept)
