"""The operators that make their coordinates in the kernel, against those that read a grid."""

import pytest
import torch
from torch.testing import assert_close

import interpol
from tests import oracle

f64 = torch.float64
SHAPES = [(300,), (19, 23), (7, 9, 37), (3, 2, 4, 5)]


def assert_same_with_gradients(ours, expected, *leaves):
    assert_close(ours, expected, rtol=1e-10, atol=1e-10)
    cotangent = torch.randn_like(ours)
    assert_close(
        *(torch.autograd.grad(t, leaves, cotangent) for t in (ours, expected)), rtol=1e-9, atol=1e-9
    )


def randn(*shape):
    return torch.randn(shape, dtype=f64, requires_grad=True)


@pytest.mark.parametrize("options", [(0, "dft", 1), (1, "zero", 0), (3, "dct1", 2, True)])
@pytest.mark.parametrize("shape", SHAPES)
def test_warp_and_its_adjoint(engine, shape, options):
    image, field = randn(2, 2, *shape), randn(2, *shape, len(shape))
    expected = interpol.grid_pull(image, interpol.add_identity_grid(field), *options)
    assert_same_with_gradients(engine.warp(image, field, *options), expected, image, field)
    expected = interpol.grid_push(image, interpol.add_identity_grid(field), None, *options)
    assert_same_with_gradients(
        engine.warp_push(image, field, None, *options), expected, image, field
    )


@pytest.mark.parametrize("options", [(0, "dft", 1), (1, "zero", 0), (3, "dct1", 2, True)])
@pytest.mark.parametrize("shape", SHAPES)
def test_affine_pull_and_its_adjoint(engine, shape, options):
    ndim, out = len(shape), [n + 1 for n in shape]
    image = randn(2, *shape)
    matrix = (
        (torch.eye(ndim + 1, dtype=f64) + 0.1 * randn(3, ndim + 1, ndim + 1))
        .detach()
        .requires_grad_()
    )
    expected = interpol.grid_pull(image, interpol.affine_grid(matrix, out), *options)
    assert_same_with_gradients(
        engine.affine_pull(image, matrix, out, *options), expected, image, matrix
    )
    expected = interpol.grid_push(image, interpol.affine_grid(matrix, shape), out, *options)
    assert_same_with_gradients(
        engine.affine_push(image, matrix, out, *options), expected, image, matrix
    )


def test_labels_and_half_precision(engine):
    labels, matrix = torch.randint(9, (3000, 4)), torch.tensor([[1, 0, 2], [0, 1, 0]])
    assert torch.equal(engine.affine_pull(labels, matrix, (2998, 4)), labels[2:])
    # Half precision cannot count to 3000, but the index is added in float32.
    still = torch.zeros(3000, 4, 2, dtype=torch.float16)
    assert torch.equal(engine.warp(labels.half(), still), labels.half())
    assert torch.equal(
        engine.affine_pull(labels.half(), matrix.half(), (2998, 4)), labels[2:].half()
    )


def test_the_matrix_gradient_is_the_same_for_any_number_of_threads(threads):
    image, matrix = torch.randn(300, 310), (torch.eye(3) + 0.01).requires_grad_()
    results = []
    for count in 1, 3:
        threads(count)
        results.append(
            torch.autograd.grad(interpol.affine_pull(image, matrix).square().sum(), matrix)
        )
    assert_close(*results, rtol=0, atol=0)


def test_affine_pull_keeps_no_grid_for_the_backward_pass():
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.numel()) or t, lambda t: t
    ):
        interpol.affine_pull(torch.ones(5, 5), torch.eye(3, requires_grad=True), (100, 100))
    assert sorted(saved) == [6, 25]


@pytest.mark.parametrize("runs", [1, 4, 300])
def test_sample_with_weights_sum_and_index(engine, runs):
    images, index = randn(3, 2, 6, 7), torch.tensor([2, 0, 2, 1], dtype=torch.int32)
    points, weight = oracle.random_grid([4, 5, runs], (6, 7), 1).requires_grad_(), randn(5, runs)
    expected = (interpol.grid_pull(images[index], points, 2, "dct2", fill=3) * weight).sum(-1)
    ours = engine.sample(images, points, 2, "dct2", fill=3, weight=weight, sum=True, index=index)
    assert_same_with_gradients(ours, expected, images, points, weight)


@pytest.mark.parametrize(("channels", "runs"), [(2, 1), (9, 3), (32, 4), (75, 300)])
@pytest.mark.parametrize(
    ("order", "bound", "fill"), [(1, "zero", 0), (2, "dct2", 3), (3, "dft", 0)]
)
@pytest.mark.parametrize("dtype", [torch.float32, f64])
def test_sums_of_a_channels_last_image(engine, channels, runs, order, bound, fill, dtype):
    image = torch.randn(2, 6, 7, channels, dtype=dtype).movedim(-1, 1)
    image[1, -1, 0, 1] = torch.nan
    points = oracle.random_grid([2, 300 // runs + 2, runs], (6, 7), 1).to(dtype)
    weight = torch.randn(points.shape[:-1], dtype=dtype)
    options = order, bound, fill == 0, False, fill
    expected = (interpol.grid_pull(image.contiguous(), points, *options) * weight[:, None]).sum(-1)
    ours = engine.sample(image, points, *options, weight, sum=True)
    assert_close(ours, expected, equal_nan=True, rtol=0, atol=1e3 * torch.finfo(dtype).eps)


def test_sample_shapes_and_labels(engine):
    image, points = torch.randn(6, 7, dtype=f64), oracle.random_grid([9], (6, 7), 0)
    assert_close(engine.sample(image, points), oracle.pull(image, points, 1, "zero"))
    assert engine.sample(image.expand(3, 6, 7), points.expand(2, 9, 2)).shape == (2, 3, 9)
    assert engine.sample(
        image[None, None], points[None][:0], index=torch.zeros(0).long()
    ).shape == (0, 1, 9)
    assert engine.sample(image, points[:, None][:, :0], sum=True).tolist() == [0] * 9
    labels, at = torch.tensor([[[4, 8]], [[1, 2]]]), torch.tensor([[0.75]])
    assert engine.sample(labels, at, index=torch.tensor([1, 0])).tolist() == [[[2]], [[8]]]
    assert engine.sample(labels[0, 0], at, weight=torch.ones(1)).tolist() == [7.0]


@pytest.mark.parametrize("bad", [2, -1, 5_000_000])
def test_an_index_out_of_range_names_its_row(bad):
    with pytest.raises(
        IndexError, match=f"row 1 asks for image {bad}, but the valid range is 0 to 1"
    ):
        interpol.sample(torch.ones(2, 1, 4), torch.ones(2, 3, 1), index=torch.tensor([0, bad]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: interpol.sample(x, torch.ones(2)), r"points must be \(..., P, D\)"),
        (lambda x: interpol.sample(x, torch.ones(3, 2), sum=True), "P, K, D"),
        (
            lambda x: interpol.sample(x, torch.ones(3, 2), weight=torch.ones(4)),
            "weight must broadcast",
        ),
        (lambda x: interpol.sample(x, torch.ones(3, 2), index=torch.tensor(0)), "with an index"),
        (lambda x: interpol.affine_pull(x, torch.ones(1, 3)), "matrix must be"),
        (lambda x: interpol.affine_pull(x, torch.eye(3), [4]), "shape needs 2"),
        (lambda x: interpol.warp(x, torch.ones(4, 2)), "displacement must be"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.ones(4, 4))
