"""Resampling of volumes larger than memory, tile by tile, on Dask. See docs/tiled.md."""

import importlib.util

for _name in ("dask", "distributed", "zarr", "threadpoolctl", "tqdm"):
    if importlib.util.find_spec(_name) is None:
        raise ModuleNotFoundError(
            f"interpol.tiled needs {_name}: pip install 'interpol-engine[tiled]'", name=_name
        )

from interpol.tiled._operators import affine_pull, resize, warp  # noqa: E402
from interpol.tiled._writing import to_zarr  # noqa: E402

__all__ = ["affine_pull", "resize", "to_zarr", "warp"]
