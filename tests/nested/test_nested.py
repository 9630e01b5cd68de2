"""The class: structure, construction, conversion and autograd."""

import copy
import io
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from interpol import nested
from interpol.nested import (
    NestedTensor,
    as_nested_tensor,
    nested_tensor,
    nested_tensor_from_tensor_mask,
)

each_copier = pytest.mark.parametrize("make", [nested_tensor, as_nested_tensor])
each_constructor = pytest.mark.parametrize("make", [nested_tensor, as_nested_tensor, NestedTensor])
# A result is stored in another form than what a constructor makes.
each_form = pytest.mark.parametrize("make", [nested_tensor, lambda data: nested_tensor(data) * 1])


def lists(value):
    return [lists(entry) for entry in value] if isinstance(value, NestedTensor) else value


def assert_holds(actual, expected, **tolerances):
    assert isinstance(actual, NestedTensor)
    assert_close(lists(actual), lists(expected), **tolerances)


@each_form
def test_sizes(make):
    batch = make([torch.ones(3, 100, 100), torch.ones(3, 200, 250)])
    assert (len(batch), batch.nested_dim(), batch.tensor_dim(), batch.dim()) == (2, 1, 3, 4)
    assert batch.size() == batch.shape == (2, 3, None, None)
    assert (batch.size(1), batch.size(-1), batch.numel()) == (3, None, 180000)
    assert batch.nested_size() == [(3, 100, 100), (3, 200, 250)]
    assert [batch.nested_size(d) for d in (0, 1, 3, -2)] == [2, (3, 3), (100, 250), (100, 200)]
    with pytest.raises(IndexError, match="nested_size: dim must be -4 to 3, got 4"):
        batch.nested_size(4)

    deep = make([[torch.ones(1, 8), torch.ones(3, 8)], [], [torch.ones(7, 8)]])
    assert (deep.nested_dim(), deep.size()) == (2, (3, None, None, 8))
    assert deep.nested_size() == [[(1, 8), (3, 8)], [], [(7, 8)]]
    assert (deep.nested_size(1), deep.nested_size(2)) == ((2, 0, 1), ((1, 3), (), (7,)))
    assert make([torch.tensor(1), torch.tensor(2)]).size() == (2,)


@each_form
def test_indexing(make):
    a, b, c, d = (torch.randn(n, 3) for n in (1, 2, 3, 4))
    data = [[[a], [b, c]], [], [[], [d]]]
    deep = make(data)
    assert_holds(deep, data)
    assert_holds(deep[-1], data[-1])
    assert_holds(deep[::2], data[::2])
    assert_holds(deep[::2, 1, 0], [b, d])
    assert_holds(deep[0, 1, :, :, 2], [b[:, 2], c[:, 2]])
    assert_holds(deep[0, 1][..., :2], [b[:, :2], c[:, :2]])
    assert_close(deep[0, 1, torch.tensor(1), 2], c[2])
    assert (len(deep[3:]), deep[1].nested_dim(), len(deep.unbind())) == (0, 2, 3)
    with pytest.raises(IndexError, match="index 3 is outside a NestedTensor of length 3"):
        deep[3]
    with pytest.raises(TypeError, match="an integer or a slice as index, got list"):
        deep[[0, 1]]
    with pytest.raises(NotImplementedError, match="unbind"):
        deep.unbind(1)


@each_constructor
def test_properties(make):
    for first in (torch.ones(2, dtype=torch.int16), torch.ones(2, device="meta"), torch.tensor([])):
        batch = make([[first], [first[:1]]] if first.numel() else [])
        for name in ("dtype", "device", "layout", "requires_grad", "is_cuda"):
            assert getattr(batch, name) == getattr(first, name)
        for name in ("is_pinned", "element_size", "is_contiguous", "is_floating_point"):
            assert getattr(batch, name)() == getattr(first, name)()


@each_copier
def test_an_empty_list(make):
    empty = make([])
    assert (empty.nested_dim(), empty.dim(), empty.size(), empty.nested_size()) == (1, 1, (0,), [])
    assert (empty.unbind(), len(empty.exp() + empty), empty.sum()) == ((), 0, 0)
    assert make([], torch.int8).dtype == empty.to(torch.int8).dtype == torch.int8
    assert make([], requires_grad=True).requires_grad
    assert [t.shape for t in make([[], []]).to_tensor_mask(2)] == [(2, 0), (2, 0)]


