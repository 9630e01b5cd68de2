"""The whole registration: checks, the start, and each stage from coarse to fine."""

import contextlib
import functools
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interpol import fields, io
from interpol.io._files import require
from interpol.io._image import Array, lifted
from interpol.io._transform import physical_field
from interpol.registration import _inputs, _pyramid, _stages, _start
from interpol.registration._inputs import Scan
from interpol.registration._pyramid import Pair
from interpol.registration._result import Level, Registration
from interpol.registration._stages import DEFORMABLE, LINEAR, LOSSES, LossFunction

# Before a deformable stage, a linear one needs no level with more voxels than this.
_ENOUGH_VOXELS = 50_000
_FEW_VOXELS = 2000


def _check(models: list[str], loss: Any, start: Any, smoothness: float, **least: Any) -> None:
    known = [*LINEAR, *DEFORMABLE]
    if not models or models[-1] not in known or any(m not in LINEAR for m in models[:-1]):
        raise ValueError(
            f"register: model must be one of {known}, or a list of them in which only the last "
            f"is deformable, got {models}"
        )
    if not callable(loss) and loss not in LOSSES:
        raise ValueError(f"register: loss must be one of {LOSSES} or a function, got {loss!r}")
    if isinstance(start, io.Transform):
        if start.fields:
            raise ValueError("register: a transform to start from must be linear")
    elif not isinstance(start, str) or start not in _start.STARTS:
        raise ValueError(
            f"register: start must be one of {_start.STARTS} or a Transform, got {start!r}"
        )
    if not 0 <= smoothness < math.inf:
        raise ValueError(f"register: smoothness must be 0 or more, got {smoothness}")
    for name, value in least.items():
        if value is not None and not 1 <= value < math.inf:
            raise ValueError(f"register: {name} must be 1 or more, got {value}")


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


