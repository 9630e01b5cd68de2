"""Pull and push with the coordinates made inside the kernel, so that no grid is stored."""

from torch import Tensor

from interpol._antialias import antialiased
from interpol._core import codes
from interpol._core.arguments import Flag, Number, PerAxis, check_tensors
from interpol._core.grids import matrix_rows
from interpol._dispatch.ragged import ragged
from interpol.primitives import points
from interpol.primitives._points_request import Request


@ragged(input="image", displacement="field")
def warp(
    input: Tensor,
    displacement: Tensor,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    extrapolate: Flag = False,
    prefilter: bool = False,
    fill: Number = 0,
    labels: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """`grid_pull` on ``add_identity_grid(displacement)``.

    ``displacement`` is ``(..., *out, D)``, in voxels: the result at ``i`` is the input at
    ``i + displacement[i]``. ``antialias`` is as for `affine_pull`.

    >>> import torch
    >>> warp(torch.tensor([10.0, 30.0, 70.0]), torch.full((2, 1), 0.5))
    tensor([20., 50.])
    """
    request = Request(
        "warp",
        interpolation,
        bound,
        extrapolate,
        prefilter,
        fill,
        source=codes.DISPLACEMENT,
        labels=labels,
    )
    return _pull(input, displacement, request, antialias)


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
    request = Request(
        "warp_push",
        interpolation,
        bound,
        extrapolate,
        prefilter,
        fill=0,
        source=codes.DISPLACEMENT,
        shape=shape,
    )
    return points.push(input, displacement, request)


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
    labels: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """`grid_pull` on ``affine_grid(matrix, shape)``, with no grid in memory, forward or backward.

    ``matrix`` is ``(..., D or D + 1, D + 1)``, and maps an index of the result to voxels of the
    input. ``shape`` is the result's spatial shape, and the input's by default.

    With ``antialias``, a point averages over its footprint wherever the map shrinks the image:
    along each axis of the result, a triangle that reaches to the neighbouring points. Labels
    ignore it. Its loops depend on the map's values, so it does not run under ``vmap``, or in a
    traced or exported graph.

    >>> import torch
    >>> affine_pull(torch.tensor([10.0, 30.0]), torch.tensor([[0.5, 0.0]]), [3])
    tensor([10., 20., 30.])
    """
    request = Request(
        "affine_pull",
        interpolation,
        bound,
        extrapolate,
        prefilter,
        fill,
        source=codes.MATRIX,
        shape=shape,
        labels=labels,
    )
    return _pull(input, _rows("affine_pull", input, matrix), request, antialias)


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
    request = Request(
        "affine_push",
        interpolation,
        bound,
        extrapolate,
        prefilter,
        fill=0,
        source=codes.MATRIX,
        shape=shape,
    )
    return points.push(input, _rows("affine_push", input, matrix), request)


@ragged(input="image", matrix="matrix", shape="sizes")
def perspective_pull(
    input: Tensor,
    matrix: Tensor,
    shape: list[int] | None = None,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    extrapolate: Flag = False,
    prefilter: bool = False,
    fill: Number = 0,
    labels: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """`affine_pull` through a homography, which is ``(..., D + 1, D + 1)``.

    With ``(*u, w) = matrix @ (*i, 1)``, the result at ``i`` is the input at ``u / w``. A point with
    ``w <= 0`` lies at or behind the horizon, and gives ``fill`` under every bound.

    >>> import torch
    >>> perspective_pull(torch.tensor([10.0, 30.0]), torch.tensor([[0.25, 0.0], [-0.5, 1.0]]), [3])
    tensor([10., 20.,  0.])
    """
    request = Request(
        "perspective_pull",
        interpolation,
        bound,
        extrapolate,
        prefilter,
        fill,
        source=codes.PROJECTIVE,
        shape=shape,
        labels=labels,
    )
    return _pull(input, _square("perspective_pull", input, matrix), request, antialias)


@ragged(input="image", matrix="matrix", shape="sizes")
def perspective_push(
    input: Tensor,
    matrix: Tensor,
    shape: list[int] | None = None,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    extrapolate: Flag = False,
    prefilter: bool = False,
) -> Tensor:
    """The adjoint of `perspective_pull`."""
    request = Request(
        "perspective_push",
        interpolation,
        bound,
        extrapolate,
        prefilter,
        fill=0,
        source=codes.PROJECTIVE,
        shape=shape,
    )
    return points.push(input, _square("perspective_push", input, matrix), request)


def _pull(input: Tensor, coords: Tensor, request: Request, antialias: bool) -> Tensor:
    if antialias:
        return antialiased(input, coords, request)
    return points.pull(input, coords, request)


def _square(name: str, input: Tensor, matrix: Tensor) -> Tensor:
    check_tensors(name, input, "matrix", matrix)
    if matrix.dim() < 2 or not 1 < matrix.shape[-1] == matrix.shape[-2]:
        raise ValueError(
            f"{name}: matrix must be (..., D + 1, D + 1), got shape {list(matrix.shape)}"
        )
    return matrix


def _rows(name: str, input: Tensor, matrix: Tensor) -> Tensor:
    """The matrix without its homogeneous row."""
    check_tensors(name, input, "matrix", matrix)
    ndim = max(int(matrix.shape[-1]) - 1, 1) if matrix.dim() > 0 else 1
    return matrix_rows(name, "matrix", matrix, ndim)
