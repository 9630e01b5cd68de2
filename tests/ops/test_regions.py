"""roi_align, roi_pool and their position-sensitive forms."""

import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from interpol.ops._utils import check_roi_boxes_shape, convert_boxes_to_roi_format
from interpol.ops.ps_roi_align import ps_roi_align
from interpol.ops.ps_roi_pool import ps_roi_pool
from interpol.ops.roi_align import roi_align
from interpol.ops.roi_pool import roi_pool
from tests import oracle

F32, F64 = torch.float32, torch.float64
FUNCTIONS = [roi_align, ps_roi_align, roi_pool, ps_roi_pool]
each_function = pytest.mark.parametrize("f", FUNCTIONS, ids=lambda f: f.__name__)


@pytest.fixture
def peer():
    return pytest.importorskip("torchvision").ops


def random_rois(count, images, sizes, dtype=F64, inverted=True):
    """Ordinary, tiny, huge and whole-pixel boxes, many of them over an edge."""
    extent = torch.tensor(sizes[::-1], dtype=F64)
    low = (1.4 * torch.rand(count, len(sizes), dtype=F64) - 0.3) * extent
    sides = torch.rand_like(low) * extent
    sides[1::5] *= 0.02
    sides[2::5] *= 6
    low[2::5] -= sides[2::5] / 2
    if inverted:
        sides[3::10] *= -1
    boxes = torch.cat([low, low + sides], 1)
    boxes[4::5] = boxes[4::5].round()
    return torch.cat([torch.randint(images, (count, 1)), boxes], 1).to(dtype)


def with_gradient(f, x, *args, **options):
    x = x.detach().requires_grad_()
    out = f(x, *args, **options)
    cotangent = torch.arange(out.numel()).cos().reshape(out.shape).to(out.dtype)
    return out, torch.autograd.grad(out, x, cotangent)[0]


def assert_near(actual, expected, dtype):
    tolerance = 1e-11 if dtype == F64 else 5e-5
    assert_close(actual, expected, rtol=tolerance, atol=tolerance)


LAYOUTS = {
    "contiguous": lambda x: x,
    "channels-last": lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1),
    "transposed": lambda x: x.mT.contiguous().mT,
    "cropped": lambda x: torch.nn.functional.pad(x, [1, 2])[..., 1:-2],
    "expanded": lambda x: x[:1, :1].expand_as(x),
}


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 1, 2, 5])
def test_roi_align_matches_torchvision(engine, peer, ratio, aligned, dtype):
    x, rois = torch.randn(2, 5, 9, 13, dtype=dtype), random_rois(40, 2, [18, 26], dtype)
    args = rois, (3, 4), 0.5, ratio, aligned
    expected = with_gradient(peer.roi_align, x, *args)
    assert_near(with_gradient(engine.wrap(roi_align), x, *args), expected, dtype)


@pytest.mark.parametrize("ratio", [-1, 2])
def test_ps_roi_align_matches_torchvision(engine, peer, ratio):
    x, rois = torch.randn(2, 6 * 19, 9, 13, dtype=F64), random_rois(40, 2, [18, 26], F64, ratio > 0)
    rois[:, 3:] += 0.5  # The peer divides by 0 for an empty box.
    expected = with_gradient(peer.ps_roi_align, x, rois, (2, 3), 0.5, ratio)
    assert_near(
        with_gradient(engine.wrap(ps_roi_align), x, rois, (2, 3), 0.5, ratio), expected, F64
    )


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_pooling_matches_torchvision(engine, peer, dtype):
    # Few values, so that maxima tie. Rounding adds a row to boxes 29 and 57 high.
    x, rois = torch.randint(9, (2, 21, 60, 13)).to(dtype), random_rois(30, 2, [120, 26], dtype)
    rois[:3] = torch.tensor([[0, 1, 0, 9, 56], [1, -1, 0, 9, 112], [1, 1, -3, 5, 7]])
    args = rois, (7, 3), 0.5
    expected = with_gradient(peer.roi_pool, x, *args)
    assert_near(with_gradient(engine.wrap(roi_pool), x, *args), expected, dtype)
    assert_near(engine.wrap(ps_roi_pool)(x, *args), peer.ps_roi_pool(x, *args), dtype)


