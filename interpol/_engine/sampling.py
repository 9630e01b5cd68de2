"""Pull and push as users know them, over the primitives: batch and channel axes, complex
numbers, labels, and the prefilter.
"""

import math

import torch
from torch import Tensor

from interpol._backends import codes
from interpol._backends.filters import FilterOptions
from interpol._backends.options import Options, broadcast, real_dtype
from interpol._engine import points, shortcut
from interpol._engine.arguments import (
    Flag,
    PerAxis,
    check_shape,
    check_tensors,
    float_coords,
    margin_of,
    per_axis,
    result_dtype,
)
from interpol._engine.grids import identity_grid
from interpol._engine.prefilter import prefilter


def real_part(input: Tensor) -> Tensor:
    return torch.real(input) if input.is_complex() else input


def make_options(
    input: Tensor,
    coords: Tensor,
    ndim: int,
    interpolation: PerAxis,
    bound: PerAxis,
    extrapolate: Flag,
    fill: float = 0.0,
    nu: int = 0,
    source: int = codes.GRID,
    lattice: list[int] | None = None,
    reduce: bool = False,
    pulls: bool = False,
) -> Options:
    """With `pulls`, integers are labels, and they and copied samples keep their type."""
    order = per_axis("interpolation", interpolation, ndim)
    part = real_part(input)
    keeps = pulls and (max(order) == 0 or not part.is_floating_point())
    no_lattice: list[int] = []
    return Options(
        part.dtype if keeps else result_dtype(part, coords),
        order,
        per_axis("bound", bound, ndim),
        no_lattice if lattice is None else lattice,
        margin_of(extrapolate),
        fill,
        nu,
        source,
        reduce,
    )


def grid_dims(name: str, input: Tensor, argument: str, grid: Tensor) -> int:
    """D, for a grid (..., *spatial, D) with D spatial axes."""
    check_tensors(name, input, argument, grid)
    ndim = int(grid.shape[-1]) if grid.dim() > 0 else 0
    if ndim == 0 or grid.dim() <= ndim:
        raise ValueError(
            f"{name}: {argument} must be (..., *spatial, D) with D >= 1 spatial axes, "
            f"got shape {list(grid.shape)}"
        )
    return ndim


def with_rank(tensor: Tensor, rank: int) -> Tensor:
    for _ in range(rank - tensor.dim()):
        tensor = tensor.unsqueeze(0)
    return tensor


def align(name: str, input: Tensor, ndim: int, coords: Tensor, tail: int) -> tuple[Tensor, Tensor]:
    """Gives input a channel axis, and both the same number of batch axes.

    input has ndim axes after its channels, and coords has `tail` after its batch.
    """
    if input.dim() < ndim:
        raise ValueError(
            f"{name}: input needs {ndim} spatial axes or more, got shape {list(input.shape)}"
        )
    rank = max(input.dim() - ndim - 1, coords.dim() - tail)
    input, coords = with_rank(input, rank + ndim + 1), with_rank(coords, rank + tail)
    for i in range(rank):
        a, b = input.size(i), coords.size(i)
        if a != b and a != 1 and b != 1:
            raise ValueError(
                f"{name}: the batch shapes of input, {list(input.shape[:rank])}, and of the "
                f"coordinates, {list(coords.shape[:rank])}, must match or be 1 on each axis"
            )
    return input, float_coords(coords)


def filter_options(o: Options, dtype: torch.dtype, transpose: bool) -> FilterOptions:
    return FilterOptions(dtype, o.order, o.bound, list(range(-len(o.order), 0)), transpose)


def with_fill(o: Options, fill: float, dtype: torch.dtype) -> Options:
    # TorchScript has no _replace.
    return Options(dtype, o.order, o.bound, o.lattice, o.margin, fill, *o[6:])


def coefficients(image: Tensor, o: Options) -> Tensor:
    real = real_dtype([image.dtype, o.dtype])
    # torch.compile may make the fill a symbol, which math.isfinite does not take.
    if o.fill != 0 and abs(o.fill) < math.inf and codes.ZERO in o.bound:
        # The fill reaches the samples near an edge. Solve for what is left of them.
        spatial = list(image.shape[-len(o.order) :])
        zeros = image.new_zeros([1], dtype=real).expand([1] + spatial)
        plain = Options(real, o.order, o.bound, spatial, codes.NO_WINDOW, o.fill)
        grid = identity_grid(spatial, real, image.device)
        image = image - points.gather(zeros, grid, None, None, plain)
    return prefilter(image, filter_options(o, real, False))


def _pull_real(
    image: Tensor,
    coords: Tensor,
    weight: Tensor | None,
    index: Tensor | None,
    o: Options,
    filtered: bool,
) -> Tensor:
    if filtered and max(o.order) > 1:
        image = coefficients(image, o)
    return points.gather(image, coords, weight, index, o)


