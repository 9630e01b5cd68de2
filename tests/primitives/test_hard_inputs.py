"""Coordinates and samples that are not finite, empty tensors, and the faults of other libraries."""

import pytest
import torch
from torch import inf, nan
from torch.testing import assert_close

import interpol
from tests.oracle import BOUNDS, extended


def at(*xs, dtype=torch.float32):
    return torch.tensor(xs, dtype=dtype)[:, None]


def same(actual, expected):
    assert_close(actual, torch.as_tensor(expected, dtype=actual.dtype), equal_nan=True)


@pytest.mark.parametrize("extrapolate", [False, True])
@pytest.mark.parametrize("order", [0, 1, 3])
def test_a_nan_coordinate_spoils_its_own_point_only(engine, order, extrapolate):
    image, clean = torch.randn(2, 5, 6, requires_grad=True), 4 * torch.rand(1, 19, 2)
    grid = clean.clone()
    grid[0, 3], grid[0, 18] = torch.tensor([nan, 0.0]), torch.tensor([-99.0, nan])
    bad = grid.isnan().any(-1)
    for bound in BOUNDS:
        options = order, bound, extrapolate
        out = engine.grid_pull(image, grid.requires_grad_(), *options)
        same(out, engine.grid_pull(image, clean, *options).masked_fill(bad, nan))
        assert torch.equal(
            engine.grid_grad(image, grid, *options).isnan().all(-1), bad.expand(2, 1, 19)
        )
        to_image, to_grid = torch.autograd.grad(out, (image, grid), torch.ones_like(out))
        same(to_image[0], engine.grid_count(clean[~bad][None], (5, 6), *options))
        assert torch.equal(to_grid.isnan().any(-1), bad & (order > 0))


@pytest.mark.parametrize("order", [0, 1, 2, 3, 7])
def test_infinite_and_huge_coordinates(engine, order):
    image, grid = torch.tensor([1.0, 2, 3]), at(-inf, -1e20, -3e9, 3e9, 1e20, inf)
    same(engine.grid_pull(image, grid, order, "zero", True), [0] * 6)
    same(engine.grid_pull(image, grid, order, "replicate", True), [1, 1, 1, 3, 3, 3])
    same(engine.grid_count(grid, [3], order, "replicate", True), [3, 0, 3])
    for bound in BOUNDS:
        same(engine.grid_pull(image, grid, order, bound), [0] * 6)
        same(engine.grid_count(grid, [3], order, bound), [0] * 3)
    for bound in BOUNDS[2:]:
        same(engine.grid_pull(image, at(-inf, inf), order, bound, True), [nan, nan])
        same(engine.grid_count(at(-inf, inf), [3], order, bound, True), [0] * 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("bound", BOUNDS[2:])
def test_periodic_bounds_are_exact_far_away(engine, bound, dtype):
    image = torch.randn(7, dtype=dtype)
    grid = at(4194303, -4194305, 16777215, 1e9, -3e9, 1e20, -1e38, dtype=dtype)
    taps = [extended(int(x), 7, bound) for x in grid.flatten().tolist()]
    same(engine.grid_pull(image, grid, 1, bound, True), [sign * image[i] for i, sign in taps])


@pytest.mark.parametrize("value", [nan, inf])
@pytest.mark.parametrize("order", [0, 1, 2, 3, 5])
def test_a_bad_sample_reaches_only_the_points_that_tap_it(engine, order, value):
    grid = torch.cartesian_prod(torch.arange(-7, 15) + 0.3, torch.arange(-7, 15) + 0.3)[None]
    for bound in "zero", "replicate", "dct2":
        image = torch.zeros(8, 8)
        image[1, 6] = 1
        reached = engine.grid_pull(image, grid, order, bound, True) > 0
        image[1, 6] = value
        same(engine.grid_pull(image, grid, order, bound, True), torch.where(reached, value, 0))
        point = torch.tensor([[[-0.3, 7.3]]])
        reached = engine.grid_count(point, (8, 8), order, bound, True) > 0
        pushed = engine.grid_push(torch.full((1, 1), value), point, (8, 8), order, bound, True)
        same(pushed, torch.where(reached, value, 0))


def test_points_outside_and_flat_splines_have_zero_gradient_beside_a_nan(engine):
    image, grid = torch.tensor([nan, 2, 3]), at(-5, 0.2).requires_grad_()
    same(engine.grid_pull(image, grid, 1, "zero", True), [0, nan])
    same(engine.grid_grad(image, grid, 0), [[0], [0]])
    out = engine.grid_pull(torch.ones(3), grid, 1, "dct2")
    same(torch.autograd.grad(out, grid, torch.tensor([inf, 1]))[0], [[0], [0]])
    same(torch.autograd.grad(engine.grid_pull(image, grid, 0).sum(), grid)[0], [[0], [0]])


def test_ties_and_kinks(engine):
    image = torch.tensor([0.0, 1, 4, 9])
    same(engine.grid_pull(image, at(0.5, 1.5, 2.5, 0.49999997), 0), [0, 4, 4, 0])
    same(engine.grid_pull(image[:, None], torch.tensor([[[0.5, 0], [2.5, 0]]]), [0, 1]), [[0, 4]])
    same(engine.grid_grad(image, at(0, 1, 2)), [[1], [3], [5]])


def test_the_window_is_open_and_holds_the_last_voxel_of_a_long_axis(engine):
    ones = torch.ones(4)
    same(engine.grid_pull(ones, at(-0.05, -0.0499, 3.0499, 3.05), 1, "dct2"), [0, 1, 1, 0])
    same(engine.grid_pull(ones, at(-0.55, -0.549, 3.549, 3.55), 1, "dct2", 2), [0, 1, 1, 0])
    n = 2**22 + 5
    image = torch.arange(float(n))
    same(engine.grid_pull(image, at(0, n - 1, n - 1.5, n)), [0, n - 1, n - 1.5, 0])


@pytest.mark.parametrize(
    ("image", "grid", "out"),
    [
        ((0, 2, 4, 5), (0, 3, 3, 2), (0, 2, 3, 3)),
        ((1, 2, 4, 5), (0, 3, 3, 2), (0, 2, 3, 3)),
        ((2, 0, 4, 5), (2, 3, 3, 2), (2, 0, 3, 3)),
        ((2, 3, 4, 5), (2, 0, 3, 2), (2, 3, 0, 3)),
    ],
)
def test_empty_tensors(engine, image, grid, out):
    image, grid = torch.ones(image, requires_grad=True), torch.ones(grid, requires_grad=True)
    pulled = engine.grid_pull(image, grid, 3, prefilter=True)
    assert pulled.shape == out
    assert engine.grid_pull(image.long(), grid).shape == out
    assert engine.grid_grad(image, grid).shape == (*out, 2)
    same(engine.grid_push(torch.ones(out), grid, (4, 5)), torch.zeros(*out[:2], 4, 5))
    assert engine.grid_push(torch.ones(out), grid).shape == out
    to_image, to_grid = torch.autograd.grad(pulled.sum(), (image, grid))
    same(to_image, torch.zeros_like(image))
    same(to_grid, torch.zeros_like(grid))


def test_an_empty_spatial_axis_cannot_be_sampled():
    with pytest.raises(ValueError, match=r"empty spatial axis.*\[1, 0, 5\]"):
        interpol.grid_pull(torch.ones(1, 0, 5), torch.ones(2, 2, 2))


def test_negated_views(engine):
    image = torch.tensor([1 + 1j, 2 + 3j]).conj().imag
    same(engine.grid_pull(image, at(0.5)), [-2])
