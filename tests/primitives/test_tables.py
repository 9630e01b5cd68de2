"""The Tables primitive against dense matrices."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import interpol
from interpol._core import codes
from interpol._core.tables import TableOptions
from interpol.primitives._tables_operator import TABLES
from tests.strategies import quick

f64 = torch.float64


def table(n, rows, taps, batch=(), dtype=f64):
    index = torch.randint(-1, n, (*batch, rows, taps))
    return index, torch.randn(*batch, rows, taps, dtype=dtype, requires_grad=True)


def applied(operand, indices, weights, dtype, size=None, channels_last=False):
    """The operator itself, which has types and layouts that apply_tables does not ask for."""
    shape, whole = [len(index) for index in indices], [*operand.shape[:2], *size] if size else []
    result = codes.SOURCE if size else codes.VALUES
    o = TableOptions(dtype, result, shape, whole, [], [], [], [], channels_last=channels_last)
    tables = ([t[None] for t in group] for group in (indices, weights))
    return TABLES(*(([], operand) if size else ([operand], None)), None, None, *tables, [], o)


def dense(index, weight, n):
    return ((index[..., None] == torch.arange(n)) * weight[..., None]).sum(-2)


# Rows shorter and longer than a vector, few and many lines, sparse and dense tables.
@pytest.mark.parametrize(
    ("shape", "rows", "taps"),
    [
        ((3, 5, 7), (6, 4), 3),
        ((2, 21, 37), (40, 9), 2),
        ((5, 9, 203), (4, 110), 4),
        ((19, 8, 3), (11, 2), 1),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, f64])
def test_values_adjoint_and_gradients(engine, shape, rows, taps, dtype):
    close = (
        {"rtol": 1e-4, "atol": 1e-4} if dtype == torch.float32 else {"rtol": 1e-11, "atol": 1e-11}
    )
    for batch in (), shape[:1]:
        image = torch.randn(shape, dtype=dtype, requires_grad=True)
        indices, weights = zip(
            *(table(n, m, taps, batch, dtype) for n, m in zip(shape[1:], rows, strict=True)),
            strict=True,
        )
        a, b = map(dense, indices, weights, shape[1:])
        values = torch.randn(shape[0], *rows, dtype=dtype, requires_grad=True)
        for operand, ours, expected in [
            (image, engine.apply_tables(image, indices, weights), a @ image @ b.mT),
            (values, engine.apply_tables(values, indices, weights, shape[1:]), a.mT @ values @ b),
        ]:
            assert_close(ours, expected, **close)
            cotangent, leaves = torch.randn_like(ours), (operand, *weights)
            assert_close(
                *(
                    torch.autograd.grad(t, leaves, cotangent, retain_graph=True)
                    for t in (ours, expected)
                ),
                **close,
            )


def test_tables_broadcast_one_image_over_many_items(engine):
    image, (index, weight) = torch.randn(1, 2, 6, dtype=f64), table(6, 4, 2, [3])
    assert_close(engine.apply_tables(image, [index], [weight]), image @ dense(index, weight, 6).mT)


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.uint8, torch.int32, torch.complex64]
)
def test_types(engine, dtype):
    image = (9 * torch.rand(20, 13, 13)).to(dtype)
    (index, weight) = table(13, 17, 3, dtype=torch.float32)
    wide = image if dtype.is_complex else image.float()
    matrix = dense(index, weight, 13).to(wide.dtype)
    expected = (matrix @ wide @ matrix.T).to(dtype if dtype.is_floating_point else wide.dtype)
    tolerance = {} if dtype.is_floating_point else {"rtol": 1e-4, "atol": 1e-4}
    assert_close(engine.apply_tables(image, [index] * 2, [weight] * 2), expected, **tolerance)


def test_an_absent_tap_is_never_read(engine):
    image = torch.tensor([torch.nan, 2.0, torch.inf], requires_grad=True)
    weight = torch.tensor([[3.0, torch.nan]], requires_grad=True)
    out = engine.apply_tables(image, [torch.tensor([[1, -1]])], [weight])
    assert out.tolist() == [6]
    assert [g.tolist() for g in torch.autograd.grad(out, (image, weight))] == [[0, 3, 0], [[2, 0]]]


def test_empty(engine):
    for shape, rows, taps in ((0, 4), 3, 2), ((2, 4), 0, 2), ((2, 4), 3, 0):
        index, weight = table(4, rows, taps)
        out = engine.apply_tables(torch.ones(shape, dtype=f64), [index], [weight])
        assert torch.equal(out, torch.zeros(shape[0], rows, dtype=f64))
        assert not torch.autograd.grad(out.sum(), weight)[0].any()


@pytest.mark.parametrize(
    ("index", "weight", "error", "message"),
    [
        ([[0, 4]], [[1.0, 1]], IndexError, "0 to 3, or -1 for no tap, got 4"),
        ([[0, -2]], [[1.0, 1]], IndexError, "got -2"),
        ([[0.0, 1]], [[1.0, 1]], TypeError, "integers"),
        ([[0, 1]], [[1.0]], ValueError, "both be"),
        ([0, 1], [1.0, 1], ValueError, "both be"),
        ([[[0]]], [[[1.0]]], ValueError, "more batch axes"),
    ],
)
def test_errors(index, weight, error, message):
    with pytest.raises(error, match=message):
        interpol.apply_tables(torch.ones(4), [torch.tensor(index)], [torch.tensor(weight)])


@quick(80)
@given(data=st.data())
def test_several_axes_in_few_passes(engine, data):
    """Taps that lie close or far apart, or are absent, against the matrices of the tables."""
    draw = data.draw
    torch.manual_seed(draw(st.integers(0, 999)))
    ndim, inner = draw(st.integers(1, 3)), draw(st.sampled_from([1, 1, 3, 8, 37]))
    longest = (800, 60, 14)[ndim - 1] if inner < 8 else 14
    size, rows = (torch.randint(1, longest + 1, (ndim,)).tolist() for _ in range(2))
    dtype = draw(st.sampled_from([torch.float32, f64, torch.bfloat16]))
    real = torch.promote_types(dtype, torch.float32)
    taps, jitter = draw(st.sampled_from([1, 2, 5])), draw(st.sampled_from([1, 1, 4, 3000]))
    absent, adjoint = draw(st.sampled_from([0, 0, 0.3])), draw(st.booleans())
    tables = []
    for n, m in zip(size, rows, strict=True):
        index = (torch.arange(m) * n // m)[:, None] + torch.arange(taps)
        index = (index + torch.randint(jitter, (m, taps))) % n
        weight = (
            torch.rand(m, taps, dtype=real) / taps if taps > 1 else torch.ones(m, 1, dtype=real)
        )
        tables.append((index.where(torch.rand(m, taps) >= absent, -1), weight))
    *lengths, last = rows if adjoint else size
    # What lies between the lines must not be read.
    around = torch.full((draw(st.sampled_from([2, 15, 26])), *lengths, last + 2, inner), torch.nan)
    image = around.to(dtype)[..., 1:-1, :].normal_().detach().requires_grad_()

    dims, expected = list(range(-ndim - 1, -1)), image.double()
    for dim, n, (index, weight) in zip(dims, size, tables, strict=True):
        matrix = dense(index, weight.double(), n)
        expected = (expected.movedim(dim, -1) @ (matrix if adjoint else matrix.T)).movedim(-1, dim)
    operands = image.movedim(-1, 1), *zip(*tables, strict=True), dtype, size if adjoint else None
    ours = engine.wrap(applied)(*operands, draw(st.booleans())).movedim(1, -1)
    cotangent = torch.randn_like(ours)
    if draw(st.booleans()):
        cotangent = cotangent.movedim(-1, 1).contiguous().movedim(1, -1)
    grads = [torch.autograd.grad(t, image, cotangent.to(t))[0] for t in (ours, expected)]
    for a, b in (ours, expected), grads:
        bound = (1 + b.abs().max().item()) * torch.finfo(dtype).eps
        assert_close(a, b.to(dtype), rtol=0, atol=bound * (1 if dtype == torch.bfloat16 else 30))


@pytest.mark.parametrize("shape", [(1, 8, 600, 600), (1, 1, 300, 300, 4)])
def test_long_sums_keep_their_digits(shape):
    image = torch.full(shape, 0.1).movedim(1, -1).contiguous().movedim(-1, 1)
    mean = interpol.functional.interpolate(image, 1, mode="area")
    assert_close(mean, torch.full_like(mean, 0.1), rtol=2e-5, atol=0)


@pytest.mark.parametrize("step", [1, 2, 5])
@pytest.mark.parametrize("adjoint", [False, True])
def test_a_nan_reaches_only_the_rows_that_name_it(engine, step, adjoint):
    index = step * torch.arange(30)[:, None] + torch.arange(2)
    index[::3, 1] = -1
    weight, n = torch.ones(30, 2), 30 * step + 1
    image = torch.randn(20, 30 if adjoint else n)
    image[torch.arange(20), torch.arange(20)] = torch.nan
    matrix = dense(index, weight, n)
    ours = engine.apply_tables(image, [index], [weight], [n] if adjoint else None)
    assert torch.equal(ours.isnan(), image.isnan().float() @ (matrix if adjoint else matrix.T) > 0)


@pytest.mark.parametrize("inner", [1, 3, 4, 32, 45])
@pytest.mark.parametrize(("n", "rows"), [(16, 41), (50, 17), (90, 9)])
def test_uint8_to_uint8(engine, inner, n, rows):
    """Weights in eighths make the sums exact, and some of them overflow."""
    image = torch.randint(256, (19, n, inner), dtype=torch.uint8)
    index = (torch.arange(rows) * n // rows)[:, None] + torch.arange(-1, 2)
    index[index == n] = -1
    weight = torch.randint(-3, 8, (rows, 3)) / 8
    ours = engine.wrap(applied)(image.mT, [index], [weight], torch.uint8, None, True).mT
    expected = (dense(index, weight, n) @ image.float() + 0.5).floor().clamp(0, 255)
    assert torch.equal(ours, expected.to(torch.uint8))


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("sizes", [(9,), (5, 6), (3, 4, 2), (2, 3, 2, 3)], ids=str)
def test_rows_read_the_images_that_they_name(engine, sizes, grouped):
    rows, index = (2, 3, 1, 2)[: len(sizes)], torch.tensor([1, 1, 0, 1])
    bins = torch.Size(rows).numel()
    image = torch.randn(2, 3 * (bins if grouped else 1), *sizes, dtype=f64, requires_grad=True)
    # The first table is shared by all rows.
    pairs = (
        table(n, m, 3, [4] * (d > 0)) for d, (n, m) in enumerate(zip(sizes, rows, strict=True))
    )
    indices, weights = zip(*pairs, strict=True)
    expected = interpol.apply_tables(image[index], indices, weights)
    if grouped:
        expected = expected.flatten(2).unflatten(1, (3, bins)).diagonal(0, 2, 3).unflatten(2, rows)
    ours = engine.apply_tables(image, indices, weights, index=index, grouped=grouped)
    values = torch.randn_like(ours)
    grads = [torch.autograd.grad(t, (image, *weights), values) for t in (ours, expected)]
    assert_close((ours, grads[0]), (expected, grads[1]))
    pushed = engine.apply_tables(values, indices, weights, [2, *sizes], index, grouped)
    assert_close(pushed, grads[1][0])


def test_maxima_are_max_pool(engine):
    image = torch.randint(4, (2, 19, 8, 9)).float().requires_grad_()
    taps = [2 * torch.arange(n)[:, None] + torch.arange(3) for n in (3, 4)]
    expected = torch.nn.functional.max_pool2d(image, 3, 2)
    assert_close(engine.apply_tables(image.detach(), taps, reduce="max"), expected)
    ours = engine.apply_tables(image, taps, reduce="max")
    assert_close(*((t, torch.autograd.grad(t.square().sum(), image)) for t in (ours, expected)))
