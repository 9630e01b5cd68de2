"""Boundary conditions and extrapolation modes. docs/conventions.md draws them."""

from enum import IntEnum

__all__ = ["BoundType", "ExtrapolateType"]


class BoundType(IntEnum):
    """What a tap beyond the edge of the image reads."""

    zero = zeros = 0
    replicate = nearest = 1
    dct1 = mirror = 2
    dct2 = reflect = 3
    dst1 = antimirror = 4
    dst2 = antireflect = 5
    dft = wrap = 6


class ExtrapolateType(IntEnum):
    """Which points count: those within 0.05 voxel of the image, all, or those within 0.55."""

    no = 0
    yes = 1
    hist = 2
