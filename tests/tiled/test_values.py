"""Tiled results against the engine's on the whole volume, in float64."""

import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
import torch

import interpol
from interpol import fields, tiled
from interpol._core import anchors
from interpol.tiled import _lattices
from tests.dispatch.table import EXHAUSTIVE

SEEDS = range(1500 if EXHAUSTIVE else 32)


def whole(function, *arrays, **options):
    tensors = (torch.from_numpy(a if a.dtype.kind in "biu" else a.astype(float)) for a in arrays)
    return function(*tensors, **options).numpy()


def assert_close(ours, expected, tolerance=1e-4):
    assert ours.shape == expected.shape
    np.testing.assert_allclose(ours.compute(scheduler="sync"), expected, rtol=0, atol=tolerance)


class Case:
    """Axes long enough that a tile's box, halo included, is a small part of them."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.ndim = ndim = int(rng.choice([1, 1, 2, 2, 2, 3]))
        self.size = rng.integers(1, [400, 170, 70][ndim - 1], ndim)
        self.shape = rng.integers(1, [300, 70, 20][ndim - 1], ndim).tolist()
        self.labels = seed % 4 == 3
        lead = [(), (), (2,), (2, 3)][rng.integers(4)]
        self.source = rng.standard_normal((*lead, *self.size)).astype("f4")
        if self.labels:
            self.source = rng.integers(1, 5, self.source.shape, "i2")
        self.options = {
            "interpolation": rng.integers(0, 8, rng.choice([1, ndim])).tolist(),
            "bound": rng.integers(0, 7, rng.choice([1, ndim])).tolist(),
            "extrapolate": int(rng.choice([0, 1, 1, 2])),
            "prefilter": bool(rng.random() < 0.7),
            "fill": float(rng.choice([0, 0, 3, 7 if self.labels else np.nan])),
        }
        self.tiling = {"chunks": self.chunks(self.source.shape[:-ndim] + tuple(self.shape))}
        self.tiling["labels"] = self.labels

    def chunks(self, shape):
        cuts = [np.unique([0, n, *self.rng.integers(0, n, self.rng.integers(3))]) for n in shape]
        return tuple(tuple(np.diff(axis).tolist()) for axis in cuts)

    def held(self, array):
        """As it is, or computed by Dask."""
        return da.from_array(array, self.chunks(array.shape)) if self.rng.random() < 0.4 else array

    def matrix(self):
        linear = np.diag(self.rng.choice([-1, 1, 1], self.ndim))
        linear = linear + 0.25 * self.rng.standard_normal(linear.shape)
        far = self.options["extrapolate"] == 1 and self.rng.random() < 0.5
        centre = self.size * self.rng.uniform(*((-4, 4) if far else (0, 1)), self.ndim)
        matrix = np.column_stack([linear, centre - linear @ self.shape / 2])
        # Quarters put many points exactly on ties.
        return np.round(4 * matrix) / 4 if self.rng.random() < 0.3 else matrix


@pytest.mark.parametrize("seed", SEEDS)
def test_affine_pull(seed):
    c = Case(seed)
    matrix = c.matrix()
    ours = tiled.affine_pull(c.held(c.source), matrix, c.shape, **c.options, **c.tiling)
    assert ours.dtype == c.source.dtype
    assert ours.chunks == c.tiling["chunks"]
    assert_close(ours, whole(interpol.affine_pull, c.source, matrix, shape=c.shape, **c.options))


@pytest.mark.parametrize("seed", SEEDS)
def test_warp(seed):
    c = Case(seed + 10000)
    matrix, anchor = c.matrix(), str(c.rng.choice(["c", "e", "f", "l"]))
    size = c.shape if seed % 2 else c.rng.integers(2, 9, c.ndim).tolist()
    field = c.rng.standard_normal((*size, c.ndim)).astype("f4")
    ours = tiled.warp(
        c.held(c.source), c.held(field), shape=c.shape, anchor=anchor, matrix=matrix,
        **c.options, **c.tiling,
    )  # fmt: skip
    dense = whole(interpol.resize, np.moveaxis(field, -1, 0), shape=c.shape, anchor=anchor)
    scale = [
        (m - 1) / (n - 1) if anchor == "c" and min(m, n) > 1 else m / n
        for m, n in zip(c.shape, size, strict=True)
    ]
    moved = np.moveaxis(np.indices(c.shape), 0, -1) + np.moveaxis(dense, 0, -1) * scale
    grid = moved @ matrix[:, :-1].T + matrix[:, -1]
    assert_close(ours, whole(interpol.grid_pull, c.source, grid, **c.options))


@pytest.mark.parametrize("seed", SEEDS)
def test_resize(seed):
    c = Case(seed + 20000)
    options = c.options | {
        "shape": c.shape,
        "anchor": c.rng.choice(["c", "e", "f", "l"], c.ndim).tolist(),
        "factor": c.rng.uniform(0.4, 2, c.ndim).tolist() if c.rng.random() < 0.3 else None,
        "antialias": bool(c.rng.random() < 0.5),
    }
    if options["antialias"] and np.isnan(options["fill"]):
        options["fill"] = -2.0  # A wide spline's last weights underflow in float32.
    ours = tiled.resize(c.held(c.source), **options, **c.tiling)
    assert_close(ours, whole(interpol.resize, c.source, **options))


ROTATION = np.array([[0.9, 0.3, -0.1, 1.3], [-0.3, 0.9, 0.2, 6.1], [0.1, -0.2, 1.0, 0.7]])


def noise(*shape, dtype="f4"):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize(("bound", "mode"), [("dct1", "mirror"), ("dft", "grid-wrap")])
@pytest.mark.parametrize("order", [1, 3, 5])
def test_scipy_agrees_in_float64(bound, mode, order):
    source, matrix = noise(150, 170, dtype="f8"), [[0.9, 0.4, -30.3], [-0.4, 0.9, 60.2]]
    ours = tiled.affine_pull(source, matrix, None, order, bound, True, True, chunks=40)
    assert_close(
        ours, scipy.ndimage.affine_transform(source, matrix, order=order, mode=mode), 1e-10
    )


def test_a_tile_of_several_blocks():
    source = noise(70, 100, 140)
    ours = tiled.affine_pull(source, ROTATION, None, 3, prefilter=True)
    assert ours.npartitions == 1
    assert_close(
        ours, whole(interpol.affine_pull, source, ROTATION, interpolation=3, prefilter=True)
    )


@pytest.mark.parametrize("bound", range(7))
@pytest.mark.parametrize("size", [1, 2, 3, 20, 21])
def test_ties_at_every_place_in_the_extension(bound, size):
    source, matrix = np.arange(1.0, size + 1), np.array([[0.5, -70.0]])
    options = {"shape": [280], "interpolation": 0, "bound": bound, "extrapolate": True}
    ours = tiled.affine_pull(source, matrix, **options, chunks=5)
    assert_close(ours, whole(interpol.affine_pull, source, matrix, **options), 0)


@pytest.mark.parametrize("edge", [-0.05, 199.05])
def test_the_window_is_as_sharp_as_float64(edge):
    source, x = 1 + noise(200) ** 2, edge + 1e-9 * np.arange(-2.5, 3)
    for ours in (
        tiled.affine_pull(source, [[1e-9, x[0]]], [6]),
        tiled.warp(source, (x - np.arange(6))[:, None]),
    ):
        assert (ours.compute() > 0).tolist() == [edge > 0] * 3 + [edge < 0] * 3


@pytest.mark.parametrize("anchor", "cefl")
@pytest.mark.parametrize("factor", [0.0, 0.37])
def test_a_tile_has_the_positions_of_the_whole(anchor, factor):
    axis = anchors.Lattice(37, 100, anchor, factor)
    expected = anchors.positions_at(axis, torch.arange(37, dtype=torch.float64))
    assert torch.equal(_lattices.positions(axis, range(11, 30)), expected[11:30])


def test_a_coarse_field_is_upsampled_as_fields_resize_does():
    source, coarse = noise(2, 40, 50), noise(5, 7, 2, dtype="f8") / 3
    dense = fields.resize(torch.from_numpy(coarse), shape=[40, 50]).numpy()
    ours = tiled.warp(source, coarse, shape=[40, 50], chunks=16)
    assert_close(ours, whole(interpol.warp, source, dense))


@pytest.mark.parametrize("bound", range(7))
@pytest.mark.parametrize("extrapolate", [False, True])
def test_coordinates_that_are_not_finite(bound, extrapolate):
    source, field = noise(60, 50), noise(24, 16, 2, dtype="f8")
    field[1, 2, 0], field[9, 3, 1], field[10, 12, 0], field[3, 9, 1] = np.nan, np.inf, -np.inf, 1e20
    field[16:, :8], field[16:, 8:, 0], field[20, 12, 1] = np.nan, -500, np.nan
    options = {"interpolation": 3, "bound": bound, "extrapolate": extrapolate, "fill": 2}
    ours = tiled.warp(source, field, **options, chunks=8)
    assert_close(ours, whole(interpol.warp, source, field, **options))


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", ">u2", "i2", "u4", "i4", "i8"])
def test_integers_are_rounded_and_clamped(dtype):
    low, high = max(np.iinfo(dtype).min, -(2**40)), min(np.iinfo(dtype).max, 2**40)
    source = np.where(np.arange(60) // 7 % 2, low, high).astype(dtype)
    exact = whole(interpol.resize, source.astype(float), shape=[133], interpolation=3)
    assert exact.min() < low - 1
    assert exact.max() > high + 1
    ours = tiled.resize(source, shape=[133], interpolation=3, chunks=20)
    assert ours.dtype == np.dtype(dtype).newbyteorder("=")
    limits = np.iinfo(dtype)
    assert_close(
        ours, exact.clip(limits.min, limits.max), 0.5 + high * (1e-6 if high < 1e5 else 1e-11)
    )
    wide = tiled.resize(source, shape=[133], interpolation=3, chunks=20, dtype=float)
    assert_close(wide, exact, 1e-11 * high)


@pytest.mark.parametrize("dtype", ["?", "u2", ">i4", "u8", "f4"])
def test_labels_are_never_blended(dtype):
    source = np.array([1, 1, 0, 0] if dtype == "?" else [900, 900, 2, 2], dtype)
    if dtype == "u8":
        source[:2] = 2**63 + 1
    ours = tiled.affine_pull(source, [[0.4, 0]], [8], labels=True, chunks=3).compute()
    assert ours.tolist() == source[[0, 0, 1, 1, 2, 2, 2, 3]].tolist()


def test_huge_integers_are_copied_exactly_or_refused():
    source = np.array([-(2**53) - 1, 5, 2**62 + 1])
    for call in (
        lambda **more: tiled.affine_pull(source, [[0.4, 0]], [6], 0, **more).compute(),
        lambda **more: tiled.resize(source, shape=[6], interpolation=0, **more).compute(),
    ):
        assert call(labels=True).tolist() == source.repeat(2).tolist()
        with pytest.raises(ValueError, match=r"above 2\*\*53 would be rounded"):
            call()


@pytest.mark.parametrize("dtype", ["f4", "u2", "c8"])
@pytest.mark.parametrize("bound", ["zero", "dct2", "dst2", "dft"])
def test_missing_samples_stay_local_whatever_the_tiles(bound, dtype):
    source = np.full((90, 80), 100, "c8" if dtype == "c8" else "f4")
    holed = source.copy()
    holed[40, 41], holed[2, 70:], holed[60:64, 20:24] = np.nan, np.inf, np.nan
    options = {"interpolation": 3, "bound": bound, "extrapolate": True, "prefilter": True}
    matrix = np.array([[1, 0, -6], [0, 1, 0.5]])
    results = [
        tiled.affine_pull(hold(holed), matrix, **options, dtype=dtype, chunks=chunks).compute()
        for hold, chunks in [(np.asarray, -1), (np.asarray, 16), (da.from_array, (45, 33))]
    ]
    for result in results[1:]:
        np.testing.assert_allclose(result, results[0], atol=1 if dtype == "u2" else 1e-3)
    inside = results[0][25:75, 15:65]
    lost = inside == 0 if dtype == "u2" else np.isnan(inside)
    assert lost.sum() == 4 * 3 + 2  # Within the hole, and on either side of the lone sample.
    np.testing.assert_allclose(inside[~lost], 100, atol=1e-3)
    if bound in ("dct2", "dst2") and dtype == "f4":
        assert np.isnan(results[0][[3, 8], 75]).all()  # The row, and its mirror image.


def test_missing_samples_stay_local_in_a_thumbnail():
    source = np.full((120, 120), 7, "f4")
    source[3, 3], source[40:80, 40:80] = np.nan, np.nan
    options = {"anchor": "e", "interpolation": 3, "antialias": True}
    for chunks in 7, 30:
        small = tiled.resize(source, shape=[30, 30], **options, chunks=chunks).compute()
        assert np.isnan(small[10:20, 10:20]).all()
        small[10:20, 10:20] = 7
        np.testing.assert_allclose(small, 7, atol=1e-4)


def test_complex_and_half():
    source, options = noise(30, 20) + 1j * noise(20, 30).T, {"interpolation": 3, "fill": 2}
    matrix = ROTATION[:2, [0, 1, 3]]
    expected = interpol.affine_pull(torch.tensor(source), torch.tensor(matrix), **options).numpy()
    assert_close(tiled.affine_pull(source, matrix, **options, chunks=7), expected)
    half = source.real.astype("f2")
    ours = tiled.affine_pull(half, matrix, **options, chunks=7)
    assert ours.dtype == half.dtype
    assert_close(ours, whole(interpol.affine_pull, half, matrix, **options), 2e-3)


@pytest.mark.parametrize("hold", [np.asarray, da.from_array])
def test_empty_results(hold):
    source = noise(3, 6, 5)
    assert tiled.affine_pull(hold(source), np.eye(3), [0, 4]).compute().shape == (3, 0, 4)
    assert tiled.resize(hold(source[:0]), shape=[2, 2]).compute().shape == (0, 2, 2)
    assert tiled.resize(hold(source), [0.01, 1]).compute().shape == (3, 0, 5)
    assert tiled.warp(hold(source), noise(2, 2, 2), shape=[3, 0]).compute().shape == (3, 3, 0)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"source": [1, 2]}, TypeError, "source must be a Dask, Zarr or NumPy array, got list"),
        ({"source": np.array([["a"]])}, TypeError, "source must hold numbers"),
        ({"source": np.zeros(3)}, ValueError, "needs 2 non-empty axes"),
        ({"source": np.zeros((0, 3))}, ValueError, "needs 2 non-empty axes"),
        ({"matrix": np.ones((2, 2, 3))}, ValueError, "matrix must be .* got shape"),
        ({"matrix": np.eye(3) * np.nan}, ValueError, "matrix must be finite"),
        ({"shape": [3]}, ValueError, "shape needs 2 sizes"),
        ({"interpolation": 9}, ValueError, "interpolation must be"),
        ({"chunks": (2, 2, 2)}, ValueError, "chunks .* do not suit"),
        ({"chunks": 0}, ValueError, "chunks .* do not suit"),
        ({"memory": "lots"}, ValueError, "memory must be bytes"),
        ({"memory": 100}, ValueError, "budget of 100 B is too small for one tile"),
        ({"fill": np.nan}, ValueError, "NaN fill needs a floating dtype"),
        ({"labels": True, "fill": -1}, ValueError, "fill must be a whole number from 0 to 255"),
        ({"labels": True, "source": np.ones((4, 4), "c8")}, TypeError, "labels are real"),
        ({"source": np.ones((4, 4), "i8"), "fill": 2**53 + 1}, ValueError, "fill must be a whole"),
        ({"source": np.ones((4, 4), "c8"), "dtype": float}, TypeError, "cannot hold a result"),
    ],
)
def test_bad_arguments_raise_at_once(change, error, message):
    with pytest.raises(error, match=message):
        tiled.affine_pull(**{"source": np.ones((4, 4), "u1"), "matrix": np.eye(3)} | change)


def test_a_field_has_its_components_last():
    with pytest.raises(ValueError, match=r"displacement must be \(\*spatial, D\)"):
        tiled.warp(np.ones((4, 5)), np.ones((2, 4, 5)))
