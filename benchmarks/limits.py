"""The cost of a tiny call, the memory beyond inputs and outputs, and the growth with size."""

import dataclasses
import subprocess
import sys
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import interpol
from benchmarks.harness import VOLUME, Row, race, smooth_warp


def overhead() -> Iterator[Row]:
    image, grid = torch.randn(1, 1, 4, 4), 3 * torch.rand(1, 4, 4, 2)
    calls = {
        "pull": (partial(interpol.grid_pull, image, grid), 40),
        "push": (partial(interpol.grid_push, image, grid), 40),
        "grad": (partial(interpol.grid_grad, image, grid), 40),
        "pull, recorded for autograd": (
            partial(interpol.grid_pull, image, grid.clone().requires_grad_()),
            None,
        ),
    }
    for name, (call, bar) in calls.items():
        time = sorted(timeit.repeat(call, number=500, repeat=21))[10] / 500
        yield Row(f"A call on 4 x 4: {name}", "", 1e6 * time, "us", bar, limit=True)


def _resident(name: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith(name)).split()[1])


def _worst_excess(names: list[str]) -> float:
    """Run in a fresh process, where the allocator has no freed memory to hide a buffer in."""
    worst, shape = 0.0, (96, 128, 128)
    for dtype in (getattr(torch, name) for name in names):
        image = (100 * torch.rand(1, 1, *shape)).to(dtype)
        grid = smooth_warp(shape).to(dtype if dtype == torch.float64 else torch.float32)
        pulls = [partial(interpol.grid_pull, labels=False)]
        pulls += [interpol.grid_pull] * (dtype == torch.uint8)  # A vote.
        for function in *pulls, interpol.grid_grad, interpol.grid_push:
            function(image[:, :, :1], grid[:, :1])  # Loading its code is no working memory.
            for order in range(8):
                Path("/proc/self/clear_refs").write_text("5")
                before = _resident("VmRSS")
                out = function(image, grid, interpolation=order, extrapolate=True)
                excess = _resident("VmHWM") - before - out.nbytes
                worst = max(worst, excess / (image.nbytes + grid.nbytes + out.nbytes))
                del out
    return worst


def memory() -> Iterator[Row]:
    if sys.platform != "linux":
        return
    command = ["env", "MALLOC_MMAP_THRESHOLD_=65536", sys.executable, "-m", __name__]
    for types in "float32 float64", "uint8 int8 uint16 int16", "float16 bfloat16":
        done = subprocess.run([*command, *types.split()], capture_output=True, check=True)
        yield Row(f"Extra memory: {types}", "", 100 * float(done.stdout), "%", 10, limit=True)


def scaling() -> Iterator[Row]:
    for function in (interpol.grid_pull, interpol.grid_push):
        for order in (1, 3):
            options = {"interpolation": order, "extrapolate": True}
            small, large = (
                partial(function, torch.randn(1, 1, *shape), smooth_warp(shape), **options)
                for shape in ((48, *VOLUME[1:]), (480, *VOLUME[1:]))
            )
            name = f"Time for ten times the points: {function.__name__}, order {order}"
            yield dataclasses.replace(race(name, small, "", large, 12), limit=True)


if __name__ == "__main__":
    print(_worst_excess(sys.argv[1:]))
