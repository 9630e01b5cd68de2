"""Gridless warps and resizing, and each drop-in beside the function that it replaces."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import interpol
from benchmarks.harness import (
    PICTURE,
    VOLUME,
    Row,
    channels_last,
    check_same,
    race,
    smooth_warp,
    to_torch_grid,
)

HALF_VOLUME = tuple(n // 2 for n in VOLUME)


def rotation(shape: tuple[int, ...], degrees: float = 10) -> Tensor:
    """A turn about the centre and an oblique axis, as (3, 4) in voxels."""
    generator = torch.tensor([[0.0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / 3**0.5
    turn, centre = (np.radians(degrees) * generator).matrix_exp(), (torch.tensor(shape) - 1) / 2
    return torch.cat([turn, (centre - turn @ centre)[:, None]], 1)


def gridless() -> Iterator[Row]:
    import scipy.ndimage

    image, matrix = torch.randn(1, 1, *VOLUME), rotation(VOLUME)
    half = (torch.tensor(VOLUME) - 1) / 2
    linear = (matrix[:, :3] * half / half[:, None]).flip(0, 1)
    theta = F.pad(linear, [0, 1])[None]
    yield race(
        "Affine pull",
        lambda: interpol.affine_pull(image, matrix, extrapolate=True),
        "affine_grid + grid_sample",
        lambda: F.grid_sample(image, F.affine_grid(theta, image.shape, True), align_corners=True),
        20,
        same=1e-3,
        inputs=(image,),
    )
    small = torch.randn(1, 1, *HALF_VOLUME)
    yield race(
        "Trilinear resize, doubled",
        lambda: interpol.resize(small, 2, anchor="edges"),
        "F.interpolate",
        lambda: F.interpolate(small, scale_factor=2, mode="trilinear"),
        4,
        same=1e-5,
        inputs=(small,),
    )
    yield race(
        "Cubic resize with prefilter, doubled",
        lambda: interpol.resize(small, 2, interpolation=3, bound="dct1"),
        "ndimage.zoom",
        lambda: scipy.ndimage.zoom(small[0, 0].numpy(), 2, mode="mirror"),
        200,
        same=1e-5,
        inputs=(small,),
    )


def _replacing(label: str, modules: Any, name: str, *args: Any, **options: Any) -> Row:
    ours, theirs = (partial(getattr(module, name), *args, **options) for module in modules)
    integers = "int" in str(args[0].dtype)
    # A nearest sample can change where rounding moves a coordinate past a tie.
    same = partial(check_same, tolerance=1.01 / 255 if integers else 2e-3, outliers=1e-3)
    return race(f"{name}: {label}", ours, modules[1].__name__, theirs, 1, same)


def torch_drop_ins() -> Iterator[Row]:
    def row(label: str, name: str, *args: Any, **options: Any) -> Row:
        return _replacing(label, (interpol.functional, F), name, *args, **options)

    photo, maps = 255 * torch.rand(1, 3, *PICTURE), torch.randn(2, 64, 100, 152)
    volume, pixels = torch.randn(1, 1, *HALF_VOLUME), photo.to(torch.uint8)
    for label, image, modes in [
        ("photo", photo, ["nearest", "bilinear", "bicubic"]),
        ("photo, channels-last", channels_last(photo), ["bilinear"]),
        ("64 maps", maps, ["nearest", "bilinear", "bicubic"]),
        ("64 maps, channels-last", channels_last(maps), ["bilinear"]),
        ("volume", volume, ["nearest", "bilinear"]),
    ]:
        grid = to_torch_grid(smooth_warp(image.shape[2:], len(image)), image.shape[2:])
        for mode in modes:
            yield row(f"{label}, {mode}", "grid_sample", image, grid, mode, "border", False)
    for size in (8, 3, 256, 256), (1, 1, *HALF_VOLUME):
        theta = torch.randn(size[0], len(size) - 2, len(size) - 1)
        yield row(f"{len(size) - 2}-d", "affine_grid", theta, size, False)

    for label, image, factor, modes in [
        ("photo", photo, 0.3, ["nearest", "bilinear", "bicubic", "area", "bilinear+", "bicubic+"]),
        ("photo", photo, 1.5, ["nearest", "bilinear", "bicubic"]),
        ("uint8", pixels, 0.3, ["nearest", "bilinear", "bilinear+", "bicubic+"]),
        ("uint8", pixels, 1.5, ["bilinear"]),
        ("64 maps", maps, 2, ["nearest", "bilinear"]),
        ("64 maps", maps, 0.5, ["nearest", "bilinear"]),
        ("volume", volume, 2, ["nearest"]),
    ]:
        layouts = {"": image} | ({", last": channels_last(image)} if image.shape[1] > 1 else {})
        for layout, input in layouts.items():
            for mode in modes:
                options = {"mode": mode.rstrip("+"), "antialias": mode.endswith("+")}
                name = f"{label}{layout}, x{factor}, {mode.replace('+', ', aa')}"
                yield row(name, "interpolate", input, scale_factor=factor, **options)


def scipy_drop_ins() -> Iterator[Row]:
    import scipy.ndimage

    def row(label: str, name: str, *args: Any, **options: Any) -> Row:
        return _replacing(label, (interpol.ndimage, scipy.ndimage), name, *args, **options)

    shape = (48, 64, 80)
    volume, matrix = 255 * torch.rand(shape).numpy(), rotation(shape).numpy()
    coordinates = smooth_warp(shape)[0].movedim(-1, 0).contiguous().numpy()
    for dtype, order in (np.float32, 3), (np.float64, 0), (np.uint8, 1):
        image, label = volume.astype(dtype), f"{np.dtype(dtype)}, order {order}"
        yield row(label, "map_coordinates", image, coordinates, order=order)
        yield row(label, "affine_transform", image, matrix, order=order)
        yield row(label, "rotate", image, 17, order=order)
        yield row(label, "shift", image, 1.3, order=order)
        yield row(label, "zoom", image, 1.5, order=order, mode="mirror")
    yield row("float32", "spline_filter", volume)
    yield row("float32", "spline_filter1d", volume)
