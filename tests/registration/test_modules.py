"""The losses and the transform modules."""

import numpy as np
import pytest
import torch
from scipy.ndimage import uniform_filter
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import interpol
from interpol import fields
from interpol import registration as reg
from interpol.registration._roughness import Penalty
from interpol.registration._windows import Windows

LOSSES = [reg.MeanSquaredError(), reg.LocalCorrelation(3), reg.MutualInformation(8)]
MODELS = [reg.Translation, reg.Rigid, reg.Similarity, reg.Affine, reg.BSpline, reg.Diffeomorphic]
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


def test_mutual_information_of_mostly_background_keeps_its_digits():
    """One float32 histogram of these voxels is off by far more."""
    a, b = torch.zeros(2, 1, 1, 1 << 19)
    a[..., :5000] = torch.rand(5000)
    b[..., :5000] = a[..., :5000].square()
    loss = reg.MutualInformation()
    assert float(loss(a, b)) == pytest.approx(float(loss(a.double(), b.double())), rel=1e-4)


def test_the_gradients_that_are_written_out():
    a, b, mask = torch.rand(3, 1, 2, 7, 8, dtype=torch.float64)
    for weight in None, mask:
        windows = Windows(b, weight, [3, 5], [1, 2], (1e-6, 1e-4))
        assert_close(windows.quick_loss(a), windows.loss(a))
        assert torch.autograd.gradcheck(windows.quick_loss, a.requires_grad_(), fast_mode=True)
    assert torch.autograd.gradcheck(Penalty([1.5, 3], 0.5, 0.1), a[0], fast_mode=True)
    parabola = (2.0 * torch.arange(6)).square().expand(1, 5, 6)  # Its Laplacian is 2.
    assert float(Penalty([1, 2], 1, 0)(parabola)) == pytest.approx(2**2 * 4 / 6)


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


@pytest.mark.parametrize("kind", MODELS)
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


@pytest.mark.parametrize("kind", [reg.Affine, reg.Diffeomorphic])
def test_models_neither_read_from_the_host_nor_write_to_it(kind):
    """On a GPU either would block, and break the capture of a graph."""

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            assert not any(n in str(function) for n in ("local_scalar", "matrix_exp"))
            out = function(*args, **kwargs or {})
            assert "lift_fresh" not in str(function) or out.is_cpu
            assert "_to_copy" not in str(function) or out.device == args[0].device
            return out

    model = kind((9, 12)).to("meta")
    with Watch():
        model()


def test_the_matrix_is_the_exponential():
    model = reg.Affine((9, 12)).double()
    weight = 5 * torch.randn(6, dtype=torch.float64)
    expected = torch.linalg.matrix_exp((weight[2:, None, None] * model.basis).sum(0))
    assert_close(model.matrix(weight)[:, :2], expected, rtol=1e-9, atol=1e-9)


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
