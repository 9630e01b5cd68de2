import contextlib
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import interpol
from interpol import fields, io
from interpol.registration import LocalCorrelation, Registration, register
from tests.dispatch.table import THOROUGH
from tests.registration.scenes import error, oblique, smooth_field, texture, turn, warped

SHAPE = (56, 64)
IMAGE = texture(*SHAPE)
SHIFT = turn(SHAPE, 0, (2.5, -3.25))
SHIFTED = warped(IMAGE, SHIFT)
QUICK = {"model": "rigid", "start": "identity"}


@pytest.fixture(scope="module")
def deformed():
    torch.manual_seed(0)
    truth = smooth_field(SHAPE, 3) + turn(SHAPE, 8, (2, -1))
    fixed = warped(IMAGE, truth)
    return fixed, truth, register(fixed.numpy(), IMAGE.numpy())


def test_the_default_recovers_a_warp(deformed):
    fixed, truth, result = deformed
    assert result.displacement.shape == (*SHAPE, 2)
    assert error(result.displacement, truth) < 0.15
    assert fields.jacobian_determinant(result.displacement).min() > 0
    assert (interpol.warp(IMAGE, result.displacement) - fixed)[8:-8, 8:-8].abs().mean() < 0.01
    models = [level.model for level in result.history]
    assert [*dict.fromkeys(models)][-2:] == ["affine", "diffeomorphic"]
    assert all(np.all(np.diff(level.losses) < 0) for level in result.history)


def test_it_repeats_in_any_mode_and_leaves_its_inputs(deformed):
    fixed, _, result = deformed
    state, moving = torch.get_rng_state(), IMAGE.clone()
    with torch.inference_mode(), torch.autocast("cpu"):
        again = register(fixed.clone(), moving).displacement
    assert torch.equal(again, result.displacement)
    assert torch.equal(moving, IMAGE)
    assert torch.equal(state, torch.get_rng_state())


def test_the_result_moves_images_and_labels(deformed):
    result, inner = deformed[2], (slice(8, -8), slice(8, -8))
    assert_close(result.warp(IMAGE)[inner], interpol.warp(IMAGE, result.displacement)[inner])
    labels = np.array([0, 7, 300], np.uint16)[(IMAGE * 2.99).int()]
    moved = result.warp(labels, labels=True)
    assert moved.dtype == labels.dtype
    expected = interpol.warp(torch.from_numpy(labels.astype(int)), result.displacement)
    assert np.array_equal(moved[inner], expected[inner])
    colour = torch.rand(3, *SHAPE)
    assert_close(result.warp(colour.movedim(0, -1)), result.warp(colour).movedim(0, -1))
    with pytest.raises(ValueError, match="moving image's shape"):
        result.warp(IMAGE[1:])


def test_the_result_moves_points_and_inverts(deformed):
    result = deformed[2]
    points = 12 + 30 * torch.rand(20, 2)
    moved = fields.transform_points(result.displacement, points)
    assert_close(result.to_moving(points), moved, atol=1e-4, rtol=0)
    assert_close(result.to_fixed(moved), points, atol=1e-4, rtol=0)
    inverse = result.inverse()
    assert_close(inverse.to_moving(moved), points, atol=0.02, rtol=0)
    assert (inverse.warp(deformed[0], 3) - IMAGE)[12:-12, 12:-12].abs().mean() < 0.005


@pytest.mark.parametrize(
    ("options", "contrast"),
    [
        ({"model": "bspline", "loss": "mse"}, lambda x: x),
        ({"model": "diffeomorphic", "loss": "mi"}, lambda x: (2 * x - 1).square()),
        ({"model": "bspline", "loss": LocalCorrelation(7)}, lambda x: 1000 - 500 * x),
        ({"model": "bspline", "shrink": 2, "control_spacing": 2}, lambda x: x),
    ],
)
def test_models_and_losses(options, contrast):
    truth = smooth_field(SHAPE, 2.5)
    found = register(contrast(warped(IMAGE, truth)), IMAGE, **options).displacement
    assert error(found, truth) < error(0 * truth, truth) / 5


@pytest.mark.parametrize(("model", "scale"), [("rigid", 1), ("affine", 1.2)])
def test_large_offsets(model, scale):
    image, truth = texture(96, 96), turn((96, 96), 38, (12, -15), scale)
    assert error(register(warped(image, truth), image, model=model).displacement, truth) < 0.02


def test_a_part_is_found_in_the_whole():
    image = texture(128, 128)
    found = register(image[70:120, 10:66], image, model="rigid").displacement
    assert (found - torch.tensor([70, 10])).abs().max() < 0.02


