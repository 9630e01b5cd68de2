"""What the native and CUDA back ends share: planning a call and allocating its results."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from interpol._backends import derived, overlap, tables
from interpol._backends.points import Call, plan_call
from interpol._backends.structs import TYPES, Filter, Overlap, Tables
from interpol._core import codes, filters
from interpol._core.options import FilterOptions, Options, gradient_shapes, locate_images
from interpol._core.tables import TableOperands, TableOptions
from interpol._core.types import dense_strides, laid_out, narrowed, real_dtype

# A planned call. It takes the operator's tensors, or any others of the same layouts and types.
Launch = Callable[..., Tensor]


def _readable(coords: Tensor, call: Call, o: Options) -> Tensor:
    """The kernels read a dense matrix of the arithmetic's type."""
    return coords.to(call.real).contiguous() if o.source >= codes.MATRIX else coords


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
    def run_tables(self, plan: Tables, x: TableOperands, out: Tensor, o: TableOptions) -> None:
        """Runs Tables on one level of a pyramid."""

    @abc.abstractmethod
    def run_suppress(
        self, plan: Overlap, boxes: Tensor, classes: Tensor | None, keep: Tensor
    ) -> None:
        """Clears the entries of `keep` whose boxes are suppressed."""

    def suppress(self, *operands: Any) -> Tensor:
        return overlap.suppress(self.run_suppress, *operands)

    def offsets(self, index: Tensor | None, call: Call, strides: Any) -> Tensor | None:
        """What the kernels take for the index."""
        return None if index is None else locate_images(index, call.shapes, list(strides))

    def gradients(self, *args: Any) -> tuple[Tensor, ...]:
        return derived.gradients(self, *args)

    def prepare(self, target: Tensor) -> None:  # noqa: B027
        """Readies a fresh, contiguous tensor that torch is about to fill."""

    def plan_tables(self, *args: Any) -> Launch:
        return tables.plan(self.run_tables, TableOperands(*args[:-1]), args[-1])

    def _plan_values(
        self,
        kernel: str,
        image: Tensor,
        coords: Tensor,
        weight: Tensor | None,
        index: Tensor | None,
        o: Options,
    ) -> Launch:
        # The kernels that sum or vote write only channels first.
        copies = o.reduce or (o.channels_last and kernel == "vote")
        direct = o._replace(channels_last=False) if copies else o
        call, device, run = plan_call(direct, image, coords, weight, index), image.device, self.run
        shape, rank, strides = call.shapes.values, len(call.shapes.batch), image.stride()
        layout = dense_strides(shape, direct.channels_last, rank)
        dtype, clears = call.real if o.reduce else o.dtype, o.reduce or call.plan is None

        def launch(
            image: Tensor, coords: Tensor, weight: Tensor | None = None, index: Tensor | None = None
        ) -> Tensor:
            out = torch.empty_strided(shape, layout, dtype=dtype, device=device)
            if clears:
                out.zero_()
            if call.plan is not None:
                offsets = self.offsets(index, call, strides)
                run(kernel, call, image, _readable(coords, call, o), weight, offsets, out)
            return laid_out(narrowed(out, o.dtype), o.channels_last, rank) if copies else out

        return launch

    def plan_gather(self, *args: Any) -> Launch:
        return self._plan_values("gather", *args)

    def plan_vote(self, image: Tensor, coords: Tensor, index: Tensor | None, o: Options) -> Launch:
        return self._plan_values("vote", image, coords, None, index, o)

    def vote(self, image: Tensor, coords: Tensor, index: Tensor | None, o: Options) -> Tensor:
        return self.plan_vote(image, coords, index, o)(image, coords, None, index)

    def plan_scatter(
        self,
        values: Tensor,
        coords: Tensor,
        weight: Tensor | None,
        index: Tensor | None,
        size: list[int],
        o: Options,
    ) -> Launch:
        call = plan_call(o, size, coords, weight, index, _flat_derivatives(values, o.nu))

        def launch(
            values: Tensor,
            coords: Tensor,
            weight: Tensor | None = None,
            index: Tensor | None = None,
        ) -> Tensor:
            if call.plan is None or 0 in size:
                return values.new_zeros(size, dtype=o.dtype)
            out = values.new_empty(size, dtype=call.real)
            offsets, values = (
                self.offsets(index, call, out.stride()),
                _flat_derivatives(values, o.nu),
            )
            self.run("scatter", call, out, _readable(coords, call, o), weight, offsets, values)
            return out if o.dtype == call.real else out.to(o.dtype)

        return launch

    def tables(self, *args: Any) -> Tensor:
        return tables.compute(self.run_tables, TableOperands(*args[:-1]), args[-1])

    def gather(self, *args: Any) -> Tensor:
        return self.plan_gather(*args)(*args[:-1])

    def scatter(self, *args: Any) -> Tensor:
        return self.plan_scatter(*args)(*args[:-2])

    def contract(
        self,
        image: Tensor,
        values: Tensor,
        coords: Tensor,
        weight: Tensor | None,
        index: Tensor | None,
        wanted: list[bool],
        o: Options,
        *to_image: Tensor,
    ) -> tuple[Tensor, Tensor]:
        values = _flat_derivatives(values, o.nu)
        call = plan_call(o, image, coords, weight, index, values)
        given, shares = coords.dtype, coords if weight is None else weight
        coords = _readable(coords, call, o)
        shapes = gradient_shapes(o, call.shapes, wanted)
        outs = [coords.new_empty(shapes[0]), shares.new_empty(shapes[1])]
        if call.plan is None or not any(wanted):
            outs = [out.zero_() for out in outs]
        else:
            offsets = self.offsets(index, call, image.stride())
            targets = (out if want else None for out, want in zip(outs, wanted, strict=True))
            self.run("contract", call, image, coords, weight, offsets, values, *targets, *to_image)
        return outs[0] if given == coords.dtype else outs[0].to(given), outs[1]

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


class KernelError(UnavailableError):
    """One kernel cannot run. The back end's others still can."""
