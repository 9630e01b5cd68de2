"""The product form of Tables: each box k reads one image through one table for each axis.

    product_apply[k, c, i, j] = sum over s and t of weight[k, 0, i, s] * weight[k, 1, j, t]
                                * source[image[k], c, index[k, 0, i, s], index[k, 1, j, t]]

and so on in any dimension. An index outside its axis, such as -1, is an absent tap. The sum is
linear in the source and in each axis's weights. Its adjoint in the source is itself with `size`
given, and product_dot is its gradient in the weights. A box without an image is NaN, and adds
nothing to either.
"""

import math
from typing import Any

import torch
from torch import Tensor

from interpol import _backends
from interpol._backends import codes
from interpol._backends.options import real_dtype
from interpol._backends.product import ProductOptions, values_shape
from interpol._engine.capture import is_readable
from interpol._engine.internals import binding
from interpol._engine.primitive import Primitive, batch_first, total

_OPTIONS = "ScalarType dtype, int[] bins, bool grouped, SymInt[] size"
_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def _check(images: int, image: Tensor, index: Tensor, *floats: Tensor) -> None:
    if any(t.device != image.device for t in (index, *floats)):
        devices = [str(t.device) for t in (image, index, *floats)]
        raise ValueError(f"the operands must share a device, got {devices}")
    if any(t.dtype not in _FLOATS for t in floats):
        raise TypeError(f"expected floats, got {[t.dtype for t in floats]}")
    if any(t.is_floating_point() or t.is_complex() for t in (image, index)):
        raise TypeError(f"indices must be integers, got {image.dtype} and {index.dtype}")
    if image.is_cpu and image.dim() == 1 and image.numel():
        least, most = map(int, image.aminmax())
        if least >= 0 and most < images:
            return
        for row in (((image < 0) | (image >= images)) & (image != codes.NAN_BOX)).nonzero()[:1]:
            valid = f"must be 0 to {images - 1}" if images else "finds an empty batch"
            raise IndexError(f"the image index in row {int(row)} {valid}, got {int(image[row])}")


def _check_result(o: ProductOptions) -> None:
    if o.dtype not in _FLOATS:
        raise TypeError(f"the result must be floats, got {o.dtype}")


def _to_values(o: ProductOptions, like: Tensor) -> ProductOptions:
    return ProductOptions(like.dtype, o.bins, o.grouped, [])


def _to_source(o: ProductOptions, like: Tensor) -> ProductOptions:
    return ProductOptions(like.dtype, o.bins, o.grouped, list(like.shape))


def _axis_masks(weight: Tensor) -> tuple[Tensor, ...]:
    axes = torch.arange(weight.shape[1], device=weight.device)
    return (axes[:, None] == axes)[..., None, None].unbind()


def _varied(weight: Tensor, change: Tensor) -> list[Tensor]:
    """The weights with each axis in turn replaced: the terms of the product rule."""
    return [torch.where(mask, change, weight) for mask in _axis_masks(weight)]


def _folded(size: int, tensor: Tensor, dim: int | None) -> Tensor:
    """vmap's axis merged into the first."""
    tensor = batch_first(tensor, dim)
    return tensor.expand(size, *tensor.shape[1:]).flatten(0, 1)


def _folded_images(size: int, image: Tensor, dim: int | None, images: int) -> Tensor:
    """Indices into a source that was folded. Those out of range stay so."""
    image = batch_first(image, dim)
    start = torch.arange(size, device=image.device)[:, None] * images
    beyond = torch.where(image < 0, image, image + (size - 1) * images)
    return torch.where((image >= 0) & (image < images), image + start, beyond).flatten()


def _fold_reads(
    size: int, dims: Any, source: Tensor, image: Tensor, *per_box: Tensor
) -> list[Tensor]:
    """The operands of a kernel that reads the source. One that all share is not copied."""
    rest = [_folded(size, t, dim) for t, dim in zip(per_box, dims[2:], strict=True)]
    if dims[0] is None:
        return [source, _folded(size, image, dims[1]), *rest]
    images = batch_first(source, dims[0]).shape[1]
    return [_folded(size, source, dims[0]), _folded_images(size, image, dims[1], images), *rest]


def _unfolded(size: int, out: Tensor, image: Tensor, dim: int | None) -> Tensor:
    return out.unflatten(0, (size, batch_first(image, dim).shape[1]))


