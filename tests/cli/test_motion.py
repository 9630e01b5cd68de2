import os

import numpy as np
import torch
from numpy.testing import assert_allclose

from interpol import io
from tests.cli.helpers import fails, run
from tests.registration.scenes import texture, turn, warped


def test_a_series_of_volumes():
    geometry, volume = io.Geometry((16, 20, 24), (3, 2, 2), (5, 0, -9)), texture(24, 28, 32)
    frames = torch.stack([volume[4:20, 4:24, x : x + 24] for x in (4, 3, 6)])
    io.write_image(io.Image(frames, geometry, ("time",), time_step=2.5), "run.nii.gz")
    run("motion run.nii.gz -o out --reference 0")
    names = ["aligned.nii.gz", "motion.json", "motion.png", "motion.tsv", "transforms.tfm"]
    assert sorted(os.listdir("out")) == names
    aligned = io.read_image("out/aligned.nii.gz")
    assert (aligned.axes, aligned.time_step, aligned.geometry) == (("time",), 2.5, geometry)
    assert (aligned.data - frames[0])[..., 3:-3].abs().max() < 0.01
    table = np.genfromtxt("out/motion.tsv", names=True)
    assert_allclose(table["shift_x"], [0, 2, -4], atol=0.03)
    assert_allclose(table["step"], [0, 2, 6], atol=0.03)
    assert_allclose([table[name] for name in ("shift_z", "turn_y", "doubtful")], 0, atol=0.1)
    run("warp run.nii.gz -t out/transforms.tfm -o again.nii")
    assert_allclose(io.read_image("again.nii").data, aligned.data, atol=1e-4)


def test_a_time_lapse_saved_as_pages(capsys):
    image = texture(32, 36)
    io.write_image(io.Image(torch.stack([image, warped(image, turn((32, 36), 5))])), "cells.tif")
    run("motion cells.tif -o out --reference 0 --model bspline --iterations 3")
    assert "taking its pages as frames" in capsys.readouterr().err
    assert len(io.read_transforms("out/transforms")) == 2
    run("motion cells.tif -o out --reference 0")
    assert not os.path.exists("out/transforms")
    assert_allclose(np.genfromtxt("out/motion.tsv", names=True)["turn_z"], [0, 5], atol=0.05)


def test_an_image_is_no_series(capfd):
    fails("motion a.nii -o out", "a.nii: this image has no time axis", capfd)
