"""The transform files of elastix, FSL, AFNI and FreeSurfer."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from interpol import io
from tests.io import elastix_cases
from tests.io.elastix_cases import CASES
from tests.registration.scenes import FIXED, MOVING

nibabel = pytest.importorskip("nibabel")
for module in "SimpleITK", "charset_normalizer", "nitransforms":
    pytest.importorskip(module)

ANSWERS = json.loads(elastix_cases.ANSWERS.read_text())
POINTS = elastix_cases.points(3)
FLIP = np.diag([-1, -1, 1, 1])
MATRIX = np.array([[1.1, 0.1, 0, 2], [-0.1, 0.9, 0.2, -3], [0, -0.1, 1, 1], [0, 0, 0, 1]])


def apply(matrix, points):
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def rows(matrix):
    return "".join(" ".join(f"{x:.10f}" for x in row) + "  \n" for row in matrix)


def read(folder, name, text, **images):
    (folder / name).write_text(text)
    return io.read_transform(folder / name, **images)


@pytest.mark.parametrize("name", CASES)
def test_elastix_moves_points_as_transformix_does(tmp_path, name):
    transform = io.read_transform(elastix_cases.write(CASES[name], tmp_path))
    points = elastix_cases.points(transform.ndim)
    assert_allclose(transform.to_moving(points), ANSWERS[name], atol=2e-6)
    assert_allclose(
        transform.fixed.to_physical([0] * transform.ndim), [-4, -9, -6][: transform.ndim]
    )
    assert_allclose(transform.fixed.matrix[:2, -2], [1.2, 0.9])


@pytest.mark.parametrize("order", [1, 2, 3])
def test_splines_of_each_order_are_undone_and_saved(tmp_path, order):
    transform = io.read_transform(elastix_cases.write(CASES[f"spline-{order}-2d"], tmp_path))
    points = elastix_cases.points(2) / 3
    assert_allclose(transform.to_fixed(transform.to_moving(points)), points, atol=2e-3)
    io.write_transform(transform, tmp_path / "a.h5")
    assert_allclose(
        io.read_transform(tmp_path / "a.h5").to_moving(points), transform.to_moving(points)
    )


def test_an_elastix_chain_that_has_moved(tmp_path):
    (first := tmp_path / "run").mkdir()
    name = elastix_cases.write(CASES["chain-3d"], first).name
    moved = first.rename(tmp_path / "moved") / name
    moved.write_text(
        moved.read_text().replace(f"{first}/", "C:\\my data\\").replace("ersFile", "erFile")
    )
    assert_allclose(io.read_transform(moved).to_moving(POINTS), ANSWERS["chain-3d"], atol=2e-6)
    # Another run has taken the old folder's name.
    first.mkdir()
    elastix_cases.write(CASES["translation-3d"], first)
    with pytest.raises(ValueError, match="they differ"):
        io.read_transform(moved)
    shutil.rmtree(first)
    moved.with_name("TransformParameters.0.txt").unlink()
    with pytest.raises(ValueError, match=r"needs .*TransformParameters\.0\.txt"):
        io.read_transform(moved)


def test_elastix_in_toml_and_with_itks_parameters(tmp_path):
    keys = CASES["euler-zyx-3d"][0] | {"ComputeZYX": True}
    text = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    assert_allclose(
        read(tmp_path, "a.toml", text).to_moving(POINTS), ANSWERS["euler-zyx-3d"], atol=2e-6
    )
    text = """(ITKTransformParameters 1 2)\n(ITKTransformFixedParameters)\n(FixedImageDimension 2)
    (ITKTransformType "TranslationTransform_double_2_2")\n(Transform "TranslationTransform")"""
    assert read(tmp_path, "a.txt", text).to_moving([3, 3]).tolist() == [4, 5]


def test_elastix_with_binary_parameters(tmp_path):
    keys = CASES["spline-3-3d"][0]
    np.array(keys["TransformParameters"]).tofile(tmp_path / "a.dat")
    binary = {"TransformParameters": "a.dat", "UseBinaryFormatForTransformationParameters": "true"}
    transform = io.read_transform(elastix_cases.write([keys | binary], tmp_path))
    assert_allclose(transform.to_moving(POINTS), ANSWERS["spline-3-3d"], atol=2e-6)


def test_elastix_without_direction_cosines(tmp_path):
    keys = CASES["translation-3d"][0] | {"UseDirectionCosines": "false"}
    path = elastix_cases.write([keys], tmp_path)
    with pytest.raises(ValueError, match="geometry of the moving image"):
        io.read_transform(path)
    transform, index = io.read_transform(path, moving=MOVING), np.array([1, 2, 3])
    plain = np.add(keys["Origin"], index * keys["Spacing"]) + keys["TransformParameters"]
    found = MOVING.to_voxels(transform.to_moving(transform.fixed.to_physical(index[::-1])))
    assert_allclose(found, (plain - MOVING.origin)[::-1] / MOVING.spacing)


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([CASES["affine-2d"][0] | {"TransformParameters": [1, 0, 0]}], "has 6 parameters"),
        ([CASES["spline-3-2d"][0] | {"GridSize": [7, 7]}], "has 98 parameters"),
        (
            [CASES["affine-2d"][0] | {"Transform": "SplineKernelTransform"}],
            "SplineKernel.* not read",
        ),
        ([CASES["spline-3-2d"][0] | {"HowToCombineTransforms": "Add"}] * 2, "two B-splines"),
        ([{"Transform": "EulerTransform", "Metric": "AdvancedMeanSquares"}], "that elastix wrote"),
        (
            [
                CASES["affine-2d"][0]
                | {"InitialTransformParametersFileName": "TransformParameters.0.txt"}
            ],
            "loop",
        ),
    ],
)
def test_what_elastix_files_are_refused(tmp_path, stages, message):
    with pytest.raises(ValueError, match=message):
        io.read_transform(elastix_cases.write(stages, tmp_path))


def to_fsl(geometry, points):
    """FSL's definition: scaled voxels, with x reversed if the NIfTI's determinant is positive."""
    index = geometry.to_voxels(points)[..., ::-1].copy()
    if np.linalg.det(geometry.direction[:, ::-1]) > 0:
        index[..., 0] = geometry.shape[2] - 1 - index[..., 0]
    return index * geometry.spacing[::-1]


# One of the two is left-handed.
both_ways = pytest.mark.parametrize(("fixed", "moving"), [(FIXED, MOVING), (MOVING, FIXED)])


@both_ways
def test_a_flirt_matrix_takes_moving_to_fixed(tmp_path, fixed, moving):
    found = read(tmp_path, "a.mat", rows(MATRIX), fixed=fixed, moving=moving).to_moving(POINTS)
    assert_allclose(apply(MATRIX, to_fsl(moving, found)), to_fsl(fixed, POINTS), atol=1e-8)
    digits = "\n".join(" ".join(map(float.hex, row)) for row in MATRIX.tolist())
    with pytest.warns(UserWarning, match="taken to be FLIRT's"):
        again = read(tmp_path, "a.txt", digits, fixed=fixed, moving=moving)
    assert_allclose(again.to_moving(POINTS), found)
    with pytest.raises(ValueError, match="an image is in micron"):
        io.read_transform(tmp_path / "a.mat", fixed=fixed, moving=moving.tagged(None, "micron"))


def save_nifti(path, values, geometry, intent=0, name=""):
    nifti = nibabel.Nifti1Image(values.astype("f4"), FLIP @ geometry.matrix[:, [2, 1, 0, 3]])
    nifti.header["intent_code"], nifti.header["intent_name"] = intent, name
    nifti.to_filename(path)
    return path


@both_ways
@pytest.mark.parametrize("relative", [True, False])
def test_an_fsl_field(tmp_path, fixed, moving, relative):
    points = fixed.to_physical(np.moveaxis(np.indices(fixed.shape), 0, -1)).swapaxes(0, 2)
    own = to_fsl(fixed, points)
    target = apply(MATRIX, own) + np.sin(own / 7)
    path = save_nifti(tmp_path / "a.nii.gz", target - relative * own, fixed, 2006)
    found = io.read_transform(path, moving=moving).to_moving(points)
    assert_allclose(to_fsl(moving, found), target, atol=1e-4)
    with pytest.raises(ValueError, match="FSL field needs the geometry of the moving image"):
        io.read_transform(path)


@pytest.mark.parametrize(
    ("shape", "intent", "name", "message"),
    [
        ((3,), 2007, "", "FNIRT's coefficients"),
        ((3,), 2018, "", "topup"),
        ((3,), 0, "", "if FSL wrote it"),
        ((1, 3), 1007, "Mapping", "SPM"),
        ((1, 3), 1007, "NREG_TRANS", "NiftyReg"),
    ],
)
def test_fields_that_only_look_like_itks(tmp_path, shape, intent, name, message):
    path = save_nifti(tmp_path / "a.nii", np.ones((4, 5, 6, *shape)), FIXED, intent, name)
    with pytest.raises(ValueError, match=message):
        io.read_transform(path, fixed=FIXED, moving=MOVING)


def test_afni_matrices(tmp_path):
    upright = io.Geometry((4, 5, 6), 2, (1, 2, 3))
    images = {"fixed": upright, "moving": upright}
    line = rows([MATRIX[:3].ravel()])
    for text in "# 3dAllineate matrices (DICOM-to-DICOM, row-by-row):\n" + line, rows(MATRIX[:3]):
        assert_allclose(read(tmp_path, "a.aff12.1D", text, **images).matrix, MATRIX)
    with pytest.warns(UserWarning, match="fixed image was not given"):
        io.read_transform(tmp_path / "a.aff12.1D", moving=upright)
    (tmp_path / "a.1D").write_text(rows([np.eye(4)[:3].ravel()]) + line)
    first, second = io.read_transforms(tmp_path / "a.1D", moving=upright)
    assert_allclose([first.matrix, second.matrix], [np.eye(4), MATRIX])
    # AFNI takes an oblique image to be upright, with the same first voxel.
    turn = np.array([[0.96, -0.28, 0], [0.28, 0.96, 0], [0, 0, 1]])
    tilted = io.Geometry((4, 5, 6), 2, (1, 2, 3), turn[:, ::-1])
    found = read(tmp_path, "a.1D", line, fixed=tilted, moving=upright)
    expected = apply(MATRIX, upright.to_physical([1, 2, 3]))
    assert_allclose(found.to_moving(tilted.to_physical([1, 2, 3])), expected)


def volume_info(geometry):
    """FreeSurfer's description: unit axes in RAS, and the position of voxel size / 2."""
    axes = (FLIP[:3, :3] @ geometry.direction[:, ::-1]).T
    centre = FLIP[:3, :3] @ geometry.to_physical(np.divide(geometry.shape, 2))
    text = "valid = 1  # volume info valid\nfilename = /my data/a = b.mgz\n"
    text += "volume = {} {} {}\n".format(*geometry.shape[::-1])
    parts = zip(
        ["voxelsize", "xras", "yras", "zras", "cras"],
        [geometry.spacing[::-1], *axes, centre],
        strict=True,
    )
    return text + "".join(f"{name:6} = {rows([values])}" for name, values in parts)


