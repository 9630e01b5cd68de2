"""Resampling axis by axis with Tables, and the tables of a spline."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from interpol import _backends
from interpol._backends import codes
from interpol._backends.compiled import Launch, launches
from interpol._backends.fused import Pass
from interpol._backends.options import Options, real_dtype
from interpol._backends.tables import TableOptions
from interpol._backends.taps import axis_taps, fold_taps, past_window, tap_weights
from interpol._engine.internals import binding
from interpol._engine.tables import table_apply


class Table(NamedTuple):
    taps: Tensor  # (rows, taps) indices
    weight: Tensor


class SplineTable(NamedTuple):
    table: Table
    beyond: Tensor  # (rows,) the weight of the taps beyond a zero bound
    outside: Tensor  # (rows,) whether the point does not count


def _pass_order(
    source: Tensor, tables: list[Table], dims: list[int], sizes: list[int]
) -> list[int]:
    """Axes that shrink go first and from the outside in, so the slow, innermost pass is small."""
    backwards = list(range(len(dims) - 1, -1, -1))
    if not torch.jit.is_scripting() and torch.compiler.is_compiling():
        return backwards  # Comparing symbolic sizes would tie the program to the outcome.
    first: list[int] = []
    last: list[int] = []
    for d in backwards:
        if (sizes[d] if len(sizes) > 0 else tables[d].taps.shape[-2]) < source.shape[dims[d]]:
            first.insert(0, d)
        else:
            last.append(d)
    return first + last


# A table with more rows than the first is large: only the last is kept, up to the second.
SMALL_ROWS, _LARGE_ROWS = 1 << 14, 1 << 20


def _run_pass(source: Tensor, fused: Pass, dtype: torch.dtype) -> Tensor:
    out = source.new_empty(fused.shape, dtype=dtype)
    fused.into(source, out)
    if (record := launches.get()) is not None:
        # A remembered launch keeps its tables alive.
        small = sum(table.numel() for table in fused.tables) <= SMALL_ROWS
        again = (lambda x, _, out: fused.into(x, out)) if small else None
        record.append(Launch((source, source), out, again))
    return out


class _OnePass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: Tensor, fused: Pass, *rest: Any) -> Tensor:
        tables, ctx.dims, sizes, dtype = rest
        ctx.save_for_backward(*(t for table in tables for t in table))
        ctx.sizes = [] if sizes else [source.shape[d] for d in ctx.dims]
        ctx.dtype, ctx.backend = source.dtype, _backends.chosen.get()
        ctx.grows = math.prod(fused.shape) > source.numel()
        return _run_pass(source, fused, dtype)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors  # A checkpoint gives them only once.
        tables = list(map(Table, saved[::2], saved[1::2]))
        # Between channels first and last, reorder the smaller of the cotangent and the gradient.
        dims, move = ctx.dims, (0, 0)
        if ctx.grows and cotangent.dim() > len(dims) and not cotangent.is_contiguous():
            if dims[-1] == -2 and cotangent.movedim(-1, dims[0]).is_contiguous():
                dims, move = [d + 1 for d in dims], (-1, dims[0])
            elif dims[-1] == -1 and cotangent.movedim(dims[0] - 1, -1).is_contiguous():
                dims, move = [d - 1 for d in dims], (dims[0] - 1, -1)
        with _backends.choosing(ctx.backend):
            grad = apply_axes(cotangent.movedim(*move), tables, dims, ctx.sizes, ctx.dtype)
        return grad.movedim(*move[::-1]).contiguous(), None, None, None, None, None


@binding.opaque
def _in_few_passes(source: Tensor, *args: Any) -> Tensor | None:
    """A plain eager call may fuse its axes. Any other is a table_apply for each."""
    tables, dims, sizes, dtype, between = args
    parts = [t for table in tables for t in table]
    if binding.needs_dispatcher((source, *parts)) or not (
        source.is_cpu and all(t.is_cpu and not t.requires_grad for t in parts)
    ):
        return None
    fused = _backends.run("fuse", source, tables, dims, sizes, dtype)
    if fused is not None:
        if source.requires_grad and torch.is_grad_enabled() and dtype.is_floating_point:
            return _OnePass.apply(source, fused, tables, dims, sizes, dtype)
        return _run_pass(source, fused, dtype)
    if len(dims) < 2 or any(table.taps.dim() != 2 for table in tables):
        return None
    # The first axis goes alone: before the others or after, whichever leaves less between.
    growth = [
        (sizes[d] if sizes else len(tables[d].taps)) / max(source.shape[dim], 1)
        for d, dim in enumerate(dims)
    ]
    steps = [slice(1), slice(1, None)][:: 1 if growth[0] < math.prod(growth[1:]) else -1]
    for step, kind in zip(steps, (between, dtype), strict=True):
        source = _apply_real(source, tables[step], dims[step], sizes[step], kind, between)
    return source


def _apply_real(
    source: Tensor,
    tables: list[Table],
    dims: list[int],
    sizes: list[int],
    dtype: torch.dtype,
    between: torch.dtype,
) -> Tensor:
    if not torch.jit.is_scripting():  # noqa: SIM102
        if not torch.compiler.is_compiling():
            out = _in_few_passes(source, tables, dims, sizes, dtype, between)
            if out is not None:
                return out
    for step, d in enumerate(_pass_order(source, tables, dims, sizes)):
        options = TableOptions(
            dtype if step == len(dims) - 1 else between, dims[d], sizes[d : d + 1]
        )
        source = table_apply(source, tables[d].taps, tables[d].weight, options)
    return source


def apply_axes(
    source: Tensor,
    tables: list[Table],
    dims: list[int],
    sizes: list[int],
    dtype: torch.dtype,
    copies: bool = False,
) -> Tensor:
    """Applies a table to each of dims, or with `sizes` its adjoint. dtype is real.

    If the tables only copy samples, the steps between need no wider type.
    """
    args = tables, dims, sizes, dtype, dtype if copies else real_dtype([dtype])
    if source.is_complex():
        return torch.complex(
            _apply_real(torch.real(source), *args), _apply_real(torch.imag(source), *args)
        )
    if not source.is_floating_point() and source.dtype != torch.uint8:
        source = source.to(real_dtype([dtype]))
    return _apply_real(source, *args)


def size_tensor(n: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A size as a tensor, so that arithmetic on it follows a symbolic or traced size."""
    return (torch.zeros([], dtype=torch.int64, device=device) + n).to(dtype)


