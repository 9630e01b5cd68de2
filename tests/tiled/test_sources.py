"""Inputs that change, move or vanish between a call, its tasks and a later run."""

import multiprocessing
import os
import shutil
import sys
import threading
import uuid

import dask
import dask.array as da
import fsspec
import numpy as np
import pytest
import zarr
from fsspec.implementations.memory import MemoryFileSystem
from zarr.storage import LocalStore, WrapperStore, ZipStore

from interpol import tiled
from interpol.tiled import _pieces
from tests.tiled.test_writing import chunks, files, is_finished

SHAPE = (8, 12)


def copied(source):
    return tiled.affine_pull(source, np.eye(3), chunks=4)


def ones(store, **options):
    return zarr.create_array(store, data=np.ones(SHAPE, "u2"), chunks=(4, 6), **options)


class Bucket(MemoryFileSystem):
    """Lists a tag with each file, as an object store does."""

    protocol = "bucket"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("bucket://"))

    def find(self, path, **options):
        found = super().find(path, **options)
        return {name: found[name] | {"ETag": self.cat_file(name).hex()} for name in found}


fsspec.register_implementation("bucket", Bucket)


class Reader:
    """An array-like of the user's own."""

    def __init__(self, array):
        self.array, self.lock = array, threading.Lock()
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    def __getitem__(self, index):
        return self.array[index]


def mapped(path, mode="r+"):
    np.save(path / "in.npy", np.ones(SHAPE, "u2"))
    return np.load(path / "in.npy", mmap_mode=mode)


def folder(path):
    return ones(path / "in.zarr", compressors=None)  # Chunks keep their size.


def itself(array):
    return array


# How to make an array of ones, and how it is given to an operator.
KINDS = {
    "folder": (folder, itself),
    "shards": (lambda path: ones(path / "in.zarr", shards=SHAPE), itself),
    "format 2": (lambda path: ones(path / "in.zarr", name="a/b", zarr_format=2), itself),
    "memory": (lambda path: ones({}), itself),
    "open archive": (lambda path: ones(ZipStore(path / "in.zip", mode="w")), itself),
    "tagged": (lambda path: ones(f"bucket://{uuid.uuid4().hex}"), itself),
    "untagged": (lambda path: ones(f"memory://{uuid.uuid4().hex}"), itself),
    "unlisted": (lambda path: ones(WrapperStore(LocalStore(path / "in.zarr"))), itself),
    "map": (mapped, itself),
    "private map": (lambda path: mapped(path, "c"), itself),
    "expression": (folder, lambda z: da.from_zarr(z) * 1),
    "inlined": (folder, lambda z: da.from_zarr(z, inline_array=True)),
    "reader": (folder, lambda z: da.from_array(Reader(z), name="reader")),
    "fixed name": (lambda path: np.ones(SHAPE, "u2"), lambda a: da.from_array(a, name="a")),
    "loaded": (mapped, lambda m: da.from_delayed(load(str(m.filename)), SHAPE, "u2")),
}
load = dask.delayed(np.load, pure=True)
UNKNOWN = "untagged", "unlisted", "reader", "loaded"


@pytest.fixture
def renders(monkeypatch):
    seen, render = [], _pieces.Job.render
    monkeypatch.setattr(_pieces.Job, "render", lambda *args: seen.append(1) or render(*args))
    return seen


@pytest.mark.filterwarnings("ignore:Duplicate name", "ignore:fs .* asynchronous")
@pytest.mark.parametrize("kind", KINDS)
def test_a_rewritten_source_is_never_taken_for_the_old_one(tmp_path, renders, kind):
    make, give = KINDS[kind]
    array, out = make(tmp_path), tmp_path / "out.zarr"
    tiled.to_zarr(copied(give(array)), out)
    (out / "c/1/1").unlink()
    renders.clear()
    assert (tiled.to_zarr(copied(give(array)), out)[:] == 1).all()
    assert len(renders) == (6 if kind in UNKNOWN else 1)

    array[4:, 6:] = 2
    for _ in "finished", "unfinished":
        before = files(out)
        with pytest.raises(ValueError, match="was started with other inputs"):
            tiled.to_zarr(copied(give(array)), out)
        assert files(out) == before
        (out / "c/0/0").unlink(missing_ok=True)
        stored = zarr.open_array(out, mode="r+")
        stored.attrs["interpol"] = stored.attrs["interpol"] | {"finished": False}


@pytest.mark.filterwarnings("ignore:fs .* asynchronous")
@pytest.mark.parametrize("value", [0, 2])  # Zarr deletes a chunk of zeros.
@pytest.mark.parametrize("kind", ["folder", "tagged", "untagged", "map", "private map", "inlined"])
def test_a_source_rewritten_after_the_call(tmp_path, kind, value):
    make, give = KINDS[kind]
    lazy = copied(give(array := make(tmp_path)))
    tiled.to_zarr(lazy, tmp_path / "early.zarr")
    array[4:, 6:] = value
    for name in "early.zarr", "late.zarr":
        with pytest.raises(OSError, match="has changed since the operator was called"):
            tiled.to_zarr(lazy, tmp_path / name)
    assert not is_finished(tmp_path / "late.zarr")


