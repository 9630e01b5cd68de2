import importlib
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import interpol
from tests import oracle
from tests.oracle import BOUNDS

f64 = torch.float64


def positions(points, size, anchor, factor=None):
    j, f = torch.arange(points, dtype=f64), factor or points / size
    return {
        "c": j * (size - 1) / max(points - 1, 1),
        "e": ((2 * j + 1) * size - points) / (2 * points),
        "f": j / f,
        "l": size - 1 - (points - 1 - j) / f,
    }[anchor]


def lattice(points, sizes, anchor, factor=None):
    axes = [positions(m, n, anchor, factor) for m, n in zip(points, sizes, strict=True)]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)


@pytest.mark.parametrize("anchor", "cefl")
@pytest.mark.parametrize("order", [0, 1, 2, 3, 5])
def test_against_the_oracle(engine, anchor, order):
    image = torch.randn(2, 7, 10, dtype=f64)
    for i, (shape, factor) in enumerate([((13, 4), None), ((1, 10), None), ((11, 16), 1.6)]):
        bound, extrapolate = BOUNDS[(order + i * 3) % 7], (order + i) % 3
        size = {"factor": [factor] * 2} if factor else {"shape": shape}
        options = {
            "anchor": anchor,
            "interpolation": order,
            "bound": bound,
            "extrapolate": extrapolate,
        }
        grid = lattice(shape, (7, 10), anchor, factor)
        assert_close(
            engine.resize(image, **size, **options),
            oracle.pull(image, grid, order, bound, extrapolate, True),
        )
        values = torch.randn(2, *shape, dtype=f64)
        ours = engine.restrict(
            values,
            [factor] * 2 if factor else None,
            (7, 10),
            reduce_sum=True,
            prefilter=True,
            **options,
        )
        assert_close(ours, oracle.push(values, grid, (7, 10), order, bound, extrapolate, True))


@pytest.mark.parametrize("fill", [2.5, torch.nan])
@pytest.mark.parametrize("order", [0, 1, 3])
def test_fill_and_complex_are_those_of_pull(engine, order, fill):
    image, grid = torch.randn(6, 5, dtype=torch.complex128), lattice((17, 9), (6, 5), "e")
    for bound, extrapolate in itertools.product(["zero", ["dst2", "zero"]], [True, False]):
        ours = engine.resize(image, None, (17, 9), "e", order, True, bound, extrapolate, fill)
        assert_close(
            ours,
            interpol.grid_pull(image, grid, order, bound, extrapolate, True, fill),
            equal_nan=True,
        )


@pytest.mark.parametrize("order", [0, 1, 3])
@pytest.mark.parametrize("anchor", "cefl")
def test_labels(engine, anchor, order):
    labels = torch.randint(5, (2, 1, 4, 6, 3)) + 2**60
    expected = interpol.grid_pull(
        labels, lattice((6, 9, 1), (4, 6, 3), anchor), order, "nearest", True
    )
    assert torch.equal(engine.resize(labels, None, (6, 9, 1), anchor, order), expected)


def test_the_faults_of_torch_interpol(engine):
    x = torch.tensor([1.0, 2, 3, 4])
    assert_close(engine.resize(x, shape=[4], interpolation=5), x)
    assert engine.resize(torch.tensor([0, 10, 20, 30]), shape=[6]).tolist() == [
        0,
        10,
        10,
        20,
        20,
        30,
    ]
    assert engine.resize(torch.ones(300, dtype=torch.uint8), 2).tolist() == [1] * 600
    assert engine.resize(torch.tensor([True, False]), 2).tolist() == [True, True, False, False]
    assert_close(engine.restrict(torch.ones(8), 2, anchor="e"), torch.ones(4))
    for anchor in "fl":
        assert_close(engine.restrict(torch.ones(8), 2, anchor=anchor)[1:3], torch.ones(2))
    assert_close(engine.restrict(x, shape=[1]), torch.tensor([2.5]))


