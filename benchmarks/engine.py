"""The engine beside torch, SciPy and OpenCV."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import interpol
from benchmarks import openvino_peer
from benchmarks.harness import PICTURE, VOLUME, Row, check_same, race, smooth_warp, to_torch_grid

PADDINGS = {"zero": "zeros", "replicate": "border", "dct1": "reflection"}


def beside_grid_sample(
    name: str,
    image: Tensor,
    grid: Tensor,
    bar: float | None = None,
    order: int = 1,
    bound: str = "zero",
) -> Row:
    """Above order 1 the peer stays linear, and the results are not compared."""
    theirs = to_torch_grid(grid, image.shape[2:])
    mode, padding = "bilinear" if order else "nearest", PADDINGS.get(bound, "zeros")
    tolerance = partial(
        check_same,
        tolerance=max(1e-3, 4 * torch.finfo(image.dtype).eps),
        outliers=0 if order else 1e-3,
    )
    return race(
        name,
        lambda: interpol.grid_pull(image, grid, order, bound, True),
        "F.grid_sample" + (", linear" if order > 1 else ""),
        lambda: F.grid_sample(image, theirs, mode, padding, align_corners=True),
        bar,
        same=tolerance if order <= 1 and bound in PADDINGS else None,
        inputs=(image, grid),
    )


def with_gradients(name: str, image: Tensor, grid: Tensor, bar: float | None = None) -> Row:
    shape = image.shape[2:]
    theirs = to_torch_grid(grid, shape).requires_grad_()
    image, grid = image.detach().requires_grad_(), grid.detach().requires_grad_()
    cotangent = torch.randn(*image.shape[:2], *grid.shape[1:-1])

    def ours() -> tuple[Tensor, ...]:
        out = interpol.grid_pull(image, grid, 1, "zero", True)
        return out, *torch.autograd.grad(out, (image, grid), cotangent)

    def peer() -> tuple[Tensor, ...]:
        out = F.grid_sample(image, theirs, align_corners=True)
        return out, *torch.autograd.grad(out, (image, theirs), cotangent)

    def same(a: tuple[Tensor, ...], b: tuple[Tensor, ...]) -> None:
        check_same(a[:2], b[:2], 1e-3)
        check_same(a[2], b[2].flip(-1) * 2 / (torch.tensor(shape) - 1), 1e-3, outliers=1e-3)

    return race(name, ours, "F.grid_sample", peer, bar, same, (image, grid, cotangent))


def volume() -> Iterator[Row]:
    import scipy.ndimage

    image, grid = torch.randn(1, 1, *VOLUME), smooth_warp(VOLUME)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield beside_grid_sample("Trilinear pull, 1 thread", image, grid, 6)
    torch.set_num_threads(threads)
    yield beside_grid_sample("Trilinear pull", image, grid, 9)
    yield with_gradients("Trilinear pull with both gradients", image, grid, 6)
    yield beside_grid_sample("Tricubic pull", image, grid, 4.5, order=3)
    yield race(
        "Cubic prefilter",
        lambda: interpol.spline_coeff_nd(image, 3, "dct1", dim=3),
        "ndimage.spline_filter",
        lambda: scipy.ndimage.spline_filter(image[0, 0].numpy(), 3, np.float32),
        15,
        same=1e-5,
        inputs=(image,),
    )


def picture() -> Iterator[Row]:
    import cv2

    cv2.setNumThreads(torch.get_num_threads())
    image, grid = torch.randn(1, 3, *PICTURE), smooth_warp(PICTURE)
    yield beside_grid_sample("Bilinear pull, 3 x 1080 x 1920", image, grid, 3)
    # Each library gets its own layout. OpenCV's cubic is another kernel, and OpenCV 4 rounds
    # coordinates to 1/32.
    pixels, table = image[0].permute(1, 2, 0).contiguous().numpy(), grid[0].flip(-1).numpy()
    for label, order, flag, bar in (
        ("Bilinear", 1, cv2.INTER_LINEAR, 1.3),
        ("Cubic", 3, cv2.INTER_CUBIC, 1.5),
    ):
        yield race(
            f"{label} pull, 3 x 1080 x 1920",
            partial(interpol.grid_pull, image, grid, order, "zero", True),
            "cv2.remap",
            partial(cv2.remap, pixels, table, None, flag),
            bar,
            same=(lambda a, b: check_same(a[0].permute(1, 2, 0), b, 0.04)) if order == 1 else None,
            inputs=(image, grid),
        )
    options = {"align_corners": True, "mode": "bilinear", "padding_mode": "zeros"}
    peer = openvino_peer.compiled(
        lambda ops, *x: ops.grid_sample(*x, options), image, to_torch_grid(grid, PICTURE)
    )
    ours = partial(interpol.grid_pull, image, grid, 1, "zero", True)
    yield race(
        "Bilinear pull, 3 x 1080 x 1920",
        ours,
        "OpenVINO",
        peer,
        1.5,
        1e-3,
        clock=openvino_peer.rested,
    )


def variations() -> Iterator[Row]:
    """Other coordinates, types, bounds, layouts and sizes, with no bar."""
    image, grid = torch.randn(1, 1, *VOLUME), smooth_warp(VOLUME)
    scattered = torch.rand_like(grid) * (torch.tensor(VOLUME) - 1)
    yield beside_grid_sample("Trilinear, random coordinates", image, scattered)
    yield beside_grid_sample("Trilinear, float64", image.double(), grid.double())
    yield beside_grid_sample("Nearest, the volume", image, grid, order=0)
    yield beside_grid_sample("Trilinear, dct1", image, grid, bound="dct1")
    yield beside_grid_sample("Tricubic, dft", image, grid, order=3, bound="dft")
    yield beside_grid_sample(
        "Trilinear, 64 x 1 x 24^3", torch.randn(64, 1, 24, 24, 24), smooth_warp((24,) * 3, 64)
    )
    maps, grid = torch.randn(2, 64, 200, 304), smooth_warp((200, 304), 2)
    yield beside_grid_sample("Bilinear, 2 x 64 x 200 x 304", maps, grid)
    yield with_gradients("The same with both gradients", maps, grid)
    last = maps.contiguous(memory_format=torch.channels_last)
    yield beside_grid_sample("The same, forward, channels-last", last, grid)
