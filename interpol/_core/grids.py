"""Stored grids of coordinates."""

import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.arguments import check_shape, check_tensor
from interpol._core.types import is_half


def indices_along(like: Tensor, size: int, trailing: int) -> Tensor:
    """0 to size - 1, with `trailing` axes after it. Half precision could not count that far."""
    dtype = torch.float32 if is_half(like.dtype) else like.dtype
    return torch.arange(size, dtype=dtype, device=like.device).view([size] + [1] * trailing)


def exceeds_float32(shape: list[int]) -> bool:
    """Whether an axis has indices that float32 cannot hold. A compiled program assumes not."""
    if not torch.jit.is_scripting() and torch.compiler.is_compiling():
        return False
    return any([n > 1 << 24 for n in shape])


def identity_grid(
    shape: list[int], dtype: torch.dtype | None = None, device: torch.device | None = None
) -> Tensor:
    """The grid that leaves an image as it is: ``(*shape, D)``, with entry ``[i, j] == (i, j)``."""
    shape = check_shape("identity_grid", shape, len(shape), 0)
    # Nothing is written in place: torch.func.linearize would fold the grid before the writes.
    if dtype is None and exceeds_float32(shape):
        dtype = torch.float64
    like, last = torch.empty(0, dtype=dtype, device=device), len(shape) - 1
    axes = [
        indices_along(like, n, last - d).to(like.dtype).expand(shape) for d, n in enumerate(shape)
    ]
    return torch.stack(axes, -1)


def apply_matrix(matrix: Tensor, shape: list[int]) -> Tensor:
    """(..., D, len(shape) + 1) to (..., *shape, D). No matmul: autocast would round it."""
    ndim, last = matrix.shape[-2], len(shape) - 1
    matrix = matrix.to(torch.float32) if is_half(matrix.dtype) else matrix
    # Each column is repeated along the last axis, so that the large sums run over long rows.
    columns = (
        matrix.transpose(-1, -2)
        .unsqueeze(-2)
        .expand(list(matrix.shape[:-2]) + [-1, shape[last], -1])
    )
    grid = columns.select(-3, last + 1) + columns.select(-3, last) * indices_along(
        matrix, shape[last], 1
    )
    grid, columns = grid.flatten(-2), columns.flatten(-2)
    for q in range(last - 1, -1, -1):
        grid, columns = grid.unsqueeze(q - last - 1), columns.unsqueeze(-3)
        grid = torch.addcmul(grid, columns.select(-2, q), indices_along(matrix, shape[q], last - q))
    return grid.reshape(list(matrix.shape[:-2]) + shape + [ndim])


def project(points: Tensor) -> Tensor:
    """Homogeneous coordinates (..., D + 1) to (..., D), as the kernels have them."""
    divisor = points[..., -1:]
    behind = divisor <= codes.HORIZON
    x = points[..., :-1] / torch.where(behind, 1.0, divisor)
    return torch.where(behind, codes.FAR, x.clamp(-codes.FAR, codes.FAR))


def before_projection(gradient: Tensor, points: Tensor) -> Tensor:
    """The gradient of homogeneous points, from that of their `project`."""
    scaled = gradient / points[..., -1:].clamp(min=codes.HORIZON)
    return torch.cat([scaled, -(scaled * project(points)).sum(-1, keepdim=True)], -1)


def matrix_rows(name: str, argument: str, matrix: Tensor, ndim: int) -> Tensor:
    """(..., D or D + 1, D + 1) as (..., D, D + 1)."""
    check_tensor(name, argument, matrix)
    if matrix.dim() < 2 or matrix.shape[-1] != ndim + 1 or not ndim <= matrix.shape[-2] <= ndim + 1:
        raise ValueError(
            f"{name}: for a shape of {ndim} axes, {argument} must be (..., {ndim} or {ndim + 1}, "
            f"{ndim + 1}), got shape {list(matrix.shape)}"
        )
    return matrix.narrow(-2, 0, ndim)


def affine_grid(mat: Tensor, shape: list[int]) -> Tensor:
    """The grid ``mat @ (*index, 1)`` over an array of the given shape: ``(..., *shape, D)``.

    ``mat`` is ``(..., D, D + 1)`` or ``(..., D + 1, D + 1)``, in voxels. The grid has its dtype.
    """
    shape = check_shape("affine_grid", shape, len(shape), 0)
    return apply_matrix(matrix_rows("affine_grid", "mat", mat, len(shape)), shape).to(mat.dtype)
