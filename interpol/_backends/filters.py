"""The constants of the prefilter. See Note [Prefilter] in cuda/common/filter.h."""

import ctypes
import functools
import math
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch

from interpol._backends import codes
from interpol._backends.plan import fields

_Matrix = npt.NDArray[np.float64]


class FilterOptions(NamedTuple):
    """The trailing arguments of the Prefilter op. Stored models hold them, so only append."""

    dtype: torch.dtype  # of the result
    order: list[int]  # one for each entry of dims
    bound: list[int]
    dims: list[int]  # negative, so that they survive a new batch axis
    transpose: bool = False


class Filter(ctypes.Structure):
    _fields_ = (
        fields(ctypes.c_int64, "outer size inner poles rows real")
        + fields(ctypes.c_double, "gain")
        + fields(ctypes.c_double * 3, "feedback")
    )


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
    reach, eye, nothing = order // 2, np.eye(n), np.zeros((1, n))
    # Each row is what one tap reads, over one period of the extension.
    period = {
        codes.ZERO: [eye, *[nothing] * reach],
        codes.REPLICATE: [eye, *[eye[-1:]] * reach, *[eye[:1]] * reach],
        codes.DCT1: [eye, eye[-2:0:-1]],
        codes.DCT2: [eye, eye[::-1]],
        codes.DST1: [eye, nothing, -eye[::-1], nothing],
        codes.DST2: [eye, -eye[::-1]],
        codes.DFT: [eye],
    }
    taps, matrix = np.concatenate(period[bound]), np.zeros((n, n))
    for shift, weight in enumerate(at_integers(order), -reach):
        matrix += weight * taps[(np.arange(n) + shift) % len(taps)]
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
