"""The Tables primitive in TorchScript, a tap at a time so that memory does not grow with them.

Sources and targets are (items, outer, length, inner), and tables (items, rows, taps).
"""

import math

import torch
from torch import Tensor


def _column(table: Tensor, tap: int) -> Tensor:
    return table[:, None, :, tap, None]


def _read(source: Tensor, index: Tensor) -> Tensor:
    """The rows that one column of indices names: 0 where it is absent, NaN out of range."""
    safe = index.clamp(0, source.shape[2] - 1)
    rows = source.gather(2, safe.expand(source.shape[0], source.shape[1], -1, source.shape[3]))
    return torch.where(index == safe, rows, torch.where(index == -1, 0.0, math.nan).to(rows.dtype))


def apply(source: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    weight = torch.where(index == -1, 0.0, weight)
    out = _read(source, _column(index, 0)) * _column(weight, 0)
    for tap in range(1, index.shape[2]):
        out = out + _read(source, _column(index, tap)) * _column(weight, tap)
    return out


def adjoint(source: Tensor, index: Tensor, weight: Tensor, size: int) -> Tensor:
    # Taps that name no sample go to a spare one.
    index = torch.where((index < 0) | (index >= size), size, index)
    out = source.new_zeros([source.shape[0], source.shape[1], size + 1, source.shape[3]])
    for tap in range(index.shape[2]):
        terms = source * _column(weight, tap)
        out = out.scatter_add(2, _column(index, tap).expand_as(source), terms)
    return out[:, :, :-1]


def dot(source: Tensor, target: Tensor, index: Tensor) -> Tensor:
    sums = [(_read(source, _column(index, t)) * target).sum([1, 3]) for t in range(index.shape[2])]
    return torch.where(index == -1, 0.0, torch.stack(sums, -1))
