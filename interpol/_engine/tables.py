"""The Tables primitive, along one axis.

    table_apply[..., j, ...] = sum over t of weight[j, t] * source[..., index[j, t], ...]

It is bilinear in source and weight. Its adjoint in the source is itself with `size` given, and
table_dot is its adjoint in the weight.
"""

from typing import Any

import torch
from torch import Tensor

from interpol._backends.tables import STORAGE, TableOptions, dot_shapes, table_shapes
from interpol._engine.primitive import Primitive, batch_first, total

_OPTIONS = "ScalarType dtype, int dim, SymInt[] size"


def _check(index: Tensor, o: TableOptions, source: Tensor, other: Tensor) -> None:
    if not source.device == other.device == index.device:
        raise ValueError(
            f"the tables are on {index.device} and {other.device}, not {source.device}"
        )
    if not all(dtype in STORAGE for dtype in (source.dtype, other.dtype, o.dtype)):
        raise TypeError(f"expected floats or uint8, got {source.dtype}, {other.dtype}, {o.dtype}")
    if index.is_floating_point() or index.is_complex():
        raise TypeError(f"a table's index must hold integers, got {index.dtype}")
    if index.is_cpu and index.numel() and -source.dim() <= o.dim < 0:
        size = o.size[0] if o.size else source.shape[o.dim]
        least, most = map(int, index.aminmax())
        if least < -1 or most >= size:
            raise IndexError(
                f"a table's index must be 0 to {size - 1}, or -1 for no tap, "
                f"got {least if least < -1 else most}"
            )


def _along(o: TableOptions, result: Tensor, adjoint: bool) -> TableOptions:
    """The options that give a tensor like `result`."""
    return TableOptions(result.dtype, o.dim, [result.shape[o.dim]] if adjoint else [])


class _Bilinear(Primitive):
    record, tensors = TableOptions, 3

    def vmap(self, size: int, dims: Any, *args: Any) -> Any:
        return self(*map(batch_first, args[:3], dims), args[3])

    def jvp(self, tangents: Any, *args: Any) -> Any:
        changed = [(*args[:i], t, *args[i + 1 :]) for i, t in enumerate(tangents) if t is not None]
        return total([self(*operands) for operands in changed])


class _Apply(_Bilinear):
    name = "table_apply"
    schema = f"(Tensor source, Tensor index, Tensor weight, {_OPTIONS}) -> Tensor"

    def check(self, source: Tensor, index: Tensor, weight: Tensor, o: TableOptions) -> None:
        _check(index, o, source, weight)

    def fake(self, source: Tensor, index: Tensor, weight: Tensor, o: TableOptions) -> Tensor:
        shape = table_shapes(o, source.shape, index.shape, weight.shape).target
        return source.new_empty(shape, dtype=o.dtype)

    def vjp(self, needs: Any, cotangents: Any, *args: Any) -> list[Tensor | None]:
        (cotangent,), (source, index, weight, o) = cotangents, args
        grads: list[Tensor | None] = [None] * 3
        if needs[0]:
            grads[0] = self(cotangent, index, weight, _along(o, source, not o.size))
        if needs[2]:
            pair = (cotangent, source) if o.size else (source, cotangent)
            grads[2] = _DOT(*pair, index, TableOptions(weight.dtype, o.dim, []))
        return grads


class _Dot(_Bilinear):
    name = "table_dot"
    schema = f"(Tensor source, Tensor target, Tensor index, {_OPTIONS}) -> Tensor"

    def check(self, source: Tensor, target: Tensor, index: Tensor, o: TableOptions) -> None:
        _check(index, o, source, target)

    def fake(self, source: Tensor, target: Tensor, index: Tensor, o: TableOptions) -> Tensor:
        return source.new_empty(dot_shapes(o, source, target, index).table, dtype=o.dtype)

    def vjp(self, needs: Any, cotangents: Any, *args: Any) -> list[Tensor | None]:
        (weight,), (source, target, index, o) = cotangents, args
        return [
            _APPLY(target, index, weight, _along(o, source, True)) if needs[0] else None,
            _APPLY(source, index, weight, _along(o, target, False)) if needs[1] else None,
            None,
        ]


_APPLY, _DOT = _Apply(), _Dot()


def table_apply(source: Tensor, index: Tensor, weight: Tensor, o: TableOptions) -> Tensor:
    if torch.jit.is_scripting():
        return torch.ops.interpol.table_apply(source, index, weight, *o)
    else:
        return _APPLY(source, index, weight, o)
