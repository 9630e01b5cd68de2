"""Random images come back whole from every format, for us and for the format's own library."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from interpol import io

sitk = pytest.importorskip("SimpleITK")
nibabel = pytest.importorskip("nibabel")
tifffile = pytest.importorskip("tifffile")
imagecodecs = pytest.importorskip("imagecodecs")
pillow = pytest.importorskip("PIL.Image")

TYPES = [
    "uint8",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "uint32",
    "int32",
    "int64",
    "float32",
    "float64",
]
OTHERS = {None: [1], "channel": [2, 3, 5], "colour": [2, 3, 4], "vector": [2, 3]}


def random_image(rng, picture):
    ndim = int(rng.choice([2, 3]))
    shape = rng.integers(1, 7, ndim)
    shape[:-2] = 1 if picture else shape[:-2]
    turn = Rotation.random(random_state=rng).as_matrix()
    direction = turn if ndim == 3 else np.linalg.qr(turn[:2, :2])[0]
    direction[0] += rng.choice([0, 0, 0.2]) * direction[1]
    spacing = 10 ** rng.uniform(-4, 1) * rng.uniform(1, 3, ndim)
    geometry = io.Geometry(shape, spacing, 50 * spacing * rng.normal(size=ndim), direction)
    other = list(OTHERS)[rng.integers(4)]
    axes = {"time": 1 if picture else rng.choice([1, 1, 3]), other: rng.choice(OTHERS[other])}
    axes = {name: n for name, n in axes.items() if n > 1}
    dtype = np.dtype(rng.choice(["uint8", "uint16"] if picture else TYPES))
    size = (*axes.values(), *shape)
    data = rng.integers(0, 256, (*size, dtype.itemsize), np.uint8).view(dtype)[..., 0]
    step = float(rng.choice([0.125, 1, 2.5])) if "time" in axes else None
    geometry = geometry.tagged(space=int(rng.integers(1, 6)))
    return io.Image(data, geometry, list(axes), time_step=step)


def planes(image):
    """As (time, components, z, y, x)."""
    return image.data.numpy().reshape(-1, image.components, *(1, *image.shape)[-3:])


def check_nibabel(path, image):
    nifti, expected = nibabel.load(path), planes(image)
    values = np.asarray(nifti.dataobj)
    if values.dtype.names:
        values = np.stack([values[name] for name in values.dtype.names], -1)
    assert_array_equal(values.T.reshape(expected.swapaxes(0, 1).shape), expected.swapaxes(0, 1))
    assert (*nifti.shape, 1, 1)[:4] == (*expected.shape[:1:-1], len(expected))
    ndim, header = image.geometry.ndim, nifti.header
    position = (nifti.affine @ [3, 2, ndim - 2, 1] * [-1, -1, 1, 1])[:ndim]
    assert_allclose(position, image.geometry.to_physical([1, 2, 3][-ndim:]), 1e-4, 1e-7)
    assert header["sform_code"] == image.geometry.space
    if image.time_step:
        assert (header.get_zooms()[3], header.get_xyzt_units()[1]) == (image.time_step, "sec")


def check_simpleitk(path, image):
    theirs, ndim, expected = sitk.ReadImage(path), image.geometry.ndim, planes(image)
    series = theirs.GetDimension() == 4
    assert series == (ndim == 3 and "time" in image.axes)
    values = sitk.GetArrayFromImage(theirs).reshape(*theirs.GetSize()[::-1], -1)
    assert_array_equal(np.moveaxis(values, -1, int(series)).ravel(), expected.ravel())
    position = theirs.TransformIndexToPhysicalPoint([3, 2, 1, 0][: theirs.GetDimension()])
    assert_allclose(position[:ndim], image.geometry.to_physical([1, 2, 3][-ndim:]), 1e-6)
    assert not series or theirs.GetSpacing()[3] == image.time_step


def check_tifffile(path, image):
    with tifffile.TiffFile(path) as tiff:
        series, page, expected = tiff.series[0], tiff.pages[0], planes(image)
        axes = series.axes.replace("S", "C")
        values = series.asarray().transpose([axes.index(a) for a in "TCZYX" if a in axes])
        assert [dict(zip(axes, series.shape, strict=True)).get(a, 1) for a in "TCZYX"] == list(
            expected.shape
        )
        assert_array_equal(values.ravel(), expected.ravel())
        if tiff.is_ome:
            facts = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
            sizes = [facts.get(f"PhysicalSize{axis}", 0) / 1e3 for axis in "ZYX"]
            assert facts.get("TimeIncrement") == image.time_step
        elif facts := tiff.imagej_metadata:
            sizes = np.array([facts["spacing"], *(1 / np.array(page.resolution[::-1]))])
            sizes *= {"mm": 1, "um": 1e-3}[facts["unit"]]
            assert facts.get("finterval") == image.time_step
        else:
            sizes = 1 / np.array(page.get_resolution("millimeter")[::-1])
    count = 2 + (expected.shape[2] > 1)
    assert_allclose(sizes[-count:], image.geometry.spacing[-count:], 1e-6)


def check_libpng(path, image):
    values = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
    assert_array_equal(np.moveaxis(values, -1, 0), planes(image)[0, :, 0])
    if image.channels != 2:  # ITK reads no grey with alpha.
        assert_allclose(sitk.ReadImage(path).GetSpacing(), image.geometry.spacing[:-3:-1], 1e-4)


CHECKS = {
    ".nii": check_nibabel,
    ".nii.gz": check_nibabel,
    ".nrrd": check_simpleitk,
    ".mha": check_simpleitk,
    ".tif": check_tifffile,
    ".ome.tif": check_tifffile,
    ".png": check_libpng,
}


def written(image, path):
    """Whether it was. A refusal must name formats that do hold the image."""
    try:
        io.write_image(image, path)
    except ValueError as error:
        for kind in str(error).rpartition("; use ")[2].split(" or "):
            io.write_image(image, path.with_name("other" + kind))
        return False
    return True


@pytest.mark.parametrize("kind", CHECKS)
def test_lossless_formats(tmp_path, kind):
    rng, path, count = np.random.default_rng(0), tmp_path / f"a{kind}", 0
    for _ in range(60):
        image = random_image(rng, picture=kind == ".png")
        if written(image, path):
            count += 1
            again = io.read_image(path)
            assert (again.axes, again.time_step) == (image.axes, image.time_step), image
            assert again.geometry == image.geometry, image
            assert again.geometry.space == image.geometry.space
            assert_array_equal(again.data.numpy(), image.data.numpy(), strict=True)
            CHECKS[kind](path, image)
    assert count > 35


def test_jpeg(tmp_path):
    rng, path, count = np.random.default_rng(0), tmp_path / "a.jpg", 0
    for _ in range(60):
        image = random_image(rng, picture=True)
        flat = torch.tensor(rng.integers(0, 256, image.channels), dtype=torch.uint8)
        data = flat[:, None].expand(-1, np.prod(image.shape)).reshape(image.data.shape)
        if written(image := image.with_data(data), path):
            count += 1
            again = io.read_image(path)
            assert (again.axes, again.geometry) == (image.axes, image.geometry)
            assert_allclose(again.data.int(), data, atol=2)
            with pillow.open(path) as picture:
                assert_array_equal(
                    np.atleast_3d(picture).transpose(2, 0, 1), planes(again)[0, :, 0]
                )
    assert count > 15


@pytest.mark.parametrize("kind", CHECKS)
@pytest.mark.parametrize("table", ["palette", "lookup"])
@pytest.mark.parametrize("width", [3, 4])
def test_colour_tables_and_pixels(tmp_path, kind, table, width):
    colours = np.random.default_rng(0).integers(0, 256, (5, width))
    geometry = io.Geometry((4, 5), 2).tagged(file_unit="pixel")
    image = io.Image(torch.arange(20).byte().view(4, 5) % 5, geometry, **{table: colours})
    io.write_image(image, tmp_path / f"a{kind}")
    again = io.read_image(tmp_path / f"a{kind}")
    assert torch.equal(again.data, image.data)
    assert_array_equal(getattr(again, table), colours)
    assert (again.palette is None) != (again.lookup is None)
    assert (again.geometry, again.geometry.file_unit) == (geometry, "pixel")
