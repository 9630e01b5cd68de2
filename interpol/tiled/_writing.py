"""Writes a Dask array to Zarr so that a run can stop anywhere and go on later."""

import dataclasses
import functools
import json
import math
import operator
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import dask.array as da
import zarr
from dask.base import get_scheduler

from interpol import io
from interpol.io._formats.ome_zarr import PLACE, RECORD, describe, names_of
from interpol.tiled._boxes import Region
from interpol.tiled._output import Claim, Index, Level, claimed, differences, read_header, record
from interpol.tiled._pyramid import coarser, levels_of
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
        self, folder: Path, source: Source, attributes: dict[str, Any], names: Any, runner: Runner
    ) -> None:
        self.source, self.runner, self.array = source, runner, source.array
        header = read_header(folder)
        self.before = header["attributes"][RECORD] if header else {}
        # A run that stored no tile has left nothing to resume, or to lose.
        self.resumes = (folder / "c").is_file() or any(map(Path.is_file, folder.glob("c/**/*")))
        header = header if self.resumes else None
        self.attributes = (header.pop("attributes") if header else {}) | attributes
        stored = dict(self.before.get("arguments", {})) if header else {}
        stored.pop("memory", None)  # Format 1 has it.
        if source.default_tiles and stored.get("shape") == list(self.array.shape):
            self.array = self.array.rechunk(tuple(stored["chunks"]), method="tasks")
        shape, chunks = self.array.shape, _chunk_shape(self.array)
        self.arguments = source.identity | {"shape": [*shape], "chunks": [*chunks]}
        self.arguments |= {"dtype": self.array.dtype.name, "attributes": attributes}
        if header:
            self.level = Level(folder, header | ({"dimension_names": names} if names else {}))
            stored["dtype"] = header.get("data_type")
            self.changes = dict(differences(stored, self.arguments))
        else:
            self.level, self.changes = Level.new(folder, shape, chunks, self.array.dtype, names), {}
        if decisive := [text for text in self.changes if self.changes[text]]:
            raise self._refusal(f"other arguments: {'; '.join(decisive)}")
        self.proven = self.resumes and source.known and not self.changes

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"{self.level.folder} was started with {cause}. "
            "Repeat those to resume it, or remove it to start again"
        )

    def is_finished(self) -> bool:
        """Also checks the inputs, since no task will vouch for the tiles that are stored."""
        missing, stored = self.level.split()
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

    def check(self, claim: Claim) -> list[Index]:
        """The stored tiles that must go."""
        header = read_header(self.level.folder)
        if (header["attributes"][RECORD] if header else {}) != self.before:
            raise OSError(f"another run is writing {self.level.folder}")
        if not self.resumes and (self.level.folder / "c").exists():
            claim.remove(self.level.folder / "c")
        _, stored = self.level.split()
        return self._audit(stored) if stored and not self.proven else []

    def _mark(self, claim: Claim, note: dict[str, Any]) -> None:
        header = self.level.header | {"attributes": self.attributes | note}
        claim.put_header(self.level.folder, header)

    def write(self, claim: Claim, stale: list[Index]) -> None:
        if stale:
            # The old record stays until they are gone, in case this run is killed.
            self._mark(claim, {RECORD: self.before | {"finished": False}})
            for index in stale:
                claim.remove(self.level.file(index))
        self._mark(claim, record(False, arguments=self.arguments))
        _fill(claim, self.level, self.array, self.runner)
        for item in self.source.stored:
            # A remote chunk is known to be there when it is read, but not to be unchanged.
            if isinstance(item, Pinned) and not item.local:
                item.verify()
        self._mark(claim, record(True, arguments=self.arguments))


def _fill(claim: Claim, level: Level, array: da.Array, runner: Runner) -> None:
    missing, stored = level.split()
    for folder in {level.file(index).parent for index in missing}:
        claim.make_folder(folder)
    runner.map(functools.partial(level.write, claim), array, missing, "writing", len(stored))
    if missing := level.split()[0]:
        raise OSError(f"{len(missing)} tiles did not reach {level.folder}; run again to resume")


