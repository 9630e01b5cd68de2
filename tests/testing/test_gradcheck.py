"""Finite differences at torch's default tolerances, which interpol.testing makes dependable."""

import dataclasses
import functools

import pytest
import torch

import interpol
from interpol import testing
from tests import oracle
from tests.dispatch.table import EXHAUSTIVE, OPERATORS

CASES = testing.cases(dtypes=[torch.float64])
NAMES = ["pull", "push", "count", "grad"]


def rough_grid(points, shape):
    """Half of the coordinates lie on a whole or a half number, and one on the window's edge."""
    grid = oracle.random_grid(points, shape, reach=1.0)
    grid = torch.where(torch.rand_like(grid) < 0.5, (2 * grid).round() / 2, grid)
    grid.view(-1)[0] = -0.05
    return grid


def check(name, case, **options):
    shape, points = [3, 2, 2][: case.ndim], [3, 1, 1][: case.ndim]
    grid = rough_grid([1, *points], shape)
    first = torch.randn(1, 1, *(points if name == "push" else shape), dtype=case.dtype)
    inputs = [x.to(case.device).requires_grad_() for x in [first, grid][name == "count" :]]
    inputs += [shape] * (name in ("push", "count"))
    # Most points should count, so the window is mostly off.
    inputs += [case.interpolation, case.bound, [1, 1, 0, 2][int(torch.randint(4, []))]]
    inputs += [bool(torch.randint(2, []))] * (name != "count")
    with interpol.backend.use(case.backend):
        assert testing.gradcheck(getattr(interpol, "grid_" + name), inputs, **options)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES)), ids=map(str, CASES))
def test_first_derivatives(name, seed, case, threads, deterministic):
    for count in (1, 10):
        torch.manual_seed(100 * seed + count)
        threads(count)
        check(name, case, check_undefined_grad=count == 1)


@pytest.mark.parametrize("name", NAMES)
def test_enough_points_to_share_among_threads(name, engine, threads, deterministic):
    """One direction at a time, since the Jacobian would be huge."""
    threads(10)
    shape = [120, 100]
    inputs = [torch.randn(2, *shape, dtype=torch.float64), rough_grid(shape, shape)]
    inputs = [x.to(engine.device).requires_grad_() for x in inputs[name == "count" :]]
    function = functools.partial(getattr(interpol, "grid_" + name), bound="dct2")
    inputs = testing.avoid_kinks(function, inputs)
    moves, eps = [torch.randn_like(x) for x in inputs], 1e-7
    up, down = (
        function(*(x + step * move for x, move in zip(inputs, moves, strict=True)))
        for step in (eps, -eps)
    )
    cotangent = torch.randn_like(up)
    grads = torch.autograd.grad(function(*inputs), inputs, cotangent)
    analytical = sum((grad * move).sum() for grad, move in zip(grads, moves, strict=True))
    numerical = ((up - down) * cotangent).sum() / (2 * eps)
    torch.testing.assert_close(analytical, numerical, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("seed", range(200 if EXHAUSTIVE else 4))
def test_any_seed(seed):
    """Two derivatives of every operator, with options that change from seed to seed."""
    torch.manual_seed(seed)
    default = interpol.backend.info().active["cpu"]
    case = dataclasses.replace(CASES[17 * seed % len(CASES)], backend=default, device="cpu")
    for name in [*NAMES, "hess"]:
        check(name, case, derivatives=2, check_forward_ad=True)
    for op in OPERATORS:
        inputs = [x.requires_grad_() for x in op.inputs()]
        assert testing.gradcheck(op.call, inputs, fast_mode=True)
