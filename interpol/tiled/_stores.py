"""A Zarr array pinned to what it held at one moment.

Zarr reads a chunk that it cannot find as the fill value, even if the whole array is gone. So tasks
read through a store that checks each chunk against a listing made when the operator was called.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath, ZipStore

CHANGED = "it has changed since the operator was called, or this process does not see it"
# What a remote listing says of a file. Only a tag is sure to change with the contents.
_TAGS, _TIMES = ("ETag", "etag", "generation"), ("LastModified", "mtime", "created")


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="surrogateescape")).digest()[:8])


def _version(file: Path, settle: bool = False) -> str | None:
    try:
        status = file.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    # A second write within one tick of the file system's clock would get the same time.
    tick = 0.02 if status.st_mtime_ns % 10**9 else 2
    if settle and 0 <= (age := time.time() - status.st_mtime) < tick:
        time.sleep(tick - age)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _is_chunk(key: str) -> bool:
    """Headers are not chunks, since their attributes may change."""
    name = key.rpartition("/")[2]
    return name == "c" or name.removeprefix("c.").replace(".", "").isdecimal()


def _raise(error: OSError) -> None:
    raise error


async def _copy(store: Store, prefix: str) -> dict[str, Any]:
    prototype, keys = default_buffer_prototype(), [key async for key in store.list_prefix(prefix)]
    values: list[Any] = [await store.get(key, prototype) for key in keys]
    return {k: prototype.buffer.from_bytes(v.to_bytes()) for k, v in zip(keys, values, strict=True)}


class Pinned(Store):
    """Gives the chunks that an array had when this store was made, or raises OSError."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, array: Any) -> None:
        super().__init__(read_only=True)
        store, self.prefix = array.store, f"{array.path}/".lstrip("/")
        self._header_key = self.prefix + (".zarray", "zarr.json")[array.metadata.zarr_format - 2]
        self.place, self._copied = str(array.store_path), {}
        # The exact type, since a subclass may read from anywhere.
        if type(store) is LocalStore:
            store = LocalStore(store.root.resolve(), read_only=True)
            self.place = str(store.root / array.path)
        elif type(store) is ZipStore and store.read_only:
            store = sync(ZipStore.open(store.path.resolve(), mode="r"))
            self.place = str(store.path / array.path)
        elif type(store) in (MemoryStore, ZipStore):  # Workers cannot open an unclosed archive.
            self.place, self._copied = "an array in memory", sync(_copy(store, self.prefix))
            store = MemoryStore(self._copied, read_only=True)
        self._store: Any = store
        self.local = isinstance(store, (LocalStore, MemoryStore, ZipStore))
        #: Whether the stamp changes whenever the samples do.
        self.known = True
        self._layout, self.attributes = sync(self._header())
        self._marks, self.stamp = self._list()

    async def _header(self) -> tuple[Any, Any]:
        text = await self._store.get(self._header_key, default_buffer_prototype())
        if text is None:
            raise FileNotFoundError(f"{self.place}: the array is gone, or not seen from here")
        layout = json.loads(text.to_bytes())
        attributes = layout.pop("attributes", None) or {}
        return json.dumps(layout, sort_keys=True), attributes

    def _versions(self) -> Iterator[tuple[str, Any]]:
        store = self._store
        if type(store) is LocalStore:
            for folder, _, names in os.walk(self.place, onerror=_raise, followlinks=True):
                for file in (Path(folder, name) for name in names if _is_chunk(name)):
                    yield file.relative_to(store.root).as_posix(), _version(file, settle=True)
        elif type(store) is ZipStore:
            yield "", _version(store.path, settle=True)
        elif self._copied:
            for key in filter(_is_chunk, self._copied):
                yield key, hashlib.sha256(self._copied[key].as_numpy_array()).hexdigest()
        elif type(store) is FsspecStore and "http" not in store.fs.protocol:
            root = store.fs._strip_protocol(store.path).rstrip("/") + "/"
            store.fs.invalidate_cache()
            try:
                files: Any = sync(store.fs._find(root + self.prefix, detail=True))
            except (PermissionError, NotImplementedError):
                files = {}
            self.known = bool(files)
            for name in filter(_is_chunk, files):
                self.known &= any(map(files[name].get, _TAGS))
                yield name.removeprefix(root), [*map(files[name].get, ("size", *_TAGS, *_TIMES))]
        else:
            self.known = False

    def _list(self) -> tuple[Any, str]:
        """A hash of each chunk's name and one of its version, sorted; and a hash of them all."""
        texts = (text for key, version in self._versions() for text in (key, f"{key} {version}"))
        marks = np.sort(np.fromiter(map(_hash, texts), "<u8"))
        return marks, hashlib.sha256(self._layout.encode() + marks.tobytes()).hexdigest()

    def _listed(self, text: str) -> bool:
        mark = np.uint64(_hash(text))
        return mark in self._marks[self._marks.searchsorted(mark) :][:1]

    async def _is_same(self, key: str, found: bool) -> bool:
        store = self._store
        if type(store) is ZipStore:
            return self._listed(f" {_version(store.path)}")
        if type(store) is LocalStore and found:
            return self._listed(f"{key} {_version(store.root / key)}")
        if self.known or self._marks.size:
            return found == self._listed(key)
        return found or (await self._header())[0] == self._layout

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await self._store.get(key, prototype, byte_range)
        # Checked after the read, so that no write can come between the check and the read.
        if not await self._is_same(key, value is not None):
            raise OSError(f"{self.place}: {CHANGED}")
        return value

    def verify(self) -> None:
        """Checks the whole array, with one listing."""
        if sync(self._header())[0] != self._layout or self._list()[1] != self.stamp:
            raise OSError(f"{self.place}: {CHANGED}")

    def _unused(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError(f"{self.place} is an input of a tiled run, and can only be sliced")

    exists = get_partial_values = set = delete = list = list_prefix = list_dir = _unused

    def __eq__(self, other: object) -> bool:
        return self is other


def pinned(array: Any) -> Any:
    """The same array on a `Pinned` store, with the header that is stored now."""
    if isinstance(array.store, Pinned):
        return array
    store = Pinned(array)
    found = zarr.Array(zarr.AsyncArray(json.loads(store._layout), StorePath(store, array.path)))
    if (found.shape, found.dtype) != (array.shape, array.dtype):
        raise OSError(f"{store.place}: it was replaced or resized after it was opened")
    return found
