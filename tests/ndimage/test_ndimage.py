"""interpol.ndimage against scipy.ndimage."""

import inspect

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage as theirs

import interpol
from interpol import ndimage as ours
from tests.strategies import quick, sizes

MODES = [
    "constant",
    "grid-constant",
    "nearest",
    "mirror",
    "reflect",
    "grid-mirror",
    "wrap",
    "grid-wrap",
]
pytestmark = pytest.mark.filterwarnings("ignore:It is recommended to use mode")


@pytest.mark.parametrize("name", ours.__all__)
def test_signatures(name):
    def shape(module):
        return [
            (p.name, p.default, p.kind)
            for p in inspect.signature(getattr(module, name)).parameters.values()
        ]

    assert shape(ours) == shape(theirs)


def geometry(draw, rng, name, shape):
    """Half of the time in quarters, which are exact and so land on ties and edges."""
    ndim, exact = len(shape), draw(st.booleans())

    def numbers(scale, *size):
        values = scale * rng.uniform(-1, 1, size)
        return np.round(4 * values) / 4 if exact else values

    if name == "map_coordinates":
        return [numbers(draw(st.sampled_from([6, 40])), ndim, 5, 7) + 3], {}
    if name == "shift":
        return [numbers(9, ndim)], {}
    if name == "zoom":
        return [np.abs(numbers(2, ndim)) + 0.75], {"grid_mode": draw(st.booleans())}
    if name == "rotate":
        angle = draw(st.sampled_from([90, -180, 270, 17.3, -128.1]))
        return [angle, (ndim - 1, draw(st.integers(0, ndim - 2))), draw(st.booleans())], {}
    matrix = numbers(1.5, *draw(st.sampled_from([(ndim,), (ndim, ndim), (ndim, ndim + 1)])))
    # SciPy divides by a diagonal, which rounds.
    matrix = np.where(matrix > 0, 2.0, -0.5) if matrix.ndim == 1 else matrix
    return [matrix, numbers(5, ndim), sizes(draw, ndim, 7)], {}


