"""scipy.ndimage's interpolation functions, with its signatures and results.

NumPy arrays give NumPy arrays. Tensors give tensors, on their device and with gradients.
Integers are intensities, rounded and clamped. docs/migration.md lists the differences.
"""

from interpol.ndimage._filters import spline_filter, spline_filter1d
from interpol.ndimage._transforms import affine_transform, map_coordinates, rotate, shift, zoom

__all__ = [
    "affine_transform",
    "map_coordinates",
    "rotate",
    "shift",
    "spline_filter",
    "spline_filter1d",
    "zoom",
]
