"""Tiled results against the engine's on the whole volume, in float64."""

import itertools

import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
import torch

import interpol
from interpol import tiled
from interpol._engine import anchors
from interpol.tiled import _lattices
from tests.transforms.table import THOROUGH

SEEDS = range(1500 if THOROUGH else 40)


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
    ours = tiled.resize(c.held(c.source), **options, **c.tiling)
    assert_close(ours, whole(interpol.resize, c.source, **options))
