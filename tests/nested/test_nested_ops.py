"""The detection operators and the drop-ins on ragged batches."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import interpol
from interpol import nested, ops
from interpol.nested import NestedTensor, nested_tensor
from tests.nested.test_nested import assert_holds
from tests.nested.test_nested_engine import fields
from tests.nested.test_nested_functions import alone, assert_same_gradients, images

POOLS = [
    ops.RoIAlign(2, 0.5, -1, aligned=True),
    ops.RoIPool(2, 0.5),
    ops.PSRoIAlign(2, 0.5, 2),
    ops.PSRoIPool(2, 0.5),
]
each_pool = pytest.mark.parametrize("pool", POOLS, ids=lambda pool: type(pool).__name__)
OWNERS = torch.tensor([2, 0, 2, 2, 0])  # Out of order, and image 1 has no box.


def boxes(count, ndim=2):
    """They cross the edges, where padding would show."""
    return (24 * torch.rand(count, 2, ndim, dtype=torch.float64) - 2).sort(1).values.flatten(1)


def box_by_box(pool, batch, rows, *others):
    rois = F.pad(rows, [1, 0])
    return torch.cat(
        [
            pool(batch[image][None], *(t[k : k + 1] for t in (rois, *others)))
            for k, image in enumerate(OWNERS)
        ]
    )


def indexed(rows):
    return torch.cat([OWNERS[:, None], rows], 1)


@each_pool
@pytest.mark.parametrize("ndim", [2, 3])
def test_a_list_of_boxes(pool, ndim):
    batch, own = images(8, ndim), [boxes(n, ndim) for n in (2, 0, 3)]
    expected = torch.cat([pool(x[None], [b]) for x, b in zip(batch, own, strict=True)])
    assert_close(pool(batch, NestedTensor(own)), expected)
    assert_close(pool(batch, own[:1]), expected[:2])
    assert pool(batch, []).shape == (0, *expected.shape[1:])
    assert_same_gradients(pool(batch, own), expected, batch.unbind())


@each_pool
def test_boxes_with_indices_keep_their_order(pool):
    batch, rows = images(), boxes(5)
    out = pool(batch, indexed(rows))
    assert_same_gradients(out, box_by_box(pool, batch, rows), [batch[0], batch[2]])
    assert pool(batch, indexed(rows)[:0]).shape == (0, *out.shape[1:])


def test_gradients_reach_boxes_and_offsets():
    batch, rows = images(), boxes(5).requires_grad_()
    turned = torch.cat([rows.detach(), torch.rand(5, 1)], 1).requires_grad_()
    trans = torch.randn(5, 2, 2, 2, dtype=torch.float64, requires_grad=True)
    for pool, operands in [
        (ops.RoIAlign(2, 0.5, 2, box_grad=True), [rows]),
        (ops.RoIAlignRotated(2, 0.5, 2, box_grad=True), [turned]),
        (ops.DeformPSRoIPool(0.5, 1, 2, 2, trans_std=0.1), [rows, trans]),
    ]:
        assert_same_gradients(
            pool(batch, indexed(operands[0]), *operands[1:]),
            box_by_box(pool, batch, *operands),
            [batch[0], operands[-1]],
        )


def test_a_pyramid():
    def make():
        return ops.MultiScaleRoIAlign(
            ["fine", "coarse"], 2, 2, canonical_scale=8, canonical_level=2
        )

    fine, pool = images(), make()
    maps = {"fine": fine, "coarse": F.avg_pool2d(fine, 2)}
    shapes = [(2 * h, 2 * w) for _, h, w in fine.nested_size()]
    own = [torch.tensor([[0, 0, 16, 15], [i, 1, i + 3, 4.0]]) for i in range(3)]
    expected = [
        make()({name: m[i][None] for name, m in maps.items()}, [own[i]], [shapes[i]])
        for i in range(3)
    ]
    assert_close(pool(maps, NestedTensor(own), shapes), torch.cat(expected))
    assert pool.scales == [0.5, 0.25]
    assert pool.map_levels(own).tolist() == [1, 0] * 3
    assert_same_gradients(pool(maps, own, shapes), torch.cat(expected), fine.unbind())


def test_nested_boxes_on_a_dense_batch():
    maps, own = torch.randn(2, 3, 9, 9), [boxes(1), boxes(2)]
    assert_close(ops.roi_align(maps, NestedTensor(own), 2), ops.roi_align(maps, own, 2))


def test_bad_boxes_and_maps():
    batch, one = images(), boxes(1)
    for maps, rois, error, message in [
        *[
            (batch, F.pad(one, [1, 0], value=i), IndexError, f"row 0 .* index {i}, .* 0 to 2")
            for i in (3, -1, float("nan"))
        ],
        (batch, [one] * 4, IndexError, "4 tensors, for a batch of 3"),
        (batch, [one, one[:, :3]], AssertionError, r"component \[1\]: .* \(L, 4\)"),
        (batch, one[0], AssertionError, r"\(K, 5\)"),
        (batch, "boxes", AssertionError, "a tensor or a list"),
        (NestedTensor([batch]), [one], RuntimeError, "one list of images"),
        (NestedTensor([batch[0], batch[1][:2]]), [one], RuntimeError, "with one C"),
        (batch[:0], [], RuntimeError, "at least one"),
    ]:
        with pytest.raises(error, match="^roi_align: .*" + message):
            ops.roi_align(maps, rois, 2)
    with pytest.raises(RuntimeError, match="5 boxes need as many rows of offsets, got 4"):
        ops.deform_ps_roi_pool(batch, indexed(boxes(5)), torch.ones(4, 2, 2, 2), 1, 1, 2, 2)


@pytest.mark.parametrize("ndim", [2, 3])
def test_deformable_convolution(ndim):
    layer = getattr(ops, f"DeformConv{ndim}d")(4, 2, 3, padding=1).double()
    operands = [images(n, ndim) for n in (4, ndim * 3**ndim, 3**ndim)]
    leaves = [*(t for operand in operands for t in operand), *layer.parameters()]
    assert_same_gradients(layer(*operands), alone(layer, *operands), leaves)

    function, (input, offset, mask) = getattr(ops, f"deform_conv{ndim}d"), operands
    out = function(input, offset, layer.weight, layer.bias, padding=1, mask=mask)
    assert_holds(out, layer(*operands))
    with pytest.raises(RuntimeError, match=f"deform_conv{ndim}d: nested operands"):
        function(input, offset[:2], layer.weight)


def test_frozen_batch_norm():
    batch, layer = images(), ops.FrozenBatchNorm2d(4)
    layer.running_mean.normal_()
    assert_holds(layer(batch), alone(layer, batch))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, g: interpol.restrict(x, 2),
        lambda x, g: interpol.grid_pull(x, interpol.add_identity_grid(g / 8)),
        lambda x, g: interpol.functional.interpolate(x, scale_factor=1.5, mode="bicubic"),
        lambda x, g: interpol.functional.grid_sample(x, g / 8, align_corners=True),
    ],
)
def test_the_other_resamplers(function):
    batch, grid = images(), fields()
    assert_same_gradients(function(batch, grid), alone(function, batch, grid), batch.unbind())


def test_a_detector_matches_torch_and_torchvision_image_by_image():
    oracle = pytest.importorskip("torchvision.ops")
    ours, theirs = (
        nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), norm(2, 8), nn.ReLU(True), nn.MaxPool2d(2))
        for norm in (ops.GroupNorm, nn.GroupNorm)
    )
    theirs.double().load_state_dict(ours.double().state_dict())
    data = [torch.randn(3, *size) for size in [(20, 13), (9, 24), (16, 16)]]
    batch, own = nested_tensor(data, torch.float64, requires_grad=True), [boxes(3) for _ in data]

    actual = ops.roi_align(ours(batch), own, 3, 0.5)
    maps = nested.map(lambda x: theirs(x[None]), batch)
    expected = torch.cat([oracle.roi_align(x, [b], 3, 0.5) for x, b in zip(maps, own, strict=True)])
    assert_close(actual, expected)
    assert_close(
        torch.autograd.grad(actual.sin().sum(), [*batch, *ours.parameters()]),
        torch.autograd.grad(expected.sin().sum(), [*batch, *theirs.parameters()]),
    )
