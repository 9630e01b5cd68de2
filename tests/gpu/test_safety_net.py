"""What happens when the CUDA back end cannot run, and how it calls CuPy."""

import contextlib
import ctypes
import sys
import types

import numpy as np
import pytest
import torch

import interpol
from interpol import _backends
from interpol._backends import cuda
from interpol._backends.compiled import UnavailableError
from interpol._backends.cuda import driver, launcher, sources
from interpol._core.recent import Recent
from interpol._dispatch import replay
from tests.gpu import __main__ as command
from tests.gpu.nvrtc import Recorder

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="is about a missing GPU")


@pytest.fixture
def serve(monkeypatch):
    """Makes the CUDA back end the default for CPU tensors, on the launcher that is given."""

    def install(make_launcher):
        def load(device):
            backend = cuda.Cuda(make_launcher())
            backend.launcher()
            return backend

        monkeypatch.setitem(_backends.BACKENDS, "cuda", ("cpu", load))
        monkeypatch.setitem(_backends.DEFAULTS, "cpu", "cuda")
        monkeypatch.setattr(_backends, "_resolved", {})
        monkeypatch.setattr(replay, "_launches", Recent())

    return install


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Stands in for the parts of torch.cuda that the launcher uses, and notes what they see."""
    state = types.SimpleNamespace(handle=1234, device=None)

    @contextlib.contextmanager
    def device(which):
        state.device = which
        yield
        state.device = None

    def current_stream(which):
        return types.SimpleNamespace(__cuda_stream__=lambda: (0, state.handle))

    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(torch.cuda, "current_stream", current_stream)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda which: "no GPU")
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    return state


class Idle(Recorder):
    """Its kernels seem to launch, and do nothing."""

    def capturing(self):
        return False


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
    old = types.SimpleNamespace(__version__="13.6", cuda=types.SimpleNamespace(Stream=object))
    monkeypatch.setitem(sys.modules, "cupy", old)
    serve(cupy_launcher)
    assert_falls_back_once("CuPy 14 or later is needed, found 13.6")


@without_gpu
def test_a_failure_within_cupy_is_reported(serve, pretend_gpu):
    pytest.importorskip("cupy")
    serve(cupy_launcher)
    assert_falls_back_once("could not compile interpol::gather<.*cudaError")


def test_a_wrong_answer_is_caught(serve):
    serve(Idle)
    assert_falls_back_once(r"a test kernel gave \[\[0.0, 0.0, 0.0\]\]")


def test_a_later_failure_falls_back_too(serve, host, monkeypatch):
    enqueue = host.enqueue

    def fail_after_the_check(kernel, blocks, params, tensors):
        if params.plan.points != 3:
            raise UnavailableError("could not launch")
        enqueue(kernel, blocks, params, tensors)

    monkeypatch.setattr(host, "enqueue", fail_after_the_check)
    serve(lambda: host)
    assert interpol.backend.info().active["cpu"] == "cuda"
    assert_falls_back_once("could not launch")
    assert interpol.backend.info().active["cpu"] == "torchscript"


def test_the_check_runs_once_and_not_under_capture(serve, host, monkeypatch):
    serve(lambda: host)
    for capturing, launches in [(True, 1), (False, 3), (False, 4)]:
        monkeypatch.setattr(host, "capturing", lambda capturing=capturing: capturing)
        assert pull() == 15
        assert len(host.launches) == launches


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
        Idle().launch(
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
    modules, calls, streams = [], [], []

    def function(grid, block, arguments):
        calls.append((pretend_gpu.device, streams[-1], grid, block, arguments))

    def raw_module(**keywords):
        modules.append(cupy.RawModule(**keywords))
        return types.SimpleNamespace(get_function={"interpol::upload": function}.__getitem__)

    @contextlib.contextmanager
    def from_external(stream):
        streams.append(cupy.cuda.Stream.from_external(stream).ptr)
        yield
        streams.pop()

    real = cupy_launcher()
    stream = types.SimpleNamespace(from_external=from_external)
    real._cupy = types.SimpleNamespace(
        RawModule=raw_module, cuda=types.SimpleNamespace(Stream=stream)
    )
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


@without_gpu
def test_the_gpu_command_says_that_it_ran_nothing(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["tests.gpu"])
    with pytest.raises(SystemExit, match=r"Nothing was run.*no CUDA device"):
        command.main()