class _Apply(Primitive):
    name, record, tensors = "product_apply", ProductOptions, 4
    schema = f"(Tensor operand, Tensor image, Tensor index, Tensor weight, {_OPTIONS}) -> Tensor"

    def check(self, operand: Tensor, image: Tensor, index: Tensor, weight: Tensor, o: Any) -> None:
        _check_result(o)
        _check((o.size or operand.shape)[0], image, index, operand, weight)

    def fake(self, operand: Tensor, image: Tensor, index: Tensor, weight: Tensor, o: Any) -> Tensor:
        values = operand if o.size else None
        shape = values_shape(o, o.size or operand.shape, image, index, weight, values)
        return operand.new_empty(o.size or shape, dtype=o.dtype)

    def vmap(self, size: int, dims: Any, *args: Any) -> Tensor:
        *tensors, o = args
        if not o.size:
            return _unfolded(size, self(*_fold_reads(size, dims, *tensors), o), args[1], dims[1])
        values, index, weight = (_folded(size, tensors[i], dims[i]) for i in (0, 2, 3))
        image = _folded_images(size, tensors[1], dims[1], o.size[0])
        out = self(values, image, index, weight, o._replace(size=[size * o.size[0], *o.size[1:]]))
        return out.unflatten(0, (size, o.size[0]))

    def vjp(self, needs: Any, cotangents: Any, *args: Any) -> list[Tensor | None]:
        (cotangent,), (operand, image, index, weight, o) = cotangents, args
        grads: list[Tensor | None] = [None] * 4
        if needs[0]:
            back = (_to_values if o.size else _to_source)(o, operand)
            grads[0] = self(cotangent, image, index, weight, back)
        if needs[3]:
            pair = (cotangent, operand) if o.size else (operand, cotangent)
            grads[3] = _DOT(*pair, image, index, weight, _to_values(o, weight))
        return grads

    def jvp(self, tangents: Any, *args: Any) -> Tensor | None:
        operand, image, index, weight, o = args
        pairs = [] if tangents[0] is None else [(tangents[0], weight)]
        if tangents[3] is not None:
            pairs += [(operand, w) for w in _varied(weight, tangents[3])]
        return total([self(x, image, index, w, o) for x, w in pairs])


class _Dot(Primitive):
    name, record, tensors = "product_dot", ProductOptions, 5
    schema = (
        "(Tensor source, Tensor values, Tensor image, Tensor index, Tensor weight, "
        f"{_OPTIONS}) -> Tensor"
    )

    def check(self, source: Tensor, values: Tensor, *rest: Any) -> None:
        image, index, weight, o = rest
        _check_result(o)
        _check(len(source), image, index, source, values, weight)

    def fake(self, source: Tensor, values: Tensor, *rest: Any) -> Tensor:
        image, index, weight, o = rest
        values_shape(o, source.shape, image, index, weight, values)
        return source.new_empty(index.shape, dtype=o.dtype)

    def vmap(self, size: int, dims: Any, *args: Any) -> Tensor:
        order = 0, 2, 1, 3, 4
        folded = _fold_reads(size, [dims[i] for i in order], *(args[i] for i in order))
        return _unfolded(size, self(*(folded[i] for i in order), args[5]), args[2], dims[2])

    def _curvature(self, change: Tensor, *args: Any) -> list[Tensor]:
        """The Hessian in the weights, times `change`. No axis's gradient has its own weights."""
        *operands, weight, o = args
        terms = zip(_axis_masks(weight), _varied(weight, change), strict=True)
        return [torch.where(mask, 0.0, self(*operands, w, o)) for mask, w in terms]

    def vjp(self, needs: Any, cotangents: Any, *args: Any) -> list[Tensor | None]:
        (change,), (source, values, image, index, weight, o) = cotangents, args
        grads: list[Tensor | None] = [None] * 5
        varied = _varied(weight, change)
        for i, x, back in (0, values, _to_source(o, source)), (1, source, _to_values(o, values)):
            if needs[i]:
                grads[i] = total([_APPLY(x, image, index, w, back) for w in varied])
        if needs[4]:
            grads[4] = total(self._curvature(change, *args[:-1], _to_values(o, weight)))
        return grads

    def jvp(self, tangents: Any, *args: Any) -> Tensor | None:
        changed = [i for i in (0, 1) if tangents[i] is not None]
        terms = [self(*args[:i], tangents[i], *args[i + 1 :]) for i in changed]
        return total(terms + ([] if tangents[4] is None else self._curvature(tangents[4], *args)))


