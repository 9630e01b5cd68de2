import locale
import os

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from interpol import io
from tests.registration.scenes import MOVING, texture

sitk = pytest.importorskip("SimpleITK")
nibabel = pytest.importorskip("nibabel")

VOLUME = io.Image((texture(*MOVING.shape) * 30000).short(), MOVING)
PICTURE = io.Image((texture(40, 50) * 255).byte())


@pytest.mark.parametrize("name", ["a.nii", "a.NII.GZ", "Größe 脳.Nii.Gz", "a.NRRD", "é.b.MHA"])
def test_volumes_keep_their_geometry(tmp_path, name):
    io.write_image(VOLUME, tmp_path / name)
    assert os.listdir(tmp_path) == [name]
    image = io.read_image(tmp_path / name)
    assert image.geometry == MOVING == io.read_geometry(tmp_path / name)
    assert image.data.dtype == torch.int16
    assert torch.equal(image.data, VOLUME.data)


@pytest.mark.parametrize("name", ["a.mhd", "a.nhdr", "a.hdr"])
def test_detached_headers_and_itk_positions(tmp_path, name):
    io.write_image(VOLUME, tmp_path / "b.nrrd")
    theirs = sitk.ReadImage(tmp_path / "b.nrrd")
    sitk.WriteImage(theirs, tmp_path / name)
    image = io.read_image(tmp_path / name)
    assert image.data[3, 4, 5] == theirs[5, 4, 3]
    position = theirs.TransformIndexToPhysicalPoint((5, 4, 3))
    assert_allclose(image.geometry.to_physical([3, 4, 5]), position, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "channels"),
    [
        ("a.PNG", 1),
        ("a.png", 3),
        ("a.png", 4),
        ("a.Jpg", 1),
        ("a.jpeg", 3),
        ("a.TIF", 1),
        ("a.tiff", 4),
        ("a.nii", 3),
    ],
)
def test_pictures(tmp_path, name, channels):
    data = torch.stack([PICTURE.data // (c + 1) for c in range(channels)]).squeeze(0)
    io.write_image(io.Image(data, PICTURE.geometry), tmp_path / name)
    image = io.read_image(tmp_path / name)
    assert image.geometry == PICTURE.geometry
    assert (image.data.float() - data).abs().mean() <= (3 if "j" in name.lower() else 0)


def test_grey_with_alpha(tmp_path):
    pillow = pytest.importorskip("PIL.Image")
    pillow.fromarray(PICTURE.data.numpy()).convert("LA").save(tmp_path / "a.png")
    assert torch.equal(io.read_image(tmp_path / "a.png").data[0], PICTURE.data)


AFFINE = np.array([[0, -2, 0, 5], [1.5, 0, 0, -7], [0, 0, -3, 9], [0, 0, 0, 1]])
SHEARED = AFFINE + np.eye(4, k=1) * [0, 0, 0.5, 0]


@pytest.mark.parametrize(
    ("kind", "affine"),
    [(nibabel.Nifti1Image, AFFINE), (nibabel.Nifti1Image, SHEARED), (nibabel.Nifti2Image, AFFINE)],
)
def test_big_endian_scaled_nifti_with_a_trailing_axis(tmp_path, kind, affine):
    stored = np.arange(120).reshape(4, 5, 6, 1).astype(">i2")
    nifti = kind(stored, affine, kind.header_class(endianness=">"), dtype=">i2")
    nifti.header.set_slope_inter(0.5, -10)
    nifti.to_filename(tmp_path / "a.nii")
    image = io.read_image(tmp_path / "a.nii")
    assert_array_equal(image.data, stored[..., 0].T * 0.5 - 10)
    lps = (affine @ [1, 2, 3, 1])[:3] * [-1, -1, 1]
    assert_allclose(image.geometry.to_physical([3, 2, 1]), lps, atol=1e-5)


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.mha"])
@pytest.mark.parametrize("times", [1, 2])
def test_time_points_are_channels(tmp_path, name, times):
    data = np.random.default_rng(0).random((times, 3, 4, 5))
    sitk.WriteImage(sitk.GetImageFromArray(data, False), tmp_path / name)
    image = io.read_image(tmp_path / name)
    assert image.geometry == io.Geometry((3, 4, 5))
    assert_array_equal(image.data, data.squeeze())


def test_nan_survives_nifti(tmp_path):
    io.write_image(io.Image(torch.tensor([[1, torch.nan], [2, 3]])), tmp_path / "a.nii")
    assert io.read_image(tmp_path / "a.nii").data.isnan().sum() == 1


@pytest.fixture(autouse=True)
def _the_locale_is_kept():
    before = locale.setlocale(locale.LC_ALL)
    yield
    assert locale.setlocale(locale.LC_ALL) == before


def write_series(folder, uid="1.2.3", step=(0, 0, 2.5)):
    """File names run against the slices' order."""
    writer, language = sitk.ImageFileWriter(), locale.setlocale(locale.LC_ALL)
    writer.KeepOriginalImageUIDOn()
    for k in range(5):
        image = sitk.GetImageFromArray(VOLUME.data[k].numpy())
        image.SetSpacing((0.5, 0.75))
        position = "\\".join(map(str, np.add((1, 2, 3), np.multiply(k, step))))
        tags = {"0008|0060": "CT", "0020|000e": uid, "0020|0032": position}
        for tag, value in (tags | {"0020|0037": "0\\1\\0\\-1\\0\\0"}).items():
            image.SetMetaData(tag, value)
        writer.SetFileName(str(folder / f"{uid}-{9 - k}.dcm"))
        writer.Execute(image)
    locale.setlocale(locale.LC_ALL, language)  # ITK's DICOM writer leaves it at C.


@pytest.mark.parametrize("step", [(0, 0, 2.5), (0, 0.5, 2.5)], ids=["upright", "tilted"])
def test_a_dicom_series(tmp_path, step):
    (folder := tmp_path / "Schädel").mkdir()
    write_series(folder, step=step)
    image = io.read_image(folder)
    assert torch.equal(image.data, VOLUME.data[:5])
    expected = np.add((1 - 3 * 0.75, 2 + 4 * 0.5, 3), np.multiply(2, step))
    assert_allclose(image.geometry.to_physical([2, 3, 4]), expected)


def test_faulty_dicom_folders(tmp_path):
    with pytest.raises(ValueError, match="no DICOM series"):
        io.read_image(tmp_path)
    write_series(tmp_path)
    write_series(tmp_path, "1.2.4")
    with pytest.raises(ValueError, match=r"choose one .* 1\.2\.3 \(5 CT\), 1\.2\.4"):
        io.read_image(tmp_path)
    (tmp_path / "1.2.3-7.dcm").unlink()
    assert io.read_image(tmp_path, "1.2.4").shape[0] == 5
    with pytest.raises(ValueError, match="one is missing"):
        io.read_image(tmp_path, "1.2.3")
    os.truncate(tmp_path / "1.2.4-5.dcm", 1500)
    with pytest.raises(ValueError, match="truncated"):
        io.read_image(tmp_path, "1.2.4")


@pytest.mark.parametrize(
    "name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.tif", "a.png", "a.jpg"]
)
@pytest.mark.parametrize("share", [0.01, 0.6, 0.98])
def test_truncated_files(tmp_path, name, share, capfd):
    path = tmp_path / name
    io.write_image(PICTURE if name in ("a.png", "a.jpg") else VOLUME, path)
    os.truncate(path, int(path.stat().st_size * share))
    with pytest.raises(ValueError, match=f"{name}.*truncated"):
        io.read_image(path)
    assert capfd.readouterr() == ("", "")


def test_a_header_that_claims_too_much(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000, 30000, 30000))
    header.set_sform(np.eye(4))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(100))
    text = "NRRD0004\ntype: short\ndimension: 3\nsizes: 9000 9000 9000\nendian: big\nencoding: raw"
    (tmp_path / "a.nrrd").write_text(text + "\n\n0000")
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="over the size limit of 4,096"):
            io.read_image(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.xyz", "must end in"), ("a.png", "cannot hold int16"), ("no/a.nii", "does not exist")],
)
def test_what_cannot_be_written(tmp_path, name, message):
    with pytest.raises((ValueError, OSError), match=message):
        io.write_image(VOLUME, tmp_path / name)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.tif"])
def test_a_full_disk_leaves_the_old_file(tmp_path, name):
    resource = pytest.importorskip("resource")
    (tmp_path / name).write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="cannot write"):  # noqa: PT012
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (10000, limits[1]))
            io.write_image(VOLUME, tmp_path / name)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_integers_are_rounded_and_clamped():
    step = io.Image(torch.tensor([[0, 0, 0, 255, 255, 255]] * 2, dtype=torch.uint8))
    finer = step.geometry.resized((2, 18))
    exact = io.resample(io.Image(step.data.float()), finer, None, 3).data
    assert exact.max() > 260
    assert torch.equal(io.resample(step, finer, None, 3).data, exact.round().clamp(0, 255).byte())
    with pytest.raises(ValueError, match="fill must be a whole number from 0 to 255"):
        io.resample(step, finer, fill=-1)


def test_antialiasing():
    stripes = io.Image((torch.arange(90.0) % 2).expand(6, 90))
    coarse = stripes.geometry.resized((6, 30))
    assert io.resample(stripes, coarse).data.std() > 0.4
    assert io.resample(stripes, coarse, antialias=True).data[:, 1:-1].std() < 0.01