def lta(kind, matrix):
    return (
        f"# transform file\ntype      = {kind} # LINEAR\nnxforms   = 1\nmean      = 0 0 0\n"
        f"sigma     = 1.0\n1 4 4\n{rows(matrix)}src volume info\n{volume_info(MOVING)}"
        f"dst volume info\n{volume_info(FIXED)}subject bert\nfscale 0.1\n"
    )


XFM = "MNI Transform File\n% avi2talxfm\n\nTransform_Type = Linear;\nLinear_Transform =\n"
XFM += f"{rows(MATRIX[:3])};"


def test_freesurfers_files_take_moving_to_fixed(tmp_path):
    for name, text in ("talairach.xfm", XFM), ("a.lta", lta(1, MATRIX)):
        transform = read(tmp_path, name, text)
        assert_allclose(transform.to_moving(apply(FLIP @ MATRIX @ FLIP, POINTS)), POINTS, atol=1e-5)
    assert (transform.fixed, transform.moving) == (FIXED, MOVING)
    found = read(tmp_path, "a.lta", lta(0, MATRIX)).to_moving(POINTS)
    voxels = apply(MATRIX, MOVING.to_voxels(found)[:, ::-1])
    assert_allclose(voxels, FIXED.to_voxels(POINTS)[:, ::-1], atol=1e-4)


