"""Pull, grad, hess, push and count against the oracle, SciPy and torch."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch.testing import assert_close

from tests import oracle
from tests.oracle import BOUNDS, random_grid

EXACT = {"rtol": 1e-12, "atol": 1e-12}
SHAPES = {1: (11,), 2: (9, 12), 3: (8, 9, 10), 4: (3, 2, 4, 3)}


def mixed_grid(shape, dtype=torch.float64):
    """Whole vectors of interior points, points near and far outside, and exact ties."""
    parts = [random_grid([16], shape, reach, dtype) for reach in (-3.1, 2.0, 30.0)]
    parts.append((2 * random_grid([5], shape, 2.0, dtype)).round() / 2)
    return torch.cat(parts).view(-1, *[1] * (len(shape) - 1), len(shape))


def check_all(engine, shape, order, bound, extrapolate, dtype=torch.float64, prefilter=False):
    image, grid = torch.randn(2, *shape, dtype=dtype), mixed_grid(shape, dtype)
    values = torch.randn(2, *grid.shape[:-1], dtype=dtype)
    options = order, bound, extrapolate, prefilter
    tolerance = EXACT if dtype == torch.float64 else {"rtol": 1e-5, "atol": 1e-5}
    for nu, function in enumerate([engine.grid_pull, engine.grid_grad, engine.grid_hess]):
        if nu < 2 or len(shape) < 4:
            expected = oracle.pull(image, grid, *options, nu=nu).to(dtype)
            assert_close(function(image, grid, *options), expected, **tolerance)
    expected = oracle.push(values, grid, shape, *options).to(dtype)
    assert_close(engine.grid_push(values, grid, shape, *options), expected, **tolerance)
    expected = oracle.push(torch.ones_like(values[0]), grid, shape, *options[:3]).to(dtype)
    assert_close(engine.grid_count(grid, shape, *options[:3]), expected, **tolerance)


@pytest.mark.parametrize("order", range(8))
@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_every_order_and_bound(engine, ndim, order):
    for i, bound in enumerate(BOUNDS):
        dtype = (torch.float32, torch.float64)[(i + ndim + order) % 2]
        check_all(engine, SHAPES[ndim], order, bound, True, dtype)


@pytest.mark.parametrize("extrapolate", [0, 2])
@pytest.mark.parametrize("order", [0, 1, 2, 3])
def test_windows(engine, order, extrapolate):
    for ndim, bound in zip([1, 2, 3], ["dft", "zero", "dct2"], strict=True):
        check_all(engine, SHAPES[ndim], order, bound, extrapolate)


@pytest.mark.parametrize(
    ("shape", "order", "bound"),
    [
        ((7, 9), [1, 2], ["dct2", "dft"]),
        ((7, 9), [0, 5], ["dst1", "zero"]),
        ((6, 7, 8), [3, 0, 1], ["zero", "replicate", "dst2"]),
        ((6, 7, 8), [1, 6, 3], ["dft", "dct1", "zero"]),
        (SHAPES[4], 1, "zero"),
        (SHAPES[4], [2, 0, 3, 1], ["dct1", "dft", "dst1", "replicate"]),
    ],
)
def test_options_per_axis_and_more_dimensions(engine, shape, order, bound):
    check_all(engine, shape, order, bound, True, prefilter=True)


@pytest.mark.parametrize("bound", BOUNDS)
@pytest.mark.parametrize("order", [0, 1, 3, 6])
def test_axes_shorter_than_the_spline(engine, order, bound):
    for shape in (1,), (2,), (1, 9), (9, 2), (3, 1, 8):
        check_all(engine, shape, order, bound, True)


def test_nine_dimensions(engine):
    image = torch.randn(*[2] * 9, dtype=torch.float64)
    grid = random_grid([3] + [1] * 8, image.shape, 0)
    assert_close(engine.grid_pull(image, grid), oracle.pull(image, grid, 1, "zero"), **EXACT)


@pytest.mark.parametrize("order", [0, 1, 2, 3, 5])
@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_backward_passes(engine, ndim, order):
    shape, bound = SHAPES[ndim], BOUNDS[(ndim + order) % 7]
    image = torch.randn(2, *shape, dtype=torch.float64, requires_grad=True)
    grid = mixed_grid(shape).requires_grad_()
    for nu, function in enumerate([engine.grid_pull, engine.grid_grad, engine.grid_hess]):
        out = function(image, grid, order, bound, True)
        cotangent = torch.randn_like(out)
        to_image, to_grid = torch.autograd.grad(out, (image, grid), cotangent)
        expected = oracle.pull(image, grid, order, bound, nu=nu)
        assert_close(to_image, torch.autograd.grad(expected, image, cotangent)[0], **EXACT)
        slopes = oracle.pull(image.detach(), grid, order, bound, nu=nu + 1) * cotangent[..., None]
        assert_close(to_grid, slopes.sum([0, *range(-1 - nu, -1)]), **EXACT)


def test_the_documented_value_of_each_bound(engine):
    expected = torch.tensor([1 / 48, 1, 2.5, 73 / 48, -0.5, -71 / 48, 41 / 12])
    image, at = torch.tensor([1.0, 2, 3, 4]), torch.tensor([[-1.5]])
    assert_close(torch.cat([engine.grid_pull(image, at, 3, b, True) for b in BOUNDS]), expected)


@pytest.mark.parametrize("order", range(6))
def test_scipy(engine, order):
    image, grid = torch.randn(21, 24, dtype=torch.float64), random_grid([9, 11], (21, 24), 30)
    modes = {
        "zero": "grid-constant",
        "replicate": "nearest",
        "dct1": "mirror",
        "dct2": "reflect",
        "dft": "grid-wrap",
    }
    for (bound, mode), prefilter in itertools.product(modes.items(), [False, True]):
        if not prefilter or bound in ("dct1", "dft"):
            expected = ndimage.map_coordinates(
                image, grid.movedim(-1, 0), None, order, mode, 0, prefilter
            )
            ours = engine.grid_pull(image, grid, order, bound, True, prefilter)
            assert_close(ours, torch.from_numpy(expected), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("shape", [(33, 47), (9, 14, 21)])
@pytest.mark.parametrize("order", [0, 1])
def test_grid_sample(engine, shape, order):
    image = torch.randn(2, 3, *shape, dtype=torch.float64, requires_grad=True)
    grid = random_grid([2, *shape], shape, 4).requires_grad_()
    n, cotangent = torch.tensor(shape), torch.randn_like(image)
    paddings = {"zero": "zeros", "replicate": "border", "dct1": "reflection", "dct2": "reflection"}
    for bound, padding in paddings.items():
        unit = 2 * grid / (n - 1) - 1 if bound == "dct1" else (2 * grid + 1) / n - 1
        theirs = F.grid_sample(
            image, unit.flip(-1), ["nearest", "bilinear"][order], padding, bound == "dct1"
        )
        ours = engine.grid_pull(image, grid, order, bound, True)
        gradients = [torch.autograd.grad(out, (image, grid), cotangent) for out in (ours, theirs)]
        assert_close((ours, gradients[0]), (theirs, gradients[1]), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("order", range(8))
def test_push_is_the_adjoint_of_pull(engine, order):
    for i, bound in enumerate(BOUNDS):
        shape = SHAPES[1 + i % 3]
        options = order, bound, (i + order) % 3, i % 2 == 0
        image, grid = torch.randn(2, *shape, dtype=torch.float64), random_grid(shape, shape, 1)
        values = torch.randn_like(image)
        left = (engine.grid_pull(image, grid, *options) * values).sum()
        assert_close(left, (image * engine.grid_push(values, grid, shape, *options)).sum(), **EXACT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("order", [0, 1, 3])
@pytest.mark.parametrize("channels", [3, 19])
def test_channels_last_in_every_type(engine, channels, order, dtype):
    for shape in SHAPES[2], SHAPES[3]:
        image = torch.randn(*shape, channels).to(dtype).movedim(-1, 0)
        grid = mixed_grid(shape, torch.float32)
        for nu, function in enumerate([engine.grid_pull, engine.grid_grad]):
            expected = oracle.pull(image, grid, order, "dct2", nu=nu).to(dtype)
            assert_close(function(image, grid, order, "dct2", True), expected)
            assert_close(function(image.contiguous(), grid, order, "dct2", True), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_keeps_every_value_and_sums_in_float32(engine, dtype):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    grid = torch.arange(2.0**16)[:, None]
    assert_close(engine.grid_pull(every, grid, 0), every, rtol=0, atol=0, equal_nan=True)
    ones = torch.ones(4096, dtype=dtype)
    assert engine.grid_push(ones, torch.zeros(4096, 1), [1]).item() == 4096


def test_complex(engine):
    image, grid = torch.randn(2, 6, 7, dtype=torch.complex128), random_grid([6, 7], (6, 7))
    rows = oracle.matrix(grid, (6, 7), 3, "dft", prefilter=True).to(image.dtype)
    pulled = engine.grid_pull(image.conj(), grid, 3, "dft", True, True)
    assert_close(pulled.flatten(1), image.conj().flatten(1) @ rows.T, **EXACT)
    pushed = engine.grid_push(image, grid, None, 3, "dft", True, True)
    assert_close(pushed.flatten(1), image.flatten(1) @ rows, **EXACT)


@pytest.mark.parametrize("order", [0, 1, 2, 3, 4])
def test_fill_is_the_value_of_taps_beyond_a_zero_bound(engine, order):
    image = torch.randn(7, 8, dtype=torch.float64)
    grid = mixed_grid((7, 8)).clamp(-9, 15).requires_grad_()
    padded, shift = F.pad(image, (0, 0, 12, 12), value=2.5), torch.tensor([12, 0])
    for nu, function in enumerate([engine.grid_pull, engine.grid_grad]):
        ours = function(image, grid, order, ["zero", "dct2"], True, fill=2.5)
        assert_close(
            ours, oracle.pull(padded, grid + shift, order, ["zero", "dct2"], nu=nu), **EXACT
        )
    total = engine.grid_pull(image, grid, order, ["zero", "dct2"], True, fill=2.5).sum()
    assert_close(torch.autograd.grad(total, grid)[0], ours, **EXACT)


def test_fill_outside_the_window(engine):
    out = engine.grid_pull(
        torch.ones(4), torch.tensor([[-0.06], [-0.04], [3.06]]), 1, "dct2", fill=7
    )
    assert_close(out, torch.tensor([7.0, 1, 7]))


def test_a_nan_fill_needs_some_weight_and_leaves_gradients_finite(engine):
    image = torch.tensor([1.0, 2, 3], requires_grad=True)
    grid = torch.tensor([[-0.5], [0], [2], [2.01], [9]], requires_grad=True)
    out = engine.grid_pull(image, grid, 1, "zero", True, fill=torch.nan)
    assert_close(out, torch.tensor([torch.nan, 1, 3, torch.nan, torch.nan]), equal_nan=True)
    assert all(g.isfinite().all() for g in torch.autograd.grad(out.nansum(), (image, grid)))