def test_ps_roi_pool_has_its_true_gradient(engine):
    x, rois = torch.tensor([[[[1.0, 2], [3, 4]]]]), torch.tensor([[0.0, 0, 0, 2, 2]])
    out, grad = with_gradient(engine.wrap(ps_roi_pool), x, rois, 1)
    assert (out.item(), grad.flatten().tolist()) == (1, [1, 0, 0, 0])


# Many boxes are read through a transposed tile, and few straight from the map.
@pytest.mark.parametrize("count", [2, 40])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["roi_align", "roi_pool", "ps_roi_align"])
def test_layouts(engine, peer, name, layout, count):
    x = LAYOUTS[layout](torch.randn(3, 36, 17, 19))
    args = random_rois(count, 2, [17, 19], F32), 2, 1.0, *[2] * ("align" in name)
    actual = with_gradient(engine.wrap(globals()[name]), x, *args)
    assert actual[0].is_contiguous()
    assert_near(actual, with_gradient(getattr(peer, name), x.contiguous(), *args), F32)


def align_by_loops(x, rois, bins, ratio, orders):
    """Aligned, at scale 1, in any dimension."""
    outs = []
    for image, *box in rois.tolist():
        out = x[int(image)]
        for d, (n, count, order) in enumerate(zip(x.shape[2:], bins, orders, strict=True)):
            start, end = box[len(bins) - 1 - d] - 0.5, box[-1 - d] - 0.5
            step, matrix = (end - start) / count, x.new_zeros(count, n)
            samples = ratio if ratio > 0 else math.ceil(step)
            for i, a in itertools.product(range(count), range(samples)):
                at = start + i * step + (a + 0.5) * step / samples
                if -1 <= at <= n:
                    row = oracle.axis_matrix([min(max(at, 0), n - 1)], n, order, "replicate")
                    matrix[i] += row[0] / samples
            out = torch.tensordot(out, matrix, ([1], [1]))
        outs.append(out)
    return torch.stack(outs)


def pool_by_loops(x, rois, bins, inclusive, reduce):
    outs = []
    for image, *box in rois.tolist():
        box, spans = [math.copysign(math.floor(abs(v) + 0.5), v) for v in box], []
        for d, count in enumerate(bins):
            start, last = box[len(bins) - 1 - d], x.shape[2 + d] - (not inclusive)
            step = max(box[-1 - d] - start + inclusive, 1) / count
            edges = [(math.floor(i * step), math.ceil((i + 1) * step)) for i in range(count)]
            spans.append([slice(*(int(min(max(start + e, 0), last)) for e in p)) for p in edges])
        parts = [x[(int(image), slice(None), *s)].flatten(1) for s in itertools.product(*spans)]
        values = [reduce(part, 1) if part.numel() else part.sum(1) for part in parts]
        outs.append(torch.stack(values, 1).unflatten(1, bins))
    return torch.stack(outs)


def own_channels(out):
    bins = out.shape[2:]
    return out.flatten(2).unflatten(1, (-1, bins.numel())).diagonal(0, 2, 3).unflatten(2, bins)


@pytest.mark.parametrize(
    ("sizes", "ratio", "orders"),
    [
        ([4, 5, 6], -1, [1, 1, 1]),
        ([4, 1, 6], 2, [3, 0, 2]),
        ([5, 6], 3, [0, 0]),
        ([5, 6], -1, [3, 3]),
        ([5, 6], 1, [4, 7]),
    ],
    ids=str,
)
def test_volumes_and_orders_match_plain_loops(engine, sizes, ratio, orders):
    bins = [2, 1, 3][-len(sizes) :]
    x, rois = torch.randn(2, 18, *sizes, dtype=F64), random_rois(10, 2, sizes)
    expected = with_gradient(align_by_loops, x, rois, bins, ratio, orders)
    actual = with_gradient(engine.wrap(roi_align), x, rois, bins, 1.0, ratio, True, orders)
    assert_near(actual, expected, F64)
    sensitive = engine.wrap(ps_roi_align)(x, rois, bins, 1.0, ratio, orders)
    assert_near(sensitive, own_channels(expected[0]), F64)


