"""The CUDA back end beside a copy, torch, CuPy and torchvision. `python -m tests.gpu` runs it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import interpol
from benchmarks import deform
from benchmarks.harness import Row, check_same, race, smooth_warp, to_torch_grid, with_gradients
from benchmarks.regions import random_rois
from interpol import functional, ops

_CALLS = 10
_NEARLY = partial(check_same, tolerance=1e-3, outliers=1e-3)


def _device_seconds(call: Callable[[], Any]) -> float:
    """Calls are queued back to back, as in a training loop, and timed on the device."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()
    start.record()
    for _ in range(_CALLS):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / (1e3 * _CALLS)


@dataclass
class Bench:
    """On the CPU it is a rehearsal: each call runs once, at a tiny size, and is not timed."""

    device: torch.device

    @property
    def real(self) -> bool:
        return self.device.type == "cuda"

    def sizes(self, *sizes: int) -> tuple[int, ...]:
        return sizes if self.real else tuple(min(n, 8) for n in sizes)

    def noise(self, *sizes: int) -> Tensor:
        return torch.randn(self.sizes(*sizes), device=self.device)

    def warp(self, *sizes: int, batch: int = 1) -> tuple[Tensor, Tensor]:
        """A smooth grid, in voxels and in torch's units."""
        shape = self.sizes(*sizes)
        grid = smooth_warp(shape, *self.sizes(batch))
        return grid.to(self.device), to_torch_grid(grid, shape).to(self.device)

    def race(
        self, name: str, ours: Any, peer_name: str, peer: Any, same: Any, goal: float = 1
    ) -> Row:
        clock = _device_seconds if self.real else lambda call: 1.0
        row = race(name, ours, peer_name, peer, same=same, clock=clock, patience=0.5)
        row.detail["goal"] = goal
        return row

    def both_ways(
        self, name: str, ours: Any, peer_name: str, peer: Any, *operands: Tensor, goal: float = 1
    ) -> Iterator[Row]:
        forward = partial(ours, *operands), peer_name, partial(peer, *operands)
        yield self.race(name, *forward, _NEARLY, goal)
        mine, theirs = (with_gradients(f, operands) for f in (ours, peer))
        yield self.race(f"{name}, with backward", mine, peer_name, theirs, _NEARLY, goal)


