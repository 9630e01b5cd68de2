"""The registered operators of the Points primitive, and their rules.

    gather[r, c, p, a] = sum over k of weight[r, p, k] * d^a S(image[index[r], c])(x[r, p, k])

S is the interpolant, and `shapes_of` gives the operands' shapes. gather, scatter and contract are
the partial derivatives of one scalar, <values, gather(image)>: in the values, in the image, and
in the coordinates and weights. So each one's derivatives are the others, with nu raised.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.arguments import fill_of
from interpol._core.grids import apply_matrix, before_projection, identity_grid, project
from interpol._core.options import (
    Options,
    Shapes,
    adjoint_options,
    gradient_shapes,
    shape_or_none,
    shapes_of,
    stored_axes,
)
from interpol._core.types import FLOATS, LEVELS, laid_out, real_dtype
from interpol._dispatch.capture import has_derivative
from interpol._dispatch.internals import binding
from interpol._dispatch.primitive import Changes, Dims, Maybe, Needs, Primitive, batch_first, total

OPTIONS = (
    "ScalarType dtype, int[] order, int[] bound, SymInt[] lattice, float margin, float fill, "
    "int nu, int source, bool reduce, int units, int fold, bool round_up, bool closed, "
    "bool channels_last=False, bool pyramid=False"
)


def _shapes(o: Options, size: Sequence[int], coords: Tensor, *others: Maybe) -> Shapes:
    return shapes_of(o, list(size), list(coords.shape), *map(shape_or_none, others))


def _check(o: Options, size: Sequence[int], index: Maybe, first: Tensor, *floats: Maybe) -> None:
    """What the shapes do not say: types, devices, and on the CPU the range of the index."""
    for t in floats:
        if t is not None and (t.dtype not in FLOATS or t.device != first.device):
            raise ValueError(f"expected floats on {first.device}, got {t.dtype} on {t.device}")
    if index is None:
        return
    if index.is_floating_point() or not (
        index.device == first.device or (o.pyramid and index.is_cpu)
    ):
        raise ValueError(f"index must hold integers on {first.device}, got {index.type()}")
    if o.pyramid:
        for level, (*shape, start) in enumerate(index.tolist() if index.is_cpu else []):
            if min(shape) < 1 or not 0 <= start <= size[-1] - math.prod(shape):
                raise RuntimeError(
                    f"level {level}, of shape {shape} from position {start}, is empty or does not "
                    f"fit the {size[-1]} positions of the input"
                )
    elif index.is_cpu and index.numel():
        rows = index.reshape(-1, index.shape[-1])
        limits = list(size[: rows.shape[1]])
        wrong = ((rows < 0) | (rows >= rows.new_tensor(limits, dtype=torch.int64))).nonzero()
        if len(wrong):
            row, axis = wrong[0].tolist()
            raise IndexError(
                f"index: row {row} asks for image {int(rows[row, axis])}, "
                f"but the valid range is 0 to {limits[axis] - 1}"
            )


def _check_numbers(o: Options, *data: Tensor, results: Sequence[torch.dtype] = FLOATS) -> None:
    for t in data:
        if t.dtype not in FLOATS + LEVELS or o.dtype not in results or t.device != data[0].device:
            raise ValueError(
                f"expected floats, or integers of 8 or 16 bits, on {data[0].device}; "
                f"got {t.dtype} on {t.device} for a result of {o.dtype}"
            )


def _unbatched(pyramid: Maybe, dim: int | None) -> Maybe:
    if dim is not None:
        raise ValueError("vmap cannot map over a pyramid's table: all items must share it")
    return pyramid


def _batched_image(
    size: int, image: Tensor, image_dim: int | None, index: Maybe, index_dim: int | None, o: Options
) -> tuple[Tensor, Maybe]:
    if index is None or o.pyramid:
        return batch_first(image, image_dim), _unbatched(index, index_dim)
    if image_dim is None:
        return image, batch_first(index, index_dim)
    return batch_first(image, image_dim), _lookup_batch(size, batch_first(index, index_dim))


def _lookup_batch(size: int, index: Tensor) -> Tensor:
    """Makes each item of vmap's batch look up its own images."""
    shape = [size, *index.shape[1:-1]]
    item = torch.arange(size, device=index.device).view(size, *[1] * (index.dim() - 1))
    return torch.cat([item.expand(*shape, 1), index.expand(*shape, -1)], -1)


