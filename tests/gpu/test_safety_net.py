"""What happens when the CUDA back end cannot run, and how it calls CuPy."""

import contextlib
import ctypes
import functools
import os
import subprocess
import sys
import types

import numpy as np
import pytest
import torch

import interpol
from interpol._backends import cuda
from interpol._backends.compiled import UnavailableError
from interpol._backends.cuda import driver, launcher, sources
from tests.gpu.nvrtc import Recorder
from tests.gpu.stand_ins import serving

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="is about a missing GPU")


@pytest.fixture
def serve():
    """Makes the CUDA back end the default for CPU tensors, on the launcher that is given."""

    def install(make_launcher):
        stack.enter_context(serving(functools.cache(lambda: cuda.Cuda(make_launcher()))))

    with contextlib.ExitStack() as stack:
        yield install


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Stands in for the parts of torch.cuda that the launcher uses, and notes what they see."""
    state = types.SimpleNamespace(handle=1234, device=None)

    @contextlib.contextmanager
    def device(which):
        state.device = which
        yield
        state.device = None

    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 7 if state.device is None else None)
    monkeypatch.setattr(
        torch._C, "_cuda_getCurrentRawStream", lambda _: state.handle, raising=False
    )
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    return state


def cupy_launcher():
    return driver.CupyLauncher(torch.device("cpu"))


def pull():
    return interpol.grid_pull(torch.tensor([10.0, 30.0]), torch.tensor([[0.25]])).item()


def assert_falls_back_once(cause):
    with pytest.raises(RuntimeError, match=cause), interpol.backend.use("cuda"):
        pull()
    with pytest.warns(RuntimeWarning, match=f"TorchScript back end: .*{cause}") as caught:
        results = [pull(), pull()]
    assert results == [15, 15]
    assert len([w for w in caught if w.category is RuntimeWarning]) == 1


def test_a_missing_cupy_names_the_extra(serve, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    serve(cupy_launcher)
    assert_falls_back_once(r"interpol-engine\[cuda12\]")


def test_an_old_cupy_is_refused(serve, monkeypatch):
    old = types.SimpleNamespace(__version__="14.1.0")
    monkeypatch.setitem(sys.modules, "cupy", old)
    serve(cupy_launcher)
    assert_falls_back_once("CuPy 14.2 or later is needed, found 14.1")


def test_a_cache_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    script = "from interpol._backends.cuda.driver import import_cupy; import_cupy()"
    environment = os.environ | {"CUPY_CACHE_DIR": str(tmp_path / "file" / "cache")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert b"set CUPY_CACHE_DIR" in done.stderr


def test_a_lack_of_memory_is_raised_and_passes(pretend_gpu):
    cupy, real = pytest.importorskip("cupy"), cupy_launcher()
    errors = [None, cupy.cuda.runtime.CUDARuntimeError(2), cupy.cuda.memory.OutOfMemoryError(1, 1)]

    def raw_module(**keywords):
        if error := errors.pop():
            raise error
        return types.SimpleNamespace(get_function=lambda name: lambda *args, stream: None)

    real._cupy = types.SimpleNamespace(RawModule=raw_module, cuda=cupy.cuda)
    for _ in range(2):
        with pytest.raises(torch.OutOfMemoryError):
            real.launch(launcher._UPLOAD, 1, launcher.UploadParams())
    real.launch(launcher._UPLOAD, 1, launcher.UploadParams())
    assert not errors


def test_info_makes_no_context(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for name in "_lazy_init", "is_available":
        monkeypatch.setattr(torch.cuda, name, None)
    assert interpol.backend.info().active["cuda"] == "cuda"


@without_gpu
def test_a_failure_within_cupy_is_reported(serve, pretend_gpu):
    pytest.importorskip("cupy")
    serve(cupy_launcher)
    assert_falls_back_once("could not compile interpol::gather<.*cudaError")


def test_a_repeated_push_follows_the_deterministic_mode(serve, host, request):
    serve(lambda: host)
    arguments = torch.tensor([8.0]), torch.tensor([[0.25]]), [2], 1, "replicate"
    assert interpol.grid_push(*arguments).tolist() == [6, 2]
    assert host.launches[-1][0].entry == "scatter"
    request.getfixturevalue("deterministic")
    assert interpol.grid_push(*arguments).tolist() == [6, 2]
    assert host.launches[-1][0].entry == "settle"


@without_gpu
def test_without_a_gpu_the_name_raises_and_info_says_why():
    with pytest.raises(RuntimeError, match="no CUDA device"), interpol.backend.use("cuda"):
        pass
    assert "no CUDA device" in interpol.backend.info().unavailable["cuda"]


def test_a_tensor_on_another_device_is_refused():
    with pytest.raises(ValueError, match="expected target on cpu, got it on meta"):
        Recorder().launch(
            launcher._UPLOAD, 1, launcher.UploadParams(), target=torch.empty(1, device="meta")
        )


def test_the_sources_are_found_in_a_wheel(tmp_path, monkeypatch):
    monkeypatch.setattr(interpol, "__file__", str(tmp_path / "interpol" / "__init__.py"))
    with pytest.raises(UnavailableError, match="no kernel sources"):
        sources.root.__wrapped__()
    folder = tmp_path / "interpol" / "_sources" / "cuda"
    (folder / "device").mkdir(parents=True)
    (folder / "device" / "kernel.h").touch()
    assert sources.root.__wrapped__() == folder


def test_a_launch_takes_the_current_stream_and_one_struct(pretend_gpu, monkeypatch):
    """CuPy's own constructors see the arguments. Only what needs a driver is replaced."""
    cupy = pytest.importorskip("cupy")
    modules, calls = [], []

    def function(grid, block, arguments, stream):
        calls.append((pretend_gpu.device, stream.ptr, grid, block, arguments))

    def raw_module(**keywords):
        modules.append(cupy.RawModule(**keywords))
        return types.SimpleNamespace(get_function={"interpol::upload": function}.__getitem__)

    real = cupy_launcher()
    real._cupy = types.SimpleNamespace(RawModule=raw_module, cuda=cupy.cuda)
    target, params = torch.empty(300), launcher.UploadParams(count=300)
    for pretend_gpu.handle in (0, 5678):
        real.launch(launcher._UPLOAD, 300, params, target=target)

    (module,) = modules
    assert (module.code, module.options) == (launcher._UPLOAD.source, sources.OPTIONS)
    assert [call[:4] for call in calls] == [(real.device, s, (3,), (128,)) for s in (0, 5678)]
    (argument,) = calls[0][4]
    assert type(argument) is np.ndarray
    assert (argument.size, argument.nbytes) == (1, ctypes.sizeof(params))
    packed = launcher.UploadParams.from_buffer_copy(argument.tobytes())
    assert (packed.target, packed.count, params.target) == (target.data_ptr(), 300, None)
