"""The Tables primitive with given taps."""

import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.arguments import check_shape, check_tensor, check_tensors
from interpol._core.options import broadcast
from interpol._core.tables import TableOperands, TableOptions
from interpol._core.types import (
    float_coords,
    from_parts,
    is_level,
    real_dtype,
    real_parts,
    result_dtype,
    with_rank,
)
from interpol.primitives._tables_operator import tables


def result_code(name: str, reduce: str, adjoint_shape: list[int] | None) -> int:
    if reduce != "sum" and (reduce not in ["max", "argmax"] or adjoint_shape is not None):
        raise ValueError(
            f"{name}: reduce must be 'sum', or with no adjoint 'max' or 'argmax'; got '{reduce}'"
        )
    if reduce != "sum":
        return codes.MAXIMA if reduce == "max" else codes.PLACES
    return codes.VALUES if adjoint_shape is None else codes.SOURCE


def reduced(x: TableOperands, o: TableOptions) -> Tensor:
    """The operator's result, with the places of maxima as pixels of their planes, or -1."""
    if o.result != codes.PLACES:
        return tables(x, o)
    if len(x.sources) > 1:
        raise ValueError("reduce='argmax' takes one map, and not a pyramid")
    # In place, since fresh memory would cost more than the arithmetic.
    places = tables(x, TableOptions(torch.int64, *o[1:])).sub_(codes.FIRST_ELEMENT)
    lacking, pixels = places < 0, max(x.sources[0].flatten(2).shape[2], 1)
    return places.remainder_(pixels).masked_fill_(lacking, -1)


def as_maps(name: str, input: Tensor, ndim: int, exact: bool) -> Tensor:
    """A real tensor (..., *spatial) as (N, C, *spatial), in a type that the kernels read."""
    if input.dim() < ndim or (exact and input.dim() != ndim + 2):
        wanted = "(N, C) and" if exact else "at least"
        raise ValueError(f"{name}: input needs {wanted} {ndim} axes, got shape {list(input.shape)}")
    if not input.is_floating_point() and not is_level(input.dtype):
        input = float_coords(input)
    return with_rank(input, ndim + 2) if input.dim() <= ndim + 2 else input.flatten(0, -ndim - 2)


def adjoint_size(
    name: str, values: Tensor, adjoint_shape: list[int] | None, indexed: bool, grouped: bool
) -> list[int]:
    """The whole shape of an adjoint's result, for values (K, C, *outputs)."""
    size: list[int] = []
    if adjoint_shape is not None:
        ndim, channels = values.dim() - 2, values.shape[1]
        given = check_shape(name, adjoint_shape, ndim + int(indexed), 0)
        for outputs in values.shape[2:]:
            channels = channels * (outputs if grouped else 1)
        size = [given[0] if indexed else values.shape[0], channels] + given[-ndim:]
    return size


def operands_of(
    maps: list[Tensor],
    index: Tensor | None,
    level: Tensor | None,
    taps: list[Tensor],
    weights: list[Tensor],
    boxes: list[Tensor],
    o: TableOptions,
) -> TableOperands:
    """The maps are the operator's sources, or for an adjoint its values."""
    if o.result == codes.SOURCE:
        return TableOperands(maps[:0], maps[0], index, level, taps, weights, boxes)
    return TableOperands(maps, None, index, level, taps, weights, boxes)


def _batch_of(input: Tensor, given: list[Tensor], ndim: int) -> list[int]:
    """The leading axes that the tables have too, broadcast."""
    rank = max([table.dim() - 2 for table in given])
    if rank > input.dim() - ndim:
        raise ValueError(
            f"apply_tables: a table has more batch axes than the input {list(input.shape)}"
        )
    batch = list(input.shape[:rank])
    for table in given:
        batch = broadcast(batch, (list(table.shape[:-2]) + [1] * rank)[:rank])
    return batch


def _by_rows(table: Tensor, batch: list[int]) -> Tensor:
    if table.dim() == 2 or len(batch) <= 1:
        return with_rank(table, 3)
    own = (list(table.shape[:-2]) + [1] * len(batch))[: len(batch)]
    return table.reshape(own + list(table.shape[-2:])).expand(batch + [-1, -1]).flatten(0, -3)


