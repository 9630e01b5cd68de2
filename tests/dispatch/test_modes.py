"""Meta and fake tensors, autocast, and torch's own checks of a registered operator."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.dispatch import transforms
from tests.dispatch.table import each_operator
from tests.dispatch.transforms import assert_same


class Calls(TorchDispatchMode):
    """Notes the first call of each of interpol's registered operators."""

    def __init__(self):
        super().__init__()
        self.seen = {}

    def __torch_dispatch__(self, operator, types, args, kwargs=None):
        if operator.namespace == "interpol":
            self.seen.setdefault(operator, args)
        return operator(*args, **kwargs or {})


def opcheck(f, inputs, **options):
    """Checks each registered operator that f and its backward call."""
    with Calls() as calls:
        transforms.backward(f, inputs)
    assert calls.seen
    for operator, args in calls.seen.items():
        args = [
            a.detach().clone().requires_grad_(a.is_floating_point()) if torch.is_tensor(a) else a
            for a in args
        ]
        torch.library.opcheck(operator, args, **options)


def layouts(f, inputs):
    out, grads = transforms.backward(f, inputs)
    return out.stride(), [(t.shape, t.dtype) for t in (out, *grads)]


@each_operator
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_meta_and_fake_tensors(op, dtype):
    inputs = op.inputs(dtype=dtype)
    expected = layouts(op.call, inputs)
    assert layouts(op.call, [x.to("meta") for x in inputs]) == expected
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        assert layouts(op.call, [mode.from_tensor(x) for x in inputs]) == expected


@each_operator
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_autocast_never_narrows(op, dtype, engine):
    inputs = op.inputs(dtype=dtype)
    if dtype == torch.bfloat16:
        # Coordinates so coarse would lie on kinks.
        inputs = inputs[0], *op.inputs(dtype=torch.float32)[1:]
    moved = transforms.leaves(x.to(engine.device) for x in inputs)
    with torch.autocast(engine.device, torch.bfloat16):
        out = op.call(*moved)
    if op.name == "interpolate" and engine.device == "cpu" and dtype == torch.bfloat16:
        assert out.dtype == dtype  # As torch's own does.
        return
    assert out.dtype == torch.promote_types(dtype, torch.float32)
    expected, grads = transforms.backward(op.reference, [x.double() for x in inputs])
    assert_same(out.double(), expected, 1e-4)
    transforms.energy(out).backward()
    for x, grad in zip(moved, grads, strict=True):
        assert_same(x.grad, grad.to(x.dtype), max(1e-3, 2 * torch.finfo(x.dtype).eps))


@each_operator
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # opcheck reads it, of every tensor.
def test_opcheck(op):
    """test_capture.py compiles the operator, and test_primitives.py runs the whole of opcheck."""
    checks = "test_schema", "test_autograd_registration", "test_faketensor"
    opcheck(op.call, op.inputs(), test_utils=checks)
