"""The Tables primitive on boxes, whose taps the back end makes."""

import math
from typing import Any, NamedTuple, Union

import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.arguments import (
    Anchor,
    Factor,
    Number,
    PerAxis,
    anchors_of,
    as_float,
    check_shape,
    check_tensor,
    code_of,
    factors_of,
    fill_of,
    per_axis,
)
from interpol._core.recent import Recent
from interpol._core.tables import TableOperands, TableOptions
from interpol._core.types import (
    default_float,
    from_parts,
    is_level,
    narrowed,
    real_dtype,
    real_parts,
)
from interpol._dispatch import replay
from interpol.primitives._tables_operator import TABLES, tables
from interpol.primitives.tables import adjoint_size, as_maps, operands_of, reduced, result_code

# TorchScript does not read `|` between these.
Maps = Union[Tensor, list[Tensor]]  # noqa: UP007


_shared_options = Recent()


class _Request(NamedTuple):
    """The options of `sample_boxes`, as they came."""

    shape: list[int]
    interpolation: PerAxis
    bound: PerAxis
    filter: str
    samples: int
    anchor: Anchor
    per: Factor
    margin: float | None
    fill: Number
    fold: str
    ties: str
    trim: int
    grouped: bool
    reduce: str
    adjoint_shape: list[int] | None
    dtype: torch.dtype | None
    channels_last: bool
    fixed_point: bool
    as_interpolate: bool


def _options(maps: Tensor, indexed: bool, ndim: int, r: _Request) -> TableOptions:
    name, dtype, margin = "sample_boxes", r.dtype, r.margin
    shape, per = check_shape(name, r.shape, ndim, 0), factors_of(r.per, "per")[0]
    filter = code_of("filter", r.filter) + codes.POINT
    sampled = filter == codes.POINT or filter == codes.MEAN
    if len(per) == 0 or any([not 0 <= p < math.inf for p in per]) or min(r.samples, r.trim) < 0:
        raise ValueError(
            f"{name}: per, samples and trim must be 0 or more, got {per}, {r.samples} and {r.trim}"
        )
    if margin is not None and not 0 <= margin < math.inf:
        raise ValueError(f"{name}: margin must be 0 or more, or None; got {margin}")
    if r.adjoint_shape is None and any([n == 0 for n in maps.shape[2:]]):
        raise ValueError(f"{name}: input has an empty spatial axis, in shape {list(maps.shape)}")
    return TableOptions(
        (maps.dtype if maps.is_floating_point() else default_float()) if dtype is None else dtype,
        result_code(name, r.reduce, r.adjoint_shape),
        shape=shape,
        size=adjoint_size(name, maps, r.adjoint_shape, indexed, r.grouped),
        order=per_axis(
            "interpolation",
            r.interpolation,
            ndim,
            1 if sampled else 3 if filter == codes.WIDENED else 0,
        ),
        bound=per_axis("bound", r.bound, ndim, 0 if sampled else 1),
        anchor=per_axis("anchor", anchors_of(r.anchor)[0], ndim),
        per=(per + [per[-1]] * ndim)[:ndim],
        grouped=r.grouped,
        channels_last=r.channels_last,
        autocasts=dtype is None,
        filter=filter,
        samples=r.samples,
        margin=codes.NO_WINDOW if margin is None else float(margin),
        fold=code_of("fold", r.fold),
        round_up=code_of("ties", r.ties) == 1,
        trim=r.trim,
        fixed_point=r.fixed_point,
        as_interpolate=r.as_interpolate,
    )


def _geometry(start: Tensor, step: Tensor) -> list[Tensor]:
    check_tensor("sample_boxes", "start", start)
    check_tensor("sample_boxes", "step", step)
    ranks_fit = start.dim() in [1, 2] and step.dim() in [1, 2]
    if not ranks_fit or start.shape[-1] != step.shape[-1] or start.shape[-1] == 0:
        raise ValueError(
            "sample_boxes: start and step must be (K, D) or (D,), "
            f"got shapes {list(start.shape)} and {list(step.shape)}"
        )
    real = real_dtype([start.dtype, step.dtype])
    return [t if t.dtype == real else t.to(real) for t in [start, step]]