def test_pooled_volumes_match_plain_loops(engine):
    x, rois = torch.randn(2, 12, 4, 5, 6, dtype=F64), random_rois(20, 2, [4, 5, 6])
    expected = with_gradient(pool_by_loops, x, rois, [2, 1, 3], True, torch.amax)
    assert_near(with_gradient(engine.wrap(roi_pool), x, rois, [2, 1, 3]), expected, F64)
    expected = with_gradient(
        lambda x: own_channels(pool_by_loops(x, rois, [2, 1, 3], False, torch.mean)), x
    )
    assert_near(with_gradient(engine.wrap(ps_roi_pool), x, rois, [2, 1, 3]), expected, F64)


def test_the_gradient_of_a_box_on_a_ramp(engine):
    ramp, box = torch.arange(36.0).reshape(1, 1, 6, 6), torch.tensor([[1.0, 1, 4, 4]])
    box.requires_grad_()
    assert not engine.wrap(roi_align)(ramp, [box], 1, aligned=True).requires_grad
    engine.wrap(roi_align)(ramp, [box], 1, aligned=True, box_grad=True).backward()
    assert_close(box.grad, torch.tensor([[0.5, 3, 0.5, 3]]))


@pytest.mark.parametrize(
    ("f", "sizes", "ratio", "order"),
    [(roi_align, [5, 6], 2, 1), (roi_align, [3, 4, 5], -1, 3), (ps_roi_align, [5, 6], -1, 2)],
)
def test_two_derivatives_in_the_map_and_the_boxes(engine, f, sizes, ratio, order):
    bins = [1, 2, 3][-len(sizes) :]
    x, rois = torch.randn(2, 18, *sizes, dtype=F64), random_rois(4, 2, sizes)
    inputs = x.requires_grad_(), rois[:, 1:].clone().requires_grad_()

    def call(x, boxes):
        options = {"sampling_ratio": ratio, "interpolation": order, "box_grad": True}
        return engine.wrap(f)(x, [boxes[:1], boxes[1:]], bins, **options)

    assert torch.autograd.gradcheck(call, inputs, fast_mode=True, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True, nondet_tol=1e-12)


@each_function
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("count", [1, 30])
def test_half_features_keep_float32_boxes_and_sums(engine, f, dtype, count):
    x, rois = torch.randn(1, 20, 3, 90).to(dtype), random_rois(count, 1, [3, 90], F32)
    expected = [t.to(dtype) for t in with_gradient(engine.wrap(f), x.float(), rois, 2)]
    out, grad = with_gradient(engine.wrap(f), x, rois, 2)
    assert_close(out, expected[0])
    assert_close(
        grad, expected[1], rtol=0, atol=4 * torch.finfo(dtype).eps * grad.abs().max().item()
    )
    for boxes in rois, rois.to(dtype):
        with torch.autocast(engine.device, dtype):
            cast = [engine.wrap(f)(t, boxes, 2) for t in (x, x.float())]
        assert_close(cast, [engine.wrap(f)(t, boxes.float(), 2) for t in (x, x.float())])


@each_function
@pytest.mark.parametrize("dtype", [torch.int64, F64], ids=str)
def test_boxes_of_another_type(f, dtype):
    x, rois = torch.randn(1, 4, 6, 6), torch.tensor([[0, 1, 0, 4, 5]])
    assert_close(f(x, rois.to(dtype), 2), f(x, rois.float(), 2))