@pytest.mark.parametrize("name", ["map_coordinates", "affine_transform", "shift", "zoom", "rotate"])
@quick(80)
@given(data=st.data())
def test_transforms(engine, name, data):
    draw = data.draw
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    ndim = draw(st.integers(1 + (name == "rotate"), 3))
    order = draw(st.integers(0, 5))
    mode = draw(st.sampled_from(MODES))
    options = {
        "order": order,
        "mode": mode,
        "cval": draw(st.sampled_from([0, 7])),
        "prefilter": draw(st.booleans()),
    }
    # SciPy's reflecting prefilter is inexact on short axes.
    least = 14 if mode in ("reflect", "grid-mirror") and order > 1 and options["prefilter"] else 0
    shape = [n + least for n in sizes(draw, ndim, 8)]
    dtype = draw(st.sampled_from(["f8", "f8", "f4", "u1", "i2", "c16"]))
    image = rng.uniform(0 if dtype == "u1" else -250, 250, shape) * (
        1 + 2j if dtype == "c16" else 1
    )
    image, (args, extra) = image.astype(dtype), geometry(draw, rng, name, shape)
    expected = getattr(theirs, name)(image.real, *args, **options, **extra)
    if dtype == "c16":  # SciPy drops grid_mode for a complex input.
        expected = expected + 1j * getattr(theirs, name)(
            image.imag, *args, **options | {"cval": 0}, **extra
        )
    got = getattr(engine.ndimage, name)(torch.from_numpy(image), *args, **options, **extra).numpy()
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if name == "rotate" and args[0] % 90:
        # The centre falls on a tie or an edge, to within a rounding error.
        centre = tuple(n // 2 if d in args[1] else slice(None) for d, n in enumerate(got.shape))
        got[centre] = expected[centre]
    if name == "zoom" and mode in ("constant", "wrap") and not extra["grid_mode"]:
        # SciPy may round the last point out of the image.
        got, expected = (a[tuple(slice(-1) for _ in shape)] for a in (got, expected))
    if dtype in ("u1", "i2"):
        # A sum that is a tie can round either way.
        exact = getattr(theirs, name)(image, *args, output="f8", **options, **extra)
        exact = exact[tuple(map(slice, got.shape))]
        tied = np.abs(exact % 1 - 0.5) < 1e-6
        assert_array_equal(got[~tied], expected[~tied])
        assert np.all(
            np.abs(
                got[tied]
                - np.clip(exact[tied], 0 if dtype == "u1" else None, 255 if dtype == "u1" else None)
            )
            < 0.51
        )
    else:
        assert_allclose(got, expected, rtol=0, atol=2e-3 if dtype == "f4" else 1e-6)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", range(6))
def test_every_tie_and_edge_of_a_line(engine, mode, order):
    x, options = torch.arange(-20, 25, 0.25)[None], (None, order, mode, 7, False)
    for n in 1, 2, 3, 6:
        line = torch.rand(n, dtype=torch.float64)
        expected = theirs.map_coordinates(line.numpy(), x.numpy(), *options)
        assert_allclose(engine.ndimage.map_coordinates(line, x, *options), expected, atol=1e-12)
        by = np.array([-13.5])
        expected = theirs.shift(line.numpy(), by, *options)
        assert_allclose(engine.ndimage.shift(line, by, *options), expected, atol=1e-12)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", range(2, 6))
def test_spline_filters(mode, order):
    image = np.random.default_rng(0).normal(size=(25, 30)).astype("f4")
    assert_allclose(
        ours.spline_filter(image, order, mode=mode),
        theirs.spline_filter(image, order, mode=mode),
        atol=1e-12,
        strict=True,
    )
    assert_allclose(
        ours.spline_filter1d(image, order, 0, "f4", mode),
        theirs.spline_filter1d(image, order, 0, "f4", mode),
        atol=1e-5,
        strict=True,
    )


def test_the_cases_where_scipy_is_wrong_or_surprising():
    assert_allclose(ours.map_coordinates([0.0, 6], [[0.25]], mode="nearest"), [1.29411], atol=1e-5)
    assert_allclose(ours.map_coordinates([1.0, 2], [[0, 1]], order=5, mode="reflect"), [1, 2])
    assert_allclose(
        ours.map_coordinates(np.ones(40), [[20.5]], mode="grid-constant", cval=np.nan), [1]
    )
    assert all(
        ours.zoom(np.ones(n), m / n, order=1)[-1] == 1 for n in range(2, 12) for m in range(25, 40)
    )


@pytest.mark.parametrize("dtype", ["u1", "u2", "i1", "u8", "i8"])
def test_overshoot_is_clamped(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    out = ours.shift(np.array([low] * 5 + [high] * 5, dtype), 0.5, mode="nearest")
    assert out.dtype == dtype
    assert out[4] == low
    assert high - int(out[6]) <= high * 1e-15


def test_halves_round_away_from_zero():
    assert ours.map_coordinates(
        np.array([-2, -1, 0, 1, 2]), [[0.5, 1.5, 2.5, 3.5]], order=1
    ).tolist() == [-2, -1, 1, 2]


def test_every_kind_of_array(tmp_path):
    image = np.random.default_rng(0).normal(size=(9, 11))
    np.save(tmp_path / "image.npy", image)
    frozen, packed = image.copy(), np.zeros(image.shape, "u1, f8")
    frozen.flags.writeable, packed["f1"] = False, image
    mapped = np.load(tmp_path / "image.npy", mmap_mode="r")
    flipped = image[::-1, ::-1].copy()[::-1, ::-1]
    expected = theirs.rotate(image, 20)
    for array in (
        frozen,
        mapped,
        flipped,
        packed["f1"],
        image.astype(">f8"),
        np.asfortranarray(image),
        image.tolist(),
    ):
        out = ours.rotate(array, 20)
        assert type(out) is np.ndarray
        assert_allclose(out, expected, atol=1e-12, strict=True)
    assert (
        ours.shift(image > 0, 1, order=1).tolist() == theirs.shift(image > 0, 1, order=1).tolist()
    )


def test_output():
    image = 9 * np.random.default_rng(0).random((6, 7))
    expected = theirs.shift(image, 0.3)
    assert_array_equal(
        ours.shift(image, 0.3, np.int16), theirs.shift(image, 0.3, np.int16), strict=True
    )
    target = np.empty((7, 6), ">f4").T
    assert ours.shift(image, 0.3, target) is target
    assert_allclose(target, expected, atol=1e-5)
    assert ours.affine_transform(image, np.eye(2), output=np.empty((2, 3))).shape == (2, 3)
    assert ours.shift(torch.from_numpy(image), 0.3, torch.float32).dtype == torch.float32
    assert ours.shift(image, 0.3, image) is image
    assert_allclose(image, expected, atol=1e-12)
    with pytest.warns(UserWarning, match="complex"):
        assert ours.spline_filter(image * 1j).dtype == np.complex128


def test_gradients_reach_the_geometry():
    image = torch.randn(6, 7, dtype=torch.float64, requires_grad=True)
    angle = torch.tensor(21.3, dtype=torch.float64)
    by = torch.tensor([0.3, -1.2], dtype=torch.float64)
    assert torch.autograd.gradcheck(
        lambda x, a: ours.rotate(x, a, mode="mirror"), (image, angle.requires_grad_())
    )
    assert torch.autograd.gradcheck(
        lambda x, s: ours.shift(x, s, mode="grid-constant", cval=2), (image, by.requires_grad_())
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ours.shift(x, 1, order=6), RuntimeError, "order must be"),
        (lambda x: ours.shift(x, 1, mode="edge"), RuntimeError, "mode must be"),
        (lambda x: ours.shift(x, [1, 2, 3]), RuntimeError, "one number or 2"),
        (lambda x: ours.shift(x, 1, np.empty(3)), RuntimeError, r"shape \(4, 4\)"),
        (lambda x: ours.shift(x.astype(str), 1), TypeError, "numbers"),
        (lambda x: ours.zoom(x, -1), ValueError, "not negative"),
        (lambda x: ours.rotate(x, 9, (0, 0)), ValueError, "two different axes"),
        (lambda x: ours.map_coordinates(x, [[1.0]]), RuntimeError, "coordinates must be"),
        (lambda x: ours.map_coordinates(x[:0], [[1.0], [1.0]]), ValueError, "empty axis"),
        (lambda x: ours.affine_transform(x, np.ones((3, 3))), ValueError, "last row"),
        (lambda x: ours.affine_transform(x, np.ones((4, 2))), RuntimeError, "matrix must be"),
        (lambda x: ours.spline_filter1d(x, axis=2), ValueError, "out of bounds"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((4, 4)))


def test_small_and_large_images_shift_alike():
    results = []
    for width in 5, 20000:
        image = torch.arange(5.0).square()[:, None].expand(5, width)
        by = torch.zeros(2, requires_grad=True)
        interpol.ndimage.shift(image, by, order=1, mode="wrap").mean(1).sum().backward()
        lost = interpol.ndimage.shift(image, [float("nan"), 1e6], order=1, cval=7)
        moved = interpol.ndimage.shift(image, [0.7, 0], order=1, cval=7)
        results.append((by.grad[0], lost[:, 0], moved[:, 0]))
    # The gradient is a float32 sum over the width.
    torch.testing.assert_close(*results, rtol=1e-4, atol=0, equal_nan=True)
