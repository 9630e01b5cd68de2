"""Reconciles a picture that is in pixels with one that is in millimetres.

A mask that was drawn on a scan or a photograph seldom keeps that picture's resolution.
"""

import warnings

import numpy as np

from interpol.io._image import Array, Geometry
from interpol.io._transform import Transform

# At 72 dpi, the coarsest in common use, a millimetre is 2.8 pixels.
_PIXELS_PER_MM = 2.5


def _extent(geometry: Geometry) -> Array:
    return geometry.spacing * geometry.shape


def _dwarfs(a: Geometry, b: Geometry) -> bool:
    """Whether both the pixels and the field of view of one picture are far larger."""
    ratios = a.spacing.min() / b.spacing.max(), _extent(a).max() / _extent(b).max()
    return bool(min(ratios) > _PIXELS_PER_MM)


def placed(own: Geometry, target: Geometry, transform: Transform | None = None) -> Geometry:
    """Where an image lies that is resampled onto `target`: as a rule, where its file says."""
    moving: Geometry | None = getattr(transform, "moving", None)
    other, in_pixels = moving or target, own.file_unit == "pixel"
    if own.file_unit is None or own.ndim != 2 or other.ndim != 2:
        return own
    if moving is None:
        # The target stands in for the moving image, unless the transform bridges their scales.
        area = abs(np.linalg.det(transform.matrix)) if transform else 1
        mixed = target.file_unit is not None and (target.file_unit == "pixel") != in_pixels
        if not mixed or not 1 / 4 < area < 4:
            return own
    elif in_pixels and own == Geometry(moving.shape):
        return moving
    # Editors save at a resolution of their own, such as 72 dpi.
    elif (
        own.file_unit in ("inch", "cm")
        and own.shape == moving.shape
        and (_dwarfs(own, moving) or _dwarfs(moving, own))
    ):
        message = "the image takes the resolution of the one that the transform was found on"
        warnings.warn(f"{message}, which has as many pixels", stacklevel=4)
        return moving
    if not (_dwarfs(own, other) if in_pixels else _dwarfs(other, own)):
        return own
    if not in_pixels and not np.allclose(other.spacing, 1):
        return own
    printed = Geometry(own.shape, own.print_spacing)
    if own.print_spacing and not _dwarfs(printed, other) and not _dwarfs(other, printed):
        return printed
    sizes = ["{1:.4g} x {0:.4g}".format(*_extent(geometry)) for geometry in (own, other)]
    units = ["pixels", "mm"] if in_pixels else ["mm", "pixels"]
    name = "reference" if moving is None else "image that the transform was found on"
    conflict = f"the image measures {sizes[0]} {units[0]}, and the {name} {sizes[1]} {units[1]}"
    if own.shape != other.shape:
        raise ValueError(f"{conflict}; save both with the same resolution, or both with none")
    warnings.warn(f"{conflict}; both have as many pixels, so they are taken to match", stacklevel=4)
    return Geometry(own.shape, other.spacing)
