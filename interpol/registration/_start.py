"""Where a registration starts."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from interpol._warping import affine_pull
from interpol.io._image import Array
from interpol.io._resampling import blur
from interpol.registration import _compare
from interpol.registration._inputs import Scan
from interpol.registration._linear import fit_linear, score
from interpol.registration._optimiser import Stage
from interpol.registration._pyramid import Pair, Pyramids
from interpol.registration._result import Level

STARTS = ("auto", "mass", "identity")

# In voxels of the padded canvas.
_LARGEST_SEARCH = 1 << 21
# How much better a start must fit to replace a plainer one: any start, and a far turn or a mirror.
_BETTER, _CLEARLY_BETTER = 1.05, 1.15


def _moments(scan: Scan) -> tuple[Array, float]:
    """The centre and the radius of what stands out from the background."""
    values, geometry = scan.values, scan.geometry
    # The border tells a bright background from a dark one.
    faces = [values.select(d, i).flatten(1) for d in range(1, values.dim()) for i in (0, -1)]
    background = torch.cat(faces, 1).median(1).values
    mass = (values.movedim(0, -1) - background).abs().sum(-1)
    mass = (mass if scan.mask is None else mass * scan.mask).double() + 1e-12
    centre, square = np.zeros(geometry.ndim), 0.0
    for d, n in enumerate(geometry.shape):
        profile = (mass.movedim(d, 0).reshape(n, -1).sum(1) / mass.sum()).cpu().numpy()
        centre[d] = profile @ np.arange(n)
        square += profile @ (np.arange(n) - centre[d]) ** 2 * geometry.spacing[d] ** 2
    return geometry.to_physical(centre), float(np.sqrt(square))


def _about(linear: Array, source: Array, target: Array) -> Array:
    matrix = np.eye(len(linear) + 1)
    matrix[:-1] = np.column_stack([linear, target - linear @ source])
    return matrix


def _turns(ndim: int, degrees: range | list[int]) -> list[Array]:
    turns: list[Array] = []
    for (i, j), angle in itertools.product(itertools.combinations(range(ndim), 2), degrees):
        turn, cos, sin = np.eye(ndim), math.cos(math.radians(angle)), math.sin(math.radians(angle))
        turn[np.ix_([i, j], [i, j])] = [[cos, -sin], [sin, cos]]
        turns.append(turn)
    return turns


def _linear_maps(ndim: int, model: str) -> tuple[list[Array], list[Array], list[Array]]:
    """Near maps, far turns and mirrors. Turns and sizes are so close that a fit bridges them."""
    identity, flip = np.eye(ndim), np.diag([-1.0, 1, 1][:ndim])
    if model == "translation":
        return [identity], [], []
    sizes = [1.0] if model == "rigid" else [1.0, 0.8, 1.25]
    if ndim == 2:
        near, far = _turns(2, range(-45, 46, 15)), _turns(2, range(60, 301, 15))
        kinds = near, far, [turn @ flip for turn in near + far]
        near, far, mirrors = ([size * turn for size in sizes for turn in kind] for kind in kinds)
        return near, far, mirrors
    signs = itertools.product((1, -1), repeat=3)
    orders = itertools.product(itertools.permutations(identity), signs)
    axial = [np.array(rows) * sign for rows, sign in orders][1:]
    far = [turn for turn in axial if np.linalg.det(turn) > 0]
    near = [size * identity for size in sizes] + _turns(3, [20, -20, 40, -40])
    return near, far, [turn @ flip for turn in [identity, *far]]


def _texture(scan: Scan) -> Tensor:
    """The detail, at an even contrast, so that one strong edge does not outweigh the rest."""
    sigmas = [2.0] * scan.geometry.ndim
    detail = scan.values - blur(scan.values, sigmas)
    detail = detail / (blur(detail.square(), sigmas) + 1e-3).sqrt()
    return detail if scan.mask is None else detail * scan.mask


def _search(pair: Pair, maps: list[Array]) -> list[tuple[float, Array]]:
    """Each linear map with its best whole shift, and a score, from the best down.

    It finds a part within a whole, and offsets that are too large for a fit to feel.
    """
    fixed, moving = pair.fixed.geometry, pair.moving.geometry
    axes, to_moving = fixed.matrix[:-1, :-1], np.linalg.inv(moving.matrix)
    centre = moving.to_physical(np.subtract(moving.shape, 1) / 2)
    target, source, spectra, found = _texture(pair.fixed), _texture(pair.moving), {}, []
    for linear in maps:
        # A canvas with the fixed image's axes, centred on the moving image.
        extents = np.linalg.solve(linear @ axes, moving.matrix[:-1, :-1]) * moving.shape
        shape = np.ceil(np.linalg.norm(extents, axis=1)).astype(int)
        padded = tuple(8 * math.ceil(n / 8) for n in shape + fixed.shape)
        if math.prod(padded) > _LARGEST_SEARCH:
            continue
        if padded not in spectra:
            spectra[padded] = torch.fft.rfftn(target, padded).conj().resolve_conj()
        matrix = _about(linear, fixed.origin + axes @ (shape - 1) / 2, centre)
        rows = source.new_tensor(to_moving @ matrix @ fixed.matrix)
        canvas = affine_pull(source, rows, shape.tolist(), 1, "zero", True)
        scores = torch.fft.irfftn(torch.fft.rfftn(canvas, padded) * spectra[padded], padded)
        # The contrast may be inverted.
        highest, index = scores.abs().sum(0).flatten().max(0)
        peak = np.array(np.unravel_index(int(index), padded))
        matrix[:-1, -1] += linear @ axes @ np.where(peak < shape, peak, peak - padded)
        found.append((float(highest / canvas.norm().clamp(min=1e-6)), matrix))
    return sorted(found, key=lambda entry: -entry[0])


def plain_start(images: Pyramids, start: str) -> Array:
    """The identity or the centres of mass; for `auto`, whichever agrees better, unfitted."""
    identity = np.eye(images.fixed.full.geometry.ndim + 1)
    if start == "identity":
        return identity
    pair = images.pair(images.coarse[-1], identity)
    centred = _about(identity[1:, 1:], _moments(pair.fixed)[0], _moments(pair.moving)[0])
    starts = [centred] if start == "mass" else [identity, centred]
    return max(starts, key=lambda matrix: score(images, matrix)[0])


def nearby_start(images: Pyramids, matrix: Array) -> Array:
    """The matrix, or the same with a distant shift that agrees better."""
    pair = images.pair(images.coarse[-1], matrix)
    found = [other for _, other in _search(pair, [matrix[:-1, :-1]])]
    far = [other for other in found if np.linalg.norm(other - matrix) > 1.5 * pair.size]
    return max([matrix, *far], key=lambda start: score(images, start)[0]) if far else matrix


class Trial(NamedTuple):
    score: float
    agreement: float
    matrix: Array
    history: list[Level]


class Trials:
    """Fits starts at the coarse levels. The stage's model is the most general one allowed."""

    def __init__(self, images: Pyramids, stage: Stage) -> None:
        self.images, self.stage, self.sizes = images, stage, images.coarse
        self.identity = np.eye(images.fixed.full.geometry.ndim + 1)
        self.pair = images.pair(self.sizes[-1], self.identity)
        geometry = self.pair.fixed.geometry
        corners = itertools.product(*[(0, n - 1) for n in geometry.shape], [1])
        self._corners = geometry.matrix @ np.array(list(corners)).T
        self._reached: list[Array] = []

    def _repeats(self, matrix: Array) -> bool:
        """Whether an earlier trial ended so near that this one would end there too."""
        gaps = (np.linalg.norm((matrix - other) @ self._corners, axis=0) for other in self._reached)
        return any(gap.mean() < 1.5 * self.pair.size for gap in gaps)

    def _ranked(self, matrices: list[Array]) -> list[tuple[float, Array]]:
        """With their agreement at the coarsest level, unfitted, from the best down."""
        pair = self.images.pair(self.sizes[0], self.identity)
        gauge = _compare.Gauge(pair, lambda *_: torch.ones_like(pair.fixed.values[0]))
        found = [(gauge(gauge.warped(_compare.linear_pull(pair, m))), m) for m in matrices]
        return sorted(found, key=lambda entry: -entry[0])

    def fit(self, matrix: Array, steps: list[tuple[str, float]]) -> Trial:
        history = []
        for model, size in steps:
            pair = self.images.pair(size, matrix)
            overlap = _compare.overlap(pair, _compare.linear_pull(pair, matrix))
            if float(overlap.sum()) < 1 or ((model, size) == steps[-1] and self._repeats(matrix)):
                return Trial(0.0, 0.0, matrix, [])
            matrix, level = fit_linear(self.images, size, matrix, self.stage._replace(model=model))
            history.append(level)
        self._reached.append(matrix)
        return Trial(*score(self.images, matrix), matrix, history)

    def best(self, mirror: bool) -> tuple[Trial, Array | None]:
        """The best start, and any mirror that is not allowed but would be clearly better."""
        model, ndim = self.stage.model, len(self.identity) - 1
        steps = [(model, size) for size in self.sizes]
        if model in ("similarity", "affine"):
            steps.insert(0, ("rigid", self.sizes[0]))
        (source, small), (target, large) = _moments(self.pair.fixed), _moments(self.pair.moving)
        scaled = steps[0][0] != model and not 0.8 < large / small < 1.25
        centred = [_about(s * np.eye(ndim), source, target) for s in (1, large / small)]
        near, *others = _linear_maps(ndim, model)
        found = _search(self.pair, near)
        starts = [(matrix, steps) for matrix in (self.identity, *centred[: 1 + scaled])]
        best = Trial(0.0, 0.0, centred[0], [])
        for start in starts + [(matrix, steps[-1:]) for _, matrix in found[:2]]:
            trial = self.fit(*start)
            best = trial if trial.score > _BETTER * best.score else best
        rivals = found[:1], self._ranked(centred[:1])
        for mirrored, maps in enumerate(others):
            if _CLEARLY_BETTER * best.agreement > 1:
                break
            # Two rankings, since the search misses what only the outlines have in common.
            turned = self._ranked([_about(linear, source, target) for linear in maps])
            rankings = _search(self.pair, maps), turned
            trials = [
                self.fit(matrix, own)
                for ranking, rival, own in zip(rankings, rivals, (steps[-1:], steps), strict=True)
                for value, matrix in ranking[:2]
                if rival and value > 0.9 * rival[0][0]
            ]
            trial = max(trials, key=lambda trial: trial.score, default=best)
            if trial.score > _CLEARLY_BETTER * best.score:
                if mirrored and not mirror:
                    return best, trial.matrix
                best = trial
        return best, None
