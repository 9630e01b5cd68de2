from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from interpol import io
from tests.cli.helpers import fails, run, write_bad_images
from tests.registration.scenes import texture


def test_resample():
    run("resample a.nii -o b.nii --spacing 0.5 2")
    assert io.read_geometry("b.nii") == io.Geometry((10, 48), (2, 0.5), (-0.25, 0.5))
    run("resample a.nii -o c.nii --size 72 60 --interpolation cubic")
    run("resample c.nii -o d.nii -r a.nii --no-antialias")
    assert_allclose(io.read_image("d.nii").data, io.read_image("a.nii").data, atol=1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("info a.nii --max-size 1k", "over the size limit"),
        ("resample a.nii -o b.nii --spacing 1e-5", "over the size limit"),
        ("resample a.nii -o b.nii --spacing z=2", "has no axis z"),
        ("resample a.nii -o b.nii --spacing x=2 1", "name each axis once"),
        ("resample a.nii -o b.nii --spacing 1 2 3", "1 or 2 positive"),
        ("resample a.nii -o no/b.nii --spacing 1", "the folder no does not exist"),
        (
            "resample a.nii -o b.jpg --spacing 1",
            "cannot hold float32; use .nii.gz or .nrrd or .tif",
        ),
        ("resample a.nii -o b.nii --spacing 0", "positive"),
        ("resample a.nii -o b.nii --size 3 3 3", "must have 2 sizes"),
    ],
)
def test_bad_input_gives_one_line(line, message, capfd):
    write_bad_images()
    fails(line, message, capfd)


@pytest.mark.parametrize(
    "option",
    [
        "--spacing z=2,y=1,x=0.5",
        "--spacing X=0.5 z=2",
        "--spacing 0.5 1 2",
        "--size x=16,z=2",
        "--size 16 6 2",
    ],
)
def test_named_axes(option, capsys):
    io.write_image(io.Image(texture(4, 6, 8)), "v.nii")
    run(f"resample v.nii -o b.nii {option}")
    assert io.read_geometry("b.nii") == io.Geometry((2, 6, 16), (2, 1, 0.5), (-0.25, 0, 0.5))
    assert capsys.readouterr().out == "Wrote b.nii: size z=2,y=6,x=16, spacing z=2,y=1,x=0.5 mm\n"


@pytest.mark.parametrize("text", ["t=2", "x=1,x=2", "x=", "x=1,2", "one"])
def test_badly_named_axes(text, capsys):
    with pytest.raises(SystemExit, match="2"):
        run(f"resample a.nii -o b.nii --spacing {text}")
    assert "such as z=2,y=0.5,x=0.5" in capsys.readouterr().err


def test_labels_are_not_written_as_jpeg(capfd):
    io.write_image(io.Image(torch.eye(4).byte()), "a.png")
    fails("resample a.png -o b.jpg --spacing 1 --labels", "would change the labels", capfd)


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("a.nhdr", "NRRD0004\ntype: uint8\ndimension: 2\nsizes: 2 2\nencoding: raw\ndata file: "),
        ("a.mhd", "NDims = 2\nDimSize = 2 2\nElementType = MET_UCHAR\nElementDataFile = "),
    ],
)
def test_the_data_file_of_a_header_is_an_input(name, header, capfd):
    Path(name).write_text(header + "data.nii\n")
    Path("data.nii").write_bytes(bytes(4))
    fails(f"resample {name} --spacing 1 -o data.nii", "would overwrite the input", capfd)
    fails(f"resample a.nii -r {name} -o data.nii", "would overwrite the input", capfd)


def test_info(capsys):
    tifffile = pytest.importorskip("tifffile")
    facts = {"axes": "TZCYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "TimeIncrement": 2.5}
    tifffile.imwrite("a.ome.tif", np.zeros((3, 5, 2, 6, 7), "u2"), metadata=facts)
    run("info a.ome.tif")
    out, err = capsys.readouterr()
    assert not err
    assert {
        "  axes        time=3,channel=2,z=5,y=6,x=7",
        "  spacing     0.0005 0.0005 0.001",
        "  units       mm, converted from µm",
        "  time step   2.5 s",
        "  notice      it states no distance between slices, so 0.001 mm is taken",
    } <= set(out.splitlines())
