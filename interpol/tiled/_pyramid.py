"""The coarser levels of an OME-Zarr image, each made from the one before."""

import dataclasses
from typing import Any

import dask.array as da
import numpy as np

from interpol import io
from interpol.tiled._operators import Call
from interpol.tiled._points import Affine
from interpol.tiled._sources import as_source

# No axis of the coarsest level is longer.
_COARSEST = 256


def _halving(factors: Any) -> Any:
    """From a voxel to the middle of the finer ones that it covers."""
    return np.block([[np.diag(factors), (factors[:, None] - 1) / 2], [0 * factors, 1]])


def levels_of(geometry: io.Geometry) -> list[io.Geometry]:
    """Each level halves the axes that are finest, so that voxels become about as deep as wide."""
    levels = [geometry]
    while max((last := levels[-1]).shape) > _COARSEST:
        long = np.greater(last.shape, 1)
        factors = 1 + (long & (last.spacing < 1.5 * last.spacing[long].min()))
        shape = -(-np.array(last.shape) // factors)
        levels.append(io.Geometry.from_matrix(shape, last.matrix @ _halving(factors)))
    return levels


def coarser(finer: Any, shape: tuple[int, ...], labels: bool, memory: int) -> da.Array:
    """The mean of the voxels that each new one covers, or their most frequent label."""
    source = as_source("to_zarr", "a level", finer)
    call = Call("to_zarr", source, 1, "nearest", True, False, 0, labels, None, finer.chunks, memory)
    s = dataclasses.replace(call.settings(len(shape)), keeps_local=True)
    factors = 1 + np.not_equal(shape, s.size)
    return call.run(s, Affine(_halving(factors)[:-1]), list(shape))
