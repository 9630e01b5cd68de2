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

from interpol._backends import derived
from interpol._backends.overlap import by_score
from interpol._backends.tables import axis_by_axis, check_values, sum_dtype
from interpol._backends.twin import onnx, overlap, points, prefilter, regions, tables
from interpol._core import boxes, codes, filters
from interpol._core.options import (
    FilterOptions,
    Options,
    Shapes,
    arithmetic_dtype,
    gradient_shapes,
    has_long_sums,
    shape_or_none,
    shapes_of,
)
from interpol._core.tables import (
    TableOperands,
    TableOptions,
    first_of,
    is_separable,
    maxima_at,
    result_shape,
    source_shapes,
)
from interpol._core.types import laid_out, narrowed, real_dtype, widest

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


def _fresh(
    out: Tensor, dtype: torch.dtype, channels_last: bool = False, channel_axis: int = 1
) -> Tensor:
    """A dense tensor that is no view: autograd forbids changing an operator's view in place."""
    return laid_out(narrowed(out, dtype), channels_last, channel_axis).clone()


class Twin:
    name = "torchscript"
    detail = "any device"

    def __init__(self, exporting: bool, scripts: bool = False, standard: bool = False) -> None:
        """With `standard`, a call that matches an ONNX operator becomes that one node."""
        self._exporting, self._scripts, self._standard = exporting, scripts, standard

    def _run(self, function: Callable[..., Any], *args: Any) -> Any:
        if not self._scripts:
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
        real = (
            torch.float32 if coords.is_mps else arithmetic_dtype(o, s, [t.dtype for t in operands])
        )
        return s, None if _is_empty(s) else points.prepare(coords, weight, index, s, o, real)

    def gather(
        self,
        image: Tensor,
        coords: Tensor,
        weight: Tensor | None,
        index: Tensor | None,
        o: Options,
        labels: bool = False,
    ) -> Tensor:
        s, p = self._prepare(o, image, coords, weight, index)
        if p is None:
            return _fresh(image.new_zeros(s.values), o.dtype, o.channels_last, len(s.batch))
        if self._standard and not (labels or o.reduce) and index is None:
            standard = onnx.grid_sample(image, coords, s, o)
            if standard is not None:
                shares = standard if weight is None else standard * weight.unsqueeze(len(s.batch))
                return narrowed(shares, o.dtype)
        out: Tensor = self._run(points.gather, image, p, o, labels, self._budget(image))
        return _fresh(out, o.dtype, True, len(s.batch)) if o.channels_last else out

    def vote(self, image: Tensor, coords: Tensor, index: Tensor | None, o: Options) -> Tensor:
        return self.gather(image, coords, None, index, o, labels=True)

    def scatter(
        self,
        values: Tensor,
        coords: Tensor,
        weight: Tensor | None,
        index: Tensor | None,
        size: list[int],
        o: Options,
    ) -> Tensor:
        s, p = self._prepare(o, size, coords, weight, index, values)
        if p is None:
            return values.new_zeros(size, dtype=o.dtype)
        sums = widest(values) if not self._exporting and has_long_sums(o, s) else p.real
        out: Tensor = self._run(points.scatter, values, p, o, sums, self._budget(values))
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
            _fresh(outs[0].reshape(shapes[0]), coords.dtype),
            _fresh(outs[1].reshape(shapes[1]), (coords if weight is None else weight).dtype),
        )

    def gradients(self, *args: Any) -> tuple[Tensor, ...]:
        return derived.gradients(self, *args)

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
        return _fresh(out.reshape(shape), o.dtype)

    def tables(self, *args: Any) -> Tensor:
        x, o = TableOperands(*args[:-1]), args[-1]
        shape, like = result_shape(x, o), first_of(x)
        if like.is_cpu and not self._exporting:
            check_values(x, o)
        if any(isinstance(n, int) and n == 0 for n in shape):
            out = like.new_zeros(shape)
        elif self._standard and (standard := onnx.tables(x, o)) is not None:
            return narrowed(standard, o.dtype)
        elif not x.boxes:
            out = self._given_tables(x, o)
        elif self._exporting:
            out = boxes.through_tables(self._given_tables, x, o, boxes.largest)
        else:
            out = boxes.by_size(self._given_tables, x, o)
        return _fresh(out, o.dtype, o.channels_last)

    def _given_tables(self, x: TableOperands, o: TableOptions) -> Tensor:
        size, like = source_shapes(x, o)[0], first_of(x)
        real, budget = sum_dtype(x, o, every_sum=not self._exporting), self._budget(like)
        weights, shape = [w.to(real) for w in x.weights], result_shape(x, o)
        if any(
            isinstance(n, int) and n == 0 for n in (*size, *o.shape, *(t.shape[2] for t in x.taps))
        ):
            return like.new_zeros(shape, dtype=o.dtype)
        taps = [t.long() for t in x.taps]
        if is_separable(x, o) and o.result != codes.WEIGHTS:

            def along(lines: Tensor, d: int, dtype: torch.dtype) -> Tensor:
                operands = lines.to(real), taps[d], weights[d]
                if o.result == codes.SOURCE:
                    return narrowed(
                        self._run(tables.adjoint, *operands, size[2 + d], budget), dtype
                    )
                return narrowed(self._run(tables.apply, *operands, budget), dtype)

            return axis_by_axis(along, like, shape, o, real)
        index = (
            torch.arange(size[0], device=like.device) if x.image_index is None else x.image_index
        )
        image = torch.where((index > -1) & (index < size[0]), index, -1).long()
        taps, weights = ([t.expand(image.shape[0], -1, -1) for t in ts] for ts in (taps, weights))
        rest = math.prod(o.shape) if o.grouped else 1, budget
        if o.result == codes.VALUES:
            out = self._run(regions.apply, like.to(real), image, taps, weights, *rest)
        elif o.result == codes.SOURCE:
            out = self._run(regions.adjoint, like.to(real), image, taps, weights, size, *rest)
        elif x.values is not None:
            out = self._run(
                regions.dot, like.to(real), x.values.to(real), image, taps, weights, o.which, *rest
            )
            out = out.sum_to_size(shape)
        else:
            out = self._run(regions.argmax, like.to(real), image, taps, budget)
            out = maxima_at(like, out) if o.result == codes.MAXIMA else out
        return narrowed(out, o.dtype)

    def deform_conv(self, *args: Any) -> Tensor | None:
        """Only as ONNX's operator. The general form is made of gathers."""
        return onnx.deform_conv(*args) if self._standard else None

    def suppress(self, *operands: Any) -> Tensor:
        if self._exporting:
            return onnx.suppress(*operands)
        return by_score(functools.partial(self._run, overlap.keeps), *operands)


BACKEND = Twin(exporting=False, scripts=True)
# Scripting takes seconds, which a few tiny calls do not repay.
UNSCRIPTED = Twin(exporting=False)
EXPORTER, GENERAL_EXPORTER = Twin(exporting=True, standard=True), Twin(exporting=True)
