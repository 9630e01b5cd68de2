"""`interpol warp` on Zarr, against the same in memory and against SimpleITK."""

import signal
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
import torch
import zarr

from interpol import cli, io
from interpol.io._formats.itk import itk_array, to_itk
from interpol.io._transform import ControlGrid
from tests.tiled.test_values import noise
from tests.tiled.test_writing import chunks, files, is_finished

FULL = io.Geometry((24, 60, 64), (2, 0.5, 0.5), (10, -5, 3))
THUMBNAIL = FULL.resized((12, 15, 16))
# Round numbers would put points on the edge of the window, where rounding decides.
AFFINE = io.Transform(np.eye(3, 4) + noise(3, 4, dtype="f8") * [0.05, 0.05, 0.05, 1])
FIELD = io.Image(0.3 * noise(3, *THUMBNAIL.shape), THUMBNAIL)
WARP = ["warp", "in.zarr", "-o", "out.zarr", "-t", "t.h5", "--chunks", "z=12,y=32,x=32"]


def save(data, path="in.zarr", **attributes):
    attributes = attributes or {"spacing": FULL.spacing.tolist(), "origin": FULL.origin.tolist()}
    shape = (*data.shape[:-3], 12, 32, 32)
    zarr.create_array(path, data=data, chunks=shape, attributes=attributes, overwrite=True)
    return io.Image(data, FULL)


def result():
    out = zarr.open_array("out.zarr", mode="r")
    place = {name: out.attrs[name] for name in ("spacing", "origin", "direction")}
    return out[:], io.Geometry(out.shape[-3:], **place)


@pytest.fixture(autouse=True)
def image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    io.write_transform(AFFINE, "t.h5")
    return save(noise(*FULL.shape))


def test_a_thumbnails_transform_applies_at_full_resolution(image, capsys):
    io.write_transform(io.Transform(AFFINE.matrix, FIELD), "t.h5")
    assert cli.main([*WARP, "--interpolation", "cubic", "--fill", "7", "--progress"]) == 0
    expected = sitk.Resample(to_itk(image), sitk.ReadTransform("t.h5"), sitk.sitkBSpline, 7.0)
    values, geometry = result()
    np.testing.assert_allclose(values, itk_array(expected), atol=1e-4, rtol=0)
    assert geometry == FULL
    assert "8/8" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["uint16", "labels", "missing", "chain", "ties", "halves"])
def test_the_result_is_the_one_in_memory(kind):
    data, transform, order = noise(2, *FULL.shape, dtype="f8"), AFFINE, 3
    if kind in ("uint16", "labels"):
        data = (20000 * data).clip(0, 65535).astype("u2")
    elif kind == "missing":
        data[0, 5:8, 20:40, 30], data[1, 20, 3, 4] = np.nan, np.inf
    elif kind == "chain":
        control = io.Transform(None, ControlGrid(noise(3, 5, 7, 7), FULL.resized((5, 7, 7))))
        transform = control.then(AFFINE).then(io.Transform(None, FIELD))
    else:
        transform, order = io.Transform(np.column_stack([np.eye(3), [0.25, -0.25, 1]])), 0
    if kind == "halves":
        data, order = (100 * data).astype("i2"), 1
    image, labels = save(data), kind == "labels"
    io.write_transform(transform, "t.h5")
    assert cli.main([*WARP, "--interpolation", str(order), *["--labels"] * labels]) == 0
    exact = io.Image(image.data if kind in ("labels", "halves") else image.data.double(), FULL)
    expected = io.resample(exact, FULL, io.read_transform("t.h5"), order, labels).data.numpy()
    values, _ = result()
    assert values.dtype == data.dtype
    if kind == "uint16":
        # Rounding accounts for half a level, and float32 for the rest.
        np.testing.assert_allclose(values, expected.clip(0, 65535), atol=0.7, rtol=0)
    elif labels:  # In memory, their coordinates are float32.
        assert (values != expected).mean() < 1e-4
    else:
        np.testing.assert_allclose(values, expected, atol=1e-8, rtol=0)


@pytest.mark.parametrize("spacing", ["2,1,1", "x=1,y=1,z=2"])
def test_a_thumbnail_as_the_reference(image, spacing, capsys):
    small = io.Geometry((5, 6, 7), 4, (12, 0, 9), [[0, 0.6, 0.8], [0, 0.8, -0.6], [1, 0, 0]])
    io.write_image(io.Image(torch.zeros(small.shape), small), "fixed.nrrd")
    assert cli.main([*WARP, "-r", "fixed.nrrd", "--output-spacing", spacing, "--invert"]) == 0
    assert "size z=10,y=24,x=28, spacing z=2,y=1,x=1 mm" in capsys.readouterr().out
    values, geometry = result()
    assert geometry == small.resized((10, 24, 28))
    expected = io.resample(image, geometry, AFFINE.inverse()).data
    np.testing.assert_allclose(values, expected, atol=1e-4, rtol=0)


