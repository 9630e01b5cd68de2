"""Chooses the prefilter's kernel. See cuda/device/prefilter.cu."""

import ctypes

from torch import Tensor

from interpol._backends.cuda.launcher import BUSY, THREADS, Launcher, index_type
from interpol._backends.cuda.sources import C_TYPES, Kernel
from interpol._backends.structs import Filter, fields

# This many lines side by side fill a sector of memory.
_SIDE_BY_SIDE = 8
# The shortest segment, which is also at least four horizons long. Overlaps then add under a half.
_SEGMENT = 64


class FilterParams(ctypes.Structure):
    _fields_ = (
        fields(Filter, "filter")
        + fields(ctypes.c_void_p, "table source target")
        + fields(ctypes.c_int, "segment")
        + fields(ctypes.c_double * 384, "own_table")
    )


def run(launcher: Launcher, plan: Filter, table: Tensor, source: Tensor, target: Tensor) -> None:
    arguments = C_TYPES[plan.real], index_type(target.numel()), plan.poles
    params, lines, uploaded = FilterParams(plan), plan.outer * plan.inner, None
    if table.nbytes <= ctypes.sizeof(params.own_table):
        ctypes.memmove(params.own_table, table.data_ptr(), table.nbytes)
    else:
        uploaded = launcher.upload(table)

    def launch(entry: str, threads: int, *more: int) -> None:
        kernel = Kernel("prefilter.cu", entry, (*arguments, *more), FilterParams)
        launcher.launch(kernel, threads, params, table=uploaded, source=source, target=target)

    params.segment = min(max(_SEGMENT, 2 * plan.rows, lines * plan.size // BUSY), 1 << 30)
    if plan.size >= 4 * params.segment:
        source = source.clone() if source is target else source
        launch("filter_segments", lines * -(-plan.size // params.segment))
        launch("filter_ends", lines)
    elif plan.inner >= _SIDE_BY_SIDE:
        launch("filter_columns", lines)
    else:
        launch("filter_rows", -(-plan.outer // (THREADS // plan.inner)) * THREADS, plan.inner)
