"""The kernels behind torchvision's operators.

The gradients of `roi_pool` and `ps_roi_pool` stay torchvision's. The first is a plain scatter, and
the second is not the derivative of its forward pass, so ours would differ.
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from interpol import ops
from interpol._accelerate.common import (
    Kernel,
    gradients,
    need,
    need_cotangent,
    need_finite,
    need_finite_image,
    need_size,
    plain_floats,
)
from interpol.ops.regions.upright import roi_argmax

# The least values in a pooled result, products in a convolution, and boxes to suppress.
_LEAST_POOLED, _LEAST_PRODUCTS, _LEAST_BOXES = 1 << 16, 1 << 17, 600
# The most values of a map for each pooled one.
_MOST_UNREAD = 64


def _regions(input: Tensor, rois: Tensor, values_a_box: int) -> tuple[Tensor, Tensor]:
    need(input.dim() == 4, "torchvision refuses it")
    need_size(len(rois) * values_a_box, _LEAST_POOLED)
    need(input.shape[1] >= 4, "too few channels to gain")
    input, rois = plain_floats(input, rois)
    need_finite(rois, "the boxes")
    return input, rois


def _roi_align(input: Tensor, rois: Tensor, scale: float, *rest: Any) -> Tensor:
    *bins, ratio, aligned = rest
    input, rois = _regions(input, rois, each := input.shape[1] * math.prod(bins))
    need_finite_image(input, len(rois) * each, _MOST_UNREAD)
    return ops.roi_align(input, rois, bins, scale, ratio, aligned)


def _roi_align_backward(grad: Tensor, rois: Tensor, scale: float, *rest: Any) -> Tensor:
    bins, shape, options = rest[:2], rest[2:6], rest[6:]
    blank, rois = _regions(grad.new_empty(shape), rois, math.prod(grad.shape[1:]))
    need_cotangent(grad, blank)
    return gradients(
        lambda x: ops.roi_align(x, rois, bins, scale, *options), [blank], [True], grad
    )[0]


def _roi_pool(input: Tensor, rois: Tensor, scale: float, *bins: int) -> tuple[Tensor, Tensor]:
    # The maxima and their places take a pass each, so it takes more to gain.
    operands = *_regions(input, rois, input.shape[1] * math.prod(bins) // 32), list(bins), scale
    return ops.roi_pool(*operands), roi_argmax(*operands).int()


def _with_channels(out: Tensor) -> tuple[Tensor, Tensor]:
    """The result, and the input channel that each of its values was read from."""
    channels = torch.arange(math.prod(out.shape[1:]), dtype=torch.int32, device="cpu")
    return out, channels.view(out.shape[1:]).expand_as(out).contiguous()


def _sensitive_regions(input: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
    operands = _regions(input, rois, input.shape[1])
    need((rois[:, 3:] > rois[:, 1:3]).all(), "an empty box, for which torchvision has its own rule")
    return operands


def _ps_roi_align(input: Tensor, rois: Tensor, scale: float, *rest: int) -> tuple[Tensor, Tensor]:
    *bins, ratio = rest
    input, rois = _sensitive_regions(input, rois)
    need_finite_image(input, len(rois) * input.shape[1], _MOST_UNREAD)
    return _with_channels(ops.ps_roi_align(input, rois, bins, scale, ratio))


def _ps_roi_align_backward(grad: Tensor, rois: Tensor, _: Tensor, scale: float, *rest: int) -> Any:
    bins, ratio, shape = rest[:2], rest[2], rest[3:]
    blank, rois = _sensitive_regions(grad.new_empty(shape), rois)
    need_cotangent(grad, blank)
    return gradients(
        lambda x: ops.ps_roi_align(x, rois, bins, scale, ratio), [blank], [True], grad
    )[0]


def _ps_roi_pool(input: Tensor, rois: Tensor, scale: float, *bins: int) -> tuple[Tensor, Tensor]:
    need(input.shape[1] >= 4 * math.prod(bins), "too few channels to gain")
    return _with_channels(ops.ps_roi_pool(*_sensitive_regions(input, rois), list(bins), scale))


def _convolver(*args: Any) -> Any:
    """Takes torchvision's arguments, and gives a function of their first five."""
    input, weight, offset = args[:3]
    geometry, (groups, fields, masked) = args[5:11], args[11:]
    taps = math.prod(weight.shape[2:])
    fits = input.shape[1] == groups * weight.shape[1] and offset.shape[1] == 2 * fields * taps
    need(fits, "torchvision refuses it")
    need_size(offset.numel() // (2 * fields) * input.shape[1], _LEAST_PRODUCTS)
    plain_floats(*args[:5])
    need_finite(offset, "the offsets")
    need_finite(input, "the image's values")
    stride, padding, dilation = geometry[:2], geometry[2:4], geometry[4:]
    convolve = partial(ops.deform_conv2d, stride=stride, padding=padding, dilation=dilation)
    return lambda x, w, d, mask, bias: convolve(x, d, w, bias, mask=mask if masked else None)


def _deform_conv2d(*args: Any) -> Tensor:
    return _convolver(*args)(*(t.detach() for t in args[:5])).contiguous()


def _deform_conv2d_backward(grad: Tensor, *args: Any) -> tuple[Tensor, ...]:
    convolve = _convolver(*args)
    need_cotangent(grad, args[0])
    found = gradients(convolve, args[:5], [True, True, True, args[-1], True], grad)
    return tuple(torch.zeros_like(args[3]) if t is None else t.contiguous() for t in found)


def _nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    need(boxes.dim() == 2 and boxes.shape[1] == 4, "torchvision refuses it")
    need_size(len(boxes), _LEAST_BOXES)
    boxes, scores = plain_floats(boxes, scores)
    need_finite(boxes.sum(1) + scores, "the boxes and scores")
    proper = threshold >= 0 and (boxes[:, 2:] >= boxes[:, :2]).all()
    need(proper, "an inverted box, for which torchvision has its own rule")
    return ops.nms(boxes, scores, threshold)


KERNELS: dict[str, Kernel] = {
    "roi_align": _roi_align,
    "_roi_align_backward": _roi_align_backward,
    "roi_pool": _roi_pool,
    "ps_roi_align": _ps_roi_align,
    "_ps_roi_align_backward": _ps_roi_align_backward,
    "ps_roi_pool": _ps_roi_pool,
    "deform_conv2d": _deform_conv2d,
    "_deform_conv2d_backward": _deform_conv2d_backward,
    "nms": _nms,
}