@each_function
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_box_that_is_not_finite_is_nan_alone(engine, f, bad):
    x, rois = torch.randn(2, 4, 6, 6), torch.tensor([[1.0, 0, 1, 5, 4], [0, 1, 1, bad, 4]])
    out, grad = with_gradient(engine.wrap(f), x, rois, 2)
    assert out[1].isnan().all()
    assert_close((out[:1], grad), with_gradient(engine.wrap(f), x, rois[:1], 2))


def test_a_box_that_is_not_finite_gets_no_gradient(engine):
    rois = torch.tensor([[0.0, 0, 1, 5, 4], [0, 1, 1, math.nan, 4]], requires_grad=True)
    engine.wrap(roi_align)(
        torch.randn(1, 4, 6, 6), rois, 2, box_grad=True
    ).square().sum().backward()
    assert rois.grad[0, 1:].abs().min() > 0
    assert not rois.grad[1].any()


def test_a_huge_box_is_bounded_by_the_map(engine):
    x = torch.rand(1, 1, 6, 6, dtype=F64)
    for box in [0, 0, 4e4, 4e4], [-900.3, -40.1, 700.7, 3.2]:
        rois = torch.tensor([[0, *box]], dtype=F64)
        expected = align_by_loops(x, rois, [2, 2], -1, [1, 1])
        assert_close(engine.wrap(roi_align)(x, rois, 2, aligned=True), expected, rtol=1e-9, atol=0)
    rois = torch.tensor([[0, -3e38, -3e38, 3e38, 3e38], [0, 0, 0, 1e20, 1e20]])
    for f in FUNCTIONS:
        assert engine.wrap(f)(x.float(), rois, 1).isfinite().all()
    assert engine.wrap(roi_pool)(x, rois, 1)[1] == x.max()


def test_empty_aligned_boxes_are_zero(engine):
    x, rois = torch.ones(1, 4, 6, 6), torch.tensor([[0.0, 3, 3, 3, 3], [0, 5, 1, 1, 4]])
    assert not engine.wrap(roi_align)(x, rois, 2, aligned=True).any()
    assert not engine.wrap(ps_roi_align)(x, rois, 2).any()


@each_function
def test_a_nan_pixel_stays_in_its_bins(engine, f):
    x, rois = torch.rand(1, 4, 9, 9), torch.tensor([[0.0, 2, 2, 5, 5], [0, -30, -30, -20, -20]])
    expected = engine.wrap(f)(x, rois, 2)
    x[..., 0, :] = x[..., -1] = math.nan
    assert_close(engine.wrap(f)(x, rois, 2), expected)


@pytest.mark.parametrize("channels", [1, 16])
def test_roi_pool_skips_nan(engine, peer, channels):
    x = torch.tensor([math.nan, -math.inf, math.nan, -2]).repeat(1, channels, 1, 1)
    args = torch.tensor([[0.0, 0, 0, 3, 0]]).repeat(4, 1), (1, 2)
    assert_close(
        with_gradient(engine.wrap(roi_pool), x, *args), with_gradient(peer.roi_pool, x, *args)
    )


