import shutil
import sys

import pytest
import torch

from interpol._backends import cuda
from tests.conftest import Engine
from tests.gpu import shim


@pytest.fixture
def host():
    """The launcher of the host shim."""
    if sys.platform != "linux" or not shutil.which(shim.COMPILER):
        pytest.skip(f"the shim needs Linux and {shim.COMPILER}")
    return shim.ShimLauncher()


@pytest.fixture(params=["shim", pytest.param("device", marks=pytest.mark.gpu)])
def kernels(request):
    """The CUDA back end's primitives. They take and return CPU tensors."""
    if request.param == "device":
        return Engine(cuda.load(torch.device("cuda")), "cuda", "cuda")
    return Engine(cuda.Cuda(request.getfixturevalue("host")), "cuda", "cpu")