def test_an_image_stays_on_itself():
    image = IMAGE * (IMAGE > 0.5)
    assert register(image, image).displacement.abs().max() < 0.05


def test_starts():
    fixed, far = io.Image(SHIFTED), io.Image(IMAGE, io.Geometry(SHAPE, origin=(500, 900)))
    for start in "auto", "mass", io.Transform([[1, 0, 498], [0, 1, 902]]):
        assert error(register(fixed, far, model="rigid", start=start).displacement, SHIFT) < 0.02
    with pytest.raises(ValueError, match="no overlap"):
        register(fixed, far, **QUICK)


@pytest.mark.parametrize("side", ["fixed", "moving"])
def test_masks_choose_between_two_motions(side):
    left = (torch.arange(64) < 26).expand(SHAPE)
    fixed = SHIFTED.where(left, IMAGE)
    mask = (torch.arange(64) < 20).expand(SHAPE)
    found = register(fixed, IMAGE, **QUICK, **{f"{side}_mask": mask}).displacement
    assert error(found, SHIFT) < 0.1
    assert error(register(fixed, IMAGE, **QUICK).displacement, SHIFT) > 2


@pytest.mark.parametrize(
    ("model", "degrees", "scale"), [("translation", 0, 1), ("similarity", 20, 0.85)]
)
def test_plainer_models_keep_to_their_kind(model, degrees, scale):
    truth = turn(SHAPE, degrees, (9, -7), scale)
    assert error(register(warped(IMAGE, truth), IMAGE, model=model).displacement, truth) < 0.02
    sheared = truth + torch.tensor([0.03, 0]) * torch.arange(64)[:, None]
    (a, b), (c, d) = register(warped(IMAGE, sheared), IMAGE, model=model).transform.matrix[:2, :2]
    assert (a, b) == pytest.approx((d, -c) if degrees else (1, 0), abs=1e-6)


def test_a_loss_for_each_stage():
    def squares(warped, fixed, mask):
        return 7 + (warped - fixed).square().mean()

    options = {"model": ["rigid", "bspline"], "loss": ["mi", squares], "iterations": 3}
    for level in register(SHIFTED, IMAGE, **options).history:
        assert (level.losses[0] < 0) if level.model == "rigid" else (level.losses[0] >= 7)


def test_a_result_is_refined(deformed):
    fixed, truth, _ = deformed
    rough = register(fixed, IMAGE, shrink=2, smoothness=100)
    refined = register(fixed, IMAGE, start=rough)
    assert error(refined.displacement, truth) < min(0.15, error(rough.displacement, truth) / 2)
    assert refined.quality.before > 0.8


def test_channels_are_aligned_together():
    """Each channel has stripes along one axis, and so tells only half of the shift."""
    stripes = [IMAGE[:, :1].expand(SHAPE), 900 * IMAGE[:1].expand(SHAPE)]
    fixed = io.Image(torch.stack([warped(s, SHIFT) for s in stripes]), axes=("channel",))
    moving = [io.Image(s) for s in stripes]
    moving[1] = io.resample(moving[1], fixed.geometry.resized((30, 90)), interpolation=3)
    assert error(register(fixed, moving, model="translation").displacement, SHIFT) < 0.03


def test_landmarks_choose_between_repeats_and_the_images_mend_their_errors():
    tiled = texture(16, 16).repeat(5, 5)
    points = np.array([[20.0, 20], [20, 50], [50, 30]])
    rough = points + [16, -16] + np.array([[1, 0], [-1, 1], [1, 1]])
    result = register(tiled, tiled, model="rigid", fixed_points=points, moving_points=rough)
    assert (result.displacement - torch.tensor([16, -16])).abs().max() < 0.05


def test_landmarks_lead_where_the_images_say_nothing():
    image = IMAGE.clone()
    image[12:44, 16:48] = 0.5
    points = np.array([[28.0, 32], [5, 5], [5, 58], [50, 5], [50, 58]])
    moved = points + np.eye(5, 1) * [3, -2]
    result = register(image, image, fixed_points=points, moving_points=moved)
    assert result.landmark_errors(points, moved).max() < 0.3
    assert result.displacement[:8].abs().max() < 0.3


def test_dice():
    labels = np.zeros((2, 4, 8), np.uint16)
    labels[:, :, 2:6], labels[0, 0, 0], labels[:, 3, 7] = 300, 5, 9
    result = Registration(io.Transform([[1, 0, 1], [0, 1, 0]]), *labels)
    assert result.dice(*labels) == {9: 0, 300: 0.75}


