"""The constants of the prefilter. See Note [Prefilter] in cuda/common/filter.h."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch

from interpol._core import codes
from interpol._core.options import FilterOptions
from interpol._core.taps import fold_taps

_Matrix = npt.NDArray[np.float64]


class Recursion(NamedTuple):
    poles: list[float]
    feedback: list[float]
    gain: float
    horizon: int  # the distance at which a sample's influence falls below rounding


def at_integers(order: int) -> list[float]:
    """The B-spline at -(order // 2), ..., order // 2."""

    def spline(x: int) -> float:
        terms = (
            (-1) ** j * math.comb(order + 1, j) * max(2 * x + order + 1 - 2 * j, 0) ** order
            for j in range(order + 2)
        )
        return float(sum(terms) / (2**order * math.factorial(order)))

    return [spline(x) for x in range(-(order // 2), order // 2 + 1)]


@functools.cache
def recursion(order: int, real: torch.dtype) -> Recursion:
    kernel = np.array(at_integers(order))
    poles = np.array([z.real for z in np.roots(kernel) if abs(z) < 1])
    poles -= np.polyval(kernel, poles) / np.polyval(np.polyder(kernel), poles)
    horizon = math.log(torch.finfo(real).eps / 8) / math.log(np.abs(poles).max())
    gain = float(np.prod((1 - poles) ** 2))
    return Recursion(poles.tolist(), (-np.poly(poles)[1:]).tolist(), gain, int(horizon) + order)


def _sampling_matrix(n: int, order: int, bound: int) -> _Matrix:
    """Row i pulls at i. In NumPy, because this also runs while torch is tracing."""
    rows: Any = np.arange(n)
    matrix = np.zeros((n, n))
    for shift, weight in enumerate(at_integers(order), -(order // 2)):
        sample, present, negated = fold_taps(rows + shift, np.int64(n), bound)  # type: ignore[arg-type]
        sign = 1 if negated is None else 1 - 2 * negated
        matrix[rows[present], sample[present]] += (weight * sign * present)[present]
    return matrix


@functools.cache
def _table(rows: int, order: int, bound: int, transpose: bool, real: torch.dtype) -> _Matrix:
    _, feedback, gain, _ = recursion(order, real)
    sampling = _sampling_matrix(rows, order, bound)
    forward = np.eye(rows) - sum(a * np.eye(rows, k=-j) for j, a in enumerate(feedback, 1))
    inverted = forward @ forward.T / gain
    wanted = sampling.T if transpose else sampling
    correction = np.linalg.solve(wanted, inverted - wanted)
    ends = end_indices(rows, len(feedback))
    first = np.array([ends.index(end) == j for j, end in enumerate(ends)])
    return np.ascontiguousarray(correction[:, ends] * first)


def end_indices(n: int, poles: int) -> list[int]:
    return [min(max(i, 0), n - 1) for i in (*range(poles + 1), *range(n - poles - 1, n))]


def table(n: int, order: int, bound: int, transpose: bool, real: torch.dtype) -> _Matrix:
    """The correction for a line of n samples: (rows, len(end_indices)). Do not write to it."""
    return _table(min(n, 2 * recursion(order, real).horizon), order, bound, transpose, real)


def filtered_axes(o: FilterOptions, shape: list[int]) -> list[tuple[int, int, int]]:
    """Checks the options, and lists (dim, order, bound) for the axes that need a filter."""
    axes = list(zip(o.dims, o.order, o.bound, strict=True))
    for dim, order, bound in axes:
        if not (-len(shape) <= dim < 0 <= order < codes.KEYS and 0 <= bound <= codes.DFT):
            raise ValueError(f"options out of range for shape {shape}: {o}")
    return [axis for axis in axes if axis[1] > 1 and 0 not in shape]
