"""The geometry of a resize: a lattice of points laid over an axis, as a box of `sample_boxes`."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from interpol._core.arguments import (
    Anchor,
    Factor,
    Shape,
    anchors_of,
    check_shape,
    check_tensor,
    code_of,
    factors_of,
    sizes_of,
)
from interpol._core.boxes import lattice_of
from interpol._core.types import size_tensor, widest


class Lattice(NamedTuple):
    """`points` points over an axis of `size` samples."""

    points: int
    size: int
    anchor: str  # its first letter
    factor: float  # 0 for points / size


def lattices(
    name: str, image: Tensor, factor: Factor, shape: Shape, anchor: Anchor, pulls: bool
) -> list[Lattice]:
    """One for each trailing axis. A pull has a point for each output, a push for each input."""
    check_tensor(name, "image", image)
    factors, by_factor = factors_of(factor)
    sizes, by_shape = sizes_of(shape)
    anchors, by_anchor = anchors_of(anchor)
    ndim = max([by_factor, by_shape, by_anchor])
    ndim = ndim if ndim > 0 else max(image.dim() - 2, 1)
    if len(factors) == 0 and len(sizes) == 0:
        raise ValueError(f"{name}: give a factor or a shape")
    if image.dim() < ndim or any([n == 0 for n in image.shape[-ndim:]]):
        raise ValueError(
            f"{name}: image needs {ndim} non-empty axes, got shape {list(image.shape)}"
        )
    if any([not 0 < f < math.inf for f in factors]):
        raise ValueError(f"{name}: factor must be positive and finite, got {factors}")
    letters = [str(a)[:1].lower() for a in anchors]
    if len(letters) == 0 or any([a not in ["c", "e", "f", "l"] for a in letters]):
        raise ValueError(f"{name}: anchor must be centres, edges, first or last, got {anchors}")
    if len(sizes) > 0:
        sizes = check_shape(name, (sizes + [sizes[-1]] * ndim)[:ndim], ndim, 0)

    result: list[Lattice] = []
    for d in range(ndim):
        n, f = image.shape[d - ndim], factors[min(d, len(factors) - 1)] if len(factors) > 0 else 0.0
        m = sizes[d] if len(sizes) > 0 else scaled(n, f, not pulls)
        letter = letters[min(d, len(letters) - 1)]
        result.append(Lattice(m, n, letter, f) if pulls else Lattice(n, m, letter, f))
    return result


def scaled(n: int, factor: float, divide: bool = False) -> int:
    """floor(n * factor), in float64."""
    if torch.jit.is_scripting():
        return math.floor(n / factor if divide else n * factor)
    elif torch.jit.is_tracing():
        size: Any = size_tensor(n, torch.float64, torch.device("cpu"))
        return (size / factor if divide else size * factor).long()
    else:  # An exported program cannot be saved with a floor of a size in it.
        return math.trunc(n / factor if divide else n * factor)


def number(n: int) -> float:
    """A size among floats. Only TorchScript converts it, so a symbolic one stays symbolic."""
    return float(n) if torch.jit.is_scripting() else n


def spacing_of(axis: Lattice) -> tuple[float, float]:
    """(a, b), such that the points lie a / b samples apart."""
    if axis.anchor == "c" and axis.points > 1 and axis.size > 1:
        return number(axis.size - 1), number(axis.points - 1)
    if axis.anchor in ["f", "l"] and axis.factor > 0:
        return 1.0, axis.factor
    return number(axis.size), number(axis.points)


def stretch_of(axis: Lattice) -> float:
    """How much wider a kernel must be than a sample, to cover the gap between two points."""
    samples, points = spacing_of(axis)
    return samples / points if points > 0 else 1.0


def box_of(axis: Lattice) -> tuple[float, float, float]:
    """The start, step and `per` of the lattice, for `sample_boxes` with its anchor."""
    start = -0.5 if axis.anchor == "e" else number(axis.size - 1) if axis.anchor == "l" else 0.0
    step = 0.0 if axis.anchor == "c" and axis.size == 1 else spacing_of(axis)[0]
    return start, step, axis.factor if axis.anchor in ["f", "l"] else 0.0


def numbers(values: list[float], dtype: torch.dtype, like: Tensor) -> Tensor:
    """Geometry as a tensor, which stays on the CPU unless it is in a compiled graph."""
    if torch.jit.is_scripting():  # Its torch.tensor fails under torch.func.
        return torch.stack([torch.full([1], v, dtype=dtype, device="cpu")[0] for v in values])
    else:
        if torch.compiler.is_compiling():
            real = widest(like) if dtype == torch.float64 else dtype
            zero = torch.zeros([], dtype=real, device=like.device)
        elif all(type(v) in (int, float) for v in values):
            return torch.tensor(values, dtype=dtype, device="cpu")
        else:  # In a trace, sizes are tensors.
            zero = torch.zeros([], dtype=dtype, device="cpu")
        return torch.stack([zero + v for v in values])


def positions_at(axis: Lattice, j: Tensor) -> Tensor:
    """The coordinates of points j, exactly as `sample_boxes` finds them."""
    start, step, per = box_of(axis)
    points = size_tensor(axis.points, j.dtype, j.device)
    phase, spanned = lattice_of(code_of("anchor", axis.anchor), points, per)
    return start + (j + phase) * step / spanned


def filter_orders(
    axes: list[Lattice], order: list[int], antialias: bool
) -> tuple[list[int], list[int]]:
    """The prefilter's order on the samples, and on the points. It belongs on the coarser side."""
    wide = [antialias and stretch_of(axis) > 1 for axis in axes]
    on_samples = [0 if wide[d] else order[d] for d in range(len(axes))]
    return on_samples, [order[d] if wide[d] else 0 for d in range(len(axes))]
