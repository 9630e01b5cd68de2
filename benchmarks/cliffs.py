"""Sweeps each drop-in beside its peer, in search of a call on which it is the slower.

A family gives the values of each factor, the usual one first. Its cases vary one factor at a
time, and then all of them at random.
"""

import itertools
import math
import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import interpol
from benchmarks.harness import (
    Row,
    channels_last,
    check_same,
    race,
    smooth_warp,
    to_torch_grid,
    with_gradients,
)
from benchmarks.regions import random_rois

Calls = tuple[Callable[[], Any], Callable[[], Any]]
MIXED = 150  # random cases of a family
ELEMENTS = 1 << 21  # of an input, roughly
# A call that the peer ends this soon measures the fixed cost of our Python, and has no bar.
TINY_MS = {"torch": 0.25, "SciPy": 0.25, "torchvision": 0.5}

BATCHES, CHANNELS = (2, 1, 7, 32, 256), (3, 1, 2, 4, 8, 19, 64, 512)
LAYOUTS, SIZES = ("first", "last", "sliced"), ("even", "odd", "power", "tiny")
FLOATS = "float32", "float64", "float16", "bfloat16"
FLAG = False, True


class SkippedError(Exception):
    """The peer does not offer this combination, or it would take seconds."""


def sweep(
    build: Callable[..., Calls], peer: str, *also: dict[str, Any], **factors: Sequence[Any]
) -> Iterator[Row]:
    """Each case, and then the slowest of those with a bar."""
    usual, draw = {name: values[0] for name, values in factors.items()}, random.Random(0)
    cases = [usual | {name: value} for name, values in factors.items() for value in values[1:]]
    cases += [{n: draw.choice(values) for n, values in factors.items()} for _ in range(MIXED)]
    cases += [usual | case for case in also]
    family, ratios = build.__name__[1:], []
    for case in [usual, *cases]:
        try:
            ours, theirs = build(**case)
        except SkippedError:
            continue
        changes = ", ".join(f"{name}={v}" for name, v in case.items() if v != usual[name])
        versus = partial(race, f"{family}({changes})", ours, peer, theirs)
        try:
            row = versus(same=_comparison(case), patience=0.1)
        except AssertionError as error:
            error.add_note(f"In {family}({changes})")
            raise
        if row.detail["peer ms"] >= TINY_MS[peer]:
            row = versus(patience=3) if row.value < 1.2 else row  # A close race needs more runs.
            row.bar = 1
            ratios.append(row.value)
        yield row
    detail = {"median": statistics.median(ratios), "cases": len(ratios)}
    detail["slower"] = sum(ratio < 1 for ratio in ratios)
    yield Row(f"{family}: the slowest case", peer, min(ratios), bar=1, detail=detail)


def _comparison(case: dict[str, Any]) -> Callable[[Any, Any], None] | None:
    # The peers' half-precision arithmetic is too coarse to compare with, and the gradient of
    # torchvision's ps_roi_pool is wrong at the edges.
    if "16" in case["dtype"] or (case.get("function") == "ps_roi_pool" and case["backward"]):
        return None
    # Rounding can move a point past a tie or a kink.
    return partial(
        check_same, tolerance=5e-3, outliers=0.02 if case.get("mode") == "nearest" else 5e-3
    )


def _sides(size: str, ndim: int, points: float) -> tuple[int, ...]:
    side = max(points ** (1 / ndim), 6)
    even = 2 * round(side / 2)
    sides = {"even": even, "odd": even + 1, "power": 2 ** round(math.log2(side)), "tiny": 4}
    return (sides[size],) * ndim


def _image(batch: int, channels: int, sides: Sequence[int], layout: str, dtype: str) -> Tensor:
    if batch * channels * math.prod(sides) > 3 * ELEMENTS:
        raise SkippedError
    shape = batch, channels, *sides[:-1], sides[-1] + 3 * (layout == "sliced")
    image = (255 * torch.rand(shape)).to(getattr(torch, dtype))[..., : sides[-1]]
    return channels_last(image) if layout == "last" else image


def _points(kind: str, sides: Sequence[int], batch: int) -> Tensor:
    """In the units of grid_sample."""
    if kind == "random":
        return 2 * torch.rand(batch, *sides, len(sides)) - 1
    grid = to_torch_grid(smooth_warp(sides, batch), sides)
    return {"smooth": grid, "outside": 4 * grid, "turned": grid.flip(-1)}[kind]


def _calls(functions: Sequence[Any], operands: Sequence[Tensor], backward: bool) -> Calls:
    ours, theirs = (
        with_gradients(f, operands) if backward else partial(f, *operands) for f in functions
    )
    return ours, theirs


