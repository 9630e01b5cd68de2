"""Deformable convolution as one registered operator: a weighted gather, then a matrix product.

    image  (N, offset groups, channels, *spatial)
    coords (N, offset groups, taps, P, D)
    mask   (N, offset groups, taps, P)
    weight (groups, outputs, channels of a group * taps)
    result (N, groups, outputs, P)

The loops of _chunks.py lie inside operators, where no compiler unrolls or stores them.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from interpol._backends.options import Options, shape_or_none, shapes_of
from interpol._engine import points
from interpol._engine.points import CONTRACT, GATHER, OPTIONS, SCATTER, Maybe
from interpol._engine.primitive import Primitive, batch_first, total
from interpol.ops import _chunks

_OPERANDS = "Tensor image, Tensor coords, Tensor? mask, Tensor weight"
_GROUP_AXES = (1, 1, 1, 0, 1)  # of the operands, then of the result


def _changes(tangents: Any, *args: Any) -> list[Maybe]:
    """How the gradients change with the operands and the cotangent. This is not chunked."""
    image, coords, mask, weight, cotangent, wanted, o = args
    to_image, to_coords, to_mask, to_weight, to_cotangent = tangents
    changes: list[Maybe] = [None] * 4
    if wanted[3]:
        to_columns = GATHER.jvp([*tangents[:3], None], image, coords, mask, None, o)
        columns = None if to_cotangent is None else points.gather(image, coords, mask, None, o)
        pairs = _given((cotangent, to_columns), (to_cotangent, columns))
        changes[3] = total([_chunks.to_weight(*pair, weight) for pair in pairs])
    if any(wanted[:3]):
        values = _chunks.to_columns(cotangent, weight, image, coords)
        pairs = _given((cotangent, to_weight), (to_cotangent, weight))
        to_values = total([_chunks.to_columns(*pair, image, coords) for pair in pairs])
        moves, operands = (to_values, to_coords, to_mask, None), (values, coords, mask, None)
        if wanted[0]:
            changes[0] = SCATTER.jvp(moves, *operands, list(image.shape), o)
        if any(wanted[1:3]):
            changes[1:3] = CONTRACT.jvp((to_image, *moves), image, *operands, wanted[1:3], o)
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

    def _as_groups(self, size: int, dims: Any, args: Sequence[Any]) -> list[Any]:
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

    def fake(self, *args: Any) -> Tensor:
        self.check(*args)
        image, coords, _, weight, o = args
        return image.new_empty([image.shape[0], *weight.shape[:2], coords.shape[3]], dtype=o.dtype)

    def export(self, *args: Any) -> Tensor:
        image, coords, mask, weight, o = args
        return _chunks.product(points.gather(image, coords, mask, None, o), weight)

    def compute(self, *args: Any) -> Tensor:
        out = self.fake(*args)
        if out.numel():
            _chunks.forward(out, *args)
        return out

    def vmap(self, size: int, dims: Any, *args: Any) -> Tensor:
        return _from_groups(self(*self._as_groups(size, dims, args)), 1, size)

    def vjp(self, needs: Any, cotangents: Any, *args: Any) -> list[Maybe]:
        wanted = list(needs[:4])
        grads = _BACKWARD(*args[:4], cotangents[0], wanted, args[4])
        return [grad if want else None for grad, want in zip(grads, wanted, strict=True)]

    def jvp(self, tangents: Any, *args: Any) -> Maybe:
        image, coords, mask, weight, o = args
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
        pairs = zip(args[:4], args[5], strict=True)
        return tuple(t.new_empty(t.shape) if want else args[4].new_empty(0) for t, want in pairs)

    def compute(self, *args: Any) -> tuple[Tensor, ...]:
        outs = self.fake(*args)
        if not args[4].numel():
            return tuple(out.zero_() for out in outs)
        _chunks.backward(outs, *args)
        return outs

    def vmap(self, size: int, dims: Any, *args: Any) -> tuple[Tensor, ...]:
        grads = zip(self(*self._as_groups(size, dims, args)), _GROUP_AXES, args[5], strict=False)
        return tuple(_from_groups(grad, axis if want else 0, size) for grad, axis, want in grads)

    def vjp(self, needs: Any, cotangents: Any, *args: Any) -> list[Maybe]:
        """The results are a gradient, so their derivative is symmetric, and jvp gives it."""
        along = [c if want else None for c, want in zip(cotangents, args[5], strict=True)]
        changes = _changes([*along, None], *args[:5], list(needs[:4]), args[6])
        return [*changes, _FORWARD.jvp(along, *args[:4], args[6]) if needs[4] else None]

    def jvp(self, tangents: Any, *args: Any) -> tuple[Tensor, ...]:
        pairs = zip(_changes(tangents, *args), self.fake(*args), strict=True)
        return tuple(torch.zeros_like(t) if c is None else c.to(t.dtype) for c, t in pairs)


_FORWARD, _BACKWARD = _Forward(), _Backward()


def gather_product(
    image: Tensor, coords: Tensor, mask: Tensor | None, weight: Tensor, o: Options
) -> Tensor:
    if torch.jit.is_scripting():
        return torch.ops.interpol.deform_conv(image, coords, mask, weight, *o)
    else:
        return _FORWARD(image, coords, mask, weight, o)
