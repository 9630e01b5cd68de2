from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from interpol import cli, io
from tests.io.helpers import command

pillow = pytest.importorskip("PIL.Image")
ops = pytest.importorskip("PIL.ImageOps")
imagecodecs = pytest.importorskip("imagecodecs")
pytestmark = pytest.mark.usefixtures("here")

NOISE = np.random.default_rng(0).integers(0, 256, (12, 16, 4), np.uint8)
COLOURS = [[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 255]]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_picture_looks_as_it_did(name, orientation):
    exif = pillow.Exif()
    exif[0x0112] = orientation
    pillow.fromarray(NOISE[..., :3]).save(name, exif=exif, dpi=(100, 200))
    command(f"resample {name} -r {name} -o b.png")
    with pillow.open(name) as given, pillow.open("b.png") as result:
        assert_array_equal(ops.exif_transpose(result), ops.exif_transpose(given))
    spacing = [0.127, 0.254][:: -1 if orientation > 4 else 1] if name == "a.jpg" else 1
    assert_allclose(io.read_geometry(name).spacing, spacing)


@pytest.mark.parametrize("transparency", [None, 0, b"\x10\x80"])
def test_a_palette_mask_keeps_its_classes(transparency):
    picture = pillow.fromarray(NOISE[..., 0] % 2 * 2)
    picture.putpalette(np.ravel(COLOURS).tolist())
    picture.save("a.png", transparency=transparency)
    command("resample a.png --size 37 29 --labels -o b.png")
    with pillow.open("b.png") as result:
        assert (result.mode, np.unique(result).tolist()) == ("P", [0, 2])
        assert result.getpalette() == picture.getpalette()
    with pillow.open("a.png") as given:
        shown = np.array(given.convert("RGB" if transparency is None else "RGBA"))
    assert_array_equal(io.read_image("a.png").in_colour().data.movedim(0, -1), shown)
    assert command("resample a.png --size 37 29 -o c.png").axes == ("colour",)


def test_a_colour_mask_votes_by_whole_colours():
    classes = NOISE[..., 0] % 3
    pillow.fromarray(np.uint8(COLOURS)[classes]).save("a.png")
    image = command("resample a.png --size 37 29 --labels -o b.png")
    assert image.data.flatten(1).unique(dim=1).T.tolist() == sorted(COLOURS[:3])
    # Ties go to the lowest label, which is the first colour in sorted order.
    voted = io.resample(io.Image(2 - classes), image.geometry, labels=True)
    assert_array_equal(image.data.movedim(0, -1), np.uint8(COLOURS)[2 - voted.data])
    outside = io.resample(image, io.Geometry((1, 2), 99), labels=True, fill=9)
    assert outside.data[:, 0, 1].tolist() == [9, 9, 9]


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
@pytest.mark.parametrize("options", ["--size 23 2", "--size 3 2", "--size 23 2 --interpolation 3"])
def test_white_beside_transparent_stays_white(mode, options):
    pillow.fromarray(np.uint8([[[255] * 4] * 4 + [[0] * 4] * 4] * 2)).convert(mode).save("a.png")
    *colours, alpha = command(f"resample a.png {options} -o b.png").data
    assert ((alpha > 20) & (alpha < 235)).any()
    assert all((colour[alpha > 0] == 255).all() for colour in colours)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_sixteen_bits(channels):
    values = NOISE[..., :channels].astype(np.uint16) * 251
    Path("a.png").write_bytes(imagecodecs.png_encode(values))
    image = io.read_image("a.png")
    assert_array_equal(image.data.reshape(-1, 12, 16).movedim(0, -1).numpy(), values, strict=True)
    assert image.has_alpha == (channels % 2 == 0)


@pytest.mark.parametrize(
    ("name", "mode", "options", "shown"),
    [
        ("a.png", "1", {}, "L"),
        ("a.png", "RGB", {"transparency": tuple(NOISE[0, 0, :3].tolist())}, "RGBA"),
        ("a.jpg", "CMYK", {}, "RGB"),
        ("a.jpg", "L", {"progressive": True}, "L"),
        ("a.bmp", "RGB", {}, "RGB"),
        ("a.bmp", "P", {}, "RGB"),
        ("a.jpg", "RGBA", {"format": "PNG"}, "RGBA"),
        ("a.png", "RGB", {"format": "JPEG"}, "RGB"),
        ("a.png", "RGB", {"format": "TIFF"}, "RGB"),
        ("a", "RGB", {"format": "PNG"}, "RGB"),
    ],
)
def test_modes_and_wrong_names(name, mode, options, shown):
    pillow.fromarray(NOISE[..., :3]).convert(mode).save(name, **options)
    with pillow.open(name) as picture:
        expected = np.atleast_3d(picture.convert(shown)).transpose(2, 0, 1).squeeze()
    assert_array_equal(io.read_image(name).in_colour().data, expected)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_max_bytes_is_the_only_limit(name, monkeypatch):
    pillow.fromarray(NOISE[..., :3]).save(name)
    monkeypatch.setattr(pillow, "MAX_IMAGE_PIXELS", 10)
    assert io.read_image(name, max_bytes=3 * 12 * 16).shape == (12, 16)
    with pytest.raises(ValueError, match="over the size limit"):
        io.read_image(name, max_bytes=3 * 12 * 16 - 1)


