"""Each entry point is checked at its first use, and one that fails falls back alone."""

import re
import warnings

import pytest
import torch

import interpol
from interpol._backends import cuda
from interpol._backends.compiled import KernelError
from interpol._backends.cuda import proofs, sources
from tests.gpu.nvrtc import Recorder
from tests.gpu.stand_ins import serving, trusting


def launched_by(case):
    recorder, (method, *arguments) = Recorder(), proofs.CASES[case]()
    getattr(trusting(recorder), method)(*arguments)
    return recorder.kernels


@pytest.fixture(params=proofs.CASES)
def case(request):
    if request.param == "tables_adjoint in fixed point":
        request.getfixturevalue("deterministic")
    return request.param


def test_a_case_runs_its_own_kernel(case):
    assert case in map(proofs.case_of, launched_by(case))


def test_every_entry_point_is_in_some_case():
    text = "".join(path.read_text() for path in (sources.root() / "device").glob("*.cu"))
    entries = {kernel.entry for case in proofs.CASES for kernel in launched_by(case)}
    assert entries == set(re.findall(r"INTERPOL_KERNEL (\w+)", text))


def test_each_case_passes(fresh, case):
    state = torch.get_rng_state()
    fresh.proofs.admit(next(k for k in launched_by(case) if proofs.case_of(k) == case))
    assert fresh.proofs.faults[case] is None
    assert torch.equal(state, torch.get_rng_state())


@pytest.fixture
def planted(host, monkeypatch):
    """Changes the text of the kernels, and serves the CPU's tensors with them."""

    def plant(old, new):
        source = sources.Kernel.source.fget
        changed = property(lambda kernel: source(kernel).replace(old, new))
        monkeypatch.setattr(sources.Kernel, "source", changed)

    backend = cuda.Cuda(host)
    with serving(lambda: backend):
        yield plant


def pull():
    return interpol.grid_pull(torch.tensor([10.0, 30.0]), torch.tensor([[0.25]])).tolist()


def push():
    return interpol.grid_push(torch.tensor([8.0]), torch.tensor([[0.25]]), [2]).tolist()


def test_a_wrong_kernel_falls_back_alone_with_one_warning(planted, host):
    # It is right as long as no two terms meet, as in `push`.
    planted("if (term != R(0)) atomicAdd(target + at, term);", "target[at] = term;")
    with pytest.warns(RuntimeWarning, match="one kind of call.*scatter gave a wrong") as caught:
        results = [push() for _ in range(3)]
    assert results == [[6, 2]] * 3
    assert len([w for w in caught if w.category is RuntimeWarning]) == 1
    assert [kernel.entry for kernel, _ in host.launches] == ["scatter"]  # only the check
    with pytest.raises(RuntimeError, match="scatter gave a wrong"), interpol.backend.use("cuda"):
        push()
    assert pull() == [15]
    assert [kernel.entry for kernel, _ in host.launches[1:]] == ["gather"] * 2
    info = interpol.backend.info()
    assert info.active["cpu"] == "cuda"
    assert "scatter gave a wrong" in info.available["cuda"]


def test_a_replayed_launch_falls_back_too(planted, host, monkeypatch):
    assert pull() == pull() == [15]

    def fail(*arguments):
        raise KernelError("could not launch")

    monkeypatch.setattr(host, "enqueue", fail)
    with pytest.warns(RuntimeWarning, match="could not launch"):
        assert pull() == [15]


def test_a_graph_captures_no_unproven_kernel(planted, host, monkeypatch):
    monkeypatch.setattr(host, "capturing", lambda: True)
    with pytest.warns(RuntimeWarning, match="gather cannot be checked under capture"):
        assert pull() == [15]
    assert not host.launches
    for capturing, launches in (False, 2), (True, 3):
        monkeypatch.setattr(host, "capturing", lambda capturing=capturing: capturing)
        with warnings.catch_warnings(action="error"):
            assert pull() == [15]
        assert len(host.launches) == launches


def test_a_check_that_runs_out_of_memory_is_tried_again(planted, host, monkeypatch):
    def fail(*arguments):
        raise torch.OutOfMemoryError

    with monkeypatch.context() as patch:
        patch.setattr(host, "enqueue", fail)
        with pytest.raises(torch.OutOfMemoryError):
            pull()
    assert pull() == [15]
    assert len(host.launches) == 2
