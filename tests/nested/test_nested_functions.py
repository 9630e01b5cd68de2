"""Torch's functions and modules on ragged batches, against the same call on each component."""

import operator
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from interpol import nested
from interpol.nested import NestedTensor, _table, nested_tensor
from tests.nested.test_nested import assert_holds

SIZES = [(7, 9), (10, 6), (5, 5)]


def images(channels=4, ndim=2, dtype=torch.float64):
    shapes = [(channels, *(size * 2)[:ndim]) for size in SIZES]
    return nested_tensor([torch.randn(s) for s in shapes], dtype, requires_grad=True)


def alone(function, *operands):
    """Each component as a batch of one."""
    return [function(*(t[None] for t in own))[0] for own in zip(*operands, strict=True)]


def assert_same_gradients(actual, expected, leaves):
    assert_close(list(actual), list(expected))
    losses = [sum(t.sin().sum() for t in outs) for outs in (actual, expected)]
    assert_close(*(torch.autograd.grad(loss, leaves, retain_graph=True) for loss in losses))


def forms(name):
    for home in (torch, F):
        yield from filter(None, [getattr(home, name, None)])
    if hasattr(torch.Tensor, name):
        yield lambda x, *args: getattr(x, name)(*args)


@pytest.mark.parametrize("name", (_table.UNARY + _table.BINARY + _table.ACTIVATIONS).split())
def test_elementwise_in_every_form(name):
    def operand(dtype=torch.int64 if "bitwise" in name else torch.float32):
        return nested_tensor(
            [[3 * torch.rand(2, n) + 1 for n in (1, 3)], [torch.ones(1, 1)]], dtype
        )

    first, rest = operand(), [operand()] * (name in _table.BINARY.split())
    if name == "where":
        return assert_holds(torch.where(first > 2, first, 0), first * (first > 2))
    rest = {
        "addcdiv": rest * 2,
        "addcmul": rest * 2,
        "lerp": [*rest, 0.3],
        "fill": [2.0],
        "masked_fill": [first > 2, 0.5],
        "mvlgamma": [2],
        "threshold": [2.0, 0.0],
        "dropout": [1.0, True],
    }.get(name, rest)
    assert [*forms(name), *forms(name + "_")]
    for function in forms(name):
        assert_holds(function(first, *rest), nested.map(function, first, *rest), equal_nan=True)
    for function in forms(name + "_"):
        target, expected = first.clone(), nested.map(function, first.clone(), *rest)
        assert function(target, *rest) is target
        assert_holds(target, expected, equal_nan=True)


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]
)
def test_operators(name):
    dtype = torch.int64 if name in ("and", "or", "xor") else torch.float32
    a, b = (nested_tensor([1 + 4 * torch.rand(n, 2) for n in (1, 3)], dtype) for _ in "ab")
    plain, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    for other in (b, 3, torch.tensor([2, 3])):
        assert_holds(plain(other, a), nested.map(plain, other, a))
        assert_holds(plain(a, other), nested.map(plain, a, other))
        target = nested_tensor(a)
        assert in_place(target, other) is target
        assert_holds(target, plain(a, other))
    with pytest.raises(TypeError, match="unsupported operand"):
        plain(a, None)


def test_comparisons_and_signs():
    a = nested_tensor([torch.tensor([1, -2]), torch.tensor([3])])
    for f in (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne):
        for args in [(a, 1), (1, a), (a, abs(a)), (torch.tensor(1), a)]:
            assert_holds(f(*args), nested.map(f, *args))
    for f in (operator.neg, operator.pos, operator.invert, abs, lambda x: np.float32(2) * x):
        assert_holds(f(a), nested.map(f, a))
    assert a not in (None, "a")
    assert F.relu_(a)[0].tolist() == [1, 0]
    with pytest.raises(RuntimeError, match="ambiguous"):
        bool(a == a)


