"""Takes hold of an input, so that tasks read what it held at the call, and names its contents."""

import hashlib
import io
import itertools
import mmap
import os
import pickle
import types
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import dask.array as da
import numpy as np
import torch
import zarr
from dask.highlevelgraph import HighLevelGraph

from interpol.io._formats.ome_zarr import RECORD
from interpol.tiled._boxes import block_shape, blocks, slices
from interpol.tiled._reading import Array
from interpol.tiled._stores import CHANGED, Pinned, pinned

# Samples of a memory map that share a checksum.
_CHECKED = 1 << 18
# The functions of these packages compute from their arguments alone, except for the readers.
_PURE = {"builtins", "cloudpickle", "collections", "copyreg", "functools", "itertools", "math"}
_PURE |= {"_operator", "operator", "types", "cytoolz", "toolz", "dask", "numpy"}
_READERS = {"fromfile", "fromregex", "genfromtxt", "load", "loadtxt", "memmap", "open_memmap"}


def _sha256(array: Array) -> str:
    digest = hashlib.sha256()
    for block in blocks(tuple(map(range, array.shape)), 1 << 20):
        digest.update(array[slices(block)].tobytes())
    return digest.hexdigest()


def _owner(array: Array) -> tuple[Any, bool]:
    """The array of which this one is a view, and whether that is mapped."""
    root: Any = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    return root, isinstance(getattr(root.base, "obj", root.base), mmap.mmap)


