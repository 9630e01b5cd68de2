import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from interpol import _backends, ops, testing
from interpol.primitives import _matmul_chunks as _chunks
from tests.dispatch.transforms import assert_same, backward, leaves, three_backwards
from tests.ops import loops


def operands(size=(7, 6), kernel=(3, 2), groups=2, fields=3, batch=2, dtype=torch.float64, **conv):
    """input, offset, weight, bias and mask."""
    input, weight = torch.randn(batch, 6, *size), torch.randn(4, 6 // groups, *kernel)
    plain = (F.conv2d, F.conv3d)[len(size) - 2](input, weight, groups=groups, **conv)
    mask = torch.randn(batch, fields * math.prod(kernel), *plain.shape[2:])
    offset = 2 * torch.randn(batch, len(size) * mask.shape[1], *plain.shape[2:])
    return tuple(t.to(dtype) for t in (input, offset, weight, torch.randn(4), mask))


def masked(function, **options):
    return lambda *inputs: function(*inputs[:4], mask=inputs[4], **options)


CONV = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}


@pytest.mark.parametrize("budget", [1 << 21, 3000, 1], ids=["whole", "images", "points"])
@pytest.mark.parametrize(("groups", "fields"), [(1, 1), (1, 2), (2, 3)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-10)])
def test_against_torchvision(engine, monkeypatch, budget, groups, fields, dtype, tolerance):
    peer = pytest.importorskip("torchvision.ops").deform_conv2d
    monkeypatch.setattr(_chunks, "_CPU_BUDGET", budget)
    monkeypatch.setattr(_chunks, "_DEVICE_BUDGET", budget)
    inputs = operands(groups=groups, fields=fields, batch=3, dtype=dtype, **CONV)
    actual = backward(masked(engine.wrap(ops.deform_conv2d), **CONV), inputs)
    assert_same(actual, backward(masked(peer, **CONV), inputs), tolerance)


def test_a_product_large_enough_for_onednn(threads):
    threads(2)
    inputs = operands((40, 40), groups=1, batch=1, dtype=torch.float32)
    peer = pytest.importorskip("torchvision.ops").deform_conv2d
    assert_same(backward(masked(ops.deform_conv2d), inputs), backward(masked(peer), inputs), 1e-3)


@pytest.mark.parametrize("wanted", range(5))
def test_one_gradient_alone(wanted):
    inputs = list(operands())
    expected = backward(masked(ops.deform_conv2d), inputs)[1][wanted]

    def partial(x):
        return masked(ops.deform_conv2d)(*inputs[:wanted], x, *inputs[wanted + 1 :])

    assert_same(backward(partial, [inputs[wanted]])[1][0], expected)


@pytest.mark.parametrize(
    ("ours", "plain", "size"),
    [(ops.deform_conv2d, F.conv2d, (7, 6)), (ops.deform_conv3d, F.conv3d, (4, 6, 5))],
)
def test_zero_offsets_give_a_convolution(ours, plain, size):
    conv = {"stride": (1, 2, 1)[: len(size)], "padding": 1, "dilation": (2, 1, 1)[: len(size)]}
    input, offset, weight, bias, _ = operands(size, (2, 3, 1)[: len(size)], **conv)
    assert_same(
        backward(lambda x, w, b: ours(x, 0 * offset, w, b, **conv), (input, weight, bias)),
        backward(lambda x, w, b: plain(x, w, b, groups=2, **conv), (input, weight, bias)),
    )


@pytest.mark.parametrize(("ndim", "order"), [(3, 1), (3, 2), (2, 3)])
def test_against_loops(ndim, order):
    conv = {"stride": (2, 1, 3)[:ndim], "padding": (0, 0, 1)[:ndim], "dilation": (1, 2, 1)[:ndim]}
    inputs = operands((4, 3, 3)[:ndim], (2, 2, 1)[:ndim], fields=2, batch=1, **conv)
    ours = ops.deform_conv2d if ndim == 2 else ops.deform_conv3d
    assert_same(
        backward(masked(ours, interpolation=order, **conv), inputs),
        backward(masked(loops.deform_conv, order=order, **conv), inputs),
    )