@pytest.mark.parametrize("dtype", [F32, F64, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("sizes", [(9, 13), (4, 5, 6)], ids=str)
def test_roi_pool_is_the_same_without_a_gradient(engine, dtype, sizes):
    kinds = torch.tensor([math.nan, -math.inf, math.inf, -0.0, 0, -1, -2, -1e300], dtype=F64)
    odds = torch.tensor([20, 20, 0.1, 1, 1, 1, 1, 1]).expand(2 * 37 * math.prod(sizes), -1)
    x = kinds[odds.multinomial(1)].to(dtype).view(2, 37, *sizes)
    for count, image in itertools.product([2, 40], [x, x[:, :3], LAYOUTS["channels-last"](x)]):
        rois = random_rois(count, 2, sizes, F32)
        rois[0, 1] = math.nan
        got = engine.wrap(roi_pool)(image, rois, 3)
        expected = with_gradient(engine.wrap(roi_pool), image, rois, 3)[0]
        assert_close(got, expected, rtol=0, atol=0, equal_nan=True)
        assert torch.equal(got[1:].signbit(), expected[1:].signbit())


@each_function
def test_nothing_to_pool(engine, f):
    channels, one = 2 if f.__name__.startswith("ps") else 8, torch.tensor([[0.0, 1, 1, 4, 4]])
    for images, boxes in itertools.product([0, 2], [[], (), [one[:0, 1:]], one[:0]]):
        out, grad = with_gradient(engine.wrap(f), torch.ones(images, 8, 6, 6), boxes, 2)
        assert out.shape == (0, channels, 2, 2)
        assert not grad.any()
    assert with_gradient(engine.wrap(f), torch.ones(1, 0, 6, 6), one, 2)[0].shape == (1, 0, 2, 2)


@each_function
@pytest.mark.parametrize("index", [2, -1, 5e6, 1e30, math.inf])
def test_a_bad_image_index(engine, f, index):
    x, rois = torch.ones(2, 4, 6, 6), torch.tensor([[1, 1, 1, 4, 4.0], [index, 1, 1, 4, 4]])
    if engine.device == "cpu":
        with pytest.raises(IndexError, match="row 1 must be 0 to 1"):
            f(x, rois, 2)
    else:
        assert engine.wrap(f)(x, rois, 2).isnan().flatten(1).all(1).tolist() == [False, True]


@each_function
def test_bad_arguments(f):
    x, rois = torch.ones(2, 4, 6, 6), torch.tensor([[0.0, 1, 1, 4, 4]])
    for error, match, args in [
        (IndexError, "item 2 .* 0 to 1", (x, [rois[:, 1:]] * 3, 2)),
        (IndexError, "empty batch", (x[:0], rois, 2)),
        (AssertionError, r"\(K, 5\)", (x, rois[:, 1:], 2)),
        (AssertionError, r"\(K, 7\)", (x[None], rois, 2)),
        (AssertionError, r"\(L, 4\)", (x, [rois], 2)),
        (AssertionError, "list of tensors", (x, rois.numpy(), 2)),
        (ValueError, "output_size", (x, rois, 0)),
        (ValueError, "output_size", (x, rois, (2, 2, 2))),
        (TypeError, "output_size", (x, rois, 1.5)),
        (ValueError, "spatial_scale", (x, rois, 2, math.nan)),
        (ValueError, "empty spatial", (x[..., :0], rois, 2)),
        (ValueError, "input must be", (x[0], rois, 2)),
        (ValueError, "meta", (x, rois.to("meta"), 2)),
        (TypeError, "floating", (x.long(), rois, 2)),
    ]:
        with pytest.raises(error, match=match):
            f(*args)
    if "align" in f.__name__:
        with pytest.raises(TypeError, match="sampling_ratio"):
            f(x, rois, 2, 1.0, 2.5)
    if f.__name__.startswith("ps"):
        with pytest.raises(RuntimeError, match="multiple of the 9 bins"):
            f(x, rois, 3)


def test_lists_of_boxes():
    boxes = torch.rand(2, 4), torch.rand(0, 4), torch.rand(1, 4)
    rois = convert_boxes_to_roi_format(boxes)
    assert check_roi_boxes_shape(boxes) is check_roi_boxes_shape(rois) is None
    assert rois[:, 0].tolist() == [0, 0, 2]
    assert torch.equal(rois[:, 1:], torch.cat(boxes))
    many = convert_boxes_to_roi_format([torch.ones(1, 4, dtype=torch.bfloat16)] * 300)
    assert many[:, 0].tolist() == list(range(300))


@each_function
def test_threads_change_no_bit(f, threads):
    x, rois = torch.randn(1, 36, 20, 20), random_rois(300, 1, [20, 20], F32)
    results = []
    for count in 1, 5:
        threads(count)
        boxes = rois.clone().requires_grad_()
        results.append([*with_gradient(f, x, rois, 3)])
        if "align" in f.__name__:
            results[-1] += torch.autograd.grad(f(x, boxes, 3, box_grad=True).sum(), boxes)
    assert_close(*results, rtol=0, atol=0)
