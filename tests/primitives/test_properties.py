"""Random shapes, strides, options and wild coordinates: each back end against the twin.

`make sanitize` also runs these under AddressSanitizer and UBSan.
"""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import interpol
from interpol._core import codes
from interpol._core.options import Options
from interpol.primitives import _points_operators as points
from tests.strategies import quick, sizes

WILD = [float("nan"), float("inf"), -float("inf"), 1e30, -1e30, 2.0**31, -(2.0**31), 2.0**63, -0.0]


@pytest.fixture(autouse=True)
def _not_the_twin_itself(engine):
    if (engine.backend, engine.device) == ("torchscript", "cpu"):
        pytest.skip("this is the reference")


def relaid(draw, tensor):
    """The same shape under other strides: permuted, sliced or expanded."""
    kind = draw(st.sampled_from(["plain", "plain", "permuted", "sliced", "expanded"]))
    dim = draw(st.integers(0, tensor.dim() - 1))
    if kind == "permuted":
        return tensor.movedim(dim, -1).contiguous().movedim(-1, dim)
    if kind == "sliced":
        return torch.stack([tensor, tensor], dim + 1).select(dim + 1, 1)
    return tensor.narrow(dim, 0, 1).expand_as(tensor) if kind == "expanded" else tensor


def coordinates(draw, shape, scale, dtype):
    # Eighths are exact in every type, so no rounding can move a point across a tie or a window.
    coords = (8 * scale * (1.5 * torch.rand(shape) - 0.25)).round().to(dtype) / 8
    for value in draw(st.lists(st.sampled_from(WILD), max_size=3)):
        coords.view(-1)[torch.randint(coords.numel(), ())] = value
    return relaid(draw, coords)


def agree(engine, function, *operands):
    """Compares the result, and the gradient of each floating operand."""

    def run(function):
        leaves = [t.detach().requires_grad_(t.is_floating_point()) for t in operands]
        out = function(*leaves)
        if not out.requires_grad:
            return [out]
        cotangent = torch.linspace(-1, 1, out.numel()).view_as(out).to(out.dtype)
        return [out, *torch.autograd.grad(out, [t for t in leaves if t.requires_grad], cotangent)]

    ours = run(engine.wrap(function))
    with interpol.backend.use("torchscript"):
        theirs = run(function)
    for a, b in zip(ours, theirs, strict=True):
        if b.is_floating_point():
            eps = max(torch.finfo(t.dtype).eps for t in (b, *operands) if t.is_floating_point())
            scale = 1 + b.nan_to_num(0, 0, 0).abs().max().item()
            atol = scale * (2 * eps if eps > 1e-4 else 400 * eps)
            assert_close(a, b, rtol=0, atol=atol, equal_nan=True)
        else:
            assert torch.equal(a, b)


@quick(60)
@given(data=st.data())
def test_public_functions(engine, data):
    draw = data.draw
    torch.manual_seed(draw(st.integers(0, 999)))
    ndim = draw(st.integers(1, 4))
    shape = sizes(draw, ndim, (40, 17, 9, 3)[ndim - 1])
    out = sizes(draw, ndim, (600, 25, 7, 2)[ndim - 1])
    order = draw(
        st.lists(
            st.integers(0, 7 if ndim < 3 else 4),
            min_size=1,
            max_size=draw(st.sampled_from([1, ndim])),
        )
    )
    options = (
        order,
        draw(st.lists(st.integers(0, 6), min_size=1, max_size=ndim)),
        draw(st.integers(0, 2)),
    )
    batch, channels = draw(st.integers(1, 2)), draw(st.sampled_from([1, 2, 9]))
    dtype = draw(st.sampled_from([torch.float32, torch.float32, torch.float64, torch.float16]))
    grid_dtype = draw(st.sampled_from([torch.float32, torch.float32, torch.float64]))
    grid = coordinates(
        draw, (draw(st.sampled_from([1, batch])), *out, ndim), torch.tensor(shape), grid_dtype
    )
    image = relaid(draw, torch.randn(batch, channels, *shape).to(dtype))
    values = relaid(draw, torch.randn(batch, channels, *out).to(dtype))
    fill, prefilter = draw(st.sampled_from([0, 0, 1.5])), draw(st.booleans())

    agree(engine, lambda x, g: interpol.grid_pull(x, g, *options, prefilter, fill), image, grid)
    agree(engine, lambda x, g: interpol.grid_grad(x, g, *options), image, grid)
    agree(engine, lambda x, g: interpol.grid_push(x, g, shape, *options), values, grid)
    agree(engine, lambda x, g: interpol.grid_pull(x, g, *options), (2 * image).short(), grid)