def _changing_calls(call: Any, modules: Sequence[Any], image: Tensor, backward: bool) -> Calls:
    """call(module, turn, image), with a new turn each time. The result is its own cotangent."""
    leaf = image.detach().requires_grad_(backward)

    def run(module: Any, turns: Iterator[int]) -> Any:
        out = call(module, next(turns), leaf)
        return (out, *torch.autograd.grad(out, leaf, out.detach())) if backward else out

    ours, theirs = (partial(run, module, itertools.count()) for module in modules)
    return ours, theirs


def _grid_sample(ndim: int, mode: str, padding: str, points: str, backward: bool, **c: Any) -> Any:
    # In half precision, the backward pass of torch 2.14 can corrupt its heap.
    if (ndim == 3 and mode == "bicubic") or (ndim == 2 and backward and "16" in c["dtype"]):
        raise SkippedError
    sides = _sides(c.pop("size"), ndim, ELEMENTS / 2 / c["batch"] / c["channels"])
    image = _image(sides=sides, **c)
    options = {"mode": mode, "padding_mode": padding, "align_corners": False}
    functions = [partial(m.grid_sample, **options) for m in (interpol.functional, F)]
    return _calls(functions, (image, _points(points, sides, len(image)).to(image)), backward)


def _interpolate(
    ndim: int, mode: str, factor: float, backward: bool, changing: bool, **c: Any
) -> Calls:
    mode, antialias = mode.rstrip("+"), mode.endswith("+")
    bytes_ = c["dtype"] == "uint8"
    if (
        (ndim != 2 and (antialias or mode == "bicubic" or (bytes_ and mode != "nearest")))
        or (bytes_ and (backward or mode == "area"))
        or (antialias and "16" in c["dtype"])
    ):
        raise SkippedError
    points = ELEMENTS / c["batch"] / c["channels"] / max(factor, 1) ** ndim
    image = _image(sides=_sides(c.pop("size"), ndim, points), **c)
    mode = ("linear", "bilinear", "trilinear")[ndim - 1] if mode == "linear" else mode
    options = {"scale_factor": factor, "mode": mode, "antialias": antialias}
    if not changing:
        functions = [partial(m.interpolate, **options) for m in (interpol.functional, F)]
        return _calls(functions, (image,), backward)

    def call(module: Any, turn: int, image: Tensor) -> Tensor:
        more = np.unravel_index(turn % 64, [round(64 ** (1 / ndim))] * ndim)
        size = [int(n * factor + k) or 1 for n, k in zip(image.shape[2:], more, strict=True)]
        return module.interpolate(image, size, mode=mode, antialias=antialias)

    return _changing_calls(call, (interpol.functional, F), image, backward)


def _ndimage(function: str, ndim: int, order: int, mode: str, **c: Any) -> Calls:
    import scipy.ndimage

    sides = _sides(c["size"], ndim, ELEMENTS / 16)
    image = _image(1, 1, sides, c["layout"], c["dtype"])[0, 0].numpy()
    image = np.asfortranarray(image) if c["layout"] == "last" else image
    if (function == "rotate" and ndim < 2) or (function == "spline_filter" and order < 2):
        raise SkippedError
    units = _points(c["points"] if ndim < 4 else "random", sides, 1)
    voxels = (units[0].flip(-1) + 1) * (sides[0] - 1) / 2
    args = {
        "map_coordinates": [voxels.movedim(-1, 0).contiguous().numpy()],
        "affine_transform": [0.9 * np.eye(ndim) + 0.05 * np.tri(ndim), 0.31],
        "rotate": [17],
        "shift": [1.3],
        "zoom": [1.37],
        "spline_filter": [],
    }[function]
    ours, theirs = (
        partial(getattr(m, function), image, *args, order=order, mode=mode)
        for m in (interpol.ndimage, scipy.ndimage)
    )
    return ours, theirs


def _regions(
    function: str, boxes: int, bins: int, ratio: int, backward: bool, changing: bool, **c: Any
) -> Calls:
    import torchvision

    if function.startswith("ps_"):
        c["channels"] = math.ceil(c["channels"] / bins**2) * bins**2
    sides = _sides(c.pop("size"), 2, ELEMENTS / c["batch"] / c["channels"])
    image = _image(sides=sides, **c)
    rois = random_rois(boxes + 64, (len(image), 0, 100, 100)).to(image)
    args = [bins, sides[0] / 800, *[ratio] * function.endswith("align")]

    def call(module: Any, turn: int, image: Tensor) -> Tensor:
        return getattr(module, function)(image, rois[: boxes + turn % 64], *args)

    modules = interpol.ops, torchvision.ops
    if changing:
        return _changing_calls(call, modules, image, backward)
    return _calls([partial(call, module, 0) for module in modules], (image,), backward)


