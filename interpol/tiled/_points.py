"""Tiles whose points come from a matrix, or from a matrix and a field."""

import abc
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.arrays import torch_dtype
from interpol._core.types import integer_range, is_level
from interpol.primitives.points import sample
from interpol.tiled._boxes import Axis, Box, Region, as_box, blocks, shape_of, slices
from interpol.tiled._pieces import Geometry, Job, Piece, Settings
from interpol.tiled._reading import Array, read

# A piece is sampled in blocks of this many points, which stay in cache until they are rounded.
_BLOCK = 1 << 19
# Up to here, float32 places a point to 3e-5 of a voxel.
_FLOAT32_REACH = 256
# For each point of a block: its coordinates, its value, the rounding, and a widened box.
_BLOCK_BYTES = 48

Extents = list[tuple[float, float]]


def _cover(axes: list[Axis], extents: Extents) -> tuple[Box, list[int]]:
    covers = [axis.cover(*extent) for axis, extent in zip(axes, extents, strict=True)]
    return tuple(spans for spans, _ in covers), [origin for _, origin in covers]


def _misses(axes: list[Axis], extents: Extents) -> bool:
    return any(axis.misses(*extent) for axis, extent in zip(axes, extents, strict=True))


def _less(extents: Extents, origin: list[int]) -> Extents:
    return [(low - o, high - o) for (low, high), o in zip(extents, origin, strict=True)]


class _Points(Piece):
    source: int

    def __init__(self, s: Settings, region: Region) -> None:
        self.region = region
        extents, finite = self.extents(s, region)
        box, self.origin = _cover(s.axes, extents)
        self.box = None if finite and _misses(s.axes, extents) else box
        self.per_channel = min(math.prod(map(len, region)), _BLOCK) * _BLOCK_BYTES

    @abc.abstractmethod
    def extents(self, s: Settings, block: Region) -> tuple[Extents, bool]:
        """The range of each coordinate that reads samples, and whether all are finite."""

    @abc.abstractmethod
    def coords(self, block: Region, origin: Array, dtype: torch.dtype) -> Tensor:
        """The engine's coordinates, less the origin, which is subtracted in float64."""

    @abc.abstractmethod
    def terms(self, block: Region, d: int) -> tuple[Array | float, Array]:
        """Two terms that broadcast, and sum to coordinate d."""

    def _outside(self, s: Settings, block: Region, extents: Extents) -> Array | None:
        """The points beyond the window, found in float64."""
        below, above = (np.less, np.greater) if s.physical else (np.less_equal, np.greater_equal)
        outside = None
        for d, (n, (low, high)) in enumerate(zip(s.size, extents, strict=True)):
            sides = [(below, -s.margin)] * (low < 0) + [(above, n - 1 + s.margin)] * (high > n - 1)
            for compare, limit in sides:
                first, second = self.terms(block, d)
                beyond = compare(second, limit - first)
                outside = beyond if outside is None else outside | beyond
        return outside

    def sample(self, s: Settings, coefficients: Array, out: Array) -> None:
        # Each block has a box of its own within the piece's, so its coordinates are small.
        sizes = coefficients.shape[1:]
        axes = [axis._replace(size=n, halo=0) for axis, n in zip(s.axes, sizes, strict=True)]
        for block in blocks(self.region, _BLOCK):
            self._block(s, axes, block, coefficients, out[(..., *slices(block, self.region))])

    def _block(
        self, s: Settings, axes: list[Axis], block: Region, coefficients: Array, out: Array
    ) -> None:
        extents, finite = self.extents(s, block)
        if finite and _misses(s.axes, extents):
            s.store_fill(out)
            return
        box, origin = _cover(axes, _less(extents, self.origin))
        origin = [a + b for a, b in zip(self.origin, origin, strict=True)]
        samples = read(coefficients, ((range(len(coefficients)),), *box))
        ready = samples.dtype == f"f{s.real.itemsize}" and samples.flags.behaved
        image = torch.from_numpy(samples if ready or not self.converts else s.converted(samples))
        # The kernels round into an integer result themselves, if it can hold the fill.
        dtype = torch_dtype(out.dtype)
        low, high = integer_range(dtype)
        rounds = is_level(dtype) and low <= s.fill <= high and s.fill % 1 == 0
        dtype = image.dtype if s.labels else dtype if rounds else s.real
        # Where the result jumps, float32's rounding must not choose the side.
        jumps = s.labels or 0 in s.order or not (finite and math.isfinite(s.fill))
        far = max(max(-low, high) for low, high in _less(extents, origin)) > _FLOAT32_REACH
        # A matrix in float64 costs no time up to order 3.
        exact = jumps or far or (self.source == codes.MATRIX and max(s.order) < 4)
        real = torch.float64 if exact else s.real
        coords = self.coords(block, np.array(origin, float), real)
        o: dict[str, Any] = s.options() | {"dtype": dtype, "labels": s.labels}
        o["point_axes"] = len(block)
        if self.source == codes.MATRIX:
            o["shape"] = [len(span) for span in block]
        if real == torch.float32 and s.margin >= 0 and not s.labels:
            # The window is such a jump. The engine's, a little wider, only saves work.
            o["margin"] = s.margin + 0.01
            values = sample(image, coords, **o)
            if (outside := self._outside(s, block, extents)) is not None:
                np.copyto(values.numpy(), s.fill, "unsafe", where=outside)
        else:
            gridded = self.source == codes.GRID and image.is_floating_point()
            if gridded and max(s.order) > 1 and image.numel() <= 3 * out.size:
                image = image.to(real)  # The engine's fastest loops have one type.
            values = sample(image, coords, **o)
        s.store(values, out)


