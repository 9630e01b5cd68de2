"""The operators of interpol.ops that are outside the short table of transforms, as graphs."""

import pytest
import torch

from interpol import ops
from tests.dispatch import transforms
from tests.dispatch.operators import Module
from tests.dispatch.table import THOROUGH
from tests.dispatch.transforms import assert_same


def rand(*shape):
    return torch.rand(shape)


def boxes(count, ndim=2):
    low = 8 * rand(count, ndim)
    return torch.cat([low, low + 1 + 9 * rand(count, ndim)], 1)


def rois(boxes):
    return torch.cat([torch.ones_like(boxes[:, :1]), boxes], 1)


def pool(data, trans, boxes):
    return ops.deform_ps_roi_pool(data, rois(boxes), trans, 0.5, 2, 2, 2, 0, 2, 0.1)


def rotated(input, boxes):
    return ops.roi_align_rotated(input, rois(boxes), 2, 0.5, box_grad=True)


def attention_by_list(value, locations, weights):
    return ops.multi_scale_deformable_attention(value, [(2, 3), (1, 2)], None, locations, weights)


def attention(value, locations, weights, shapes, starts):
    return ops.multi_scale_deformable_attention(value, shapes, starts, locations, weights)


def attention_inputs(n):
    return rand(1, 8, 2, 3), rand(1, n, 2, 2, 1, 2), rand(1, n, 2, 2, 1)


def measures(a, b):
    a, size = ops.clip_boxes_to_image(a, (15, 16)), ops.box_convert(b, "xyxy", "cxcywh")
    pairs = ops.box_iou(a, size, "cxcywh") + ops.generalized_box_iou(a, b)
    loss = ops.complete_box_iou_loss(a, b, "mean")
    return pairs + ops.complete_box_iou(a, b) + loss + ops.box_area(a)


def rotated_iou(a):
    return ops.box_iou(ops.box_convert(a[1:], "xywhr", "cxcywhr"), a, "cxcywhr")


def selection(a, masks):
    return a[ops.remove_small_boxes(a, 3.0)].sum(0) + ops.masks_to_boxes(masks)


def conv3d(input, offset, weight):
    return ops.deform_conv3d(input, offset, weight, padding=(0, 0, 1))


def levels(n):
    shapes = [[2, 3], [1, 2]] if n % 2 else [[1, 2], [3, 2]]
    return torch.tensor(shapes), torch.tensor([0, shapes[0][0] * shapes[0][1]])


# Each function, its inputs for n boxes or queries, and how many of them get gradients.
CASES = {
    pool: (lambda n: (rand(2, 8, 6, 7), rand(n, 4, 2, 2), boxes(n)), 2),
    rotated: (lambda n: (rand(2, 3, 6, 7), 3 * n * rand(n, 5)), 2),
    attention: (lambda n: (*attention_inputs(n), *levels(n)), 3),
    attention_by_list: (attention_inputs, 3),
    measures: (lambda n: (boxes(n), boxes(n)), 2),
    rotated_iou: (lambda n: (9 * rand(n, 5),), 1),
    selection: (lambda n: (boxes(n), rand(n, 3, 4) < 0.2), 1),
    conv3d: (lambda n: (rand(n, 2, 2, 3, 2), rand(n, 6, 1, 3, 4), rand(3, 2, 2, 1, 1)), 3),
}
slow = pytest.mark.skipif(not THOROUGH, reason="slow")


def each_case(*quick):
    cases = [pytest.param(f, id=f.__name__, marks=() if f in quick else slow) for f in CASES]
    return pytest.mark.parametrize("function", cases)


def assert_behaves(captured, function, n):
    make, count = CASES[function]
    inputs = make(n)
    results = [
        transforms.backward(lambda *xs, f=f: f(*xs, *inputs[count:]), inputs[:count])
        for f in (captured, function)
    ]
    assert_same(*results, 1e-4)


@each_case(*CASES)
def test_script(function):
    assert_behaves(torch.jit.script(function), function, 5)


@each_case(rotated)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_trace(function):
    assert_behaves(torch.jit.trace(function, CASES[function][0](3)), function, 6)


@each_case(attention)
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=slow)])
def test_compile(function, backend):
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend=backend)
    for n in (5, 6) if THOROUGH and backend == "aot_eager" else (5,):
        assert_behaves(compiled, function, n)


@each_case()
def test_onnx(function):
    from tests.dispatch.test_onnx import exported

    make = CASES[function][0]
    run, inputs = exported(Module(function).eval(), make(5)), make(5)
    assert_same(run(*inputs), [function(*inputs)], 1e-4)


@pytest.mark.parametrize("function", [pool, attention, measures, rotated_iou, conv3d])
def test_no_value_is_read(function):
    """Meta tensors have none, so this is what a GPU does without a sync."""
    inputs = CASES[function][0](3)
    assert function(*(t.to("meta") for t in inputs)).shape == function(*inputs).shape