def test_dense_operands_broadcast_as_against_the_stacked_batch():
    dense = torch.randn(2, 3, 4, 5)
    batch = NestedTensor([list(row) for row in dense])
    for shape in [(), (5,), (4, 1), (1, 4, 5), (3, 1, 1), (2, 1, 1, 5), (2, 3, 4, 5)]:
        other = torch.randn(shape, requires_grad=True)
        assert_same_gradients((batch * other).to_tensor_mask()[0], dense * other, other)
    for shape in [(2, 4, 5), (1, 2, 3, 4, 5)]:
        with pytest.raises(RuntimeError, match=r"mul: the batch axes .* lengths \[3, 3\]"):
            batch * torch.ones(shape)


def test_components_of_lower_rank_broadcast():
    batch = images()
    assert_holds(batch / batch.sum((1, 2, 3)), [t / t.sum() for t in batch])
    assert_holds(batch.mean(1) - batch, [t.mean(0) - t for t in batch])


def test_a_bad_in_place_call_writes_nothing():
    a = nested_tensor([torch.ones(2), torch.ones(3)])
    for other in (nested_tensor([torch.ones(2), torch.ones(2)]), torch.ones(2)):
        with pytest.raises(RuntimeError, match=r"add_: in component \[1\]: .* \[2\] .* \[3\]"):
            a += other
    dense = torch.ones(1)
    with pytest.raises(RuntimeError, match="add_: cannot write a NestedTensor into a dense"):
        dense.add_(a)
    assert a.sum() + dense == 6


def test_errors_name_the_function_and_the_mismatch():
    a = images()
    for call, error, message in [
        (lambda: torch.fft.fft(a), NotImplementedError, "fft does not take a NestedTensor"),
        (lambda: torch.stack([a, a]), NotImplementedError, "stack does not take"),
        (lambda: a.view(-1), AttributeError, "'view'; interpol.nested.map"),
        (lambda: a + a[:2], RuntimeError, "add: .* one structure, got length 3 and length 2"),
        (lambda: a * NestedTensor([a]), RuntimeError, r"mul: .* lengths \[3\] and length 3"),
        (lambda: a - a[::-1], RuntimeError, r"sub: in component \[0\]: The size"),
        (lambda: torch.exp(a, out=a), TypeError, "exp: out="),
        (lambda: torch.where(a > 0), NotImplementedError, "where: .* two values"),
        (lambda: a.sum(0), NotImplementedError, "sum: dim 0 is a nested axis"),
        (lambda: a.softmax(4), IndexError, "softmax: dim must be -4 to 3"),
        (lambda: a.squeeze(), TypeError, "squeeze: .* integer axes"),
        (lambda: F.conv2d(a, a), TypeError, "conv2d: argument 1 is shared"),
        (lambda: F.max_pool2d(a, 6), RuntimeError, r"max_pool2d: in component \[2\]"),
        (lambda: F.pad(a, [1] * 8), RuntimeError, "pad: .* leave the nested axis"),
        (lambda: torch.cat([a, a[:2]], 1), RuntimeError, "cat: .* one structure"),
        (lambda: torch.cat([a, a.float()]), RuntimeError, "cat: .* one dtype"),
        (lambda: torch.cat([a, a[0]]), TypeError, "cat: .* nested tensors only"),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("name", ["sum", "mean", "amax", "amin", "all", "any"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int8, torch.bool])
def test_reductions_over_everything(name, dtype):
    parts = [torch.tensor(v).to(dtype) for v in ([100, 0, 100], [], [-3])]
    batch, function = NestedTensor([parts[:2], parts[2:]]), getattr(torch, name)
    if name == "mean" and not dtype.is_floating_point:
        assert_close(batch.mean(dtype=torch.float64), torch.cat(parts).double().mean())
        with pytest.raises(RuntimeError, match="mean: the dtype"):
            batch.mean()
    else:
        assert_close([function(batch), getattr(batch, name)()], [function(torch.cat(parts))] * 2)


def test_a_half_precision_mean_does_not_overflow():
    assert nested_tensor([torch.full((9,), 6e4), torch.full((3,), 6e4)]).half().mean() == 6e4


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(1),
        lambda x: torch.mean(x, (-1, 2), keepdim=True),
        lambda x: x.amax(dim=3),
        lambda x: F.softmax(x, 1),
        lambda x: x.log_softmax(-1),
        lambda x: x * x.argmax(1, keepdim=True),
        lambda x: x.movedim(1, -1).transpose(1, 2),
        lambda x: x.unsqueeze(-1).unsqueeze(1).squeeze(5),
        lambda x: torch.cat([x, x.exp()], dim=1),
        lambda x: x + torch.ones_like(x) + torch.full_like(x, 2),
        lambda x: F.grid_sample(x, x[:, :2].movedim(1, -1), align_corners=False),
        lambda x: F.cross_entropy(x, x.argmin(1), reduction="none"),
    ],
)
def test_functions_of_axes(function):
    batch = images()
    assert_same_gradients(function(batch), alone(function, batch), batch.unbind())


