"""Tables on regions in TorchScript, a chunk of boxes at a time.

Each axis has a table, (boxes, bins, taps). A chunk's samples are laid out as
(boxes, bins, taps, channels), where bins and taps each run over all the axes in row-major order.
A budget of 0 means one chunk and no loop, for export.
"""

import math

import torch
from torch import Tensor

from interpol._core import codes


def _spread_out(tables: list[Tensor], a: int, b: int) -> list[Tensor]:
    """Each table of a chunk as (boxes, *bins, *taps), with length 1 along the other axes."""
    out: list[Tensor] = []
    for d, table in enumerate(tables):
        shape = [1] * (2 * len(tables))
        shape[d], shape[len(tables) + d] = table.shape[1], table.shape[2]
        chunk = table if b < 0 else table[a:b]
        out.append(chunk.reshape([chunk.shape[0]] + shape))
    return out


def _joined(table: Tensor) -> Tensor:
    ndim = table.dim() // 2
    return table.flatten(ndim + 1).flatten(1, ndim)


def _product(factors: list[Tensor]) -> Tensor:
    out = factors[0]
    for factor in factors[1:]:
        out = out * factor
    return out


def _locate(
    shape: list[int], image: Tensor, index: list[Tensor], a: int, b: int, groups: int
) -> tuple[Tensor, Tensor]:
    """Each tap's row among `_lines`, which is 0 if it is absent, and whether it is present."""
    row = (image if b < 0 else image[a:b]).reshape([-1] + [1] * (2 * len(index)))
    present = (row >= 0) & (row < shape[0])
    for d, along in enumerate(_spread_out(index, a, b)):
        row, present = row * shape[d + 2] + along, present & ((along >= 0) & (along < shape[d + 2]))
    row, present = _joined(row), _joined(present)
    if groups > 1:
        row = row * groups + torch.arange(groups, device=row.device)[:, None]
    return torch.where(present, row + 1, 0), present


def _lines(source: Tensor, groups: int, absent: float) -> Tensor:
    """A row for absent taps, then one for each image, pixel and group."""
    lines = source.flatten(2).unflatten(1, [source.shape[1] // groups, groups])
    lines = lines.permute(0, 3, 2, 1).flatten(0, 2)
    return torch.cat([lines.new_full([1, lines.shape[1]], absent), lines])


def _chunks(index: list[Tensor], channels: int, budget: int) -> list[tuple[int, int]]:
    """Ranges of boxes. An end of -1 takes them all."""
    if budget == 0:
        return [(0, -1)]
    each = channels
    for table in index:
        each *= table.shape[1] * table.shape[2]
    step = max(budget // each, 1)
    return [(first, first + step) for first in range(0, index[0].shape[0], step)]


def _terms(weight: list[Tensor], a: int, b: int, present: Tensor) -> Tensor:
    return torch.where(present, _joined(_product(_spread_out(weight, a, b))), 0.0)


def _as_values(parts: list[Tensor], index: list[Tensor]) -> Tensor:
    return torch.cat(parts).transpose(1, 2).unflatten(2, [table.shape[1] for table in index])


def _per_box(image: Tensor, like: Tensor) -> Tensor:
    return image.reshape([-1] + [1] * (like.dim() - 1))


def apply(
    source: Tensor,
    image: Tensor,
    index: list[Tensor],
    weight: list[Tensor],
    groups: int,
    budget: int,
) -> Tensor:
    lines = _lines(source, groups, 0.0)
    parts: list[Tensor] = []
    for a, b in _chunks(index, lines.shape[1], budget):
        row, present = _locate(list(source.shape), image, index, a, b, groups)
        parts.append((_terms(weight, a, b, present).unsqueeze(2) @ lines[row]).squeeze(2))
    out = _as_values(parts, index)
    return torch.where(_per_box((image >= 0) & (image < source.shape[0]), out), out, math.nan)


def adjoint(
    values: Tensor,
    image: Tensor,
    index: list[Tensor],
    weight: list[Tensor],
    shape: list[int],
    groups: int,
    budget: int,
) -> Tensor:
    pixels, channels = 1, values.shape[1]
    for n in shape[2:]:
        pixels *= n
    lines = values.new_zeros([1 + shape[0] * pixels * groups, channels])
    values = values.flatten(2).transpose(1, 2).unsqueeze(2)
    for a, b in _chunks(index, channels, budget):
        row, present = _locate(shape, image, index, a, b, groups)
        terms = _terms(weight, a, b, present).unsqueeze(-1) * (values if b < 0 else values[a:b])
        lines.scatter_add_(0, row.reshape(-1, 1).expand(-1, channels), terms.flatten(0, 2))
    return lines[1:].reshape(shape[0], pixels, groups, channels).permute(0, 3, 2, 1).reshape(shape)


def dot(
    source: Tensor,
    values: Tensor,
    image: Tensor,
    index: list[Tensor],
    weight: list[Tensor],
    d: int,
    groups: int,
    budget: int,
) -> Tensor:
    """The gradient of the weights of axis d."""
    ndim, lines = len(index), _lines(source, groups, 0.0)
    values = values.flatten(2).transpose(1, 2).unsqueeze(-1)
    whole = [-1] + [table.shape[1] for table in index] + [table.shape[2] for table in index]
    parts = [weight[d][:0]]
    for a, b in _chunks(index, lines.shape[1], budget):
        row, present = _locate(list(source.shape), image, index, a, b, groups)
        products = (lines[row] @ (values if b < 0 else values[a:b])).reshape(whole)
        factors = _spread_out(weight, a, b)
        terms = _product(factors[:d] + factors[d + 1 :] + [products])
        terms = torch.where(present.reshape(whole), terms, 0.0)
        parts.append(terms.movedim([1 + d, 1 + ndim + d], [1, 2]).unsqueeze(-1).flatten(3).sum(3))
    return torch.cat(parts)


def argmax(source: Tensor, image: Tensor, index: list[Tensor], budget: int) -> Tensor:
    lines = _lines(torch.where(source.isnan(), -math.inf, source), 1, -math.inf)
    channels, pixels = source.shape[1], source.flatten(2).shape[2]
    parts: list[Tensor] = []
    for a, b in _chunks(index, channels, budget):
        row, present = _locate(list(source.shape), image, index, a, b, 1)
        best, tap = lines[row].max(2)
        # A row counts images and pixels; the result counts channels too.
        planes = _per_box(image if b < 0 else image[a:b], row) * (channels - 1)
        planes = planes + torch.arange(channels, device=row.device)
        found = row.gather(2, tap) - 1 + planes * pixels + codes.FIRST_ELEMENT
        lacking = torch.where(present.any(2, keepdim=True), codes.NO_NUMBER, codes.NO_TAPS)
        parts.append(torch.where(best > -math.inf, found, lacking))
    out = _as_values(parts, index)
    return torch.where(_per_box((image >= 0) & (image < source.shape[0]), out), out, codes.NO_IMAGE)
