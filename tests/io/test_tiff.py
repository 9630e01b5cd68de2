import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from interpol import io
from tests.io.helpers import command

tifffile = pytest.importorskip("tifffile")
pillow = pytest.importorskip("PIL.Image")
pytest.importorskip("imagecodecs")
pytestmark = pytest.mark.usefixtures("here")


def noise(shape, dtype="uint16"):
    return np.random.default_rng(0).integers(1, 60000, shape).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((40, 50), "uint16", {"tile": (16, 16)}),
        ((3, 40, 50), "uint16", {"planarconfig": "separate", "photometric": "rgb"}),
        ((2, 40, 50), "uint16", {"planarconfig": "separate", "photometric": "minisblack"}),
        ((40, 50), "float64", {}),
        ((40, 50), "float32", {"tile": (16, 16), "byteorder": ">"}),
        ((5, 40, 50), "int32", {"compression": "zstd", "bigtiff": True}),
        ((5, 40, 50), "uint8", {"compression": "lzw", "metadata": None}),
        ((2, 5, 40, 50), "float16", {}),
    ],
)
def test_values_are_tifffiles(shape, dtype, options):
    tifffile.imwrite("a.tif", values := noise(shape, dtype), **options)
    image = io.read_image("a.tif")
    assert_array_equal(image.data.numpy(), values, strict=True)
    assert image.shape == shape[-2 if "planarconfig" in options else -3 :]


IMAGEJ = {"imagej": True, "resolution": (2, 2)}
OME = {"PhysicalSizeZ": 2, "PhysicalSizeY": 0.5, "PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm"}


@pytest.mark.parametrize("axes", ["ZCYX", "TZCYX", "TZYX"])
@pytest.mark.parametrize(
    ("options", "facts"),
    [
        (IMAGEJ, {"spacing": 2, "unit": "um", "finterval": 1.5}),
        (IMAGEJ, {"spacing": 2, "unit": "\\u00B5m", "finterval": 1500, "tunit": "ms"}),
        (IMAGEJ, {"spacing": 2000, "unit": "micron", "zunit": "nm", "finterval": 1.5}),
        ({"ome": True}, OME | {"TimeIncrement": 0.025, "TimeIncrementUnit": "min"}),
    ],
)
def test_a_hyperstack(axes, options, facts):
    sizes = {"T": 3, "C": 2, "Z": 5, "Y": 6, "X": 7}
    values = noise([sizes[axis] for axis in axes])
    tifffile.imwrite("a.tif", values, metadata=facts | {"axes": axes}, **options)
    image = io.read_image("a.tif")
    assert_array_equal(image.data, values.transpose([axes.index(a) for a in sizes if a in axes]))
    assert image.axes == ("time",) * ("T" in axes) + ("channel",) * ("C" in axes)
    assert_allclose(image.geometry.spacing, [2e-3, 5e-4, 5e-4])
    assert image.time_step == (1.5 if "T" in axes else None)


@pytest.mark.parametrize(("spacing", "unit"), [((3, 0.5, 0.5), "mm"), ((3, 0.5, 0.5), "um")])
def test_imagej_reads_our_spacing(spacing, unit):
    geometry = io.Geometry((5, 6, 7), np.multiply(spacing, 1 if unit == "mm" else 1e-3))
    io.write_image(io.Image(noise((5, 6, 7)), geometry), "a.tif")
    with tifffile.TiffFile("a.tif") as tiff:
        facts = tiff.imagej_metadata
        assert (facts["slices"], facts["spacing"], facts["unit"]) == (5, 3, unit)
        assert tiff.pages[0].resolution == (2, 2)


def test_a_lookup_table_is_no_palette():
    green = np.outer([0, 257, 0], np.arange(256)).astype("uint16")
    tifffile.imwrite("a.tif", np.uint8([[0, 200]] * 2), photometric="palette", colormap=green)
    assert command("resample a.tif --size x=1 --no-antialias -o b.tif").data.tolist() == [[100]] * 2
    with tifffile.TiffFile("b.tif") as tiff:
        assert_array_equal(tiff.pages[0].colormap, green)


def test_indexed_colours_blend_as_colours():
    picture = pillow.fromarray(np.uint8([[0, 2]]))
    picture.putpalette([200, 0, 0, 0, 200, 0, 0, 0, 200])
    picture.save("a.tif")
    image = command("resample a.tif --size x=1 --no-antialias -o b.tif")
    assert image.data.flatten().tolist() == [100, 0, 100]


