import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline
from scipy.ndimage import map_coordinates
from torch.testing import assert_close

import interpol
from interpol import fields
from tests.registration.scenes import smooth_field, turn

SHAPES = [(30,), (20, 24), (12, 13, 14), (6, 7, 6, 7)]


def linear_field(matrix, shape):
    return interpol.identity_grid(shape, matrix.dtype) @ matrix.T


@pytest.mark.parametrize("shape", SHAPES)
def test_compose_and_points_match_scipy(shape):
    outer, inner = (smooth_field(shape, dtype=torch.float64) for _ in range(2))
    grid = interpol.add_identity_grid(inner)
    parts = [
        map_coordinates(c, grid.movedim(-1, 0), order=1, mode="nearest") for c in outer.unbind(-1)
    ]
    moved = torch.from_numpy(np.stack(parts, -1))
    assert_close(fields.compose(outer, inner), inner + moved)
    points = grid.reshape(-1, len(shape))
    assert_close(fields.transform_points(outer, points), (grid + moved).reshape(points.shape))


def test_compose_is_two_warps():
    image = torch.rand(12, 12)
    outer, inner = torch.randint(-1, 2, (2, 12, 12, 2)).float()
    twice = interpol.warp(interpol.warp(image, outer), inner)
    assert_close(interpol.warp(image, fields.compose(outer, inner))[1:-1, 1:-1], twice[1:-1, 1:-1])


@pytest.mark.parametrize("shape", SHAPES)
def test_invert(shape):
    field = fields.exponentiate(smooth_field(shape, shape[0] / 8))
    assert fields.compose(field, fields.invert(field)).abs().max() < 1e-4


def test_invert_a_turn_that_fixed_point_iteration_cannot():
    disc = (interpol.identity_grid((31, 31)) - 15).norm(dim=-1) < 15
    inverse = fields.invert(turn((31, 31), 120, scale=1.3))
    assert_close(inverse[disc], turn((31, 31), -120, scale=1 / 1.3)[disc], atol=1e-4, rtol=0)


def test_invert_keeps_nan_local():
    field = torch.zeros(9, 9, 2)
    field[4, 4] = torch.nan
    assert 0 < fields.invert(field).isnan().any(-1).sum() <= 4


def test_exponentiate_a_linear_flow():
    generator = torch.tensor([[0.1, -0.4], [0.3, -0.1]], dtype=torch.float64)
    centred = interpol.identity_grid((41, 41), torch.float64) - 20
    exact = centred @ torch.linalg.matrix_exp(generator).T - centred
    found = fields.exponentiate(centred @ generator.T, 12)
    assert_close(found[12:29, 12:29], exact[12:29, 12:29], atol=5e-4, rtol=0)


@pytest.mark.parametrize("ndim", [1, 2, 3, 4, 5])
def test_jacobian_of_a_linear_field(ndim):
    matrix = torch.randn(ndim, ndim, dtype=torch.float64)
    field, whole = linear_field(matrix, [3] * ndim), matrix + torch.eye(ndim)
    assert_close(fields.jacobian(field), whole.expand(*field.shape, ndim))
    assert_close(fields.jacobian_determinant(field), whole.det().expand(field.shape[:-1]))


def test_single_slices():
    flat = smooth_field((8, 9))
    field = torch.nn.functional.pad(flat, (1, 0))[None]
    assert_close(fields.jacobian_determinant(field)[0], fields.jacobian_determinant(flat))
    assert_close(fields.bending_energy(field), fields.bending_energy(flat))
    assert_close(fields.invert(field)[0, ..., 1:], fields.invert(flat))


@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_from_bspline_matches_scipy(order):
    control = torch.randn(8, 7, 2, dtype=torch.float64)
    expected = control.numpy()
    for axis, size in enumerate((19, 23)):
        n = control.shape[axis]
        spline = BSpline(np.arange(n + order + 1.0), expected, order, axis=axis)
        expected = spline(np.linspace(order, n, size))
    assert_close(fields.from_bspline(control, (19, 23), order), torch.from_numpy(expected))


@pytest.mark.parametrize("anchor", "cefl")
def test_resize_keeps_the_map(anchor):
    """A point of the old lattice goes where it went, whichever lattice describes the map."""
    field = linear_field(torch.tensor([[0.1, 0.2], [-0.1, 0.05]], dtype=torch.float64), (12, 10))
    options = {"factor": [1.7, 2.5], "anchor": anchor}
    places = interpol.resize(interpol.identity_grid((12, 10)).double().movedim(-1, 0), **options)
    moved = interpol.warp(places, fields.resize(field, **options))[:, 5:12, 6:16]
    expected = fields.transform_points(field, places[:, 5:12, 6:16].flatten(1).T)
    assert_close(moved.flatten(1).T, expected)


def test_energies_of_a_known_field():
    """u = (x y, x^2) on the unit square, whatever the lattice."""
    for shape in (101, 101), (301, 201):
        spacing = [1 / (n - 1) for n in shape]
        x, y = (
            interpol.identity_grid(shape).double() * torch.tensor(spacing, dtype=torch.float64)
        ).unbind(-1)
        field = torch.stack([x * y / spacing[0], x * x / spacing[1]], -1)
        assert fields.bending_energy(field, spacing) == pytest.approx(6)
        assert fields.membrane_energy(field, spacing) == pytest.approx(2, rel=3e-3)


@pytest.mark.parametrize("energy", [fields.membrane_energy, fields.bending_energy])
def test_energies_do_not_change_with_resolution(energy):
    control = torch.randn(6, 6, 2, dtype=torch.float64)
    coarse = energy(fields.from_bspline(control, (101, 81))).item()
    assert energy(fields.from_bspline(3 * control, (301, 241))) == pytest.approx(coarse, rel=0.03)


FUNCTIONS = {
    "compose": lambda u: fields.compose(u, u / 2),
    "invert": fields.invert,
    "exponentiate": lambda u: fields.exponentiate(u, 2),
    "points": lambda u: fields.transform_points(u, u[..., 0, :, :] + 1),
    "determinant": fields.jacobian_determinant,
    "from_bspline": lambda u: fields.from_bspline(u, (5, 6)),
    "resize": lambda u: fields.resize(u, 1.5),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_batches_and_gradients(name):
    function, field = FUNCTIONS[name], 0.1 + 0.2 * torch.rand(2, 4, 5, 2, dtype=torch.float64)
    assert_close(function(field), torch.stack([function(item) for item in field]))
    field.requires_grad_()
    assert torch.autograd.gradcheck(function, field, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, field, fast_mode=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fields.invert(torch.zeros(2, 8, 9)), "must be"),
        (lambda: fields.compose(torch.zeros(4, 1), torch.zeros(4, 4, 2)), "outer is 1-d"),
        (lambda: fields.transform_points(torch.zeros(4, 4, 2), torch.zeros(5, 3)), "points must"),
        (lambda: fields.from_bspline(torch.zeros(3, 4, 2), (9, 9)), "more points"),
        (lambda: fields.bending_energy(torch.zeros(4, 4, 2), (1, 0)), "spacing"),
        (lambda: fields.resize(torch.zeros(2, 4, 4, 2), shape=(3, 3, 3)), "2 spatial axes"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_exponentiate_keeps_the_layout():
    planar = torch.randn(2, 2, 6, 7).movedim(1, -1)
    flows = [fields.exponentiate(velocity) for velocity in (planar, planar.contiguous())]
    assert flows[0].stride() == planar.stride()
    assert flows[1].is_contiguous()
    torch.testing.assert_close(*flows)
