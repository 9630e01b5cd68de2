"""The kernels behind torch's grid_sample and interpolate."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from interpol import functional
from interpol._accelerate.common import (
    Kernel,
    gradients,
    need,
    need_cotangent,
    need_finite_image,
    need_size,
    plain_floats,
)
from interpol._dispatch.internals import binding, suggested_format

_MODES, _PADDINGS = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
# The least values in a result, by the number of axes. Torch's loops in 2-d have vectors.
_LEAST_SAMPLES = {2: 1 << 18, 3: 1 << 15}
_LEAST_RESIZED = {1: 1 << 20, 2: 1 << 19, 3: 1 << 17}
# The same where torch only copies, or computes in bytes.
_LEAST_LIGHT = 1 << 21
# The most values of an image for each sample.
_MOST_UNREAD = {2: 4, 3: 32}
# In units of half an image. Farther out, rounding decides where a reflection lands.
_FARTHEST = 1e3


def _bilinear_gains(input: Tensor) -> bool:
    """Whether a 2-d call saves more time than our checks of its grid and image cost.

    Torch gives each image one thread, so that needs half its threads idle, and several channels.
    """
    return torch.get_num_threads() >= 2 * len(input) and input.shape[1] > 1


def _sampler(ndim: int, input: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Any:
    fits = input.dim() == grid.dim() == ndim + 2 and len(input) == len(grid)
    need(fits and (mode < 2 or ndim == 2) and min(mode, padding) >= 0, "torch refuses it")
    need_size(results := grid.numel() // ndim * input.shape[1], _LEAST_SAMPLES[ndim])
    need(mode != 1 or (corners and ndim == 3), "a tie of 'nearest' could round the other way")
    need(ndim == 3 or _MODES[mode] == "bicubic" or _bilinear_gains(input), "torch is as fast")
    plain_floats(input, grid)
    near = all(abs(end) < _FARTHEST for end in grid.detach().aminmax())
    need(near, "the coordinates are huge or not finite")
    need_finite_image(input, results, _MOST_UNREAD[ndim])
    return partial(
        functional.grid_sample,
        mode=_MODES[mode],
        padding_mode=_PADDINGS[padding],
        align_corners=corners,
    )


def _grid_sample(ndim: int, input: Tensor, grid: Tensor, *options: Any) -> Tensor:
    return _sampler(ndim, input, grid, *options)(input.detach(), grid.detach())


def _grid_sample_backward(
    ndim: int, grad: Tensor, input: Tensor, grid: Tensor, *rest: Any
) -> tuple[Any, ...]:
    *options, wanted = rest
    # That reflection moves a coordinate by rounding, and an identity grid lies on the kinks.
    moves = list(options) == [_MODES.index("bilinear"), _PADDINGS.index("reflection"), False]
    need(not (moves and wanted[1]), "a slope could come from the other side of a kink")
    sample = _sampler(ndim, input, grid, *options)
    need_cotangent(grad, input)
    found = gradients(sample, (input, grid), wanted, grad)
    return tuple(t if t is None else t.contiguous() for t in found)


def _resizer(
    mode: str, antialias: bool, shape: Sequence[int], size: Sequence[int], *rest: Any
) -> Any:
    """For an input of that shape. `rest` is align_corners, if the mode has it, and the factors."""
    need(len(shape) == len(size) + 2, "torch refuses it")
    nearest, planes = "nearest" in mode, math.prod(shape[:2])
    work = planes * max(math.prod(size), math.prod(shape[2:]) * antialias)
    need_size(work, _LEAST_LIGHT if nearest else _LEAST_RESIZED[len(size)])
    # Torch's choice at a tie depends on its kernel, unless the step is exact.
    exact = all(math.log2(m / n).is_integer() for n, m in zip(shape[2:], size, strict=True))
    need(exact or not nearest, "a tie of 'nearest' could round the other way")
    need(not nearest or math.prod(size) > math.prod(shape[2:]), "torch is as fast")
    # Torch's own values are off on an axis that is very long, or anti-aliased to a length of 1.
    need(max(*shape[2:], *size) <= 1 << 15 and (size[-1] > 1 or not antialias), "an unusual size")
    corners, factors = (None, rest) if nearest else (rest[0], rest[1:])
    resize = partial(functional.interpolate, mode=mode, align_corners=corners, antialias=antialias)
    if not any(factors):
        return partial(resize, size=list(size))
    scaled = [n * f for n, f in zip(shape[2:], factors, strict=True)]
    agree = scaled == list(size) if nearest else list(map(math.floor, scaled)) == list(size)
    need(agree, "the factors place the samples in torch's way")
    return partial(resize, scale_factor=list(factors))


def _laid_out(out: Tensor, layout: torch.memory_format) -> Tensor:
    # The second step sets the strides of the axes of length 1, which later operators look at.
    return out.contiguous(memory_format=layout).resize_(out.shape, memory_format=layout)


def _upsample(mode: str, antialias: bool, input: Tensor, size: list[int], *rest: Any) -> Tensor:
    resize = _resizer(mode, antialias, input.shape, size, *rest)
    if input.dtype == torch.uint8 and input.dim() == 4:
        need(not binding.needs_dispatcher([input]), "under a transform or a mode")
        need_size(max(input.numel(), math.prod(size) * input.shape[1]), _LEAST_LIGHT)
    else:
        plain_floats(input)
        # With many channels last, torch's linear loops have vectors too.
        wide = input.dim() > 3 and input.stride(1) == 1 and input.shape[1] >= 8
        need(antialias or not (wide and "linear" in mode), "torch is as fast")
        if "nearest" not in mode:
            results = math.prod(size) * math.prod(input.shape[:2])
            most = input.numel() if antialias else 4 if mode == "bicubic" else 1
            need_finite_image(input, results, most)
    return _laid_out(resize(input.detach()), suggested_format(input))


def _upsample_backward(
    mode: str, antialias: bool, grad: Tensor, size: list[int], shape: list[int], *rest: Any
) -> Tensor:
    resize = _resizer(mode, antialias, shape, size, *rest)
    plain_floats(grad)
    if "nearest" not in mode:
        need_cotangent(grad, grad)
    # For such an axis, torch's backward pass and its forward pass place the samples differently.
    kept = any(n == m for n, m in zip(shape[2:], size, strict=True))
    need(not (antialias and kept and any(rest[1:])), "the factors place the samples in torch's way")
    # Only torch's linear kernels give a gradient in the layout of `grad`.
    layout = suggested_format(grad) if "linear" in mode else torch.contiguous_format
    blank = torch.empty(shape, dtype=grad.dtype, device="cpu", memory_format=layout)
    return _laid_out(gradients(resize, [blank], [True], grad)[0], layout)


def _kernels() -> dict[str, Kernel]:
    kernels: dict[str, Kernel] = {}
    for ndim in 2, 3:
        kernels[f"grid_sampler_{ndim}d"] = partial(_grid_sample, ndim)
        kernels[f"grid_sampler_{ndim}d_backward"] = partial(_grid_sample_backward, ndim)
    modes = {f"upsample_{m}d": m[:-1] for m in ("linear1", "bilinear2", "bicubic2", "trilinear3")}
    modes |= {f"_upsample_{mode}2d_aa": mode for mode in ("bilinear", "bicubic", "lanczos")}
    # In fewer dimensions, torch makes these copies as fast as we do.
    modes |= {"upsample_nearest3d": "nearest", "_upsample_nearest_exact3d": "nearest-exact"}
    for name, mode in modes.items():
        kernels[name] = partial(_upsample, mode, name.endswith("_aa"))
        kernels[f"{name}_backward"] = partial(_upsample_backward, mode, name.endswith("_aa"))
    return kernels


KERNELS = _kernels()
