"""Writes a Dask array to Zarr so that a run can stop anywhere and go on later.

A tile is one chunk. Zarr writes a chunk under another name and then renames it, so the chunks
that exist are the tiles that are finished, and no other log is kept.
"""

import contextlib
import json
import operator
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias

import dask.array as da
import dask.threaded
import zarr
from dask.base import get_scheduler
from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef
from tqdm.auto import tqdm
from zarr.codecs import BloscCodec

from interpol.tiled._boxes import Region, slices
from interpol.tiled._graph import arguments_of, spans_of, tiles
from interpol.tiled._reading import RECORD, Array

# The layout of the record, in docs/tiled.md. Every later release reads every earlier format.
FORMAT = 1
_PARTIAL = "*.partial"

ZarrArray: TypeAlias = "zarr.Array[Any]"


def _chunk_shape(array: da.Array) -> tuple[int, ...]:
    if any(set(sizes[:-1]) - {sizes[0]} or sizes[-1] > sizes[0] for sizes in array.chunks):
        raise ValueError(
            "to_zarr: Zarr needs chunks of one size along each axis, bar a smaller last one; "
            f"got sizes {[sorted(set(sizes)) for sizes in array.chunks]}"
        )
    return tuple(max(sizes[0], 1) for sizes in array.chunks)


