"""Transforms with parameters. Each starts as the identity, and returns a displacement field."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from interpol import fields
from interpol._core.arguments import check_shape
from interpol.api import affine_grid

Sizes = float | Sequence[float]


def _per_axis(name: str, sizes: Sizes, ndim: int) -> list[float]:
    listed = [float(s) for s in ([sizes] * ndim if isinstance(sizes, int | float) else sizes)]
    if len(listed) != ndim or not all(0 < s < math.inf for s in listed):
        raise ValueError(f"{name} must be 1 or {ndim} positive sizes, got {sizes}")
    return listed


def _vector(values: Sequence[float], like: Tensor) -> Tensor:
    """Filled in on the device: a copy from the host would block, and break a graph's capture."""
    return torch.stack([like.new_full((), value) for value in values])


def _exponential(generator: Tensor) -> Tensor:
    """By scaling and squaring, since `torch.linalg.matrix_exp` reads a norm back to the host."""
    small = generator.double() / 1024
    power = identity = torch.eye(small.shape[-1], dtype=small.dtype, device=small.device)
    for k in 4, 3, 2, 1:
        power = torch.add(identity, small @ power, alpha=1 / k)
    return torch.linalg.matrix_power(power, 1024).to(generator.dtype)


class Model(nn.Module):
    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.shape = check_shape(type(self).__name__, list(shape), len(shape), 1)

    def _start(self, *size: int) -> None:
        self.weight = nn.Parameter(torch.zeros(size))

    def _given(self, weight: Tensor | None) -> Tensor:
        if weight is not None and weight.shape[-self.weight.dim() :] != self.weight.shape:
            raise ValueError(
                f"{type(self).__name__}: weight must end in the shape {list(self.weight.shape)}, "
                f"got {list(weight.shape)}"
            )
        return self.weight if weight is None else weight

    def extra_repr(self) -> str:
        return f"shape={self.shape}"


class Linear(Model):
    """A shift, and the exponential of a generator about the image's centre."""

    def __init__(self, shape: Sequence[int], voxel_size: Sizes, generators: Tensor) -> None:
        super().__init__(shape)
        sizes = _per_axis("voxel_size", voxel_size, len(shape))
        size = torch.tensor(sizes, dtype=torch.float64) / math.prod(sizes) ** (1 / len(sizes))
        extent = torch.tensor(self.shape) * size / math.sqrt(12)
        # One unit of any parameter moves the voxels by one, in the root mean square.
        generators = generators / (generators * extent).norm(dim=(1, 2), keepdim=True)
        basis = (generators * size / size[:, None]).to(torch.get_default_dtype())
        self.basis: Tensor
        self.register_buffer("basis", basis, persistent=False)
        self.shift_scale = (1 / size).tolist()
        self._start(len(shape) + len(generators))

    def matrix(self, weight: Tensor | None = None) -> Tensor:
        """``(..., D, D + 1)`` in voxels, for `interpol.affine_pull`."""
        weight, ndim = self._given(weight), len(self.shape)
        generator = (weight[..., ndim:, None, None] * self.basis).sum(-3)
        linear = _exponential(generator).to(weight.dtype)
        centre = _vector([(n - 1) / 2 for n in self.shape], weight)
        shift = weight[..., :ndim] * _vector(self.shift_scale, weight)
        return torch.cat([linear, (centre + shift - (linear * centre).sum(-1))[..., None]], -1)

    def forward(self, weight: Tensor | None = None) -> Tensor:
        """The displacement ``(..., *shape, D)``, of ``self.weight`` or of a batch of others."""
        matrix = self.matrix(weight)
        identity = torch.eye(*matrix.shape[-2:], dtype=matrix.dtype, device=matrix.device)
        return affine_grid(matrix - identity, self.shape)


def _unit_matrices(ndim: int) -> Tensor:
    return torch.eye(ndim * ndim, dtype=torch.float64).reshape(-1, ndim, ndim)


def _turns(ndim: int) -> Tensor:
    units = _unit_matrices(ndim)
    units = units[units.triu(1).flatten(1).any(1)]
    return units - units.mT


class Translation(Linear):
    """A shift. ``weight`` has D entries."""

    def __init__(self, shape: Sequence[int], voxel_size: Sizes = 1.0) -> None:
        super().__init__(shape, voxel_size, _unit_matrices(len(shape))[:0])


class Rigid(Linear):
    """A shift and a rotation. ``weight`` has D entries, then one for each pair of axes.

    ``voxel_size`` keeps it rigid where voxels are not square.
    """

    def __init__(self, shape: Sequence[int], voxel_size: Sizes = 1.0) -> None:
        super().__init__(shape, voxel_size, _turns(len(shape)))


class Similarity(Linear):
    """A shift, a rotation and one scale. ``weight`` is `Rigid`'s, then the scale's entry."""

    def __init__(self, shape: Sequence[int], voxel_size: Sizes = 1.0) -> None:
        scale = torch.eye(len(shape), dtype=torch.float64)[None]
        super().__init__(shape, voxel_size, torch.cat([_turns(len(shape)), scale]))


class Affine(Linear):
    """A shift and a linear map that never mirrors. ``weight`` has D entries, then D * D."""

    def __init__(self, shape: Sequence[int], voxel_size: Sizes = 1.0) -> None:
        super().__init__(shape, voxel_size, _unit_matrices(len(shape)))


class BSpline(Model):
    """A cubic B-spline. ``weight`` is the control grid of `interpol.fields.from_bspline`.

    Its points are at most ``spacing`` voxels apart; one, or one for each axis.
    """

    def __init__(self, shape: Sequence[int], spacing: Sizes = 8.0) -> None:
        super().__init__(shape)
        pairs = list(zip(self.shape, _per_axis("spacing", spacing, len(shape)), strict=True))
        cells = [max(math.ceil((n - 1) / step - 1e-6), 1) for n, step in pairs]
        self.spacing = [(n - 1) / k or step for (n, step), k in zip(pairs, cells, strict=True)]
        self._start(*(k + 3 for k in cells), len(shape))

    def _control(self, weight: Tensor) -> Tensor:
        """The coefficients of the displacement."""
        return weight

    def forward(self, weight: Tensor | None = None) -> Tensor:
        """The displacement ``(..., *shape, D)``, of ``self.weight`` or of a batch of others."""
        return fields.from_bspline(self._control(self._given(weight)), self.shape)


class Diffeomorphic(BSpline):
    """A smooth, invertible flow. ``weight`` is a velocity at `BSpline`'s control points.

    The flow is followed on the control grid, by ``steps`` squarings, and gives the coefficients
    of a B-spline. ``model(-model.weight)`` is close to the inverse.
    """

    def __init__(self, shape: Sequence[int], spacing: Sizes = 8.0, steps: int = 6) -> None:
        super().__init__(shape, spacing)
        self.steps = steps

    def _control(self, weight: Tensor) -> Tensor:
        spacing = _vector(self.spacing, weight)
        return fields.exponentiate(weight / spacing, self.steps) * spacing
