"""Launches non-maximum suppression. See cuda/device/suppress.cu."""

import ctypes

import torch
from torch import Tensor

from interpol._backends.cuda.launcher import THREADS, Launcher
from interpol._backends.cuda.sources import C_TYPES, Kernel
from interpol._backends.structs import Overlap, fields

_BITS = 64
# Boxes in a round: a multiple of _BITS, and at most THREADS times as many.
ROUND = 4096


class SuppressParams(ctypes.Structure):
    _fields_ = (
        fields(Overlap, "plan")
        + fields(ctypes.c_void_p, "boxes classes keep masks")
        + fields(ctypes.c_int64, "first end")
    )


_SETTLE = Kernel("suppress.cu", "suppress_round", (), SuppressParams)


def run(
    launcher: Launcher, plan: Overlap, boxes: Tensor, classes: Tensor | None, keep: Tensor
) -> None:
    arguments = C_TYPES[plan.real], plan.ndim, plan.rotated
    pairs = Kernel("suppress.cu", "suppress_pairs", arguments, SuppressParams)
    most = min(plan.count, ROUND)
    masks = boxes.new_empty((most, -(-most // _BITS)), dtype=torch.int64)
    for first in range(0, plan.count, ROUND):
        end = min(first + ROUND, plan.count)
        params = SuppressParams(plan, first=first, end=end)
        threads = (end - first) * -(-end // _BITS)
        launcher.launch(
            pairs, threads, params, boxes=boxes, classes=classes, keep=keep, masks=masks
        )
        launcher.launch(_SETTLE, THREADS, params, keep=keep, masks=masks)
