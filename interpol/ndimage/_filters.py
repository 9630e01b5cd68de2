"""SciPy's spline filters."""

from typing import Any

import numpy as np
from torch import Tensor

from interpol.ndimage._arrays import Output, to_tensor
from interpol.ndimage._modes import by_parts, filtered, mode_of


def _filter(input: Any, image: Tensor, dims: list[int], order: int, output: Any, mode: str) -> Any:
    rule, out = mode_of(mode, order), Output(output, input, image, image.shape)
    dtype = out.working_dtype(image)
    return out.finish(by_parts(lambda part, _: filtered(part, dims, order, rule, dtype), image))


def spline_filter1d(
    input: Any, order: int = 3, axis: int = -1, output: Any = np.float64, mode: str = "mirror"
) -> Any:
    """`scipy.ndimage.spline_filter1d`: the spline coefficients along one axis."""
    image = to_tensor(input, "input")
    rank = image.dim()
    if not -rank <= axis < rank:
        raise np.exceptions.AxisError(axis, rank)
    return _filter(input, image, [axis % rank - rank], order, output, mode)


def spline_filter(
    input: Any, order: int = 3, output: Any = np.float64, mode: str = "mirror"
) -> Any:
    """`scipy.ndimage.spline_filter`: the spline coefficients along every axis."""
    image = to_tensor(input, "input")
    return _filter(input, image, list(range(-image.dim(), 0)), order, output, mode)