def test_cat_joins_batches():
    a, b = images(), images(2)
    assert_holds(torch.cat([a, b[:1]]), [*a, b[0]])


LAYERS = [
    (2, nn.Conv2d(4, 6, (3, 2), 2, (2, 1), (2, 1), 2)),
    (2, nn.Conv2d(4, 2, 3, padding="same", padding_mode="reflect")),
    (2, nn.Sequential(nn.Conv2d(4, 2, 1), nn.ReLU(inplace=True), nn.Dropout().eval())),
    (2, nn.MaxPool2d(3, 2, 1, ceil_mode=True)),
    (2, nn.BatchNorm2d(4).eval()),
    (2, nn.GroupNorm(2, 4)),
    (2, nn.Upsample(scale_factor=1.5, mode="bilinear")),
    (2, nn.PixelShuffle(2)),
    (2, nn.PReLU(4)),
    (0, nn.Sequential(nn.Linear(4, 3), nn.LayerNorm(3))),
    *[
        (n, getattr(nn, f"{name}{n}d")(*args))
        for n in (1, 2, 3)
        for name, args in [
            ("Conv", (4, 2, 3)),
            ("ConvTranspose", (4, 2, 2, 2)),
            ("MaxPool", (2,)),
            ("AvgPool", (2,)),
            ("AdaptiveAvgPool", (2,)),
            ("AdaptiveMaxPool", (2,)),
            ("Dropout", (0.0,)),
        ]
    ],
]


@pytest.mark.parametrize(("ndim", "layer"), LAYERS, ids=lambda v: type(v).__name__)
def test_layers(ndim, layer):
    batch, layer = images(ndim=ndim), layer.double()
    assert_same_gradients(layer(batch), alone(layer, batch), [*batch, *layer.parameters()])
    assert layer(batch.detach()).requires_grad == bool(list(layer.parameters()))


def test_keywords_deep_lists_and_several_results():
    batch, weight = images(), torch.randn(2, 4, 3, 3).double()
    expected = alone(lambda x: F.conv2d(x, weight), batch)
    deep = NestedTensor([batch[:1], batch[1:]])
    assert_holds(F.conv2d(weight=weight, input=deep), [expected[:1], expected[1:]])
    values, indices = F.max_pool2d(batch, 2, return_indices=True)
    assert_close((values[1], indices[1]), F.max_pool2d(batch[1], 2, return_indices=True))


def test_a_network_keeps_channels_last_and_copies_nothing_in_place():
    batch = images().to(memory_format=torch.channels_last)
    out = nn.Sequential(nn.GroupNorm(2, 4), nn.ReLU(inplace=True)).double()(batch)
    assert out.is_contiguous(torch.channels_last)
    assert out[0].grad_fn.next_functions[0][0].name() == "ReluBackward0"


@pytest.mark.parametrize("inplace", [False, True])
def test_dropout(inplace):
    batch = nested_tensor([torch.ones(3, 40, 40), torch.ones(3, 40, 40)])
    out = nn.Dropout(0.75, inplace)(batch)
    assert (out is batch) == inplace
    assert out[0].unique().tolist() == [0, 4]
    assert not out[0].equal(out[1])
    assert abs(out.mean() - 1) < 0.1


