"""Chooses the kernels of Tables. See cuda/device/tables.cu."""

import ctypes

import torch
from torch import Tensor

from interpol._backends.cuda.launcher import WARP, Launcher, index_type
from interpol._backends.cuda.sources import C_TYPES, Kernel
from interpol._backends.plan import TYPES, fields
from interpol._backends.tables import Table

_BUFFERS = ("source", "target", "index", "weight", "start")


class TableParams(ctypes.Structure):
    _fields_ = fields(Table, "table") + fields(ctypes.c_void_p, " ".join(_BUFFERS))


def _storage(code: int) -> str:
    return "interpol::Byte" if code == TYPES[torch.uint8] else C_TYPES[code]


def run(launcher: Launcher, entry: str, plan: Table, *buffers: Tensor | None) -> None:
    arguments, threads = [C_TYPES[plan.real]], plan.items * plan.entries * WARP
    if entry == "table_apply":
        lines = plan.items * plan.outer * plan.inner
        arguments += [_storage(plan.source_type), _storage(plan.target_type)]
        arguments.append(index_type(lines * max(plan.size, plan.rows)))
        threads = lines * plan.rows
    kernel = Kernel("tables.cu", entry, tuple(arguments), TableParams)
    launcher.launch(kernel, threads, TableParams(plan), **dict(zip(_BUFFERS, buffers, strict=True)))
