"""The losses and the transform modules."""

import numpy as np
import pytest
import torch
from scipy.ndimage import uniform_filter
from torch.testing import assert_close

import interpol
from interpol import fields
from interpol import registration as reg

LOSSES = [reg.MeanSquaredError(), reg.LocalCorrelation(3), reg.MutualInformation(8)]
each_loss = pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: type(loss).__name__)


def test_local_correlation_matches_scipy():
    a, b = np.random.default_rng(0).random((2, 11, 12))

    def mean(x):
        return uniform_filter(x, 5, mode="constant") / uniform_filter(x * 0 + 1, 5, mode="constant")

    spreads = [mean(x * x) - mean(x) ** 2 + eps for x, eps in ((a, 1e-3), (b, 1e-2))]
    square = (mean(a * b) - mean(a) * mean(b)) ** 2 / spreads[0] / spreads[1]
    images = [torch.from_numpy(x)[None, None] for x in (a, b)]
    assert reg.LocalCorrelation(5, 1, (1e-3, 1e-2))(*images) == pytest.approx(1 - square.mean())
    strided = reg.LocalCorrelation(5, 2, (1e-3, 1e-2))(*images)
    assert strided == pytest.approx(1 - square[::2, ::2].mean())


def test_mutual_information_of_known_distributions():
    a = torch.arange(4.0).repeat(100).reshape(1, 1, 20, 20)
    unrelated = a.flatten().sort().values.reshape(a.shape)
    loss = reg.MutualInformation()
    assert loss((a + 1) % 4, a) == pytest.approx(-np.log(4), abs=1e-5)
    assert loss(unrelated, a) == pytest.approx(0, abs=1e-5)


@each_loss
def test_gradients(loss):
    a, b, mask = torch.rand(3, 2, 2, 4, 5, dtype=torch.float64)
    inputs = a.requires_grad_(), b.requires_grad_()
    assert torch.autograd.gradcheck(lambda x, y: loss(x, y, mask[:, :1]), inputs, fast_mode=True)


@each_loss
def test_masked_voxels_do_not_count(loss):
    a, b = torch.rand(2, 1, 1, 8, 9, dtype=torch.float64)
    mask = torch.rand(8, 9) > 0.3
    spoilt = a.where(mask, torch.nan).requires_grad_()
    value = loss(spoilt, b.where(mask, 1e6), mask)
    assert_close(value, loss(a, b, mask))
    assert not torch.autograd.grad(value, spoilt)[0][..., ~mask].any()
    assert value != loss(a, b)


@each_loss
@pytest.mark.parametrize("level", [0.0, 0.3, 3000.0])
@pytest.mark.parametrize("mask", [None, torch.zeros(1), torch.ones(1)])
def test_constant_images_give_finite_values(loss, level, mask):
    flat = torch.full((1, 1, 7, 8), level, requires_grad=True)
    for pair in (flat, flat), (flat, torch.rand_like(flat)), (torch.rand_like(flat), flat):
        value = loss(*pair, mask)
        assert value.isfinite()
        assert torch.autograd.grad(value, flat)[0].isfinite().all()


@each_loss
def test_shapes_are_checked(loss):
    with pytest.raises(ValueError, match="one non-empty shape"):
        loss(torch.zeros(1, 1, 4), torch.zeros(1, 1, 5))
    with pytest.raises(ValueError, match="mask must broadcast"):
        loss(torch.zeros(1, 1, 4), torch.zeros(1, 1, 4), torch.ones(3))


@pytest.mark.parametrize("kind", [reg.Rigid, reg.Affine, reg.BSpline, reg.Diffeomorphic])
@pytest.mark.parametrize("shape", [(9, 12), (7, 8, 9)])
def test_models_start_still_and_take_batches(kind, shape):
    model = kind(shape)
    assert_close(model(), torch.zeros(*shape, len(shape)))
    weights = torch.randn(2, *model.weight.shape)
    assert_close(model(weights), torch.stack([model(weight) for weight in weights]))
    (model() * torch.randn_like(model())).sum().backward()
    assert model.weight.grad.any()
    with pytest.raises(ValueError, match="weight must end"):
        model(torch.zeros(1))


def test_rigid_keeps_distances_in_millimetres():
    size = torch.tensor([1.0, 2.5, 0.7])
    model = reg.Rigid((4, 5, 6), size.tolist())
    before = interpol.identity_grid((4, 5, 6)).reshape(-1, 3)
    after = before + model(torch.randn(6)).reshape(-1, 3)
    assert (after - before).abs().mean() > 0.3
    assert_close(torch.pdist(after * size), torch.pdist(before * size), atol=1e-4, rtol=0)


def test_a_flow_does_not_fold_where_a_spline_does():
    spline, flow = reg.BSpline((64, 64)), reg.Diffeomorphic((64, 64))
    weight = 5 * torch.randn_like(spline.weight)
    assert fields.jacobian_determinant(spline(weight)).min() < 0
    assert fields.jacobian_determinant(flow(weight)).min() > 0
