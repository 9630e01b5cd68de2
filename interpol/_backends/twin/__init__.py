"""The TorchScript back end: the whole engine in plain torch operators, for any device.

It is the twin that the compiled kernels are tested against, their fallback, and what ONNX
export sees.
"""

import functools
import math
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from interpol._backends import filters
from interpol._backends.filters import FilterOptions
from interpol._backends.options import (
    Options,
    Shapes,
    gradient_shapes,
    real_dtype,
    shape_or_none,
    shapes_of,
)
from interpol._backends.overlap import by_score
from interpol._backends.product import ProductOptions, values_shape
from interpol._backends.tables import TableOptions, TableShapes, dot_shapes, narrowed, table_shapes
from interpol._backends.twin import onnx, overlap, points, prefilter, product, tables

# Taps in a chunk: what fits a CPU's cache, and what keeps a GPU busy.
_CPU_BUDGET, _DEVICE_BUDGET = 1 << 20, 1 << 25

_lock = threading.Lock()


@functools.cache
def scripted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Scripts at first use, so that importing is silent and free."""
    with _lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r"`torch\.jit\.script` is")
        try:
            return torch.jit.script(function)
        except Exception:  # A torch without TorchScript runs the same code as Python.
            return function


def _is_empty(s: Shapes) -> bool:
    return any(n == 0 for n in (*s.batch, *s.images, s.channels, *s.points))


def _lines(tensor: Tensor, s: TableShapes, dim: int, real: torch.dtype) -> Tensor:
    """(items, outer, length, inner)."""
    shape = [*s.batch, *tensor.shape[len(s.batch) :]]
    outer, inner = math.prod(shape[len(s.batch) : dim]), math.prod(shape[dim:][1:])
    return tensor.to(real).expand(shape).reshape(math.prod(s.batch), outer, shape[dim], inner)


def _items(table: Tensor, s: TableShapes, dtype: torch.dtype) -> Tensor:
    return table.to(dtype).expand(s.table).reshape(math.prod(s.batch), *s.table[-2:])


def _by_axis(o: ProductOptions, index: Tensor, *others: Tensor) -> list[list[Tensor]]:
    columns = product.used_columns(index, o.bins)
    return [product.by_axis(table, o.bins, columns) for table in (index.long(), *others)]


def _groups(o: ProductOptions) -> int:
    return math.prod(o.bins) if o.grouped else 1


def _fresh(out: Tensor, dtype: torch.dtype) -> Tensor:
    return out.to(dtype).clone(memory_format=torch.contiguous_format)


class Twin:
    name = "torchscript"
    detail = "any device"

    def __init__(self, exporting: bool) -> None:
        self._exporting = exporting

    def _run(self, function: Callable[..., Any], *args: Any) -> Any:
        if self._exporting:
            return function(*args)
        # Profiling and fusing costs seconds for each new shape, and gains nothing here.
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            return scripted(function)(*args)

    def _budget(self, like: Tensor) -> int:
        return 0 if self._exporting else _CPU_BUDGET if like.is_cpu else _DEVICE_BUDGET

    def _prepare(
        self,
        o: Options,
        image: Tensor | list[int],
        coords: Tensor,
        weight: Tensor | None,
        index: Tensor | None,
        values: Tensor | None = None,
    ) -> tuple[Shapes, points.Points | None]:
        size = list(image.shape if isinstance(image, Tensor) else image)
        s = shapes_of(o, size, list(coords.shape), *map(shape_or_none, (weight, index, values)))
        operands = (t for t in (image, coords, weight, values) if isinstance(t, Tensor))
        real = real_dtype([o.dtype, *(t.dtype for t in operands)])
        return s, None if _is_empty(s) else points.prepare(coords, weight, index, s, o, real)

    def gather(
        self, image: Tensor, coords: Tensor, weight: Tensor | None, index: Tensor | None, o: Options
    ) -> Tensor:
        s, p = self._prepare(o, image, coords, weight, index)
        if p is None:
            return image.new_zeros(s.values, dtype=o.dtype)
        labels = not o.dtype.is_floating_point
        out: Tensor = self._run(points.gather, image, p, o, labels, self._budget(image))
        return out

    def gather_into(
        self, out: Tensor, image: Tensor, coords: Tensor, weight: Tensor | None, o: Options
    ) -> None:
        out.copy_(self.gather(image, coords, weight, None, o))

    def vote(self, image: Tensor, coords: Tensor, index: Tensor | None, o: Options) -> Tensor:
        return self.gather(image, coords, None, index, o)

    def scatter(
        self,
        values: Tensor,
        coords: Tensor,
        weight: Tensor | None,
        index: Tensor | None,
        size: list[int],
        o: Options,
    ) -> Tensor:
        _, p = self._prepare(o, size, coords, weight, index, values)
        if p is None:
            return values.new_zeros(size, dtype=o.dtype)
        out: Tensor = self._run(points.scatter, values, p, o, self._budget(values))
        return out

    def contract(
        self,
        image: Tensor,
        values: Tensor,
        coords: Tensor,
        weight: Tensor | None,
        index: Tensor | None,
        wanted: list[bool],
        o: Options,
    ) -> tuple[Tensor, Tensor]:
        s, p = self._prepare(o, image, coords, weight, index, values)
        shapes = gradient_shapes(o, s, wanted)
        if p is None:
            outs = [coords.new_zeros(shape) for shape in shapes]
        else:
            outs = self._run(points.contract, image, values, p, o, wanted, self._budget(image))
        return (
            outs[0].reshape(shapes[0]).to(coords.dtype),
            outs[1].reshape(shapes[1]).to((coords if weight is None else weight).dtype),
        )

    def prefilter(self, source: Tensor, o: FilterOptions) -> Tensor:
        shape, real = list(source.shape), real_dtype([source.dtype, o.dtype])
        out = source.to(real)
        for dim, order, bound in filters.filtered_axes(o, shape):
            n = shape[dim]
            if not isinstance(n, int):  # It is being exported for any length.
                out = prefilter.iterate(out.reshape(shape), dim, order, bound, o.transpose)
                continue
            poles, _, gain, _ = filters.recursion(order, real)
            table = filters.table(n, order, bound, o.transpose, real)
            out = self._run(
                prefilter.filter_lines,
                out.reshape(math.prod(shape[:dim]), n, -1),
                poles,
                gain,
                torch.finfo(real).eps / 8,
                torch.tensor(table, dtype=real, device=source.device),
                filters.end_indices(n, len(poles)),
            )
        return out.reshape(shape).to(o.dtype).clone(memory_format=torch.contiguous_format)

    def fuse(self, *operands: Any) -> None:
        """As for the compiled back ends: there is no faster pass."""

    def product_greatest(self, *operands: Any) -> None:
        """Nor is there a faster way to the maxima than product_argmax."""

    def table_apply(self, source: Tensor, index: Tensor, weight: Tensor, o: TableOptions) -> Tensor:
        s = table_shapes(o, source.shape, index.shape, weight.shape)
        if any(n == 0 for n in s.source + s.target + s.table):
            return source.new_zeros(s.target, dtype=o.dtype)
        real = real_dtype([source.dtype, weight.dtype, o.dtype])
        operands = (
            _lines(source, s, o.dim, real),
            _items(index, s, torch.int64),
            _items(weight, s, real),
        )
        out = self._run(tables.adjoint if o.size else tables.apply, *operands, *o.size)
        return narrowed(out, o.dtype).reshape(s.target).clone(memory_format=torch.contiguous_format)

    def table_dot(self, source: Tensor, target: Tensor, index: Tensor, o: TableOptions) -> Tensor:
        s = dot_shapes(o, source, target, index)
        if any(n == 0 for n in s.source + s.target + s.table):
            return source.new_zeros(s.table, dtype=o.dtype)
        real = real_dtype([source.dtype, target.dtype, o.dtype])
        lines = (_lines(t, s, o.dim, real) for t in (source, target))
        out: Tensor = self._run(tables.dot, *lines, _items(index, s, torch.int64))
        return out.to(o.dtype).reshape(s.table)

    def product_apply(
        self, operand: Tensor, image: Tensor, index: Tensor, weight: Tensor, o: ProductOptions
    ) -> Tensor:
        values = operand if o.size else None
        shape = values_shape(o, o.size or operand.shape, image, index, weight, values)
        if any(isinstance(n, int) and n == 0 for n in shape):
            return operand.new_zeros(o.size or shape, dtype=o.dtype)
        real = real_dtype([operand.dtype, weight.dtype, o.dtype])
        operands = operand.to(real), image.long(), *_by_axis(o, index, weight.to(real))
        rest = _groups(o), self._budget(operand)
        if o.size:
            return _fresh(self._run(product.adjoint, *operands, o.size, *rest), o.dtype)
        return _fresh(self._run(product.apply, *operands, *rest), o.dtype)

    def product_dot(
        self,
        source: Tensor,
        values: Tensor,
        image: Tensor,
        index: Tensor,
        weight: Tensor,
        o: ProductOptions,
    ) -> Tensor:
        out = source.new_zeros([*index.shape[:3], index.shape[3] + 1], dtype=o.dtype)
        if 0 not in values_shape(o, source.shape, image, index, weight, values):
            real = real_dtype([source.dtype, values.dtype, weight.dtype, o.dtype])
            every = torch.arange(index.shape[3], device=index.device).expand_as(index[:1])
            *tables, columns = _by_axis(o, index, weight.to(real), every)
            operands = source.to(real), values.to(real), image.long(), *tables
            sums = self._run(product.dot, *operands, _groups(o), self._budget(source))
            for d, n in enumerate(o.bins):
                out[:, d, :n, columns[d][0, 0]] = sums[d].to(o.dtype)
        return _fresh(out[..., :-1], o.dtype)

    def product_argmax(
        self, source: Tensor, image: Tensor, index: Tensor, o: ProductOptions
    ) -> Tensor:
        shape = values_shape(o, source.shape, image, index)
        if any(isinstance(n, int) and n == 0 for n in shape):
            return source.new_zeros(shape, dtype=torch.int64)
        operands = source.to(real_dtype([source.dtype])), image.long(), *_by_axis(o, index)
        out = self._run(product.argmax, *operands, self._budget(source))
        return _fresh(out, torch.int64)

    def suppress(self, *operands: Any) -> Tensor:
        if self._exporting:
            return onnx.suppress(*operands)
        return by_score(functools.partial(self._run, overlap.keeps), *operands)


BACKEND = Twin(exporting=False)
EXPORTER = Twin(exporting=True)
