"""The C kernels behind scipy.ndimage's resamplers.

SciPy has by then checked the arguments, made the output, and padded and filtered the input.
"""

import functools
import weakref
from typing import Any

import numpy as np

from interpol import ndimage
from interpol._accelerate.common import Kernel, need, need_size

# By SciPy's codes.
_MODES = "nearest", "wrap", "reflect", "mirror", "constant", "grid-wrap", "grid-constant"
_LEAST_VALUES = 1 << 16
# On a shorter axis, SciPy's filter is not exact under `reflect`.
_SHORT_AXIS = 64
_WRAP, _CONSTANT = _MODES.index("wrap"), _MODES.index("constant")
# The most values of an image for each sample.
_MOST_UNREAD = 16
_TIE = "a tie could round the other way"
# The arrays that hold a mask's coefficients, by id. SciPy filters them in place, axis by axis, and
# truncates the samples to bool, so that their last bits decide the result.
_of_masks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _check(input: Any, output: Any) -> None:
    need_size(output.size, _LEAST_VALUES)
    # SciPy takes 64-bit integers through float64, and truncates to bool.
    usual = all(a.dtype.char in "bBhHiIfd" for a in (input, output))
    need(usual, "neither floats nor integers of up to 32 bits")
    if input.dtype.kind == "f":  # SciPy lets NaN through a zero weight, and we do not.
        need(input.size <= _MOST_UNREAD * output.size, "too few samples of a large image to gain")
        with np.errstate(all="ignore"):
            need(np.isfinite(input.sum()), "the image's values are not all finite")


def _sampling(output: Any, order: int, mode: int, cval: float) -> dict[str, Any]:
    need(np.isfinite(cval) or _MODES[mode] != "grid-constant", "cval is not finite")
    return {
        "output": output,
        "order": order,
        "mode": _MODES[mode],
        "cval": cval,
        "prefilter": False,
    }


def _spline_filter1d(input: Any, order: int, axis: int, output: Any, mode: int) -> None:
    if input.dtype == bool or id(input) in _of_masks:
        _of_masks[id(output)] = output
    need(id(output) not in _of_masks, "the filter of a mask")
    _check(input, output)
    need(output.dtype.kind == "f", "a filter into integers")
    need(input.shape[axis] >= _SHORT_AXIS or mode not in (0, 2), "a short axis")
    ndimage.spline_filter1d(input, order, axis, output, _MODES[mode])


def _meets(row: Any, offset: float, shape: tuple[int, ...], value: float, period: float) -> bool:
    """Whether ``row @ index + offset`` comes within rounding of `value` for some index.

    With a period other than 0, also of that value plus any multiple of it.
    """
    terms = [step * np.arange(n) for step, n in zip(row, shape, strict=True)]
    wanted, along = value - functools.reduce(np.add.outer, terms[:-1], offset), terms[-1]
    if period:
        wanted, along = wanted % period, np.add.outer([-period, 0, period], along % period)
    along, slack = np.sort(along, axis=None), 2.0**-48 * (abs(row) @ shape + abs(offset) + period)
    return bool(np.any(along.searchsorted(wanted - slack) != along.searchsorted(wanted + slack)))


def _need_no_jump(input: Any, matrix: Any, offset: Any, output: Any, order: int, mode: int) -> None:
    """Where the result jumps, at a tie or at the edge, the order of the sums chooses a side."""
    need(abs(matrix).max() + abs(offset).max() < 1 << 20, "the coordinates are huge or not finite")
    for row, start, n in zip(matrix, offset, input.shape, strict=True):
        if not (np.append(row, start) * 1024 % 1).any():  # These sums are exact in any order.
            continue
        jumps = [(0.5, 1)] * (order == 0) + [(0, n - 1)] * (mode == _WRAP)
        jumps += [(0, 0), (n - 1, 0)] * (mode == _CONSTANT)
        need(not any(_meets(row, start, output.shape, *jump) for jump in jumps), _TIE)


def _geometric_transform(
    input: Any, mapping: Any, coordinates: Any, matrix: Any, offset: Any, output: Any, *rest: Any
) -> None:
    need(mapping is None, "a Python function gives the coordinates")
    _check(input, output)
    options, padding = _sampling(output, *rest[:3]), rest[3]
    if coordinates is None:
        _need_no_jump(input, matrix, offset + padding, output, *rest[:2])
        ndimage.affine_transform(input, matrix, offset + padding, output.shape, **options)
    else:
        need(coordinates.dtype.char in "bBhHiIlLfd", "SciPy refuses it")
        near = -(2.0**31) < coordinates.min() <= coordinates.max() < 2.0**31
        need(near, "the coordinates are huge or not finite")
        moved = np.add(coordinates, padding, dtype=float) if padding else coordinates
        ndimage.map_coordinates(input, moved, **options)


def _zoom_shift(input: Any, zoom: Any, shift: Any, output: Any, *rest: Any) -> None:
    _check(input, output)
    order, mode, cval, padding, by_edges = rest
    need_size(output.size, _LEAST_VALUES * (1 if order else 2))
    steps = np.ones(input.ndim) if zoom is None else zoom
    before = (np.zeros(input.ndim) if shift is None else shift) + 0.5 * by_edges
    starts = before * steps - 0.5 * by_edges + padding
    # Where the result jumps, at a tie or at the edge, both orders of the sums must take one side.
    for d, (n, m) in enumerate(zip(input.shape, output.shape, strict=True)):
        j = np.arange(m)
        both = np.stack(
            [(j + before[d]) * steps[d] - 0.5 * by_edges + padding, starts[d] + j * steps[d]]
        )
        sides = [np.floor(both + 0.5)] * (order == 0)
        sides += [both < 0, both > n - 1] * (mode == _CONSTANT)
        sides += [f(both / max(n - 1, 1)) for f in (np.floor, np.ceil) if mode == _WRAP]
        need(all(np.array_equal(*side) for side in sides), _TIE)
    options = _sampling(output, order, mode, cval)
    ndimage.affine_transform(input, steps, starts, output.shape, **options)


KERNELS: dict[str, Kernel] = {
    "spline_filter1d": _spline_filter1d,
    "geometric_transform": _geometric_transform,
    "zoom_shift": _zoom_shift,
}