def test_register_dat(tmp_path):
    def to_tkregister(geometry, points):
        header = nibabel.freesurfer.mghformat.MGHHeader()
        header.set_data_shape(geometry.shape[::-1])
        header.set_zooms(geometry.spacing[::-1])
        return apply(header.get_vox2ras_tkr(), geometry.to_voxels(points)[:, ::-1])

    text = f"bert\n1.2\n1.4\n0.15\n{rows(MATRIX)}round\n"
    found = read(tmp_path, "register.dat", text, fixed=FIXED, moving=MOVING).to_moving(POINTS)
    expected = apply(MATRIX, to_tkregister(FIXED, POINTS))
    assert_allclose(to_tkregister(MOVING, found), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.mat", rows(MATRIX[:3]), "4 rows of 4"),
        ("a.mat", rows(MATRIX.T), "finite and affine"),
        ("a.mat", rows(MATRIX).replace(".", ","), "expected a number"),
        ("a.mat", "MATLAB 5.0 MAT-file", "MATLAB workspace"),
        ("a.1D", "1 2 3 4 5 6\n", "12 numbers"),
        ("a.1D", "# 3dAllineate parameters:\n" + "1 " * 12, "-1Dmatrix_save"),
        ("a.lta", lta(21, MATRIX), "type = 21"),
        ("a.lta", lta(0, MATRIX).replace("valid = 1", "valid = 0"), "not valid"),
        ("a.lta", lta(1, MATRIX)[:400], "truncated"),
        ("a.xfm", XFM[:-9], "truncated"),
        ("a.txt", "Dear colleague,\n", "not a transform of"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_files(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read(tmp_path, name, text, fixed=FIXED, moving=MOVING)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_files_from_a_text_editor(tmp_path, encoding, end):
    io.write_transform(io.Transform(MATRIX), tmp_path / "a.tfm")
    elastix_cases.write(CASES["affine-3d"], tmp_path)
    for name, text in {"a.mat": rows(MATRIX), "a.lta": lta(1, MATRIX), "a.xfm": XFM}.items():
        (tmp_path / name).write_text(text)
    for path in tmp_path.iterdir():
        expected = io.read_transform(path, fixed=FIXED, moving=MOVING).matrix
        text = path.read_text().replace("my data", "Schädel").replace("a test", "Zoë").rstrip()
        path.write_bytes(text.replace("\n", f" {end}").encode(encoding))
        assert_allclose(io.read_transform(path, fixed=FIXED, moving=MOVING).matrix, expected)
