"""Pull and push with the coordinates made inside the kernel, so that no grid is stored."""

from torch import Tensor

from interpol._backends import codes
from interpol._engine import sampling
from interpol._engine.arguments import Flag, Number, PerAxis, as_float, check_shape, check_tensors
from interpol._engine.grids import matrix_rows
from interpol._engine.ragged import ragged


@ragged(input="image", displacement="field")
def warp(
    input: Tensor,
    displacement: Tensor,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    extrapolate: Flag = False,
    prefilter: bool = False,
    fill: Number = 0,
) -> Tensor:
    """`grid_pull` on ``add_identity_grid(displacement)``.

    ``displacement`` is ``(..., *out, D)``, in voxels: the result at ``i`` is the input at
    ``i + displacement[i]``.

    >>> import torch
    >>> warp(torch.tensor([10.0, 30.0, 70.0]), torch.full((2, 1), 0.5))
    tensor([20., 50.])
    """
    options = (
        "warp",
        interpolation,
        bound,
        extrapolate,
        prefilter,
        as_float(fill),
        0,
        codes.DISPLACEMENT,
    )
    return sampling.pull_field(input, displacement, options)


@ragged(input="image", displacement="field", shape="sizes")
def warp_push(
    input: Tensor,
    displacement: Tensor,
    shape: list[int] | None = None,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    extrapolate: Flag = False,
    prefilter: bool = False,
) -> Tensor:
    """The adjoint of `warp`: `grid_push` on ``add_identity_grid(displacement)``."""
    options = "warp_push", shape, interpolation, bound, extrapolate, prefilter, codes.DISPLACEMENT
    return sampling.push_field(input, displacement, options)


def _aligned(name: str, input: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor, int]:
    check_tensors(name, input, "matrix", matrix)
    ndim = max(int(matrix.shape[-1]) - 1, 1) if matrix.dim() > 0 else 1
    image, rows = sampling.align(name, input, ndim, matrix_rows(name, "matrix", matrix, ndim), 2)
    return image, rows, ndim


@ragged(input="image", matrix="matrix", shape="sizes")
def affine_pull(
    input: Tensor,
    matrix: Tensor,
    shape: list[int] | None = None,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    extrapolate: Flag = False,
    prefilter: bool = False,
    fill: Number = 0,
) -> Tensor:
    """`grid_pull` on ``affine_grid(matrix, shape)``, with no grid in memory, forward or backward.

    ``matrix`` is ``(..., D or D + 1, D + 1)``, and maps an index of the result to voxels of the
    input. ``shape`` is the result's spatial shape, and the input's by default.

    >>> import torch
    >>> affine_pull(torch.tensor([10.0, 30.0]), torch.tensor([[0.5, 0.0]]), [3])
    tensor([10., 20., 30.])
    """
    image, rows, ndim = _aligned("affine_pull", input, matrix)
    out = check_shape("affine_pull", list(image.shape[-ndim:]) if shape is None else shape, ndim, 0)
    o = sampling.make_options(
        input,
        matrix,
        ndim,
        interpolation,
        bound,
        extrapolate,
        as_float(fill),
        0,
        codes.MATRIX,
        out,
        False,
        True,
    )
    pulled = sampling.pull("affine_pull", image, rows, None, None, o, prefilter)
    return sampling.drop_channel(pulled, input, ndim, image)


@ragged(input="image", matrix="matrix", shape="sizes")
def affine_push(
    input: Tensor,
    matrix: Tensor,
    shape: list[int] | None = None,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    extrapolate: Flag = False,
    prefilter: bool = False,
) -> Tensor:
    """The adjoint of `affine_pull`: adds the input at ``i`` into the result at ``matrix @ i``."""
    values, rows, ndim = _aligned("affine_push", input, matrix)
    own = list(values.shape[-ndim:])
    out = check_shape("affine_push", own if shape is None else shape, ndim, 0)
    o = sampling.make_options(
        input, matrix, ndim, interpolation, bound, extrapolate, 0.0, 0, codes.MATRIX, own
    )
    return sampling.drop_channel(
        sampling.push(values, rows, out, o, prefilter), input, ndim, values
    )
