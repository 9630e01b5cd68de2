"""Where a registration starts."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor

from interpol._warping import affine_pull
from interpol.io._image import Array, as_matrix
from interpol.io._resampling import blur
from interpol.registration._inputs import Scan
from interpol.registration._pyramid import Pair

STARTS = ("auto", "mass", "identity")

# In voxels of the padded canvas.
_LARGEST_SEARCH = 1 << 21


def _moments(scan: Scan) -> tuple[Array, float]:
    """The centre and the radius of what stands out from the background."""
    values, geometry = scan.values, scan.geometry
    # The border tells a bright background from a dark one.
    faces = [values.select(d, i).flatten() for d in range(values.dim()) for i in (0, -1)]
    mass = (values - torch.cat(faces).median()).abs()
    mass = (mass if scan.mask is None else mass * scan.mask).double() + 1e-12
    centre, square = np.zeros(geometry.ndim), 0.0
    for d, n in enumerate(geometry.shape):
        profile = (mass.movedim(d, 0).reshape(n, -1).sum(1) / mass.sum()).cpu().numpy()
        centre[d] = profile @ np.arange(n)
        square += profile @ (np.arange(n) - centre[d]) ** 2 * geometry.spacing[d] ** 2
    return geometry.to_physical(centre), float(np.sqrt(square))


def _similarity(source: Array, target: Array, scale: float = 1.0) -> Array:
    return as_matrix(np.column_stack([scale * np.eye(len(source)), target - scale * source]))


def centred(fixed: Scan, moving: Scan) -> tuple[Array, Array]:
    """The physical matrix that matches the centres of mass, and one that matches the sizes too."""
    (source, small), (target, large) = _moments(fixed), _moments(moving)
    return _similarity(source, target), _similarity(source, target, large / small)


def _linear_maps(ndim: int, scales: bool) -> list[Array]:
    """Turns about each axis, and sizes, so close together that a fit bridges the gaps."""
    angles = np.radians([15, -15, 30, -30, 45, -45] if ndim == 2 else [20, -20, 40, -40])
    maps: list[Array] = [np.eye(ndim)]
    for (i, j), angle in itertools.product(itertools.combinations(range(ndim), 2), angles):
        turn, cos, sin = np.eye(ndim), math.cos(angle), math.sin(angle)
        turn[np.ix_([i, j], [i, j])] = [[cos, -sin], [sin, cos]]
        maps.append(turn)
    turns = maps if ndim == 2 else maps[:1]
    return maps + [size * turn for size in (0.8, 1.25) if scales for turn in turns]


def _texture(scan: Scan) -> Tensor:
    """The detail, at an even contrast, so that one strong edge does not outweigh the rest."""
    sigmas = [2.0] * scan.geometry.ndim
    detail = scan.values - blur(scan.values, sigmas)
    detail = detail / (blur(detail.square(), sigmas) + 1e-3).sqrt()
    return detail if scan.mask is None else detail * scan.mask


def search(pair: Pair, scales: bool, count: int) -> list[Array]:
    """The best physical matrices among some turns and sizes, each with every whole shift.

    It finds a part within a whole, and offsets that are too large for a fit to feel.
    """
    fixed, moving, ndim = pair.fixed.geometry, pair.moving.geometry, pair.fixed.geometry.ndim
    # A canvas with the fixed image's axes, centred on the moving image.
    to_fixed = np.linalg.solve(fixed.matrix, moving.matrix)[:-1, :-1]
    shape = np.ceil(np.abs(to_fixed) @ moving.shape).astype(int)
    padded = [8 * math.ceil(n / 8) for n in shape + fixed.shape]
    if math.prod(padded) > _LARGEST_SEARCH:
        return []
    middle = fixed.to_physical((shape - 1) / 2)
    centre = moving.to_physical(np.subtract(moving.shape, 1) / 2)
    target, source = _texture(pair.fixed), _texture(pair.moving)
    spectrum, found = torch.fft.rfftn(target, padded).conj(), []
    for linear in _linear_maps(ndim, scales):
        matrix = as_matrix(np.column_stack([linear, centre - linear @ middle]))
        rows = source.new_tensor(np.linalg.solve(moving.matrix, matrix @ fixed.matrix))
        canvas = affine_pull(source, rows, shape.tolist(), 1, "zero", True)
        # The contrast may be inverted.
        scores = torch.fft.irfftn(torch.fft.rfftn(canvas, padded) * spectrum, padded).abs()
        peak = np.array(np.unravel_index(int(scores.argmax()), padded))
        shift = fixed.matrix[:-1, :-1] @ np.where(peak < shape, peak, peak - padded)
        found.append((float(scores.max()), matrix @ _similarity(0 * shift, shift)))
    return [matrix for _, matrix in sorted(found, key=lambda entry: -entry[0])[:count]]