class _Run:
    """The images, the options, and what has been fitted so far."""

    def __init__(
        self, fixed: Scan, moving: Scan, loss: str | LossFunction, iterations: int | None
    ) -> None:
        self.fixed, self.moving = _pyramid.filled(fixed), _pyramid.filled(moving)
        self.loss, self.given_iterations = loss, iterations
        self.reduced = functools.cache(self._reduced)
        self.history: list[Level] = []
        self.bar: Any = None

    def _reduced(self, moving: bool, size: float) -> Scan:
        return _pyramid.reduced(self.moving if moving else self.fixed, size)

    def pair(self, size: float, matrix: Array) -> Pair:
        """Both images equally sharp, also where the matrix changes the scale."""
        scale = math.log2(abs(np.linalg.det(matrix))) / (len(matrix) - 1)
        moving = self.reduced(True, size * 2 ** (round(2 * scale) / 2))
        return Pair(self.reduced(False, size), moving, size)

    def iterations(self, pair: Pair) -> int:
        """A large level starts close to its answer, and each of its steps is dear."""
        return self.given_iterations or (20 if pair.fixed.values.numel() > 1 << 18 else 60)

    def report(self, loss: float) -> None:
        if self.bar is not None:
            self.bar.set_postfix(loss=f"{loss:.4f}", refresh=False)
            self.bar.update(0)

    @contextlib.contextmanager
    def level(self, model: str, size: float, matrix: Array) -> Iterator[Pair]:
        pair = self.pair(size, matrix)
        if self.bar is not None:
            self.bar.set_description(f"{model} {'x'.join(map(str, pair.fixed.geometry.shape))}")
        yield pair
        if self.bar is not None:
            self.bar.update()

    def _fit(self, model: str, pair: Pair, matrix: Array) -> tuple[Array, Level]:
        options = model, self.loss, self.iterations(pair), self.report
        matrix, losses = _stages.fit_linear(pair, matrix, *options)
        return matrix, Level(model, pair.fixed.geometry.shape, losses)

    def _trial(
        self, matrix: Array, steps: list[tuple[str, float]]
    ) -> tuple[float, Array, list[Level]]:
        history = []
        for model, size in steps:
            pair = self.pair(size, matrix)
            if float(_stages.linear_overlap(pair, matrix).sum()) < 1:
                return 0.0, matrix, []
            matrix, level = self._fit(model, pair, matrix)
            history.append(level)
        return _stages.agreement(self.pair(steps[-1][1], matrix), matrix), matrix, history

    def plain_start(self, start: str, size: float) -> Array:
        identity = np.eye(self.fixed.geometry.ndim + 1)
        centred, pair = _start.centred(self.fixed, self.moving)[0], self.pair(size, identity)
        if start == "auto":
            return max(identity, centred, key=lambda matrix: _stages.agreement(pair, matrix))
        return identity if start == "identity" else centred

    def best_start(self, sizes: list[float], scales: bool) -> Array:
        """Fits several starts over these coarse levels, and takes the one that agrees best."""
        identity = np.eye(self.fixed.geometry.ndim + 1)
        centred, scaled = _start.centred(self.fixed, self.moving)
        steps = [("rigid", sizes[0])] + [("affine" if scales else "rigid", s) for s in sizes]
        trials = [(identity, steps), (centred, steps)]
        if scales and not 0.8 < scaled[0, 0] < 1.25:
            trials.append((scaled, steps))
        found = _start.search(self.pair(sizes[-1], identity), scales, 2)
        best, score = centred, 0.0
        for trial in trials + [(matrix, steps[-1:]) for matrix in found]:
            agreement, matrix, history = self._trial(*trial)
            # The plainer start wins unless another is clearly better.
            if agreement > 1.05 * score:
                best, score, self.history = matrix, agreement, history
        return best

    def linear(self, model: str, sizes: list[float], matrix: Array) -> Array:
        for size in sizes:
            with self.level(model, size, matrix) as pair:
                matrix, level = self._fit(model, pair, matrix)
            self.history.append(level)
        return matrix

    def deformable(
        self, model: str, sizes: list[float], matrix: Array, spacing: float, smoothness: float
    ) -> Tensor:
        found = None
        for size in sizes:
            with self.level(model, size, matrix) as pair:
                options = model, self.loss, spacing, smoothness, self.iterations(pair), self.report
                found, losses = _stages.fit_deformable(pair, matrix, found, *options)
            self.history.append(Level(model, pair.fixed.geometry.shape, losses))
        assert found is not None
        return _stages.dense(found, self.fixed.geometry)


def _coarse(fixed: Scan, sizes: list[float]) -> list[float]:
    """The levels up to the first with enough detail to tell a true match from a false one."""
    counts = [_pyramid.voxels_at(fixed.geometry, size) for size in sizes]
    return sizes[: 1 + sum(count < _FEW_VOXELS for count in counts)]


def _plan(
    fixed: Scan, models: list[str], sizes: list[float], done: int
) -> list[tuple[str, list[float]]]:
    """The levels of each stage. Linear ones skip those that the start has `done`."""
    linear = sizes[done:]
    small = [size for size in linear if _pyramid.voxels_at(fixed.geometry, size) <= _ENOUGH_VOXELS]
    last = models[-1], linear if models[-1] in LINEAR else sizes
    return [*((model, small or linear[:1]) for model in models[:-1]), last]


def _as_field(displacement: Tensor, geometry: io.Geometry) -> io.Image:
    """In physical units. A single slice gets back its third axis, along which nothing moves."""
    if folds := int((fields.jacobian_determinant(displacement) <= 0).sum()):
        warnings.warn(f"the field folds at {folds} voxels; more smoothness helps", stacklevel=3)
    if displacement.shape[-1] < geometry.ndim:
        parts = list(displacement.unbind(-1))
        parts.insert(geometry.shape.index(1), torch.zeros_like(parts[0]))
        displacement = torch.stack(parts, -1).reshape(*geometry.shape, -1)
    return physical_field(displacement, geometry)


