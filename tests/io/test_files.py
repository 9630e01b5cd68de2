import os
import sys
import threading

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
def test_a_fourth_axis_is_time(tmp_path, name, times):
    data = np.random.default_rng(0).random((times, 3, 4, 5))
    sitk.WriteImage(sitk.GetImageFromArray(data, False), tmp_path / name)
    image = io.read_image(tmp_path / name)
    assert (image.geometry, image.axes) == (io.Geometry((3, 4, 5)), ("time",) * (times > 1))
    assert_array_equal(image.data, data.squeeze())


def test_nan_survives_nifti(tmp_path):
    io.write_image(io.Image(torch.tensor([[1, torch.nan], [2, 3]])), tmp_path / "a.nii")
    assert io.read_image(tmp_path / "a.nii").data.isnan().sum() == 1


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


def nrrd(path, fields, values):
    text = "NRRD0005\ntype: uint8\nencoding: raw\n" + "\n".join(fields) + "\n\n"
    path.write_bytes(text.encode() + values.astype(np.uint8).tobytes())
    return io.read_image(path)


@pytest.mark.parametrize(
    "fields",
    [
        ["spacings: 0.5 2", 'units: "um" "um"'],
        ["space dimension: 2", "space directions: (500,0) (0,2)", 'space units: "nm" "microns"'],
    ],
)
def test_nrrd_units(tmp_path, fields):
    image = nrrd(tmp_path / "a.nrrd", ["dimension: 2", "sizes: 4 3", *fields], np.arange(12))
    assert_allclose(image.geometry.spacing, [2e-3, 5e-4])


def test_nrrd_time(tmp_path):
    fields = ["dimension: 3", "sizes: 4 3 2", "spacings: 1 1 40", 'units: "mm" "mm" "ms"']
    image = nrrd(tmp_path / "a.nrrd", [*fields, "kinds: space space time"], np.arange(24))
    assert (image.axes, image.time_step, image.shape) == (("time",), 0.04, (3, 4))
    with pytest.raises(ValueError, match="time axis must be its last"):
        nrrd(tmp_path / "a.nrrd", [*fields, "kinds: time space space"], np.arange(24))


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(("kind", "name"), [("list", "channel"), ("RGB-color", "colour")])
def test_nrrd_kinds(tmp_path, kind, name, first):
    columns = [(3, kind, "none"), (4, "domain", "(2,0,0)"), (5, "domain", "(0,2,0)")]
    columns = [*columns, (6, "domain", "(0,0,2)")]
    columns = columns if first else columns[1:] + columns[:1]
    sizes, kinds, directions = (" ".join(map(str, row)) for row in zip(*columns, strict=True))
    fields = ["dimension: 4", "space: right-anterior-superior", f"sizes: {sizes}"]
    fields += [f"kinds: {kinds}", f"space directions: {directions}"]
    values = np.arange(360).reshape(3, 6, 5, 4) % 251
    image = nrrd(tmp_path / "a.nrrd", fields, np.moveaxis(values, 0, -1) if first else values)
    assert image.axes == (name,)
    assert_array_equal(image.data, values)
    assert_allclose(image.geometry.to_physical([1, 1, 1]), [-2, -2, 2])


@pytest.mark.parametrize("name", ["a.mha", "a.mhd", "a.nrrd", "a.nhdr"])
@pytest.mark.parametrize("compressed", [False, True])
def test_data_that_is_cut_short(tmp_path, name, compressed, capfd):
    sitk.WriteImage(sitk.GetImageFromArray(VOLUME.data.numpy()), tmp_path / name, compressed)
    assert torch.equal(io.read_image(tmp_path / name).data, VOLUME.data)
    data = max(tmp_path.iterdir(), key=os.path.getsize)
    os.truncate(data, data.stat().st_size - 100)
    with pytest.raises(ValueError, match="truncated"):
        io.read_image(tmp_path / name)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("source", ["LIST\ns1.raw\ns2.raw", "s%d.raw 1 2 1"])
def test_a_metaimage_in_slices(tmp_path, source):
    header = "NDims = 3\nDimSize = 3 2 2\nElementType = MET_UCHAR\nElementDataFile = "
    (tmp_path / "a.mhd").write_text(f"{header}{source}\n")
    for k in 1, 2:
        (tmp_path / f"s{k}.raw").write_bytes(bytes([k] * 6))
    assert io.read_image(tmp_path / "a.mhd").data[:, 1, 2].tolist() == [1, 2]
    (tmp_path / "s2.raw").unlink()
    with pytest.raises(FileNotFoundError, match=r"s2\.raw does not exist"):
        io.read_image(tmp_path / "a.mhd")


def test_another_threads_standard_error_is_untouched(tmp_path, capfd):
    io.write_image(VOLUME, tmp_path / "a.mha")
    done, lines = threading.Event(), []

    def complain():
        while not done.wait(1e-4):
            lines.append(os.write(2, b"Failed to read\n"))

    (thread := threading.Thread(target=complain)).start()
    try:
        while len(lines) < 200:
            io.read_image(tmp_path / "a.mha")
    finally:
        done.set()
        thread.join()
    assert capfd.readouterr().err == "Failed to read\n" * len(lines)


@pytest.mark.parametrize(
    ("name", "module"),
    [("a.nii", "nibabel"), ("a.mha", "SimpleITK"), ("a.tif", "tifffile"), ("a.dcm", "pydicom")],
)
def test_a_missing_library_names_the_extra(tmp_path, monkeypatch, name, module):
    (tmp_path / name).write_text("x")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"needs {module}: .*interpol-engine\[io\]"):
        io.read_image(tmp_path / name)


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.mha", "a.tif", "a.png", "a.jpg"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_header_gives_an_image_or_one_line(tmp_path, name):
    rng, path = np.random.default_rng(0), tmp_path / name
    io.write_image(PICTURE, path)
    intact, causes = path.read_bytes(), []
    for _ in range(60):
        damaged = np.frombuffer(intact, np.uint8).copy()
        damaged[rng.integers(0, 350, 3)] = rng.integers(0, 256, 3)
        path.write_bytes(damaged.tobytes())
        try:
            io.read_image(path, max_bytes=1 << 20)
        except (ValueError, OSError) as error:
            causes.append(str(error))
    assert causes
    assert all(cause.startswith(f"{path}: ") and "\n" not in cause for cause in causes), causes
