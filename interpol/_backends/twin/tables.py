"""Tables along one axis in TorchScript, some taps at a time so that memory does not grow with them.

Lines are (images, outer, length, inner), and tables (images or 1, outputs, taps). A budget of 0
means all taps at once, for export.
"""

import math

import torch
from torch import Tensor


def _parts(table: Tensor, lines: Tensor, budget: int) -> list[Tensor]:
    each = lines.shape[0] * lines.shape[1] * table.shape[1] * lines.shape[3]
    return [table] if budget == 0 else list(table.split(max(budget // max(each, 1), 1), 2))


def _across(index: Tensor, lines: Tensor) -> Tensor:
    return index.flatten(1)[:, None, :, None].expand(
        lines.shape[0], lines.shape[1], -1, lines.shape[3]
    )


def apply(lines: Tensor, index: Tensor, weight: Tensor, budget: int) -> Tensor:
    """An absent tap reads a spare sample of 0. One out of range gives NaN."""
    present = (index >= 0) & (index < lines.shape[2])
    weight = torch.where(present, weight, torch.where(index == -1, 0.0, math.nan).to(weight.dtype))
    index, lines = torch.where(present, index + 1, 0), torch.constant_pad_nd(lines, [0, 0, 1, 0])
    out, weights = lines.new_zeros([]), _parts(weight, lines, budget)
    for k, part in enumerate(_parts(index, lines, budget)):
        samples = lines.gather(2, _across(part, lines)).unflatten(2, list(part.shape[1:]))
        out = out + (samples * weights[k][:, None, :, :, None]).sum(3)
    return out


def adjoint(lines: Tensor, index: Tensor, weight: Tensor, size: int, budget: int) -> Tensor:
    """Taps that name no sample add to a spare one."""
    index = torch.where((index >= 0) & (index < size), index + 1, 0)
    out = lines.new_zeros([lines.shape[0], lines.shape[1], size + 1, lines.shape[3]])
    weights = _parts(weight, lines, budget)
    for k, part in enumerate(_parts(index, lines, budget)):
        terms = lines.unsqueeze(3) * weights[k][:, None, :, :, None]
        out = out.scatter_add(2, _across(part, lines), terms.flatten(2, 3))
    return out[:, :, 1:]
