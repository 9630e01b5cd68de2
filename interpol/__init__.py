"""Differentiable grid interpolation for PyTorch."""

from interpol import _startup  # noqa: F401  # isort: skip
from interpol import (
    api,
    backend,
    bounds,
    fields,
    functional,
    io,
    ndimage,
    nested,
    ops,
    registration,
    splines,
)
from interpol._accelerate import Acceleration, accelerate
from interpol._warping import (
    affine_pull,
    affine_push,
    perspective_pull,
    perspective_push,
    warp,
    warp_push,
)
from interpol.api import *  # noqa: F403
from interpol.primitives.boxes import sample_boxes
from interpol.primitives.matmul import sample_matmul
from interpol.primitives.points import sample
from interpol.primitives.tables import apply_tables
from interpol.resize import resize
from interpol.restrict import restrict

__version__ = "0.1.0"
__all__ = [
    "Acceleration",
    "accelerate",
    "affine_pull",
    "affine_push",
    "apply_tables",
    "backend",
    "bounds",
    "fields",
    "functional",
    "io",
    "ndimage",
    "nested",
    "ops",
    "perspective_pull",
    "perspective_push",
    "registration",
    "resize",
    "restrict",
    "sample",
    "sample_boxes",
    "sample_matmul",
    "splines",
    "warp",
    "warp_push",
]
__all__ += api.__all__
