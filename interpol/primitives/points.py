"""The Points primitive as users know it: batch and channel axes, complex numbers, labels and the
prefilter, over the registered operators.
"""

from typing import Any, Union

import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.arguments import (
    Flag,
    Number,
    PerAxis,
    check_tensor,
    check_tensors,
    fill_of,
)
from interpol._core.options import Options
from interpol._core.types import (
    float_coords,
    from_parts,
    is_float,
    is_level,
    narrowed,
    real_dtype,
    real_parts,
    widest,
    with_rank,
)
from interpol._dispatch import replay
from interpol._dispatch.capture import is_readable
from interpol.primitives._points_operators import GATHER, SCATTER, VOTE, gather, scatter, vote
from interpol.primitives._points_request import (
    Aligned,
    Request,
    align_pull,
    align_push,
    spread_weight,
)
from interpol.primitives.prefilter import spline_coeff_nd

# TorchScript does not read `|` between these.
Index = Union[Tensor, list[Tensor], None]  # noqa: UP007


def _filters(o: Options, r: Request) -> bool:
    return r.prefilter and any([1 < order < codes.KEYS for order in o.order])


def _filtered(
    image: Tensor, o: Options, fill: float, dtype: torch.dtype, transpose: bool
) -> Tensor:
    order = [k if k < codes.KEYS else 0 for k in o.order]
    return spline_coeff_nd(
        image, order, o.bound, len(order), fill=fill, transpose=transpose, dtype=dtype
    )


def _with_fill(o: Options, fill: float, dtype: torch.dtype) -> Options:
    # TorchScript has no _replace.
    return Options(dtype, o.order, o.bound, o.lattice, o.margin, fill, *o[6:])


def _is_readable(part: Tensor, o: Options) -> bool:
    """Whether the kernels' vector loops take it as it is."""
    return part.is_floating_point() or (is_level(part.dtype) and o.nu < 2)


def _vote(labels: Tensor, coords: Tensor, index: Tensor | None, o: Options) -> Tensor:
    if not labels.is_floating_point():
        return vote(labels, coords, index, o)
    whole = labels.long()
    if is_readable(labels) and bool((whole != labels).any()):
        raise ValueError("labels must be whole numbers, and this input holds others")
    own = _with_fill(o, fill_of(o.fill, torch.int64), torch.int64)
    return vote(whole, coords, index, own).to(labels.dtype)


def _blend(
    part: Tensor,
    coords: Tensor,
    weight: Tensor | None,
    index: Tensor | None,
    o: Options,
    r: Request,
) -> Tensor:
    written = o.dtype if is_float(o.dtype) or is_level(o.dtype) else widest(part)
    real = real_dtype([part.dtype, written])
    if not is_float(o.dtype):  # Rounding leaves no derivative.
        part, coords = part.detach(), coords.detach()
        weight = weight if weight is None else weight.detach()
    if _filters(o, r):
        part = _filtered(part, o, o.fill, real, transpose=False)
    elif not _is_readable(part, o):
        part = part.to(real)
    if written == o.dtype:
        return gather(part, coords, weight, index, o)
    return narrowed(gather(part, coords, weight, index, _with_fill(o, o.fill, written)), o.dtype)


def _gather(call: Aligned, weight: Tensor | None, index: Tensor | None, r: Request) -> Tensor:
    o = call.options
    outs: list[Tensor] = []
    for k, part in enumerate(real_parts(call.input)):
        own = _with_fill(o, 0.0, o.dtype) if k > 0 else o  # The fill is real.
        if call.votes:
            outs.append(_vote(part, call.coords, index, o))
        else:
            outs.append(_blend(part, call.coords, weight, index, own, r))
    return from_parts(outs) if call.keeps_channel else from_parts(outs).squeeze(0)


def _pull(input: Tensor, coords: Tensor, r: Request) -> Tensor:
    return _gather(align_pull(input, coords, r, False, None), None, None, r)


