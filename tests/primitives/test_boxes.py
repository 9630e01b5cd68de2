"""sample_boxes against dense matrices made from each filter's definition."""

import itertools
import math
import random
from functools import cache

import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import interpol
from interpol import functional, ops, sample_boxes, testing
from tests import oracle

F32, F64 = torch.float32, torch.float64
FILTERS = "point", "mean", "area", "pixels", "widened"


@cache
def spline(order, integrals=0):
    """SciPy's centred B-spline, or its integral, which is constant beyond its ends."""
    reach = (order + 1) / 2
    basis = BSpline.basis_element(np.arange(order + 2) - reach).antiderivative(integrals)
    return lambda t: basis(t.clip(-reach, reach)) * (integrals or (np.abs(t) < reach))


def raw_taps(centre, step, order, filter, samples):
    """Lists of (position, {index: weight}): the samples of one cell, before any bound."""
    low, high = sorted([centre - step / 2, centre + step / 2])
    reach = 4 * abs(step) + 5
    near, places = np.arange(math.floor(centre - reach), math.ceil(centre + reach)), [centre]
    if filter == "pixels":
        weights = [(near - 0.5 < high) & (near + 0.5 > low)]
    elif filter == "area":
        weights = [spline(order, 1)(high - near) - spline(order, 1)(low - near)]
    elif filter == "widened":
        weights = [spline(order)((near - centre) / max(abs(step), 1))]
    else:
        count = 1 if filter == "point" else samples or max(math.ceil(step), 0)
        places = [centre + step * ((a + 0.5) / count - 0.5) for a in range(count)]
        weights = [spline(order)(x - near) for x in places]
    return [
        (x, dict(zip(near.tolist(), w.tolist(), strict=True)))
        for x, w in zip(places, weights, strict=True)
    ]


@cache
def axis_matrix(start, step, m, n, order, bound, filter, samples, anchor, margin):
    """(m, n + 1). The last column is the share of the fill."""
    rows = torch.zeros(m, n + 1, dtype=F64)
    for j in range(m):
        centre = start + (j + {"edges": 0.5, "first": 0, "last": 1 - m}[anchor]) * step
        found = raw_taps(centre, step, order, filter, samples)
        rows[j, n] = not found
        for x, taps in found:
            taps = {i: w for i, w in taps.items() if w and (bound != "cut" or 0 <= i < n)}
            if not taps or (margin is not None and not -margin <= x <= n - 1 + margin):
                rows[j, n] += 1 / len(found)
                continue
            total = sum(taps.values()) * len(found)
            for i, w in taps.items():
                sample, sign = oracle.extended(i, n, "zero" if bound == "cut" else bound)
                share = w / total
                rows[j, sample] += sign * share
                rows[j, n] += share * (sign == 0 and bound == "zero")
    return rows


