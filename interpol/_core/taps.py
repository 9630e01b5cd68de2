"""The taps of points along one axis: the plain form of cuda/common.

Everything here is TorchScript, changes no tensor in place, and takes sizes as tensors, so that
it also exports to ONNX with dynamic shapes.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.options import Options
from interpol._core.types import widest


class AxisTaps(NamedTuple):
    sample: Tensor  # (taps, points)
    present: Tensor  # (taps, points): an absent tap must not be read
    weights: list[Tensor]  # (taps, points) for each derivative, with the bound's sign
    verdict: Tensor  # (points,) as in cuda/common/point.h: 0 inside, odd outside, even invalid


def degree_of(order: int) -> int:
    return 3 if order == codes.KEYS else order


def _keys_weights(t: Tensor, nu: int) -> list[Tensor]:
    if nu == 0:  # As products, so that a tiny weight has the right sign and a zero one is zero.
        s = 1 - t
        near = [s * ((1 - 1.25 * t) * t + 1), t * ((1 - 1.25 * s) * s + 1)]
        return [-0.75 * s * t * s] + near + [-0.75 * s * t * t]
    polynomials = [
        [0.0, -0.75, 1.5, -0.75],
        [1.0, 0.0, -2.25, 1.25],
        [0.0, 0.75, 1.5, -1.25],
        [0.0, 0.0, -0.75, 0.75],
    ]
    weights: list[Tensor] = []
    for terms in polynomials:
        weight = torch.zeros_like(t)
        for power in range(3, nu - 1, -1):
            weight = weight * t + terms[power] * math.factorial(power) / math.factorial(power - nu)
        weights.append(weight)
    return weights


def tap_weights(t: Tensor, order: int, nu: int) -> Tensor:
    """The nu-th derivative of each tap's weight, for nu up to the degree: (taps, points)."""
    if order == codes.KEYS:
        return torch.stack(_keys_weights(t, nu))
    w = [torch.full_like(t, 1 / math.factorial(order - nu))]
    for p in range(1, order + 1):
        if p <= order - nu:
            inner = [(t + (p - j)) * w[j - 1] + ((j + 1) - t) * w[j] for j in range(1, p)]
            w = [(1 - t) * w[0]] + inner + [t * w[-1]]
        else:
            w = [-w[0]] + [w[j - 1] - w[j] for j in range(1, p)] + [w[-1]]
    return torch.stack(w)


def _period(n: Tensor, bound: int) -> Tensor:
    if bound == codes.DFT:
        return n
    return (2 * (n - 1 + list(codes.MIRROR_GAPS)[bound])).clip(min=1)


def fold_taps(i: Tensor, n: Tensor, bound: int) -> tuple[Tensor, Tensor, Tensor | None]:
    """The sample that each tap reads, whether it reads one, and whether negated.

    It also takes NumPy's arrays.
    """
    if bound <= codes.REPLICATE:
        index = i.clip(min=0).clip(max=n - 1)
        return index, index == i if bound == codes.ZERO else index >= 0, None
    period = _period(n, bound)
    index = i % period
    if bound == codes.DFT:
        return index, index >= 0, None
    mirrored = index >= n
    index = index + mirrored * (period - list(codes.MIRROR_GAPS)[bound] - 2 * index)
    present = (index >= 0) & (index < n)
    return index, present, mirrored if bound == codes.DST1 or bound == codes.DST2 else None


def _fold_coordinate(x: Tensor, n: Tensor, fold: int) -> tuple[Tensor, Tensor]:
    last, slope = n - 1, torch.ones_like(x)
    beyond = (x < 0) | (x > last)
    if fold == codes.WRAP:
        m = torch.fmod(x, last.clamp(min=1))
        x = torch.where(beyond, torch.where(x < 0, m + last, m), x)
        return torch.minimum(x.clamp(min=0), last), slope * (last > 0)
    if fold != codes.CLAMP:
        edge = -0.5 if fold == codes.REFLECT else 0.0
        span = (last - 2 * edge).clamp(min=1)
        m = torch.fmod((x - edge).abs(), 2 * span)
        slope = torch.where((x < edge) ^ (m > span), -slope, slope)
        folded = torch.where(m > span, 2 * span - m, m) + edge
        if fold == codes.MIRROR_TIE:
            folded = torch.where((x > 0) & (m == last + 0.5), last - 1, folded)
        x = torch.where(beyond, folded, x)
    return torch.minimum(x.clamp(min=0), last), slope * ((x > 0) & (x < last))


def past_window(x: Tensor, n: Tensor, o: Options) -> Tensor:
    last = (n - 1).to(x.dtype)
    high = ((n - 1).to(widest(x)) + o.margin).to(x.dtype)
    if o.closed:
        return (x < -o.margin) | (x > high)
    return (x <= -o.margin) | ((x >= high) & (x > last))


def axis_taps(x: Tensor, n: Tensor, d: int, o: Options, nu: int, dtype: torch.dtype) -> AxisTaps:
    """The taps along axis d, of length n, with weights of type `dtype` up to derivative nu."""
    order, bound, size = o.order[d], o.bound[d], n.to(x.dtype)
    degree, slope = degree_of(order), torch.ones_like(size)
    if o.units == codes.FRACTIONS:
        slope, x = size, x * size - 0.5
    elif o.units != codes.VOXELS:
        slope = (size - 1) / 2 if o.units == codes.CENTRES else size / 2
        x = (x + 1) * slope - (0.0 if o.units == codes.CENTRES else 0.5)

    verdict = torch.isnan(x).to(torch.int32) * 4
    if o.margin >= 0:
        verdict = verdict + past_window(x, n, o).to(torch.int32) * 3
    if o.fold > codes.CLAMP or (o.fold == codes.NO_FOLD and bound > codes.REPLICATE):
        verdict = torch.maximum(verdict, torch.isinf(x).to(torch.int32) * 2)
    else:
        x = torch.minimum(x.clamp(min=-2 - degree), 2 * size + degree + 1)
    x = torch.where(verdict == 0, x, 0.0).to(dtype)
    if o.fold != codes.NO_FOLD:
        x, folded = _fold_coordinate(x, n.to(dtype), o.fold)
        slope = slope * folded

    centre = x.floor()
    t = x - centre
    if order == 0 and not o.round_up:
        centre = x.round()
    elif degree % 2 == 0:
        up = (t >= 0.5).to(dtype)
        centre, t = centre + up, t + (0.5 - up)
    if bound > codes.REPLICATE:
        centre = torch.fmod(centre.to(widest(x)), _period(n, bound).to(widest(x)))
    steps = torch.arange(degree + 1, device=x.device) - degree // 2
    index, present, negated = fold_taps(centre.long() + steps[:, None], n, bound)
    if bound == codes.ZERO:
        verdict = torch.maximum(verdict, (~present.any(0)).to(torch.int32))

    weights: list[Tensor] = []
    for k in range(min(nu, degree) + 1):
        w = tap_weights(t, order, k)
        w = w * slope**k if k > 0 else w
        weights.append(w if negated is None else torch.where(negated, -w, w))
    return AxisTaps(index, present, weights, verdict)
