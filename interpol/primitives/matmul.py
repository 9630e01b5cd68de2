"""A weighted gather and then a matrix product, as one registered operator named deform_conv.

    image  (N, offset groups, channels, *spatial)
    coords (N, offset groups, taps, P, D)
    mask   (N, offset groups, taps, P)
    weight (groups, outputs, channels of a group * taps)
    result (N, groups, outputs, P)

The loops of _matmul_chunks.py lie inside operators, where no compiler unrolls or stores them.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from interpol._core.arguments import PerAxis, check_tensors, per_axis
from interpol._core.options import Options, shape_or_none, shapes_of
from interpol._core.types import real_dtype
from interpol._dispatch.primitive import Changes, Dims, Maybe, Needs, Primitive, batch_first, total
from interpol.primitives import _matmul_chunks as _chunks
from interpol.primitives._points_operators import CONTRACT, GATHER, OPTIONS, SCATTER

_OPERANDS = "Tensor image, Tensor coords, Tensor? mask, Tensor weight"
_GROUP_AXES = (1, 1, 1, 0, 1)  # of the operands, then of the result


def _changes(tangents: Changes, operands: Sequence[Any], wanted: Any, o: Options) -> list[Maybe]:
    """How the gradients change with the operands and the cotangent. This is not chunked."""
    image, coords, mask, weight, cotangent = operands
    to_image, to_coords, to_mask, to_weight, to_cotangent = tangents
    changes: list[Maybe] = [None] * 4
    if wanted[3]:
        to_columns = GATHER.jvp([*tangents[:3], None], image, coords, mask, None, o)
        columns = None if to_cotangent is None else GATHER(image, coords, mask, None, o)
        pairs = _given((cotangent, to_columns), (to_cotangent, columns))
        changes[3] = total([_chunks.to_weight(*pair, weight) for pair in pairs])
    if any(wanted[:3]):
        values = _chunks.to_columns(cotangent, weight, image, coords)
        pairs = _given((cotangent, to_weight), (to_cotangent, weight))
        to_values = total([_chunks.to_columns(*pair, image, coords) for pair in pairs])
        moves, given = (to_values, to_coords, to_mask, None), (values, coords, mask, None)
        if wanted[0]:
            changes[0] = SCATTER.jvp(moves, *given, list(image.shape), o)
        if any(wanted[1:3]):
            changes[1:3] = CONTRACT.jvp((to_image, *moves), image, *given, wanted[1:3], o)
    return [change if want else None for change, want in zip(changes, wanted, strict=True)]


def _given(*pairs: tuple[Maybe, Maybe]) -> list[tuple[Tensor, Tensor]]:
    return [(a, b) for a, b in pairs if a is not None and b is not None]


class _OverPoints(Primitive):
    """An operator whose kernel is Python over the Points primitive."""

    record = Options

    def check(self, image: Tensor, coords: Tensor, mask: Maybe, weight: Tensor, *rest: Any) -> None:
        s = shapes_of(rest[-1], list(image.shape), list(coords.shape), shape_or_none(mask), None)
        depth = s.batch[-1] * s.channels * s.points[0]
        if coords.dim() != 5 or weight.dim() != 3 or weight.shape[0] * weight.shape[2] != depth:
            raise ValueError(
                f"{self.name}: columns of {s.values} do not suit a weight of {list(weight.shape)}"
            )

    def _as_groups(self, size: int, dims: Dims, args: Sequence[Any]) -> list[Any]:
        """The arguments with vmap's axis folded into the groups."""
        folded = list(args)
        for i, axis in enumerate(_GROUP_AXES[: self.tensors]):
            if args[i] is not None:
                t = batch_first(args[i], dims[i])
                folded[i] = t.expand(size, *t.shape[1:]).movedim(0, axis).flatten(axis, axis + 1)
        return folded


