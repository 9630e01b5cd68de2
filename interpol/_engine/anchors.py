"""The geometry that resize and restrict share: a lattice of points laid over an axis."""

import math
from typing import Any, NamedTuple, Union, no_type_check

import torch
from torch import Tensor

from interpol._backends.options import Options
from interpol._engine import separable
from interpol._engine.arguments import as_float, check_shape, check_tensor, is_list
from interpol._engine.separable import SplineTable, size_tensor

Factor = Union[int, float, list[int], list[float], None]  # noqa: UP007
Shape = Union[int, list[int], None]  # noqa: UP007
Anchor = Union[str, list[str]]  # noqa: UP007


class Lattice(NamedTuple):
    """`points` points over an axis of `size` samples."""

    points: int
    size: int
    anchor: str
    factor: float  # 0 for points / size


def _listed(value: Any) -> tuple[list[Any], int]:
    """The entries, and how many axes they claim: none for a scalar."""
    return (list(value), len(value)) if is_list(value) else ([] if value is None else [value], 0)


@no_type_check
def _scripted_factors(factor: Union[int, float, list[int], list[float]]) -> tuple[list[float], int]:  # noqa: UP007
    if isinstance(factor, int):
        return [float(factor)], 0
    elif isinstance(factor, float):
        return [factor], 0
    elif torch.jit.isinstance(factor, list[int]):
        return [float(f) for f in factor], len(factor)
    else:
        return factor, len(factor)


def factors_of(factor: Factor) -> tuple[list[float], int]:
    if not torch.jit.is_scripting():
        values, claimed = _listed(factor)
        return [as_float(f, "factor") for f in values], claimed
    elif factor is None:
        return torch.jit.annotate(list[float], []), 0
    else:
        return _scripted_factors(factor)


def sizes_of(shape: Shape) -> tuple[list[int], int]:
    if not torch.jit.is_scripting():
        return _listed(shape)
    elif shape is None:
        return torch.jit.annotate(list[int], []), 0
    elif isinstance(shape, int):
        return [shape], 0
    else:
        return shape, len(shape)


def _anchors(anchor: Anchor) -> tuple[list[str], int]:
    if not torch.jit.is_scripting():
        return _listed(anchor)
    elif isinstance(anchor, str):
        return [anchor], 0
    else:
        return anchor, len(anchor)


def lattices(
    name: str, image: Tensor, factor: Factor, shape: Shape, anchor: Anchor, pulls: bool
) -> list[Lattice]:
    """One for each trailing axis. A pull has a point for each output, a push for each input."""
    check_tensor(name, "image", image)
    factors, by_factor = factors_of(factor)
    sizes, by_shape = sizes_of(shape)
    anchors, by_anchor = _anchors(anchor)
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


def positions(axis: Lattice, like: Tensor) -> tuple[Tensor, Tensor]:
    """`positions_at` every point, in the type of `like`."""
    return positions_at(axis, torch.arange(axis.points, dtype=like.dtype, device=like.device))


def positions_at(axis: Lattice, j: Tensor) -> tuple[Tensor, Tensor]:
    """The coordinates of points j, and the spacing.

    Each is rounded once, so that a point that should fall on a tie does.
    """
    m, n = size_tensor(axis.points, j.dtype, j.device), size_tensor(axis.size, j.dtype, j.device)
    if axis.anchor == "c":
        spacing = torch.where((m > 1) & (n > 1), (n - 1) / (m - 1), n / m)
        return j * (n - 1) / (m - 1).clamp(min=1), spacing
    if axis.anchor == "e":
        return ((2 * j + 1) * n - m) / (2 * m), n / m
    if axis.factor > 0:
        top, bottom = torch.ones_like(n), torch.ones_like(n) * axis.factor
    else:
        top, bottom = n, m
    x = j * top / bottom if axis.anchor == "f" else n - 1 - (m - 1 - j) * top / bottom
    return x, top / bottom


def stretch_of(axis: Lattice) -> float:
    """How much wider a kernel must be than a sample, to cover the gap between two points."""
    if axis.anchor == "c" and axis.points > 1:
        return (axis.size - 1) / (axis.points - 1)
    if axis.anchor in ["f", "l"] and axis.factor > 0:
        return 1 / axis.factor
    return axis.size / max(axis.points, 1)


def _table(
    device: torch.device,
    points: int,
    axis: Lattice,
    dtype: torch.dtype,
    order: int,
    bound: int,
    margin: float,
    antialias: bool,
    averages: bool,
) -> SplineTable:
    like = torch.empty([0], device=device)
    x, spacing = positions(axis, like if like.is_mps else like.double())
    o = Options(dtype, [order], [bound], [points], margin)
    found = separable.spline_table(x, axis.size, 0, o, stretch_of(axis) if antialias else 1.0)
    if not averages:
        return found
    taps, weight = found.table
    return SplineTable(
        separable.Table(taps, (weight * spacing).to(weight.dtype)), found.beyond, found.outside
    )


def table(
    image: Tensor, axis: Lattice, d: int, o: Options, antialias: bool, averages: bool = False
) -> SplineTable:
    """The table that pulls at the lattice. With `averages`, its adjoint keeps constants."""
    args = axis, o.dtype, o.order[d], o.bound[d], o.margin, antialias, averages
    if torch.jit.is_scripting():
        return _table(image.device, axis.points, *args)
    else:
        return separable.remembered(_table, image.device, axis.points, *args)


def filter_orders(axes: list[Lattice], o: Options, antialias: bool) -> tuple[list[int], list[int]]:
    """The prefilter's order on the samples, and on the points. It belongs on the coarser side."""
    wide = [antialias and stretch_of(axis) > 1 for axis in axes]
    on_samples = [0 if wide[d] else o.order[d] for d in range(len(axes))]
    return on_samples, [o.order[d] if wide[d] else 0 for d in range(len(axes))]
