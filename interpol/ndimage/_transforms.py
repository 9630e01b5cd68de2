"""SciPy's geometric transforms: Points for any map, and Tables for those that keep to the axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from interpol._backends import codes
from interpol._engine import points, separable
from interpol._engine.arguments import check_shape, is_list
from interpol._engine.capture import is_readable
from interpol.ndimage._arrays import Output, to_floats, to_tensor
from interpol.ndimage._modes import Spline, by_parts, fit, mode_of


class _Call(NamedTuple):
    """The arguments that every transform takes."""

    input: Any
    output: Any
    order: int
    mode: str
    cval: Any
    prefilter: bool

    def run(
        self,
        image: Tensor,
        shape: Sequence[int],
        sample: Callable[[Spline], Tensor],
        axes: Any = None,
    ) -> Any:
        """Fits a spline along `axes`, or along all, and samples it into an output of `shape`."""
        rule, out = mode_of(self.mode, self.order), Output(self.output, self.input, image, shape)
        if any(n == 0 for n in shape):
            return out.finish(image.new_zeros(shape, dtype=out.working_dtype(image)))
        last = list(range(-len(axes), 0)) if axes else []
        ndim, dtype = len(last) or image.dim(), out.working_dtype(image)

        def resample(part: Tensor, cval: float) -> Tensor:
            part = (part.movedim(axes, last) if axes else part).unsqueeze(0)
            spline = fit(part, ndim, self.order, rule, cval, self.prefilter, dtype)
            values = sample(spline).squeeze(0)
            return values.movedim(last, axes).contiguous() if axes else values

        return out.finish(by_parts(resample, image, self.cval))


def _image(input: Any) -> Tensor:
    image = to_tensor(input, "input")
    if image.dim() == 0:
        raise RuntimeError("input needs at least one axis, got a scalar")
    return image


def _per_axis(value: Any, argument: str, image: Tensor) -> Tensor:
    values = to_floats(value, argument, image)
    if values.dim() > 0 and values.shape != (image.dim(),):
        raise RuntimeError(
            f"{argument} needs one number or {image.dim()}, got shape {tuple(values.shape)}"
        )
    return values.expand(image.dim())


def _through_matrix(
    matrix: Tensor, offset: Tensor, shape: Sequence[int]
) -> Callable[[Spline], Tensor]:
    def sample(spline: Spline) -> Tensor:
        image, origin, o = spline
        rows = torch.cat([matrix, (offset + origin).unsqueeze(-1)], 1)
        rows = rows.view(*[1] * (image.dim() - len(o.order) - 1), *rows.shape)
        return points.gather(
            image, rows, None, None, o._replace(source=codes.MATRIX, lattice=list(shape))
        )

    return sample


def _suits_points(coordinates: list[Tensor], order: int) -> bool:
    """An axis's table takes dozens of operators, and pays only if many lines share it."""
    # The two ways differ in their slopes on a kink, and in whether NaN or the fill wins.
    if not all(is_readable(x) and not _has_derivative(x) for x in coordinates):
        return False
    ndim = len(coordinates)
    cost = 8 + (order + 1) ** ndim if ndim <= 3 else 8 * (order + 3) ** ndim
    cheaper = ndim == 1 or cost * math.prod(map(len, coordinates)) < 400_000 * ndim
    return cheaper and all(math.isfinite(x.sum()) for x in coordinates)


def _has_derivative(x: Tensor) -> bool:
    return x.requires_grad or torch.autograd.forward_ad.unpack_dual(x).tangent is not None


def _along_axes(coordinates: list[Tensor]) -> Callable[[Spline], Tensor]:
    def sample(spline: Spline) -> Tensor:
        image, origin, o = spline
        if _suits_points(coordinates, o.order[0]):
            grid = torch.stack(torch.meshgrid(coordinates, indexing="ij")) + origin
            return points.gather(image, grid.movedim(0, -1), None, None, o)
        axes = separable.spline_tables([x + origin for x in coordinates], list(image.shape[1:]), o)
        return separable.pull_axes(image, axes, o)

    return sample


def _indices(n: int, like: Tensor) -> Tensor:
    return torch.arange(n, dtype=like.dtype, device=like.device)


def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    """`scipy.ndimage.map_coordinates`: samples the input at coordinates of shape (D, *out)."""
    image = _image(input)
    listed = isinstance(coordinates, (list, tuple)) and any(
        isinstance(c, Tensor) for c in coordinates
    )
    coords = (
        to_floats(coordinates, "coordinates", image)
        if listed
        else to_tensor(coordinates, "coordinates")
    )
    if coords.dtype != torch.float32:
        coords = to_floats(coords, "coordinates", image)
    if coords.dim() < 2 or coords.shape[0] != image.dim():
        raise RuntimeError(
            f"coordinates must be ({image.dim()}, *out) for this input, got {tuple(coords.shape)}"
        )

    def sample(spline: Spline) -> Tensor:
        x = to_floats(coords, "coordinates", image) + spline.origin if spline.origin else coords
        return points.gather(
            spline.coefficients, x.to(image.device).movedim(0, -1), None, None, spline.options
        )

    return _Call(input, output, order, mode, cval, prefilter).run(image, coords.shape[1:], sample)


def affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Sequence[int] | None = None,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    """`scipy.ndimage.affine_transform`: index ``i`` reads ``matrix @ i + offset``."""
    image = _image(input)
    given: Any = getattr(output, "shape", None) if output_shape is None else output_shape
    given = given if is_list(given) else image.shape
    shape = check_shape("affine_transform", given, len(given), 0)
    linear, ndim = to_floats(matrix, "matrix", image), image.dim()
    shift = _per_axis(offset, "offset", image)
    call = _Call(input, output, order, mode, cval, prefilter)
    if linear.shape == (ndim,) and len(shape) == ndim:
        lines = [_indices(n, linear) * linear[d] + shift[d] for d, n in enumerate(shape)]
        return call.run(image, shape, _along_axes(lines))
    if linear.dim() == 2 and linear.shape[1] == ndim + 1 and linear.shape[0] in (ndim, ndim + 1):
        last = [[0.0] * ndim + [1.0]]
        if len(linear) > ndim and not isinstance(matrix, Tensor) and linear[ndim:].tolist() != last:
            raise ValueError(f"the last row of a homogeneous matrix must be {last[0]}")
        linear, shift = linear[:ndim, :ndim], linear[:ndim, ndim]
    if linear.shape != (ndim, len(shape)):
        raise RuntimeError(
            f"matrix must be ({ndim}, {len(shape)}), its diagonal, or homogeneous; "
            f"got shape {tuple(linear.shape)}"
        )
    return call.run(image, shape, _through_matrix(linear, shift, shape))


def shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    """`scipy.ndimage.shift`: moves the contents by ``shift`` voxels."""
    image = _image(input)
    by = _per_axis(shift, "shift", image)
    lines = [_indices(n, by) - by[d] for d, n in enumerate(image.shape)]
    return _Call(input, output, order, mode, cval, prefilter).run(
        image, image.shape, _along_axes(lines)
    )


def _zoomed(size: Any, factor: float) -> Any:
    """round(size * factor), also for a traced or symbolic size."""
    if isinstance(size, Tensor):
        return (size.double() * factor).round().long()
    # torch cannot save a program that rounds a symbolic size.
    return size * int(factor) if factor == int(factor) else round(size * factor)


def zoom(
    input: Any,
    zoom: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Any:
    """`scipy.ndimage.zoom`: an axis of n samples gets ``round(n * zoom)``."""
    image = _image(input)
    factors = [float(f) for f in zoom] if is_list(zoom) else [float(zoom)] * image.dim()
    if len(factors) != image.dim():
        raise RuntimeError(f"zoom needs one number or {image.dim()}, got {len(factors)}")
    if not all(0 <= f < math.inf for f in factors):
        raise ValueError(f"zoom must be finite and not negative, got {factors}")
    like, shape, lines = to_floats(0.0, "zoom", image), [], []
    for size, factor in zip(image.shape, factors, strict=True):
        shape.append(_zoomed(size, factor))
        j, n, m = _indices(shape[-1], like), like + size, like + shape[-1]
        if grid_mode:
            lines.append((j + 0.5) * (n / m) - 0.5)
        else:
            # Rounding must not push the last point out of the image, where it would take cval.
            lines.append(torch.minimum(j * ((n - 1) / (m - 1).clamp(min=1)), n - 1))
    return _Call(input, output, order, mode, cval, prefilter).run(image, shape, _along_axes(lines))


def _cos_sin(degrees: Any) -> tuple[Any, Any]:
    """Exact at the multiples of 90, where a rounding error would lose the edge of the image."""
    maths: Any = torch if isinstance(degrees, Tensor) else math
    quarters = maths.floor((degrees if maths is math else degrees.detach()) / 90 + 0.5)
    rest = (degrees - 90 * quarters) * (math.pi / 180)
    c, s = (abs((quarters - behind) % 4 - 2) - 1 for behind in (0, 1))
    return c * maths.cos(rest) - s * maths.sin(rest), s * maths.cos(rest) + c * maths.sin(rest)


def rotate(
    input: Any,
    angle: Any,
    axes: Sequence[int] = (1, 0),
    reshape: bool = True,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    """`scipy.ndimage.rotate`: turns the plane of two axes about its centre, by degrees."""
    image = _image(input)
    rank = image.dim()
    plane = sorted({int(a) % rank for a in axes if a == int(a) and -rank <= a < rank})
    if len(axes) != 2 or len(plane) != 2:
        raise ValueError(f"axes must be two different axes of the input's {rank}, got {axes}")
    if not isinstance(angle, Tensor) and not abs(angle) < math.inf:
        raise ValueError(f"angle must be finite, got {angle}")
    c, s = _cos_sin(to_floats(angle, "angle", image) if isinstance(angle, Tensor) else float(angle))
    rows, columns = (image.shape[a] for a in plane)
    out = [rows, columns]
    if reshape:
        wide, tall = (abs(v.item() if isinstance(v, Tensor) else v) for v in (c, s))
        out = [
            math.floor(wide * rows + tall * columns + 0.5),
            math.floor(tall * rows + wide * columns + 0.5),
        ]
    shape = list(image.shape)
    shape[plane[0]], shape[plane[1]] = out
    # Not stacked: a loaded trace can lose the forward-mode tangents that pass through a stack.
    eye, turn, zero = (to_floats(v, "angle", image) for v in ([1, 0, 0, 1], [0, 1, -1, 0], 0))
    matrix = (c * eye + s * turn).view(2, 2)
    centre, new_centre = (
        torch.stack([(zero + n - 1) / 2 for n in sizes]) for sizes in ((rows, columns), out)
    )
    sample = _through_matrix(matrix, centre - (matrix * new_centre).sum(1), out)
    return _Call(input, output, order, mode, cval, prefilter).run(image, shape, sample, plane)
