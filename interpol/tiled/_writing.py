"""Writes a Dask array to Zarr so that a run can stop anywhere and go on later."""

import dataclasses
import functools
import json
import operator
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import dask.array as da
import zarr
from dask.base import get_scheduler

from interpol.tiled._boxes import Region
from interpol.tiled._output import Claim, Index, Level, claimed, differences, read_header, record
from interpol.tiled._reading import RECORD
from interpol.tiled._running import Runner
from interpol.tiled._sources import Source, from_dask, result_of
from interpol.tiled._stores import Pinned

# Stored tiles this close to the new ones, in relative norm, differ by rounding alone.
_ROUNDING = 1e-3
# Tiles that are compared first, so that the wrong input is refused soon.
_SAMPLE = 16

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


class _Run:
    """Brings one stored array up to date with a call."""

    def __init__(
        self, folder: Path, source: Source, attributes: dict[str, Any], runner: Runner
    ) -> None:
        self.source, self.runner, self.array = source, runner, source.array
        header = read_header(folder)
        self.before = header["attributes"][RECORD] if header else {}
        if not any(map(Path.is_file, folder.glob("c/**/*"))):
            header = None  # A run that stored no tile has left nothing to resume, or to lose.
        self.attributes = (header.pop("attributes") if header else {}) | attributes
        stored = dict(self.before.get("arguments", {})) if header else {}
        stored.pop("memory", None)  # Format 1 has it.
        if source.default_tiles and stored.get("shape") == list(self.array.shape):
            self.array = self.array.rechunk(tuple(stored["chunks"]), method="tasks")
        shape, chunks = self.array.shape, _chunk_shape(self.array)
        self.arguments = source.identity | {"shape": [*shape], "chunks": [*chunks]}
        self.arguments |= {"dtype": self.array.dtype.name, "attributes": attributes}
        if header:
            self.level = Level(folder, header)
            stored["dtype"] = header.get("data_type")
            self.changes = dict(differences(stored, self.arguments))
        else:
            self.level, self.changes = Level.new(folder, shape, chunks, self.array.dtype, None), {}
        if decisive := [text for text in self.changes if self.changes[text]]:
            raise self._refusal(f"other arguments: {'; '.join(decisive)}")
        self.proven = bool(header) and source.known and not self.changes

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"{self.level.folder} was started with {cause}. "
            "Repeat those to resume it, or remove it to start again"
        )

    def is_finished(self) -> bool:
        """Also checks the inputs, since no task will vouch for the tiles that are stored."""
        missing, stored = self.level.split(self.array.chunks)
        for item in self.source.stored if stored else []:
            item.verify()
        return self.proven and not missing and self.before.get("finished", False)

    def _audit(self, stored: dict[Index, Region]) -> list[Index]:
        """Computes the stored tiles again, and returns those that differ by rounding."""
        found: dict[Index, tuple[bool, float, float]] = {}
        # What is finished is never altered. But the releases of format 1 rounded differently.
        exact = self.before.get("finished") and self.before["format"] > 1
        for indices in list(stored)[:: len(stored) // _SAMPLE + 1], stored:
            tiles = {index: stored[index] for index in indices if index not in found}
            found |= self.runner.map(self.level.compare, self.array, tiles, "checking", len(found))
            equal, errors, norms = zip(*found.values(), strict=True)
            if not (all(equal) if exact else sum(errors) <= _ROUNDING**2 * sum(norms)):
                clues = [text for text in self.changes if "contents was" not in text]
                cause = "other inputs, as its tiles are not those that this call computes"
                raise self._refusal("; ".join([cause, *clues]))
        return [index for index in found if not found[index][0]]

    def mark(self, claim: Claim, finished: bool) -> None:
        notes = self.attributes | record(finished, arguments=self.arguments)
        claim.put_header(self.level.folder, self.level.header | {"attributes": notes})

    def begin(self, claim: Claim) -> None:
        """Afterwards every stored tile is this call's, and the record says so."""
        header = read_header(self.level.folder)
        if (header["attributes"][RECORD] if header else {}) != self.before:
            raise OSError(f"another run is writing {self.level.folder}")
        _, stored = self.level.split(self.array.chunks)
        if stale := self._audit(stored) if stored and not self.proven else []:
            # Should this run be killed here, the output is neither finished nor proven.
            notes = {RECORD: self.before | {"finished": False}}
            claim.put_header(self.level.folder, header | {"attributes": self.attributes | notes})
            for index in stale:
                claim.remove(self.level.file(index))
        self.mark(claim, False)

    def finish(self, claim: Claim) -> None:
        _fill(claim, self.level, self.array, self.runner)
        for item in self.source.stored:
            # A remote chunk is known to be there when it is read, but not to be unchanged.
            if isinstance(item, Pinned) and not item.local:
                item.verify()
        self.mark(claim, True)


def _fill(claim: Claim, level: Level, array: da.Array, runner: Runner) -> None:
    missing, stored = level.split(array.chunks)
    for folder in {level.file(index).parent for index in missing}:
        claim.make_folder(folder)
    runner.map(functools.partial(level.write, claim), array, missing, "writing", len(stored))
    if missing := level.split(array.chunks)[0]:
        raise OSError(f"{len(missing)} tiles did not reach {level.folder}; run again to resume")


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

    The same call again computes only the tiles that are missing. If it cannot tell that its inputs
    are unchanged, it first checks the stored tiles by computing them again. A call with other
    arguments or inputs is refused, and so is a path that holds anything else.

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

    result = result_of(getattr(array.dask, "layers", {}).get(array.name))
    source = dataclasses.replace(result, array=array) if result else from_dask(array)
    folder = Path(path).resolve()
    run = _Run(folder, source, _as_json(attributes or {}), Runner(workers, scheduler, progress))
    if not run.is_finished():
        with claimed(folder) as claim:
            run.begin(claim)
            run.finish(claim)
    return zarr.open_array(folder, mode="r")
