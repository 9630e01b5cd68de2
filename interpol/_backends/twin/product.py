"""The product form of Tables in TorchScript, a chunk of boxes at a time.

A chunk's samples are laid out as (boxes, bins, taps, channels), where bins and taps each run over
all the axes in row-major order. A budget of 0 means one chunk and no loop, for export.
"""

import math

import torch
from torch import Tensor

from interpol._backends import codes


def _spread_out(table: Tensor, d: int, bins: list[int]) -> Tensor:
    """Axis d's table as (boxes, *bins, *taps), with length 1 along the other axes."""
    out = table[:, d, : bins[d]]
    for _ in range(d):
        out = out.unsqueeze(-2).unsqueeze(1)
    for e in range(d + 1, len(bins)):
        out = out.unsqueeze(e + 1).unsqueeze(-1)
    return out


def _joined(table: Tensor, ndim: int) -> Tensor:
    return table.flatten(ndim + 1).flatten(1, ndim)


def _weights(weight: Tensor, bins: list[int], without: int = -1) -> Tensor:
    out = torch.ones_like(weight[:, 0, 0, 0]).reshape([-1] + [1] * (2 * len(bins)))
    for d in range(len(bins)):
        if d != without:
            out = out * _spread_out(weight, d, bins)
    return out


def _locate(
    shape: list[int], image: Tensor, index: Tensor, bins: list[int], groups: int
) -> tuple[Tensor, Tensor]:
    """Each tap's row among `_lines`, which is 0 if it is absent, and whether it is present."""
    row = image.reshape([-1] + [1] * (2 * len(bins)))
    present = (row >= 0) & (row < shape[0])
    for d in range(len(bins)):
        along = _spread_out(index, d, bins)
        row, present = row * shape[d + 2] + along, present & (along >= 0) & (along < shape[d + 2])
    row, present = _joined(row, len(bins)), _joined(present, len(bins))
    if groups > 1:
        row = row * groups + torch.arange(groups, device=row.device)[:, None]
    return torch.where(present, row + 1, 0), present


def _lines(source: Tensor, groups: int, absent: float) -> Tensor:
    """A row for absent taps, then one for each image, pixel and group."""
    lines = source.flatten(2).unflatten(1, [source.shape[1] // groups, groups])
    lines = lines.permute(0, 3, 2, 1).flatten(0, 2)
    return torch.cat([lines.new_full([1, lines.shape[1]], absent), lines])


def _chunks(index: Tensor, channels: int, bins: list[int], budget: int) -> list[tuple[int, int]]:
    if budget == 0:
        return [(0, index.shape[0])]
    each = channels
    for n in bins:
        each *= n * index.shape[3]
    step = max(budget // each, 1)
    return [(first, first + step) for first in range(0, index.shape[0], step)]


def _terms(weight: Tensor, present: Tensor, bins: list[int]) -> Tensor:
    return torch.where(present, _joined(_weights(weight, bins), len(bins)), 0.0)


def _as_values(parts: list[Tensor], bins: list[int]) -> Tensor:
    return torch.cat(parts).transpose(1, 2).unflatten(2, bins)


def _has_image(image: Tensor, images: int) -> Tensor:
    return ((image >= 0) & (image < images))[:, None, None]


def apply(
    source: Tensor,
    image: Tensor,
    index: Tensor,
    weight: Tensor,
    bins: list[int],
    groups: int,
    budget: int,
) -> Tensor:
    lines = _lines(source, groups, 0.0)
    parts: list[Tensor] = []
    for a, b in _chunks(index, lines.shape[1], bins, budget):
        row, present = _locate(list(source.shape), image[a:b], index[a:b], bins, groups)
        sums = (_terms(weight[a:b], present, bins).unsqueeze(2) @ lines[row]).squeeze(2)
        parts.append(torch.where(_has_image(image[a:b], source.shape[0]), sums, math.nan))
    return _as_values(parts, bins)


def adjoint(
    values: Tensor,
    image: Tensor,
    index: Tensor,
    weight: Tensor,
    shape: list[int],
    bins: list[int],
    groups: int,
    budget: int,
) -> Tensor:
    pixels, channels = 1, values.shape[1]
    for n in shape[2:]:
        pixels *= n
    lines = values.new_zeros([1 + shape[0] * pixels * groups, channels])
    values = values.flatten(2).transpose(1, 2).unsqueeze(2)
    for a, b in _chunks(index, channels, bins, budget):
        row, present = _locate(shape, image[a:b], index[a:b], bins, groups)
        terms = (_terms(weight[a:b], present, bins).unsqueeze(-1) * values[a:b]).flatten(0, 2)
        lines.scatter_add_(0, row.reshape(-1, 1).expand_as(terms), terms)
    return lines[1:].reshape(shape[0], pixels, groups, channels).permute(0, 3, 2, 1).reshape(shape)


def dot(
    source: Tensor,
    values: Tensor,
    image: Tensor,
    index: Tensor,
    weight: Tensor,
    bins: list[int],
    groups: int,
    budget: int,
) -> Tensor:
    ndim, lines = len(bins), _lines(source, groups, 0.0)
    values = values.flatten(2).transpose(1, 2).unsqueeze(-1)
    parts: list[Tensor] = []
    for a, b in _chunks(index, lines.shape[1], bins, budget):
        row, present = _locate(list(source.shape), image[a:b], index[a:b], bins, groups)
        whole = [-1] + bins + [index.shape[3]] * ndim
        products, present = (lines[row] @ values[a:b]).reshape(whole), present.reshape(whole)
        axes: list[Tensor] = []
        for d in range(ndim):
            terms = torch.where(present, products * _weights(weight[a:b], bins, d), 0.0)
            terms = terms.movedim([1 + d, 1 + ndim + d], [1, 2]).unsqueeze(-1).flatten(3).sum(3)
            axes.append(torch.constant_pad_nd(terms, [0, 0, 0, index.shape[2] - bins[d]]))
        parts.append(torch.stack(axes, 1))
    return torch.cat(parts)


def argmax(source: Tensor, image: Tensor, index: Tensor, bins: list[int], budget: int) -> Tensor:
    lines = _lines(torch.where(source.isnan(), -math.inf, source), 1, -math.inf)
    channels, pixels = source.shape[1], source.flatten(2).shape[2]
    parts: list[Tensor] = []
    for a, b in _chunks(index, channels, bins, budget):
        row, present = _locate(list(source.shape), image[a:b], index[a:b], bins, 1)
        best, tap = lines[row].max(2)
        # A row counts images and pixels; the result counts channels too.
        planes = image[a:b, None, None] * (channels - 1) + torch.arange(channels, device=row.device)
        found = row.gather(2, tap) - 1 + planes * pixels + codes.FIRST_ELEMENT
        lacking = torch.where(present.any(2, keepdim=True), codes.NO_NUMBER, codes.EMPTY_BIN)
        found = torch.where(best > -math.inf, found, lacking)
        parts.append(torch.where(_has_image(image[a:b], source.shape[0]), found, codes.NO_IMAGE))
    return _as_values(parts, bins)
