"""Five operators that models stored in format 1 hold, each migrated to a call of `tables`."""

import math
from typing import Any

import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.tables import TableOperands, TableOptions
from interpol._dispatch.primitive import library
from interpol._dispatch.tracing import traceable
from interpol.primitives._tables_operator import TABLES

_NAN_BOX = -(1 << 62)  # the image index of a box that was not finite


def _call(result: int, dtype: torch.dtype, x: TableOperands, **options: Any) -> Tensor:
    shape = [t.shape[1] for t in x.taps]
    o = TableOptions(dtype, result, shape, size=[], order=[], bound=[], anchor=[], per=[])
    return TABLES(*x, o._replace(**options))


def _along(
    dot: bool,
    source: Tensor,
    other: Tensor,
    index: Tensor,
    dtype: torch.dtype,
    dim: int,
    size: list[int],
) -> Tensor:
    """One table (*batch, outputs, taps) along `dim`. `other` is its weight, or the cotangent."""
    rank = index.dim() - 2
    batch = list(
        torch.broadcast_shapes(source.shape[:rank], other.shape[:rank], index.shape[:rank])
    )

    def rows(tensor: Tensor) -> Tensor:
        return tensor.expand(*batch, *tensor.shape[rank:]).reshape(
            math.prod(batch), -1, tensor.shape[-1]
        )

    lines, taps = source.movedim(dim, -1), [rows(index)]
    if dot:
        x = TableOperands(
            [rows(lines)], rows(other.movedim(dim, -1)), None, None, taps, [taps[0].to(dtype)], []
        )
        return _call(codes.WEIGHTS, dtype, x).reshape(*batch, *index.shape[-2:])
    operand = rows(lines)
    x = TableOperands(
        [] if size else [operand], operand if size else None, None, None, taps, [rows(other)], []
    )
    out = _call(
        codes.SOURCE if size else codes.VALUES,
        dtype,
        x,
        size=[*operand.shape[:2], *size] if size else [],
    )
    return out.reshape(*batch, *lines.shape[rank:-1], out.shape[-1]).movedim(-1, dim).contiguous()


def _product(
    result: int,
    source: Any,
    values: Any,
    image: Tensor,
    index: Tensor,
    weight: Any,
    *o: Any,
    which: int = 0,
) -> Tensor:
    """Tables (K, D, outputs, taps), in which any index out of range was absent."""
    dtype, bins, grouped, size = o
    axes = list(enumerate(zip(bins, (size or source.shape)[2:], strict=True)))
    taps = [torch.where((t := index[:, d, :m]).ge(0) & t.lt(n), t, -1) for d, (m, n) in axes]
    weights = [] if weight is None else [weight[:, d, :m] for d, (m, _) in axes]
    image = torch.where(image == _NAN_BOX, math.nan, image.double())
    x = TableOperands([] if source is None else [source], values, image, None, taps, weights, [])
    return _call(result, dtype, x, size=size, grouped=grouped, which=which)


def _product_apply(operand: Tensor, *rest: Any) -> Tensor:
    return (
        _product(codes.SOURCE, None, operand, *rest)
        if rest[-1]
        else _product(codes.VALUES, operand, None, *rest)
    )


def _product_dot(
    source: Tensor, values: Tensor, image: Tensor, index: Tensor, *rest: Any
) -> Tensor:
    axes = (
        _product(codes.WEIGHTS, source, values, image, index, *rest, which=d)
        for d in range(index.shape[1])
    )
    return torch.stack(
        [torch.constant_pad_nd(t, [0, 0, 0, index.shape[2] - t.shape[1]]) for t in axes], 1
    )


_AXIS = "ScalarType dtype, int dim, SymInt[] size"
_BINS = "ScalarType dtype, int[] bins, bool grouped, SymInt[] size"
_BOXES = "Tensor image, Tensor index"
_OPERATORS = {
    "table_apply": (
        f"Tensor source, Tensor index, Tensor weight, {_AXIS}",
        lambda s, i, w, *o: _along(False, s, w, i, *o),
    ),
    "table_dot": (
        f"Tensor source, Tensor target, Tensor index, {_AXIS}",
        lambda *args: _along(True, *args),
    ),
    "product_apply": (f"Tensor operand, {_BOXES}, Tensor weight, {_BINS}", _product_apply),
    "product_dot": (
        f"Tensor source, Tensor values, {_BOXES}, Tensor weight, {_BINS}",
        _product_dot,
    ),
    "product_argmax": (
        f"Tensor source, {_BOXES}, {_BINS}",
        lambda s, n, i, *o: _product(codes.PLACES, s, None, n, i, None, *o),
    ),
}
for _name, (_arguments, _body) in _OPERATORS.items():
    library.define(f"{_name}({_arguments}) -> Tensor")
    for _key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
        library.impl(_name, _body, _key)
    traceable(library, _name, f"({_arguments}) -> Tensor")
