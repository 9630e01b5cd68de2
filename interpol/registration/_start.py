"""Where a registration starts."""

import numpy as np
import torch

from interpol.io._image import Array, as_matrix
from interpol.registration._inputs import Scan

STARTS = ("auto", "mass", "identity")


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


def candidates(fixed: Scan, moving: Scan, start: str, scales: bool) -> list[Array]:
    """Physical matrices. With `scales`, one of them may match the images' sizes too."""
    identity = np.eye(fixed.geometry.ndim + 1)
    if start == "identity":
        return [identity]
    (source, small), (target, large) = _moments(fixed), _moments(moving)
    found = [_similarity(source, target)]
    if start == "auto":
        found.insert(0, identity)
        if scales and not 0.8 < large / small < 1.25:
            found.append(_similarity(source, target, large / small))
    return found
