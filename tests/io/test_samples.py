"""The sample files that nibabel, pydicom and scikit-image ship, read from those packages."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from interpol import io

nibabel = pytest.importorskip("nibabel")
pydicom = pytest.importorskip("pydicom")
skimage = pytest.importorskip("skimage")
sitk = pytest.importorskip("SimpleITK")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NIBABEL = Path(nibabel.__file__).parent / "tests/data"
PYDICOM = Path(pydicom.__file__).parent / "data/test_files"
SKIMAGE = Path(skimage.__file__).parent / "data"


def each(folder, *patterns):
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern))
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


@each(NIBABEL, "*.nii", "*.nii.gz", "*.mgz")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_nibabels(path):
    if path.name.endswith(".dconn.nii"):
        with pytest.raises(ValueError, match="CIFTI"):
            io.read_image(path)
        return
    image, theirs = io.read_image(path), nibabel.load(path)
    assert_allclose(image.data, theirs.get_fdata().T, 1e-6)
    assert_allclose(image.geometry.matrix[:, [2, 1, 0, 3]] * [[-1], [-1], [1], [1]], theirs.affine)


@each(SKIMAGE, "*.png", "*.jpg", "*.tif")
def test_scikit_images(path):
    image = io.read_image(path).in_colour()
    if path.suffix == ".tif":
        expected = pytest.importorskip("tifffile").imread(path)
        values = image.data.movedim(0, 1) if image.axes else image.data
    else:
        expected = pytest.importorskip("imagecodecs").imread(path)
        values = image.data.movedim(0, -1) if image.axes else image.data
    assert_allclose(values, expected, atol=3 * (path.suffix == ".jpg"))


@each(PYDICOM, "*.dcm")
def test_pydicoms(path):
    """Compressions that pydicom decodes only with further plugins are compared with ITK."""
    try:
        dataset = pydicom.dcmread(path)
        expected = dataset.pixel_array
    except Exception:
        expected = None
    if expected is None and re.search("jpe?g(?!.*delimiter)|jls|j2k", path.name.lower()):
        expected = sitk.GetArrayFromImage(sitk.ReadImage(path))
    if expected is None:
        with pytest.raises(ValueError, match=r"truncated|no image"):
            io.read_image(path)
        return
    image = io.read_image(path)
    values = image.data.movedim(len(image.axes) - 1, -1) if "colour" in image.axes else image.data
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        expected = pydicom.pixels.apply_color_lut(expected, dataset) >> 8
    slope = float(dataset.get("DoseGridScaling", dataset.get("RescaleSlope", 1)))
    expected = expected * slope + float(dataset.get("RescaleIntercept", 0))
    assert_allclose(np.squeeze(values.numpy()), expected.squeeze(), 1e-6)


def test_pydicoms_dose_and_series():
    assert float(io.read_image(PYDICOM / "rtdose.dcm").data.max()) == pytest.approx(1.254)
    folder = PYDICOM / "dicomdirtests/98892001/CT5N"
    theirs = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    image = io.read_image(folder)
    assert_array_equal(image.data, sitk.GetArrayFromImage(theirs))
    assert_allclose(
        image.geometry.to_physical([4, 3, 2]), theirs.TransformIndexToPhysicalPoint((2, 3, 4))
    )