def _write_image(
    folder: Path, run: _Run, levels: list[io.Geometry], attributes: dict[str, Any], labels: bool
) -> None:
    """Level 0 is an ordinary output. The group becomes an image once every level is finished."""

    def mark(finished: bool) -> None:
        notes = (attributes if finished else {}) | record(finished)
        claim.put_header(folder, {"zarr_format": 3, "node_type": "group", "attributes": notes})

    before, names = read_header(folder), run.level.header["dimension_names"]
    lead, chunks = run.array.shape[: -levels[0].ndim], _chunk_shape(run.array)
    arrays = []
    for k, level in enumerate(levels[1:], 1):
        shape = (*lead, *level.shape)
        tile = tuple(map(min, chunks, shape))
        arrays.append(Level.new(folder / str(k), shape, tile, run.array.dtype, names))
    finest_done = run.is_finished()
    pyramid_done = before and before["attributes"][RECORD]["finished"]
    pyramid_done = pyramid_done and not any(array.split()[0] for array in arrays)
    if finest_done and pyramid_done:
        return
    with claimed(folder) as claim:
        if not before:
            mark(False)
        if not finest_done:
            if (stale := run.check(claim)) or run.level.split()[0]:
                # The other levels go before level 0 changes, so none is ever older than it.
                mark(pyramid_done := False)
                for path in folder.iterdir():
                    if path.name.isdecimal() and path.name != "0":
                        claim.remove(path)
            run.write(claim, stale)
        if pyramid_done:
            return
        mark(False)
        memory = run.source.memory or 8 * math.prod(chunks) * run.array.dtype.itemsize + (1 << 28)
        for k, array in enumerate(arrays):
            finer = zarr.open_array(folder / str(k), mode="r")
            claim.put_header(array.folder, array.header | {"attributes": record(False)})
            _fill(claim, array, coarser(finer, levels[k + 1].shape, labels, memory), run.runner)
            claim.put_header(array.folder, array.header | {"attributes": record(True)})
        mark(True)


def _current_client() -> Any:
    """The dask.distributed client that `compute` would use, if any."""
    return getattr(get_scheduler(), "__self__", None)


def to_zarr(
    array: da.Array,
    path: str | os.PathLike[str],
    *,
    geometry: io.Geometry | None = None,
    axes: Sequence[str | None] | None = None,
    time_step: float | None = None,
    labels: bool | None = None,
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
        path: a folder that every worker can see. One named ``*.ome.zarr`` becomes an OME-Zarr
            image with its pyramid, whose finest level is returned.
        geometry: where the voxels lie, in millimetres. OME-Zarr needs it.
        axes, time_step: what the axes before those of ``geometry`` mean, as in `io.Image`.
        labels: whether a pyramid's levels vote instead of averaging. By default, they do if the
            array is an operator's result with ``labels=True``, or is boolean.
        attributes: to store with the array, in JSON's types.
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
    folder, runner = Path(path).resolve(), Runner(workers, scheduler, progress)
    given, names = _as_json(attributes or {}), None
    notes = given | ({"time_step": float(time_step)} if time_step else {})
    if geometry is not None:
        axes = list([None] * (array.ndim - geometry.ndim) if axes is None else axes)
        if array.shape[len(axes) :] != geometry.shape:
            raise ValueError(
                f"to_zarr: the array must be {geometry.shape} after the axes {axes}, "
                f"got shape {array.shape}"
            )
        notes |= {name: getattr(geometry, name).tolist() for name in PLACE}
        names = names_of(axes, geometry.ndim)
    elif axes is not None:
        raise ValueError("to_zarr: axes need a geometry")

    is_image = Path(path).name.lower().endswith(".ome.zarr")
    if before := read_header(folder):  # An earlier run settled that, whatever the name is now.
        is_image = before.get("node_type") == "group"
    if not is_image:
        if any(axes or ()):
            source.identity = source.identity | {"axes": names}
        run = _Run(folder, source, notes, names, runner)
        if not run.is_finished():
            with claimed(folder) as claim:
                run.write(claim, run.check(claim))
        return zarr.open_array(folder, mode="r")

    if geometry is None or axes is None:
        raise ValueError(f"to_zarr: {path} is an OME-Zarr image, which needs a geometry")
    if labels is None:
        labels = bool(source.identity.get("labels") or array.dtype == bool)
    levels, method = levels_of(geometry), "mode" if labels else "mean"
    image = describe(levels, axes, time_step, method)
    entries = image["ome"]["multiscales"][0]["axes"]
    source.identity = source.identity | {"axes": entries, "pyramid": method}
    run = _Run(folder / "0", source, notes, [entry["name"] for entry in entries], runner)
    _write_image(folder, run, levels, given | image, labels)
    return zarr.open_array(folder / "0", mode="r")