def _lost(x: TableOperands, o: TableOptions, d: int) -> Tensor:
    """(K or 1, 1, outputs): the share of each output along axis d that the fill takes."""
    index, real, rows = x.image_index, real_dtype([o.dtype]), 1
    if index is not None or any([t.dim() == 2 for t in x.boxes]):
        rows = x.sources[0].shape[0] if index is None else index.shape[0]
    ones = [t.new_ones([1], dtype=real).expand(rows, 1, t.shape[2 + d]) for t in x.sources]
    along = TableOptions(
        real,
        codes.VALUES,
        shape=o.shape[d : d + 1],
        size=o.size,
        order=o.order[d : d + 1],
        bound=o.bound[d : d + 1],
        anchor=o.anchor[d : d + 1],
        per=o.per[d : d + 1],
        filter=o.filter,
        samples=o.samples,
        margin=o.margin,
        fold=o.fold,
        round_up=o.round_up,
        trim=o.trim,
        lost=True,
    )
    boxes = [t[..., d : d + 1] for t in x.boxes]
    return tables(TableOperands(ones, None, None, x.level, x.taps, x.weights, boxes), along)


def with_fill(values: Tensor, lost: list[Tensor], fill: float) -> Tensor:
    """Adds the fill to (K, C, *outputs), given the share (K or 1, 1, outputs) lost on each axis."""
    share = lost[0]
    for more in lost[1:]:
        share = share.unsqueeze(-1)
        share = share + (1 - share) * more.view([more.shape[0]] + [1] * (share.dim() - 2) + [-1])
    if abs(fill) < math.inf:
        return values + share * fill
    return values + torch.where(share == 0, 0.0, share.detach() * fill)


def _fills(o: TableOptions, fill: float) -> bool:
    return (
        fill != 0
        and o.result == codes.VALUES
        and (o.margin >= 0 or codes.ZERO in o.bound or o.filter > codes.POINT)
    )


def _sample(
    inputs: list[Tensor],
    start: Tensor,
    step: Tensor,
    index: Tensor | None,
    level: Tensor | None,
    r: _Request,
) -> Tensor:
    boxes, dtype = _geometry(start, step), r.dtype
    fill = as_float(r.fill) if dtype is None else fill_of(r.fill, dtype)
    for input in inputs:
        check_tensor("sample_boxes", "input", input)
    if len(inputs) == 0 or (len(inputs) > 1 if level is None else r.adjoint_shape is not None):
        raise ValueError(
            "sample_boxes: a list of maps needs a level for each box, and has no adjoint"
        )
    ndim, parts = int(start.shape[-1]), [real_parts(input) for input in inputs]
    by_row = index is not None or level is not None or max(start.dim(), step.dim()) > 1
    exact = by_row or r.grouped or r.channels_last
    outs: list[Tensor] = []
    for k in range(len(parts[0])):
        maps = [as_maps("sample_boxes", part[k], ndim, exact) for part in parts]
        o = _options(maps[0], index is not None, ndim, r)
        x = operands_of(maps, index, level, maps[:0], maps[:0], boxes, o)
        if k == 0 and _fills(o, fill):
            wide = tables(x, TableOptions(real_dtype([o.dtype]), *o[1:]))
            out = narrowed(with_fill(wide, [_lost(x, o, d) for d in range(ndim)], fill), o.dtype)
        else:
            out = reduced(x, o)
        if inputs[0].dim() != ndim + 2:
            out = out.reshape(list(inputs[0].shape[:-ndim]) + list(out.shape[2:]))
        outs.append(out)
    return from_parts(outs)


def _run(input: Tensor, start: Tensor, step: Tensor, index: Tensor | None, r: _Request) -> Tensor:
    return _sample([input], start, step, index, None, r)


def _plan(input: Tensor, start: Tensor, step: Tensor, index: Tensor | None, r: _Request) -> Any:
    """The launch of a call whose operands the operator takes as they are."""
    boxes, ndim = _geometry(start, step), start.shape[-1]
    plain = (input.is_floating_point() or is_level(input.dtype)) and input.dim() == ndim + 2
    if not plain or boxes[0] is not start or boxes[1] is not step or r.adjoint_shape is not None:
        return None
    # Calls whose sizes keep changing miss the replay, but still share their other options.
    key = input.dtype, default_float(), ndim, replay.key_of(r[1:])
    if (shared := _shared_options.get(key)) is None or 0 in input.shape:
        shared = _options(input, index is not None, ndim, r)
        if _fills(shared, fill_of(r.fill, shared.dtype)) or shared.result == codes.PLACES:
            return None
        _shared_options.keep(key, shared)
    o = TableOptions._make(
        [*shared[:2], check_shape("sample_boxes", r.shape, ndim, 0), *shared[3:]]
    )
    launch = TABLES.plan([input], None, index, None, [], [], boxes, o)
    return launch and (
        lambda input, start, step, index: launch([input], None, index, None, [], [], [start, step])
    )


