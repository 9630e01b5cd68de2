"""The geometry of the region operators: the table of taps that each bin reads along each axis.

All axes are built at once, laid out as (axes, bins, samples, boxes), so that a table takes few
operators and each runs along the boxes.
"""

import math
import numbers
from typing import Any, NamedTuple

import torch
from torch import Tensor

from interpol._backends import codes
from interpol._backends.options import real_dtype
from interpol._backends.product import ProductOptions
from interpol._backends.taps import tap_weights
from interpol._engine.arguments import as_float
from interpol._engine.capture import is_readable
from interpol._engine.product import product_apply
from interpol._engine.separable import remembered


class Corners(NamedTuple):
    image: Tensor  # (K,)
    low: Tensor  # (D, 1, 1, K) in the order of the input's axes, scaled
    high: Tensor


def corners(rois: Tensor, scale: float) -> Corners:
    """A box that is not finite becomes a point with no image."""
    scale = as_float(scale, "spatial_scale")
    if not -math.inf < scale < math.inf:
        raise ValueError(f"spatial_scale must be finite, got {scale}")
    scaled = rois[:, 1:].t() * scale
    image = rois[:, 0].detach()
    if _is_tame(rois, 1e18 / max(abs(scale), 1.0)):
        image = image.long()
    else:
        finite = scaled.isfinite().all(0) & ~image.isnan()
        # The limits keep conversions to integers, and products of two lengths, in range.
        image = torch.where(finite, image, 0.0).clamp(-1e18, 1e18).long()
        image = torch.where(finite, image, codes.NAN_BOX)
        scaled = torch.where(finite, scaled, 0.0).clamp(-1e18, 1e18)
    high, low = scaled.flip(0).contiguous()[:, None, None].chunk(2)
    return Corners(image, low, high)


def _is_tame(values: Tensor, limit: float) -> bool:
    """Whether a look, where that is free, shows that they need no screening."""
    if torch.jit.is_scripting() or not is_readable(values):
        return False
    return values.numel() > 0 and float(values.detach().abs().max()) + 1 < limit


class _Frame(NamedTuple):
    size: Tensor  # (D, 1, 1, 1)
    last: Tensor
    bins: Tensor
    edges: Tensor  # (max(bins) + 1, 1, 1) counting from 0
    starts: Tensor  # all but the last of them


def _build_frame(
    device: torch.device, rows: int, sizes: list[int], bins: list[int], dtype: torch.dtype
) -> _Frame:
    """Made on the device, and following symbolic and traced sizes."""
    zero = torch.zeros([1, 1, 1], dtype=torch.int64, device=device)
    size, count = [torch.stack([zero + n for n in ns]).to(dtype) for ns in (sizes, bins)]
    edges = torch.arange(rows + 1, dtype=dtype, device=device)[:, None, None]
    return _Frame(size, size - 1, count, edges, edges[:-1])


def _frame(sizes: list[int], bins: list[int], like: Tensor) -> _Frame:
    if torch.jit.is_scripting():
        return _build_frame(like.device, max(bins), sizes, bins, like.dtype)
    else:
        args = tuple(sizes), tuple(bins), like.dtype
        frame: _Frame = remembered(_build_frame, like.device, max(bins), *args)
        return frame


def _steps(count: int, like: Tensor, first: int = 0) -> Tensor:
    return torch.arange(first, first + count, dtype=like.dtype, device=like.device)[:, None]


def _at_most(counts: Tensor, sizes: list[int], spare: int) -> int:
    """A bound on the counts: the longest axis and some spare, or less where looking is free."""
    if is_readable(counts) and counts.numel() > 0:
        return max(min(int(counts.max()), max(sizes) + spare), 1)
    if torch.jit.is_scripting():
        return max(sizes) + spare
    else:
        return _longest(sizes) + spare


@torch.jit.unused
def _longest(sizes: list[int]) -> int:
    """`max` that follows symbolic and traced sizes."""
    if torch.jit.is_tracing():
        return torch.stack(sizes).max()  # type: ignore[arg-type,return-value]
    longest: Any = sizes[0]
    for n in sizes[1:]:
        longest = torch.sym_max(longest, n)
    return longest