def trilinear(b: Bench) -> Iterator[Row]:
    image, (grid, theirs) = b.noise(1, 1, 256, 256, 256), b.warp(256, 256, 256)
    # A pull moves 20 bytes a point, and so does a copy of 10.
    source, target = image.new_zeros(2, image.numel() * 10 // 4)
    pull = partial(interpol.grid_pull, image, grid, extrapolate=True)
    yield b.race("pull, 256^3", pull, "a copy", partial(target.copy_, source), None, 0.7)
    ours, peer = (partial(m.grid_sample, align_corners=True) for m in (functional, F))
    yield from b.both_ways("grid_sample, 256^3", ours, "torch", peer, image, theirs, goal=1.5)

    def push(deterministic: bool) -> Tensor:
        torch.use_deterministic_algorithms(deterministic)
        try:
            return interpol.grid_push(image, grid, extrapolate=True)
        finally:
            torch.use_deterministic_algorithms(False)

    exact, atomic = partial(push, True), partial(push, False)
    yield b.race("deterministic push, 256^3", exact, "our atomic push", atomic, 1e-5, 0.5)


def splines(b: Bench) -> Iterator[Row]:
    if b.real:
        import cupy
        from cupyx.scipy import ndimage

        as_array = cupy.from_dlpack
    else:
        from scipy import ndimage

        as_array = Tensor.numpy

    def same(ours: Tensor, theirs: Any) -> None:
        check_same(ours, torch.from_dlpack(theirs), 1e-3)

    image, grid = b.noise(256, 256, 256), b.warp(256, 256, 256)[0][0]
    arrays = as_array(image), as_array(grid.movedim(-1, 0).contiguous())
    ours = partial(interpol.grid_pull, image, grid, 3, "zero", True)
    peer = partial(ndimage.map_coordinates, *arrays, mode="grid-constant", prefilter=False)
    yield b.race("tricubic pull, 256^3", ours, "CuPy", peer, same, 2)
    for samples in image, b.noise(4096, 4096):
        ours = partial(interpol.spline_coeff_nd, samples, 3, "dct1")
        peer = partial(ndimage.spline_filter, as_array(samples), 3, "float32")
        yield b.race(f"prefilter, {list(samples.shape)}", ours, "CuPy", peer, same)


def detection(b: Bench) -> Iterator[Row]:
    import torchvision

    maps, (count,) = b.noise(2, 256, 100, 152), b.sizes(512)
    rois, both = random_rois(count, maps.shape).to(b.device), (ops, torchvision.ops)
    for ratio in 2, -1:
        options = {"boxes": rois, "output_size": 7, "spatial_scale": 1 / 8, "sampling_ratio": ratio}
        ours, peer = (partial(m.roi_align, **options) for m in both)
        yield from b.both_ways(f"roi_align, ratio {ratio}", ours, "torchvision", peer, maps, goal=2)

    ours, peer = (deform.masked(m.deform_conv2d) for m in both)
    operands = [t.to(b.device) for t in deform.conv_operands(*b.sizes(2, 128, 64))]
    yield from b.both_ways("deform_conv2d", ours, "torchvision", peer, *operands, goal=2)

    low = 800 * torch.rand(*b.sizes(10_000), 2, device=b.device)
    boxes = torch.cat([low, low + 10 + 200 * torch.rand_like(low)], 1)
    scores = torch.randperm(len(boxes), device=b.device).float()
    ours, peer = (partial(m.nms, boxes, scores, 0.5) for m in both)
    yield b.race("nms, 10,000 boxes", ours, "torchvision", peer, 0.0)

    side = 800 if b.real else 64
    levels = [torch.randn(2, maps.shape[1], *[side >> k] * 2, device=b.device) for k in range(2, 6)]
    lists = list((boxes[: 2 * count] * side / 1000).chunk(2))

    def pooler(module: Any) -> Callable[..., Tensor]:
        pool = module.MultiScaleRoIAlign(list("abcd"), 7, 2)
        return lambda *x: pool(dict(zip("abcd", x, strict=True)), lists, [(side, side)] * 2)

    ours, peer = map(pooler, both)
    yield from b.both_ways("MultiScaleRoIAlign", ours, "torchvision", peer, *levels)


def attention(b: Bench) -> Iterator[Row]:
    levels = ((100, 152), (50, 76), (25, 38), (13, 19)) if b.real else ((4, 5), (2, 3))
    queries = sum(h * w for h, w in levels) if b.real else 3
    ours, peer, operands = deform.attention_case(queries, levels, b.device)
    yield from b.both_ways("deformable attention", ours, "F.grid_sample", peer, *operands)


def resizing(b: Bench) -> Iterator[Row]:
    pictures, volume = b.noise(8, 3, 1080, 1920), b.noise(1, 1, 128, 128, 128)
    for image, options in (
        (pictures, {"mode": "bilinear", "scale_factor": 2}),
        (pictures, {"mode": "bicubic", "scale_factor": 1.5}),
        (pictures, {"mode": "bilinear", "scale_factor": 0.25, "antialias": True}),
        (b.noise(2, 256, 100, 152), {"mode": "nearest", "scale_factor": 2}),
        (volume, {"mode": "trilinear", "scale_factor": 2}),
    ):
        ours, peer = (partial(m.interpolate, **options) for m in (functional, F))
        name = "interpolate, " + ", ".join(map(str, options.values()))
        yield from b.both_ways(name, ours, "torch", peer, image)


def types(b: Bench) -> Iterator[Row]:
    """Torch samples no integers, so its side widens and rounds."""
    grid, theirs = b.warp(1080, 1920, batch=8)
    picture = 40 * b.noise(8, 1080, 1920, 3).abs().clamp(max=6).movedim(-1, 1)
    for dtype in torch.uint8, torch.int16:
        image = picture.to(dtype)

        def peer(image: Tensor = image) -> Tensor:
            return F.grid_sample(image.float(), theirs, align_corners=True).round().to(image.dtype)

        ours = partial(interpol.grid_pull, image, grid, extrapolate=True, labels=False)
        yield b.race(f"pull of {dtype}, interleaved", ours, "torch", peer, 0.02)
    autocast = torch.autocast(b.device.type, torch.bfloat16)
    ours, plain = (
        autocast(partial(m.grid_sample, picture.bfloat16(), theirs, align_corners=True))
        for m in (functional, F)
    )
    yield b.race("grid_sample under autocast", ours, "torch", plain, 0.01)


def small_calls(b: Bench) -> Iterator[Row]:
    """These show the time on the host."""
    digits, grid = b.noise(64, 1, 28, 28), b.warp(28, 28, batch=64)[1]
    ours, peer = (partial(m.grid_sample, align_corners=True) for m in (functional, F))
    yield from b.both_ways("grid_sample, 64 digits", ours, "torch", peer, digits, grid)
    ours, peer = (partial(m.interpolate, size=40, mode="bilinear") for m in (functional, F))
    yield from b.both_ways("interpolate, 64 digits", ours, "torch", peer, digits)


GROUPS = trilinear, detection, resizing, attention, small_calls, types, splines