def draw_case(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    filter, ndim = FILTERS[seed % 5], draw.choice([1, 2, 2, 3, 4])
    sizes, shape = ([draw.randint(1, top) for _ in range(ndim)] for top in (7, 3))
    options = {
        "interpolation": [draw.choice([0, 1, 1, 2, 3, 6]) for _ in range(ndim)],
        "bound": draw.choice([*oracle.BOUNDS, "zero", *["cut"] * 2 * (seed % 5 > 1)]),
        "filter": filter,
        "samples": draw.choice([0, 0, 1, 3]),
        "anchor": draw.choice(["edges", "first", "last"]),
        "margin": draw.choice([None, None, 0.7]),
    }
    rows = draw.choice([0, 0, 2, 3])  # 0 for one box on every image
    start, step = torch.rand(2, max(rows, 1), ndim, dtype=F64)
    start, step = 10 * start - 3, (step - 0.15) * draw.choice([1, 4, 15])
    index = torch.randint(2, (rows,)) if rows == 3 else None
    geometry = (start, step) if rows else (start[0], step[0])
    return (
        torch.randn(2, draw.choice([1, 5, 17]), *sizes, dtype=F64),
        *geometry,
        shape,
        index,
        options,
    )


def by_matrices(image, start, step, shape, index, options, fill=0.0):
    images = image if index is None else image[index]
    outs, (orders, *rest) = [], options.values()
    for k, out in enumerate(images):
        kept = torch.ones([], dtype=F64)
        for d, (m, n) in enumerate(zip(shape, image.shape[2:], strict=True)):
            box = (t.expand(len(images), -1)[k, d].item() for t in (start, step))
            rows = axis_matrix(*box, m, n, orders[d], *rest)
            out = torch.tensordot(out, rows[:, :n], ([1], [1]))
            kept = kept[..., None] * (1 - rows[:, n])
        outs.append(out + fill * (1 - kept))
    return torch.stack(outs)


@pytest.mark.parametrize("seed", range(60))
def test_values_fill_and_adjoint(engine, seed):
    image, start, step, shape, index, options = case = draw_case(seed)
    expected = by_matrices(image.requires_grad_(), *case[1:], fill=2.5)
    call = engine.wrap(lambda x, *box, **more: sample_boxes(x, *box, shape, **more, **options))
    close = {"rtol": 1e-8, "atol": 1e-8}
    assert_close(call(image, start, step, index=index, fill=2.5), expected, **close)
    narrow = call(image.detach().float(), start, step, index=index, fill=2.5, channels_last=True)
    assert_close(narrow, expected.float(), rtol=1e-5, atol=1e-5)
    values, size = torch.randn_like(expected), image.shape[2:]
    pushed = call(
        values, start, step, index=index, adjoint_shape=[2] * (index is not None) + [*size]
    )
    assert_close(pushed, torch.autograd.grad(expected, image, values)[0], **close)


@pytest.mark.parametrize("seed", [seed for seed in range(30) if seed % 5 != 3])
def test_two_derivatives_in_the_geometry(seed):
    image, start, step, shape, index, options = draw_case(seed)

    def call(*inputs):
        return sample_boxes(*inputs, shape, index=index, fill=0.5, **options)

    inputs = [t.clone().requires_grad_() for t in (image[:, :2], start, step)]
    assert_close(call(*inputs), call(*(t.detach() for t in inputs)))
    assert torch.autograd.gradcheck(call, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True)


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_a_pyramid_in_one_call(engine, reduce):
    maps = [torch.randn(2, 18, n, n + 1, dtype=F64, requires_grad=True) for n in (9, 5, 2)]
    start, step, level, index = (
        *torch.rand(2, 7, 2, dtype=F64),
        torch.arange(7) % 3,
        torch.arange(7) % 2,
    )
    options = {"filter": "pixels", "reduce": reduce, "fill": 3}
    call = engine.wrap(lambda x, *box, **more: sample_boxes(x, *box, [2, 3], **options, **more))
    ours = call(maps, start, 2 * step, index=index, level=level)
    alone = [
        call(maps[k % 3], start[k, None], 2 * step[k, None], index=index[k, None]) for k in range(7)
    ]
    results = [
        (out, torch.autograd.grad(out.square().sum(), maps)) for out in (ours, torch.cat(alone))
    ]
    assert_close(*results)
    assert_close(call([m.detach() for m in maps], start, 2 * step, index=index, level=level), ours)
    if engine.device == "cpu":
        with pytest.raises(IndexError, match="level in row 2 must be 0 to 2"):
            call(maps, start, step, index=index, level=level + 1)


def test_two_derivatives_of_a_pyramid():
    maps = [torch.randn(1, 2, n, n, dtype=F64, requires_grad=True) for n in (4, 3)]
    box = torch.rand(2, 3, 2, dtype=F64)
    rows = {"index": torch.zeros(3), "level": torch.tensor([1, 0, 1])}
    assert torch.autograd.gradgradcheck(lambda *m: sample_boxes(m, *box, [2, 2], **rows), maps)


@pytest.mark.parametrize("size", [(5, 4), (70, 70)])
def test_crop_and_resize_is_grid_sample(engine, size):
    image, low, span = torch.rand(3, 2, 9, 11), 3 * torch.rand(4, 2), 7 * torch.rand(4, 2) - 2
    index = torch.tensor([2, 0, 0, 1])
    ours = engine.sample_boxes(image, low, span, size, anchor="centres", per=0, index=index)
    along = interpol.identity_grid(size) / (torch.tensor(size) - 1)
    grid = (low[:, None, None] + along * span[:, None, None]) / torch.tensor([4, 5]) - 1
    assert_close(
        ours, torch.nn.functional.grid_sample(image[index], grid.flip(-1), align_corners=True)
    )


@pytest.mark.parametrize("rows", [(), (2,)])
def test_a_nan_box_is_nan_and_sends_nothing(engine, rows):
    image, start = torch.ones(2, 1, 4, requires_grad=True), torch.full((*rows, 1), math.nan)
    out = engine.sample_boxes(image, start, torch.ones(1), [3])
    assert out.isnan().all()
    assert not torch.autograd.grad(out, image, torch.ones_like(out))[0].any()


@pytest.mark.parametrize(("filter", "dtype"), list(itertools.product(FILTERS, [F32, F64])))
def test_huge_boxes_end_or_are_refused(engine, filter, dtype):
    image = torch.ones(1, 1, 5)
    for start, step in itertools.product([0, -1e9, 3e38, -math.inf], [0, 1e-30, 1e9, -math.inf]):
        box = (torch.tensor([[v]], dtype=dtype) for v in (start, step))
        if filter == "widened" and abs(step) > 1 and engine.device == "cpu":
            with pytest.raises(ValueError, match="too many taps"):
                engine.sample_boxes(image, *box, [3], filter=filter)
        elif engine.device == "cpu":
            out = engine.sample_boxes(image, *box, [3], filter=filter, index=torch.zeros(1))
            assert ((out >= 0) & (out <= 1 + 1e-6)).all(), (start, step)


def test_bad_arguments():
    image, box = torch.ones(1, 1, 4, 4), torch.ones(2)
    for error, match, args, options in [
        (ValueError, "start and step", (image, box, box[:1], [2, 2]), {}),
        (ValueError, "shape needs 2", (image, box, box, [2]), {}),
        (ValueError, "filter must be", (image, box, box, [2, 2]), {"filter": "box"}),
        (ValueError, "interpolation must be", (image, box, box, [2, 2], "lanczos"), {}),
        (ValueError, "bound must be", (image, box, box, [2, 2], 1, "cut"), {}),
        (ValueError, "per, samples and trim", (image, box, box, [2, 2]), {"samples": -1}),
        (ValueError, "margin must be", (image, box, box, [2, 2]), {"margin": -1.0}),
        (ValueError, "reduce must be", (image, box, box, [2, 2]), {"reduce": "min"}),
        (ValueError, "needs a level", ([image, image], box, box, [2, 2]), {}),
        (ValueError, "expected start", (image, box.expand(3, 2), box, [2, 2]), {}),
        (ValueError, "empty spatial", (image[..., :0], box, box, [2, 2]), {}),
        (IndexError, "row 0 must be 0 to 0", (image, box, box, [2, 2]), {"index": torch.ones(1)}),
    ]:
        with pytest.raises(error, match=match):
            sample_boxes(*args, **options)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args, kwargs=None):
        self.seen += [] if operator.is_view else [operator]
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("aligned", [False, True])
def test_operators_are_a_few_calls(aligned):
    image, rois = torch.randn(2, 3, 9, 9), torch.tensor([[1, 1.0, 2, 6, 7]])
    with Operators() as calls:
        ops.roi_align(image, rois, (2, 3), 0.5, aligned=aligned)
    assert len(calls.seen) <= 6
    with Operators() as calls:
        functional.interpolate(image, (5, 14), mode="bilinear", align_corners=aligned)
    assert len(calls.seen) <= 3


def test_a_large_box_does_not_pad_the_small_ones():
    """Where tables are built in torch, as for a gradient in the boxes."""
    image, boxes = torch.randn(1, 1, 200, 200), torch.tensor([[5.0, 5, 9, 9]]).repeat(100, 1)
    boxes[7] = torch.tensor([0, 0, 199, 199])
    sizes = []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args, kwargs=None):
            out = operator(*args, **kwargs or {})
            sizes.append(out.numel() if torch.is_tensor(out) and out.shape != image.shape else 0)
            return out

    with Sizes(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("interpol.primitives._tables_operator.is_readable", lambda _: True)
        ops.roi_align(image, [boxes.requires_grad_()], 2, box_grad=True)
    assert 0 < max(sizes) < 2000  # Padded, a table has 100 * 2 * 200 entries.


def test_the_testing_kit_moves_a_box_off_its_kinks():
    image = torch.randn(1, 1, 6, dtype=F64, requires_grad=True)
    box = [torch.tensor([v], dtype=F64, requires_grad=True) for v in (1.0, 1.0)]
    assert testing.gradcheck(lambda *x: sample_boxes(*x, [3], anchor="first"), (image, *box))