def test_which_constructors_copy_and_detach():
    x = torch.ones(3, 2, requires_grad=True)
    source = (2 * x).t()
    assert NestedTensor([[source]])[0][0] is source
    assert not NestedTensor([source]).is_contiguous()
    kept, cut = as_nested_tensor([source]), nested_tensor([source])
    for batch in (kept, cut):
        assert batch.is_contiguous()
        assert batch[0].data_ptr() != source.data_ptr()
    kept.sum().backward()
    assert_close(x.grad, torch.full((3, 2), 2.0))
    with pytest.raises(RuntimeError, match="does not require grad"):
        cut.sum().backward()

    assert as_nested_tensor(kept, torch.float32, "cpu") is kept
    assert nested_tensor(kept)[0].data_ptr() != kept[0].data_ptr()
    with pytest.raises(NotImplementedError, match="`to`"):
        as_nested_tensor(kept, torch.int64)
    with pytest.raises(NotImplementedError, match="`requires_grad_`"):
        as_nested_tensor(cut, requires_grad=True)


@each_constructor
@pytest.mark.parametrize(
    ("second", "message"),
    [
        (torch.ones(2, 2), r"one rank, but component \[0\] has 1 and component \[1\] has 2"),
        (torch.ones(2).double(), "one dtype, .* torch.float32 .* torch.float64"),
        (torch.ones(2, device="meta"), "one device, .* cpu .* meta"),
        ([torch.ones(2)], "one depth"),
        (NestedTensor([torch.ones(2)]), "one depth"),
        (3.0, r"must be tensors, but component \[1\] is a float"),
    ],
)
def test_mixed_components(make, second, message):
    with pytest.raises(RuntimeError, match=f"^{make.__name__}: .*{message}"):
        make([torch.ones(2), second])


@each_constructor
def test_data_must_be_a_list(make):
    for data in (torch.ones(2), 4.0):
        with pytest.raises(TypeError, match=f"{make.__name__}: data must be a list"):
            make(data)


@each_copier
@pytest.mark.parametrize("padded", [False, True])
def test_components_are_persistent_leaves(make, padded):
    batch = make([torch.arange(1, 5), torch.ones(2).double()], torch.float, requires_grad=True)
    assert batch.grad is None
    x = batch.to_tensor_mask()[0] if padded else batch
    torch.sum(x**2 + x**3).backward()
    assert batch[0] is batch[0]
    assert batch[0].grad.tolist() == [5, 16, 33, 56]
    assert_holds(batch.grad, [batch[0].grad, torch.full((2,), 5.0)])
    with torch.no_grad():
        batch -= batch.grad
    assert batch[1].tolist() == [-4, -4]
    batch.grad = None
    assert batch[0].grad is None


def test_a_result_can_become_a_leaf():
    batch = (nested_tensor([torch.ones(2), torch.ones(1)], requires_grad=True) * 3).detach()
    batch.requires_grad_()[0].square().sum().backward()
    assert batch[0].grad.tolist() == [6, 6]
    assert batch.grad[1].tolist() == [0]


def test_backward_from_the_components():
    batch = nested_tensor([torch.randn(2), torch.randn(3)], requires_grad=True)
    (2 * batch).backward(batch.detach())
    batch.sum(1).backward()
    assert_holds(batch.grad, 2 * batch + 1)
    with pytest.raises(RuntimeError, match="backward: gradient must be a NestedTensor of length 2"):
        batch.backward(batch[:1])


def test_to():
    batch = nested_tensor([[torch.ones(2)], [torch.ones(3)]], requires_grad=True)
    wide = batch.to("cpu", torch.float64)
    assert wide.dtype == wide[1][0].dtype == batch.to(wide).dtype == torch.float64
    assert torch.ones(1).to(wide).dtype == torch.float64
    assert batch.to(torch.ones(2, 2, 2, 2, dtype=torch.int8)).dtype == torch.int8
    assert batch.to(device="meta").device.type == "meta"
    assert batch.to(torch.float32) is batch
    (3 * wide).sum().backward()
    assert_close(batch[1][0].grad, torch.full((3,), 3.0))


@pytest.mark.gpu
def test_pin_memory():
    batch = nested_tensor([torch.ones(2), torch.ones(3)])
    assert batch.pin_memory().is_pinned()
    assert not batch.is_pinned()
    assert nested_tensor(batch, pin_memory=True)[1].is_pinned()


@each_form
def test_copies_and_pickles(make):
    batch = make([[torch.randn(2)], [torch.randn(3), torch.randn(1)]])
    assert_holds(copy.deepcopy(batch), batch)
    assert_holds(pickle.loads(pickle.dumps(batch)), batch)
    file = io.BytesIO()
    torch.save(batch, file)
    with torch.serialization.safe_globals([NestedTensor]):
        assert_holds(torch.load(io.BytesIO(file.getvalue())), batch)


def test_repr():
    text = repr(nested_tensor([[torch.tensor([1, 2]), torch.tensor([3])]]))
    inner = "\tnested_tensor([\n\t\ttensor([1, 2]),\n\t\ttensor([3])\n\t])"
    assert text == f"nested_tensor([\n{inner}\n])"


