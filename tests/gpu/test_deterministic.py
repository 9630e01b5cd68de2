"""The push in fixed point, and the other sums, under any order of the threads."""

import math

import pytest
import torch

from interpol._backends import twin
from interpol._backends.cuda import points, sums
from interpol._core import codes
from interpol._core.options import Options
from tests.gpu.cases import CASES, F32, F64, assert_same
from tests.gpu.stand_ins import trusting


def push(backend, values, coords, size):
    """Linear, in one dimension."""
    o = Options(values.dtype, [1], [codes.REPLICATE], [])
    return backend.scatter(values[None], coords.to(values.dtype)[:, None], None, None, [1, size], o)


def under_shuffles(host, compute):
    results = set()
    for host.seed in range(4):
        results.add(compute().numpy().tobytes())
    return results


def crowded(dtype):
    return torch.randn(700, dtype=dtype) * torch.randn(700).mul(3).exp(), 4 * torch.rand(700), 5


def test_the_atomic_push_depends_on_the_order_of_threads(host):
    arguments = crowded(F32)
    assert len(under_shuffles(host, lambda: push(trusting(host), *arguments))) > 1


@pytest.mark.parametrize("dtype", [F32, F64])
def test_the_deterministic_push_does_not(host, deterministic, dtype):
    arguments = crowded(dtype)
    assert len(under_shuffles(host, lambda: push(trusting(host), *arguments))) == 1


def test_nor_does_the_gradient_of_a_matrix(host):
    arguments = CASES["affine"].arguments("contract")
    assert len(under_shuffles(host, lambda: trusting(host).contract(*arguments)[0])) == 1


@pytest.mark.parametrize("name", ["trilinear", "wide-half-rois", "slopes-of-displacements"])
def test_it_matches_the_twin(kernels, deterministic, name):
    arguments = CASES[name].arguments("scatter")
    assert_same(kernels.scatter(*arguments), twin.BACKEND.scatter(*arguments))


@pytest.mark.parametrize("dtype", [F32, F64])
def test_each_element_is_its_exact_sum_rounded(kernels, deterministic, dtype):
    """Whatever the size of the other elements."""
    info = torch.finfo(dtype)
    scales = torch.tensor([info.tiny * 2**30, 1e-10, 1, 1e10, info.max / 1000], dtype=dtype)
    terms = (1 + torch.rand(5, 100, dtype=dtype)) * scales[:, None]
    terms[1::2] *= -1
    got = push(kernels, terms.flatten(), torch.arange(5).repeat_interleave(100), 5)
    exact = torch.tensor([[math.fsum(row) for row in terms.tolist()]], dtype=dtype)
    torch.testing.assert_close(got, exact, rtol=info.eps, atol=0)


@pytest.mark.parametrize("dtype", [F32, F64])
def test_nan_and_infinity_stay_where_they_land(kernels, deterministic, dtype):
    inf, nan, top = math.inf, math.nan, torch.finfo(dtype).max
    pairs = [(inf, 1), (-inf, 1), (inf, -inf), (nan, inf), (top, top), (1, 2)]
    values = torch.tensor(pairs, dtype=dtype).flatten()
    got = push(kernels, values, 2 * torch.arange(6).repeat_interleave(2) + 0.25, 13)
    expected = [inf, inf, -inf, -inf, nan, nan, nan, nan, inf, top / 2, 2.25, 0.75, 0]
    torch.testing.assert_close(got[0], torch.tensor(expected, dtype=dtype), equal_nan=True)


def test_the_largest_terms_do_not_overflow_a_limb(kernels, deterministic):
    almost_two = 2 - torch.finfo(F32).eps
    got = push(kernels, torch.full((1023,), almost_two), torch.full((1023,), -5.5), 2)
    torch.testing.assert_close(got, torch.tensor([[1023 * almost_two, 0]]), rtol=2e-7, atol=0)


def test_a_second_limb_makes_up_for_very_many_terms(kernels, deterministic, monkeypatch):
    monkeypatch.setattr(points, "_most_terms", lambda *_: 1 << 48)
    values = torch.randn(37)
    got = push(kernels, values, torch.arange(37), 37)
    points._prepare.cache_clear()
    assert torch.equal(got[0], values)


@pytest.mark.parametrize("terms", [1, 2**20, 2**35 - 1, 2**35, 2**50])
@pytest.mark.parametrize(("dtype", "significand"), [(F32, 24), (F64, 53)])
def test_the_format_has_room_and_precision(terms, dtype, significand):
    bits, limbs = sums.fixed_point(terms, dtype)
    assert terms * 2**bits < 2**63
    assert bits * (limbs - 1) < significand + 2 <= bits * limbs
