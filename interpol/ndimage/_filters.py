"""SciPy's spline filters."""

from typing import Any

import numpy as np

from interpol._core.arrays import to_tensor
from interpol._dispatch.fx import leaf
from interpol.ndimage._arguments import Output
from interpol.ndimage._modes import mode_of
from interpol.primitives.prefilter import spline_coeff, spline_coeff_nd


@leaf
def spline_filter1d(
    input: Any, order: int = 3, axis: int = -1, output: Any = np.float64, mode: str = "mirror"
) -> Any:
    """`scipy.ndimage.spline_filter1d`: the spline coefficients along one axis."""
    image = to_tensor(input, "input", only_read=True)
    rank = image.dim()
    if not -rank <= axis < rank:
        raise np.exceptions.AxisError(axis, rank)
    bound, out = mode_of(mode, order).filter_bound, Output(output, input, image, image.shape)
    return out.finish(spline_coeff(image, order, bound, axis, dtype=out.working_dtype(image)))


@leaf
def spline_filter(
    input: Any, order: int = 3, output: Any = np.float64, mode: str = "mirror"
) -> Any:
    """`scipy.ndimage.spline_filter`: the spline coefficients along every axis."""
    image = to_tensor(input, "input", only_read=True)
    bound, out = mode_of(mode, order).filter_bound, Output(output, input, image, image.shape)
    return out.finish(spline_coeff_nd(image, order, bound, dtype=out.working_dtype(image)))
