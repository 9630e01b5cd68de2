import math

import pytest
import torch

from interpol import ops, testing
from tests.dispatch.transforms import assert_same, backward, leaves
from tests.ops import loops

# Ordinary, off the edge, on ties, inverted, and outside.
ROIS = torch.tensor(
    [
        [0, 1, 2, 9, 8],
        [1, -5, 3, 6, 19],
        [1, -0.5, 2.5, 4.5, 7.5],
        [0, 8, 8, 2, 3],
        [0, 40, 0, 50, 9],
    ]
).double()


def operands(dim=4, group=2, parts=2, classes=2):
    data = torch.randn(2, dim * group**2, 6, 7, dtype=torch.float64)
    return data, torch.randn(len(ROIS), 2 * classes, parts, parts, dtype=torch.float64)


def test_values_from_mxnet(engine):
    pool = engine.wrap(ops.deform_ps_roi_pool)
    data, rois = torch.arange(16.0).view(1, 1, 4, 4), torch.tensor([[0.0, 1, 1, 2, 2]])
    trans = torch.tensor([1, -0.5]).view(1, 2, 1, 1)
    assert pool(data, rois, None, 1, 1, 1, 1, 0, 2, 0).item() == 5
    assert pool(data, rois, trans, 1, 1, 1, 1, 0, 2, 0).item() == 5
    assert pool(data, rois, trans, 1, 1, 1, 1, 0, 2, 0.125).item() == 4.75


@pytest.mark.parametrize(
    ("dim", "group", "bins", "parts", "samples", "classes", "order"),
    [(4, 2, 2, 0, 2, 2, 1), (1, 2, 3, 2, 1, 1, 1), (1, 3, 2, 3, 2, 1, 3)],
)
def test_against_loops(dim, group, bins, parts, samples, classes, order):
    data, trans = operands(dim, group, parts or bins, classes)
    options = 0.5, dim, group, bins, parts, samples, 0.2, order
    assert_same(
        backward(lambda x, t: ops.deform_ps_roi_pool(x, ROIS, t, *options), (data, trans)),
        backward(lambda x, t: loops.deform_ps_roi_pool(x, ROIS, t, *options), (data, trans)),
    )


def pool(data, trans, rois=ROIS):
    return ops.deform_ps_roi_pool(data, rois.to(data.device), trans, 0.5, 4, 2, 2, 0, 2, 0.2)


def test_back_ends_and_layouts(engine):
    data, trans = operands()
    relaid = data.to(memory_format=torch.channels_last), trans.mT.contiguous().mT
    actual = backward(engine.wrap(pool), relaid)
    assert_same(actual, backward(pool, (data, trans)))
    testing.assert_backends_agree(pool, leaves((data, trans)))


def test_no_trans_is_no_offset():
    data, trans = operands()
    assert_same(pool(data, None), pool(data, 0 * trans))


@pytest.mark.parametrize("size", [2, 3])
def test_gradcheck_on_fresh_input(size):
    print("seed", torch.seed())
    data = torch.rand(1, size**3, 10, 10, dtype=torch.float64)
    corners = (160 * torch.rand(2, 2, 2, dtype=torch.float64)).sort(1).values.flatten(1)
    rois = torch.cat([corners.new_zeros(2, 1), corners], 1)
    trans = torch.rand(2, 2 * size, size, size, dtype=torch.float64)

    def f(data, trans):
        return ops.deform_ps_roi_pool(data, rois, trans, 1 / 16, size, size, size, 0, 4, 0.1)

    testing.gradcheck(f, leaves((data, trans)), fast_mode=size > 2)
    testing.gradcheck(f, leaves((data, trans)), derivatives=2, fast_mode=True)


@pytest.mark.parametrize("wild", [math.nan, math.inf])
def test_a_wild_box_is_nan_alone(wild):
    (data, trans), rois = operands(), ROIS.clone()
    rois[1, 3] = wild
    out, expected = pool(data, trans, rois), pool(data, trans)
    expected[1] = math.nan
    torch.testing.assert_close(out, expected, equal_nan=True)


@pytest.mark.parametrize("image", [2, -1, 5e6, 1e30])
def test_a_bad_image_index(image):
    rois = ROIS.clone()
    rois[3, 0] = image
    with pytest.raises(IndexError, match=r"row 3 .* 0 to 1"):
        pool(*operands(), rois)


def test_no_boxes_and_half_features():
    data, trans = operands()
    out, grads = backward(lambda x, t: pool(x, t, ROIS[:0]), (data[:0], trans[:0]))
    assert (out.shape, grads[0].shape) == ((0, 4, 2, 2), (0, 16, 6, 7))
    data, rest = data.bfloat16(), (trans.float(), ROIS.float())
    for autocast in False, True:
        with torch.autocast("cpu", enabled=autocast):
            torch.testing.assert_close(pool(data, *rest), pool(data.float(), *rest).bfloat16())


def test_bad_arguments():
    data, trans = operands()
    with pytest.raises(RuntimeError, match="16 channels"):
        pool(data[:, 1:], trans)
    for wrong in trans[1:], trans[:, :3], trans[..., :1], operands(classes=3)[1], trans[0]:
        with pytest.raises(RuntimeError, match="trans must be"):
            pool(data, wrong)
    with pytest.raises(AssertionError, match=r"\(K, 5\)"):
        pool(data, trans, ROIS[:, 1:])
    with pytest.raises(RuntimeError, match="pooled_size must be"):
        ops.deform_ps_roi_pool(data, ROIS, None, 1, 4, 2, 0)


def test_module():
    layer, (data, trans) = ops.DeformPSRoIPool(0.5, 4, 2, 2, 0, 2, 0.2), operands()
    for form in layer, torch.jit.script(layer):
        assert_same(form(data, ROIS, trans), pool(data, trans))
        assert_same(form(data, ROIS), pool(data, None))
    assert repr(layer) == (
        "DeformPSRoIPool(spatial_scale=0.5, output_dim=4, group_size=2, pooled_size=2, "
        "part_size=0, sample_per_part=2, trans_std=0.2)"
    )
