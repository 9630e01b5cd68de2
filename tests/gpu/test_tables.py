"""The CUDA kernels of Tables against the TorchScript twin."""

import pytest
import torch

from interpol._backends import twin
from interpol._backends.tables import TableOptions
from tests.gpu.cases import assert_same
from tests.gpu.test_nvrtc import assert_in_registers, kernels_of


def calls(dtype, batch, dim):
    source = (200 * torch.rand(2, 5, 37, 6)).to(dtype)
    real = torch.float64 if dtype == torch.float64 else torch.float32
    index = torch.randint(-1, source.shape[dim], (*batch, 9, 3))
    weight = torch.randint(-2, 9, index.shape).to(real) / 8
    o = TableOptions(dtype, dim, [])
    yield "table_apply", (source, index, weight, o)
    if dtype == real:
        target = torch.randn_like(twin.BACKEND.table_apply(source, index, weight, o))
        yield "table_apply", (target, index, weight, o._replace(size=[source.shape[dim]]))
        index[..., 0, 0] = 99  # No check can raise on a GPU.
        yield "table_apply", (source, index, weight, o)
        yield "table_dot", (source, target, index, o)


CASES = [
    (torch.float32, (), -1),
    (torch.float64, (2,), -2),
    (torch.uint8, (2,), -3),
    (torch.float16, (), -2),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_tables_match_the_twin(kernels, case):
    for primitive, arguments in calls(*case):
        assert_same(
            getattr(kernels, primitive)(*arguments), getattr(twin.BACKEND, primitive)(*arguments)
        )


@pytest.mark.parametrize("case", CASES, ids=str)
def test_tables_compile(case):
    assert_in_registers(
        {k for name, arguments in calls(*case) for k in kernels_of(name, *arguments)}
    )
