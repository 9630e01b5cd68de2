"""Calls a function on some tiles of a Dask array, on threads or on a cluster."""

import contextlib
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import dask.array as da
import dask.threaded
from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef
from tqdm.auto import tqdm

from interpol.tiled._boxes import Region

_Done = Callable[[Any, Any], None]


def _on_threads(graph: Any, keys: set[Any], workers: int, done: _Done) -> None:
    def after(key: Any, result: Any, *_: Any) -> None:
        if key in keys:
            done(key, result)

    # Leaving the pool waits for the running tasks.
    with ThreadPoolExecutor(workers) as pool:
        callbacks = [(None, None, None, after, None)]
        dask.threaded.get(graph, sorted(keys), pool=pool, callbacks=callbacks)


def _on_cluster(graph: Any, keys: set[Any], scheduler: Any, done: _Done) -> None:
    import distributed

    with contextlib.ExitStack() as stack:
        client = scheduler
        if not isinstance(client, distributed.Client):
            client = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
        futures = client.get(graph, sorted(keys), sync=False)
        stack.callback(client.cancel, futures)
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                done(future.key, future.result())
            except (distributed.KilledWorker, CancelledError) as error:
                message = f"the cluster gave up, and the finished tiles are kept: {error}"
                raise OSError(message) from error
            future.release()  # Or the loss of its worker would write the tile again.


@dataclass(frozen=True)
class Runner:
    workers: int | None
    scheduler: Any
    progress: bool

    def map(
        self, function: Any, array: da.Array, tiles: dict[Any, Region], label: str, before: int = 0
    ) -> dict[Any, Any]:
        """``function(index, region, tile)`` for each index. The bar starts at `before`."""
        name, results = f"tile-{uuid.uuid4().hex}", {}
        layer: Any = {
            (name, *i): Task((name, *i), function, i, region, TaskRef((array.name, *i)))
            for i, region in tiles.items()
        }
        graph = HighLevelGraph.from_collections(name, layer, [array])  # type: ignore[list-item]
        graph, total = graph.cull(set(layer)), before + len(layer)
        with tqdm(
            None, label, total, initial=before, unit="tile", disable=not self.progress
        ) as bar:

            def done(key: Any, result: Any) -> None:
                results[key[1:]] = result
                bar.update()

            if layer and self.scheduler is not None:
                _on_cluster(graph, set(layer), self.scheduler, done)
            elif layer:
                _on_threads(graph, set(layer), self.workers or CPU_COUNT, done)
        return results
