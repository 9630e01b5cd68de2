import pytest
import torch
from scipy import ndimage
from torch.testing import assert_close

import interpol
from tests import oracle
from tests.oracle import BOUNDS

EXACT = {"rtol": 1e-12, "atol": 1e-12}


@pytest.mark.parametrize("order", range(2, 8))
@pytest.mark.parametrize("bound", BOUNDS)
def test_inverts_the_sampling_matrix_and_backward_its_transpose(engine, order, bound):
    for n in 1, 2, 3, 5, 8, 31, 150:
        inverse = oracle.axis_matrix(range(n), n, order, bound).inverse()
        samples = torch.randn(2, n, dtype=torch.float64, requires_grad=True)
        coefficients = engine.spline_coeff(samples, order, bound)
        assert_close(coefficients, samples @ inverse.T, **EXACT)
        cotangent = torch.randn_like(samples)
        assert_close(
            torch.autograd.grad(coefficients, samples, cotangent)[0], cotangent @ inverse, **EXACT
        )


@pytest.mark.parametrize("shape", [(70, 3, 45), (3, 301, 67), (41, 2, 9, 5), (5000, 37)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_axis_against_scipy(engine, shape, dtype):
    samples = torch.randn(shape, dtype=dtype)
    tolerance = 1e-5 if dtype == torch.float32 else 1e-12
    for dim in range(len(shape)):
        for order, bound, mode in (3, "dct1", "mirror"), (5, "dft", "grid-wrap"):
            expected = torch.from_numpy(ndimage.spline_filter1d(samples, order, dim, mode=mode))
            ours = engine.spline_coeff(samples, order, bound, dim)
            assert_close(ours, expected.to(dtype), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("fill", [0, -4.5])
@pytest.mark.parametrize("order", [2, 3, 5, [1, 7]])
def test_pull_returns_the_samples(engine, order, fill):
    image = torch.randn(2, 5, 12, dtype=torch.float64)
    grid = interpol.identity_grid((5, 12), torch.float64)
    for bound in [*BOUNDS, ["zero", "dst1"], ["dst2", "zero"]]:
        assert_close(engine.grid_pull(image, grid, order, bound, False, True, fill), image, **EXACT)


def test_a_nan_fill_does_not_enter_the_prefilter(engine):
    out = engine.grid_pull(torch.ones(40), torch.tensor([[20.5]]), 3, "zero", True, True, torch.nan)
    assert_close(out, torch.ones(1))


def test_axes_and_strides(engine):
    samples = torch.randn(6, 5, 14, dtype=torch.float64)[..., ::2].permute(2, 0, 1)
    step = engine.spline_coeff(samples, 2, "dft", dim=[1, 0])
    step = engine.spline_coeff(step, 5, "zero", dim=-1)
    assert_close(engine.spline_coeff_nd(samples, [2, 5], ["dft", "zero"], dim=2), step, **EXACT)
    every = engine.spline_coeff(step, 3, "dct2", dim=0)
    assert_close(
        engine.spline_coeff_nd(samples, [3, 2, 5], ["dct2", "dft", "zero"]), every, **EXACT
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.complex64, torch.int32])
def test_types(engine, dtype):
    samples = torch.tensor([1, 2, 3, 4]).to(dtype) * (1 + 2j if dtype.is_complex else 1)
    expected = torch.tensor([11, 29, 41, 59]) / 14 * (1 + 2j if dtype.is_complex else 1)
    expected = expected if dtype == torch.int32 else expected.to(dtype)
    assert_close(engine.spline_coeff(samples, "cubic"), expected)


def test_only_inplace_modifies_the_input():
    samples = torch.randn(4, 9)
    before = samples.clone()
    copy = interpol.spline_coeff_nd(samples, 1)
    expected = interpol.spline_coeff_nd(samples, 3)
    assert copy.data_ptr() != samples.data_ptr()
    assert torch.equal(copy, before)
    assert torch.equal(samples, before)
    assert interpol.spline_coeff_nd(samples, 3, inplace=True) is samples
    assert torch.equal(samples, expected)
