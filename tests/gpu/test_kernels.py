"""The CUDA kernels against the TorchScript twin: on the host shim, and on a GPU if there is one."""

import ctypes
import math

import pytest
import torch

from interpol._backends import twin
from interpol._backends.cuda import launcher, points, prefilter, sources
from interpol._backends.structs import TYPES
from interpol._core import codes
from interpol._core.options import FilterOptions, Options
from tests.gpu import shim
from tests.gpu.cases import CALLS, CASES, F32, F64, Case, assert_same, channels_last
from tests.gpu.stand_ins import trusting

TWIN = twin.BACKEND


def check(kernels, primitive, *arguments):
    got = getattr(kernels, primitive)(*arguments)
    assert_same(got, getattr(TWIN, primitive)(*arguments))
    return got


@pytest.fixture
def replanned():
    """For tests that change the limits by which launches are planned."""
    points._prepare.cache_clear()
    yield
    points._prepare.cache_clear()


@pytest.mark.parametrize(("name", "primitive"), CALLS)
def test_points_match_the_twin(kernels, name, primitive):
    got = check(kernels, primitive, *CASES[name].arguments(primitive))
    result = torch.cat([t.flatten() for t in got]) if isinstance(got, tuple) else got
    assert len(result.double().nan_to_num().unique()) > 2


@pytest.mark.parametrize(
    ("name", "primitive"),
    [
        ("trilinear", "gather"),
        ("trilinear", "scatter"),
        ("wide-half-rois", "contract"),
        ("affine", "contract"),
        ("keys-matrix", "contract"),
    ],
)
def test_threads_loop_when_the_grid_is_small(kernels, monkeypatch, replanned, name, primitive):
    monkeypatch.setattr(launcher, "MAX_BLOCKS", 1)
    monkeypatch.setattr(points, "BUSY", 5 * launcher.WARP)
    check(kernels, primitive, *CASES[name].arguments(primitive))


@pytest.mark.parametrize("primitive", ["gather", "scatter", "contract"])
def test_64_bit_offsets(kernels, monkeypatch, replanned, primitive):
    monkeypatch.setattr(points, "index_type", lambda span: "long long")
    check(kernels, primitive, *CASES["trilinear"].arguments(primitive))


def test_a_derivative_beyond_the_degree_is_zero_beside_nan(kernels):
    image, *rest = CASES["slopes-of-displacements"].arguments("gather")
    slopes = check(kernels, "gather", image.fill_(math.nan), *rest)
    valid = rest[0].isfinite().all(-1)
    assert (slopes.movedim(1, -2)[valid][..., 1] == 0).all()


def test_an_absent_tap_is_not_read(kernels):
    image, *rest = CASES["trilinear"].arguments("gather")
    image[..., 1, :] = math.nan
    image[..., 0] = math.inf
    assert check(kernels, "gather", image, *rest).isfinite().any()


def test_a_point_outside_has_no_gradient_under_a_nan_cotangent(kernels):
    image, values, *rest = CASES["trilinear"].arguments("contract")
    slopes, _ = check(kernels, "contract", image, values.fill_(math.nan), *rest)
    assert (slopes == 0).any()


def test_tied_votes_go_to_the_smallest_label(kernels):
    labels, coords, index, o = CASES["labels"].arguments("vote")
    check(kernels, "vote", labels, (2 * coords).round() / 2, index, o)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [t for t in TYPES if not t.is_floating_point], ids=str)
@pytest.mark.parametrize("kernels", ["device"], indirect=True)
def test_every_label_type(kernels, dtype):
    case = Case("vote", (2, 2, 5, 6), [1, 1], [codes.DCT2] * 2, dtype=dtype)
    arguments = case.arguments("vote")
    assert kernels.vote(*arguments).tolist() == TWIN.vote(*arguments).tolist()


def test_a_misaligned_image_takes_narrow_loads(host):
    whole = channels_last(torch.randn(1, 12, 4, 5))
    coords, o = 4 * torch.rand(1, 9, 2), Options(F32, [1, 1], [codes.DFT] * 2, [])
    for first, width in [(4, 4), (2, 2)]:
        check(trusting(host), "gather", whole[:, first : first + 8], coords, None, None, o)
        assert host.launches[-1][0].expression.endswith(f" {width}, 1>>")


def test_the_shim_stops_a_read_beyond_a_tensor(host):
    image, coords, _, _, o = CASES["trilinear"].arguments("gather")
    backend = trusting(host)
    backend.run = lambda name, call, image, *rest: points.run(host, name, call, image[:1], *rest)
    with pytest.raises(shim.ShimError, match="AddressSanitizer"):
        backend.gather(image, coords, None, None, o)


def test_the_shim_stops_a_struct_of_another_size(host):
    shorter = type("UploadParams", (ctypes.Structure,), {"_fields_": []})
    with pytest.raises(shim.ShimError, match="Python has another UploadParams"):
        host.launch(sources.Kernel("upload.cu", "upload", (), shorter), 1, shorter())


@pytest.mark.parametrize("bound", range(7))
@pytest.mark.parametrize(
    ("shape", "order", "dtype"),
    [((3, 1, 45, 70), 3, F32), ((45, 2, 150, 3), 7, F64)],
    ids=["cubic", "seventh"],
)
def test_prefilter_matches_the_twin(kernels, shape, order, dtype, bound):
    dims = [-1, -2, -3] if order == 3 else [-2, -3]
    o = FilterOptions(dtype, [order] * len(dims), [bound] * len(dims), dims, bound % 2 == 0)
    samples = torch.randn(shape, dtype=dtype)
    before = samples.clone()
    check(kernels, "prefilter", samples, o)
    assert torch.equal(samples, before)


@pytest.mark.parametrize("shape", [(300, 33, 1), (20, 5, 9)])
def test_prefilter_loops_over_lines_with_64_bit_offsets(kernels, monkeypatch, shape):
    monkeypatch.setattr(launcher, "MAX_BLOCKS", 1)
    monkeypatch.setattr(prefilter, "index_type", lambda span: "long long")
    check(kernels, "prefilter", torch.randn(shape), FilterOptions(F32, [5], [codes.DFT], [-2]))


@pytest.mark.parametrize("bound", [codes.ZERO, codes.DCT1, codes.DFT])
@pytest.mark.parametrize(("order", "dtype", "side"), [(3, F32, 263), (7, F64, 1031)])
def test_long_lines_are_filtered_in_segments(kernels, order, dtype, side, bound):
    o = FilterOptions(dtype, [order] * 2, [bound] * 2, [-1, -2])
    check(kernels, "prefilter", torch.randn(side, 3, dtype=dtype), o)
    check(kernels, "prefilter", torch.randn(3, side, dtype=dtype), o)
