"""interpolate: torch's rules for sizes and modes, over Tables."""

import math

import torch
from torch import Tensor

from interpol._backends import codes
from interpol._backends.options import Options
from interpol._backends.tables import TableOptions, narrowed
from interpol._engine import anchors, points, sampling, separable, shortcut
from interpol._engine.anchors import Factor, Shape
from interpol._engine.arguments import check_shape, check_tensor
from interpol._engine.capture import is_readable
from interpol._engine.ragged import ragged
from interpol._engine.separable import Table
from interpol._engine.tables import table_apply
from interpol.functional._grids import Mode
from interpol.functional._kernels import axis_points, axis_table
from interpol.resize import resize


def _sizes(
    input: Tensor, size: Shape, scale_factor: Factor, recompute: bool
) -> tuple[list[int], list[float]]:
    """The new sizes, and the factors that place the samples: 0 for the ratio of the sizes."""
    ndim = input.dim() - 2
    sizes, listed_sizes = anchors.sizes_of(size)
    factors, listed_factors = anchors.factors_of(scale_factor)
    if (len(sizes) == 0) == (len(factors) == 0):
        raise ValueError("interpolate: give either size or scale_factor")
    if recompute and len(sizes) > 0:
        raise ValueError("interpolate: recompute_scale_factor has no meaning with a size")
    if listed_sizes + listed_factors not in [0, ndim]:
        raise ValueError(
            f"interpolate: an input of shape {list(input.shape)} needs {ndim} sizes or factors, "
            f"got {listed_sizes + listed_factors}"
        )
    if any([not 0 < f < math.inf for f in factors]):
        raise ValueError(f"interpolate: scale_factor must be positive and finite, got {factors}")
    factors = (factors * ndim)[:ndim]
    if len(sizes) == 0:
        sizes = [anchors.scaled(input.shape[2 + d], factors[d]) for d in range(ndim)]
    sizes = check_shape("interpolate", (sizes * ndim)[:ndim], ndim, 1)
    return sizes, [0.0] * ndim if recompute or len(factors) == 0 else factors


def _kernel_of(mode: str, align_corners: bool | None, antialias: bool) -> str:
    if mode in ["nearest", "nearest-exact", "area"]:
        if align_corners is not None or antialias:
            raise ValueError(
                f"interpolate: mode '{mode}' takes neither align_corners nor antialias"
            )
        return mode
    if mode in ["linear", "bilinear", "trilinear"]:
        return "linear"
    if mode in ["bicubic", "tricubic"]:
        return "cubic"
    if mode != "lanczos":
        raise NotImplementedError(
            "interpolate: mode must be 'nearest', 'nearest-exact', 'area', 'linear', 'bilinear', "
            f"'trilinear', 'bicubic', 'tricubic', 'lanczos' or a spline order, got '{mode}'"
        )
    if not antialias or (align_corners is not None and align_corners):
        raise ValueError("interpolate: mode 'lanczos' needs antialias=True and align_corners=False")
    return mode


def _is_channels_last(input: Tensor) -> bool:
    return input.movedim(1, -1).is_contiguous() and not input.is_contiguous()


def _stays(n: int, m: int, factor: float) -> bool:
    """Whether an axis can be skipped. A program that must serve other sizes skips none."""
    if not torch.jit.is_scripting() and (torch.compiler.is_compiling() or torch.jit.is_tracing()):
        return False
    return n == m and factor in [0.0, 1.0]


def _is_long_signal(input: Tensor, rows: int) -> bool:
    """Whether a table would be long, and shared by too few lines to repay building it."""
    if input.dim() != 3 or not is_readable(input) or not input.is_floating_point():
        return False
    few = 0 < input.shape[0] * input.shape[1] <= 16 and not _is_channels_last(input)
    return few and rows > separable.SMALL_ROWS and rows != input.shape[2]


