import shutil
import sys

import pytest
import torch

import interpol
from interpol._backends import cuda
from tests.conftest import Engine
from tests.gpu import shim
from tests.gpu.stand_ins import REHEARSING, trusting


@pytest.fixture
def host():
    """The launcher of the host shim."""
    if sys.platform != "linux" or not shutil.which(shim.COMPILER):
        pytest.skip(f"the shim needs Linux and {shim.COMPILER}")
    return shim.ShimLauncher()


ON_BOTH = ["shim", pytest.param("device", marks=pytest.mark.gpu)]


@pytest.fixture(params=ON_BOTH)
def kernels(request):
    """The CUDA back end's primitives. They take and return CPU tensors."""
    if request.param == "device":
        return Engine(interpol.backend.loaded("cuda"), "cuda", "cpu" if REHEARSING else "cuda")
    return Engine(trusting(request.getfixturevalue("host")), "cuda", "cpu")


@pytest.fixture(params=ON_BOTH)
def fresh(request):
    """A CUDA back end that has checked nothing yet."""
    if request.param == "device" and not REHEARSING:
        return cuda.Cuda(cuda.CupyLauncher(torch.device("cuda", torch.cuda.current_device())))
    return cuda.Cuda(request.getfixturevalue("host"))
