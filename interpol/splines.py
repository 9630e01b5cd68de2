"""Spline orders."""

from enum import IntEnum

__all__ = ["InterpolationType"]


class InterpolationType(IntEnum):
    """The degree of the B-spline."""

    nearest = zeroth = 0
    linear = first = 1
    quadratic = second = 2
    cubic = third = 3
    fourth = 4
    fifth = 5
    sixth = 6
    seventh = 7
