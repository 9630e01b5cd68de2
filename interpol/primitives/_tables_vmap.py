"""The Tables operator under vmap: the items of the batch become more rows of one call."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.tables import TableOperands, TableOptions, result_shape, source_shapes
from interpol._dispatch.primitive import Dims, batch_first


def _each(function: Callable[[Tensor, int | None], Tensor], operand: Any, dim: Any) -> Any:
    """function(tensor, its mapped axis) for an operand that is a tensor, a list of them or None."""
    if isinstance(operand, list):
        return [function(*pair) for pair in zip(operand, dim or [None] * len(operand), strict=True)]
    return None if operand is None else function(operand, dim)


def _into_stacked_images(index: Tensor, size: int, images: int) -> Tensor:
    """Shifts each item's (size or 1, rows) indices to its images. One out of range stays so."""
    first = torch.arange(size, device=index.device)[:, None] * images
    index = index.double() if index.is_floating_point() else index.long()
    inside = torch.where(index > -1, index.trunc() + first, index)
    return torch.where(index < images, inside, index + size * images)


def as_more_rows(
    run: Callable[..., Tensor], size: int, dims: Dims, x: TableOperands, o: TableOptions
) -> Tensor:
    dim: Any = TableOperands(*dims)
    operands = zip(x, dims, strict=True)
    item = TableOperands(*[_each(lambda t, d: batch_first(t, d)[0], *pair) for pair in operands])
    shape, images = result_shape(item, o), source_shapes(item, o)[0][0]
    index = batch_first(x.image_index, dim.image_index)
    rows = images if index is None else index.shape[1]
    # A source that all items share is read through the index, and is not copied.
    unmapped = all(d is None for d in dim.sources or ())
    shared = index is not None and o.result != codes.SOURCE and unmapped
    if index is not None and not shared:
        index = _into_stacked_images(index, size, images)

    def folded(tensor: Tensor, d: int | None, count: int = -1) -> Tensor:
        tensor = batch_first(tensor, d)
        return tensor.expand(size, count, *tensor.shape[2:]).flatten(0, 1)

    def per_row(table: Tensor, d: int | None) -> Tensor:
        if d is not None and table.dim() == 2:  # One box for each item.
            table, d = batch_first(table, d).unsqueeze(1), 0
        for_all_rows = d is None and (table.dim() == 1 or table.shape[0] == 1)
        return table if for_all_rows and o.result != codes.WEIGHTS else folded(table, d, rows)

    out = run(
        x.sources if shared else _each(folded, x.sources, dim.sources),
        _each(folded, x.values, dim.values),
        _each(folded, index, 0),
        _each(folded, x.level, dim.level),
        _each(per_row, x.taps, dim.taps),
        _each(per_row, x.weights, dim.weights),
        _each(per_row, x.boxes, dim.boxes),
        o._replace(size=[size * images, *o.size[1:]] if o.size else []),
    )
    out = out.unflatten(0, (size, images if o.result == codes.SOURCE else rows))
    if o.result == codes.PLACES and not shared:
        each, first = max(item.sources[0].numel(), 1), codes.FIRST_ELEMENT
        return torch.where(out < first, out, (out - first) % each + first)
    return out.sum_to_size(size, *shape) if o.result == codes.WEIGHTS else out
