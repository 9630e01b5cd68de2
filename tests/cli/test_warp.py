from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from interpol import io
from tests.cli.helpers import fails, run, write_bad_images
from tests.io import elastix_cases
from tests.registration.scenes import texture

VOLUME = texture(6, 7, 8)
# Left-handed, so that FSL counts its voxels as they are stored.
GEOMETRY = io.Geometry(VOLUME.shape, 2, (5, 6, 7), [[0, 0, -1], [0, 1, 0], [1, 0, 0]])


def write_flirt(path, voxels):
    """A matrix that moves the image by some voxels along its first axis."""
    np.savetxt(path, np.eye(4) + np.eye(4, k=3) * 2 * voxels)


def assert_moved(data, voxels):
    assert_allclose(data[..., voxels:], VOLUME[..., : 8 - voxels], atol=1e-5)


@pytest.mark.parametrize("name", ["all.tfm", "all.aff12.1D", "mc.mat"])
def test_a_series_with_one_transform_for_each_volume(name, capfd):
    io.write_image(
        io.Image(VOLUME.expand(3, -1, -1, -1), GEOMETRY, ("time",), time_step=2), "s.nii"
    )
    matrices = [np.eye(4) + np.eye(4, k=3) * 2 * i for i in range(3)]
    io.write_transforms(list(map(io.Transform, matrices)), "all.tfm")
    np.savetxt("all.aff12.1D", [matrix[:3].ravel() for matrix in matrices])
    Path("mc.mat").mkdir()
    for i in range(3):
        write_flirt(f"mc.mat/MAT_000{i}", i)
    run(f"warp s.nii -t {name} -o b.nii")
    result = io.read_image("b.nii")
    assert (result.axes, result.time_step) == (("time",), 2)
    for i, volume in enumerate(result.data):
        assert_moved(volume, i)
    assert not capfd.readouterr().err
    io.write_image(io.Image(VOLUME, GEOMETRY), "v.nii")
    fails(f"warp v.nii -t {name} -o c.nii", "3 transforms, one for each volume", capfd)


def test_a_list_in_a_chain_and_inverted():
    io.write_image(io.Image(VOLUME.expand(2, -1, -1, -1), GEOMETRY, ("time",)), "s.nii")
    shifts = [io.Transform(np.eye(4) - np.eye(4, k=3) * 2 * i) for i in (1, 2)]
    io.write_transforms(shifts, "all.tfm")
    io.write_transform(shifts[0], "one.tfm")
    run("warp s.nii -t one.tfm -t all.tfm --invert -o b.nii")
    for i, volume in enumerate(io.read_image("b.nii").data):
        assert_moved(volume, i + 2)


def test_flirt_takes_the_images_from_the_command(capfd):
    io.write_image(io.Image(VOLUME, GEOMETRY), "v.nii")
    io.write_image(
        io.Image(VOLUME, io.Geometry(VOLUME.shape, 2, None, GEOMETRY.direction)), "r.nii"
    )
    write_flirt("a.mat", 1)
    run("warp v.nii -t a.mat -t a.mat -r r.nii -o b.nii")
    assert_moved(io.read_image("b.nii").data, 2)
    write_flirt("back.mat", -3)
    run("warp v.nii -t back.mat --invert -r r.nii -o b.nii")
    assert_moved(io.read_image("b.nii").data, 3)
    Path("a.csv").write_text("5,6,7\n")
    run("points a.csv -t a.mat --fixed r.nii --moving v.nii -o b.csv")
    assert Path("b.csv").read_text() == "-2,0,0\n"
    run("info a.mat")
    assert "a FLIRT matrix needs" in capfd.readouterr().out
    fails("warp v.nii -t a.mat -o b.nii", "fixed image; give it with --reference", capfd)
    fails("points a.csv -t a.mat --fixed r.nii -o b.csv", "give it with --moving", capfd)
    io.write_transform(io.Transform(np.eye(4)), "one.tfm")
    fails("warp v.nii -t one.tfm -t a.mat -r r.nii -o b.nii", "chain do not tell", capfd)


def test_elastix_gives_the_outputs_geometry():
    path = elastix_cases.write(elastix_cases.CASES["chain-2d"], Path())
    run(f"warp a.nii -t {path} -o b.nii")
    assert io.read_geometry("b.nii") == io.read_transform(path).fixed


@pytest.mark.parametrize("name", ["t.tfm", "t.nii.gz", "t.mha"])
def test_a_mask_in_pixels_follows_its_photograph_in_millimetres(name):
    pillow, mask = pytest.importorskip("PIL.Image"), np.zeros((40, 50), np.uint8)
    mask[10:20, 15:30] = 255
    pillow.fromarray(mask).save("photo.jpg", dpi=(300, 300))
    pillow.fromarray(mask).save("mask.png")
    photo = io.read_geometry("photo.jpg")
    transform = io.Transform([[1, 0, 3 * 25.4 / 300], [0, 1, 0]]).between(photo, photo)
    io.write_transform(transform, name)
    run(f"warp mask.png -t {name} --labels -o b.png")
    assert torch.equal(io.read_image("b.png").data, torch.tensor(np.roll(mask, -3, 1)))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("warp a.nii -t shift.tfm -o link.nii", "would overwrite the input"),
        ("warp a.nii -t shift.tfm -r far.nii -o b.nii", "no overlap"),
        ("warp a.nii -t flat.nii -o b.nii", "not a displacement field"),
        ("warp a.nii -t shift.tfm -o b.png", "cannot hold float32"),
        ("warp a.nii -t shift.tfm -o b.nii --labels", "whole numbers"),
    ],
)
def test_bad_input_gives_one_line(line, message, capfd):
    write_bad_images()
    fails(line, message, capfd)