class _MatrixPoints(_Points):
    source = codes.MATRIX

    def __init__(self, s: Settings, region: Region, matrix: Array) -> None:
        self._linear, self._shift = matrix[:, :-1], matrix[:, -1]
        super().__init__(s, region)
        # The blocks' boxes overlap little, and each is then still in cache when it is sampled.
        self.converts = not any(axis.repeats for axis in s.axes)

    def _first(self, block: Region) -> Array:
        return (self._linear * [span.start for span in block]).sum(1) + self._shift

    def extents(self, s: Settings, block: Region) -> tuple[Extents, bool]:
        first, edges = self._first(block), self._linear * [len(span) - 1 for span in block]
        low, high = first + np.minimum(edges, 0).sum(1), first + np.maximum(edges, 0).sum(1)
        return list(zip(low.tolist(), high.tolist(), strict=True)), True

    def coords(self, block: Region, origin: Array, dtype: torch.dtype) -> Tensor:
        return torch.tensor(
            np.column_stack([self._linear, self._first(block) - origin]), dtype=dtype
        )

    def terms(self, block: Region, d: int) -> tuple[Array | float, Array]:
        *rows, ramp = np.ix_(
            *(m * np.arange(len(r)) for m, r in zip(self._linear[d], block, strict=True))
        )
        return sum(rows, self._first(block)[d]), ramp


class GridPoints(_Points):
    """Stored coordinates, (D, *region) in float64."""

    source = codes.GRID

    def __init__(self, s: Settings, region: Region, grid: Array) -> None:
        self._grid, self.held = grid, grid.nbytes
        super().__init__(s, region)
        self.held += self.per_channel  # A block's coordinates are copied.

    def _part(self, block: Region) -> Array:
        return self._grid[(..., *slices(block, self.region))]

    def extents(self, s: Settings, block: Region) -> tuple[Extents, bool]:
        extents, finite = [], True
        for axis, x in zip(s.axes, self._part(block), strict=True):
            low, high = x.min(), x.max()
            if not (math.isfinite(low) and math.isfinite(high)):
                finite, reads = False, np.isfinite(x) if axis.repeats else ~np.isnan(x)
                low, high = x.min(where=reads, initial=np.inf), x.max(where=reads, initial=-np.inf)
                if low > high:
                    low = high = 0.0
            extents.append((float(low), float(high)))
        return extents, finite

    def coords(self, block: Region, origin: Array, dtype: torch.dtype) -> Tensor:
        grid = torch.from_numpy(self._part(block)).movedim(0, -1)
        return (grid - torch.from_numpy(origin)).to(dtype)

    def terms(self, block: Region, d: int) -> tuple[Array | float, Array]:
        return 0.0, self._part(block)[d]


