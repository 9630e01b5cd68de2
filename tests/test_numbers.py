"""Long sums, long axes, large integers and fills that are not finite."""

import numpy as np
import pytest
import torch
from torch import inf, nan
from torch.testing import assert_close

import interpol
from interpol.functional import interpolate

SHRUNK = {"shape": [32, 32], "anchor": "e", "interpolation": 3, "bound": "zero", "antialias": True}


def test_a_fill_is_never_filtered(engine):
    ones = torch.ones(64, 64)
    missing, low = (engine.resize(ones, fill=fill, **SHRUNK) for fill in (nan, -1000))
    assert missing[0].isnan().all()
    for out in missing, low:
        assert_close(out[2:-2, 2:-2], ones[:28, :28], atol=1e-5, rtol=0)
    assert -1000 <= low.min() < -100
    assert low.max() < 1 + 1e-5


def test_long_means(engine):
    line = torch.full((1, 1, 10**6), 100.5)
    for out in (
        engine.wrap(interpolate)(line, 1, mode="area"),
        engine.wrap(interpolate)(line.view(1, 1, 1000, 1000), 1, mode="area"),
        engine.wrap(interpolate)(line, 1, mode="linear", antialias=True),
        engine.restrict(line, shape=[1], anchor="e", interpolation=0),
        engine.wrap(interpol.ops.roi_align)(
            line.view(1, 1, 1000, -1), [torch.tensor([[0.0, 0, 999, 999]])], 1
        ),
    ):
        assert_close(out.item(), 100.5, atol=0, rtol=1e-5)


def test_the_gradient_of_a_large_enlargement(engine):
    pixel = torch.ones(1, 1, 1, requires_grad=True)
    out = engine.wrap(interpolate)(pixel, 10**6, mode="linear")
    (grad,) = torch.autograd.grad(out, pixel, torch.full_like(out, 0.1))
    assert_close(grad.item(), 1e5, atol=0, rtol=1e-6)


def test_many_points_into_one_voxel(engine):
    count = 2 * 10**6 if engine.backend == "torchscript" else 2 * 10**7
    grid = torch.zeros(1, 1, 1).expand(1, count, 1)
    assert engine.grid_count(grid, [2]).flatten().tolist() == [count, 0]
    pushed = engine.grid_push(torch.tensor(0.1).expand(1, 1, count), grid, [2])
    assert_close(pushed.flatten()[0].item(), count / 10, atol=0, rtol=1e-4)


def test_generated_coordinates_are_exact_on_a_long_axis():
    line = torch.rand(1, 1, 2**24 + 64)
    assert torch.equal(interpol.warp(line, torch.zeros(1, 1, 1).expand(1, line.shape[2], 1)), line)
    assert torch.equal(interpol.affine_pull(line, torch.eye(2)[None]), line)
    assert torch.equal(interpol.resize(line, 1.0, anchor="e"), line)
    assert interpol.identity_grid(line.shape[2:])[-2:, 0].tolist() == [2**24 + 62, 2**24 + 63]


def test_large_integers_are_copied_exactly(engine):
    labels = torch.tensor([[[2**53 + 1, -(2**62) - 1]]])
    grid = torch.tensor([1.0, 0]).view(1, 2, 1)
    assert torch.equal(engine.grid_pull(labels, grid, 0), labels.flip(2))
    assert torch.equal(engine.resize(labels, 2, anchor="e", interpolation=0)[..., ::2], labels)
    assert torch.equal(engine.wrap(interpol.ndimage.shift)(labels[0, 0], 0, order=0), labels[0, 0])
    with pytest.raises(ValueError, match="fill"):
        engine.grid_pull(labels, grid + 5, 0, fill=2**53 + 1)


@pytest.mark.parametrize("fill", [nan, inf, -inf])
@pytest.mark.parametrize("kernel", ["keys", 1, 3])
def test_a_fill_that_is_not_finite_is_the_same_on_each_back_end(engine, kernel, fill):
    image = torch.rand(1, 1, 5, 6)
    places = torch.cat([torch.arange(-3, 8, 0.5), torch.tensor([1 - 1e-7, 1e-7, 3.9999, -1.0001])])
    points = torch.cartesian_prod(places, places)[None]
    options = {"interpolation": kernel, "bound": "zero", "extrapolate": True}
    # The fill counts wherever its share is not 0, and has that share's sign.
    share = engine.sample(torch.zeros_like(image).double(), points.double(), fill=1, **options)
    expected = engine.sample(image, points, **options) + torch.where(share == 0, 0, share * fill)
    out = engine.sample(image, points, fill=fill, **options)
    assert_close(out, expected.float(), equal_nan=True)


@pytest.mark.parametrize("order", [0, 1])
def test_an_infinite_weight(engine, order):
    image = torch.randn(1, 4, 4, 9).movedim(-1, 1)
    image[..., 0, 0] = 0
    for points in 3 * torch.rand(1, 40, 2), 8 * torch.rand(1, 40, 2) - 2:
        out = engine.sample(image, points, order, weight=torch.full((1, 40), inf))
        assert_close(out, engine.sample(image, points, order) * inf, equal_nan=True)


@pytest.mark.parametrize("code", "iIlLqQ")
def test_every_name_of_an_integer_type(code):
    """Which of these are NumPy's int32 to uint64 depends on the platform."""
    ramp = np.arange(0, 8, 2).astype(code)
    assert interpol.ndimage.zoom(ramp, 7 / 4, order=1).tolist() == list(range(7))
    tiled = pytest.importorskip("interpol.tiled")
    for labels in False, True:
        moved = tiled.affine_pull(ramp, [[1, 1]], labels=labels)
        assert moved.compute().tolist() == [2, 4, 6, 0]
