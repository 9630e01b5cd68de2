"""OME-Zarr as a format. ngff-zarr writes the inputs, and reads the outputs."""

import json
import shutil
from pathlib import Path

import ngff_zarr
import nibabel
import numpy as np
import pytest
import torch
import zarr

from interpol import cli, io, tiled
from interpol.tiled import _pyramid
from tests.tiled.test_values import noise
from tests.tiled.test_writing import chunks, fail_after, files

MICRONS = dict.fromkeys("zyx", "micrometer")
# Where `save` puts the spatial axes, in millimetres.
PLACE = {"spacing": (2e-3, 5e-4, 2.5e-4), "origin": (0.01, -0.005, 0.003)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_pyramid, "_COARSEST", 8)


def save(data, dims, path="in.ome.zarr", version="0.5", **changes):
    scale = {"t": 250, "c": 1, "z": 2, "y": 0.5, "x": 0.25} | changes.get("scale", {})
    shift = {"t": 0, "c": 0, "z": 3, "y": -5, "x": 10} | changes.get("shift", {})
    units = MICRONS | {"t": "millisecond"} | changes.get("units", {})
    scale, shift, units = ({d: v[d] for d in dims if d in v} for v in (scale, shift, units))
    image = ngff_zarr.to_ngff_image(data, list(dims), scale, shift, axes_units=units)
    ngff_zarr.to_ngff_zarr(path, ngff_zarr.to_multiscales(image, []), version=version)


def by_hand(data, axes, *steps, **more):
    steps = steps or [{"type": "scale", "scale": [1] * len(axes)}]
    image = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": steps}], **more}
    group = zarr.create_group("in.ome.zarr", zarr_format=2, attributes={"multiscales": [image]})
    group.create_array("0", data=data)


def space(names, unit="micrometer"):
    return [{"name": name, "type": "space", "unit": unit} for name in names]


def run(line):
    assert cli.main(line.split()) == 0


@pytest.mark.parametrize(
    ("path", "version"),
    [("a.ome.zarr", "0.4"), ("a.zarr", "0.5"), ("a.ome.zarr", "0.6"), ("a.ozx", "0.5")],
)
def test_reads_axes_and_units(path, version):
    data = noise(3, 2, 4, 5, 6)
    save(
        data, "tczyx", path, version, scale={"y": 500}, shift={"y": -5e3}, units={"y": "nanometer"}
    )
    image = io.read_image(path)
    np.testing.assert_array_equal(image.data, data)
    assert image.geometry == io.Geometry((4, 5, 6), **PLACE)
    assert (image.axes, image.time_step) == (("time", "channel"), 0.25)


def test_axes_count_by_name_and_an_image_may_have_its_own_transform():
    data = noise(6, 5, 4)
    whole = [
        {"type": "scale", "scale": [0.5] * 3},
        {"type": "translation", "translation": [10, -5, 3]},
    ]
    steps = {"type": "scale", "scale": [0.5, 1, 4]}
    by_hand(data, space("xyz"), steps, coordinateTransformations=whole)
    run("resample in.ome.zarr -o out.ome.zarr --spacing z=0.002")
    for path in "in.ome.zarr", "out.ome.zarr":
        image = io.read_image(path)
        np.testing.assert_allclose(image.data, data.T, atol=1e-6)
        assert image.geometry == io.Geometry((4, 5, 6), **PLACE)


def test_anatomical_orientations_place_a_scan_as_its_nifti_does():
    affine = np.array([[2, 0, 0, -10], [0, 3, 0, 20], [0, 0, 4, 5], [0, 0, 0, 1]])
    nibabel.save(scan := nibabel.Nifti1Image(noise(4, 5, 6), affine), "scan.nii")
    theirs = ngff_zarr.nibabel_image_to_ngff_image(scan)
    ngff_zarr.to_ngff_zarr("in.ome.zarr", ngff_zarr.to_multiscales(theirs, []))
    run("resample scan.nii -o out.ome.zarr -r scan.nii")
    expected = io.read_image("scan.nii")
    for path in "in.ome.zarr", "out.ome.zarr":
        assert io.read_geometry(path) == expected.geometry
        np.testing.assert_allclose(io.read_image(path).data, expected.data, atol=1e-6)
    ours = ngff_zarr.from_ngff_zarr("out.ome.zarr").images[0]
    assert ours.axes_orientations == ngff_zarr.RAS
    assert ours.translation == theirs.translation


