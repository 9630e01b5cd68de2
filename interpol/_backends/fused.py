"""Several short tables as one pass of the native back end. See cuda/host/fused.cpp."""

import ctypes
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from interpol._backends.options import real_dtype
from interpol._backends.plan import TYPES, fields

_NO_AXIS = torch.zeros(2, dtype=torch.int64, device="cpu")
# Channels that fill a vector.
_WIDE = 8


class Fused(ctypes.Structure):
    """As in cuda/host/fused.h."""

    _fields_ = (
        fields(ctypes.c_int64, "outer inner")
        + fields(ctypes.c_int64 * 3, "size rows")
        + fields(ctypes.c_int64, "taps type")
        + fields(ctypes.c_void_p * 3, "index weight")
    )


class Pass:
    """A planned pass. It serves every source of the same shape, strides and type."""

    def __init__(
        self, run: Callable[..., None], plan: Fused, shape: list[int], tables: list[Tensor]
    ) -> None:
        self._run, self._plan, self.shape = run, plan, shape
        self._tables = tables  # The plan points into them.

    def into(self, source: Tensor, target: Tensor) -> None:
        self._run(ctypes.addressof(self._plan), source.data_ptr(), target.data_ptr())


def plan_pass(
    run: Callable[..., None],
    source: Tensor,
    tables: Sequence[tuple[Tensor, Tensor]],
    dims: list[int],
) -> Pass | None:
    """None unless the kernel takes these tables, and is faster than a pass for each."""
    taps, real = tables[0][0].shape[-1], real_dtype([source.dtype])
    if not (
        len(dims) in (2, 3)
        and dims == list(range(dims[0], dims[-1] + 1))
        and (taps == 1 or (taps == 2 and source.is_floating_point()))
        and all(i.dim() == 2 and i.shape[1] == taps and i.shape == w.shape for i, w in tables)
        and all(i.dtype == torch.int64 and w.dtype == real for i, w in tables)
        and source.is_contiguous()
    ):
        return None
    size, rows = [source.shape[d] for d in dims], [len(index) for index, _ in tables]
    before, after = source.shape[: dims[0]], source.shape[dims[-1] :][1:]
    outer, inner = math.prod(before), math.prod(after)
    # Without channels to fill a vector, it pays only if no sample is read twice.
    wasteful = taps > 1 and inner < _WIDE and math.prod(rows) * 2 ** len(dims) > math.prod(size)
    if wasteful or 0 in (outer, inner, *rows):
        return None
    for n, (index, weight) in zip(size, tables, strict=True):
        least, most = map(int, index.aminmax())
        if least < 0 or most >= n or (taps == 1 and not bool((weight == 1).all())):
            return None

    pad = 3 - len(dims)
    indices = [_NO_AXIS] * pad + [index.contiguous() for index, _ in tables]
    weights = [weight.contiguous() for _, weight in tables]
    plan = Fused(outer, inner, (*[1] * pad, *size), (*[1] * pad, *rows), taps, TYPES[source.dtype])
    plan.index = tuple(t.data_ptr() for t in indices)
    plan.weight = (*[None] * pad, *(t.data_ptr() for t in weights))
    return Pass(run, plan, [*before, *rows, *after], indices + weights)