def _as_json(attributes: Mapping[str, Any]) -> dict[str, Any]:
    if RECORD in attributes:
        raise ValueError(f"to_zarr: the attribute {RECORD!r} is reserved")
    try:
        return json.loads(json.dumps(dict(attributes), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ValueError(f"to_zarr: attributes must be JSON: {error}") from error


def _differences(stored: dict[str, Any], wanted: dict[str, Any]) -> Iterator[str]:
    for key in stored | wanted:
        was, now = stored.get(key), wanted.get(key)
        if isinstance(was, dict) and isinstance(now, dict):
            yield from (f"{key} {difference}" for difference in _differences(was, now))
        elif was != now:
            yield f"{key} was {was} and is now {now}"


def _reopen(path: Path, arguments: dict[str, Any]) -> ZarrArray:
    try:
        record: Any = zarr.open_array(path, mode="r").attrs[RECORD]
        version = record["format"]
    except (KeyError, TypeError, ValueError, FileNotFoundError, NotADirectoryError) as error:
        raise FileExistsError(
            f"{path} exists, and is no run to resume; remove it or choose another output"
        ) from error
    if version != FORMAT:
        raise ValueError(f"{path} has format {version}, from a later release; upgrade to resume it")
    if changes := list(_differences(record.get("arguments", {}), arguments)):
        raise ValueError(
            f"{path} was started with other arguments: {'; '.join(changes)}. "
            "Repeat those to resume it, or remove it to start again"
        )
    return zarr.open_array(path, mode="r+")


def _open(path: Path, array: da.Array, attributes: dict[str, Any]) -> ZarrArray:
    chunks = _chunk_shape(array)
    arguments = arguments_of(array) | {
        "shape": list(array.shape),
        "chunks": list(chunks),
        "attributes": attributes,
    }
    # A run that was killed as it began leaves an empty folder, or half a header.
    if path.exists() and not (path.is_dir() and all(p.match(_PARTIAL) for p in path.iterdir())):
        return _reopen(path, arguments)
    record: Any = {"format": FORMAT, "finished": False, "arguments": arguments}
    return zarr.create_array(
        path,
        shape=array.shape,
        dtype=array.dtype,
        chunks=chunks,
        compressors=BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"),
        attributes={**attributes, RECORD: record},
        zarr_format=3,
    )


def _mark(out: ZarrArray, finished: bool) -> None:
    record: Any = out.attrs[RECORD]
    if record["finished"] != finished:
        out.attrs[RECORD] = record | {"finished": finished}


def _missing(path: Path, out: ZarrArray, array: da.Array) -> dict[tuple[int, ...], Region]:
    def is_written(index: tuple[int, ...]) -> bool:
        file = path / out.metadata.encode_chunk_key(index)
        return file.is_file() and file.stat().st_size > 0  # A power cut can leave it empty.

    found = tiles(spans_of(array.chunks))
    return {index: region for index, region in found if all(region) and not is_written(index)}


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        message = f"cannot write to {path}: {error.strerror}"
        raise OSError(error.errno, f"{message}; the finished tiles are kept") from error


def _write(path: Path, region: Region, tile: Array) -> None:
    if not (path / "zarr.json").is_file():
        raise FileNotFoundError(f"a worker does not see {path}; all must share its file system")
    with _writing(path):
        out = zarr.open_array(path, mode="r+")
        # A chunk of zeros must exist too, or it would count as unfinished.
        out.with_config({"write_empty_chunks": True})[slices(region)] = tile


def _on_threads(graph: Any, keys: set[Any], workers: int, done: Callable[[], Any]) -> None:
    def after(key: Any, *_: Any) -> None:
        if key in keys:
            done()

    # Leaving the pool waits for the running tasks, so nothing is written after an error.
    with ThreadPoolExecutor(workers) as pool:
        callbacks = [(None, None, None, after, None)]
        dask.threaded.get(graph, sorted(keys), pool=pool, callbacks=callbacks)


def _on_cluster(graph: Any, keys: set[Any], scheduler: Any, done: Callable[[], Any]) -> None:
    import distributed

    with contextlib.ExitStack() as stack:
        client = scheduler
        if not isinstance(client, distributed.Client):
            client = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
        futures = client.get(graph, sorted(keys), sync=False)
        stack.callback(client.cancel, futures)
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                future.result()
            except (distributed.KilledWorker, CancelledError) as error:
                message = f"the cluster gave up, and the finished tiles are kept: {error}"
                raise OSError(message) from error
            future.release()  # Or the loss of its worker would write the tile again.
            done()


def _current_client() -> Any:
    """The dask.distributed client that `compute` would use, if any."""
    return getattr(get_scheduler(), "__self__", None)


def to_zarr(
    array: da.Array,
    path: str | os.PathLike[str],
    *,
    attributes: Mapping[str, Any] | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    progress: bool = False,
) -> ZarrArray:
    """Computes a Dask array into a Zarr folder, and returns that, opened for reading.

    The same call again computes only the tiles that are missing. One with other arguments is
    refused, and so is a path that holds anything else.

    Args:
        array: a result of this module, or any Dask array with regular chunks.
        path: a folder that every worker can see.
        attributes: to store with the array, such as its ``spacing``.
        workers: how many threads compute tiles.
        scheduler: a dask.distributed client, cluster or address, instead of ``workers``. With
            neither, the current client is used, or else a thread for each core.
        progress: whether to show a progress bar.
    """
    if not isinstance(array, da.Array):
        raise TypeError(f"to_zarr: array must be a Dask array, got {type(array).__name__}")
    if "://" in str(path):
        raise ValueError(f"to_zarr: path must be a folder, got the URL {path}")
    if workers is not None and scheduler is not None:
        raise ValueError("to_zarr: give workers or a scheduler, not both")
    if workers is not None and operator.index(workers) < 1:
        raise ValueError(f"to_zarr: workers must be 1 or more, got {workers}")
    if workers is None and scheduler is None:
        scheduler = _current_client()

    folder = Path(path).resolve()
    with _writing(folder):
        out = _open(folder, array, _as_json(attributes or {}))
        missing = _missing(folder, out, array)
        if missing:
            _mark(out, False)

    name = f"write-{uuid.uuid4().hex}"
    layer: Any = {
        (name, *i): Task((name, *i), _write, folder, region, TaskRef((array.name, *i)))
        for i, region in missing.items()
    }
    graph = HighLevelGraph.from_collections(name, layer, [array])  # type: ignore[list-item]
    graph = graph.cull(set(layer))
    total = array.npartitions
    with tqdm(total=total, initial=total - len(layer), unit="tile", disable=not progress) as bar:
        if layer and scheduler is not None:
            _on_cluster(graph, set(layer), scheduler, bar.update)
        elif layer:
            _on_threads(graph, set(layer), workers or CPU_COUNT, bar.update)

    if missing := _missing(folder, out, array):
        raise OSError(f"{len(missing)} tiles did not reach {folder}; run again to resume")
    with _writing(folder):
        for leftover in list(folder.rglob(_PARTIAL)):
            leftover.unlink(missing_ok=True)
        _mark(out, True)
    return zarr.open_array(folder, mode="r")
