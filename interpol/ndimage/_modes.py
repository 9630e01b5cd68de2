"""SciPy's modes in terms of the engine's options."""

import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from interpol._backends import codes
from interpol._backends.filters import FilterOptions
from interpol._backends.options import Options
from interpol._engine.prefilter import prefilter

# SciPy extends the samples by this many before it filters, where the filter has no such bound.
_PADDING = 12


class Mode(NamedTuple):
    bound: int  # of the taps
    filter_bound: int
    fold: int = codes.NO_FOLD
    tie_fold: int = codes.NO_FOLD  # at order 0, ties round up after the coordinate is folded
    margin: float = codes.NO_WINDOW
    pads: bool = False


_REFLECT = Mode(codes.DCT2, codes.DCT2, tie_fold=codes.REFLECT)
_MODES = {
    "constant": Mode(codes.DCT1, codes.DCT1, margin=0.0),
    "grid-constant": Mode(codes.ZERO, codes.DCT1, pads=True),
    "nearest": Mode(codes.REPLICATE, codes.DCT2, pads=True),
    "mirror": Mode(codes.DCT1, codes.DCT1, tie_fold=codes.MIRROR_TIE),
    "reflect": _REFLECT,
    "grid-mirror": _REFLECT,
    "wrap": Mode(codes.DCT1, codes.DCT1, codes.WRAP, codes.WRAP),
    "grid-wrap": Mode(codes.DFT, codes.DFT),
}


def mode_of(mode: str, order: int) -> Mode:
    """Checks both arguments. The errors are RuntimeErrors, as SciPy's are."""
    if not isinstance(order, (numbers.Integral, torch.SymInt)) or not 0 <= order <= 5:
        raise RuntimeError(f"order must be an integer from 0 to 5, got {order!r}")
    if not isinstance(mode, str) or mode not in _MODES:
        raise RuntimeError(f"mode must be one of {', '.join(_MODES)}; got {mode!r}")
    return _MODES[mode]


def by_parts(function: Callable[[Tensor, Any], Tensor], image: Tensor, cval: Any = 0.0) -> Tensor:
    """function(image, cval), on the real and imaginary parts of a complex image."""
    if not image.is_complex():
        if isinstance(cval, complex):
            raise ValueError(f"cval must be real for a real input, got {cval}")
        return function(image, float(cval))
    cval = complex(cval)
    return torch.complex(function(image.real, cval.real), function(image.imag, cval.imag))


def filtered(image: Tensor, dims: list[int], order: int, mode: Mode, dtype: torch.dtype) -> Tensor:
    count = len(dims)
    return prefilter(
        image, FilterOptions(dtype, [int(order)] * count, [mode.filter_bound] * count, dims)
    )


def _padded(image: Tensor, ndim: int, mode: Mode, cval: float) -> Tensor:
    if mode.bound == codes.ZERO:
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
    options: Options


def fit(
    image: Tensor, ndim: int, order: int, mode: Mode, cval: float, filters: bool, dtype: torch.dtype
) -> Spline:
    """The spline through the last ndim axes of a real image."""
    if 0 in image.shape[-ndim:]:
        raise ValueError(f"input has an empty axis, in shape {tuple(image.shape)}")
    origin, uses_cval = 0, mode.bound == codes.ZERO or mode.margin >= 0
    image = image if image.is_floating_point() else image.to(dtype)
    if filters and order > 1:
        # A cval that is not finite would spread through the whole image.
        if mode.pads and (not uses_cval or abs(cval) < math.inf):
            image, origin = _padded(image.to(dtype), ndim, mode, cval), _PADDING
        image = filtered(image, list(range(-ndim, 0)), order, mode, dtype)
    options = Options(
        dtype,
        [operator.index(int(order))] * ndim,  # Under torch.compile, it must not stay a symbol.
        [mode.bound] * ndim,
        [],
        mode.margin,
        cval if uses_cval else 0.0,
        fold=mode.fold if order else mode.tie_fold,
        round_up=True,
        closed=True,
    )
    return Spline(image, origin, options)
