"""The options and shapes of the product form of Tables, and how the kernels are given it."""

import ctypes
import enum
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from interpol._backends.options import real_dtype
from interpol._backends.plan import TYPES, TooManyAxesError, fields


class ProductOptions(NamedTuple):
    """The trailing arguments of the product ops. Stored models hold them, so only append."""

    dtype: torch.dtype  # of the result
    bins: list[int]  # how many rows of each axis's table are used
    grouped: bool  # bin b of channel c reads channel c * prod(bins) + b
    size: list[int]  # empty, or for the adjoint the whole shape of the source


class Mode(enum.IntEnum):
    """As in cuda/host/schedule.h."""

    GATHER, MAXIMUM, ADJOINT, GRADIENT, GREATEST = range(5)


class Product(ctypes.Structure):
    """As in cuda/common/product.h."""

    _fields_ = (
        fields(ctypes.c_int64, "boxes images channels ndim rows taps")
        + fields(ctypes.c_int64 * 3, "size bins stride")
        + fields(ctypes.c_int64, "image_stride channel_stride bin_stride pixels all_bins")
        + fields(ctypes.c_int, "source_type values_type")
        + fields(ctypes.c_int64, "real")
    )


class Buffers(NamedTuple):
    """As ProductBuffers in cuda/common/product.h."""

    source: Tensor
    values: Tensor
    image: Tensor
    taps: Tensor
    weight: Tensor | None
    kept: Tensor
    counts: Tensor
    grad_weight: Tensor | None


def values_shape(
    o: ProductOptions,
    source: Sequence[int],
    image: Tensor,
    index: Tensor,
    weight: Tensor | None = None,
    values: Tensor | None = None,
) -> list[int]:
    """Checks the operands' shapes. The kernels rely on this for the safety of their reads.

    source         (N, C, *size), or (N, C * prod(bins), *size) if grouped
    image          (K,)
    index, weight  (K, D, rows, taps), with rows >= max(bins)
    values         (K, C, *bins)
    """
    ndim, table = len(o.bins), list(index.shape)
    if len(source) != ndim + 2 or not ndim or any(n <= 0 for n in [*source[2:], *o.bins]):
        raise ValueError(f"bins {o.bins} do not suit a source of shape {list(source)}")
    if len(table) != 4 or table[1] != ndim or table[2] < max(o.bins):
        raise ValueError(f"bins {o.bins} need tables (K, {ndim}, rows, taps), got shape {table}")
    groups = math.prod(o.bins) if o.grouped else 1
    if source[1] % groups:
        raise ValueError(f"{source[1]} channels do not divide among bins {o.bins}")
    shape = [table[0], source[1] // groups, *o.bins]
    operands = ("image", image, table[:1]), ("weight", weight, table), ("values", values, shape)
    for name, tensor, wanted in operands:
        if tensor is not None and list(tensor.shape) != wanted:
            raise ValueError(f"expected {name} of shape {wanted}, got {list(tensor.shape)}")
    return shape


_Run = Callable[[Mode, Product, Buffers], None]


def _launch(
    run: _Run,
    mode: Mode,
    o: ProductOptions,
    real: torch.dtype,
    source: Tensor,
    values: Tensor,
    image: Tensor,
    index: Tensor,
    weight: Tensor | None,
    grad_weight: Tensor | None = None,
) -> None:
    images, _, *size = source.shape
    image_stride, channel_stride, *stride = source.stride()
    boxes, ndim, rows, taps = index.shape
    pixels, bins = math.prod(size), math.prod(o.bins)
    if ndim not in (2, 3) or max(pixels, taps) >= 1 << 31:
        raise TooManyAxesError
    plan = Product(
        *(boxes, images, values.shape[1], ndim, rows, taps),
        *(tuple(size), tuple(o.bins), tuple(stride), image_stride),
        *((channel_stride * bins, channel_stride) if o.grouped else (channel_stride, 0)),
        *(pixels, bins, TYPES[source.dtype], TYPES[values.dtype], TYPES[real]),
    )
    buffers = Buffers(
        source,
        values,
        image.long().contiguous(),
        index.long().contiguous(),
        None if weight is None else weight.to(real).contiguous(),
        index.new_empty((*index.shape, 2), dtype=real),
        index.new_empty(index.shape[:3], dtype=torch.int32),
        grad_weight,
    )
    run(mode, plan, buffers)


def _stored(dtype: torch.dtype, real: torch.dtype) -> torch.dtype:
    """The kernels convert only to and from float32."""
    return dtype if real == torch.float32 else real


def apply(
    run: _Run, operand: Tensor, image: Tensor, index: Tensor, weight: Tensor, o: ProductOptions
) -> Tensor:
    real = real_dtype([operand.dtype, weight.dtype, o.dtype])
    operand = operand.to(_stored(operand.dtype, real))
    if o.size:
        if 0 in values_shape(o, o.size, image, index, weight, operand) or 0 in o.size:
            return operand.new_zeros(o.size, dtype=o.dtype)
        out = operand.new_empty(o.size, dtype=real)
        _launch(run, Mode.ADJOINT, o, real, out, operand.contiguous(), image, index, weight)
    else:
        shape = values_shape(o, operand.shape, image, index, weight)
        out = operand.new_empty(shape, dtype=_stored(o.dtype, real))
        if out.numel():
            _launch(run, Mode.GATHER, o, real, operand, out, image, index, weight)
    return out.to(o.dtype)


def dot(
    run: _Run,
    source: Tensor,
    values: Tensor,
    image: Tensor,
    index: Tensor,
    weight: Tensor,
    o: ProductOptions,
) -> Tensor:
    real = real_dtype([source.dtype, values.dtype, weight.dtype, o.dtype])
    out = source.new_zeros(index.shape, dtype=real)
    if 0 not in values_shape(o, source.shape, image, index, weight, values):
        # The kernels go across channels, and read each sample several times.
        reads = values.numel() * index.shape[3] ** len(o.bins)
        if not o.grouped and source.shape[1] >= 8 and reads > source.numel():
            source = source.movedim(1, -1).contiguous().movedim(-1, 1)
        values = values.to(real).contiguous()
        _launch(run, Mode.GRADIENT, o, real, source.to(real), values, image, index, weight, out)
    return out.to(o.dtype)


def maxima(
    run: _Run, mode: Mode, source: Tensor, image: Tensor, index: Tensor, o: ProductOptions
) -> Tensor:
    dtype = torch.int64 if mode == Mode.MAXIMUM else source.dtype
    out = source.new_empty(values_shape(o, source.shape, image, index), dtype=dtype)
    if out.numel():
        _launch(run, mode, o, real_dtype([source.dtype]), source, out, image, index, None)
    return out
