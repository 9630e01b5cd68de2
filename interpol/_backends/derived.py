"""What a back end can make of its own gather, scatter and contract, if it has no kernel for it."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from interpol._core.options import Options, adjoint_options
from interpol._core.types import laid_out, narrowed


def gradients(backend: Any, image: Tensor, values: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """Takes the arguments of contract."""
    *points, _, o = rest
    pushed = backend.scatter(values, *points, list(image.shape), adjoint_options(o, image.dtype))
    return pushed, *backend.contract(image, values, *rest)


def _levels(
    image: Tensor,
    coords: Tensor,
    weight: Tensor | None,
    values: Tensor | None,
    table: Tensor,
    o: Options,
) -> Iterator[tuple[Tensor, Tensor, Tensor | None, Tensor | None]]:
    """Views of the operands, for each level of a pyramid."""
    run = coords.shape[-2] // len(table)
    for level, (*shape, start) in enumerate(table.tolist()):
        mine = level * run, run
        yield (
            image.narrow(-1, start, math.prod(shape)).unflatten(-1, shape),
            coords.narrow(-2, *mine),
            weight if weight is None else weight.narrow(-1, *mine),
            values if values is None or o.reduce else values.narrow(-1 - o.nu, *mine),
        )


def gather_by_levels(
    backend: Any, image: Tensor, coords: Tensor, weight: Tensor | None, table: Tensor, o: Options
) -> Tensor:
    dtype = torch.promote_types(o.dtype, torch.float32) if o.reduce else o.dtype
    own = o._replace(pyramid=False, dtype=dtype)
    parts = (
        backend.gather(*x[:3], None, own) for x in _levels(image, coords, weight, None, table, o)
    )
    out = functools.reduce(Tensor.add_, parts) if o.reduce else torch.cat(list(parts), -1 - o.nu)
    return laid_out(narrowed(out, o.dtype), o.channels_last, image.dim() - 2)


def scatter_by_levels(
    backend: Any,
    values: Tensor,
    coords: Tensor,
    weight: Tensor | None,
    table: Tensor,
    size: list[int],
    o: Options,
) -> Tensor:
    out, own = values.new_zeros(size, dtype=o.dtype), o._replace(pyramid=False)
    for target, x, shares, given in _levels(out, coords, weight, values, table, o):
        target += backend.scatter(given, x, shares, None, list(target.shape), own)
    return out


def contract_by_levels(
    backend: Any,
    image: Tensor,
    values: Tensor,
    coords: Tensor,
    weight: Tensor | None,
    table: Tensor,
    wanted: list[bool],
    o: Options,
) -> tuple[Tensor, Tensor]:
    pairs = [
        backend.contract(level, given, x, shares, None, wanted, o._replace(pyramid=False))
        for level, x, shares, given in _levels(image, coords, weight, values, table, o)
    ]
    slopes, shares = zip(*pairs, strict=True)
    return torch.cat(slopes, -2) if wanted[0] else slopes[0], torch.cat(shares, -1)
