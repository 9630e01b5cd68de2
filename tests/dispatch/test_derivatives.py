import pytest
import torch

from tests.dispatch import transforms
from tests.dispatch.table import DISTINCT, OPERATORS, each_distinct, each_operator
from tests.dispatch.transforms import assert_same

BASIC = [transforms.backward, transforms.duals, transforms.grad, transforms.vmap]


@pytest.mark.parametrize(
    ("op", "transform"),
    [
        pytest.param(op, t, id=f"{t.__name__}-{op.name}")
        for op in OPERATORS
        for t in (transforms.ALL if op in DISTINCT else BASIC)
    ],
)
def test_transform(op, transform):
    inputs = op.inputs()
    assert_same(transform(op.call, inputs), transform(op.reference, inputs))


@each_operator
def test_three_derivatives_on_every_back_end(op, engine):
    inputs = op.inputs()
    for transform in (transforms.three_backwards, transforms.jvp):
        moved = tuple(x.to(engine.device) for x in inputs)
        assert_same(transform(op.call, moved), transform(op.reference, inputs))


@each_operator
def test_finite_differences(op):
    inputs = transforms.leaves(op.inputs())
    assert torch.autograd.gradcheck(op.call, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(op.call, inputs, check_fwd_over_rev=True, fast_mode=True)


@each_distinct
def test_linearize(op):
    inputs = op.inputs()
    tangents = transforms.probes(inputs)
    with pytest.warns(UserWarning, match="get_attr"):  # torch.func.linearize always does
        out, linear = torch.func.linearize(op.call, *inputs)
    assert_same((out, linear(*tangents)), transforms.jvp(op.reference, inputs))
