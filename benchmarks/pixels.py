"""Warps in the types that users hold: photographs in uint8, scans in int16, and label maps."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import interpol
from benchmarks.harness import Row, check_same, race, smooth_warp, to_torch_grid, with_gradients
from interpol import functional, io, ndimage

PHOTO, SCAN = (1200, 1600), (100, 256, 256)


def _texture(*shape: int, top: int) -> Tensor:
    """Smooth enough that the peers' coarser coordinates give nearly the same values."""
    coarse = torch.rand([max(n // 4, min(n, 3)) for n in shape])
    return interpol.resize(coarse, shape=list(shape)) * top


def _turn(degrees: float, shape: tuple[int, ...]) -> np.ndarray:
    """A homogeneous matrix that turns each pair of adjacent axes about the centre."""
    ndim, c, s = len(shape), math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    matrix, centre = np.eye(ndim + 1), (np.array(shape) - 1) / 2
    for d in range(ndim - 1):
        matrix[d : d + 2] = [[c, -s], [s, c]] @ matrix[d : d + 2]
    matrix[:-1, -1] = centre - matrix[:-1, :-1] @ centre
    return matrix


def _x_first(matrix: np.ndarray) -> np.ndarray:
    order = [*range(len(matrix) - 2, -1, -1), len(matrix) - 1]
    return matrix[order][:, order].copy()


def _alike(ours: Any, theirs: Any) -> None:
    """Within 2% of the range, but at the image's edge, where the conventions differ."""
    ours = torch.as_tensor(ours).squeeze()
    check_same(ours.movedim(0, -1) if len(ours) == 3 else ours, theirs, 0.02, outliers=0.01)


def photographs() -> Iterator[Row]:
    import cv2

    cv2.setNumThreads(torch.get_num_threads())
    colours = _texture(*PHOTO, 3, top=255).byte().contiguous()
    grey, matrix = colours[..., 0].contiguous(), _turn(12, PHOTO)
    how = {"dsize": PHOTO[::-1], "flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP}

    def turned(name: str, ours: Any, pixels: Tensor) -> Row:
        peer = partial(cv2.warpAffine, pixels.numpy(), _x_first(matrix)[:2], **how)
        return race(name, ours, "cv2.warpAffine", peer, 1, _alike)

    for layout, data in (
        ("", colours.movedim(-1, 0)),
        (", planes", colours.movedim(-1, 0).contiguous()),
    ):
        image, turn = io.Image(data, axes=("colour",)), io.Transform(_x_first(matrix))
        ours = partial(io.resample, image, image.geometry, turn)
        yield turned(f"uint8 RGB turned, io.resample{layout}", lambda f=ours: f().data, colours)
    ours = partial(ndimage.affine_transform, grey.numpy(), matrix, order=1)
    yield turned("uint8 grey turned, ndimage", ours, grey)
    ours = partial(interpol.affine_pull, grey.float(), torch.tensor(matrix, dtype=torch.float32))
    yield turned("float32 grey turned, affine_pull", ours, grey.float())

    tilt = matrix + np.array([[0, 0, 0], [0, 0, 0], [1e-4, -5e-5, 0]])
    ours = partial(
        interpol.perspective_pull, colours.movedim(-1, 0), torch.tensor(tilt), labels=False
    )
    peer = partial(cv2.warpPerspective, colours.numpy(), _x_first(tilt), **how)
    yield race("uint8 RGB, perspective_pull", ours, "cv2.warpPerspective", peer, 1, _alike)

    kernels = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
    for mode, factor in ("bilinear", 1.5), ("bicubic", 1.5), ("bilinear", 0.4):
        size = [round(n * factor) for n in PHOTO]
        ours = partial(functional.interpolate, colours.movedim(-1, 0)[None], size, mode=mode)
        peer = partial(cv2.resize, colours.numpy(), size[::-1], interpolation=kernels[mode])
        yield race(f"uint8 RGB resized, {mode} x{factor}", ours, "cv2.resize", peer, 1, _alike)


def scans() -> Iterator[Row]:
    import SimpleITK as sitk

    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(torch.get_num_threads())
    matrix = _x_first(_turn(8, SCAN))
    theirs = sitk.AffineTransform(matrix[:3, :3].ravel(), matrix[:3, 3])
    blocks = torch.randint(100, [-(-n // 10) for n in SCAN], dtype=torch.int16)
    labels = blocks[np.ix_(*(np.arange(n) // 10 for n in SCAN))]
    scan = (_texture(*SCAN, top=4000) - 1000).short()
    for name, data, options, peer_name, kernel, bar in (
        ("int16, linear", scan, {}, "linear", sitk.sitkLinear, 5),
        ("int16, cubic", scan, {"interpolation": 3}, "cubic", sitk.sitkBSpline, 20),
        (
            "labels, nearest",
            labels,
            {"interpolation": 0, "labels": True},
            "nearest",
            sitk.sitkNearestNeighbor,
            3,
        ),
        ("labels, by vote", labels, {"labels": True}, "plain linear", sitk.sitkLinear, 3),
    ):
        image, given = io.Image(data), sitk.GetImageFromArray(data.numpy())

        def same(ours: io.Image, peer: Any, votes: bool = "vote" in name) -> None:
            check_same(ours.data, sitk.GetArrayFromImage(peer), 1e-3, 0.3 if votes else 1e-4)

        ours = partial(io.resample, image, image.geometry, io.Transform(matrix), **options)
        peer = partial(sitk.Resample, given, theirs, kernel)
        yield race(f"Rigid, {name}", ours, f"SimpleITK, {peer_name}", peer, bar, same)


def small_and_wide() -> Iterator[Row]:
    digits = torch.randn(64, 1, 28, 28), to_torch_grid(smooth_warp((28, 28), 64), (28, 28))
    ours, peer = (
        with_gradients(partial(m.grid_sample, align_corners=True), digits) for m in (functional, F)
    )
    same = partial(check_same, tolerance=1e-4, outliers=1e-3)
    yield race("grid_sample, 64 digits, with gradients", ours, "F.grid_sample", peer, 1, same)

    wide, usual = (16, 32, 64, 64), (128, 128, 128)
    noise = interpol.resize(2 * torch.randn(4, 2, 2, 4, 4), shape=list(wide)).movedim(0, -1)
    grids = interpol.add_identity_grid(noise.contiguous()), smooth_warp(usual)[0]
    images = torch.randn(wide), torch.randn(usual)
    for order, bar in (1, 0.25), (3, None):
        ours, peer = (
            partial(interpol.grid_pull, image, grid, order, extrapolate=True)
            for image, grid in zip(images, grids, strict=True)
        )
        yield race(f"4-d pull, order {order}", ours, "our 3-d pull", peer, bar)
    cube, grid = torch.randn(48, 48, 48), smooth_warp((48, 48, 48))[0] + 10
    ours, peer = (partial(interpol.grid_pull, cube, grid, 3, b, True) for b in ("dft", "dct2"))
    yield race("Cubic pull across the seam of dft", ours, "our pull under dct2", peer)
