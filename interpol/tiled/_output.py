"""The folder that a run writes, and the record that says which call its tiles belong to.

A tile is one chunk. Each file is written in a private folder inside the output, and then renamed
into place. So the chunks that exist are the tiles that are finished, and no other log is kept. And
once the output is removed, or another run has taken it over, the private folder is gone and no
file of this run can arrive.
"""

import contextlib
import json
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from dask.array.core import normalize_chunks
from zarr.codecs import BloscCodec
from zarr.storage import MemoryStore, StorePath

from interpol.io._formats.ome_zarr import RECORD
from interpol.tiled._boxes import Region, blocks, slices
from interpol.tiled._graph import spans_of, tiles
from interpol.tiled._reading import Array

# The layout of the record, in docs/tiled.md. Every later release reads every earlier format.
FORMAT = 2
_PARTIAL = "*.partial"
# These say where an input lay and in what state. They may differ though its values do not.
_CIRCUMSTANCES = {"contents", "dask", "file", "modified", "offset", "strides", "zarr"}
# These count only where both records have them.
_OPTIONAL = {"axes", "sha256", "time_step"}

Index = tuple[int, ...]


def record(finished: bool, **more: Any) -> dict[str, Any]:
    return {RECORD: {"format": FORMAT, "finished": finished, **more}}


def read_header(folder: Path) -> Any:
    """That of an earlier run. None if there was none, or if it was killed as it began."""
    if not folder.exists() or (
        folder.is_dir() and all(p.match(_PARTIAL) for p in folder.iterdir())
    ):
        return None
    try:
        header = json.loads((folder / "zarr.json").read_bytes())
        version = header["attributes"][RECORD]["format"]
    except (KeyError, TypeError, ValueError, FileNotFoundError, NotADirectoryError) as error:
        raise FileExistsError(
            f"{folder} exists, and is no run to resume; remove it or choose another output"
        ) from error
    if version not in range(1, FORMAT + 1):
        raise ValueError(
            f"{folder} has format {version}, from a later release; upgrade to resume it"
        )
    return header


def _is_near(was: Any, now: Any) -> bool:
    """Two readers of one header may round its numbers differently."""
    try:
        a, b = np.array(was), np.array(now)
    except ValueError:
        return False
    alike = a.shape == b.shape and a.dtype.kind == b.dtype.kind == "f"
    return alike and np.abs(a - b).max(initial=0) <= 1e-6 * np.abs(b).max(initial=0)


def differences(stored: dict[str, Any], wanted: dict[str, Any]) -> Iterator[tuple[str, bool]]:
    """Each difference between two records, and whether it shows that the results differ."""
    for key in stored | wanted:
        was, now = stored.get(key), wanted.get(key)
        if isinstance(was, dict) and isinstance(now, dict):
            for text, decisive in differences(was, now):
                yield f"{key} {text}", decisive
        elif was != now:
            loose = key in _CIRCUMSTANCES or (key in _OPTIONAL and None in (was, now))
            yield f"{key} was {was} and is now {now}", not (loose or _is_near(was, now))


@dataclass(frozen=True)
class Claim:
    """One run's right to write into a folder."""

    folder: Path
    private: Path

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise FileNotFoundError(
                f"cannot write to {self.folder}: it was removed, another run has taken it over, "
                "or a worker does not share its file system"
            ) from error
        except OSError as error:
            message = f"cannot write to {self.folder}: {error.strerror}"
            raise OSError(error.errno, f"{message}; the finished tiles are kept") from error

    def put(self, file: Path, data: bytes) -> None:
        with self._errors():
            (partial := self.private / uuid.uuid4().hex).write_bytes(data)
            partial.replace(file)

    def put_header(self, folder: Path, header: dict[str, Any]) -> None:
        self.make_folder(folder)
        self.put(folder / "zarr.json", json.dumps(header, indent=2).encode())

    def make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            with self._errors():
                self.private.stat()
                folder.mkdir(parents=True, exist_ok=True)

    def remove(self, path: Path) -> None:
        with self._errors():
            path.replace(self.private / uuid.uuid4().hex)


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[Claim]:
    """Takes the folder over from any earlier run, dead or alive."""
    claim = Claim(folder, folder / f".{uuid.uuid4().hex}.partial")
    with claim._errors():
        claim.private.mkdir(parents=True)
    try:
        for leftover in set(folder.rglob(_PARTIAL)) - {claim.private}:
            with contextlib.suppress(FileNotFoundError):
                claim.remove(leftover)
        yield claim
    finally:
        shutil.rmtree(claim.private, ignore_errors=True)


@dataclass(frozen=True)
class Level:
    """One Zarr array of an output."""

    folder: Path
    header: Any  # as JSON, without attributes

    @classmethod
    def new(cls, folder: Path, shape: Index, chunks: Index, dtype: Any, names: Any) -> "Level":
        files: dict[str, Any] = {}
        codec = BloscCodec(cname="zstd", clevel=1, shuffle="shuffle")
        options = {"compressors": codec, "dimension_names": names, "zarr_format": 3}
        zarr.create_array(files, shape=shape, dtype=dtype, chunks=chunks, **options)
        header = json.loads(files["zarr.json"].to_bytes())
        return cls(folder, {key: header[key] for key in header if key != "attributes"})

    def file(self, index: Index) -> Path:
        return self.folder.joinpath("c", *map(str, index))

    def split(self) -> tuple[dict[Index, Region], dict[Index, Region]]:
        """The tiles that are missing, and those that are stored."""
        found: tuple[Any, Any] = {}, {}
        chunks = tuple(self.header["chunk_grid"]["configuration"]["chunk_shape"])
        for index, region in tiles(spans_of(normalize_chunks(chunks, self.header["shape"]))):
            if all(region):
                file = self.file(index)  # A power cut can leave it empty.
                found[file.is_file() and file.stat().st_size > 0][index] = region
        return found

    def write(self, claim: Claim, index: Index, region: Region, tile: Array) -> None:
        files: dict[str, Any] = {}
        array = zarr.Array(zarr.AsyncArray(self.header, StorePath(MemoryStore(files))))
        # A chunk of zeros must exist too, or it would count as unfinished.
        array.with_config({"write_empty_chunks": True})[slices(region)] = tile
        (encoded,) = files.values()
        claim.put(self.file(index), encoded.as_numpy_array().data)

    def compare(self, index: Index, region: Region, tile: Array) -> tuple[bool, float, float]:
        """Whether the stored tile equals this one, and the squared norms of their difference and
        of this one."""
        stored = np.asarray(zarr.open_array(self.folder, mode="r")[slices(region)])
        tile, sums = np.asarray(tile, stored.dtype), np.zeros(2)
        for block in blocks(tuple(map(range, tile.shape)), 1 << 18):
            wide = (np.array(a[slices(block)], np.result_type(a, float)) for a in (stored, tile))
            old, new = (np.nan_to_num(a, posinf=0, neginf=0) for a in wide)
            with np.errstate(over="ignore"):
                sums += [np.square(np.abs(a)).sum() for a in (new - old, new)]
        return np.array_equal(stored, tile, equal_nan=True), sums[0], sums[1]
