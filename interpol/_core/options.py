"""The options of the Points, Prefilter and Suppress operators, and the shapes that they imply.

Stored models hold these records, so each may only grow at its end, by fields with defaults.
"""

import math
from typing import NamedTuple

import torch

from interpol._core import codes
from interpol._core.types import real_dtype


class Options(NamedTuple):
    """The trailing arguments of every Points operator."""

    dtype: torch.dtype  # of the result
    order: list[int]  # one for each axis of the image
    bound: list[int]
    lattice: list[int]  # the point axes, when the source is a matrix
    margin: float = codes.NO_WINDOW  # a point counts if -margin < x < n - 1 + margin
    fill: float = 0.0
    nu: int = 0  # the order of the derivative; adds that many trailing axes of size D
    source: int = codes.GRID
    reduce: bool = False  # sum over the last point axis
    units: int = codes.VOXELS
    fold: int = codes.NO_FOLD
    round_up: bool = False  # order 0 rounds ties up, not to even
    closed: bool = False  # the window includes its ends
    channels_last: bool = False  # the layout of a gather's result
    pyramid: bool = False  # the index is a table of levels: see `shapes_of`


class FilterOptions(NamedTuple):
    dtype: torch.dtype  # of the result
    order: list[int]  # one for each entry of dims
    bound: list[int]
    dims: list[int]  # negative, so that they survive a new batch axis
    transpose: bool = False


class OverlapOptions(NamedTuple):
    dtype: torch.dtype  # of the result: int64
    threshold: float


class Shapes(NamedTuple):
    batch: list[int]  # broadcast over all operands
    images: list[int]  # the image's own leading axes
    channels: int
    spatial: list[int]
    points: list[int]
    values: list[int]  # the whole shape of a gather's result


def arithmetic_dtype(o: Options, s: Shapes, dtypes: list[torch.dtype]) -> torch.dtype:
    """float32, unless an operand is float64, or float32 would be too coarse for these sizes.

    Up to 4096, a coordinate that the kernel makes is within 1/8192 of a voxel in float32. A result
    of 16 bits needs it 16 times as exact.
    """
    fine = o.dtype in (torch.int16, torch.uint16) and max(o.order) > 0
    made = s.spatial + s.points if o.source != codes.GRID else s.spatial * (fine and o.units > 0)
    limit = 256 if fine else 4096
    is_long = any(isinstance(n, int) and n > limit for n in made + s.points[-1:] * o.reduce)
    return torch.float64 if is_long else real_dtype([o.dtype, *dtypes])


def has_long_sums(o: Options, s: Shapes) -> bool:
    """Whether a scatter has so many points for its samples that float32 sums would lose digits."""
    points, samples = math.prod(s.batch + s.points), math.prod(s.images + s.spatial)
    if not (isinstance(points, int) and isinstance(samples, int)):
        return False
    taps = math.prod(min(order, 3) + 1 for order in o.order)
    return points * taps > 1024 * samples or points > max(16 * samples, 65536 * math.prod(s.images))


def broadcast(a: list[int], b: list[int]) -> list[int]:
    """Two batch shapes of equal rank, broadcast."""
    for i in range(len(a)):
        if a[i] != b[i] and a[i] != 1 and b[i] != 1:
            raise ValueError(f"batch shapes {a} and {b} do not broadcast: sizes must match or be 1")
    if not torch.jit.is_scripting() and torch.jit.is_tracing():
        # A trace would keep the branch that its example took.
        return [m + (m == 1) * (n - 1) for m, n in zip(a, b, strict=True)]
    return [b[i] if a[i] == 1 else a[i] for i in range(len(a))]


def _check_options(o: Options) -> None:
    ndim = len(o.order)
    ranges = [(code, codes.KEYS) for code in o.order] + [(code, codes.DFT) for code in o.bound]
    ranges += [(o.source, codes.PROJECTIVE), (o.units, codes.FRACTIONS), (o.fold, codes.MIRROR_TIE)]
    if not 0 < ndim == len(o.bound) or o.nu < 0 or not all(0 <= c <= top for c, top in ranges):
        raise ValueError(f"options out of range: {o}")
    if o.source == codes.PROJECTIVE and not (0 <= o.margin < codes.FAR and o.units == codes.VOXELS):
        raise ValueError(f"a projective matrix needs a window, and coordinates in voxels: {o}")


def adjoint_options(o: Options, dtype: torch.dtype) -> Options:
    """For the scatter that gives the gradient of a gather's image."""
    return o._replace(dtype=dtype, fill=0.0)


def stored_axes(o: Options) -> int:
    """How many of the image's axes follow its channels."""
    return 1 if o.pyramid else len(o.order)


