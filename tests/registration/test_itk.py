"""SimpleITK reproduces our warps from our files, and we reproduce its."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from interpol import io
from interpol.registration import Registration, register
from tests.registration.scenes import FIXED, MOVING, oblique, oblique_pair, smooth_field, texture

sitk = pytest.importorskip("SimpleITK")
pytest.importorskip("nibabel")

CENTRE = (10.0, -20.0, 30.0)


def through_file(image, path):
    io.write_image(image, path)
    return sitk.ReadImage(path)


def their_transform(path):
    if path.suffix in (".tfm", ".mat", ".h5"):
        return sitk.ReadTransform(path)
    return sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64))


def assert_same(ours, theirs, atol=1e-4):
    """Rounding may put a point on either side of the image's edge."""
    expected = sitk.GetArrayFromImage(theirs)
    assert (expected != 0).mean() > 0.5
    assert (np.abs(ours.data.numpy() - expected) > atol).mean() < 5e-4


@pytest.fixture(scope="module")
def registered():
    torch.manual_seed(0)
    fixed, moving, truth = oblique_pair()
    return fixed, moving, truth, register(fixed, moving, iterations=15)


def test_an_oblique_anisotropic_pair_is_aligned(registered):
    *_, truth, result = registered
    points = CENTRE + np.random.default_rng(0).uniform(-10, 10, (200, 3))
    assert np.linalg.norm(truth.to_moving(points) - points, axis=1).mean() > 2
    assert np.linalg.norm(result.to_moving(points) - truth.to_moving(points), axis=1).mean() < 0.15
    assert_allclose(result.to_fixed(result.to_moving(points)), points, atol=1e-5)


@pytest.mark.parametrize("name", ["t.nii.gz", "t.nrrd", "t.mha", "t.h5", "t.tfm", "t.mat"])
def test_simpleitk_reproduces_our_warp(registered, tmp_path, name):
    fixed, moving, _, result = registered
    if name in ("t.tfm", "t.mat"):
        result = Registration(io.Transform(result.transform.matrix), fixed, moving)
    result.save(tmp_path / name)
    images = through_file(moving, tmp_path / "m.nii"), through_file(fixed, tmp_path / "f.nii")
    assert_same(result.warp(moving), sitk.Resample(*images, their_transform(tmp_path / name)))
    loaded = Registration.load(tmp_path / name, fixed, moving)
    assert_allclose(loaded.displacement, result.displacement, atol=1e-4)


def affine():
    return sitk.AffineTransform([1.1, 0.1, 0, -0.1, 0.9, 0.1, 0, -0.1, 1], (1, -2, 0.5), CENTRE)


def field():
    """Smaller than the fixed image, so that its edge matters."""
    vectors = sitk.GetImageFromArray(smooth_field((9, 10, 11), 3, torch.float64).numpy(), True)
    vectors.SetSpacing((2.5, 3.1, 3.3))
    vectors.SetOrigin((0, -36, 15))
    vectors.SetDirection(sitk.Euler3DTransform(CENTRE, 0.1, 0.1, 0.2).GetMatrix())
    return sitk.DisplacementFieldTransform(vectors)


def bspline():
    transform = sitk.BSplineTransformInitializer(field().GetDisplacementField(), (2, 3, 2))
    transform.SetParameters((2 * torch.randn(transform.GetNumberOfParameters())).tolist())
    return transform


def composite():
    return sitk.CompositeTransform([affine(), field(), affine().GetInverse(), bspline(), affine()])


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (affine, "t.mat"),
        (lambda: sitk.Euler3DTransform(CENTRE, 0.1, 0.2, -0.3, (1, 2, 3)), "t.txt"),
        (field, "t.nii.gz"),
        (field, "t.h5"),
        (bspline, "t.tfm"),
        (composite, "t.h5"),
    ],
)
def test_we_reproduce_simpleitk(tmp_path, make, name):
    transform, path = make(), tmp_path / name
    if name == "t.nii.gz":
        sitk.WriteImage(transform.GetDisplacementField(), path)
    else:
        sitk.WriteTransform(transform, path)
    moving = through_file(io.Image(texture(*MOVING.shape), MOVING), tmp_path / "m.nrrd")
    fixed = through_file(io.Image(torch.zeros(FIXED.shape), FIXED), tmp_path / "f.nrrd")
    ours, image = io.read_transform(path), io.read_image(tmp_path / "m.nrrd")
    for order, theirs in (0, sitk.sitkNearestNeighbor), (1, sitk.sitkLinear), (3, sitk.sitkBSpline):
        expected = sitk.Resample(moving, fixed, transform, theirs)
        assert_same(
            io.resample(image, io.read_geometry(tmp_path / "f.nrrd"), ours, order), expected
        )
    points = CENTRE + np.random.default_rng(0).uniform(-5, 5, (20, 3))
    moved = [transform.TransformPoint(point) for point in points]
    assert_allclose(ours.to_moving(points), moved, atol=1e-4)
    assert_allclose(ours.to_fixed(moved), points, atol=1e-3)


@pytest.mark.parametrize("make", [field, bspline])
def test_a_composite_file_survives_us(tmp_path, make):
    transform = sitk.CompositeTransform([affine(), make()])
    sitk.WriteTransform(transform, tmp_path / "a.h5")
    io.write_transform(io.read_transform(tmp_path / "a.h5"), tmp_path / "b.h5")
    again = sitk.ReadTransform(tmp_path / "b.h5")
    assert_allclose(again.TransformPoint(CENTRE), transform.TransformPoint(CENTRE))


def test_a_field_is_in_millimetres_with_x_first(tmp_path):
    vectors = sitk.GetImageFromArray(np.tile([2.0, 0.0], (4, 5, 1)), True)
    vectors.SetSpacing((2, 2))
    sitk.WriteImage(vectors, tmp_path / "t.nii")
    geometry = io.read_geometry(tmp_path / "t.nii")
    result = Registration.load(tmp_path / "t.nii", geometry, geometry)
    assert_allclose(result.displacement, np.tile([0, 1], (4, 5, 1)))


@pytest.mark.parametrize("shape", [(1, 6, 7), (6, 1, 7), (6, 7, 1)])
@pytest.mark.parametrize("name", ["t.nii.gz", "t.nrrd", "t.mha", "t.h5"])
def test_the_field_of_a_single_slice(tmp_path, shape, name):
    geometry = oblique(shape, (1, 2, 3), (0.1, 0.2, 0.3))
    vectors = io.Image(torch.rand(3, *shape), geometry)
    if (shape[0], name) == (1, "t.nii.gz"):
        with pytest.raises(ValueError, match=r"use \.nrrd"):
            io.write_transform(io.Transform(None, vectors), tmp_path / name)
        return
    io.write_transform(io.Transform(None, vectors), tmp_path / name)
    read = io.read_transform(tmp_path / name).fields[0]
    assert read.geometry == geometry
    assert_allclose(read.data, vectors.data, atol=1e-5)


@pytest.mark.parametrize("name", ["t.tfm", "t.mat", "t.h5"])
def test_truncated_transforms(tmp_path, name, capfd):
    path = tmp_path / name
    sitk.WriteTransform(affine(), path)
    whole = path.read_bytes()
    for size in range(1, len(whole), len(whole) // 40):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=name):
            io.read_transform(path)
    assert name == "t.h5" or capfd.readouterr() == ("", "")  # HDF5 prints its own complaints.
