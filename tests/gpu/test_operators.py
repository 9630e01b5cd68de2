"""Every public operator on the device, forward and backward, against the twin on the CPU."""

import pytest
import torch

import interpol
from tests.conftest import move
from tests.dispatch.table import each_operator
from tests.gpu.stand_ins import REHEARSING

pytestmark = pytest.mark.gpu


@each_operator
def test_operator(op):
    inputs = op.inputs(dtype=torch.float32)

    def run(backend, device):
        leaves = [t.to(device).requires_grad_() for t in map(torch.clone, inputs)]
        options = {name: move(value, device) for name, value in op.options.items()}
        with interpol.backend.use(backend):
            out = op.function(*leaves, **options)
            grads = torch.autograd.grad(out.sin().sum(), leaves, materialize_grads=True)
        return [t.cpu() for t in (out, *grads)]

    got = run("cuda", "cpu" if REHEARSING else "cuda")
    torch.testing.assert_close(got, run("torchscript", "cpu"), rtol=1e-3, atol=1e-3)