@pytest.mark.parametrize("output", ["out.nrrd", "out.zarr", "out.ome.zarr"])
def test_micrometres_onto_a_reference_in_millimetres(output):
    save(data := noise(2, 8, 12, 16), "czyx")
    moving = io.Image(data, io.Geometry(data.shape[1:], **PLACE), ["channel"])
    fixed = moving.geometry.resized((5, 9, 11))
    transform = io.Transform(np.column_stack([np.eye(3), [3e-4, -2e-4, 1e-3]]))
    io.write_image(io.Image(torch.zeros(fixed.shape), fixed), "fixed.nrrd")
    io.write_transform(transform, "t.tfm")
    run(f"warp in.ome.zarr -t t.tfm -r fixed.nrrd -o {output}")
    image = io.read_image(output)
    assert (image.geometry, image.axes) == (fixed, ("channel",))
    np.testing.assert_allclose(image.data, io.resample(moving, fixed, transform).data, atol=1e-4)


@pytest.mark.parametrize("output", ["out.nrrd", "out.zarr", "out.ome.zarr"])
@pytest.mark.parametrize(
    "z", [{"scale": {"z": 1}, "shift": {"z": 0}}, {}], ids=["padding", "slice"]
)
def test_one_slice_of_float_labels_under_a_2d_transform(output, z):
    data = (2 * noise(2, 1, 1, 12, 16)).round()
    data[0, 0, 0, 3:6, 3:6] = np.nan
    save(data, "tczyx", **z)
    transform = io.Transform([[1, 0, 3e-4], [0, 1, -2e-4]])
    io.write_transform(transform, "t.tfm")
    run(f"warp in.ome.zarr -t t.tfm --labels -o {output}")
    picture = io.Geometry((12, 16), PLACE["spacing"][1:], PLACE["origin"][:2])
    expected = io.resample(io.Image(data[:, 0, 0], picture), picture, transform, labels=True)
    image = io.read_image(output)
    assert (image.geometry, image.time_step) == (io.read_geometry("in.ome.zarr"), 0.25)
    np.testing.assert_array_equal(image.data.squeeze(), expected.data)


def test_a_picture_under_a_3d_transform():
    save(data := noise(12, 16), "yx")
    io.write_transform(io.Transform(np.column_stack([np.eye(3), [2.5e-4, 0, 0]])), "t.tfm")
    run("warp in.ome.zarr -t t.tfm -o out.ome.zarr --chunks y=8,x=8")
    np.testing.assert_allclose(io.read_image("out.ome.zarr").data[:, :-1], data[:, 1:], atol=1e-5)


def test_a_transform_for_each_time_point(capsys):
    save(data := noise(3, 4, 5, 6), "tzyx")
    entry = "Transform: TranslationTransform_double_3_3\nParameters: {} 0 0\nFixedParameters:\n"
    entries = "".join(entry.format(2.5e-4 * t) for t in range(3))
    Path("t.tfm").write_text(f"#Insight Transform File V1.0\n{entries}")
    run("warp in.ome.zarr -t t.tfm -o out.ome.zarr")
    for t, volume in enumerate(io.read_image("out.ome.zarr").data):
        np.testing.assert_allclose(volume[..., : 6 - t], data[t, ..., t:], atol=1e-5)
    save(data, "czyx")
    assert cli.main(["warp", "in.ome.zarr", "-t", "t.tfm", "-o", "other.zarr"]) == 1
    assert "the image has no time points" in capsys.readouterr().err


@pytest.mark.parametrize("options", ["", "--interpolation 3", "--no-antialias", "--labels"])
@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_resample_in_tiles_is_resample_in_memory(options, dtype):
    data = (100 * noise(6, 70, 90)).round().astype(dtype)
    if dtype == "f4":
        data[2, 30:40, 40:50] = np.nan
    save(data, "zyx")
    line = f"resample in.ome.zarr --size y=23,x=29 {options} -o"
    run(f"{line} out.nrrd")
    run(f"{line} out.zarr --chunks z=6,y=8,x=10")
    ours, expected = io.read_image("out.zarr"), io.read_image("out.nrrd")
    assert ours.geometry == expected.geometry
    np.testing.assert_allclose(ours.data, expected.data, rtol=0, atol=0.01 if dtype == "f4" else 1)
    assert (~np.isclose(ours.data, expected.data, atol=0.01, equal_nan=True)).mean() < 0.002