@pytest.mark.parametrize("kind", ["folder", "shards", "unlisted", "map", "expression", "reader"])
def test_a_source_renamed_after_the_call(tmp_path, kind):
    make, give = KINDS[kind]
    lazy = copied(give(make(tmp_path)))
    next(tmp_path.glob("in.*")).rename(tmp_path / "moved")
    with pytest.raises(OSError, match=r"in\.(zarr|npy)"):
        lazy.compute()


def test_a_replaced_archive_or_array(tmp_path):
    def archive(value):
        with ZipStore(tmp_path / "in.zip", mode="w") as store:
            zarr.create_array(store, data=np.full(SHAPE, value))
        return zarr.open_array(ZipStore(tmp_path / "in.zip"), mode="r")

    lazy = copied(archive(1))
    assert (tiled.to_zarr(lazy, tmp_path / "out")[:] == 1).all()
    with pytest.raises(ValueError, match="other inputs"):
        tiled.to_zarr(copied(archive(2)), tmp_path / "out")
    with pytest.raises(OSError, match=r"in\.zip"):
        lazy.compute()
    stale = folder(tmp_path)
    zarr.create_array(tmp_path / "in.zarr", shape=(3, 3), dtype="f4", overwrite=True)
    with pytest.raises(OSError, match="replaced or resized"):
        copied(stale)


def test_absent_chunks_are_the_fill_and_attributes_may_change(tmp_path):
    source = zarr.create_array(tmp_path, shape=SHAPE, chunks=(4, 6), dtype="u1", fill_value=9)
    source[0, 0] = 1
    lazy = copied(source)
    source.attrs["note"] = "later"
    np.testing.assert_array_equal(lazy.compute(), source[:])


def test_restored_times_hide_no_change(tmp_path):
    tiled.to_zarr(copied(source := folder(tmp_path)), tmp_path / "out")
    status = (chunk := tmp_path / "in.zarr/c/0/0").stat()
    source[0, 0] = 2
    os.utime(chunk, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(ValueError, match="other inputs"):
        tiled.to_zarr(copied(source), tmp_path / "out")


def test_a_copy_of_the_source_resumes_and_is_checked_once(tmp_path, renders):
    tiled.to_zarr(copied(folder(tmp_path)), out := tmp_path / "out.zarr")
    (out / "c/0/0").unlink()
    kept, copy = chunks(out), shutil.copytree(tmp_path / "in.zarr", tmp_path / "copy.zarr")
    for count in 6, 0:
        renders.clear()
        assert (tiled.to_zarr(copied(zarr.open_array(copy)), out)[:] == 1).all()
        assert len(renders) == count
    assert kept.items() < chunks(out).items()


def test_a_change_as_small_as_rounding_gives_the_new_values(tmp_path):
    source = zarr.create_array(tmp_path / "in.zarr", data=np.full(SHAPE, 60000, "u2"))
    tiled.to_zarr(copied(source), out := tmp_path / "out.zarr")
    stored = zarr.open_array(out, mode="r+")
    stored.attrs["interpol"] = stored.attrs["interpol"] | {"finished": False}
    source[5, 5] = 60001
    np.testing.assert_array_equal(tiled.to_zarr(copied(source), out), source[:])


def test_a_custom_getter_is_called(tmp_path):
    calls = []

    def getter(array, index):
        calls.append(index)
        return 2 * array[index]

    assert (copied(da.from_array(folder(tmp_path), getitem=getter)).compute() == 2).all()
    assert calls


@pytest.mark.parametrize("buffer", [np.zeros(SHAPE), zarr.zeros(SHAPE)], ids=["NumPy", "Zarr"])
def test_one_buffer_refilled_for_three_calls(buffer):
    field, frames = np.zeros((*SHAPE, 2)), []
    for i in range(3):
        buffer[:], field[..., 1] = 10 * i + np.arange(12.0) * np.ones(SHAPE), i
        frames.append(tiled.warp(buffer, field))
    assert [frame[0, 0] for frame in da.compute(*frames)] == [0, 11, 22]


@pytest.mark.parametrize("index", [np.s_[::-1], np.s_[:, ::-2], np.s_[0::-1]])
@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
def test_negative_strides(dtype, index):
    source = np.arange(96).reshape(SHAPE).astype(dtype)[index]
    for result in (
        copied(source),
        tiled.resize(source, [1, 1]),
        tiled.warp(source, np.zeros((*source.shape, 2))[::-1]),
    ):
        np.testing.assert_array_equal(result.compute(), source)


def _total(path):
    lazy = tiled.resize(np.ones((300, 300), "f4"), [2, 2], interpolation=3, chunks=300)
    return round(float(lazy.compute().mean() + tiled.to_zarr(lazy, path)[:].mean()), 3)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_pool(tmp_path, threads):
    threads(2)
    assert _total(tmp_path / "parent") == 2
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_total, [tmp_path / "child"]).get(120) == 2
