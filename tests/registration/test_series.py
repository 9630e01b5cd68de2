import numpy as np
import pytest
import torch

from interpol import io
from interpol.registration import register_series
from tests.registration.scenes import error, smooth_field, texture, turn, warped

SHAPE = (48, 56)
IMAGE = texture(*SHAPE)
# A drift, and a jump that no fit could feel.
MOTION = [turn(SHAPE, *step) for step in ((-3, (2, 1)), (-1, (1, 0)), (0,), (2, (-11, 14)), (4,))]
FRAMES = torch.stack([warped(IMAGE, field) for field in MOTION])


def errors(results):
    """Of the frames' voxels, once taken back to the image."""
    return [error(r.inverse().displacement, u) for r, u in zip(results, MOTION, strict=True)]


@pytest.mark.parametrize(
    ("frames", "reference"),
    [(FRAMES.numpy(), None), (list(FRAMES), 2), (io.Image(FRAMES, axes=("time",)), -3)],
    ids=["array", "list", "Image"],
)
def test_each_frame_is_aligned(frames, reference):
    results = register_series(frames, reference)
    assert max(errors(results)) < 0.05
    point = np.array([20.0, 30.0])  # Indices for arrays, and x first for an Image.
    shift = results[1].to_fixed(point) - point
    assert shift.round().tolist() == ([0, 1] if isinstance(frames, io.Image) else [1, 0])


def test_the_mean_is_a_better_reference_than_a_noisy_frame():
    noisy = FRAMES + 0.05 * torch.randn_like(FRAMES)
    mean, single = (register_series(noisy, reference)[0].quality for reference in (None, 2))
    assert mean.final > single.final + 0.1


def test_a_bad_frame_is_named_and_spoils_no_other():
    frames = FRAMES.clone()
    frames[1] = texture(*SHAPE, seed=1)
    with pytest.warns(UserWarning, match=r"frames \[1\] are doubtful"):
        found = errors(register_series(frames))
    assert max(found[:1] + found[2:]) < 0.05


def test_a_deformable_series():
    truth = smooth_field(SHAPE, 2)
    results = register_series([warped(IMAGE, truth), IMAGE], 0, model=["rigid", "diffeomorphic"])
    assert error(results[1].displacement, truth) < 0.15


@pytest.mark.parametrize(
    ("frames", "reference", "message"),
    [
        ([], None, "no frames"),
        (FRAMES, 5, "reference must be 0 to 4"),
        (io.Image(FRAMES), None, "no time axis"),
        ([IMAGE, IMAGE * 0], 0, "frame 1: the moving image is constant"),
    ],
)
def test_bad_input(frames, reference, message):
    with pytest.raises(ValueError, match=message):
        register_series(frames, reference)