def _check_pyramid(o: Options, coords: list[int], table: list[int] | None) -> None:
    fits = table is not None and len(table) == 2 and table[0] > 0 and table[1] == len(o.order) + 1
    if not (table and fits and o.source == codes.GRID and coords[-2] % table[0] == 0):
        raise ValueError(
            f"a pyramid must be (L, {len(o.order) + 1}), and the last axis of the points a "
            f"multiple of L; got shapes {table} and {coords}"
        )


def coords_shape(o: Options, points: list[int]) -> list[int]:
    """The axes of the coordinates that follow their batch."""
    if o.source < codes.MATRIX:
        return points + [len(o.order)]
    return [len(o.order) + int(o.source == codes.PROJECTIVE), len(points) + 1]


def shapes_of(
    o: Options,
    image: list[int],
    coords: list[int],
    weight: list[int] | None,
    index: list[int] | None,
    values: list[int] | None = None,
) -> Shapes:
    """Checks the operands' shapes. The kernels rely on this for the safety of their reads.

    image  (*batch, C, *spatial), or (*lookup, C, *spatial) under an index
    coords (*batch, *points, D), or (*batch, D or D + 1, len(lattice) + 1) for a matrix
    weight (*batch, *points)
    index  (*batch, len(lookup))
    values (*batch, C, *points, D, ...), less the last point axis when it is summed

    In a pyramid, the image has one spatial axis, along which the levels lie row by row. The index
    is then (L, D + 1): each level's sizes and its start. The last point axis is L equal runs, one
    for each level.
    """
    _check_options(o)
    ndim, stored = len(o.order), stored_axes(o)
    if o.pyramid:
        _check_pyramid(o, coords, index)
        index = None
    if len(image) <= stored or any(n <= 0 for n in image[-stored:]):
        raise ValueError(f"the image needs channels and {stored} non-empty axes, got shape {image}")
    images, channels = image[: -stored - 1], image[-stored - 1]
    batch = images if index is None else index[:-1]
    rank = len(batch)

    def join(name: str, shape: list[int], tail: list[int]) -> list[int]:
        if len(shape) != rank + len(tail) or shape[rank:] != tail:
            raise ValueError(f"{name} needs {rank} batch axes and then {tail}, got shape {shape}")
        return broadcast(batch, shape[:rank])

    if index is not None:
        join("index", index, [len(images)])
    points = list(o.lattice) if o.source >= codes.MATRIX else coords[rank:-1]
    batch = join("coords", coords, coords_shape(o, points))
    if not points or (o.source == codes.DISPLACEMENT and len(points) != ndim):
        raise ValueError(f"point axes {points} do not suit coords of shape {coords}")
    if weight is not None:
        batch = join("weight", weight, points)
    tail = [channels, *(points[:-1] if o.reduce else points), *[ndim] * o.nu]
    if values is not None:
        batch = join("values", values, tail)
    return Shapes(batch, images, channels, image[-stored:], points, batch + tail)


def gradient_shapes(o: Options, s: Shapes, wanted: list[bool]) -> tuple[list[int], list[int]]:
    """The shapes of contract's results, for coords and weight. One that is not wanted is empty."""
    coords = coords_shape(o, s.points)
    return s.batch + (coords if wanted[0] else [0]), s.batch + (s.points if wanted[1] else [0])


def shape_or_none(tensor: torch.Tensor | None) -> list[int] | None:
    return None if tensor is None else list(tensor.shape)


def locate_images(index: torch.Tensor, s: Shapes, strides: list[int]) -> torch.Tensor:
    """Where each row's image starts, as (rows,) int64; -1 where the index is out of range."""
    start = torch.zeros(s.batch, dtype=torch.int64, device=index.device)
    valid = start == 0
    for axis, size in enumerate(s.images):
        position = index[..., axis].long()
        valid = valid & (position >= 0) & (position < size)
        start = start + position * strides[axis]
    return torch.where(valid, start, -1).reshape(-1)


def check_boxes(boxes: torch.Tensor, scores: torch.Tensor, classes: torch.Tensor | None) -> None:
    """A box is 4 or 6 corner coordinates, or (cx, cy, w, h, degrees)."""
    if boxes.dim() != 2 or boxes.shape[1] not in (4, 5, 6):
        raise ValueError(f"boxes must be (N, 4), (N, 5) or (N, 6), got shape {list(boxes.shape)}")
    for name, each in ("scores", scores), ("classes", classes):
        if each is not None and each.shape != boxes.shape[:1]:
            raise ValueError(f"expected {len(boxes)} {name}, got shape {list(each.shape)}")