def apply_tables(
    input: Tensor,
    indices: list[Tensor],
    weights: list[Tensor] | None = None,
    adjoint_shape: list[int] | None = None,
    index: Tensor | None = None,
    grouped: bool = False,
    reduce: str = "sum",
) -> Tensor:
    """Resamples the last D axes of a tensor, each by a table of taps.

    Along each axis, ``out[j] = sum(weight[j, t] * input[index[j, t]] for t in range(taps))``.

    Args:
        input: ``(..., *in)``, or ``(N, C, *in)`` with ``index`` or ``grouped``.
        indices: for each axis, integers ``(m, taps)``. -1 marks an absent tap, which is never
            read. Tables ``(*batch, m, taps)`` give each item its own: ``batch`` broadcasts with
            the **first** axes of the input.
        weights: for each axis, floats shaped like its indices. They get gradients.
        adjoint_shape: if given, applies the adjoint, from ``(..., *m)`` to this spatial shape.
            With an ``index`` it is ``(N, *in)``.
        index: ``(K,)``, the image that each of K rows of tables ``(K, m, taps)`` reads. The result
            is ``(K, C, *m)``, and no image is copied. A NaN gives a row of NaN.
        grouped: whether each output reads channels of its own: with ``B = prod(m)``, output ``b``
            of channel ``c`` reads channel ``c * B + b``.
        reduce: ``"sum"``, or ``"max"``, which takes no weights. A maximum skips NaN, and is 0 if
            it has no taps. Its gradient goes to the first of equal samples. ``"argmax"`` gives
            that sample's index in its flattened plane, or -1.

    >>> index = torch.tensor([[0, 1], [2, -1]])
    >>> apply_tables(torch.tensor([10.0, 30.0, 70.0]), [index], [torch.full((2, 2), 0.5)])
    tensor([20., 35.])
    """
    name, ndim = "apply_tables", len(indices)
    check_tensor(name, "input", input)
    result, taps = result_code(name, reduce, adjoint_shape), list(indices)
    shares: list[Tensor] = [] if weights is None else list(weights)
    if not 0 < ndim <= input.dim() or len(shares) != (0 if result == codes.MAXIMA else ndim):
        raise ValueError(
            f"{name}: needs one index for each of 1 to {input.dim()} axes, and for a sum as many "
            f"weights; got {ndim} and {len(shares)}"
        )
    for k, table in enumerate(taps + shares):
        check_tensors(name, input, "a table", table)
        if table.dim() < 2 or table.shape[-2:] != taps[k % ndim].shape[-2:]:
            raise ValueError(
                f"{name}: index and weight must both be (..., m, taps), got {list(table.shape)}"
            )
    exact, parts = index is not None or grouped, real_parts(input)
    dtype = result_dtype(parts[0], shares[0] if len(shares) > 0 else parts[0])
    batch: list[int] = [] if exact else _batch_of(input, taps + shares, ndim)
    taps = [_by_rows(t, batch) for t in taps]
    shares = [_by_rows(float_coords(t), batch) for t in shares]
    own, between, rows = (
        list(input.shape[: len(batch)]),
        list(input.shape[len(batch) : -ndim]),
        index,
    )
    if own != batch and adjoint_shape is None:  # Several tables read one image.
        images = torch.arange(input.flatten(0, len(own) - 1).shape[0], device=input.device)
        rows = images.view(own).expand(batch).flatten()
    no_codes: list[int] = []
    no_numbers: list[float] = []
    outs: list[Tensor] = []
    for part in parts:
        if len(batch) > 0:
            if adjoint_shape is not None:
                part = part.expand(batch + list(part.shape[len(batch) :]))
            part = part.flatten(0, len(batch) - 1).unsqueeze(1).flatten(1, -ndim - 1)
        maps = as_maps(name, part, ndim, exact)
        if not part.is_floating_point() and not is_level(maps.dtype):
            maps = maps.to(real_dtype([dtype]))
        o = TableOptions(
            dtype,
            result,
            shape=[t.shape[1] for t in taps],
            size=adjoint_size(name, maps, adjoint_shape, index is not None, grouped),
            order=no_codes,
            bound=no_codes,
            anchor=no_codes,
            per=no_numbers,
            grouped=grouped,
        )
        out = reduced(operands_of([maps], rows, None, taps, shares, taps[:0], o), o)
        outs.append(out if exact else out.reshape(batch + between + list(out.shape[2:])))
    return from_parts(outs)
