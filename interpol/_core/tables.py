"""The operands and options of the Tables operator, and the shapes that they imply."""

import math
from collections.abc import Sized
from typing import NamedTuple

import torch
from torch import Tensor

from interpol._core import codes


class TableOptions(NamedTuple):
    """The trailing arguments of the Tables operator. Stored models hold them, so only append."""

    dtype: torch.dtype  # of the result
    result: int  # one of codes.VALUES to codes.PLACES
    shape: list[int]  # the outputs along each axis
    size: list[int]  # for codes.SOURCE the whole shape of the result, else empty
    order: list[int]  # for each axis of a box, like the next three; empty for given tables
    bound: list[int]
    anchor: list[int]
    per: list[float]  # how many outputs a step spans; 0 for all of them
    which: int = 0  # for codes.WEIGHTS the axis, and for codes.SOURCE the level of a pyramid
    grouped: bool = False  # output b of channel c reads channel c * prod(shape) + b
    channels_last: bool = False  # the result's layout
    autocasts: bool = True  # autocast widens a half-precision result
    filter: int = codes.GIVEN
    samples: int = 0
    margin: float = codes.NO_WINDOW  # an output counts if -margin <= x <= n - 1 + margin
    fold: int = codes.NO_FOLD
    round_up: bool = False
    trim: int = 0
    fixed_point: bool = False
    lost: bool = False  # each output's one tap is sample 0, with the weight that the fill takes
    as_interpolate: bool = False  # only for ONNX export: the box is the whole image


class TableOperands(NamedTuple):
    """The leading arguments of the Tables operator, for R rows and D axes."""

    sources: list[Tensor]  # (N, C, *size) for each level; none for codes.SOURCE
    values: Tensor | None  # (R, C, *shape), for codes.SOURCE and codes.WEIGHTS
    image_index: Tensor | None  # (R,); with none, row r reads image r
    level: Tensor | None  # (R,)
    taps: list[Tensor]  # (R or 1, outputs, taps) for each axis, unless there are boxes
    weights: list[Tensor]  # like the taps; none for the maxima
    boxes: list[Tensor]  # the start and the step: (R or 1, D), or (D,)


def first_of(x: TableOperands) -> Tensor:
    """The operand whose device the call runs on."""
    first = x.sources[0] if x.sources else x.values
    assert first is not None
    return first


def source_shapes(x: TableOperands, o: TableOptions) -> list[list[int]]:
    return [list(o.size)] if o.result == codes.SOURCE else [list(t.shape) for t in x.sources]


def result_shape(x: TableOperands, o: TableOptions) -> list[int]:
    """Checks the operands' shapes. The kernels rely on this for the safety of their reads."""
    ndim, sources = len(o.shape), source_shapes(x, o)
    _check_options(x, o)
    for shape in sources:
        if len(shape) != ndim + 2 or shape[:2] != sources[0][:2]:
            raise ValueError(
                f"expected maps (N, C) and {ndim} axes, alike in N and C, got {sources}"
            )
    images, channels = sources[0][:2]
    groups = math.prod(o.shape) if o.grouped else 1
    if groups == 0 or channels % groups != 0:
        raise ValueError(f"{channels} channels do not divide among outputs of shape {o.shape}")
    rows = images if x.image_index is None else x.image_index.shape[0]
    values = [rows, channels // groups, *o.shape]

    expected = [("values", x.values, [values])]
    expected += [("index", x.image_index, [[rows]]), ("level", x.level, [[rows]])]
    for name, box in zip(("start", "step"), x.boxes, strict=False):
        expected.append((name, box, [[rows, ndim], [ndim], [1, ndim]]))
    for d, table in enumerate((*x.taps, *x.weights)):
        tail = [o.shape[d % ndim], x.taps[d % ndim].shape[-1]]
        expected.append(("a table", table, [[rows, *tail], [1, *tail]]))
    for name, tensor, shapes in expected:
        if tensor is not None and list(tensor.shape) not in shapes:
            raise ValueError(f"expected {name} of shape {shapes[0]}, got {list(tensor.shape)}")
    if o.result == codes.WEIGHTS:
        return list(x.weights[o.which].shape)
    return sources[0] if o.result == codes.SOURCE else values


def _check_options(x: TableOperands, o: TableOptions) -> None:
    ndim, given, sums = len(o.shape), o.filter == codes.GIVEN, o.result <= codes.WEIGHTS
    lists: list[Sized] = [x.taps, x.weights, x.boxes, o.order, o.bound, o.anchor, o.per]
    counts = tuple(map(len, lists))
    sampled = o.filter in (codes.POINT, codes.MEAN)
    last_order = codes.KEYS if sampled else codes.LANCZOS if o.filter == codes.WIDENED else 7
    ranges = (
        ([o.result], codes.PLACES),
        ([o.filter], codes.WIDENED),
        ([o.fold], codes.MIRROR_TIE),
        (o.order, last_order),
        (o.anchor, codes.AT_LAST),
        (o.bound, codes.DFT if sampled else codes.CUT),
    )
    if not (
        ndim > 0
        and counts == ((ndim, ndim * sums, *[0] * 5) if given else (0, 0, 2, *[ndim] * 4))
        and all([0 <= code <= last for given, last in ranges for code in given])
        and all(0 <= per < math.inf for per in o.per)
        and min(o.samples, o.trim, o.which) >= 0
        and (x.values is None) == (o.result not in (codes.SOURCE, codes.WEIGHTS))
        and (o.result == codes.SOURCE or len(x.sources) == 1 or (x.sources and x.level is not None))
        and (o.result != codes.WEIGHTS or (given and o.which < ndim and x.level is None))
        and (sums or not o.grouped)
    ):
        raise ValueError(f"these options are out of range, or do not suit the operands: {o}")


def is_separable(x: TableOperands, o: TableOptions) -> bool:
    """Whether the call can run one axis at a time, on whole images."""
    return x.image_index is None and x.level is None and o.result <= codes.WEIGHTS and not o.grouped


def maxima_at(source: Tensor, places: Tensor) -> Tensor:
    """The maxima, from a result of codes.PLACES. They have the source's derivatives."""
    # At least float32, for the sums of the backward pass.
    wide = source.to(torch.promote_types(source.dtype, torch.float32))
    lowest = torch.finfo(torch.float32 if source.dtype == torch.float64 else source.dtype).min
    zero, first = wide.new_zeros([1]), codes.FIRST_ELEMENT
    lacking, flat = torch.cat([zero, zero + lowest, zero + math.nan]), places.flatten()
    if (
        isinstance(flat.shape[0], int)
        and isinstance(source.numel(), int)
        and 0 < 3 * len(flat) < source.numel()
    ):
        # A few maxima do not repay a copy of the source.
        found = wide.flatten().index_select(0, (flat - first).clamp(min=0))
        maxima = torch.where(flat < first, lacking[flat.clamp(max=first - 1)], found)
    else:
        maxima = torch.cat([lacking, wide.flatten()]).index_select(0, flat)
    return maxima.view_as(places).to(source.dtype)
