"""Zarr arrays in physical space, and `io.resample` tile by tile."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import torch
import zarr

from interpol import io
from interpol.io._transform import ControlGrid, voxel_options
from interpol.io._values import check_fill
from interpol.tiled._boxes import Region, blocks, slices
from interpol.tiled._operators import Call
from interpol.tiled._pieces import Piece, Settings, torch_dtype
from interpol.tiled._points import Affine, GridPoints
from interpol.tiled._sources import as_source

# Points that go through the fields at a time, and the bytes for each of their coordinates.
_BLOCK, _BLOCK_BYTES = 1 << 16, 64


def _levels(attributes: Any) -> list[tuple[str, dict[str, Any]]]:
    """The arrays of an OME-Zarr image, finest first, each with its spacing and origin."""
    image = (attributes.get("ome", attributes).get("multiscales") or [{}])[0]
    spatial = [i for i, axis in enumerate(image.get("axes", [])) if axis.get("type") == "space"]
    levels = []
    for level in image.get("datasets", []) if spatial else []:
        count = len(image["axes"])
        if spatial[0] + len(spatial) != count:
            raise ValueError("its spatial axes must come last")
        scale, shift = np.ones(count), np.zeros(count)
        for owner in level, image:
            for step in owner.get("coordinateTransformations", []):
                factor = step.get("scale", 1)
                scale, shift = scale * factor, shift * factor + step.get("translation", 0)
        levels.append((level["path"], {"spacing": scale[spatial], "origin": shift[spatial][::-1]}))
    return levels


def open_volume(path: Path) -> tuple[Any, dict[str, Any]]:
    """A Zarr array, or an OME-Zarr image or level, and what it says of its geometry."""
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such folder")
    try:
        node: Any = zarr.open(path, mode="r")
        if isinstance(node, zarr.Group):
            if not (levels := _levels(node.attrs)):
                raise ValueError(f"it is a group; name one of {sorted(node.keys())} inside it")
            return node[levels[0][0]], levels[0][1]
        place = {k: node.attrs[k] for k in ("spacing", "origin", "direction") if k in node.attrs}
        parent = path.resolve().parent
        if not place and any((parent / name).exists() for name in ("zarr.json", ".zgroup")):
            place = dict(_levels(zarr.open(parent, mode="r").attrs)).get(path.resolve().name, {})
    except (ValueError, KeyError, TypeError, AttributeError, OSError) as error:
        raise ValueError(f"{path}: cannot open it as a Zarr array: {error}") from error
    return node, place


def attributes_of(geometry: io.Geometry) -> dict[str, Any]:
    return {name: getattr(geometry, name).tolist() for name in ("spacing", "origin", "direction")}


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
            for field in self.transform.fields
        ]
        return super().record() | {"fields": fields}


def resample(
    source: Any,
    moving: io.Geometry,
    fixed: io.Geometry,
    transform: io.Transform,
    order: int,
    labels: bool,
    fill: float,
    chunks: Any,
    memory: int | str,
) -> da.Array:
    """`io.resample` of an array that lies on `moving`, as a lazy Dask array."""
    o = voxel_options(torch.float32, order, fixed.ndim)
    held = as_source("resample", "source", source)
    call = Call("resample", held, o.order, o.bound, False, True, fill, labels, None, chunks, memory)
    s = call.settings(fixed.ndim)
    s = dataclasses.replace(s, margin=o.margin, physical=True, keeps_local=order > 0)
    if s.dtype.kind != "c":
        check_fill(fill, torch_dtype(s.dtype))
    matrix = transform.voxel_matrix(fixed, moving)[:-1]
    geometry = _Deformed(matrix, transform, fixed, moving) if transform.fields else Affine(matrix)
    return call.run(s, geometry, list(fixed.shape))
