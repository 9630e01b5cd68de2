"""The arrays that tiles read from, and how a box is read."""

import hashlib
import itertools
import math
import mmap
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import numpy.typing as npt
import torch
import zarr
from dask.base import tokenize
from zarr.buffer.cpu import NDBuffer
from zarr.storage import LocalStore, MemoryStore

from interpol.tiled._boxes import Box, Region, blocks, shape_of, slices

Array = npt.NDArray[Any]

# The attribute of a Zarr array under which `to_zarr` keeps its record.
RECORD = "interpol"
# Zarr decodes the chunks of one request at once, each on a thread and in a buffer of its own. So a
# task asks for these many bytes of chunks at a time, or for one; for more where latency counts.
_LOCAL_REQUEST, _REMOTE_REQUEST = 1 << 18, 1 << 25


@dataclass(frozen=True)
class Mapped:
    """A memory map that travels as its file's name, and holds no pages between reads."""

    path: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        file = np.memmap(self.path, mode="r")
        return np.ndarray(self.shape, self.dtype, file, self.offset, self.strides)[index]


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


def _mapped(array: Array) -> Mapped | Array:
    root: Any = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    in_file = isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap) and root.mode != "c"
    if not (in_file and root.filename and os.path.isfile(root.filename)):
        return np.asarray(array)
    offset = root.offset + array.ctypes.data - root.ctypes.data
    return Mapped(str(root.filename), offset, array.shape, array.strides, array.dtype)


def _unwrapped(array: da.Array) -> Any:
    """The Zarr array that a Dask array does no more than read, so that tiles can slice it."""
    key, layers = f"original-{array.name}", getattr(array.dask, "layers", {})
    if set(layers) == {key, array.name} and isinstance(layers[key][key], zarr.Array):
        return layers[key][key]
    return array


def as_source(name: str, argument: str, value: Any) -> Any:
    """A Dask array, or something with a shape and a dtype that each task can slice."""
    if isinstance(value, torch.Tensor):
        value = value.numpy(force=True)
    if isinstance(value, np.ndarray):
        value = _mapped(value)
    elif isinstance(value, da.Array):
        value = _unwrapped(value)
    elif not isinstance(value, (zarr.Array, Mapped)):
        raise TypeError(
            f"{name}: {argument} must be a Dask, Zarr or NumPy array, got {type(value).__name__}"
        )
    dtype = np.dtype(value.dtype)
    if dtype.kind not in "biufc" or dtype.char in "gG":
        raise TypeError(f"{name}: {argument} must hold numbers of 64 bits or fewer, got {dtype}")
    if any(np.isnan(n) for n in value.shape):
        raise ValueError(f"{name}: {argument} has unknown sizes; call compute_chunk_sizes() on it")
    record = value.attrs.get(RECORD) if isinstance(value, zarr.Array) else None
    if isinstance(record, dict) and record.get("finished") is False:
        raise ValueError(
            f"{name}: {argument}, {value.store_path}, is unfinished; resume the run that writes it"
        )
    return value


def folder_of(array: Any) -> Path | None:
    """Where a local array lies."""
    local = isinstance(array.store, LocalStore)
    return (array.store.root / array.path).resolve() if local else None


def identity(array: Any) -> dict[str, Any]:
    """What tells one input from another, without reading a large one."""
    known = {"shape": [int(n) for n in array.shape], "dtype": np.dtype(array.dtype).str}
    if isinstance(array, da.Array):
        return known | {"dask": array.name}
    if isinstance(array, Mapped):
        place = {"file": array.path, "offset": array.offset, "strides": list(array.strides)}
        return known | place | {"modified": os.stat(array.path).st_mtime_ns}
    if isinstance(array, zarr.Array):
        if (folder := folder_of(array)) is None:
            return known | {"zarr": str(array.store_path), "dask": tokenize(array.metadata)}
        header = folder / ("zarr.json" if array.metadata.zarr_format == 3 else ".zarray")
        return known | {"zarr": str(folder), "modified": header.stat().st_mtime_ns}
    digest = hashlib.sha256()
    for block in blocks(tuple(map(range, array.shape)), 1 << 20):
        digest.update(array[slices(block)].tobytes())
    return known | {"sha256": digest.hexdigest()}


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
    return OSError(f"cannot read {what} of {folder_of(array) or array.store_path}: {error}")


def _read_zarr(array: Any, region: Region, out: Array) -> None:
    sizes, local = array.chunks, isinstance(array.store, (LocalStore, MemoryStore))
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
