import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from interpol import io
from tests.cli.helpers import fails, run, write_bad_images
from tests.registration.scenes import MOVING, oblique_pair, texture, turn, warped

ALWAYS = ["linear.tfm", "report.png", "result.json"]


def test_the_whole_job(capsys):
    fixed, moving, truth = oblique_pair()
    labels = io.Image(torch.tensor([0.0, 5, 9])[(moving.data * 2.9).long()], MOVING)
    for image, name in (fixed, "f.nii.gz"), (moving, "m.nrrd"), (labels, "atlas.mha"):
        io.write_image(image, name)
    run("register f.nii.gz m.nrrd -o out/é --iterations 10")
    assert sorted(os.listdir("out/é")) == [*ALWAYS, "transform.nii.gz", "warped.nii.gz"]
    result, middle = io.read_image("out/é/warped.nii.gz"), (slice(4, -4),) * 3
    assert result.geometry == fixed.geometry
    assert (result.data - fixed.data)[middle].abs().mean() < 0.01
    assert io.read_image("out/é/report.png").data.float().std() > 30

    run("warp m.nrrd -t out/é/transform.nii.gz -o again.nii")
    assert_allclose(io.read_image("again.nii").data[middle], result.data[middle], atol=1e-4)
    run("warp atlas.mha -t out/é/transform.nii.gz -o labels.nii --labels")
    found = io.read_image("labels.nii").data
    expected = io.resample(labels, fixed.geometry, truth, labels=True)
    assert found.unique().tolist() == [0, 5, 9]
    assert (found == expected.data)[middle].float().mean() > 0.97
    run("warp f.nii.gz -t out/é/transform.nii.gz --invert -r m.nrrd -o back.nii")
    assert (io.read_image("back.nii").data - moving.data)[10:20, 6:14, 10:24].abs().mean() < 0.01

    points = np.array([[10, -20, 30], [15, -14, 24]])
    np.savetxt("m.csv", truth.to_moving(points), delimiter=",")
    run("points m.csv -t out/é/transform.nii.gz -o f.csv")
    assert_allclose(np.loadtxt("f.csv", delimiter=","), points, atol=0.3)
    run("points f.csv -t out/é/transform.nii.gz -o again.csv --invert")
    assert_allclose(np.loadtxt("again.csv", delimiter=","), truth.to_moving(points), atol=1e-3)
    run("info m.nrrd out/é/transform.nii.gz shift.tfm")
    out, err = capsys.readouterr()
    assert all(text in out for text in ("34 20 30", "1.2 2.2 1.4", "0 folds", "1 0 1.5 / 0 1 -2"))
    assert not err


def test_a_colour_picture_and_a_slice_with_nan(capsys):
    image = texture(40, 48)
    fixed = warped(image, turn((40, 48), 0, (2, -1)))[None]
    fixed[0, 5, 5] = torch.nan
    io.write_image(io.Image(fixed), "f.nii")
    io.write_image(io.Image((255 * image).byte().expand(3, -1, -1), io.Geometry((40, 48))), "m.PNG")
    run("register f.nii m.PNG -o out --model rigid")
    assert capsys.readouterr().err.startswith("interpol: notice: masking 1 NaN")
    assert_allclose(io.read_transform("out/transform.tfm").matrix[:3, 3], [-1, 2, 0], atol=0.05)
    assert io.read_image("out/warped.nii").channels == 3


def test_checks_guides_channels_and_a_second_run(capsys):
    image, shift = texture(40, 48), turn((40, 48), 0, (2, -3))
    for name, data in ("m", image), ("f", warped(image, shift)):
        for suffix, values in ("", data), ("2", -data), ("-labels", (data > 0.5).byte()):
            io.write_image(io.Image(values), f"{name}{suffix}.nii")
    Path("f.csv").write_text("x,y\n10,12\n30,20\n")
    Path("m.csv").write_text("x,y\n7,14\n27,22\n")
    run(
        "register f.nii m.nii -o out --channel f2.nii m2.nii --points f.csv m.csv --inverse "
        "--check-points f.csv m.csv --check-labels f-labels.nii m-labels.nii --loss mse --loss lcc"
    )
    summary = json.loads(Path("out/result.json").read_text())
    assert summary["before"] < 0.5 < 0.95 < summary["final"]
    assert summary["doubtful"] is False
    assert summary["landmark_error"]["before"] == pytest.approx(13**0.5)
    assert summary["landmark_error"]["final"] < 0.05
    assert summary["dice"]["before"] < 0.8 < 0.9 < summary["dice"]["final"]
    assert "Mean landmark error 3.61 before" in capsys.readouterr().out
    assert_allclose(io.read_transform("out/linear.tfm").to_moving([10, 12]), [7, 14], atol=0.05)
    assert_allclose(io.read_transform("out/inverse.nii.gz").to_moving([7, 14]), [10, 12], atol=0.05)
    second = io.read_image("out/warped-2.nii").data
    assert_allclose(second, -io.read_image("out/warped.nii").data, atol=1e-5)

    Path("out/notes.txt").write_text("mine")
    run("register f.nii m.nii -o out --model translation")
    assert set(os.listdir("out")) == {*ALWAYS, "notes.txt", "transform.tfm", "warped.nii"}


def test_a_doubtful_fit_says_so(capsys):
    io.write_image(io.Image(texture(20, 24, seed=1)), "b.nii")
    run("register a.nii b.nii -o out --model translation")
    assert "notice: the registration is doubtful" in capsys.readouterr().err
    assert "by chance" in json.loads(Path("out/result.json").read_text())["reason"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("register a.nii missing.nii -o out", "missing.nii: no such file"),
        ("register a.nii cut.nii -o out", "cut.nii: the file is truncated"),
        ("register a.nii flat.nii -o out", "moving image is constant"),
        ("register a.nii far.nii -o out --start identity", "no overlap"),
        ("register a.nii warped.nii -o .", "would overwrite the input"),
        ("register a.nii far.nii -o flat.nii", "must be a folder"),
    ],
)
def test_bad_input_gives_one_line(line, message, capfd):
    write_bad_images()
    fails(line, message, capfd)
