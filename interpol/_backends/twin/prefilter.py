"""The prefilter in TorchScript. See Note [Prefilter] in cuda/common/filter.h."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from interpol._core import filters
from interpol._core.taps import fold_taps


def _recursion(lines: Tensor, pole: float, eps: float, forward: bool) -> Tensor:
    """y[i] = x[i] + pole * y[i -+ 1], in a few whole-tensor steps that each double the reach."""
    n, reach = lines.shape[1], 1
    while reach < n and abs(pole) > eps:
        if forward:
            shifted = pad(lines[:, : n - reach], [0, 0, reach, 0])
        else:
            shifted = pad(lines[:, reach:], [0, 0, 0, reach])
        lines = torch.add(lines, shifted, alpha=pole)
        reach, pole = 2 * reach, pole * pole
    return lines


def filter_lines(
    lines: Tensor, poles: list[float], gain: float, eps: float, table: Tensor, ends: list[int]
) -> Tensor:
    """Filters the middle axis of (outer, n, inner)."""
    lines = lines * gain
    for forward in [True, False]:
        for pole in poles:
            lines = _recursion(lines, pole, eps, forward)
    terms = [table[:, j, None] * lines[:, end : end + 1] for j, end in enumerate(ends)]
    mend = torch.stack(terms).sum(0)
    head = table.shape[0] // 2
    tail = lines.shape[1] - table.shape[0] + head
    parts = [
        lines[:, :head] + mend[:, :head],
        lines[:, head:tail],
        lines[:, tail:] + mend[:, head:],
    ]
    return torch.cat(parts, 1)


def iterate(samples: Tensor, dim: int, order: int, bound: int, transpose: bool) -> Tensor:
    """Filters an axis of unknown length, for which `filter_lines` has no table.

    This is Chebyshev's iteration. The sampling matrix has its eigenvalues between the spline's
    responses at the highest frequency and at 0, so each step gains a factor of the largest pole.
    """
    kernel, reach = filters.at_integers(order), order // 2
    lines = samples.movedim(dim, 0)
    rest = lines.reshape(lines.shape[0], -1)
    position = torch.arange(rest.shape[0], device=rest.device)
    taps = position + torch.arange(-reach, reach + 1, device=rest.device)[:, None]
    index, present, negated = fold_taps(taps, position[-1] + 1, bound)
    index = torch.where(present, index, 0)
    weight = torch.tensor(kernel, dtype=rest.dtype, device=rest.device)[:, None] * present
    weight = (weight if negated is None else torch.where(negated, -weight, weight))[..., None]
    targets, zeros = index.reshape(-1, 1).expand(-1, rest.shape[1]), torch.zeros_like(rest)

    def sampled(x: Tensor) -> Tensor:
        if transpose:
            return zeros.scatter_add(0, targets, (weight * x).flatten(0, 1))
        return (weight * x[index]).sum(0)

    lowest = abs(sum(w * (-1) ** i for i, w in enumerate(kernel)))
    centre, radius = (1 + lowest) / 2, (1 - lowest) / 2
    rate = radius / (centre + math.sqrt(lowest))
    rho = radius / centre
    out = step = rest * rest.new_tensor(1 / centre)
    for _ in range(math.ceil(math.log(torch.finfo(rest.dtype).eps / 2, rate))):
        rest, before, rho = rest - sampled(step), rho, 1 / (2 * centre / radius - rho)
        step = step * rest.new_tensor(rho * before) + rest * rest.new_tensor(2 * rho / radius)
        out = out + step
    return out.reshape(lines.shape).movedim(0, dim)
