"""The Points primitive on one chunk of points: a tensor product of the axes' taps.

Images are laid end to end as (C, samples + 1). Every absent tap points at the extra sample,
which holds 0, so that no real sample is ever multiplied by a weight that should not count.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.options import Options
from interpol._core.taps import AxisTaps, axis_taps


class Taps(NamedTuple):
    axes: list[AxisTaps]
    sample: Tensor  # (*taps of each axis, points)
    outside: Tensor  # (points,)
    invalid: Tensor


def locate(
    x: Tensor, start: Tensor, sizes: Tensor, spare: Tensor, o: Options, nu: int, dtype: torch.dtype
) -> Taps:
    """x is (points, D), and `start` is where each point's image begins, or -1."""
    ndim = len(o.order)
    axes: list[AxisTaps] = []
    verdict = (start < 0).to(torch.int32) * 4
    for d in range(ndim):
        component = d if o.units == codes.VOXELS else ndim - 1 - d
        axes.append(axis_taps(x[:, component].contiguous(), sizes[d], d, o, nu, dtype))
        verdict = torch.maximum(verdict, axes[d].verdict)
    index, stride = torch.where(verdict == 0, start, spare), torch.ones_like(spare)
    for d in range(ndim - 1, -1, -1):
        offset = torch.where(axes[d].present, axes[d].sample * stride, spare)
        index = _along(offset, 0, ndim - d) + index
        stride = stride * sizes[d]
    outside = (verdict == 1) | (verdict == 3)
    if torch.jit.is_scripting() and index.is_cpu:
        index.clamp_max_(int(spare))  # Several times faster. Exporting does not script.
    else:
        index = torch.minimum(index, spare)
    return Taps(axes, index, outside, (verdict == 2) | (verdict == 4))


def _along(taps: Tensor, axis: int, ndim: int) -> Tensor:
    """(taps, points), shaped to broadcast along one of ndim tap axes."""
    for _ in range(ndim - 1 - axis):
        taps = taps.unsqueeze(-2)
    return taps


def derivatives(o: Options, nu: int) -> list[list[int]]:
    """For each component of the nu-th derivative, its order along each axis."""
    ndim = len(o.order)
    result = [[0] * ndim]
    for _ in range(nu):
        raised: list[list[int]] = []
        for alpha in result:
            for component in range(ndim):
                axis = component if o.units == codes.VOXELS else ndim - 1 - component
                raised.append([alpha[d] + int(d == axis) for d in range(ndim)])
        result = raised
    return result


def vanishes(taps: Taps, alpha: list[int]) -> bool:
    return any([alpha[d] >= len(axis.weights) for d, axis in enumerate(taps.axes)])


def read(image: Tensor, taps: Taps) -> Tensor:
    """(C, *taps of each axis, points)."""
    flat = taps.sample.reshape(1, -1).expand(image.shape[0], -1)
    return image.gather(1, flat).reshape([image.shape[0]] + list(taps.sample.shape))


def _fill_share(taps: Taps, alpha: list[int], o: Options) -> Tensor:
    beyond, whole = torch.zeros_like(taps.axes[0].weights[0][0]), 1.0
    for d, axis in enumerate(taps.axes):
        out = (axis.weights[alpha[d]] * ~axis.present).sum(0) * float(o.bound[d] == codes.ZERO)
        total = float(alpha[d] == 0)
        beyond = out * whole + (total - out) * beyond
        whole *= total
    return torch.where(beyond == 0, beyond, beyond * o.fill)


def blend(samples: Tensor, taps: Taps, alpha: list[int], o: Options) -> Tensor:
    """One derivative at each point: (C, points)."""
    ndim, is_value = len(alpha), sum(alpha) == 0
    if vanishes(taps, alpha):
        out = samples.new_zeros([samples.shape[0], samples.shape[-1]])
    else:
        out = samples
        for d, axis in enumerate(taps.axes):
            out = (out * _along(axis.weights[alpha[d]], d, ndim)).sum(1)
        if o.fill != 0 and (is_value or math.isfinite(o.fill)):
            out = out + _fill_share(taps, alpha, o)
    out = torch.where(taps.outside, o.fill if is_value else 0.0, out)
    return torch.where(taps.invalid, math.nan, out)


def spread(values: Tensor, taps: Taps, alpha: list[int]) -> Tensor:
    """The transpose of blend: (C, points) to (C, *taps of each axis, points)."""
    for d in range(len(alpha) - 1, -1, -1):
        values = values.unsqueeze(1) * _along(taps.axes[d].weights[alpha[d]], d, len(alpha))
    return values


def vote(labels: Tensor, taps: Taps, spare: Tensor, fill: int) -> Tensor:
    """The label with the largest sum of weights at each point: (C, points)."""
    ones = torch.ones_like(taps.axes[0].weights[0][:1])
    weight = (spread(ones, taps, [0] * len(taps.axes)) * (taps.sample != spare)).flatten(1, -2)
    label, order = read(labels, taps).flatten(1, -2).sort(1)
    changes = (label != torch.cat([label[:, :1], label[:, :-1]], 1)).long()
    run = changes.cumsum(1)
    weight = weight.expand_as(order).gather(1, order)
    score = torch.zeros_like(weight).scatter_add(1, run, weight).gather(1, run)
    best = score.amax(1, keepdim=True)
    tie = 1e-13  # kTie in cuda/common/vote.h
    first = (score >= best - tie).to(torch.int32).argmax(1, keepdim=True)
    winner = torch.where(best > tie, label.gather(1, first), fill).squeeze(1)
    return torch.where(taps.invalid, 0, winner)