class _Argmax(Primitive):
    """Each bin's first maximum among the source's elements, counted from codes.FIRST_ELEMENT."""

    name, record, tensors, linear = "product_argmax", ProductOptions, 3, True
    schema = f"(Tensor source, Tensor image, Tensor index, {_OPTIONS}) -> Tensor"

    def check(self, source: Tensor, image: Tensor, index: Tensor, o: ProductOptions) -> None:
        if o.grouped:
            raise ValueError("the arg-max has no channel groups")
        _check(len(source), image, index, source)

    def fake(self, source: Tensor, image: Tensor, index: Tensor, o: ProductOptions) -> Tensor:
        return source.new_empty(values_shape(o, source.shape, image, index), dtype=torch.int64)

    def vmap(self, size: int, dims: Any, *args: Any) -> Tensor:
        out = _unfolded(size, self(*_fold_reads(size, dims, *args[:3]), args[3]), args[1], dims[1])
        if dims[0] is None:
            return out
        each, first = max(args[0].numel() // max(size, 1), 1), codes.FIRST_ELEMENT
        return torch.where(out < first, out, (out - first) % each + first)

    def jvp(self, tangents: Any, *args: Any) -> None:
        return None


_APPLY, _DOT, _ARGMAX = _Apply(), _Dot(), _Argmax()


def product_apply(
    source: Tensor, image: Tensor, index: Tensor, weight: Tensor, o: ProductOptions
) -> Tensor:
    if torch.jit.is_scripting():
        return torch.ops.interpol.product_apply(source, image, index, weight, *o)
    else:
        return _APPLY(source, image, index, weight, o)


@binding.opaque
def _greatest(source: Tensor, image: Tensor, index: Tensor, o: ProductOptions) -> Tensor | None:
    """A plain eager call that records no gradient need not know where the maxima are."""
    if (source.requires_grad and torch.is_grad_enabled()) or binding.needs_dispatcher(
        (source, image, index)
    ):
        return None
    _ARGMAX.check(source, image, index, o)
    out = _backends.run("product_greatest", source, image, index, o)
    return out if out is None else out.nan_to_num_(math.nan, math.inf, _lowest(source.dtype))


def product_max(source: Tensor, image: Tensor, index: Tensor, bins: list[int]) -> Tensor:
    """The maximum over each bin's taps: 0 if it has none, and the lowest float if all are NaN."""
    o = ProductOptions(torch.int64, bins, False, bins[:0])
    if torch.jit.is_scripting():
        found = torch.ops.interpol.product_argmax(source.detach(), image, index, *o)
    else:
        out = None if torch.compiler.is_compiling() else _greatest(source, image, index, o)
        if out is not None:
            return out
        found = _ARGMAX(source.detach(), image, index, o)
    # At least float32, for the sums of the backward.
    like = source.new_zeros([1], dtype=real_dtype([source.dtype]))
    lacking = [like, like + _lowest(source.dtype), like + math.nan]
    wide, first = source.to(like.dtype), codes.FIRST_ELEMENT
    if not torch.jit.is_scripting():  # noqa: SIM102
        # A few bins do not repay a copy of the source.
        if is_readable(found) and 0 < 3 * found.numel() < source.numel():
            maxima = _elements(wide, (found - first).clamp(min=0))
            others = _elements(torch.cat(lacking), found.clamp(max=first - 1))
            return torch.where(found < first, others, maxima).to(source.dtype)
    return _elements(torch.cat(lacking + [wide.flatten()]), found).to(source.dtype)


def _elements(tensor: Tensor, index: Tensor) -> Tensor:
    # `take` needs no copy and uses every thread, but then its backward adds in no fixed order.
    if not torch.jit.is_scripting():
        plain = is_readable(tensor) and is_readable(index)
        if plain and (not tensor.requires_grad or index.numel() < 1 << 12):
            return tensor.take(index)
    return tensor.flatten().gather(0, index.flatten()).view_as(index)


def _lowest(dtype: torch.dtype) -> float:
    if dtype == torch.float16:
        return -65504.0
    return -3.3895313892515355e38 if dtype == torch.bfloat16 else -3.4028234663852886e38