def register(
    fixed: Any,
    moving: Any,
    *,
    model: str | Sequence[str] = ("affine", "diffeomorphic"),
    loss: str | LossFunction = "lcc",
    fixed_mask: Any = None,
    moving_mask: Any = None,
    start: str | io.Transform = "auto",
    smoothness: float = 1.0,
    control_spacing: float = 3.0,
    shrink: float = 1.0,
    levels: int | None = None,
    iterations: int | None = None,
    progress: bool = False,
) -> Registration:
    """Finds the transform that makes ``moving`` look like ``fixed``.

    Args:
        fixed, moving: 2-d or 3-d arrays, tensors or `interpol.io.Image`. Colour is made grey.
            NaN voxels are masked, with a warning.
        model: ``rigid``, ``affine``, ``bspline`` or ``diffeomorphic``, or a list of stages of
            which only the last may be deformable.
        loss: ``lcc`` (local correlation), ``mse``, ``mi`` (mutual information), or a function
            ``loss(warped, fixed, mask)`` of images ``(1, 1, *shape)`` scaled to about 0 to 1.
        fixed_mask, moving_mask: only voxels where these are positive count.
        start: ``mass`` matches the centres of mass, and ``identity`` trusts the geometries.
            ``auto`` tries both, and a search over shifts and turns, at low resolution. Or a
            linear `interpol.io.Transform`.
        smoothness: multiplies the penalty on a rough deformation.
        control_spacing: the distance between control points, in the finest level's voxels.
        shrink: how much coarser than ``fixed`` the finest level is.
        levels: the number of resolutions. By default it follows from the size.
        iterations: the most steps at each level.
        progress: whether to show a progress bar, which needs tqdm.
    """
    models = [model] if isinstance(model, str) else list(model)
    least = {"control_spacing": control_spacing, "shrink": shrink, "iterations": iterations}
    _check(models, loss, start, smoothness, levels=levels, **least)
    images = _inputs.as_image(fixed, "fixed"), _inputs.as_image(moving, "moving")
    devices = [image.data.device for image in images]
    if devices[0] != devices[1]:
        raise ValueError(f"register: fixed is on {devices[0]} and moving is on {devices[1]}")
    with _repeatable(devices[0]), contextlib.ExitStack() as stack:
        *scans, frames = _inputs.in_frames(
            _inputs.scan(images[0], fixed_mask, "fixed"),
            _inputs.scan(images[1], moving_mask, "moving"),
        )
        # Only the squared error compares the intensities themselves.
        ranges = [_inputs.intensity_range(*(scans if loss == "mse" else [s])) for s in scans]
        target, source = (_inputs.normalised(s, *r) for s, r in zip(scans, ranges, strict=True))
        run = _Run(target, source, loss, iterations)

        sizes = _pyramid.voxel_sizes(target, shrink, levels)
        coarse = _coarse(target, sizes)
        searches = start == "auto" and models[0] in LINEAR
        plan = _plan(target, models, sizes, len(coarse) - 1 if searches else 0)
        if progress:
            total, layout = sum(len(s) for _, s in plan), "{l_bar}{bar}| {elapsed}{postfix}"
            bar = require("tqdm").tqdm(total=total, bar_format=layout, miniters=0)
            run.bar = stack.enter_context(bar)

        geometry = lifted(images[0].geometry, len(frames.fixed) - 1)
        if isinstance(start, io.Transform):
            start._check(geometry)
            start._inverse_matrix()
            matrix = frames.inward(start.matrix)
        elif searches:
            matrix = run.best_start(coarse, "affine" in models)
        else:
            matrix = run.plain_start(start, coarse[-1])
        field = []
        for name, own in plan:
            if name in LINEAR:
                matrix = run.linear(name, own, matrix)
            else:
                displacement = run.deformable(name, own, matrix, control_spacing, smoothness)
                field.append(_as_field(displacement, geometry))
    return Registration(io.Transform(frames.outward(matrix), *field), fixed, moving, run.history)
