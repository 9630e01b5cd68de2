"""The CUDA back end: the kernels of cuda/device, specialised by NVRTC at first use."""

import functools
from typing import Any

import torch
from torch import Tensor

from interpol._backends.compiled import Compiled, Launch, UnavailableError
from interpol._backends.cuda import points, prefilter, suppress, tables
from interpol._backends.cuda.driver import CupyLauncher
from interpol._backends.cuda.launcher import Launcher
from interpol._backends.cuda.proofs import Proofs
from interpol._backends.points import Call, plan_call
from interpol._backends.structs import Filter, Overlap, Tables
from interpol._core.options import has_long_sums
from interpol._core.tables import TableOperands, TableOptions


class Cuda(Compiled):
    name = "cuda"

    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self.proofs = launcher, Proofs(self, launcher)
        launcher.admit = self.proofs.admit

    @property
    def detail(self) -> str:
        faults = dict.fromkeys(filter(None, self.proofs.faults.values()))
        return "; ".join([self._launcher.detail, *faults])

    def offsets(self, index: Tensor | None, call: Call, strides: Any) -> Tensor | None:
        if index is None or not call.options.pyramid:
            return super().offsets(index, call, strides)
        table = index.long().contiguous()
        return table if table.device == self._launcher.device else self._launcher.upload(table)

    def gradients(self, *args: Any) -> tuple[Tensor, ...]:
        """One kernel, if the image's gradient can be added with atomics in the image's layout."""
        image, values, coords, weight, index, _, o = args
        call = plan_call(o, image, coords, weight, index, values)
        exact = torch.are_deterministic_algorithms_enabled() or has_long_sums(o, call.shapes)
        if not (exact or o.nu or call.plan is None):
            total = torch.empty_like(image, dtype=call.real)
            if total.stride() == image.stride():
                pair = self.contract(*args, total.zero_())
                return total if call.real == image.dtype else total.to(image.dtype), *pair
        return super().gradients(*args)

    def run(self, kernel: str, call: Call, *buffers: Tensor | None) -> None:
        points.run(self._launcher, kernel, call, *buffers)

    def run_filter(self, plan: Filter, table: Tensor, source: Tensor, target: Tensor) -> None:
        prefilter.run(self._launcher, plan, table, source, target)

    def plan_tables(self, *args: Any) -> Launch:
        if tables.goes_by_axes(TableOperands(*args[:-1]), args[-1]):
            return lambda *x: self.tables(*x, args[-1])
        return super().plan_tables(*args)

    def tables(self, *args: Any) -> Tensor:
        x, o = TableOperands(*args[:-1]), args[-1]
        if tables.goes_by_axes(x, o):
            return tables.by_axes(self.tables, x, o)
        return super().tables(*args)

    def run_tables(self, plan: Tables, x: TableOperands, out: Tensor, o: TableOptions) -> None:
        tables.run(self._launcher, plan, x, out)

    def run_suppress(
        self, plan: Overlap, boxes: Tensor, classes: Tensor | None, keep: Tensor
    ) -> None:
        suppress.run(self._launcher, plan, boxes, classes, keep)


@functools.cache
def _on_device(index: int) -> Cuda:
    return Cuda(CupyLauncher(torch.device("cuda", index)))


def load(device: torch.device) -> Cuda:
    if torch.version.hip:
        raise UnavailableError("the kernels are for NVIDIA GPUs, and this torch is built for ROCm")
    # Nothing here makes a CUDA context, which would break a later fork.
    if torch.cuda.device_count() == 0:
        raise UnavailableError("torch finds no CUDA device")
    if device.index is None:
        return _on_device(torch.cuda.current_device() if torch.cuda.is_initialized() else 0)
    return _on_device(device.index)
