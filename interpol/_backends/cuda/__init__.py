"""The CUDA back end: the kernels of cuda/device, specialised by NVRTC at first use."""

import functools
from typing import Any

import torch
from torch import Tensor

from interpol._backends.compiled import Compiled, Launch, UnavailableError
from interpol._backends.cuda import points, prefilter, suppress, tables
from interpol._backends.cuda.driver import CupyLauncher
from interpol._backends.cuda.launcher import Launcher
from interpol._backends.points import Call, plan_call
from interpol._backends.structs import Filter, Overlap, Tables
from interpol._core import codes
from interpol._core.options import Options
from interpol._core.tables import TableOperands, TableOptions


def _check(launcher: Launcher) -> None:
    """Samples a tiny image where the answer is known. This alone waits for the device."""
    image, coords, out = (
        torch.tensor(data, dtype=torch.float32, device=launcher.device)
        for data in ([[10, 30, 70]], [[0.25], [1.5], [-0.5]], [[0, 0, 0]])
    )
    o = Options(torch.float32, order=[1], bound=[codes.ZERO], lattice=[])
    expected = [[15.0, 50.0, 5.0]]
    call = plan_call(o, image, coords, None, None)
    points.run(launcher, "gather", call, image, coords, None, None, out)
    try:
        got = out.tolist()
    except torch.AcceleratorError as error:
        raise UnavailableError(f"a test kernel failed on {launcher.device}: {error}") from error
    if got != expected:
        raise UnavailableError(f"a test kernel gave {got} on {launcher.device}, not {expected}")


class Cuda(Compiled):
    name = "cuda"

    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self._checked = launcher, False
        self.detail = launcher.detail

    def launcher(self) -> Launcher:
        """The launcher, tested at its first use outside graph capture."""
        if not self._checked and not self._launcher.capturing():
            _check(self._launcher)
            self._checked = True
        return self._launcher

    def run(self, kernel: str, call: Call, *buffers: Tensor | None) -> None:
        points.run(self.launcher(), kernel, call, *buffers)

    def run_filter(self, plan: Filter, table: Tensor, source: Tensor, target: Tensor) -> None:
        prefilter.run(self.launcher(), plan, table, source, target)

    def plan_tables(self, *args: Any) -> Launch:
        o = args[-1]
        if tables.goes_by_axes(TableOperands(*args[:-1]), o):
            return lambda *x: tables.by_axes(self.tables, TableOperands(*x), o)
        return super().plan_tables(*args)

    def run_tables(self, plan: Tables, x: TableOperands, out: Tensor, o: TableOptions) -> None:
        tables.run(self.launcher(), plan, x, out)

    def run_suppress(
        self, plan: Overlap, boxes: Tensor, classes: Tensor | None, keep: Tensor
    ) -> None:
        suppress.run(self.launcher(), plan, boxes, classes, keep)


@functools.cache
def _on_device(index: int) -> Cuda:
    return Cuda(CupyLauncher(torch.device("cuda", index)))


def load(device: torch.device) -> Cuda:
    if torch.version.hip:
        raise UnavailableError("the kernels are for NVIDIA GPUs, and this torch is built for ROCm")
    if not torch.cuda.is_available():
        raise UnavailableError("torch finds no CUDA device")
    backend = _on_device(torch.cuda.current_device() if device.index is None else device.index)
    backend.launcher()
    return backend
