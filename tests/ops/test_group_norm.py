import io
import math

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from interpol.nested import NestedTensor
from interpol.ops import _group_norm
from interpol.ops._group_norm import GroupNorm, group_norm
from tests.dispatch import transforms
from tests.dispatch.table import THOROUGH

each_order = pytest.mark.parametrize("order", ["NCHW", "NHWC"])


@pytest.fixture(params=["NCHW", "NHWC", "NHWC without the kernel"])
def order(request, monkeypatch):
    """The last is the path of other devices and of large images."""
    if "without" in request.param:
        monkeypatch.setattr(_group_norm, "_kernel_serves", lambda rows: False)
    return request.param[:4]


def reference(x, gamma, beta, group, epsilon, order):
    first = x if order == "NCHW" else x.movedim(-1, 1)
    groups = first.reshape(len(x), group, -1)
    mean = groups.mean(2)
    centred = groups - mean[..., None]
    inv_std = (centred.square().mean(2) + epsilon) ** -0.5
    y = (centred * inv_std[..., None]).reshape(first.shape).movedim(1, -1) * gamma + beta
    return (y.movedim(-1, 1) if order == "NCHW" else y), mean, inv_std


def operands(order, spatial, n=2, channels=6, dtype=torch.float64):
    shape = (n, channels, *spatial) if order == "NCHW" else (n, *spatial, channels)
    return tuple(torch.randn(s, dtype=dtype) for s in (shape, channels, channels))


def with_gradients(function, inputs, cotangent, *options):
    inputs = transforms.leaves(inputs)
    outs = function(*inputs, *options)
    return *outs, *torch.autograd.grad(outs[0], inputs, cotangent.to(outs[0].dtype))


@pytest.mark.parametrize("spatial", [(), (1,), (5,), (1, 1), (4, 1), (3, 4), (2, 3, 4), (2,) * 4])
@pytest.mark.parametrize(("n", "group"), [(1, 1), (2, 3), (3, 6)])
def test_values_and_gradients(order, spatial, n, group):
    inputs = operands(order, spatial, n)
    args = inputs, torch.randn_like(inputs[0]), group, 1e-4, order
    actual = with_gradients(group_norm, *args)
    assert_close(actual, with_gradients(reference, *args), rtol=1e-9, atol=1e-9)
    assert actual[0].is_contiguous()


def test_y_alone_has_derivatives(order):
    inputs = transforms.leaves(operands(order, (3,), channels=4))
    assert [t.requires_grad for t in group_norm(*inputs, 2, order=order)] == [True, False, False]
    assert torch.autograd.gradcheck(lambda *a: group_norm(*a, 2, order=order), inputs)
    assert torch.autograd.gradgradcheck(lambda *a: group_norm(*a, 2, order=order), inputs)


def test_a_gradient_for_one_operand_alone(order):
    inputs = operands(order, (3, 4))
    cotangent = torch.randn(inputs[0].shape[::-1]).double().permute(3, 2, 1, 0)
    expected = with_gradients(reference, inputs, cotangent, 3, 1e-5, order)[3:]
    for i in range(3):
        own = [t.detach().requires_grad_(i == j) for j, t in enumerate(inputs)]
        group_norm(*own, 3, order=order)[0].backward(cotangent)
        assert_close(own[i].grad, expected[i])
        own = transforms.leaves(inputs)
        (grad,) = torch.autograd.grad(group_norm(*own, 3, order=order)[0], own[i], cotangent)
        assert_close(grad, expected[i])


@each_order
@pytest.mark.parametrize("spatial", [(5, 5), (64, 64), (600, 600)])
def test_a_mean_of_a_thousand_spreads(order, spatial):
    x, gamma, beta = operands(order, spatial, 1, 4, torch.float32)
    inputs, rest = (x + 1000, gamma, beta), (torch.randn_like(x), 2, 1e-5, order)
    expected = with_gradients(reference, [t.double() for t in inputs], *rest)
    for a, b in zip(with_gradients(group_norm, inputs, *rest), expected, strict=True):
        assert (a - b).abs().max() <= 1e-5 * b.abs().max()


def test_channels_last_is_never_transposed(order):
    x, gamma, beta = operands(order, (4, 5))
    x = x.contiguous(memory_format=torch.channels_last) if order == "NCHW" else x
    channel_steps = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args, kwargs=None):
            out = op(*args, **kwargs or {})
            for t in out if isinstance(out, tuple) else [out]:
                if t is not None and t.numel() == x.numel():
                    channel_steps.append(t.stride(t.shape.index(6)))
            return out

    cotangent = torch.randn_like(x)
    with Watch():
        y = with_gradients(group_norm, (x, gamma, beta), cotangent, 3, 1e-5, order)[0]
    assert set(channel_steps) == {1}
    assert y.stride() == x.stride()
    assert_close(y, reference(x, gamma, beta, 3, 1e-5, order)[0])


def test_other_strides(order):
    x, gamma, beta = operands(order, (6, 6), n=4)
    gamma, beta = gamma.repeat_interleave(2)[::2], beta[:1].expand(6)
    for view in (x[::2], x.transpose(1, 3), x.transpose(1, 2), x[:, :, 1:], x[:1].expand_as(x)):
        args = view, gamma, beta, 2, 1e-5, order
        assert_close(group_norm(*args), reference(*args))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_has_float32_statistics(order, dtype):
    x, gamma, beta = operands(order, (30, 30), dtype=torch.float32)
    x = (x + 100).to(dtype)
    y, *statistics = group_norm(x, gamma, beta, 2, order=order)
    expected = reference(x.double(), gamma, beta, 2, 1e-5, order)
    assert_close(y, expected[0].to(dtype))
    assert_close(statistics, [t.float() for t in expected[1:]])


