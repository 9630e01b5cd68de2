"""interpolate: torch's rules for sizes and modes, as one box of `sample_boxes`."""

import math

import torch
from torch import Tensor

from interpol._core import anchors, codes
from interpol._core.anchors import Lattice
from interpol._core.arguments import Factor, Shape, check_shape, check_tensor, factors_of, sizes_of
from interpol._core.grids import exceeds_float32
from interpol._core.types import real_parts, uncast
from interpol._dispatch.capture import is_captured
from interpol._dispatch.ragged import ragged
from interpol.functional._grids import Mode
from interpol.primitives.boxes import sample_boxes
from interpol.resize import resize


def _sizes(
    input: Tensor, size: Shape, scale_factor: Factor, recompute: bool
) -> tuple[list[int], list[float]]:
    """The new sizes, and the factors that place the samples: 0 for the ratio of the sizes."""
    ndim = input.dim() - 2
    sizes, listed_sizes = sizes_of(size)
    factors, listed_factors = factors_of(scale_factor)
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


def _order(kernel: str, antialias: bool) -> int:
    if kernel == "cubic":
        return codes.CATMULL_ROM if antialias else codes.KEYS
    return codes.LANCZOS if kernel == "lanczos" else int(kernel == "linear")


def _spans(n: int, factor: float) -> bool:
    """Whether the samples span the axis exactly, at every size that a graph may be given."""
    return factor % 1 == 0 or (isinstance(n, int) and (n * factor) % 1 == 0)


def _resample(
    input: Tensor,
    sizes: list[int],
    factors: list[float],
    kernel: str,
    corners: bool,
    antialias: bool,
) -> Tensor:
    """Works out coordinates as torch does, since the choice of a nearest sample depends on it."""
    part, spatial, nearest = real_parts(input)[0], list(input.shape[2:]), "nearest" in kernel
    fixed_point = part.dtype == torch.uint8 and not nearest and kernel != "area"
    wide = kernel == "area" or fixed_point or (part.dtype == torch.float64 and not nearest)
    # Half a pixel is subtracted, which takes float32's last digit.
    real = (
        torch.float64
        if wide or exceeds_float32([2 * n for n in spatial + sizes])
        else torch.float32
    )
    blends, captured = kernel == "linear" or antialias, is_captured()
    orders, tops, bottoms = [_order(kernel, antialias)] * len(sizes), factors[:0], factors[:0]
    for d, (n, m) in enumerate(zip(spatial, sizes)):  # noqa: B905
        factor = 0.0 if kernel == "area" else factors[d]
        if not captured and n == m and (blends or corners or factor in [0.0, 1.0]):
            orders[d], factor = 0, 0.0  # Torch leaves such an axis alone, so a NaN stays in place.
        top, bottom = anchors.spacing_of(Lattice(m, n, "c" if corners else "f", factor))
        if corners and (n == 1) != (m == 1):
            top = 0.0
        tops.append(1 / factor if factor > 0 and not corners else top)
        bottoms.append(1.0 if (factor > 0 and not corners) or kernel == "area" else bottom)
    if captured:  # A trace would divide its sizes in float32.
        step = anchors.numbers(tops, real, part) / anchors.numbers(bottoms, real, part)
    else:
        step = anchors.numbers([top / bottoms[d] for d, top in enumerate(tops)], real, part)
    if captured and blends and max(factors) > 0:
        step = torch.where(
            anchors.numbers(
                [anchors.number(n - sizes[d]) for d, n in enumerate(spatial)], real, part
            )
            == 0,
            1.0,
            step,
        )
    return sample_boxes(
        input,
        torch.full_like(step, 0.0 if corners and not antialias else -0.5),
        step,
        sizes,
        orders,
        "cut" if antialias or kernel == "area" else "replicate",
        filter="widened" if antialias else "pixels" if kernel == "area" else "point",
        anchor="first" if kernel == "nearest" or (corners and not antialias) else "edges",
        per=0 if kernel == "area" else 1,
        fold="clamp" if kernel == "linear" else "none",
        ties="up",
        dtype=part.dtype if part.is_cpu else uncast(part),  # Torch's autocast widens only on a GPU.
        channels_last=input.shape[1] > 1 and input.stride(1) == 1 and not input.is_contiguous(),
        fixed_point=fixed_point,
        as_interpolate=captured
        and kernel != "area"
        and not (corners and antialias)
        and (corners or all([_spans(n, factors[d]) for d, n in enumerate(spatial)])),
    )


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
    anchor, bound = ("c", "dct1") if corners else ("e", "dct2")
    out = resize(
        input,
        shape=sizes,
        anchor=anchor,
        interpolation=mode,
        bound=bound,
        antialias=antialias,
        labels=False,
    )
    return out.to(input.dtype) if input.is_cpu else out
