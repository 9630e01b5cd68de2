import contextlib
import os

import pytest
import torch

import interpol
from interpol import _backends
from tests.gpu.stand_ins import REHEARSING

# Each back end, with the device that it is tested on.
TARGETS = [
    ("torchscript", "cpu"),
    ("native-baseline", "cpu"),
    ("native-avx2", "cpu"),
    ("torchscript", "cuda"),
    ("cuda", "cuda"),
]


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: runs on a CUDA device, or in a rehearsal on the shim")
    config.addinivalue_line("markers", "real_gpu: cannot be rehearsed")
    # A GPU host may have no CPU library, and the expected values then come from TorchScript.
    if config.option.markexpr == "gpu" and "native" in interpol.backend.info().unavailable:
        _backends.DEFAULTS["cpu"] = "torchscript"
    for name in "skip_xp_backends", "xfail_xp_backends", "uses_xp_capabilities", "thread_unsafe":
        config.addinivalue_line("markers", f"{name}: a mark of SciPy's tests, which ours run")
    # Workers share the cores. Tests of threading set their own count.
    if "PYTEST_XDIST_WORKER" in os.environ:
        torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the tests whose engine is on the GPU, and skips the marked ones where there is none."""
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if params.get("engine", (None, None))[1] == "cuda":
            item.add_marker(pytest.mark.gpu)
        if (
            item.get_closest_marker("real_gpu" if REHEARSING else "gpu")
            and not torch.cuda.is_available()
        ):
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


def runnable_targets():
    available = interpol.backend.info().available
    devices = {"cpu", "cuda"} if torch.cuda.is_available() else {"cpu"}
    return [(name, device) for name, device in TARGETS if name in available and device in devices]


def move(value, device):
    """Moves the tensors among the arguments, keeping their strides where that is possible."""
    if isinstance(value, (list, tuple)) and any(isinstance(v, torch.Tensor) for v in value):
        return type(value)(move(v, device) for v in value)
    if not isinstance(value, torch.Tensor) or value.device.type == device:
        return value
    if value.requires_grad or value.is_conj() or value.is_neg() or not value.numel():
        return value.to(device)
    span = 1 + sum((n - 1) * step for n, step in zip(value.shape, value.stride(), strict=True))
    return value.as_strided((span,), (1,)).to(device).as_strided(value.shape, value.stride())


class Engine:
    """interpol on one device: `engine.grid_pull(...)` takes and returns CPU tensors."""

    def __init__(self, target, backend, device):
        self._target, self.backend, self.device = target, backend, device

    def __getattr__(self, name):
        return self.wrap(getattr(self._target, name))

    def __call__(self, *args, **kwargs):
        moved = {key: move(value, self.device) for key, value in kwargs.items()}
        on_gpu = (self.backend, self.device) == ("cuda", "cuda")
        with interpol.backend.use("cuda") if on_gpu else contextlib.nullcontext():
            return move(self._target(*move(args, self.device), **moved), "cpu")

    def wrap(self, target):
        return Engine(target, self.backend, self.device)


@pytest.fixture(params=runnable_targets(), ids="-".join)
def engine(request):
    # "cuda" refuses the CPU tensors of the expected values, so only the engine's calls hold it.
    with interpol.backend.use("auto" if request.param[0] == "cuda" else request.param[0]):
        yield Engine(interpol, *request.param)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def threads():
    """Sets the number of threads until the test ends."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)