@quick(60)
@given(data=st.data())
def test_every_option_of_the_primitive(engine, data):
    draw = data.draw
    torch.manual_seed(draw(st.integers(0, 999)))
    ndim, source = draw(st.integers(1, 3)), draw(st.integers(0, 2))
    dtype = draw(st.sampled_from([torch.float32, torch.float64]))
    rank = ndim if source == codes.DISPLACEMENT else draw(st.integers(1, 3))
    shape, lattice = sizes(draw, ndim, 9), sizes(draw, rank, (300, 20, 6)[rank - 1])
    o = Options(
        dtype,
        [draw(st.sampled_from([0, 1, 1, 2, 3, codes.KEYS]))] * ndim,
        [draw(st.integers(0, 6))] * ndim,
        lattice if source == codes.MATRIX else [],
        margin=draw(st.sampled_from([codes.NO_WINDOW, 0.0, 1.0])),
        fill=draw(st.sampled_from([0.0, -2.0])),
        nu=draw(st.sampled_from([0, 0, 1, 2])),
        source=source,
        reduce=draw(st.booleans()),
        units=draw(st.integers(0, 2)) if source != codes.DISPLACEMENT else 0,
        fold=draw(st.integers(0, 4)),
        round_up=draw(st.booleans()),
        closed=draw(st.booleans()),
    )
    if source == codes.MATRIX:
        coords = relaid(draw, torch.randint(-4, 5, (3, ndim, rank + 1)).to(dtype) / 8)
    else:
        coords = coordinates(draw, (3, *lattice, ndim), 2 if o.units else 8, dtype)
    weight = relaid(draw, torch.randn(3, *lattice, dtype=dtype))
    index = torch.randint(2, (3, 1)) if draw(st.booleans()) else None
    image = relaid(
        draw,
        torch.randn(3 if index is None else 2, draw(st.sampled_from([1, 9])), *shape, dtype=dtype),
    )
    tail = [*lattice[: rank - o.reduce], *[ndim] * o.nu]
    values = relaid(draw, torch.randn(3, image.shape[1], *tail, dtype=dtype))
    extra = [] if index is None else [index]

    agree(
        engine, lambda x, c, w, i=None: points.gather(x, c, w, i, o), image, coords, weight, *extra
    )
    size = list(image.shape)
    agree(
        engine,
        lambda v, c, w, i=None: points.scatter(v, c, w, i, size, o),
        values,
        coords,
        weight,
        *extra,
    )


@quick(25)
@given(data=st.data())
def test_channels_last_operands(engine, data):
    """Vectors of channels, with samples and values that are not all finite."""
    draw = data.draw
    torch.manual_seed(draw(st.integers(0, 999)))
    ndim, channels = draw(st.integers(1, 3)), draw(st.sampled_from([8, 16, 21, 40]))
    dtype = draw(st.sampled_from([torch.float32, torch.float64]))
    shape, lattice = sizes(draw, ndim, 7), [draw(st.integers(1, 90)), draw(st.integers(1, 5))]
    order, bound = draw(st.sampled_from([0, 1, 1, 2, 3])), draw(st.sampled_from([0, 0, 1, 3, 6]))
    o = Options(dtype, [order] * ndim, [bound] * ndim, [], reduce=draw(st.booleans()))
    coords = coordinates(draw, (2, *lattice, ndim), 8, dtype)
    weight = torch.randn(2, *lattice, dtype=dtype)
    image, values = (
        torch.randn(2, *tail, channels, dtype=dtype) for tail in (shape, lattice[: 2 - o.reduce])
    )
    for tensor in image, values:
        if draw(st.integers(0, 2)) == 0:
            tensor.view(-1)[torch.randint(tensor.numel(), ())] = torch.nan
    image, values = image.movedim(-1, 1), values.movedim(-1, 1)

    def partials(image, values, coords, weight):
        return (
            points.gather(image, coords, weight, None, o),
            points.scatter(values, coords, weight, None, list(image.shape), o),
            *points.CONTRACT(image, values, coords, weight, None, [True, True], o),
        )

    ours = engine.wrap(partials)(image, values, coords, weight)
    with interpol.backend.use("torchscript"):
        theirs = partials(image, values, coords, weight)
    tolerance = 2000 * torch.finfo(dtype).eps
    assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize("order", [2, 4, 5, 6])
def test_samples_beside_a_window_are_not_used(engine, order):
    """A vector is wider than these rows. The last windows must not read past the tensor either."""
    padded = torch.full((9, 12, 19), torch.nan)
    image = padded[..., :11].normal_()
    grid = interpol.identity_grid(image.shape) + 0.25
    for tensor in image, image.clone():
        for part in grid, grid[:2]:
            agree(engine, lambda x, g: interpol.grid_pull(x, g, order, "dct2", True), tensor, part)


def test_an_infinite_cotangent_of_channels_last_values(engine):
    image, values = torch.arange(1.0, 33).view(4, 8).T, torch.ones(8, 1)
    values[0] = torch.inf
    operands = image, values, torch.tensor([[1.5]]), None, None, [True, False]
    slope, _ = engine.wrap(points.CONTRACT)(*operands, Options(torch.float32, [1], [0], []))
    assert slope.item() == torch.inf


def test_wrapping_a_single_sample(engine):
    o = Options(torch.float32, [1], [0], [], fold=codes.WRAP)
    agree(
        engine,
        lambda x, c: points.gather(x, c, None, None, o),
        torch.ones(1, 1),
        torch.tensor([[-0.5]]),
    )