def _launch(call: Aligned, launch: Any) -> Any:
    return launch if launch is None or call.keeps_channel else lambda *x: launch(*x).squeeze(0)


def _is_one_launch(call: Aligned, coords: Tensor, r: Request) -> bool:
    o = call.options
    types_suit = _is_readable(call.input, o) and (is_float(o.dtype) or is_level(o.dtype))
    return types_suit and coords.is_floating_point() and not _filters(o, r)


def _records_as_given(call: Aligned, input: Tensor, coords: Tensor) -> bool:
    """A launch reads the caller's tensors as the aligned ones. Autograd's rules cannot."""
    same = call.input is input and call.coords is coords and is_float(call.options.dtype)
    return (same and not call.votes) or not replay.records([input, coords])


def _plan_pull(input: Tensor, coords: Tensor, r: Request) -> Any:
    call = align_pull(input, coords, r, False, None)
    if not _records_as_given(call, input, coords):
        return None
    if call.votes and coords.is_floating_point() and not input.is_floating_point():
        return _launch(call, VOTE.plan(call.input, call.coords, None, call.options))
    if call.votes or not _is_one_launch(call, coords, r):
        return None
    return _launch(call, GATHER.plan(call.input, call.coords, None, None, call.options))


def pull(input: Tensor, coords: Tensor, r: Request) -> Tensor:
    if torch.jit.is_scripting():
        return _pull(input, coords, r)
    else:
        return replay.call("interpol::gather", _pull, _plan_pull, (input, coords), r)


def _push(input: Tensor, coords: Tensor, r: Request) -> Tensor:
    call = align_push(input, coords, r)
    o, real = call.options, real_dtype([call.options.dtype])
    outs: list[Tensor] = []
    for part in real_parts(call.input):
        part = part if _is_readable(part, o) else part.to(real)
        if any([n == 0 for n in call.size[-len(o.order) :]]):
            outs.append(part.new_zeros(call.size, dtype=o.dtype))
        elif _filters(o, r):
            pushed = scatter(part, call.coords, None, None, call.size, _with_fill(o, 0.0, real))
            outs.append(_filtered(pushed, o, 0.0, o.dtype, transpose=True))
        else:
            outs.append(scatter(part, call.coords, None, None, call.size, o))
    return from_parts(outs) if call.keeps_channel else from_parts(outs).squeeze(0)


def _plan_push(input: Tensor, coords: Tensor, r: Request) -> Any:
    call = align_push(input, coords, r)
    if (
        not _is_one_launch(call, coords, r)
        or 0 in call.size
        or not _records_as_given(call, input, coords)
    ):
        return None
    return _launch(call, SCATTER.plan(call.input, call.coords, None, None, call.size, call.options))


def push(input: Tensor, coords: Tensor, r: Request) -> Tensor:
    """The adjoint of `pull`."""
    if torch.jit.is_scripting():
        return _push(input, coords, r)
    else:
        return replay.call("interpol::scatter", _push, _plan_push, (input, coords), r)