class _Direction:
    """A change of the coordinates, which turns derivative nu + 1 into a change of derivative nu."""

    def __init__(self, change: Tensor, coords: Tensor, rank: int, o: Options) -> None:
        change = change.to(real_dtype([change.dtype, o.dtype]))
        if o.source >= codes.MATRIX:
            change = apply_matrix(change, o.lattice)
        if o.source == codes.PROJECTIVE:
            points = apply_matrix(coords.to(change.dtype), o.lattice)
            ahead = points[..., -1:] > codes.HORIZON
            change = change[..., :-1] - project(points).where(ahead, 0) * change[..., -1:]
            change = change / points[..., -1:].where(ahead, 1)
        self._points, self._o = change.shape[rank:-1], o
        self._summed = rank + len(self._points)
        change = change.unsqueeze(rank)
        self._change = change.reshape(*change.shape[:-1], *[1] * o.nu, change.shape[-1])
        self.options = o._replace(nu=o.nu + 1, reduce=False, dtype=change.dtype)

    def raised(self, values: Tensor) -> Tensor:
        if self._o.reduce:
            values = values.unsqueeze(self._summed)
        return values.unsqueeze(-1) * self._change

    def lowered(self, slopes: Tensor) -> Tensor:
        values = (slopes * self._change).sum(-1)
        return values.sum(self._summed) if self._o.reduce else values


def _batch_rank(size: Sequence[int], index: Maybe, o: Options) -> int:
    return len(size) - stored_axes(o) - 1 if index is None or o.pyramid else index.dim() - 1


def _partials(
    needs: Sequence[bool],
    image: Tensor,
    values: Tensor,
    coords: Tensor,
    weight: Maybe,
    index: Maybe,
    o: Options,
) -> list[Maybe]:
    """The derivatives of <values, gather(image)> in image, values, coords and weight.

    Autograd sums them over the axes that were broadcast.
    """
    grads: list[Maybe] = [None] * 4
    wanted, size = [needs[2], needs[3]], list(image.shape)
    if needs[1]:
        grads[1] = GATHER(image, coords, weight, index, o._replace(dtype=values.dtype))
    if needs[0] and any(wanted):
        grads[0], *pair = GRADIENTS(image, values, coords, weight, index, wanted, o)
    elif any(wanted):
        pair = CONTRACT(image, values, coords, weight, index, wanted, o)
    elif needs[0]:
        grads[0] = SCATTER(values, coords, weight, index, size, adjoint_options(o, image.dtype))
    if any(wanted):
        grads[2:] = [grad if want else None for grad, want in zip(pair, wanted, strict=True)]
    return grads


class _Gather(Primitive):
    name, record, tensors = "gather", Options, 4
    linear = 1
    schema = f"(Tensor image, Tensor coords, Tensor? weight, Tensor? index, {OPTIONS}) -> Tensor"

    def check(self, image: Tensor, coords: Tensor, weight: Maybe, index: Maybe, o: Options) -> None:
        _check_numbers(o, image, results=FLOATS + LEVELS)
        fill_of(o.fill, o.dtype)
        _check(o, image.shape, index, image, coords, weight)

    def fake(
        self, image: Tensor, coords: Tensor, weight: Maybe, index: Maybe, o: Options
    ) -> Tensor:
        s = _shapes(o, image.shape, coords, weight, index)
        return laid_out(image.new_empty(s.values, dtype=o.dtype), o.channels_last, len(s.batch))

    def vmap(
        self,
        size: int,
        dims: Dims,
        image: Tensor,
        coords: Tensor,
        weight: Maybe,
        index: Maybe,
        o: Options,
    ) -> Tensor:
        image, index = _batched_image(size, image, dims[0], index, dims[3], o)
        return self(image, batch_first(coords, dims[1]), batch_first(weight, dims[2]), index, o)

    def vjp(
        self,
        needs: Needs,
        cotangents: Changes,
        image: Tensor,
        coords: Tensor,
        weight: Maybe,
        index: Maybe,
        o: Options,
    ) -> list[Maybe]:
        grads = _partials(
            [needs[0], False, *needs[1:3]], image, cotangents[0], coords, weight, index, o
        )
        return [grads[0], grads[2], grads[3], None]

    def jvp(
        self,
        tangents: Changes,
        image: Tensor,
        coords: Tensor,
        weight: Maybe,
        index: Maybe,
        o: Options,
    ) -> Maybe:
        to_image, to_coords, to_weight, _ = tangents
        terms = []
        if to_image is not None:
            terms.append(self(to_image, coords, weight, index, o._replace(fill=0.0)))
        if to_weight is not None:
            terms.append(self(image, coords, to_weight, index, o))
        if to_coords is not None:
            along = _Direction(to_coords, coords, _batch_rank(image.shape, index, o), o)
            slopes = self(image, coords, weight, index, along.options)
            terms.append(along.lowered(slopes).to(o.dtype))
        return total(terms)


