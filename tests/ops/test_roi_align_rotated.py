import math

import pytest
import torch

from interpol import _backends, ops, testing
from tests.dispatch.transforms import assert_same, backward, leaves
from tests.ops import loops

# Ordinary, off the edge, tiny, inverted, and outside.
ROIS = torch.tensor(
    [
        [0, 6.3, 5.1, 7.3, 4.9, 0.4],
        [1, 1.2, 9.7, 13.1, 5.3, -2.2],
        [1, 4.4, 3.3, 0.3, 0.7, 5.0],
        [0, 7.1, 5.2, -5.0, 4.4, 1.0],
        [0, 50.0, 5.0, 3.0, 3.0, 0.1],
    ]
).double()


def features(*shape):
    return torch.randn(shape or (2, 3, 5, 6), dtype=torch.float64)


@pytest.mark.parametrize(
    ("ratio", "aligned", "clockwise", "order"),
    [(0, True, False, 1), (0, False, True, 1), (2, True, True, 1), (1, False, False, 3)],
)
def test_against_loops(ratio, aligned, clockwise, order):
    options, inputs = ((2, 3), 0.5, ratio, aligned, clockwise, order), (features(), ROIS)
    assert_same(
        backward(lambda x, r: ops.roi_align_rotated(x, r, *options, box_grad=True), inputs),
        backward(lambda x, r: loops.roi_align_rotated(x, r, *options), inputs),
    )


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("aligned", [False, True])
def test_upright_and_quarter_turned_boxes_against_torchvision(engine, ratio, aligned):
    peer = pytest.importorskip("torchvision.ops").roi_align
    image, centre = torch.randint(2, (30, 1)), 14 * torch.rand(30, 2, dtype=torch.float64) - 1
    size = 2 * 100 ** torch.rand(30, 2, dtype=torch.float64)
    boxes, input = torch.cat([image, centre - size / 2, centre + size / 2], 1), features()
    expected = backward(lambda x: peer(x, boxes, 3, 0.5, ratio, aligned), [input])
    for turns in 0, 1:
        angle = size.new_full((30, 1), turns * math.pi / 2)
        rois = torch.cat([image, centre, size.roll(turns, 1), angle], 1)

        def ours(x, rois=rois, turns=turns):
            out = engine.wrap(ops.roi_align_rotated)(x, rois, 3, 0.5, ratio, aligned)
            return out.rot90(turns, (2, 3))

        assert_same(backward(ours, [input.to(memory_format=torch.channels_last)]), expected)


def test_a_box_larger_than_the_map_skips_only_zeros():
    input, rois = features(1, 1, 2, 3), torch.tensor([[0, 4.0, -3.0, 41.3, 17.9, 0.6]]).double()
    expected = loops.roi_align_rotated(input, rois, (1, 2), 1, 0, True, False)
    assert expected.any()
    assert_same(ops.roi_align_rotated(input, rois, (1, 2)), expected)


def test_a_huge_box_costs_no_more_than_the_map(monkeypatch):
    rois = torch.tensor(
        [[0, 3, 3, 2, 2, 0.0]] * 50 + [[0, 3, 3, 4e4, 4e4, 0], [0, 0, 0, 1e30, 1e30, 1]]
    )
    counts, run = [], _backends.run
    monkeypatch.setattr(_backends, "run", lambda *a: counts.append(a[3].numel() // 2) or run(*a))
    out = ops.roi_align_rotated(torch.ones(1, 1, 6, 6), rois, 1).flatten()
    assert sum(counts) < 1000
    # Samples lie on the integers, of which -1 to 6 count.
    expected = torch.tensor([1.0] * 50 + [64 / 4e4**2, 0])
    torch.testing.assert_close(out, expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("ratio", [0, 2])
def test_gradcheck(ratio):
    def f(input, boxes):
        rois = torch.cat([ROIS[:, :1], boxes], 1)
        return ops.roi_align_rotated(input, rois, 2, 0.5, ratio, True, False, 3, True)

    testing.gradcheck(f, leaves((features(), ROIS[:, 1:])), derivatives=2, fast_mode=True)
    assert not ops.roi_align_rotated(features(), *leaves([ROIS]), 2).requires_grad


@pytest.mark.parametrize("ratio", [0, 2])
def test_hard_boxes(ratio):
    def pool(input, rois):
        return ops.roi_align_rotated(input, rois, 2, 0.5, ratio)

    input = features()
    for column, wild in (0, math.nan), (1, math.inf), (3, math.nan), (4, math.inf), (5, math.nan):
        rois, expected = ROIS.clone(), pool(input, ROIS)
        rois[2, column], expected[2] = wild, math.nan
        torch.testing.assert_close(pool(input, rois), expected, equal_nan=True)
    for image in 2, -1, 5e6:
        rois = ROIS.clone()
        rois[3, 0] = image
        with pytest.raises(IndexError, match=r"row 3 .* 0 to 1"):
            pool(input, rois)
    assert pool(input[:0], ROIS[:0]).shape == (0, 3, 2, 2)
    assert pool(input.to("meta"), ROIS.to("meta")).shape == (5, 3, 2, 2)
    for autocast in False, True:
        with torch.autocast("cpu", enabled=autocast):
            expected = pool(input.bfloat16().float(), ROIS.float()).bfloat16()
            torch.testing.assert_close(pool(input.bfloat16(), ROIS.float()), expected)


def test_bad_arguments():
    with pytest.raises(AssertionError, match=r"\(K, 6\)"):
        ops.roi_align_rotated(features(), ROIS[:, :5], 2)
    with pytest.raises(ValueError, match="output_size"):
        ops.roi_align_rotated(features(), ROIS, 0)


def test_module():
    layer, input = ops.RoIAlignRotated((2, 3), 0.5, clockwise=True), features()
    for form in layer, torch.jit.script(layer):
        assert_same(
            form(input, ROIS), ops.roi_align_rotated(input, ROIS, (2, 3), 0.5, 0, True, True)
        )
    assert repr(layer) == (
        "RoIAlignRotated(output_size=(2, 3), spatial_scale=0.5, sampling_ratio=0, aligned=True, "
        "clockwise=True)"
    )
