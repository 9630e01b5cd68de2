"""The prefilter in TorchScript. See Note [Prefilter] in cuda/common/filter.h."""

import torch
from torch import Tensor
from torch.nn.functional import pad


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
