"""What the native and CUDA back ends share: planning a call and allocating its results."""

import abc
import contextvars
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from interpol._backends import codes, filters, overlap, product, tables
from interpol._backends.filters import Filter, FilterOptions
from interpol._backends.fused import Pass
from interpol._backends.options import Options, gradient_shapes, locate_images, real_dtype
from interpol._backends.plan import TYPES, Call, contiguous_strides, plan_call


class Launch(NamedTuple):
    """A kernel that ran, and that `again` runs on other tensors of the same layouts."""

    operands: tuple[Tensor | None, ...]
    result: Tensor | None
    again: Callable[[Tensor, Tensor, Tensor], None] | None  # (input, coordinates, result)


# Where to note the kernels that run, for _engine/shortcut.py.
launches = contextvars.ContextVar[list[Launch] | None]("interpol.launches", default=None)


def _arithmetic_matrix(o: Options, coords: Tensor, *others: Tensor | None) -> Tensor:
    """The kernels read a matrix in the type of their arithmetic."""
    return coords.to(real_dtype([o.dtype, *(t.dtype for t in (coords, *others) if t is not None)]))


def _flat_derivatives(values: Tensor, nu: int) -> Tensor:
    """The kernels step through all the derivative axes with one stride."""
    return values.contiguous() if nu > 1 else values


@functools.lru_cache(maxsize=256)
def _plan_filter(
    shape: torch.Size, axis: tuple[int, int, int], transpose: bool, real: torch.dtype
) -> tuple[Filter, Tensor]:
    dim, order, bound = axis
    n, inner = shape[dim], math.prod(shape[dim:][1:])
    poles, feedback, gain, _ = filters.recursion(order, real)
    table = torch.tensor(filters.table(n, order, bound, transpose, real), dtype=real, device="cpu")
    sizes = math.prod(shape[:dim]), n, inner, len(poles), len(table)
    return Filter(*sizes, TYPES[real], gain, tuple(feedback)), table