def _deform_conv2d(kernel: int, groups: str, spread: int, backward: bool, **c: Any) -> Calls:
    import torchvision

    sides = _sides(c.pop("size"), 2, ELEMENTS / 8 / c["batch"] / c["channels"])
    image, n = _image(sides=sides, **c), c["channels"]
    if image.numel() > ELEMENTS / 4:
        raise SkippedError
    offset = spread * torch.randn(
        len(image), 2 * kernel**2 * (n if groups == "offset" else 1), *sides
    )
    weight = torch.randn(n, 1 if groups == "weight" else n, kernel, kernel)
    functions = [
        partial(m.deform_conv2d, padding=(kernel // 2,) * 2)
        for m in (interpol.ops, torchvision.ops)
    ]
    return _calls(functions, (image, offset.to(image), weight.to(image)), backward)


def _boxes(function: str, count: int, side: int, threshold: float, dtype: str) -> Calls:
    import torchvision

    sides = side * (0.1 + 0.9 * torch.rand(count, 2))
    low = torch.rand(count, 2) * (1000 - sides)
    boxes = torch.cat([low, low + sides], 1).to(getattr(torch, dtype))
    scores = (torch.randperm(count) / count).to(boxes)
    args = {
        "nms": [scores, threshold],
        "batched_nms": [scores, torch.randint(20, (count,)), threshold],
        "box_iou": [boxes[:200]],
    }[function]
    ours, theirs = (
        partial(getattr(m, function), boxes, *args) for m in (interpol.ops, torchvision.ops)
    )
    return ours, theirs


def cliffs_grid_sample() -> Iterator[Row]:
    return sweep(
        _grid_sample,
        "torch",
        ndim=(2, 3),
        batch=BATCHES,
        channels=CHANNELS,
        layout=LAYOUTS,
        dtype=FLOATS,
        size=SIZES,
        mode=("bilinear", "nearest", "bicubic"),
        padding=("zeros", "border", "reflection"),
        points=("smooth", "random", "outside", "turned"),
        backward=FLAG,
    )


def cliffs_interpolate() -> Iterator[Row]:
    return sweep(
        _interpolate,
        "torch",
        {"ndim": 1, "batch": 1, "channels": 1},  # It has as many taps as data.
        ndim=(2, 1, 3),
        batch=BATCHES,
        channels=CHANNELS,
        layout=LAYOUTS,
        dtype=(*FLOATS, "uint8"),
        size=SIZES,
        mode=("linear", "nearest", "bicubic", "area", "linear+", "bicubic+"),
        factor=(2, 0.3, 0.5, 1.37),
        backward=FLAG,
        changing=(True, False),
    )


def cliffs_scipy() -> Iterator[Row]:
    return sweep(
        _ndimage,
        "SciPy",
        function=(
            "map_coordinates",
            "affine_transform",
            "rotate",
            "shift",
            "zoom",
            "spline_filter",
        ),
        ndim=(2, 1, 3, 4),
        order=(3, 0, 1, 2, 5),
        mode=("mirror", "constant", "nearest", "reflect", "grid-wrap", "grid-constant"),
        layout=LAYOUTS,
        dtype=("float32", "float64", "uint8", "int32"),
        size=SIZES,
        points=("smooth", "random", "outside"),
    )


def cliffs_torchvision() -> Iterator[Row]:
    image = {"batch": BATCHES, "channels": (64, *CHANNELS[:-2], 512), "layout": LAYOUTS}
    image |= {"dtype": FLOATS[:2], "size": SIZES, "backward": FLAG}
    functions = "roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"
    regions = {"boxes": (128, 1, 16, 1000), "bins": (7, 1, 14), "ratio": (2, -1)}
    yield from sweep(
        _regions, "torchvision", function=functions, changing=(True, False), **regions, **image
    )
    convolution = {"kernel": (3, 1), "groups": ("one", "weight", "offset"), "spread": (1, 100)}
    yield from sweep(_deform_conv2d, "torchvision", **convolution, **image)
    yield from sweep(
        _boxes,
        "torchvision",
        function=("nms", "batched_nms", "box_iou"),
        count=(2000, 10, 300, 8000),
        side=(150, 10, 900),
        threshold=(0.5, 0.05, 0.9),
        dtype=FLOATS[:2],
    )
