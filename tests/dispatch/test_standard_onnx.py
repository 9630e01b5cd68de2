"""A call that matches one of ONNX's operators is exported as that node."""

import collections

import pytest
import torch

import interpol
from interpol import functional, ops
from tests.dispatch.operators import Module
from tests.dispatch.table import THOROUGH

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


def check(f, *inputs, earlier=False, dynamic=None, others=None):
    """Compares the values in onnxruntime, and counts the graph's nodes."""
    model, shapes = Module(f).eval(), dynamic and (tuple(dynamic),)
    if earlier:
        model = torch.export.export(model, inputs, dynamic_shapes=shapes)
    options = {} if earlier else {"args": inputs, "dynamic_shapes": shapes}
    proto = torch.onnx.export(model, verbose=False, **options).model_proto
    assert {node.domain for node in proto.graph.node} == {""}
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    for given in filter(None, [inputs, others]):
        feed = {arg.name: x.numpy() for arg, x in zip(session.get_inputs(), given, strict=True)}
        expected = f(*given)
        expected = [expected] if torch.is_tensor(expected) else list(expected)
        got = [torch.from_numpy(out) for out in session.run(None, feed)]
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4, equal_nan=True)
    return collections.Counter(node.op_type for node in proto.graph.node)


def detector(x, rois, offset, mask, weight, grid):
    x = ops.deform_conv2d(x, offset, weight, None, (2, 1), (1, 2), (1, 2), mask)
    x = functional.grid_sample(x, grid, align_corners=False)
    x = functional.interpolate(x, scale_factor=2, mode="bilinear")
    return ops.roi_align(x, rois, (3, 2), 0.5, -1)


def detectors_inputs(batch, side, boxes):
    corners = 10 * torch.rand(boxes, 2)
    rois = torch.cat(
        [torch.randint(batch, (boxes, 1)), corners, corners + 9 * torch.rand(boxes, 2)], 1
    )
    rois[0, 2] = torch.nan
    offset, mask = (torch.randn(batch, n, (side + 1) // 2, 7) for n in (36, 18))
    weight, grid = torch.randn(6, 2, 3, 3), 2.4 * torch.rand(batch, side, 5, 2) - 1.2
    return torch.randn(batch, 4, side, 7), rois, offset, mask, weight, grid


@pytest.mark.parametrize("earlier", [False, True])
def test_a_detectors_operators(earlier):
    nodes = check(detector, *detectors_inputs(2, 8, 5), earlier=earlier)
    assert [nodes[name] for name in ("DeformConv", "GridSample", "Resize", "RoiAlign")] == [1] * 4
    assert nodes.total() < 70


@pytest.mark.parametrize("aligned", [False, True])
def test_adaptive_sampling_of_bins_of_whole_lengths(aligned):
    corners = 30 * torch.rand(500, 2)
    sides = torch.randint(4, (500, 2)) * torch.tensor([1, 2]) / 0.3
    rois = torch.cat([torch.zeros(500, 1), corners, corners + sides], 1)
    maps = torch.randn(1, 2, 17, 14)
    nodes = check(lambda x, rois: ops.roi_align(x, rois, (2, 1), 0.3, -1, aligned), maps, rois)
    assert nodes["RoiAlign"] == 1


@pytest.mark.skipif(not THOROUGH, reason="slow")
def test_with_free_sizes():
    free = torch.export.Dim.DYNAMIC
    dynamic = [{0: free, 2: free}, {0: free}, *[{0: free, 2: free}] * 2, None, {0: free, 1: free}]
    nodes = check(
        detector, *detectors_inputs(2, 8, 5), dynamic=dynamic, others=detectors_inputs(3, 11, 7)
    )
    assert [nodes[name] for name in ("DeformConv", "GridSample", "Resize", "RoiAlign")] == [1] * 4


@pytest.mark.parametrize("ndim", [2, 3])
def test_every_option_of_grid_sample(ndim):
    modes = ["nearest", "bilinear", "bicubic"][: 5 - ndim]
    paddings = ["zeros", "border", "reflection"]
    options = [(m, p, corners) for m in modes for p in paddings for corners in (False, True)]
    image, grid = torch.randn(2, 3, *[4, 5, 6][:ndim]), 5 * torch.rand(2, *[7] * ndim, ndim) - 2.5
    grid.view(-1, ndim)[:4, 0] = torch.tensor([torch.nan, torch.inf, -torch.inf, 1.0])
    nodes = check(lambda x, g: [functional.grid_sample(x, g, *o) for o in options], image, grid)
    assert nodes["GridSample"] == len(options) - 1  # Nearest, reflected about the outer edges.


@pytest.mark.parametrize("order", [0, 1])
def test_the_engines_pulls(order):
    def pulls(image, grid, matrix):
        return [
            interpol.grid_pull(image, grid, order, fill=-1e9),
            interpol.grid_pull(-image, grid, order, extrapolate=True, fill=-1e9),
            interpol.perspective_pull(image, horizon, [8, 8], order, "dct2", True, fill=3),
            interpol.grid_pull(image[0, 0], grid, order, "dct1", True),
            interpol.warp(image, grid, order, "replicate", 2),
            interpol.affine_pull(image, matrix, [5, 8], order, "dct2", True),
        ]

    grid = torch.randint(-8, 28, (2, 6, 7, 2)) / 4  # With ties.
    grid[0, 0, :3, 0] = torch.tensor([torch.nan, 1e3, torch.inf])
    horizon = torch.tensor([[1, 0.25, 0], [0, 1, 1], [-0.25, 0, 1]])
    matrix = torch.tensor([[0.5, 0.25, -1], [-0.25, 1.5, 0]])
    assert check(pulls, torch.randn(2, 3, 6, 7), grid, matrix)["GridSample"] == 6


def test_the_modes_of_interpolate():
    standard = [
        {"size": (9, 5), "mode": "bilinear"},
        {"size": (9, 5), "mode": "bicubic", "align_corners": True},
        {"size": (4, 11), "mode": "bicubic"},
        {"scale_factor": 0.5, "mode": "bilinear", "antialias": True},
        {"size": (4, 3), "mode": "bicubic", "antialias": True},
        {"scale_factor": 3},
        {"scale_factor": 2, "mode": "nearest-exact"},
    ]
    general = [{"size": (4, 11)}, {"scale_factor": 1.3, "mode": "bilinear"}, {"scale_factor": 41}]

    def resizes(x):
        volume = functional.interpolate(x[None], size=(3, 4, 9), mode="trilinear")
        return [volume, *(functional.interpolate(x, **o) for o in standard + general)]

    assert check(resizes, torch.randn(1, 2, 6, 8))["Resize"] == len(standard) + 1


def test_a_pyramid():
    pool = ops.MultiScaleRoIAlign(["a", "b"], 2, 2, canonical_scale=12, canonical_level=1)
    boxes = torch.tensor([[1.0, 2, 30, 28], [3, 3, 9, 8], [0, 0, 12, 14]])
    nodes = check(
        lambda a, b, boxes: pool({"a": a, "b": b}, [boxes], [(32, 32)]),
        *(torch.randn(1, 2, n, n) for n in (16, 8)),
        boxes,
    )
    assert nodes["RoiAlign"] == 2


def test_the_general_form_on_request():
    with interpol.backend.use("torchscript"):
        nodes = check(functional.grid_sample, torch.randn(1, 1, 3, 3), torch.rand(1, 2, 2, 2))
    assert not nodes["GridSample"]