def test_which_axes_and_what_sizes():
    image = torch.ones(1, 1, 4, 6)
    assert interpol.resize(image, 2).shape == (1, 1, 8, 12)
    assert interpol.restrict(image, 2).shape == (1, 1, 2, 3)
    assert interpol.resize(image, [2]).shape == (1, 1, 4, 12)
    assert interpol.resize(image, 2, anchor=["Edge", "CENTERS", "f"]).shape == (1, 2, 8, 12)
    assert interpol.resize(image, (2, 2), shape=5).shape == (1, 1, 5, 5)
    assert interpol.resize(torch.ones(100), 0.29).shape == (28,)
    assert (
        interpol.resize(image, 0.1, interpolation=3).shape
        == interpol.restrict(image, 9).shape
        == (1, 1, 0, 0)
    )
    assert importlib.import_module("interpol.resize").resize is interpol.resize
    assert importlib.import_module("interpol.restrict").restrict is interpol.restrict


@pytest.mark.parametrize(("anchor", "corners"), [("c", True), ("e", False)])
def test_linear_is_torchs(engine, anchor, corners):
    image = torch.randn(2, 2, 5, 9, 12, dtype=f64)
    expected = F.interpolate(image, (11, 4, 19), mode="trilinear", align_corners=corners)
    assert_close(engine.resize(image, shape=(11, 4, 19), anchor=anchor), expected)


def test_antialiasing_is_torchs_away_from_the_edges_and_a_mean_at_order_0(engine):
    image = torch.randn(1, 2, 48, 60, dtype=f64)
    expected = F.interpolate(image, (13, 90), mode="bilinear", antialias=True)
    ours = engine.resize(image, shape=(13, 90), anchor="e", antialias=True)
    assert_close(ours[..., 1:-1, :], expected[..., 1:-1, :])
    assert_close(
        engine.resize(image, 0.25, anchor="e", interpolation=0, antialias=True),
        F.avg_pool2d(image, 4),
    )


@pytest.mark.parametrize("order", [2, 3, 5])
def test_antialiasing_keeps_slow_waves_and_removes_fast_ones(engine, order):
    def wave(n, cycles):
        return torch.cos(2 * torch.pi * cycles * (torch.arange(n, dtype=f64) + 0.5) / n).expand(
            3, 4, n
        )

    options = {"shape": (2, 2, 40), "anchor": "e", "interpolation": order, "bound": "dct2"}
    assert (
        engine.resize(wave(200, 4), **options, antialias=True) - wave(40, 4)[:2, :2]
    ).abs().max() < 2e-3
    assert engine.resize(wave(200, 36), **options, antialias=True).abs().max() < 5e-3
    assert engine.resize(wave(200, 36), **options).abs().max() > 0.9


def test_restrict_is_the_adjoint_with_antialiasing_too(engine):
    image, values = torch.randn(20, 6, dtype=f64), torch.randn(7, 11, dtype=f64)
    options = {
        "anchor": "e",
        "interpolation": 3,
        "bound": "dct1",
        "prefilter": True,
        "antialias": True,
    }
    left = (engine.resize(image, shape=(7, 11), **options) * values).sum()
    assert_close(
        left, (image * engine.restrict(values, shape=(20, 6), reduce_sum=True, **options)).sum()
    )


def test_a_table_first_made_in_inference_mode_serves_training():
    with torch.inference_mode():
        interpol.resize(torch.ones(23), shape=[47])
    image = torch.ones(23, requires_grad=True)
    assert_close(
        torch.autograd.grad(interpol.resize(image, shape=[47]).sum(), image)[0].sum(),
        torch.tensor(47.0),
    )


@pytest.mark.parametrize("function", [interpol.resize, interpol.restrict])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "factor or a shape"),
        ({"factor": 2, "anchor": "middle"}, "anchor must be.*middle"),
        ({"factor": 0}, "positive"),
        ({"factor": torch.nan}, "positive"),
        ({"shape": [-1]}, "0 or more"),
        ({"shape": [2, 2, 2]}, "3 non-empty axes"),
    ],
)
def test_errors(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(torch.ones(4, 4), **arguments)
