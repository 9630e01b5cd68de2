"""Long lines of a matrix, the seam of `dft`, four axes and votes: each has loops of its own."""

import math
import random

import pytest
import torch
from torch.testing import assert_close

import interpol


def on_twin(f, *args, **options):
    with interpol.backend.use("torchscript"):
        return f(*args, **options)


def random_call(draw):
    shape = draw.choice([(7, 50), (40, 300), (6, 9, 70), (1, 8, 64)])
    ndim = len(shape)
    matrix = torch.eye(ndim + 1, dtype=torch.float64) * draw.choice([1, 1, 0.3, 2.5, -1, 40])
    matrix[:-1] += draw.choice([0.02, 0.3]) * torch.randn(ndim, ndim + 1)
    matrix[:-1, -1] += (torch.eye(ndim) - matrix[:-1, :-1]) @ (torch.tensor(shape).double() / 2)
    matrix[-1] = torch.tensor([*(draw.gauss(0, 1) * draw.choice([1e-3, 2e-2]) for _ in shape), 1])
    options = {
        "interpolation": draw.randint(0, 3),
        "bound": draw.choice(["zero", "replicate", "dct2", "dft"]),
        "extrapolate": draw.random() < 0.5,
        "fill": draw.choice([0, 3]),
        "shape": [*shape[:-1], draw.choice([48, 77, 600])],
        "projective": draw.random() < 0.5,
    }
    return shape, matrix if options["projective"] else matrix[:-1], options


@pytest.mark.parametrize("seed", range(60))
def test_values_along_long_lines(engine, seed):
    shape, matrix, options = random_call(draw := random.Random(seed))
    image = torch.randn(draw.choice([1, 3, 8]), *shape)
    image = image.movedim(0, -1).contiguous().movedim(-1, 0) if seed % 2 else image
    exact = on_twin(interpol.sample, image.double(), matrix, **options)
    got = engine.sample(image, matrix, dtype=torch.float32, **options)
    assert_close(got.double(), exact, rtol=0, atol=3e-4)


@pytest.mark.parametrize("seed", range(40))
def test_votes_along_long_lines(engine, seed):
    shape, matrix, options = random_call(draw := random.Random(seed))
    dtype = draw.choice([torch.uint8, torch.int16, torch.int32, torch.int64])
    blocks = torch.randint(-2, 3, [-(-n // draw.choice([1, 3])) for n in shape])
    spread = 1 if seed % 2 else 0x0101010101010101
    labels = (interpol.resize(blocks, shape=list(shape), interpolation=0) * spread).to(dtype)
    if seed % 3 == 0:  # Real ties.
        matrix = (4 * matrix).round() / 4
    options["interpolation"] = draw.choice([0, 1, 1, 1, 2])
    expected = on_twin(interpol.sample, labels, matrix, **options)
    assert torch.equal(engine.sample(labels, matrix, **options), expected)


@pytest.mark.parametrize("scale", [1 / 3, 0.5, 0.1, 1.5])
def test_order_0_takes_the_samples_that_its_adjoint_does(engine, scale):
    image = torch.randn(9, 200)
    matrix = torch.tensor([[scale, 0, 0.5], [0, scale, 1 / 6]])
    pulled = engine.affine_pull(image, matrix, None, 0)
    pushed = engine.affine_push(pulled, matrix, None, 0)
    assert_close(pulled.square().sum(), (image * pushed).sum())


def test_a_matrix_that_is_not_finite(engine):
    image, matrix = torch.randn(9, 64), torch.eye(3)
    matrix[1, 1] = math.nan
    assert engine.affine_pull(image, matrix).isnan().all()
    matrix[1, 1:] = torch.tensor([1, math.inf])
    assert (engine.affine_pull(image, matrix, fill=2) == 2).all()


def with_gradients(f, image, grid, *args):
    image, grid = image.clone().requires_grad_(), grid.clone().requires_grad_()
    out = f(image, grid, *args)
    cotangent = torch.arange(out.numel(), dtype=out.dtype).view_as(out).sin()
    return out, *torch.autograd.grad(out, (image, grid), cotangent)


@pytest.mark.parametrize("shape", [(7,), (5, 9), (4, 5, 6), (3, 5, 6, 7), (5, 4, 5, 5)])
@pytest.mark.parametrize("order", [0, 1, 2, 3])
@pytest.mark.parametrize(("bound", "channels"), [("dft", 1), ("dft", 16), ("zero", 2)])
def test_seams_and_four_axes(engine, threads, shape, order, bound, channels):
    threads(2)
    image = torch.randn(*shape, channels).movedim(-1, 0)
    points = [1] * (len(shape) - 1) + [301]
    grid = (1.4 * torch.rand(*points, len(shape)) - 0.2) * torch.tensor(shape)
    arguments = order, bound, True
    expected = on_twin(with_gradients, interpol.grid_pull, image, grid, *arguments)
    assert_close(
        with_gradients(engine.grid_pull, image, grid, *arguments), expected, rtol=1e-4, atol=1e-4
    )


def test_a_nan_reaches_only_its_own_points_across_the_seam(engine):
    image = torch.randn(9, 9)
    image[2, 2] = math.nan
    grid = 9 * torch.rand(20, 20, 2)
    expected = on_twin(interpol.grid_pull, image, grid, 3, "dft", True)
    assert_close(engine.grid_pull(image, grid, 3, "dft", True), expected, equal_nan=True)
