"""Under `accelerate`, unedited calls give what they gave before."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import scipy.ndimage
import torch
from scipy.ndimage import zoom
from torch.nn.functional import grid_sample, interpolate

import interpol
from interpol._accelerate import common, for_scipy, for_torch, for_torchvision

tv = pytest.importorskip("torchvision").ops


@pytest.fixture
def any_size(monkeypatch):
    for module in for_scipy, for_torch, for_torchvision:
        monkeypatch.setattr(module, "need_size", lambda work, least: common.need(work, "empty"))
    monkeypatch.setattr(for_torch, "_bilinear_gains", lambda input: True)


def both_ways(f, *operands):
    leaves = [t.detach().requires_grad_(t.is_floating_point()) for t in operands]
    out = f(*leaves)
    if not out.requires_grad:
        return [out]
    cotangent = torch.empty_like(out).copy_(torch.arange(out.numel()).view(out.shape).sin())
    return [out, *torch.autograd.grad(out, leaves, cotangent)]


def compare(f, *operands, tolerance=2e-4):
    """Returns the outcomes of the calls."""
    expected = both_ways(f, *operands)
    with interpol.accelerate() as handle:
        got = both_ways(f, *operands)
    torch.testing.assert_close(
        got, expected, rtol=tolerance, atol=tolerance, check_stride=True, equal_nan=True
    )
    return [outcome for _, outcome in handle.calls]


def last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("ndim", "mode"), [(2, "bilinear"), (2, "bicubic"), (3, "bilinear")])
def test_grid_sample(ndim, mode, dtype):
    image = torch.randn(2, 3, *[5, 6, 7][:ndim], dtype=dtype)
    grid = 3 * torch.rand(2, *[4] * ndim, ndim, dtype=dtype) - 1.5
    for padding, corners in itertools.product(["zeros", "border", "reflection"], [False, True]):
        f = partial(grid_sample, mode=mode, padding_mode=padding, align_corners=corners)
        taken = compare(f, last(image) if corners else image, grid).count("taken")
        assert taken == (1 if (mode, padding, corners) == ("bilinear", "reflection", False) else 2)


@pytest.mark.parametrize(("batch", "channels", "taken"), [(1, 1, 0), (1, 3, 2), (2, 3, 0)])
def test_bilinear_batches_are_left(threads, batch, channels, taken):
    threads(2)
    image, grid = torch.randn(batch, channels, 99, 99), torch.rand(batch, 512, 512, 2)
    outcomes = compare(lambda x: grid_sample(x, grid, align_corners=False), image)
    assert outcomes == ["torch is as fast"] * (2 - taken) + ["taken"] * taken


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_slopes_on_an_identity_grid(padding):
    image = torch.randn(2, 3, 224, 224)
    grid = torch.nn.functional.affine_grid(torch.eye(2, 3).repeat(2, 1, 1), image.shape, False)
    f = partial(grid_sample, image, padding_mode=padding, align_corners=False)
    assert "taken" in compare(f, grid, tolerance=1e-2)


@pytest.mark.usefixtures("any_size")
def test_nearest_samples_at_ties():
    image = torch.randn(1, 1, 7, 11, 13)
    grid = interpol.identity_grid([13, 21, 25]).flip(-1)[None] / torch.tensor([12, 10, 6]) - 1
    for corners, outcome in (True, "taken"), (False, "a tie"):
        f = partial(grid_sample, mode="nearest", align_corners=corners)
        assert compare(f, image, grid)[0].startswith(outcome)


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(
    ("ndim", "options"),
    [
        (1, {"mode": "linear"}),
        (2, {"mode": "bilinear", "align_corners": True}),
        (2, {"mode": "bicubic"}),
        (2, {"mode": "bilinear", "antialias": True}),
        (2, {"mode": "bicubic", "antialias": True}),
        (3, {"mode": "trilinear"}),
        *((ndim, {"mode": mode}) for ndim in (1, 2, 3) for mode in ("nearest", "nearest-exact")),
    ],
)
def test_interpolate(ndim, options):
    for channels, layout in itertools.product([1, 3], [torch.clone, last]):
        image = layout(torch.randn(2, channels, *[9, 10, 7][:ndim]))
        for size in {"size": [23, 4, 7][:ndim]}, {"scale_factor": 2}, {"scale_factor": 1.1}:
            taken = compare(partial(interpolate, **size, **options), image).count("taken")
            if "nearest" in options["mode"]:
                assert taken == (size == {"scale_factor": 2}) * (2 if ndim == 3 else 0)
            elif size != {"scale_factor": 1.1}:
                assert taken == 2


@pytest.mark.usefixtures("any_size")
def test_a_uint8_picture():
    picture = last(torch.randint(256, (1, 3, 50, 60), dtype=torch.uint8))
    f = partial(interpolate, size=(33, 41), mode="bilinear", antialias=True)
    assert compare(f, picture, tolerance=1) == ["taken"]


def boxes(count):
    low = 24 * torch.rand(count, 2) - 3
    return torch.cat([torch.randint(2, (count, 1)), low, low + 12 * torch.rand(count, 2) + 0.1], 1)


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(
    ("f", "options", "taken"),
    [
        (tv.roi_align, (2, True), 2),
        (tv.roi_align, (-1, False), 2),
        (tv.ps_roi_align, (2,), 2),
        (tv.roi_pool, (), 1),
        (tv.ps_roi_pool, (), 1),
    ],
)
def test_regions(f, options, taken):
    rois, maps = boxes(20), torch.randn(2, 24, 10, 11)
    for x in maps, last(maps):
        assert compare(lambda x: f(x, rois, (2, 3), 0.5, *options), x) == ["taken"] * taken


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("spread", [0, 1.5])
def test_deformable_convolution(spread):
    offset, mask = spread * torch.randn(2, 36, 3, 7), torch.rand(2, 18, 3, 7)
    operands = torch.randn(2, 16, 6, 7), offset, torch.randn(6, 8, 3, 3), torch.randn(6)

    def conv(x, offset, weight, bias, mask=None):
        return tv.deform_conv2d(x, offset, weight, bias, (2, 1), (1, 1), (1, 1), mask)

    assert compare(conv, *operands) == compare(conv, *operands, mask) == ["taken"] * 2


def test_nms():
    corners, scores = boxes(900)[:, 1:], torch.randint(50, (900,)).float()
    assert compare(lambda: tv.nms(corners, scores, 0.3)) == ["taken"]
    corners[3] = corners[3].flip(0)
    corners[4, 2] = -99
    assert compare(lambda: tv.nms(corners, scores, 0.3))[0].startswith("an inverted box")


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("mode", for_scipy._MODES)
@pytest.mark.parametrize(
    ("order", "dtype"), [(0, "i2"), (1, "u1"), (1, "f4"), (3, "f8"), (5, "f4")]
)
def test_scipy(order, dtype, mode):
    random, nd = np.random.default_rng(0), scipy.ndimage
    image = (200 * random.random((70, 66))).astype(dtype)
    options, points = {"order": order, "mode": mode, "cval": 3}, 90 * random.random((2, 99)) - 9

    def calls():
        return [
            zoom(image, (1.7, 0.6), **options),
            zoom(image, 1.5, grid_mode=mode not in ("constant", "wrap"), **options),
            nd.shift(image, (2.25, -3), **options),
            nd.rotate(np.dstack([image] * 2), 17, **options),
            nd.map_coordinates(image, points, **options),
            nd.affine_transform(image, np.diag([0.3, 1.1]), (1.2, -4), (30, 40), **options),
        ]

    expected = calls()
    with interpol.accelerate() as handle:
        got = calls()
    for a, b in zip(got, expected, strict=True):
        assert (a.dtype, a.strides) == (b.dtype, b.strides)
        np.testing.assert_allclose(a, b, atol=1 if dtype == "u1" else 5e-3, rtol=0)
    assert handle.calls["geometric_transform", "taken"] >= 3
    assert handle.calls["zoom_shift", "taken"] >= 2
    assert handle.calls["spline_filter1d", "taken"] >= 10 * (order > 1)


NOISE = np.random.default_rng(0).integers(200, size=(299, 299))
MASK = np.pad(np.ones((200, 200), bool), 50)
HOLED = np.where(NOISE == 7, np.nan, NOISE)


@pytest.mark.parametrize(
    "call",
    [
        lambda nd: nd.affine_transform(NOISE.astype("f8"), [[0.9, -0.1], [0.1, 0.9]]),
        lambda nd: nd.affine_transform(NOISE.astype("f4"), [[0.9, -0.1], [0.1, 3]], mode="wrap"),
        lambda nd: nd.affine_transform(NOISE.astype("u1"), np.diag([0.7, 0.7]), 0.2, order=0),
        lambda nd: nd.rotate(NOISE.astype("u1"), 60, order=0, reshape=False, mode="nearest"),
        lambda nd: nd.rotate(MASK, 17),
        lambda nd: nd.zoom(MASK, 1.5, mode="nearest"),
        lambda nd: nd.shift(HOLED, (2, 3), order=1, mode="reflect"),
        lambda nd: nd.shift(NOISE / 2, (2, 3), order=1, mode="grid-constant", cval=np.nan),
    ],
)
def test_scipy_where_the_last_bit_decides(call):
    expected = call(scipy.ndimage)
    with interpol.accelerate():
        np.testing.assert_allclose(call(scipy.ndimage), expected, atol=1e-3)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_scipys_nearest_turns_are_taken_and_equal(dtype):
    def turns():
        return [scipy.ndimage.rotate(NOISE.astype(dtype), a, order=0) for a in range(7, 90, 9)]

    expected = turns()
    with interpol.accelerate() as handle:
        np.testing.assert_equal(turns(), expected)
    assert handle.calls["geometric_transform", "taken"] == len(expected)


@pytest.mark.usefixtures("any_size")
def test_nan_spreads_as_in_the_original():
    maps, rois = torch.randn(1, 8, 9, 9), torch.tensor([[0, 5.0, 5, 20, 20]])
    maps[..., 0, 0] = torch.nan
    for f in (
        partial(tv.roi_align, boxes=rois, output_size=7),
        partial(interpolate, size=(9, 27), mode="bicubic"),
    ):
        assert compare(f, maps)[0] == "the image's values are not all finite"
        assert "the gradient's values are not all finite" in compare(
            lambda x, f=f: f(x) * torch.inf, maps.nan_to_num()
        )


VOLUME, GRID = torch.randn(1, 1, 9, 9, 9), torch.rand(1, 32, 32, 32, 3)
WARP = partial(grid_sample, align_corners=False)


@pytest.mark.parametrize(
    "call",
    [
        lambda: WARP(VOLUME, GRID.double()),
        lambda: WARP(VOLUME, GRID.expand(2, -1, -1, -1, -1)),
        lambda: WARP(VOLUME.byte(), GRID),
        lambda: torch.grid_sampler_3d(VOLUME, GRID[..., :2], 0, 0, False),
        lambda: torch.ops.torchvision.nms(torch.rand(900, 4), torch.rand(899), 0.5),
        lambda: tv.ps_roi_align(torch.rand(2, 5, 9, 9), boxes(20000), 2),
        lambda: zoom(np.ones((300, 300), "f2"), 2),
        lambda: scipy.ndimage.map_coordinates(NOISE / 2, np.ones((2, 300, 300), "f2"), order=1),
    ],
)
def test_errors_are_the_originals(call):
    with pytest.raises(RuntimeError) as before:
        call()
    with interpol.accelerate(), pytest.raises(type(before.value)) as after:
        call()
    assert str(after.value).splitlines()[0] == str(before.value).splitlines()[0]


def test_the_report_says_why_calls_were_left():
    wild = GRID.clone()
    wild[0, 0, 0, 0] = torch.nan
    assert compare(lambda: WARP(VOLUME, wild)) == ["the coordinates are huge or not finite"]
    with interpol.accelerate() as handle:
        (
            WARP(VOLUME, GRID),
            WARP(VOLUME, GRID),
            WARP(VOLUME, GRID[:, :1]),
            WARP(VOLUME.half(), GRID.half()),
        )
    assert [line.split() for line in handle.report().splitlines()] == [
        ["1", "grid_sampler_3d:", "not", "all", "float32,", "or", "all", "float64"],
        ["2", "grid_sampler_3d:", "taken"],
        ["1", "grid_sampler_3d:", "too", "small", "to", "gain"],
    ]


def test_threads_modes_and_undoing_in_any_order():
    expected, first, second = WARP(VOLUME, GRID), interpol.accelerate(), interpol.accelerate()
    first.undo()
    with ThreadPoolExecutor(1) as pool:
        results = [pool.submit(WARP, VOLUME, GRID).result()]
    with torch.inference_mode():
        results.append(WARP(VOLUME.clone(), GRID))
    results.append(torch.func.vmap(WARP, (0, None))(VOLUME[None], GRID)[0])
    out = WARP(leaf := VOLUME.clone().requires_grad_(), GRID)
    (slope,) = torch.autograd.grad(out.mul_(2).square().sum(), leaf, create_graph=True)
    second.undo()
    second.undo()
    torch.testing.assert_close([*results, WARP(VOLUME, GRID)], [expected] * 4)
    assert slope.requires_grad
    assert not first.calls
    assert second.calls["grid_sampler_3d", "taken"] >= 3
    assert second.calls.total() == 5


SWITCHING = """
import threading, time, torch, interpol
from concurrent.futures import ThreadPoolExecutor