def test_gradcheck_in_3d_without_a_mask():
    inputs = leaves(operands((3, 3, 3), (2, 1, 2), fields=1, batch=1)[:4])
    testing.gradcheck(ops.deform_conv3d, inputs, derivatives=2, fast_mode=True)


@pytest.mark.parametrize("form", ["eager", "scripted", "compiled"])
def test_training_never_holds_all_the_columns(monkeypatch, form):
    function = ops.deform_conv2d
    if form == "scripted":
        function = torch.jit.script(function)
    elif form == "compiled":
        function = torch.compile(function, fullgraph=True, backend="aot_eager")
    shapes = (1, 32, 16, 16), (1, 18, 16, 16), (2, 32, 3, 3)
    inputs = leaves(torch.randn(shape) for shape in shapes)
    image, made, saved, run = inputs[0].numel(), [], [], _backends.run

    def noting(name, first, *args):
        out = run(name, first, *args)
        made.extend(t.numel() for t in (*args, out) if torch.is_tensor(t))
        return out

    monkeypatch.setattr(_chunks, "_CPU_BUDGET", 1000)
    monkeypatch.setattr(_backends, "run", noting)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        out = function(*inputs, padding=(1, 1))
    out.sum().backward()
    # All the columns would be 9 images.
    assert image <= max(made) < 1.2 * image
    assert image <= sum(t.numel() for t in saved) < 3 * image


def test_the_backward_is_the_same_for_any_threads(threads, deterministic):
    inputs, results = operands((24, 24), dtype=torch.float32), []
    for count in (1, 2, 2):
        threads(count)
        results.append(backward(masked(ops.deform_conv2d), inputs)[1])
    assert_same(results[1], results[2], 0)
    assert_same(results[0], results[1], 1e-3)


def test_a_vectorized_hessian():
    input, offset, *rest = operands((3, 3), (2, 2), fields=1)

    def f(t):
        return masked(ops.deform_conv2d)(
            t[0] * input, t[1] * offset, t[2] * rest[0], *rest[1:]
        ).sum()

    hessian, at = torch.autograd.functional.hessian, input.new_ones(3)
    assert_same(hessian(f, at, vectorize=True), hessian(f, at))


def test_layouts():
    inputs = operands()
    expected = three_backwards(masked(ops.deform_conv2d), inputs)
    for relay in (
        (lambda t: t.mT.contiguous().mT),
        (lambda t: t.to(memory_format=torch.channels_last)),
    ):
        relaid = [relay(t) if t.dim() == 4 else t for t in inputs]
        assert_same(three_backwards(masked(ops.deform_conv2d), relaid), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [False, True])
def test_half_features_are_computed_in_float32(engine, dtype, autocast):
    input, *rest = operands((2, 300), (1, 3), dtype=torch.float32)
    inputs = input.to(dtype), rest[0].to(dtype), *rest[1:]
    with torch.autocast(engine.device, dtype, enabled=autocast):
        out, grads = backward(masked(engine.wrap(ops.deform_conv2d)), inputs)
    expected = masked(ops.deform_conv2d)(*(t.float() for t in inputs))
    torch.testing.assert_close(out, expected.to(dtype))
    assert [g.dtype for g in grads] == [t.dtype for t in inputs]


def test_empty_operands():
    inputs = operands(batch=0)
    out, grads = backward(masked(ops.deform_conv2d), inputs)
    assert out.shape == (0, 4, 5, 5)
    assert not any(grad.any() for grad in grads)
    input, offset, weight, bias, _ = operands(groups=1)
    assert ops.deform_conv2d(input, offset, weight[:0]).shape == (2, 0, 5, 5)
    out, _ = backward(ops.deform_conv2d, (input[:, :0], offset, weight[:, :0], bias))
    assert_same(out, bias.view(4, 1, 1).expand(2, 4, 5, 5))


