"""The CUDA kernels of Tables against the TorchScript twin, on the calls that operators make."""

import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import interpol
from interpol import ops
from interpol._backends import cuda, twin
from interpol._core import codes
from interpol._core.tables import TableOperands, TableOptions
from interpol.functional import interpolate
from tests.gpu.cases import F16, F32, F64, assert_same, channels_last
from tests.gpu.stand_ins import trusting
from tests.gpu.test_nvrtc import assert_in_registers, kernels_of

ROIS = torch.tensor([[1, 0.3, 0.6, 4.2, 3.9], [0, -3, 1, 30, 9.5], [0, 1, math.nan, 2, 2]])
CUBES = torch.tensor([[1, 0.3, 0.6, 0.2, 4.2, 3.9, 2.6], [0, -3, 1, 0, 30, 9.5, 2]])


def given(x, rows=(), **options):
    """Eighths, so that the order of a sum does not matter."""
    taps = [torch.randint(-1, n, (*rows, 2, 3)) for n in x.shape[2:]]
    weights = [(torch.randint(-2, 5, t.shape) / 8).to(x.dtype).requires_grad_() for t in taps]
    return interpol.apply_tables(x, taps, None if "reduce" in options else weights, **options)


def pyramid(x):
    rows = {"index": ROIS[:, 0], "level": torch.tensor([1, 0, 1])}
    return interpol.sample_boxes(
        [x, x[..., ::2, ::2]], ROIS[:, 1:3], ROIS[:, 3:] / 4, [2, 2], **rows
    )


# Each call, with the shape and the type of its input.
CASES = {
    "given": (given, (2, 5, 4, 6), F32),
    "given-by-row": (lambda x: given(x, [2]), (2, 3, 7), F64),
    "given-grouped": (
        lambda x: given(x, [3], index=ROIS[:, 0], grouped=True),
        (2, 16, 3, 4, 2),
        F64,
    ),
    "given-maxima": (lambda x: given(x, reduce="max"), (2, 2, 5, 4), F32),
    "roi_align": (lambda x: ops.roi_align(channels_last(x), ROIS, (2, 3)), (2, 6, 5, 6), F16),
    "ps_roi_align": (
        lambda x: ops.ps_roi_align(x, CUBES, 1, 0.5, 2, [0, 3, 2]),
        (2, 2, 3, 4, 5),
        F32,
    ),
    "roi_pool": (
        lambda x: ops.roi_pool(x, ROIS, 2) + ops.roi_pool(x.detach(), ROIS, 2),
        (2, 2, 5, 6),
        F32,
    ),
    "ps_roi_pool": (lambda x: ops.ps_roi_pool(x, ROIS, 2), (2, 4, 5, 6), F32),
    "pyramid": (pyramid, (2, 1, 6, 6), F32),
    "bilinear": (lambda x: interpolate(x, (7, 3), mode="bilinear"), (2, 5, 4, 6), F32),
    "trilinear": (lambda x: interpolate(x, (3, 7, 4), mode="trilinear"), (1, 2, 4, 3, 6), F16),
    "levels": (
        lambda x: interpol.resize(x, shape=[7, 9], anchor="e", bound="zero", labels=False),
        (2, 1, 4, 5),
        torch.int16,
    ),
    "lanczos": (lambda x: interpolate(x, 3, mode="lanczos", antialias=True), (1, 1, 9, 8), F32),
    "bytes": (lambda x: interpolate(x, (7, 3), mode="bicubic"), (1, 3, 4, 6), torch.uint8),
    "long-area": (lambda x: interpolate(x, 1, mode="area"), (1, 1, 600), F32),
    "fill": (lambda x: interpol.resize(x, [0.4], bound=0, fill=3, antialias=True), (1, 1, 9), F64),
    "area": (
        lambda x: interpol.sample_boxes(x, *ROIS[:2, 1:3], [2, 2], 2, "dst2", "area"),
        (4, 5),
        F32,
    ),
    "4-d": (lambda x: interpol.resize(x, shape=[3, 2, 3, 2]), (2, 3, 2, 3), F32),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def calls_of(function, shape, dtype):
    """The arguments of each call of the operator, in the forward and the backward pass."""
    calls, x = [], torch.randint(9, shape).to(dtype)

    class Noting(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args, kwargs=None):
            if operator is torch.ops.interpol.tables.default:
                calls.append((*args[:7], TableOptions(*args[7:])))
            return operator(*args, **kwargs or {})

    with Noting():
        out = function(x.requires_grad_(x.is_floating_point()))
        if out.requires_grad:
            out.backward(torch.randint(-3, 4, out.shape).to(dtype))
    assert calls
    return calls


@each_case
def test_kernels_match_the_twin(kernels, case):
    for arguments in calls_of(*case):
        with torch.no_grad():
            assert_same(kernels.tables(*arguments), twin.BACKEND.tables(*arguments))


@pytest.mark.parametrize("name", ["bilinear", "trilinear"])
def test_a_thread_resizes_several_lines(kernels, monkeypatch, name):
    monkeypatch.setattr(cuda.tables, "BUSY", 14)
    arguments = calls_of(*CASES[name])[0]
    with torch.no_grad():
        assert_same(kernels.tables(*arguments), twin.BACKEND.tables(*arguments))


@each_case
def test_kernels_compile(case):
    with torch.no_grad():
        kernels = {
            k
            for arguments in torch.enable_grad()(calls_of)(*case)
            for k in kernels_of("tables", *arguments)
        }
    assert_in_registers(kernels, [90 if F64 in case else 80])


def test_an_index_out_of_range_gives_nan(kernels):
    """No check can raise on a GPU."""
    taps, index = torch.tensor([[[0], [3]]]), torch.tensor([0, 1, -1])
    x = TableOperands([torch.ones(1, 1, 3)], None, index, None, [taps], [taps + 2.0], [])
    out = kernels.tables(*x, TableOptions(F32, codes.VALUES, [2], [], [], [], [], []))
    assert out.nan_to_num(-1).flatten().tolist() == [2, -1, -1, -1, -1, -1]


def test_the_adjoint_is_deterministic_when_asked(host, request):
    rois = torch.cat([torch.zeros(40, 1), torch.rand(40, 2), 1 + torch.rand(40, 2)], 1)
    _, arguments = calls_of(lambda x: ops.roi_align(x, rois, 2), (1, 4, 3, 3), F32)

    def twice():
        for host.seed in (1, 2):
            yield trusting(host).tables(*arguments)

    assert not torch.equal(*twice())
    request.getfixturevalue("deterministic")
    first, second = twice()
    assert torch.equal(first, second)
    assert_same(first, twin.BACKEND.tables(*arguments))
    assert_in_registers(kernels_of("tables", *arguments), [80])


@pytest.mark.gpu
@pytest.mark.real_gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("f", [ops.roi_align, ops.ps_roi_align, ops.roi_pool, ops.ps_roi_pool])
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
