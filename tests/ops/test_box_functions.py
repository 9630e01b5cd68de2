import itertools
import math

import pytest
import torch

from interpol import ops
from tests.dispatch.transforms import assert_same, backward, leaves

peer = pytest.importorskip("torchvision.ops")

UPRIGHT, ROTATED = ["xyxy", "xywh", "cxcywh"], ["xywhr", "cxcywhr", "xyxyxyxy"]
MEASURES = ["box_iou", "generalized_box_iou", "distance_box_iou", "complete_box_iou"]
LOSSES = [name + "_loss" for name in MEASURES[1:]]
DTYPES = [torch.float64, torch.float32, torch.float16, torch.int64, torch.int16]


def corners(*shape, ndim=2):
    low = 60 * torch.rand(*shape, ndim, dtype=torch.float64) - 10
    return torch.cat([low, low + 2 + 40 * torch.rand_like(low)], -1)


def rotated(count, fmt="cxcywhr"):
    boxes = torch.rand(count, 5, dtype=torch.float64) * torch.tensor([40, 40, 30, 30, 720]) + 2
    return peer.box_convert(boxes, "cxcywhr", fmt)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_upright_formats(dtype):
    for source, target in itertools.product(UPRIGHT, repeat=2):
        boxes = peer.box_convert(corners(2, 7).round(), "xyxy", source).to(dtype)
        out = ops.box_convert(boxes, source, target)
        torch.testing.assert_close(out, peer.box_convert(boxes, source, target))
        assert out.data_ptr() != boxes.data_ptr()
        torch.testing.assert_close(ops.box_area(boxes, source), peer.box_area(boxes, source))
        actual, expected = (m.box_iou(boxes, boxes[:, :3], source) for m in (ops, peer))
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.int64], ids=str)
def test_rotated_formats(dtype):
    for source, target in itertools.product(ROTATED, repeat=2):
        boxes = rotated(9, source).to(dtype)
        actual, expected = (m.box_convert(boxes, source, target) for m in (ops, peer))
        assert_same(actual, expected, 1e-4)


@pytest.mark.parametrize("name", MEASURES + LOSSES)
def test_values_and_gradients(name):
    inputs = corners(30), corners(30)
    assert_same(backward(getattr(ops, name), inputs), backward(getattr(peer, name), inputs))
    for dtype in DTYPES[1:]:
        narrow = [boxes.round().to(dtype) for boxes in inputs]
        assert_same(
            getattr(ops, name)(*narrow), getattr(peer, name)(*(t.float() for t in narrow)), 1e-6
        )
    assert_same(torch.jit.script(getattr(ops, name))(*inputs), getattr(ops, name)(*inputs))


def test_the_aspect_of_inverted_and_flat_boxes():
    boxes = torch.tensor(
        [[5, 1, 2, 3], [1, 5, 2, 3], [5, 5, 1, 3], [1, 2, 5, 2], [1, 2, 1, 5]]
    ).double()
    others = torch.tensor([[-9.0, -9, 9, 20]]).double()
    assert_same(ops.complete_box_iou(boxes, others), peer.complete_box_iou(boxes, others))


@pytest.mark.parametrize("name", MEASURES + LOSSES)
@pytest.mark.parametrize("other", [(3, 3, 3, 3), (1, 1, 1, 1), (1, 3, 5, 3), (1, 1, 4, 5)])
def test_empty_boxes_give_finite_results(name, other):
    inputs = torch.full((1, 4), 3.0), torch.tensor([other], dtype=torch.float32)
    out, grads = backward(getattr(ops, name), inputs)
    assert all(t.isfinite().all() for t in (out, *grads))
    assert ops.box_iou(*inputs).item() == 0


@pytest.mark.parametrize("name", LOSSES)
def test_reductions(name):
    loss, a, b = getattr(ops, name), corners(5), corners(5)
    assert_same(loss(a, b, "mean"), loss(a, b).mean())
    assert_same(loss(a, b, "sum"), loss(a, b).sum())
    assert_same(loss(a[0], b[0]), loss(a, b)[0])
    assert backward(lambda *xs: loss(*xs, "mean"), (a[:0], b[:0]))[0].item() == 0
    with pytest.raises(ValueError, match="reduction must be"):
        loss(a, b, "average")


