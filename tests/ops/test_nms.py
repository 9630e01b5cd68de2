"""Non-maximum suppression."""

import importlib
import math

import pytest
import torch

from interpol.ops._nms import batched_nms, nms, nms_rotated

F32, F64 = torch.float32, torch.float64


@pytest.fixture
def peer():
    return pytest.importorskip("torchvision").ops


def random_boxes(count, ndim=2, extent=300, dtype=F32):
    low = extent * (torch.rand(count, ndim, dtype=dtype) - 0.5)
    return torch.cat([low, low + 50 * torch.rand_like(low)], 1)


def greedy(iou, scores, threshold, idxs=None):
    kept, hits = [], iou > threshold
    hits = hits if idxs is None else hits & (idxs[:, None] == idxs)
    for i in sorted(range(len(scores)), key=lambda i: -scores[i]):
        if not hits[i, kept].any():
            kept.append(i)
    return kept


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("threshold", [-0.1, 0, 0.2, 1 / 3, 0.5, 1])
def test_nms_matches_torchvision(engine, peer, threshold, dtype):
    # Whole numbers tie with the threshold, and with each other's scores.
    boxes = (random_boxes(1200, dtype=dtype) / 8).round()
    scores = torch.randint(50, (1200,)).to(dtype)
    boxes[:20] = boxes[:20].flip(1)
    boxes[20:25, 2:] += 100
    boxes[25:28, 2], scores[30:35] = torch.tensor([math.inf, math.nan, -math.inf]), math.nan
    assert torch.equal(
        engine.wrap(nms)(boxes, scores, threshold), peer.nms(boxes, scores, threshold)
    )


@pytest.mark.parametrize("scale", [1e-15, 1, 1e15])
def test_any_scale_and_an_outlier(engine, peer, scale):
    boxes, scores = scale * random_boxes(700), torch.rand(700)
    for far in scale, 3e38:
        boxes[0] = torch.tensor([-far, 0, far / 9, 1e-9 * scale])
        assert torch.equal(engine.wrap(nms)(boxes, scores, 0.3), peer.nms(boxes, scores, 0.3))


def test_a_chain_of_boxes(engine):
    boxes = torch.arange(301.0)[:, None] * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 0, 4, 1])
    assert engine.wrap(nms)(boxes, torch.ones(301), 0.5).tolist() == list(range(0, 301, 2))


@pytest.mark.parametrize(
    "ids", [[0, 1, 2], [-5, 1 << 40, (1 << 40) + 1], [0.25, 0.5, -0.0]], ids=str
)
def test_batched_nms_compares_ids(engine, peer, threads, ids):
    threads(3)
    boxes, scores = random_boxes(900, extent=100), torch.rand(900)
    idxs = torch.tensor(ids)[torch.randint(3, (900,))]
    expected = greedy(peer.box_iou(boxes, boxes), scores, 0.3, idxs)
    assert engine.wrap(batched_nms)(boxes, scores, idxs, 0.3).tolist() == expected
    twice = torch.tensor([[-9.0, -9, -1, -1]] * 2)
    assert engine.wrap(batched_nms)(twice, torch.ones(2), torch.arange(2), 0.5).tolist() == [0, 1]


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_volumes(engine, dtype):
    boxes, scores = random_boxes(500, 3, 100, dtype), torch.rand(500)
    low, high = boxes.double().chunk(2, 1)
    sides = torch.minimum(high[:, None], high) - torch.maximum(low[:, None], low)
    shared, volume = sides.clamp(min=0).prod(2), (high - low).prod(1)
    expected = greedy(shared / (volume[:, None] + volume - shared), scores, 0.1)
    assert len(expected) < 450
    assert engine.wrap(nms)(boxes, scores, 0.1).tolist() == expected


def outline(x, y, w, h, degrees):
    c, s = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    ends = [(-w / 2, -h / 2), (w / 2, -h / 2), (w / 2, h / 2), (-w / 2, h / 2)]
    return [complex(x + u * c + v * s, y - u * s + v * c) for u, v in ends]


def edges(polygon):
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def clipped_iou(first, second):
    """By clipping one polygon with each side of the other."""
    polygon = outline(*first)
    for a, b in edges(outline(*second)):
        inside = []
        for p, q in edges(polygon):
            dp, dq = (((b - a).conjugate() * (point - a)).imag for point in (p, q))
            inside += [p] * (dp >= 0) + ([p + (q - p) * dp / (dp - dq)] if dp * dq < 0 else [])
        polygon = inside
    area = sum((p.conjugate() * q).imag for p, q in edges(polygon)) / 2
    return area / (first[2] * first[3] + second[2] * second[3] - area)


@pytest.fixture(scope="module")
def rotated():
    generator = torch.Generator().manual_seed(0)
    boxes = torch.rand(140, 5, generator=generator) * torch.tensor([120, 120, 50, 30, 1000]) + 1
    boxes[:, 4] -= 500
    rows = boxes.tolist()
    return boxes, torch.tensor([[clipped_iou(a, b) for b in rows] for a in rows])


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("threshold", [0, 0.1, 0.3])
def test_rotated_boxes(engine, rotated, threshold, dtype):
    (boxes, iou), scores = rotated, torch.rand(140)
    for idxs in None, torch.randint(2, (140,)):
        actual = engine.wrap(nms_rotated)(boxes.to(dtype), scores, threshold, idxs)
        assert actual.tolist() == greedy(iou, scores, threshold, idxs)


