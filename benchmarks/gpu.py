"""The CUDA back end beside a copy, torch, CuPy and torchvision: `python -m benchmarks.gpu`."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import interpol
from benchmarks.deform import conv_operands, masked, same_gradients
from benchmarks.harness import Row, check_same, race, smooth_warp, to_torch_grid, with_gradients
from interpol import ops

SHAPE = (256, 256, 256)
_CALLS = 10


def device_seconds(call: Callable[[], Any]) -> float:
    """Calls are queued back to back, as in a training loop, and timed on the device."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()
    start.record()
    for _ in range(_CALLS):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / (1e3 * _CALLS)


def _race(name: str, ours: Any, peer_name: str, peer: Any, goal: float, same: Any = None) -> Row:
    row = race(name, ours, peer_name, peer, same=same, clock=device_seconds)
    row.detail["goal"] = goal
    return row


def _beside_grid_sample(image: Tensor, grid: Tensor) -> Iterator[Row]:
    theirs, cotangent = to_torch_grid(grid, SHAPE), torch.randn_like(image)
    ours = partial(interpol.grid_pull, extrapolate=True)
    peer = partial(F.grid_sample, align_corners=True)

    def both_ways(pull: Callable[..., Tensor], *operands: Tensor) -> tuple[Tensor, ...]:
        leaves = [t.detach().requires_grad_() for t in operands]
        out = pull(*leaves)
        return out, *torch.autograd.grad(out, leaves, cotangent)

    def same(a: tuple[Tensor, ...], b: tuple[Tensor, ...]) -> None:
        check_same(a[:2], b[:2], 1e-3)
        check_same(a[2], b[2].flip(-1) * 2 / (grid.new_tensor(SHAPE) - 1), 1e-3, outliers=1e-3)

    forward = partial(ours, image, grid), "F.grid_sample", partial(peer, image, theirs)
    yield _race("trilinear pull, 256^3", *forward, 1.5, 1e-3)
    yield _race(
        "trilinear pull, 256^3, with both gradients",
        partial(both_ways, ours, image, grid),
        "F.grid_sample",
        partial(both_ways, peer, image, theirs),
        1.5,
        same,
    )


def _beside_cupy(image: Tensor, grid: Tensor) -> Row:
    import cupy
    from cupyx.scipy.ndimage import map_coordinates

    samples, coordinates = map(cupy.from_dlpack, (image[0, 0], grid[0].movedim(-1, 0).contiguous()))
    return _race(
        "tricubic pull, 256^3",
        lambda: interpol.grid_pull(image, grid, 3, "zero", True),
        "cupyx map_coordinates",
        lambda: map_coordinates(samples, coordinates, mode="grid-constant", prefilter=False),
        2,
        lambda ours, theirs: check_same(ours, torch.from_dlpack(theirs), 1e-3),
    )


def _beside_torchvision(device: str) -> Iterator[Row]:
    import torchvision

    centre, size = torch.rand(512, 2) * torch.tensor([1216, 800]), 32 + 260 * torch.rand(512, 2)
    rois = torch.cat([torch.randint(2, (512, 1)), centre - size / 2, centre + size / 2], 1)
    pooling = {
        "boxes": rois.to(device),
        "output_size": 7,
        "spatial_scale": 1 / 8,
        "sampling_ratio": 2,
    }
    workloads = [
        (
            "roi_align",
            "512 boxes",
            lambda f: partial(f, **pooling),
            [torch.randn(2, 256, 100, 152)],
        ),
        ("deform_conv2d", "2x128x64x64", masked, conv_operands()),
    ]
    for name, size, bind, operands in workloads:
        operands = [t.to(device) for t in operands]
        ours, peer = (
            with_gradients(bind(getattr(m, name)), operands) for m in (ops, torchvision.ops)
        )
        yield _race(f"{name}, {size}, with backward", ours, "torchvision", peer, 2, same_gradients)


def _push(image: Tensor, grid: Tensor, deterministic: bool) -> Tensor:
    torch.use_deterministic_algorithms(deterministic)
    try:
        return interpol.grid_push(image, grid, extrapolate=True)
    finally:
        torch.use_deterministic_algorithms(False)


def gpu() -> Iterator[Row]:
    """Yields nothing where there is no GPU. The figures have goals, and no bars."""
    if not torch.cuda.is_available():
        return
    image, grid = torch.randn(1, 1, *SHAPE).cuda(), smooth_warp(SHAPE).cuda()
    with interpol.backend.use("cuda"):
        # A pull moves 20 bytes a point, and so does a copy of 10.
        source, target = image.new_zeros(2, image.numel() * 10 // 4)
        pull = partial(interpol.grid_pull, image, grid, extrapolate=True)
        copy = partial(target.copy_, source)
        yield _race("trilinear pull, 256^3", pull, "a copy of as many bytes", copy, 0.7)
        yield from _beside_grid_sample(image, grid)
        yield _beside_cupy(image, grid)
        exact, atomic = (partial(_push, image, grid, mode) for mode in (True, False))
        yield _race("deterministic trilinear push, 256^3", exact, "atomic push", atomic, 0.5, 1e-5)
        if importlib.util.find_spec("torchvision"):
            yield from _beside_torchvision("cuda")
        else:
            print("The detection operators are left out: torchvision is not installed")


def main() -> None:
    info = interpol.backend.info()
    if "cuda" in info.unavailable:
        sys.exit(f"Nothing was timed: {info.unavailable['cuda']}")
    print(f"torch {torch.__version__}, {info.available['cuda']}")
    torch.manual_seed(0)
    for row in gpu():
        print(row, flush=True)


if __name__ == "__main__":
    main()