def test_3d_against_counted_voxels():
    boxes = (corners(6, ndim=3) / 6).round().long() + 2
    boxes[:, 3:] += 1
    masks = torch.zeros(6, 22, 23, 24, dtype=torch.bool)
    for mask, (x1, y1, z1, x2, y2, z2) in zip(masks, boxes.tolist(), strict=True):
        mask[z1:z2, y1:y2, x1:x2] = True
    shared, union = ((f(masks[:, None], masks)).sum((2, 3, 4)) for f in (torch.mul, torch.add))
    assert_same(ops.box_area(boxes), masks.sum((1, 2, 3)))
    for fmt in UPRIGHT:
        converted = ops.box_convert(boxes, "xyxy", fmt)
        assert_same(ops.box_iou(converted, converted, fmt), shared / union, 1e-6)
    assert_same(ops.masks_to_boxes(masks), boxes - torch.tensor([0.0, 0, 0, 1, 1, 1]))


def test_3d_by_hand():
    a, b = torch.tensor([[0.0, 0, 0, 2, 2, 2]]), torch.tensor([[1.0, 1, 1, 3, 3, 4]])
    assert ops.generalized_box_iou(a, b).item() == pytest.approx(1 / 19 - 17 / 36)
    assert ops.distance_box_iou_loss(a, b).item() == pytest.approx(1 - 1 / 19 + 4.25 / 34)
    assert ops.clip_boxes_to_image(b - 2, (1, 5, 9)).tolist() == [[0, 0, 0, 1, 1, 1]]
    assert ops.remove_small_boxes(torch.cat([a, b, b * a[0, [3] * 6]]), 2.5).tolist() == [2]
    with pytest.raises(ValueError, match="must be 2-d"):
        ops.complete_box_iou(a, b)


@pytest.mark.parametrize("fmt", ROTATED)
def test_rotated_iou(fmt):
    a, b = rotated(60, fmt), rotated(50, fmt)
    expected = peer.box_iou(a, b, fmt)
    for dtype in torch.float64, torch.float32:
        actual = ops.box_iou(a.to(dtype), b.to(dtype), fmt)
        assert_same(actual.float(), expected.float(), 1e-5)
        assert not actual[expected == 0].any()
    assert_same(torch.jit.script(ops.box_iou)(a[None], b, fmt)[0], ops.box_iou(a, b, fmt))
    assert_same(ops.box_area(a, fmt), ops.box_convert(a, fmt, "xywhr")[:, 2:4].prod(1))


@pytest.mark.parametrize("angle", [0, 1e-4, 30, 45, 90, 180])
def test_rotated_boxes_that_share_edges(angle):
    """All whole boxes in a small square, turned together, far from the origin."""
    spans = list(itertools.combinations(range(4), 2))
    upright = torch.tensor([[x[0], y[0], x[1], y[1]] for x in spans for y in spans]).double()
    centre, size = ops.box_convert(upright, "xyxy", "cxcywh").split(2, 1)
    c, s = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    centre = centre @ centre.new_tensor([[c, -s], [s, c]]) + 20
    a = torch.cat([centre, size, size.new_full((36, 1), angle)], 1)
    b = torch.cat([centre, size.flip(1), size.new_full((36, 1), angle + 90)], 1)
    for other, (dtype, tolerance) in itertools.product(
        (a, b), [(torch.float64, 1e-11), (torch.float32, 1e-5)]
    ):
        out, grads = backward(
            lambda *xs: ops.box_iou(*xs, "cxcywhr"), (a.to(dtype), other.to(dtype))
        )
        assert_same(out.double(), ops.box_iou(upright, upright), tolerance)
        assert all(grad.abs().max() < 100 for grad in grads)


