"""Draws what a registration did."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from interpol import fields, io
from interpol.api import identity_grid
from interpol.io._files import require
from interpol.io._image import lifted
from interpol.registration import Level, Registration
from interpol.registration._inputs import as_images, grey

_TITLES = "Before", "After the linear stages", "At the end", "Deformed grid", "Jacobian determinant"


class View(NamedTuple):
    cut: Callable[[Tensor], NDArray[Any]]
    axes: tuple[int, int]  # The array's axes that run down and across.
    aspect: float
    height: float  # Over the width.


def _view(geometry: io.Geometry, down: int, across: int, flips: list[int]) -> View:
    def cut(volume: Tensor) -> NDArray[Any]:
        moved = volume.movedim((down, across), (0, 1))
        middle = moved[..., moved.shape[2] // 2] if moved.dim() == 3 else moved
        return middle.flip(flips).cpu().numpy()

    aspect = geometry.spacing[down] / geometry.spacing[across]
    return View(cut, (down, across), aspect, aspect * geometry.shape[down] / geometry.shape[across])


def _views(geometry: io.Geometry) -> list[View]:
    """A picture as it is stored. Of a volume, the middle slices, as a radiologist sees them."""
    long = [d for d, n in enumerate(geometry.shape) if n > 1]
    if len(long) == 2:
        return [_view(geometry, long[0], long[1], [])]
    direction, nearest = geometry.direction, []
    for row in np.abs(direction):
        nearest.append(max((d for d in long if d not in nearest), key=row.__getitem__))
    views = []
    for down, across, sign in (1, 0, 1), (2, 0, -1), (2, 1, -1):
        signs = sign * direction[down, nearest[down]], direction[across, nearest[across]]
        flips = [i for i in (0, 1) if signs[i] < 0]
        views.append(_view(geometry, nearest[down], nearest[across], flips))
    return views


def _shades(image: io.Image) -> io.Image:
    """The first channel, grey, from 0 to 1."""
    values = grey(as_images(image, "an image")[0], "an image")[0][0]
    known = values[values.isfinite()]
    low, high = np.quantile(known[:: len(known) // 200_000 | 1].cpu().numpy(), [0.002, 0.998])
    low, high = (low, high) if low < high else (float(known.min()), float(known.max()))
    return io.Image(((values - low) / (high - low or 1)).nan_to_num().clamp(0, 1), image.geometry)


def _draw_grid(axes: Any, view: View, grid: Tensor, geometry: io.Geometry, scale: float) -> None:
    """Lines that were straight in the moving image's space."""
    step = scale * max(geometry.spacing * geometry.shape) / 24
    for d in view.axes:
        lines = view.cut(grid[..., d]) * (geometry.spacing[d] / step)
        levels = np.arange(math.floor(lines.min()), lines.max()) + 0.5
        if len(levels) > 1:
            axes.contour(lines, levels, colors="gold", linewidths=0.7, linestyles="solid")


def _draw_losses(figure: Any, history: list[Level]) -> None:
    """Each level has a loss of its own, and so a scale of its own."""
    history = [level for level in history if len(level.losses) > 1] or history
    row = figure.subplots(1, len(history), squeeze=False)[0]
    for axes, level in zip(row, history, strict=True):
        axes.plot(level.losses, marker=".", markersize=3)
        axes.set_title(f"{level.model}\n{' x '.join(map(str, level.shape[::-1]))}", fontsize=9)
        axes.tick_params(labelsize=7)
        axes.ticklabel_format(useOffset=False)
        axes.locator_params(nbins=3)
        axes.locator_params("x", integer=True)
    row[0].set(xlabel="Step", ylabel="Loss")


def _matched(source: io.Image, target: Tensor, warped: Tensor) -> io.Image:
    """With the target's mean and contrast where they overlap, so that equal tissue is grey."""
    a, b = target[warped.isfinite()], warped[warped.isfinite()]
    if len(b) < 2 or not b.std() > 0:
        return source
    return io.Image((source.data - b.mean()) * (a.std() / b.std()) + a.mean(), source.geometry)


def write_report(path: Path, fixed: io.Image, moving: io.Image, result: Registration) -> None:
    """The verdict, overlays at each stage, the deformed grid, the Jacobian and the losses."""
    geometry, transform = lifted(fixed.geometry, result.transform.ndim), result.transform
    target, source = _shades(fixed).data.reshape(geometry.shape), _shades(moving)
    source = _matched(source, target, io.resample(source, geometry, transform, fill=math.nan).data)
    steps = None, io.Transform(transform.matrix), transform
    stages = [io.resample(source, geometry, step).data for step in steps]
    grid = transform.grid(geometry, geometry)
    volume = fields.jacobian_determinant(grid - identity_grid(list(geometry.shape)))
    volume *= np.sign(np.linalg.det(transform.matrix))  # A mirror is no fold.
    scale = abs(np.linalg.det(transform.matrix)) ** (1 / sum(n > 1 for n in geometry.shape))
    views = _views(geometry)

    heights = [3.4 * min(max(view.height, 0.3), 1.6) for view in views]
    figure = require("matplotlib.figure").Figure((18, sum(heights) + 3.2), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=[sum(heights) + 1.2, 2])
    rows = top.subplots(len(views), 5, squeeze=False, height_ratios=heights)
    spread = max(float(np.abs(np.log(view.cut(volume).clip(0.25, 4))).max()) for view in views)
    limit = math.exp(max(spread, 0.1))
    norm = require("matplotlib.colors").LogNorm(1 / limit, limit)
    palette = require("matplotlib").colormaps["RdBu_r"].with_extremes(bad="lime")
    for row, view in zip(rows, views, strict=True):
        for axes, image in zip(row, stages, strict=False):
            colours = np.stack([view.cut(v) for v in (target, image, target)], -1)
            axes.imshow(colours.clip(0, 1), aspect=view.aspect)
        row[3].imshow(view.cut(stages[-1]), "gray", vmin=0, vmax=1.4, aspect=view.aspect)
        _draw_grid(row[3], view, grid, geometry, scale)
        shown = row[4].imshow(view.cut(volume), palette, norm, aspect=view.aspect)
        for axes in row:
            axes.set(xticks=[], yticks=[])
    for axes, title in zip(rows[0], _TITLES, strict=True):
        axes.set_title(title)
    ticks = [1 / limit, 1, limit]
    top.colorbar(shown, ax=rows[:, 4], ticks=ticks, format="%.2f", shrink=0.8).minorticks_off()
    doubtful = result.quality is not None and result.quality.doubtful
    top.suptitle(str(result.quality), color="red" if doubtful else "black")
    top.supxlabel("Fixed in magenta, moving in green: grey where they agree.", fontsize=10)
    _draw_losses(bottom, result.history)
    figure.savefig(path, dpi=100)