@each_order
@pytest.mark.parametrize(("n", "channels", "spatial"), [(0, 6, (3,)), (2, 6, (0, 3)), (2, 0, (3,))])
def test_empty_input(order, n, channels, spatial):
    inputs = operands(order, spatial, n, channels)
    y, mean, inv_std, _, *grads = with_gradients(group_norm, inputs, inputs[0], 2, 0.25, order)
    assert y.shape == inputs[0].shape
    assert mean.tolist() == [[0, 0]] * n
    assert inv_std.tolist() == [[2, 2]] * n
    assert not torch.cat(grads).any()


def test_a_constant_group_and_a_nan_stay_in_their_place(order):
    x = torch.full((2, 4, 4, 4), 1234.5)
    x[0, 0, 0, 0] = math.nan
    y, mean, inv_std = group_norm(x, None, None, 2, order=order)
    assert mean.isnan().tolist() == [[True, False], [False, False]]
    assert int(y.isnan().sum()) == 32
    assert not y.nan_to_num().any()
    assert_close(inv_std[1], torch.full((2,), 1e-5**-0.5))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"order": "NWHC"}, ValueError, "order must be 'NCHW' or 'NHWC', got 'NWHC'"),
        ({"group": 4}, ValueError, "6 channels do not divide into 4 groups"),
        ({"group": 0}, ValueError, "into 0 groups"),
        ({"epsilon": -1.0}, ValueError, "epsilon"),
        ({"gamma": torch.ones(5)}, ValueError, r"gamma must have shape \[6\]"),
        ({"beta": torch.ones(6, 1)}, ValueError, r"beta must have shape \[6\]"),
        ({"beta": torch.ones(6, device="meta")}, ValueError, "beta on meta"),
        ({"x": torch.ones(6)}, ValueError, "a batch and a channel axis"),
        ({"x": torch.ones(2, 6, dtype=torch.int64)}, TypeError, "real floats"),
    ],
)
def test_bad_arguments(change, error, message):
    good = {"x": torch.ones(2, 6, 3), "gamma": torch.ones(6), "beta": torch.ones(6), "group": 2}
    with pytest.raises(error, match="group_norm: .*" + message):
        group_norm(**good | change)


@pytest.mark.parametrize("affine", [True, False])
def test_the_module_stands_in_for_torch(order, affine):
    theirs = torch.nn.GroupNorm(3, 6, 1e-3, affine)
    ours = GroupNorm(3, 6, 1e-3, affine, order=order)
    assert_close(ours.state_dict(), theirs.state_dict())
    for p in theirs.parameters():
        p.data.normal_()
    ours.load_state_dict(theirs.state_dict())
    axis, x = 1 if order == "NCHW" else -1, torch.randn(2, 6, 3, 4)
    assert_close(ours(x.movedim(1, axis).contiguous()), theirs(x).movedim(1, axis))
    assert repr(ours) == f"GroupNorm(3, 6, eps=0.001, affine={affine}, order='{order}')"
    with pytest.raises(ValueError, match="GroupNorm: 6 channels"):
        GroupNorm(4, 6)


def test_ragged_batches(order):
    images = [operands(order, spatial, 1)[0] for spatial in [(3, 4), (5, 2)]]
    rest = *operands(order, ())[1:], 3, 1e-5, order
    outs = group_norm(NestedTensor([x[0] for x in images]), *rest)
    for i, x in enumerate(images):
        assert_close([out[i] for out in outs], [t[0] for t in reference(x, *rest)])


@each_order
@pytest.mark.parametrize(
    "transform",
    # Torch has no forward-mode rule for the backward of its kernel.
    [t for t in transforms.ALL if t is not transforms.duals_through_backward]
    if THOROUGH
    else [transforms.vmap_of_grad, transforms.jvp],
)
def test_transforms(order, transform):
    inputs = operands(order, (3, 2))
    transforms.assert_same(
        transform(lambda *a: group_norm(*a, 2, 1e-5, order)[0], inputs),
        transform(lambda *a: reference(*a, 2, 1e-5, order)[0], inputs),
    )


@each_order
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("how", ["script", "trace", "compile", *["export", "onnx"] * THOROUGH])
def test_captured_modules_meet_new_sizes(order, how):
    layer, example = GroupNorm(2, 6, order=order), operands(order, (4, 5), 3)[0].float()
    free = dict.fromkeys([0, 2, 3 if order == "NCHW" else 1], torch.export.Dim.DYNAMIC)
    if how == "script":
        file = io.BytesIO()
        torch.jit.save(torch.jit.script(layer), file)
        captured = torch.jit.load(io.BytesIO(file.getvalue()))
    elif how == "trace":
        captured = torch.jit.trace(layer, example)
    elif how == "compile":
        captured = torch.compile(layer, fullgraph=True, dynamic=True, backend="eager")
    elif how == "export":
        captured = torch.export.export(layer, (example,), dynamic_shapes=[free]).module()
    else:
        pytest.importorskip("onnxruntime")
        program = torch.onnx.export(layer.eval(), (example,), dynamic_shapes=[free], verbose=False)

        def captured(x):
            return program(x)[0]

    x = operands(order, (7, 3), 4)[0].float()
    assert_close(captured(x), layer(x))
