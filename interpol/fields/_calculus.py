"""Derivatives of a field by finite differences, and the energies made of them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from interpol._core.types import constants
from interpol.fields._maps import field_shape

Spacing = float | Sequence[float] | None


def _columns(name: str, displacement: Tensor) -> list[Tensor]:
    shape = field_shape(name, "displacement", displacement)
    identity = torch.eye(len(shape), dtype=displacement.dtype, device=displacement.device)
    return [
        identity[d] + torch.gradient(displacement, dim=d - len(shape) - 1)[0]
        if n > 1
        else identity[d].expand_as(displacement)
        for d, n in enumerate(shape)
    ]


def jacobian(displacement: Tensor) -> Tensor:
    """The derivative of the map, ``(..., *shape, D, D)``: the identity for a zero field.

    Entry ``[i, j]`` is that of component i along axis j. Differences are central, and one-sided
    at the edges.
    """
    return torch.stack(_columns("jacobian", displacement), -1)


def _minor(columns: list[list[Tensor]]) -> Tensor:
    total = columns[0][0]
    if len(columns) > 1:
        for i, entry in enumerate(columns[0]):
            term = entry * _minor([rest[:i] + rest[i + 1 :] for rest in columns[1:]])
            total = term if i == 0 else total - term if i % 2 else total + term
    return total


def jacobian_determinant(displacement: Tensor) -> Tensor:
    """The map's local change of volume, ``(..., *shape)``. It is 0 or less where the field folds.

    >>> jacobian_determinant(torch.tensor([[0.0], [1.0], [2.0]]))
    tensor([2., 2., 2.])
    """
    columns = _columns("jacobian_determinant", displacement)
    if len(columns) > 4:
        return torch.linalg.det(torch.stack(columns, -1))
    return _minor([list(column.unbind(-1)) for column in columns])


def _in_units(name: str, displacement: Tensor, spacing: Spacing) -> tuple[Tensor, list[float]]:
    shape = field_shape(name, "displacement", displacement)
    given = 1 / max(max(shape) - 1, 1) if spacing is None else spacing
    steps = [float(h) for h in ([given] * len(shape) if isinstance(given, int | float) else given)]
    if len(steps) != len(shape) or not all(0 < h < math.inf for h in steps):
        raise ValueError(f"{name}: spacing must be 1 or {len(shape)} positive sizes, got {spacing}")
    field = displacement.float() if displacement.element_size() < 4 else displacement
    return field * constants(steps, field.dtype, field.device), steps


def _mean_square(differences: Tensor) -> Tensor:
    """Summed over components. An axis too short for the difference gives 0."""
    return differences.square().sum() / max(differences.numel() // differences.shape[-1], 1)


def membrane_energy(displacement: Tensor, spacing: Spacing = None) -> Tensor:
    """The squared first derivatives, summed, and averaged over the voxels and the batch.

    ``spacing`` is the voxel's size, one or one for each axis. By default voxels are square and
    the longest axis has length 1. Either way, the energy does not change with resolution.
    """
    field, steps = _in_units("membrane_energy", displacement, spacing)
    first = -len(steps) - 1
    terms = [_mean_square(field.diff(dim=first + d)) / h**2 for d, h in enumerate(steps)]
    return torch.stack(terms).sum()


def bending_energy(displacement: Tensor, spacing: Spacing = None) -> Tensor:
    """As `membrane_energy`, of the second derivatives. It is 0 for an affine field."""
    field, steps = _in_units("bending_energy", displacement, spacing)
    first, terms = -len(steps) - 1, []
    for d, h in enumerate(steps):
        slope = field.diff(dim=first + d)
        for e in range(d, len(steps)):
            weight = (1 if e == d else 2) / (h * steps[e]) ** 2
            terms.append(weight * _mean_square(slope.diff(dim=first + e)))
    return torch.stack(terms).sum()
