"""`io.resample`, tile by tile."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import torch
import zarr

from interpol import io
from interpol._core.arguments import fill_of
from interpol.io._formats.ome_zarr import Volume
from interpol.io._image import lifted
from interpol.io._resampling import sigmas_of
from interpol.io._transform import ControlGrid, voxel_options
from interpol.tiled._boxes import Region, blocks, slices
from interpol.tiled._operators import Call
from interpol.tiled._pieces import Piece, Settings, torch_dtype
from interpol.tiled._points import Affine, GridPoints
from interpol.tiled._sources import as_source
from interpol.tiled._stores import pinned

# Points that go through the fields at a time, and the bytes for each of their coordinates.
_BLOCK, _BLOCK_BYTES = 1 << 16, 64


@dataclass(frozen=True)
class _Deformed(Affine):
    """Through a transform with fields, which are small enough for every worker to hold."""

    transform: io.Transform
    fixed: io.Geometry
    moving: io.Geometry

    def locate(self, s: Settings, region: Region, field: Any, room: int) -> Piece | None:
        ndim, shape = len(region), [len(span) for span in region]
        count = int(np.prod(shape))
        if ndim * (8 * count + _BLOCK_BYTES * min(count, _BLOCK)) > room:
            return None
        grid = np.empty([ndim, *shape])
        for block in blocks(region, _BLOCK):
            matrix = self.fixed.matrix.copy()
            matrix[:, -1] = (matrix * [*(span.start for span in block), 1]).sum(1)
            part = io.Geometry.from_matrix(map(len, block), matrix)
            points = self.transform.grid(part, self.moving, torch.float64)
            grid[(..., *slices(block, region))] = points.movedim(-1, 0).numpy()
        return GridPoints(s, region, grid)

    def least(self, s: Settings) -> int:
        return super().least(s) + 4 ** len(s.size) * len(s.size) * 2 * _BLOCK_BYTES

    def record(self) -> dict[str, Any]:
        fields = [
            as_source("resample", "a field", field.data).identity
            | {"matrix": field.geometry.matrix.tolist(), "cubic": isinstance(field, ControlGrid)}
            | ({"order": field.order} if isinstance(field, ControlGrid) and field.order < 3 else {})
            for field in self.transform.fields
        ]
        return super().record() | {"fields": fields}


def _resample(
    source: Any,
    moving: io.Geometry,
    fixed: io.Geometry,
    transform: io.Transform,
    order: int,
    labels: bool,
    fill: float,
    antialias: bool,
    chunks: Any,
    memory: int | str,
) -> da.Array:
    moving, fixed = lifted(moving, transform.ndim), lifted(fixed, transform.ndim)
    square = transform.voxel_matrix(fixed, moving)
    o = voxel_options(order)
    held = as_source("resample", "source", source)
    call = Call(
        "resample", held, order, o["bound"], False, True, fill, labels, None, chunks, memory
    )
    s = call.settings(fixed.ndim)
    s = dataclasses.replace(s, margin=o["margin"], physical=True, keeps_local=order > 0)
    if s.dtype.kind != "c":
        fill_of(fill, torch_dtype(s.dtype))
    if antialias and not labels and any(sigmas := sigmas_of(square)):
        s = dataclasses.replace(s, sigmas=sigmas)
    matrix = square[:-1]
    geometry = _Deformed(matrix, transform, fixed, moving) if transform.fields else Affine(matrix)
    return call.run(s, geometry, list(fixed.shape))


def _view(source: Any) -> Any:
    """An array whose slices are not read at once."""
    return da.from_zarr(source) if isinstance(source, zarr.Array) else source


def resample(
    input: Volume | io.Image,
    fixed: io.Geometry,
    transforms: list[io.Transform],
    order: int,
    labels: bool,
    fill: float,
    antialias: bool,
    chunks: Any,
    memory: int | str,
) -> tuple[da.Array, list[str | None]]:
    """`io.resample` as a lazy Dask array, and what its leading axes mean."""
    moving, axes = input.geometry, [axis for axis in input.axes if axis != "z"]
    if isinstance(input, Volume):
        source = pinned(input.array)
        if input.order != sorted(input.order):  # Tiles read the array as it is stored.
            matrix = moving.matrix[:, [*np.argsort(input.order), -1]]
            moving = io.Geometry.from_matrix(source.shape[-moving.ndim :], matrix)
    elif "colour" in axes and (labels or input.has_alpha):
        # These components are not resampled one by one. The image is in memory already.
        data = io.resample(input, fixed, transforms, order, labels, fill, antialias).data.numpy()
        tiles = np.broadcast_to(chunks or 4096, fixed.ndim).tolist()
        return da.from_array(data, (*[1] * len(axes), *tiles)), axes
    else:
        source = input.data.numpy()
    if source.ndim - len(axes) == 2 and 3 in (fixed.ndim, transforms[0].ndim):
        source = _view(source)[..., None, :, :]
    options = order, labels, fill, antialias, chunks, memory
    if len(transforms) == 1:
        array = _resample(source, moving, fixed, transforms[0], *options)
    elif axes[:1] == ["time"] and source.shape[0] == len(transforms):
        series = ((_view(source)[t : t + 1], one) for t, one in enumerate(transforms))
        array = da.concatenate([_resample(v, moving, fixed, one, *options) for v, one in series])
    else:
        raise ValueError(
            f"there are {len(transforms)} transforms, one for each volume of a series, and the "
            f"image has {source.shape[0] if axes[:1] == ['time'] else 'no'} time points"
        )
    return array, axes + ["z"] * (array.ndim - len(axes) - fixed.ndim)
