"""Perspective warps, and anti-aliased ones."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import interpol
from interpol import testing


def homography(ndim, tilt=0.02):
    matrix = torch.eye(ndim + 1, dtype=torch.float64) + 0.1 * torch.randn(ndim + 1, ndim + 1)
    matrix[-1] = torch.tensor([*(tilt * torch.randn(ndim)), 1.0])
    return matrix


def homogeneous(matrix, shape):
    grid = interpol.identity_grid(shape, torch.float64)
    return torch.nn.functional.pad(grid, [0, 1], value=1) @ matrix.T


@pytest.mark.parametrize("shape", [(9,), (6, 7), (4, 5, 6), (3, 3, 4, 3)])
@pytest.mark.parametrize("order", [0, 1, 3])
def test_it_is_the_pull_of_its_grid(engine, shape, order):
    image = torch.randn(2, *shape, dtype=torch.float64, requires_grad=True)
    matrix = homography(len(shape)).requires_grad_()
    points = homogeneous(matrix, shape)
    expected = interpol.grid_pull(image, points[..., :-1] / points[..., -1:], order, "dct2")
    got = engine.perspective_pull(image, matrix, None, order, "dct2")
    assert_close(got, expected)
    cotangent = torch.randn_like(got)
    grads = [torch.autograd.grad(out, (image, matrix), cotangent) for out in (got, expected)]
    assert_close(*grads)
    assert_close(engine.perspective_push(cotangent, matrix, None, order, "dct2"), grads[1][0])


def test_it_is_scikit_images():
    transform = pytest.importorskip("skimage.transform")
    image, matrix = torch.rand(40, 60, dtype=torch.float64), homography(2, 2e-3)
    theirs = transform.warp(image.numpy(), matrix.numpy()[np.ix_([1, 0, 2], [1, 0, 2])], clip=False)
    assert_close(interpol.perspective_pull(image, matrix, extrapolate=True).numpy(), theirs)


@pytest.mark.parametrize("bound", ["zero", "replicate", "dft"])
def test_behind_the_horizon_lies_the_fill(engine, bound):
    image = torch.rand(8, 64) + 1
    matrix = torch.tensor([[0.0, 0, -1], [0, -1, 0], [0, -0.125, 4]], requires_grad=True)
    out = engine.perspective_pull(image, matrix, None, 1, bound, True, fill=-5)
    assert (out[:, 32:] == -5).all()
    assert bound == "zero" or (out[:, :32] >= 1).all()
    assert not torch.autograd.grad(out[:, 32:].sum(), matrix)[0].any()
    pushed = engine.perspective_push(torch.ones(8, 64), matrix, None, 1, "dft", True)
    assert_close(pushed.sum(), torch.tensor(8.0 * 32))


def test_derivatives_in_the_matrix():
    image = torch.randn(1, 3, 4, dtype=torch.float64, requires_grad=True)
    for f in interpol.perspective_pull, interpol.perspective_push:
        testing.gradcheck(
            lambda x, m, f=f: f(x, m, None, 3, "dct2", True),
            (image, homography(2).requires_grad_()),
            derivatives=2,
            check_forward_ad=True,
        )


def test_the_matrix_must_be_square():
    with pytest.raises(ValueError, match=r"matrix must be \(..., D \+ 1, D \+ 1\)"):
        interpol.perspective_pull(torch.rand(4, 4), torch.eye(3)[:2])


def as_field(matrix, shape):
    return interpol.affine_grid(matrix, shape) - interpol.identity_grid(shape, matrix.dtype)


WARPS = {
    "affine": lambda f, x, m, shape, **o: f.affine_pull(x, m, shape, **o),
    "perspective": lambda f, x, m, shape, **o: f.perspective_pull(x, m, shape, **o),
    "field": lambda f, x, m, shape, **o: f.warp(x, as_field(m, shape), **o),
}
each_warp = pytest.mark.parametrize("warp", WARPS.values(), ids=WARPS)
STRIPES = (torch.arange(96.0) % 2).expand(96, 96)


@each_warp
@pytest.mark.parametrize("factor", [2, 3.3, 4, 17])
def test_shrunk_stripes_are_grey(engine, warp, factor):
    matrix = torch.tensor([[factor, 0, 20], [0, factor, 20], [0, 0, 1.0]])
    assert warp(engine, STRIPES, matrix, [3, 3]).min() < 0.1
    assert (warp(engine, STRIPES, matrix, [3, 3], antialias=True) - 0.5).abs().max() < 0.04
    photo = (200 * STRIPES).byte()[..., None].repeat(1, 1, 3).movedim(-1, 0)
    out = warp(engine, photo, matrix, [3, 3], antialias=True, labels=False)
    assert (out.dtype, out.stride(0)) == (torch.uint8, 1)
    assert (out.int() - 100).abs().max() <= 8


@each_warp
def test_only_the_axis_that_shrinks_is_smoothed(warp):
    # A quarter turn: the result's first axis runs along the stripes, and shrinks.
    matrix = torch.tensor([[0, 4.0, 20], [1, 0, 20], [0, 0, 1]])
    plain = warp(interpol, STRIPES, matrix, [8, 8])
    assert_close(warp(interpol, STRIPES, matrix, [8, 8], antialias=True), plain)
    assert_close(warp(interpol, STRIPES.T, matrix, [8, 8], antialias=True), 0 * plain + 0.5)


@each_warp
def test_magnifying_and_turning_change_nothing(warp):
    image = torch.randn(2, 20, 20)
    for scale in 0.4, 1:
        matrix = torch.tensor(
            [[0.8 * scale, -0.6 * scale, 8], [0.6 * scale, 0.8 * scale, 0], [0, 0, 1]]
        )
        plain = warp(interpol, image, matrix, [15, 15])
        assert torch.equal(warp(interpol, image, matrix, [15, 15], antialias=True), plain)


def test_the_footprint_follows_the_local_scale():
    stripes = torch.arange(4000.0) % 2
    matrix = torch.tensor([[0.5, 2.0], [-0.009, 1]])
    plain, smooth = (
        interpol.perspective_pull(stripes, matrix, [120], fill=-1, antialias=a)
        for a in (False, True)
    )
    assert torch.equal(smooth[:25], plain[:25])
    assert (smooth[70:108] - 0.5).abs().max() < 0.03
    assert (smooth[112:] == -1).all()


def test_it_is_torchs_antialiased_resize():
    images = torch.rand(2, 3, 40, 60)
    matrix = torch.tensor([[5.0, 0, 2], [0, 3, 1]])
    ours = interpol.affine_pull(images, matrix, [8, 20], antialias=True)
    theirs = torch.nn.functional.interpolate(images, (8, 20), mode="bilinear", antialias=True)
    assert_close(ours[..., 1:-1, 1:-1], theirs[..., 1:-1, 1:-1])


@each_warp
def test_antialiasing_is_differentiable(warp):
    image = torch.randn(1, 7, 8, dtype=torch.float64, requires_grad=True)
    matrix = homography(2)
    matrix[:2, :2] *= 2.4

    def shrunk(x, m):
        options = {"interpolation": 3, "bound": "dct2", "extrapolate": True, "prefilter": True}
        return warp(interpol, x, m, [3, 3], antialias=True, **options)

    assert torch.autograd.gradcheck(shrunk, (image, matrix.requires_grad_()))


def test_batches_labels_and_scripts():
    images = torch.rand(2, 1, 30, 30)
    matrices = torch.stack([torch.eye(3), torch.diag(torch.tensor([3.0, 2, 1]))])
    both = interpol.affine_pull(images, matrices, [9, 9], antialias=True)
    for k in 0, 1:
        assert_close(both[k], interpol.affine_pull(images[k], matrices[k], [9, 9], antialias=True))
    script = torch.jit.script(interpol.affine_pull)
    assert_close(script(images, matrices, [9, 9], antialias=True), both)
    labels = (5 * images).long()
    voted = interpol.affine_pull(labels, matrices, [9, 9], antialias=True)
    assert torch.equal(voted, interpol.affine_pull(labels, matrices, [9, 9]))
