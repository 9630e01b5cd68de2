"""interpol.functional against torch.nn.functional."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.testing import assert_close

import interpol
from tests import oracle
from tests.strategies import quick, sizes

f32, f64 = torch.float32, torch.float64


def compare(ours, theirs, *leaves):
    tolerance = 1e-11 if theirs.dtype == f64 else 1e-4
    assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
    cotangent = torch.randn_like(theirs)
    gradients = [torch.autograd.grad(t, leaves, cotangent) for t in (ours, theirs)]
    assert_close(*gradients, rtol=10 * tolerance, atol=10 * tolerance)


@quick(150)
@given(data=st.data())
def test_grid_sample(engine, data):
    draw = data.draw
    torch.manual_seed(draw(st.integers(0, 999)))
    ndim, dtype = draw(st.integers(2, 3)), draw(st.sampled_from([f32, f64]))
    mode = draw(st.sampled_from(["nearest", "bilinear", "bicubic"][: 5 - ndim]))
    options = mode, draw(st.sampled_from(["zeros", "border", "reflection"])), draw(st.booleans())
    image = torch.randn(2, draw(st.sampled_from([1, 9])), *sizes(draw, ndim, 9), dtype=dtype)
    if draw(st.booleans()):
        image = image.movedim(1, -1).contiguous().movedim(-1, 1)
    grid = draw(st.sampled_from([0.5, 1.2, 6])) * (
        2 * torch.rand(2, *sizes(draw, ndim, 6), ndim, dtype=dtype) - 1
    )
    if draw(st.booleans()):  # Exact ties, kinks and edges.
        grid = (4 * grid).round() / 4
    leaves = image.requires_grad_(), grid.requires_grad_()
    compare(
        engine.functional.grid_sample(*leaves, *options), F.grid_sample(*leaves, *options), *leaves
    )


@quick(30)
@given(data=st.data())
def test_affine_grid(data):
    ndim, corners = data.draw(st.integers(2, 3)), data.draw(st.booleans())
    size = [2, 1, *(n + corners for n in sizes(data.draw, ndim, 7))]
    theta = torch.randn(
        2, ndim, ndim + 1, dtype=data.draw(st.sampled_from([f32, f64])), requires_grad=True
    )
    compare(
        interpol.functional.affine_grid(theta, size, corners),
        F.affine_grid(theta, size, corners),
        theta,
    )


def draw_interpolation(draw, ndim, shape, modes):
    mode = draw(st.sampled_from(modes))
    options = {"mode": ["linear", "bilinear", "trilinear"][ndim - 1] if mode == "linear" else mode}
    if mode in ("linear", "bicubic"):
        options |= {
            "align_corners": draw(st.sampled_from([None, False, True])),
            "antialias": ndim == 2 and draw(st.booleans()),
        }
    if mode == "lanczos":
        options["antialias"] = True
    if draw(st.booleans()):
        return options | {"size": sizes(draw, ndim, (90, 40, 12)[ndim - 1])}
    factors = [
        max(draw(st.sampled_from([0.25, 0.3, 0.5, 0.75, 1, 1.5, 1.7, 2, 3.3])), 1.01 / n)
        for n in shape
    ]
    if (
        "nearest" in mode
    ):  # Where the size stays or doubles, torch's kernels disagree with each other.
        factors = [
            int(n * f) // n if int(n * f) in (n, 2 * n) else f
            for n, f in zip(shape, factors, strict=True)
        ]
    return options | {
        "scale_factor": [float(f) for f in factors],
        "recompute_scale_factor": draw(st.sampled_from([None, True])),
    }


LANCZOS = ["lanczos"] if "lanczos" in F.interpolate.__doc__ else []


@quick(250)
@given(data=st.data())
def test_interpolate(engine, data):
    draw = data.draw
    torch.manual_seed(draw(st.integers(0, 999)))
    ndim = draw(st.sampled_from([1, 2, 2, 3]))
    shape = sizes(draw, ndim, (60, 30, 9)[ndim - 1])
    modes = [
        "nearest",
        "nearest-exact",
        "area",
        "linear",
        *(["bicubic", *LANCZOS] if ndim == 2 else []),
    ]
    options = draw_interpolation(draw, ndim, shape, modes)
    image = torch.randn(
        2, draw(st.sampled_from([1, 3, 9])), *shape, dtype=draw(st.sampled_from([f32, f64]))
    )
    if draw(st.booleans()):
        image = image.movedim(1, -1).contiguous().movedim(-1, 1)
    ours = engine.functional.interpolate(image.requires_grad_(), **options)
    assume(ours.shape[-1] > 1 or not options.get("antialias"))  # torch is wrong there
    compare(ours, F.interpolate(image, **options), image)


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {"mode": "nearest", "scale_factor": 1.37},
        {"mode": "nearest-exact", "size": 1_100_003},
        {"mode": "linear", "scale_factor": 1.37},
        {"mode": "linear", "size": 1_100_003, "align_corners": True},
    ],
    ids=str,
)
def test_a_long_signal_gives_what_its_table_would(engine, options, dtype):
    x = torch.randn(1, 2, 800_000, dtype=dtype, requires_grad=True)
    resize = engine.wrap(interpol.functional.interpolate)
    # Channels-last always goes through the table.
    got, expected = resize(x, **options), resize(x.mT.contiguous().mT, **options)
    assert got.is_contiguous()
    assert_close(got, expected)
    cotangent = torch.randn_like(got)
    assert_close(*(torch.autograd.grad(out, x, cotangent) for out in (got, expected)))


@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize("wild", [torch.nan, torch.inf])
@pytest.mark.parametrize("factor", [2, 3, 0.5])
def test_a_long_signal_spreads_nan_as_its_table_would(engine, mode, wild, factor):
    x = torch.randn(1, 5, 40_000)
    x[0, range(5), [0, 1, 777, -2, -1]] = wild
    resize = engine.wrap(interpol.functional.interpolate)
    got, expected = (resize(t, None, factor, mode) for t in (x, x.mT.contiguous().mT))
    assert_close(got, expected, equal_nan=True)


@pytest.mark.parametrize("rows", [850_001, 1_100_003])
def test_a_long_float64_signal_matches_numpy(engine, rows):
    x = torch.randn(1, 1, 500_000, dtype=f64)
    at = (np.arange(rows) + 0.5) * (x.numel() / rows) - 0.5
    expected = torch.from_numpy(np.interp(at, np.arange(x.numel()), x[0, 0]))
    got = engine.wrap(interpol.functional.interpolate)(x, rows, mode="linear")
    assert_close(got[0, 0], expected, rtol=0, atol=1e-9)


def test_antialiasing_to_one_column(engine):
    image, options = torch.randn(2, 1, 27, 5), {"mode": "bicubic", "antialias": True}
    expected = F.interpolate(image.mT.contiguous(), (1, 6), **options).mT
    assert_close(engine.functional.interpolate(image, (6, 1), **options), expected)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_antialiasing_tiny_axes_by_their_corners(engine, mode):
    options = {"mode": mode, "antialias": True, "align_corners": True}
    for height, new_height in itertools.product([1, 2, 3], repeat=2):
        image, size = torch.randn(1, 2, height, 5), (new_height, 4)
        expected = F.interpolate(image, size, **options)
        assert_close(engine.functional.interpolate(image, size, **options), expected)


@quick(100)
@given(data=st.data())
def test_interpolate_uint8(engine, data):
    draw = data.draw
    torch.manual_seed(draw(st.integers(0, 999)))
    shape = sizes(draw, 2, 40)
    options = draw_interpolation(draw, 2, shape, ["nearest", "linear", "bicubic", *LANCZOS])
    image = torch.randint(256, (2, 3, *shape), dtype=torch.uint8)
    if draw(st.booleans()):
        image = image.contiguous(memory_format=torch.channels_last)
    ours = engine.functional.interpolate(image, **options)
    assume(ours.shape[-1] > 1)  # torch is wrong there, or fails an assertion
    theirs = F.interpolate(image, **options)
    assert ours.dtype == torch.uint8
    assert_close(ours.int(), theirs.int(), rtol=0, atol=1)
    assert (ours != theirs).sum() <= 1 + ours.numel() / 200


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(engine, dtype):
    image, grid = torch.randn(2, 3, 20, 30).to(dtype), 2 * torch.rand(2, 9, 9, 2) - 1
    expected = F.interpolate(image.float(), (33, 17), mode="bicubic").to(dtype)
    assert_close(engine.functional.interpolate(image, (33, 17), mode="bicubic"), expected)
    expected = F.grid_sample(image.float(), grid, align_corners=False).to(dtype)
    assert_close(engine.functional.grid_sample(image, grid), expected)


def test_the_memory_format_is_kept():
    for shape, layout in (
        ((2, 3, 4, 5), torch.channels_last),
        ((2, 3, 4, 5, 6), torch.channels_last_3d),
    ):
        image = torch.randn(shape)
        assert interpol.functional.interpolate(image, 7).is_contiguous()
        out = interpol.functional.interpolate(image.contiguous(memory_format=layout), 7)
        assert out.is_contiguous(memory_format=layout)


def test_nearest_is_the_same_in_every_rank(engine):
    for ndim in 1, 2, 3:
        image = torch.tensor([10.0, 20, 30]).view(*[1] * (ndim + 1), 3)
        assert engine.functional.interpolate(image, scale_factor=1.2).flatten().tolist() == [
            10,
            10,
            20,
        ]


def test_backward_through_a_nan_coordinate(engine):
    image = torch.ones(1, 1, 3, 3, requires_grad=True)
    grid = torch.tensor([[[[torch.nan, 0], [0, 0]]]])
    for padding in "border", "reflection":
        out = engine.functional.grid_sample(image, grid, padding_mode=padding)
        assert out.isnan().flatten().tolist() == [True, False]
        assert torch.autograd.grad(out.sum(), image)[0].sum() == 1


@pytest.mark.parametrize(
    "options", [{"mode": "bicubic"}, {"mode": "bilinear", "antialias": True}, {"mode": "area"}]
)
def test_interpolate_in_more_dimensions_is_torchs_on_each_pair_of_axes(engine, options):
    image = torch.randn(1, 2, 9, 8, 7, 11, dtype=f64)
    step = (
        F.interpolate(image.view(1, -1, 7, 11), (12, 4), **options).view(2, 9, 8, 48).movedim(-1, 1)
    )
    expected = F.interpolate(step, (4, 5), **options).movedim(1, -1).view(1, 2, 4, 5, 12, 4)
    assert_close(engine.functional.interpolate(image, (4, 5, 12, 4), **options), expected)


def test_tricubic_sampling_matches_tricubic_resizing(engine):
    image = torch.randn(1, 2, 5, 6, 7, dtype=f64)
    grid = interpol.functional.affine_grid(torch.eye(3, 4, dtype=f64)[None], (1, 2, 9, 4, 11))
    expected = interpol.functional.interpolate(image, (9, 4, 11), mode="tricubic")
    assert_close(engine.functional.grid_sample(image, grid, "tricubic", "border"), expected)


def test_spline_orders_and_circular_padding(engine):
    image, voxels = torch.randn(1, 2, 9, dtype=f64), oracle.random_grid([20], (9,), 20)
    ours = engine.functional.grid_sample(image, (voxels / 4 - 1)[None], 5, "circular", True)
    assert_close(ours, oracle.pull(image, voxels, 5, "dft", prefilter=True))
    ours = engine.functional.interpolate(image, 17, mode=3, align_corners=True)
    assert_close(
        ours, oracle.pull(image, torch.arange(17.0)[:, None] / 2, 3, "dct1", prefilter=True)
    )
    step = torch.tensor([[[0, 0, 255, 255]]], dtype=torch.uint8)
    assert engine.functional.interpolate(step, 7, mode=3, align_corners=True).flatten()[
        [1, 5]
    ].tolist() == [0, 255]


X, G = torch.ones(1, 1, 4, 4), torch.zeros(1, 2, 2, 2)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("grid_sample", (X, G, "cubic"), "mode must be"),
        ("grid_sample", (X, G, "nearest", "wrap"), "padding_mode must be"),
        ("grid_sample", (X[0], G), r"\(N, C, \*in\)"),
        ("affine_grid", (torch.ones(1, 2, 3), (1, 1, 4, 4, 4)), "theta must be"),
        ("interpolate", (X,), "either size or scale_factor"),
        ("interpolate", (X, 2, 2.0), "either size or scale_factor"),
        ("interpolate", (X, (2, 2, 2)), "needs 2 sizes"),
        ("interpolate", (X, 0), "1 or more"),
        ("interpolate", (X, 2, None, "nearest", True), "align_corners"),
        ("interpolate", (X, 2, None, "lanczos"), "antialias=True"),
    ],
)
def test_errors(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(interpol.functional, name)(*arguments)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_repeated_interpolate_follows_its_input_and_its_size(engine, mode):
    size = torch.tensor([4, 5])
    for step in range(4):
        image = torch.randn(2, 8, 9, 12).contiguous(memory_format=torch.channels_last)
        size += step % 2
        expected = F.interpolate(image, size.tolist(), mode=mode)
        for asked in size, size.tolist():
            ours = engine.functional.interpolate(image, asked, mode=mode)
            assert_close(ours, expected)
            assert ours.stride() == expected.stride()


@pytest.mark.parametrize("factor", [0.5, 2])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("given", [torch.contiguous_format, torch.channels_last])
def test_the_gradient_of_interpolate_has_the_layout_of_its_input(factor, layout, given):
    image = torch.randn(2, 4, 30, 30).contiguous(memory_format=layout).requires_grad_()
    ours, theirs = (
        m.interpolate(image, None, factor, "bilinear") for m in (interpol.functional, F)
    )
    cotangent = torch.randn(ours.shape).contiguous(memory_format=given)
    (grad,) = torch.autograd.grad(ours, image, cotangent)
    assert grad.stride() == image.stride()
    assert_close(grad, torch.autograd.grad(theirs, image, cotangent)[0])
