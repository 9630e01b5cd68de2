"""What a task reads and holds, and how the graph grows."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
import torch
import zarr

import interpol
from interpol import tiled
from interpol.tiled import _pieces, _points
from interpol.tiled._boxes import shape_of
from tests.tiled.test_values import ROTATION, assert_close, noise, whole

CUBIC = {"interpolation": 3, "prefilter": True}


def in_zarr(array, chunks, store=None, **options):
    return zarr.create_array({} if store is None else store, data=array, chunks=chunks, **options)


@pytest.fixture
def boxes(monkeypatch):
    """The boxes that tasks read from their source."""
    seen, read = [], _pieces.read
    monkeypatch.setattr(_pieces, "read", lambda array, box: seen.append(box) or read(array, box))
    return seen


def test_every_kind_of_source(tmp_path):
    source = noise(2, 20, 14, 18)
    np.save(tmp_path / "a.npy", np.flip(source, 1).transpose(0, 1, 3, 2).astype(">f4"))
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r").transpose(0, 1, 3, 2)[:, ::-1]
    kinds = [
        mapped,
        torch.from_numpy(source),
        in_zarr(source, (2, 7, 8, 9)),
        in_zarr(source, (1, 5, 5, 5), shards=(2, 10, 10, 10)),
        in_zarr(source, (1, 7, 14, 18), tmp_path / "v2", zarr_format=2, order="F"),
        da.from_zarr(in_zarr(source, (1, 7, 8, 9))),
        da.from_zarr(in_zarr(-source, (1, 7, 8, 9))).map_blocks(np.negative),
    ]
    expected = tiled.affine_pull(source, ROTATION, **CUBIC, chunks=16).compute()
    for kind in kinds:
        ours = tiled.affine_pull(kind, torch.tensor(ROTATION), **CUBIC, chunks=16)
        np.testing.assert_array_equal(ours.compute(scheduler="threads"), expected)


def test_a_memory_map_travels_by_name(tmp_path):
    mapped = np.memmap(tmp_path / "raw", "u2", "w+", offset=10, shape=(1000, 1000))
    mapped[500:, 3] = 7
    sent = pickle.dumps(tiled.affine_pull(mapped[499:, 2:], np.eye(3), [2, 2]))
    assert len(sent) < 10_000
    assert pickle.loads(sent).compute().tolist() == [[0, 0], [0, 7]]
    private = np.memmap(tmp_path / "raw", "u2", "c", shape=(2, 2))
    private[:] = 5
    assert tiled.affine_pull(private, np.eye(3)).compute().tolist() == [[5, 5], [5, 5]]


def test_nothing_is_computed_before_it_is_asked_for(boxes):
    def refuse(block):
        raise AssertionError("computed")

    source = da.zeros((40, 40), chunks=10).map_blocks(refuse, meta=np.empty((0, 0)))
    field = da.zeros((40, 40, 2), chunks=10).map_blocks(refuse, meta=np.empty((0, 0, 0)))
    stored = da.from_zarr(in_zarr(noise(40, 40), (10, 10)))
    results = tiled.affine_pull(source, np.eye(3)), tiled.resize(source, [2, 2])
    for result in (*results, tiled.warp(stored, field), tiled.warp(source, noise(40, 40, 2))):
        assert not boxes
        with pytest.raises(AssertionError, match="computed"):
            result.compute(scheduler="sync")


@pytest.mark.parametrize("bound", range(7))
@pytest.mark.parametrize(("order", "most"), [(1, 16), (3, 40), (7, 68)])
def test_a_tile_reads_only_its_box(boxes, bound, order, most):
    source, options = noise(500), {"bound": bound, "extrapolate": True, "interpolation": order}
    results = [
        tiled.affine_pull(source, [[1, -1100.5]], [2500], **options, prefilter=True, chunks=10),
        tiled.resize(source, shape=[501], anchor="e", **options, chunks=10),
    ]
    da.compute(*results, scheduler="sync")
    assert max(shape_of(box)[0] for box in boxes) <= most


def test_a_tile_outside_reads_nothing(boxes):
    ours = tiled.affine_pull(np.ones((2, 50), "u1"), [[1, 60]], fill=300.0)
    assert (ours.compute() == 255).all()
    assert not boxes


@pytest.mark.parametrize("hold", [np.asarray, lambda a: da.from_array(a, 70)])
@pytest.mark.parametrize("operator", ["affine_pull", "warp", "resize"])
def test_a_box_beyond_the_budget_is_split(boxes, operator, hold):
    source, memory = noise(2, 400, 300), 200_000
    args, options = {
        "affine_pull": ([np.array([[7, 1, 0.3], [-1, 7, 20.6]])], {"shape": [50, 40]}),
        "warp": ([np.moveaxis(6.3 * np.indices((50, 40)), 0, -1) + noise(50, 40, 2)], {}),
        "resize": ([], {"shape": [50, 40], "antialias": True}),
    }[operator]
    ours = getattr(tiled, operator)(
        hold(source), *args, **options, **CUBIC, chunks=-1, memory=memory
    )
    assert_close(ours, whole(getattr(interpol, operator), source, *args, **options, **CUBIC))
    assert len(boxes) > 8
    assert max(np.prod(shape_of(box)) for box in boxes) * 8 < memory


def test_one_wild_vector_costs_few_reads(boxes):
    source, field = noise(2000, 2000), np.zeros((64, 64, 2))
    field[20, 30] = 1900
    assert_close(tiled.warp(source, field, memory="1MB"), whole(interpol.warp, source, field))
    assert len(boxes) <= 13


def test_coordinates_are_exact_far_from_the_origin():
    far, patch = 2**40 + 1, noise(200)
    source = zarr.create_array({}, shape=(2**41,), chunks=(1000,), dtype="f4")
    source[far : far + 200] = patch
    expected = whole(interpol.affine_pull, patch, np.array([[0.75, 50.125]]), shape=[90], **CUBIC)
    assert_close(tiled.affine_pull(source, [[0.75, far + 50.125]], [90], **CUBIC), expected, 1e-5)
    # The tile is far out as well, in a result that no grid could cover.
    matrix = [[0.75, far + 50.125 - 0.75 * 2**36]]
    ours = tiled.affine_pull(source, matrix, [2**36 + 90], **CUBIC, chunks=2**26)
    assert_close(ours.blocks[-1], expected, 1e-5)


@pytest.mark.parametrize("kind", ["zarr", "dask"])
def test_the_graph_grows_with_the_tiles(kind):
    def size(tiles):
        shape = (32 * tiles, 64)
        source = zarr.create_array({}, shape=shape, chunks=(32, 32), dtype="u2")
        source = da.zeros(shape, chunks=32) if kind == "dask" else source
        result = tiled.affine_pull(source, [[1, 0.1, -9], [0, 1, 0]], None, 3, "dft", chunks=32)
        tasks = result.dask.layers[result.name].values()
        return np.array([(1, len(t.dependencies), len(pickle.dumps(t))) for t in tasks]).sum(0)

    assert (size(200) < 11 * size(20)).all()


def test_each_task_keeps_to_one_thread(monkeypatch, threads):
    threads(3)
    seen, sample = set(), _points.sample

    def spy(*args, **options):
        seen.add((threading.current_thread() is threading.main_thread(), torch.get_num_threads()))
        return sample(*args, **options)

    monkeypatch.setattr(_points, "sample", spy)
    result = tiled.affine_pull(noise(40, 40), np.eye(3), chunks=10)
    result.compute(scheduler="threads", num_workers=2)
    result.compute(scheduler="sync")
    assert seen == {(False, 1), (True, 1)}
    with ThreadPoolExecutor(1) as pool:
        assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == 3


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "interpol.tiled")
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(ModuleNotFoundError, match=r"needs zarr: .*interpol-engine\[tiled\]"):
        __import__("interpol.tiled")
