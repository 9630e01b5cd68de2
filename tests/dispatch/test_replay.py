"""Plain eager calls skip the dispatcher. Whatever needs to see a call must still see it."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor

import interpol
from interpol._dispatch import replay
from interpol.primitives import points
from tests.dispatch import reference, transforms
from tests.dispatch.operators import GRID, IMAGE, VALUES, Module, Operator
from tests.dispatch.test_modes import Calls
from tests.dispatch.transforms import assert_same

OPTIONS = {"interpolation": 3, "bound": "dct2"}
PULL = Operator(interpol.grid_pull, reference.grid_pull, IMAGE, GRID, **OPTIONS)
PUSH = Operator(interpol.grid_push, reference.grid_push, VALUES, GRID, **OPTIONS)


@pytest.fixture(params=[PULL, PUSH], ids=lambda op: op.name)
def op(request):
    """An operator whose launch is remembered for the layout of its inputs."""
    for _ in range(2):
        request.param.call(*request.param.inputs())
    return request.param


def test_a_plain_call_is_replayed(op, monkeypatch):
    """Without this the other tests here could pass for the wrong reason."""
    if interpol.backend.info().active["cpu"] == "torchscript":
        pytest.skip("only compiled kernels are remembered")
    for name in "align_pull", "align_push":
        monkeypatch.delattr(points, name)
    inputs = op.inputs()
    assert_same(op.call(*inputs), op.reference(*inputs))


@pytest.mark.parametrize(
    "transform",
    [*transforms.FORWARD, transforms.backward, transforms.jvp, transforms.vmap, transforms.grad],
    ids=lambda t: t.__name__,
)
def test_transforms(op, transform):
    inputs = op.inputs()
    assert_same(transform(op.call, inputs), transform(op.reference, inputs))


@pytest.mark.parametrize("transform", [transforms.duals, transforms.jvp, transforms.vmap])
def test_transforms_that_ignore_no_grad(op, transform):
    inputs = op.inputs()
    with torch.no_grad():
        assert_same(transform(op.call, inputs), transform(op.reference, inputs))


CAPTURES = {
    "make_fx": lambda f, xs: make_fx(f)(*xs),
    "make_fx-pre-dispatch": lambda f, xs: make_fx(f, pre_dispatch=True)(*xs),
    "trace": lambda f, xs: torch.jit.trace(f, xs, check_trace=False),
    "export": lambda f, xs: torch.export.export(Module(f), xs).module(),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("capture", CAPTURES.values(), ids=list(CAPTURES))
def test_tracers(op, capture):
    captured, inputs = capture(op.call, op.inputs()), op.inputs()
    assert_same(captured(*inputs), op.reference(*inputs))


def test_a_dispatch_mode(op):
    inputs = op.inputs()
    with Calls() as calls:
        out = op.call(*inputs)
    ((operator, args),) = calls.seen.items()
    assert_same([out, operator(*args)], [op.reference(*inputs)] * 2)


def doubled(function, args, kwargs):
    out = function(*args, **kwargs or {})
    return 2 * out if getattr(function, "namespace", None) == "interpol" else out


def test_a_function_mode(op):
    class Doubling(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return doubled(function, args, kwargs)

    inputs = op.inputs()
    with Doubling():
        out = op.call(*inputs)
    assert_same(out, 2 * op.reference(*inputs))


@pytest.mark.parametrize("which", [0, 1])
def test_a_subclass(op, which):
    class Marked(torch.Tensor):
        pass

    inputs = list(op.inputs())
    expected = op.reference(*inputs)
    inputs[which] = inputs[which].as_subclass(Marked)
    out = op.call(*inputs)
    assert type(out) is Marked
    assert_same(out.as_subclass(torch.Tensor), expected)


def test_a_subclass_with_no_storage(op):
    first, second = op.inputs(), op.inputs()
    out = op.call(*map(TwoTensor, first, second))
    assert_same((out.a, out.b), (op.reference(*first), op.reference(*second)))


def test_views_and_zeros_that_torch_has_not_computed(op):
    x, grid = op.inputs()
    assert_same(op.call(x._neg_view(), (-grid)._neg_view()), op.reference(-x, grid))
    zeros = torch._efficientzerotensor(x.shape, dtype=x.dtype)
    assert_same(op.call(zeros, grid), op.reference(0 * x, grid))


def test_autocast(op):
    x, grid = op.inputs(dtype=torch.float32)
    x = x.bfloat16()
    assert [op.call(x, grid).dtype for _ in range(2)] == [torch.bfloat16] * 2
    with torch.autocast("cpu"):
        assert_same(op.call(x, grid), op.reference(x.double(), grid.double()).float(), 1e-5)


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_the_profiler(op):
    inputs = op.inputs()
    with torch.autograd.profiler.profile() as profile:
        op.call(*inputs)
    assert any(event.name.startswith("interpol::") for event in profile.function_events)


def test_a_changed_operand_is_refused_by_backward(op):
    x, grid = op.inputs()
    out = op.call(x.requires_grad_(), grid)
    grid += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_a_tensor_that_outlived_its_transform(op):
    leaked, inputs = [], op.inputs()
    torch.func.grad(lambda x: leaked.append(x) or x.sum())(inputs[0])
    assert_same(op.call(leaked[0], inputs[1]), op.reference(*inputs))


def outcome(call):
    try:
        out = call()
    except (TypeError, ValueError) as error:
        return repr(error)
    return out.dtype, out.stride(), out.double().numpy().tobytes()


X, ROIS = torch.randn(2, 3, 5, 6), torch.tensor([[1, 0.3, 0.4, 4.1, 3.8]])
# Each function, with arguments that are equal and yet differ.
LOOKALIKES = [
    (
        lambda size: interpol.functional.interpolate(X, size, mode="bicubic"),
        [8, 8.0, [8, 8], [8.0, 8]],
    ),
    (
        lambda order: interpol.grid_pull(X, X[:, 0, :, :, None].expand(-1, -1, -1, 2), order),
        [1, 1.0, True],
    ),
    (lambda bins: interpol.ops.roi_align(X, ROIS, bins), [2, 2.0]),
    (lambda n: interpol.sample_boxes(X, ROIS[0, 1:3], ROIS[0, 1:3], [n, n]), [2, 2.0]),
]


@pytest.mark.parametrize(("function", "arguments"), LOOKALIKES)
def test_history_and_watchers_change_no_bit_and_no_error(function, arguments):
    cold = []
    for argument in arguments:
        replay._launches.clear()
        cold.append(outcome(partial(function, argument)))
    assert len(set(cold)) > 1
    for context in (
        nullcontext,
        torch.autograd.profiler.profile,
        partial(torch.autocast, "cpu"),
        Calls,
    ):
        for _ in range(2):
            with context():
                assert [outcome(partial(function, argument)) for argument in arguments] == cold