def _by_points(input: Tensor, rows: int, factor: float, kernel: str, corners: bool) -> Tensor:
    x = axis_points(input, rows, factor, kernel, corners)
    o = Options(input.dtype, [int(kernel == "linear")], [codes.REPLICATE], [])
    out = points.gather(input.flatten(0, 1), x[:, None], None, None, o)
    return out.view(*input.shape[:2], rows)


def _resample(
    input: Tensor,
    sizes: list[int],
    factors: list[float],
    kernel: str,
    corners: bool,
    antialias: bool,
) -> Tensor:
    if not torch.jit.is_scripting():
        plain = kernel in ("linear", "nearest", "nearest-exact") and not antialias
        if plain and _is_long_signal(input, sizes[0]):
            return _by_points(input, sizes[0], factors[0], kernel, corners)
    ndim, last, dtype = len(sizes), _is_channels_last(input), sampling.real_part(input).dtype
    tables: list[Table] = []
    dims: list[int] = []
    for d in range(ndim):
        if not _stays(input.shape[2 + d], sizes[d], factors[d]):
            args = input.shape[2 + d], factors[d], kernel, corners, antialias, dtype
            if torch.jit.is_scripting():
                tables.append(axis_table(input.device, sizes[d], *args))
            else:
                tables.append(separable.remembered(axis_table, input.device, sizes[d], *args))
            dims.append(d - ndim - int(last))
    if len(dims) == 0:
        return input.clone()
    out = input.movedim(1, -1) if last else input
    if dtype == torch.uint8 and kernel in ["linear", "cubic", "lanczos"]:
        # Torch rounds and clamps after each axis, the last one first.
        for d in range(len(dims) - 1, -1, -1):
            out = table_apply(
                out, tables[d].taps, tables[d].weight, TableOptions(dtype, dims[d], sizes[:0])
            )
    else:
        out = separable.apply_axes(out, tables, dims, sizes[:0], dtype, "nearest" in kernel)
    return out.movedim(-1, 1) if last else out


def _interpolate(
    input: Tensor,
    _: Tensor,
    size: Shape,
    scale_factor: Factor,
    mode: Mode,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> Tensor:
    check_tensor("interpolate", "input", input)
    if input.dim() < 3 or any([n == 0 for n in input.shape[2:]]):
        raise ValueError(
            f"interpolate: input must be (N, C, *spatial), not empty, got {list(input.shape)}"
        )
    if not (input.is_floating_point() or input.is_complex() or input.dtype == torch.uint8):
        raise TypeError(
            "interpolate: input must hold floats or uint8; interpol.resize takes labels"
        )
    recompute = False if recompute_scale_factor is None else recompute_scale_factor
    sizes, factors = _sizes(input, size, scale_factor, recompute)
    corners = False if align_corners is None else align_corners
    if isinstance(mode, str):
        kernel = _kernel_of(mode, align_corners, antialias)
        return _resample(input, sizes, factors, kernel, corners, antialias)
    image = input.float() if input.dtype == torch.uint8 else input
    anchor, bound = ("c", "dct1") if corners else ("e", "dct2")
    out = resize(image, None, sizes, anchor, mode, True, bound, True, 0, antialias)
    return narrowed(out, torch.uint8) if input.dtype == torch.uint8 else out


@ragged(input="batch", size="sizes", scale_factor="sizes")
def interpolate(
    input: Tensor,
    size: Shape = None,
    scale_factor: Factor = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """`torch.nn.functional.interpolate`, with every mode in any number of spatial axes.

    A channels-last input gives a channels-last result. uint8 is an intensity, rounded and
    clamped. Beyond torch, ``mode`` may be an integer from 0 to 7: `interpol.resize` with that
    order and mirrored edges, placing the samples by the ratio of the sizes.
    """
    if torch.jit.is_scripting():
        return _interpolate(
            input, input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
        )
    else:
        options = size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
        return shortcut.call(_interpolate, input, input, options)
