"""Times two calls against each other, and makes the inputs that the workloads share."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import interpol

VOLUME, PICTURE = (160, 192, 224), (1080, 1920)


@dataclass
class Row:
    """One figure. With `limit`, the bar is a ceiling and not a floor."""

    name: str
    peer: str
    value: float
    unit: str = "x"
    bar: float | None = None
    limit: bool = False
    detail: dict[str, float] = field(default_factory=dict)

    @property
    def holds(self) -> bool:
        return self.bar is None or (
            self.value <= self.bar if self.limit else self.value >= self.bar
        )

    def __str__(self) -> str:
        bar = "" if self.bar is None else f"bar {self.bar:g} {'ok' if self.holds else 'MISSED'}"
        detail = ", ".join(f"{key} {value:.3g}" for key, value in self.detail.items())
        return f"{self.name:52} {self.peer:26} {self.value:7.2f} {self.unit:2} {bar:15} {detail}"


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_seconds(call: Callable[[], Any], runs: int = 7) -> float:
    call()
    return statistics.median(seconds(call) for _ in range(runs))


def check_same(ours: Any, theirs: Any, tolerance: float, outliers: float = 0.0) -> None:
    """Outliers allow for slopes, which jump where rounding moves a point past a kink."""
    if isinstance(ours, tuple):
        for a, b in zip(ours, theirs, strict=True):
            check_same(a, b, tolerance, outliers)
        return
    a, b = (torch.as_tensor(t).detach().double().squeeze() for t in (ours, theirs))
    if a.shape != b.shape:
        raise AssertionError(f"the results have shapes {a.shape} and {b.shape}")
    wrong = float((~((a - b).abs() <= tolerance * b.abs().max())).double().mean())
    if wrong > outliers:
        raise AssertionError(f"the results differ at {wrong:.2%} of their elements")


def race(
    name: str,
    ours: Callable[[], Any],
    peer_name: str,
    peer: Callable[[], Any],
    bar: float | None = None,
    same: Callable[[Any, Any], None] | float | None = None,
    inputs: Sequence[Tensor] = (),
    clock: Callable[[Callable[[], Any]], float] = seconds,
    peer_clock: Callable[[Callable[[], Any]], float] | None = None,
    patience: float = 12,
) -> Row:
    """The median ratio of the peer's time to ours, over runs that alternate.

    `same` is a tolerance or a check of the two results. With `inputs`, the row also gives our
    time over the memory floor: reading those once and writing the result once. Beyond five
    pairs of runs, it stops after `patience` seconds.
    """
    result, theirs = ours(), peer()
    if same is not None:
        same(result, theirs) if callable(same) else check_same(result, theirs, same)
    del theirs
    pairs: list[tuple[float, float]] = []
    start = time.perf_counter()
    for count, limit in (5, math.inf), (15, patience), (41, patience / 6):  # pairs, and seconds
        while len(pairs) < count and time.perf_counter() - start < limit:
            pairs.append((clock(ours), (peer_clock or clock)(peer)))
    our_ms, peer_ms = (1e3 * statistics.median(times) for times in zip(*pairs, strict=True))
    detail = {"ms": our_ms, "peer ms": peer_ms}
    if inputs:
        outputs = [t.detach() for t in (result if isinstance(result, tuple) else (result,))]
        floor = median_seconds(
            lambda: ([t.detach().sum() for t in inputs], [t.fill_(1) for t in outputs])
        )
        detail["over floor"] = our_ms / (1e3 * floor)
    return Row(name, peer_name, statistics.median(b / a for a, b in pairs), bar=bar, detail=detail)


def with_gradients(f: Callable[..., Tensor], operands: Sequence[Tensor]) -> Callable[[], Any]:
    """A call that gives the result and each operand's gradient."""
    leaves = [t.detach().requires_grad_() for t in operands]
    with torch.no_grad():
        out = f(*leaves)
    cotangent = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(out)

    def call() -> tuple[Tensor, ...]:
        out = f(*leaves)
        return out, *torch.autograd.grad(out, leaves, cotangent)

    return call


def channels_last(image: Tensor) -> Tensor:
    return image.movedim(1, -1).contiguous().movedim(-1, 1)


def smooth_warp(shape: Sequence[int], batch: int = 1) -> Tensor:
    """The identity plus noise of 2 voxels on a grid 16 times coarser, upsampled linearly."""
    noise = 2 * torch.randn(batch, len(shape), *(max(n // 16, 2) for n in shape))
    mode = ("linear", "bilinear", "trilinear")[len(shape) - 1]
    dense = F.interpolate(noise, tuple(shape), mode=mode, align_corners=True)
    return interpol.add_identity_grid_(dense.movedim(1, -1).contiguous())


def to_torch_grid(grid: Tensor, shape: Sequence[int]) -> Tensor:
    """Voxels to the units of grid_sample with align_corners=True."""
    return (2 * grid / (grid.new_tensor(shape) - 1) - 1).flip(-1).contiguous()
