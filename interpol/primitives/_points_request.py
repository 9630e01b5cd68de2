"""Checks a call of the Points primitive, and turns it into aligned operands and options."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.arguments import (
    Flag,
    Number,
    PerAxis,
    check_shape,
    check_tensors,
    code_of,
    fill_of,
    margin_of,
    per_axis,
)
from interpol._core.options import Options, broadcast
from interpol._core.types import (
    float_coords,
    is_level,
    real_parts,
    result_dtype,
    with_rank,
)


class Request(NamedTuple):
    """The options of a pull or a push, as they came. `sample` describes them."""

    name: str  # of the function that was called
    interpolation: PerAxis
    bound: PerAxis
    extrapolate: Flag
    prefilter: bool
    fill: Number
    nu: int = 0  # the order of the derivative
    source: int = codes.GRID
    shape: list[int] | None = None  # of a push's result, or the indices that a matrix maps
    point_axes: int = 0  # with the summed one; 0 for as many as a point has components
    sum: bool = False
    margin: float | None = None
    fold: str = "none"
    ties: str = "even"
    units: str = "voxels"
    dtype: torch.dtype | None = None
    channels_last: bool = False
    labels: bool | None = None
    pyramid: bool = False


class Aligned(NamedTuple):
    """A checked call, with operands that have a channel axis and equally many batch axes."""

    input: Tensor
    coords: Tensor
    size: list[int]  # of a push's result
    options: Options
    keeps_channel: bool
    votes: bool = False


def grid_dims(name: str, input: Tensor, argument: str, grid: Tensor) -> int:
    """D, for a grid (..., *spatial, D) with D spatial axes."""
    check_tensors(name, input, argument, grid)
    ndim = int(grid.shape[-1]) if grid.dim() > 0 else 0
    if ndim == 0 or grid.dim() <= ndim:
        raise ValueError(
            f"{name}: {argument} must be (..., *spatial, D) with D >= 1 spatial axes, "
            f"got shape {list(grid.shape)}"
        )
    return ndim


def _argument(r: Request) -> str:
    return (
        "displacement"
        if r.source == codes.DISPLACEMENT
        else "grid"
        if r.point_axes == 0
        else "points"
    )


def _axes(input: Tensor, coords: Tensor, r: Request) -> tuple[int, int]:
    """The number of spatial axes, and how many axes of the coordinates follow their batch."""
    if r.source < codes.MATRIX and r.point_axes == 0:
        ndim = grid_dims(r.name, input, _argument(r), coords)
        return ndim, ndim + 1
    check_tensors(r.name, input, "points", coords)
    tail, components = (2, -2) if r.source >= codes.MATRIX else (r.point_axes + 1, -1)
    extra = int(r.source == codes.PROJECTIVE)
    if coords.dim() < tail or coords.shape[components] <= extra:
        wanted = "(..., P, K, D)" if r.sum else "(..., P, D)"
        raise ValueError(
            f"{r.name}: points must be {wanted}, or a matrix; got shape {list(coords.shape)}"
        )
    return int(coords.shape[components]) - extra, tail


def _are_intensities(labels: bool | None) -> bool:
    return labels is not None and not labels


def stays_interleaved(input: Tensor, ndim: int, labels: bool | None) -> bool:
    """Whether it holds integer intensities with adjacent channels. Their result then does too."""
    if not _are_intensities(labels) or not is_level(input.dtype) or input.dim() <= ndim:
        return False
    return input.shape[-ndim - 1] > 1 and input.stride(-ndim - 1) == 1


def _votes(input: Tensor, o: Options, r: Request, copies: bool) -> bool:
    labels, keeps = r.labels, copies and o.dtype == input.dtype
    if labels is None:
        return keeps and not input.is_floating_point()
    if labels and not keeps:
        raise ValueError(f"{r.name}: labels are real, keep their type, and take no weight or sum")
    # A vote copies a wide integer whole, which float64 could not.
    signs = codes.DST1 in o.bound or codes.DST2 in o.bound
    wide = input.dtype in [torch.int64, torch.uint64]
    return labels or (keeps and wide and max(o.order) == 0 and not signs)


def _options(
    input: Tensor, coords: Tensor, ndim: int, lattice: list[int], r: Request, copies: bool
) -> Options:
    """With `copies`, integers and the samples of order 0 keep their type."""
    order = per_axis("interpolation", r.interpolation, ndim, int(r.name == "sample"))
    part, dtype, margin = real_parts(input)[0], r.dtype, r.margin
    if dtype is None:
        labels, whole = r.labels, not part.is_floating_point()
        keeps = copies and (max(order) == 0 or whole)
        if labels is not None:
            keeps = keeps or labels or whole
        dtype = part.dtype if keeps else result_dtype(part, coords)
    if margin is not None and not 0 <= margin < math.inf:
        raise ValueError(f"{r.name}: margin must be 0 or more, or None; got {margin}")
    window = margin_of(r.extrapolate) if margin is None else float(margin)
    if r.source == codes.PROJECTIVE and not 0 <= window < codes.FAR / 2:
        window = codes.FAR / 2
    return Options(
        dtype,
        order=order,
        bound=per_axis("bound", r.bound, ndim),
        lattice=lattice,
        margin=window,
        fill=fill_of(r.fill, dtype),
        nu=r.nu,
        source=r.source,
        reduce=r.sum,
        units=code_of("units", r.units),
        fold=code_of("fold", r.fold),
        round_up=code_of("ties", r.ties) == 1,
        closed=margin is not None,
        pyramid=r.pyramid,
        channels_last=r.channels_last
        or (r.name != "sample" and stays_interleaved(input, ndim, r.labels)),
    )


def _align(name: str, input: Tensor, ndim: int, coords: Tensor, tail: int) -> tuple[Tensor, Tensor]:
    if input.dim() < ndim:
        raise ValueError(
            f"{name}: input needs {ndim} spatial axes or more, got shape {list(input.shape)}"
        )
    rank = max(input.dim() - ndim - 1, coords.dim() - tail)
    input, coords = with_rank(input, rank + ndim + 1), with_rank(coords, rank + tail)
    for i in range(rank):
        a, b = input.size(i), coords.size(i)
        if a != b and a != 1 and b != 1:
            raise ValueError(
                f"{name}: the batch shapes of input, {list(input.shape[:rank])}, and of the "
                f"coordinates, {list(coords.shape[:rank])}, must match or be 1 on each axis"
            )
    return input, coords


def align_pull(
    input: Tensor, coords: Tensor, r: Request, weighted: bool, index: Tensor | None
) -> Aligned:
    ndim, tail = _axes(input, coords, r)
    stored = 1 if r.pyramid else ndim
    if index is None:
        image, points = _align(r.name, input, stored, coords, tail)
    elif input.dim() == index.shape[-1] + 1 + ndim:
        image, points = input, with_rank(coords, index.dim() - 1 + tail)
    else:
        raise ValueError(
            f"{r.name}: with an index, input must be (N, C) and {ndim} spatial axes, and have one "
            f"more axis for each further index; got shape {list(input.shape)}"
        )
    lattice, shape = list(image.shape[-stored:]), r.shape
    if any([n == 0 for n in lattice]):
        raise ValueError(f"{r.name}: input has an empty spatial axis, in shape {list(input.shape)}")
    if shape is not None:
        lattice = check_shape(r.name, shape, int(coords.shape[-1]) - 1, 0)
    copies = r.nu == 0 and not (weighted or r.sum)
    o = _options(
        input, coords, ndim, lattice if r.source >= codes.MATRIX else lattice[:0], r, copies
    )
    keeps_channel, votes = (
        input.dim() > stored or image.dim() > stored + 1,
        _votes(input, o, r, copies),
    )
    return Aligned(image, float_coords(points), lattice[:0], o, keeps_channel, votes)


def align_push(input: Tensor, coords: Tensor, r: Request) -> Aligned:
    """The spatial axes of a grid or a displacement broadcast with the input's."""
    ndim, tail = _axes(input, coords, r)
    values, points = _align(r.name, input, ndim, coords, tail)
    own, shape = list(values.shape[-ndim:]), r.shape
    other = own if r.source >= codes.MATRIX else list(points.shape[-ndim - 1 : -1])
    o = _options(input, coords, ndim, own if r.source >= codes.MATRIX else own[:0], r, copies=False)
    if own != other:
        if any([own[d] != other[d] and own[d] != 1 and other[d] != 1 for d in range(ndim)]):
            raise ValueError(
                f"{r.name}: the spatial shapes of input, {own}, and of {_argument(r)}, {other}, "
                "must match or be 1 on each axis"
            )
        own = broadcast(own, other)
        values = values.expand(list(values.shape[:-ndim]) + own)
        points = points.expand(list(points.shape[: -ndim - 1]) + own + [ndim])
    rank = values.dim() - ndim - 1
    size = broadcast(list(values.shape[:rank]), list(points.shape[:rank])) + [values.shape[rank]]
    size += check_shape(r.name, own if shape is None else shape, ndim, 0)
    return Aligned(values, float_coords(points), size, o, input.dim() > ndim or rank > 0)


def spread_weight(weight: Tensor, call: Aligned, axes: int) -> Tensor:
    """The weight with the points' rank and point axes. Its batch axes still broadcast."""
    matrix = call.options.source >= codes.MATRIX
    sizes = call.options.lattice if matrix else list(call.coords.shape[-axes - 1 : -1])
    rank, given = call.coords.dim() - (2 if matrix else axes + 1), list(weight.shape)
    weight = with_rank(weight, rank + len(sizes))
    if weight.dim() > rank + len(sizes) or any(
        [weight.shape[rank + i] not in [1, n] for i, n in enumerate(sizes)]
    ):
        raise ValueError(
            "sample: weight must broadcast to the points' "
            f"{list(call.coords.shape[:rank]) + sizes}, got {given}"
        )
    return weight.expand(list(weight.shape[:rank]) + sizes)