def test_rotated_gradients():
    def iou(a, b):
        return ops.box_iou(a, b, "cxcywhr")

    a, b = rotated(4), rotated(5)
    assert iou(a, b).count_nonzero() > 5
    assert torch.autograd.gradcheck(iou, leaves((a, b)))
    assert torch.autograd.gradgradcheck(iou, leaves((a, b)), fast_mode=True)
    # Parallel edges are a kink of the formula, and not of the area.
    b[:, 4] = a[:, 4] = 0
    assert torch.autograd.gradcheck(iou, leaves((a, b)))
    out, grads = backward(iou, (0 * a, 0 * b))
    assert not out.any()
    assert all(grad.isfinite().all() for grad in grads)
    a[0, 2] = math.nan
    assert iou(a, b).isnan().all(1).tolist() == [True, False, False, False]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_clip_and_remove(dtype):
    boxes = corners(2, 20).round().to(dtype)
    for form in (lambda f: f), torch.jit.script:
        clipped = form(ops.clip_boxes_to_image)(boxes, (30, 45))
        assert_same(clipped, peer.clip_boxes_to_image(boxes, (30, 45)), 0)
        kept = form(ops.remove_small_boxes)(boxes[0], 15)
        assert kept.tolist() == peer.remove_small_boxes(boxes[0], 15).tolist()


def test_narrow_integers_do_not_wrap():
    boxes = torch.tensor([[100, 120, 250, 240]], dtype=torch.uint8)
    assert ops.box_convert(boxes, "xyxy", "cxcywh").tolist() == [[175, 180, 150, 120]]
    assert ops.box_area(boxes).item() == 18000
    assert ops.clip_boxes_to_image(boxes, (200, 300)).tolist() == [[100, 120, 250, 200]]


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float16], ids=str)
def test_masks_to_boxes(dtype):
    masks = (torch.rand(12, 5, 300) < 0.002).to(dtype)
    masks[0] = 0
    for function in ops.masks_to_boxes, torch.jit.script(ops.masks_to_boxes):
        assert_same(function(masks), peer.masks_to_boxes(masks), 0)
    assert ops.masks_to_boxes(masks[:0]).shape == (0, 4)
    assert ops.masks_to_boxes(masks[:2, :0]).tolist() == [[0] * 4] * 2


def test_bad_boxes():
    for formats in ("xwyh", "xyxy"), ("xyxy", "cxwyh"):
        with pytest.raises(ValueError, match="a format must be"):
            ops.box_convert(corners(2), *formats)
    with pytest.raises(NotImplementedError, match="only one is rotated"):
        ops.box_convert(corners(2), "xyxy", "xywhr")
    with pytest.raises(ValueError, match=r"got shape \[2, 5\]"):
        ops.box_iou(rotated(2), rotated(2))
    with pytest.raises(ValueError, match="both 3-d"):
        ops.box_iou(corners(2), corners(2, ndim=3))
    with pytest.raises(ValueError, match="size needs one entry"):
        ops.clip_boxes_to_image(corners(2, ndim=3), (4, 4))
    with pytest.raises(ValueError, match=r"must be \(N, 4\)"):
        ops.remove_small_boxes(corners(2, 3), 1)


def test_frozen_batch_norm():
    trained, x = torch.nn.BatchNorm2d(3), torch.randn(2, 3, 4, 5)
    torch.nn.init.normal_(trained.weight), torch.nn.init.normal_(trained.bias), trained(x + 1)
    frozen, state = ops.misc.FrozenBatchNorm2d(3), trained.state_dict()
    assert_same(frozen.state_dict(), peer.FrozenBatchNorm2d(3).state_dict())
    assert list(frozen.state_dict()) == list(peer.FrozenBatchNorm2d(3).state_dict())
    frozen.load_state_dict(state)
    assert "num_batches_tracked" in state
    assert not list(frozen.parameters())
    for form in frozen.train(), torch.jit.script(frozen):
        assert_same(form(x), trained.eval()(x), 1e-5)
    with pytest.warns(DeprecationWarning, match="`n` is deprecated"):
        assert repr(ops.FrozenBatchNorm2d(32, eps=1e-5, n=32)) == "FrozenBatchNorm2d(32, eps=1e-05)"


def test_new_empty_tensor():
    out = ops.new_empty_tensor(torch.ones(2, dtype=torch.float16), [3, 0, 2])
    assert (out.shape, out.dtype) == ((3, 0, 2), torch.float16)
