"""How a box is read from an array."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import zarr
from zarr.buffer.cpu import NDBuffer

from interpol.tiled._boxes import Box, Region, blocks, shape_of, slices

Array = npt.NDArray[Any]

# Zarr decodes the chunks of one request at once, each on a thread and in a buffer of its own. So a
# task asks for these many bytes of chunks at a time, or for one; for more where latency counts.
_LOCAL_REQUEST, _REMOTE_REQUEST = 1 << 18, 1 << 25


@dataclass(frozen=True)
class Blocks:
    """Some chunks of a Dask array, indexed as the whole array."""

    regions: list[Region]
    chunks: list[Array]
    dtype: np.dtype[Any]

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        wanted = tuple(range(s.start, s.stop) for s in index)
        out = np.empty([len(span) for span in wanted], self.dtype)
        missing = out.size
        for region, chunk in zip(self.regions, self.chunks, strict=True):
            shared = tuple(
                range(max(a.start, b.start), min(a.stop, b.stop))
                for a, b in zip(region, wanted, strict=True)
            )
            if all(shared):
                out[slices(shared, wanted)] = part = chunk[slices(shared, region)]
                missing -= part.size
        if missing:
            raise ValueError("the displacement has changed since warp was called")
        return out


def _failure(array: Any, indices: Region, error: Exception) -> OSError:
    """Zarr's errors do not say which chunk failed, so each is tried alone."""
    what, sizes = "a chunk", array.chunks
    for index in itertools.product(*indices):
        first = [i * n for i, n in zip(index, sizes, strict=True)]
        try:
            array[tuple(first)]
        except Exception:
            file = tuple(i // n for i, n in zip(first, array.shards or sizes, strict=True))
            what = f"chunk {array.metadata.encode_chunk_key(file)}"
            break
    cause = str(error).removeprefix(f"{array.store.place}: ")
    return OSError(f"cannot read {what} of {array.store.place}: {cause}")


def _read_zarr(array: Any, region: Region, out: Array) -> None:
    sizes, local = array.chunks, array.store.local
    most = (_LOCAL_REQUEST if local else _REMOTE_REQUEST) // (math.prod(sizes) * out.itemsize)
    touched = (range(r.start // n, -(-r.stop // n)) for r, n in zip(region, sizes, strict=True))
    for indices in blocks(tuple(touched), most):
        part = tuple(
            range(max(i.start * n, r.start), min(i.stop * n, r.stop))
            for i, n, r in zip(indices, sizes, region, strict=True)
        )
        try:
            array.get_basic_selection(slices(part), out=NDBuffer(out[slices(part, region)]))
        except MemoryError:
            raise
        except Exception as error:  # Each codec has its own kind of error.
            raise _failure(array, indices, error) from error


def read(array: Any, box: Box) -> Array:
    """The box's samples. The result may be a view of the array."""
    chunked = isinstance(array, zarr.Array)
    if not chunked and all(len(spans) == 1 for spans in box):
        return array[slices(tuple(spans[0] for spans in box))]
    out = np.empty(shape_of(box), array.dtype)
    places = [[slice(len(spans[0])), slice(len(spans[0]), None)][: len(spans)] for spans in box]
    for region, place in zip(itertools.product(*box), itertools.product(*places), strict=True):
        if chunked:
            _read_zarr(array, region, out[place])
        else:
            out[place] = array[slices(region)]
    return out
