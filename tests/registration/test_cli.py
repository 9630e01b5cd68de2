import os
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from interpol import cli, io
from tests.registration.scenes import MOVING, oblique_pair, texture, turn, warped

for module in "SimpleITK", "nibabel", "matplotlib", "tqdm":
    pytest.importorskip(module)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    io.write_transform(io.Transform([[1, 0, 1.5], [0, 1, -2]]), "shift.tfm")
    io.write_image(io.Image(texture(20, 24)), "a.nii")


def run(line):
    assert cli.main(line.split()) == 0


def test_the_whole_job(capsys):
    fixed, moving, truth = oblique_pair()
    labels = io.Image(torch.tensor([0.0, 5, 9])[(moving.data * 2.9).long()], MOVING)
    for image, name in (fixed, "f.nii.gz"), (moving, "m.nrrd"), (labels, "atlas.mha"):
        io.write_image(image, name)
    run("register f.nii.gz m.nrrd -o out/é --iterations 10")
    assert sorted(os.listdir("out/é")) == ["report.png", "transform.nii.gz", "warped.nii.gz"]
    result, middle = io.read_image("out/é/warped.nii.gz"), (slice(4, -4),) * 3
    assert result.geometry == fixed.geometry
    assert (result.data - fixed.data)[middle].abs().mean() < 0.01
    assert io.read_image("out/é/report.png").data.float().std() > 30

    run("warp m.nrrd -t out/é/transform.nii.gz -o again.nii")
    assert_allclose(io.read_image("again.nii").data[middle], result.data[middle], atol=1e-4)
    run("warp atlas.mha -t out/é/transform.nii.gz -o labels.nii --labels")
    found, expected = (
        io.read_image("labels.nii").data,
        io.resample(labels, fixed.geometry, truth, labels=True),
    )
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


def test_transforms_chain_in_order():
    io.write_transform(io.Transform([[2, 0, 0], [0, 2, 0]]), "double.tfm")
    Path("a.csv").write_text("1,1\n")
    run("points a.csv -t shift.tfm -t double.tfm -o b.csv --invert")
    assert Path("b.csv").read_text() == "5,-2\n"
    run("points a.csv -t shift.tfm -o b.csv --invert --ras")
    assert Path("b.csv").read_text() == "-0.5,3\n"


def test_resample():
    run("resample a.nii -o b.nii --spacing 0.5 2")
    assert io.read_geometry("b.nii") == io.Geometry((10, 48), (2, 0.5), (-0.25, 0.5))
    run("resample a.nii -o c.nii --size 72 60 --interpolation cubic")
    run("resample c.nii -o d.nii -r a.nii --no-antialias")
    assert_allclose(io.read_image("d.nii").data, io.read_image("a.nii").data, atol=1e-5)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,y\n2.5,3\n", "x,y\n1,5\n"),
        ("\ufeffX;Y;id\r\n\r\n2,75;3;007\r\n;;\r\n", "\ufeffX;Y;id\n1,25;5;007\n"),
        (
            'Study 12, day 3\n\nid,y,x (mm),n\n1,3,2.5,"é, b"\n',
            'Study 12, day 3\nid,y,x (mm),n\n1,5,1,"é, b"\n',
        ),
        ('x,y\n"2,75",3\n', 'x,y\n"1,25",5\n'),
        ("tip\t2.5\t-3e0\n", "tip\t1\t-1\n"),
        ("My points\n2,75;3,5\n", "My points\n1,25;5,5\n"),
        ("2.5  3\n", "1 5\n"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_landmark_files(text, expected, encoding):
    if encoding == "utf-16":
        text, expected = text.lstrip("\ufeff"), expected.lstrip("\ufeff")
    Path("a.csv").write_bytes(text.encode(encoding))
    run("points a.csv -t shift.tfm -o b.csv")
    assert Path("b.csv").read_bytes().decode(encoding) == expected


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def fails(line, message, capfd):
    before = contents()
    assert cli.main(line.split()) == 1
    (said,) = capfd.readouterr().err.splitlines()
    assert message in said
    assert contents() == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,5,2,5\n", "decimal commas need semicolons"),
        ("x,y\n1,2\n\n3,oops\n", "line 4: y must be a number, got 'oops'"),
        ("x,y\n1\n", "line 2: y must be a number"),
        ("1,2,3\n", "name the columns x, y"),
        ("1,?\n2,3\n", "line 1"),
        ("x;y\n1.000,5;2\n", "must be a number"),
        ("x;y\n1.5;2,5\n", "mix decimal"),
        ("x,y\n", "no landmarks"),
        ("\0\1", "not a text file"),
        ("", "empty"),
    ],
)
def test_bad_landmark_files(text, message, capfd):
    Path("a.csv").write_text(text)
    fails("points a.csv -t shift.tfm -o b.csv", message, capfd)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("register a.nii missing.nii -o out", "missing.nii: no such file"),
        ("register a.nii cut.nii -o out", "cut.nii: the file is truncated"),
        ("register a.nii flat.nii -o out", "moving image is constant"),
        ("register a.nii far.nii -o out --start identity", "no overlap"),
        ("register a.nii warped.nii -o .", "would overwrite the input"),
        ("register a.nii far.nii -o flat.nii", "must be a folder"),
        ("info a.nii --max-size 1k", "over the size limit"),
        ("warp a.nii -t shift.tfm -o link.nii", "would overwrite the input"),
        ("warp a.nii -t shift.tfm -r far.nii -o b.nii", "no overlap"),
        ("warp a.nii -t flat.nii -o b.nii", "not a displacement field"),
        ("warp a.nii -t shift.tfm -o b.png", "cannot hold float32"),
        ("warp a.nii -t shift.tfm -o b.nii --labels", "whole numbers"),
        ("resample a.nii -o b.nii --spacing 1e-5", "over the size limit"),
        ("resample a.nii -o b.nii --spacing 0", "positive"),
        ("resample a.nii -o b.nii --size 3 3 3", "must have 2 sizes"),
    ],
)
def test_bad_input_gives_one_line(line, message, capfd):
    image = io.read_image("a.nii")
    io.write_image(io.Image(image.data * 0), "flat.nii")
    io.write_image(io.Image(image.data, io.Geometry(image.shape, origin=(900, 0))), "far.nii")
    io.write_image(image, "warped.nii")
    Path("cut.nii").write_bytes(Path("a.nii").read_bytes()[:900])
    Path("link.nii").symlink_to("a.nii")
    fails(line, message, capfd)
