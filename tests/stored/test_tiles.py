"""A tiled run that an earlier release left half finished goes on."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

from interpol import tiled
from tests.stored import write

FOLDER = Path(__file__).with_name("format1")


def test_a_run_from_memory_resumes(tmp_path):
    path = shutil.copytree(FOLDER / "from_memory.zarr", tmp_path / "out.zarr")
    before = (path / "c/0/0").stat().st_mtime_ns
    out = tiled.to_zarr(write.tiled_call(write.tiled_source()), path, workers=1)
    np.testing.assert_allclose(out[:], np.load(FOLDER / "tiled.npy"), atol=1e-4)
    assert out.attrs["interpol"]["finished"]
    assert (path / "c/0/0").stat().st_mtime_ns == before


@pytest.mark.parametrize("changed", [False, True])
def test_a_run_from_zarr_resumes_for_the_same_values(tmp_path, changed):
    """The source has neither the path nor the times that the record holds."""
    path = shutil.copytree(FOLDER / "from_zarr.zarr", tmp_path / "out.zarr")
    source = zarr.open_array(shutil.copytree(FOLDER / "source.zarr", tmp_path / "in"), mode="r+")
    if changed:
        source[:8] = 2
        with pytest.raises(ValueError, match="was started with other inputs"):
            tiled.to_zarr(write.tiled_call(source), path, workers=1)
        assert not zarr.open_array(path).attrs["interpol"]["finished"]
        return
    out = tiled.to_zarr(write.tiled_call(source), path, workers=1)
    np.testing.assert_allclose(out[:], np.load(FOLDER / "tiled.npy"), atol=1e-4)
    assert out.attrs["interpol"]["finished"]