class _Scatter(Primitive):
    name, record, tensors, extras = "scatter", Options, 4, 1
    linear = 1
    schema = (
        "(Tensor values, Tensor coords, Tensor? weight, Tensor? index, SymInt[] size, "
        f"{OPTIONS}) -> Tensor"
    )

    def check(
        self,
        values: Tensor,
        coords: Tensor,
        weight: Maybe,
        index: Maybe,
        size: list[int],
        o: Options,
    ) -> None:
        _check_numbers(o, values)
        _check(o, size, index, values, coords, weight)

    def fake(
        self,
        values: Tensor,
        coords: Tensor,
        weight: Maybe,
        index: Maybe,
        size: list[int],
        o: Options,
    ) -> Any:
        _shapes(o, size, coords, weight, index, values)
        return values.new_empty(size, dtype=o.dtype)

    def vmap(self, size: int, dims: Dims, *args: Any) -> Tensor:
        *tensors, shape, o = args
        values, coords, weight, index = map(batch_first, tensors, dims)
        plain = index is None or o.pyramid
        index = _unbatched(tensors[3], dims[3]) if plain else _lookup_batch(size, index)
        return self(values, coords, weight, index, [size, *shape], o)

    def vjp(
        self,
        needs: Needs,
        cotangents: Changes,
        values: Tensor,
        coords: Tensor,
        weight: Maybe,
        index: Maybe,
        size: list[int],
        o: Options,
    ) -> list[Maybe]:
        needs, o = [False, *needs[:3]], o._replace(fill=0.0)
        return [*_partials(needs, cotangents[0], values, coords, weight, index, o)[1:], None]

    def jvp(
        self,
        tangents: Changes,
        values: Tensor,
        coords: Tensor,
        weight: Maybe,
        index: Maybe,
        size: list[int],
        o: Options,
    ) -> Maybe:
        to_values, to_coords, to_weight, _ = tangents
        terms = []
        if to_values is not None:
            terms.append(self(to_values, coords, weight, index, size, o))
        if to_weight is not None:
            terms.append(self(values, coords, to_weight, index, size, o))
        if to_coords is not None:
            along = _Direction(to_coords, coords, _batch_rank(size, index, o), o)
            pushed = self(along.raised(values), coords, weight, index, size, along.options)
            terms.append(pushed.to(o.dtype))
        return total(terms)


class _Contract(Primitive):
    name, record, tensors, extras = "contract", Options, 5, 1
    schema = (
        "(Tensor image, Tensor values, Tensor coords, Tensor? weight, Tensor? index, "
        f"bool[] wanted, {OPTIONS}) -> (Tensor, Tensor)"
    )

    def check(
        self,
        image: Tensor,
        values: Tensor,
        coords: Tensor,
        weight: Maybe,
        index: Maybe,
        wanted: list[bool],
        o: Options,
    ) -> None:
        if len(wanted) != 2 or (wanted[1] and weight is None):
            raise ValueError(f"wanted must name the coordinates and a given weight, got {wanted}")
        _check_numbers(o, image, values)
        _check(o, image.shape, index, image, coords, weight)

    def fake(
        self,
        image: Tensor,
        values: Tensor,
        coords: Tensor,
        weight: Maybe,
        index: Maybe,
        wanted: list[bool],
        o: Options,
    ) -> Any:
        shapes = gradient_shapes(o, _shapes(o, image.shape, coords, weight, index, values), wanted)
        like = coords if weight is None else weight
        return coords.new_empty(shapes[0]), like.new_empty(shapes[1])

    def decomposed(self, *args: Any) -> Any:
        """The rules take the points for linear in `coords`. Projective ones go through a grid."""
        image, values, matrix, weight, index, wanted, o = args
        if o.source != codes.PROJECTIVE or not wanted[0] or not has_derivative(matrix):
            return None
        points = apply_matrix(matrix.to(real_dtype([matrix.dtype, o.dtype])), o.lattice)
        on_grid = o._replace(source=codes.GRID, lattice=[])
        slopes, to_weight = self(image, values, project(points), weight, index, wanted, on_grid)
        indices = identity_grid(o.lattice, points.dtype, points.device)
        indices = torch.cat([indices, torch.ones_like(indices[..., :1])], -1)
        moments = before_projection(slopes, points).unsqueeze(-1) * indices.unsqueeze(-2)
        return moments.sum(list(range(-2 - len(o.lattice), -2))).to(matrix.dtype), to_weight

    def vmap(self, size: int, dims: Dims, *args: Any) -> Any:
        image, *per_point, index, wanted, o = args
        image, index = _batched_image(size, image, dims[0], index, dims[4], o)
        return self(image, *map(batch_first, per_point, dims[1:4]), index, wanted, o)

    def vjp(
        self,
        needs: Needs,
        cotangents: Changes,
        image: Tensor,
        values: Tensor,
        coords: Tensor,
        weight: Maybe,
        index: Maybe,
        wanted: list[bool],
        o: Options,
    ) -> list[Maybe]:
        parts = []
        if wanted[0] and cotangents[0] is not None:
            along = _Direction(cotangents[0], coords, _batch_rank(image.shape, index, o), o)
            raised = along.raised(values)
            grads = _partials(needs, image, raised, coords, weight, index, along.options)
            parts.append(
                [grads[0], grads[1] if grads[1] is None else along.lowered(grads[1]), *grads[2:]]
            )
        if wanted[1] and cotangents[1] is not None:
            parts.append(
                _partials([*needs[:3], False], image, values, coords, cotangents[1], index, o)
            )
        return [*(total([part[i] for part in parts]) for i in range(4)), None]

    def jvp(
        self,
        tangents: Changes,
        image: Tensor,
        values: Tensor,
        coords: Tensor,
        weight: Maybe,
        index: Maybe,
        wanted: list[bool],
        o: Options,
    ) -> Any:
        to_image, to_values, to_coords, to_weight, _ = tangents
        pairs = []
        if to_image is not None:
            pairs.append(
                self(to_image, values, coords, weight, index, wanted, o._replace(fill=0.0))
            )
        if to_values is not None:
            pairs.append(self(image, to_values, coords, weight, index, wanted, o))
        if to_coords is not None:
            along = _Direction(to_coords, coords, _batch_rank(image.shape, index, o), o)
            pairs.append(
                self(image, along.raised(values), coords, weight, index, wanted, along.options)
            )
        if to_weight is not None:
            # The weight's own gradient does not depend on it.
            pair = self(image, values, coords, to_weight, index, wanted, o)
            pairs.append((pair[0], torch.zeros_like(pair[1])))
        return tuple(total([pair[i] for pair in pairs]) for i in range(2))


