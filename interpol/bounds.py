"""Boundary conditions and extrapolation modes. docs/conventions.md draws them."""

from enum import IntEnum

from interpol._core import codes

__all__ = ["BoundType", "ExtrapolateType"]


class BoundType(IntEnum):
    """What a tap beyond the edge of the image reads."""

    zero = zeros = codes.ZERO
    replicate = nearest = codes.REPLICATE
    dct1 = mirror = codes.DCT1
    dct2 = reflect = codes.DCT2
    dst1 = antimirror = codes.DST1
    dst2 = antireflect = codes.DST2
    dft = wrap = codes.DFT


class ExtrapolateType(IntEnum):
    """Which points count: those within 0.05 voxel of the image, all, or those within 0.55."""

    no = 0
    yes = 1
    hist = 2