class Mapped:
    """A memory map. It travels as its file's name, and holds no pages between reads.

    A file's times need not change when it is written through a map. So each block has a checksum,
    which is compared whenever the block is read.
    """

    def __init__(self, array: Array, root: Any) -> None:
        self.shape, self.dtype, self._strides = array.shape, array.dtype, array.strides
        name = getattr(root, "filename", None)
        self.place, self._held = "a memory map", None
        if name and root.mode != "c" and os.path.isfile(name):
            self.place = os.path.abspath(name)
            self._offset = root.offset + array.ctypes.data - root.ctypes.data
        else:
            self._held = array
        self._block = block_shape(self.shape, _CHECKED)
        self._sums = self._checksums(array, self._blocks((slice(None),) * array.ndim))
        self.stamp = hashlib.sha256(repr(sorted(self._sums.items())).encode()).hexdigest()

    def _blocks(self, index: tuple[slice, ...]) -> list[tuple[int, ...]]:
        """The first samples of the blocks under some slices, in the order of the file."""
        spans = [range(n)[part] for n, part in zip(self.shape, index, strict=True)]
        axes = (range(r.start // n * n, r.stop, n) for r, n in zip(spans, self._block, strict=True))
        slow_first = np.argsort(np.abs(self._strides))[::-1].tolist()
        return sorted(itertools.product(*axes), key=lambda first: [first[d] for d in slow_first])

    def _checksums(self, array: Array, firsts: list[tuple[int, ...]]) -> dict[Any, int]:
        def block(first: tuple[int, ...]) -> Array:
            return array[tuple(slice(i, i + n) for i, n in zip(first, self._block, strict=True))]

        return {first: zlib.crc32(block(first).tobytes()) for first in firsts}

    def _open(self) -> Array:
        if self._held is not None:
            return self._held
        try:
            file = np.memmap(self.place, mode="r")
            return np.ndarray(self.shape, self.dtype, file, self._offset, self._strides)
        except (TypeError, ValueError) as error:  # The file has shrunk.
            raise OSError(f"{self.place}: {CHANGED}") from error

    def verify(self, index: tuple[slice, ...] | None = None) -> None:
        firsts = list(self._sums) if index is None else self._blocks(index)
        if not self._checksums(self._open(), firsts).items() <= self._sums.items():
            raise OSError(f"{self.place}: {CHANGED}")

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        samples = np.array(self._open()[index], order="C")
        self.verify(index)
        return samples


@dataclass
class Source:
    """An input, or a result on its way to Zarr."""

    array: Any  # A Dask array, or something with a shape and a dtype that each task can slice.
    identity: dict[str, Any]  # In JSON's types. Outputs store it.
    known: bool = True  # Whether an equal identity means equal values.
    stored: list[Pinned | Mapped] = field(default_factory=list)  # What may change outside.
    default_tiles: bool = False  # Whether its chunks follow from a memory budget.
    memory: int = 0  # The largest budget of the operators that compute it.


def result_of(layer: Any) -> Source | None:
    """What an operator of this package noted on the layer of its result."""
    return (getattr(layer, "collection_annotations", None) or {}).get(RECORD)


def _pickled(value: Any, replace: Callable[[Any], Any]) -> bytes:
    """Pickling visits all that a graph holds. Where `replace` gives an id, it goes no deeper."""

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        persistent_id = staticmethod(replace)

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _scan(value: Any) -> tuple[list[Any], bool]:
    """The arrays that a value holds, and whether they are the only data that it can reach."""
    arrays, kinds = [], set()

    def look(part: Any) -> int | None:
        if isinstance(part, (zarr.Array, np.ndarray)):
            arrays.append(part)
            return 0
        named = isinstance(part, (type, types.FunctionType, types.BuiltinFunctionType))
        kind = part if named else type(part)
        kinds.add(((kind.__module__ or "").partition(".")[0], kind.__name__))
        return 0 if kind.__module__ == "_thread" else None  # A lock cannot be pickled.

    try:
        _pickled(value, look)
    except Exception:  # Such as an open file. Threads can use it all the same.
        return arrays, False
    return arrays, all(package in _PURE and name not in _READERS for package, name in kinds)


def _swapped(layer: Any, zarrs: dict[int, Source]) -> Any:
    """The layer with its Zarr arrays pinned. Only what leads to one is copied."""
    table: list[Any] = []

    def share(part: Any) -> int | None:
        if id(part) not in zarrs and any(id(array) in zarrs for array in _scan(part)[0]):
            return None
        table.append(zarrs[id(part)].array if id(part) in zarrs else part)
        return len(table) - 1

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return table[index]

    return Unpickler(io.BytesIO(_pickled(layer, share))).load()


def _from_zarr(array: Any) -> Source:
    array = pinned(array)
    store, record = array.store, array.store.attributes.get(RECORD)
    if isinstance(record, dict) and record.get("finished") is False:
        raise ValueError(f"{store.place} is unfinished; resume the run that writes it")
    return Source(array, {"zarr": store.place, "contents": store.stamp}, store.known, [store])


def from_dask(array: da.Array) -> Source:
    """Dask's name stands for the operations, and says nothing of what their inputs hold."""
    graph: Any = array.dask
    layers, known, stamps = dict(graph.layers), True, []
    results = [result for layer in layers.values() if (result := result_of(layer))]
    zarrs: dict[int, Source] = {}
    for name, layer in graph.layers.items():
        arrays, pure = ([], True) if result_of(layer) else _scan(layer)
        known &= pure
        for held in arrays:
            if isinstance(held, zarr.Array):
                zarrs[id(held)] = zarrs.get(id(held)) or _from_zarr(held)
            elif _owner(held)[1] or held.dtype.hasobject:
                known = False
            else:
                stamps.append(_sha256(held))
        if any(id(held) in zarrs for held in arrays):
            layers[name] = _swapped(layer, zarrs)
    stamps += [source.identity["contents"] for source in zarrs.values()]
    contents = hashlib.sha256(" ".join(sorted(set(stamps))).encode()).hexdigest()
    graph, sources = HighLevelGraph(layers, graph.dependencies), [*results, *zarrs.values()]
    return Source(
        da.Array(graph, array.name, array.chunks, meta=array._meta),
        {"dask": array.name, "contents": contents},
        known and all(source.known for source in sources),
        list({id(item): item for source in sources for item in source.stored}.values()),
        any(source.default_tiles for source in results),
        max((source.memory for source in results), default=0),
    )


def _unwrapped(array: da.Array) -> Any:
    """The Zarr array that a Dask array does no more than read, so that tiles can slice it."""
    key, layers = f"original-{array.name}", getattr(array.dask, "layers", {})
    if set(layers) != {key, array.name} or not isinstance(layers[key][key], zarr.Array):
        return array
    getter = getattr(getattr(layers[array.name], "task", None), "func", None)
    return layers[key][key] if getter in (da.core.getter, da.core.getter_nofancy) else array


def _from_numpy(array: Array) -> Source:
    root, is_mapped = _owner(array)
    if is_mapped:
        mapped = Mapped(array, root)
        return Source(mapped, {"contents": mapped.stamp}, stored=[mapped])
    # A copy, since the caller may refill the array. Axes that are broadcast stay so.
    compact = np.array(array[(..., *(slice(None if step else 1) for step in array.strides))])
    copy = compact if compact.shape == array.shape else np.broadcast_to(compact, array.shape)
    return Source(copy, {"sha256": _sha256(copy)})


def as_source(name: str, argument: str, value: Any) -> Source:
    if isinstance(value, torch.Tensor):
        value = value.numpy(force=True)
    if not isinstance(value, (np.ndarray, da.Array, zarr.Array)):
        raise TypeError(
            f"{name}: {argument} must be a Dask, Zarr or NumPy array, got {type(value).__name__}"
        )
    dtype = np.dtype(value.dtype)
    if dtype.kind not in "biufc" or dtype.char in "gG":
        raise TypeError(f"{name}: {argument} must hold numbers of 64 bits or fewer, got {dtype}")
    if any(np.isnan(n) for n in value.shape):
        raise ValueError(f"{name}: {argument} has unknown sizes; call compute_chunk_sizes() on it")
    value = _unwrapped(value) if isinstance(value, da.Array) else value
    if isinstance(value, np.ndarray):
        source = _from_numpy(value)
    else:
        source = from_dask(value) if isinstance(value, da.Array) else _from_zarr(value)
    source.identity = {"shape": [int(n) for n in value.shape], "dtype": dtype.str} | source.identity
    return source
