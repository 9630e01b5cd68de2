"""The CUDA kernels of the product form of Tables, and of NMS, against the TorchScript twin."""

import math

import pytest
import torch

from interpol._backends import cuda, twin
from interpol._backends.overlap import OverlapOptions
from interpol._backends.product import ProductOptions
from interpol.ops.ps_roi_align import ps_roi_align
from interpol.ops.ps_roi_pool import ps_roi_pool
from interpol.ops.roi_align import roi_align
from interpol.ops.roi_pool import roi_pool
from tests.gpu.cases import F16, F32, F64, assert_same, channels_last
from tests.gpu.test_nvrtc import assert_in_registers, kernels_of


def product_calls(dtype, channels, bins, grouped, layout):
    real, ndim = F64 if dtype == F64 else F32, len(bins)
    shape = 2, channels * (math.prod(bins) if grouped else 1), *[4, 5, 6][-ndim:]
    # Small whole numbers and eighths, so that maxima tie and the order of a sum does not matter.
    source = layout(torch.randint(-3, 4, shape).to(dtype))
    image = torch.tensor([1, 0, 2, 1, -1])  # No check can raise on a GPU.
    index = torch.randint(-2, 6, (5, ndim, max(bins), 3))
    weight = torch.randint(-2, 5, index.shape).to(real) / 8
    values = torch.randint(-3, 4, (5, channels, *bins)).to(dtype)
    o = ProductOptions(dtype, bins, grouped, [])
    yield "product_apply", (source, image, index, weight, o)
    yield "product_apply", (values, image, index, weight, o._replace(size=list(shape)))
    if dtype == real:
        yield "product_dot", (source, values, image, index, weight, o)
    if not grouped:
        source[0, 0], source[1, 0, 1] = -math.inf, math.nan
        yield "product_argmax", (source, image, index, o._replace(dtype=torch.int64))


def suppress_calls(dtype, width, classes, count=200):
    boxes = 20 * torch.rand(count, width, dtype=dtype)
    if width != 5:
        boxes[:, width // 2 :] += boxes[:, : width // 2]
    ids = torch.randint(classes, (count,)) if classes else None
    yield "suppress", (boxes, torch.rand(count), ids, OverlapOptions(torch.int64, 0.3))


CASES = {
    "planar": (product_calls, F32, 6, [2, 3], False, torch.clone),
    "half-channels-last": (product_calls, F16, 3, [3, 2], False, channels_last),
    "grouped-volumes": (product_calls, F64, 5, [2, 1, 3], True, torch.clone),
    "upright": (suppress_calls, F32, 4, 0),
    "rotated": (suppress_calls, F32, 5, 2),
    "volumes": (suppress_calls, F64, 6, 0),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def assert_matches_the_twin(kernels, calls):
    for primitive, arguments in calls:
        assert_same(
            getattr(kernels, primitive)(*arguments), getattr(twin.BACKEND, primitive)(*arguments)
        )


@each_case
def test_kernels_match_the_twin(kernels, case):
    assert_matches_the_twin(kernels, case[0](*case[1:]))


def test_suppression_in_several_rounds(kernels, monkeypatch):
    monkeypatch.setattr(cuda.suppress, "ROUND", 128)
    assert_matches_the_twin(kernels, suppress_calls(F32, 4, 3, count=321))


@each_case
def test_kernels_compile(case):
    kernels = {k for name, arguments in case[0](*case[1:]) for k in kernels_of(name, *arguments)}
    assert_in_registers(kernels, [90 if F64 in case else 80])


def crowded_adjoint():
    index = torch.randint(3, (40, 2, 2, 2))
    o = ProductOptions(F32, [2, 2], False, [1, 4, 3, 3])
    return torch.randn(40, 4, 2, 2), torch.zeros(40).long(), index, torch.rand(index.shape), o


def test_the_adjoint_is_deterministic_when_asked(host, request):
    arguments = crowded_adjoint()

    def twice():
        for host.seed in (1, 2):
            yield cuda.Cuda(host).product_apply(*arguments)

    assert not torch.equal(*twice())
    request.getfixturevalue("deterministic")
    first, second = twice()
    assert torch.equal(first, second)
    assert_same(first, twin.BACKEND.product_apply(*arguments))
    assert_in_registers(kernels_of("product_apply", *arguments), [80])


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("f", [roi_align, ps_roi_align, roi_pool, ps_roi_pool])
def test_pooling_does_not_wait_for_the_device(f):
    x = torch.randn(1, 4, 6, 6, device="cuda", requires_grad=True)
    boxes = [torch.tensor([[0.0, 1, 4, 5]], device="cuda")]
    expected = torch.autograd.grad(f(x, boxes, 2).sum(), x)
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = torch.autograd.grad(f(x, boxes, 2).sum(), x)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same(actual[0], expected[0])
