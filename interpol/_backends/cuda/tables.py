"""Chooses the kernels of Tables. See cuda/device/tables.cu."""

import ctypes
import math
from collections.abc import Callable

import torch
from torch import Tensor

from interpol._backends.cuda.launcher import BUSY, WARP, Launcher, index_type
from interpol._backends.cuda.sources import C_TYPES, Kernel, number_type, template
from interpol._backends.cuda.sums import add_in_fixed_point, fixed_point
from interpol._backends.structs import Tables, TooManyAxesError, fields
from interpol._backends.tables import LONG_SUM, axis_by_axis, sum_dtype
from interpol._core import boxes, codes
from interpol._core.tables import TableOperands, TableOptions, is_separable, result_shape
from interpol._core.taps import degree_of
from interpol._core.types import laid_out, narrowed

# Channels that share the cost of finding an output's taps.
_WIDTH = 4
# An output with more taps than this is faster axis by axis.
_MOST_TAPS = 64
_TAPS_IN_REGISTERS, _OUTPUTS_A_THREAD = 16, 32
# No launch that ends adds more terms than this.
_MOST_TERMS = 1 << 50
_TABLES = "taps0 taps1 taps2 weights0 weights1 weights2"


class TablesParams(ctypes.Structure):
    _fields_ = (
        fields(Tables, "plan")
        + fields(ctypes.c_void_p, f"source values gradient index level start step {_TABLES} sums")
        + fields(ctypes.c_double * 3, "shared_start shared_step")
        + fields(ctypes.c_int, "bits measuring lines planes")
    )


def goes_by_axes(x: TableOperands, o: TableOptions) -> bool:
    """Whether a pass for each axis is needed, or is faster, or keeps an adjoint's sums short."""
    shared = all(t.dim() < 2 or len(t) == 1 for t in (*x.taps, *x.weights, *x.boxes))
    if not (is_separable(x, o) and shared and o.result != codes.WEIGHTS) or 0 in result_shape(x, o):
        return False
    if len(o.shape) == 1 or 0 in (x.values if x.values is not None else x.sources[0]).shape:
        return o.fixed_point and bool(x.boxes)
    taps = [t.shape[2] for t in x.taps] or [
        min(k, 3 if k == codes.KEYS else k) + 1 for k in o.order
    ]
    crowded = o.result == codes.SOURCE and math.prod(o.shape) > LONG_SUM * math.prod(o.size[2:])
    return (
        len(o.shape) > 3
        or o.filter > codes.POINT
        or math.prod(taps) > _MOST_TAPS
        or crowded
        or o.fixed_point
    )


def by_axes(tables: Callable[..., Tensor], x: TableOperands, o: TableOptions) -> Tensor:
    if o.fixed_point and x.boxes:  # Rounding the weights takes their maximum, and so whole tables.
        out = boxes.through_tables(lambda x, o: tables(*x, o), x, o, lambda _, bound: bound)
        return laid_out(out, o.channels_last)
    adjoint = o.result == codes.SOURCE

    def along(lines: Tensor, d: int, dtype: torch.dtype) -> Tensor:
        lines, one = lines.flatten(0, 1).mT, slice(d, d + 1)
        operands = x._replace(
            taps=x.taps[one], weights=x.weights[one], boxes=[t[..., one] for t in x.boxes]
        )
        operands = (
            operands._replace(values=lines) if adjoint else operands._replace(sources=[lines])
        )
        lists = {
            name: getattr(o, name)[one] for name in ("shape", "order", "bound", "anchor", "per")
        }
        size = [*lines.shape[:2], o.size[2 + d]] if adjoint else []
        return tables(*operands, o._replace(dtype=dtype, size=size, channels_last=True, **lists)).mT

    operand = x.sources[0] if x.values is None else x.values
    out = axis_by_axis(along, operand, result_shape(x, o), o, sum_dtype(x, o))
    return laid_out(out, o.channels_last).clone()


