"""SciPy's geometric transforms: Points for any map, and Tables for those that keep to the axes."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from interpol._core import anchors
from interpol._core.anchors import Lattice
from interpol._core.arguments import check_shape, is_list
from interpol._core.arrays import to_tensor
from interpol._core.types import from_parts, is_level, narrowed, real_parts, widest
from interpol._dispatch.capture import is_readable
from interpol._dispatch.fx import leaf
from interpol.ndimage._arguments import Output, to_floats
from interpol.ndimage._modes import Spline, fit, mode_of
from interpol.primitives.boxes import sample_boxes

Sampler = Callable[[Spline], Tensor]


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
        sampler: Sampler,
        geometry: Tensor,
        axes: Any = None,
    ) -> Any:
        """Fits a spline along `axes`, or along all, and samples it into an output of `shape`.

        As in SciPy, an output is `cval` where any entry along the first axis of `geometry` is NaN.
        """
        rule, out = mode_of(self.mode, self.order), Output(self.output, self.input, image, shape)
        if isinstance(self.cval, complex) and not image.is_complex():
            raise ValueError(f"cval must be real for a real input, got {self.cval}")
        dtype = out.working_dtype(image)
        if any(n == 0 for n in shape):
            return out.finish(image.new_zeros(shape, dtype=dtype))
        last = list(range(-len(axes), 0)) if axes else []
        has_nan = not is_readable(geometry) or bool(geometry.detach().sum().isnan())
        if not has_nan and out.takes_levels(image, self.cval):
            dtype = out.dtype

        def resample(part: Tensor, cval: float) -> Tensor:
            part = (part.movedim(axes, last) if axes else part).unsqueeze(0)
            spline = fit(
                part, len(last) or image.dim(), self.order, rule, cval, self.prefilter, dtype
            )
            if axes and part.dim() == 4 and part.stride(1) == 1:  # An interleaved picture.
                spline.options["channels_last"] = True
            values = sampler(spline).squeeze(0)
            values = values.movedim(last, axes).contiguous() if axes else values
            if has_nan and not (rule.bound == "zero" and self.order > 0):
                values = torch.where(geometry.isnan().any(0).to(values.device), cval, values)
            return values

        if (
            self.order == 0
            and out.dtype == image.dtype
            and image.dtype in (torch.int64, torch.uint64)
        ):
            # float64 holds 53 bits, so the samples are copied as two halves.
            bits = narrowed(torch.tensor(float(self.cval), dtype=torch.float64), image.dtype).view(
                torch.int64
            )
            pairs = [(t >> 32, t & 0xFFFFFFFF) for t in (image.view(torch.int64), bits)]
            high, low = (
                resample(part, float(cval)).long() for part, cval in zip(*pairs, strict=True)
            )
            return out.finish((high << 32 | low).view(image.dtype))
        cvals = (
            (complex(self.cval).real, complex(self.cval).imag)
            if image.is_complex()
            else (float(self.cval),)
        )
        return out.finish(from_parts(list(map(resample, real_parts(image), cvals))))


def _image(input: Any) -> Tensor:
    image = to_tensor(input, "input", only_read=True)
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


def _through_matrix(matrix: Tensor, offset: Tensor, shape: Sequence[int]) -> tuple[Sampler, Tensor]:
    def sampler(spline: Spline) -> Tensor:
        rows = torch.cat([matrix, (offset + spline.origin).unsqueeze(-1)], 1)
        return spline.sample(rows, shape=list(shape))

    return sampler, torch.cat([matrix.flatten(), offset])


def _along_axes(
    start: Tensor, step: Tensor, shape: Sequence[int], **more: Any
) -> tuple[Sampler, Tensor]:
    def sampler(spline: Spline) -> Tensor:
        image, origin, options = spline
        if not image.is_floating_point() and not is_level(image.dtype):
            image = image.to(options["dtype"])
        options = {"anchor": "first", **options, **more}
        return sample_boxes(image, start + origin, step, list(shape), **options)

    return sampler, torch.cat([start, step])


@leaf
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
        else to_tensor(coordinates, "coordinates", only_read=True)
    )
    if coords.dtype != torch.float32:
        coords = to_floats(coords, "coordinates", image)
    if coords.dim() < 2 or coords.shape[0] != image.dim():
        raise RuntimeError(
            f"coordinates must be ({image.dim()}, *out) for this input, got {tuple(coords.shape)}"
        )

    def sampler(spline: Spline) -> Tensor:
        x = to_floats(coords, "coordinates", image) + spline.origin if spline.origin else coords
        x = x.to(image.device).movedim(0, -1)
        return spline.sample(x, point_axes=x.dim() - 1)

    call = _Call(input, output, order, mode, cval, prefilter)
    return call.run(image, coords.shape[1:], sampler, coords)


@leaf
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
    given: Any = output_shape
    if not is_list(given):
        given = output.shape if isinstance(output, (np.ndarray, Tensor)) else image.shape
    shape = check_shape("affine_transform", given, len(given), 0)
    linear, ndim = to_floats(matrix, "matrix", image), image.dim()
    shift = _per_axis(offset, "offset", image)
    call = _Call(input, output, order, mode, cval, prefilter)
    if linear.shape == (ndim,) and len(shape) == ndim:
        return call.run(image, shape, *_along_axes(shift, linear, shape))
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
    return call.run(image, shape, *_through_matrix(linear, shift, shape))


@leaf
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
    call = _Call(input, output, order, mode, cval, prefilter)
    return call.run(image, image.shape, *_along_axes(-by, torch.ones_like(by), image.shape))


def _zoomed(size: Any, factor: float) -> Any:
    """round(size * factor), also for a traced or symbolic size."""
    if isinstance(size, Tensor):
        return (size.double() * factor).round().long()
    # torch cannot save a program that rounds a symbolic size.
    return size * int(factor) if factor == int(factor) else round(size * factor)


@leaf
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
    call = _Call(input, output, order, mode, cval, prefilter)
    if prefilter and all(f == 1 for f in factors):  # SciPy returns the input, so a NaN stays put.
        mode_of(mode, order)
        call = call._replace(order=0)
    if grid_mode and mode in ("constant", "wrap"):  # SciPy's own tests ask for these words.
        warnings.warn(
            f"It is recommended to use mode = grid-{mode} with grid_mode, since {mode!r} "
            "changes the outputs that lie beyond the centre of an edge pixel",
            stacklevel=3,
        )
    shape = [_zoomed(size, factor) for size, factor in zip(image.shape, factors, strict=True)]
    axes = [
        Lattice(m, n, "e" if grid_mode else "c", 0.0)
        for m, n in zip(shape, image.shape, strict=True)
    ]
    starts, spans, _ = zip(*map(anchors.box_of, axes), strict=True)
    counts = [anchors.spacing_of(axis)[1] for axis in axes]
    start, span, gaps = (
        anchors.numbers(list(v), widest(image), image) for v in (starts, spans, counts)
    )
    # SciPy divides first, which decides the ties. Its rounding can push the last point outside.
    more = {"anchor": "edges"} if grid_mode else {"margin": None, "fold": "clamp"}
    return call.run(image, shape, *_along_axes(start, span / gaps, shape, **more))


def _cos_sin(degrees: Any) -> tuple[Any, Any]:
    """Exact at the multiples of 90, where a rounding error would lose the edge of the image."""
    maths: Any = torch if isinstance(degrees, Tensor) else math
    quarters = maths.floor((degrees if maths is math else degrees.detach()) / 90 + 0.5)
    rest = (degrees - 90 * quarters) * (math.pi / 180)
    c, s = (abs((quarters - behind) % 4 - 2) - 1 for behind in (0, 1))
    return c * maths.cos(rest) - s * maths.sin(rest), s * maths.cos(rest) + c * maths.sin(rest)


@leaf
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
    sampling = _through_matrix(matrix, centre - (matrix * new_centre).sum(1), out)
    return _Call(input, output, order, mode, cval, prefilter).run(image, shape, *sampling, plane)
