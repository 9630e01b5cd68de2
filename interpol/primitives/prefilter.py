"""The Prefilter primitive. It is linear, and its adjoint is itself with `transpose` flipped."""

import math
from typing import Any

import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.arguments import Number, PerAxis, as_float, check_tensor, per_axis
from interpol._core.options import FilterOptions, Options
from interpol._core.types import default_float, from_parts, real_dtype, real_parts
from interpol._dispatch.primitive import Changes, Dims, Needs, Primitive, batch_first
from interpol.primitives._points_operators import gather


class _Prefilter(Primitive):
    name, record, tensors = "prefilter", FilterOptions, 1
    linear = 1
    schema = (
        "(Tensor samples, ScalarType dtype, int[] order, int[] bound, int[] dims, bool transpose)"
        " -> Tensor"
    )

    def check(self, samples: Tensor, o: FilterOptions) -> None:
        if samples.is_complex() or not o.dtype.is_floating_point:
            raise ValueError(
                f"expected real numbers, got {samples.dtype} for a result of {o.dtype}"
            )

    def fake(self, samples: Tensor, o: FilterOptions) -> Tensor:
        return samples.new_empty(samples.shape, dtype=o.dtype)

    def vmap(self, size: int, dims: Dims, samples: Tensor, o: FilterOptions) -> Any:
        return self(batch_first(samples, dims[0]), o)

    def vjp(
        self, needs: Needs, cotangents: Changes, samples: Any, o: FilterOptions
    ) -> list[Tensor]:
        return [self(cotangents[0], o._replace(transpose=not o.transpose))]

    def jvp(self, tangents: Changes, samples: Any, o: FilterOptions) -> Any:
        return self(tangents[0], o)


_PREFILTER = _Prefilter()


def _prefilter(samples: Tensor, o: FilterOptions) -> Tensor:
    if torch.jit.is_scripting():
        return torch.ops.interpol.prefilter(samples, *o)
    else:
        return _PREFILTER(samples, o)


def _options(
    input: Tensor,
    interpolation: PerAxis,
    bound: PerAxis,
    dims: list[int],
    dtype: torch.dtype | None,
    transpose: bool,
) -> FilterOptions:
    part = real_parts(input)[0]
    if dtype is None:
        dtype = part.dtype if part.is_floating_point() else default_float()
    order = per_axis("interpolation", interpolation, len(dims))
    bounds = per_axis("bound", bound, len(dims))
    return FilterOptions(dtype, order=order, bound=bounds, dims=dims, transpose=transpose)


def _coefficients(name: str, input: Tensor, o: FilterOptions, fill: float, inplace: bool) -> Tensor:
    parts = real_parts(input)
    if inplace and not parts[0].is_floating_point():
        raise TypeError(f"{name}: inplace=True needs a floating-point input, got integers")
    # torch.compile may make the fill a symbol, which math.isfinite does not take.
    if fill != 0 and abs(fill) < math.inf and codes.ZERO in o.bound and not o.transpose:
        # The fill reaches the samples near an edge. Solve for what is left of them.
        size, real = list(input.shape[-len(o.dims) :]), real_dtype([parts[0].dtype, o.dtype])
        zero = input.new_zeros([1], dtype=real)
        plain = Options(
            real, order=o.order, bound=o.bound, lattice=size, fill=fill, source=codes.DISPLACEMENT
        )
        reached = gather(
            zero.expand([1] + size), zero.expand(size + [len(size)]), None, None, plain
        )
        parts = [parts[0] - reached[0]] + parts[1:]
    out = from_parts([_prefilter(part, o) for part in parts])
    return input.copy_(out) if inplace else out


def spline_coeff(
    input: Tensor,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "dct2",
    dim: int = -1,
    inplace: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The coefficients, along one axis, of the spline that passes through the samples.

    ``dtype`` is the real type of the result: by default the input's, or a float for integers.

    >>> 14 * spline_coeff(torch.tensor([1.0, 2.0, 3.0, 4.0]), "cubic")
    tensor([11.0000, 29.0000, 41.0000, 59.0000])
    """
    if not torch.jit.is_scripting() and isinstance(dim, (list, tuple)):
        dim = dim[0]
    check_tensor("spline_coeff", "input", input)
    rank = input.dim()
    if not -rank <= dim < rank:
        raise ValueError(
            f"spline_coeff: dim must be {-rank} to {rank - 1} for this input, got {dim}"
        )
    o = _options(input, interpolation, bound, [dim % rank - rank], dtype, transpose=False)
    return _coefficients("spline_coeff", input, o, 0.0, inplace)


def spline_coeff_nd(
    input: Tensor,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "dct2",
    dim: int | None = None,
    inplace: bool = False,
    fill: Number = 0,
    transpose: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`spline_coeff` along each of the last ``dim`` axes, or along **all** axes if it is None.

    Pulling the result with the same order, bound and ``fill`` returns the samples at whole
    coordinates. ``transpose`` applies the adjoint of the filter, as a push does after pushing.
    """
    check_tensor("spline_coeff_nd", "input", input)
    rank = input.dim()
    ndim = rank if dim is None else dim
    if not 0 <= ndim <= rank:
        raise ValueError(f"spline_coeff_nd: dim counts axes, so must be 0 to {rank}, got {ndim}")
    o = _options(input, interpolation, bound, list(range(-ndim, 0)), dtype, transpose)
    return _coefficients("spline_coeff_nd", input, o, as_float(fill), inplace)