def _is_plain_resize(p: Tables, x: TableOperands) -> bool:
    """Whether the call suits `tables_resize`, which keeps an output's taps in registers."""
    orders = {axis.order for axis in p.axis[: p.ndim]}
    if (
        p.filter != codes.POINT
        or p.tables > 1
        or not x.sources
        or x.level is not None
        or len(orders) > 1
    ):
        return False
    even = p.rows == 1 or p.channels == 1 or p.image_stride == p.channels * p.channel_stride
    few = (degree_of(*orders) + 1) ** p.ndim <= _TAPS_IN_REGISTERS
    return (
        even and few and x.image_index is None and not (p.channels_last or p.bin_stride or p.lost)
    )


def run(launcher: Launcher, p: Tables, x: TableOperands, out: Tensor) -> None:
    if p.ndim > 3:
        raise TooManyAxesError
    adjoint, params, axes = p.result == codes.SOURCE, TablesParams(p), p.axis[: p.ndim]
    source, values = out if adjoint else x.sources[p.level], out if x.values is None else x.values
    tensors = {"source": source, "values": values, "index": x.image_index, "level": x.level}
    for name, tables in ("taps", x.taps), ("weights", x.weights):
        tensors |= {f"{name}{d}": table for d, table in enumerate(tables)}
    for name, box in zip(("start", "step"), x.boxes, strict=False):
        if (
            box.is_cpu and box.dim() == 1
        ):  # It travels in the struct, so that nothing waits for a copy.
            setattr(params, f"shared_{name}", tuple(box.tolist()))
        else:
            tensors[name] = box
    span = sum((n - 1) * step for n, step in zip(source.shape, source.stride(), strict=True))
    width = _WIDTH if p.channels >= _WIDTH and p.result <= codes.SOURCE else 1
    lengths = [a.taps or (a.size // a.outputs if p.filter > codes.POINT else 1) for a in axes]
    real = C_TYPES[p.real]
    spec = template(
        "TableSpec",
        "double" if max(lengths) > LONG_SUM and not adjoint else real,
        real,
        C_TYPES[p.geometry_type] if x.boxes else real,
        index_type(max(span, values.numel())),
        number_type(p.source_type),
        C_TYPES[p.values_type] if p.result == codes.PLACES else number_type(p.values_type),
        p.ndim,
        p.filter,
        hex(sum(axis.order << 4 * d for d, axis in enumerate(axes))),
        width,
    )

    def launch(entry: str, threads: int, *arguments: str | int, **more: Tensor) -> None:
        kernel = Kernel("tables.cu", entry, (spec, *arguments), TablesParams)
        launcher.launch(kernel, threads, params, **tensors, **more)

    threads = p.rows * p.bins * -(-p.channels // width)
    if p.result == codes.VALUES and _is_plain_resize(p, x):
        planes, columns = p.rows * p.channels, axes[-1].outputs
        work = min(max(planes * p.bins // BUSY, 1), _OUTPUTS_A_THREAD)
        params.planes = min(planes, max(work, 4))
        params.lines = max(work // params.planes, 1)
        runs = -(-p.bins // columns // params.lines) * -(-planes // params.planes)
        launch("tables_resize", columns * runs)
    elif p.result == codes.VALUES:
        launch("tables_sum", threads)
    elif p.result == codes.WEIGHTS:
        launch(
            "tables_gradient", out.numel() * WARP, p.weights_axis, len(out) < p.rows, gradient=out
        )
    elif not adjoint:
        launch("tables_maximum", threads, p.result == codes.PLACES)
    else:
        # Atomics add in the type of the arithmetic.
        narrow = p.source_type != p.real
        tensors["source"] = target = (
            torch.zeros_like(out, dtype=torch.float32) if narrow else out.zero_()
        )
        if torch.are_deterministic_algorithms_enabled():
            taps = math.prod(a.taps or 16 * a.size + 65536 for a in axes)
            fixed = fixed_point(min(p.rows * p.bins * taps, _MOST_TERMS), target.dtype)

            def add(sums: Tensor, measuring: bool) -> None:
                params.bits, params.measuring = fixed.bits, measuring
                launch("tables_adjoint", threads, fixed.limbs, sums=sums)

            add_in_fixed_point(launcher, fixed, target, add)
        else:
            launch("tables_adjoint", threads, 0)
        if narrow:
            out.copy_(narrowed(target, out.dtype))
