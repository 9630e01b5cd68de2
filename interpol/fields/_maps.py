"""Fields as maps: composing them, following a flow, and moving points."""

from torch import Tensor

from interpol._core.arguments import check_tensor
from interpol._warping import warp
from interpol.primitives.points import sample


def field_shape(name: str, argument: str, field: Tensor) -> list[int]:
    """The spatial shape of a field, which is checked."""
    check_tensor(name, argument, field)
    if not field.is_floating_point():
        raise TypeError(f"{name}: {argument} must hold floats, got {field.dtype}")
    ndim = int(field.shape[-1]) if field.dim() else 0
    shape = list(field.shape[-ndim - 1 : -1])
    if not 0 < ndim < field.dim() or 0 in shape:
        raise ValueError(
            f"{name}: {argument} must be (..., *shape, D) with D non-empty spatial axes, "
            f"got shape {list(field.shape)}"
        )
    return shape


def as_channels(field: Tensor) -> Tensor:
    return field.movedim(-1, -field.shape[-1] - 1)


def compose(outer: Tensor, inner: Tensor) -> Tensor:
    """The field of ``x -> outer(inner(x))``, on the voxels of ``inner``.

    One warp by the result does what a warp by ``outer`` and then a warp by ``inner`` do.

    >>> import torch
    >>> compose(torch.tensor([[0.0], [2.0]]), torch.tensor([[0.5], [0.0]])).flatten()
    tensor([1.5000, 2.0000])
    """
    ndim = len(field_shape("compose", "inner", inner))
    if len(field_shape("compose", "outer", outer)) != ndim:
        raise ValueError(f"compose: outer is {outer.shape[-1]}-d and inner is {ndim}-d")
    return inner + warp(as_channels(outer), inner, 1, "replicate", True).movedim(-ndim - 1, -1)


def exponentiate(velocity: Tensor, steps: int = 7) -> Tensor:
    """The displacement after flowing along a stationary velocity field for unit time.

    It scales and squares ``steps`` times. ``exponentiate(-velocity)`` is the inverse.
    """
    field_shape("exponentiate", "velocity", velocity)
    if not 0 <= steps <= 30:
        raise ValueError(f"exponentiate: steps must be 0 to 30, got {steps}")
    # A half-precision field would underflow.
    field = (velocity.float() if velocity.element_size() < 4 else velocity) / 2**steps
    interleaved = field.is_contiguous()
    if interleaved:  # With a plane for each component, every step runs along whole rows.
        field = as_channels(field).contiguous().movedim(-field.shape[-1] - 1, -1)
    for _ in range(steps):
        field = compose(field, field)
    return (field.contiguous() if interleaved else field).to(velocity.dtype)


def transform_points(displacement: Tensor, points: Tensor) -> Tensor:
    """Maps points ``(..., P, D)`` to ``points + displacement[points]``.

    That takes a point of a warped image to where it was in the original. For the other way,
    `invert` the field.

    >>> import torch
    >>> transform_points(torch.tensor([[0.0], [2.0]]), torch.tensor([[0.25]]))
    tensor([[0.7500]])
    """
    ndim = len(field_shape("transform_points", "displacement", displacement))
    check_tensor("transform_points", "points", points)
    if points.dim() < 2 or points.shape[-1] != ndim:
        raise ValueError(
            f"transform_points: points must be (..., P, {ndim}), got shape {list(points.shape)}"
        )
    return points + sample(as_channels(displacement), points, 1, "replicate", True).mT
