"""Calls in which making the taps could cost more than using them: few boxes, and new sizes."""

import itertools
import random
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.harness import Row, check_same, race, seconds
from benchmarks.regions import FEATURES, STRIDE, pooled, random_rois
from interpol import functional, ops

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"


def _cropper(
    interpolate: Callable[..., Tensor], picture: Tensor, seed: int
) -> Callable[[], Tensor]:
    """Each call resizes a crop of another size, out of half a million."""
    draw = random.Random(seed)

    def call() -> Tensor:
        crop = picture[..., : draw.randint(200, 900), : draw.randint(200, 900)]
        return interpolate(crop, (224, 224), mode="bilinear", antialias=True)

    return call


def _tutorials_roi_align() -> Callable[..., Tensor]:
    namespace: dict[str, Any] = {}
    exec(re.findall(r"```python\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)[0], namespace)
    return namespace["roi_align"]


def _ten_times(call: Callable[[], Any]) -> float:
    return seconds(lambda: [call() for _ in range(10)]) / 10


def _within(context: Callable[[], Any]) -> Callable[[Callable[[], Any]], float]:
    def clock(call: Callable[[], Any]) -> float:
        with context():
            return _ten_times(call)

    return clock


def boxes() -> Iterator[Row]:
    small = torch.randn(1, 64, 50, 76)
    few = small, random_rois(4, small.shape) / 2, 7, 1 / STRIDE, 2
    yield pooled("roi_align, 4 boxes", ops.roi_align, *few, bar=1)
    low = 980 * torch.rand(2001, 2)
    rois = torch.cat([torch.zeros(2001, 1), low, low + 20], 1)
    rois[1000, 1:] = torch.tensor([0, 0, 1000, 1000])
    mixed = torch.randn(1, 1, 1000, 1000), rois, 7, 1.0, -1
    yield pooled("roi_align, one large box among 2000", ops.roi_align, *mixed, bar=1)

    picture = torch.randint(256, (1, 900, 900, 3), dtype=torch.uint8).movedim(-1, 1)
    ours, theirs = (_cropper(m.interpolate, picture, 0) for m in (functional, F))
    same = partial(check_same, tolerance=0)
    yield race("uint8 crops of new sizes", ours, "F.interpolate", theirs, 1, same, clock=_ten_times)

    many = torch.randn(FEATURES), random_rois(512, FEATURES), 7, 1 / STRIDE, 2
    tutorials = _tutorials_roi_align()
    for name, args in ("512 boxes", many), ("4 boxes", few):
        own = partial(ops.roi_align, *args, True)
        yield race(
            f"The tutorial's roi_align, {name}", partial(tutorials, *args), "ours", own, 0.9, 0
        )

    calls = {
        "4 boxes": (ops.roi_align, few),
        "one large box": (ops.roi_align, mixed),
        "the tutorial's": (tutorials, many),
    }
    eager = {name: partial(f, *args) for name, (f, args) in calls.items()} | {"crops": ours}
    contexts = {"autocast": partial(torch.autocast, "cpu"), "the profiler": torch.profiler.profile}
    for (name, call), (mode, context) in itertools.product(eager.items(), contexts.items()):
        clocks = {"clock": _within(context), "peer_clock": _ten_times}
        yield race(f"Under {mode}: {name}", call, "our eager call", call, 0.8, **clocks)

    compiled = {
        n: partial(torch.compile(f, fullgraph=True), *args) for n, (f, args) in calls.items()
    }
    any_size = torch.compile(functional.interpolate, fullgraph=True, dynamic=True)
    compiled["crops"] = _cropper(any_size, picture, 1)
    for name, call in compiled.items():
        yield race(f"Compiled: {name}", call, "our eager call", eager[name], 0.8, clock=_ten_times)