class Compiled(abc.ABC):
    """A back end built from cuda/common. A subclass only runs the kernels."""

    name: str

    @abc.abstractmethod
    def run(self, kernel: str, call: Call, *buffers: Tensor | None) -> None:
        """Runs a Points kernel on tensors given in the order of `Buffers` in plan.h."""

    @abc.abstractmethod
    def run_filter(self, plan: Filter, table: Tensor, source: Tensor, target: Tensor) -> None:
        """Filters one axis. The table is on the CPU, and the target may be the source."""

    @abc.abstractmethod
    def run_table(self, kernel: str, plan: tables.Table, *buffers: Tensor | None) -> None:
        """Runs a Tables kernel on tensors given in the order of `TableBuffers` in table.h."""

    @abc.abstractmethod
    def run_product(self, mode: product.Mode, plan: product.Product, b: product.Buffers) -> None:
        """Runs a kernel of the product form of Tables."""

    @abc.abstractmethod
    def run_suppress(
        self, plan: overlap.Overlap, boxes: Tensor, classes: Tensor | None, keep: Tensor
    ) -> None:
        """Clears the entries of `keep` whose boxes are suppressed."""

    def product_apply(self, *operands: Any) -> Tensor:
        return product.apply(self.run_product, *operands)

    def product_dot(self, *operands: Any) -> Tensor:
        return product.dot(self.run_product, *operands)

    def product_argmax(self, *operands: Any) -> Tensor:
        return product.maxima(self.run_product, product.Mode.MAXIMUM, *operands)

    def product_greatest(self, *operands: Any) -> Tensor | None:
        """What product_argmax points at, or -inf, if the back end finds that faster by itself."""
        return None

    def suppress(self, *operands: Any) -> Tensor:
        return overlap.suppress(self.run_suppress, *operands)

    def prepare(self, target: Tensor) -> None:  # noqa: B027
        """Readies a fresh, contiguous tensor that torch is about to fill."""

    def fuse(self, *operands: Any) -> Pass | None:
        """One pass that equals table_apply along several axes, if the back end has a faster one."""
        return None

    def table_apply(self, *operands: Any) -> Tensor:
        return tables.apply(self.run_table, *operands)

    def table_dot(self, *operands: Any) -> Tensor:
        return tables.dot(self.run_table, *operands)

    def _launch(self, kernel: str, call: Call, *buffers: Tensor | None) -> None:
        self.run(kernel, call, *buffers)
        if (record := launches.get()) is not None:
            record.append(self._repeatable(kernel, call, *buffers))

    def _repeatable(self, kernel: str, call: Call, *buffers: Tensor | None) -> Launch:
        image, coords, weight, offsets, values, *gradients = buffers
        run, sums = self.run, call.plan is not None and call.plan.reduce
        if weight is not None or offsets is not None or gradients or sums:
            return Launch((), None, None)
        if kernel == "scatter":
            return Launch(
                (values, coords), image, lambda v, x, out: run(kernel, call, out, x, None, None, v)
            )
        return Launch(
            (image, coords), values, lambda v, x, out: run(kernel, call, v, x, None, None, out)
        )

    def _sample(
        self,
        kernel: str,
        image: Tensor,
        coords: Tensor,
        weight: Tensor | None,
        index: Tensor | None,
        o: Options,
    ) -> Tensor:
        if o.source == codes.MATRIX:
            coords = _arithmetic_matrix(o, coords, image, weight)
        call = plan_call(o, image, coords, weight, index)
        if call.plan is None:
            return image.new_zeros(call.shapes.values, dtype=o.dtype)
        if o.reduce:
            out = image.new_zeros(call.shapes.values, dtype=call.real)
        else:
            out = image.new_empty(call.shapes.values, dtype=o.dtype)
        offsets = None if index is None else locate_images(index, call.shapes, list(image.stride()))
        self._launch(kernel, call, image, coords, weight, offsets, out)
        return out.to(o.dtype) if o.reduce else out

    def gather(
        self, image: Tensor, coords: Tensor, weight: Tensor | None, index: Tensor | None, o: Options
    ) -> Tensor:
        return self._sample("gather", image, coords, weight, index, o)

    def vote(self, image: Tensor, coords: Tensor, index: Tensor | None, o: Options) -> Tensor:
        return self._sample("vote", image, coords, None, index, o)

    def scatter(
        self,
        values: Tensor,
        coords: Tensor,
        weight: Tensor | None,
        index: Tensor | None,
        size: list[int],
        o: Options,
    ) -> Tensor:
        if o.source == codes.MATRIX:
            coords = _arithmetic_matrix(o, coords, values, weight)
        values = _flat_derivatives(values, o.nu)
        call = plan_call(o, size, coords, weight, index, values)
        if call.plan is None or 0 in size:
            return values.new_zeros(size, dtype=o.dtype)
        out = values.new_empty(size, dtype=call.real)
        offsets = None
        if index is not None:
            offsets = locate_images(index, call.shapes, contiguous_strides(size))
        self._launch("scatter", call, out, coords, weight, offsets, values)
        return out if o.dtype == call.real else out.to(o.dtype)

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
        given = coords.dtype
        if o.source == codes.MATRIX:
            coords = _arithmetic_matrix(o, coords, image, values, weight)
        values = _flat_derivatives(values, o.nu)
        call = plan_call(o, image, coords, weight, index, values)
        shapes = gradient_shapes(o, call.shapes, wanted)
        like = coords, coords if weight is None else weight
        outs = [t.new_empty(shape) for t, shape in zip(like, shapes, strict=True)]
        if call.plan is None or not any(wanted):
            outs = [out.zero_() for out in outs]
        else:
            strides = list(image.stride())
            offsets = None if index is None else locate_images(index, call.shapes, strides)
            targets = (out if want else None for out, want in zip(outs, wanted, strict=True))
            self._launch("contract", call, image, coords, weight, offsets, values, *targets)
        return outs[0].to(given), outs[1].to(given if weight is None else weight.dtype)

    def prefilter(self, source: Tensor, o: FilterOptions) -> Tensor:
        axes = filters.filtered_axes(o, list(source.shape))
        real = real_dtype([source.dtype, o.dtype])
        target = source.new_empty(source.shape, dtype=real if axes else o.dtype)
        if not (axes and source.dtype == real and source.is_contiguous()):
            self.prepare(target)
            source = target.copy_(source)
        for axis in axes:
            self.run_filter(*_plan_filter(source.shape, axis, o.transpose, real), source, target)
            source = target
        return target.to(o.dtype)


class UnavailableError(RuntimeError):
    """A back end cannot run here. The message says why, and how to mend it."""