def sample(
    input: Tensor,
    points: Tensor,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    extrapolate: Flag = False,
    prefilter: bool = False,
    fill: Number = 0,
    weight: Tensor | None = None,
    sum: bool = False,
    index: Index = None,
    point_axes: int = 1,
    shape: list[int] | None = None,
    units: str = "voxels",
    margin: float | None = None,
    fold: str = "none",
    ties: str = "even",
    dtype: torch.dtype | None = None,
    channels_last: bool = False,
    labels: bool | None = None,
    projective: bool = False,
    pyramid: Tensor | None = None,
) -> Tensor:
    """Samples an image at a list of points. The options before ``weight`` are `grid_pull`'s.

    Args:
        input: ``(..., [C], *in)``, or ``(N, C, *in)`` with an ``index``.
        points: ``(..., P, D)`` in voxels, or ``(..., P, K, D)`` with ``sum``.
        interpolation: may also be ``"keys"``, the cubic that torch calls bicubic.
        weight: multiplies each sample; broadcasts to ``points.shape[:-1]``.
        sum: whether to add up each run of ``K`` samples, without storing them.
        index: integers of the points' batch shape: the image that each row of points reads. A
            list of them indexes as many leading axes of the input.
        point_axes: how many axes stand for ``P``.
        shape: if given, ``points`` is a matrix ``(..., D, len(shape) + 1)``, and the points are
            ``matrix @ (*i, 1)`` for each index ``i`` of this shape.
        units: ``"voxels"``; or as in ``F.grid_sample``, with the components reversed and -1 and 1
            at the ``"centres"`` or the outer ``"edges"`` of the end voxels; or
            ``"fractions"``, which is the same with 0 and 1 at the edges.
        margin: in place of ``extrapolate``, a point counts if ``-margin <= x <= n - 1 + margin``.
        fold: brings the coordinate itself into the image: ``"clamp"``; ``"mirror"`` about the end
            centres, or ``"reflect"`` about the edges; ``"wrap"``, with the end centres as one
            point; or ``"mirror-up"``, which rounds a tie up before it mirrors, as SciPy does.
        ties: whether order 0 rounds a half to ``"even"`` or ``"up"``.
        dtype: the real type of the result. Unless it is the input's own, integers are not labels.
            An integer result is rounded and clamped.
        channels_last: whether the result's channels are adjacent in memory.
        labels: as for `grid_pull`.
        projective: whether the matrix has one more row, which gives a divisor, as in
            `perspective_pull`.
        pyramid: ``(L, D + 1)`` integers, which a GPU reads without waiting: each level's sizes and
            its start. ``input`` is then floats ``(..., [C], S)``, with the levels laid row by row
            along ``S``. The last axis of the points is ``L`` equal runs, one for each level.

    Returns:
        ``(..., [C], P)``. An integer input is a label map, unless weighted or summed.

    >>> image, pairs = torch.tensor([10.0, 30.0, 70.0]), torch.tensor([[[0.0], [1.5]]])
    >>> sample(image, pairs, weight=torch.tensor([1.0, 2.0]), sum=True)
    tensor([110.])
    """
    if point_axes < 1:
        raise ValueError(f"sample: point_axes must be 1 or more, got {point_axes}")
    if projective and shape is None:
        raise ValueError("sample: projective=True is for a matrix, and needs a shape")
    axes = point_axes + int(sum)
    source = codes.GRID if shape is None else codes.PROJECTIVE if projective else codes.MATRIX
    r = Request(
        "sample",
        interpolation,
        bound,
        extrapolate,
        prefilter,
        fill,
        source=source,
        shape=shape,
        point_axes=axes,
        sum=sum,
        margin=margin,
        fold=fold,
        ties=ties,
        units=units,
        dtype=dtype,
        channels_last=channels_last,
        labels=labels,
        pyramid=pyramid is not None,
    )
    lookup: Tensor | None = None
    if pyramid is not None:
        check_tensor("sample", "pyramid", pyramid)
        if index is not None or prefilter or labels is not None or not input.is_floating_point():
            raise ValueError("sample: a pyramid holds floats, and takes no index or prefilter")
    elif index is not None:
        indices = [index] if isinstance(index, Tensor) else list(index)
        for each in indices:
            check_tensors("sample", input, "index", each)
        lookup = indices[0].unsqueeze(-1)
        for each in indices[1:]:
            before, last = torch.broadcast_tensors(lookup, each.unsqueeze(-1))
            lookup = torch.cat([before, last[..., :1]], -1)
        lookup = with_rank(lookup, points.dim() - (axes if shape is None else 1))
    elif weight is None:
        return pull(input, points, r)
    call = align_pull(input, points, r, weight is not None, lookup)
    if weight is not None:
        check_tensors("sample", input, "weight", weight)
        weight = spread_weight(float_coords(weight), call, axes)
    return _gather(call, weight, lookup if pyramid is None else pyramid, r)