@dataclass(frozen=True)
class Affine(Geometry):
    """Point i lies at ``matrix @ (i, 1)``."""

    matrix: Array

    def locate(self, s: Settings, region: Region, field: Any, room: int) -> Piece | None:
        return _MatrixPoints(s, region, self.matrix)

    def steps(self) -> list[float]:
        return np.abs(self.matrix[:, :-1]).sum(0).tolist()

    def record(self) -> dict[str, Any]:
        return {"matrix": self.matrix.tolist()}

    def least(self, s: Settings) -> int:
        box = tuple((range(min(2 * (a.reach + a.halo) + 8, a.size)),) for a in s.axes)
        return s.box_bytes(box) + min(math.prod(shape_of(box)), 4 ** len(box)) * _BLOCK_BYTES


@dataclass(frozen=True)
class _ComponentsFirst:
    field: Any

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.field.dtype)

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        region = tuple(range(s.start, s.stop) for s in (*index[1:], index[0]))
        return np.moveaxis(read(self.field, as_box(region)), -1, 0)


@dataclass(frozen=True)
class Displaced(Affine):
    """Point i lies at ``matrix @ (i, 1) + vectors @ u``, and u is the field there.

    The field is (*spatial, D). With a lookup, u is its linear interpolation at
    ``lookup @ (i, 1)``.
    """

    vectors: Array
    size: list[int]  # of the field
    stored: np.dtype[Any]
    lookup: Array | None

    def record(self) -> dict[str, Any]:
        lookup = None if self.lookup is None else self.lookup.tolist()
        return super().record() | {"vectors": self.vectors.tolist(), "lookup": lookup}

    def _upsampling(self, lookup: Array, room: int) -> Job:
        ndim = len(self.size)
        options = [1] * ndim, [codes.REPLICATE] * ndim, codes.NO_WINDOW, 0.0, [0] * ndim, False
        return Job(
            Settings(self.size, *options, self.stored, np.dtype(float)), Affine(lookup), room
        )

    def field_box(self, region: Region) -> Box:
        components = (range(len(region)),)
        if self.lookup is None:
            return (*as_box(region), components)
        s = self._upsampling(self.lookup, 0).settings
        extents, _ = _MatrixPoints(s, region, self.lookup).extents(s, region)
        # A part of the region rounds its own corners.
        return (*_cover(s.axes, [(low - 1, high + 1) for low, high in extents])[0], components)

    def _point_bytes(self) -> int:
        """The field, the grid, and as much again to upsample the one into the other."""
        return 3 * 8 * len(self.size)

    def locate(self, s: Settings, region: Region, field: Any, room: int) -> Piece | None:
        ndim, count = len(region), math.prod(map(len, region))
        if count * self._point_bytes() > room:
            return None
        whole, components = (range(ndim), *region), _ComponentsFirst(field)
        if self.lookup is None:
            u = read(components, as_box(whole))
        else:
            u = self._upsampling(self.lookup, room - 8 * ndim * count).render(whole, components)
        indices = np.ix_(*(np.arange(r.start, r.stop, dtype=float) for r in region))
        grid = np.empty(u.shape)
        with np.errstate(invalid="ignore", over="ignore"):
            for x, row, weights in zip(grid, self.matrix, self.vectors, strict=True):
                x[...] = sum((m * i for m, i in zip(row, indices, strict=False) if m), row[-1])
                for weight, component in zip(weights, u, strict=True):
                    if weight:  # An infinite component stays on its own axis.
                        x += (
                            component
                            if weight == 1
                            else np.multiply(component, weight, dtype=float)
                        )
        return GridPoints(s, region, grid)

    def least(self, s: Settings) -> int:
        own = super().least(s) + 4 ** len(self.size) * (self._point_bytes() + _BLOCK_BYTES)
        if self.lookup is None:
            return own
        upsampling = self._upsampling(self.lookup, 0)
        return max(own, 2 * upsampling.geometry.least(upsampling.settings))
