"""The public operators: each checks its arguments and describes a job."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import numpy.typing as npt
import torch
from dask.utils import format_bytes, parse_bytes

from interpol._core import anchors, codes
from interpol._core.anchors import Lattice
from interpol._core.arguments import (
    Anchor,
    Factor,
    Flag,
    Number,
    PerAxis,
    Shape,
    as_float,
    check_shape,
    fill_of,
    margin_of,
    per_axis,
)
from interpol._lattices import plan_of, without_edges
from interpol.tiled import _graph
from interpol.tiled._boxes import block_shape
from interpol.tiled._lattices import Separable, matrix_of
from interpol.tiled._pieces import Geometry, Job, Settings, torch_dtype
from interpol.tiled._points import Affine, Displaced
from interpol.tiled._reading import Array
from interpol.tiled._sources import Source, as_source

MEMORY = "512MiB"
# Voxels in a default tile. Smaller ones spend more on halos, and on chunks that they share.
_TILE = 1 << 24


def _bytes(name: str, memory: int | str) -> int:
    try:
        count = parse_bytes(memory)
    except (ValueError, TypeError, AttributeError, OverflowError):
        count = 0
    if count <= 0:
        raise ValueError(f"{name}: memory must be bytes, or a size like '2GB'; got {memory!r}")
    return count


@dataclass
class Call:
    """The arguments that the operators share."""

    name: str
    source: Source
    interpolation: PerAxis
    bound: PerAxis
    extrapolate: Flag
    prefilter: bool
    fill: Number
    labels: bool
    dtype: npt.DTypeLike | None
    chunks: Any
    memory: int | str

    def _result_dtype(self, stored: np.dtype[Any], fill: float) -> np.dtype[Any]:
        dtype = np.dtype(np.dtype(stored if self.dtype is None else self.dtype).str[1:])
        if dtype.kind not in ("c" if stored.kind == "c" else "biufc") or dtype.char in "gG":
            raise TypeError(f"{self.name}: dtype {dtype} cannot hold a result from {stored}")
        if self.labels and (stored.kind == "c" or dtype != stored.newbyteorder("=")):
            raise TypeError(
                f"{self.name}: labels are real and keep their type, got {stored} to {dtype}"
            )
        rounded = dtype.kind in "iu" and dtype.itemsize == 8 and 2**53 <= abs(fill) <= 2**64
        if rounded or (self.labels and not (dtype.kind == "f" and math.isnan(fill))):
            exact = int(self.fill) if isinstance(self.fill, numbers.Integral) else fill
            fill_of(exact, torch.int64 if dtype.kind == "f" else torch_dtype(dtype))
        elif math.isnan(fill) and dtype.kind in "biu":
            raise ValueError(f"{self.name}: a NaN fill needs a floating dtype, got {dtype}")
        return dtype

    def settings(self, ndim: int) -> Settings:
        shape, stored = self.source.array.shape, np.dtype(self.source.array.dtype)
        if len(shape) < ndim or 0 in shape[-ndim:]:
            raise ValueError(f"{self.name}: source needs {ndim} non-empty axes, got shape {shape}")
        order, fill = per_axis("interpolation", self.interpolation, ndim), as_float(self.fill)
        return Settings(
            [int(n) for n in shape[-ndim:]],
            order,
            per_axis("bound", self.bound, ndim),
            margin_of(self.extrapolate),
            fill,
            [k if self.prefilter and not self.labels and k > 1 else 0 for k in order],
            bool(self.labels),
            stored,
            self._result_dtype(stored, fill),
        )

    def _tiles(self, shape: list[int], dtype: np.dtype[Any]) -> _graph.Chunks:
        lead, chunks = self.source.array.shape[: -len(shape)], self.chunks
        if chunks is None:
            most = _bytes(self.name, self.memory) // 8 // dtype.itemsize
            chunks = block_shape(shape, min(_TILE, most))
        elif isinstance(chunks, numbers.Integral):
            chunks = [chunks] * len(shape)
        if isinstance(chunks, Sequence) and not isinstance(chunks, str):
            chunks = (*[1] * len(lead), *chunks) if len(chunks) == len(shape) else tuple(chunks)
        try:
            found = da.core.normalize_chunks(chunks, (*lead, *shape), dtype=dtype)
            if min(map(min, found)) < 0:
                raise ValueError("a size is negative")
        except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
            raise ValueError(
                f"{self.name}: chunks {self.chunks!r} do not suit a result of shape "
                f"{(*lead, *shape)}: {error}"
            ) from error
        return found

    def run(
        self, s: Settings, geometry: Geometry, shape: list[int], field: Source | None = None
    ) -> da.Array:
        chunks, memory = self._tiles(shape, s.dtype), _bytes(self.name, self.memory)
        largest = tuple(map(max, chunks))
        tile, least = math.prod(largest) * s.dtype.itemsize, geometry.least(s)
        if memory < tile + least:
            raise ValueError(
                f"{self.name}: a memory budget of {format_bytes(memory)} is too small for one "
                f"tile: a tile of {largest} takes {format_bytes(tile)}, and its smallest source "
                f"box {format_bytes(least)}; raise the budget or choose smaller chunks"
            )
        arguments = {
            "operator": self.name,
            "source": self.source.identity,
            "field": field and field.identity,
            "transform": geometry.record(),
            "interpolation": s.order,
            "bound": s.bound,
            "window": s.margin,
            "prefilter": s.filters,
            "fill": s.fill if math.isfinite(s.fill) else str(s.fill),
            "labels": s.labels,
            "dtype": s.dtype.name,
        } | ({"blur": s.sigmas} if s.sigmas else {})
        inputs = [self.source, field] if field else [self.source]
        known, stored = all(i.known for i in inputs), [item for i in inputs for item in i.stored]
        result = Source(
            None, arguments, known, stored, default_tiles=self.chunks is None, memory=memory
        )
        # The pieces of a Dask source are fixed before a sample is seen.
        job = Job(s, geometry, memory - tile, isinstance(self.source.array, da.Array))
        return _graph.lazy(job, self.source.array, field and field.array, chunks, result)


def _matrix(name: str, matrix: Any, ndim: int | None = None) -> Array:
    matrix = np.array(matrix.numpy(force=True) if isinstance(matrix, torch.Tensor) else matrix)
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"{name}: matrix must hold real numbers, got {matrix.dtype}")
    d = ndim or (matrix.shape[-1] - 1 if matrix.ndim else 0)
    if d < 1 or matrix.shape not in ((d, d + 1), (d + 1, d + 1)):
        wanted = f"({d} or {d + 1}, {d + 1})" if ndim else "(D or D + 1, D + 1)"
        raise ValueError(f"{name}: matrix must be {wanted}, got shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise ValueError(f"{name}: matrix must be finite, got {matrix.tolist()}")
    return matrix[:d].astype(float)


def _lattices(name: str, size: Sequence[int], *args: Any) -> list[Lattice]:
    return anchors.lattices(name, torch.empty(()).expand(*size), *args, True)  # type: ignore[call-arg]


def affine_pull(
    source: Any,
    matrix: npt.ArrayLike,
    shape: list[int] | None = None,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    extrapolate: Flag = False,
    prefilter: bool = False,
    fill: Number = 0,
    *,
    labels: bool = False,
    dtype: npt.DTypeLike | None = None,
    chunks: Any = None,
    memory: int | str = MEMORY,
) -> da.Array:
    """`interpol.affine_pull` as a lazy Dask array.

    Args:
        source: ``(..., *spatial)``, as a Dask, Zarr or NumPy array, or a memory map.
        matrix: ``(D or D + 1, D + 1)``, from an index of the result to voxels of the source.
        shape: the result's spatial shape; the source's by default.
        interpolation, bound, extrapolate, prefilter, fill: as in `interpol.grid_pull`.
        labels: whether the values are labels, which vote. Otherwise integers are rounded and
            clamped.
        dtype: the result's type; the source's by default.
        chunks: the tiles, for the spatial axes or for all, in any form that Dask takes.
        memory: the budget of one task, in bytes or as a size like ``"2GB"``.

    >>> source = np.array([10, 31], "uint16")
    >>> affine_pull(source, [[0.5, 0.0]], [3], chunks=2).compute()
    array([10, 21, 31], dtype=uint16)
    """
    options = interpolation, bound, extrapolate, prefilter, fill, labels, dtype, chunks, memory
    rows = _matrix("affine_pull", matrix)
    call = Call("affine_pull", as_source("affine_pull", "source", source), *options)
    s = call.settings(len(rows))
    out = check_shape(call.name, s.size if shape is None else shape, len(rows), 0)
    return call.run(s, Affine(rows), out)


def warp(
    source: Any,
    displacement: Any,
    interpolation: PerAxis = "linear",
    bound: PerAxis = "zero",
    extrapolate: Flag = False,
    prefilter: bool = False,
    fill: Number = 0,
    *,
    shape: list[int] | None = None,
    anchor: Anchor = "c",
    matrix: npt.ArrayLike | None = None,
    labels: bool = False,
    dtype: npt.DTypeLike | None = None,
    chunks: Any = None,
    memory: int | str = MEMORY,
) -> da.Array:
    """`interpol.warp` as a lazy Dask array: the source at ``matrix @ (i + displacement[i])``.

    Args:
        displacement: ``(*spatial, D)``, in its own voxels, as any array that `source` may be.
        shape: the result's spatial shape, if not the field's. Each tile then upsamples the
            field linearly, as `interpol.fields.resize` would.
        anchor: how the field is laid over the result, as in `interpol.resize`.
        matrix: an affine that resamples the source first, as in `affine_pull`.

    The other arguments are those of `affine_pull`. If the source is computed by Dask, the field
    is read once during this call, to find the chunks that each tile depends on.

    >>> coarse = np.full((2, 1), 0.25)
    >>> warp(np.array([0.0, 10, 20, 30]), coarse, shape=[4], anchor="edges").compute()
    array([ 5., 15., 25.,  0.])
    """
    options = interpolation, bound, extrapolate, prefilter, fill, labels, dtype, chunks, memory
    call = Call("warp", as_source("warp", "source", source), *options)
    held = as_source("warp", "displacement", displacement)
    field = held.array
    size, stored = [int(n) for n in field.shape[:-1]], np.dtype(field.dtype)
    if not size or 0 in size or field.shape[-1] != len(size):
        raise ValueError(
            f"warp: displacement must be (*spatial, D) with D non-empty spatial axes, "
            f"got shape {field.shape}"
        )
    if stored.kind == "c":
        raise TypeError(f"warp: displacement must be real, got {stored}")
    ndim = len(size)
    rows = np.eye(ndim, ndim + 1) if matrix is None else _matrix("warp", matrix, ndim)
    out = check_shape("warp", size if shape is None else shape, ndim, 0)
    vectors, lookup = rows[:, :-1], None
    if out != size and 0 not in out:
        lattices = _lattices("warp", size, None, out, anchor)[:ndim]
        vectors = vectors * [
            points / samples for samples, points in map(anchors.spacing_of, lattices)
        ]
        lookup = matrix_of(lattices)
    geometry = Displaced(rows, vectors, size, stored, lookup)
    return call.run(call.settings(ndim), geometry, out, held)


def resize(
    source: Any,
    factor: Factor = None,
    shape: Shape = None,
    anchor: Anchor = "c",
    interpolation: PerAxis = 1,
    prefilter: bool = True,
    bound: PerAxis = "nearest",
    extrapolate: Flag = True,
    fill: Number = 0,
    antialias: bool = False,
    *,
    labels: bool = False,
    dtype: npt.DTypeLike | None = None,
    chunks: Any = None,
    memory: int | str = MEMORY,
) -> da.Array:
    """`interpol.resize` as a lazy Dask array. The keywords are those of `affine_pull`.

    As there, the longest list among ``factor``, ``shape`` and ``anchor`` gives the number of
    spatial axes. If none is a list, the source is taken as ``(N, C, *spatial)``.

    >>> resize(np.array([0, 10], "uint8"), shape=[5]).compute()
    array([ 0,  3,  5,  8, 10], dtype=uint8)
    """
    options = interpolation, bound, extrapolate, prefilter, fill, labels, dtype, chunks, memory
    call = Call("resize", as_source("resize", "source", source), *options)
    lattices = _lattices("resize", call.source.array.shape or [0], factor, shape, anchor)
    s, out = call.settings(len(lattices)), [axis.points for axis in lattices]
    if labels and max(s.order) > 0 and 0 not in out:
        return call.run(s, Affine(matrix_of(lattices)), out)
    geometry = Separable(lattices, bool(antialias) and not labels)
    plan = plan_of(lattices, s.order, s.bound, extrapolate, max(s.filters) > 1, geometry.antialias)
    before, after = ([k * (k > 1) for k in orders] for orders in (plan.on_samples, plan.on_points))
    s = dataclasses.replace(s, filters=before)
    if max(after) == 0 or 0 in out:
        return call.run(s, geometry, out)

    # Axes that shrink are prefiltered afterwards, where a halo costs far fewer samples.
    wide = np.result_type(s.stored, s.dtype, np.float32)
    geometry, bound = dataclasses.replace(geometry, split=plan), without_edges(plan)[0].filter_bound
    first = call.run(dataclasses.replace(s, dtype=wide, keeps_local=True), geometry, out)
    call.source = as_source("resize", "source", first)
    s = Settings(out, [0] * len(out), bound, codes.NO_WINDOW, s.fill, after, False, wide, s.dtype)
    return call.run(
        s, Separable([Lattice(m, m, "f", 1.0) for m in out], split=plan, second=True), out
    )
