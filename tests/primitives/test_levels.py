"""Integers as intensities: each result is the float64 one, rounded and clamped."""

import itertools
import math
import random
import tracemalloc

import numpy as np
import pytest
import scipy.ndimage
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import interpol
from interpol import functional, io, ndimage

LEVELS = [torch.uint8, torch.int8, torch.uint16, torch.int16]


def noise(dtype, *shape, interleaved=False):
    """Over the whole range, and ending where its allocation does."""
    info = torch.iinfo(dtype)
    image = torch.randint(info.min, info.max + 1, shape).to(dtype)
    return image.movedim(0, -1).contiguous().movedim(-1, 0) if interleaved else image


def assert_rounded(got, exact, dtype):
    info = torch.iinfo(dtype)
    assert got.dtype == dtype
    errors = got.double() - exact.clamp(info.min, info.max)
    assert errors.abs().max() <= (0.6 if dtype.itemsize == 1 else 2.5)
    assert errors.abs().mean() < 0.3 or got.numel() < 200


def on_twin(f, *args, **options):
    with interpol.backend.use("torchscript"):
        return f(*args, **options)


@pytest.mark.parametrize("seed", range(48))
def test_any_warp(engine, seed):
    draw, dtype = random.Random(seed), LEVELS[seed % 4]
    shape = draw.choice([(37,), (9, 61), (23, 101), (2, 53), (5, 6, 57), (3, 4, 4, 5)])
    ndim, channels = len(shape), draw.choice([1, 2, 3, 3, 4, 9])
    image = noise(dtype, channels, *shape, interleaved=draw.random() < 0.6)
    options = {
        "interpolation": draw.choice([0, 1, 1, 1, 2, 3, 5] if ndim < 4 else [0, 1]),
        "bound": draw.choice(["zero", "replicate", "dct1", "dst2", "dft"]),
        "extrapolate": draw.random() < 0.5,
        "prefilter": draw.random() < 0.3,
        "fill": draw.choice([0, 7]),
    }
    matrix = torch.eye(ndim + 1, dtype=torch.float64)
    matrix[:-1] += 0.03 * torch.randn(ndim, ndim + 1)
    matrix[-1, :-1] = 1e-3 * torch.randn(ndim)
    grid = interpol.affine_grid(matrix, shape).float()
    for name, coords in (
        ("affine_pull", matrix),
        ("perspective_pull", matrix),
        ("grid_pull", grid),
        ("warp", torch.randn_like(grid).double()),
    ):
        exact = on_twin(getattr(interpol, name), image.double(), coords.double(), **options)
        got = getattr(engine, name)(image, coords, labels=False, **options)
        assert_rounded(got, exact, dtype)
        assert (got.stride(0) == 1) == (image.stride(0) == 1 and channels > 1)


@pytest.mark.parametrize("dtype", LEVELS)
@pytest.mark.parametrize("order", [0, 1, 3])
def test_the_last_pixel_of_odd_widths(engine, dtype, order):
    """The sanitized build stops at a load past the end."""
    for channels, width in itertools.product([1, 3, 4], [1, 2, 3, 5, 17]):
        image = noise(dtype, channels, 5, width, interleaved=True)
        grid = torch.tensor([4.0, width - 1]) - 2 * torch.rand(3, 11, 2) ** 4
        exact = on_twin(interpol.grid_pull, image.double(), grid.double(), order, "replicate")
        assert_rounded(
            engine.grid_pull(image, grid, order, "replicate", labels=False), exact, dtype
        )


@pytest.mark.parametrize("dtype", [torch.uint16, torch.int16])
def test_16_bits_far_along_an_axis(engine, dtype):
    image = noise(dtype, 6, 3000)
    matrix = torch.tensor([[0.9, 0.001, 0.3], [0.2, 0.977, 1.234]])
    exact = on_twin(interpol.affine_pull, image.double(), matrix.double())
    assert_rounded(engine.affine_pull(image, matrix, labels=False), exact, dtype)
    shifts = torch.rand(6, 3000, 2)
    exact = on_twin(interpol.warp, image.double(), shifts.double())
    assert_rounded(engine.warp(image, shifts, labels=False), exact, dtype)


@pytest.mark.parametrize("dtype", [*LEVELS, torch.int32, torch.int64])
def test_a_half_is_rounded_away_from_zero(engine, dtype):
    values = [-3, -2, -1, 0, 1, 2, 3] if dtype.is_signed else [0, 1, 2, 3]
    halves = torch.arange(len(values) - 1.0).repeat(9)[:, None] + 0.5
    expected = [v for v in values if v] * 9
    image = torch.tensor(values).to(dtype)
    assert engine.grid_pull(image, halves, labels=False).tolist() == expected
    doubled = engine.resize(image, shape=[2 * len(values) - 1], labels=False)
    assert doubled.tolist()[1::2] == expected[: len(values) - 1]


@pytest.mark.parametrize("dtype", LEVELS)
@pytest.mark.parametrize("interleaved", [False, True])
def test_resize_and_boxes(engine, dtype, interleaved):
    image = noise(dtype, 3, 31, 45, interleaved=interleaved)
    for size, order, antialias in ([50, 71], 1, False), ([40, 20], 3, False), ([9, 13], 3, True):
        options = {"shape": size, "interpolation": order, "antialias": antialias, "bound": "dct2"}
        got = engine.resize(image, labels=False, **options)
        assert_rounded(got, on_twin(interpol.resize, image.double(), **options), dtype)
        assert (got.stride(0) == 1) == interleaved
    maps = noise(dtype, 2, 9, 20, 21)
    boxes = 12 * torch.rand(5, 2), torch.rand(5, 2) + 0.2, [6, 7]
    index = torch.randint(2, (5,))
    exact = on_twin(interpol.sample_boxes, maps.double(), *boxes, index=index)
    assert_rounded(engine.sample_boxes(maps, *boxes, index=index, dtype=dtype), exact, dtype)


