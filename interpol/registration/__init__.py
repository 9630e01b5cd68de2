"""Aligns one image to another, and the losses and transforms that do it."""

from interpol.registration._losses import LocalCorrelation, MeanSquaredError, MutualInformation
from interpol.registration._models import Affine, BSpline, Diffeomorphic, Rigid
from interpol.registration._register import register
from interpol.registration._result import Level, Registration

__all__ = [
    "Affine",
    "BSpline",
    "Diffeomorphic",
    "Level",
    "LocalCorrelation",
    "MeanSquaredError",
    "MutualInformation",
    "Registration",
    "Rigid",
    "register",
]
