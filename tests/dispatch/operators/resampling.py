"""Plain-torch references for the operators built on the primitives, and callers for those that
take lists. Images are (B, C, *shape), except for ndimage's.
"""

# ruff: noqa: E501

import math

import torch
from torch import Tensor

import interpol
from tests.dispatch import reference as ref
from tests.dispatch.operators import GRID, IMAGE, LINE, LINEAR, VALUES, Operator, uniform


def warp(input, displacement, **options):
    return ref.grid_pull(input, displacement + ref.lattice(displacement.shape[1:-1]), **options)


def warp_push(input, displacement, **options):
    return ref.grid_push(input, displacement + ref.lattice(displacement.shape[1:-1]), **options)


def affine_pull(input, matrix, **options):
    return ref.grid_pull(input, ref.affine_grid(matrix, input.shape[2:]), **options)


def affine_push(input, matrix, **options):
    return ref.grid_push(input, ref.affine_grid(matrix, input.shape[2:]), **options)


def perspective_pull(input: Tensor, matrix: Tensor, interpolation: int) -> Tensor:
    whole = torch.cat(
        [matrix, 0.1 * matrix[:, :1] + (torch.arange(3, device=matrix.device) == 2)], 1
    )
    return interpol.perspective_pull(input, whole, None, interpolation, "dct2", True)


def plain_perspective_pull(input, matrix, interpolation):
    grid = ref.affine_grid(matrix, input.shape[2:])
    return ref.grid_pull(input, grid / (0.1 * grid[..., :1] + 1), interpolation, "dct2", 1)


def sample(input: Tensor, points: Tensor, weight: Tensor, interpolation: int) -> Tensor:
    index = torch.arange(input.shape[0], device=input.device).flip(0)
    return interpol.sample(
        input, points, interpolation, "dct2", True, False, 0, weight, True, index
    )


def plain_sample(input, points, weight, interpolation):
    return (ref.gather(input.flip(0), points, interpolation, "dct2") * weight[:, None]).sum(-1)


def apply_tables(input: Tensor, weight: Tensor) -> Tensor:
    """Row j of each item's table reads samples j - 1 and j."""
    index = torch.arange(weight.shape[1], device=input.device)[:, None] + torch.arange(
        -1, 1, device=input.device
    )
    return interpol.apply_tables(input, [index[None]], [weight])


def plain_apply_tables(input, weight):
    rows = weight.shape[1]
    before = torch.nn.functional.pad(input, [1, 0])[..., :rows]
    return before * weight[:, None, :, 0] + input[..., :rows] * weight[:, None, :, 1]


def _by_edges(points, sizes):
    return ((ref.lattice(points) + 0.5) * torch.tensor(sizes) / torch.tensor(points) - 0.5)[None]


def resize(image, factor, anchor, interpolation, bound):
    grid = _by_edges([int(n * factor) for n in image.shape[2:]], image.shape[2:])
    return ref.grid_pull(
        image, grid.expand(len(image), *grid.shape[1:]), interpolation, bound, 1, True
    )


def restrict(image, shape, anchor, interpolation):
    grid = _by_edges(image.shape[2:], shape)
    pushed = ref.grid_push(
        image, grid.expand(len(image), *grid.shape[1:]), interpolation, "replicate", shape, 1
    )
    return pushed * math.prod(shape) / math.prod(image.shape[2:])


def grid_sample(input: Tensor, theta: Tensor, mode: str) -> Tensor:
    grid = interpol.functional.affine_grid(theta, [input.shape[0], 1, 3, 2])
    return interpol.functional.grid_sample(input, grid, mode, "reflection")


def plain_grid_sample(input, theta, mode):
    units = ((2 * ref.lattice([3, 2]) + 1) / torch.tensor([3, 2]) - 1).flip(-1)
    grid = torch.einsum("bdq,hwq->bhwd", theta, torch.nn.functional.pad(units, [0, 1], value=1))
    return ref.gather(input, grid, ref.KEYS if mode == "bicubic" else 1, "dct2", units="edges")


def interpolate(input, size, mode):
    grid = _by_edges(size, input.shape[2:])
    return ref.gather(input, grid.expand(len(input), *grid.shape[1:]), ref.KEYS, "replicate")


