"""Lets the images decide how much deformation they support, level by level.

A coarse level blurs two contrasts into different shapes, and a fit explains that by deformation.
So each level's step must hold up on levels that it was not fitted to.
"""

import functools
import itertools
import statistics
from typing import Any

import torch
from torch import Tensor

from interpol.io._image import Array
from interpol.io._resampling import blur
from interpol.registration import _compare
from interpol.registration._deformable import Deformation, fit_deformable, pull
from interpol.registration._optimiser import Stage
from interpol.registration._pyramid import Pair, Pyramids
from interpol.registration._result import Level

# The stiffness at the finest level but one, and the most at any.
_SECOND_FINEST, _STIFFEST = 1.6, 200.0
# Under this agreement, the stiffness grows with its inverse cube.
_WEAK = 0.5
# A step that raises the agreement by this much is followed by one that is so many times softer.
_WORTHWHILE, _SOFTER = 0.07, 8
# Above this agreement, images have little noise. A fit of the finest level that then makes up this
# share of what they lack is more than blur could explain.
_CLEAN, _DECISIVE = 0.9, 1 / 3
# A rise in the local agreement between these is less and less likely to be noise.
_LOCAL_RISE = 0.05, 0.15


class _Judge:
    """Compares a step with what came before it, on one level."""

    def __init__(self, pair: Pair, matrix: Array, old: Deformation | None) -> None:
        self.pair, self.matrix = pair, matrix
        self.gauge = _compare.Gauge(pair, warp := pull(old, pair, matrix))
        self.old = self.new = self.gauge.warped(warp)
        self.before = self.after = self.gauge(self.old)

    def rise(self, new: Deformation) -> float:
        self.new = self.gauge.warped(pull(new, self.pair, self.matrix))
        self.after = self.gauge(self.new)
        return self.after - self.before

    def lowers(self, loss: str | _compare.LossFunction) -> bool:
        compare = _compare.bound_loss(loss, self.pair, self.gauge.weight)
        return bool(compare(self.new[0]) < compare(self.old[0]))

    def support(self) -> Tensor:
        """From 0 to 1: where the step clearly helped."""
        squared = self.gauge.windows.squared
        rise = (squared(self.new) - squared(self.old))[0].mean(0)
        rise = blur(rise, [2.5] * rise.dim())
        low, high = _LOCAL_RISE
        return ((rise - low) / (high - low)).clamp(0, 1)


def _least_volumes(displacement: Tensor) -> Tensor:
    """The least Jacobian determinant at the corners of each cell, in 2-d or 3-d.

    Central differences would miss a fold between two voxels.
    """
    planes, ndim = displacement.movedim(-1, 0).contiguous(), displacement.shape[-1]
    edges = [planes.diff(dim=d + 1) for d in range(ndim)]
    for d, edge in enumerate(edges):
        edge[d] += 1

    def volume(corner: tuple[Any, ...]) -> Tensor:
        a, b, *c = (
            e[(..., *corner[:d], slice(None), *corner[d + 1 :])] for d, e in enumerate(edges)
        )
        if not c:
            return a[0] * b[1] - a[1] * b[0]
        terms = ((a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2]) * c[0][i] for i in range(3))
        return functools.reduce(torch.add, terms)

    corners = itertools.product((slice(-1), slice(1, None)), repeat=ndim)
    return functools.reduce(torch.minimum, map(volume, corners))


