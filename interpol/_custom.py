"""The public forms of the Points and Tables primitives, for building operators."""

from torch import Tensor

from interpol._backends import codes
from interpol._engine import sampling, separable
from interpol._engine.arguments import (
    Flag,
    Number,
    PerAxis,
    as_float,
    check_shape,
    check_tensor,
    check_tensors,
    float_coords,
    result_dtype,
)


def _spread_weight(weight: Tensor, points: Tensor, tail: int) -> Tensor:
    """The weight with the points' rank and point axes. Its batch axes still broadcast."""
    sizes = list(points.shape[-tail:-1])
    given = list(weight.shape)
    weight = sampling.with_rank(weight, points.dim() - 1)
    own = list(weight.shape[1 - tail :])
    if weight.dim() >= points.dim() or any(
        [own[i] != n and own[i] != 1 for i, n in enumerate(sizes)]
    ):
        raise ValueError(
            f"sample: weight must broadcast to the points' {list(points.shape[:-1])}, got {given}"
        )
    return weight.expand(list(weight.shape[: 1 - tail]) + sizes)


def sample(
    input: Tensor,
    points: Tensor,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    extrapolate: Flag = False,
    prefilter: bool = False,
    fill: Number = 0,
    weight: Tensor | None = None,
    sum: bool = False,
    index: Tensor | None = None,
) -> Tensor:
    """Samples an image at a list of points. The options before ``weight`` are `grid_pull`'s.

    Args:
        input: ``(..., [C], *in)``, or ``(N, C, *in)`` with an ``index``.
        points: ``(..., P, D)`` in voxels, or ``(..., P, K, D)`` with ``sum``.
        weight: multiplies each sample; broadcasts to ``points.shape[:-1]``.
        sum: whether to add up each run of ``K`` samples, without storing them.
        index: integers of the points' batch shape: the image that each row of points reads.

    Returns:
        ``(..., [C], P)``. An integer input is a label map, unless weighted or summed.

    >>> import torch
    >>> image, pairs = torch.tensor([10.0, 30.0, 70.0]), torch.tensor([[[0.0], [1.5]]])
    >>> sample(image, pairs, weight=torch.tensor([1.0, 2.0]), sum=True)
    tensor([110.])
    """
    check_tensors("sample", input, "points", points)
    tail = 3 if sum else 2
    if points.dim() < tail or points.shape[-1] == 0:
        wanted = "(..., P, K, D)" if sum else "(..., P, D)"
        raise ValueError(f"sample: points must be {wanted}, got shape {list(points.shape)}")
    ndim, plain = int(points.shape[-1]), weight is None and not sum
    o = sampling.make_options(
        input,
        points,
        ndim,
        interpolation,
        bound,
        extrapolate,
        as_float(fill),
        0,
        codes.GRID,
        None,
        sum,
        plain,
    )
    if index is None:
        image, coords = sampling.align("sample", input, ndim, points, tail)
    else:
        check_tensors("sample", input, "index", index)
        if input.dim() != ndim + 2:
            raise ValueError(
                f"sample: with an index, input must be (N, C) and {ndim} spatial axes, "
                f"got shape {list(input.shape)}"
            )
        rank = max(index.dim(), points.dim() - tail)
        image, coords = input, float_coords(sampling.with_rank(points, rank + tail))
        index = sampling.with_rank(index, rank).unsqueeze(-1)
    if weight is not None:
        check_tensors("sample", input, "weight", weight)
        weight = _spread_weight(float_coords(weight), coords, tail)
    out = sampling.pull("sample", image, coords, weight, index, o, prefilter)
    return sampling.drop_channel(out, input, ndim, image)


def apply_tables(
    input: Tensor,
    indices: list[Tensor],
    weights: list[Tensor],
    adjoint_shape: list[int] | None = None,
) -> Tensor:
    """Resamples the last D axes of a tensor, each by a table of taps.

    Along each axis, ``out[j] = sum(weight[j, t] * input[index[j, t]] for t in range(taps))``.

    Args:
        input: ``(..., *in)``.
        indices: for each axis, integers ``(m, taps)``. -1 marks an absent tap, which is never
            read. Tables ``(*batch, m, taps)`` give each item its own: ``batch`` broadcasts with
            the **first** axes of the input.
        weights: for each axis, floats shaped like its indices. They get gradients.
        adjoint_shape: if given, applies the adjoint, from ``(..., *m)`` to this spatial shape.

    >>> import torch
    >>> index = torch.tensor([[0, 1], [2, -1]])
    >>> apply_tables(torch.tensor([10.0, 30.0, 70.0]), [index], [torch.full((2, 2), 0.5)])
    tensor([20., 35.])
    """
    check_tensor("apply_tables", "input", input)
    ndim = len(indices)
    if not 0 < ndim <= input.dim() or len(weights) != ndim:
        raise ValueError(
            f"apply_tables: needs one index and one weight for each of 1 to {input.dim()} axes, "
            f"got {ndim} and {len(weights)}"
        )
    for d in range(ndim):
        check_tensors("apply_tables", input, "an index", indices[d])
        check_tensors("apply_tables", input, "a weight", weights[d])
        if indices[d].dim() < 2:
            raise ValueError(
                "apply_tables: index and weight must both be (..., m, taps), "
                f"got shape {list(indices[d].shape)}"
            )
        if indices[d].dim() - 2 > input.dim() - ndim:
            raise ValueError(
                f"apply_tables: a table of shape {list(indices[d].shape)} has more batch axes "
                f"than the input, of shape {list(input.shape)}"
            )
    sizes: list[int] = []
    if adjoint_shape is not None:
        sizes = check_shape("apply_tables", adjoint_shape, ndim, 0)
    dtype = result_dtype(sampling.real_part(input), weights[0])
    tables = [separable.Table(indices[d], float_coords(weights[d])) for d in range(ndim)]
    return separable.apply_axes(input, tables, list(range(-ndim, 0)), sizes, dtype)
