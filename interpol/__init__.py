"""Differentiable grid interpolation for PyTorch."""

from interpol import api, backend, bounds, splines
from interpol.api import *  # noqa: F403

__version__ = "0.1.0"
__all__ = ["backend", "bounds", "splines"]
__all__ += api.__all__
