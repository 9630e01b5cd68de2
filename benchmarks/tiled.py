"""A cubic affine warp of a uint16 volume, Zarr to Zarr, with dask-image beside it.

Each run has a process of its own, for its peak memory. The data take 7 GB of the temporary folder.
"""

import itertools
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.harness import Row, seconds
from benchmarks.limits import _resident

LARGE, SMALL = (1280, 1280, 1536), (512, 640, 768)
_CHUNK, _TILE = 128, 256


def _create(path: Path, shape: tuple[int, ...], chunk: int) -> Any:
    import zarr

    codec = zarr.codecs.BloscCodec(cname="zstd", clevel=1, shuffle="shuffle")
    return zarr.create_array(path, shape=shape, chunks=(chunk,) * 3, dtype="u2", compressors=codec)


def _make(path: Path, shape: tuple[int, ...], workers: int) -> None:
    """Waves under a camera's noise, so that the chunks compress about as a micrograph's do."""
    array = _create(path, shape, _CHUNK)
    noise = np.random.default_rng(0).normal(500, 30, (2 * _CHUNK,) * 3).astype("u2")

    def write(first: tuple[int, ...]) -> None:
        spans = [np.arange(i, min(i + _CHUNK, n)) for i, n in zip(first, shape, strict=True)]
        z, y, x = np.ix_(*((2000 * (1 + np.sin(span / 20))).astype("u2") for span in spans))
        shifts = np.random.default_rng(first).integers(_CHUNK, size=3)
        part = noise[tuple(slice(i, i + len(s)) for i, s in zip(shifts, spans, strict=True))]
        array[tuple(slice(s[0], s[-1] + 1) for s in spans)] = z + y + x + part

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(write, itertools.product(*(range(0, n, _CHUNK) for n in shape))))


def _matrix(shape: tuple[int, ...]) -> Any:
    """10 degrees about an oblique axis through the centre."""
    from scipy.spatial.transform import Rotation

    linear = Rotation.from_rotvec(np.radians(10) * np.array([6, 3, 2]) / 7).as_matrix()
    centre = (np.array(shape) - 1) / 2
    return np.column_stack([linear, centre - linear @ centre])


def _run(who: str, path: str, out: str, prefilter: bool, workers: int) -> dict[str, float]:
    import dask.array as da
    import zarr

    from interpol import tiled

    source = zarr.open_array(path, mode="r")
    matrix = _matrix(source.shape)

    def ours() -> None:
        result = tiled.affine_pull(source, matrix, None, "cubic", "mirror", prefilter=prefilter)
        tiled.to_zarr(result, out, workers=workers)

    def theirs() -> None:
        tiles = (_TILE,) * 3
        image = da.from_zarr(source)
        result = affine_transform(image, matrix, order=3, output_chunks=tiles, prefilter=prefilter)
        if prefilter:  # Its blocks are then float64.
            result = result.map_blocks(lambda b: (b + 0.5).clip(0, 65535).astype("u2"), dtype="u2")
        target = _create(Path(out), source.shape, _TILE)
        da.store(result, target, lock=False, scheduler="threads", num_workers=workers)

    if who == "dask-image":
        from dask_image.ndinterp import affine_transform
    time = seconds(theirs if who == "dask-image" else ours)
    return {"s": time, "GB": _resident("VmHWM") / 1e9}


def _measure(who: str, path: Path, prefilter: bool = True) -> tuple[Path, dict[str, float]]:
    out = path.with_name(f"{path.name}-{who}-{prefilter}")
    arguments = json.dumps([who, str(path), str(out), prefilter, torch.get_num_threads()])
    command = [sys.executable, "-m", __name__, arguments]
    return out, json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def _check(path: Path, out: Path, prefilter: bool = True) -> None:
    """Against SciPy, at points in the last quarter of each axis."""
    import scipy.ndimage
    import zarr

    source, result = (zarr.open_array(p, mode="r") for p in (path, out))
    first, matrix = np.array(source.shape) * 4 // 5, _matrix(source.shape)
    values = result[tuple(slice(i, i + 8) for i in first)]
    x = matrix[:, :3] @ (np.indices(values.shape).reshape(3, -1) + first[:, None]) + matrix[:, 3:]
    low = np.maximum(x.min(1).astype(int) - 20, 0)
    box = source[tuple(slice(i, i + 60) for i in low)].astype(float)
    exact = scipy.ndimage.map_coordinates(box, x - low[:, None], mode="mirror", prefilter=prefilter)
    if (error := np.abs(values.ravel() - exact).max()) > 0.6:
        raise AssertionError(f"{out.name} is off by {error:.2f} grey levels")


def out_of_core(large: tuple[int, ...] = LARGE, small: tuple[int, ...] = SMALL) -> Iterator[Row]:
    import interpol.tiled  # noqa: F401  A missing extra skips the group.

    if sys.platform != "linux":
        return
    with tempfile.TemporaryDirectory() as folder:
        runs = {}
        for name, shape in ("small", small), ("large", large):
            _make(path := Path(folder, name), shape, torch.get_num_threads())
            out, runs[name] = _measure("interpol", path)
            _check(path, out)
            runs[name]["Mvoxel/s"] = math.prod(shape) / runs[name]["s"] / 1e6
        name = f"Peak memory: {math.prod(large):.3g} voxels, Zarr to Zarr"
        yield Row(name, "", runs["large"]["GB"], "GB", 1.5, True, runs["large"])
        times = f"{math.prod(large) / math.prod(small):.3g} times the voxels"
        for what, key, bar in ("Peak memory", "GB", 1.2), ("Time", "s", 12):
            ratio = runs["large"][key] / runs["small"][key]
            yield Row(f"{what} for {times}", "", ratio, "x", bar, True, runs["small"])

        import dask_image  # noqa: F401

        path = Path(folder, "small")
        out, plain = _measure("interpol", path, False)
        _check(path, out, False)
        for prefilter, ours in (True, runs["small"]), (False, plain):
            out, theirs = _measure("dask-image", path, prefilter)
            _check(path, out, prefilter)
            name = f"Cubic affine, Zarr to Zarr, {'with' if prefilter else 'no'} prefilter"
            detail = {"s": ours["s"], "peer s": theirs["s"], "peer GB": theirs["GB"]}
            yield Row(name, "dask-image", theirs["s"] / ours["s"], bar=5, detail=detail)


if __name__ == "__main__":
    print(json.dumps(_run(*json.loads(sys.argv[1]))))
