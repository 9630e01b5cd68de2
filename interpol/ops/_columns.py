"""Deformable convolution as one registered operator: a weighted gather, then a matrix product.

    image  (N, offset groups, channels, *spatial)
    coords (N, offset groups, taps, P, D)
    mask   (N, offset groups, taps, P)
    weight (groups, outputs, channels of a group * taps)
    result (N, groups, outputs, P)

The gathered columns are `taps` times the image. They are made a chunk at a time, and made again
in the backward pass. The loops lie inside operators, where no compiler unrolls or stores them.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from interpol._backends.options import Options, shape_or_none, shapes_of
from interpol._engine import points
from interpol._engine.points import _CONTRACT, _GATHER, _OPTIONS, _SCATTER, Maybe
from interpol._engine.primitive import Primitive, _exporting_to_onnx, batch_first, total

# Elements of a chunk's columns: what fits a CPU's last cache, and what keeps a GPU busy.
_CPU_BUDGET, _DEVICE_BUDGET = 1 << 21, 1 << 25
_OPERANDS = "Tensor image, Tensor coords, Tensor? mask, Tensor weight"
_GROUP_AXES = (1, 1, 1, 0, 1)  # of the operands, then of the result


def _grouped(columns: Tensor, weight: Tensor) -> Tensor:
    return columns.reshape(columns.shape[0], weight.shape[0], weight.shape[2], columns.shape[-1])


def _suits_conv(columns: Tensor, weight: Tensor) -> bool:
    """torch's convolutions use the widest vectors on any x86, and its BLAS only on Intel's.

    On a GPU they would round to TF32.
    """
    return weight.is_cpu and weight.dtype == torch.float32 and len(weight) == 1 <= columns.numel()


def _fold(tensor: Tensor) -> Tensor:
    """(N, groups, rows, P) as (groups, rows, N * P). Broadcasting would copy the weight N times."""
    batch, groups, rows, count = tensor.shape
    return tensor.permute(1, 2, 0, 3).reshape(groups, rows, batch * count)


def _times(matrices: Tensor, tensor: Tensor) -> Tensor:
    out = (matrices @ _fold(tensor)).reshape(*matrices.shape[:2], tensor.shape[0], tensor.shape[3])
    return out.permute(2, 0, 1, 3)


def _product(columns: Tensor, weight: Tensor, tuned: bool) -> Tensor:
    columns = _grouped(columns, weight)
    if tuned and _suits_conv(columns, weight):
        return torch.conv2d(columns.transpose(1, 2), weight[0, :, :, None, None]).transpose(1, 2)
    return _times(weight, columns)


def _to_weight(cotangent: Tensor, columns: Tensor, weight: Tensor, tuned: bool) -> Tensor:
    cotangent, columns = _fold(cotangent), _fold(_grouped(columns, weight))
    if tuned and _suits_conv(columns, weight):
        # With points for channels, the columns are a channels-last image and need no reordering.
        image = columns[None].permute(0, 3, 1, 2)
        return torch.conv2d(image, cotangent[0, :, :, None, None]).squeeze(2)
    return cotangent @ columns.mT


def _value(
    image: Tensor, coords: Tensor, mask: Maybe, weight: Tensor, o: Options, tuned: bool = False
) -> Tensor:
    return _product(points.gather(image, coords, mask, None, o), weight, tuned)


def _values(
    cotangent: Tensor, weight: Tensor, image: Tensor, coords: Tensor, tuned: bool
) -> Tensor:
    """The cotangent of the columns."""
    if tuned and _suits_conv(cotangent, weight):
        values = torch.conv_transpose2d(cotangent.transpose(1, 2), weight[0, :, :, None, None])
    else:
        values = _times(weight.mT, cotangent)
    return values.reshape(*image.shape[:3], *coords.shape[2:4])


def _gradients(*args: Any) -> list[Any]:
    """Of one chunk."""
    image, coords, mask, weight, cotangent, wanted, o = args
    grads: list[Maybe] = [None] * 4
    if wanted[3]:
        grads[3] = _to_weight(cotangent, points.gather(image, coords, mask, None, o), weight, True)
    if any(wanted[:3]):
        values = _values(cotangent, weight, image, coords, True)
        if wanted[0]:
            grads[0] = points.scatter(values, coords, mask, None, list(image.shape), o)
        if any(wanted[1:3]):
            grads[1:3] = _CONTRACT(image, values, coords, mask, None, wanted[1:3], o)
    return grads


def _changes(tangents: Any, *args: Any) -> list[Maybe]:
    """How the gradients change with the operands and the cotangent. This is not chunked."""
    image, coords, mask, weight, cotangent, wanted, o = args
    to_image, to_coords, to_mask, to_weight, to_cotangent = tangents
    changes: list[Maybe] = [None] * 4
    if wanted[3]:
        to_columns = _GATHER.jvp([*tangents[:3], None], image, coords, mask, None, o)
        columns = None if to_cotangent is None else points.gather(image, coords, mask, None, o)
        pairs = _given((cotangent, to_columns), (to_cotangent, columns))
        changes[3] = total([_to_weight(*pair, weight, False) for pair in pairs])
    if any(wanted[:3]):
        values = _values(cotangent, weight, image, coords, False)
        pairs = _given((cotangent, to_weight), (to_cotangent, weight))
        to_values = total([_values(*pair, image, coords, False) for pair in pairs])
        moves, operands = (to_values, to_coords, to_mask, None), (values, coords, mask, None)
        if wanted[0]:
            changes[0] = _SCATTER.jvp(moves, *operands, list(image.shape), o)
        if any(wanted[1:3]):
            changes[1:3] = _CONTRACT.jvp((to_image, *moves), image, *operands, wanted[1:3], o)
    return [change if want else None for change, want in zip(changes, wanted, strict=True)]


def _given(*pairs: tuple[Maybe, Maybe]) -> list[tuple[Tensor, Tensor]]:
    return [(a, b) for a, b in pairs if a is not None and b is not None]


def _chunks(image: Tensor, coords: Tensor, least: int = 0) -> Iterator[tuple[slice, Any]]:
    """A chunk's images, and the index of its points. It is whole images, or a run of points."""
    budget = max(_CPU_BUDGET if image.is_cpu else _DEVICE_BUDGET, least)
    depth, count = math.prod(image.shape[1:3]) * coords.shape[2], coords.shape[3]
    items = max(budget // max(depth * count, 1), 1)
    parts = max(math.ceil(depth * count / budget), 1)
    step = 16 * max(math.ceil(count / parts / 16), 1)  # whole vectors
    for item in range(0, len(image), items):
        for first in range(0, count, step):
            rows = slice(item, item + items)
            yield rows, (rows, slice(None), slice(None), slice(first, first + step))


def _part(tensor: Maybe, at: Any) -> Maybe:
    return None if tensor is None else tensor[at]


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
    schema = f"({_OPERANDS}, {_OPTIONS}) -> Tensor"

    def fake(self, *args: Any) -> Tensor:
        self.check(*args)
        image, coords, _, weight, o = args
        return image.new_empty([image.shape[0], *weight.shape[:2], coords.shape[3]], dtype=o.dtype)

    # ONNX export sees the two steps, in one piece.
    def _call_eagerly(self, *args: Any) -> Any:
        return _value(*args) if _exporting_to_onnx() else super()._call_eagerly(*args)

    def _autograd(self, keys: Any, *flat: Any) -> Any:
        if _exporting_to_onnx():
            return _value(*self._pack(flat))
        return super()._autograd(keys, *flat)

    @torch.no_grad()
    def _kernel(self, *args: Any) -> Tensor:
        out, (image, coords, mask, weight, o) = self.fake(*args), args
        for rows, at in _chunks(image, coords) if out.numel() else ():
            out[at] = _value(image[rows], coords[at], _part(mask, at), weight, o, tuned=True)
        return out

    def vmap(self, size: int, dims: Any, *args: Any) -> Tensor:
        return _from_groups(self(*self._as_groups(size, dims, args)), 1, size)

    def vjp(self, needs: Any, cotangents: Any, *args: Any) -> list[Maybe]:
        wanted = list(needs[:4])
        grads = _BACKWARD(*args[:4], cotangents[0], wanted, args[4])
        return [grad if want else None for grad, want in zip(grads, wanted, strict=True)]

    def jvp(self, tangents: Any, *args: Any) -> Maybe:
        image, coords, mask, weight, o = args
        columns = _GATHER.jvp([*tangents[:3], None], image, coords, mask, None, o)
        terms = [] if columns is None else [_product(columns, weight, False)]
        if tangents[3] is not None:
            terms.append(self(image, coords, mask, tangents[3], o))
        return total(terms)


class _Backward(_OverPoints):
    """The gradients of the four operands. One that is not wanted is empty."""

    name, tensors, extras = "deform_conv_backward", 5, 1
    schema = (
        f"({_OPERANDS}, Tensor cotangent, bool[] wanted, {_OPTIONS}) "
        "-> (Tensor, Tensor, Tensor, Tensor)"
    )

    def fake(self, *args: Any) -> tuple[Tensor, ...]:
        self.check(*args)
        pairs = zip(args[:4], args[5], strict=True)
        return tuple(t.new_empty(t.shape) if want else args[4].new_empty(0) for t, want in pairs)

    @torch.no_grad()
    def _kernel(self, *args: Any) -> tuple[Tensor, ...]:
        image, coords, mask, weight, cotangent, wanted, o = args
        outs = list(self.fake(*args))
        if not cotangent.numel():
            return tuple(out.zero_() for out in outs)
        outs[3].zero_()
        # Each chunk gives a gradient for its whole image, which smaller chunks would not repay.
        least = math.prod(image.shape[1:]) if wanted[0] else 0
        pushed: Any = None
        for rows, at in _chunks(image, coords, least):
            chunk = image[rows], coords[at], _part(mask, at), weight, cotangent[at].contiguous()
            grads = _gradients(*chunk, wanted, o)
            if wanted[0]:
                pushed = grads[0] if at[3].start == 0 else pushed.add_(grads[0])
                if at[3].stop >= coords.shape[3]:
                    outs[0][rows] = pushed
            for i in (1, 2):
                if wanted[i]:
                    outs[i][at] = grads[i]
            if wanted[3]:
                outs[3] += grads[3]
        return tuple(outs)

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