def pull(
    name: str,
    image: Tensor,
    coords: Tensor,
    weight: Tensor | None,
    index: Tensor | None,
    o: Options,
    filtered: bool,
) -> Tensor:
    """Samples aligned operands of any type."""
    if 0 in list(image.shape)[-len(o.order) :]:
        raise ValueError(f"{name}: input has an empty spatial axis, in shape {list(image.shape)}")
    if image.is_floating_point():
        return _pull_real(image, coords, weight, index, o, filtered)
    if image.is_complex():
        real = _pull_real(torch.real(image), coords, weight, index, o, filtered)
        o = with_fill(o, 0.0, o.dtype)
        return torch.complex(
            real, _pull_real(torch.imag(image), coords, weight, index, o, filtered)
        )
    if o.dtype == image.dtype:
        return points.vote(image, coords, index, o)
    return _pull_real(image.to(real_dtype([o.dtype])), coords, weight, index, o, filtered)


def _push_real(
    values: Tensor, coords: Tensor, size: list[int], o: Options, filtered: bool
) -> Tensor:
    if not (filtered and max(o.order) > 1):
        return points.scatter(values, coords, None, None, size, o)
    wide = with_fill(o, 0.0, real_dtype([o.dtype]))
    pushed = points.scatter(values, coords, None, None, size, wide)
    return prefilter(pushed, filter_options(o, o.dtype, True))


def push(values: Tensor, coords: Tensor, shape: list[int], o: Options, filtered: bool) -> Tensor:
    """The adjoint of pull, for aligned operands with D point axes."""
    rank = values.dim() - len(shape) - 1
    batch = broadcast(list(values.shape[:rank]), list(coords.shape[:rank]))
    size = batch + [values.shape[rank]] + shape
    if 0 in shape:
        return values.new_zeros(size, dtype=values.dtype if values.is_complex() else o.dtype)
    if values.is_complex():
        real = _push_real(torch.real(values), coords, size, o, filtered)
        return torch.complex(real, _push_real(torch.imag(values), coords, size, o, filtered))
    if not values.is_floating_point():
        values = values.to(real_dtype([o.dtype]))
    return _push_real(values, coords, size, o, filtered)


def drop_channel(out: Tensor, input: Tensor, ndim: int, aligned: Tensor) -> Tensor:
    """An input with no channel axis gives a result with none, unless there is a batch."""
    return out.squeeze(0) if input.dim() == ndim and aligned.dim() == ndim + 1 else out


def _pull_field(
    input: Tensor,
    field: Tensor,
    name: str,
    interpolation: PerAxis,
    bound: PerAxis,
    extrapolate: Flag,
    filtered: bool,
    fill: float,
    nu: int,
    source: int,
) -> Tensor:
    """Pull, or one of its derivatives, through a grid or a displacement."""
    ndim = grid_dims(name, input, "grid" if source == codes.GRID else "displacement", field)
    o = make_options(
        input,
        field,
        ndim,
        interpolation,
        bound,
        extrapolate,
        fill,
        nu,
        source,
        None,
        False,
        nu == 0,
    )
    image, coords = align(name, input, ndim, field, ndim + 1)
    return drop_channel(pull(name, image, coords, None, None, o, filtered), input, ndim, image)


def _push_field(
    input: Tensor,
    field: Tensor,
    name: str,
    shape: list[int] | None,
    interpolation: PerAxis,
    bound: PerAxis,
    extrapolate: Flag,
    filtered: bool,
    source: int,
) -> Tensor:
    """Push through a grid or a displacement, whose spatial axes broadcast with the input's."""
    argument = "grid" if source == codes.GRID else "displacement"
    ndim = grid_dims(name, input, argument, field)
    o = make_options(input, field, ndim, interpolation, bound, extrapolate, 0.0, 0, source)
    values, coords = align(name, input, ndim, field, ndim + 1)
    own, other = list(values.shape[-ndim:]), list(coords.shape[-ndim - 1 : -1])
    if own != other:
        if any([own[d] != other[d] and own[d] != 1 and other[d] != 1 for d in range(ndim)]):
            raise ValueError(
                f"{name}: the spatial shapes of input, {own}, and of {argument}, {other}, "
                "must match or be 1 on each axis"
            )
        own = broadcast(own, other)
        values = values.expand(list(values.shape[:-ndim]) + own)
        coords = coords.expand(list(coords.shape[: -ndim - 1]) + own + [ndim])
    size = check_shape(name, own if shape is None else shape, ndim, 0)
    return drop_channel(push(values, coords, size, o, filtered), input, ndim, values)


def pull_field(
    input: Tensor, field: Tensor, options: tuple[str, PerAxis, PerAxis, Flag, bool, float, int, int]
) -> Tensor:
    if torch.jit.is_scripting():
        return _pull_field(input, field, *options)
    else:
        return shortcut.call(_pull_field, input, field, options)


def push_field(
    input: Tensor,
    field: Tensor,
    options: tuple[str, list[int] | None, PerAxis, PerAxis, Flag, bool, int],
) -> Tensor:
    if torch.jit.is_scripting():
        return _push_field(input, field, *options)
    else:
        return shortcut.call(_push_field, input, field, options)
