import math

import pytest
import torch

from interpol import ops, testing
from tests.dispatch.transforms import assert_same, backward, leaves
from tests.ops import loops

attend = ops.multi_scale_deformable_attention
SHAPES, STARTS = [(3, 4), (2, 1)], [0, 12]


def operands(positions=14, batch=2, queries=3):
    value = torch.randn(batch, positions, 2, 9, dtype=torch.float64)
    locations = 1.6 * torch.rand(batch, queries, 2, 2, 2, 2, dtype=torch.float64) - 0.3
    return value, locations, torch.randn_like(locations[..., 0])


def ours(value, locations, weights, starts=STARTS, shapes=SHAPES, order=1):
    starts = starts and torch.tensor(starts, device=value.device)
    shapes = torch.tensor(shapes, device=value.device)
    return attend(value, shapes, starts, locations, weights, 64, order)


@pytest.mark.parametrize("order", range(4))
def test_against_loops(order):
    inputs = operands(queries=2)
    assert_same(
        backward(lambda *xs: ours(*xs, order=order), inputs),
        backward(lambda v, *xs: loops.attention(v, SHAPES, STARTS, *xs, order), inputs),
    )


def test_back_ends_and_layouts(engine):
    inputs = operands()
    relaid = [t.transpose(1, -1).contiguous().transpose(1, -1) for t in inputs]
    assert_same(backward(engine.wrap(ours), relaid), backward(ours, inputs))
    testing.assert_backends_agree(ours, leaves(inputs))


def test_forms_of_the_levels():
    value, *rest = operands()
    expected = ours(value, *rest)
    for function in [attend, torch.jit.script(attend)]:
        for shapes in SHAPES, torch.tensor(SHAPES, dtype=torch.int32):
            for starts in None, torch.tensor(STARTS):
                assert_same(function(value, shapes, starts, *rest), expected)
    scattered = torch.cat([value[:, 12:], value[:, :3] * math.nan, value[:, :12]], 1)
    assert_same(ours(scattered, *rest, starts=[5, 0]), expected)


def test_gradcheck():
    testing.gradcheck(ours, leaves(operands()), derivatives=2, fast_mode=True)


def test_wild_locations():
    value, locations, weights = operands()
    locations[0, 0, 0, 0, 0, 0], locations[1, 0, 0, 1, 0, 1] = -5, 5
    expected = ours(value, locations, weights)
    locations[0, 0, 0, 0, 0, 0], locations[1, 0, 0, 1, 0, 1] = -math.inf, 1e30
    locations[0, 1, 1, 0, 1, 0], expected[0, 1, 9:] = math.nan, math.nan
    out = ours(value.requires_grad_(), locations, weights)
    torch.testing.assert_close(out, expected, equal_nan=True)
    assert torch.autograd.grad(out.sum(), value)[0].isfinite().all()


def test_empty_and_half_operands():
    assert backward(ours, operands(batch=0))[0].shape == (0, 3, 18)
    assert backward(ours, operands(queries=0))[0].shape == (2, 0, 18)
    value, *rest = (t.float() for t in operands())
    expected = ours(value.bfloat16().float(), *rest).bfloat16()
    for autocast in False, True:
        with torch.autocast("cpu", enabled=autocast):
            torch.testing.assert_close(ours(value.bfloat16(), *rest), expected)


@pytest.mark.parametrize(
    ("shapes", "starts"),
    [(SHAPES, [0, 13]), (SHAPES, [-1, 12]), ([(3, 4), (0, 1)], STARTS), ([(3, 4), (1, 1)], None)],
)
def test_levels_that_do_not_fit(shapes, starts):
    with pytest.raises(RuntimeError, match="level"):
        ours(*operands(), starts, shapes)


def test_bad_shapes():
    value, locations, weights = operands()
    with pytest.raises(RuntimeError, match=r"expected value \(B, S, heads, d\)"):
        ours(value[:, :, :1], locations, weights)
    with pytest.raises(RuntimeError, match="value_spatial_shapes must be integers"):
        ours(value, locations, weights, shapes=SHAPES[:1])
    with pytest.raises(RuntimeError, match="each of 2 levels"):
        attend(value, SHAPES[:1], None, locations, weights)
