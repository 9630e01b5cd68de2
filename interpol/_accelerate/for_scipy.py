"""The C kernels behind scipy.ndimage's resamplers.

SciPy has by then checked the arguments, made the output, and padded and filtered the input.
"""

from typing import Any

import numpy as np

from interpol import ndimage
from interpol._accelerate.common import Kernel, need, need_size

# By SciPy's codes.
_MODES = "nearest", "wrap", "reflect", "mirror", "constant", "grid-wrap", "grid-constant"
_LEAST_VALUES = 1 << 16
# On a shorter axis, SciPy's filter is not exact under `reflect`.
_SHORT_AXIS = 64


def _check(input: Any, output: Any) -> None:
    need_size(output.size, _LEAST_VALUES)
    # SciPy takes 64-bit integers through float64, and truncates to bool.
    usual = all(a.dtype.char in "bBhHiIfd" for a in (input, output))
    need(usual, "neither floats nor integers of up to 32 bits")


def _sampling(output: Any, order: int, mode: int, cval: float) -> dict[str, Any]:
    return {
        "output": output,
        "order": order,
        "mode": _MODES[mode],
        "cval": cval,
        "prefilter": False,
    }


def _spline_filter1d(input: Any, order: int, axis: int, output: Any, mode: int) -> None:
    _check(input, output)
    need(output.dtype.kind == "f", "a filter into integers")
    need(input.shape[axis] >= _SHORT_AXIS or mode not in (0, 2), "a short axis")
    ndimage.spline_filter1d(input, order, axis, output, _MODES[mode])


def _geometric_transform(
    input: Any, mapping: Any, coordinates: Any, matrix: Any, offset: Any, output: Any, *rest: Any
) -> None:
    need(mapping is None, "a Python function gives the coordinates")
    _check(input, output)
    options, padding = _sampling(output, *rest[:3]), rest[3]
    if coordinates is None:
        ndimage.affine_transform(input, matrix, offset + padding, output.shape, **options)
    else:
        need(np.isfinite(coordinates.sum()), "the coordinates are not all finite")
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
        sides = [np.floor(both + 0.5)] * (order == 0) + [both < 0, both > n - 1] * (mode in (1, 4))
        need(all(np.array_equal(*side) for side in sides), "a tie could round the other way")
    options = _sampling(output, order, mode, cval)
    ndimage.affine_transform(input, steps, starts, output.shape, **options)


KERNELS: dict[str, Kernel] = {
    "spline_filter1d": _spline_filter1d,
    "geometric_transform": _geometric_transform,
    "zoom_shift": _zoom_shift,
}
