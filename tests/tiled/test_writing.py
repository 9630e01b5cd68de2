"""Runs that stop, and go on."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path

import dask
import dask.array as da
import distributed
import numpy as np
import pytest
import zarr

from interpol import cli, io, tiled

MATRIX = [[0.98, 0.1, -3.2], [-0.1, 0.98, 5.5]]


@pytest.fixture
def source(tmp_path):
    data = np.random.default_rng(0).integers(0, 60000, (160, 128), "u2")
    data[:64, :64] = 0
    return zarr.create_array(tmp_path / "in.zarr", data=data, chunks=(32, 32))


def warped(source, **change):
    options = {"matrix": MATRIX, "interpolation": 3, "prefilter": True, "chunks": 32}
    return tiled.affine_pull(source, **options | change)


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


def chunks(folder):
    return {p: p.stat().st_ino for p in Path(folder).rglob("*") if p.is_file() and p.name.isdigit()}


def is_finished(folder):
    return zarr.open_array(folder, mode="r").attrs["interpol"]["finished"]


def fail_after(monkeypatch, count, error):
    """Lets that many chunks reach the disk."""
    write, left = Path.write_bytes, iter(range(count))

    def failing(self, data):
        if not bytes(data).startswith(b"{") and next(left, None) is None:
            raise error
        write(self, data)

    monkeypatch.setattr(Path, "write_bytes", failing)


def assert_resumes(array, out):
    """To the bytes of a run that was never stopped, and without writing a tile twice."""
    kept = chunks(out)
    assert 0 < len(kept) < array.npartitions
    assert not is_finished(out)
    tiled.to_zarr(array, out, workers=1)
    assert is_finished(out)
    assert kept.items() <= chunks(out).items()
    tiled.to_zarr(array, out.with_name("clean.zarr"), workers=2)
    assert files(out) == files(out.with_name("clean.zarr"))


def test_writes_the_array_and_its_attributes(source, tmp_path, capsys):
    out = tiled.to_zarr(
        warped(source), tmp_path / "o", attributes={"spacing": (2, 1)}, progress=True
    )
    np.testing.assert_array_equal(out[:], warped(source).compute())
    assert (out.chunks, out.attrs["spacing"], out.read_only) == ((32, 32), [2, 1], True)
    assert len(chunks(tmp_path / "o")) == 20  # One holds only zeros.
    assert "20/20" in capsys.readouterr().err


def test_an_interrupted_run_resumes(source, tmp_path, monkeypatch):
    out = tmp_path / "out.zarr"
    with monkeypatch.context() as patch:
        fail_after(patch, 7, KeyboardInterrupt())
        with pytest.raises(KeyboardInterrupt):
            tiled.to_zarr(warped(source), out, workers=2)
    with pytest.raises(ValueError, match="is unfinished"):
        warped(zarr.open_array(out))
    next(iter(chunks(out))).with_suffix(".0123.partial").write_bytes(b"half a chunk")
    assert_resumes(warped(source), out)


def test_lost_and_empty_chunks_are_written_again(source, tmp_path):
    tiled.to_zarr(warped(source), out := tmp_path / "out.zarr")
    before = files(out)
    (out / "c/1/2").unlink()
    (out / "c/3/3").write_bytes(b"")
    tiled.to_zarr(warped(source), out)
    assert files(out) == before


def test_a_full_disk(source, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        fail_after(patch, 5, OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
        with pytest.raises(OSError, match=r"out\.zarr: No space left.*tiles are kept") as caught:
            tiled.to_zarr(warped(source), tmp_path / "out.zarr", workers=2)
    assert caught.value.errno == errno.ENOSPC
    assert_resumes(warped(source), tmp_path / "out.zarr")


def test_an_unreadable_chunk(source, tmp_path):
    out, chunk = tmp_path / "out.zarr", tmp_path / "in.zarr/c/2/3"
    good = chunk.read_bytes()
    chunk.write_bytes(good[:100])
    with pytest.raises(OSError, match=r"cannot read chunk c/2/3 of .*in\.zarr"):
        tiled.to_zarr(warped(source), out, workers=1)
    chunk.write_bytes(good)
    assert_resumes(warped(source), out)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"matrix": np.eye(3)}, "transform matrix was"),
        ({"interpolation": 2}, r"interpolation was \[3, 3\] and is now \[2, 2\]"),
        ({"bound": "wrap"}, "bound was"),
        ({"extrapolate": True}, "window was"),
        ({"prefilter": False}, "prefilter was"),
        ({"fill": 1}, "fill was"),
        ({"labels": True}, "labels was"),
        ({"dtype": "f4"}, "dtype was"),
        ({"shape": [160, 127]}, "shape was"),
        ({"chunks": 64}, "chunks was"),
        ({"memory": 3000}, "too small for one tile"),
    ],
)
def test_other_arguments_are_refused(source, tmp_path, change, message):
    tiled.to_zarr(warped(source, chunks=80), out := tmp_path / "out.zarr")
    (out / "c/0/0").unlink()
    before = files(out)
    with pytest.raises(ValueError, match=message):
        tiled.to_zarr(warped(source, **{"chunks": 80} | change), out)
    assert files(out) == before


def test_other_inputs_are_refused(source, tmp_path):
    data, field = source[:], np.zeros((160, 128, 2))
    other = zarr.create_array(tmp_path / "other.zarr", data=data // 2, chunks=(32, 32))
    pairs = [
        (warped(source, chunks=-1), warped(other, chunks=-1), "source zarr was"),
        (warped(data, chunks=-1), warped(data + 1, chunks=-1), "source sha256 was"),
        (tiled.warp(source, field), tiled.warp(source, field + 1), "field sha256 was"),
        (warped(source, chunks=-1) + 1, warped(source, chunks=-1) + 2, "dask was"),
    ]
    for i, (first, second, message) in enumerate(pairs):
        tiled.to_zarr(first, tmp_path / str(i))
        with pytest.raises(ValueError, match=message):
            tiled.to_zarr(second, tmp_path / str(i))
    with pytest.raises(ValueError, match="attributes spacing was None"):
        tiled.to_zarr(pairs[0][0], tmp_path / "0", attributes={"spacing": [1, 1]})


def test_a_run_that_stored_nothing_gives_way(source, tmp_path):
    with pytest.raises(ValueError, match="labels must be whole numbers"):
        tiled.to_zarr(warped(source[:] + 0.5, labels=True, chunks=-1), tmp_path / "out")
    assert tiled.to_zarr(warped(source), tmp_path / "out").attrs["interpol"]["finished"]


@pytest.mark.parametrize("then", [lambda a: a, lambda a: a // 2])
def test_a_smaller_budget_resumes_with_the_stored_tiles(source, tmp_path, then):
    first, second = (then(warped(source, chunks=None, memory=m)) for m in (140_000, 70_000))
    assert first.npartitions < second.npartitions
    expected = tiled.to_zarr(first, out := tmp_path / "out.zarr")[:]
    (out / "c/1/0").unlink()
    stored = zarr.open_array(out, mode="r+")
    stored.attrs["interpol"] = stored.attrs["interpol"] | {"finished": False}
    kept = chunks(out)
    resumed = tiled.to_zarr(second, out)
    assert resumed.chunks == first.chunksize
    np.testing.assert_allclose(resumed[:], expected, rtol=0, atol=1)
    assert is_finished(out)
    if then(first) is first:
        assert kept.items() < chunks(out).items()


@pytest.mark.parametrize("removed", [True, False])
def test_a_run_writes_only_into_the_output_that_it_opened(tmp_path, removed):
    out, started = tmp_path / "out.zarr", []

    def overtaken(block):
        if chunks(out) and not started:
            started.append(True)
            if removed:
                shutil.rmtree(out)
            tiled.to_zarr(newer, out, workers=1)
        return block

    older = da.ones(40, chunks=4).map_blocks(overtaken, meta=np.empty(0))
    newer = da.full(40, 2.0 if removed else 1.0, chunks=4)
    with pytest.raises(OSError, match="it was removed, another run has taken it over"):
        tiled.to_zarr(older, out, workers=1)
    np.testing.assert_array_equal(zarr.open_array(out)[:], newer)
    assert zarr.open_array(out).attrs["interpol"]["arguments"]["dask"] == newer.name
    assert is_finished(out)


def test_nothing_else_is_overwritten(source, tmp_path):
    (tmp_path / "notes").write_text("mine")
    before = files(tmp_path)
    for path in tmp_path / "in.zarr", tmp_path / "notes", tmp_path:
        with pytest.raises(FileExistsError, match="is no run to resume"):
            tiled.to_zarr(warped(source), path)
    with pytest.raises(ValueError, match="chunks of one size"):
        tiled.to_zarr(warped(source, chunks=((60, 100), -1)), tmp_path / "new")
    with pytest.raises(ValueError, match="attributes must be JSON"):
        tiled.to_zarr(warped(source), tmp_path / "new", attributes={"a": np.nan})
    assert files(tmp_path) == before


# As release 0.1 left it when a run stopped. Never change this: add one for each new format.
FORMAT_1 = {
    "zarr_format": 3,
    "node_type": "array",
    "shape": [7],
    "data_type": "uint8",
    "fill_value": 0,
    "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [4]}},
    "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
    "codecs": [
        {"name": "bytes"},
        {
            "name": "blosc",
            "configuration": {
                "typesize": 1, "cname": "zstd", "clevel": 1, "shuffle": "shuffle", "blocksize": 0
            },
        },
    ],
    "attributes": {
        "spacing": [0.5],
        "interpol": {
            "format": 1,
            "finished": False,
            "arguments": {
                "operator": "affine_pull",
                "source": {
                    "shape": [4],
                    "dtype": "|u1",
                    "sha256": "a82d99b94da6161da99d054baa1b42d5d8dc6e88c158336119ef197bb9b89cea",
                },
                "field": None,
                "transform": {"matrix": [[0.5, 0.0]]},
                "interpolation": [1],
                "bound": [0],
                "window": 0.05,
                "prefilter": [0],
                "fill": 0.0,
                "labels": False,
                "dtype": "uint8",
                "memory": 536870912,
                "shape": [7],
                "chunks": [4],
                "attributes": {"spacing": [0.5]},
            },
        },
    },
}  # fmt: skip


def test_format_1_resumes_and_a_later_one_is_refused(tmp_path):
    array = tiled.affine_pull(np.array([0, 10, 20, 30], "u1"), [[0.5, 0]], [7], chunks=4)
    (tmp_path / "zarr.json").write_text(json.dumps(FORMAT_1))
    stored = zarr.open_array(tmp_path, mode="r+")
    stored[:4] = 99
    out = tiled.to_zarr(array, tmp_path, attributes={"spacing": [0.5]})
    assert out[:].tolist() == [99, 99, 99, 99, 20, 25, 30]
    assert is_finished(tmp_path)
    stored.attrs["interpol"] = {"format": 3}
    with pytest.raises(ValueError, match="format 3, from a later release"):
        tiled.to_zarr(array, tmp_path)


def _die_once(block, out, marker):
    """Kills the worker that runs it, the first time that some tiles are on the disk."""
    if len(chunks(out)) >= 3:
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return block
        os.kill(os.getpid(), signal.SIGKILL)
    return block


@pytest.fixture
def forked():
    """Workers fork from one process that has imported torch, instead of each importing it."""
    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        distributed.utils.get_mp_context().set_forkserver_preload(["distributed", "interpol.tiled"])
        yield


@pytest.fixture
def cluster(tmp_path, forked, monkeypatch):
    """Its workers are processes, in a folder that holds another array named in.zarr."""
    zarr.create_array(tmp_path / "elsewhere/in.zarr", shape=(160, 128), chunks=(32, 32), dtype="u2")
    monkeypatch.chdir(tmp_path)
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs=loopback,
        local_directory=str(tmp_path),
    )
    with cluster, distributed.Client(cluster) as client:
        client.run(os.chdir, tmp_path / "elsewhere")
        yield cluster


def test_workers_in_another_folder(source, cluster):
    relative, expected = zarr.open_array("in.zarr"), warped(source).compute(scheduler="sync")
    with zarr.storage.ZipStore("in.zip", mode="w") as archive:
        zarr.create_array(archive, data=source[:], chunks=(32, 32))
    np.save("in.npy", source[:])
    kinds = [
        relative,
        zarr.open_array(zarr.storage.ZipStore("in.zip"), mode="r"),
        np.load("in.npy", mmap_mode="r"),
        da.from_zarr("in.zarr") + 0,
        da.from_zarr(relative, inline_array=True),
        da.from_delayed(dask.delayed(lambda: relative[:])(), source.shape, "u2"),
    ]
    for i, kind in enumerate(kinds):
        np.testing.assert_array_equal(tiled.to_zarr(warped(kind), f"{i}.zarr")[:], expected)
    np.testing.assert_array_equal(tiled.to_zarr(da.from_zarr("in.zarr"), "copy.zarr"), source[:])

    io.write_transform(io.Transform(MATRIX), "t.tfm")
    command = ["warp", "in.zarr", "-t", "t.tfm", "--spacing", "1", "--chunks", "128"]
    command += ["--output-spacing", "0.5", "-o"]
    assert cli.main([*command, "far.ome.zarr", "--scheduler", cluster.scheduler_address]) == 0
    assert cli.main([*command, "near.ome.zarr", "--workers", "1"]) == 0
    assert files("far.ome.zarr") == files("near.ome.zarr")
    assert len(chunks("far.ome.zarr/1")) == 2

    # A store of another class cannot be pointed at the client's folder.
    wrapped = zarr.open_array(zarr.storage.WrapperStore(zarr.storage.LocalStore("0.zarr")))
    with pytest.raises(OSError, match="not seen from here"):
        tiled.to_zarr(warped(wrapped), "wrapped.zarr")
    assert not is_finished("wrapped.zarr")


def test_a_cluster_that_loses_a_worker(source, tmp_path, cluster):
    out, marker = tmp_path / "out.zarr", tmp_path / "killed"
    copied = da.from_zarr(source).map_blocks(np.copy)
    fragile = warped(copied).map_blocks(_die_once, out, marker, meta=np.empty((0, 0), "u2"))
    expected = warped(source).compute(scheduler="sync")
    np.testing.assert_array_equal(tiled.to_zarr(fragile, out)[:], expected)
    assert marker.exists()
    assert is_finished(out)

    # A source that lives on the workers, and a field that they must read first.
    field = da.random.default_rng(0).standard_normal((160, 128, 2), chunks=50)
    ours = tiled.warp(da.from_zarr(source).persist(), field, chunks=64).compute()
    here = tiled.warp(source, field, chunks=64).compute(scheduler="sync")
    np.testing.assert_array_equal(ours, here)

    chunk = tmp_path / "in.zarr/c/2/3"
    good = chunk.read_bytes()
    chunk.write_bytes(b"damaged")
    with pytest.raises(OSError, match="cannot read chunk c/2/3"):
        tiled.to_zarr(warped(source), tmp_path / "bad.zarr", scheduler=cluster)
    chunk.write_bytes(good)
    mended = tiled.to_zarr(warped(source), tmp_path / "bad.zarr")
    np.testing.assert_array_equal(mended[:], expected)