def sample_boxes(
    input: Maps,
    start: Tensor,
    step: Tensor,
    shape: list[int],
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    filter: str = "point",
    samples: int = 0,
    anchor: Anchor = "edges",
    per: Factor = 1,
    index: Tensor | None = None,
    level: Tensor | None = None,
    margin: float | None = None,
    fill: Number = 0,
    fold: str = "none",
    ties: str = "even",
    trim: int = 0,
    grouped: bool = False,
    reduce: str = "sum",
    adjoint_shape: list[int] | None = None,
    dtype: torch.dtype | None = None,
    channels_last: bool = False,
    fixed_point: bool = False,
    as_interpolate: bool = False,
) -> Tensor:
    """Resamples upright boxes: along each axis, a row of equal cells, each giving one output.

    Args:
        input: ``(N, C, *in)``, or a list of those: the levels of a pyramid. With one box for
            all images it may be ``(..., *in)``. Integers are numbers.
        start, step: ``(K, D)`` in voxels, in the order of the axes; or ``(D,)`` for one box, which
            may stay on the CPU. Coordinates are worked out in their type, and they get gradients.
            A box with a NaN gives NaN and sends no gradient.
        shape: the number of cells along each axis.
        interpolation: the kernel: a B-spline, with no prefilter, or ``"keys"``. The filter
            ``"widened"`` also takes ``"catmull-rom"`` and ``"lanczos"``.
        bound: as for `grid_pull`. The last three filters also take ``"cut"``, which drops the taps
            beyond the edge and scales the others to sum to 1.
        filter: what a cell gives. ``"point"`` is one sample at its centre. ``"mean"`` is the mean
            of evenly spaced samples. ``"area"`` is the exact mean of the spline over it.
            ``"pixels"`` is the mean of the pixels that it touches. ``"widened"`` stretches the
            kernel to the cell, to anti-alias.
        samples: for ``"mean"``, how many along each axis; 0 for the cell's length, rounded up.
        anchor: what lies at ``start``: the outer edge of the first cell (``"edges"``), its centre
            (``"first"`` or ``"centres"``), or the centre of the last (``"last"``).
        per: how many cells ``step`` spans; one number, or one for each axis. With 0 it is the
            whole box: all the cells, or for ``"centres"`` the first centre to the last.
        index: ``(K,)``, each box's image, as for `apply_tables`. By default box k reads image k.
        level: ``(K,)``, the map of a pyramid that each box reads, and in whose voxels it is given.
        margin, fill, fold, ties: as for `sample`. The margin applies to each sample of ``"mean"``,
            and to the cell's centre otherwise.
        trim: how many samples at the end of each axis to treat as absent.
        grouped, reduce, adjoint_shape: as for `apply_tables`.
        dtype: of the result, also under autocast. Integers of 8 or 16 bits are rounded and clamped.
        channels_last: whether the result's channels are adjacent in memory.
        fixed_point: for one box, rounds as Pillow does: weights to 16 bits, and the result after
            each axis, the last axis first.
        as_interpolate: a promise that the call is ``F.interpolate`` to a size. It changes no value,
            and lets ONNX export write one node.

    Returns:
        ``(K, C, *shape)``.

    >>> ramp = torch.arange(6.0)
    >>> sample_boxes(ramp, torch.tensor([0.5]), torch.tensor([2.0]), [2], filter="area")
    tensor([1.5000, 3.5000])
    """
    r = _Request(
        shape,
        interpolation,
        bound,
        filter,
        samples,
        anchor,
        per,
        margin,
        fill,
        fold,
        ties,
        trim,
        grouped,
        reduce,
        adjoint_shape,
        dtype,
        channels_last,
        fixed_point,
        as_interpolate,
    )
    inputs = [input] if isinstance(input, Tensor) else list(input)
    if not torch.jit.is_scripting():  # noqa: SIM102
        if len(inputs) == 1 and level is None:
            return replay.call("interpol::tables", _run, _plan, (inputs[0], start, step, index), r)
    return _sample(inputs, start, step, index, level, r)
