"""One whole registration: the inputs, the start, and each stage from coarse to fine."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from interpol import fields, io
from interpol.api import identity_grid
from interpol.io._files import require
from interpol.io._image import Array, as_tensor, lifted
from interpol.io._transform import physical_field
from interpol.registration import _inputs, _start
from interpol.registration._deformable import Deformation
from interpol.registration._landmarks import Guide
from interpol.registration._levels import Deformer
from interpol.registration._linear import LINEAR, fit_linear
from interpol.registration._optimiser import Stage
from interpol.registration._pyramid import Pyramid, Pyramids, voxel_sizes
from interpol.registration._quality import assess
from interpol.registration._result import Level, Quality, Registration, is_plain

# Before another stage, a linear one needs no level with more voxels than this.
_ENOUGH_VOXELS = 50_000


class Plan(NamedTuple):
    """The options of `register`."""

    stages: list[Stage]
    fixed_mask: Any = None
    moving_mask: Any = None
    fixed_points: Any = None
    moving_points: Any = None
    points_weight: float = 1.0
    start: str | io.Transform = "auto"
    mirror: bool = False
    smoothness: float = 1.0
    control_spacing: float | None = None
    shrink: float = 1.0
    levels: int | None = None
    progress: bool = False
    follows: bool = False  # The start is right but for a small turn and any shift, as in a series.


@contextlib.contextmanager
def _repeatable(device: torch.device) -> Iterator[None]:
    """Gradients on, autocast off, and no atomic sums, whatever the caller has set."""
    atomic = device.type != "cpu" and not torch.are_deterministic_algorithms_enabled()
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
    ):
        if atomic:
            torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            yield
        finally:
            if atomic:
                torch.use_deterministic_algorithms(False)


def _landmarks(plan: Plan, spaces: list[io.Geometry], plain: bool) -> list[Array]:
    """The physical points of each image, or none."""
    given, ndim = [plan.fixed_points, plan.moving_points], spaces[0].ndim
    if given[0] is None and given[1] is None:
        return []
    points = [as_tensor(p).detach().cpu().double().numpy() for p in given if p is not None]
    shapes = [p.shape for p in points]
    if shapes != [(*shapes[0][:1], ndim)] * 2 or not points[0].size:
        raise ValueError(
            f"register: fixed_points and moving_points must both be (P, {ndim}), got {shapes}"
        )
    if not np.isfinite(points).all():
        raise ValueError("register: fixed_points and moving_points must be finite")
    points = [s.to_physical(p) if plain else p for s, p in zip(spaces, points, strict=True)]
    for name, space, own in zip(("fixed", "moving"), spaces, points, strict=True):
        voxels = space.to_voxels(own)
        if not ((voxels > -1) & (voxels < space.shape)).all(1).any():
            units = "indices, in the order of the array's axes" if plain else "LPS mm, x first"
            raise ValueError(f"register: all {name}_points lie outside the image. They are {units}")
    return points


class _Fit(NamedTuple):
    matrix: Array
    mirrored: Array | None  # A mirror that would have been clearly better.
    deformation: Deformation | None = None
    displacement: Tensor | None = None


def _levels(images: Pyramids, plan: Plan, searches: bool) -> list[list[float]]:
    """The levels of each stage. Linear ones skip those that the start has made needless."""
    stages, linear = plan.stages, images.sizes
    if searches or plan.follows:
        linear = linear[len(images.coarse) - 1 :]
    if plan.follows:
        linear = [*linear[:-1:2], linear[-1]]
    small = [size for size in linear if images.voxels(size) <= _ENOUGH_VOXELS] or linear[:1]
    return [small] * (len(stages) - 1) + [linear if stages[-1].model in LINEAR else images.sizes]


def _fit(images: Pyramids, plan: Plan, start: str | Array, history: list[Level]) -> _Fit:
    linear = [stage.model for stage in plan.stages if stage.model in LINEAR]
    general = max(linear, key=[*LINEAR].index, default="affine")
    searches = isinstance(start, str) and start == "auto" and bool(linear) and not images.guide
    levels = _levels(images, plan, searches)
    with contextlib.ExitStack() as stack:
        bar: Any = None
        if plan.progress:
            total, layout = sum(map(len, levels)), "{l_bar}{bar}| {elapsed}{postfix}"
            bar = stack.enter_context(require("tqdm").tqdm(total=total, bar_format=layout))

        def report(loss: float) -> None:
            if bar is not None:
                bar.set_postfix(loss=f"{loss:.4f}")

        def each(stage: Stage, sizes: list[float]) -> Iterator[float]:
            for size in sizes:
                if bar is not None:
                    bar.set_description(f"{stage.model}, voxels of {size:.3g}")
                yield size
                if bar is not None:
                    bar.update()

        mirrored = None
        if not isinstance(start, str):
            matrix = _start.nearby_start(images, start) if plan.follows else start
        elif searches:
            trials = _start.Trials(images, plan.stages[0]._replace(model=general, report=report))
            best, mirrored = trials.best(plan.mirror)
            matrix = best.matrix
            history += best.history
        elif start == "auto" and images.guide:
            matrix = images.guide.start(general, plan.mirror)
        else:
            matrix = _start.plain_start(images, start)

        def improve(matrix: Array, stage: Stage, size: float) -> Array:
            matrix, level = fit_linear(images, size, matrix, stage._replace(report=report))
            history.append(level)
            return matrix

        for stage, sizes in zip(plan.stages[: len(linear)], levels, strict=False):
            for size in each(stage, sizes):
                matrix = improve(matrix, stage, size)
        if len(linear) == len(plan.stages):
            return _Fit(matrix, mirrored)
        stage = plan.stages[-1]._replace(report=report)
        deformer = Deformer(images, stage, plan.control_spacing, plan.smoothness)
        for size in each(stage, levels[-1]):
            # As long as no deformation holds up, the matrix is what there is to improve.
            if linear and size < levels[-2][-1] and not deformer.supported:
                matrix = improve(matrix, plan.stages[-2], size)
            history += deformer.step(size, matrix)
        return _Fit(matrix, mirrored, *deformer.finish(matrix))


def _in_space(displacement: Tensor, geometry: io.Geometry) -> Tensor:
    """A single slice gets back its third axis, along which nothing moves."""
    if displacement.shape[-1] == geometry.ndim:
        return displacement
    parts = list(displacement.unbind(-1))
    parts.insert(geometry.shape.index(1), torch.zeros_like(parts[0]))
    return torch.stack(parts, -1).reshape(*geometry.shape, -1)


def _displacement(transform: io.Transform, geometry: io.Geometry, device: torch.device) -> Tensor:
    grid = transform.grid(geometry, geometry, device=device)
    return grid - identity_grid(list(geometry.shape), grid.dtype, device)


def align(fixed: Any, moving: Any, plan: Plan, notices: list[str]) -> tuple[Registration, Quality]:
    """What the user should hear of the inputs is added to `notices`."""
    given = _inputs.as_images(fixed, "fixed", notices), _inputs.as_images(moving, "moving", notices)
    device, other = (images[0].data.device for images in given)
    if device != other:
        raise ValueError(f"register: fixed is on {device} and moving is on {other}")
    ndim = max(images[0].geometry.ndim for images in given)
    spaces = [lifted(images[0].geometry, ndim) for images in given]
    with _repeatable(device):
        target = _inputs.scan(given[0], plan.fixed_mask, "fixed", notices)
        source = _inputs.scan(given[1], plan.moving_mask, "moving", notices)
        points, start, earlier = _landmarks(plan, spaces, is_plain(fixed, moving)), plan.start, None
        if isinstance(start, io.Transform):
            start._check(spaces[0])
            start._inverse_matrix()
            if start.fields:  # What is left to do is to align the warped image.
                earlier, start = start, "identity"
                source = _inputs.resampled(source, spaces[0], earlier)
                points[1:] = map(earlier.to_fixed, points[1:])
        target, source, frames = _inputs.in_frames(target, source, ndim)
        # Only the squared error compares the intensities themselves.
        shared = any(stage.loss == "mse" for stage in plan.stages)
        pairs = (target, source), (source, target)
        target, source = (_inputs.normalised(*scans[: 1 + shared]) for scans in pairs)
        guide = Guide(*frames.flattened(*points), plan.points_weight) if points else None
        sizes = voxel_sizes(target, plan.shrink, plan.levels)
        images, history = Pyramids(Pyramid(target), Pyramid(source), sizes, guide), list[Level]()
        first = start if isinstance(start, str) else frames.inward(start.matrix)
        matrix, mirrored, deformation, field = _fit(images, plan, first, history)

        whole, geometry = frames.outward(matrix), spaces[0]
        field = None if field is None else _in_space(field, geometry)
        if earlier is not None:
            inner = _displacement(io.Transform(whole), geometry, device)
            outer = _displacement(io.Transform(None, *earlier.fields), geometry, device)
            field = fields.compose(outer, inner if field is None else fields.compose(inner, field))
            whole = earlier.matrix
        volumes = torch.ones(()) if field is None else fields.jacobian_determinant(field)
        quality = assess(images, matrix, deformation, volumes * abs(np.linalg.det(whole)), mirrored)
        parts = [] if field is None else [physical_field(field, geometry)]
    result = Registration(io.Transform(whole, *parts), fixed, moving, history)
    result.quality = quality
    return result, quality