def _mirrored(input, grid, order, mode):
    return ref.grid_pull(input[None, None], grid[None], order, "dct1", 1, order > 1)[0, 0]


def map_coordinates(input, coordinates, **options):
    return _mirrored(input, coordinates.movedim(0, -1), **options)


def affine_transform(input, matrix, **options):
    return _mirrored(input, ref.affine_grid(matrix[None], input.shape)[0], **options)


def shift(input, by, **options):
    return _mirrored(input, ref.lattice(input.shape) - by, **options)


def zoom(input, zoom, **options):
    size = torch.tensor(input.shape)
    return _mirrored(
        input,
        ref.lattice([n * zoom for n in input.shape]) * (size - 1) / (size * zoom - 1),
        **options,
    )


def rotate(input, angle, reshape, **options):
    c, s = torch.cos(angle.deg2rad()), torch.sin(angle.deg2rad())
    centre = (torch.tensor(input.shape) - 1) / 2
    y, x = (ref.lattice(input.shape) - centre).unbind(-1)
    return _mirrored(input, torch.stack([c * y + s * x, c * x - s * y], -1) + centre, **options)


def spline_filter(input, output):
    return ref.spline_coeff_nd(input, 3, "dct1", input.dim())


FIELD, MATRIX = uniform("2", "3", "2", 2), uniform("2", 2, 3, low=-0.2, high=0.6)
PLANE, MIRROR = uniform("4", "5"), {"order": 3, "mode": "mirror"}

# fmt: off
OPERATORS = [
    Operator(interpol.warp, warp, IMAGE, FIELD, interpolation=2, bound="dct2", extrapolate=1, onnx=LINEAR, similar=True),
    Operator(interpol.warp_push, warp_push, VALUES, FIELD, interpolation=2, bound="dft", extrapolate=1, onnx=LINEAR, similar=True),
    Operator(interpol.affine_pull, affine_pull, IMAGE, MATRIX, interpolation=3, bound="zero", extrapolate=1, onnx=LINEAR),
    Operator(perspective_pull, plain_perspective_pull, IMAGE, MATRIX, interpolation=3, onnx=LINEAR),
    Operator(interpol.affine_push, affine_push, IMAGE, MATRIX, interpolation=2, bound="dct1", extrapolate=1, onnx=LINEAR, similar=True),
    Operator(sample, plain_sample, IMAGE, GRID, uniform("2", "3", "2"), interpolation=3, onnx=LINEAR),
    Operator(apply_tables, plain_apply_tables, LINE, uniform("2", "3", 2), similar=True),
    Operator(interpol.resize, resize, IMAGE, factor=1.5, anchor="e", interpolation=3, bound="dct2", onnx=LINEAR),
    Operator(interpol.restrict, restrict, IMAGE, shape=[3, 2], anchor="e", interpolation=1, similar=True),
    Operator(grid_sample, plain_grid_sample, IMAGE, MATRIX, mode="bicubic", onnx={"mode": "bilinear"}),
    Operator(interpol.functional.interpolate, interpolate, IMAGE, size=[9, 3], mode="bicubic"),
    Operator(interpol.ndimage.map_coordinates, map_coordinates, PLANE, uniform(2, "3", "2", high=4), **MIRROR, onnx={"order": 1}, similar=True),
    Operator(interpol.ndimage.affine_transform, affine_transform, PLANE, uniform(2, 3, high=0.6), **MIRROR, onnx={"order": 1}, similar=True),
    Operator(interpol.ndimage.shift, shift, PLANE, uniform(2), **MIRROR, onnx={"order": 1}, similar=True),
    Operator(interpol.ndimage.zoom, zoom, PLANE, zoom=2, **MIRROR, onnx={"order": 1}, similar=True),
    Operator(interpol.ndimage.rotate, rotate, PLANE, uniform(low=10, high=80), reshape=False, **MIRROR, onnx={"order": 1}, similar=True),
    Operator(interpol.ndimage.spline_filter, spline_filter, PLANE, output=None, similar=True),
]
# fmt: on