def test_wild_offsets(engine):
    input, offset = torch.ones(1, 1, 1, 4), torch.zeros(1, 2, 1, 4)
    offset[0, 1, 0, :3] = torch.tensor([math.nan, math.inf, -1e20])
    input.requires_grad_()
    out = engine.wrap(ops.deform_conv2d)(input, offset, torch.ones(1, 1, 1, 1))
    torch.testing.assert_close(out.flatten(), torch.tensor([math.nan, 0, 0, 1]), equal_nan=True)
    out.sum().backward()
    assert input.grad.flatten().tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("argument", "change", "error", "message"),
    [
        ("stride", 0, RuntimeError, "stride must be"),
        ("stride", (1, 1, 1), RuntimeError, "stride must be"),
        ("stride", 1.5, TypeError, "stride must hold integers"),
        ("padding", -1, RuntimeError, "padding must be"),
        ("dilation", 9, RuntimeError, "does not fit"),
        ("offset", lambda t: t[:, :2], RuntimeError, "the shape of the offset"),
        ("offset", lambda t: t[:, :, 1:], RuntimeError, "offset must have shape"),
        ("mask", lambda t: t[:, :2], RuntimeError, "mask must have shape"),
        ("bias", lambda t: t[:1], RuntimeError, "bias must have shape"),
        ("weight", lambda t: t[:3], RuntimeError, "weight must be"),
        ("input", lambda t: t[0], RuntimeError, "input must be"),
        ("input", lambda t: t[..., :0], ValueError, "empty spatial axis"),
        ("input", lambda t: t.long(), TypeError, "input must be floating point"),
        ("interpolation", "bicubic", ValueError, "interpolation must be"),
    ],
)
def test_bad_arguments(argument, change, error, message):
    given = dict(zip(["input", "offset", "weight", "bias", "mask"], operands(), strict=True))
    given[argument] = change(given[argument]) if callable(change) else change
    with pytest.raises(error, match=message):
        ops.deform_conv2d(**given)


def test_a_scripted_caller_passes_pairs():
    @torch.jit.script
    def caller(input, offset, weight, bias, mask, stride: tuple[int, int]):
        return ops.deform_conv2d(input, offset, weight, bias, stride=stride, mask=mask)

    inputs = operands(stride=(2, 1))
    assert_same(caller(*inputs, (2, 1)), masked(ops.deform_conv2d, stride=(2, 1))(*inputs))


@pytest.mark.parametrize(
    ("ours", "plain", "size"),
    [(ops.DeformConv2d, nn.Conv2d, (7, 6)), (ops.DeformConv3d, nn.Conv3d, (4, 6, 5))],
)
def test_modules(ours, plain, size):
    layers = []
    for kind in ours, plain:
        torch.manual_seed(1)
        layers.append(kind(6, 4, 3, 2, 1, groups=2).double())
    assert_same(layers[0].state_dict(), layers[1].state_dict(), 0)
    input, offset, _, _, mask = operands(size, (3,) * len(size), stride=2, padding=1)
    assert_same(layers[0](input, 0 * offset), layers[1](input))
    assert_same(torch.jit.script(layers[0])(input, offset, mask), layers[0](input, offset, mask))
    with pytest.raises(ValueError, match="in_channels must be divisible by groups"):
        ours(5, 4, 3, groups=2)


def test_reprs():
    peer = pytest.importorskip("torchvision.ops").DeformConv2d
    for args in (4, 6, 3), (4, 6, (3, 2), 2, (0, 1), 2, 2, False):
        assert repr(ops.DeformConv2d(*args)) == repr(peer(*args))
    assert "interpolation=cubic" in repr(ops.DeformConv2d(1, 1, 1, interpolation="cubic"))