def test_transparent_colours_do_not_show():
    data = np.zeros((4, 2, 2), "u1")
    data[:, :, 0] = 200
    io.write_image(io.Image(data, axes=["colour"]), "in.png")
    run("resample in.png --size y=2,x=1 -o out.ome.zarr")
    assert io.read_image("out.ome.zarr").data[:, 0, 0].tolist() == [200, 200, 200, 100]


def test_info_reads_no_voxels_of_a_large_image(capsys):
    save(noise(2, 4, 5, 6), "czyx")
    run("info in.ome.zarr")
    small = capsys.readouterr().out
    shutil.rmtree(next(Path("in.ome.zarr").rglob("c")))
    run("info in.ome.zarr --max-size 100")
    large = capsys.readouterr().out
    assert "channel=2,z=4,y=5,x=6" in small
    assert "mm, converted from micrometer" in small
    assert large.splitlines()[:-1] == small.splitlines()[:-1]
    assert "not read" in large
    with pytest.raises(ValueError, match="over the size limit"):
        io.read_image("in.ome.zarr", max_bytes=100)


def test_a_converters_folder_of_images():
    zarr.create_group("all.zarr", attributes={"ome": {"bioformats2raw.layout": 3}})
    save(noise(4, 5), "yx", "one.zarr")
    shutil.copytree("one.zarr", "all.zarr/0")
    assert io.read_image("all.zarr").shape == (4, 5)
    shutil.copytree("one.zarr", "all.zarr/1")
    assert io.read_image("all.zarr", "1").shape == io.read_image("all.zarr/1").shape == (4, 5)
    with pytest.raises(ValueError, match=r"name one of \['0', '1'\]"):
        io.read_image("all.zarr")


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ([*space("yx"), {"name": "c", "type": "channel"}], "not in the required order"),
        (space("yx"), "names 2 axes"),
        (space("zyx", "furlong"), "the unit of length 'furlong' is unknown"),
        (["z", "y", "x"], "before 0.4 has no geometry"),
    ],
)
def test_refusals_name_the_cause(axes, message):
    by_hand(noise(4, 5, 3), axes)
    with pytest.raises(ValueError, match=message):
        io.read_image("in.ome.zarr")
    with pytest.warns(UserWarning, match="no attribute `spacing`"):
        assert io.read_image("in.ome.zarr/0").shape == (4, 5, 3)


def copied(data, ndim, **options):
    return tiled.affine_pull(data, np.eye(ndim + 1), **{"chunks": 8} | options)


