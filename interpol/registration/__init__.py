"""Aligns one image to another, and the losses and transforms that do it."""

from interpol.registration._losses import LocalCorrelation, MeanSquaredError, MutualInformation
from interpol.registration._models import (
    Affine,
    BSpline,
    Diffeomorphic,
    Rigid,
    Similarity,
    Translation,
)
from interpol.registration._register import register
from interpol.registration._result import Level, Quality, Registration
from interpol.registration._series import register_series

__all__ = [
    "Affine",
    "BSpline",
    "Diffeomorphic",
    "Level",
    "LocalCorrelation",
    "MeanSquaredError",
    "MutualInformation",
    "Quality",
    "Registration",
    "Rigid",
    "Similarity",
    "Translation",
    "register",
    "register_series",
]
