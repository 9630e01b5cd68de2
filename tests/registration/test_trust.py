"""One synthetic case for each way in which a registration can fail, and the verdict on it."""

import gc
import itertools

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

import interpol
from interpol import fields, io
from interpol.registration import register
from interpol.registration._pyramid import Pyramid
from tests.registration.scenes import error, smooth_field, texture, turn, warped

SHAPE = (64, 64)
IMAGE = texture(*SHAPE)


def two_contrasts(size=128):
    """The same fine detail. The broad shapes, which coarse levels see, lie several pixels apart."""
    noise = np.random.default_rng(0).standard_normal((4, size, size))
    fine, broad = (
        torch.from_numpy(gaussian_filter(n, sigma, mode="wrap")).float()
        for n, sigma in zip(noise, (1.2, 6), strict=False)
    )
    fine, broad = fine / fine.std(), 1.5 * broad / broad.std()
    swirl = smooth_field((size, size), 10)
    grain = 0.5 * torch.from_numpy(noise[2:]).float()
    return fine + broad + grain[0], warped(broad, swirl - swirl.mean((0, 1))) - fine + grain[1]


def test_a_deformation_that_finer_levels_refute_is_dropped():
    fixed, moving = two_contrasts()
    result = register(fixed, moving, model="diffeomorphic", start="identity")
    assert result.displacement.norm(dim=-1).mean() < 0.5
    assert result.quality.final >= result.quality.linear


def test_blur_is_not_taken_for_deformation():
    shape = (96, 96)
    inside = (interpol.identity_grid(shape) - 47.5).norm(dim=-1) < 36
    fixed = (1 + (texture(*shape) > 0.5)) * inside.float()
    moving = interpol.warp(fixed, turn(shape, 7, (2.3, -1.6)))
    volumes = fields.jacobian_determinant(register(fixed, moving).displacement)
    assert ((volumes[inside] - 1).abs() < 0.05).float().mean() > 0.99


@pytest.mark.parametrize("size", [0.6, 6])
def test_a_true_deformation_is_kept(size):
    truth = smooth_field(SHAPE, size)
    found = register(warped(IMAGE, truth), IMAGE).displacement
    assert error(found, truth) < error(0 * truth, truth) / 5


def test_a_local_change_is_kept():
    image, offsets = texture(128, 128), interpol.identity_grid((128, 128)) - 50
    truth = offsets * 0.3 * torch.exp(-offsets.square().sum(-1, keepdim=True) / 72)
    found, near = register(warped(image, truth), image).displacement, (slice(42, 58),) * 2
    assert (found - truth)[near].norm(dim=-1).mean() < truth[near].norm(dim=-1).mean() / 3


def test_a_flow_does_not_fold_at_an_occlusion():
    fixed, moving, square = IMAGE.clone(), IMAGE.clone(), 2 * texture(20, 20, seed=3)
    fixed[22:42, 20:40], moving[22:42, 24:44] = square, square
    result = register(fixed, moving, smoothness=0.001, control_spacing=1)
    grid = result.displacement + interpol.identity_grid(SHAPE)
    down, across = grid.diff(dim=0), grid.diff(dim=1)
    for edges in itertools.product((down[:, 1:], down[:, :-1]), (across[1:], across[:-1])):
        assert torch.stack(edges, -1).det().min() > 0  # At each corner of each cell.
    result.inverse()
    assert result.quality.final > 0.95 > result.quality.linear


@pytest.mark.parametrize(("degrees", "model"), [(90, "affine"), (-128, "rigid")])
def test_any_turn_is_found(degrees, model):
    image, truth = texture(60, 84), turn((60, 84), degrees, (3, -2))
    assert error(register(warped(image, truth), image, model=model).displacement, truth) < 0.03


def test_a_volume_with_swapped_axes():
    volume = texture(18, 22, 26)
    result = register(volume, volume.permute(1, 0, 2).flip(2), model="rigid")
    assert np.allclose(result.to_moving(np.array([3.0, 5, 7])), [5, 3, 18], atol=0.02)


@pytest.mark.parametrize("axes", [(0, 1), (1,)])
def test_the_plainer_start_wins_a_near_tie(axes):
    """The half turn, or the mirror, fits exactly. The identity is nearly as good."""
    fixed = IMAGE + IMAGE.flip(axes) + 0.2 * texture(*SHAPE, seed=1)
    result = register(fixed, fixed.flip(axes), model="rigid", mirror=True)
    assert result.displacement.abs().max() < 0.5


def test_a_mirror_needs_leave():
    mirrored = IMAGE.flip(1)
    with pytest.warns(UserWarning, match="a mirror image would fit clearly better"):
        assert np.linalg.det(register(IMAGE, mirrored, model="rigid").transform.matrix) > 0
    result = register(IMAGE, mirrored, mirror=True)
    assert (result.warp(mirrored) - IMAGE).abs().max() < 0.01
    assert result.quality.jacobian == pytest.approx((1, 1), abs=0.01)


@pytest.mark.parametrize("model", ["rigid", ("affine", "diffeomorphic")])
def test_unrelated_pictures_are_doubtful(model):
    with pytest.warns(UserWarning, match="doubtful: .*little better than by chance"):
        result = register(IMAGE, texture(*SHAPE, seed=1), model=model, iterations=20)
    assert result.quality.doubtful
    assert result.inverse().quality.doubtful


def test_the_figures_of_the_verdict():
    truth = smooth_field(SHAPE, 3) + turn(SHAPE, 0, (0, 12))
    result = register(warped(IMAGE, truth), IMAGE)
    quality, volumes = result.quality, fields.jacobian_determinant(result.displacement)
    assert quality.before < 0.35 < quality.linear < 0.9 < quality.final <= 1
    assert quality.overlap == pytest.approx(0.8, abs=0.05)
    assert quality.jacobian == pytest.approx([float(v) for v in volumes.aminmax()], abs=1e-3)
    assert (quality.doubtful, quality.reason) == (False, "")


def test_a_sliver_of_overlap_is_doubtful():
    whole = texture(40, 110)
    start = io.Transform([[1, 0, -50], [0, 1, 0]])
    with pytest.warns(UserWarning, match="only 17% of the smaller image overlaps"):
        register(whole[:, :60], whole[:, 50:], model="rigid", start=start)


@pytest.mark.parametrize(
    ("shape", "assumed"), [((3, 20, 24), "it is one volume"), ((20, 24, 4), "holds colours")]
)
def test_a_guessed_axis_is_announced(shape, assumed):
    array, quick = 0.5 + texture(*shape), {"model": "translation", "start": "identity"}
    with pytest.warns(UserWarning, match=f"assuming that .*{assumed}.*io.Image"):
        register(array, array, **quick)
    first = array.movedim(-1, 0) if shape[-1] == 4 else array
    for axes, ndim in ((), 3), (("colour",), 2), (("channel",), 2):
        image = io.Image(first, axes=axes)
        assert register(image, image, **quick).transform.ndim == ndim
    with pytest.raises(ValueError, match=r"is a series of \d frames.*register_series"):
        register(io.Image(first, axes=("time",)), first[0])


def test_a_run_frees_its_pyramid():
    gc.collect()
    gc.disable()
    try:
        register(IMAGE[:40, :40], IMAGE[2:42, :40], iterations=3)
        assert not [item for item in gc.get_objects() if type(item) is Pyramid]
    finally:
        gc.enable()