@pytest.mark.parametrize("name", ["b.jpg", "b.png", "b.tif"])
def test_the_colour_profile_is_kept(name):
    cms = pytest.importorskip("PIL.ImageCms")
    profile = cms.ImageCmsProfile(cms.createProfile("sRGB")).tobytes()
    pillow.fromarray(NOISE[..., :3]).save("a.jpg", icc_profile=profile)
    assert command(f"resample a.jpg --size 8 6 -o {name}").profile == profile
    with pillow.open(name) as result:
        assert result.info["icc_profile"] == profile


def test_a_note_is_dropped_once_another_program_resizes():
    io.write_image(io.Image(NOISE[..., 0], io.Geometry((12, 16), origin=(5, 6))), "a.jpg")
    with pillow.open("a.jpg") as picture:
        picture.resize((8, 6)).save("b.jpg")
        picture.save("c.jpg", dpi=(254, 254))
    assert io.read_geometry("b.jpg") == io.Geometry((6, 8))
    assert io.read_geometry("c.jpg") == io.Geometry((12, 16), 0.1)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_indices_beyond_the_palette(name):
    io.write_image(io.Image(np.uint8([[1, 200]]), palette=COLOURS[:2]), name)
    image = io.read_image(name)
    assert image.data.tolist() == [[1, 200]]
    assert image.in_colour().data[:, 0].T.tolist() == [COLOURS[1], [0, 0, 0]]


@pytest.fixture
def _scans(here):
    """A shift of three pixels between scans at 300 dpi, and a mask that was drawn on one."""
    pillow.fromarray(NOISE[..., 0]).save("moving.jpg", dpi=(300, 300))
    pillow.fromarray(NOISE[:, :14, 0]).save("fixed.jpg", dpi=(300, 300))
    mask = pillow.fromarray(np.uint8(np.pad(np.ones((2, 2)), [(4, 6), (8, 6)])))
    mask.save("mask.png")
    mask.save("printed.png", dpi=(300, 300))
    io.write_transform(io.Transform([[1, 0, 3 * 25.4 / 300], [0, 1, 0]]), "t.tfm")


ON_THE_OBJECT = [[4, 5], [4, 6], [5, 5], [5, 6]]


@pytest.mark.usefixtures("_scans")
@pytest.mark.parametrize("files", ["printed.png -r fixed.jpg", "mask.png -r moving.jpg"])
def test_a_mask_in_pixels_lands_on_a_scan_in_millimetres(files):
    assert (
        command(f"warp {files} -t t.tfm --labels -o b.png").data.nonzero().tolist() == ON_THE_OBJECT
    )


@pytest.mark.usefixtures("_scans")
def test_a_mask_that_nothing_places(capsys):
    assert (
        cli.main(["warp", "mask.png", "-r", "fixed.jpg", "-t", "t.tfm", "--labels", "-o", "b.png"])
        == 1
    )
    assert "16 x 12 pixels, and the reference 1.185 x 1.016 mm" in capsys.readouterr().err
    with pytest.raises(ValueError, match=r"1\.185 x 1\.016 mm, and the reference 16 x 12 pixels"):
        io.resample(io.read_image("fixed.jpg"), io.read_geometry("mask.png"))
    # A geometry that was made by hand, or from the picture's own, is taken at its word.
    mask = io.read_image("mask.png")
    for target in io.Geometry((1, 1), 0.1, (8, 4)), mask.geometry.resized((120, 160)):
        assert io.resample(mask, target).data.max() == torch.tensor(1)


@pytest.mark.usefixtures("_scans")
@pytest.mark.parametrize("name", ["found.tfm", "found.nii.gz"])
@pytest.mark.parametrize("mask", ["mask.png", "mask.tif"])
def test_a_mask_goes_through_its_scans_registration(name, mask):
    with pillow.open("mask.png") as picture:
        picture.save("mask.tif", dpi=(72, 72))
    fixed, moving = io.read_geometry("fixed.jpg"), io.read_geometry("moving.jpg")
    io.write_transform(io.read_transform("t.tfm").between(fixed, moving), name)
    assert (
        command(f"warp {mask} -t {name} --labels -o b.png").data.nonzero().tolist() == ON_THE_OBJECT
    )