class Deformer:
    """Builds up a deformation from coarse to fine."""

    def __init__(
        self, images: Pyramids, stage: Stage, spacing: float | None, smoothness: float
    ) -> None:
        self.images, self.stage, self.spacing, self.smoothness = images, stage, spacing, smoothness
        self.found: Deformation | None = None
        #: Whether any step has held up as a whole.
        self.supported = False
        self._soft_paid = False

    def _stiffness(self, coarseness: int, agreement: float) -> float:
        # The penalty is the same in millimetres at every level: few voxels support little.
        plain = max(_SECOND_FINEST * 4.0 ** (coarseness - 1), 1)
        weakness = max(_WEAK / max(agreement, 0.01), 1) ** 3 if self.stage.blind else 1
        return self.smoothness * min(plain * weakness, _STIFFEST)

    def step(self, size: float, matrix: Array) -> list[Level]:
        """Fits one level: stiffly, and again more softly if that has paid.

        If the soft fit pays as well, the next level goes straight to its own.
        """
        sizes, pair = self.images.sizes, self.images.pair(size, matrix)
        finer, levels = sizes[sizes.index(size) + 1 :], list[Level]()
        # No finer level can tell whether the finest takes blur or noise for deformation. So if no
        # step has held up, it only refines the places that did, and the level before judges it.
        unproven = not finer and not self.supported and len(sizes) > 1
        alone = _Judge(pair, matrix, self.found) if unproven else None
        clean = alone is not None and alone.before > _CLEAN
        if unproven and self.found is None and self.stage.blind and not (pair.guide or clean):
            return levels
        others = finer[:2] or [sizes[-1 - unproven]]
        judges = [_Judge(self.images.pair(s, matrix), matrix, self.found) for s in others]
        own = alone or judges[-1]
        first = self._stiffness(len(finer), own.before)
        for stiffness in (first, first / _SOFTER)[self._soft_paid :]:
            # Control points need only be as close as the stiffness lets the field bend.
            spacing = self.spacing or min(max(2.5 * stiffness**0.25, 1.5), 3.0)
            start = Deformation.zero(self.stage.model, pair, spacing)
            start = start if self.found is None else self.found.like(start)
            new, losses = fit_deformable(pair, matrix, start, self.stage, stiffness)
            levels.append(Level(self.stage.model, pair.fixed.geometry.shape, losses))

            before = statistics.fmean(judge.before for judge in judges)
            rise = statistics.fmean(judge.rise(new) for judge in judges) * (not unproven)
            if pair.guide is not None:
                rise += float(start.misfit(pair, matrix) - new.misfit(pair, matrix))
            # The first step must gain a hundredth of the agreement, or a seventh of what it lacks.
            margin = 0 if self.supported else min(before / 100, (1 - before) / 7)
            holds = rise > margin or (clean and own.rise(new) > _DECISIVE * (1 - own.before))
            if holds or (not self.stage.blind and judges[-1].lowers(self.stage.loss)):
                self.found, self.supported = new, True
            elif (support := judges[-1].support()).any():
                self.found = start.towards(new.weight, start.on_lattice(support))
            self._soft_paid = stiffness < first and rise > _WORTHWHILE
            # Where the agreement stays weak, a rise on the level that was fitted is mostly noise.
            if rise < _WORTHWHILE or (not finer and before + rise < _WEAK):
                break
            for judge in judges:
                judge.old, judge.before = judge.new, judge.after
        return levels

    def finish(self, matrix: Array) -> tuple[Deformation | None, Tensor]:
        """The deformation, if there is any, and its displacement on the fixed image's voxels.

        It must beat the matrix alone. A flow is smoothed wherever it comes close to folding.
        """
        found, (values, _, geometry) = self.found, self.images.fixed.full
        if found is not None and self.stage.blind and self.images.guide is None:
            judge = _Judge(self.images.pair(self.images.sizes[-1], matrix), matrix, None)
            found = found if judge.rise(found) > 0 else None
        if found is None:
            return None, values.new_zeros(*geometry.shape, geometry.ndim)
        for sigma in torch.linspace(0.7, 6, 24).tolist():
            displacement = found.dense(geometry)
            flows = self.stage.model == "diffeomorphic"
            if not flows or (volumes := _least_volumes(displacement)).min() > 0.01:
                return found, displacement
            sigmas = [sigma] * geometry.ndim
            near = blur(found.on_lattice((volumes < 0.04).float()), sigmas)
            smooth = blur(found.weight.movedim(-1, 0), sigmas).movedim(0, -1)
            share = (near * (3 * sigma * found.model.spacing[0]) ** geometry.ndim).clamp(max=1)
            found = found.towards(smooth, share)
        return found, found.dense(geometry)
