"""Stored grids of coordinates."""

import torch
from torch import Tensor

from interpol._backends.options import is_half
from interpol._engine.arguments import check_shape


def _indices(like: Tensor, size: int, trailing: int) -> Tensor:
    """0 to size - 1, with `trailing` axes after it. Half precision could not count that far."""
    dtype = torch.float32 if is_half(like.dtype) else like.dtype
    return torch.arange(size, dtype=dtype, device=like.device).view([size] + [1] * trailing)


def identity_grid(
    shape: list[int], dtype: torch.dtype | None = None, device: torch.device | None = None
) -> Tensor:
    """The grid that leaves an image as it is: ``(*shape, D)``, with entry ``[i, j] == (i, j)``."""
    shape = check_shape("identity_grid", shape, len(shape), 0)
    # Nothing is written in place: torch.func.linearize would fold the grid before the writes.
    like, last = torch.empty(0, dtype=dtype, device=device), len(shape) - 1
    axes = [_indices(like, n, last - d).to(like.dtype).expand(shape) for d, n in enumerate(shape)]
    return torch.stack(axes, -1)


def _check_displacement(name: str, disp: Tensor) -> None:
    if disp.dim() == 0 or disp.dim() <= disp.shape[-1]:
        raise ValueError(
            f"{name}: disp must be (..., *spatial, D) with D spatial axes, "
            f"got shape {list(disp.shape)}"
        )


def add_identity_grid_(disp: Tensor) -> Tensor:
    """Turns a displacement ``(..., *spatial, D)``, in voxels, into a grid, in place."""
    _check_displacement("add_identity_grid_", disp)
    ndim = disp.shape[-1]
    for d in range(ndim):
        disp.select(-1, d).add_(_indices(disp, disp.shape[d - ndim - 1], ndim - 1 - d))
    return disp


def add_identity_grid(disp: Tensor) -> Tensor:
    """Turns a displacement ``(..., *spatial, D)``, in voxels, into a grid.

    A half-precision displacement gives a float32 grid, since the sum needs the digits.
    """
    _check_displacement("add_identity_grid", disp)
    dtype = torch.float32 if is_half(disp.dtype) else disp.dtype
    return disp + identity_grid(list(disp.shape[-disp.shape[-1] - 1 : -1]), dtype, disp.device)


def apply_matrix(matrix: Tensor, shape: list[int]) -> Tensor:
    """(..., D, len(shape) + 1) to (..., *shape, D). No matmul: autocast would round it."""
    columns = matrix.transpose(-1, -2)
    for _ in shape:
        columns = columns.unsqueeze(-3)
    grid = columns.select(-2, len(shape))
    for q, size in enumerate(shape):
        grid = grid + columns.select(-2, q) * _indices(matrix, size, len(shape) - q)
    return grid.contiguous()


def affine_grid(mat: Tensor, shape: list[int]) -> Tensor:
    """The grid ``mat @ (*index, 1)`` over an array of the given shape: ``(..., *shape, D)``.

    ``mat`` is ``(..., D, D + 1)`` or ``(..., D + 1, D + 1)``, in voxels. The grid has its dtype.
    """
    ndim = len(shape)
    shape = check_shape("affine_grid", shape, ndim, 0)
    if mat.dim() < 2 or mat.shape[-1] != ndim + 1 or mat.shape[-2] not in [ndim, ndim + 1]:
        raise ValueError(
            f"affine_grid: for a shape of {ndim} axes, mat must be (..., {ndim} or {ndim + 1}, "
            f"{ndim + 1}), got shape {list(mat.shape)}"
        )
    return apply_matrix(mat.narrow(-2, 0, ndim), shape).to(mat.dtype)
