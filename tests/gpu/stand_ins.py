"""Puts the CUDA back end, on a launcher that needs no GPU, in the place of another."""

import contextlib
import os
import sys
from unittest import mock

from interpol import _backends
from interpol._backends import cuda
from interpol._core.recent import Recent
from interpol._dispatch import replay
from tests.gpu import shim

REHEARSING = bool(os.environ.get("INTERPOL_GPU_REHEARSAL"))
# What a bare GPU host lacks.
HIDDEN = "dask", "distributed", "zarr", "SimpleITK", "nibabel", "nilearn"


def trusting(launcher):
    """The back end without its checks at first use, so that it launches only what it is asked."""
    backend = cuda.Cuda(launcher)
    del launcher.admit
    return backend


@contextlib.contextmanager
def serving(load, kind="cpu"):
    """Tensors on that kind of device run on load(), by default and as the back end "cuda"."""
    with (
        mock.patch.dict(_backends.BACKENDS, cuda=(kind, lambda device: load())),
        mock.patch.dict(_backends.DEFAULTS, {kind: "cuda"}),
        mock.patch.multiple(_backends, _resolved={}, _reported=set()),
        mock.patch.object(replay, "_launches", Recent()),
    ):
        yield


def start_rehearsal():
    """For the rest of the process, the host shim is the GPU, and the CPU's tensors are on it."""
    sys.modules.update(dict.fromkeys(HIDDEN))
    backend = cuda.Cuda(shim.ShimLauncher())
    _backends.BACKENDS["cuda"] = "cpu", lambda device: backend
