"""SciPy's modes as options of the primitives."""

import math
import numbers
import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from interpol._core.types import real_dtype
from interpol.primitives.points import sample
from interpol.primitives.prefilter import spline_coeff_nd

# SciPy extends the samples by this many before it filters, where the filter has no such bound.
_PADDING = 12


class Mode(NamedTuple):
    bound: str  # of the taps
    filter_bound: str
    fold: str = "none"
    tie_fold: str = "none"  # at order 0, ties round up after the coordinate is folded
    margin: float | None = None
    pads: bool = False


_REFLECT = Mode("dct2", "dct2", tie_fold="reflect")
_MODES = {
    "constant": Mode("dct1", "dct1", margin=0.0),
    "grid-constant": Mode("zero", "dct1", pads=True),
    "nearest": Mode("replicate", "dct2", pads=True),
    "mirror": Mode("dct1", "dct1", tie_fold="mirror-up"),
    "reflect": _REFLECT,
    "grid-mirror": _REFLECT,
    "wrap": Mode("dct1", "dct1", fold="wrap", tie_fold="wrap"),
    "grid-wrap": Mode("dft", "dft"),
}


def mode_of(mode: str, order: int) -> Mode:
    """Checks both arguments. The errors are RuntimeErrors, as SciPy's are."""
    if not isinstance(order, (numbers.Integral, torch.SymInt)) or not 0 <= order <= 5:
        raise RuntimeError(f"order must be an integer from 0 to 5, got {order!r}")
    if not isinstance(mode, str) or mode not in _MODES:
        raise RuntimeError(f"mode must be one of {', '.join(_MODES)}; got {mode!r}")
    return _MODES[mode]


def _padded(image: Tensor, ndim: int, mode: Mode, cval: float) -> Tensor:
    if mode.bound == "zero":
        return torch.nn.functional.pad(image, [_PADDING] * (2 * ndim), value=cval)
    for dim in range(-1, -ndim - 1, -1):
        edge = list(image.shape)
        edge[dim] = _PADDING
        first, last = (image.narrow(dim, at, 1).expand(edge) for at in (0, -1))
        image = torch.cat([first, image, last], dim)
    return image


class Spline(NamedTuple):
    coefficients: Tensor
    origin: int  # where the first sample lies in them
    options: dict[str, Any]  # for `sample` and `sample_boxes` alike

    def sample(self, points: Tensor, **more: Any) -> Tensor:
        return sample(
            self.coefficients, points, extrapolate=True, labels=False, **self.options, **more
        )


def fit(
    image: Tensor, ndim: int, order: int, mode: Mode, cval: float, filters: bool, dtype: torch.dtype
) -> Spline:
    """The spline through the last ndim axes of a real image."""
    if 0 in image.shape[-ndim:]:
        raise ValueError(f"input has an empty axis, in shape {tuple(image.shape)}")
    order = operator.index(int(order))  # Under torch.compile, it must not stay a symbol.
    origin, uses_cval = 0, mode.bound == "zero" or mode.margin is not None
    if filters and order > 1:
        real = real_dtype([dtype])
        # A cval that is not finite would spread through the whole image.
        if mode.pads and (not uses_cval or abs(cval) < math.inf):
            image, origin = _padded(image.to(real), ndim, mode, cval), _PADDING
        image = spline_coeff_nd(image, order, mode.filter_bound, ndim, dtype=real)
    options = {"interpolation": order, "bound": mode.bound, "margin": mode.margin, "ties": "up"}
    options |= {"fill": cval if uses_cval else 0, "fold": mode.fold if order else mode.tie_fold}
    return Spline(image, origin, options | {"dtype": dtype})