def _from_groups(tensor: Tensor, axis: int, size: int) -> Tensor:
    return tensor.unflatten(axis, (size, tensor.shape[axis] // size)).movedim(axis, 0)


class _Forward(_OverPoints):
    name, tensors = "deform_conv", 4
    schema = f"({_OPERANDS}, {OPTIONS}) -> Tensor"

    def fake(
        self, image: Tensor, coords: Tensor, mask: Maybe, weight: Tensor, o: Options
    ) -> Tensor:
        self.check(image, coords, mask, weight, o)
        return image.new_empty([image.shape[0], *weight.shape[:2], coords.shape[3]], dtype=o.dtype)

    def export(
        self, image: Tensor, coords: Tensor, mask: Maybe, weight: Tensor, o: Options
    ) -> Tensor:  # type: ignore[override]
        if (standard := super().export(image, coords, mask, weight, o)) is not None:
            return standard
        return _chunks.product(GATHER(image, coords, mask, None, o), weight)

    def compute(self, *args: Any) -> Tensor:
        out = self.fake(*args)
        if out.numel():
            _chunks.forward(out, *args)
        return out

    def vmap(self, size: int, dims: Dims, *args: Any) -> Tensor:
        return _from_groups(self(*self._as_groups(size, dims, args)), 1, size)

    def vjp(self, needs: Needs, cotangents: Changes, *args: Any) -> list[Maybe]:
        *operands, o = args
        grads = _BACKWARD(*operands, cotangents[0], list(needs), o)
        return [grad if want else None for grad, want in zip(grads, needs, strict=True)]

    def jvp(
        self,
        tangents: Changes,
        image: Tensor,
        coords: Tensor,
        mask: Maybe,
        weight: Tensor,
        o: Options,
    ) -> Maybe:
        columns = GATHER.jvp([*tangents[:3], None], image, coords, mask, None, o)
        terms = [] if columns is None else [_chunks.product(columns, weight)]
        if tangents[3] is not None:
            terms.append(self(image, coords, mask, tangents[3], o))
        return total(terms)


class _Backward(_OverPoints):
    """The gradients of the four operands. One that is not wanted is empty."""

    name, tensors, extras = "deform_conv_backward", 5, 1
    schema = (
        f"({_OPERANDS}, Tensor cotangent, bool[] wanted, {OPTIONS}) "
        "-> (Tensor, Tensor, Tensor, Tensor)"
    )

    def fake(self, *args: Any) -> tuple[Tensor, ...]:
        self.check(*args)
        *operands, cotangent, wanted, _ = args
        pairs = zip(operands, wanted, strict=True)
        return tuple(t.new_empty(t.shape) if want else cotangent.new_empty(0) for t, want in pairs)

    def compute(self, *args: Any) -> tuple[Tensor, ...]:
        outs, (*_, cotangent, _, _) = self.fake(*args), args
        if not cotangent.numel():
            return tuple(out.zero_() for out in outs)
        _chunks.backward(outs, *args)
        return outs

    def vmap(self, size: int, dims: Dims, *args: Any) -> tuple[Tensor, ...]:
        *_, wanted, _ = args
        grads = zip(self(*self._as_groups(size, dims, args)), _GROUP_AXES, wanted, strict=False)
        return tuple(_from_groups(grad, axis if want else 0, size) for grad, axis, want in grads)

    def vjp(self, needs: Needs, cotangents: Changes, *args: Any) -> list[Maybe]:
        """The results are a gradient, so their derivative is symmetric, and jvp gives it."""
        *operands, cotangent, wanted, o = args
        along = [c if want else None for c, want in zip(cotangents, wanted, strict=True)]
        changes = _changes([*along, None], [*operands, cotangent], needs[:4], o)
        return [*changes, _FORWARD.jvp(along, *operands, o) if needs[4] else None]  # type: ignore[call-arg]

    def jvp(self, tangents: Changes, *args: Any) -> tuple[Tensor, ...]:
        *operands, wanted, o = args
        pairs = zip(_changes(tangents, operands, wanted, o), self.fake(*args), strict=True)
        return tuple(torch.zeros_like(t) if c is None else c.to(t.dtype) for c, t in pairs)


_FORWARD, _BACKWARD = _Forward(), _Backward()


def sample_matmul(
    input: Tensor,
    points: Tensor,
    matrix: Tensor,
    weight: Tensor | None = None,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    as_conv2d: list[int] | None = None,
) -> Tensor:
    """Multiplies a matrix by the samples at T taps of each of P places, as a convolution does.

    The samples are made a chunk at a time, and made again in the backward pass, so they are never
    all in memory. Every point counts, as with ``extrapolate=True``.

    Args:
        input: ``(N, G, C, *in)``: G groups of channels, each with points of its own.
        points: ``(N, G, T, P, D)``, in voxels.
        matrix: ``(B, outputs, G * C * T / B)``: B diagonal blocks, over the samples in the order
            (G, C, T).
        weight: ``(N, G, T, P)``, multiplies each sample.
        as_conv2d: if the taps and places are a 2-d convolution's, its kernel size, stride, padding
            and dilation, as eight numbers. It changes no value; ONNX export then writes one node.

    Returns:
        ``(N, B, outputs, P)``, in float32 or float64.

    >>> image, taps = torch.tensor([10.0, 30.0]).view(1, 1, 1, 2), torch.tensor([0.0, 0.5])
    >>> sample_matmul(image, taps.view(1, 1, 2, 1, 1), torch.tensor([[[1.0, 2.0]]]))
    tensor([[[[50.]]]])
    """
    check_tensors("sample_matmul", input, "points", points)
    check_tensors("sample_matmul", input, "matrix", matrix)
    ndim, real = int(points.shape[-1]), real_dtype([input.dtype, points.dtype, matrix.dtype])
    if list(input.shape[:2]) != list(points.shape[:2]):
        raise ValueError(
            f"sample_matmul: input and points must both start with (N, G), "
            f"got shapes {list(input.shape)} and {list(points.shape)}"
        )
    order = per_axis("interpolation", interpolation, ndim)
    hint = order[:0] if as_conv2d is None else as_conv2d
    o = Options(real, order=order, bound=per_axis("bound", bound, ndim), lattice=hint)
    if torch.jit.is_scripting():
        return torch.ops.interpol.deform_conv(input, points, weight, matrix.to(real), *o)
    else:
        return _FORWARD(input, points, weight, matrix.to(real), o)
