"""The region operators as modules, and scripted, compiled, exported and transformed."""

import importlib
import math

import pytest
import torch
from torch.testing import assert_close

import interpol.testing
from interpol.ops.ps_roi_align import PSRoIAlign, ps_roi_align
from interpol.ops.ps_roi_pool import PSRoIPool
from interpol.ops.roi_align import RoIAlign, roi_align
from interpol.ops.roi_pool import RoIPool, roi_pool
from tests.dispatch.table import THOROUGH
from tests.ops.test_regions import F32, F64, FUNCTIONS, assert_near, each_function, random_rois

MODULES = [
    (RoIAlign, (2, 1, -1)),
    (PSRoIAlign, ((2, 1), 0.5, 2)),
    (RoIPool, ([1, 2], 0.5)),
    (PSRoIPool, (2, 1)),
]


@pytest.mark.parametrize(("kind", "args"), MODULES)
def test_modules(kind, args):
    peer = pytest.importorskip("torchvision").ops
    ours, theirs = kind(*args), getattr(peer, kind.__name__)(*args)
    assert repr(ours) == repr(theirs)
    assert not ours.state_dict()
    x, boxes = torch.randn(2, 4, 8, 8), list(random_rois(4, 1, [8, 8], F32, False)[:, 1:].chunk(2))
    for module in ours, torch.jit.script(ours):
        assert_near(module(x, boxes), theirs(x, boxes), F32)


def test_a_scripted_module_of_volumes():
    module = RoIAlign(2, 1.0, 2, interpolation=3, box_grad=True)
    assert repr(module).endswith("aligned=False, interpolation=3, box_grad=True)")
    x, rois = torch.randn(1, 2, 4, 5, 6), random_rois(3, 1, [4, 5, 6], F32)
    assert_close(torch.jit.script(module)(x, rois), roi_align(x, rois, 2, 1.0, 2, False, 3))


class Heads(torch.nn.Module):
    def __init__(self, *functions):
        super().__init__()
        self.functions = FUNCTIONS if THOROUGH or not functions else functions

    def forward(self, x, rois):
        return [f(x, rois, (2, 1), 0.5) for f in self.functions]

    def assert_gives(self, actual, inputs):
        assert_close(list(actual), self(*inputs), rtol=1e-5, atol=1e-5, equal_nan=True)


def example(extra):
    x = torch.randn(2 + extra, 6, 7 + 5 * extra, 9 - extra)
    rois = random_rois(20 + extra, 2, [14, 18], F32)
    rois[0, 2] = math.nan
    return x, rois


def test_compiled_once_for_all_sizes():
    torch.compiler.reset()
    model = Heads(ps_roi_align, roi_pool)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for extra, stance in (1, "default"), (2, "fail_on_recompile"):
        inputs = example(extra)
        with torch.compiler.set_stance(stance):
            model.assert_gives(compiled(*inputs), inputs)


def test_compiled_with_symbolic_options():
    torch.compiler.reset()
    compiled = torch.compile(roi_align, fullgraph=True, dynamic=True, backend="eager")
    x, rois = example(1)
    for args in ([rois[1:, 1:]], 3, 0.5, 2), ([], (2, 3), 0.25, -1):
        assert_close(compiled(x, *args), roi_align(x, *args))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace_holds_for_larger_boxes_and_maps():
    x, rois = example(0)
    traced, inputs = torch.jit.trace(Heads(), (x, rois[1:2])), example(3)
    Heads().assert_gives(traced(*inputs), inputs)


def test_onnx_with_free_sizes():
    exported = importlib.import_module("tests.dispatch.test_onnx").exported
    free = torch.export.Dim.DYNAMIC
    shapes = {0: free, 2: free, 3: free}, {0: free}
    model = Heads(roi_pool).eval()
    run = exported(model, example(0), dynamic_shapes=shapes)
    for x, rois in example(0), example(3):
        for inputs in (x, rois), (x, rois[:1]), (x, rois[:0]):
            model.assert_gives(run(*inputs), inputs)


@each_function
@pytest.mark.parametrize("dims", [(0, None), (None, 0), (0, 0)], ids=str)
def test_vmap_of_the_gradient(f, dims):
    def call(x, rois):
        return torch.func.grad_and_value(lambda x: f(x, rois, 2).square().sum())(x)

    stacks = torch.randn(3, 2, 4, 5, 6, dtype=F64), random_rois(12, 2, [5, 6]).view(3, 4, 5)
    pairs = list(zip(stacks, dims, strict=True))
    actual = torch.func.vmap(call, dims)(*(t[0] if dim is None else t for t, dim in pairs))
    for i in range(3):
        expected = call(*(t[0 if dim is None else i] for t, dim in pairs))
        assert_close(tuple(t[i] for t in actual), expected)


def test_the_testing_kit_finds_the_kinks_of_a_box():
    x = torch.randn(1, 2, 5, 6, dtype=F64, requires_grad=True)
    boxes = torch.tensor([[0.7, 1.2, 4.4, 3.9]], dtype=F64, requires_grad=True)
    assert interpol.testing.gradcheck(lambda x, b: roi_align(x, [b], 2, box_grad=True), (x, boxes))