@each_form
def test_to_tensor_mask(make):
    batch = make([[torch.tensor([[1, 2]]), torch.tensor([[3, 4]])], [torch.tensor([[5, 6]])]])
    tensor, mask = batch.to_tensor_mask()
    assert tensor.tolist() == [[[[1, 2]], [[3, 4]]], [[[5, 6]], [[0, 0]]]]
    assert (mask.dtype, mask.tolist()) == (torch.bool, [[True, True], [True, False]])
    assert_close(batch.to_tensor_mask(4), (tensor, tensor > 0))
    assert batch[0].to_tensor_mask()[1].tolist() is True
    for rank in (1, 5):
        with pytest.raises(RuntimeError, match=f"mask_dim must be 2 to 4 .* got {rank}"):
            batch.to_tensor_mask(rank)


@settings(max_examples=60, deadline=None)
@given(st.data(), st.integers(1, 3), st.integers(0, 2))
def test_the_mask_has_an_inverse(data, depth, rank):
    tree = st.tuples(*[st.integers(1, 3)] * rank).map(lambda shape: 1 + torch.rand(shape))
    for _ in range(depth):
        tree = st.lists(tree, min_size=1, max_size=3)
    batch = nested_tensor(data.draw(tree))
    for mask_dim in (None, batch.dim()):
        tensor, mask = batch.to_tensor_mask(mask_dim)
        assert_holds(nested_tensor_from_tensor_mask(tensor, mask, depth), batch)
    assert_close(mask, tensor > 0)


def test_from_tensor_mask():
    tensor = torch.rand(3, 2, 4, requires_grad=True)
    mask = torch.arange(4) < torch.tensor([4, 1, 0]).view(3, 1, 1)
    batch = nested_tensor_from_tensor_mask(tensor, mask)
    assert batch.nested_size() == [(2, 4), (2, 1), (0, 0)]
    batch.mul_(2).sum().backward()
    assert_close(tensor.grad, 2.0 * mask.expand(3, 2, 4))
    for args, error, message in [
        ([mask.flip(2)], RuntimeError, "padding before the data"),
        ([torch.tensor([True, False, True])], RuntimeError, "a hole"),
        ([mask[:2]], RuntimeError, "must match the first axes"),
        ([mask.float()], TypeError, "booleans"),
        ([mask, 4], RuntimeError, "nested_dim must be 1 to 3"),
    ]:
        with pytest.raises(error, match=message):
            nested_tensor_from_tensor_mask(tensor, *args)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize(
    ("layout", "shapes"),
    [
        (torch.strided, [(2, 3), (4, 5)]),
        (torch.jagged, [(2, 3), (4, 3)]),
        (torch.jagged, [(3, 2), (3, 4)]),
    ],
)
def test_torch_nested_both_ways(layout, shapes):
    batch = nested_tensor([torch.randn(s) for s in shapes], requires_grad=True)
    theirs = batch.to_torch_nested(layout)
    assert (theirs.is_nested, theirs.layout) == (True, layout)
    back = as_nested_tensor(theirs)
    assert_holds(back, batch)
    back.square().sum().backward()
    assert_holds(batch.grad, 2 * batch)


def test_what_torch_nested_cannot_hold():
    with pytest.raises(RuntimeError, match="one level of lists, got 2"):
        nested_tensor([[torch.ones(1)]]).to_torch_nested()
    with pytest.raises(RuntimeError, match=r"one ragged axis at most, got the size \(2, None, N"):
        nested_tensor([torch.ones(1, 2), torch.ones(3, 4)]).to_torch_nested(torch.jagged)


@each_form
def test_map(make):
    a, b, c, u, v = (torch.randn(n, 2) for n in (1, 2, 3, 2, 2))
    deep, shallow = make([[a, b], [c]]), make([u, v])
    assert_holds(nested.map(torch.mm, deep, shallow), [[a @ u, b @ u], [c @ v]])
    assert_holds(nested.map(torch.mm, deep, mat2=u), [[a @ u, b @ u], [c @ u]])
    assert_holds(nested.map(lambda s, d: d @ s, shallow, d=deep), [[a @ u, b @ u], [c @ v]])
    values, indices = nested.map(torch.sort, deep[0], dim=0)
    assert_close([values[1], indices[1]], list(b.sort(0)))
    for args, error, message in [
        ((torch.mm, deep, make([u])), RuntimeError, r"got lengths \[2, 1\] and length 1"),
        ((torch.mm, deep, deep), RuntimeError, r"map of mm: in component \[0, 0\]: mat1"),
        ((torch.squeeze, deep), RuntimeError, "map of squeeze: components must have one rank"),
        ((len, deep), RuntimeError, "map of len: components must be tensors"),
        ((torch.mm, a, u), TypeError, "must be a NestedTensor"),
    ]:
        with pytest.raises(error, match=message):
            nested.map(*args)