def _stretched_weights(x: Tensor, order: int, stretch: float) -> tuple[Tensor, Tensor]:
    """The taps and weights, (taps, rows), of a B-spline made wider and scaled to sum to 1."""
    reach = (order + 1) / 2 * stretch
    i = (x - reach).ceil() + torch.arange(math.ceil(2 * reach), device=x.device)[:, None]
    place = ((i - x + reach) / stretch).clamp(min=0)
    piece = place.floor()
    pieces = tap_weights(place - piece, order, 0)
    weight = pieces.gather(0, (order - piece).clamp(min=0).long()[None])[0] * (piece <= order)
    return i.long(), weight / weight.sum(0)


def spline_table(x: Tensor, n: int, d: int, o: Options, stretch: float = 1.0) -> SplineTable:
    """The table that pulls at x along axis d, of length n. A stretch above 1 anti-aliases."""
    return _spline_table(x, size_tensor(n, torch.int64, x.device), d, o, stretch)


def spline_tables(lines: list[Tensor], sizes: list[int], o: Options) -> list[SplineTable]:
    """The tables of axes that share an order and a bound, for the operators that one takes."""
    size = [torch.zeros_like(x, dtype=torch.int64) + n for x, n in zip(lines, sizes, strict=True)]
    table, *rest = _spline_table(torch.cat(lines), torch.cat(size), 0, o, 1.0)
    parts = [t.split([x.shape[0] for x in lines]) for t in (*table, *rest)]
    return [SplineTable(Table(*axis[:2]), *axis[2:]) for axis in zip(*parts, strict=True)]


def _spline_table(x: Tensor, size: Tensor, d: int, o: Options, stretch: float) -> SplineTable:
    real = real_dtype([o.dtype])
    if stretch > 1:
        i, weight = _stretched_weights(x, o.order[d], stretch)
        taps, present, negated = fold_taps(i, size, o.bound[d])
        weight = weight if negated is None else torch.where(negated, -weight, weight)
        present = present & (weight != 0)
        outside = past_window(x, size, o) if o.margin >= 0 else torch.zeros_like(present[0])
    else:
        taps, present, weights, verdict = axis_taps(x, size, d, o, 0, x.dtype)
        weight = torch.where((verdict == 2) | (verdict == 4), math.nan, weights[0])
        outside = (verdict == 1) | (verdict == 3)
    beyond = (weight * ~present).sum(0) * float(o.bound[d] == codes.ZERO)
    taps = torch.where(present & ~outside, taps, -1)
    table = Table(taps.t().contiguous(), weight.t().to(real).contiguous())
    return SplineTable(table, beyond.to(real), outside)


def pull_axes(image: Tensor, axes: list[SplineTable], o: Options) -> Tensor:
    """What a pull gives on the product of the axes' coordinates. The image is real."""
    dims, no_sizes = list(range(-len(axes), 0)), o.lattice[:0]
    tables = [axis.table for axis in axes]
    if o.fill == 0:
        return apply_axes(image, tables, dims, no_sizes, o.dtype)
    out = apply_axes(image, tables, dims, no_sizes, real_dtype([o.dtype]))
    if codes.ZERO in o.bound:
        beyond = axes[0].beyond
        for axis in axes[1:]:
            beyond = beyond.unsqueeze(-1) + (1 - beyond.unsqueeze(-1)) * axis.beyond
        out = out + torch.where(beyond == 0, beyond, beyond * o.fill)
    outside = axes[0].outside
    for axis in axes[1:]:
        outside = outside.unsqueeze(-1) | axis.outside
    return torch.where(outside, o.fill, out).to(o.dtype)


def _build(build: Callable[..., Any], stream: Any, *args: Any) -> Any:
    with torch.inference_mode(False):
        return build(*args)


_small_tables, _large_tables = (functools.lru_cache(count)(_build) for count in (128, 1))


def remembered(build: Callable[..., Any], device: torch.device, rows: int, *args: Any) -> Any:
    """build(device, rows, *args), kept for later calls: a table takes dozens of small operators."""
    most = _LARGE_ROWS if device.type == "cpu" else SMALL_ROWS
    if torch.compiler.is_compiling() or binding.needs_dispatcher(()) or rows > most:
        return build(device, rows, *args)
    cache = _small_tables if rows <= SMALL_ROWS else _large_tables
    if device.type == "cuda" and not torch.cuda.is_current_stream_capturing():
        # Another stream could read the table before this one has made it.
        return cache(build, torch.cuda.current_stream(device), device, rows, *args)
    if device.type == "cpu":
        return cache(build, None, device, rows, *args)
    return build(device, rows, *args)