def _spline_taps(x: Tensor, last: Tensor, order: int, width: int) -> tuple[Tensor, Tensor]:
    """Indices and weights (width, *x.shape). Taps beyond the map repeat its edge."""
    centre = x.round() if order == 0 else x.floor() if order % 2 == 1 else (x + 0.5).floor()
    centre = centre.detach()
    t = x - centre if order % 2 == 1 else x - centre + 0.5
    weight = tap_weights(t, order, 0) if order > 0 else (0 * t + 1)[None]
    steps = _steps(order + 1, x, -(order // 2)).view(-1, 1, 1, 1, 1)
    index = centre + steps
    index = torch.minimum(index.clamp(min=0) if order > 1 else index, last)
    if width > order + 1:
        padding = [0] * 9 + [width - order - 1]
        return torch.constant_pad_nd(index, padding, -1), torch.constant_pad_nd(weight, padding)
    return index, weight


def sampled(
    box: Corners, sizes: list[int], bins: list[int], ratio: int, aligned: bool, orders: list[int]
) -> tuple[Tensor, Tensor]:
    """The tables of roi_align, (K, D, bins, taps). The order of its arithmetic is torchvision's."""
    if not torch.jit.is_scripting():  # noqa: SIM102
        if not isinstance(ratio, (numbers.Integral, torch.SymInt)):
            raise TypeError(f"sampling_ratio must be an integer, got {ratio}")
    start = box.low - 0.5 if aligned else box.low
    length = (box.high - 0.5) - start if aligned else (box.high - start).clamp(min=1)
    frame = _frame(sizes, bins, start)
    step = length / frame.bins
    start = start + frame.starts * step
    if ratio > 0:
        count = start.new_full([1, 1, 1, 1], ratio)
        sample = _steps(ratio, start)
        wanted = None
    else:
        needed = step.detach().ceil()
        count = needed.clamp(min=1)
        # Samples lie about a pixel apart, so those on the map are few however large the box is.
        skipped = (-1 - start.detach()) / (step.detach() / count).clamp(min=0.5) - 0.5
        sample = skipped.floor().clamp(min=0) + _steps(_at_most(needed, sizes, 5), start)
        wanted = sample < needed
    x = start + (sample + 0.5) * step / count
    inside = (x >= -1) & (x <= frame.size)
    if wanted is not None:
        inside = inside & wanted
    x = torch.minimum(x.clamp(min=0), frame.last)

    width = max(orders) + 1
    if min(orders) + 1 == width:
        index, weight = _spline_taps(x, frame.last, orders[0], width)
    else:
        axes = [_spline_taps(x[d : d + 1], frame.last[d], p, width) for d, p in enumerate(orders)]
        index, weight = torch.cat([a[0] for a in axes], 1), torch.cat([a[1] for a in axes], 1)
    index = torch.where(inside, index, -1.0).long().transpose(0, 4)
    # Not `transpose`: TorchScript would fuse it with the stack before it, and lose tangents.
    weight = weight.movedim([0, 4], [4, 0]) / count[None].transpose(0, 4)
    return index.flatten(3), weight.flatten(3)


def rounded(x: Tensor) -> Tensor:
    """Half away from zero."""
    whole = x.trunc()
    return whole + (2 * (x - whole)).trunc()


def covered(box: Corners, sizes: list[int], bins: list[int], inclusive: bool) -> Tensor:
    """The pixels of each bin, (K, D, bins, taps). Only an inclusive box reaches the last ones."""
    start, frame = rounded(box.low), _frame(sizes, bins, box.low)
    length, limit = rounded(box.high) - start, frame.size if inclusive else frame.last
    edges = frame.edges * ((length + 1 if inclusive else length).clamp(min=1) / frame.bins)
    first = torch.minimum((edges[:, :-1].floor() + start).clamp(min=0), limit)
    end = torch.minimum((edges[:, 1:].ceil() + start).clamp(min=0), limit)
    index = first + _steps(_at_most(end - first, sizes, 0), start)
    return torch.where(index < end, index, -1.0).long().permute(3, 0, 1, 2)


def averaged(
    input: Tensor, image: Tensor, index: Tensor, weight: Tensor, bins: list[int], grouped: bool
) -> Tensor:
    """The bins' weighted sums, in the input's type also under autocast."""
    o = ProductOptions(input.dtype, bins, grouped, bins[:0])
    weight = weight.to(real_dtype([input.dtype]))
    return product_apply(input, image, index, weight, o).to(input.dtype)