@pytest.mark.parametrize(
    ("second", "iou"),
    [
        ([0, 0, 4, 2, 0], 1),
        ([0, 0, 2, 4, 90], 1),
        ([0, 0, 4, 2, 180 + 1e-5], 1),
        ([1, 0, 4, 2, 0], 0.6),
        ([0, 0, 4, 2, -90], 1 / 3),
        ([0.5, 0, 1, 1, 33], 1 / 8),
    ],
    ids=str,
)
@pytest.mark.parametrize("turn", [0, 30, 45])
def test_rotated_boxes_that_share_edges(engine, second, iou, turn):
    boxes, angle = torch.tensor([[0.0, 0, 4, 2, 0], second]), math.radians(turn)
    boxes[1, :2] = second[0] * torch.tensor([math.cos(angle), -math.sin(angle)])
    boxes += torch.tensor([100, 200, 0, 0, turn])
    counts = [len(engine.wrap(nms_rotated)(boxes, torch.ones(2), iou + d)) for d in (-1e-4, 1e-4)]
    assert counts == [1, 2]


def test_rotated_boxes_that_overlap_nothing(engine):
    boxes = torch.tensor([[0.0, 0, 4, 2, 0]]).repeat(8, 1)
    boxes[1] = torch.tensor([3, 0, 4, 2, 90])  # It only touches.
    boxes[2, 2], boxes[3, 2:4], boxes[4, 0], boxes[5, 4] = 0, -3, math.nan, math.inf
    boxes[6, 3] = math.inf
    assert engine.wrap(nms_rotated)(boxes, torch.ones(8), 0).tolist() == list(range(7))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int32], ids=str)
def test_narrow_types_and_strides(engine, dtype):
    boxes, scores = (20 * random_boxes(200, extent=50)).to(dtype), torch.rand(200).half()
    expected = engine.wrap(nms)(boxes.float(), scores.float(), 0.4)
    with torch.autocast(engine.device):
        assert torch.equal(engine.wrap(nms)(boxes.t().contiguous().t(), scores, 0.4), expected)


def test_no_boxes(engine):
    none = torch.zeros(0)
    for out in (
        engine.wrap(nms)(torch.zeros(0, 4), none, 0.5),
        engine.wrap(batched_nms)(torch.zeros(0, 6), none, none.long(), 0.5),
        engine.wrap(nms_rotated)(torch.zeros(0, 5), none, 0.5),
    ):
        assert (out.shape, out.dtype) == ((0,), torch.int64)


def test_bad_arguments():
    boxes, scores = torch.rand(3, 4), torch.rand(3)
    for match, f, args in [
        ("boxes must be", nms, (boxes[0], scores)),
        ("boxes must be", nms, (torch.rand(3, 5), scores)),
        ("boxes must be", nms_rotated, (boxes, scores)),
        ("scores must have", nms, (boxes, torch.rand(3, 2))),
        ("scores must have", nms, (boxes, torch.rand(4))),
        ("idxs must have", batched_nms, (boxes, scores, torch.arange(2))),
        ("meta", nms, (boxes, scores.to("meta"))),
    ]:
        with pytest.raises(RuntimeError, match=match):
            f(*args, 0.5)
    with pytest.raises(ValueError, match="iou_threshold"):
        nms(boxes, scores, math.nan)


class Upright(torch.nn.Module):
    def forward(self, boxes, scores, idxs):
        return [nms(boxes, scores, 0.3), batched_nms(boxes, scores, idxs, 0.3)]


class Every(Upright):
    def forward(self, boxes, scores, idxs):
        turned = torch.cat([boxes.abs(), scores[:, None]], 1)
        kept = [nms(boxes, scores, 0.3), batched_nms(boxes, scores, idxs, 0.3)]
        return kept + [nms_rotated(turned, scores, 0.3, idxs)]


def example(count):
    boxes = random_boxes(count, extent=40)
    boxes[1::7] = boxes[1::7].roll(2, 1)
    return boxes, torch.randint(-4, 5, (count,)).float(), torch.randint(-1, 2, (count,))


def assert_captured(captured, model, counts=(30, 50)):
    for inputs in map(example, counts):
        assert [t.tolist() for t in captured(*inputs)] == [t.tolist() for t in model(*inputs)]


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_script_trace_and_compile():
    torch.compiler.reset()
    model = Every()
    assert_captured(torch.jit.script(model), model)
    assert_captured(torch.jit.trace(model, example(9)), model)
    assert_captured(torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager"), model)


@pytest.mark.parametrize("earlier", [False, True])
def test_onnx_has_the_standard_operator(earlier):
    onnxruntime = importlib.import_module("tests.dispatch.test_onnx").onnxruntime
    model, shapes = Upright().eval(), [{0: torch.export.Dim.DYNAMIC}] * 3
    if earlier:
        program = torch.export.export(model, example(9), dynamic_shapes=shapes)
        proto = torch.onnx.export(program, verbose=False).model_proto
    else:
        proto = torch.onnx.export(
            model, example(9), dynamic_shapes=shapes, verbose=False
        ).model_proto
    assert [node.op_type for node in proto.graph.node].count("NonMaxSuppression") == 2
    session = onnxruntime.InferenceSession(proto.SerializeToString())

    def run(*inputs):
        feed = {arg.name: x.numpy() for arg, x in zip(session.get_inputs(), inputs, strict=True)}
        return session.run(None, feed)

    assert_captured(run, model, (0, 1, 60))