@pytest.mark.parametrize(
    ("dtype", "text"),
    [("int16", "-9999"), ("float32", "-9999"), ("float32", "-3.4028234663852886e+38")],
)
@pytest.mark.parametrize("flag", ["", "--labels"])
@pytest.mark.filterwarnings("ignore:.*GDAL_NODATA")
def test_no_data_is_missing(dtype, text, flag):
    values = np.full((6, 6), 7, dtype)
    values[2:4, 2:4] = float(text)
    tifffile.imwrite("a.tif", values, extratags=[(42113, "s", 0, text, True)])
    assert_array_equal(io.read_image("a.tif").data.isnan(), values != 7)
    out = command(f"resample a.tif --size 18 18 -o b.tif {flag}").data
    assert_allclose(out[~out.isnan()], 7, 1e-6)
    assert out[7:11, 7:11].isnan().all()
    assert out.isnan().sum() <= 36


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(orientation):
    tags = [(274, "H", 1, orientation, True)]
    tifffile.imwrite("a.tif", noise((4, 6), "uint8"), extratags=tags, compression="zlib")
    with pillow.open("a.tif") as picture:  # Pillow turns a TIFF as it loads it.
        assert_array_equal(io.read_image("a.tif").data, picture)


def test_premultiplied_alpha_and_extra_bands():
    pixel = np.uint8([[[50, 20, 0, 51]]])
    tifffile.imwrite("a.tif", pixel, photometric="rgb", extrasamples=["assocalpha"])
    assert io.read_image("a.tif").data.flatten().tolist() == [250, 100, 0, 51]
    sitk = pytest.importorskip("SimpleITK")
    sitk.WriteImage(sitk.GetImageFromArray(pixel, isVector=True), "a.tif")
    assert io.read_image("a.tif").data.flatten().tolist() == [50, 20, 0, 51]
    tifffile.imwrite("a.tif", pixel, photometric="rgb", extrasamples=["unspecified"])
    assert io.read_image("a.tif").axes == ("channel",)


def test_several_series():
    for plane in (values := noise((3, 8, 8))):
        tifffile.imwrite("a.tif", plane, append=True)
    assert_array_equal(io.read_image("a.tif").data, values)
    tifffile.imwrite("a.tif", values[0, 1:], append=True)
    with pytest.raises(ValueError, match=r"choose one of its series, as in a\.tif@0"):
        io.read_image("a.tif")
    assert_array_equal(command("resample a.tif@3 --spacing 1 -o b.tif").data, values[0, 1:])
    tifffile.imwrite("c.tif", values[0])
    tifffile.imwrite("c.tif", values[0, ::4, ::4], append=True)
    with pytest.warns(UserWarning, match="first and largest"):
        assert_array_equal(io.read_image("c.tif").data, values[0])


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True},
        {"ome": True},
        {"metadata": None, "compression": "zlib"},
        {"tile": (16, 16)},
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_stack_that_is_cut_anywhere(options, capfd):
    tifffile.imwrite("a.tif", values := noise((5, 16, 16)), **options)
    for size in range(os.path.getsize("a.tif") - 40, 0, -97):
        os.truncate("a.tif", size)
        try:
            image = io.read_image("a.tif")
        except ValueError:
            continue
        assert_array_equal(image.data, values, f"cut at {size}")
    assert capfd.readouterr() == ("", "")


def test_a_tag_that_tifffile_skips_is_a_notice():
    tifffile.imwrite("a.tif", values := noise((4, 5)), extratags=[(65000, "H", 1, 7, True)])
    stored = Path("a.tif").read_bytes()
    Path("a.tif").write_bytes(stored.replace(b"\xe8\xfd\x03\x00", b"\xe8\xfd\x63\x00"))
    with pytest.warns(UserWarning, match="invalid data type"):
        assert_array_equal(io.read_image("a.tif").data, values)


@pytest.mark.parametrize(("unit", "spacing"), [("none", 1), ("inch", 0.254), ("centimeter", 0.1)])
@pytest.mark.parametrize("ome", [False, True])
def test_the_resolution_of_a_plain_picture(unit, spacing, ome):
    tifffile.imwrite("a.tif", noise((4, 5)), resolution=(100, 100), resolutionunit=unit, ome=ome)
    assert io.read_geometry("a.tif") == io.Geometry((4, 5), spacing)


def test_imagej_spacing_without_a_unit():
    facts = {"axes": "ZYX", "spacing": 3}
    tifffile.imwrite("a.tif", noise((2, 5, 6)), imagej=True, resolution=(2, 2), metadata=facts)
    geometry = io.read_geometry("a.tif")
    assert (geometry.spacing.tolist(), geometry.file_unit) == ([3, 0.5, 0.5], "pixel")