def replaced():
    return "_accelerate" in torch._C._dispatch_dump("aten::grid_sampler_3d")

def work():
    while not done.is_set():
        torch.grid_sampler_3d(torch.ones(1, 1, 9, 9, 9), torch.rand(1, 8, 30, 30, 3), 0, 0, False)

done = threading.Event()
with ThreadPoolExecutor(2) as pool:
    workers = [pool.submit(work) for _ in range(2)]
    for _ in range(100):
        with interpol.accelerate():
            time.sleep(0.003)
    done.set()
    [worker.result() for worker in workers]
with interpol.accelerate():
    assert replaced()
assert not replaced()
"""


def test_switching_while_other_threads_sample(tmp_path):
    (tmp_path / "switching.py").write_text(SWITCHING)
    subprocess.run([sys.executable, tmp_path / "switching.py"], check=True, timeout=200)


def test_the_command_runs_a_script(tmp_path):
    (tmp_path / "helper.py").write_text("from scipy.ndimage import zoom\n")
    script = "import sys, numpy, helper\nhelper.zoom(numpy.ones((200, 200)), 2, order=1)\n"
    script += "import atexit, pickle\nclass A: pass\natexit.register(pickle.dumps, A)\n"
    (tmp_path / "my script.py").write_text(script + "print(__name__, sys.argv[1:])\nsys.exit(3)\n")
    command = [sys.executable, "-m", "interpol.cli", "accelerate", "--report"]
    done = subprocess.run(
        [*command, tmp_path / "my script.py", "--", "--help", "x"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (3, "__main__ ['--', '--help', 'x']\n")
    assert done.stderr.split() == ["1", "zoom_shift:", "taken"]