class _Gradients(_Contract):
    """scatter and contract together, which a GPU does in one kernel.

    Whatever records or differentiates it sees those two instead, so no graph ever holds it.
    """

    name = "gradients"
    schema = _Contract.schema.replace("(Tensor, Tensor)", "(Tensor, Tensor, Tensor)")

    def decomposed(self, *args: Any) -> Any:
        image, values, *points, _, o = args
        pushed = SCATTER(values, *points, list(image.shape), adjoint_options(o, image.dtype))
        return pushed, *CONTRACT(*args)

    def __call__(self, *args: Any) -> Any:
        plain = not (torch.compiler.is_compiling() or binding.needs_dispatcher(args[:5]))
        return super().__call__(*args) if plain else self.decomposed(*args)

    def fake(self, *args: Any) -> Any:  # type: ignore[override]
        return torch.empty_like(args[0]), *super().fake(*args)


class _Vote(Primitive):
    """Gather on a label map. Its result is an integer, so it has no derivatives."""

    name, record, tensors = "vote", Options, 3
    schema = f"(Tensor image, Tensor coords, Tensor? index, {OPTIONS}) -> Tensor"

    def check(self, image: Tensor, coords: Tensor, index: Maybe, o: Options) -> None:
        if image.is_floating_point() or o.dtype != image.dtype or o.nu or o.reduce or o.pyramid:
            raise ValueError(f"vote takes integers and keeps their type, got {image.dtype} and {o}")
        fill_of(o.fill, o.dtype)
        _check(o, image.shape, index, image, coords)

    def fake(self, image: Tensor, coords: Tensor, index: Maybe, o: Options) -> Tensor:
        return GATHER.fake(image, coords, None, index, o)

    def vmap(
        self, size: int, dims: Dims, image: Tensor, coords: Tensor, index: Maybe, o: Options
    ) -> Tensor:
        image, index = _batched_image(size, image, dims[0], index, dims[2], o)
        return self(image, batch_first(coords, dims[1]), index, o)


GATHER, SCATTER, CONTRACT, VOTE = _Gather(), _Scatter(), _Contract(), _Vote()
GRADIENTS = _Gradients()


def gather(
    image: Tensor, coords: Tensor, weight: Tensor | None, index: Tensor | None, o: Options
) -> Tensor:
    if torch.jit.is_scripting():
        return torch.ops.interpol.gather(image, coords, weight, index, *o)
    else:
        return GATHER(image, coords, weight, index, o)


def scatter(
    values: Tensor,
    coords: Tensor,
    weight: Tensor | None,
    index: Tensor | None,
    size: list[int],
    o: Options,
) -> Tensor:
    if torch.jit.is_scripting():
        return torch.ops.interpol.scatter(values, coords, weight, index, size, *o)
    else:
        return SCATTER(values, coords, weight, index, size, o)


def vote(image: Tensor, coords: Tensor, index: Tensor | None, o: Options) -> Tensor:
    if torch.jit.is_scripting():
        return torch.ops.interpol.vote(image, coords.detach(), index, *o)
    else:
        return VOTE(image, coords.detach(), index, o)
