import gzip
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from interpol import cli, io
from tests.io.helpers import command

nibabel = pytest.importorskip("nibabel")
sitk = pytest.importorskip("SimpleITK")
pytestmark = pytest.mark.usefixtures("here")

AFFINE = np.array([[0, -2, 0, 5], [1.5, 0, 0, -7], [0, 0, -3, 9], [0, 0, 0, 1]])


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def ras(geometry):
    return np.diag([-1, -1, 1, 1]) @ geometry.matrix[:, [2, 1, 0, 3]]


@pytest.mark.parametrize(("step", "unit"), [(2.5, "sec"), (2500, "msec"), (2.5, "unknown")])
@pytest.mark.parametrize("line", ["resample a.nii -r a.nii", "warp a.nii -t t.tfm"])
def test_a_series_stays_a_series(line, step, unit):
    nifti = nibabel.Nifti1Image(noise(6, 7, 8, 5), AFFINE)
    nifti.header["pixdim"][4] = step
    nifti.header.set_xyzt_units("mm", unit)
    nifti.to_filename("a.nii")
    io.write_transform(io.Transform(np.eye(4)), "t.tfm")
    image = command(f"{line} -o b.nii.gz")
    assert (image.axes, image.time_step) == (("time",), 2.5)
    out = nibabel.load("b.nii.gz")
    assert_allclose(out.get_fdata(), nifti.get_fdata(), atol=1e-5)
    assert (out.header.get_zooms()[3], out.header.get_xyzt_units()) == (2.5, ("mm", "sec"))
    assert out.header.get_intent()[0] == "none"


@pytest.mark.parametrize("line", ["resample a.nii -r r.nii", "warp a.nii -t t.tfm -r r.nii"])
def test_the_space_is_the_references(line):
    for name, code in ("a.nii", 1), ("r.nii", 4):
        nifti = nibabel.Nifti1Image(noise(4, 5, 6), AFFINE)
        nifti.set_sform(AFFINE, code)
        nifti.to_filename(name)
    io.write_transform(io.Transform(np.eye(4)), "t.tfm")
    command(f"{line} -o b.nii")
    header = nibabel.load("b.nii").header
    assert header["sform_code"] == header["qform_code"] == 4
    assert command("resample b.nii --spacing 1 -o c.nii").geometry.space == 4


@pytest.mark.parametrize(("column", "change"), [(2, 0.3), (3, 20)])
def test_the_sform_wins_with_a_notice(column, change, capsys):
    sform = AFFINE.copy()
    sform[0, column] += change
    nifti = nibabel.Nifti1Image(noise(4, 5, 20), sform)
    nifti.set_qform(AFFINE, 1, update_affine=False)
    nifti.to_filename("a.nii")
    with pytest.warns(UserWarning, match="ITK would take the qform"):
        assert_allclose(ras(io.read_geometry("a.nii")), sform, atol=1e-6)
    assert cli.main(["info", "a.nii"]) == 0
    assert "notice      the sform and the qform" in capsys.readouterr().out


def test_a_slight_shear_is_written():
    direction = np.eye(3)[::-1] + 0.002 * np.eye(3, k=1)
    geometry = io.Geometry((40, 5, 6), 2, (1, 2, 3), direction)
    io.write_image(io.Image(noise(40, 5, 6), geometry), "a.nii")
    assert_allclose(nibabel.load("a.nii").affine, ras(geometry), atol=1e-6)


@pytest.mark.parametrize("kind", ["Nifti1Image", "Nifti2Image", "Nifti1Pair", "Nifti2Pair"])
@pytest.mark.parametrize(("unit", "factor"), [("mm", 1), ("micron", 1e-3), ("meter", 1e3)])
@pytest.mark.parametrize("form", ["sform", "qform"])
def test_one_reading_of_one_header(kind, unit, factor, form):
    nifti = getattr(nibabel, kind)(noise(4, 5, 6), None)
    getattr(nifti, f"set_{form}")(AFFINE, 2)
    nifti.header.set_xyzt_units(unit)
    nifti.to_filename(name := "a.hdr" if "Pair" in kind else "a.nii")
    image = io.read_image(name)
    assert_allclose(ras(image.geometry)[:3] / factor, AFFINE[:3], atol=1e-5)
    assert_array_equal(image.data, noise(4, 5, 6).T)
    assert image.geometry.file_unit == unit


