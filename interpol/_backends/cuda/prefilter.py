"""Chooses the prefilter's kernel. See cuda/device/prefilter.cu."""

import ctypes

from torch import Tensor

from interpol._backends.cuda.launcher import THREADS, Launcher, index_type
from interpol._backends.cuda.sources import C_TYPES, Kernel
from interpol._backends.structs import Filter, fields

# This many lines side by side fill a sector of memory.
_SIDE_BY_SIDE = 8


class FilterParams(ctypes.Structure):
    _fields_ = fields(Filter, "filter") + fields(ctypes.c_void_p, "table source target")


def run(launcher: Launcher, plan: Filter, table: Tensor, source: Tensor, target: Tensor) -> None:
    arguments = C_TYPES[plan.real], index_type(target.numel()), plan.poles
    if plan.inner >= _SIDE_BY_SIDE:
        kernel = Kernel("prefilter.cu", "filter_columns", arguments, FilterParams)
        threads = plan.outer * plan.inner
    else:
        kernel = Kernel("prefilter.cu", "filter_rows", (*arguments, plan.inner), FilterParams)
        threads = -(-plan.outer // (THREADS // plan.inner)) * THREADS
    table = launcher.upload(table)
    launcher.launch(kernel, threads, FilterParams(plan), table=table, source=source, target=target)