def test_an_inverted_field_undoes_the_field():
    ramp = save(np.broadcast_to(np.arange(64.0), FULL.shape).copy()).data.numpy()
    bump = np.zeros((3, *THUMBNAIL.shape))
    bump[0] = 1.5 * np.sin(np.linspace(0, np.pi, 16))
    io.write_transform(io.Transform(None, io.Image(bump, THUMBNAIL)), "t.h5")
    assert cli.main(["warp", "in.zarr", "-o", "there.zarr", "-t", "t.h5"]) == 0
    assert np.abs(zarr.open_array("there.zarr")[:] - ramp).max() > 2
    assert cli.main(["warp", "there.zarr", *WARP[2:], "--invert", "-r", "in.zarr"]) == 0
    np.testing.assert_allclose(result()[0][..., 4:-4], ramp[..., 4:-4], atol=0.05)


@pytest.mark.parametrize("input", ["ome.zarr", "ome.zarr/0", "in.nrrd", "bare.zarr", "partly.zarr"])
def test_where_the_geometry_comes_from(image, input):
    steps = [
        {"type": "scale", "scale": [1, 2, 0.5, 0.5]},
        {"type": "translation", "translation": [0, 3, -5, 10]},
    ]
    axes = [{"name": "c", "type": "channel"}, *({"name": n, "type": "space"} for n in "zyx")]
    levels = [{"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": steps}]}]
    group = zarr.create_group("ome.zarr", attributes={"ome": {"multiscales": levels}})
    group.create_array("0", data=image.data[None].numpy())
    io.write_image(image, "in.nrrd")
    save(image.data.numpy(), "bare.zarr", spacing=[9, 9, 9])
    save(image.data.numpy(), "partly.zarr", spacing=[9, 0.5, 9], origin=[9, -5, 9])
    given = {
        "bare.zarr": ["--spacing", "2,.5,.5", "--origin", "10,-5,3"],
        "partly.zarr": ["--spacing", "x=.5,z=2", "--origin", "z=3,x=10"],
    }.get(input, [])
    assert cli.main(["warp", input, *WARP[2:], *given]) == 0
    values, geometry = result()
    assert geometry == FULL
    np.testing.assert_allclose(values.squeeze(), io.resample(image, FULL, AFFINE).data, atol=1e-4)


@pytest.mark.parametrize(
    ("input", "more", "message"),
    [
        ("none.zarr", [], "no such folder"),
        ("bare.zarr", [], "has no spacing"),
        ("group.zarr", [], "it is a group; name one of ['raw']"),
        ("broken.zarr", [], "truncated or damaged"),
        ("in.zarr", ["--spacing", "1,1"], "spacing must be 1 or 3 positive sizes"),
        ("in.zarr", ["--origin", "9000,0,0", "-r", "in.zarr"], "no overlap"),
        ("in.zarr", ["--memory", "50k"], "too small for one tile"),
        ("in.zarr", ["-o", "out.nii"], "need an output named *.zarr"),
        ("in.zarr", ["--output-spacing", "500"], "one voxel: lengths are mm"),
        ("bare.zarr", ["--spacing", "z=2"], "has no spacing"),
        ("in.zarr", ["-o", "in.zarr"], "would overwrite the input"),
        ("in.zarr", ["-o", "in.zarr/c/out.zarr"], "would overwrite the input"),
        ("in.zarr", ["-o", "bare.zarr"], "is no run to resume"),
    ],
)
def test_bad_input_gives_one_line(tmp_path, capsys, input, more, message):
    zarr.create_array("bare.zarr", shape=(4, 4, 4), dtype="u1")
    zarr.create_group("group.zarr").create_array("raw", shape=(4,), dtype="u1")
    (tmp_path / "broken.zarr").mkdir()
    (tmp_path / "broken.zarr/zarr.json").write_text('{"shape": [')
    before = files(tmp_path)
    assert cli.main(["warp", input, *WARP[2:], *more]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert files(tmp_path) == before


# The command, killed when its fourth chunk is written but not yet renamed.
KILLED = """
import os, pathlib, signal, sys
from interpol import cli

replace = pathlib.Path.replace

def fatal(self, target):
    if sum(p.name.isdigit() for p in pathlib.Path("out.zarr").glob("c/*/*/*")) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(self, target)

pathlib.Path.replace = fatal
cli.main(sys.argv[1:])
"""


def test_a_killed_run_resumes_to_the_same_bytes(tmp_path, capsys):
    command, out = [*WARP, "--interpolation", "3"], tmp_path / "out.zarr"
    killed = subprocess.run(
        [sys.executable, "-c", KILLED, *command, "--workers", "1"], capture_output=True
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    kept = chunks(out)
    assert len(kept) == 3
    assert not is_finished(out)

    assert cli.main(WARP) == 1
    assert "started with other arguments: interpolation was [3, 3, 3]" in capsys.readouterr().err
    assert cli.main(["warp", "out.zarr", "-o", "next.zarr", "-t", "t.h5"]) == 1
    assert "is unfinished" in capsys.readouterr().err

    assert cli.main([*command, "--workers", "2"]) == 0
    assert kept.items() <= chunks(out).items()
    assert cli.main([*command, "-o", "clean.zarr"]) == 0
    assert files(out) == files(tmp_path / "clean.zarr")