@pytest.mark.parametrize("ndim", [0, 1, 2, 3])
@pytest.mark.parametrize(
    "options", [{}, {"momentum": None}, {"affine": False, "track_running_stats": False}]
)
def test_batch_norm_trains_on_all_components_together(ndim, options):
    ours = getattr(nn, f"BatchNorm{max(ndim, 1)}d")(4, **options).double()
    theirs = nn.BatchNorm1d(4, **options).double()
    for _ in range(2):
        batch = images(ndim=ndim)
        shifted = batch + torch.arange(3).view(3, *[1] * (ndim + 1))
        pixels = torch.cat([t.reshape(4, -1).t() for t in shifted])
        out = F.relu_(ours(shifted))
        actual, expected = torch.cat([t.reshape(4, -1).t() for t in out]), theirs(pixels).relu()
        assert out.nested_size() == batch.nested_size()
        assert_close(actual, expected)
        assert_close(
            torch.autograd.grad(actual.sin().sum(), [*batch, *ours.parameters()]),
            torch.autograd.grad(expected.sin().sum(), [*batch, *theirs.parameters()]),
        )
        assert_close(ours.state_dict(), theirs.state_dict())


def test_batch_norm_needs_one_number_of_channels():
    with pytest.raises(RuntimeError, match=r"batch_norm: .* one C, .* \(2, None, 3\)"):
        nn.BatchNorm1d(2)(nested_tensor([torch.ones(2, 3), torch.ones(4, 3)]))


def test_interpolate():
    batch, sizes = images(), [(3, 4), (5, 6), (2, 9)]
    for options in ({"size": 4}, {"size": (3, 5)}, {"scale_factor": 1.5}, {"scale_factor": (2, 3)}):
        expected = [F.interpolate(t[None], mode="bicubic", **options)[0] for t in batch]
        assert_holds(F.interpolate(batch, mode="bicubic", **options), expected)
    expected = [F.interpolate(t[None], size)[0] for t, size in zip(batch, sizes, strict=True)]
    for table in (sizes, torch.tensor(sizes), np.array(sizes), [torch.Size(s) for s in sizes]):
        assert_holds(F.interpolate(batch, table), expected)
    with pytest.raises(RuntimeError, match="interpolate: give either size or scale_factor"):
        F.interpolate(batch, 4, 2.0)
    with pytest.raises(RuntimeError, match=r"interpolate: .* list of length 3, got length 2"):
        F.interpolate(batch, sizes[:2])


def test_losses_give_a_scalar_for_each_component():
    batch, weight = images(), torch.rand(4).double()
    labels = nested_tensor([torch.randint(4, size) for size in SIZES])
    for loss, target in [
        (F.cross_entropy, labels),
        (nn.CrossEntropyLoss(weight, ignore_index=1, label_smoothing=0.1), labels),
        (F.nll_loss, labels),
        *[(f, images().detach()) for f in (F.l1_loss, F.mse_loss, F.smooth_l1_loss)],
    ]:
        out = loss(batch, target)
        assert out.size() == (3,)
        expected = [loss(x[None], y[None]) for x, y in zip(batch, target, strict=True)]
        assert_same_gradients(out, expected, batch.unbind())
    scores, classes = batch.mean((2, 3)), torch.tensor([3, 0, 1])
    expected = F.cross_entropy(torch.stack(scores.unbind()), classes)
    assert_close(F.cross_entropy(scores, classes).mean(), expected)


def test_the_docs_list_the_table():
    page = (Path(__file__).parents[2] / "docs/nested.md").read_text()
    words = {word.rstrip("_") for word in re.findall(r"\w+", page)}
    groups = "UNARY", "BINARY", "ACTIVATIONS", "CONVERSIONS", "LAYERS", "LOSSES"
    names = {re.sub(r"\dd$", "Nd", n) for group in groups for n in getattr(_table, group).split()}
    assert not names - words
