"""The Points primitive in TorchScript: flattens the operands and walks them in chunks.

`budget` bounds the taps that a chunk holds, so memory does not grow with the order. A budget of
0 asks for one chunk and no write in place, as ONNX export needs.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from interpol._backends.twin import chunk
from interpol._core import codes
from interpol._core.grids import before_projection, project
from interpol._core.options import Options, Shapes, coords_shape, locate_images
from interpol._core.taps import degree_of
from interpol._core.types import narrowed, widest


class Rows(NamedTuple):
    """A tensor with its own batch axes flattened, and the one that each row of the call reads."""

    data: Tensor
    which: Tensor


class Points(NamedTuple):
    coords: Rows
    weight: Rows | None
    start: Tensor  # of each row's image, or -1
    sizes: Tensor  # of the image; or for a pyramid (D + 1, L), each level's sizes and its start
    spare: Tensor  # the index of the extra sample
    shapes: Shapes
    real: torch.dtype


class Span(NamedTuple):
    row: int
    row_end: int
    point: int
    point_end: int


def _product(sizes: list[int]) -> int:
    product = 1
    for size in sizes:
        product = product * size
    return product


def _numbered(own: list[int], batch: list[int], device: torch.device) -> Tensor:
    return torch.arange(_product(own), device=device).reshape(own).expand(batch).reshape(-1)


def _rows(tensor: Tensor, batch: list[int], tail: list[int]) -> Rows:
    own = list(tensor.shape[: len(batch)])
    return Rows(tensor.reshape([_product(own)] + tail), _numbered(own, batch, tensor.device))


def _take(rows: Rows, span: Span, axis: int, first: int, end: int) -> Tensor:
    return rows.data.narrow(axis, first, end - first)[rows.which[span.row : span.row_end]]


def prepare(
    coords: Tensor,
    weight: Tensor | None,
    index: Tensor | None,
    s: Shapes,
    o: Options,
    real: torch.dtype,
) -> Points:
    count, volume = _product(s.points), _product(s.spatial)
    tail = coords_shape(o, s.points if o.source >= codes.MATRIX else [count])
    if index is None or o.pyramid:
        start = _numbered(s.images, s.batch, coords.device) * volume
    else:
        strides = [_product(s.images[i + 1 :]) * volume for i in range(len(s.images))]
        start = locate_images(index, s, strides)
    zero = coords.new_zeros([], dtype=torch.int64)
    sizes = torch.stack([zero + n for n in s.spatial])
    if index is not None and o.pyramid:
        table = index.to(coords.device, torch.int64)
        shapes, first = table[:, :-1], table[:, -1:]
        fits = (shapes > 0).all(1, True) & (first >= 0) & (first + shapes.prod(1, True) <= volume)
        sizes = torch.cat([shapes.clamp(min=1), torch.where(fits, first, -1)], 1).t()
    return Points(
        _rows(coords, s.batch, tail),
        None if weight is None else _rows(weight, s.batch, [count]),
        start,
        sizes,
        zero + _product(s.images) * volume,
        s,
        real,
    )


def _spans(p: Points, o: Options, budget: int) -> list[Span]:
    rows, count = _product(p.shapes.batch), _product(p.shapes.points)
    if budget == 0:
        return [Span(0, rows, 0, count)]
    summed = p.shapes.points[-1] if o.reduce else 1
    taps = _product([degree_of(order) + 1 for order in o.order])
    step = max(budget // (max(taps * p.shapes.channels, 16) * summed), 1) * summed
    row_step = max(step // count, 1)
    spans: list[Span] = []
    for row in range(0, rows, row_step):
        for first in range(0, count, step):
            spans.append(Span(row, min(row + row_step, rows), first, min(first + step, count)))
    return spans


def _lattice(p: Points, span: Span) -> Tensor:
    """Each point's index along the point axes, and a 1: (points, axes + 1)."""
    flat = torch.arange(span.point, span.point_end, device=p.start.device)
    columns = [torch.ones_like(flat)]
    for size in p.shapes.points[::-1]:
        rest = torch.div(flat, size, rounding_mode="trunc")
        columns.insert(0, flat - rest * size)
        flat = rest
    return torch.stack(columns, -1).to(p.real)


def _mapped(p: Points, span: Span) -> Tensor:
    """The matrix times each point's index. Not a matmul, which may run in reduced precision."""
    matrix = p.coords.data[p.coords.which[span.row : span.row_end]].to(p.real)
    return (matrix[:, None] * _lattice(p, span)[:, None]).sum(-1)


def _locate(p: Points, span: Span, o: Options, nu: int, dtype: torch.dtype) -> chunk.Taps:
    if o.source >= codes.MATRIX:
        x = project(_mapped(p, span)) if o.source == codes.PROJECTIVE else _mapped(p, span)
    else:
        x = _take(p.coords, span, 1, span.point, span.point_end).to(p.real)
        if o.source == codes.DISPLACEMENT:
            x = x + _lattice(p, span)[:, :-1]
    start = p.start[span.row : span.row_end, None].expand(-1, x.shape[1]).reshape(-1)
    sizes = p.sizes
    if o.pyramid:
        count = p.shapes.points[-1]
        place = torch.arange(span.point, span.point_end, device=start.device) % count
        level = torch.div(place * sizes.shape[1], count, rounding_mode="trunc")
        sizes = sizes.index_select(1, level.expand(x.shape[0], -1).reshape(-1))
        start = torch.where(sizes[-1] < 0, -1, start + sizes[-1])
    return chunk.locate(x.flatten(0, 1), start, sizes, p.spare, o, nu, dtype)