@pytest.mark.parametrize("seed", range(8))
def test_random_images_come_back_whole(seed):
    rng = np.random.default_rng(seed)
    ndim, axes = 2 + seed % 2, [(), ("time",), ("channel",), ("time", "channel")][seed // 2]
    shape = rng.integers(2, 14, ndim).tolist()
    data = rng.uniform(0, 200, [2] * len(axes) + shape).astype(rng.choice(["u1", "i2", "f4", "f8"]))
    unit, length = [("µm", 1e-3), (None, 1), ("nm", 1e-6)][seed % 3]
    spacing, origin = rng.uniform(0.2, 3, ndim), rng.normal(0, 50, ndim)
    geometry = io.Geometry(shape, spacing * length, origin * length).tagged(None, unit)
    step = 1.5 if "time" in axes else None
    tiled.to_zarr(copied(data, ndim), "a.ome.zarr", geometry=geometry, axes=axes, time_step=step)

    ours, theirs = io.read_image("a.ome.zarr"), ngff_zarr.from_ngff_zarr("a.ome.zarr", True)
    assert (ours.geometry, ours.axes, ours.time_step) == (geometry, axes, step)
    finest, names = theirs.images[0], "zyx"[-ndim:]
    assert list(finest.dims) == [*(axis[0] for axis in axes), *names]
    assert finest.axes_units["x"] == ["micrometer", "millimeter", "nanometer"][seed % 3]
    np.testing.assert_allclose([finest.scale[name] for name in names], spacing)
    np.testing.assert_allclose([finest.translation[name] for name in names[::-1]], origin)
    for values in ours.data, finest.data:
        np.testing.assert_array_equal(values, data)


def test_each_level_lies_where_its_values_say():
    geometry = io.Geometry((8, 32, 32), (2, 0.5, 0.5), (10, -5, 3))
    positions = geometry.to_physical(np.stack(np.indices(geometry.shape), -1))
    data = np.moveaxis(positions, -1, 0)
    tiled.to_zarr(copied(data, 3, chunks=12), "a.ome.zarr", geometry=geometry, axes=["channel"])
    levels = ngff_zarr.from_ngff_zarr("a.ome.zarr", validate=True).images
    assert [level.data.shape[1:] for level in levels] == [(8, 32, 32), (8, 16, 16), (8, 8, 8)]
    for level in levels:
        for values, name, index in zip(
            level.data, "xyz", np.indices(level.data.shape[1:])[::-1], strict=True
        ):
            np.testing.assert_allclose(values, level.translation[name] + level.scale[name] * index)
    assert io.read_geometry("a.ome.zarr/2") == geometry.resized((8, 8, 8))


def test_a_pyramid_of_labels_votes():
    data = np.tile([[9, 9], [9, 1]], (6, 5))[:, :9].astype("u1")
    out = tiled.to_zarr(
        copied(data, 2, labels=True), "a.ome.zarr", geometry=io.Geometry(data.shape)
    )
    np.testing.assert_array_equal(out[:], data)
    np.testing.assert_array_equal(zarr.open_array("a.ome.zarr/1"), np.full((6, 5), 9))


@pytest.mark.parametrize("written", [0, 5, 16, 19])
def test_a_pyramid_resumes_to_the_same_bytes(monkeypatch, written):
    data = noise(32, 32)

    def write(path):
        return tiled.to_zarr(copied(data, 2), path, geometry=io.Geometry((32, 32)), workers=1)

    with monkeypatch.context() as patch:
        fail_after(patch, written, KeyboardInterrupt())
        with pytest.raises(KeyboardInterrupt):
            write("a.ome.zarr")
    assert "multiscales" not in Path("a.ome.zarr/zarr.json").read_text()
    with pytest.raises(ValueError, match="is unfinished"):
        io.read_image("a.ome.zarr")
    kept = chunks("a.ome.zarr")
    write("a.ome.zarr")
    write("clean.ome.zarr")
    assert len(kept) == written
    assert kept.items() <= chunks("a.ome.zarr").items()
    assert files("a.ome.zarr") == files("clean.ome.zarr")
    Path("a.ome.zarr/1/c/1/0").unlink()
    write("a.ome.zarr")
    assert files("a.ome.zarr") == files("clean.ome.zarr")


def test_no_level_outlives_the_tiles_that_it_came_from():
    source = zarr.create_array("in.zarr", data=np.zeros((16, 16), "u1"), chunks=(8, 8))
    place = {"geometry": io.Geometry((16, 16))}
    tiled.to_zarr(copied(source, 2), "a.ome.zarr", **place)
    source[:4, :4] = 8
    before = files("a.ome.zarr")
    with pytest.raises(ValueError, match="other inputs"):
        tiled.to_zarr(copied(source, 2), "a.ome.zarr", **place)
    with pytest.raises(ValueError, match="pyramid was mean and is now mode"):
        tiled.to_zarr(copied(source, 2), "a.ome.zarr", **place, labels=True)
    assert files("a.ome.zarr") == before
    Path("a.ome.zarr/0/c/0/0").unlink()
    tiled.to_zarr(copied(source, 2), "a.ome.zarr", **place)
    np.testing.assert_array_equal(zarr.open_array("a.ome.zarr/1"), source[::2, ::2])


def test_a_plain_array_that_was_named_so_stays_plain():
    tiled.to_zarr(array := copied(noise(16, 16), 2), "a.zarr")
    Path("a.zarr/c/0/0").unlink()
    Path("a.zarr").rename("a.ome.zarr")
    np.testing.assert_array_equal(tiled.to_zarr(array, "a.ome.zarr"), array)
    assert json.loads(Path("a.ome.zarr/zarr.json").read_text())["node_type"] == "array"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs a geometry"),
        ({"geometry": io.Geometry((5, 4))}, r"must be \(5, 4\)"),
        ({"geometry": io.Geometry((4, 5))}, "holds time, channels and"),
        ({"geometry": io.Geometry((4, 5)), "axes": ["channel", "time"]}, "in that order"),
        ({"geometry": io.Geometry((3, 4, 5), direction=noise(3, 3))}, "oblique axes; use a plain"),
    ],
)
def test_what_it_cannot_hold_is_refused_before_any_work(options, message):
    with pytest.raises(ValueError, match=message):
        tiled.to_zarr(copied(noise(2, 3, 4, 5), 2), "a.ome.zarr", **options)
    assert not Path("a.ome.zarr").exists()
