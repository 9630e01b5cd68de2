"""Choosing a back end, and falling back."""

import ctypes
import os
import platform
import subprocess
import sys

import pytest
import torch

import interpol
from interpol._backends import native, twin


def test_the_native_library_is_built_and_is_the_default():
    info = interpol.backend.info()
    assert "native-baseline" in info.available
    assert info.active["cpu"].startswith("native-")
    assert f"cpu tensors run on {info.active['cpu']}" in str(info)
    if platform.machine() == "x86_64" and torch.backends.cpu.get_cpu_capability() != "DEFAULT":
        assert info.active["cpu"] == "native-avx2"


def test_a_library_with_two_fields_swapped_is_refused(monkeypatch):
    """The struct's size is the same, so only a check of each field can tell."""
    first, second, *rest = native.TableBuffers._fields_
    swapped = type("TableBuffers", (ctypes.Structure,), {"_fields_": [second, first, *rest]})
    monkeypatch.setattr(native, "_STRUCTS", (*native._STRUCTS[:-1], swapped))
    with pytest.raises(native.UnavailableError, match=r"another TableBuffers\.source"):
        native._open("baseline")


def test_use_nests_and_restores():
    before = interpol.backend.info().active["cpu"]
    with interpol.backend.use("torchscript"):
        with pytest.raises(KeyError), interpol.backend.use("native-baseline"):
            raise KeyError
        assert interpol.backend.info().active["cpu"] == "torchscript"
    assert interpol.backend.info().active["cpu"] == before
    with pytest.raises(ValueError, match=r"'fast'.*torchscript"), interpol.backend.use("fast"):
        pass


def test_the_backward_pass_runs_where_the_forward_did(monkeypatch):
    calls, scatter = [], twin.BACKEND.scatter
    monkeypatch.setattr(twin.BACKEND, "scatter", lambda *args: calls.append(args) or scatter(*args))
    image, grid = torch.ones(3, requires_grad=True), torch.ones(2, 1)
    interpol.grid_pull(image, grid).sum().backward()
    assert not calls
    with interpol.backend.use("torchscript"):
        out = interpol.grid_pull(image, grid)
    out.sum().backward()
    assert len(calls) == 1


@pytest.mark.parametrize(
    "function",
    [twin.points.gather, twin.points.scatter, twin.points.contract, twin.prefilter.filter_lines],
)
def test_the_twin_is_torchscript(function):
    assert isinstance(twin.scripted(function), torch.jit.ScriptFunction)


def test_without_the_library_it_warns_once_and_still_works(tmp_path):
    script = """
import warnings, pytest, torch, interpol
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for x in 0.25, 0.5:
        assert interpol.pull(torch.tensor([0.0, 8.0]), torch.tensor([[x]])).item() == 8 * x
(warning,) = caught
assert "TorchScript" in str(warning.message) and "compiler" in str(warning.message)
info = interpol.backend.info()
assert info.active["cpu"] == "torchscript" and "not built" in info.unavailable["native"]
with pytest.raises(RuntimeError, match="not built"), interpol.backend.use("native"):
    pass
"""
    env = {**os.environ, "INTERPOL_LIBRARY_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], check=True, env=env)


@pytest.mark.parametrize("broken", [None, "run", "run_filter", "run_tables", "run_suppress"])
def test_on_another_platform_the_library_checks_itself(monkeypatch, broken):
    monkeypatch.setattr(native.sysconfig, "get_platform", lambda: "macosx-11.0-arm64")
    load = native.load.__wrapped__
    if broken is None:
        with torch.autocast("cpu"), torch.device("meta"):
            assert load("baseline").name == "native-baseline"
        return

    def wrong(self, *args):
        [t for t in args if isinstance(t, torch.Tensor)][-1].fill_(1)

    monkeypatch.setattr(native.Native, broken, wrong)
    with pytest.raises(native.UnavailableError, match="failed its check"):
        load("baseline")