@pytest.mark.parametrize("dtype", LEVELS)
def test_gradients_and_pushes_read_integers(engine, dtype):
    image, grid = noise(dtype, 2, 9, 21), torch.rand(9, 21, 2) * torch.tensor([8, 20])
    close = {"rtol": 1e-4, "atol": 1e-5 * torch.iinfo(dtype).max}
    for name in "grid_grad", "grid_hess", "grid_push":
        f = getattr(engine, name)
        assert_close(f(image, grid), f(image.float(), grid), **close)
    grid.requires_grad_()
    sums = [engine.sample(t, grid, dtype=torch.float32).sum() for t in (image[None], image.float())]
    assert_close(*(torch.autograd.grad(s, grid)[0] for s in sums), **close)
    assert not engine.grid_pull(image, grid, labels=False).requires_grad


def test_nan_gives_zero_and_a_sum_is_rounded_once(engine):
    image = torch.tensor([10, 20], dtype=torch.uint8)
    points = torch.tensor([[math.nan], [0.04]])
    assert engine.sample(image, points, labels=False).tolist() == [0, 10]
    assert engine.sample(image, points[1:].expand(1, 5, 1), sum=True, labels=False).item() == 52


@pytest.mark.parametrize("fill", [-1, 256, 0.5, math.nan])
def test_a_fill_that_the_type_cannot_hold(fill):
    image = noise(torch.uint8, 4, 4)
    with pytest.raises(ValueError, match="whole number from 0 to 255"):
        interpol.affine_pull(image, torch.eye(3), fill=fill, labels=False)
    with pytest.raises(ValueError, match="whole number from 0 to 255"):
        interpol.resize(image, shape=[3, 3], fill=fill, labels=False)


def test_floats_can_be_labels(engine):
    labels, grid = torch.tensor([2.0, 8.0]), torch.tensor([[0.4], [0.6]])
    assert engine.grid_pull(labels, grid, labels=True).tolist() == [2.0, 8.0]
    assert engine.resize(labels, shape=[4], labels=True).tolist() == [2.0, 2.0, 8.0, 8.0]
    with pytest.raises(ValueError, match="whole numbers"):
        interpol.grid_pull(labels / 3, grid, labels=True)
    with pytest.raises(ValueError, match="no weight or sum"):
        interpol.sample(labels, grid[None], sum=True, labels=True)


def test_labels_can_be_channels_last(engine):
    labels, points = torch.randint(5, (3, 6, 7)), 5 * torch.rand(40, 2)
    got = engine.sample(labels, points, channels_last=True)
    assert got.stride() == (1, 3)
    assert torch.equal(got, engine.sample(labels, points))


class Largest(TorchDispatchMode):
    """The bytes of the largest tensor that an operator makes."""

    bytes = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        out = op(*args, **kwargs or {})
        if isinstance(out, torch.Tensor) and not op.is_view and "lift" not in str(op):
            self.bytes = max(self.bytes, out.nbytes)
        return out


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_no_layer_widens_or_copies_the_image(dtype):
    array = np.random.default_rng(0).integers(0, 100, (300, 400)).astype(dtype)
    image, points = torch.tensor(array)[None, None], 200 * np.random.default_rng(1).random((2, 9))
    scan, few = io.Image(image[0, 0]), io.Geometry((5, 5))
    array.flags.writeable = False
    calls = [
        lambda: ndimage.map_coordinates(array, points, order=1),
        lambda: ndimage.affine_transform(array, [[1, 0.1], [0, 1]], output_shape=(5, 5), order=1),
        lambda: ndimage.zoom(array, 0.02, order=1),
        lambda: io.resample(scan, few),
        lambda: functional.grid_sample(image, torch.rand(1, 3, 3, 2)),
        lambda: interpol.resize(image, shape=[5, 5], labels=False),
    ]
    for call in calls:
        with Largest() as largest:
            call()
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert max(largest.bytes, peak) < array.nbytes / 2


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
@pytest.mark.parametrize("order", [0, 1, 3])
def test_a_turned_picture_is_scipys(dtype, order):
    picture = np.random.default_rng(0).integers(0, 256, (70, 90, 3)).astype(dtype)
    for angle, cval in (12, 0), (90, 0), (-33, -1.5):
        ours, theirs = (
            m.rotate(picture, angle, order=order, cval=cval) for m in (ndimage, scipy.ndimage)
        )
        errors = np.abs(ours.astype(int) - theirs)
        assert ours.flags.c_contiguous
        assert errors.max() <= 1
        assert errors.mean() < 1e-3


@pytest.mark.parametrize("seed", range(12))
def test_uint8_pictures_are_resized_as_torch_does(engine, seed):
    draw = random.Random(seed)
    picture = noise(torch.uint8, draw.choice([1, 3, 4]), 150, 170, interleaved=seed % 2)
    crop = picture[None, :, 3 : draw.randint(12, 150), 5 : draw.randint(22, 170)]
    size, mode = [draw.randint(1, 200), draw.randint(33, 200)], draw.choice(["bilinear", "bicubic"])
    ours, theirs = (
        m.interpolate(crop, size, mode=mode, antialias=seed % 3 > 0)
        for m in (engine.functional, torch.nn.functional)
    )
    assert (ours.int() - theirs.int()).abs().max() <= (engine.backend != "native-avx2")
