"""SimpleITK reproduces our warps from our files, and we reproduce its."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from interpol import io
from interpol.registration import Registration, register
from tests.registration.scenes import FIXED, MOVING, oblique, oblique_pair, smooth_field, texture

sitk = pytest.importorskip("SimpleITK")
h5py = pytest.importorskip("h5py")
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
    # The digits of a text's last number may end anywhere.
    for size in range(1, len(whole) - 2, len(whole) // 40):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=name):
            io.read_transform(path)
    assert capfd.readouterr() == ("", "")


def entry(name, parameters, fixed=(), ndim=3):
    words = (" ".join(map(str, values)) for values in (parameters, fixed))
    return "Transform: {}_double_{n}_{n}\nParameters: {}\nFixedParameters: {}\n".format(
        name, *words, n=ndim
    )


def read_text(folder, *entries):
    (folder / "t.tfm").write_text("#Insight Transform File V1.0\n" + "".join(entries).rstrip())
    return io.read_transform(folder / "t.tfm")


TURN, SHIFT = [0.1, 0.2, -0.3], [1, 2, 3]
ROWS = [0.6, -0.8, 0, 0.8, 0.6, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("name", "parameters", "fixed"),
    [
        *(
            (f"{name}Transform", ROWS + SHIFT, CENTRE)
            for name in ("Affine", "ScalableAffine", "FixedCenterOfRotationAffine")
        ),
        ("MatrixOffsetTransformBase", ROWS + SHIFT, CENTRE),
        ("CenteredAffineTransform", [*ROWS, *CENTRE, *SHIFT], CENTRE),
        ("IdentityTransform", [], []),
        ("TranslationTransform", SHIFT, []),
        ("ScaleTransform", SHIFT, CENTRE),
        ("ScaleLogarithmicTransform", TURN, CENTRE),
        ("VersorTransform", TURN, CENTRE),
        ("VersorRigid3DTransform", TURN + SHIFT, CENTRE),
        ("Euler3DTransform", TURN + SHIFT, [*CENTRE, 1]),
        ("CenteredEuler3DTransform", [*TURN, *CENTRE, *SHIFT], CENTRE),
        ("QuaternionRigidTransform", [0, 0.6, 0, 0.8, *SHIFT], CENTRE),
        ("Similarity3DTransform", [*TURN, *SHIFT, 2], CENTRE),
        ("ScaleVersor3DTransform", TURN + SHIFT * 2, CENTRE),
        ("ScaleSkewVersor3DTransform", TURN + SHIFT * 2 + TURN * 2, CENTRE),
        ("ComposeScaleSkewVersor3DTransform", TURN + SHIFT * 2 + TURN, CENTRE),
        ("Rigid2DTransform", TURN, [4, 5]),
        ("Euler2DTransform", TURN, [4, 5]),
        ("Similarity2DTransform", [2, *TURN], [4, 5]),
        ("CenteredRigid2DTransform", [*TURN, 4, 5], []),
        ("CenteredSimilarity2DTransform", [2, *TURN, 4, 5], []),
    ],
)
def test_every_linear_class(tmp_path, name, parameters, fixed):
    ndim = 2 if "2D" in name else 3
    ours, point = read_text(tmp_path, entry(name, parameters, fixed, ndim)), [3.0, -5, 7][:ndim]
    # Alone, some of these classes are more than SimpleITK can wrap.
    head = f"Transform: CompositeTransform_double_{ndim}_{ndim}\n"
    (tmp_path / "c.tfm").write_text(head + entry(name, parameters, fixed, ndim))
    theirs = sitk.ReadTransform(tmp_path / "c.tfm")
    assert_allclose(ours.to_moving(point), theirs.TransformPoint(point), atol=1e-12)
    sitk.WriteTransform(theirs, tmp_path / "t.h5")
    assert_allclose(io.read_transform(tmp_path / "t.h5").matrix, ours.matrix, atol=1e-12)


def test_classes_that_itk_has_dropped(tmp_path):
    rigid = read_text(tmp_path, entry("Rigid3DTransform", ROWS + SHIFT, [0, 0, 0]))
    assert_allclose(rigid.to_moving([5, 0, 0]), [4, 6, 3])
    # The spline's displacement is added to its bulk transform, which follows it.
    spline = entry("BSplineDeformableTransform", [1] * 16 + [2] * 16, [4, 4, -3, -3, 3, 3], 2)
    both = read_text(tmp_path, spline, entry("ScaleTransform", [2, 3], [0, 0], 2))
    assert_allclose(both.to_moving([1, 1]), [3, 5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (entry("AffineTransform", np.eye(4).ravel(), CENTRE), "has 12 parameters.* gives 16"),
        (entry("Euler3DTransform", TURN, CENTRE), "has 6 parameters"),
        (entry("Euler3DTransform", ["nan"] * 6, CENTRE), "NaN"),
        (entry("TranslationTransform", ["1,5", 2, 3]), "expected a number, got '1,5'"),
        (entry("ThinPlateSplineKernelTransform", SHIFT, SHIFT), "is not a 2-d or 3-d linear"),
        (entry("TranslationTransform", SHIFT) * 2, "2 transforms, one for each volume"),
    ],
    ids=range(6),
)
def test_bad_text(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_text(tmp_path, text)


def test_a_list_in_each_container(tmp_path):
    shifts = [io.Transform([[1, 0, i / 3], [0, 1, 0]]) for i in range(11)]
    io.write_transforms(shifts, tmp_path / "all.tfm")
    (folder := tmp_path / "each").mkdir()
    with h5py.File(tmp_path / "all.h5", "w") as joined:
        for i, shift in enumerate(shifts):
            io.write_transform(shift, folder / f"{i}.mat")
            io.write_transform(shift, tmp_path / "one.h5")
            with h5py.File(tmp_path / "one.h5") as one:
                one.copy("TransformGroup/0", joined, f"TransformGroup/{i}")
    parts = [(folder / f"{i}.mat").read_bytes() for i in range(11)]
    (tmp_path / "all.mat").write_bytes(b"".join(parts))
    for name in "all.tfm", "all.h5", "all.mat", "each":
        found = io.read_transforms(tmp_path / name)
        assert [one.matrix[0, 2] for one in found] == [i / 3 for i in range(11)]
    nitransforms = pytest.importorskip("nitransforms.io.itk")
    io.write_transforms([io.Transform(np.eye(4)).between(FIXED, MOVING)] * 3, tmp_path / "all.txt")
    assert nitransforms.ITKLinearTransformArray.from_filename(tmp_path / "all.txt")["nxforms"] == 3


def test_a_field_over_the_size_limit(tmp_path):
    zeros = io.Transform(None, io.Image(torch.zeros(3, 40, 40, 40), io.Geometry((40, 40, 40))))
    io.write_transform(zeros, tmp_path / "t.h5")
    with pytest.raises(ValueError, match=r"t\.h5: it would take 1\.5 MiB"):
        io.read_transform(tmp_path / "t.h5", 100_000)


FAR = CENTRE + np.random.default_rng(0).uniform(-30, 30, (300, 3)) * [[[1]], [[9]]]


@pytest.mark.parametrize("name", ["t.nii.gz", "t.nii", "t.nrrd", "t.mha", "t.h5"])
@pytest.mark.parametrize("kind", ["linear", "field", "composite"])
def test_a_saved_transform_is_the_same_map_everywhere(tmp_path, name, kind):
    sitk.WriteTransform(composite(), tmp_path / "a.h5")
    transform = io.read_transform(tmp_path / "a.h5")
    if kind != "composite":
        own = io.Image(smooth_field(FIXED.shape).movedim(-1, 0), FIXED)
        transform = io.Transform(transform.matrix, *[own] * (kind == "field"))
    io.write_transform(transform.between(FIXED, MOVING), tmp_path / name)
    loaded = io.read_transform(tmp_path / name)
    assert_allclose(loaded.to_moving(FAR), transform.to_moving(FAR), atol=1e-4)
    assert name == "t.h5" or (loaded.fixed, loaded.moving) == (FIXED, MOVING)
    voxel = FIXED.to_physical([11, 12, 9])
    theirs = their_transform(tmp_path / name).TransformPoint(voxel)
    assert_allclose(theirs, transform.to_moving(voxel), atol=1e-4)


def test_a_field_that_another_program_has_changed(tmp_path):
    io.write_transform(
        io.Transform([[1, 0, 2], [0, 1, 0]]), tmp_path / "t.nrrd", io.Geometry((4, 4))
    )
    image = sitk.ReadImage(tmp_path / "t.nrrd")
    image.SetOrigin((50, 50))
    sitk.WriteImage(image, tmp_path / "moved.nrrd")
    assert io.read_transform(tmp_path / "moved.nrrd").to_moving([[1, 1], [51, 51]]).tolist() == [
        [1, 1],
        [53, 51],
    ]
    image.SetOrigin((0, 0))
    image[1, 1] = 0, 1
    sitk.WriteImage(image, tmp_path / "edited.nrrd")
    assert io.read_transform(tmp_path / "edited.nrrd").to_moving([[1, 1], [9, 9]]).tolist() == [
        [1, 2],
        [9, 9],
    ]