@pytest.mark.parametrize(("kind", "name"), [("MGHImage", "a.mgz"), ("AnalyzeImage", "a.img")])
def test_other_formats_of_nibabel(kind, name):
    getattr(nibabel, kind)(noise(4, 5, 6, 2), AFFINE).to_filename(name)
    image = io.read_image(name)
    assert_array_equal(image.data, noise(4, 5, 6, 2).T)
    assert_allclose(ras(image.geometry), nibabel.load(name).affine, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_vectors_have_nibabels_values(dtype):
    values = noise(4, 5, 6, 1, 3)
    values[1, 2, 3] = np.nan if dtype == "float32" else -1
    nifti = nibabel.Nifti1Image(values, AFFINE, dtype=dtype)
    nifti.header.set_intent("vector")
    nifti.to_filename("a.nii")
    image = io.read_image("a.nii")
    assert image.axes == ("vector",)
    assert_allclose(image.data, nibabel.load("a.nii").get_fdata()[..., 0, :].T, atol=1e-6)
    assert cli.main(["info", "a.nii"]) == 0


@pytest.mark.parametrize(
    ("intent", "shape"), [(1006, (4, 5, 6, 1, 3)), (1007, (4, 5, 6, 1, 3)), (1007, (4, 5, 1, 1, 2))]
)
def test_fields_are_as_itk_reads_them(intent, shape):
    nifti = nibabel.Nifti1Image(noise(*shape), AFFINE)
    nifti.header.set_intent(intent)
    nifti.to_filename("a.nii")
    image, theirs = io.read_image("a.nii"), sitk.ReadImage("a.nii")
    assert_array_equal(image.data.movedim(0, -1), sitk.GetArrayFromImage(theirs))
    index = [1, 2, 3][: shape[-1]]
    assert_allclose(
        image.geometry.to_physical(index[::-1]), theirs.TransformIndexToPhysicalPoint(index)
    )


@pytest.mark.parametrize("top", [7, 2035])
def test_labels_saved_as_scaled_integers(top):
    labels = (noise(6, 7, 8) * (top + 1)).astype(int)
    nibabel.Nifti1Image(labels.astype(float), AFFINE, dtype="int16").to_filename("a.nii")
    assert (io.read_image("a.nii").data % 1).any()
    assert_array_equal(command("resample a.nii -r a.nii --labels -o b.nii").data, labels.T)


def test_a_flat_file_that_is_a_sagittal_slice():
    affine = AFFINE[:, [0, 2, 1, 3]]
    nibabel.Nifti1Image(noise(4, 5), affine).to_filename("a.nii")
    assert_allclose(ras(io.read_geometry("a.nii")), affine)


def test_an_axis_too_long_for_nifti_1():
    io.write_image(io.Image(noise(2, 40000)), "a.nii")
    assert_array_equal(nibabel.load("a.nii").dataobj, noise(2, 40000).T)


def test_the_contents_say_whether_it_is_compressed():
    plain = nibabel.Nifti1Image(noise(4, 5, 6), AFFINE).to_bytes()
    Path("a.nii.gz").write_bytes(plain)
    Path("a.nii").write_bytes(packed := gzip.compress(plain, 0))
    for name in "a.nii.gz", "a.nii":
        assert_array_equal(io.read_image(name).data, noise(4, 5, 6).T)
    Path("a.nii").write_bytes(packed[:-20] + b"oops" + packed[-16:])
    with pytest.raises(ValueError, match=r"damaged \(CRC"):
        io.read_image("a.nii")


def test_what_nibabel_mends_is_a_notice(capfd):
    stored = bytearray(nibabel.Nifti1Image(noise(4, 5, 6), AFFINE).to_bytes())
    stored[80:84] = np.float32(-1).tobytes()  # pixdim[1]
    Path("a.nii").write_bytes(stored)
    with pytest.warns(UserWarning, match="pixdim"):
        io.read_image("a.nii")
    assert capfd.readouterr() == ("", "")
