import math

import pytest
import torch

from interpol import ops
from tests.dispatch.operators import Module
from tests.dispatch.table import THOROUGH
from tests.dispatch.transforms import assert_same, backward

NAMES, IMAGES = ["c", "a", "b"], [(64, 50), (60, 80)]
OPTIONS = {"canonical_scale": 16, "canonical_level": 3}


def pyramid(strides=(4, 8, 16), dtype=torch.float64):
    return [torch.randn(2, 3, 64 // stride, 80 // stride, dtype=dtype) for stride in strides]


def boxes(count, dtype=torch.float64):
    low = 50 * torch.rand(count, 2, dtype=dtype) - 5
    return torch.cat([low, low + 4 * 20 ** torch.rand(count, 2, dtype=dtype)], 1)


def calling(pooler, lists):
    def call(*maps):
        named = {"unused": maps[0][..., :1, :1]} | dict(zip("abc", maps, strict=False))
        return pooler(named, [b.to(maps[0].device) for b in lists], IMAGES)

    return call


@pytest.mark.parametrize(("strides", "ratio"), [((4, 8, 16), 2), ((2, 4), -1), ((8,), 2)])
def test_against_torchvision(engine, strides, ratio):
    peer = pytest.importorskip("torchvision.ops").MultiScaleRoIAlign
    ours, theirs = (
        kind(NAMES, (2, 3), ratio, **OPTIONS) for kind in (ops.MultiScaleRoIAlign, peer)
    )
    maps, lists = pyramid(strides), [boxes(20), boxes(9)]
    actual = backward(engine.wrap(calling(ours, lists)), maps)
    assert_same(actual, backward(calling(theirs, lists), maps))
    assert ours.scales == theirs.scales
    assert_same(ours.map_levels(lists), theirs.map_levels(lists))
    assert repr(ours) == repr(theirs)


def test_a_skipped_octave_goes_to_the_nearest_map():
    maps = [torch.full_like(m, i) for i, m in enumerate(pyramid((2, 16)))]
    lists = [torch.tensor([[0.0, 0, side, side] for side in (4, 8, 16, 32)])]
    out = calling(ops.MultiScaleRoIAlign(NAMES, 1, 2, **OPTIONS), lists)(*maps)
    assert out[:, 0].flatten().tolist() == [0, 0, 1, 1]


def test_hard_boxes():
    pooler, maps, lists = ops.MultiScaleRoIAlign(NAMES, 2, 2, **OPTIONS), pyramid(), [boxes(4)]
    lists[0][2] = torch.tensor([20, 9, 3, 30])
    expected = calling(pooler, lists)(*maps)
    assert_same(expected[2:3], ops.roi_align(maps[0], [lists[0][2:3]], 2, 1 / 4, 2))
    lists[0][0, 1], lists[0][1, 2], expected[:2] = math.nan, math.inf, math.nan
    torch.testing.assert_close(calling(pooler, lists)(*maps), expected, equal_nan=True)
    for empty in [], [boxes(0), boxes(0)]:
        assert calling(pooler, empty)(*maps).shape == (0, 3, 2, 2)
    with pytest.raises(IndexError, match="item 2 of the list"):
        calling(pooler, [boxes(1)] * 3)(*maps)
    assert calling(pooler, [boxes(3, torch.float32)])(*(m.half() for m in maps)).dtype == torch.half


def test_box_grad():
    pooler = ops.MultiScaleRoIAlign(NAMES, 2, 2, interpolation=3, box_grad=True, **OPTIONS)
    maps, given = pyramid(), boxes(5).requires_grad_()
    assert torch.autograd.gradcheck(lambda b: calling(pooler, [b])(*maps), given, fast_mode=True)


def test_bad_arguments():
    pooler, (fine, _, coarse) = ops.poolers.MultiScaleRoIAlign(["0", "1"], 7, 2), pyramid()
    for maps, images, message in [
        ({"0": fine}, [], "image_shapes must not be empty"),
        ({"2": fine}, IMAGES, "must hold some of"),
        ({"0": coarse, "1": fine}, IMAGES, "finest first"),
    ]:
        with pytest.raises(ValueError, match=message):
            pooler(maps, [boxes(1)], images)
    pooler({"0": fine}, [boxes(1)], IMAGES)
    pooler.scales = [0.25]
    with pytest.raises(ValueError, match="got 2 maps, but 1 scales"):
        pooler({"0": fine, "1": coarse}, [boxes(1)], IMAGES)
    assert repr(ops.MultiScaleRoIAlign(["0"], 7, 2)) == (
        "MultiScaleRoIAlign(featmap_names=['0'], output_size=(7, 7), sampling_ratio=2)"
    )


@pytest.mark.parametrize("form", [lambda module: module, torch.jit.script])
def test_each_pyramid_has_its_own_scales_unless_they_were_set(form):
    def make():
        return ops.MultiScaleRoIAlign(NAMES, 2, 2, **OPTIONS)

    pooler, lists, first, second = form(make()), [boxes(9)], pyramid((2, 4)), pyramid((8, 16))
    for maps in first, second, pyramid():
        assert_same(calling(pooler, lists)(*maps), calling(make(), lists)(*maps))
    pooler.scales = [0.25]
    assert_same(calling(pooler, lists)(second[0]), ops.roi_align(second[0], lists, 2, 0.25, 2))


def test_scales_that_were_set_to_the_inferred_ones_stay():
    pooler, lists = ops.MultiScaleRoIAlign(NAMES, 2, 2), [boxes(3)]
    calling(pooler, lists)(*pyramid([4]))
    pooler.scales = [0.25]
    calling(pooler, lists)(*pyramid([8]))
    assert pooler.scales == [0.25]


def test_no_value_is_read_off_the_cpu():
    maps = [m.to("meta") for m in pyramid()]
    assert calling(ops.MultiScaleRoIAlign(NAMES, 2, 2), [boxes(5)])(*maps).shape == (5, 3, 2, 2)


def test_script():
    pooler, maps, lists = ops.MultiScaleRoIAlign(NAMES, 2, 2, **OPTIONS), pyramid(), [boxes(9)]
    scripted = torch.jit.script(pooler)
    assert_same(backward(calling(scripted, lists), maps), backward(calling(pooler, lists), maps))
    assert_same(calling(torch.jit.script(pooler), lists)(*maps), calling(pooler, lists)(*maps))


@pytest.mark.skipif(not THOROUGH, reason="slow")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("form", ["compile", "trace", "onnx"])
def test_graphs(form):
    from tests.dispatch.test_onnx import exported

    def make():
        pooler = ops.MultiScaleRoIAlign(NAMES, 2, 2, **OPTIONS)
        return lambda given, *maps: calling(pooler, [given])(*maps)

    example, inputs = ((boxes(9, torch.float32), *pyramid((4, 8), torch.float32)) for _ in "ab")
    if form == "compile":
        run = torch.compile(make(), fullgraph=True, backend="aot_eager")
    elif form == "trace":
        run = torch.jit.trace(make(), example)
    else:
        run = exported(Module(make()).eval(), example)
    for given in example, inputs:
        assert_same(run(*given)[0], make()(*given)[... if form == "onnx" else 0], 1e-4)
