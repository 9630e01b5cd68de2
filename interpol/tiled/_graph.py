"""A job as a Dask array, with a task for each tile.

A task slices a Zarr array, a memory map or a NumPy array itself, so it needs no other task. It
can reach a Dask array only through the chunks that it depends on, so then the pieces are found
beforehand, and each is a task.
"""

import bisect
import hashlib
import itertools
import json
import os
import threading
import uuid
from collections.abc import Iterator
from typing import Any

import dask.array as da
import dask.threaded
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from interpol.io._formats.ome_zarr import RECORD
from interpol.tiled._boxes import Box, Region, as_box, slices
from interpol.tiled._pieces import Job, one_thread
from interpol.tiled._reading import Array, Blocks
from interpol.tiled._sources import Source

Chunks = tuple[tuple[int, ...], ...]
_Plan = list[tuple[Region, Box | None]]


def spans_of(chunks: Chunks) -> list[list[range]]:
    edges = [itertools.accumulate(sizes, initial=0) for sizes in chunks]
    return [[range(*pair) for pair in itertools.pairwise(axis)] for axis in edges]


def tiles(spans: list[list[range]]) -> Iterator[tuple[tuple[int, ...], Region]]:
    indices = itertools.product(*(range(len(axis)) for axis in spans))
    return zip(indices, itertools.product(*spans), strict=True)


class _Input:
    """How tasks reach an array."""

    def __init__(self, key: str, array: Any) -> None:
        self.array, self.lazy = array, isinstance(array, da.Array)
        self.nodes = {} if self.lazy else {key: DataNode(key, array)}
        self._key, self._spans = key, spans_of(array.chunks) if self.lazy else []

    def _indices(self, axis: list[range], spans: tuple[range, ...]) -> list[int]:
        found: set[int] = set()
        for span in filter(None, spans):
            first = bisect.bisect_right(axis, span.start, key=lambda chunk: chunk.stop)
            found.update(range(first, bisect.bisect_left(axis, span.stop, key=lambda c: c.start)))
        return sorted(found)

    def reader(self, box: Box | None) -> Any:
        if not self.lazy:
            return TaskRef(self._key)
        if box is None:
            return None
        indices = list(itertools.product(*map(self._indices, self._spans, box)))
        regions = [
            tuple(a[i] for a, i in zip(self._spans, index, strict=True)) for index in indices
        ]
        chunks = List(*(TaskRef((self.array.name, *index)) for index in indices))
        return Task(None, Blocks, regions, chunks, self.array.dtype)


def _plan(job: Job, region: Region, field: Any) -> _Plan:
    with one_thread():
        return list(map(lambda piece: (piece.region, piece.box), job.pieces(region, field)))  # noqa: C417


def _join(region: Region, parts: list[Region], arrays: list[Array]) -> Array:
    out = np.empty([len(span) for span in region], arrays[0].dtype)
    for part, array in zip(parts, arrays, strict=True):
        out[slices(part, region)] = array
    return out


class _Builder:
    def __init__(self, token: str, job: Job, source: Any, field: Any) -> None:
        self.token, self.job, self.job_key = token, job, f"job-{token}"
        self.source, self.field = _Input(f"source-{token}", source), _Input(f"field-{token}", field)

    def field_for(self, spatial: Region) -> Any:
        return self.field.reader(self.job.geometry.field_box(spatial) if self.field.lazy else None)

    def graph(self, name: str, tasks: list[Task], inputs: list[_Input]) -> HighLevelGraph:
        layer: dict[Any, Any] = {self.job_key: DataNode(self.job_key, self.job)}
        for input in inputs:
            layer |= input.nodes
        layer |= {task.key: task for task in tasks}
        return HighLevelGraph.from_collections(name, layer, [i.array for i in inputs if i.lazy])

    def plans(self, regions: list[Region]) -> dict[Region, _Plan]:
        """The pieces of each tile. A field has to be read for that."""
        if self.field.array is None:
            return {region: _plan(self.job, region, None) for region in regions}
        name = f"plans-{self.token}"
        tasks = [
            Task((f"plan-{self.token}", i), _plan, TaskRef(self.job_key), r, self.field_for(r))
            for i, r in enumerate(regions)
        ]
        tasks.append(Task(name, list, List(*(task.ref() for task in tasks))))
        plans = Delayed(name, self.graph(name, tasks, [self.field])).compute()
        return dict(zip(regions, plans, strict=True))

    def render(self, key: Any, lead: Region, spatial: Region, box: Box | None) -> Task:
        source = self.source.reader(None if box is None else as_box(lead) + box)
        field = self.field_for(spatial)
        return Task(key, Job.render, TaskRef(self.job_key), lead + spatial, source, field)

    def tasks(self, name: str, spans: list[list[range]]) -> Iterator[Task]:
        rank = len(spans) - len(self.job.settings.size)
        regions = [r for r in itertools.product(*spans[rank:]) if all(r)]
        plans = self.plans(regions) if self.source.lazy else {}
        for index, region in tiles(spans):
            lead, spatial, key = region[:rank], region[rank:], (name, *index)
            plan = plans.get(spatial, [(spatial, None)])
            if not all(region):
                yield Task(key, np.empty, tuple(map(len, region)), self.job.settings.dtype)
            elif len(plan) == 1:
                yield self.render(key, lead, *plan[0])
            else:
                pieces = [
                    self.render((f"piece-{self.token}", *index, i), lead, *piece)
                    for i, piece in enumerate(plan)
                ]
                yield from pieces
                parts = [lead + part for part, _ in plan]
                yield Task(key, _join, region, parts, List(*(piece.ref() for piece in pieces)))


def lazy(job: Job, source: Any, field: Any, chunks: Chunks, result: Source) -> da.Array:
    """`result` says what determines the values. It names the array, and stays with it."""
    # Outputs may store the name, and Dask's own tokens change between its releases.
    text = json.dumps([result.identity, chunks], sort_keys=True, default=int)
    token = hashlib.sha256(text.encode()).hexdigest()[:32] if result.known else uuid.uuid4().hex
    name = f"{result.identity['operator']}-{token}"
    builder = _Builder(f"{job.room}-{token}", job, source, field)
    tasks = list(builder.tasks(name, spans_of(chunks)))
    graph = builder.graph(name, tasks, [builder.source, builder.field])
    graph.layers[name].collection_annotations = {RECORD: result}
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), job.settings.dtype))


def _forget_threads() -> None:
    dask.threaded.default_pool, dask.threaded.pools_lock = None, threading.Lock()
    dask.threaded.pools.clear()


# A forked process inherits Dask's pools but not their threads, and would wait for them forever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
