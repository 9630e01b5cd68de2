"""Displacement fields, in any dimension, with gradients.

A field ``u`` is ``(..., *shape, D)``, in voxels, and component k moves along spatial axis k. It
stands for the map ``x -> x + u[x]``, from a voxel of the result of a warp to the place that it
reads: ``interpol.warp(image, u)[x]`` is ``image[x + u[x]]``. Between voxels a field is linear,
and beyond its edge it repeats the edge.
"""

from interpol.fields._calculus import (
    bending_energy,
    jacobian,
    jacobian_determinant,
    membrane_energy,
)
from interpol.fields._inverse import invert
from interpol.fields._lattices import from_bspline, resize
from interpol.fields._maps import compose, exponentiate, transform_points

__all__ = [
    "bending_energy",
    "compose",
    "exponentiate",
    "from_bspline",
    "invert",
    "jacobian",
    "jacobian_determinant",
    "membrane_energy",
    "resize",
    "transform_points",
]