def test_nan_is_masked_with_a_notice():
    moving = IMAGE.clone()
    moving[20:30, 20:30] = torch.nan
    with pytest.warns(UserWarning, match="100 NaN or infinite voxels of the moving"):
        result = register(SHIFTED, moving, **QUICK)
    assert error(result.displacement, SHIFT) < 0.03
    assert 80 < result.warp(moving, "cubic").isnan().sum() < 125


KINDS = {
    "big-endian": lambda x: (x.numpy() * 30000).astype(">u2"),
    "reversed strides": lambda x: x.flip(0).numpy()[::-1],
    "half": lambda x: x.half(),
    "offset": lambda x: x.double() * 1e-3 + 1e6,
    "rgb": lambda x: (255 * x[..., None].expand(-1, -1, 3)).byte().numpy(),
    "rgba": lambda x: torch.stack([x, x, x, x * 0 + 1], -1),
    "trailing axis": lambda x: x[..., None],
    "single slice": lambda x: x[None],
    "slice with a trailing axis": lambda x: x[None, ..., None],
}


@pytest.mark.parametrize("kind", KINDS)
def test_kinds_of_array(kind):
    moving = KINDS[kind](IMAGE)
    with pytest.warns(UserWarning, match="colours") if "rgb" in kind else contextlib.nullcontext():
        result = register(KINDS[kind](SHIFTED), moving, **QUICK)
    long = [d for d, n in enumerate(result.fixed.shape) if n > 1]
    assert error(result.displacement[..., long].reshape(SHIFT.shape), SHIFT) < 0.03
    assert result.warp(moving).shape == moving.shape


def test_slices_in_different_planes():
    truth = smooth_field(SHAPE, 2)
    fixed = io.Image(
        warped(IMAGE, truth)[:, None], oblique((56, 1, 64), (1, 4, 1.2), (0.1, 0.5, 0))
    )
    moving = io.Image(IMAGE[:, None], oblique((56, 1, 64), (1, 2, 1.2), (0.4, 0.6, 0.2)))
    found = register(fixed, moving).displacement[:, 0]
    assert error(found[..., ::2], truth) < 0.15
    assert found[..., 1].abs().max() < 1e-4


def test_a_fold_is_reported():
    with pytest.warns(UserWarning, match="folds at"):
        register(IMAGE, texture(*SHAPE, seed=1), model="bspline", smoothness=0, iterations=20)


def test_progress(capsys):
    pytest.importorskip("tqdm")
    register(SHIFTED, IMAGE, **QUICK, progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": torch.ones(SHAPE)}, "fixed image is constant"),
        ({"moving_mask": torch.zeros(SHAPE)}, "no voxel left"),
        ({"fixed_mask": torch.ones(3, 3)}, "fixed_mask must have the shape"),
        ({"moving": torch.rand(8, 8, 8)}, "both be 2-d or both be 3-d"),
        ({"moving": torch.rand(8)}, "2-d or 3-d image"),
        ({"model": ["bspline", "rigid"]}, "only the last"),
        ({"loss": "dice"}, "loss must be"),
        ({"start": "middle"}, "start must be"),
        ({"levels": 0}, "levels must be"),
        ({"loss": ["mi"]}, "one for each of the stages"),
        ({"fixed_points": [[1, 2]]}, r"must both be \(P, 2\)"),
        ({"fixed_points": [[1, 2]], "moving_points": [[-9, 2]]}, "moving_points lie outside"),
        ({"moving": [io.Image(IMAGE)] * 2}, "as many channels"),
        ({"smoothness": -1}, "smoothness must be"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        register(**{"fixed": SHIFTED, "moving": IMAGE} | options)


def test_arrays_need_no_extra():
    script = """
import sys
sys.modules.update(dict.fromkeys(["SimpleITK", "nibabel", "matplotlib", "tqdm", "scipy", "PIL"]))
import torch, interpol.cli
from interpol.registration import register
register(torch.rand(12, 12), torch.rand(12, 12), iterations=2).save("unwritten.h5")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.endswith("this needs SimpleITK: pip install 'interpol-engine[io]'\n")


@pytest.mark.gpu
def test_on_a_gpu(deformed):
    fixed, truth, _ = deformed
    first, second = (register(fixed.cuda(), IMAGE.cuda()).displacement for _ in range(2))
    assert first.is_cuda
    assert torch.equal(first, second)
    assert error(first.cpu(), truth) < 0.15


@pytest.mark.skipif(not THOROUGH, reason="registers a whole brain")
def test_the_brain_benchmark():
    pytest.importorskip("nilearn")
    from benchmarks.registration import brain_case

    case = brain_case(7)
    displacement = register(case.fixed, case.moving).displacement
    assert case.error(displacement) < 0.3
    assert fields.jacobian_determinant(displacement).min() > 0