def _weighted(values: Tensor, p: Points, span: Span) -> Tensor:
    """values is (..., points)."""
    weight = p.weight
    if weight is None:
        return values
    return values * _take(weight, span, 1, span.point, span.point_end).reshape(-1).to(p.real)


def _end_to_end(image: Tensor, s: Shapes, dtype: torch.dtype) -> Tensor:
    flat = image.movedim(len(s.images), 0).flatten(1).to(dtype)
    return torch.cat([flat, flat.new_zeros([s.channels, 1])], 1)


def _value_rows(values: Tensor, p: Points, o: Options) -> Rows:
    s = p.shapes
    outputs = _product(s.points[:-1] if o.reduce else s.points)
    return _rows(values, s.batch, [s.channels, outputs, _product([len(o.order)] * o.nu)])


def _take_values(values: Rows, p: Points, span: Span, o: Options) -> Tensor:
    """(components, C, points), each sum's value repeated over its points."""
    summed = p.shapes.points[-1] if o.reduce else 1
    part = _take(values, span, 2, span.point // summed, span.point_end // summed).to(p.real)
    return part.permute(3, 1, 0, 2).unsqueeze(-1).expand(-1, -1, -1, -1, summed).flatten(2)


def gather(image: Tensor, p: Points, o: Options, labels: bool, budget: int) -> Tensor:
    s, alphas = p.shapes, chunk.derivatives(o, o.nu)
    flat = _end_to_end(image, s, torch.int64 if labels else p.real)
    summed = s.points[-1] if o.reduce else 1
    shape = [_product(s.batch), s.channels, _product(s.points) // summed, len(alphas)]
    whole = image.new_empty(s.values, dtype=o.dtype)
    out = whole.view(shape)
    for span in _spans(p, o, budget):
        taps = _locate(p, span, o, o.nu, widest(image) if labels else p.real)
        if labels:
            part = chunk.vote(flat, taps, p.spare, int(o.fill))[None]
        else:
            samples = chunk.read(flat, taps)
            part = torch.stack([chunk.blend(samples, taps, alpha, o) for alpha in alphas])
        part = _weighted(part, p, span).unflatten(-1, [span.row_end - span.row, -1, summed])
        part = (part.sum(-1) if o.reduce else part.squeeze(-1)).permute(2, 1, 3, 0)
        part = narrowed(part, o.dtype)
        if budget == 0:
            out = part
        else:
            out[span.row : span.row_end, :, span.point // summed : span.point_end // summed] = part
    return out.reshape(s.values) if budget == 0 else whole


def scatter(values: Tensor, p: Points, o: Options, sums: torch.dtype, budget: int) -> Tensor:
    s, rows = p.shapes, _value_rows(values, p, o)
    out = values.new_zeros([s.channels, _product(s.images + s.spatial) + 1], dtype=sums)
    for span in _spans(p, o, budget):
        taps = _locate(p, span, o, o.nu, p.real)
        part = _weighted(_take_values(rows, p, span, o), p, span)
        total: Tensor | None = None
        for i, alpha in enumerate(chunk.derivatives(o, o.nu)):
            if not chunk.vanishes(taps, alpha):
                shares = chunk.spread(part[i], taps, alpha).flatten(1)
                total = shares if total is None else total + shares
        if total is not None:
            index = taps.sample.reshape(1, -1).expand(s.channels, -1)
            if budget == 0:
                out = out.scatter_add(1, index, total.to(sums))
            else:
                out.scatter_add_(1, index, total.to(sums))
    out = out[:, :-1].reshape([s.channels] + s.images + s.spatial).movedim(0, len(s.images))
    return out.to(o.dtype).clone(memory_format=torch.contiguous_format)


def contract(
    image: Tensor, values: Tensor, p: Points, o: Options, wanted: list[bool], budget: int
) -> tuple[Tensor, Tensor]:
    s, ndim, matrix = p.shapes, len(o.order), o.source >= codes.MATRIX
    flat, rows = _end_to_end(image, s, p.real), _value_rows(values, p, o)
    count, points = _product(s.batch), _product(s.points)
    tail = coords_shape(o, s.points if matrix else [points])
    to_coords = flat.new_zeros([count] + tail if wanted[0] else [0])
    to_weight = flat.new_zeros([count, points] if wanted[1] else [0])
    for span in _spans(p, o, budget):
        taps = _locate(p, span, o, o.nu + int(wanted[0]), p.real)
        samples, cotangent = chunk.read(flat, taps), _take_values(rows, p, span, o)
        height = span.row_end - span.row
        if wanted[0]:
            slopes = flat.new_zeros([ndim, cotangent.shape[-1]])
            for i, alpha in enumerate(chunk.derivatives(o, o.nu + 1)):
                if not chunk.vanishes(taps, alpha):
                    slope = chunk.blend(samples, taps, alpha, o)
                    slopes[i % ndim] += (cotangent[i // ndim] * slope).sum(0)
            slopes = torch.where(taps.outside, 0.0, _weighted(slopes, p, span))
            slopes = slopes.t().reshape(height, -1, ndim)
            if o.source == codes.PROJECTIVE:
                slopes = before_projection(slopes, _mapped(p, span))
            if matrix:
                moments = slopes[..., None] * _lattice(p, span)[:, None]
                to_coords[span.row : span.row_end] += moments.sum(1)
            else:
                to_coords[span.row : span.row_end, span.point : span.point_end] = slopes
        if wanted[1]:
            for i, alpha in enumerate(chunk.derivatives(o, o.nu)):
                term = (cotangent[i] * chunk.blend(samples, taps, alpha, o)).sum(0).view(height, -1)
                to_weight[span.row : span.row_end, span.point : span.point_end] += term
    return to_coords, to_weight
